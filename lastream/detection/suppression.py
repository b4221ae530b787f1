"""Non-maximum suppression: chooses among a frame's candidate rims, best first.

Each candidate's evidence is weighed again, given the rims that were kept before it: an edge belongs to one rim only,
and one rim may hide another. A thick part shows its top edge, its side and its shadow as rims of nearly one size, a
little apart, and these count as one. The two rims of a thin ring, and two drawn circles that cross, are clean all
round and stay two.
"""

from typing import NamedTuple

import numpy as np

from lastream.detection.companions import is_base, is_body, is_shadow
from lastream.detection.ellipse import contains, effective_radius, length, locate, ovality, spokes
from lastream.detection.evidence import NEAR_MISS, weigh
from lastream.detection.rim import CIRCLE_OVALITY, CLEAN_SHARE, NO_HINT, RIM, SECTOR_COS, SECTOR_SIN, rim_width
from lastream.detection.sorting import sort_together
from lastream.detection.tones import MAX_MISFIT
from lastream.imaging.pyramid import Pyramid
from lastream.kernels.jit import Record, inline, kernel, step, uint64
from lastream.kernels.simd import LANES, bits, count_bits, load
from lastream.values.geometry import SECTORS

_CELL_PX = 32
_NONE = -1  # ends the list of a cell's rims

# Whether two rims are duplicates of one outline. The first three are shares of the radius.
_MAX_CENTRE_DISTANCE = 0.6  # rims whose centres lie further apart are not duplicates
_MAX_GAP = 0.06  # nor are rims whose outlines are everywhere further apart than this, and than their edges are wide
_SIMILAR_SIZE = 0.25  # rims whose radii differ by less are duplicates, unless both are clean
_MAX_SHARED_ARCS = 0.3  # so are rims with more than this share of their arcs in common

_MAX_CRISP_LEAN = 0.1  # of a crisp rim; `lean` is the RMS tangent of the angle between its edges and its outline
_MAX_SIZE_RATIO = 1.6  # a rim that is this many times as large as another is a dish or a face, and does not hide it

_COUNTS = np.dtype(
    [
        ("measured", np.int64),  # rims that are in use
        ("settled", np.int64),  # the first of those, on which an earlier search of the image has decided
    ]
)


class Candidates(NamedTuple):
    """The rims that were measured in a frame, with a grid that lists the kept ones by the cell of their centre."""

    rims: np.ndarray
    counts: np.ndarray  # one _COUNTS
    first_in_cell: np.ndarray  # for each cell, the index of the first rim in its list
    next_in_cell: np.ndarray  # for each rim, the index of the next one in its cell's list
    order: np.ndarray  # scratch space of `choose`: the indices of the undecided rims, best first
    sort_keys: np.ndarray  # and what they are sorted by


def make_candidates(height: int, width: int, capacity: int) -> Candidates:
    return Candidates(
        rims=np.empty(capacity, RIM),
        counts=np.zeros(1, _COUNTS),
        first_in_cell=np.full((height // _CELL_PX + 1, width // _CELL_PX + 1), _NONE, np.int32),
        next_in_cell=np.zeros(capacity, np.int32),
        order=np.zeros(capacity, np.int64),
        sort_keys=np.zeros(capacity),
    )


@inline
def clear_grid(found: Candidates) -> None:
    for row in found.first_in_cell:
        for column in range(row.size):
            row[column] = _NONE


@inline
def add_candidate(found: Candidates, rim: Record) -> None:
    """Add a rim, if there is room. Until `choose` decides, it counts as kept if its evidence is positive."""
    index = found.counts[0].measured
    if index < found.rims.size:
        found.rims[index] = rim
        found.counts[0].measured += 1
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
def _cell(found: Candidates, position: complex) -> tuple[int, int]:
    """Return the row and column of the grid cell that is nearest to a position."""
    rows, columns = found.first_in_cell.shape
    row = min(max(int(position.imag) // _CELL_PX, 0), rows - 1)
    column = min(max(int(position.real) // _CELL_PX, 0), columns - 1)
    return row, column


@inline
def is_due_for_refit(rim: Record) -> bool:
    """Whether to search an incomplete rim's edges again in this frame, as its fit may have stuck beside the truth."""
    return rim.age % 4 == 1 and rim.coverage < CLEAN_SHARE * rim.visible


@step
def has_similar_rim(found: Candidates, centre: complex, radius: float, by_model: bool) -> bool:
    """Whether a kept rim has about this centre and radius, so that a circle proposed there need not be measured.

    A crisp rim explains only its own edges, so it rules out only a proposal that was made `by_model`.
    """
    reach = _MAX_CENTRE_DISTANCE * radius
    top, left = _cell(found, centre - complex(reach, reach))
    bottom, right = _cell(found, centre + complex(reach, reach))
    for row in range(top, bottom + 1):
        for column in range(left, right + 1):
            index = found.first_in_cell[row, column]
            while index != _NONE:
                other = found.rims[index]
                index = found.next_in_cell[index]
                is_near = length(other.centre - centre) < reach and abs(other.radius - radius) < _SIMILAR_SIZE * radius
                if is_near and not is_due_for_refit(other) and (by_model or not is_crisp(other)):
                    return True
    return False


@kernel
def choose(pyramid: Pyramid, found: Candidates, chosen: np.ndarray) -> int:
    """Decide which rims to keep, copy them to `chosen`, and return how many there are.

    A rim with too little evidence is weighed again after others have been kept, as those may hide its missing arcs.
    """
    rims = found.rims
    count = found.counts[0].measured
    settled = found.counts[0].settled
    clear_grid(found)
    for i in range(count):
        if i >= settled:
            rims[i].is_kept = False
            found.order[i - settled] = i
            found.sort_keys[i - settled] = -_priority(rims[i])
        elif rims[i].is_kept:
            _keep(found, i)
    sort_together(found.sort_keys, found.order, count - settled)

    undecided = count - settled
    has_kept_more = True
    while undecided and has_kept_more:
        this_round = found.order[:undecided]
        undecided = 0
        has_kept_more = False
        for index in this_round:
            if not _weigh_if_distinct(pyramid, found, rims[index]):
                continue
            if rims[index].evidence > 0:
                _keep(found, index)
                has_kept_more = True
            else:
                found.order[undecided] = index
                undecided += 1

    kept = 0
    for i in range(count):
        if rims[i].is_kept:
            chosen[kept] = rims[i]
            kept += 1
    return kept


@inline
def _priority(rim: Record) -> float:
    """Score a rim for the order of choosing. Complete, sharp, round rims come first.

    A shadow is blurred, and makes an oval together with its part. The weights were set on photographs of coins, whose
    top edge must beat their side and their shadow.
    """
    model_evidence = max(rim.evidence - max(rim.plain_evidence, NEAR_MISS), 0.0)
    edge_evidence = rim.evidence - model_evidence
    merits = model_evidence + 0.2 * edge_evidence + 20 * rim.coverage / rim.visible + 0.75 * np.log(rim.contrast)
    unexpected_ovality = min(ovality(rim), CIRCLE_OVALITY) * (model_evidence == 0)
    flaws = 30 * (unexpected_ovality + rim.blur / rim.radius) + 5 * np.log(max(rim.lean, 0.03))
    return merits - flaws + 0.6 * (rim.hint != NO_HINT)


@step
def _weigh_if_distinct(pyramid: Pyramid, found: Candidates, rim: Record) -> bool:
    """Return False if a rim is a duplicate, body, base or shadow of a kept rim.

    Otherwise update its evidence for the arcs that the kept rims hide or share, and return True.
    """
    is_certain = is_crisp(rim) and rim.evidence > 0  # then it can only be a duplicate, so fewer cells are searched
    reach_radii = _MAX_CENTRE_DISTANCE / (1 - _MAX_CENTRE_DISTANCE) if is_certain else 1 + _MAX_SIZE_RATIO
    reach = reach_radii * (rim.radius + length(rim.oval))
    top, left = _cell(found, rim.centre - complex(reach, reach))
    bottom, right = _cell(found, rim.centre + complex(reach, reach))
    covered = shared = uint64(0)
    is_on_part = False
    for row in range(top, bottom + 1):
        for column in range(left, right + 1):
            index = found.first_in_cell[row, column]
            while index != _NONE:
                other = found.rims[index]
                index = found.next_in_cell[index]
                if _are_duplicates(rim, other):
                    other.hint = max(rim.hint, other.hint)
                    return False
                if not is_certain and (is_body(rim, other) or is_base(pyramid, rim, other)):
                    return False
                if not is_certain and _may_overlap(rim, other):
                    inside, along = _overlap(rim, other)
                    if count_bits(inside) > SECTORS // 8 and is_shadow(pyramid, rim, other):
                        return False
                    shared |= along
                    covered |= inside
                    is_on_part |= contains(other, rim.centre.real, rim.centre.imag, 0.85)
    if is_on_part:  # its tones are those of the part under it, so the part model must not count them as evidence
        rim.misfit = MAX_MISFIT
    if covered | shared or is_on_part:
        weigh(rim, effective_radius(rim) / (1 << rim.level), rim.radius, covered, shared)
    return True


@inline
def _may_overlap(rim: Record, other: Record) -> bool:
    """Whether two rims are of similar size and near enough to touch, but are not concentric."""
    distance = length(rim.centre - other.centre)
    touching_distance = rim.radius + other.radius + length(rim.oval) + length(other.oval)
    concentric_distance = _MAX_CENTRE_DISTANCE * min(rim.radius, other.radius) * 0.5
    is_similar_size = rim.radius < _MAX_SIZE_RATIO * other.radius and other.radius < _MAX_SIZE_RATIO * rim.radius
    return is_similar_size and concentric_distance < distance < touching_distance + rim_width(rim)


@step
def _overlap(rim: Record, other: Record) -> tuple[uint64, uint64]:
    """Return bit masks of the sectors of a rim that lie inside the other, and of those that run along its outline."""
    width = max(rim_width(rim), rim_width(other), 2.0)
    offset = rim.centre - other.centre
    inside = along = uint64(0)
    for first in range(0, SECTORS, LANES):
        cos, sin = load(SECTOR_COS, first, LANES), load(SECTOR_SIN, first, LANES)
        x, y = spokes(rim, cos, sin, 1 + rim.correction / rim.radius)
        outside, _, _, nx, ny = locate(other, offset.real + x, offset.imag + y)
        outside -= other.correction
        inside |= bits(outside < width) << uint64(first)
        along |= bits((abs(outside) < width) & (abs(nx * cos + ny * sin) > 0.9)) << uint64(first)
    return inside, along


@step
def _are_duplicates(rim: Record, other: Record) -> bool:
    """Whether two rims are fits to the same outline of one part."""
    width = max(rim_width(rim), rim_width(other), 2.0)
    radius = max(rim.radius, other.radius)
    distance = length(rim.centre - other.centre)
    size_difference = abs(rim.radius + rim.correction - other.radius - other.correction)
    shape_difference = length(rim.oval - other.oval)
    gap = size_difference - distance - shape_difference  # where the outlines come nearest
    if distance > _MAX_CENTRE_DISTANCE * radius or gap > max(width, _MAX_GAP * radius):
        return False
    if _are_rims_of_a_ring(rim, other, distance + shape_difference):
        return False
    if _are_side_by_side(rim, other):
        return False
    if size_difference < _SIMILAR_SIZE * radius and not (_is_clean(rim) and _is_clean(other)):
        return True
    _, along = _overlap(rim, other)
    return count_bits(along & rim.seen) > _MAX_SHARED_ARCS * count_bits(rim.seen)


@inline
def _are_side_by_side(rim: Record, other: Record) -> bool:
    """Whether the centres are far apart for the other rim's shape. Those of long ovals side by side are near in pixels.

    The offset is mapped to where the other rim is the unit circle. The map's divisor is moved to the limit's side.
    """
    offset = rim.centre - other.centre
    mapped_offset = other.radius * offset - other.oval * offset.conjugate()
    divisor = other.radius**2 - length(other.oval) ** 2
    return length(mapped_offset) > _MAX_CENTRE_DISTANCE * max(rim.radius / other.radius, 1.0) * divisor * 1.2


@inline
def _are_rims_of_a_ring(rim: Record, other: Record, misalignment_px: float) -> bool:
    """Whether two rims are complete, concentric and of opposite polarity, and not just the sides of one thin line."""
    polarity_product = 0.0
    for plane in range(3):
        polarity_product += rim.polarity[plane] * other.polarity[plane]
    wall_px = abs(rim.radius + rim.correction - other.radius - other.correction)
    are_complete = rim.coverage > CLEAN_SHARE * rim.visible and other.coverage > CLEAN_SHARE * other.visible
    return (
        polarity_product < 0 and are_complete and wall_px > 2.3 * (1 << max(rim.level, other.level)) + misalignment_px
    )


@inline
def _is_clean(rim: Record) -> bool:
    """Whether a rim is crisp, or else its edges follow its outline very closely, however little of it is seen."""
    return rim.lean < 0.5 * _MAX_CRISP_LEAN or is_crisp(rim)


@inline
def is_crisp(rim: Record) -> bool:
    """Whether most of a rim is seen, and its edges follow its outline closely."""
    return rim.coverage > CLEAN_SHARE * rim.visible and rim.lean < _MAX_CRISP_LEAN
