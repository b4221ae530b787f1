"""The simulated machine's I/O module: a Modbus TCP server on this computer. It needs the extra `modbus`."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from lastream.simulation.rehearsal import Rehearsal
from lastream.system.network import ServerThread
from lastream.values.errors import SourceError

HOST = "127.0.0.1"
ANY_UNIT = 0
CHANNELS = 32  # coils, and as many discrete inputs

# Modbus function codes.
READ_INPUTS = 2
READ_INPUT_REGISTERS = 4
WRITE_COILS = (5, 15)

# With no handler at all, pymodbus's complaints about clients would go to the terminal.
logging.getLogger("pymodbus").addHandler(logging.NullHandler())


class IoModule:
    """Listens on a thread of its own until `close`. Raises SourceError if it cannot.

    Coils that drive nothing can still be written and read back, as on a real module.
    """

    def __init__(self, rehearsal: Rehearsal) -> None:
        self._rehearsal = rehearsal
        serving = self._serving(rehearsal.settings.io_port or 0)
        self._server = ServerThread("module", serving, is_urgent=True)  # it notes the time of each pulse

    def close(self) -> None:
        self._server.close()

    @asynccontextmanager
    async def _serving(self, port: int) -> AsyncIterator[None]:
        server = ModbusTcpServer(self._device(), address=(HOST, port))
        # pymodbus sets SO_REUSEADDR even on Windows, where a second station could then take the port.
        server.call_create = partial(server.call_create, reuse_address=None)  # type: ignore[call-arg]
        if not await server.listen():
            raise SourceError(
                f"Cannot serve the simulated I/O module on {HOST} port {port}, "
                "which is in use or not allowed. Choose another simulator.io_port."
            )
        yield
        await server.shutdown()

    def _device(self) -> SimDevice:
        coils = [SimData(0, values=[False] * CHANNELS, datatype=DataType.BITS)]
        inputs = [SimData(0, values=[False] * CHANNELS, datatype=DataType.BITS)]
        no_holding_registers = [SimData(0, datatype=DataType.INVALID)]
        encoder = [SimData(0, count=2, datatype=DataType.REGISTERS)]
        return SimDevice(ANY_UNIT, (coils, inputs, no_holding_registers, encoder), action=self._answer)

    async def _answer(
        self, function: int, _first: int, address: int, _count: int, words: list[int], written: Sequence[int] | None
    ) -> None:
        """Carry out a request. pymodbus answers a read from `words`, which hold sixteen coils or inputs each."""
        if function == READ_INPUT_REGISTERS:
            words[:2] = divmod(self._rehearsal.encoder_count(), 1 << 16)
        elif function == READ_INPUTS:
            words[0] = int(self._rehearsal.has_part_in_place())
        elif function in WRITE_COILS:
            for coil, is_on in enumerate(written or (), address):
                self._rehearsal.write_coil(coil, bool(is_on))
