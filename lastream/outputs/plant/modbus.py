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
    ACKNOWLEDGE_ADDRESS,
    COMMAND_BY_ADDRESS,
    COMMANDS_END,
    ENCODER_ADDRESS,
    FIELDS_END,
    FIELDS_START,
    SEQUENCE_ADDRESS,
    encode_registers,
    join_words,
)
from lastream.outputs.plant.serving import cannot_listen, pause_after_request
from lastream.system.network import ServerThread

SERVED_FUNCTIONS = (3, 4, 6, 16, 23)  # read holding, read input, write one, write several, and read with write
ANY_UNIT = 0
ADDRESS_COUNT = 65_536
# A client that sends requests without waiting for their answers is dropped beyond either of these.
MAX_BYTES_AT_ONCE = 1024
MAX_UNANSWERED = 128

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
        block = SimData(0, count=ADDRESS_COUNT, datatype=DataType.REGISTERS)
        server = _Server(SimDevice(ANY_UNIT, [block], action=self._answer), address=(host, port))
        # pymodbus would make up answers to the other functions. Without a decoder, each gets exception 1.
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
        """Handle one request. For a read, fill `registers` with this moment's values, so that none is out of date."""
        self.note_contact()
        if written is not None:
            return self._write(address, written)
        sequence_low_word = SEQUENCE_ADDRESS if self._low_first else SEQUENCE_ADDRESS + 1
        snapshot = self.snapshot(reads_sequence=address <= sequence_low_word < address + count)
        commands = registers[ENCODER_ADDRESS:COMMANDS_END]  # they read back as they were written
        registers[FIELDS_START:FIELDS_END] = encode_registers(snapshot, self._low_first)
        registers[ENCODER_ADDRESS:COMMANDS_END] = commands
        return None

    def _write(self, address: int, values: Sequence[int]) -> ExcCodes | None:
        """Handle a write. Half of a register pair is refused, or the pair might hold halves of different numbers."""
        if (address, len(values)) == (ACKNOWLEDGE_ADDRESS, 2):
            self.call(Command.ACKNOWLEDGE, join_words(values, self._low_first))
            return None
        end = address + len(values)
        is_commands = address >= ENCODER_ADDRESS and end <= COMMANDS_END
        splits_encoder = ENCODER_ADDRESS + 1 in (address, end)
        if not self.allows_commands or not is_commands or splits_encoder:
            return ExcCodes.ILLEGAL_ADDRESS
        if address == ENCODER_ADDRESS:
            self.call(Command.ENCODER, join_words(values[:2], self._low_first))
        written = {COMMAND_BY_ADDRESS[at]: word for at, word in enumerate(values, address) if at in COMMAND_BY_ADDRESS}
        refused = self.write_variables(written)
        # A refused job shows in registers of its own. An exception would tell the PLC that the other commands failed.
        if len(values) > 1:
            refused.discard(Command.JOB)
        return ExcCodes.ILLEGAL_VALUE if refused else None


class _ClientHandler(ServerRequestHandler):
    """Answers a client's requests one at a time. pymodbus would queue requests and unread answers without limit."""

    def __init__(self, server: ModbusTcpServer) -> None:
        super().__init__(server, server.trace_packet, server.trace_pdu, server.trace_connect)
        self._answer_lock = asyncio.Lock()
        self._unanswered = 0

    def data_received(self, data: bytes) -> None:
        if len(data) > MAX_BYTES_AT_ONCE or self._unanswered > MAX_UNANSWERED:
            self._drop()
        else:
            super().data_received(data)

    async def handle_request(self, pdu: ModbusPDU, addr: tuple | None = None) -> None:
        self._unanswered += 1
        async with self._answer_lock:
            await super().handle_request(pdu, addr)
            await pause_after_request()
        self._unanswered -= 1

    def pause_writing(self) -> None:
        """asyncio calls this when the client has stopped reading its answers."""
        self._drop()

    def _drop(self) -> None:
        if isinstance(self.transport, asyncio.Transport):
            self.transport.abort()


class _Server(ModbusTcpServer):
    def callback_new_connection(self) -> _ClientHandler:
        return _ClientHandler(self)
