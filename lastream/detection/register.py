"""The circles found so far in a frame, each rim once. A grid of their centres keeps look-ups local."""

from typing import NamedTuple

import numpy as np

from lastream.detection.rim import RIM
from lastream.geometry import SECTORS
from lastream.imaging.rays import oval_offset
from lastream.jit import Record, inline, step

_CELL = 32
_NONE = -1
_ANGLES = 2 * np.pi * (np.arange(SECTORS) + 0.5) / SECTORS
_COS, _SIN = np.cos(_ANGLES), np.sin(_ANGLES)
_MAX_SHARED = 0.4  # of a rim's arcs may also lie on another circle


class Register(NamedTuple):
    rims: np.ndarray
    count: np.ndarray  # one element
    first: np.ndarray  # per cell of the grid, the index of a rim
    following: np.ndarray  # per rim, the next one in its cell


def make_register(height: int, width: int, capacity: int) -> Register:
    first = np.full((height // _CELL + 1, width // _CELL + 1), _NONE, np.int32)
    return Register(np.zeros(capacity, RIM), np.zeros(1, np.int64), first, np.zeros(capacity, np.int32))


@inline
def clear(register: Register) -> None:
    register.count[0] = 0
    register.first[:] = _NONE


@step
def enter(register: Register, rim: Record) -> None:
    """Add a rim. Of two accounts of the same edges, the better one stays."""
    rival = _rival(register, rim)
    if rival != _NONE:
        if rim.coverage > register.rims[rival].coverage + 0.1 and rim.evidence > register.rims[rival].evidence:
            if rim.hint < 0:
                rim.hint = register.rims[rival].hint
            register.rims[rival] = rim
    elif register.count[0] < register.rims.size:
        index, row, column = register.count[0], *_cell(register, rim.x, rim.y)
        register.rims[index] = rim
        register.following[index], register.first[row, column] = register.first[row, column], index
        register.count[0] += 1


@inline
def _cell(register: Register, x: float, y: float) -> tuple[int, int]:
    rows, columns = register.first.shape
    return min(max(int(y) // _CELL, 0), rows - 1), min(max(int(x) // _CELL, 0), columns - 1)


@inline
def _rival(register: Register, rim: Record) -> int:
    reach = 4 + 0.6 * rim.radius
    top, left = _cell(register, rim.x - reach, rim.y - reach)
    bottom, right = _cell(register, rim.x + reach, rim.y + reach)
    for row in range(top, bottom + 1):
        for column in range(left, right + 1):
            index = register.first[row, column]
            while index != _NONE:
                if _shares_edges(rim, register.rims[index]):
                    return index
                index = register.following[index]
    return _NONE


@inline
def rim_width(rim: Record) -> float:
    """Edges this near to a rim are its own."""
    return max(1.5 * (1 << rim.level), 1.5 * rim.blur) + abs(rim.correction)


@step
def _shares_edges(rim: Record, other: Record) -> bool:
    width = max(rim_width(rim), rim_width(other), 2.0)
    apart = np.sqrt((rim.x - other.x) ** 2 + (rim.y - other.y) ** 2)
    if abs(rim.radius - other.radius) > apart + width + 0.15 * other.radius or apart > other.radius:
        return False
    seen, shared = 0, 0
    for sector in range(SECTORS):
        if rim.seen >> np.uint64(sector) & np.uint64(1):
            radius = rim.radius + rim.correction + oval_offset(rim, _COS[sector], _SIN[sector])
            x, y = rim.x + radius * _COS[sector] - other.x, rim.y + radius * _SIN[sector] - other.y
            distance = np.sqrt(x * x + y * y) + 1e-9
            others = other.radius + other.correction + oval_offset(other, x / distance, y / distance)
            seen += 1
            shared += abs(distance - others) < width
    return shared > _MAX_SHARED * seen
