"""What a recipe adds to a warm frame: the pipeline with and without one, on the same simulated frames, in one run.

A time is the mean wall-clock milliseconds of a frame in the best of five alternating rounds. Exits 1 if a grey frame
with gauging and verdicts costs more than 2.5 times one without.
"""

import argparse
import sys
from pathlib import Path
from time import perf_counter

import numpy as np

from lastream.config import Config, load_config
from lastream.config.job import Job
from lastream.frame import Frame
from lastream.pipeline import Pipeline
from lastream.result import STAGES
from lastream.simulation.belt import Belt, BeltSettings

RECIPE = Path(__file__).parents[2] / "config" / "washer.yaml"
FRAMES, UNTIMED, ROUNDS = 330, 30, 5
TARGET_RATIO = 2.5


def run_round(job: Job, frames: list[Frame]) -> np.ndarray:
    """For each frame its whole time, that of each stage, and that of the work after the result."""
    pipeline, rows = Pipeline(job), []
    for frame in frames:
        start = perf_counter()
        result = pipeline.step(frame)
        whole_ms = 1e3 * (perf_counter() - start)
        rows.append([whole_ms, *map(result.stage_ms.get, STAGES), whole_ms - result.process_ms])
    return np.array(rows[UNTIMED:])


def race(jobs: dict[str, Job], colour: bool) -> dict[str, np.ndarray]:
    belt = Belt(BeltSettings(min_diameter_px=80, max_diameter_px=80, bad_share=0.1, start_fill=1, colour=colour))
    frames = [Frame(belt.render(index), index, index / 60) for index in range(FRAMES)]
    rounds = [{name: run_round(job, frames) for name, job in jobs.items()} for _ in range(ROUNDS)]
    return {name: min((times[name] for times in rounds), key=lambda ms: ms[:, 0].mean()) for name in jobs}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configs", nargs="*", type=Path, help="more recipes for 20 mm washers at 0.25 mm a pixel")
    paths = [RECIPE, *parser.parse_args().configs]
    jobs = {"no recipe": Job(Config())} | {path.name: Job(load_config(path)) for path in paths}
    print(f"| ms a frame | mean | ratio | p99 | {' | '.join(STAGES)} | after |\n" + "|---" * (len(STAGES) + 5) + "|")
    ratios = {}
    for kind in ("grey", "colour"):
        times = race(jobs, kind == "colour")
        for name, ms in times.items():
            mean, *stages = ms.mean(axis=0)
            ratios[kind, name] = mean / times["no recipe"][:, 0].mean()
            cells = (mean, ratios[kind, name], np.percentile(ms[:, 0], 99), *stages)
            print(f"| {kind}, {name} | " + " | ".join(f"{cell:.2f}" for cell in cells) + " |")
    return int(ratios["grey", RECIPE.name] > TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
