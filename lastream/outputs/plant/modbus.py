"""A Modbus TCP server for a PLC. It translates between requests and the handshake of plc.py."""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from time import perf_counter_ns

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from lastream.config.links.modbus import ModbusSettings
from lastream.outputs.link import LinkContext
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
from lastream.values.errors import OutputError

REGISTER_FUNCTIONS = (3, 4, 6, 16, 23)
ANY_UNIT = 0
ADDRESSES = 65_536

Read = Callable[[range], Sequence[int]]  # given the addresses that were asked for, all registers from STATION to END
Write = Callable[[int, Sequence[int]], ExcCodes | None]  # given the first address and the values

# With no handler at all, pymodbus's complaints about clients would go to the terminal.
logging.getLogger("pymodbus").addHandler(logging.NullHandler())


class ModbusOutput(PlcLink):
    name = "modbus"

    def __init__(self, settings: ModbusSettings, context: LinkContext) -> None:
        super().__init__(settings, context)
        self._low_first = settings.word_order == "low_first"
        self._server = _ModbusServer(settings.host, settings.port, self._read, self._write)

    def disconnect(self) -> None:
        self._server.close()

    def _read(self, asked: range) -> Sequence[int]:
        sequence_low_word = RESULT if self._low_first else RESULT + 1
        return words(self.view(reads_sequence=sequence_low_word in asked), self._low_first)

    def _write(self, address: int, values: Sequence[int]) -> ExcCodes | None:
        """A pair is written at once, or its words might be of different numbers."""
        if (address, len(values)) == (ACKNOWLEDGE, 2):
            self.acknowledge(joined(values, self._low_first))
            return None
        end = address + len(values)
        is_whole = address >= ENCODER and end <= COMMANDS_END and ENCODER + 1 not in (address, end)
        if not (self.commands and is_whole):
            return ExcCodes.ILLEGAL_ADDRESS
        if address == ENCODER:
            self.encoder.write(joined(values[:2], self._low_first), perf_counter_ns())
        written = {COMMANDS[at]: value for at, value in enumerate(values, address) if at in COMMANDS}
        return None if self.commands.write(written) else ExcCodes.ILLEGAL_VALUE


class _ModbusServer:
    """pymodbus on a thread of its own, listening until `close`. Raises OutputError if it cannot.

    The registers are worked out for each request, so none can go stale.
    """

    def __init__(self, host: str, port: int, read: Read, write: Write) -> None:
        self._address, self._read, self._write = (host, port), read, write
        started: Future[Callable[[], object]] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(started)), name="modbus", daemon=True)
        self._thread.start()
        self._stop = started.result()

    def close(self) -> None:
        if self._thread.is_alive():
            self._stop()
            self._thread.join()

    async def _serve(self, started: Future[Callable[[], object]]) -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        try:
            block = SimData(0, count=ADDRESSES, datatype=DataType.REGISTERS)
            server = ModbusTcpServer(SimDevice(ANY_UNIT, [block], action=self._answer), address=self._address)
            if not await server.listen():
                raise _cannot_listen(*self._address)
        except Exception as error:  # the thread that waits for the start raises it
            started.set_exception(error)
            return
        started.set_result(lambda: loop.call_soon_threadsafe(stop.set))
        await stop.wait()
        await server.shutdown()

    async def _answer(
        self, function: int, _first: int, address: int, count: int, registers: list[int], written: Sequence[int] | None
    ) -> ExcCodes | None:
        if function not in REGISTER_FUNCTIONS:
            return ExcCodes.ILLEGAL_FUNCTION
        if written is not None:
            return self._write(address, written)
        registers[STATION:END] = self._read(range(address, address + count))
        return None


def _cannot_listen(host: str, port: int) -> OutputError:
    """pymodbus keeps the cause to itself, so this asks the system again."""
    cause = "Address already in use"
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
    return OutputError(f"Cannot serve Modbus on {host} port {port}: {cause}. Check outputs.modbus.host and .port.")
