"""Counts parts on recordings of real belts, and measures what the detector's learning adds. Run it on an idle machine.

    uv run python -m tools.benchmarks.belts VIDEO:x=LINE:COUNT VIDEO:y=LINE:COUNT...

The first table has the count for each recording, as it is and in variants such as mirrored, each with its own seed. A
star means that the fault `tracking` was raised. The second table is an ablation: the mean error of the count over
those variants, and the milliseconds for a frame, with parts of the learning turned off. Each ablation runs in a process
of its own, as the learning rates are compiled into the kernels.
"""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from typing import NamedTuple
from unittest import mock

import cv2
import numpy as np

import lastream


class Variant(NamedTuple):
    """A change to a recording that should not change its count."""

    change_image: Callable[[np.ndarray], np.ndarray] = np.asarray
    move_point: Callable[[complex, int], complex] = lambda point, _: point  # takes a point and the image's width
    frame_step: int = 1  # -1 plays it backwards


class Count(NamedTuple):
    parts: int
    has_fault: bool  # `tracking` was raised
    frame_ms: float  # the mean


def scaled(factor: float) -> Variant:
    return Variant(
        lambda image: cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA),
        lambda point, _: factor * point,
    )


VARIANTS = {
    "As it is": Variant(),
    "Mirrored": Variant(lambda image: cv2.flip(image, 1), lambda point, width: width - 1 - point.conjugate()),
    "Turned": Variant(
        lambda image: cv2.rotate(image, cv2.ROTATE_90_COUNTERCLOCKWISE), lambda point, width: 1j * (width - 1 - point)
    ),
    "x 0.7": scaled(0.7),
    "x 1.4": scaled(1.4),
    "Grey": Variant(lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)),
    "Backwards": Variant(frame_step=-1),
}
NO_REWARDS = {"lastream.detection.attention.RATE": 0.0}
NO_RATES = NO_REWARDS | {"lastream.detection.attention._CLUTTER_RATE": 0.0, "lastream.detection.search._RATE": 0.0}
ABLATIONS: dict[str, dict[str, float | None]] = {  # what each patches; None is a method that does nothing
    "All learning": {},
    "No rewards for tiles": {**NO_REWARDS},
    "All three rates at 0": {**NO_RATES},
    "No part model": {"lastream.detection.part_model.PartModel.add_views": None},
}


def points_on(line: str, along: Sequence[float]) -> list[complex]:
    """Return points on a line that is given as x=560 or y=235, at these coordinates along it."""
    axis, at = line.split("=")
    if axis == "x":
        return [complex(float(at), y) for y in along]
    return [complex(x, float(at)) for x in along]


def count(images: list[np.ndarray], variant: Variant, line: str, seed: int) -> Count:
    ends = [variant.move_point(end, images[0].shape[1]) for end in points_on(line, (20, 100))]
    through_px = [[end.real, end.imag] for end in ends]
    pipeline = lastream.Pipeline({"counting": {"line": {"through_px": through_px}}, "detector": {"seed": seed}})
    spent_s = 0.0
    has_fault = False
    for image in map(variant.change_image, images[:: variant.frame_step]):
        start = time.perf_counter()
        result = pipeline.step(image)
        spent_s += time.perf_counter() - start
        has_fault |= "tracking" in result.alarms
    pipeline.finish()
    return Count(pipeline.totals.counted, has_fault, 1e3 * spent_s / len(images))


def count_variants(ablation: str, path: str, line: str) -> list[Count]:
    cv2.setNumThreads(1)
    with ExitStack() as patches:
        for name, value in ABLATIONS[ablation].items():
            patches.enter_context(mock.patch(name, mock.DEFAULT if value is None else value))
        images = [frame.image for frame in lastream.open_source(path)]
        return [count(images, variant, line, seed) for seed, variant in enumerate(VARIANTS.values())]


def error_and_time(counts: list[Count], true_count: int) -> str:
    mean_error = np.mean([abs(each.parts - true_count) for each in counts])
    mean_ms = np.mean([each.frame_ms for each in counts])
    return f"{mean_error:.1f} / {mean_ms:.2f}"


def table(columns: list[str], rows: list[list[str]]) -> str:
    """Return a Markdown table, with all columns but the first aligned to the right."""
    alignments = ["---", *["--:"] * (len(columns) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, alignments, *rows])


def main() -> None:
    count_rows, ablation_rows = [], []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for argument in sys.argv[1:]:
            path, line, true_count = argument.rsplit(":", 2)
            counts = {name: pool.submit(count_variants, name, path, line).result() for name in ABLATIONS}
            cells = [f"{each.parts}{'*' if each.has_fault else ''}" for each in counts["All learning"]]
            count_rows.append([path, true_count, *cells])
            ablation_rows.append([path, *(error_and_time(each, int(true_count)) for each in counts.values())])
    print(table(["Recording", "Parts", *VARIANTS], count_rows))
    print()
    print(table(["Recording", *ABLATIONS], ablation_rows))


if __name__ == "__main__":
    main()
