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

from lastream.analysis.recognition.prototype import prototype_of
from lastream.imaging.crop import Crop, grey_crop_around, grey_tiles
from lastream.imaging.planes import check_image
from lastream.imaging.sampling import as_points, as_positions, polar_grid, quick_median, quick_quantile, sample
from lastream.imaging.template import best_match
from lastream.values.errors import InputError

TURNS = 24  # the rotations at which a template is tried
_RINGS = np.array([0.3, 0.55, 0.8, 1.0])  # a patch is sampled at these shares of its radius
_BLOCK_PX = 5  # the side over which the structure tensor is summed
_CORNERED = 0.08  # the least ratio of the structure tensor's eigenvalues; a patch on a plain edge could slide
_MOST_TEMPLATES, _LEAST_TEMPLATES = 10, 3
_ROUGH_SCORE, _SCORE = 0.7, 0.85  # the least normalised correlation: at a corner's whole pixel, and when verified
_ROUGH_SLACK_PX, _SLACK_PX = 3.5, 1.5  # by how much a distance may be off, at the same two stages
_SEARCH_PX = 3  # how far from its expected position a template is sought
# The most corners, occurrences and constellations that are tried: near one part, and in a tile of a whole image.
_LIMITS_NEAR, _LIMITS_A_TILE = (40, 120, 3), (600, 1500, 200)
_DIFFERS = 0.25  # a pixel is unlike the picture if it is off by this share of the part's contrast
_FAINTLY_DIFFERS, _FAINT_SCATTERS = (
    0.06,
    5.0,
)  # a patch of the plain face needs only this share, if it is above the grain
_LEAST_PLAIN_SAMPLES = 30
_LEAST_BLOT_PX2 = 8  # with this area unlike the picture, a part is not complete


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
        self._shrink, self.radius_px = part.shrink, part.radius * part.shrink
        self._half = int(np.clip(part.radius / 6, 5, 9))
        smooth = _smoothed(part.grey)
        body = cv2.dilate(part.material, np.ones((3, 3), np.uint8), iterations=2)
        positions = _corners(smooth, 10 * _MOST_TEMPLATES, 1.2 * self._half, body)
        positions = _spread(positions[_is_cornered(smooth, positions, 0.015 * abs(part.contrast))])
        if len(positions) < _LEAST_TEMPLATES:
            raise InputError(
                f"the part in the picture has {len(positions)} corners or marks, but {_LEAST_TEMPLATES} are needed. "
                "A plain or round part is better found by its outline"
            )
        self.templates = len(positions)
        self.needed = max(_LEAST_TEMPLATES, math.ceil(min_share * len(positions)))
        self._positions = positions - part.centre
        self._turned = at_every_turn(rings_at(smooth, positions, self._half))
        self._patches = [sample(smooth, position + _square(self._half)) for position in positions]
        self._around = _square(self._half + _SEARCH_PX)
        self._grid = _square(int(part.radius / 2) + 6) * 2  # every other pixel
        self._body = sample(body.astype(np.float32), part.centre + self._grid) > 0.5
        near, far = (cv2.dilate(self._body.astype(np.uint8), np.ones((side, side), np.uint8)) for side in (5, 7))
        self._beside = far > near
        self._levels = (sample(smooth, part.centre + self._grid) - part.background)[self._body] / part.contrast
        taught = sample(smooth, part.centre + self._grid) / abs(part.contrast)
        is_level = cv2.morphologyEx(taught, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) < _DIFFERS / 2
        self._plain = is_level[self._body] & (self._levels > 0.5)
        self._slopes = np.column_stack([np.ones(len(self._levels)), as_points(self._grid[self._body])])
        self._brighter = math.copysign(1, part.contrast)

    def find(self, image: np.ndarray) -> list[LandmarkMatch]:
        """Every match in the image, where enough templates lie at the taught distances, the best first."""
        check_image(image)
        crops = grey_tiles(image, self._shrink, 2 * self.radius_px + 24 * self._shrink)
        found = [match for crop in crops for match in self._search(crop, *_LIMITS_A_TILE)]
        kept: list[LandmarkMatch] = []
        for match in sorted(found, key=lambda match: (-match.found, -match.visible)):
            if not any(self._is_same_part(match, other) for other in kept):
                kept.append(match)
        return kept

    def find_near(self, image: np.ndarray, x: float, y: float, reach_px: float) -> Iterator[LandmarkMatch]:
        """Matches that lie within reach of a position, the likeliest first. Each is worked out when asked for."""
        return self._search(grey_crop_around(image, self._shrink, x, y, reach_px), *_LIMITS_NEAR)

    def _is_same_part(self, match: LandmarkMatch, better: LandmarkMatch) -> bool:
        """Whether two matches have nearly the same centre, or share two landmarks."""
        ours, theirs = (as_positions(np.mean(each.boxes, axis=1)) for each in (match, better))
        shared = (np.abs(ours[:, None] - theirs) < _SEARCH_PX * self._shrink).sum()
        return bool(shared >= 2) or math.hypot(match.x - better.x, match.y - better.y) < self.radius_px / 3

    def _search(self, crop: Crop, corners: int, occurrences: int, tries: int) -> Iterator[LandmarkMatch]:
        smooth = _smoothed(crop.pixels)
        positions = _corners(smooth, corners, 3)
        if len(positions) < self.needed:
            return
        scores = correlations(rings_at(smooth, positions, self._half), self._turned)
        groups = _constellations(scores, positions, self._positions, _ROUGH_SCORE, _ROUGH_SLACK_PX, occurrences)
        for group in groups[:tries]:
            taught = self._positions[group.templates]
            kept = consistent(group.positions, taught, _ROUGH_SLACK_PX)
            if match := self._verify(crop, smooth, *rigid_fit(taught[kept], group.positions[kept])):
                yield match

    def _verify(self, crop: Crop, smooth: np.ndarray, centre: complex, turn: complex) -> LandmarkMatch | None:
        """Seek each template near where this pose puts it, then compare the whole part with its picture."""
        numbers: list[int] = []
        seen = []
        for number, (position, patch) in enumerate(zip(self._positions, self._patches, strict=True)):
            if len(numbers) + self.templates - number < self.needed:
                return None
            best = best_match(sample(smooth, centre + turn * (position + self._around)), patch)
            offset = complex(best.x, best.y) - (self._half + _SEARCH_PX) * (1 + 1j)
            if best.score >= _SCORE and max(abs(offset.real), abs(offset.imag)) < _SEARCH_PX:
                numbers.append(number)
                seen.append(centre + turn * (position + offset))
        taught, positions = self._positions[numbers], np.array(seen, complex)
        kept = consistent(positions, taught, _SLACK_PX)
        if (count := int(kept.sum())) < self.needed:
            return None
        centre, turn = rigid_fit(taught[kept], positions[kept])
        differs, is_overlaid = self._differences(smooth, centre, turn)
        visible = 1 - float(differs.sum() / self._body.sum())
        if self._may_be_coincidence(count, visible, is_overlaid):
            return None
        complete = count == self.templates and 4 * int(differs.sum()) < _LEAST_BLOT_PX2
        corners = turn * self._half * np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])
        boxes = [as_points(crop.to_image(position + corners)) for position in positions[kept]]
        centre = crop.to_image(centre)
        return LandmarkMatch(
            centre.real, centre.imag, math.degrees(np.angle(turn)) % 360, count, visible, complete, boxes
        )

    def _may_be_coincidence(self, count: int, visible: float, is_overlaid: bool) -> bool:
        """A few templates can agree by chance. Then little of the part fits, or no cover explains the missing ones."""
        is_unexplained = 1 - count / self.templates > 0.35 + 1.5 * (1 - visible) and not is_overlaid
        return is_unexplained or visible < 0.8 * self.needed / self.templates

    def _differences(self, smooth: np.ndarray, centre: complex, turn: complex) -> tuple[np.ndarray, bool]:
        """Which samples of the part are unlike its picture, allowing for gain, and whether anything lies beside it."""
        square = sample(smooth, centre + turn * self._grid)
        levels = square[self._body]
        is_dim = self._levels < min(0.5, float(self._levels.mean()))
        (x0, y0), (x1, y1) = (
            (quick_median(self._levels[side]), quick_median(levels[side])) for side in (is_dim, ~is_dim)
        )
        gain = (y1 - y0) / (x1 - x0)
        if gain * self._brighter <= 0:
            return np.ones(len(levels), bool), False
        is_overlaid = (np.abs((square[self._beside] - y0) / gain + x0) > _DIFFERS).mean() > 0.05
        differences = (levels - y0) / gain + x0 - self._levels
        return (np.abs(differences) > _DIFFERS) | self._faint_cover(differences), bool(is_overlaid)

    def _faint_cover(self, differences: np.ndarray) -> np.ndarray:
        """The samples of the plain face that lie in a patch of another shade. A slope of the light is no patch."""
        plain, terms = self._plain, self._slopes
        if np.count_nonzero(plain) < _LEAST_PLAIN_SAMPLES:
            return np.zeros(len(differences), bool)
        usual = plain
        for _ in range(3):
            misfits = differences - terms @ np.linalg.lstsq(terms[usual], differences[usual])[0]
            usual = plain & (np.abs(misfits) <= quick_quantile(np.abs(misfits[plain]), 0.6))
        least = max(_FAINTLY_DIFFERS, _FAINT_SCATTERS * quick_median(np.abs(misfits[plain])))
        square = np.zeros(self._body.shape, np.uint8)
        square[self._body] = plain & (np.abs(misfits) > least)
        return np.asarray(cv2.morphologyEx(square, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))[self._body] > 0)


def _corners(smooth: np.ndarray, most: int, apart_px: float, mask: np.ndarray | None = None) -> np.ndarray:
    """Shi and Tomasi's corners, the strongest first."""
    corners = cv2.goodFeaturesToTrack(smooth, most, 0.015, apart_px, mask=mask, blockSize=_BLOCK_PX)
    return np.empty(0, complex) if corners is None else as_positions(corners[:, 0])


def _is_cornered(smooth: np.ndarray, positions: np.ndarray, least_slope: float) -> np.ndarray:
    """Whether each position has gradients in two directions, of which the weaker has at least this slope."""
    tensors = cv2.cornerEigenValsAndVecs(smooth, _BLOCK_PX, 3)[positions.imag.astype(int), positions.real.astype(int)]
    return (tensors[:, 1] > _CORNERED * tensors[:, 0]) & (tensors[:, 1] > 4 * least_slope**2)


def rings_at(smooth: np.ndarray, positions: np.ndarray, radius_px: float) -> np.ndarray:
    """Patches indexed by [position, ring, turn], so that turning one is a roll. Each has mean 0 and norm 1."""
    offsets = polar_grid(_RINGS * radius_px, TURNS)
    levels = sample(smooth, positions[:, None] + offsets.ravel())
    levels -= levels.mean(axis=1, keepdims=True)
    levels /= np.maximum(np.linalg.norm(levels, axis=1, keepdims=True), 1e-3)
    return levels.reshape(len(positions), len(_RINGS), TURNS)


def at_every_turn(rings: np.ndarray) -> np.ndarray:
    return np.stack([np.roll(rings, turn, axis=2) for turn in range(TURNS)], axis=1).reshape(len(rings), TURNS, -1)


def correlations(rings: np.ndarray, turned_templates: np.ndarray) -> np.ndarray:
    """Normalised correlations, indexed by [position, template, turn]."""
    return np.einsum("pk,tak->pta", rings.reshape(len(rings), -1), turned_templates)  # BLAS would start threads


def _constellations(
    scores: np.ndarray, positions: np.ndarray, taught: np.ndarray, least_score: float, slack_px: float, most: int
) -> list[_Constellation]:
    """Groups that agree with each other among the `most` best occurrences, the largest group first.

    Two agree if they lie as far apart as their templates did, and both match at the turn of the line between them.
    """
    best = scores.max(axis=2)
    order = np.argsort(-best, axis=None, kind="stable")[: min(most, int((best >= least_score).sum()))]
    position, template = np.divmod(order, len(taught))
    seen, known = positions[position] - positions[position, None], taught[template] - taught[template, None]
    first, second = np.nonzero((np.abs(np.abs(seen) - np.abs(known)) <= slack_px) & (known != 0) & (seen != 0))
    turns = np.rint(np.angle(seen[first, second] / known[first, second]) * (TURNS / 2 / np.pi)).astype(int) % TURNS
    fits = np.minimum(*(scores[position[each], template[each], turns] for each in (first, second))) >= least_score
    first, second, turns = first[fits], second[fits], turns[fits]
    support = np.bincount(first * TURNS + turns, minlength=len(order) * TURNS).reshape(-1, TURNS)
    support = support + 0.9 * (np.roll(support, 1, axis=1) + np.roll(support, -1, axis=1))
    found, taken = [], np.zeros(len(order), bool)
    for seed in np.argsort(-support.max(axis=1), kind="stable"):
        if support[seed].max() < 1.5:
            break
        if not taken[seed]:
            agreeing = second[(first == seed) & ((turns - support[seed].argmax() + 1) % TURNS <= 2)]
            members = np.append(seed, agreeing)
            taken[members] = True
            found.append(_Constellation(template[members], positions[position[members]]))
    return found


def consistent(positions: np.ndarray, taught: np.ndarray, slack_px: float) -> np.ndarray:
    """Which positions to keep so that all distances are the taught ones. The one most often wrong is dropped first."""
    wrong = np.abs(np.abs(positions - positions[:, None]) - np.abs(taught - taught[:, None])) > slack_px
    kept = np.ones(len(positions), bool)
    while (conflicts := (wrong & kept).sum(axis=1) * kept).any():
        kept[conflicts.argmax()] = False
    return kept


def rigid_fit(taught: np.ndarray, positions: np.ndarray) -> tuple[complex, complex]:
    """The shift and the turn that minimise the squares of shift + turn * taught - positions."""
    turn = np.exp(1j * np.angle(np.vdot(taught - taught.mean(), positions - positions.mean())))
    return complex(positions.mean() - turn * taught.mean()), complex(turn)


def _smoothed(grey: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(grey, (7, 7), 1.1)


def _square(half: int) -> np.ndarray:
    steps = np.arange(-half, half + 1)
    return steps + 1j * steps[:, None]


def _spread(positions: np.ndarray) -> np.ndarray:
    """Choose strong corners that lie far apart, so that no one cover hides them all."""
    positions = positions[: 3 * _MOST_TEMPLATES]
    chosen = list(positions[:1])
    while len(chosen) < min(_MOST_TEMPLATES, len(positions)):
        chosen.append(positions[np.abs(positions[:, None] - chosen).min(axis=1).argmax()])
    return np.array(chosen, complex)
