"""What each link to the plant costs: the time from capture to verdict with no link, and with each link in turn.

    uv run python -m tools.benchmarks.plant [LINK ...] [--seconds 20] [--rounds 3]

The real command judges a live simulated belt of 1280x720 at 60 fps. A link's peer, such as a PLC or a broker, is a
process of its own. The links take turns in each round, so that a change in the machine's load affects all of them. Run
it on an otherwise idle machine. Exits 1 if a link's p99 is over a fifth above that with no link, or if its peer missed
a part.
"""

import argparse
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import yaml

from lastream.outputs.table_reader import read_table
from tools.benchmarks.stages import RECIPE
from tools.io_module import build

TOOLS = Path(__file__).parents[1]
BELT = "sim:width_px=1280,height_px=720,fps=60,min_diameter_px=80,max_diameter_px=80,bad_share=0.1"
FPS = 60
NO_LINK = "none"
MAX_P99_RATIO = 1.2


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Plant(ExitStack):
    """The peers of some links, each a process on loopback. `outputs` is the section of a job that talks to them."""

    def __init__(self, folder: Path, links: Iterable[str] = ("mqtt", "modbus")) -> None:
        super().__init__()
        self.folder = folder
        self.outputs = {link: PEERS[link](self) for link in links}

    def received(self) -> dict[str, int]:
        """Return how many parts each link's peer has received. The I/O module is left out, as it sees only pulses."""
        time.sleep(0.5)
        counts = {}
        for link in self.outputs:
            if link != "io":
                heading_lines = 1 if link == "modbus" else 0
                counts[link] = (self.folder / f"{link}.log").read_bytes().count(b"\n") - heading_lines
        return counts

    def start(self, name: str, *command: object) -> None:
        """Start a peer, logging to NAME.log. It has the lowest priority, as a real one runs on another machine."""
        log = self.enter_context((self.folder / f"{name}.log").open("w"))
        process = self.enter_context(psutil.Popen(list(map(str, command)), stdout=log, stderr=subprocess.DEVNULL))
        self.callback(process.kill)
        process.nice(19)


def _mqtt(plant: Plant) -> dict[str, object]:
    port = free_port()
    settings = plant.folder / "broker.conf"
    settings.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    plant.start("broker", shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", settings)
    time.sleep(0.5)
    plant.start("mqtt", "mosquitto_sub", "-h", "127.0.0.1", "-p", port, "-q", 1, "-t", "bench/parts")
    return {"port": port, "topic": "bench"}


def _modbus(plant: Plant) -> dict[str, object]:
    port = free_port()
    plant.start("modbus", sys.executable, TOOLS / "plc.py", "--port", port)
    return {"port": port}


def _stand_in_plc(link: str, plant: Plant) -> dict[str, object]:
    port = free_port()
    plant.start(link, sys.executable, TOOLS / "benchmarks/plcs.py", link, port)
    return {"port": port}


def _io(plant: Plant) -> dict[str, object]:
    """The I/O module logs each change of a coil, not each part. tools/drills/ejector.py checks the pulses."""
    port = free_port()
    plant.start("io", build(plant.folder), port, 0)
    accept = {"coil": 0, "when": "accept", "after_px": 800, "pulse_px": 40}
    return {"port": port, "signals": [accept, {"coil": 1, "when": "heartbeat"}]}


# Each function starts a link's peer, which logs a line for each part, and returns the link's settings for the job.
PEERS: dict[str, Callable[[Plant], dict[str, object]]] = {
    "modbus": _modbus,
    "mqtt": _mqtt,
    "io": _io,
    **{link: partial(_stand_in_plc, link) for link in ("text", "opcua", "logix")},
}


class Trial(NamedTuple):
    latencies_ms: list[float]
    parts: int
    missed: int  # by the peer
    dropped: int  # frames


def trial(link: str, seconds: float) -> Trial:
    with tempfile.TemporaryDirectory() as name, Plant(Path(name), [] if link == NO_LINK else [link]) as plant:
        job = plant.folder / "job.yaml"
        out = plant.folder / "run"
        job.write_text(Path(RECIPE).read_text() + yaml.safe_dump({"outputs": plant.outputs}))
        arguments = ["run", f"{BELT},frames={round(FPS * seconds)}", "--config", job, "--out", out, "--no-display"]
        station = subprocess.run([sys.executable, "-m", "lastream", *arguments], capture_output=True, text=True)
        if station.returncode:
            sys.exit(f"With {link}: {station.stdout}{station.stderr}")
        totals = json.loads((out / "run.json").read_text())["totals"]
        parts = totals["counted"] + totals["uncrossed"]
        latencies_ms = [float(row["latency_ms"]) for row in read_table(out, "frames.csv")]
        received = plant.received().get(link, parts)
        return Trial(latencies_ms, parts, missed=max(parts - received, 0), dropped=totals["dropped"])


def report(trials: dict[str, list[Trial]]) -> bool:
    """Print a row for each link, and return whether all of them meet the target."""
    pooled = {link: np.concatenate([each.latencies_ms for each in rounds]) for link, rounds in trials.items()}
    all_met = True
    print("link     p50 ms  p99 ms  ratio  parts  missed  dropped  p99 of each round")
    for link, rounds in trials.items():
        p50, p99 = np.percentile(pooled[link], [50, 99])
        ratio = p99 / np.percentile(pooled[NO_LINK], 99)
        parts, missed, dropped = np.sum([(each.parts, each.missed, each.dropped) for each in rounds], axis=0)
        spread = " ".join(f"{np.percentile(each.latencies_ms, 99):.2f}" for each in rounds)
        print(f"{link:8} {p50:6.2f} {p99:7.2f} {ratio:6.2f} {parts:6} {missed:7} {dropped:8}  {spread}")
        all_met &= bool(ratio <= MAX_P99_RATIO and not missed)
    return all_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("links", nargs="*", metavar="LINK", help=f"any of {', '.join(PEERS)}; by default all")
    parser.add_argument("--seconds", type=float, default=20, help="how long each link runs in each round")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    unknown = [link for link in options.links if link not in PEERS]
    if unknown:
        parser.error(f"there is no link {unknown[0]}; choose from {', '.join(PEERS)}")
    if options.rounds < 1 or options.seconds < 1:
        parser.error("give at least one round and one second")
    trials: dict[str, list[Trial]] = {link: [] for link in (NO_LINK, *(options.links or PEERS))}
    for _ in range(options.rounds):
        for link, rounds in trials.items():
            rounds.append(trial(link, options.seconds))
    return int(not report(trials))


if __name__ == "__main__":
    sys.exit(main())
