"""Non-maximum suppression: of several rims that describe the same outline, only the best is kept.

A thick part shows its top edge, its side and its shadow as circles of nearly one size, a little apart, and these count
as one. The two rims of a thin ring, and two drawn circles that cross, are clean all round and stay two.
"""

from typing import NamedTuple

import numpy as np

from lastream.detection.rim import RIM, ovality
from lastream.imaging.rays import oval_offset
from lastream.kernels.jit import Record, boolean, inline, kernel, step, uint64
from lastream.values.geometry import SECTORS

_CELL_PX = 32
_NONE = -1  # ends the list of a cell's rims
_SUPPRESSED = -1.0  # the evidence given to a rim that a better duplicate has replaced

# When two rims are duplicates.
_MAX_APART = 0.6  # of the radius; rims whose centres lie further apart never are
_CLOSE = 0.06  # of the radius; nor are rims that stay further apart than this and their widths all round
_SIMILAR_SIZE = 0.25  # of the radius; rims that differ by less are, unless both are clean
_CLEAN_SHARE, _CLEAN_LEAN = 0.8, 0.1
_MAX_SHARED = 0.3  # so are rims with more than this share of their arcs in common
_ANGLES = 2 * np.pi * (np.arange(SECTORS) + 0.5) / SECTORS
_COS, _SIN = np.cos(_ANGLES), np.sin(_ANGLES)

# Which duplicate is kept.
_OVAL_COST, _BLUR_COST, _CONTRAST_GAIN = 2.5, 2.0, 0.05
_REPLACE_MARGIN = 0.04  # the earlier one is preferred, since it comes from a hint or a finer level


class AcceptedRims(NamedTuple):
    """The circles accepted so far in a frame. A grid of their centres keeps the search for duplicates local."""

    rims: np.ndarray
    filled: np.ndarray  # one element: how many of the rims are in use
    first_in_cell: np.ndarray  # for each cell of the grid, the index of a rim
    next_in_cell: np.ndarray  # for each rim, the index of another


def make_accepted_rims(height: int, width: int, capacity: int) -> AcceptedRims:
    first_in_cell = np.full((height // _CELL_PX + 1, width // _CELL_PX + 1), _NONE, np.int32)
    return AcceptedRims(np.empty(capacity, RIM), np.zeros(1, np.int64), first_in_cell, np.zeros(capacity, np.int32))


@inline
def clear(accepted: AcceptedRims) -> None:
    accepted.filled[0] = 0
    for row in accepted.first_in_cell:
        for column in range(row.size):
            row[column] = _NONE


@step
def add_rim(accepted: AcceptedRims, rim: Record) -> bool:
    """Add a rim, or give False if a duplicate is about as good. It replaces worse ones, and takes over their hint."""
    if accepted.filled[0] == accepted.rims.size or _match_duplicates(accepted, rim, boolean(False)):
        return False
    _match_duplicates(accepted, rim, boolean(True))
    index, row, column = accepted.filled[0], *_cell(accepted, rim.x, rim.y)
    accepted.rims[index] = rim
    accepted.next_in_cell[index] = accepted.first_in_cell[row, column]
    accepted.first_in_cell[row, column] = index
    accepted.filled[0] += 1
    return True


@kernel
def compact(accepted: AcceptedRims) -> int:
    """Move the rims that were not suppressed to the front, and give their number. Add no rim after this."""
    count = 0
    for i in range(accepted.filled[0]):
        if accepted.rims[i].evidence != _SUPPRESSED:
            accepted.rims[count] = accepted.rims[i]
            count += 1
    return count


@inline
def rim_width(rim: Record) -> float:
    """Edges within this distance of a rim belong to it."""
    return max(1.5 * (1 << rim.level), 1.5 * rim.blur) + abs(rim.correction)


@inline
def _cell(accepted: AcceptedRims, x: float, y: float) -> tuple[int, int]:
    rows, columns = accepted.first_in_cell.shape
    return min(max(int(y) // _CELL_PX, 0), rows - 1), min(max(int(x) // _CELL_PX, 0), columns - 1)


@step
def _match_duplicates(accepted: AcceptedRims, rim: Record, suppress: bool) -> bool:
    """Whether an accepted duplicate is about as good as the rim. With `suppress`, suppress all duplicates instead."""
    reach = _MAX_APART * rim.radius / (1 - _MAX_APART)
    top, left = _cell(accepted, rim.x - reach, rim.y - reach)
    bottom, right = _cell(accepted, rim.x + reach, rim.y + reach)
    for row in range(top, bottom + 1):
        for column in range(left, right + 1):
            index = accepted.first_in_cell[row, column]
            while index != _NONE:
                other, index = accepted.rims[index], accepted.next_in_cell[index]
                if other.evidence == _SUPPRESSED or not _are_duplicates(rim, other):
                    continue
                if suppress:
                    other.evidence, rim.hint = _SUPPRESSED, max(rim.hint, other.hint)
                elif _quality(rim) < _quality(other) + _REPLACE_MARGIN:
                    return True
    return False


@inline
def _quality(rim: Record) -> float:
    """Prefers sharp, round rims: a shadow is blurred, and makes an oval together with its part."""
    return (
        rim.evidence
        - _OVAL_COST * ovality(rim)
        - _BLUR_COST * rim.blur / rim.radius
        + _CONTRAST_GAIN * np.log(rim.contrast)
    )


@step
def _are_duplicates(rim: Record, other: Record) -> bool:
    width = max(rim_width(rim), rim_width(other), 2.0)
    radius, apart = max(rim.radius, other.radius), np.sqrt((rim.x - other.x) ** 2 + (rim.y - other.y) ** 2)
    size_difference = abs(rim.radius + rim.correction - other.radius - other.correction)
    shape_difference = np.sqrt((rim.oval_cos - other.oval_cos) ** 2 + (rim.oval_sin - other.oval_sin) ** 2)
    gap = size_difference - apart - shape_difference  # where the outlines come nearest
    if apart > _MAX_APART * radius or gap > max(width, _CLOSE * radius):
        return False
    if _bound_a_ring(rim, other, apart + shape_difference):
        return False
    if size_difference < _SIMILAR_SIZE * radius and not (_is_clean(rim) and _is_clean(other)):
        return True
    return _shared_arcs(rim, other, width) > _MAX_SHARED


@inline
def _bound_a_ring(rim: Record, other: Record, misfit: float) -> bool:
    """Whether they are complete, concentric and of opposite polarity, and not just the sides of one thin line."""
    accord = (
        rim.polarity[0] * other.polarity[0] + rim.polarity[1] * other.polarity[1] + rim.polarity[2] * other.polarity[2]
    )
    wall = abs(rim.radius + rim.correction - other.radius - other.correction)
    are_whole = rim.coverage > _CLEAN_SHARE * rim.visible and other.coverage > _CLEAN_SHARE * other.visible
    return accord < 0 and are_whole and wall > 2.3 * (1 << max(rim.level, other.level)) + misfit


@inline
def _is_clean(rim: Record) -> bool:
    return rim.lean < 0.5 * _CLEAN_LEAN or (rim.coverage > _CLEAN_SHARE * rim.visible and rim.lean < _CLEAN_LEAN)


@inline
def _shared_arcs(rim: Record, other: Record, width: float) -> float:
    """The share of a rim's arcs that lie on the other rim."""
    seen, shared = 0, 0
    for sector in range(SECTORS):
        if rim.seen >> uint64(sector) & uint64(1):
            radius = rim.radius + rim.correction + oval_offset(rim, _COS[sector], _SIN[sector])
            x, y = rim.x + radius * _COS[sector] - other.x, rim.y + radius * _SIN[sector] - other.y
            distance = np.sqrt(x * x + y * y) + 1e-9
            others = other.radius + other.correction + oval_offset(other, x / distance, y / distance)
            seen += 1
            shared += abs(distance - others) < width
    return shared / max(seen, 1)
