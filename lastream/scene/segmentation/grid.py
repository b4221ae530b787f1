"""The grid on which objects are segmented: a small copy of the image, whose pixels are called cells.

The kernels here take circles as rows of x, y, radius and the two parts of `Circle.oval`, in cells.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from lastream.imaging.planes import RUN, fill_run, load_run
from lastream.imaging.pyramid import LEVELS, Pyramid
from lastream.kernels.jit import float32, inline, int16, int32, kernel, step, uint8, uint64
from lastream.kernels.simd import Vector, convert, full, gather, greatest, load, ramp, store, where
from lastream.values.frame import to_8_bits
from lastream.values.geometry import SECTORS, Circle

# A ring is a few cells that are sampled evenly round a circle.
RING_STEP = 2  # in the sectors of `Circle.seen`
RING = np.exp(2j * np.pi * (np.arange(0, SECTORS, RING_STEP) + 0.5) / SECTORS)
RING_CELLS = len(RING)
_COS, _SIN = RING.real.astype(np.float32), RING.imag.astype(np.float32)

NEUTRAL = 128  # the chroma of grey
USUAL_MAX_CELLS = 80_000
MAX_CELLS = 320_000  # if small objects must be found
MIN_CELLS_ACROSS_OBJECT = 1.5


Coordinate = TypeVar("Coordinate", float, np.ndarray)


@inline
def px_to_cells(px: Coordinate, cell_px: int) -> Coordinate:
    """Convert an x or y of the image to the grid. In both, a whole number is the middle of a pixel or cell."""
    return (px - (cell_px - 1) / 2) / cell_px


@inline
def cells_to_px(cells: Coordinate, cell_px: int) -> Coordinate:
    return cells * cell_px + (cell_px - 1) / 2


@step
def set_circle(circles: np.ndarray, n: int, centre: complex, radius: float, oval: complex, cell_px: int) -> None:
    """Convert a circle from pixels to cells, into row `n`."""
    circles[n, 0], circles[n, 1] = px_to_cells(centre.real, cell_px), px_to_cells(centre.imag, cell_px)
    circles[n, 2], circles[n, 3], circles[n, 4] = radius / cell_px, oval.real / cell_px, oval.imag / cell_px


@step
def ring_of(plane: np.ndarray, circle: np.ndarray, offset: float) -> Vector:
    """Return the cells round a circle, `offset` outside it. Beyond the border, the nearest cell is used."""
    rows, columns = plane.shape
    radius = circle[2] + offset
    cos, sin = load(_COS, 0, RING_CELLS), load(_SIN, 0, RING_CELLS)
    x = circle[0] + 0.5 + (radius + circle[3]) * cos + circle[4] * sin
    y = circle[1] + 0.5 + (radius - circle[3]) * sin + circle[4] * cos
    at = convert(min(max(y, 0), rows - 1), int32) * columns + convert(min(max(x, 0), columns - 1), int32)
    return convert(gather(plane, at, uint8), float32)


@kernel
def _read_rings(plane: np.ndarray, circles: np.ndarray, offset: float, readings: np.ndarray) -> None:
    for n in range(len(circles)):
        store(readings, n * RING_CELLS, convert(convert(ring_of(plane, circles[n], offset), int32), uint8))


@inline
def distance_outside(circle: np.ndarray, x: float, y: float) -> float:
    """Return how far outside a circle's rim a point lies, along the line from its centre."""
    radius, real, imaginary = circle[2], circle[3], circle[4]
    dx, dy = x - circle[0], y - circle[1]
    unstretched_x, unstretched_y = (radius - real) * dx - imaginary * dy, (radius + real) * dy - imaginary * dx
    unstretched = np.sqrt(unstretched_x * unstretched_x + unstretched_y * unstretched_y)
    share_within = (radius * radius - real * real - imaginary * imaginary) / (unstretched + 1e-9)
    return np.sqrt(dx * dx + dy * dy) * (1 - share_within)


class Area(NamedTuple):
    """The inside of a circle or an oval, in a form that gives each row's chord."""

    x: float
    y: float
    half_height: float
    shear: float  # how far the middle of a row's chord moves with each row
    width: float  # the half-length of the chord through the centre, over the half-height


@inline
def area_of(circle: np.ndarray, scale: float, margin: float) -> Area:
    """Return the area of a circle that is enlarged by `scale`, and then by `margin` cells."""
    radius = scale * circle[2] + margin
    real, imaginary = scale * circle[3], scale * circle[4]
    square = (radius - real) * (radius - real) + imaginary * imaginary
    width = (radius * radius - real * real - imaginary * imaginary) / square
    return Area(circle[0], circle[1], np.sqrt(square), 2 * radius * imaginary / square, width)


@inline
def rows_of(area: Area, rows: int) -> tuple[int, int]:
    return max(math.ceil(area.y - area.half_height), 0), min(math.floor(area.y + area.half_height) + 1, rows)


@inline
def columns_of(area: Area, row: int, columns: int) -> tuple[int, int]:
    middle = area.x + area.shear * (row - area.y)
    half = area.width * np.sqrt(max(area.half_height * area.half_height - (row - area.y) * (row - area.y), 0.0))
    return max(math.ceil(middle - half), 0), min(math.floor(middle + half) + 1, columns)


@step
def fill_area(mask: np.ndarray, area: Area, level: int) -> None:
    top, bottom = rows_of(area, mask.shape[0])
    for row in range(top, bottom):
        left, right = columns_of(area, row, mask.shape[1])
        fill_run(mask, row, left, right, level)


@kernel
def _fill_circles(mask: np.ndarray, circles: np.ndarray, scale: float, margin: float, level: int) -> None:
    for n in range(len(circles)):
        fill_area(mask, area_of(circles[n], scale, margin), uint8(level))


@kernel
def _count_covered(cells: np.ndarray, circles: np.ndarray, scale: float, margin: float, is_covered: np.ndarray) -> int:
    """Count the cells of a border that lie in any of the enlarged circles. `is_covered` starts as all false."""
    count = 0
    for n in range(len(circles)):
        area = area_of(circles[n], scale, margin)
        if abs(cells[0, 1] - area.y) < area.half_height + len(cells):  # a border spans no more rows than it has cells
            for i in range(len(cells)):
                if abs(cells[i, 1] - area.y) <= area.half_height and not is_covered[i]:
                    left, right = columns_of(area, cells[i, 1], 1 << 30)
                    is_covered[i] = left <= cells[i, 0] < right
                    count += is_covered[i]
    return count


@inline
def peak_round(plane: np.ndarray, row: int, column: int) -> int:
    """Return the greatest level of a cell and its eight neighbours."""
    peak = 0
    for i in range(max(row - 1, 0), min(row + 2, plane.shape[0])):
        for j in range(max(column - 1, 0), min(column + 2, plane.shape[1])):
            peak = max(peak, plane[uint64(i), uint64(j)])
    return peak


@step
def peak_in(plane: np.ndarray, left: int, top: int, width: int, height: int) -> int:
    """Return the greatest level in a box that lies within the plane."""
    peak = full(0, int16, RUN)
    for row in range(top, top + height):
        for column in range(0, width, RUN):
            own = load_run(plane, row * plane.shape[1] + left + column)
            peak = where(ramp(int16, RUN) < min(width - column, RUN), max(own, peak), peak)
    return greatest(peak)


class Grid:
    """Square cells whose side is a power of two, as halving is by far the fastest way to average pixels."""

    def __init__(self, width: int, height: int, min_object_px: float | None) -> None:
        self.cell_px = 1
        while min(width, height) >= 32 * self.cell_px and self._is_too_fine(width * height, min_object_px):
            self.cell_px *= 2
        self.shape = (height // self.cell_px, width // self.cell_px)
        self.blur_cells = 1.25 + 1 / self.cell_px  # how far beyond an edge it still shows

    def _is_too_fine(self, pixels: int, min_object_px: float | None) -> bool:
        coarser_will_do = min_object_px is None or 2 * self.cell_px * MIN_CELLS_ACROSS_OBJECT <= min_object_px
        return pixels / self.cell_px**2 > (USUAL_MAX_CELLS if coarser_will_do else MAX_CELLS)

    def reduce(self, image: np.ndarray, white_level: int = 255, pyramid: Pyramid | None = None) -> np.ndarray:
        """Return the image in cells: new 8-bit planes of luma, and of chroma if it is in colour.

        They are copied from the detector's pyramid if that is given, but not for 16 bits, where it stretches levels.
        """
        level = self.cell_px.bit_length() - 1
        has_colours = image.ndim > 2 and image.shape[2] > 1
        planes = np.empty((3 if has_colours else 1, *self.shape), np.uint8)
        if pyramid and image.itemsize == 1 and level < LEVELS and pyramid.levels[level].size:
            shared = pyramid.levels[level]
            planes[: len(shared)] = shared
            if len(shared) < len(planes):
                planes[len(shared) :] = NEUTRAL
            return planes
        rows, columns = self.shape
        small = image[: rows * self.cell_px, : columns * self.cell_px]
        while small.shape[0] > rows:
            small = cv2.resize(small, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        small = to_8_bits(small, white_level)
        if has_colours:
            cv2.split(cv2.cvtColor(small, cv2.COLOR_BGR2YCrCb), list(planes))
        else:
            planes[0] = small.reshape(rows, columns)
        return planes

    def to_cells(self, px: np.ndarray) -> np.ndarray:
        return px_to_cells(px, self.cell_px)

    def to_px(self, cells: np.ndarray) -> np.ndarray:
        return cells_to_px(cells.astype(np.float32), self.cell_px)

    def circles_in_cells(self, circles: Sequence[Circle]) -> np.ndarray:
        """Return the circles as `paint` and `rings` take them."""
        offset = (self.cell_px - 1) / 2
        rows = [(c.x - offset, c.y - offset, c.radius, c.oval.real, c.oval.imag) for c in circles]
        return np.array(rows, float).reshape(-1, 5) / self.cell_px

    def paint(self, mask: np.ndarray, circles: np.ndarray, level: int, scale: float = 1.0) -> None:
        """Set to `level` the circles, enlarged by `scale`, and the cells that their edges blur into."""
        _fill_circles(mask, circles, scale, self.blur_cells, level)

    def covered_share(self, border: np.ndarray, circles: np.ndarray, scale: float) -> float:
        """Return the share of a border's cells that `paint` would fill."""
        return _count_covered(border, circles, scale, self.blur_cells, np.zeros(len(border), bool)) / len(border)

    def rings(self, plane: np.ndarray, circles: np.ndarray, offset_cells: float) -> np.ndarray:
        """Return a row for each circle, with the cells that lie `offset_cells` outside it."""
        readings = np.empty((len(circles), len(RING)), np.uint8)
        _read_rings(plane, circles, offset_cells, readings)
        return readings

    def centres(self, plane: np.ndarray, circles: np.ndarray) -> np.ndarray:
        """Return the cell at the centre of each circle."""
        return self.rings(plane, circles * (1, 1, 0, 0, 0), 0.0)[:, 0]


def outline_matrix(units: np.ndarray) -> np.ndarray:
    """Return the matrix that takes circles to the x and y, in turn, of their rims in these directions."""
    ones = np.ones_like(units)
    return np.array([ones, 1j * ones, units, units.conj(), 1j * units.conj()]).view(float)


def above(plane: np.ndarray, threshold: float) -> np.ndarray:
    """Return a mask that is 255 where a plane exceeds the threshold."""
    return cv2.threshold(plane, threshold, 255, cv2.THRESH_BINARY)[1]


@cache
def square(cells: int) -> np.ndarray:
    """Return a square structuring element."""
    return np.ones((cells, cells), np.uint8)
