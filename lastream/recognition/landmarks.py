"""Recognises a part from local templates and the distances between them, although some of it is hidden."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from lastream.errors import InputError
from lastream.imaging.crop import Crop, as_points, crop_round, sample, tiles
from lastream.imaging.planes import check_image
from lastream.imaging.template import best_match
from lastream.segmentation.silhouette import prototype_of

TURNS = 24
_RINGS = np.array([0.3, 0.55, 0.8, 1.0])  # of a patch's radius
_BLOCK_PX = 5
_CORNERED = 0.08  # the least ratio of the structure tensor's eigenvalues; a patch on a plain edge could slide


MOST_TEMPLATES, LEAST_TEMPLATES = 10, 3
_ROUGH_SCORE, _SCORE = 0.7, 0.85  # normalised correlation, at a corner's whole pixel and then in place
_ROUGH_SLACK_PX, _SLACK_PX = 3.5, 1.5  # by how much a distance may be off
_SEARCH_PX = 3
_NEAR, _A_TILE = (40, 120, 3), (600, 1500, 200)  # the most corners, occurrences and constellations
_DIFFERS = 0.25  # of the part's contrast
_LEAST_BLOT_PX2 = 8


# MERGED Local templates: small patches at a part's corners and marks, and where else such patches occur at any turn.
class Constellation(NamedTuple):
    """Occurrences of templates that lie as they did in the picture."""

    templates: np.ndarray  # their numbers
    places: np.ndarray


def salient_places(smooth: np.ndarray, most: int, apart_px: float, mask: np.ndarray | None = None) -> np.ndarray:
    """Shi and Tomasi's corners, the strongest first."""
    corners = cv2.goodFeaturesToTrack(smooth, most, 0.015, apart_px, mask=mask, blockSize=_BLOCK_PX)
    return np.empty(0, complex) if corners is None else corners[:, 0] @ np.array([1, 1j])


def is_cornered(smooth: np.ndarray, places: np.ndarray, least_slope: float) -> np.ndarray:
    """Whether each place has gradients of two directions, the weaker at least so steep."""
    tensors = cv2.cornerEigenValsAndVecs(smooth, _BLOCK_PX, 3)[places.imag.astype(int), places.real.astype(int)]
    return (tensors[:, 1] > _CORNERED * tensors[:, 0]) & (tensors[:, 1] > 4 * least_slope**2)


def rings_at(smooth: np.ndarray, places: np.ndarray, radius_px: float) -> np.ndarray:
    """Patches as (place, ring, turn), so that turning one is a roll. Each has mean 0 and norm 1."""
    offsets = np.outer(_RINGS * radius_px, np.exp(2j * np.pi * np.arange(TURNS) / TURNS))
    levels = sample(smooth, places[:, None] + offsets.ravel())
    levels -= levels.mean(axis=1, keepdims=True)
    levels /= np.maximum(np.linalg.norm(levels, axis=1, keepdims=True), 1e-3)
    return levels.reshape(len(places), len(_RINGS), TURNS)


def at_every_turn(rings: np.ndarray) -> np.ndarray:
    return np.stack([np.roll(rings, turn, axis=2) for turn in range(TURNS)], axis=1).reshape(len(rings), TURNS, -1)


def correlations(rings: np.ndarray, turned_templates: np.ndarray) -> np.ndarray:
    """Normalised, by (place, template, turn)."""
    return np.einsum("pk,tak->pta", rings.reshape(len(rings), -1), turned_templates)  # BLAS would start threads


def constellations(
    scores: np.ndarray, places: np.ndarray, taught: np.ndarray, least_score: float, slack_px: float, most: int
) -> list[Constellation]:
    """From the `most` best occurrences, the largest first.

    Two agree if they lie as far apart as their templates did, and both match at the turn of the line between them.
    """
    best = scores.max(axis=2)
    order = np.argsort(-best, axis=None, kind="stable")[: min(most, int((best >= least_score).sum()))]
    place, template = np.divmod(order, len(taught))
    seen, known = places[place] - places[place, None], taught[template] - taught[template, None]
    first, second = np.nonzero((np.abs(np.abs(seen) - np.abs(known)) <= slack_px) & (known != 0) & (seen != 0))
    turns = np.rint(np.angle(seen[first, second] / known[first, second]) * (TURNS / 2 / np.pi)).astype(int) % TURNS
    fits = np.minimum(*(scores[place[each], template[each], turns] for each in (first, second))) >= least_score
    first, second, turns = first[fits], second[fits], turns[fits]
    support = np.bincount(first * TURNS + turns, minlength=len(order) * TURNS).reshape(-1, TURNS)
    support = support + 0.9 * (np.roll(support, 1, axis=1) + np.roll(support, -1, axis=1))
    found, taken = [], np.zeros(len(order), bool)
    for seed in np.argsort(-support.max(axis=1), kind="stable"):
        if support[seed].max() < 1.5:
            break
        if not taken[seed]:
            friends = second[(first == seed) & ((turns - support[seed].argmax() + 1) % TURNS <= 2)]
            members = np.append(seed, friends)
            taken[members] = True
            found.append(Constellation(template[members], places[place[members]]))
    return found


def consistent(places: np.ndarray, taught: np.ndarray, slack_px: float) -> np.ndarray:
    """Which to keep so that all distances between them are the taught ones. The worst offender goes first."""
    wrong = np.abs(np.abs(places - places[:, None]) - np.abs(taught - taught[:, None])) > slack_px
    kept = np.ones(len(places), bool)
    while (offences := (wrong & kept).sum(axis=1) * kept).any():
        kept[offences.argmax()] = False
    return kept


def rigid_fit(taught: np.ndarray, places: np.ndarray) -> tuple[complex, complex]:
    """The shift and the turn with the least squares of shift + turn * taught - places."""
    turn = np.exp(1j * np.angle(np.vdot(taught - taught.mean(), places - places.mean())))
    return complex(places.mean() - turn * taught.mean()), complex(turn)


@dataclass(frozen=True, slots=True)
class LandmarkMatch:
    x: float  # of the centroid of all that the outer border encloses
    y: float
    angle_deg: float  # from the picture, +x towards +y; of a symmetric part, any of those that look alike
    found: int  # templates, all at the taught distances from each other
    visible: float  # the share of the part that looks as in the picture
    complete: bool  # every template was found, and nothing covers the part between them
    boxes: list[np.ndarray] = field(compare=False, repr=False)  # the corners of each template found, (4, 2)


class TaughtLandmarks:
    """The picture shows one part on plain ground, at the scale at which it will be sought.

    >>> cap = TaughtLandmarks(cv2.imread("cap.png"))
    >>> [(match.found, match.complete) for match in cap.find(image)]
    """

    def __init__(self, picture: np.ndarray, *, min_share: float = 0.4) -> None:
        if not 0 < min_share <= 1:
            raise InputError(f"min_share must be above 0 and at most 1, not {min_share}")
        part = prototype_of(picture)
        self._shrink, self.radius_px = part.shrink, part.radius * part.shrink
        self._half = int(np.clip(part.radius / 6, 5, 9))
        smooth = _smoothed(part.grey)
        body = cv2.dilate(part.material, np.ones((3, 3), np.uint8), iterations=2)
        places = salient_places(smooth, 10 * MOST_TEMPLATES, 1.2 * self._half, body)
        places = _spread(places[is_cornered(smooth, places, 0.015 * abs(part.contrast))])
        if len(places) < LEAST_TEMPLATES:
            raise InputError(
                f"the part in the picture has {len(places)} corners or marks, but {LEAST_TEMPLATES} are needed. "
                "A plain or round part is better found by its outline"
            )
        self.templates = len(places)
        self.needed = max(LEAST_TEMPLATES, math.ceil(min_share * len(places)))
        self._places = places - part.centre
        self._turned = at_every_turn(rings_at(smooth, places, self._half))
        self._patches = [sample(smooth, place + _square(self._half)) for place in places]
        self._around = _square(self._half + _SEARCH_PX)
        self._grid = _square(int(part.radius / 2) + 6) * 2  # every other pixel
        self._body = sample(body.astype(np.float32), part.centre + self._grid) > 0.5
        near, far = (cv2.dilate(self._body.astype(np.uint8), np.ones((side, side), np.uint8)) for side in (5, 7))
        self._beside = far > near
        self._levels = (sample(smooth, part.centre + self._grid) - part.ground)[self._body] / part.contrast
        self._brighter = math.copysign(1, part.contrast)

    def find(self, image: np.ndarray) -> list[LandmarkMatch]:
        """Every place in the image where enough templates lie at the taught distances, the best first."""
        check_image(image)
        windows = tiles(image, self._shrink, 2 * self.radius_px + 24 * self._shrink)
        found = [match for window in windows for match in self._search(window, *_A_TILE)]
        kept: list[LandmarkMatch] = []
        for match in sorted(found, key=lambda match: (-match.found, -match.visible)):
            if not any(self._are_one(match, other) for other in kept):
                kept.append(match)
        return kept

    def find_near(self, image: np.ndarray, x: float, y: float, reach_px: float) -> Iterator[LandmarkMatch]:
        """Matches that lie within reach of a place, the likeliest first. Each is worked out when asked for."""
        return self._search(crop_round(image, self._shrink, complex(x, y), reach_px), *_NEAR)

    def _are_one(self, match: LandmarkMatch, better: LandmarkMatch) -> bool:
        """No two parts have the same middle, or the same corner."""
        ours, theirs = (np.mean(each.boxes, axis=1) @ np.array([1, 1j]) for each in (match, better))
        shared = (np.abs(ours[:, None] - theirs) < _SEARCH_PX * self._shrink).sum()
        return bool(shared >= 2) or math.hypot(match.x - better.x, match.y - better.y) < self.radius_px / 3

    def _search(self, window: Crop, corners: int, occurrences: int, tries: int) -> Iterator[LandmarkMatch]:
        smooth = _smoothed(window.grey)
        places = salient_places(smooth, corners, 3)
        if len(places) < self.needed:
            return
        scores = correlations(rings_at(smooth, places, self._half), self._turned)
        groups = constellations(scores, places, self._places, _ROUGH_SCORE, _ROUGH_SLACK_PX, occurrences)
        for group in groups[:tries]:
            taught = self._places[group.templates]
            kept = consistent(group.places, taught, _ROUGH_SLACK_PX)
            if match := self._verify(window, smooth, *rigid_fit(taught[kept], group.places[kept])):
                yield match

    def _verify(self, window: Crop, smooth: np.ndarray, centre: complex, turn: complex) -> LandmarkMatch | None:
        """Seek each template round the place where it should be, turned as it was taught."""
        numbers: list[int] = []
        seen = []
        for number, (place, patch) in enumerate(zip(self._places, self._patches, strict=True)):
            if len(numbers) + self.templates - number < self.needed:
                return None
            best = best_match(sample(smooth, centre + turn * (place + self._around)), patch)
            offset = complex(best.x, best.y) - (self._half + _SEARCH_PX) * (1 + 1j)
            if best.score >= _SCORE and max(abs(offset.real), abs(offset.imag)) < _SEARCH_PX:
                numbers.append(number)
                seen.append(centre + turn * (place + offset))
        taught, places = self._places[numbers], np.array(seen, complex)
        kept = consistent(places, taught, _SLACK_PX)
        if (count := int(kept.sum())) < self.needed:
            return None
        centre, turn = rigid_fit(taught[kept], places[kept])
        differs, is_overlaid = self._differences(smooth, centre, turn)
        visible = 1 - float(differs.sum() / self._body.sum())
        if self._may_be_chance(count, visible, is_overlaid):
            return None
        complete = count == self.templates and 4 * int(differs.sum()) < _LEAST_BLOT_PX2
        corners = turn * self._half * np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])
        boxes = [as_points(window.origin + window.shrink * (place + corners)) for place in places[kept]]
        centre = window.to_image(centre)
        return LandmarkMatch(
            centre.real, centre.imag, math.degrees(np.angle(turn)) % 360, count, visible, complete, boxes
        )

    def _may_be_chance(self, count: int, visible: float, is_overlaid: bool) -> bool:
        """A few templates can agree by chance. Then little else fits, or many are missing with nothing over them."""
        is_unexplained = 1 - count / self.templates > 0.35 + 1.5 * (1 - visible) and not is_overlaid
        return is_unexplained or visible < 0.8 * self.needed / self.templates

    def _differences(self, smooth: np.ndarray, centre: complex, turn: complex) -> tuple[np.ndarray, bool]:
        """Where the part is unlike its picture, whatever the gain, and whether anything lies round it."""
        square = sample(smooth, centre + turn * self._grid)
        levels = square[self._body]
        is_dim = self._levels < min(0.5, float(self._levels.mean()))
        (x0, y0), (x1, y1) = ((_middle(self._levels[side]), _middle(levels[side])) for side in (is_dim, ~is_dim))
        gain = (y1 - y0) / (x1 - x0)
        if gain * self._brighter <= 0:
            return np.ones(len(levels), bool), False
        is_overlaid = (np.abs((square[self._beside] - y0) / gain + x0) > _DIFFERS).mean() > 0.05
        return np.abs((levels - y0) / gain + x0 - self._levels) > _DIFFERS, bool(is_overlaid)


def _smoothed(grey: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(grey, (7, 7), 1.1)


def _middle(values: np.ndarray) -> float:
    return float(np.sort(values)[len(values) // 2])


def _square(half: int) -> np.ndarray:
    steps = np.arange(-half, half + 1)
    return steps + 1j * steps[:, None]


def _spread(places: np.ndarray) -> np.ndarray:
    """Strong ones that lie far apart, so that no one cover hides them all."""
    places = places[: 3 * MOST_TEMPLATES]
    chosen = list(places[:1])
    while len(chosen) < min(MOST_TEMPLATES, len(places)):
        chosen.append(places[np.abs(places[:, None] - chosen).min(axis=1).argmax()])
    return np.array(chosen, complex)
