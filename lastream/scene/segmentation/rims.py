"""Which circles are parts, which are other round objects, and which are only the scene or an arc of something else."""

import math
from bisect import bisect_left
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from lastream.detection.detections import Detections
from lastream.detection.ellipse import length
from lastream.detection.rim import CIRCLE_OVALITY, CLEAN_SHARE
from lastream.detection.tones import fits_model, radius_at
from lastream.imaging.ranks import ranked
from lastream.kernels.jit import Record, inline, int64, kernel, step, uint64
from lastream.kernels.simd import Vector, bits, count_bits, full, ramp, where
from lastream.scene.segmentation.background import Difference
from lastream.scene.segmentation.grid import RING_CELLS, RING_STEP, Grid, peak_in, ring_of
from lastream.values.geometry import Circle

SIZE_TOLERANCE = 0.2  # within which a circle has the part's size
WHOLE_SCORE = 0.7
INSIDE_CELLS, OUTSIDE_CELLS = -0.75, 2.5  # where a rim's material is read, and what lies beside it
MOST_OF_A_RIM = 0.7
RAGGED_SHARE = 0.005  # a radius that is less certain than this share of itself is that of no true circle
FRINGE_RADII = 1.2  # what ends within this of a round part is its burr, or its corner
USUAL_CONTRAST, LEAST_CONTRAST = 24.0, 6.0  # levels; marks fainter than the first are the belt's, unless parts are too

# What is decided of each round detection.
_KIND = np.dtype(
    [
        ("has_size", np.bool_),  # the part's
        ("is_rough", np.bool_),  # a part whose ellipse only roughly describes it
        ("is_part", np.bool_),  # beyond doubt, so that no blob can claim it
        ("is_disc", np.bool_),  # its circle describes an object, so that all within it is accounted for
        ("is_object", np.bool_),  # on its own, unless a blob holds it
        ("may_be_stain", np.bool_),
        ("track", np.int64),  # the row of the prediction that it answers, or -1
    ],
    align=True,
)


class Levels(NamedTuple):
    """What a frame's circles and blobs are judged by."""

    threshold: float
    deepest_shadow: float  # a shadow is darker by between these two levels
    part_px: float  # 0 while it is not known
    least_px: float  # of an object
    by_model: bool  # the part model gives the size at each place
    is_circle: bool  # a good part is one, so what sticks out of its rim is not its own
    knows_scene: bool  # the background is more than an estimate from this one picture


class OuterRims(NamedTuple):
    """The outer rim of each round detection."""

    found: Detections
    cells: np.ndarray  # as `Grid.circles_in_cells` gives them
    kinds: np.ndarray

    @classmethod
    def read(
        cls,
        found: Detections,
        grid: Grid,
        planes: Difference,
        levels: Levels,
        model: np.ndarray,
        expected: np.ndarray,
    ) -> "OuterRims":
        """`model` is the part's MODEL, and `expected` are the PREDICTIONs of the round objects that are followed."""
        rims = cls(found, np.empty((len(found), 5)), np.empty(len(found), _KIND))
        _decide(found.rows, grid.cell_px, planes, levels, model, expected, rims.cells, rims.kinds)
        return rims

    @property
    def is_part_disc(self) -> np.ndarray:
        return np.asarray(self.kinds["is_disc"] & self.kinds["has_size"])

    def circle(self, number: int) -> Circle:
        return self.found.rims[number][0]

    def part_contrast(self, planes: Difference) -> float | None:
        """How far whole parts with background beside them stand out from it, if there are any."""
        cells = self.cells[self.kinds["has_size"] & (self.found.rows["rim_scores"][:, 0] >= WHOLE_SCORE)]
        sides = np.empty((len(cells), 2))
        _read_sides(planes, cells, sides)
        contrasts = sorted(inside for inside, beside in sides.tolist() if inside > max(LEAST_CONTRAST, 2 * beside))
        return contrasts[len(contrasts) // 2] if contrasts else None


def typical_px(found: Detections, least_px: float = 0.0, greatest_px: float = math.inf) -> float | None:
    """The median diameter of the whole circles in a range. It is by area, so that crumbs do not outvote the parts."""
    rims = (own[0] for own in found.rims)
    radii = sorted(rim.radius for rim in rims if rim.score >= WHOLE_SCORE and least_px <= 2 * rim.radius <= greatest_px)
    areas = list(accumulate(radius**2 for radius in radii))
    return 2 * radii[bisect_left(areas, areas[-1] / 2)] if radii else None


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
    models: np.ndarray,
    expected: np.ndarray,
    cells: np.ndarray,
    kinds: np.ndarray,
) -> None:
    """Fill the arrays of OuterRims.

    A round window is no disc, as there is background inside its rim. Nor is the arc of a fragment: its circle takes in
    empty belt, and whatever lies there. A whole rim of the part's size is one, even with the belt's tone.
    """
    model, offset = models[0], (cell_px - 1) / 2
    for n in range(rows.size):
        row, kind, circle = rows[n], kinds[n], cells[n]
        circle[0], circle[1] = (row.centre.real - offset) / cell_px, (row.centre.imag - offset) / cell_px
        circle[2], circle[3], circle[4] = row.radius / cell_px, row.oval.real / cell_px, row.oval.imag / cell_px
        inside, is_whole = _inside(planes, circle), row.rim_scores[0] >= WHOLE_SCORE
        is_like_rough_part = levels.by_model and fits_model(model, row.centre, row.radius, row.oval)
        part_px = 2 * radius_at(model, row.centre) if levels.by_model else levels.part_px
        kind.has_size = is_like_rough_part or has_size(row.radius, part_px)
        is_no_circle = length(row.oval) > CIRCLE_OVALITY * row.radius or row.sigma > RAGGED_SHARE * row.radius
        kind.is_rough = is_like_rough_part or (kind.has_size and (is_no_circle or not levels.is_circle))
        kind.track = _track_of(row, expected)
        is_followed = kind.has_size and kind.track >= 0
        kind.is_part = is_followed or (is_like_rough_part and _reaches(inside, levels.threshold, 0.5))
        if is_like_rough_part or is_followed:
            kind.is_disc = True
        elif kind.has_size and is_no_circle:  # its blob describes it better, unless it is a clean oval or faint
            is_clean = row.rim_scores[0] >= CLEAN_SHARE and row.sigma < 2 * RAGGED_SHARE * row.radius
            face = ring_of(planes.contrast, circle, -0.3 * circle[2])
            kind.is_disc = is_clean or not _reaches(face, 2 * levels.threshold, CLEAN_SHARE)
        elif kind.has_size:
            kind.is_disc = is_whole or _reaches(inside, levels.threshold, 0.8)
        else:
            kind.is_disc = is_whole and _reaches(inside, levels.threshold, 0.25)
        kind.is_object = is_whole or kind.has_size or kind.track >= 0  # however faint it is
        kind.may_be_stain = is_whole and levels.part_px > 0 and not kind.has_size and _is_dim(planes, circle)
        is_machinery = levels.knows_scene and not kind.has_size and _is_known_edge(planes, circle, levels)
        is_blank = not (is_followed or _reaches(inside, levels.threshold / 2, 0.25))
        if is_blank and (_is_lined(planes, circle) or is_machinery):
            kind.is_disc = kind.is_object = False
    for n in range(rows.size):
        if kinds[n].is_object and 2 * rows[n].radius < levels.least_px:
            kinds[n].is_object = _is_marking(rows, kinds, rows[n])


@inline
def _track_of(row: Record, expected: np.ndarray) -> int:
    for n in range(expected.size):
        reach = 0.5 * min(row.radius, expected[n].radius)
        is_near = (
            abs((row.centre - expected[n].centre).real) < reach and length(row.centre - expected[n].centre) < reach
        )
        if is_near and abs(row.radius - expected[n].radius) < reach:
            return n
    return -1


@inline
def _is_known_edge(planes: Difference, circle: np.ndarray, levels: Levels) -> bool:
    """Whether the background itself has an edge along most of the rim, as round a lamp or a nest."""
    widths = ring_of(planes.high[0], circle, 0.0) - ring_of(planes.low[0], circle, 0.0)
    return _reaches(widths, levels.threshold, MOST_OF_A_RIM)


@inline
def _is_lined(planes: Difference, circle: np.ndarray) -> bool:
    """By the belt's marks, as the gaps in a mesh are."""
    return planes.erased.size > 0 and _reaches(ring_of(planes.erased, circle, 1.0), 0.0, MOST_OF_A_RIM)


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
    return contrast <= planes.high[0, row, column]


@inline
def _is_marking(rows: np.ndarray, kinds: np.ndarray, row: Record) -> bool:
    """A small circle inside a part is kept, as its marking."""
    for n in range(rows.size):
        if kinds[n].is_disc and kinds[n].has_size and length(rows[n].centre - row.centre) + row.radius < rows[n].radius:
            return True
    return False


@kernel
def _read_sides(planes: Difference, cells: np.ndarray, sides: np.ndarray) -> None:
    """For each rim: the contrast that a quarter of it reaches inside, and that which an eighth stays under outside."""
    for n in range(len(cells)):
        sides[n, 0] = ranked(_inside(planes, cells[n]), int64(RING_CELLS * 3 // 4))
        sides[n, 1] = ranked(ring_of(planes.contrast, cells[n], OUTSIDE_CELLS), int64(RING_CELLS // 8))
