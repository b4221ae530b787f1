"""Which circles are the edges of round objects, and the size and contrast of the parts that they show."""

import math
from bisect import bisect_left
from collections import deque
from itertools import accumulate
from statistics import median
from typing import NamedTuple

import numpy as np

from lastream.detection.detections import Detections
from lastream.detection.ellipse import length
from lastream.imaging.ranks import ranked
from lastream.kernels.jit import Record, inline, int64, kernel, step, uint64
from lastream.kernels.simd import Vector, bits, count_bits, full, ramp, where
from lastream.scene.segmentation.grid import RING_CELLS, RING_STEP, Grid, peak_in, ring_of
from lastream.values.geometry import Circle

SIZE_TOLERANCE = 0.2  # within which a circle has the part's size
WHOLE_SCORE = 0.7
INSIDE_CELLS = -0.75  # where a rim's material is read
SHADE_SHARE = 0.7  # of the arc that was seen
FRINGE_RADII = 1.2  # what ends within this of a round part is its burr, or its ovality


LEAST_SHARE = 0.15  # of the part's diameter
LEAST_VIEW_SHARE = 0.03  # of the view's shorter side, until a part has been seen
USUAL_CONTRAST = 24.0  # levels; fainter marks are the belt's own
LEAST_CONTRAST = 6.0
PART_CONTRAST_SHARE = 0.4  # lowers the threshold where the parts themselves are faint
NOISE_SIGMAS = 5.0
SHADOW_DEPTH = 0.6  # the share of the light that a shadow may take
SHADOW_CONTRAST_SHARE = 0.8  # of the parts' own
STUDIES_REMEMBERED = 64

# What is decided of each round detection.
_KIND = np.dtype(
    [
        ("has_size", np.bool_),  # the part's
        ("is_disc", np.bool_),  # its circle describes an object, so that all within it is accounted for
        ("is_object", np.bool_),  # on its own, unless a blob holds it
        ("may_be_stain", np.bool_),
    ]
)


class Levels(NamedTuple):
    """What a frame's circles are judged by."""

    threshold: float
    deepest_shadow: float  # a shadow is darker by between these two levels
    part_px: float  # 0 while it is not known
    least_px: float  # of an object


class Difference(NamedTuple):
    """One frame against the background, in levels of 255 and in the colour that differs most."""

    contrast: np.ndarray  # lighter or darker
    darker: np.ndarray
    belt: np.ndarray  # the background's planes, as they were last learned
    erased: np.ndarray  # a mask of where the belt's pattern was; empty if it has none


class OuterRims(NamedTuple):
    """The outer rim of each round detection."""

    found: Detections
    cells: np.ndarray  # as `Grid.circles_in_cells` gives them
    reaches: np.ndarray  # and with each oval widened, as it is rough and its rim may lie further out
    kinds: np.ndarray

    @classmethod
    def read(cls, found: Detections, grid: Grid, planes: Difference, levels: Levels) -> "OuterRims":
        count = len(found)
        rims = cls(found, np.empty((count, 5)), np.empty((count, 5)), np.empty(count, _KIND))
        _decide(found.rows, grid.cell_px, planes, levels, *rims[1:])
        return rims

    def circle(self, number: int) -> Circle:
        return self.found.rims[number][0]


@inline
def has_size(radius: float, part_px: float | None) -> bool:
    return part_px is not None and abs(2 * radius - part_px) <= SIZE_TOLERANCE * part_px


def is_convincing(rim: Circle, part_px: float | None) -> bool:
    """A short arc of another size may be no more than the rounded corner of something."""
    return rim.score >= WHOLE_SCORE or has_size(rim.radius, part_px)


@inline
def seen_cells(row: Record) -> Vector:
    """Which cells of a ring lie on the arcs that were seen."""
    return full(row.seen, uint64, RING_CELLS) >> RING_STEP * ramp(uint64, RING_CELLS) & 1 != 0


@step
def _inside(planes: Difference, circle: np.ndarray) -> Vector:
    """The contrast just inside a rim. Where a part of the pattern's tone lay over a mark, the rest stands in."""
    inside = ring_of(planes.contrast, circle, INSIDE_CELLS)
    if planes.erased.size:
        unknown = ring_of(planes.erased, circle, INSIDE_CELLS) > 0
        middle = ranked(where(unknown, 0, inside), (count_bits(bits(unknown)) + RING_CELLS - 1) // 2)
        inside = where(unknown, middle, inside)
    return inside


@inline
def _reaches(inside: Vector, level: float, share: float) -> bool:
    """Whether this share of a ring exceeds a level."""
    return count_bits(bits(inside > level)) >= share * RING_CELLS


@kernel
def _decide(
    rows: np.ndarray,
    cell_px: int,
    planes: Difference,
    levels: Levels,
    cells: np.ndarray,
    reaches: np.ndarray,
    kinds: np.ndarray,
) -> None:
    """Fill the arrays of OuterRims.

    A round window is no disc, as there is background inside its rim. Nor is the arc of a fragment: its circle takes in
    empty belt, and whatever lies there. A whole rim or an oval of the part's size is one, even with the belt's tone.
    """
    for n in range(rows.size):
        row, kind, offset = rows[n], kinds[n], (cell_px - 1) / 2
        for k, px in enumerate(
            (row.centre.real - offset, row.centre.imag - offset, row.radius, row.oval.real, row.oval.imag)
        ):
            cells[n, k] = reaches[n, k] = px / cell_px
        reaches[n, 2] += (row.oval != 0) * row.sigma / cell_px
        inside, is_whole = _inside(planes, cells[n]), row.rim_scores[0] >= WHOLE_SCORE
        kind.has_size = has_size(row.radius, levels.part_px)
        if kind.has_size:
            kind.is_disc = row.oval != 0 or is_whole or _reaches(inside, levels.threshold, 0.8)
        else:
            kind.is_disc = is_whole and _reaches(inside, levels.threshold, 0.25)
        kind.is_object = is_whole or kind.has_size  # a convincing circle is an object however faint it is
        kind.may_be_stain = is_whole and levels.part_px > 0 and not kind.has_size and _is_dim(planes, cells[n])
        is_shadow = not is_whole and _is_shadow(rows, row, ring_of(planes.darker, cells[n], INSIDE_CELLS), levels)
        if is_shadow or (_is_lined(planes, cells[n]) and not _reaches(inside, levels.threshold / 2, 0.25)):
            kind.is_disc = kind.is_object = False
    for n in range(rows.size):
        if kinds[n].is_object and 2 * rows[n].radius < levels.least_px:
            kinds[n].is_object = _is_marking(rows, kinds, rows[n])


@inline
def _is_shadow(rows: np.ndarray, row: Record, darker: Vector, levels: Levels) -> bool:
    """Whether an arc bounds the shadow of a better circle, on which it lies for the most part."""
    seen, is_shade = seen_cells(row), (darker > levels.threshold / 2) & (darker <= levels.deepest_shadow)
    if count_bits(bits(seen & is_shade)) > SHADE_SHARE * count_bits(bits(seen)):
        for other in rows:
            if other.rim_scores[0] > row.rim_scores[0] and length(other.centre - row.centre) < other.radius:
                return True
    return False


@inline
def _is_lined(planes: Difference, circle: np.ndarray) -> bool:
    """By the belt's marks, as the gaps in a mesh are."""
    return planes.erased.size > 0 and _reaches(ring_of(planes.erased, circle, 1.0), 0.0, SHADE_SHARE)


@inline
def _is_dim(planes: Difference, circle: np.ndarray) -> bool:
    (rows, columns), reach = planes.contrast.shape, circle[2] + length(complex(circle[3], circle[4]))
    left, top = (
        min(max(int(circle[0] - reach + 0.5), 0), columns - 1),
        min(max(int(circle[1] - reach + 0.5), 0), rows - 1),
    )
    right, bottom = min(int(circle[0] + reach + 1.5), columns), min(int(circle[1] + reach + 1.5), rows)
    return may_be_light(planes, peak_in(planes.contrast, left, top, right - left, bottom - top), left, top)


@inline
def may_be_light(planes: Difference, contrast: int, column: int, row: int) -> bool:
    """Shading changes the belt by no more than its own level. Most objects do, which spares the look at their edges."""
    level = 0
    for c in range(len(planes.belt)):
        level = max(level, planes.belt[c, row, column])
    return contrast <= level


@inline
def _is_marking(rows: np.ndarray, kinds: np.ndarray, row: Record) -> bool:
    """On a part a circle is one, however small."""
    for n in range(rows.size):
        if kinds[n].is_disc and kinds[n].has_size and length(rows[n].centre - row.centre) + row.radius < rows[n].radius:
            return True
    return False


@kernel
def _read_sides(planes: Difference, cells: np.ndarray, sides: np.ndarray) -> None:
    """For each rim: the contrast that a quarter of it reaches inside, and that which an eighth stays under outside."""
    for n in range(len(cells)):
        sides[n, 0] = ranked(_inside(planes, cells[n]), int64(RING_CELLS * 3 // 4))
        sides[n, 1] = ranked(ring_of(planes.contrast, cells[n], 2.5), int64(RING_CELLS // 8))


class PartStatistics:
    """What is not given is learnt from the round objects seen lately."""

    def __init__(
        self, grid: Grid, diameters_px: tuple[float, float] | None, least_px: float | None, least_contrast: float | None
    ) -> None:
        self._grid, self._set_contrast = grid, least_contrast
        self._range_px = diameters_px or (0.0, math.inf)
        self._set_least_px = least_px or LEAST_SHARE * self._range_px[0]
        self._sizes: deque[float] = deque(maxlen=STUDIES_REMEMBERED)
        self._contrasts: deque[float] = deque(maxlen=STUDIES_REMEMBERED)
        self.part_px = math.sqrt(math.prod(diameters_px)) if diameters_px else None
        self._part_contrast = 255.0

    @property
    def least_px(self) -> float:
        by_view = LEAST_VIEW_SHARE * self._grid.cell_px * min(self._grid.shape)
        return self._set_least_px or (LEAST_SHARE * self.part_px if self.part_px else by_view)

    def levels(self, noise: float, belt_level: float) -> Levels:
        wanted = min(USUAL_CONTRAST, PART_CONTRAST_SHARE * self._part_contrast)
        threshold = float(self._set_contrast or max(wanted, LEAST_CONTRAST, NOISE_SIGMAS * noise))
        deepest = min(SHADOW_DEPTH * belt_level, SHADOW_CONTRAST_SHARE * self._part_contrast)
        return Levels(threshold, float(deepest), float(self.part_px or 0), float(self.least_px))

    def study(self, rims: OuterRims, planes: Difference) -> None:
        """Learn from whole circles with empty belt beside them."""
        sides = np.empty((len(rims.cells), 2))
        _read_sides(planes, rims.cells, sides)
        whole = [
            (rim.radius, inside)
            for (rim, *_), (inside, beside) in zip(rims.found.rims, sides.tolist(), strict=True)
            if rim.score >= WHOLE_SCORE and inside > max(LEAST_CONTRAST, 2 * beside)
        ]
        if radii := [radius for radius, _ in whole if self._range_px[0] <= 2 * radius <= self._range_px[1]]:
            self._sizes.append(2 * _typical_radius(radii))
            self.part_px = median(self._sizes)
        if of_parts := [inside for radius, inside in whole if has_size(radius, self.part_px)]:
            self._contrasts.append(median(of_parts))
            self._part_contrast = median(self._contrasts)


def _typical_radius(radii: list[float]) -> float:
    """The median by area, so that crumbs and markings do not outvote the parts."""
    ordered = sorted(radii)
    areas = list(accumulate(radius**2 for radius in ordered))
    return ordered[bisect_left(areas, areas[-1] / 2)]
