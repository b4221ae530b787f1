"""Ejects bad parts beyond the view of a simulated belt that stops and changes speed, with no encoder.

    python -m tools.drills.ejector [belt] [sparse] [stalls] [kills] [--parts 2000]

The station is a process of its own, and drives an independent I/O module with both an `accept` and a `reject` signal.
The module's log of its coils then shows which parts an ejector would have removed, if wired to either signal. Exits 1
if a target is missed.
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import yaml

from lastream.outputs.table_reader import read_table
from lastream.simulation.belt import Belt, BeltSettings
from lastream.simulation.ejector import EJECTOR_COIL, HEARTBEAT_COIL, CoilEdge, Outcome, belt_outcomes
from tests.peers import free_port
from tools.drills.rig import RECIPE
from tools.io_module import Module, build

EJECTOR_PX = 600
REACH_PX = 20
REJECT_COIL = 2
PROFILE = [(300, 1), (40, 0), (90, 0.5), (200, 1.3), (25, 0), (120, 0.8)]  # frames, and the belt's relative speed
BELT = BeltSettings(
    **{"width_px": 640, "height_px": 240, "fps": 60, "speed_px_per_frame": 12, "speed_ripple": 0.01},
    **{"layout": "even", "pitch_px": 110, "start_fill": 0, "min_diameter_px": 60, "max_diameter_px": 60},
    **{"bad_share": 0.2, "faults": ["oversize", "undersize", "burr", "chip", "gap", "eccentric"]},
    **{"min_fault_px": 3, "max_fault_px": 5, "ejector_px": EJECTOR_PX, "ejector_reach_px": REACH_PX},
    profile=[{"frames": frames, "speed": speed} for frames, speed in PROFILE],
    watchdog_ms=60,
)
SPARSE_PITCH_PX = 1100  # so the view is empty for much of each part's way to the ejector
WINDOW = {"after_px": EJECTOR_PX - REACH_PX, "pulse_px": 2 * REACH_PX}
SIGNALS = [
    {"coil": EJECTOR_COIL, "when": "accept", **WINDOW},
    {"coil": HEARTBEAT_COIL, "when": "heartbeat", "pulse_ms": 15},
    {"coil": REJECT_COIL, "when": "reject", **WINDOW},
]
MAX_GOOD_EJECTED_SHARE = 0.005
MAX_PULSE_ERROR_MS = 5.0  # at p99
STALLS_S = (0.02, 0.04, 0.055, 0.1, 0.19, 0.25, 0.6)  # on both sides of the watchdog's and the client's timeouts
SETTLING_FRAMES = 4  # this near a sudden change of speed, the camera may not have seen the change yet

Disturb = Callable[[subprocess.Popen, Module, float], None]


class Trial:
    """One run of the station. `disturb` is given the station, the module and the time at which to return."""

    def __init__(self, folder: Path, settings: BeltSettings, duration_s: float, disturb: Disturb) -> None:
        self.settings = settings
        out = Path(tempfile.mkdtemp(dir=folder)) / "run"
        port = free_port()
        job = {"simulator": settings.model_dump(mode="json", exclude_unset=True), "part": RECIPE}
        job["outputs"] = {"io": {"port": port, "signals": SIGNALS}}
        job_file = out.with_name("job.yaml")
        job_file.write_text(yaml.safe_dump(job))
        command = [sys.executable, "-m", "tools.drills.timed_station", job_file, out]
        with Module(folder / "io_module", port) as module:
            station = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            try:
                zero_s = float(station.stdout.readline())
                disturb(station, module, zero_s + duration_s)
                self._until_s = time.monotonic() - zero_s
            finally:
                station.send_signal(signal.SIGINT)
                station.communicate()
        self._edges = [CoilEdge(edge.at_s - zero_s, edge.coil, edge.level) for edge in module.edges]
        self.events = Counter(row["kind"] for row in read_table(out, "events.csv"))

    def outcomes(self, wiring: str) -> list[Outcome]:
        """Return what would have happened to each part, with the ejector wired to "accept" or to "reject"."""
        edges = self._edges
        if wiring == "reject":
            edges = [edge._replace(coil=EJECTOR_COIL) for edge in edges if edge.coil == REJECT_COIL]
        return belt_outcomes(Belt(self.settings.model_copy(update={"ejector_wiring": wiring})), edges, self._until_s)

    def pulse_errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Return how far from its part each pulse started: in ms at a steady speed, and in px where that changes."""
        belt = Belt(self.settings.model_copy(update={"ejector_wiring": "accept", "ejector_px": WINDOW["after_px"]}))
        due_s = np.array([outcome.time_s for outcome in belt_outcomes(belt, [], self._until_s + 2)])
        starts_s = np.array([edge.time_s for edge in self._edges if edge.is_on and edge.coil != HEARTBEAT_COIL])
        starts_s = starts_s[starts_s < self._until_s]
        due_px, starts_px = (np.array([belt.head_px(time_s) for time_s in times]) for times in (due_s, starts_s))
        nearest = np.abs(starts_px[:, None] - due_px).argmin(axis=1)
        changes = np.cumsum([0, *(frames for frames, _ in PROFILE)])
        frames = due_s[nearest] * self.settings.fps % changes[-1]
        is_steady = np.abs(frames[:, None] - changes).min(axis=1) > SETTLING_FRAMES
        return 1e3 * np.abs(starts_s - due_s[nearest])[is_steady], np.abs(starts_px - due_px[nearest])[~is_steady]


def leave_alone(station: subprocess.Popen, module: Module, until_s: float) -> None:
    time.sleep(max(until_s - time.monotonic(), 0))


def stall_now_and_then(station: subprocess.Popen, module: Module, until_s: float) -> None:
    """Stall the I/O module at random. Half of the stalls begin while `accept` is on, so that it sticks on."""
    rng = random.Random(0)
    while time.monotonic() < until_s:
        time.sleep(rng.uniform(1.2, 2.2))
        if rng.random() < 0.5:
            _wait_for_accept(module)
        module.stall()
        time.sleep(rng.choice(STALLS_S))
        module.stall(False)


def kill_during_accept(station: subprocess.Popen, module: Module, until_s: float) -> None:
    leave_alone(station, module, until_s)
    _wait_for_accept(module)
    station.kill()
    time.sleep(3)  # the belt goes on


def _wait_for_accept(module: Module) -> None:
    until_s = time.monotonic() + 2
    while not module.is_on(EJECTOR_COIL) and time.monotonic() < until_s:
        time.sleep(0.001)


def seconds_for(parts: int, settings: BeltSettings) -> float:
    """Return how long the belt takes to carry this many parts past the ejector."""
    mean_speed = sum(frames * speed for frames, speed in PROFILE) / sum(frames for frames, _ in PROFILE)
    travel_px = parts * settings.pitch_px + settings.width_px + EJECTOR_PX
    return travel_px / (mean_speed * settings.speed_px_per_frame * settings.fps) + 2


def print_check(holds: bool, text: str) -> None:
    print("ok   " if holds else "SHORT", text, flush=True)


def report(name: str, trials: Sequence[Trial], wiring: str, max_good_ejected_share: float = 1.0) -> bool:
    """Print and return whether every bad part was ejected, and few enough good ones."""
    outcomes = [outcome for trial in trials for outcome in trial.outcomes(wiring)]
    bad = [each for each in outcomes if each.fault]
    good = [each for each in outcomes if not each.fault]
    bad_missed = sum(not each.ejected for each in bad)
    good_ejected = sum(each.ejected for each in good)
    holds = bool(bad) and not bad_missed and good_ejected < max_good_ejected_share * len(good)
    events = dict(sum((trial.events for trial in trials), Counter()))
    counts = f"{bad_missed} of {len(bad)} bad parts got by, {good_ejected} of {len(good)} good ones were ejected"
    print_check(holds, f"{name}, wired to {wiring}: {counts}; events {events}")
    return holds


def undisturbed(name: str, folder: Path, settings: BeltSettings, parts: int) -> bool:
    trial = Trial(folder, settings, seconds_for(parts, settings), leave_alone)
    holds = [report(name, [trial], wiring, MAX_GOOD_EJECTED_SHARE) for wiring in ("reject", "accept")]
    steady_ms, changing_px = trial.pulse_errors()
    median_ms, p99_ms = np.percentile(steady_ms, [50, 99])
    steady = f"median {median_ms:.1f} ms, p99 {p99_ms:.1f}, max {steady_ms.max():.1f}"
    changing = f"at a sudden change of speed, max {changing_px.max(initial=0):.1f} px"
    is_on_time = p99_ms <= MAX_PULSE_ERROR_MS
    print_check(is_on_time, f"{name}, error of a pulse: {steady}; {changing}")
    return all(holds) and is_on_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["belt", "sparse", "stalls", "kills"])
    parser.add_argument("--parts", type=int, default=2000, help="in the case `belt`; the other cases have fewer")
    options = parser.parse_args()
    parts = options.parts
    sparse = BELT.model_copy(update={"pitch_px": SPARSE_PITCH_PX})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build(folder)

        def stalls() -> bool:
            trial = Trial(folder, BELT, seconds_for(parts // 4, BELT), stall_now_and_then)
            return report("a module that stalls", [trial], "accept")

        def kills() -> bool:
            belts = [BELT.model_copy(update={"seed": seed, "bad_share": 0.5}) for seed in range(max(parts // 200, 1))]
            return report("a killed station", [Trial(folder, each, 3, kill_during_accept) for each in belts], "accept")

        cases = {
            "belt": lambda: undisturbed("a full belt", folder, BELT, parts),
            "sparse": lambda: undisturbed("a sparse belt", folder, sparse, parts // 40),
            "stalls": stalls,
            "kills": kills,
        }
        results = [cases[case]() for case in options.cases]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
