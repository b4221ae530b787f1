"""Canny's gradient and thinning, with thresholds from the image's own noise. Hysteresis is done on chains."""

from typing import NamedTuple

import numpy as np

from lastream.imaging.pyramid import GAIN_UNIT, VECTOR, Level, Pyramid, level_of, sobel, strength, whole_vectors
from lastream.imaging.second_core import in_halves
from lastream.jit import inline, int16, kernel, step, uint8, uint16

WEAK, STRONG = 1, 2  # marks in the edge map; 0 is no edge, or a masked one
_WEAK_RATIO, _STRONG_RATIO = 2.2, 3.6  # times the noise; pure noise exceeds them in 3.5 % and 0.01 % of pixels
_MAX_WEAK, _MAX_STRONG = 90.0, 160.0  # where outlines fill the view, the median is no longer noise

Rows = tuple[np.ndarray, np.ndarray, np.ndarray]


class EdgeRows(NamedTuple):
    """The last three rows of gradients, which stay in the processor's nearest cache."""

    gx: np.ndarray
    gy: np.ndarray
    strength: np.ndarray


class EdgeMarker:
    """Keeps the edge map of one level of pyramids of one size."""

    def __init__(self, level: int, height: int, width: int) -> None:
        self.marks = np.zeros((height, (width + VECTOR + 7) // 8 * 8), uint8)  # padded to vectors and 64-bit words
        self._level, self._height, self._width = level, height, width
        self._rows = [EdgeRows(*np.zeros((3, 3, width + VECTOR), int16)) for _ in range(2)]

    def mark(self, pyramid: Pyramid, top: int, bottom: int) -> tuple[int, int]:
        """Mark the edges of rows top to bottom - 1. Gives those of the rows that can hold edges."""
        top, bottom = max(top, 2), min(bottom, self._height - 2)
        if top >= bottom or self._width < 5:
            return 0, 0

        def work(start: int, end: int, half: int) -> None:
            _mark_rows(pyramid, self._level, start, end, self._rows[half], self.marks)

        in_halves(work, top, bottom, (bottom - top) * self._width * len(pyramid.levels[0]))
        self.marks[top - 1] = self.marks[bottom] = 0  # chains must not wander into what an earlier frame left
        return top, bottom


@inline
def weak_threshold(image: Level) -> float:
    return min(_WEAK_RATIO * image.noise, _MAX_WEAK)


@kernel
def _mark_rows(pyramid: Pyramid, level: int, top: int, bottom: int, rows: EdgeRows, marks: np.ndarray) -> None:
    """Mark the ridges of the gradient in rows top to bottom - 1, which lie two or more inside the image."""
    image = level_of(pyramid, level)
    pixels, (planes, height, width) = image.planes.reshape(-1), image.planes.shape
    weak = int16(weak_threshold(image))
    strong = int16(min(_STRONG_RATIO * image.noise, _MAX_STRONG))
    for y in range(top - 1, bottom + 1):
        new, middle, old = y % 3, (y + 2) % 3, (y + 1) % 3
        out = (rows.gx[new], rows.gy[new], rows.strength[new])
        for c in range(planes):
            start = (c * height + y) * width
            source = (pixels[start - width :], pixels[start:], pixels[start + width :])
            count = min(whole_vectors(width - 2), source[2].size - 2)
            if c == 0:
                _luma_gradients(source, count, out)
            else:
                _keep_stronger(source, count, image.gains[c], out)
        if y > top:
            around = (rows.strength[old], rows.strength[middle], rows.strength[new])
            _thin(
                around, rows.gx[middle], rows.gy[middle], weak, strong, marks[y - 1, 2 : 2 + whole_vectors(width - 4)]
            )
            for x in range(width - 2, marks.shape[1]):
                marks[y - 1, x] = 0


@inline
def _luma_gradients(source: Rows, count: int, out: Rows) -> None:
    """Element i of the outputs belongs to column i + 1."""
    (above, row, below), (gx, gy, power) = source, out
    for i in range(count):
        x, y = sobel(above, row, below, i)
        gx[i], gy[i], power[i] = x, y, strength(x, y)


@inline
def _keep_stronger(source: Rows, count: int, gain: int16, out: Rows) -> None:
    (above, row, below), (gx, gy, power) = source, out
    for i in range(count):
        x, y = sobel(above, row, below, i)
        scaled = int16(uint16(strength(x, y) * gain) // GAIN_UNIT)
        old_x, old_y, old = gx[i], gy[i], power[i]
        # Masks, since conditional stores of 16-bit values do not vectorise.
        take = int16(-int16(scaled > old))
        gx[i], gy[i], power[i] = (x & take) | (old_x & ~take), (y & take) | (old_y & ~take), max(scaled, old)


@inline
def _thin(around: Rows, gx: np.ndarray, gy: np.ndarray, weak: int16, strong: int16, marks: np.ndarray) -> None:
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
