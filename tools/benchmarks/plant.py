"""A plant for benchmarks: a real broker with a subscriber, and the PLC stand-in, each a process on loopback."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Plant(ExitStack):
    """`outputs` is the section of a configuration that talks to it. Leaving the block ends its processes."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        broker, plc = free_port(), free_port()
        self.outputs = {"mqtt": {"host": "127.0.0.1", "port": broker, "topic": "bench"}, "modbus": {"port": plc}}
        (folder / "broker.conf").write_text(f"listener {broker} 127.0.0.1\nallow_anonymous true\n")
        self._start("broker", shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", folder / "broker.conf")
        time.sleep(0.5)
        self._start("subscriber", "mosquitto_sub", "-h", "127.0.0.1", "-p", broker, "-q", 1, "-t", "bench/parts")
        self._start("plc", sys.executable, Path(__file__).parents[1] / "plc.py", "--port", plc)

    def received(self) -> dict[str, int]:
        """How many parts each has been given."""
        time.sleep(0.5)
        lines = {name: (self._folder / f"{name}.log").read_bytes().count(b"\n") for name in ("subscriber", "plc")}
        return {"MQTT": lines["subscriber"], "PLC": lines["plc"] - 1}

    def _start(self, name: str, *command: object) -> None:
        log = self.enter_context((self._folder / f"{name}.log").open("w"))
        process = self.enter_context(subprocess.Popen(list(map(str, command)), stdout=log, stderr=subprocess.DEVNULL))
        self.callback(process.kill)
