"""Counts on recordings of real belts, and what learning earns there. Run it on an otherwise idle machine.

    uv run python -m tools.benchmarks.belts VIDEO:x=LINE:COUNT VIDEO:y=LINE:COUNT...

The first table has the count for each recording as it is and in changed forms, each with its own seed. A star marks the
fault `tracking`. The second has the mean error of the count over those forms, and the milliseconds for a frame, with
parts of the learning turned off. Each of those runs in a process of its own, as a rate is compiled into the kernels.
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


class Form(NamedTuple):
    change: Callable[[np.ndarray], np.ndarray] = np.asarray
    place: Callable[[complex, int], complex] = lambda point, _: point  # from a point and the image's width
    order: int = 1


def scaled(factor: float) -> Form:
    return Form(
        lambda image: cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA),
        lambda point, _: factor * point,
    )


FORMS = {
    "As it is": Form(),
    "Mirrored": Form(lambda image: cv2.flip(image, 1), lambda point, width: width - 1 - point.conjugate()),
    "Turned": Form(
        lambda image: cv2.rotate(image, cv2.ROTATE_90_COUNTERCLOCKWISE), lambda point, width: 1j * (width - 1 - point)
    ),
    "x 0.7": scaled(0.7),
    "x 1.4": scaled(1.4),
    "Grey": Form(lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)),
    "Backwards": Form(order=-1),
}
NO_REWARDS = {"lastream.detection.attention.RATE": 0.0}
NO_RATES = NO_REWARDS | {"lastream.detection.attention._CLUTTER_RATE": 0.0, "lastream.detection.search._RATE": 0.0}
ARMS: dict[str, dict[str, float | None]] = {  # None stands for a method that does nothing
    "All learning": {},
    "No rewards for tiles": {**NO_REWARDS},
    "All three rates at 0": {**NO_RATES},
    "No part model": {"lastream.detection.part_model.PartModel.add_views": None},
}


def points_on(line: str, places: Sequence[float]) -> list[complex]:
    """Points of a line that is given as x=560 or y=235."""
    axis, at = line.split("=")
    return [complex(float(at), place) if axis == "x" else complex(place, float(at)) for place in places]


def count(images: list[np.ndarray], form: Form, line: str, seed: int) -> tuple[int, bool, float]:
    """The parts counted, whether the fault was raised, and the mean milliseconds for a frame."""
    moved = [form.place(end, images[0].shape[1]) for end in points_on(line, (20, 100))]
    through = [[end.real, end.imag] for end in moved]
    pipeline = lastream.Pipeline({"counting": {"line": {"through_px": through}}, "detector": {"seed": seed}})
    spent_s, has_fault = 0.0, False
    for image in map(form.change, images[:: form.order]):
        start = time.perf_counter()
        result = pipeline.step(image)
        spent_s += time.perf_counter() - start
        has_fault |= "tracking" in result.alarms
    pipeline.finish()
    return pipeline.totals.counted, has_fault, 1e3 * spent_s / len(images)


def run_arm(arm: str, path: str, line: str) -> list[tuple[int, bool, float]]:
    cv2.setNumThreads(1)
    with ExitStack() as patches:
        for name, value in ARMS[arm].items():
            patches.enter_context(mock.patch(name, mock.DEFAULT if value is None else value))
        images = [frame.image for frame in lastream.open_source(path)]
        return [count(images, form, line, seed) for seed, form in enumerate(FORMS.values())]


def table(columns: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---", *["--:"] * (len(columns) - 1)], *rows])


def main() -> None:
    counts, ablation = [], []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for path, line, truth in (word.rsplit(":", 2) for word in sys.argv[1:]):
            arms = [np.array(pool.submit(run_arm, arm, path, line).result()) for arm in ARMS]
            counts.append([path, truth, *(f"{number:.0f}{'*' * int(fault)}" for number, fault, _ in arms[0])])
            errors = [np.abs(runs[:, 0] - int(truth)).mean() for runs in arms]
            cells = [f"{error:.1f} / {runs[:, 2].mean():.2f}" for error, runs in zip(errors, arms, strict=True)]
            ablation.append([path, *cells])
    print(table(["Recording", "Parts", *FORMS], counts), table(["Recording", *ARMS], ablation), sep="\n\n")


if __name__ == "__main__":
    main()
