"""Polygons that show where a part is unlike the good ones."""

import cv2
import numpy as np

from lastream.imaging.sampling import as_points, directions
from lastream.inspection.appearance.features import CELL, COLUMNS, ROWS
from lastream.inspection.appearance.memory import MAX_MARKED_CELLS
from lastream.inspection.appearance.unwrap import REACH, place_of
from lastream.measurement.outline import RAYS
from lastream.values.geometry import Circle

_MAX_MARKS = 4
_ALL_OVER_RADII = 1.6  # cells that span this much in both x and y lie all over the part
_CORNERS = np.array([(-0.3, -0.5), (-0.3, 1.5), (1.3, -0.5), (1.3, 1.5)])  # of a cell, and a little beyond


def _places(pose: Circle, cells: np.ndarray) -> np.ndarray:
    """Return the image positions of (row, column) pairs, which may be fractional."""
    return place_of(pose, cells[..., 0] * REACH / ROWS, (cells[..., 1] - 0.5 / CELL) * 2 * np.pi / COLUMNS)


def _clusters(is_near: np.ndarray) -> np.ndarray:
    """Label the connected components of an adjacency matrix, each with its lowest index."""
    labels = is_near.argmax(axis=1).astype(np.uint8)  # there are at most MAX_MARKED_CELLS
    far = ~is_near * np.uint8(255)
    while True:
        lowest = (far | labels.take(labels)[:, None]).min(axis=0)
        if np.array_equal(lowest, labels):
            return np.asarray(labels)
        labels = lowest


def whole_mark(pose: Circle) -> np.ndarray:
    """Return a polygon round the whole part."""
    return pose._replace(radius=REACH * pose.radius, oval=REACH * pose.oval).outline()


def outline_marks(pose: Circle, radii: np.ndarray, is_off: np.ndarray) -> list[np.ndarray]:
    """Return a hull round each stretch of the outline that is unlike the taught ones, the longest first."""
    angles = np.angle(directions(RAYS))
    first = int(is_off.argmin())  # a good ray, so that no stretch is cut in two
    rays = first + np.flatnonzero(np.roll(is_off, -first))
    stretches = sorted(np.split(rays, np.flatnonzero(np.diff(rays) > 3) + 1), key=len, reverse=True)
    marks = []
    for stretch in stretches[:_MAX_MARKS]:
        own = np.arange(stretch[0] - 1, stretch[-1] + 2) % RAYS
        corners = as_points(place_of(pose, radii[own] + np.array([[-0.08], [0.08]]), angles[own]).ravel())
        marks.append(cv2.convexHull(corners.astype(np.float32)).reshape(-1, 2))
    return marks


def cell_marks(pose: Circle, cells: np.ndarray) -> list[np.ndarray]:
    """Return a hull round each cluster of cells, worst first, or round the part if even the worst lie all over it."""
    if len(cells) == MAX_MARKED_CELLS:
        cells = cells[: MAX_MARKED_CELLS // 2]
        if np.ptp(as_points(_places(pose, cells)), axis=0).min() > _ALL_OVER_RADII * pose.radius:
            return [whole_mark(pose)]
    places = _places(pose, cells + 0.5)
    ungrouped = np.ones(len(cells), bool)
    marks: list[np.ndarray] = []
    clusters = _clusters(np.abs(places[:, None] - places) < 2.5 * REACH / ROWS * pose.radius)
    while ungrouped.any() and len(marks) < _MAX_MARKS:
        group = clusters == clusters[ungrouped.argmax()]
        ungrouped &= ~group
        if group.sum() > 1 or not marks:
            corners = as_points(_places(pose, cells[group][:, None] + _CORNERS).ravel())
            marks.append(cv2.convexHull(corners.astype(np.float32)).reshape(-1, 2))
    return marks
