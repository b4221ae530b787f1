"""The detector's speed, accuracy and memory beside its peers, in one run. Run it on an otherwise idle machine.

    uv run --with opencv-contrib-python-headless python -m tools.benchmarks.detector \\
        [belts] [sizes] [counts] [--video FILE]...

Frames are simulated, unless they come from --video, and are in memory before timing starts. A time is the mean
wall-clock milliseconds from frame to circles in the best of three alternating rounds. A stream's first two frames
are not timed. Everything runs on one core.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

import lastream
from lastream.simulation.belt import Belt, BeltSettings
from tools.benchmarks import peers
from tools.benchmarks.peers import Finder, Radii
from tools.benchmarks.scoring import Circles, Score

ROUNDS = 3
UNTIMED_FRAMES = 2
MAX_VIDEO_FRAMES = 400
SLOW_ROUND_S = 1.0  # a round ends early after this long, so that slow peers do not take hours
SIZES = [(640, 480), (1280, 720), (1280, 960), (1920, 1080), (2048, 1500), (4096, 3000)]


class Stream(NamedTuple):
    name: str
    frames: list[np.ndarray]
    truth: list[Circles] | None
    radii: Radii


class Round(NamedTuple):
    ms: float
    found: list[Circles]


def simulate(name: str, frames: int, radii: Radii = (14, 50), **settings: object) -> Stream:
    belt = Belt(BeltSettings.model_validate({"start_fill": 1, "seed": 1} | settings))
    return Stream(name, [belt.render(i) for i in range(frames)], [belt.truth(i) for i in range(frames)], radii)


def belts() -> Iterator[Stream]:
    for colour in (False, True):
        belt = partial(simulate, frames=120, colour=colour)
        kind = "colour" if colour else "grey"
        yield belt(f"12 washers, {kind}", speed_px_per_frame=14)
        yield belt(f"70 touching washers, {kind}", speed_px_per_frame=24, parts_in_view=70, layout="touching")
        yield belt(f"rough, noisy belt, {kind}", speed_px_per_frame=14, texture_levels=22, noise_levels=6)


def sizes() -> Iterator[Stream]:
    for colour in (False, True):
        for width, height in SIZES:
            name = f"{width}x{height} {'colour' if colour else 'grey'}"
            yield simulate(name, 26, width_px=width, height_px=height, colour=colour)


def counts() -> Iterator[Stream]:
    """Discs on a grid of `lanes` rows, at a pitch that puts about the wanted number in a 2560x1440 view."""
    discs = {"width_px": 2560, "height_px": 1440, "min_diameter_px": 32, "max_diameter_px": 44, "bore_ratio": 0}
    for colour in (False, True):
        for count, lanes in ((1, 1), (10, 2), (100, 10), (1000, 25)):
            name = f"{count} discs, {'colour' if colour else 'grey'}"
            pitch = 2560 * lanes / count
            yield simulate(name, 26, layout="even", lanes=lanes, pitch_px=pitch, colour=colour, **discs)


def video(path: Path) -> Stream:
    capture = cv2.VideoCapture(str(path))
    frames = []
    while len(frames) < MAX_VIDEO_FRAMES:
        has_frame, frame = capture.read()
        if not has_frame:
            break
        frames.append(frame)
    if len(frames) <= UNTIMED_FRAMES:
        raise SystemExit(f"{path} is not a video of more than {UNTIMED_FRAMES} frames")
    return Stream(path.name, frames, None, (8, min(frames[0].shape[:2]) // 2))


def contenders(stream: Stream) -> dict[str, Callable[[], Finder]]:
    """Return a function that makes a new detector, for each one that is compared."""
    radii = stream.radii
    thresholds = (80,) if stream.truth else (20, 36, 80)
    return {
        "warm": lambda: lastream.Detector(*radii).detect,
        "cold": lambda: lastream.Detector(*radii, warm_start=False).detect,
        **{f"EDCircles {level}": partial(peers.edcircles, radii, level) for level in thresholds},
        "Hough": partial(peers.hough, radii, alt=False),
        "Hough ALT": partial(peers.hough, radii, alt=True),
        "contours": partial(peers.contours, radii),
        "Canny alone": lambda: peers.canny,
    }


def run_round(find: Finder, frames: list[np.ndarray]) -> Round:
    found, seconds = [], []
    for frame in frames:
        start = time.perf_counter()
        found.append(find(frame))
        seconds.append(time.perf_counter() - start)
        if len(seconds) > UNTIMED_FRAMES and sum(seconds) > SLOW_ROUND_S:
            break
    return Round(1e3 * float(np.mean(seconds[UNTIMED_FRAMES:])), found)


def best_rounds(stream: Stream) -> dict[str, Round]:
    """Run the detectors in turn for several rounds, and return each one's fastest round."""
    results: dict[str, list[Round]] = {}
    for _ in range(ROUNDS):
        for name, make in contenders(stream).items():
            results.setdefault(name, []).append(run_round(make(), stream.frames))
    return {name: min(rounds, key=lambda result: result.ms) for name, rounds in results.items()}


def quality(result: Round, stream: Stream) -> str:
    """Describe the accuracy: F1 and RMS radius error if the truth is known, or else the mean number of circles."""
    if stream.truth is None:
        return f"{np.mean([len(circles) for circles in result.found]):.1f} found"
    score = Score()
    for found, truth in zip(result.found, stream.truth, strict=False):
        score.add(found, truth, stream.frames[0].shape)
    return f"{score.f1:.3f}, {score.radius_rms:.2f}"


def peak_mb(stream: Stream) -> float:
    """Return the memory that our detector allocates, including any that it never touches."""
    tracemalloc.start()
    run_round(lastream.Detector(*stream.radii).detect, stream.frames[:6])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def print_table(title: str, streams: Iterator[Stream]) -> None:
    for row, stream in enumerate(streams):
        results = best_rounds(stream)
        if row == 0:
            print(f"\n| {title}: ms (F1, RMS radius error in px) | {' | '.join(results)} | our MB |")
            print("|---" * (len(results) + 2) + "|")
        cells = []
        for name, result in results.items():
            accuracy = "" if name == "Canny alone" else f" ({quality(result, stream)})"
            cells.append(f"{result.ms:.2f}{accuracy}")
        print(f"| {stream.name} | {' | '.join(cells)} | {peak_mb(stream):.1f} |", flush=True)


def main() -> None:
    tables = {"belts": belts, "sizes": sizes, "counts": counts}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}; all, unless --video is given")
    parser.add_argument("--video", type=Path, action="append", default=[])
    arguments = parser.parse_args()
    unknown = set(arguments.tables) - set(tables)
    if unknown:
        parser.error(f"no such table: {', '.join(unknown)}")
    cv2.setNumThreads(1)
    default_tables = [] if arguments.video else list(tables)
    for name in arguments.tables or default_tables:
        print_table(name, tables[name]())
    print_table("videos", map(video, arguments.video))


if __name__ == "__main__":
    main()
