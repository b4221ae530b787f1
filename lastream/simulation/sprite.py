"""A part's picture on the fine grid, from which pixels are taken at any offset."""

import math

import cv2
import numpy as np

from lastream.simulation.sensor import FINE


class Sprite:
    """Pixels are FINE samples apart, so the samples are sorted by phase, and each phase is a picture in pixels."""

    def __init__(self, fine: np.ndarray) -> None:
        """`fine` is square, and centred on its middle sample."""
        self._half = math.ceil(len(fine) // 2 / FINE)
        side = 2 * self._half + 3  # a pixel to spare on each side
        before = FINE * (self._half + 1) - len(fine) // 2
        padded = np.pad(fine, (before, FINE * side - len(fine) - before))
        self._phases = padded.reshape(side, FINE, side, FINE).transpose(1, 3, 0, 2).copy()

    def pixels(self, dx: float, dy: float) -> np.ndarray:
        """A square of odd size. The centre is (dx, dy) from its middle pixel, by half a pixel at most."""
        (column, across), (row, down) = (divmod(FINE * (1 - offset), 1) for offset in (dx, dy))
        upper, lower = (
            cv2.addWeighted(self._starting(y, column), 1 - across, self._starting(y, column + 1), across, 0)
            for y in (row, row + 1)
        )
        return cv2.addWeighted(upper, 1 - down, lower, down, 0)

    def _starting(self, row: float, column: float) -> np.ndarray:
        (top, row_phase), (left, column_phase) = divmod(int(row), FINE), divmod(int(column), FINE)
        size = 2 * self._half + 1
        return self._phases[row_phase, column_phase, top : top + size, left : left + size]
