"""Verdicts against the simulator's truth: 20 mm washers at 0.25 mm a pixel, judged by config/washer.yaml.

Half the parts have one of the simulator's faults, 2 to 4 px in size. Belts differ in direction, speed, noise, focus and
colour. Exits 1 if a bad part passes, a part gets no verdict or two, or 0.5 % of the good ones do not pass.
"""

import argparse
import math
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from lastream.config import load_config
from lastream.config.job import Job
from lastream.frame import Frame
from lastream.part import Part
from lastream.pipeline import Pipeline
from lastream.simulation.belt import Belt, BeltSettings, SimulatedPart

RECIPE = Path(__file__).parents[2] / "config" / "washer.yaml"
FALSE_REJECTS = 0.005


def draw_belt(seed: int) -> Belt:
    rng = np.random.default_rng(seed)
    varied = {
        "direction_deg": rng.choice([0, 0, 180, 90, rng.uniform(0, 360)]),
        "speed_px_per_frame": rng.uniform(12, 28),
        "noise_levels": rng.uniform(1, 4),
        "blur_px": rng.uniform(0.6, 1.1),
        "colour": seed % 4 == 3,
    }
    fixed = {"min_diameter_px": 80, "max_diameter_px": 80, "parts_in_view": 24, "exposure": 0.05, "bad_share": 0.5}
    return Belt(BeltSettings(seed=seed, frames=400, start_fill=0, end_empty=True, **fixed, **varied))


def judge_belt(belt: Belt, job: Job) -> list[tuple[SimulatedPart, Part]]:
    """Each verdict with the part that lay nearest to it."""
    pipeline, settings = Pipeline(job), belt.settings
    frames = (Frame(belt.render(index), index, index / settings.fps) for index in range(settings.frames))
    records = [record for frame in frames for record in pipeline.step(frame).parts] + pipeline.finish()
    return [
        (min(belt.placed(r.frame), key=lambda at: math.hypot(at.x - r.x_px, at.y - r.y_px)).part, r) for r in records
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", type=int, default=3000, help="the least number of good parts, and of bad ones")
    parser.add_argument("--seed", type=int, default=0, help="of the first belt")
    parser.add_argument("--verbose", action="store_true", help="print each wrong verdict")
    options = parser.parse_args()
    job, seed = Job(load_config(RECIPE)), options.seed
    verdicts: Counter[tuple[str, str]] = Counter()
    good = bad = miscounted = 0
    while min(good, bad) < options.parts:
        belt = draw_belt(seed)
        pairs = judge_belt(belt, job)
        times = Counter(part.key for part, _ in pairs)
        miscounted += sum(times[part.key] != 1 for part in belt.parts)
        for part, record in pairs:
            verdicts[part.fault or "good", record.verdict] += 1
            if options.verbose and (times[part.key] > 1 or bool(part.fault) == (record.verdict == "PASS")):
                print(f"belt {seed}, {part.fault or 'good'} {part.key}: frame {record.frame}, {record.detail}")
        faulty = sum(bool(part.fault) for part, _ in pairs)
        good, bad, seed = good + len(pairs) - faulty, bad + faulty, seed + 1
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
