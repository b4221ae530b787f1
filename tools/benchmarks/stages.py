"""A whole frame, stage by stage, beside EDCircles merely finding its circles. Run it on an otherwise idle machine.

    uv run --with opencv-contrib-python-headless python -m tools.benchmarks.stages [JOB...]

Frames are simulated and in memory. A time is the mean wall-clock milliseconds of `Pipeline.step` on one core, deferred
work included, in the best of five alternating rounds. Each JOB is one more recipe for 20 mm washers at 0.25 mm a pixel.
Exits 1 if a row misses its target.
"""

import gc
import sys
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from lastream.__main__ import GC_OBJECTS
from lastream.config.job import JobSpec
from lastream.pipeline import Pipeline
from lastream.pipeline.timing import DEFERRED_STAGES, STAGES
from lastream.simulation.belt import Belt, BeltSettings
from lastream.system.scheduling import low_latency
from lastream.values.frame import Frame
from tools.benchmarks import peers

RECIPE = Path(__file__).parents[2] / "config" / "washer.yaml"
UNTIMED, ROUNDS, PERIOD_MS = 10, 5, 1000 / 60
WASHERS = {"min_diameter_px": 80, "max_diameter_px": 80, "bad_share": 0.1}
CROWD = {"parts_in_view": 70, "layout": "touching"}
THOUSAND = {"width_px": 2560, "height_px": 1440, "parts_in_view": 1000, "min_diameter_px": 36, "max_diameter_px": 40}


class Case(NamedTuple):
    name: str
    belt: dict[str, object]
    job: JobSpec
    times_edcircles: float = 0.0  # the target
    frames: int = 300


CASES = [
    Case("Counting, 12 parts", {}, None, 12),
    Case("Counting, 70 parts", CROWD, None, 6),
    Case("Verdicts, 12 parts", WASHERS, RECIPE, 6),
    Case("Verdicts, 70 parts", WASHERS | CROWD, RECIPE, 3),
    Case("Verdicts, 12 parts, colour", WASHERS | {"colour": True}, RECIPE, 3.5),
    Case(
        "Verdicts, 1,000 parts in 2560x1440", THOUSAND, {"part": {"outer_diameter_px": {"min": 35, "max": 41}}}, 0, 120
    ),
]


def time_pipeline(job: JobSpec, frames: list[Frame]) -> np.ndarray:
    """For each frame its whole time, and then that of each stage."""
    pipeline, rows = Pipeline(job), []
    for frame in frames:
        start = perf_counter()
        result = pipeline.step(frame)
        rows.append([1e3 * (perf_counter() - start), *result.stage_ms.values(), *result.deferred_ms.values()])
    return np.array(rows[UNTIMED:])


def time_peer(frames: list[Frame]) -> float:
    find, start = peers.edcircles((8, 50), 80), perf_counter()
    for frame in frames:
        find(frame.image)
    return 1e3 * (perf_counter() - start) / len(frames)


def race(case: Case) -> bool:
    """Prints its row, and gives whether it meets its target and keeps up with 60 fps."""
    belt = Belt(BeltSettings(start_fill=1, **case.belt))
    frames = [Frame(belt.render(index), index, index / 60) for index in range(case.frames)]
    with low_latency():
        rounds = [(time_pipeline(case.job, frames), time_peer(frames[::3])) for _ in range(ROUNDS)]
    ms, peer_ms = min((ms for ms, _ in rounds), key=lambda ms: ms[:, 0].mean()), min(peer for _, peer in rounds)
    mean, *stages = ms.mean(axis=0)
    cells = [f"{cell:.2f}" for cell in (mean, np.percentile(ms[:, 0], 99), peer_ms, *stages)]
    print(f"| {case.name} | {peer_ms / mean:.1f} | {' | '.join(cells)} |", flush=True)
    return peer_ms / mean >= case.times_edcircles and mean < PERIOD_MS


def main() -> int:
    gc.set_threshold(GC_OBJECTS)  # as the command does
    columns = ("Job", "Times EDCircles", "ms", "p99", "EDCircles", *STAGES, *DEFERRED_STAGES)
    print(f"| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    met = [race(case) for case in (*CASES, *(Case(path, WASHERS, path) for path in sys.argv[1:]))]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
