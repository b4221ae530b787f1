"""Time and memory of tracking and counting alone, on the simulator's true circles.

python -m tools.benchmarks.tracking             time for a frame against the number of parts in view
python -m tools.benchmarks.tracking --parts N   time and memory while N parts pass
"""

import argparse
import itertools
import time
from collections.abc import Iterator

import numpy as np
import psutil

from lastream.simulation.belt import Belt, BeltSettings
from lastream.tracking.counter import FrameCount, PartCounter
from lastream.tracking.zone import CountingSettings

REPORTS = 10  # lines printed in a long run


def timed_counts(parts_in_view: int, speed_px_per_frame: float) -> Iterator[tuple[float, FrameCount]]:
    """Yield the milliseconds of processor time and the result, for each frame of an endless belt."""
    scale = max(parts_in_view / 100, 1) ** 0.5
    settings = BeltSettings(
        width_px=round(1280 * scale),
        height_px=round(720 * scale),
        min_diameter_px=36,
        max_diameter_px=48,
        parts_in_view=parts_in_view,
        speed_px_per_frame=speed_px_per_frame,
        start_fill=1,
    )
    belt = Belt(settings)
    counter = PartCounter(CountingSettings(), settings.width_px, settings.height_px)
    for index in itertools.count():
        circles = belt.truth(index)
        started = time.thread_time()
        count = counter.step(circles, index)
        yield 1e3 * (time.thread_time() - started), count


def time_by_parts_in_view() -> None:
    for parts in (1, 14, 100, 1000):
        frames = timed_counts(parts, 8)
        times_ms = [next(frames)[0] for _ in range(300)][20:]
        print(f"{parts:5} in view: median {np.median(times_ms):.3f} ms, p99 {np.percentile(times_ms, 99):.3f} ms")


def time_a_long_run(parts: int) -> None:
    counted = reported = 0
    times_ms = []
    for time_ms, count in timed_counts(100, 120):
        counted += sum(record.crossed for record in count.parts)
        times_ms.append(time_ms)
        if counted >= (reported + 1) * parts / REPORTS:
            memory_mb = psutil.Process().memory_info().rss / 1e6
            print(f"{counted:9,} parts: p99 {np.percentile(times_ms, 99):.2f} ms, {memory_mb:.1f} MB", flush=True)
            reported += 1
            times_ms.clear()
        if counted >= parts:
            return


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", type=int)
    total = parser.parse_args().parts
    if total:
        time_a_long_run(total)
    else:
        time_by_parts_in_view()
