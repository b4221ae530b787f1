"""How well partly covered outlines are located: python -m tools.trials.outlines [POSES] [RADIUS_PX]"""

import sys
import time

import numpy as np

from lastream.analysis.recognition.outline import TaughtOutline
from tests.outlines import SHAPES, angle_error, posed, scene


def trial(name: str, hidden: float, poses: int, radius: int) -> str:
    rng = np.random.default_rng(1)
    taught = TaughtOutline(scene(SHAPES[name], rng, radius=radius))
    offsets, angles, times = [], [], []
    complete = 0
    for _ in range(poses):
        image, centre, angle = posed(SHAPES[name], rng, radius, hidden=hidden, spare=0.6 if name == "keyway" else None)
        start = time.thread_time()
        match = next(taught.find_near(image, 1.6 * radius, 1.6 * radius, 1.5 * radius), None)
        times.append(1000 * (time.thread_time() - start))
        if match:
            offsets.append(abs(complex(match.x, match.y) - centre))
            if match.angle_deg is not None:
                angles.append(angle_error(match.angle_deg, angle, taught.symmetry))
            complete += match.complete
    return (
        f"{name:8} symmetry {taught.symmetry}, {hidden:4.0%} hidden: {len(offsets)} of {poses} found, "
        f"{len(angles)} with an angle, {complete} complete; worst {max(offsets, default=np.nan):.2f} px, "
        f"{max(angles, default=np.nan):.2f} deg; median {np.median(times):.1f} ms"
    )


def main(poses: int = 200, radius: int = 40) -> None:
    for name in SHAPES:
        for hidden in (0.0, 0.3):
            print(trial(name, hidden, poses, radius))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
