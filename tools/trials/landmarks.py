"""How well partly covered parts are recognised: python -m tools.trials.landmarks [POSES] [RADIUS_PX]"""

import sys
import time
from functools import partial

import numpy as np

from lastream.analysis.recognition.landmarks import TaughtLandmarks
from tests.outlines import MARKS, SHAPES, posed, printed, scene

PARTS = {"printed": printed} | {name: SHAPES[name] for name in ("nut", "bolt", "bracket")}
IMPOSTORS = PARTS | {"plate": SHAPES["plate"], "scrambled": partial(printed, places=MARKS[2:] + MARKS[:2])}


def main(poses: int = 200, radius: int = 40) -> None:
    rng = np.random.default_rng(1)
    middle = 1.6 * radius
    for name, shape in PARTS.items():
        taught = TaughtLandmarks(scene(shape, rng, radius=radius))
        for hidden in (0.0, 0.3):
            found = complete = wrong = 0
            times = []
            for _ in range(poses):
                image, centre, _ = posed(shape, rng, radius, hidden=hidden)
                start = time.thread_time()
                match = next(taught.find_near(image, middle, middle, 1.5 * radius), None)
                times.append(1000 * (time.thread_time() - start))
                if match:
                    found += 1
                    complete += match.complete
                    wrong += abs(complex(match.x, match.y) - centre) > 2
            print(
                f"{name:8} {taught.templates} templates, {hidden:4.0%} hidden: {found} of {poses} recognised, "
                f"{complete} complete, {wrong} over 2 px off; median {np.median(times):.1f} ms"
            )
        others = {other: each for other, each in IMPOSTORS.items() if other != name}
        tries = poses // len(others)
        mistaken = {}
        for other, other_shape in others.items():
            pictures = (posed(other_shape, rng, radius)[0] for _ in range(tries))
            mistaken[other] = sum(bool(taught.find(picture)) for picture in pictures)
        print(f"{name:8} recognised in {tries} pictures of each other part: {mistaken}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
