"""Non-maximum suppression: the circles accepted so far in a frame, with each outline in it once."""

from typing import NamedTuple

import numpy as np

from lastream.detection.rim import RIM, ovality
from lastream.geometry import SECTORS
from lastream.imaging.rays import oval_offset
from lastream.jit import Record, boolean, inline, kernel, step, uint64

MAX_APART = 0.6  # of the radius; rims whose centres lie further apart are never rivals
_ANGLES = 2 * np.pi * (np.arange(SECTORS) + 0.5) / SECTORS
_COS, _SIN = np.cos(_ANGLES), np.sin(_ANGLES)
_MAX_SHARED = 0.3  # of a rim's arcs may also lie on another circle
_CLOSE = 0.06  # of the radius: the gap under which rims that are not both clean are one
_CLEAN_SHARE, _CLEAN_LEAN = 0.8, 0.1
_LIKE_SIZE = 0.25  # of the radius
_OVAL_COST, _BLUR_COST, _CONTRAST_GAIN = 2.5, 2.0, 0.05


_CELL = 32
_NONE = -1
_STRUCK_OFF = -1.0
_INCUMBENCY = 0.04  # the first account of a rim comes from a hint or a finer level


# MERGED When two measured rims are accounts of one outline, and which is the better.
# MERGED A thick part shows its top edge, its side and its shadow as circles of nearly one size, a little apart. They
# MERGED are one
# MERGED circle. The two rims of a thin ring, and two drawn circles that cross, are clean all round, and stay two.
@inline
def rim_width(rim: Record) -> float:
    """Edges this near to a rim are its own."""
    return max(1.5 * (1 << rim.level), 1.5 * rim.blur) + abs(rim.correction)


@inline
def merit(rim: Record) -> float:
    """A shadow is soft, and together with its part makes an oval."""
    return (
        rim.evidence
        - _OVAL_COST * ovality(rim)
        - _BLUR_COST * rim.blur / rim.radius
        + _CONTRAST_GAIN * np.log(rim.contrast)
    )


@step
def are_duplicates(rim: Record, other: Record) -> bool:
    width = max(rim_width(rim), rim_width(other), 2.0)
    radius, apart = max(rim.radius, other.radius), np.sqrt((rim.x - other.x) ** 2 + (rim.y - other.y) ** 2)
    step_in_size = abs(rim.radius + rim.correction - other.radius - other.correction)
    unlike = np.sqrt((rim.oval_cos - other.oval_cos) ** 2 + (rim.oval_sin - other.oval_sin) ** 2)
    gap = step_in_size - apart - unlike  # where they come nearest
    if apart > MAX_APART * radius or gap > max(width, _CLOSE * radius):
        return False
    if _bound_a_ring(rim, other, apart + unlike):
        return False
    if step_in_size < _LIKE_SIZE * radius and not (_is_clean(rim) and _is_clean(other)):
        return True
    return _shared_arcs(rim, other, width) > _MAX_SHARED


@inline
def _bound_a_ring(rim: Record, other: Record, misfit: float) -> bool:
    """Two whole, concentric rims that slope opposite ways. The two sides of a stroke both report its middle."""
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
    """The share of a rim's arcs that lie on the other one."""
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


# MERGED The circles found so far in a frame, each rim once. A grid of their centres keeps look-ups local.
class AcceptedRims(NamedTuple):
    rims: np.ndarray
    filled: np.ndarray  # one element
    first: np.ndarray  # per cell of the grid, the index of a rim
    following: np.ndarray  # per rim, the next one in its cell


def make_accepted_rims(height: int, width: int, capacity: int) -> AcceptedRims:
    first = np.full((height // _CELL + 1, width // _CELL + 1), _NONE, np.int32)
    return AcceptedRims(np.zeros(capacity, RIM), np.zeros(1, np.int64), first, np.zeros(capacity, np.int32))


@inline
def clear(register: AcceptedRims) -> None:
    register.filled[0] = 0
    for row in register.first:
        for column in range(row.size):
            row[column] = _NONE


@step
def enter(register: AcceptedRims, rim: Record) -> None:
    """Add a rim, unless a rival is as good. Rivals that it beats are struck off, and it takes over their hint."""
    if register.filled[0] == register.rims.size or _challenge(register, rim, boolean(False)):
        return
    _challenge(register, rim, boolean(True))
    index, row, column = register.filled[0], *_cell(register, rim.x, rim.y)
    register.rims[index] = rim
    register.following[index], register.first[row, column] = register.first[row, column], index
    register.filled[0] += 1


@kernel
def close(register: AcceptedRims) -> int:
    """Move the rims that stand to the front, and give their number. No rim may be entered after this."""
    count = 0
    for i in range(register.filled[0]):
        if register.rims[i].evidence != _STRUCK_OFF:
            register.rims[count] = register.rims[i]
            count += 1
    return count


@inline
def _cell(register: AcceptedRims, x: float, y: float) -> tuple[int, int]:
    rows, columns = register.first.shape
    return min(max(int(y) // _CELL, 0), rows - 1), min(max(int(x) // _CELL, 0), columns - 1)


@step
def _challenge(register: AcceptedRims, rim: Record, strike: bool) -> bool:
    """True if a rival holds its place. With `strike`, all rivals lose theirs."""
    reach = MAX_APART * rim.radius / (1 - MAX_APART)
    top, left = _cell(register, rim.x - reach, rim.y - reach)
    bottom, right = _cell(register, rim.x + reach, rim.y + reach)
    for row in range(top, bottom + 1):
        for column in range(left, right + 1):
            index = register.first[row, column]
            while index != _NONE:
                other, index = register.rims[index], register.following[index]
                if other.evidence == _STRUCK_OFF or not are_duplicates(rim, other):
                    continue
                if strike:
                    other.evidence, rim.hint = _STRUCK_OFF, max(rim.hint, other.hint)
                elif merit(rim) < merit(other) + _INCUMBENCY:
                    return True
    return False
