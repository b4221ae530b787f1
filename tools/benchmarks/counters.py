"""The whole count on recordings of real belts, beside an open-source counter. Run it on an otherwise idle machine.

    uv run --with opencv-contrib-python-headless --with supervision --with trackers \\
        python -m tools.benchmarks.counters VIDEO:LINE_X:COUNT:MIN_RADIUS:MAX_RADIUS...

lastream is told only the line. The peer is told the radii too, and gets whichever of eight settings counts best, the
quickest if several do. Times are milliseconds a frame on one core, with the frames in memory.
"""

import sys
from itertools import product
from time import perf_counter

import cv2

import lastream
from tools.benchmarks import belts, peers

THRESHOLDS, BLURS_PX, ROUNDS = (10, 20, 36, 80), (1, 5), 3


def main() -> None:
    cv2.setNumThreads(1)
    rows = []
    for path, *numbers in (word.rsplit(":", 4) for word in sys.argv[1:]):
        line_x, truth, *radii = map(int, numbers)
        images, trials = [frame.image for frame in lastream.open_source(path)], []
        for setting in product(THRESHOLDS, BLURS_PX):
            start = perf_counter()
            counted = peers.tracked_count(images, line_x, radii, *setting)
            trials.append((abs(counted - truth), 1e3 * (perf_counter() - start) / len(images), counted))
        _, peer_ms, peer_count = min(trials)
        count, ms = min(belts.count(images, belts.FORMS["As it is"], line_x, 0, True) for _ in range(ROUNDS))
        rows.append([path, *map(str, (truth, count, peer_count)), f"{ms:.2f}", f"{peer_ms:.2f}", f"{peer_ms / ms:.1f}"])
    print(belts.table(["Recording", "Parts", "Ours", "Peer", "Our ms", "Peer's ms", "Ratio"], rows))


if __name__ == "__main__":
    main()
