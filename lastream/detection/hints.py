"""The warm start: the rims of the last frames, each moved to where the tracker predicts its object.

A hint only says where to look first, so a wrong one costs time but does not put a circle in the result.
"""

from functools import partial

import numpy as np

from lastream.detection.detections import BY_SIZE, DETECTION, GROUPING_ROWS, OBJECT_OF_CIRCLE, Detections, group
from lastream.detection.rim import CIRCLE, RIM, fill_circles
from lastream.detection.sorting import sort_together
from lastream.kernels.jit import inline, kernel
from lastream.kernels.records import grown
from lastream.values.geometry import Circle

NONE = -1  # in place of a track's row
MIN_OVALITY = 0.03  # a rim that is less oval is given as a circle
MAX_MISSES = 5  # frames for which a rim that was not found is still looked for

_as_circle = partial(tuple.__new__, Circle)

# What ties a hint to the track of its object.
_ANCHOR = np.dtype(
    [
        ("row", np.int64),  # of the track, or NONE
        ("key", np.int64),  # of the track, which shows whether another track has taken over the row
        ("offset", np.complex128),  # from the object's centre to the rim's
        ("misses", np.int64),  # frames since the rim was found
    ],
    align=True,
)

# Two more rows of `indices`, after those that `group` fills. Each has an element for each rim.
_CIRCLE_OF_RIM = GROUPING_ROWS
_OBJECT_OF_RIM = GROUPING_ROWS + 1
# The two rows of `circles`.
_IN_RIM_ORDER = 0
_BEST_FIRST = 1


class Sightings:
    """Converts a frame's rims to circles, and groups those into objects. Its arrays are reused for the next frame.

    Attributes:
        circles: The CIRCLE records, best first.
        rows: The DETECTION record of each object.
        circle_indices: For each rim, the index of its circle.
        numbers: For each rim, the number of its object.
    """

    def __init__(self, gives_ovals: bool = False) -> None:
        self._least_ovality = MIN_OVALITY if gives_ovals else np.inf
        self._allocate(64)

    def read(self, rims: np.ndarray) -> list[Circle]:
        """Take in a frame's RIM records, and return them as circles, best first."""
        if rims.size > self._keys.size:
            self._allocate(2 * rims.size)
        count = _read(rims, self._least_ovality, self._circles, self._rows, self._indices, self._keys)
        self.rows = self._rows[:count]
        self.circles = self._best_first[: rims.size]
        return list(map(_as_circle, self.circles.tolist()))

    def grouped(self, circles: list[Circle]) -> Detections:
        """Return the frame's objects. `circles` must be the list that `read` returned."""
        return Detections.of_groups(circles, self.rows, self._indices)

    def _allocate(self, size: int) -> None:
        self._circles = np.zeros((2, size), CIRCLE)
        self._rows = np.zeros(size + 1, DETECTION)  # the last stays blank, and is copied to clear the others
        self._indices = np.zeros((GROUPING_ROWS + 2, size), np.int64)
        self._keys = np.zeros(size)
        self._best_first = self._circles[_BEST_FIRST]
        self.numbers = self._indices[_OBJECT_OF_RIM]
        self.circle_indices = self._indices[_CIRCLE_OF_RIM]


class Hints:
    """The rims to look for first. For each frame, call `place`, search the frame, and then call `keep`."""

    def __init__(self) -> None:
        self._count = 0
        self._rims = np.zeros(0, RIM)
        self._anchors = np.zeros(0, _ANCHOR)

    def place(self, predictions: np.ndarray, belt_step: complex) -> np.ndarray:
        """Return the hints, moved to their predicted positions. A rim with no track is moved with the belt."""
        self._count = _place(self._rims, self._anchors, self._count, predictions, belt_step)
        return self._rims[: self._count]

    def keep(self, found: np.ndarray, numbers: np.ndarray, rows: np.ndarray) -> None:
        """Store the rims that were found. `rows[numbers[i]]` is the row of rim i's track, or NONE."""
        needed = self._count + found.size
        if self._rims.size < needed:
            capacity = 2 * needed + 32
            self._rims = grown(self._rims, capacity)
            self._anchors = grown(self._anchors, capacity)
        self._count = _keep(self._rims, self._anchors, self._count, found, numbers, rows)


@kernel
def _read(
    rims: np.ndarray, least_ovality: float, circles: np.ndarray, rows: np.ndarray, indices: np.ndarray, keys: np.ndarray
) -> int:
    """Fill `circles`, `rows` and `indices` from the rims, and return the number of objects."""
    unsorted = circles[_IN_RIM_ORDER, : rims.size]
    best_first = circles[_BEST_FIRST, : rims.size]
    by_score = indices[BY_SIZE]  # borrowed until `group` fills it
    fill_circles(rims, unsorted, least_ovality)
    for i in range(rims.size):
        rows[i] = rows[rows.size - 1]  # the last row is always blank
        by_score[i] = i
        keys[i] = -unsorted[i].score
    sort_together(keys, by_score, rims.size)
    for rank in range(rims.size):
        best_first[rank] = unsorted[by_score[rank]]
        indices[_CIRCLE_OF_RIM, by_score[rank]] = rank
    count = group(best_first, rows, indices, keys)
    for i in range(rims.size):
        indices[_OBJECT_OF_RIM, i] = indices[OBJECT_OF_CIRCLE, indices[_CIRCLE_OF_RIM, i]]
    return count


@kernel
def _place(rims: np.ndarray, anchors: np.ndarray, count: int, predictions: np.ndarray, belt_step: complex) -> int:
    """Move the first `count` hints, drop those that were missed and have no track, and return how many are left."""
    kept = 0
    for i in range(count):
        anchor = anchors[i]
        centre = rims[i].centre
        index = _first_from_row(predictions, anchor.row)
        is_tracked = index < predictions.size and predictions[index].row == anchor.row
        if is_tracked and anchor.misses == 0:
            anchor.key = predictions[index].key
            anchor.offset = centre - predictions[index].seen_at
        rims[i].key = 0
        rims[i].credit = 1.0
        if is_tracked and anchor.key == predictions[index].key:
            track = predictions[index]
            centre = track.centre + anchor.offset
            is_outer_rim = abs(rims[i].radius - track.radius) < 0.15 * track.radius
            if track.confirmed and is_outer_rim:
                rims[i].key = track.key
                rims[i].travelled_px = track.travelled_px
        elif anchor.misses == 0:
            centre += belt_step
            anchor.row = NONE
        else:
            continue
        rims[kept], anchors[kept] = rims[i], anchor
        rims[kept].centre = centre
        kept += 1
    return kept


@inline
def _first_from_row(predictions: np.ndarray, row: int) -> int:
    """Return the index of the first prediction whose row is `row` or more. They are sorted by row."""
    low, high = 0, predictions.size
    while low < high:
        middle = (low + high) // 2
        if predictions[middle].row < row:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _keep(
    rims: np.ndarray, anchors: np.ndarray, count: int, found: np.ndarray, numbers: np.ndarray, rows: np.ndarray
) -> int:
    """Make the next frame's hints: the rims that were found, then the hints that were missed lately. Count them."""
    for i in range(found.size):
        if 0 <= found[i].hint < count:
            anchors[found[i].hint].misses = MAX_MISSES  # drops the hint, as the rim that was found replaces it
    missed = 0
    for i in range(count):
        if anchors[i].misses < MAX_MISSES:
            rims[missed], anchors[missed] = rims[i], anchors[i]
            anchors[missed].misses += 1
            missed += 1
    for i in range(missed - 1, -1, -1):
        rims[found.size + i], anchors[found.size + i] = rims[i], anchors[i]
    for i in range(found.size):
        rims[i] = found[i]
        anchors[i].row = rows[numbers[i]]
        anchors[i].misses = 0
    return found.size + missed
