"""The whole count on recordings of real belts, beside an open-source counter. Run it on an otherwise idle machine.

    uv run --with opencv-contrib-python-headless --with supervision --with trackers \\
        python -m tools.benchmarks.counters VIDEO:x=LINE:COUNT:MIN_RADIUS:MAX_RADIUS...

lastream is told only the line. The peer is told the radii too, and gets whichever of eight settings counts best, the
quickest if several do. Then the two take turns, and each is given its best round. Times are milliseconds a frame on one
core, with the frames in memory.
"""

import sys
from itertools import product
from time import perf_counter

import cv2
import numpy as np

import lastream
from tools.benchmarks import belts, peers

THRESHOLDS, BLURS_PX, ROUNDS = (10, 20, 36, 80), (1, 5), 5


def peer(images: list[np.ndarray], line: str, radii: list[int], setting: tuple[int, int]) -> tuple[int, float]:
    """The parts counted, and the mean milliseconds for a frame."""
    start = perf_counter()
    counted = peers.tracked_count(images, line, radii, *setting)
    return counted, 1e3 * (perf_counter() - start) / len(images)


def main() -> None:
    cv2.setNumThreads(1)
    rows = []
    for path, line, *numbers in (word.rsplit(":", 4) for word in sys.argv[1:]):
        truth, *radii = map(int, numbers)
        images = [frame.image for frame in lastream.open_source(path)]
        trials = {setting: peer(images, line, radii, setting) for setting in product(THRESHOLDS, BLURS_PX)}
        *_, best = min((abs(counted - truth), ms, setting) for setting, (counted, ms) in trials.items())
        rounds = [
            (belts.count(images, belts.Form(), line, 0)[::2], peer(images, line, radii, best)) for _ in range(ROUNDS)
        ]
        (count, ms), (peer_count, peer_ms) = map(min, zip(*rounds, strict=True))
        rows.append([path, *map(str, (truth, count, peer_count)), f"{ms:.2f}", f"{peer_ms:.2f}", f"{peer_ms / ms:.1f}"])
    print(belts.table(["Recording", "Parts", "Ours", "Peer", "Our ms", "Peer's ms", "Ratio"], rows))


if __name__ == "__main__":
    main()
