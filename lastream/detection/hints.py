"""The warm start: the rims of the last frames, each moved to where the tracker predicts its object.

A hint only says where to look first, so a wrong one costs time but does not put a circle in the result.
"""

from functools import partial

import numpy as np

from lastream.detection.detections import DETECTION, Detections, group
from lastream.detection.rim import CIRCLE, RIM, export
from lastream.kernels.jit import kernel
from lastream.kernels.records import grown
from lastream.values.geometry import Circle

NONE = -1  # in place of a track's row
LEAST_OVALITY = 0.03  # a rim that is less oval is given as a circle
MAX_MISSES = 5  # frames for which a rim that was not found is still looked for

_as_circle = partial(tuple.__new__, Circle)
_ANCHOR = np.dtype([("row", np.int64), ("key", np.int64), ("offset", np.complex128), ("misses", np.int64)], align=True)


class Sightings:
    """A frame's rims as circles and as objects, in arrays that are used again for the next frame."""

    def __init__(self, gives_ovals: bool = False) -> None:
        self._least_ovality = LEAST_OVALITY if gives_ovals else np.inf
        self._allocate(64)

    def read(self, rims: np.ndarray) -> list[Circle]:
        """Gives the circles, best first."""
        if rims.size > self._keys.size:
            self._allocate(2 * rims.size)
        count = _read(rims, self._least_ovality, self._circles, self._rows, self._indices, self._keys)
        self.rows, self.circles = self._rows[:count], self._best_first[: rims.size]
        return list(map(_as_circle, self.circles.tolist()))

    def grouped(self, circles: list[Circle]) -> Detections:
        """Give it what `read` gave."""
        return Detections.of_groups(circles, self.rows, self._indices)

    def _allocate(self, size: int) -> None:
        self._circles, self._rows = np.zeros((2, size), CIRCLE), np.zeros(size + 1, DETECTION)
        self._indices, self._keys = np.zeros((5, size), np.int64), np.zeros(size)
        self._best_first = self._circles[1]
        self.numbers, self.places = self._indices[4], self._indices[3]  # of each rim: in the rows and the circles


class Hints:
    """For each frame call `place`, search, and then call `keep`."""

    def __init__(self) -> None:
        self._count = 0
        self._rims, self._anchors = np.zeros(0, RIM), np.zeros(0, _ANCHOR)

    def place(self, predictions: np.ndarray, belt_step: complex) -> np.ndarray:
        """The hints for this frame. A rim that belongs to no track is taken to ride the belt."""
        self._count = _place(self._rims, self._anchors, self._count, predictions, belt_step)
        return self._rims[: self._count]

    def keep(self, found: np.ndarray, numbers: np.ndarray, rows: np.ndarray) -> None:
        """Take in the rims that were found, with the number of each in `rows`, which gives its track or NONE."""
        if self._rims.size < (needed := self._count + found.size):
            self._rims, self._anchors = grown(self._rims, 2 * needed + 32), grown(self._anchors, 2 * needed + 32)
        self._count = _keep(self._rims, self._anchors, self._count, found, numbers, rows)


@kernel
def _read(
    rims: np.ndarray, least_ovality: float, circles: np.ndarray, rows: np.ndarray, indices: np.ndarray, keys: np.ndarray
) -> int:
    own, order = circles[0, : rims.size], indices[1]
    export(rims, own, least_ovality)
    for i in range(rims.size):
        rows[i] = rows[rows.size - 1]  # which is blank
        place = i  # an insertion sort, as equal scores must keep their order
        while place and own[order[place - 1]].score < own[i].score:
            order[place] = order[place - 1]
            place -= 1
        order[place] = i
    for place in range(rims.size):
        circles[1, place], indices[3, order[place]] = own[order[place]], place
    count = group(circles[1, : rims.size], rows, indices, keys)
    for i in range(rims.size):
        indices[4, i] = indices[0, indices[3, i]]
    return count


@kernel
def _place(rims: np.ndarray, anchors: np.ndarray, count: int, predictions: np.ndarray, belt_step: complex) -> int:
    kept = 0
    for i in range(count):
        anchor, place = anchors[i], rims[i].centre
        low, high = 0, predictions.size
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if predictions[middle].row < anchor.row else (low, middle)
        is_tracked = low < predictions.size and predictions[low].row == anchor.row
        if is_tracked and anchor.misses == 0:
            anchor.key, anchor.offset = predictions[low].key, place - predictions[low].seen_at
        rims[i].key, rims[i].credit = 0, 1.0
        if is_tracked and anchor.key == predictions[low].key:
            track = predictions[low]
            place = track.centre + anchor.offset
            if track.confirmed and abs(rims[i].radius - track.radius) < 0.15 * track.radius:
                rims[i].key, rims[i].travelled_px = track.key, track.travelled_px
        elif anchor.misses == 0:
            place, anchor.row = place + belt_step, NONE
        else:
            continue
        rims[kept], anchors[kept] = rims[i], anchor
        rims[kept].centre = place
        kept += 1
    return kept


@kernel
def _keep(
    rims: np.ndarray, anchors: np.ndarray, count: int, found: np.ndarray, numbers: np.ndarray, rows: np.ndarray
) -> int:
    """The rims found come first, and then the hints that were missed lately."""
    for i in range(found.size):
        if 0 <= found[i].hint < count:
            anchors[found[i].hint].misses = MAX_MISSES
    missed = 0
    for i in range(count):
        if anchors[i].misses < MAX_MISSES:
            rims[missed], anchors[missed] = rims[i], anchors[i]
            anchors[missed].misses += 1
            missed += 1
    for i in range(missed - 1, -1, -1):
        rims[found.size + i], anchors[found.size + i] = rims[i], anchors[i]
    for i in range(found.size):
        rims[i], anchors[i].row, anchors[i].misses = found[i], rows[numbers[i]], 0
    return found.size + missed
