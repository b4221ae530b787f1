"""Learns an outline from one picture, and finds its position and angle in images.

What is learned is edge points with their normals, and the outline's symmetry. Every threshold is a ratio of levels, so
an image may have another gain or bit depth than the picture.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import cv2
import numpy as np

from lastream.analysis.recognition.duplicates import without_duplicates
from lastream.analysis.recognition.outline_fit import (
    Edges,
    Gradient,
    OutlinePose,
    RotationSweep,
    accumulate,
    best_shift,
    edges_of,
    gradient_of,
    offsets_to_edges,
    peaks,
    refine,
    vectors_at,
)
from lastream.analysis.recognition.prototype import Prototype, prototype_of
from lastream.imaging.crop import Crop, grey_crop_around, grey_tiles
from lastream.imaging.planes import check_image
from lastream.imaging.sampling import as_points, as_positions, positions_of, quick_quantile, sample
from lastream.values.errors import InputError

_SPACING_PX = 1.5  # between the points of the outline
_MAX_SYMMETRY = 24
_TABLE_ENTRIES = 64  # in the R-table of the generalised Hough transform
_MIN_POINTS = 20
_MIN_GAP_POINTS = 3  # unmatched points in a row that are a gap in the outline; fewer are noise
_SWEPT_POINTS = 160  # of the outline, that the rotation sweep scores
_MAX_EDGES_NEAR, _MAX_PEAKS_NEAR = 600, 12  # these bound the work on one part
_MAX_EDGES_IN_TILE, _MAX_PEAKS_IN_TILE = 20_000, 300  # and these on one tile of a whole image
_CONVINCING_SHARE = 0.85  # a peak with this share of the R-table on edges is verified at once, before the weaker ones
_MIN_CONTRAST = 0.5  # of the taught contrast; anything fainter is a pattern or a shadow
_MIN_STEEPNESS = 0.3  # of the taught steepness, for an edge to vote
_MIN_CONSTRAINT = 2.0  # this many matched points must face each way, or the outline could slide
_NEAR_MISS_SHARE = 0.8  # a turn with this share of the margin that it needs is scored again once it is refined
_MIN_HOLE_SAMPLES = 4  # samples, each of 4 px^2


@dataclass(frozen=True, slots=True)
class OutlineMatch:
    x: float  # of the centroid of all that the outer border encloses
    y: float
    angle_deg: float | None  # from the picture, +x towards +y, up to 360 / symmetry; None if nothing in view tells it
    share: float  # of the taught outline that was found
    complete: bool  # no piece of it is missing, and the part has no further hole
    borders: list[np.ndarray] = field(compare=False, repr=False)  # the taught ones as they lie here, each (n, 2)


class TaughtOutline:
    """Finds a part by its outline, at any rotation. Raises InputError if the picture cannot be used.

    Args:
        picture: One part on a plain background, at the scale and in the kind of light in which it will be sought.
        min_share: How much of the outline must show for a match.
        tolerance_px: How far an edge may stray. None is 1 for each 64 px of radius, rounded up.
        holes: False heeds the outer border alone.

    >>> picture = np.pad(np.full((31, 61), 200, np.uint8), 20)
    >>> (match,) = TaughtOutline(picture).find(np.rot90(picture))
    >>> round(match.x), round(match.y), round(match.angle_deg), match.complete
    (35, 50, 90, True)
    """

    def __init__(
        self, picture: np.ndarray, *, min_share: float = 0.6, tolerance_px: float | None = None, holes: bool = True
    ) -> None:
        if not 0 < min_share <= 1:
            raise InputError(f"min_share must be above 0 and at most 1, not {min_share}")
        part = prototype_of(picture)
        if tolerance_px is not None and not 0.25 * part.shrink <= tolerance_px <= 4 * part.shrink:
            limits = f"{0.25 * part.shrink:g} to {4 * part.shrink}"
            raise InputError(f"tolerance_px must be {limits} for a part of this size, not {tolerance_px}")
        gradient = gradient_of(part.grey)
        traced, self._loops = _trace(part, gradient, holes)
        centre = _centroid(traced.positions[self._loops[0]])
        self._outline = Edges(traced.positions - centre, traced.normals)
        self._table = _r_table(self._outline)
        self._solid_positions = _solid_positions(part, gradient) - centre if holes else np.empty(0)
        self._shrink = part.shrink
        self._cell_px = max(part.radius / 12, 2)  # of the accumulator
        self._min_share = min_share
        self._tolerance_px = tolerance_px / part.shrink if tolerance_px else 1.0
        self._polarity = math.copysign(1, part.contrast)  # 1 for a part that is brighter than the belt, or -1
        _, self._contrast = _background_and_contrast(gradient, traced, self._polarity)
        self._steepness = _steepness(gradient, traced)
        self.radius_px = part.radius * part.shrink
        self.symmetry = _symmetry_of(self._outline, self._loops, gradient, centre, self._tolerance_px)
        self._sweep = RotationSweep(self._outline.thinned(_SWEPT_POINTS), part.radius)
        # A match has an angle only if its best turn stands out by enough, for which the picture sets the scale.
        margin = self._sweep.margin(self._sweep.scores(gradient, OutlinePose(centre, 1)), self.symmetry or 1)
        self._min_margin = min(0.5 * margin, 0.04 * _SWEPT_POINTS)

    def find(self, image: np.ndarray) -> list[OutlineMatch]:
        """Every match in the image that shows at least `min_share` of the outline, the best first."""
        check_image(image)
        crops = grey_tiles(image, self._shrink, 2 * self.radius_px + 12 * self._shrink)
        found = [match for crop in crops for match in self._search(crop, _MAX_EDGES_IN_TILE, _MAX_PEAKS_IN_TILE, 0)]
        found.sort(key=lambda match: -match.share)
        return without_duplicates(found, self._is_same_part)

    def find_near(self, image: np.ndarray, x: float, y: float, reach_px: float) -> Iterator[OutlineMatch]:
        """Matches that lie within reach of a position, the likeliest first. Each is worked out when asked for."""
        return self._search(
            grey_crop_around(image, self._shrink, x, y, reach_px), _MAX_EDGES_NEAR, _MAX_PEAKS_NEAR, 0.5
        )

    def _search(self, crop: Crop, max_edges: int, max_peaks: int, peak_share: float) -> Iterator[OutlineMatch]:
        """The matches in a crop. Peaks with less than `peak_share` of the highest one's votes are skipped."""
        gradient = gradient_of(crop.pixels)
        edges = edges_of(gradient, _MIN_STEEPNESS * self._steepness)
        voters = edges.balanced(max_edges)
        # An entry in view gets a vote from about each pixel of edge that passes through its cell.
        min_entries = 0.5 * self._min_share * len(self._table.positions)
        min_votes = min_entries * len(voters.positions) / max(len(edges.positions), 1)
        votes = accumulate(self._table, voters, crop.pixels.shape, self._cell_px)
        weak_poses = []
        for peak in peaks(votes, self._cell_px, max_peaks):
            min_votes = max(min_votes, peak_share * peak.votes)
            if peak.votes < min_votes:
                break
            pose = refine(gradient, self._table, OutlinePose(peak.position, peak.turn), (8, 4, 2))
            share = (np.abs(offsets_to_edges(gradient, pose.of(self._table))) <= self._tolerance_px + 0.5).mean()
            if share < _CONVINCING_SHARE:
                weak_poses.append((share, pose))
            elif match := self._verify(crop, gradient, pose, is_partial=False):
                yield match
        for share, pose in sorted(weak_poses, key=lambda each: -each[0]):
            if share < 0.6 * self._min_share:
                break
            if match := self._verify(crop, gradient, pose, is_partial=True):
                yield match

    def _verify(self, crop: Crop, gradient: Gradient, pose: OutlinePose, is_partial: bool) -> OutlineMatch | None:
        """Refine a pose, and return its match if enough of the outline lies on edges of the taught contrast."""
        if is_partial:
            pose = refine(gradient, self._table, pose, (3, 1.2))
            pose = best_shift(gradient, self._table, pose)
        pose = refine(gradient, self._table, pose, (2, 1.2))
        has_angle = False
        if self.symmetry:
            pose, has_angle = self._sweep_rotations(gradient, pose)
        pose = refine(gradient, self._outline, pose, (1.5, 0.6))
        if is_partial:  # a cover's edge may run close beside the outline
            pose = refine(gradient, self._outline, pose, (0.6, 0.4, 0.3, 0.3))
        posed = pose.of(self._outline)
        matched = np.abs(offsets_to_edges(gradient, posed)) <= self._tolerance_px
        # The least eigenvalue of sum(n n') over the matched normals: how well they fix the position every way.
        constraint = (matched.sum() - abs((posed.normals[matched] ** 2).sum())) / 2
        if matched.mean() < self._min_share or constraint < _MIN_CONSTRAINT:
            return None
        matched_edges = Edges(posed.positions[matched], posed.normals[matched])
        background, contrast = _background_and_contrast(gradient, matched_edges, self._polarity)
        if contrast < _MIN_CONTRAST * self._contrast:
            return None
        complete = not _has_gap(matched, self._loops) and not self._has_extra_hole(gradient, pose, background)
        centre = crop.to_image(pose.position)
        angle = math.degrees(np.angle(pose.turn)) % (360 / self.symmetry) if has_angle else None
        borders = [as_points(crop.to_image(posed.positions[loop])) for loop in self._loops]
        return OutlineMatch(float(centre.real), float(centre.imag), angle, float(matched.mean()), complete, borders)

    def _sweep_rotations(self, gradient: Gradient, pose: OutlinePose) -> tuple[OutlinePose, bool]:
        """The pose at its best turn, and whether that beats the others by enough to give an angle."""
        scores = self._sweep.scores(gradient, pose)
        margin = self._sweep.margin(scores, self.symmetry)
        if scores.max() > scores[0] + min(1, self._min_margin / 2):
            pose = refine(gradient, self._outline, self._sweep.turned(pose, int(scores.argmax())), (3, 2, 1))
            if _NEAR_MISS_SHARE * self._min_margin <= margin < self._min_margin:  # the best may lie between two steps
                margin = self._sweep.margin(self._sweep.scores(gradient, pose), self.symmetry)
        return pose, margin >= self._min_margin

    def _has_extra_hole(self, gradient: Gradient, pose: OutlinePose, background: float) -> bool:
        """Whether the background shows where the taught part is solid."""
        if not len(self._solid_positions):
            return False
        levels = sample(gradient.smooth, (pose.position + pose.turn * self._solid_positions)[None])
        inside = self._polarity * (levels - background)
        return int((inside < 0.25 * inside.mean()).sum()) >= _MIN_HOLE_SAMPLES

    def _is_same_part(self, match: OutlineMatch, better: OutlineMatch) -> bool:
        """Whether two matches share much of their outline. Near centres would not tell, as rods may cross."""
        if math.hypot(match.x - better.x, match.y - better.y) > self.radius_px:
            return False
        ours, theirs = (as_positions(np.concatenate(each.borders)) for each in (match, better))
        is_shared = np.abs(ours[::4, None] - theirs).min(axis=1) < 2 * self._shrink
        return bool(is_shared.mean() > 0.35)


def _trace(part: Prototype, gradient: Gradient, holes: bool) -> tuple[Edges, list[slice]]:
    """Points on the sub-pixel edge, and which of them make each closed border."""
    borders = part.borders if holes else part.borders[:1]
    loops = [_snapped(gradient, _resampled(border)) for border in borders]
    if len(loops[0].positions) < _MIN_POINTS:
        raise InputError("the part in the picture has too little sharp outline. Take a larger or sharper picture")
    loops = [loop for loop in loops if len(loop.positions) >= _MIN_GAP_POINTS]
    positions, normals = (np.concatenate(each) for each in zip(*loops, strict=True))
    ends = np.cumsum([0, *(len(loop.positions) for loop in loops)])
    return Edges(positions, normals), [slice(start, end) for start, end in pairwise(ends)]


def _resampled(border: np.ndarray) -> np.ndarray:
    """Resample a closed border at even steps."""
    closed = np.append(border, border[0])
    along = np.append(0, np.cumsum(np.abs(np.diff(closed))))
    return np.interp(np.arange(0, along[-1], _SPACING_PX), along, closed)


def _snapped(gradient: Gradient, positions: np.ndarray) -> Edges:
    """Move each position onto the edge beside it, and drop those that have none."""
    for _ in range(2):
        if not len(positions):
            return Edges(positions, positions)
        normals = np.exp(1j * np.angle(vectors_at(gradient, positions[None])[0]))
        offsets = offsets_to_edges(gradient, Edges(positions, normals))
        kept = np.abs(offsets) < 2.5
        normals = normals[kept]
        positions = positions[kept] + normals * offsets[kept]
    return Edges(positions, normals)


def _r_table(outline: Edges) -> Edges:
    """The R-table's points. Rare directions get more, so that a bolt's long sides do not outvote its ends."""
    same_direction_counts = ((outline.normals[:, None] * outline.normals.conj()).real > 0.97).sum(axis=1)
    along = np.cumsum(same_direction_counts**-0.5)
    kept = np.unique(np.searchsorted(along, np.linspace(0, along[-1], _TABLE_ENTRIES, endpoint=False)))
    return Edges(outline.positions[kept], outline.normals[kept])


def _solid_positions(part: Prototype, gradient: Gradient) -> np.ndarray:
    """Positions well inside the material and unlike the background, at which to look for an extra hole."""
    solid = cv2.erode(part.material, np.ones((3, 3), np.uint8), iterations=2) > 0
    unlike = ((gradient.smooth - part.background) / part.contrast > 0.6).astype(np.uint8)
    solid &= cv2.erode(unlike, np.ones((3, 3), np.uint8)) > 0
    return 2 * positions_of(solid[::2, ::2])


def _background_and_contrast(gradient: Gradient, outline: Edges, polarity: float) -> tuple[float, float]:
    """The background's level beside the outline, and the part's contrast as a ratio that gain does not change."""
    levels = sample(gradient.smooth, outline.positions + np.array([[-2.5], [2.5]]) * polarity * outline.normals)
    background, part = quick_quantile(levels.T).tolist()
    return background, polarity * (part - background) / max(part + background, 1e-6)


def _steepness(gradient: Gradient, outline: Edges) -> float:
    """The median along the outline of the gradient over the level."""
    positions = outline.positions[None]
    levels = np.maximum(sample(gradient.smooth, positions), 1e-6)
    return float(np.median(np.abs(vectors_at(gradient, positions)) / levels))


def _has_gap(matched: np.ndarray, loops: list[slice]) -> bool:
    """Whether any closed border has a run of unmatched points."""
    for loop in loops:
        missing = ~matched[loop]
        wrapped = np.concatenate([missing, missing[:_MIN_GAP_POINTS]])
        if (np.convolve(wrapped, np.ones(_MIN_GAP_POINTS)) >= _MIN_GAP_POINTS).any():
            return True
    return False


def _symmetry_of(outline: Edges, loops: list[slice], gradient: Gradient, centre: complex, tolerance_px: float) -> int:
    """How many times in a full turn the outline looks the same; 0 for a circle."""

    def repeats(angle: float) -> bool:
        pose = refine(gradient, outline, OutlinePose(centre, np.exp(1j * angle)), (2, 1))
        has_slid = abs(np.angle(pose.turn * np.exp(-1j * angle))) > 0.02
        if has_slid:  # to another angle, which is not the one on trial
            pose = OutlinePose(pose.position, np.exp(1j * angle))
        return not _has_gap(np.abs(offsets_to_edges(gradient, pose.of(outline))) <= tolerance_px, loops)

    if all(map(repeats, (0.3, 1.0, 1.7, 2.4))):  # only a circle repeats at such unrelated angles
        return 0
    for order in range(_MAX_SYMMETRY, 1, -1):
        if all(repeats(2 * np.pi * k / order) for k in range(1, order)):
            return order
    return 1


def _centroid(polygon: np.ndarray) -> complex:
    moments = cv2.moments(as_points(polygon).astype(np.float32))
    return complex(moments["m10"], moments["m01"]) / moments["m00"]
