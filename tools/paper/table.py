"""The paper's Table 2 on our own scenes, in Markdown: time, success rate and error score of each method.

python -m tools.paper.table [--runs 65] [--methods la paper ga irht hough]

Run n has its own scene and search, both from seed n. The exit status is 1 if `la` misses its target on true circles.
"""

import argparse
import sys
import time
from typing import NamedTuple

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from lastream import Circle, Detector
from lastream.detector import METHODS
from tools.paper.scenes import KINDS, Truth, render

ETA, MU = 0.05, 0.1  # the weights of the errors in position and in radius, in the error score Es (Eq. 11)
TARGET_ES = 0.02


class Run(NamedTuple):
    time_ms: float
    error: float  # the mean Es of the true circles; infinite if one was missed
    extra: int  # circles reported that match no true one


def score(found: list[Circle], truth: list[Truth]) -> tuple[float, int]:
    """Return the mean error score Es (Eq. 11), and the number of found circles that match no true one.

    Each true circle is paired with a found one of its own, and a pair matches if its Es is under 1. If any true circle
    has no match, the score is infinite.
    """
    circles = np.array([circle[:3] for circle in found]).reshape(-1, 1, 3)
    errors = np.abs(circles - truth) @ (ETA, ETA, MU)
    paired = errors[linear_sum_assignment(np.minimum(errors, 1))]
    matched = paired[paired < 1]
    error = float(matched.mean()) if matched.size == len(truth) else np.inf
    return error, len(found) - matched.size


def measure(method: str, image: np.ndarray, truth: list[Truth], seed: int) -> Run:
    detector = Detector(warm_start=False, seed=seed, method=method)
    start = time.thread_time()
    found = detector.detect(image)
    return Run(1e3 * (time.thread_time() - start), *score(found, truth))


def row(scene: str, method: str, runs: list[Run]) -> str:
    times, errors, extras = np.array(runs).T
    good = errors[errors < 1]
    error = f"{good.mean():.3f} ± {good.std():.3f}" if good.size else "-"
    cells = f"{times.mean():.1f} ± {times.std():.1f} | {100 * good.size / len(runs):.0f} | {error}"
    return f"| {scene} | `{method}` | {cells} | {extras.mean():.1f} |"


def shortfalls(scene: str, runs: list[Run]) -> list[str]:
    """Describe each run of `la` that missed the accuracy target."""
    return [
        f"la on {scene}, seed {seed}: " + ("missed a circle" if run.error >= 1 else f"Es {run.error:.3f}")
        for seed, run in enumerate(runs)
        if run.error >= TARGET_ES
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=65)
    parser.add_argument("--methods", nargs="+", type=str.lower, choices=METHODS, default=["la", "paper", "ga", "irht"])
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be 1 or more")
    cv2.setNumThreads(1)  # or the thread's time would miss some of the work
    print("| Scene | Method | Time, ms | Success, % | Es | Extra circles |\n|---|---|--:|--:|--:|--:|")
    missed = []
    for name, kind in KINDS.items():
        scenes = [render(kind, seed) for seed in range(arguments.runs)]
        for number, method in enumerate(arguments.methods):
            runs = [measure(method, *scene, seed) for seed, scene in enumerate(scenes)]
            print(row("" if number else name, method, runs), flush=True)
            if method == "la" and kind.true_circles:
                missed += shortfalls(name, runs)
    sys.exit("\n".join(missed) or None)


if __name__ == "__main__":
    main()
