"""Objects are looked for in a small copy of the image, whose pixels are called cells."""

import math
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from lastream.geometry import Circle
from lastream.objects.masks import RING, fill_circles, read_rings

USUAL_CELLS = 80_000
MOST_CELLS = 320_000
CELLS_ACROSS_LEAST = 1.5  # across the least object


class Grid:
    """Square cells whose side is a power of two, as halving is by far the fastest way to average pixels."""

    def __init__(self, width: int, height: int, least_px: float | None) -> None:
        self.cell_px = 1
        while min(width, height) >= 32 * self.cell_px and self._is_too_fine(width * height, least_px):
            self.cell_px *= 2
        self.shape = (height // self.cell_px, width // self.cell_px)
        self.blur_cells = 1.25 + 1 / self.cell_px  # how far beyond an edge it still shows
        self._bits = 8

    def _is_too_fine(self, pixels: int, least_px: float | None) -> bool:
        coarser_will_do = least_px is None or 2 * self.cell_px * CELLS_ACROSS_LEAST <= least_px
        return pixels / self.cell_px**2 > (USUAL_CELLS if coarser_will_do else MOST_CELLS)

    def reduce(self, image: np.ndarray) -> np.ndarray:
        """8-bit planes of shape (1 or 3, rows, columns)."""
        rows, columns = self.shape
        small = image[: rows * self.cell_px, : columns * self.cell_px]
        while small.shape[0] > rows:
            small = cv2.resize(small, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        planes = np.array(cv2.split(small)[:3] if small.ndim == 3 else small[None])
        return planes if planes.itemsize == 1 else self._to_8_bits(planes.astype(np.uint16, copy=False))

    def _to_8_bits(self, planes: np.ndarray) -> np.ndarray:
        """A sensor may fill 10, 12, 14 or 16 bits. The brightest cell so far tells which."""
        self._bits = max(self._bits, 2 * math.ceil(int(planes.max()).bit_length() / 2))
        return (planes >> (self._bits - 8)).astype(np.uint8)

    def to_cells(self, px: np.ndarray) -> np.ndarray:
        return (px + 0.5) / self.cell_px - 0.5

    def to_px(self, cells: np.ndarray) -> np.ndarray:
        return ((cells + 0.5) * self.cell_px - 0.5).astype(np.float32)

    def circles_in_cells(self, circles: Sequence[Circle]) -> np.ndarray:
        """Rows of x, y and radius, as `paint` and `rings` take them."""
        side, offset = self.cell_px, (self.cell_px - 1) / 2
        return np.array([(c.x - offset, c.y - offset, c.radius) for c in circles], float).reshape(-1, 3) / side

    def paint(self, mask: np.ndarray, circles: np.ndarray, level: int, scale: float = 1.0) -> None:
        """Fill the circles, enlarged by `scale`, with the cells that their edges blur into."""
        fill_circles(mask, circles, scale, self.blur_cells, level)

    def rings(self, plane: np.ndarray, circles: np.ndarray, offset_cells: float) -> np.ndarray:
        """For each circle a row of the cells round it, that far outside."""
        readings = np.empty((len(circles), len(RING)), np.uint8)
        read_rings(plane, circles, offset_cells, readings)
        return readings


@cache
def square(cells: int) -> np.ndarray:
    """A structuring element."""
    return np.ones((cells, cells), np.uint8)
