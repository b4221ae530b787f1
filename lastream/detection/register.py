"""The circles found so far in a frame, each rim once. A grid of their centres keeps look-ups local."""

from typing import NamedTuple

import numpy as np

from lastream.detection.rim import RIM
from lastream.detection.rivalry import MAX_APART, are_rivals, merit
from lastream.jit import Record, boolean, inline, kernel, step

_CELL = 32
_NONE = -1
_STRUCK_OFF = -1.0
_INCUMBENCY = 0.04  # the first account of a rim comes from a hint or a finer level


class Register(NamedTuple):
    rims: np.ndarray
    filled: np.ndarray  # one element
    first: np.ndarray  # per cell of the grid, the index of a rim
    following: np.ndarray  # per rim, the next one in its cell


def make_register(height: int, width: int, capacity: int) -> Register:
    first = np.full((height // _CELL + 1, width // _CELL + 1), _NONE, np.int32)
    return Register(np.zeros(capacity, RIM), np.zeros(1, np.int64), first, np.zeros(capacity, np.int32))


@inline
def clear(register: Register) -> None:
    register.filled[0] = 0
    for row in register.first:
        for column in range(row.size):
            row[column] = _NONE


@step
def enter(register: Register, rim: Record) -> None:
    """Add a rim, unless a rival is as good. Rivals that it beats are struck off, and it takes over their hint."""
    if register.filled[0] == register.rims.size or _challenge(register, rim, boolean(False)):
        return
    _challenge(register, rim, boolean(True))
    index, row, column = register.filled[0], *_cell(register, rim.x, rim.y)
    register.rims[index] = rim
    register.following[index], register.first[row, column] = register.first[row, column], index
    register.filled[0] += 1


@kernel
def close(register: Register) -> int:
    """Move the rims that stand to the front, and give their number. No rim may be entered after this."""
    count = 0
    for i in range(register.filled[0]):
        if register.rims[i].evidence != _STRUCK_OFF:
            register.rims[count] = register.rims[i]
            count += 1
    return count


@inline
def _cell(register: Register, x: float, y: float) -> tuple[int, int]:
    rows, columns = register.first.shape
    return min(max(int(y) // _CELL, 0), rows - 1), min(max(int(x) // _CELL, 0), columns - 1)


@step
def _challenge(register: Register, rim: Record, strike: bool) -> bool:
    """True if a rival holds its place. With `strike`, all rivals lose theirs."""
    reach = MAX_APART * rim.radius / (1 - MAX_APART)
    top, left = _cell(register, rim.x - reach, rim.y - reach)
    bottom, right = _cell(register, rim.x + reach, rim.y + reach)
    for row in range(top, bottom + 1):
        for column in range(left, right + 1):
            index = register.first[row, column]
            while index != _NONE:
                other, index = register.rims[index], register.following[index]
                if other.evidence == _STRUCK_OFF or not are_rivals(rim, other):
                    continue
                if strike:
                    other.evidence, rim.hint = _STRUCK_OFF, max(rim.hint, other.hint)
                elif merit(rim) < merit(other) + _INCUMBENCY:
                    return True
    return False
