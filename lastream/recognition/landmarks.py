"""Recognises a part from local templates and the distances between them, although some of it is hidden."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np

from lastream.errors import InputError
from lastream.imaging.planes import check_image
from lastream.imaging.template import best_match
from lastream.imaging.window import Window, as_points, sample, tiles, window_round
from lastream.recognition import patches
from lastream.recognition.prototype import prototype_of

MOST_TEMPLATES, LEAST_TEMPLATES = 10, 3
_ROUGH_SCORE, _SCORE = 0.7, 0.85  # normalised correlation, at a corner's whole pixel and then in place
_ROUGH_SLACK_PX, _SLACK_PX = 3.5, 1.5  # by how much a distance may be off
_SEARCH_PX = 3
_NEAR, _A_TILE = (40, 120, 3), (600, 1500, 200)  # the most corners, occurrences and constellations
_DIFFERS = 0.25  # of the part's contrast
_LEAST_BLOT_PX2 = 8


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
        places = patches.salient_places(smooth, 10 * MOST_TEMPLATES, 1.2 * self._half, body)
        places = _spread(places[patches.is_cornered(smooth, places, 0.015 * abs(part.contrast))])
        if len(places) < LEAST_TEMPLATES:
            raise InputError(
                f"the part in the picture has {len(places)} corners or marks, but {LEAST_TEMPLATES} are needed. "
                "A plain or round part is better found by its outline"
            )
        self.templates = len(places)
        self.needed = max(LEAST_TEMPLATES, math.ceil(min_share * len(places)))
        self._places = places - part.centre
        self._turned = patches.at_every_turn(patches.rings_at(smooth, places, self._half))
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
        return self._search(window_round(image, self._shrink, complex(x, y), reach_px), *_NEAR)

    def _are_one(self, match: LandmarkMatch, better: LandmarkMatch) -> bool:
        """No two parts have the same middle, or the same corner."""
        ours, theirs = (np.mean(each.boxes, axis=1) @ np.array([1, 1j]) for each in (match, better))
        shared = (np.abs(ours[:, None] - theirs) < _SEARCH_PX * self._shrink).sum()
        return bool(shared >= 2) or math.hypot(match.x - better.x, match.y - better.y) < self.radius_px / 3

    def _search(self, window: Window, corners: int, occurrences: int, tries: int) -> Iterator[LandmarkMatch]:
        smooth = _smoothed(window.grey)
        places = patches.salient_places(smooth, corners, 3)
        if len(places) < self.needed:
            return
        scores = patches.correlations(patches.rings_at(smooth, places, self._half), self._turned)
        groups = patches.constellations(scores, places, self._places, _ROUGH_SCORE, _ROUGH_SLACK_PX, occurrences)
        for group in groups[:tries]:
            taught = self._places[group.templates]
            kept = patches.consistent(group.places, taught, _ROUGH_SLACK_PX)
            if match := self._verify(window, smooth, *patches.rigid_fit(taught[kept], group.places[kept])):
                yield match

    def _verify(self, window: Window, smooth: np.ndarray, centre: complex, turn: complex) -> LandmarkMatch | None:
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
        kept = patches.consistent(places, taught, _SLACK_PX)
        if (count := int(kept.sum())) < self.needed:
            return None
        centre, turn = patches.rigid_fit(taught[kept], places[kept])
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
