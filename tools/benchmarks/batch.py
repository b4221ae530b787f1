"""The wall time of `lastream batch` with one local worker and with two, start-up included.

The archive is simulated: Motion JPEG videos of 1280x720 and of unequal lengths, judged against a recipe.
Exits 1 if two workers are under 1.7 times as fast as one, or give other tables. It needs two idle cores.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2

from lastream.simulation.belt import Belt, BeltSettings

TARGET_SPEEDUP = 1.7
RELATIVE_LENGTHS = (1, 1, 2, 2, 3, 3, 4, 4)  # shortest first, which is the worst order to take them in
RECIPE = "part: {rim_defect_px: {max: 1}}\n"


def make_archive(folder: Path, frames: int) -> list[Path]:
    """Write the videos. Each is the start of the same belt, so that every frame is rendered only once."""
    settings = BeltSettings(seed=1)
    belt = Belt(settings)
    size = (settings.width_px, settings.height_px)
    paths = [folder / f"belt{number}.avi" for number in range(len(RELATIVE_LENGTHS))]
    writers = [cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 60, size, False) for path in paths]
    for index in range(frames * max(RELATIVE_LENGTHS)):
        image = belt.render(index)
        for writer, length in zip(writers, RELATIVE_LENGTHS, strict=True):
            if index < frames * length:
                writer.write(image)
    for writer in writers:
        writer.release()
    return paths


def timed_batch(videos: list[Path], job: Path, workers: int) -> tuple[float, list[bytes]]:
    """Run a batch, and return its time in seconds and the contents of its tables."""
    with tempfile.TemporaryDirectory() as out:
        options = ["--out", out, "--config", job, "--workers", str(workers)]
        started_s = time.perf_counter()
        subprocess.run([sys.executable, "-m", "lastream", "batch", *videos, *options], check=True, capture_output=True)
        seconds = time.perf_counter() - started_s
        names = ("parts.csv", "circles.csv")
        return seconds, [Path(out, video.stem, name).read_bytes() for video in videos for name in names]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=450, help="the length of the shortest video")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    ratios = []
    are_tables_equal = True
    with tempfile.TemporaryDirectory() as folder:
        videos = make_archive(Path(folder), arguments.frames)
        job = Path(folder, "job.yaml")
        job.write_text(RECIPE)
        timed_batch(videos[:1], job, 1)  # compiles, if that is needed
        print(f"{len(videos)} videos, {arguments.frames * sum(RELATIVE_LENGTHS):,} frames")
        for _ in range(arguments.rounds):
            one_s, tables_of_one = timed_batch(videos, job, workers=1)
            two_s, tables_of_two = timed_batch(videos, job, workers=2)
            ratios.append(one_s / two_s)
            are_tables_equal &= tables_of_one == tables_of_two
            print(f"one worker {one_s:.1f} s, two {two_s:.1f} s: {ratios[-1]:.2f} times as fast")
    ratio = statistics.median(ratios)
    print(f"median {ratio:.2f}, target {TARGET_SPEEDUP}; the tables {'are the same' if are_tables_equal else 'DIFFER'}")
    return 0 if are_tables_equal and ratio >= TARGET_SPEEDUP else 1


if __name__ == "__main__":
    sys.exit(main())
