"""Plane geometry on places held as complex numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LOOP_LIMIT = 700  # up to this many pairs, a loop is faster than calling NumPy once in a frame
ALL_PAIRS_LIMIT = 10_000  # up to this many pairs, comparing them all is faster than building trees
BORDER_PX = 3.0  # a rim nearer than this to the border may go undetected


def dot(a: complex, b: complex) -> float:
    return a.real * b.real + a.imag * b.imag


def sideways(step: complex, direction: complex) -> float:
    """The length of the part of `step` that lies across `direction`; all of it if there is no direction."""
    return abs((step / direction).imag * direction) if direction else abs(step)


def close_pairs(a: Sequence[complex], reach: Sequence[float], b: Sequence[complex]) -> list[tuple[int, int]]:
    """The indices (i, j), ordered by i, for which b[j] is within reach[i] of a[i]."""
    if len(a) * len(b) <= LOOP_LIMIT:
        places = enumerate(zip(a, reach, strict=True))
        return [(i, j) for i, (place, most) in places for j, other in enumerate(b) if abs(place - other) <= most]
    rows, columns = close_indices(np.array(a, complex), np.array(reach), np.array(b, complex))
    return list(zip(rows.tolist(), columns.tolist(), strict=True))


def close_indices(a: np.ndarray, reach: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `close_pairs`, for arrays."""
    if len(a) * len(b) <= ALL_PAIRS_LIMIT:
        rows, columns = (np.abs(a[:, None] - b) <= reach[:, None]).nonzero()
        return rows, columns
    return _close_pairs_by_strips(a, reach, b)


def _close_pairs_by_strips(a: np.ndarray, reach: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort b by level strip and then by x, so that the candidates in each strip are one run of that order."""
    height = max(2 * float(reach.mean()), 1.0)
    left, span = b.real.min(), np.ptp(b.real) + 1
    keys = np.floor(b.imag / height) * span + (b.real - left)
    order = np.argsort(keys)
    keys = keys[order]
    first, last = (np.floor((a.imag + side * reach) / height).astype(np.intp) for side in (-1, 1))
    owner, strip = _ranges(first, last + 1)
    low, high = (np.clip(a.real + side * reach - left, -0.25, span - 0.75)[owner] + strip * span for side in (-1, 1))
    run, position = _ranges(np.searchsorted(keys, low), np.searchsorted(keys, high, side="right"))
    rows, columns = owner[run], order[position]
    near = np.abs(a[rows] - b[columns]) <= reach[rows]
    return rows[near], columns[near]


def _ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every integer of every range, each with the number of its range."""
    lengths = stops - starts
    numbers = np.repeat(np.arange(len(starts)), lengths)
    return numbers, np.arange(len(numbers)) + (stops - np.cumsum(lengths))[numbers]


class View(NamedTuple):
    """The rectangle in which parts are seen."""

    centre: complex
    half_width: float
    half_height: float

    @classmethod
    def of(cls, left: int, top: int, width: int, height: int) -> "View":
        return cls(complex(left + (width - 1) / 2, top + (height - 1) / 2), width / 2, height / 2)

    @property
    def diagonal(self) -> float:
        return 2 * abs(complex(self.half_width, self.half_height))

    def depth(self, place: complex) -> float:
        """The distance to the nearest border; negative outside."""
        offset = place - self.centre
        return min(self.half_width - abs(offset.real), self.half_height - abs(offset.imag))

    def holds(self, place: complex, radius: float) -> bool:
        """Whether a thing is wholly in view, so that a detector should find it."""
        return self.depth(place) >= radius + BORDER_PX
