"""Learns an outline from one picture, and finds its position and angle in images.

What is learned is edge points with their normals, and the outline's symmetry. Every threshold is a ratio of levels, so
an image may have another gain or bit depth than the picture.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np

from lastream.analysis.recognition.outline_fit import (
    Edges,
    Gradient,
    OutlinePose,
    Sweep,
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
_TABLE_ENTRIES = 64
_LEAST_POINTS = 20
_LEAST_RUN = 3  # unmatched points in a row that make a difference; fewer are noise
_SWEPT_POINTS = 160
_EDGES_NEAR, _PEAKS_NEAR = 600, 12  # these bound the work on one part
_EDGES_A_TILE, _PEAKS_A_TILE = 20_000, 300  # and these on one tile of a whole image
_CONVINCING = 0.85  # a peak with this share of the R-table on edges is verified at once, before the weaker ones
_LEAST_CONTRAST = 0.5  # of the taught contrast; anything fainter is a pattern or a shadow
_LEAST_STEEPNESS = 0.3  # of the taught steepness, for an edge to vote
_LEAST_HOLD = 2.0  # this many matched points must face each way, or the outline could slide
_NEAR_MISS = 0.8  # a turn with this share of the lead that it needs is scored again once it is refined
_LEAST_HOLE = 4  # samples, each of 4 px^2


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
        self._solid = _solid_positions(part, gradient) - centre if holes else np.empty(0)
        self._shrink, self._cell, self._min_share = part.shrink, max(part.radius / 12, 2), min_share
        self._tolerance = tolerance_px / part.shrink if tolerance_px else 1.0
        self._brighter = math.copysign(1, part.contrast)
        self._contrast = _sides(gradient, traced, self._brighter)[1]
        self._steepness = _steepness(gradient, traced)
        self.radius_px = part.radius * part.shrink
        self.symmetry = _symmetry_of(self._outline, self._loops, gradient, centre, self._tolerance)
        self._sweep = Sweep(self._outline.thinned(_SWEPT_POINTS), part.radius)
        lead = self._sweep.lead(self._sweep.scores(gradient, OutlinePose(centre, 1)), self.symmetry or 1)
        self._least_lead = min(0.5 * lead, 0.04 * _SWEPT_POINTS)

    def find(self, image: np.ndarray) -> list[OutlineMatch]:
        """Every match in the image that shows at least `min_share` of the outline, the best first."""
        check_image(image)
        crops = grey_tiles(image, self._shrink, 2 * self.radius_px + 12 * self._shrink)
        found = [match for crop in crops for match in self._search(crop, _EDGES_A_TILE, _PEAKS_A_TILE, 0)]
        kept: list[OutlineMatch] = []
        for match in sorted(found, key=lambda match: -match.share):
            if not any(self._is_same_part(match, other) for other in kept):
                kept.append(match)
        return kept

    def find_near(self, image: np.ndarray, x: float, y: float, reach_px: float) -> Iterator[OutlineMatch]:
        """Matches that lie within reach of a position, the likeliest first. Each is worked out when asked for."""
        return self._search(grey_crop_around(image, self._shrink, x, y, reach_px), _EDGES_NEAR, _PEAKS_NEAR, 0.5)

    def _search(self, crop: Crop, most_edges: int, most_peaks: int, peak_share: float) -> Iterator[OutlineMatch]:
        """Peaks with less than `peak_share` of the highest one's votes are skipped."""
        gradient = gradient_of(crop.pixels)
        edges = edges_of(gradient, _LEAST_STEEPNESS * self._steepness)
        voters = edges.balanced(most_edges)
        # An entry in view gets a vote from about each pixel of edge that passes through its cell.
        least_votes = (
            0.5 * self._min_share * len(self._table.positions) * len(voters.positions) / max(len(edges.positions), 1)
        )
        votes = accumulate(self._table, voters, crop.pixels.shape, self._cell)
        partial = []
        for peak in peaks(votes, self._cell, most_peaks):
            least_votes = max(least_votes, peak_share * peak.votes)
            if peak.votes < least_votes:
                break
            pose = refine(gradient, self._table, OutlinePose(peak.position, peak.turn), (8, 4, 2))
            share = (np.abs(offsets_to_edges(gradient, pose.of(self._table))) <= self._tolerance + 0.5).mean()
            if share < _CONVINCING:
                partial.append((share, pose))
            elif match := self._verify(crop, gradient, pose, False):
                yield match
        for share, pose in sorted(partial, key=lambda each: -each[0]):
            if share >= 0.6 * self._min_share and (match := self._verify(crop, gradient, pose, True)):
                yield match

    def _verify(self, crop: Crop, gradient: Gradient, pose: OutlinePose, is_partial: bool) -> OutlineMatch | None:
        if is_partial:
            pose = best_shift(gradient, self._table, refine(gradient, self._table, pose, (3, 1.2)))
        pose = refine(gradient, self._table, pose, (2, 1.2))
        has_angle = False
        if self.symmetry:
            scores = self._sweep.scores(gradient, pose)
            lead = self._sweep.lead(scores, self.symmetry)
            if scores.max() > scores[0] + min(1, self._least_lead / 2):
                pose = refine(gradient, self._outline, self._sweep.turned(pose, int(scores.argmax())), (3, 2, 1))
                if _NEAR_MISS * self._least_lead <= lead < self._least_lead:  # its best turn may lie between two steps
                    lead = self._sweep.lead(self._sweep.scores(gradient, pose), self.symmetry)
            has_angle = lead >= self._least_lead
        pose = refine(gradient, self._outline, pose, (1.5, 0.6))
        if is_partial:  # a cover's edge may run close beside the outline
            pose = refine(gradient, self._outline, pose, (0.6, 0.4, 0.3, 0.3))
        posed = pose.of(self._outline)
        matched = np.abs(offsets_to_edges(gradient, posed)) <= self._tolerance
        hold = (matched.sum() - abs((posed.normals[matched] ** 2).sum())) / 2  # the least eigenvalue of sum(n n')
        if matched.mean() < self._min_share or hold < _LEAST_HOLD:
            return None
        background, contrast = _sides(gradient, Edges(posed.positions[matched], posed.normals[matched]), self._brighter)
        if contrast < _LEAST_CONTRAST * self._contrast:
            return None
        complete = not _has_gap(matched, self._loops) and not self._has_extra_hole(gradient, pose, background)
        centre = crop.to_image(pose.position)
        angle = math.degrees(np.angle(pose.turn)) % (360 / self.symmetry) if has_angle else None
        borders = [as_points(crop.to_image(posed.positions[loop])) for loop in self._loops]
        return OutlineMatch(float(centre.real), float(centre.imag), angle, float(matched.mean()), complete, borders)

    def _has_extra_hole(self, gradient: Gradient, pose: OutlinePose, background: float) -> bool:
        if not len(self._solid):
            return False
        inside = self._brighter * (
            sample(gradient.smooth, (pose.position + pose.turn * self._solid)[None]) - background
        )
        return int((inside < 0.25 * inside.mean()).sum()) >= _LEAST_HOLE

    def _is_same_part(self, match: OutlineMatch, better: OutlineMatch) -> bool:
        """Whether two matches share much of their outline. Near centres would not tell, as rods may cross."""
        if math.hypot(match.x - better.x, match.y - better.y) > self.radius_px:
            return False
        ours, theirs = (as_positions(np.concatenate(each.borders)) for each in (match, better))
        return bool((np.abs(ours[::4, None] - theirs).min(axis=1) < 2 * self._shrink).mean() > 0.35)


def _trace(part: Prototype, gradient: Gradient, holes: bool) -> tuple[Edges, list[slice]]:
    """Points on the sub-pixel edge, and which of them make each closed border."""
    loops = [_snapped(gradient, _evenly(border)) for border in (part.borders if holes else part.borders[:1])]
    if len(loops[0].positions) < _LEAST_POINTS:
        raise InputError("the part in the picture has too little sharp outline. Take a larger or sharper picture")
    loops = [loop for loop in loops if len(loop.positions) >= _LEAST_RUN]
    positions, normals = (np.concatenate(each) for each in zip(*loops, strict=True))
    ends = np.cumsum([0, *(len(loop.positions) for loop in loops)])
    return Edges(positions, normals), [slice(*ends[index : index + 2]) for index in range(len(loops))]


def _evenly(border: np.ndarray) -> np.ndarray:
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
        positions, normals = positions[kept] + normals[kept] * offsets[kept], normals[kept]
    return Edges(positions, normals)


def _r_table(outline: Edges) -> Edges:
    """The points that vote. Rare directions get more of them, so that a bolt's long sides do not outvote its ends."""
    alike = ((outline.normals[:, None] * outline.normals.conj()).real > 0.97).sum(axis=1)
    along = np.cumsum(alike**-0.5)
    kept = np.unique(np.searchsorted(along, np.linspace(0, along[-1], _TABLE_ENTRIES, endpoint=False)))
    return Edges(outline.positions[kept], outline.normals[kept])


def _solid_positions(part: Prototype, gradient: Gradient) -> np.ndarray:
    """Positions well inside the material and unlike the background, at which to look for an extra hole."""
    solid = cv2.erode(part.material, np.ones((3, 3), np.uint8), iterations=2) > 0
    unlike = ((gradient.smooth - part.background) / part.contrast > 0.6).astype(np.uint8)
    solid &= cv2.erode(unlike, np.ones((3, 3), np.uint8)) > 0
    return 2 * positions_of(solid[::2, ::2])


def _sides(gradient: Gradient, outline: Edges, brighter: float) -> tuple[float, float]:
    """The background's level beside the outline, and the part's contrast as a ratio that gain does not change."""
    levels = sample(gradient.smooth, outline.positions + np.array([[-2.5], [2.5]]) * brighter * outline.normals)
    background, part = quick_quantile(levels.T).tolist()
    return background, brighter * (part - background) / max(part + background, 1e-6)


def _steepness(gradient: Gradient, outline: Edges) -> float:
    positions = outline.positions[None]
    return float(
        np.median(np.abs(vectors_at(gradient, positions)) / np.maximum(sample(gradient.smooth, positions), 1e-6))
    )


def _has_gap(matched: np.ndarray, loops: list[slice]) -> bool:
    """Whether any closed border has a run of unmatched points."""
    for loop in loops:
        missing = ~matched[loop]
        if (np.convolve(np.concatenate([missing, missing[:_LEAST_RUN]]), np.ones(_LEAST_RUN)) >= _LEAST_RUN).any():
            return True
    return False


def _symmetry_of(outline: Edges, loops: list[slice], gradient: Gradient, centre: complex, tolerance_px: float) -> int:
    """How many times in a full turn the outline looks the same; 0 for a circle."""

    def repeats(angle: float) -> bool:
        pose = refine(gradient, outline, OutlinePose(centre, np.exp(1j * angle)), (2, 1))
        has_slid = abs(np.angle(pose.turn * np.exp(-1j * angle))) > 0.02
        pose = OutlinePose(pose.position, np.exp(1j * angle)) if has_slid else pose
        return not _has_gap(np.abs(offsets_to_edges(gradient, pose.of(outline))) <= tolerance_px, loops)

    if all(map(repeats, (0.3, 1.0, 1.7, 2.4))):
        return 0
    orders = range(_MAX_SYMMETRY, 1, -1)
    return next((n for n in orders if all(repeats(2 * np.pi * k / n) for k in range(1, n))), 1)


def _centroid(polygon: np.ndarray) -> complex:
    moments = cv2.moments(as_points(polygon).astype(np.float32))
    return complex(moments["m10"], moments["m01"]) / moments["m00"]
