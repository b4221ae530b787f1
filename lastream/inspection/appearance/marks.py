"""Polygons that show where a part is unlike the good ones."""

import cv2
import numpy as np

from lastream.imaging.sampling import as_points, directions
from lastream.inspection.appearance.features import CELL, COLUMNS, ROWS
from lastream.inspection.appearance.memory import MOST_MARKED
from lastream.inspection.appearance.unwrap import (
    REACH,
    place_of,
)
from lastream.measurement.outline import RAYS
from lastream.values.geometry import Circle

_MOST_MARKS, _ALL_OVER = 4, 1.6  # the latter in radii, across and down
_CORNERS = np.array([(-0.3, -0.5), (-0.3, 1.5), (1.3, -0.5), (1.3, 1.5)])  # of a cell, and a little beyond


def _places(pose: Circle, cells: np.ndarray) -> np.ndarray:
    return place_of(pose, cells[..., 0] * REACH / ROWS, (cells[..., 1] - 0.5 / CELL) * 2 * np.pi / COLUMNS)


def whole_mark(pose: Circle) -> np.ndarray:
    return pose._replace(radius=REACH * pose.radius, oval=REACH * pose.oval).outline()


def outline_marks(pose: Circle, radii: np.ndarray, is_off: np.ndarray) -> list[np.ndarray]:
    """A hull round each stretch of the outline that is unlike the taught ones, the longest first."""
    angles, first = np.angle(directions(RAYS)), int(is_off.argmin())
    rays = first + np.flatnonzero(np.roll(is_off, -first))
    stretches = sorted(np.split(rays, np.flatnonzero(np.diff(rays) > 3) + 1), key=len, reverse=True)
    marks = []
    for stretch in stretches[:_MOST_MARKS]:
        own = np.arange(stretch[0] - 1, stretch[-1] + 2) % RAYS
        corners = as_points(place_of(pose, radii[own] + np.array([[-0.08], [0.08]]), angles[own]).ravel())
        marks.append(cv2.convexHull(corners.astype(np.float32)).reshape(-1, 2))
    return marks


def cell_marks(pose: Circle, cells: np.ndarray) -> list[np.ndarray]:
    """A hull round each group of cells, the worst first, or round the whole part if even the worst lie all over it."""
    if len(cells) == MOST_MARKED:
        cells = cells[: MOST_MARKED // 2]
        if np.ptp(as_points(_places(pose, cells)), axis=0).min() > _ALL_OVER * pose.radius:
            return [whole_mark(pose)]
    places, left = _places(pose, cells + 0.5), np.ones(len(cells), bool)
    marks: list[np.ndarray] = []
    near = np.abs(places[:, None] - places) < 2.5 * REACH / ROWS * pose.radius
    while left.any() and len(marks) < _MOST_MARKS:
        group = near[left.argmax()]
        while (grown := near[group].any(axis=0)).sum() > group.sum():
            group = grown
        left &= ~group
        if group.sum() > 1 or not marks:
            corners = as_points(_places(pose, cells[group][:, None] + _CORNERS).ravel())
            marks.append(cv2.convexHull(corners.astype(np.float32)).reshape(-1, 2))
    return marks
