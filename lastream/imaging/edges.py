"""Canny's gradient and thinning, with thresholds from the image's own noise. Hysteresis is done on chains."""

from typing import NamedTuple

import numpy as np
from numpy import int16, uint8

from lastream.imaging.pyramid import GAIN_UNIT, Level, sobel, strength
from lastream.jit import inline, step

WEAK, STRONG = 1, 2  # marks in the edge map; 0 is no edge, or a masked one
_WEAK_RATIO, _STRONG_RATIO = 2.2, 3.6  # times the noise; pure noise exceeds them in 3.5 % and 0.01 % of pixels
_MAX_WEAK, _MAX_STRONG = 90.0, 160.0  # where outlines fill the view, the median is no longer noise


class EdgeRows(NamedTuple):
    """The last three rows of gradients, which stay in the processor's nearest cache."""

    gx: np.ndarray
    gy: np.ndarray
    strength: np.ndarray


def edge_rows(width: int) -> EdgeRows:
    return EdgeRows(*(np.zeros((3, width), int16) for _ in range(3)))


@inline
def weak_threshold(image: Level) -> float:
    return min(_WEAK_RATIO * image.noise, _MAX_WEAK)


@step
def mark_edges(image: Level, top: int, bottom: int, rows: EdgeRows, marks: np.ndarray) -> None:
    """Mark the ridges of the gradient in rows top to bottom - 1, which lie two or more inside the image."""
    planes = image.planes
    width = planes.shape[2]
    weak = int16(weak_threshold(image))
    strong = int16(min(_STRONG_RATIO * image.noise, _MAX_STRONG))
    for y in range(top - 1, bottom + 1):
        new, middle, old = y % 3, (y + 2) % 3, (y + 1) % 3
        gx, gy, power = rows.gx[new], rows.gy[new], rows.strength[new]
        _luma_gradients(planes[0, y - 1], planes[0, y], planes[0, y + 1], gx, gy, power)
        for c in range(1, planes.shape[0]):
            _keep_stronger(planes[c, y - 1], planes[c, y], planes[c, y + 1], image.gains[c], gx, gy, power)
        if y > top:
            around = (rows.strength[old], rows.strength[middle], power)
            _thin(around, rows.gx[middle], rows.gy[middle], weak, strong, marks[y - 1, 2 : width - 2])


@step
def _luma_gradients(
    above: np.ndarray, row: np.ndarray, below: np.ndarray, gx: np.ndarray, gy: np.ndarray, power: np.ndarray
) -> None:
    """Element i of the outputs belongs to column i + 1."""
    for i in range(row.size - 2):
        x, y = sobel(above, row, below, i)
        gx[i], gy[i], power[i] = x, y, strength(x, y)


@step
def _keep_stronger(
    above: np.ndarray,
    row: np.ndarray,
    below: np.ndarray,
    gain: int16,
    gx: np.ndarray,
    gy: np.ndarray,
    power: np.ndarray,
) -> None:
    for i in range(row.size - 2):
        x, y = sobel(above, row, below, i)
        scaled = int16(np.uint16(strength(x, y) * gain) // GAIN_UNIT)
        old_x, old_y, old = gx[i], gy[i], power[i]
        # Masks, since conditional stores of 16-bit values do not vectorise.
        take = int16(-int16(scaled > old))
        gx[i], gy[i], power[i] = (x & take) | (old_x & ~take), (y & take) | (old_y & ~take), max(scaled, old)


@step
def _thin(
    around: tuple[np.ndarray, ...], gx: np.ndarray, gy: np.ndarray, weak: int16, strong: int16, marks: np.ndarray
) -> None:
    """Keep pixels that beat both neighbours along the axis nearer to the gradient: lines come out one pixel thin."""
    above, row, below = around
    for i in range(marks.size):
        x, y, centre = gx[i + 1], gy[i + 1], row[i + 1]
        sideways = int16(max(x, int16(-x))) >= int16(max(y, int16(-y)))
        peak_across = (centre > row[i]) & (centre >= row[i + 2])
        peak_down = (centre > above[i + 1]) & (centre >= below[i + 1])
        is_ridge = (sideways & peak_across) | (~sideways & peak_down)
        marks[i] = uint8(is_ridge & (centre > weak)) + uint8(is_ridge & (centre > strong))


@step
def mask_ring(marks: np.ndarray, x: float, y: float, inner: float, outer: float, top: int, bottom: int) -> None:
    """Erase the edges between two radii, in rows top to bottom - 1."""
    width = marks.shape[1]
    for row in range(max(top, int(y - outer) + 1), min(bottom, int(y + outer) + 1)):
        rise = (row - y) ** 2
        far = np.sqrt(max(outer * outer - rise, 0.0))
        near = np.sqrt(max(max(inner, 0.0) ** 2 - rise, 0.0))
        for start, end in ((x - far, x - near), (x + near, x + far)):
            for column in range(max(0, int(start + 1)), min(width, int(end + 1))):
                marks[row, column] = 0
