"""Recognises a part from local templates and the distances between them, although some of it is hidden.

The templates are small patches at the part's corners and marks. They are matched to an image's corners at every turn
(rotation), and matches that lie as the templates did are verified against the whole part. Every threshold is a ratio of
levels, so an image may have another gain or bit depth than the picture. Positions and turns are complex numbers.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from lastream.analysis.recognition.duplicates import without_duplicates
from lastream.analysis.recognition.prototype import prototype_of
from lastream.imaging.crop import Crop, grey_crop_around, grey_tiles
from lastream.imaging.planes import check_image
from lastream.imaging.sampling import as_points, as_positions, polar_grid, quick_median, quick_quantile, sample
from lastream.imaging.template import best_match
from lastream.values.errors import InputError

TURNS = 24  # the rotations at which a template is tried
_RINGS = np.array([0.3, 0.55, 0.8, 1.0])  # a patch is sampled at these shares of its radius
_BLOCK_PX = 5  # the side over which the structure tensor is summed
_MIN_EIGENVALUE_RATIO = 0.08  # of the structure tensor; a patch on a plain edge could slide
_MAX_TEMPLATES, _MIN_TEMPLATES = 10, 3
_MIN_ROUGH_SCORE, _MIN_SCORE = 0.7, 0.85  # normalised correlations: at a corner's whole pixel, and when verified
_ROUGH_SLACK_PX, _SLACK_PX = 3.5, 1.5  # by how much a distance may be off, at the same two stages
_SEARCH_PX = 3  # how far from its expected position a template is sought
_MIN_DIFFERENCE = 0.25  # a pixel is unlike the picture if it is off by this share of the part's contrast
_MIN_FAINT_DIFFERENCE = 0.06  # a patch of the plain face needs only this share
_MIN_FAINT_OVER_GRAIN = 5.0  # if that is also so many times the face's median difference
_MIN_PLAIN_SAMPLES = 30
_MIN_COVER_PX2 = 8  # with this area unlike the picture, a part is not complete


class _Limits(NamedTuple):
    """The most that one search tries."""

    corners: int
    occurrences: int  # of any template at any corner
    constellations: int


_LIMITS_NEAR = _Limits(corners=40, occurrences=120, constellations=3)  # round one part
_LIMITS_IN_TILE = _Limits(corners=600, occurrences=1500, constellations=200)  # of a whole image


@dataclass(frozen=True, slots=True)
class LandmarkMatch:
    x: float  # of the centroid of all that the outer border encloses
    y: float
    angle_deg: float  # from the picture, +x towards +y; of a symmetric part, any of those that look alike
    found: int  # templates, all at the taught distances from each other
    visible: float  # the share of the part that looks as in the picture
    complete: bool  # every template was found, and nothing covers the part between them
    boxes: list[np.ndarray] = field(compare=False, repr=False)  # the corners of each template found, (4, 2)


class _Constellation(NamedTuple):
    """Occurrences of templates that lie as they did in the picture."""

    templates: np.ndarray  # their numbers
    positions: np.ndarray


class TaughtLandmarks:
    """Finds a part by its corners and marks, at any rotation. Raises InputError if the picture cannot be used.

    Args:
        picture: One part on a plain background, at the scale at which it will be sought.
        min_share: The share of the templates that must be found; never fewer than three.

    >>> bracket = np.zeros((100, 100), np.uint8)
    >>> bracket[20:80, 20:40] = bracket[60:80, 20:70] = 200
    >>> (match,) = TaughtLandmarks(bracket).find(np.rot90(bracket))
    >>> round(match.angle_deg), match.complete
    (270, True)
    """

    def __init__(self, picture: np.ndarray, *, min_share: float = 0.4) -> None:
        if not 0 < min_share <= 1:
            raise InputError(f"min_share must be above 0 and at most 1, not {min_share}")
        part = prototype_of(picture)
        self._shrink = part.shrink
        self.radius_px = part.radius * part.shrink
        self._half_side = int(np.clip(part.radius / 6, 5, 9))  # of a template
        smooth = _smoothed(part.grey)
        body = cv2.dilate(part.material, np.ones((3, 3), np.uint8), iterations=2)
        positions = _corners(smooth, 10 * _MAX_TEMPLATES, 1.2 * self._half_side, body)
        positions = _far_apart(positions[_is_true_corner(smooth, positions, 0.015 * abs(part.contrast))])
        if len(positions) < _MIN_TEMPLATES:
            raise InputError(
                f"the part in the picture has {len(positions)} corners or marks, but {_MIN_TEMPLATES} are needed. "
                "A plain or round part is better found by its outline"
            )
        self.templates = len(positions)
        self.needed = max(_MIN_TEMPLATES, math.ceil(min_share * len(positions)))
        self._positions = positions - part.centre
        self._turned_templates = at_every_turn(rings_at(smooth, positions, self._half_side))
        self._patches = [sample(smooth, position + _square(self._half_side)) for position in positions]
        self._search_grid = _square(self._half_side + _SEARCH_PX)

        # The whole part is sampled on a grid, to see whether anything covers it between the templates.
        self._grid = _square(int(part.radius / 2) + 6) * 2  # every other pixel
        self._body = sample(body.astype(np.float32), part.centre + self._grid) > 0.5
        near, far = (cv2.dilate(self._body.astype(np.uint8), np.ones((side, side), np.uint8)) for side in (5, 7))
        self._beside = far > near  # a band round the part
        grey = sample(smooth, part.centre + self._grid)
        self._levels = (grey - part.background)[self._body] / part.contrast  # the belt is 0, and the part 1
        local_range = cv2.morphologyEx(grey / abs(part.contrast), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        self._plain = (local_range < _MIN_DIFFERENCE / 2)[self._body] & (self._levels > 0.5)  # the unmarked face
        self._plane_terms = np.column_stack([np.ones(len(self._levels)), as_points(self._grid[self._body])])
        self._polarity = math.copysign(1, part.contrast)  # 1 for a part that is brighter than the belt, or -1

    def find(self, image: np.ndarray) -> list[LandmarkMatch]:
        """Every match in the image, where enough templates lie at the taught distances, the best first."""
        check_image(image)
        crops = grey_tiles(image, self._shrink, 2 * self.radius_px + 24 * self._shrink)
        found = [match for crop in crops for match in self._search(crop, _LIMITS_IN_TILE)]
        found.sort(key=lambda match: (-match.found, -match.visible))
        return without_duplicates(found, self._is_same_part)

    def find_near(self, image: np.ndarray, x: float, y: float, reach_px: float) -> Iterator[LandmarkMatch]:
        """Matches that lie within reach of a position, the likeliest first. Each is worked out when asked for."""
        return self._search(grey_crop_around(image, self._shrink, x, y, reach_px), _LIMITS_NEAR)

    def _is_same_part(self, match: LandmarkMatch, better: LandmarkMatch) -> bool:
        """Whether two matches have nearly the same centre, or share two landmarks."""
        ours, theirs = (as_positions(np.mean(each.boxes, axis=1)) for each in (match, better))
        shared = (np.abs(ours[:, None] - theirs) < _SEARCH_PX * self._shrink).sum()
        return bool(shared >= 2) or math.hypot(match.x - better.x, match.y - better.y) < self.radius_px / 3

    def _search(self, crop: Crop, limits: _Limits) -> Iterator[LandmarkMatch]:
        smooth = _smoothed(crop.pixels)
        positions = _corners(smooth, limits.corners, 3)
        if len(positions) < self.needed:
            return
        scores = correlations(rings_at(smooth, positions, self._half_side), self._turned_templates)
        groups = _constellations(
            scores, positions, self._positions, _MIN_ROUGH_SCORE, _ROUGH_SLACK_PX, limits.occurrences
        )
        for group in groups[: limits.constellations]:
            taught = self._positions[group.templates]
            kept = consistent(group.positions, taught, _ROUGH_SLACK_PX)
            centre, turn = rigid_fit(taught[kept], group.positions[kept])
            if match := self._verify(crop, smooth, centre, turn):
                yield match

    def _verify(self, crop: Crop, smooth: np.ndarray, centre: complex, turn: complex) -> LandmarkMatch | None:
        """Seek each template near where this pose puts it, then compare the whole part with its picture."""
        numbers: list[int] = []
        seen = []
        for number, (position, patch) in enumerate(zip(self._positions, self._patches, strict=True)):
            untried = self.templates - number
            if len(numbers) + untried < self.needed:
                return None
            best = best_match(sample(smooth, centre + turn * (position + self._search_grid)), patch)
            offset = complex(best.x, best.y) - (self._half_side + _SEARCH_PX) * (1 + 1j)
            if best.score >= _MIN_SCORE and max(abs(offset.real), abs(offset.imag)) < _SEARCH_PX:
                numbers.append(number)
                seen.append(centre + turn * (position + offset))
        taught = self._positions[numbers]
        positions = np.array(seen, complex)
        kept = consistent(positions, taught, _SLACK_PX)
        count = int(kept.sum())
        if count < self.needed:
            return None
        centre, turn = rigid_fit(taught[kept], positions[kept])
        differs, has_neighbour = self._differences(smooth, centre, turn)
        visible = 1 - float(differs.sum() / self._body.sum())
        if self._may_be_coincidence(count, visible, has_neighbour):
            return None
        covered_px2 = 4 * int(differs.sum())  # each sample stands for 2 by 2 pixels
        complete = count == self.templates and covered_px2 < _MIN_COVER_PX2
        corners = turn * self._half_side * np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])
        boxes = [as_points(crop.to_image(position + corners)) for position in positions[kept]]
        centre = crop.to_image(centre)
        angle_deg = math.degrees(np.angle(turn)) % 360
        return LandmarkMatch(centre.real, centre.imag, angle_deg, count, visible, complete, boxes)

    def _may_be_coincidence(self, count: int, visible: float, has_neighbour: bool) -> bool:
        """Whether the templates may agree by chance: little of the part fits, or no cover explains the missing ones."""
        missing_share = 1 - count / self.templates
        is_unexplained = missing_share > 0.35 + 1.5 * (1 - visible) and not has_neighbour
        return is_unexplained or visible < 0.8 * self.needed / self.templates

    def _differences(self, smooth: np.ndarray, centre: complex, turn: complex) -> tuple[np.ndarray, bool]:
        """Which samples of the part are unlike its picture, allowing for gain, and whether anything lies beside it."""
        square = sample(smooth, centre + turn * self._grid)
        levels = square[self._body]
        is_dim = self._levels < min(0.5, float(self._levels.mean()))
        # The gain and the offset from the taught levels to these, by the medians of the dim samples and the rest.
        taught_dim, seen_dim = quick_median(self._levels[is_dim]), quick_median(levels[is_dim])
        taught_rest, seen_rest = quick_median(self._levels[~is_dim]), quick_median(levels[~is_dim])
        gain = (seen_rest - seen_dim) / (taught_rest - taught_dim)
        if gain * self._polarity <= 0:
            return np.ones(len(levels), bool), False
        levels_beside = (square[self._beside] - seen_dim) / gain + taught_dim
        has_neighbour = (np.abs(levels_beside) > _MIN_DIFFERENCE).mean() > 0.05
        differences = (levels - seen_dim) / gain + taught_dim - self._levels
        return (np.abs(differences) > _MIN_DIFFERENCE) | self._faintly_covered(differences), bool(has_neighbour)

    def _faintly_covered(self, differences: np.ndarray) -> np.ndarray:
        """The samples of the plain face that lie in a patch of another shade. A slope of the light is no patch."""
        plain = self._plain
        terms = self._plane_terms
        if np.count_nonzero(plain) < _MIN_PLAIN_SAMPLES:
            return np.zeros(len(differences), bool)
        # Fit a plane to the differences, each time on the samples that fitted best.
        inliers = plain
        for _ in range(3):
            misfits = differences - terms @ np.linalg.lstsq(terms[inliers], differences[inliers])[0]
            inliers = plain & (np.abs(misfits) <= quick_quantile(np.abs(misfits[plain]), 0.6))
        threshold = max(_MIN_FAINT_DIFFERENCE, _MIN_FAINT_OVER_GRAIN * quick_median(np.abs(misfits[plain])))
        square = np.zeros(self._body.shape, np.uint8)
        square[self._body] = plain & (np.abs(misfits) > threshold)
        return np.asarray(cv2.morphologyEx(square, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))[self._body] > 0)


def _corners(smooth: np.ndarray, max_count: int, apart_px: float, mask: np.ndarray | None = None) -> np.ndarray:
    """Shi and Tomasi's corners, the strongest first."""
    corners = cv2.goodFeaturesToTrack(smooth, max_count, 0.015, apart_px, mask=mask, blockSize=_BLOCK_PX)
    return np.empty(0, complex) if corners is None else as_positions(corners[:, 0])


def _is_true_corner(smooth: np.ndarray, positions: np.ndarray, min_slope: float) -> np.ndarray:
    """Whether each position has gradients in two directions, of which the weaker has at least this slope."""
    tensors = cv2.cornerEigenValsAndVecs(smooth, _BLOCK_PX, 3)[positions.imag.astype(int), positions.real.astype(int)]
    return (tensors[:, 1] > _MIN_EIGENVALUE_RATIO * tensors[:, 0]) & (tensors[:, 1] > 4 * min_slope**2)


def rings_at(smooth: np.ndarray, positions: np.ndarray, radius_px: float) -> np.ndarray:
    """Patches indexed by [position, ring, turn], so that turning one is a roll. Each has mean 0 and norm 1."""
    offsets = polar_grid(_RINGS * radius_px, TURNS)
    levels = sample(smooth, positions[:, None] + offsets.ravel())
    levels -= levels.mean(axis=1, keepdims=True)
    levels /= np.maximum(np.linalg.norm(levels, axis=1, keepdims=True), 1e-3)
    return levels.reshape(len(positions), len(_RINGS), TURNS)


def at_every_turn(rings: np.ndarray) -> np.ndarray:
    """Each patch from `rings_at` at each turn, indexed by [position, turn, sample]."""
    return np.stack([np.roll(rings, turn, axis=2) for turn in range(TURNS)], axis=1).reshape(len(rings), TURNS, -1)


def correlations(rings: np.ndarray, turned_templates: np.ndarray) -> np.ndarray:
    """Normalised correlations, indexed by [position, template, turn]."""
    return np.einsum("pk,tak->pta", rings.reshape(len(rings), -1), turned_templates)  # BLAS would start threads


def _constellations(
    scores: np.ndarray, positions: np.ndarray, taught: np.ndarray, min_score: float, slack_px: float, max_count: int
) -> list[_Constellation]:
    """Groups that agree with each other among the `max_count` best occurrences, the largest group first.

    An occurrence is a template that matches at a corner. Two agree if they lie as far apart as their templates did, and
    both match at the turn of the line between them.
    """
    best_scores = scores.max(axis=2)
    count = min(max_count, int((best_scores >= min_score).sum()))
    occurrences = np.argsort(-best_scores, axis=None, kind="stable")[:count]
    corner, template = np.divmod(occurrences, len(taught))

    # The pairs that agree, and the turn at which they do.
    seen_steps = positions[corner] - positions[corner, None]
    taught_steps = taught[template] - taught[template, None]
    is_as_far = np.abs(np.abs(seen_steps) - np.abs(taught_steps)) <= slack_px
    first, second = np.nonzero(is_as_far & (taught_steps != 0) & (seen_steps != 0))
    angles = np.angle(seen_steps[first, second] / taught_steps[first, second])
    turns = np.rint(angles * (TURNS / 2 / np.pi)).astype(int) % TURNS
    first_scores = scores[corner[first], template[first], turns]
    second_scores = scores[corner[second], template[second], turns]
    agree = np.minimum(first_scores, second_scores) >= min_score
    first, second, turns = first[agree], second[agree], turns[agree]

    # For each occurrence and turn, how many others agree with it at that turn or the next on either side.
    support = np.bincount(first * TURNS + turns, minlength=count * TURNS).reshape(-1, TURNS)
    support = support + 0.9 * (np.roll(support, 1, axis=1) + np.roll(support, -1, axis=1))
    found = []
    is_taken = np.zeros(count, bool)
    for seed in np.argsort(-support.max(axis=1), kind="stable"):
        if support[seed].max() < 1.5:
            break
        if not is_taken[seed]:
            is_near_best_turn = (turns - support[seed].argmax() + 1) % TURNS <= 2
            members = np.append(seed, second[(first == seed) & is_near_best_turn])
            is_taken[members] = True
            found.append(_Constellation(template[members], positions[corner[members]]))
    return found


def consistent(positions: np.ndarray, taught: np.ndarray, slack_px: float) -> np.ndarray:
    """Which positions to keep so that all distances are the taught ones. The one most often wrong is dropped first."""
    wrong = np.abs(np.abs(positions - positions[:, None]) - np.abs(taught - taught[:, None])) > slack_px
    kept = np.ones(len(positions), bool)
    while True:
        conflicts = (wrong & kept).sum(axis=1) * kept
        if not conflicts.any():
            return kept
        kept[conflicts.argmax()] = False


def rigid_fit(taught: np.ndarray, positions: np.ndarray) -> tuple[complex, complex]:
    """The shift and the turn that minimise the squares of shift + turn * taught - positions."""
    turn = np.exp(1j * np.angle(np.vdot(taught - taught.mean(), positions - positions.mean())))
    return complex(positions.mean() - turn * taught.mean()), complex(turn)


def _smoothed(grey: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(grey, (7, 7), 1.1)


def _square(half: int) -> np.ndarray:
    """A square grid of offsets x + iy, from -half to half each way."""
    steps = np.arange(-half, half + 1)
    return steps + 1j * steps[:, None]


def _far_apart(positions: np.ndarray) -> np.ndarray:
    """Choose strong corners that lie far apart, so that no one cover hides them all."""
    positions = positions[: 3 * _MAX_TEMPLATES]
    chosen = list(positions[:1])
    while len(chosen) < min(_MAX_TEMPLATES, len(positions)):
        chosen.append(positions[np.abs(positions[:, None] - chosen).min(axis=1).argmax()])
    return np.array(chosen, complex)
