"""Fills polygons inside kernels, with the same cells as `cv2.fillPoly`."""

import math

import numpy as np

from lastream.kernels.jit import inline, step

_ON_EDGE, _CROSSED = 1, 2


@step
def fill_polygon(corners: np.ndarray, left: int, top: int, mask: np.ndarray) -> None:
    """Set the cells on and within a polygon to 1, in a mask of zeros that holds all of it.

    `corners` are whole x and y, and the mask's first cell is at `left` and `top`.
    """
    for n in range(len(corners)):
        first, second = (n - 1, n) if corners[n - 1, 0] <= corners[n, 0] else (n, n - 1)
        x, y = corners[first, 0] - left, corners[first, 1] - top
        _mark_edge(x, y, corners[second, 0] - left - x, corners[second, 1] - top - y, mask)
    for row in range(mask.shape[0]):
        is_within = 0
        for column in range(mask.shape[1]):
            is_within ^= mask[row, column] // _CROSSED
            mask[row, column] = (mask[row, column] | is_within) & _ON_EDGE


@inline
def _mark_edge(x: int, y: int, right: int, down: int, mask: np.ndarray) -> None:
    """Mark the cells of Bresenham's line, and toggle the first cell after the edge in each row that it crosses."""
    sign = 1 if down > 0 else -1
    steps = max(right, sign * down, 1)
    for k in range(steps + 1):
        column = x + (2 * k * right + steps - 1) // (2 * steps)
        row = y + sign * ((2 * k * sign * down + steps - 1) // (2 * steps))
        mask[row, column] |= _ON_EDGE
    for row in range(min(down, 0), max(down, 0)):
        mask[y + row, x + math.ceil(row * right / down)] ^= _CROSSED
