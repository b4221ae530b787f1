"""Verdicts on recordings of real belts, and their time beside EDCircles merely finding the circles.

    uv run --with opencv-contrib-python-headless \\
        python -m tools.benchmarks.judging VIDEO:x=LINE:COUNT:MIN_RADIUS:MAX_RADIUS...

A recording is taught with only the line set, and then judged again with a spot painted on every fourth part. So the
clean parts are those that were taught. The radii are for the peer alone. Times are milliseconds a frame on one core,
in the best of three alternating rounds. Run it on an otherwise idle machine.
"""

import cmath
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import cv2
import numpy as np

import lastream
from tools.benchmarks import peers
from tools.benchmarks.belts import points_on, table

ROUNDS = 3
SPOTTED_EVERY = 4  # parts
PEER_THRESHOLD = 36  # of the gradient, in EDCircles
SPOT_RADIUS, SPOT_OFFSET = 0.25, 0.3  # in the part's radii
SPOT_COLOUR = (60, 50, 40)

Track = dict[int, lastream.Circle]  # a part's outline by frame


def counted_tracks(images: list[np.ndarray], job: Path) -> list[Track]:
    """Return the track of each part that crosses the line."""
    pipeline = lastream.Pipeline(job)
    tracks: dict[int, Track] = defaultdict(dict)
    counted = []
    for index, image in enumerate(images):
        result = pipeline.step(image)
        for circle, track_id in zip(result.circles, result.track_ids, strict=True):
            tracks[track_id].setdefault(index, circle)
        counted += [part.id for part in result.parts if part.crossed]
    return [tracks[part_id] for part_id in counted]


def paint_spot(images: list[np.ndarray], track: Track, angle: float) -> None:
    """Paint a spot on the part in each frame of its track, including those in which it was missed."""
    seen = sorted(track)
    frames = range(seen[0], seen[-1] + 1)
    centres = np.interp(frames, seen, [complex(track[index].x, track[index].y) for index in seen])
    radius = float(np.median([circle.radius for circle in track.values()]))
    for index, place in zip(frames, centres + cmath.rect(SPOT_OFFSET * radius, angle), strict=True):
        pixel = round(place.real), round(place.imag)
        cv2.circle(images[index], pixel, round(SPOT_RADIUS * radius), SPOT_COLOUR, cv2.FILLED, cv2.LINE_AA)


def is_on(part: lastream.Part, track: Track) -> bool:
    """Return whether the record is of the part that this track follows."""
    nearest = min(track, key=lambda index: abs(index - part.frame))
    circle = track[nearest]
    distance_px = abs(complex(part.x_px - circle.x, part.y_px - circle.y))
    return abs(nearest - part.frame) <= 2 and distance_px < circle.radius / 2


def time_each(work: Callable[[np.ndarray], object], images: list[np.ndarray]) -> np.ndarray:
    """Return the milliseconds that the work takes on each image."""
    times_ms = []
    for image in images:
        start = perf_counter()
        work(image)
        times_ms.append(1e3 * (perf_counter() - start))
    return np.array(times_ms)


def measure(path: str, line: str, truth: int, radii: peers.Radii, scratch: Path) -> list[str]:
    """Return the table's row for one recording, which has `truth` parts."""
    counting, judging = scratch / "line.yaml", scratch / "job.yaml"
    through = [[point.real, point.imag] for point in points_on(line, (20, 100))]
    counting.write_text(json.dumps({"counting": {"line": {"through_px": through}}}))
    options = ["--config", str(counting), "--no-display", "--out", str(judging), "--overwrite"]
    subprocess.run([sys.executable, "-m", "lastream", "teach", path, *options], check=True, capture_output=True)

    images = [frame.image.copy() for frame in lastream.open_source(path)]
    spotted = counted_tracks(images, counting)[::SPOTTED_EVERY]
    for angle, track in enumerate(spotted):
        paint_spot(images, track, angle)
    pipeline = lastream.Pipeline(judging)
    parts = [part for image in images for part in pipeline.step(image).parts if part.crossed]
    passed = [part for part in parts if part.verdict == "PASS"]
    escapes = sum(any(is_on(part, track) for track in spotted) for part in passed)

    peer = peers.edcircles(radii, PEER_THRESHOLD)
    rounds = [(time_each(lastream.Pipeline(judging).step, images), time_each(peer, images)) for _ in range(ROUNDS)]
    own_ms = min((own for own, _ in rounds), key=np.mean)
    peer_mean_ms = min(theirs.mean() for _, theirs in rounds)
    times = f"{own_ms.mean():.2f}", f"{np.percentile(own_ms, 99):.2f}", f"{peer_mean_ms / own_ms.mean():.1f}"
    verdicts = f"{len(passed) - escapes} of {truth - len(spotted)}", f"{escapes} of {len(spotted)}"
    return [path, str(truth), str(len(parts)), *verdicts, *times]


def main() -> None:
    cv2.setNumThreads(1)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for path, line, *numbers in (word.rsplit(":", 4) for word in sys.argv[1:]):
            truth, min_radius_px, max_radius_px = map(int, numbers)
            rows.append(measure(path, line, truth, (min_radius_px, max_radius_px), Path(scratch)))
    columns = ["Recording", "Parts", "Counted", "Clean passed", "Spotted passed", "ms", "p99", "Times as fast"]
    print(table(columns, rows))


if __name__ == "__main__":
    main()
