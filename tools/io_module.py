"""Builds and runs io_module.c, a Modbus I/O module that is independent of the station. It needs libmodbus-dev."""

import signal
import subprocess
import threading
from pathlib import Path
from typing import NamedTuple, Self

SOURCE = Path(__file__).with_suffix(".c")
INPUT = -1  # the coil number under which the module reports its discrete input, once the station has read it


class Edge(NamedTuple):
    """A change of a coil's level."""

    at_s: float  # by `time.monotonic`
    coil: int
    level: bool


def build(folder: Path) -> Path:
    """Compile the module into `folder`, and return the program's path."""
    program = folder / "io_module"
    subprocess.run(["gcc", "-O1", "-o", program, SOURCE, "-lmodbus"], check=True)
    return program


class Module:
    """The running module. It listens on a port of 127.0.0.1, or on a serial device, until the `with` block ends."""

    def __init__(self, program: Path, address: int | Path, counts_per_ms: float = 0) -> None:
        self.edges: list[Edge] = []
        self._process = subprocess.Popen([program, str(address), str(counts_per_ms)], stdout=subprocess.PIPE, text=True)
        if self._process.stdout.readline() != "listening\n":
            raise OSError(f"The I/O module cannot listen on {address}.")
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._reader.join()
        self._process.stdout.close()

    def rises_s(self, coil: int) -> list[float]:
        """The times at which the coil was switched on."""
        return [edge.at_s for edge in self.edges if edge.coil == coil and edge.level]

    def is_on(self, coil: int) -> bool:
        return next((edge.level for edge in reversed(self.edges) if edge.coil == coil), False)

    def toggle_input(self) -> None:
        self._process.send_signal(signal.SIGUSR1)

    def stall(self, is_stalled: bool = True) -> None:
        """Suspend the module's process so that it answers nothing, or let it go on."""
        self._process.send_signal(signal.SIGSTOP if is_stalled else signal.SIGCONT)

    def _read(self) -> None:
        for line in self._process.stdout:
            at_ns, coil, level = map(int, line.split())
            self.edges.append(Edge(at_ns / 1e9, coil, bool(level)))
