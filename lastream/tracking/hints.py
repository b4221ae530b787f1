"""The warm start: the rims of the last frames, each moved to where the tracker predicts its object.

A hint only says where to look first, so a wrong one costs time but does not put a circle in the result.
"""

import numpy as np

from lastream.detection.rim import RIM
from lastream.jit import kernel
from lastream.tracking.track import NONE

MAX_MISSES = 5  # frames for which a rim that was not found is still looked for

_ANCHOR = np.dtype([("row", np.int64), ("key", np.int64), ("offset", np.complex128), ("misses", np.int64)], align=True)


class Hints:
    """For each frame call `place`, search, and then call `keep`."""

    def __init__(self) -> None:
        self._count = 0
        self._rims, self._anchors = np.zeros(0, RIM), np.zeros(0, _ANCHOR)

    def place(self, predictions: np.ndarray, belt_step: complex) -> np.ndarray:
        """The hints for this frame. A rim that belongs to no track is taken to ride the belt."""
        self._count = _place(self._rims, self._anchors, self._count, predictions, belt_step)
        return self._rims[: self._count]

    def keep(self, found: np.ndarray, rows: np.ndarray) -> None:
        """Take in the rims that were found, each with the row of its track or NONE."""
        if self._rims.size < (needed := self._count + found.size):
            self._rims, self._anchors = np.resize(self._rims, 2 * needed), np.resize(self._anchors, 2 * needed)
        self._count = _keep(self._rims, self._anchors, self._count, found, rows)


@kernel
def _place(rims: np.ndarray, anchors: np.ndarray, count: int, predictions: np.ndarray, belt_step: complex) -> int:
    kept = 0
    for i in range(count):
        anchor, place = anchors[i], complex(rims[i].x, rims[i].y)
        low, high = 0, predictions.size
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if predictions[middle].row < anchor.row else (low, middle)
        is_tracked = low < predictions.size and predictions[low].row == anchor.row
        if is_tracked and anchor.misses == 0:
            anchor.key, anchor.offset = predictions[low].key, place - predictions[low].seen_at
        if is_tracked and anchor.key == predictions[low].key:
            place = predictions[low].centre + anchor.offset
        elif anchor.misses == 0:
            place, anchor.row = place + belt_step, NONE
        else:
            continue
        rims[kept], anchors[kept] = rims[i], anchor
        rims[kept].x, rims[kept].y = place.real, place.imag
        kept += 1
    return kept


@kernel
def _keep(rims: np.ndarray, anchors: np.ndarray, count: int, found: np.ndarray, rows: np.ndarray) -> int:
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
        rims[i], anchors[i].row, anchors[i].misses = found[i], rows[i], 0
    return found.size + missed
