"""Decides which circles are parts, which are other round objects, and which are scenery or arcs of something else."""

import math
from bisect import bisect_left
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from lastream.detection.detections import Detections
from lastream.detection.ellipse import length
from lastream.detection.rim import CIRCLE_OVALITY, CLEAN_SHARE
from lastream.detection.tones import fits_model, radius_at
from lastream.imaging.ranks import value_at_rank
from lastream.kernels.jit import Record, inline, int64, kernel, step, uint64
from lastream.kernels.simd import LANES, Vector, bits, count_bits, first_bit, full, load, ramp, where
from lastream.scene.segmentation.background import Difference
from lastream.scene.segmentation.grid import RING_CELLS, RING_STEP, Grid, peak_in, ring_of, set_circle
from lastream.values.geometry import Circle

SIZE_TOLERANCE = 0.2  # the share by which a circle may differ from the part's size, and still have that size
WHOLE_SCORE = 0.7  # a rim with this score counts as whole
INSIDE_CELLS, OUTSIDE_CELLS = -0.75, 2.5  # from a rim, where its material is read, and what lies beside it
MOST_OF_A_RIM = 0.7
RAGGED_SHARE = 0.005  # a radius whose uncertainty is over this share of it belongs to no true circle
FRINGE_RADII = 1.2  # a blob that ends within this of a round part's centre is its burr, or its corner
USUAL_CONTRAST = 24.0  # in levels. Fainter marks are the belt's, unless the parts are faint too.
MIN_CONTRAST = 6.0  # fainter marks are always the belt's

# What is decided about each round detection.
_KIND = np.dtype(
    [
        ("has_size", np.bool_),  # it has the part's size
        ("is_rough", np.bool_),  # it is a part whose ellipse only roughly describes it
        ("is_part", np.bool_),  # beyond doubt, so that it cannot be a feature of a blob
        ("is_disc", np.bool_),  # its circle describes an object, which accounts for all the cells within it
        ("is_object", np.bool_),  # it is an object of its own, unless a blob contains it
        ("may_be_stain", np.bool_),
        ("track", np.int64),  # the row of the prediction that it matches, or -1
    ],
    align=True,
)


class RimCriteria(NamedTuple):
    """What a frame's circles and blobs are judged by."""

    threshold: float  # the contrast above which a cell is foreground
    deepest_shadow: float  # a shadow's contrast lies between the threshold and this
    part_px: float  # the part's diameter, or 0 while that is not known
    min_object_px: float
    by_model: bool  # the part model gives the part's size at each place
    is_circle: bool  # a good part is a circle, so whatever sticks out of its rim is something else
    knows_scene: bool  # the background is more than an estimate from this one picture


class RoundAreas(NamedTuple):
    """Circles in cells. Both include the tracked objects that the detector has missed in this frame."""

    discs: np.ndarray  # all that are explained by a round object
    parts: np.ndarray  # those of the part's size


class OuterRims(NamedTuple):
    """The outer rim of each round detection, and what kind of thing it is."""

    found: Detections
    cells: np.ndarray  # as `Grid.circles_in_cells` gives them
    kinds: np.ndarray  # of _KIND

    @classmethod
    def read(
        cls,
        found: Detections,
        grid: Grid,
        planes: Difference,
        criteria: RimCriteria,
        model: np.ndarray,
        predictions: np.ndarray,
    ) -> "OuterRims":
        """Classify the rims. `model` is the part's MODEL, and `predictions` are the tracker's PREDICTIONs."""
        count = len(found)
        cells, kinds = np.empty((count, 5)), np.empty(count, _KIND)
        expected_x = np.empty(len(predictions) + LANES)
        _classify(found.rows, grid.cell_px, planes, criteria, model, (predictions, expected_x), cells, kinds)
        return cls(found, cells, kinds)

    def areas(self, predictions: np.ndarray, grid: Grid) -> RoundAreas:
        """Return the areas that round objects account for. `predictions` are those that `read` was given."""
        room = len(self.cells) + len(predictions)
        discs, parts = np.empty((room, 5)), np.empty((room, 5))
        is_matched = np.zeros(len(predictions), bool)
        counts = _list_areas(self.cells, self.kinds, predictions, grid.cell_px, is_matched, discs, parts)
        return RoundAreas(discs[: counts[0]], parts[: counts[1]])

    @property
    def is_part_disc(self) -> np.ndarray:
        return np.asarray(self.kinds["is_disc"] & self.kinds["has_size"])

    def circle(self, number: int) -> Circle:
        return self.found.rims[number][0]

    def part_contrast(self, planes: Difference) -> float | None:
        """Return the median contrast of the whole parts that have background beside them, if there are any."""
        cells = self.cells[self.kinds["has_size"] & (self.found.rows["rim_scores"][:, 0] >= WHOLE_SCORE)]
        sides = np.empty((len(cells), 2))
        _read_sides(planes, cells, sides)
        contrasts = sorted(inside for inside, beside in sides.tolist() if inside > max(MIN_CONTRAST, 2 * beside))
        return contrasts[len(contrasts) // 2] if contrasts else None


def typical_diameter_px(found: Detections, least_px: float = 0.0, greatest_px: float = math.inf) -> float | None:
    """Return the median diameter of the whole circles in a range, weighted by area so that crumbs count little."""
    rims = (own[0] for own in found.rims)
    radii = sorted(rim.radius for rim in rims if rim.score >= WHOLE_SCORE and least_px <= 2 * rim.radius <= greatest_px)
    areas = list(accumulate(radius**2 for radius in radii))
    return 2 * radii[bisect_left(areas, areas[-1] / 2)] if radii else None


@inline
def has_size(radius: float, part_px: float | None) -> bool:
    return part_px is not None and abs(2 * radius - part_px) <= SIZE_TOLERANCE * part_px


def is_convincing(rim: Circle, part_px: float | None) -> bool:
    """Return whether a rim is whole or has the part's size. A short arc of another size may be a rounded corner."""
    return rim.score >= WHOLE_SCORE or has_size(rim.radius, part_px)


@inline
def seen_cells(row: Record) -> Vector:
    """Return a mask of the cells of a ring that lie on arcs which were seen."""
    return full(row.seen, uint64, RING_CELLS) >> RING_STEP * ramp(uint64, RING_CELLS) & 1 != 0


@step
def _contrast_inside(planes: Difference, circle: np.ndarray) -> Vector:
    """Return the contrast just inside a rim. Cells that were erased as the belt's pattern get the others' median."""
    inside = ring_of(planes.contrast, circle, INSIDE_CELLS)
    if planes.erased.size:
        unknown = ring_of(planes.erased, circle, INSIDE_CELLS) > 0
        middle = value_at_rank(where(unknown, 0, inside), (count_bits(bits(unknown)) + RING_CELLS - 1) // 2)
        inside = where(unknown, middle, inside)
    return inside


@inline
def _share_exceeds(inside: Vector, level: float, share: float) -> bool:
    """Return whether at least this share of a ring exceeds a level."""
    return count_bits(bits(inside > level)) >= share * RING_CELLS


@kernel
def _classify(
    rows: np.ndarray,
    cell_px: int,
    planes: Difference,
    criteria: RimCriteria,
    models: np.ndarray,
    tracks: tuple[np.ndarray, np.ndarray],
    cells: np.ndarray,
    kinds: np.ndarray,
) -> None:
    """Fill the arrays of OuterRims. `tracks` are the predictions, and scratch space for their x.

    A round window is no disc, as there is background inside its rim. Nor is the arc of a fragment, whose circle takes
    in empty belt and whatever lies there. A whole rim of the part's size is a disc, even if it has the belt's tone.
    """
    model = models[0]
    predictions, expected_x = tracks
    for n in range(len(expected_x)):
        is_expected = n < predictions.size and _is_confirmed_round(predictions[n])
        expected_x[n] = predictions[n].centre.real if is_expected else np.inf
    for n in range(rows.size):
        row, kind, circle = rows[n], kinds[n], cells[n]
        set_circle(cells, n, row.centre, row.radius, row.oval, cell_px)
        inside = _contrast_inside(planes, circle)
        is_whole = row.rim_scores[0] >= WHOLE_SCORE
        is_like_rough_part = criteria.by_model and fits_model(model, row.centre, row.radius, row.oval)
        part_px = 2 * radius_at(model, row.centre) if criteria.by_model else criteria.part_px
        kind.has_size = is_like_rough_part or has_size(row.radius, part_px)
        is_oval = length(row.oval) > CIRCLE_OVALITY * row.radius
        is_no_circle = is_oval or row.sigma > RAGGED_SHARE * row.radius
        kind.is_rough = is_like_rough_part or (kind.has_size and (is_no_circle or not criteria.is_circle))
        kind.track = _track_of(row, predictions, expected_x)
        is_tracked_part = kind.has_size and kind.track >= 0
        kind.is_part = is_tracked_part or (is_like_rough_part and _share_exceeds(inside, criteria.threshold, 0.5))
        # Among circular parts, an oval of any size may have been fitted to one end of a fragment.
        may_fit_badly = is_no_circle if kind.has_size else is_oval and criteria.is_circle
        if is_like_rough_part or is_tracked_part:
            kind.is_disc = True
        elif may_fit_badly and _is_better_as_blob(row, circle, planes, criteria.threshold):
            kind.is_disc = False
        elif kind.has_size:
            kind.is_disc = is_whole or is_no_circle or _share_exceeds(inside, criteria.threshold, 0.8)
        else:
            kind.is_disc = is_whole and _share_exceeds(inside, criteria.threshold, 0.25)
        kind.is_object = is_whole or kind.has_size or kind.track >= 0  # however faint it is
        kind.may_be_stain = is_whole and criteria.part_px > 0 and not kind.has_size and _is_dim(planes, circle)
        is_machinery = criteria.knows_scene and not kind.has_size and _is_known_edge(planes, circle, criteria)
        is_blank = not (is_tracked_part or _share_exceeds(inside, criteria.threshold / 2, 0.25))
        if is_blank and (_is_lined_by_marks(planes, circle) or is_machinery):
            kind.is_disc = kind.is_object = False
    for n in range(rows.size):
        if kinds[n].is_object and 2 * rows[n].radius < criteria.min_object_px:
            kinds[n].is_object = _is_marking(rows, kinds, rows[n])


@inline
def _is_better_as_blob(row: Record, circle: np.ndarray, planes: Difference, threshold: float) -> bool:
    """Return whether a blob describes an object better than its ellipse: unless that is clean, or the object faint."""
    is_clean = row.rim_scores[0] >= CLEAN_SHARE and row.sigma < 2 * RAGGED_SHARE * row.radius
    face = ring_of(planes.contrast, circle, -0.3 * circle[2])
    return not is_clean and _share_exceeds(face, 2 * threshold, CLEAN_SHARE)


@inline
def _is_confirmed_round(prediction: Record) -> bool:
    return prediction.is_round & prediction.confirmed


@kernel
def _list_areas(
    cells: np.ndarray,
    kinds: np.ndarray,
    predictions: np.ndarray,
    cell_px: int,
    is_matched: np.ndarray,
    discs: np.ndarray,
    parts: np.ndarray,
) -> tuple[int, int]:
    """Fill the arrays of RoundAreas, and return their lengths. `is_matched` starts as all false."""
    disc_count = part_count = 0
    for n in range(kinds.size):
        if kinds[n].track >= 0:
            is_matched[kinds[n].track] = True
        for k in range(cells.shape[1]):
            discs[disc_count, k] = parts[part_count, k] = cells[n, k]
        disc_count += kinds[n].is_disc
        part_count += kinds[n].is_disc & kinds[n].has_size
    for n in range(predictions.size):
        missed = predictions[n]
        if _is_confirmed_round(missed) and not is_matched[n]:
            set_circle(discs, disc_count, missed.centre, missed.radius, missed.oval, cell_px)
            set_circle(parts, part_count, missed.centre, missed.radius, missed.oval, cell_px)
            disc_count += 1
            part_count += 1
    return disc_count, part_count


@inline
def _track_of(row: Record, predictions: np.ndarray, expected_x: np.ndarray) -> int:
    """Return the first prediction with about the place and the size of a detection, or -1."""
    for start in range(0, predictions.size, LANES):
        near = bits(abs(load(expected_x, start, LANES) - row.centre.real) < 0.5 * row.radius)
        while near:
            n = start + first_bit(near)
            near &= near - uint64(1)
            reach = 0.5 * min(row.radius, predictions[n].radius)
            if length(row.centre - predictions[n].centre) < reach and abs(row.radius - predictions[n].radius) < reach:
                return n
    return -1


@inline
def _is_known_edge(planes: Difference, circle: np.ndarray, criteria: RimCriteria) -> bool:
    """Return whether the background itself has an edge along most of the rim, as round a lamp or a nest."""
    widths = ring_of(planes.high[0], circle, 0.0) - ring_of(planes.low[0], circle, 0.0)
    return _share_exceeds(widths, criteria.threshold, MOST_OF_A_RIM)


@inline
def _is_lined_by_marks(planes: Difference, circle: np.ndarray) -> bool:
    """Return whether the belt's marks run along most of the rim, as they do round a gap in a mesh."""
    return planes.erased.size > 0 and _share_exceeds(ring_of(planes.erased, circle, 1.0), 0.0, MOST_OF_A_RIM)


@inline
def _is_dim(planes: Difference, circle: np.ndarray) -> bool:
    """Return whether the box round a circle has so little contrast that it may be only light."""
    rows, columns = planes.contrast.shape
    reach = circle[2] + length(complex(circle[3], circle[4]))
    left = min(max(int(circle[0] - reach + 0.5), 0), columns - 1)
    top = min(max(int(circle[1] - reach + 0.5), 0), rows - 1)
    right, bottom = min(int(circle[0] + reach + 1.5), columns), min(int(circle[1] + reach + 1.5), rows)
    return may_be_light(planes, peak_in(planes.contrast, left, top, right - left, bottom - top), left, top)


@inline
def may_be_light(planes: Difference, contrast: int, column: int, row: int) -> bool:
    """Return whether a contrast is within the belt's own level, as that of shading is. Most objects exceed it."""
    return contrast <= planes.high[0, row, column]


@inline
def _is_marking(rows: np.ndarray, kinds: np.ndarray, row: Record) -> bool:
    """Return whether a small circle lies inside a part. If so it is kept, as a marking."""
    for n in range(rows.size):
        if kinds[n].is_disc and kinds[n].has_size and length(rows[n].centre - row.centre) + row.radius < rows[n].radius:
            return True
    return False


@kernel
def _read_sides(planes: Difference, cells: np.ndarray, sides: np.ndarray) -> None:
    """For each rim, fill in the upper quartile of the contrast inside it, and the lowest eighth of that outside."""
    for n in range(len(cells)):
        sides[n, 0] = value_at_rank(_contrast_inside(planes, cells[n]), int64(RING_CELLS * 3 // 4))
        sides[n, 1] = value_at_rank(ring_of(planes.contrast, cells[n], OUTSIDE_CELLS), int64(RING_CELLS // 8))
