"""Counts on recordings of real belts, by lastream and by an open-source counter. Run it on an otherwise idle machine.

    uv run --with opencv-contrib-python-headless --with supervision --with trackers \\
        python -m tools.benchmarks.counters VIDEO:x=LINE:COUNT:MIN_RADIUS:MAX_RADIUS...

lastream is told only the line. The peer is told the radii too, and gets whichever of eight settings counts best, the
quickest if several do. Then the two take turns, and each one's fastest round counts. Times are milliseconds a frame on
one core, with the frames in memory.
"""

import sys
from itertools import product
from time import perf_counter

import cv2
import numpy as np

import lastream
from tools.benchmarks import belts, peers

PEER_THRESHOLDS = (10, 20, 36, 80)
PEER_BLURS_PX = (1, 5)
ROUNDS = 5

Setting = tuple[int, int]  # EDCircles' gradient threshold, and the blur before it


def run_peer(images: list[np.ndarray], line: str, radii: peers.Radii, setting: Setting) -> tuple[int, float]:
    """Return the number of parts counted, and the mean milliseconds for a frame."""
    start = perf_counter()
    counted = peers.tracked_count(images, line, radii, *setting)
    return counted, 1e3 * (perf_counter() - start) / len(images)


def best_peer_setting(images: list[np.ndarray], line: str, radii: peers.Radii, true_count: int) -> Setting:
    def error_and_time(setting: Setting) -> tuple[int, float]:
        counted, frame_ms = run_peer(images, line, radii, setting)
        return abs(counted - true_count), frame_ms

    return min(product(PEER_THRESHOLDS, PEER_BLURS_PX), key=error_and_time)


def compare(path: str, line: str, true_count: int, radii: peers.Radii) -> list[str]:
    """Return the table's row for one recording."""
    images = [frame.image for frame in lastream.open_source(path)]
    setting = best_peer_setting(images, line, radii, true_count)
    our_rounds, peer_rounds = [], []
    for _ in range(ROUNDS):
        our_rounds.append(belts.count(images, belts.Variant(), line, seed=0))
        peer_rounds.append(run_peer(images, line, radii, setting))
    ours = min(our_rounds, key=lambda each: each.frame_ms)
    peer_count, peer_ms = min(peer_rounds, key=lambda each: each[1])
    counts = map(str, (true_count, ours.parts, peer_count))
    return [path, *counts, f"{ours.frame_ms:.2f}", f"{peer_ms:.2f}", f"{peer_ms / ours.frame_ms:.1f}"]


def main() -> None:
    cv2.setNumThreads(1)
    rows = []
    for argument in sys.argv[1:]:
        path, line, true_count, min_radius, max_radius = argument.rsplit(":", 4)
        rows.append(compare(path, line, int(true_count), (int(min_radius), int(max_radius))))
    print(belts.table(["Recording", "Parts", "Ours", "Peer", "Our ms", "Peer's ms", "Ratio"], rows))


if __name__ == "__main__":
    main()
