"""A Modbus TCP server for a PLC. It translates between requests and the handshake of plc.py."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from pymodbus.constants import ExcCodes
from pymodbus.pdu import ModbusPDU
from pymodbus.server import ModbusTcpServer
from pymodbus.server.requesthandler import ServerRequestHandler
from pymodbus.simulator import DataType, SimData, SimDevice

from lastream.config.links.modbus import ModbusSettings
from lastream.outputs.link import LinkContext
from lastream.outputs.plant.commands import Command
from lastream.outputs.plant.plc import PlcLink
from lastream.outputs.plant.registers import (
    ACKNOWLEDGE,
    COMMANDS,
    COMMANDS_END,
    ENCODER,
    END,
    RESULT,
    STATION,
    joined,
    words,
)
from lastream.outputs.plant.serving import cannot_listen, rest
from lastream.system.network import ServerThread

SERVED_FUNCTIONS = (3, 4, 6, 16, 23)
ANY_UNIT = 0
ADDRESSES = 65_536
MOST_BYTES_AT_ONCE, MOST_UNANSWERED = 1024, 128  # of requests that were sent without waiting for their answers

# With no handler at all, pymodbus's complaints about clients would go to the terminal.
logging.getLogger("pymodbus").addHandler(logging.NullHandler())


class ModbusOutput(PlcLink):
    name = "modbus"

    def __init__(self, settings: ModbusSettings, context: LinkContext) -> None:
        super().__init__(settings, context, str(settings.port))
        self._low_first = settings.word_order == "low_first"
        self._server = ServerThread(self.name, self._serving(settings.host, settings.port))

    def disconnect(self) -> None:
        self._server.close()

    @asynccontextmanager
    async def _serving(self, host: str, port: int) -> AsyncIterator[None]:
        block = SimData(0, count=ADDRESSES, datatype=DataType.REGISTERS)
        server = _Server(SimDevice(ANY_UNIT, [block], action=self._answer), address=(host, port))
        # pymodbus makes up answers to other functions. One that it cannot decode gets exception 1.
        server.decoder.pdu_table = {code: server.decoder.pdu_table[code] for code in SERVED_FUNCTIONS}
        # pymodbus sets SO_REUSEADDR even on Windows, where a second station could then take the port.
        server.call_create = partial(server.call_create, reuse_address=None)  # type: ignore[call-arg]
        if not await server.listen():
            raise cannot_listen("Modbus", self.name, host, port)
        yield
        await server.shutdown()

    async def _answer(
        self, _function: int, _first: int, address: int, count: int, registers: list[int], written: Sequence[int] | None
    ) -> ExcCodes | None:
        """The registers are worked out for each request, so none can go stale."""
        self.hear()
        if written is not None:
            return self._write(address, written)
        sequence_low_word = RESULT if self._low_first else RESULT + 1
        view = self.view(reads_sequence=address <= sequence_low_word < address + count)
        commands = registers[ENCODER:COMMANDS_END]  # they read back as they were written
        registers[STATION:END] = words(view, self._low_first)
        registers[ENCODER:COMMANDS_END] = commands
        return None

    def _write(self, address: int, values: Sequence[int]) -> ExcCodes | None:
        """Both registers of a pair must be written in one request, or they might hold halves of different numbers."""
        if (address, len(values)) == (ACKNOWLEDGE, 2):
            self.call(Command.ACKNOWLEDGE, joined(values, self._low_first))
            return None
        end = address + len(values)
        is_whole = address >= ENCODER and end <= COMMANDS_END and ENCODER + 1 not in (address, end)
        if not (self.allows_commands and is_whole):
            return ExcCodes.ILLEGAL_ADDRESS
        if address == ENCODER:
            self.call(Command.ENCODER, joined(values[:2], self._low_first))
        written = {COMMANDS[at]: word for at, word in enumerate(values, address) if at in COMMANDS}
        refused = self.write_variables(written)
        if len(values) > 1:  # the job has registers for its answer, and an exception would say that the rest had failed
            refused.discard(Command.JOB)
        return ExcCodes.ILLEGAL_VALUE if refused else None


class _Client(ServerRequestHandler):
    """A client gets one answer at a time. pymodbus would take requests, and keep unread answers, without limit."""

    def __init__(self, server: ModbusTcpServer) -> None:
        super().__init__(server, server.trace_packet, server.trace_pdu, server.trace_connect)
        self._turn = asyncio.Lock()
        self._unanswered = 0

    def data_received(self, data: bytes) -> None:
        if len(data) > MOST_BYTES_AT_ONCE or self._unanswered > MOST_UNANSWERED:
            self._drop()
        else:
            super().data_received(data)

    async def handle_request(self, pdu: ModbusPDU, addr: tuple | None = None) -> None:
        self._unanswered += 1
        async with self._turn:
            await super().handle_request(pdu, addr)
            await rest()
        self._unanswered -= 1

    def pause_writing(self) -> None:
        self._drop()

    def _drop(self) -> None:
        if isinstance(self.transport, asyncio.Transport):
            self.transport.abort()


class _Server(ModbusTcpServer):
    def callback_new_connection(self) -> _Client:
        return _Client(self)
