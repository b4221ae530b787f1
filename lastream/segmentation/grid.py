"""Objects are segmented in a small copy of the image, whose pixels are called cells.

The kernels here take circles as rows of x, y, radius and the two parts of `Circle.oval`, in cells.
"""

import math
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from lastream.frame import to_8_bits
from lastream.geometry import SECTORS, Circle
from lastream.jit import inline, kernel, uint8

RING_STEP = 2  # sectors
RING = np.exp(2j * np.pi * (np.arange(0, SECTORS, RING_STEP) + 0.5) / SECTORS)


USUAL_CELLS = 80_000
MOST_CELLS = 320_000
CELLS_ACROSS_LEAST = 1.5  # across the least object


@kernel
def measure_difference(
    planes: np.ndarray, low: np.ndarray, high: np.ndarray, contrast: np.ndarray, darker: np.ndarray
) -> None:
    """Raise each cell's results to how far any plane lies outside its limits, and to how far below them."""
    outside, below = contrast.reshape(-1), darker.reshape(-1)
    for start in range(0, planes.size, outside.size):
        tones, lows, highs = planes.reshape(-1)[start:], low.reshape(-1)[start:], high.reshape(-1)[start:]
        for n in range(outside.size):
            under, over = uint8(max(lows[n], tones[n]) - tones[n]), uint8(max(tones[n], highs[n]) - highs[n])
            below[n] = max(below[n], under)
            outside[n] = max(outside[n], max(under, over))


@kernel
def read_rings(plane: np.ndarray, circles: np.ndarray, offset: float, readings: np.ndarray) -> None:
    """The cells round each circle, `offset` outside it. Beyond the border the nearest cell stands in."""
    rows, columns = plane.shape
    for n in range(len(circles)):
        x, y, radius = circles[n, 0] + 0.5, circles[n, 1] + 0.5, circles[n, 2] + offset
        for k in range(len(RING)):
            spoke = radius * RING[k] + complex(circles[n, 3], circles[n, 4]) * RING[k].conjugate()
            row, column = int(y + spoke.imag), int(x + spoke.real)
            readings[n, k] = plane[min(max(row, 0), rows - 1), min(max(column, 0), columns - 1)]


@kernel
def fill_circles(mask: np.ndarray, circles: np.ndarray, scale: float, margin: float, level: int) -> None:
    rows, columns = mask.shape
    for n in range(len(circles)):
        x, y, reach = circles[n, 0], circles[n, 1], scale * circles[n, 2] + margin
        oval = scale * complex(circles[n, 3], circles[n, 4])
        for row in range(*_span(y, abs(reach - oval), rows)):
            middle, half = _chord(reach, oval, row - y)
            for column in range(*_span(x + middle, half, columns)):
                mask[row, column] = level


@kernel
def clear_valleys(mask: np.ndarray, contrast: np.ndarray) -> None:
    """Clear the cells that a closing would more than double: the gaps between objects that nearly touch."""
    rows, columns = mask.shape
    for row in range(1, rows - 1):
        line, marked = mask[row], 0
        for column in range(columns):  # most rows are empty, and this loop vectorises
            marked |= line[column]
        if marked:
            for column in range(1, columns - 1):
                if line[column] and _is_valley(contrast, row, column):
                    line[column] = 0


@kernel
def clear_shadows(
    mask: np.ndarray, darker: np.ndarray, circles: np.ndarray, scale: float, margin: float, levels: tuple[float, float]
) -> None:
    """Clear the cells within `scale` radii that are darker by between two levels, all the way in to the circle.

    A shadow hangs on its part. Something with empty belt between it and the part is an object of its own.
    """
    rows, columns = mask.shape
    least, deepest = levels
    for n in range(len(circles)):
        x, y, radius = circles[n, 0], circles[n, 1], circles[n, 2]
        reach, oval = scale * radius + margin, complex(circles[n, 3], circles[n, 4])
        for row in range(*_span(y, abs(reach - scale * oval), rows)):
            middle, half = _chord(reach, scale * oval, row - y)
            for column in range(*_span(x + middle, half, columns)):
                if mask[row, column] and least < darker[row, column] <= deepest:
                    way = complex(x - column, y - row)
                    rim = (radius**2 - abs(oval) ** 2) * abs(way) / abs(radius * way - oval * way.conjugate())
                    if _stays_dark(darker, complex(column, row), way, abs(way) - rim - margin, least / 2):
                        mask[row, column] = 0


@kernel
def count_steps(planes: np.ndarray, belt: np.ndarray, border: np.ndarray, least: float) -> int:
    """How many cells of a border, as rows of x and y, have a step round them that is this much higher than the belt's.

    The belt's own may lie a cell further off, as when the camera sways.
    """
    count = 0
    for n in range(len(border)):
        for plane in range(len(planes)):
            lowest, highest = _range_round(planes[plane], border[n, 1], border[n, 0], 1)
            if highest - lowest >= least:
                low, high = _range_round(belt[plane], border[n, 1], border[n, 0], 2)
                if highest - lowest - (high - low) >= least:
                    count += 1
                    break
    return count


@inline
def _span(middle: float, reach: float, size: int) -> tuple[int, int]:
    return max(math.ceil(middle - reach), 0), min(math.floor(middle + reach) + 1, size)


@inline
def _chord(radius: float, oval: complex, down: float) -> tuple[float, float]:
    """The middle and the half-length of an oval's level chord, this far below its centre."""
    height = abs(radius - oval)
    half = (radius**2 - abs(oval) ** 2) * math.sqrt(max(height**2 - down**2, 0.0))
    return 2 * radius * oval.imag * down / height**2, half / height**2


@inline
def _is_valley(contrast: np.ndarray, row: int, column: int) -> bool:
    bank = 2 * contrast[row, column]
    for down in (0, -1, 1):
        for across in (0, -1, 1):
            if _range_round(contrast, row + down, column + across, 1)[1] <= bank:
                return False
    return True


@inline
def _range_round(plane: np.ndarray, row: int, column: int, reach: int) -> tuple[int, int]:
    lowest, highest = 255, 0
    for i in range(max(row - reach, 0), min(row + reach + 1, plane.shape[0])):
        for j in range(max(column - reach, 0), min(column + reach + 1, plane.shape[1])):
            lowest, highest = min(lowest, plane[i, j]), max(highest, plane[i, j])
    return lowest, highest


@inline
def _stays_dark(darker: np.ndarray, start: complex, way: complex, length: float, least: float) -> bool:
    for steps in range(1, int(length) + 1):
        position = start + way * (steps / abs(way))
        row, column = int(position.imag + 0.5), int(position.real + 0.5)
        if 0 <= row < darker.shape[0] and 0 <= column < darker.shape[1] and darker[row, column] <= least:
            return False
    return True


class Grid:
    """Square cells whose side is a power of two, as halving is by far the fastest way to average pixels."""

    def __init__(self, width: int, height: int, least_px: float | None) -> None:
        self.cell_px = 1
        while min(width, height) >= 32 * self.cell_px and self._is_too_fine(width * height, least_px):
            self.cell_px *= 2
        self.shape = (height // self.cell_px, width // self.cell_px)
        self.blur_cells = 1.25 + 1 / self.cell_px  # how far beyond an edge it still shows

    def _is_too_fine(self, pixels: int, least_px: float | None) -> bool:
        coarser_will_do = least_px is None or 2 * self.cell_px * CELLS_ACROSS_LEAST <= least_px
        return pixels / self.cell_px**2 > (USUAL_CELLS if coarser_will_do else MOST_CELLS)

    def reduce(self, image: np.ndarray, white_level: int = 255) -> np.ndarray:
        """8-bit planes of shape (1 or 3, rows, columns)."""
        rows, columns = self.shape
        small = image[: rows * self.cell_px, : columns * self.cell_px]
        while small.shape[0] > rows:
            small = cv2.resize(small, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        small = to_8_bits(small, white_level)
        return np.array(cv2.split(small)[:3] if small.ndim == 3 else small[None])

    def to_cells(self, px: np.ndarray) -> np.ndarray:
        return (px + 0.5) / self.cell_px - 0.5

    def to_px(self, cells: np.ndarray) -> np.ndarray:
        return ((cells + 0.5) * self.cell_px - 0.5).astype(np.float32)

    def circles_in_cells(self, circles: Sequence[Circle]) -> np.ndarray:
        """As `paint` and `rings` take them."""
        side, offset = self.cell_px, (self.cell_px - 1) / 2
        rows = [(c.x - offset, c.y - offset, c.radius, c.oval.real, c.oval.imag) for c in circles]
        return np.array(rows, float).reshape(-1, 5) / side

    def paint(self, mask: np.ndarray, circles: np.ndarray, level: int, scale: float = 1.0) -> None:
        """Fill the circles, enlarged by `scale`, with the cells that their edges blur into."""
        fill_circles(mask, circles, scale, self.blur_cells, level)

    def rings(self, plane: np.ndarray, circles: np.ndarray, offset_cells: float) -> np.ndarray:
        """For each circle a row of the cells round it, that far outside."""
        readings = np.empty((len(circles), len(RING)), np.uint8)
        read_rings(plane, circles, offset_cells, readings)
        return readings

    def centres(self, plane: np.ndarray, circles: np.ndarray) -> np.ndarray:
        """The cell at the centre of each circle."""
        return self.rings(plane, circles * (1, 1, 0, 0, 0), 0.0)[:, 0]


@cache
def square(cells: int) -> np.ndarray:
    """A structuring element."""
    return np.ones((cells, cells), np.uint8)
