"""Chooses among a frame's candidate rims, best first. Each is weighed again beside those that were kept before it.

An edge belongs to one rim only, and a rim may hide another. A thick part shows its top edge, its side and its shadow
as rims of nearly one size, a little apart, and these count as one. The two rims of a thin ring, and two drawn circles
that cross, are clean all round and stay two.
"""

from typing import NamedTuple

import numpy as np

from lastream.detection.companions import is_base, is_body, is_shadow
from lastream.detection.ellipse import girth, holds, length, locate, ovality, spokes
from lastream.detection.evidence import NEAR_MISS, weigh
from lastream.detection.rim import CIRCLE_OVALITY, CLEAN_SHARE, NO_HINT, RIM, SECTOR_COS, SECTOR_SIN, rim_width
from lastream.detection.sorting import sort_together
from lastream.detection.tones import MOST_MISFIT
from lastream.imaging.pyramid import Pyramid
from lastream.kernels.jit import Record, inline, kernel, step, uint64
from lastream.kernels.simd import LANES, bits, count_bits, load
from lastream.values.geometry import SECTORS

_CELL_PX = 32
_NONE = -1  # ends the list of a cell's rims

# When two rims are one part's.
_MAX_APART = 0.6  # of the radius; rims whose centres lie further apart never are
_CLOSE = 0.06  # of the radius; nor are rims that stay further apart than this and their widths all round
_SIMILAR_SIZE = 0.25  # of the radius; rims that differ by less are, unless both are clean
_CLEAN_LEAN = 0.1
_MAX_SHARED = 0.3  # so are rims with more than this share of their arcs in common
_PEER = 1.6  # a rim that is this many times as large is a dish or a face, and hides nothing


class Candidates(NamedTuple):
    """The rims that were measured in a frame. A grid of the centres of those that are kept finds a rim's neighbours."""

    rims: np.ndarray
    filled: np.ndarray  # how many of the rims are in use, and how many of those an earlier search has settled
    first_in_cell: np.ndarray  # for each cell of the grid, the index of a rim
    next_in_cell: np.ndarray  # for each rim, the index of another
    order: np.ndarray
    ranks: np.ndarray


def make_candidates(height: int, width: int, capacity: int) -> Candidates:
    first_in_cell = np.full((height // _CELL_PX + 1, width // _CELL_PX + 1), _NONE, np.int32)
    links, order = np.zeros(capacity, np.int32), np.zeros(capacity, np.int64)
    return Candidates(np.empty(capacity, RIM), np.zeros(2, np.int64), first_in_cell, links, order, np.zeros(capacity))


@inline
def clear_grid(found: Candidates) -> None:
    for row in found.first_in_cell:
        for column in range(row.size):
            row[column] = _NONE


@inline
def add_candidate(found: Candidates, rim: Record) -> None:
    """For the rest of the search, it is kept if it has evidence."""
    index = found.filled[0]
    if index < found.rims.size:
        found.rims[index] = rim
        found.filled[0] += 1
        found.rims[index].is_kept = False
        if rim.evidence > 0:
            _keep(found, index)


@inline
def _keep(found: Candidates, index: int) -> None:
    row, column = _cell(found, found.rims[index].centre)
    found.next_in_cell[index] = found.first_in_cell[row, column]
    found.first_in_cell[row, column] = index
    found.rims[index].is_kept = True


@inline
def _cell(found: Candidates, place: complex) -> tuple[int, int]:
    rows, columns = found.first_in_cell.shape
    return min(max(int(place.imag) // _CELL_PX, 0), rows - 1), min(max(int(place.real) // _CELL_PX, 0), columns - 1)


@inline
def is_open(rim: Record) -> bool:
    """A poor fit may have stuck beside the true outline, so now and then its edges are searched again."""
    return rim.age % 4 == 1 and rim.coverage < CLEAN_SHARE * rim.visible


@step
def is_known(found: Candidates, centre: complex, radius: float, by_model: bool) -> bool:
    """Whether a rim that is kept has about this place and size. A crisp one explains no edges but its own."""
    reach = _MAX_APART * radius
    top, left = _cell(found, centre - complex(reach, reach))
    bottom, right = _cell(found, centre + complex(reach, reach))
    for row in range(top, bottom + 1):
        for column in range(left, right + 1):
            index = found.first_in_cell[row, column]
            while index != _NONE:
                other, index = found.rims[index], found.next_in_cell[index]
                is_near = length(other.centre - centre) < reach and abs(other.radius - radius) < _SIMILAR_SIZE * radius
                if is_near and not is_open(other) and (by_model or not is_crisp(other)):
                    return True
    return False


@kernel
def choose(pyramid: Pyramid, found: Candidates, chosen: np.ndarray) -> int:
    """Copy the rims that are kept to `chosen`, and give their number.

    One that falls short is weighed again once more are kept, as those may hide the arcs that it lacks.
    """
    rims, count = found.rims, found.filled[0]
    settled = found.filled[1]
    clear_grid(found)
    for i in range(count):
        if i >= settled:
            rims[i].is_kept, found.order[i - settled], found.ranks[i - settled] = False, i, -_rank(rims[i])
        elif rims[i].is_kept:
            _keep(found, i)
    sort_together(found.ranks, found.order, count - settled)
    waiting, kept = count - settled, 1
    while waiting and kept:
        turn, waiting, kept = waiting, 0, 0
        for index in found.order[:turn]:
            if not _is_another(pyramid, found, rims[index]):
                continue
            if rims[index].evidence > 0:
                _keep(found, index)
                kept += 1
            else:
                found.order[waiting] = index
                waiting += 1
    kept = 0
    for i in range(count):
        if rims[i].is_kept:
            chosen[kept] = rims[i]
            kept += 1
    return kept


@inline
def _rank(rim: Record) -> float:
    """Prefers whole, sharp, round rims: a shadow is blurred, and makes an oval together with its part.

    The weights were set on photographs of coins, whose top edge must beat their side and their shadow.
    """
    by_model = max(rim.evidence - max(rim.plain_evidence, NEAR_MISS), 0.0)
    merits = by_model + 0.2 * (rim.evidence - by_model) + 20 * rim.coverage / rim.visible + 0.75 * np.log(rim.contrast)
    shape = min(ovality(rim), CIRCLE_OVALITY) * (by_model == 0) + rim.blur / rim.radius
    flaws = 30 * shape + 5 * np.log(max(rim.lean, 0.03))
    return merits - flaws + 0.6 * (rim.hint != NO_HINT)


@step
def _is_another(pyramid: Pyramid, found: Candidates, rim: Record) -> bool:
    """Whether a rim is of none of the parts that are kept. If so, it is weighed beside them."""
    is_whole = is_crisp(rim) and rim.evidence > 0
    reach = (_MAX_APART / (1 - _MAX_APART) if is_whole else 1 + _PEER) * (rim.radius + length(rim.oval))
    top, left = _cell(found, rim.centre - complex(reach, reach))
    bottom, right = _cell(found, rim.centre + complex(reach, reach))
    covered = shared = uint64(0)
    is_on_part = False
    for row in range(top, bottom + 1):
        for column in range(left, right + 1):
            index = found.first_in_cell[row, column]
            while index != _NONE:
                other, index = found.rims[index], found.next_in_cell[index]
                if _are_one(rim, other):
                    other.hint = max(rim.hint, other.hint)
                    return False
                if not is_whole and (is_body(rim, other) or is_base(pyramid, rim, other)):
                    return False
                if not is_whole and _may_overlap(rim, other):
                    inside, along = _meet(rim, other)
                    if count_bits(inside) > SECTORS // 8 and is_shadow(pyramid, rim, other):
                        return False
                    shared |= along
                    covered |= inside
                    is_on_part |= holds(other, rim.centre.real, rim.centre.imag, 0.85)
    if is_on_part:  # its tones are that part's, and say nothing
        rim.misfit = MOST_MISFIT
    if covered | shared or is_on_part:
        weigh(rim, girth(rim) / (1 << rim.level), rim.radius, covered, shared)
    return True


@inline
def _may_overlap(rim: Record, other: Record) -> bool:
    """They are of like size, and neither lies within the other."""
    apart, reach = length(rim.centre - other.centre), rim.radius + other.radius + length(rim.oval) + length(other.oval)
    is_peer = rim.radius < _PEER * other.radius and other.radius < _PEER * rim.radius
    return is_peer and _MAX_APART * min(rim.radius, other.radius) * 0.5 < apart < reach + rim_width(rim)


@step
def _meet(rim: Record, other: Record) -> tuple[uint64, uint64]:
    """The sectors of a rim that lie within the other, and those that run along its outline."""
    width, back = max(rim_width(rim), rim_width(other), 2.0), rim.centre - other.centre
    inside = along = uint64(0)
    for first in range(0, SECTORS, LANES):
        cos, sin = load(SECTOR_COS, first, LANES), load(SECTOR_SIN, first, LANES)
        x, y = spokes(rim, cos, sin, 1 + rim.correction / rim.radius)
        outside, _, _, nx, ny = locate(other, back.real + x, back.imag + y)
        outside -= other.correction
        inside |= bits(outside < width) << uint64(first)
        along |= bits((abs(outside) < width) & (abs(nx * cos + ny * sin) > 0.9)) << uint64(first)
    return inside, along


@step
def _are_one(rim: Record, other: Record) -> bool:
    width = max(rim_width(rim), rim_width(other), 2.0)
    radius, apart = max(rim.radius, other.radius), length(rim.centre - other.centre)
    size_difference = abs(rim.radius + rim.correction - other.radius - other.correction)
    shape_difference = length(rim.oval - other.oval)
    gap = size_difference - apart - shape_difference  # where the outlines come nearest
    if apart > _MAX_APART * radius or gap > max(width, _CLOSE * radius):
        return False
    if _bound_a_ring(rim, other, apart + shape_difference):
        return False
    if _are_apart(rim, other):
        return False
    if size_difference < _SIMILAR_SIZE * radius and not (_is_clean(rim) and _is_clean(other)):
        return True
    return count_bits(_meet(rim, other)[1] & rim.seen) > _MAX_SHARED * count_bits(rim.seen)


@inline
def _are_apart(rim: Record, other: Record) -> bool:
    """Long ovals that lie side by side have near centres too."""
    step = rim.centre - other.centre
    across = other.radius * step - other.oval * step.conjugate()
    return (
        length(across)
        > _MAX_APART * max(rim.radius / other.radius, 1.0) * (other.radius**2 - length(other.oval) ** 2) * 1.2
    )


@inline
def _bound_a_ring(rim: Record, other: Record, misfit: float) -> bool:
    """Whether they are complete, concentric and of opposite polarity, and not just the sides of one thin line."""
    accord = 0.0
    for plane in range(3):
        accord += rim.polarity[plane] * other.polarity[plane]
    wall = abs(rim.radius + rim.correction - other.radius - other.correction)
    are_whole = rim.coverage > CLEAN_SHARE * rim.visible and other.coverage > CLEAN_SHARE * other.visible
    return accord < 0 and are_whole and wall > 2.3 * (1 << max(rim.level, other.level)) + misfit


@inline
def _is_clean(rim: Record) -> bool:
    return rim.lean < 0.5 * _CLEAN_LEAN or is_crisp(rim)


@inline
def is_crisp(rim: Record) -> bool:
    """Most of it shows, and its edges run closely along its outline."""
    return rim.coverage > CLEAN_SHARE * rim.visible and rim.lean < _CLEAN_LEAN
