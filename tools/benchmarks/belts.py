"""Counts on recordings of real belts, and what learning earns there. Run it on an otherwise idle machine.

    uv run python -m tools.benchmarks.belts VIDEO:LINE_X:COUNT...

The first table has the count for each recording as it is and in changed forms, each with its own seed. The second has
the mean error of the count over those forms, and the milliseconds for a frame, with parts of the learning turned off.
"""

import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple
from unittest import mock

import cv2
import numpy as np

import lastream
from lastream.detection import attention
from lastream.detection.part_model import PartModel


class Form(NamedTuple):
    change: Callable[[np.ndarray], np.ndarray]
    line: Callable[[float, int], dict[str, float]] = lambda x, _: {"x_px": x}  # from the line's x and the width


def scaled(factor: float) -> Form:
    return Form(
        lambda image: cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA),
        lambda x, _: {"x_px": factor * x},
    )


FORMS = {
    "As it is": Form(lambda image: image),
    "Mirrored": Form(lambda image: cv2.flip(image, 1), lambda x, width: {"x_px": width - 1 - x}),
    "Turned": Form(lambda image: cv2.rotate(image, cv2.ROTATE_90_CLOCKWISE), lambda x, _: {"y_px": x}),
    "x 0.65": scaled(0.65),
    "x 1.5": scaled(1.5),
    "Colours swapped": Form(lambda image: np.ascontiguousarray(image[..., [1, 2, 0]])),
    "Half as bright": Form(lambda image: image // 2),
    "Grey": Form(lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)),
}


def no_model() -> AbstractContextManager[object]:
    return mock.patch.object(PartModel, "add_views")


ARMS: dict[str, tuple[Callable[[], AbstractContextManager[object]], bool]] = {  # and whether it starts warm
    "All learning": (nullcontext, True),
    "No rewards for tiles": (lambda: mock.patch.object(attention, "RATE", 0.0), True),
    "No part model": (no_model, True),
    "No learning, every frame cold": (no_model, False),
}


def count(images: list[np.ndarray], form: Form, line_x: float, seed: int, warm: bool) -> tuple[int, float]:
    """The parts counted, and the mean milliseconds for a frame."""
    line = form.line(line_x, images[0].shape[1])
    pipeline = lastream.Pipeline({"counting": {"line": line}, "detector": {"seed": seed, "warm_start": warm}})
    spent_s = 0.0
    for image in map(form.change, images):
        start = time.perf_counter()
        pipeline.step(image)
        spent_s += time.perf_counter() - start
    pipeline.finish()
    return pipeline.totals.counted, 1e3 * spent_s / len(images)


def table(columns: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---", *["--:"] * (len(columns) - 1)], *rows])


def main() -> None:
    counts, ablation = [], []
    for path, line_x, truth in (word.rsplit(":", 2) for word in sys.argv[1:]):
        images, cells = [frame.image for frame in lastream.open_source(path)], []
        for turned_off, warm in ARMS.values():
            with turned_off():
                runs = np.array([count(images, f, float(line_x), n, warm) for n, f in enumerate(FORMS.values())])
            if not cells:
                counts.append([path, truth, *(f"{number:.0f}" for number in runs[:, 0])])
            cells.append(f"{np.abs(runs[:, 0] - int(truth)).mean():.1f} / {runs[:, 1].mean():.1f}")
        ablation.append([path, *cells])
    print(table(["Recording", "Parts", *FORMS], counts), table(["Recording", *ARMS], ablation), sep="\n\n")


if __name__ == "__main__":
    main()
