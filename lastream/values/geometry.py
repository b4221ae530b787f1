"""Shapes in image coordinates: x runs right, y down, and pixel centres are at integers.

A position or a movement is often a complex number, x + iy.
"""

from bisect import bisect_left
from itertools import groupby
from typing import NamedTuple

import numpy as np

SECTORS = 64  # a rim is reported as seen or unseen in this many equal sectors
WHOLE_RIM = (1 << SECTORS) - 1


Point = tuple[float, float]


ALL_PAIRS_LIMIT = 10_000  # up to this many pairs, comparing them all is faster than sorting them into strips
BORDER_PX = 3.0  # a rim nearer than this to the border may go undetected


class Circle(NamedTuple):
    """A measured circle, in pixels."""

    x: float
    y: float
    radius: float
    score: float = 1.0  # the share of the whole rim that the image supports, 0 to 1
    radius_sigma: float = 0.0  # standard uncertainty of the radius
    seen: int = WHOLE_RIM  # bit i is set where sector i was seen; sectors run from +x towards +y
    warm: bool = False  # found from a circle of an earlier frame
    oval: complex = 0j  # half the difference of the half-axes, at twice the long one's angle; 0 but for an oval part

    @classmethod
    def fitted_to_polygon(cls, polygon: np.ndarray) -> "Circle":
        """Return the ellipse with the same centroid and second moments as a polygon of shape (n, 2)."""
        mean = polygon.mean(axis=0, dtype=float) @ (1, 1j)
        a = polygon @ (1, 1j) - mean
        b = np.roll(a, -1)
        weights = (a.conj() * b).imag  # twice the area of each triangle from the mean
        weights = weights / weights.sum() if abs(weights.sum()) > 1 else np.full(len(a), 1 / len(a))
        centre = weights @ (a + b) / 3
        spread = weights @ (abs(a) ** 2 + abs(b) ** 2 + (a.conj() * b).real) / 6 - abs(centre) ** 2
        stretch = weights @ (a * a + b * b + a * b) / 6 - centre**2
        long, short = (np.sqrt(2 * max(spread + sign * abs(stretch), 0.5)) for sign in (1, -1))
        oval = complex(stretch / abs(stretch) * (long - short) / 2) if stretch else 0j
        return cls(float((mean + centre).real), float((mean + centre).imag), float(long + short) / 2, oval=oval)

    @property
    def half_axes(self) -> tuple[float, float]:
        """The long half-axis, then the short one. The radius is their mean."""
        return self.radius + abs(self.oval), self.radius - abs(self.oval)

    @property
    def box(self) -> tuple[float, float, float, float]:
        """The bounding box: left, top, right and bottom."""
        half_width, half_height = abs(self.radius + self.oval), abs(self.radius - self.oval)
        return self.x - half_width, self.y - half_height, self.x + half_width, self.y + half_height

    def outline(self, count: int = SECTORS) -> np.ndarray:
        """Return it as a polygon of shape (count, 2)."""
        around = np.exp(2j * np.pi * np.arange(count) / count)
        points = complex(self.x, self.y) + self.radius * around + self.oval * around.conjugate()
        return np.column_stack([points.real, points.imag])

    @property
    def arcs(self) -> list[tuple[float, float]]:
        """The arcs that were seen, as (start, end) in degrees from +x towards +y. An end may exceed 360."""
        step = 360 / SECTORS
        runs = []
        for is_seen, group in groupby(range(SECTORS), lambda sector: self.seen >> sector & 1):
            sectors = list(group)
            if is_seen:
                runs.append((sectors[0] * step, (sectors[-1] + 1) * step))
        if len(runs) > 1 and runs[0][0] == 0 and runs[-1][1] == 360:
            return [*runs[1:-1], (runs[-1][0], 360 + runs[0][1])]
        return runs


class Roi(NamedTuple):
    """A rectangle of the image."""

    left: int
    top: int
    width: int
    height: int

    def points(self, *shares: float) -> np.ndarray:
        """Return a grid of points, shape (n, 2), at these shares of its width and height."""
        grid = np.array([(across, down) for down in shares for across in shares], float)
        return grid * (self.width - 1, self.height - 1) + (self.left, self.top)


def dot(a: complex, b: complex) -> float:
    return a.real * b.real + a.imag * b.imag


def sideways(step: complex, direction: complex) -> float:
    """Return the length of the component of `step` across `direction`, or its whole length if `direction` is 0."""
    return abs((step / direction).imag * direction) if direction else abs(step)


def close_indices(a: np.ndarray, reach: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index pairs (i, j), ordered by i, for which position b[j] is within reach[i] of position a[i]."""
    if len(a) * len(b) <= ALL_PAIRS_LIMIT:
        rows, columns = (np.abs(a[:, None] - b) <= reach[:, None]).nonzero()
        return rows, columns
    return _close_pairs_by_strips(a, reach, b)


def _close_pairs_by_strips(a: np.ndarray, reach: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Do the same for many points.

    `b` is sorted by horizontal strip and then by x, so that the candidates in each strip are one run of that order.
    """
    height = max(2 * float(reach.mean()), 1.0)
    left = b.real.min()
    span = np.ptp(b.real) + 1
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
    """Expand ranges into all their integers. Return the index of each integer's range, and the integers."""
    lengths = stops - starts
    numbers = np.repeat(np.arange(len(starts)), lengths)
    return numbers, np.arange(len(numbers)) + (stops - np.cumsum(lengths))[numbers]


class Bounds(NamedTuple):
    """The rectangle in which parts are seen."""

    centre: complex
    half_width: float
    half_height: float

    @classmethod
    def of(cls, left: int, top: int, width: int, height: int) -> "Bounds":
        return cls(complex(left + (width - 1) / 2, top + (height - 1) / 2), width / 2, height / 2)

    @property
    def diagonal(self) -> float:
        return 2 * abs(complex(self.half_width, self.half_height))

    def depth(self, position: complex) -> float:
        """Return the distance from a position to the nearest border. It is negative outside."""
        offset = position - self.centre
        return min(self.half_width - abs(offset.real), self.half_height - abs(offset.imag))

    def holds(self, position: complex, radius: float) -> bool:
        """Return whether an object is wholly in view, so that a detector should find it."""
        return self.depth(position) >= radius + BORDER_PX


class Line(NamedTuple):
    """An endless straight line."""

    point: complex
    normal: complex  # of length 1

    @classmethod
    def through(cls, first: Point, second: Point) -> "Line":
        """Return the line through two points, which must differ."""
        a, b = complex(*first), complex(*second)
        return cls(a, 1j * (b - a) / abs(b - a))

    def distance(self, position: complex) -> float:
        """Return the signed distance to a position. It is positive on the side to which the normal points."""
        return dot(position - self.point, self.normal)

    def moved(self, step: complex) -> "Line":
        return Line(self.point + step, self.normal)

    def ends(self, view: Bounds) -> tuple[Point, Point] | None:
        """Return the two points where it meets the view's border, or None if it misses the view."""
        along = self.normal * 1j
        offset = self.point - view.centre
        low, high = -float("inf"), float("inf")
        for start, step, half in (
            (offset.real, along.real, view.half_width - 0.5),
            (offset.imag, along.imag, view.half_height - 0.5),
        ):
            if abs(step) > 1e-12:
                first, last = sorted(((-half - start) / step, (half - start) / step))
                low, high = max(low, first), min(high, last)
            elif abs(start) > half:
                return None
        a, b = self.point + low * along, self.point + high * along
        return ((a.real, a.imag), (b.real, b.imag)) if low <= high else None


class Lanes(NamedTuple):
    """Bands that lie side by side between two lines, `first` and `last`, which face each other."""

    borders: tuple[Line, ...]  # between neighbours, in order; each faces the higher lane
    first: Line
    last: Line

    def number_at(self, x: float, y: float) -> int:
        """Return the lane of a point, from 1.

        A point beyond either side is in the nearest lane, and one on a border is in the higher lane.
        """
        place = complex(x, y)
        return 1 + bisect_left(self.borders, True, key=lambda border: border.distance(place) < 0)


def bounding_box(polygon: np.ndarray) -> tuple[float, ...]:
    """Return a polygon's bounding box: left, top, right and bottom."""
    return *polygon.min(axis=0).tolist(), *polygon.max(axis=0).tolist()


def circle_points(x: float, y: float, radius: float, count: int = SECTORS) -> np.ndarray:
    """Return a circle as a polygon of shape (count, 2)."""
    turns = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return radius * np.column_stack([np.cos(turns), np.sin(turns)]) + (x, y)
