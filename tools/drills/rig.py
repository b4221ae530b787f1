"""What surrounds the station in the fault drill: a small disk, a broker with a subscriber, and a PLC."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import yaml

from lastream.outputs.health import Fault
from lastream.simulation.belt import BeltSettings
from tools.plc import Plc

STATION = Path(__file__).absolute().with_name("station.py")  # run by its path, as it works in another folder
DISK_MB = 120
QUOTA_MB = 40
MQTT_PORT, MODBUS_PORT = 1883, 5020  # free, as the drill has a network of its own
BELT = BeltSettings(
    **{"width_px": 400, "height_px": 300, "fps": 30, "speed_px_per_frame": 10, "parts_in_view": 8},
    **{"min_diameter_px": 60, "max_diameter_px": 60, "bad_share": 0.4, "min_fault_px": 3, "max_fault_px": 5},
)
RECIPE = {
    "outer_diameter_px": {"min": 59.2, "max": 60.8},
    "inner_diameter_px": {"min": 29.2, "max": 30.8},
    "bore_offset_px": {"max": 1.0},
    "roundness_px": {"max": 1.6},
    "rim_defect_px": {"max": 1.2},
}
JOB = {
    "simulator": BELT.model_dump(mode="json", exclude_unset=True),
    "part": RECIPE,
    "record": {"min_free_mb": 30},
    "storage": {"quota_mb": QUOTA_MB, "station": "drill"},
    "outputs": {"mqtt": {"port": MQTT_PORT, "topic": "drill"}, "modbus": {"port": MODBUS_PORT}},
}
SINGLE_PARTS = BELT.model_copy(
    update={"layout": "even", "pitch_px": 480, "speed_px_per_frame": 120, "start_fill": 1, "exposure": 0}
)
TRIGGERED = {  # most pictures have one washer
    "simulator": SINGLE_PARTS.model_dump(mode="json", exclude_unset=True),
    "counting": {"mode": "triggered", "expect_parts": 1},
    "outputs": JOB["outputs"] | {"modbus": {"port": MODBUS_PORT, "allow_commands": True}},
}


def wait_for(condition: Callable[[], object], timeout_s: float = 15.0) -> float | None:
    """Wait until a condition holds. Return the seconds that it took, or None if it never did."""
    begun_s = time.monotonic()
    while time.monotonic() < begun_s + timeout_s:
        if condition():
            return time.monotonic() - begun_s
        time.sleep(0.01)
    return None


class Rig:
    """Make it only inside private mount and network namespaces. Everything that it starts ends with `stack`."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder = folder
        self.disk = folder / "disk"
        self._stack = stack
        self.runs: list[Path] = []
        self.stalled_runs: list[Path] = []  # the runs that were killed while their writes hung
        self.disk.mkdir()
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_MB}m", "drill", self.disk], check=True)
        stack.callback(subprocess.run, ["umount", self.disk])
        (folder / "job.yaml").write_text(yaml.safe_dump(JOB))
        (folder / "triggered.yaml").write_text(yaml.safe_dump(JOB | TRIGGERED))
        (folder / "broker.conf").write_text(f"listener {MQTT_PORT} 127.0.0.1\nallow_anonymous true\nuser root\n")
        self.set_camera_state("well")
        self._spawn("broker.log", "mosquitto", "-c", "broker.conf")
        wait_for(lambda: "running" in (folder / "broker.log").read_text())
        self._spawn("heard.log", "mosquitto_sub", "-h", "127.0.0.1", "-t", "drill/#", "-q", "1", "-v")
        self.plc = stack.enter_context(Plc(MODBUS_PORT))

    def start(self, triggered: bool = False) -> subprocess.Popen:
        """Start a station on a new run. The run's number is its folder's name and its belt's seed."""
        seed = len(self.runs)
        self.runs.append(self.disk / str(seed))
        job = "triggered.yaml" if triggered else "job.yaml"
        options = ("--config", job, "--out", self.runs[-1], "--record", "--no-display")
        return self._spawn("station.log", sys.executable, STATION, "run", f"sim:seed={seed}", *options)

    def set_camera_state(self, state: str) -> None:
        """Tell the camera of station.py how to fail. The file is replaced, so it is never read half written."""
        (self.folder / "camera.new").write_text(state)
        (self.folder / "camera.new").replace(self.folder / "camera")

    def plc_shows(self, ready: bool, *faults: Fault) -> bool:
        """Whether the PLC's latest reading has this state of `ready`, and exactly these faults."""
        reading = self.plc.latest
        if reading is None:
            return False
        fault_bits = sum(1 << list(Fault).index(fault) for fault in faults)
        shows_ready = bool(reading.status & 1)
        shows_fault = bool(reading.status & 2)
        return shows_ready == ready and shows_fault == bool(faults) and reading.faults == fault_bits

    def mqtt_messages(self, topic: str) -> list[dict]:
        lines = (self.folder / "heard.log").read_text().split("\n")[:-1]
        return [json.loads(line.partition(" ")[2]) for line in lines if line.startswith(f"drill/{topic} ")]

    def mqtt_status(self) -> dict:
        """Return the latest status message, or {} if there is none yet."""
        messages = self.mqtt_messages("status")
        return messages[-1] if messages else {}

    @contextmanager
    def full_disk(self) -> Iterator[None]:
        """Fill the disk from another program, which also takes any room that comes free."""
        filler = self._spawn("filler.log", "sh", "-c", "while :; do cat /dev/zero >>disk/filler; sleep 0.1; done")
        try:
            yield
        finally:
            _kill(filler)
            (self.disk / "filler").unlink()

    @contextmanager
    def stalled_writes(self, station: subprocess.Popen, stall_s: float) -> Iterator[None]:
        """Delay each write and sync to the files that the station has open, inside the system call."""
        paths = [file.path for file in psutil.Process(station.pid).open_files() if self.disk in Path(file.path).parents]
        calls = "write,pwrite64,fsync,fdatasync"
        delay = ("-e", f"trace={calls}", "-e", f"inject={calls}:delay_enter={round(stall_s * 1e6)}")
        tracer = self._spawn("strace.log", "strace", "-f", "-p", str(station.pid), *delay, *(f"-P{p}" for p in paths))
        try:
            yield
        finally:
            _kill(tracer)  # after SIGTERM, strace would wait for ever for a station that was killed in a delayed call

    @contextmanager
    def camera_fault(self, state: str) -> Iterator[None]:
        self.set_camera_state(state)
        try:
            yield
        finally:
            self.set_camera_state("well")

    def _spawn(self, log: str, *command: str | Path) -> subprocess.Popen:
        with (self.folder / log).open("ab") as file:
            process = subprocess.Popen(command, cwd=self.folder, stdout=file, stderr=file)
        self._stack.callback(_kill, process)
        return process


def _kill(process: subprocess.Popen) -> None:
    process.kill()
    process.wait()
