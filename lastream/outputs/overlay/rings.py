"""Smooth circles with a dark edge, all in one call: OpenCV takes three calls for each, and four times as long."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from lastream.jit import inline, kernel, uint8
from lastream.outputs.overlay import style

HALF_WIDTH = 1.0  # of the coloured line
EDGE_WIDTH = 1.0  # of the dark line outside it, which is for pale ground


def draw_rings(sheet: np.ndarray, box: tuple[int, int, int, int], rings: Sequence[tuple[float, ...]]) -> None:
    """Each ring is x, y, radius, blue, green and red, in the box (left, top, width, height) of a contiguous sheet."""
    _draw(sheet, box, np.array(rings, float).reshape(-1, 6), style.PANEL)


@kernel
def _draw(sheet: np.ndarray, box: tuple[int, int, int, int], rings: np.ndarray, dark: style.Colour) -> None:
    left, top, width, height = box
    for ring in rings:
        x, y = ring[0], ring[1]
        inner, outer = max(ring[2] - HALF_WIDTH - 0.5, 0.0), ring[2] + HALF_WIDTH + EDGE_WIDTH + 0.5
        for row in range(max(math.ceil(y - outer), 0), min(math.floor(y + outer) + 1, height)):
            near, far = _half_chord(inner, row - y), _half_chord(outer, row - y)
            for start, end in ((x - far, x - near), (x + near, x + far)):
                for column in range(max(math.ceil(start), 0), min(math.ceil(end), width)):
                    beyond = math.sqrt((column - x) ** 2 + (row - y) ** 2) - ring[2]
                    _shade(sheet[top + row, left + column], beyond, ring[3:], dark)


@inline
def _half_chord(radius: float, offset: float) -> float:
    return math.sqrt(max(radius * radius - offset * offset, 0.0))


@inline
def _shade(pixel: np.ndarray, beyond: float, colour: np.ndarray, dark: style.Colour) -> None:
    line = _share(beyond, -HALF_WIDTH, HALF_WIDTH)
    edge = _share(beyond, HALF_WIDTH, HALF_WIDTH + EDGE_WIDTH)
    for channel in range(3):
        pixel[channel] = uint8((1 - line - edge) * pixel[channel] + line * colour[channel] + edge * dark[channel] + 0.5)


@inline
def _share(middle: float, start: float, end: float) -> float:
    """How much of a pixel lies between two radii."""
    return max(min(middle + 0.5, end) - max(middle - 0.5, start), 0.0)


@cache
def exercise_kernels() -> None:
    draw_rings(np.zeros((8, 8, 3), np.uint8), (0, 0, 8, 8), [(4, 4, 2, *style.INK)])
