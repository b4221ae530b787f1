"""A whole frame, stage by stage, beside EDCircles merely finding its circles. Run it on an otherwise idle machine.

    uv run --with opencv-contrib-python-headless python -m tools.benchmarks.stages [JOB...]

Frames are simulated and in memory. A time is the mean wall-clock milliseconds of `Pipeline.step` on one core, deferred
work included, in the best of five alternating rounds. Each JOB is one more recipe for 20 mm washers at 0.25 mm a pixel.
The second table sets the gauge with a calibration or a patterned belt beside the plain gauge, and the third sets
`Pipeline.inspect` beside `detect` on one large picture. Exits 1 if a row of the first table misses its target.
"""

import gc
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

import lastream
from lastream.__main__ import GC_OBJECTS
from lastream.calibration.model import Lens
from lastream.config.job import JobSpec
from lastream.pipeline import Pipeline
from lastream.pipeline.timing import DEFERRED_STAGES, STAGES
from lastream.simulation.belt import Belt, BeltSettings
from lastream.system.scheduling import low_latency
from lastream.values.frame import Frame
from tools.benchmarks import peers
from tools.trials.verdicts import calibrated

RECIPE = Path(__file__).parents[2] / "config" / "washer.yaml"
UNTIMED_FRAMES = 10
ROUNDS = 5
PERIOD_MS = 1000 / 60
WASHERS = {"min_diameter_px": 80, "max_diameter_px": 80, "bad_share": 0.1}
CROWD = {"parts_in_view": 70, "layout": "touching"}
THOUSAND = {"width_px": 2560, "height_px": 1440, "parts_in_view": 1000, "min_diameter_px": 36, "max_diameter_px": 40}
LARGE_STILL = {"width_px": 4000, "height_px": 3000, "parts_in_view": 400, "colour": True, "mixed_metals": False}
HOLES = {"pattern": "round_holes", "pattern_pitch_px": 64, "pattern_share": 0.3}
DARK_PARTS = {"belt_gain": 3.2, "part_gain": 0.35}  # which have nearly the tone of the holes
# Wide enough to pass good washers whose side walls are not calibrated out, as a reject takes longer to record.
WIDE_LIMITS = {
    "outer_diameter_mm": {"nominal": 20, "tolerance": 1},
    "inner_diameter_mm": {"nominal": 10, "tolerance": 1},
    "rim_defect_mm": {"max": 1},
}
GAUGE_COLUMNS = [1 + (*STAGES, *DEFERRED_STAGES).index(stage) for stage in ("gauge", "gauge_ahead")]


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
    """Return a row for each frame: its whole time in milliseconds, and then that of each stage."""
    pipeline = Pipeline(job)
    rows = []
    for frame in frames:
        start = perf_counter()
        result = pipeline.step(frame)
        rows.append([1e3 * (perf_counter() - start), *result.stage_ms.values(), *result.deferred_ms.values()])
    return np.array(rows[UNTIMED_FRAMES:])


def time_peer(frames: list[Frame]) -> float:
    find = peers.edcircles((8, 50), 80)
    start = perf_counter()
    for frame in frames:
        find(frame.image)
    return 1e3 * (perf_counter() - start) / len(frames)


def frames_of(settings: BeltSettings, count: int) -> list[Frame]:
    belt = Belt(settings)
    return [Frame(belt.render(index), index, index / 60) for index in range(count)]


def race(case: Case) -> bool:
    """Print a case's row, and return whether it meets its target and keeps up with 60 fps at the p99."""
    frames = frames_of(BeltSettings(start_fill=1, **case.belt), case.frames)
    with low_latency():
        rounds = [(time_pipeline(case.job, frames), time_peer(frames[::3])) for _ in range(ROUNDS)]
    ms = min((ms for ms, _ in rounds), key=lambda ms: ms[:, 0].mean())
    peer_ms = min(peer for _, peer in rounds)
    mean, *stages = ms.mean(axis=0)
    p99 = np.percentile(ms[:, 0], 99)
    print_row(case.name, f"{peer_ms / mean:.1f}", *(f"{cell:.2f}" for cell in (mean, p99, peer_ms, *stages)))
    return peer_ms / mean >= case.times_edcircles and p99 < PERIOD_MS


def compare_gauges() -> None:
    """Print the time of a frame and of its two gauge stages, for washers that are 2 mm high."""
    belt = BeltSettings(start_fill=1, part_height_mm=2, **WASHERS)
    lens = Lens(fx_px=1200, fy_px=1200, cx_px=belt.width_px / 2, cy_px=belt.height_px / 2, k1=-1e-3, p1=1e-5)
    with_masters = calibrated(belt).config.calibration.camera.model_copy(update={"lens": lens})
    without_masters = with_masters.model_copy(update={"masters_px": None})
    plain, over_holes, dark = (frames_of(belt.model_copy(update=keys), 200) for keys in ({}, HOLES, HOLES | DARK_PARTS))
    scaled_job = {"part": WIDE_LIMITS, "calibration": {"mm_per_px": 0.25}}
    cases = {
        "Plain": (scaled_job, plain),
        "Through a lens": ({"part": WIDE_LIMITS, "calibration": {"camera": without_masters}}, plain),
        "Through a lens, with masters": ({"part": WIDE_LIMITS, "calibration": {"camera": with_masters}}, plain),
        "Over belt holes": (scaled_job, over_holes),
        "Over belt holes of the parts' tone": (scaled_job, dark),
    }
    with low_latency():
        rounds = [[time_pipeline(*case).mean(axis=0) for case in cases.values()] for _ in range(ROUNDS)]
    ms = np.min(rounds, axis=0)
    frame_ms = ms[:, 0]
    gauge_ms = ms[:, GAUGE_COLUMNS].sum(axis=1)
    print_header("Gauging", "ms a frame", "Times plain", "ms in the gauge", "Times plain")
    for name, frame, gauge in zip(cases, frame_ms, gauge_ms, strict=True):
        print_row(name, *(f"{cell:.2f}" for cell in (frame, frame / frame_ms[0], gauge, gauge / gauge_ms[0])))


def compare_inspect_with_detect() -> None:
    """Print the time of one large picture. The taught job is learned from two other pictures."""
    settings = BeltSettings(start_fill=1, **WASHERS | LARGE_STILL | {"bad_share": 0})
    image, *examples = (Belt(settings.model_copy(update={"seed": seed})).render(0) for seed in range(3))
    jobs = {"Counting": None, "Gauging": RECIPE, "Taught, with the look": lastream.teach(examples)}
    works = [lastream.detect, *(Pipeline(job).inspect for job in jobs.values())]
    with low_latency():
        detect_ms, *inspect_ms = np.min([[time_call(work, image) for work in works] for _ in range(ROUNDS)], axis=0)
    print_header("`Pipeline.inspect`, 400 parts in 4000x3000", "ms", "`detect`", "Times `detect`")
    for name, ms in zip(jobs, inspect_ms, strict=True):
        print_row(name, f"{ms:.0f}", f"{detect_ms:.0f}", f"{ms / detect_ms:.1f}")


def time_call(work: Callable[[np.ndarray], object], image: np.ndarray) -> float:
    start = perf_counter()
    work(image)
    return 1e3 * (perf_counter() - start)


def print_header(*columns: str) -> None:
    print()
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    gc.set_threshold(GC_OBJECTS)  # as the command does
    print_header("Job", "Times EDCircles", "ms", "p99", "EDCircles", *STAGES, *DEFERRED_STAGES)
    met = [race(case) for case in (*CASES, *(Case(path, WASHERS, path) for path in sys.argv[1:]))]
    compare_gauges()
    compare_inspect_with_detect()
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
