"""Verdicts against the simulator's truth: 20 mm washers at 0.25 mm a pixel, judged by config/washer.yaml.

Half the parts have one of the simulator's faults, 2 to 4 px in size. Belts differ in direction, speed, noise, focus,
colour, pattern, side walls and shadows, and each is calibrated from masters.
Exits 1 if a bad part passes, a part gets no verdict or two, or 0.5 % of the good ones do not pass.
"""

import argparse
import itertools
import math
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from lastream.calibration.file import CalibrationSettings
from lastream.calibration.model import Calibration
from lastream.config import load_config
from lastream.config.job import Job
from lastream.pipeline import Pipeline
from lastream.simulation.belt import Belt, BeltSettings, SimulatedPart
from lastream.teaching.master import Master, calibrate_from_master, circle_finder, find_master, starting_model
from lastream.values.frame import Frame
from lastream.values.part import Part

RECIPE = Path(__file__).parents[2] / "config" / "washer.yaml"
PATTERNS = (None, "round_holes", "links", "square_holes", "rods")
WORKERS = 2
FALSE_REJECTS = 0.005


def random_belt(seed: int) -> Belt:
    rng = np.random.default_rng(seed)
    shadow = rng.uniform(2, 8) * np.exp(2j * np.pi * rng.uniform())
    varied = {
        "direction_deg": rng.choice([0, 0, 180, 90, rng.uniform(0, 360)]),
        "speed_px_per_frame": rng.uniform(24, 36),
        "noise_levels": rng.uniform(1, 4),
        "blur_px": rng.uniform(0.6, 1.1),
        "colour": seed % 4 == 3,
        "part_height_mm": rng.uniform(1, 3),
        "wall_gain": rng.uniform(0.3, 1),
        "shadow_px": (shadow.real, shadow.imag),
        "shadow_gain": rng.uniform(0.5, 0.8),
        "pattern": PATTERNS[seed % len(PATTERNS)],
    }
    fixed = {"min_diameter_px": 80, "max_diameter_px": 80, "parts_in_view": 12, "exposure": 0.03, "bad_share": 0.5}
    view = {"width_px": 640, "height_px": 480, "frames": 400, "start_fill": 0, "end_empty": True}
    return Belt(BeltSettings(seed=seed, **view, **fixed, **varied))


def calibrated(belt: BeltSettings) -> Job:
    """Return the job with a calibration from masters on the same belt, as `lastream calibrate part` makes it."""
    master = Master(20, 10, belt.part_height_mm, belt.camera_distance_mm)
    masters = Belt(
        belt.model_copy(update={"bad_share": 0, "seed": belt.seed + 10_000, "start_fill": 1, "end_empty": False})
    )
    start = starting_model(master, (belt.width_px, belt.height_px), None)
    config = load_config(RECIPE)
    images = (masters.render(index) for index in range(0, 120, 20))
    views = find_master(images, circle_finder(config, start), Calibration.from_model(start), with_bore=True)
    camera = calibrate_from_master(views, master, start, has_base=False).model
    return Job(config.model_copy(update={"calibration": CalibrationSettings(camera=camera)}))


def judge_belt(belt: Belt, job: Job) -> list[tuple[SimulatedPart, Part]]:
    """Return each record with the simulated part that lay nearest to it."""
    pipeline = Pipeline(job)
    settings = belt.settings
    frames = (Frame(belt.render(index), index, index / settings.fps) for index in range(settings.frames))
    records = [record for frame in frames for record in pipeline.step(frame).parts] + pipeline.finish()
    return [
        (min(belt.placed(r.frame), key=lambda at: math.hypot(at.x - r.x_px, at.y - r.y_px)).part, r) for r in records
    ]


def try_belt(seed: int) -> list[tuple[SimulatedPart, Part]]:
    cv2.setNumThreads(1)
    belt = random_belt(seed)
    return judge_belt(belt, calibrated(belt.settings))


def try_belts_in_parallel(first: int) -> list[list[tuple[SimulatedPart, Part]]]:
    with ProcessPoolExecutor(WORKERS) as pool:
        return list(pool.map(try_belt, range(first, first + WORKERS)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", type=int, default=3000, help="the least number of good parts, and of bad ones")
    parser.add_argument("--seed", type=int, default=0, help="of the first belt")
    parser.add_argument("--verbose", action="store_true", help="print each wrong verdict")
    options = parser.parse_args()
    seed = options.seed
    verdicts: Counter[tuple[str, str]] = Counter()
    good = bad = miscounted = 0
    outcomes = itertools.chain.from_iterable(try_belts_in_parallel(first) for first in itertools.count(seed, WORKERS))
    while min(good, bad) < options.parts:
        belt = random_belt(seed)
        pairs = next(outcomes)
        times = Counter(part.key for part, _ in pairs)
        miscounted += sum(times[part.key] != 1 for part in belt.parts)
        for part, record in pairs:
            verdicts[part.fault or "good", record.verdict] += 1
            if options.verbose and (times[part.key] > 1 or bool(part.fault) == (record.verdict == "PASS")):
                print(f"belt {seed}, {part.fault or 'good'} {part.key}: frame {record.frame}, {record.detail}")
        faulty = sum(bool(part.fault) for part, _ in pairs)
        good += len(pairs) - faulty
        bad += faulty
        seed += 1
    print("| Part | PASS | FAIL | UNKNOWN |\n|---|---|---|---|")
    for kind in sorted({kind for kind, _ in verdicts}):
        print(f"| {kind} | " + " | ".join(str(verdicts[kind, word]) for word in ("PASS", "FAIL", "UNKNOWN")) + " |")
    escaped = sum(count for (kind, word), count in verdicts.items() if word == "PASS" and kind != "good")
    rejected = good - verdicts["good", "PASS"]
    print(f"{escaped} of {bad} bad parts passed; {rejected} of {good} good parts ({rejected / good:.2%}) did not")
    print(f"{miscounted} parts without exactly one verdict, on {seed - options.seed} belts")
    return int(escaped > 0 or miscounted > 0 or rejected >= FALSE_REJECTS * good)


if __name__ == "__main__":
    sys.exit(main())
