"""pymodbus on a thread of its own. Registers are worked out for each request, so none can go stale."""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from lastream.errors import OutputError
from lastream.outputs.modbus.registers import ACKNOWLEDGE, END, STATION

REGISTER_FUNCTIONS = (3, 4, 6, 16, 23)
ANY_UNIT = 0

# With no handler at all, its complaints about clients would go to the terminal, hex dumps and all.
logging.getLogger("pymodbus").addHandler(logging.NullHandler())

Read = Callable[[range], Sequence[int]]  # given the addresses that were asked for, all registers from STATION to END


class Server:
    """Listens from its making until `close`. Raises OutputError if it cannot."""

    def __init__(self, host: str, port: int, read: Read, acknowledge: Callable[[int], None]) -> None:
        self._address, self._read, self._acknowledge = (host, port), read, acknowledge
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
            block = SimData(0, count=END, datatype=DataType.REGISTERS)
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
        if written is None:
            registers[STATION:END] = self._read(range(address, address + count))
        elif (address, count) == (ACKNOWLEDGE, 2):  # half a number could join half of an old one
            self._acknowledge(written[0] << 16 | written[1])
        else:
            return ExcCodes.ILLEGAL_ADDRESS
        return None


def _cannot_listen(host: str, port: int) -> OutputError:
    """pymodbus keeps the cause to itself, so this asks the system again."""
    cause = "Address already in use"
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
    return OutputError(f"Cannot serve Modbus on {host} port {port}: {cause}. Check outputs.modbus.host and .port.")
