"""Whether a part's face matches a good one, at any rotation."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from pydantic import Field, field_validator

from lastream.errors import InputError
from lastream.geometry import Circle
from lastream.imaging.template import MEASURES, Measure, best_match
from lastream.recognition.face_view import FaceView, RoundPart
from lastream.settings import Settings
from lastream.sources.images import Picture

MAX_RADIUS_PX = 40  # larger parts are reduced to this, which bounds the time
SMOOTHING_PX = 1.0
ANGLES = 144
RING_STEP_PX = 1.5
MAX_SHIFT_PX = 3  # of the print from the centre of the rim, at that size
LEAST_SHIFT_PX = 0.4
WRAP = 2  # columns past a full turn, so that a peak at either end has both neighbours
LEAST_FEATURE_CONTRAST = 0.025  # root mean square, as a share of the brightness
LEAST_RING_CONTRAST = 0.05  # more, as a soft rim darkens the outer rings of a blank face
ABOVE_NOISE = 0.7  # of a pixel's noise; smoothing leaves 0.3 of it
DETAIL_ANGLES = 11  # what is narrower than these is detail
CONTRAST_SLACK = 1.25  # light and focus change a print's contrast by this much, and no measure counts it
ROUND_ERROR = 0.1  # of the rings' contrast: what a small error in their centre adds round them


MIN_SCORES: dict[Measure, float] = {"euclidean": 0.9, "absolute": 0.82, "correlation": 0.9, "normalised": 0.9}
MIRROR_LEAD = 0.01  # a face whose mirror image scores this much more is mirrored, however well it scores itself
LEAST_CONTRAST = 0.4  # of the good print's; the normalised measure alone would pass the ghost of one
BORE_SLACK = 0.3  # of its radius
SIZE_STEP_PX = 4  # of the radii at which templates are made


# MERGED Matching a face to a good one at every rotation. Unrolled round its centre, a turn is a shift along the rows.
class FaceMatch(NamedTuple):
    score: float  # 1 for the same face, and about 0 for a blank one
    angle_deg: float | None  # how far it is turned from the good one, clockwise; None if that has only rings
    contrast: float  # of its pattern, over the good one's
    shift: tuple[float, float] = (0.0, 0.0)  # of its print from its centre, in radii


def likeness(face: np.ndarray, good: np.ndarray, measure: Measure) -> float:
    """Each measure, of patterns with no mean, scaled so that the same gives 1 and a blank 0."""
    if spread := float(np.linalg.norm(face)):
        face = face * min(max(float(np.linalg.norm(good)) / spread, 1 / CONTRAST_SLACK), CONTRAST_SLACK)
    own, wanted, product = (float(np.vdot(*pair)) for pair in ((face, face), (good, good), (face, good)))
    match measure:
        case "euclidean":
            return 1 - float(np.square(face - good).sum()) / (own + wanted)
        case "absolute":
            return 1 - float(np.abs(face - good).sum() / (np.abs(face).sum() + np.abs(good).sum()))
        case "correlation":
            return product / max(own, wanted)
    return product / math.sqrt(own * wanted) if own else 0.0


class FaceTemplate:
    """A good face at one size."""

    def __init__(self, good: RoundPart, radius_px: int, rings_only: bool = False) -> None:
        self._radius_px = radius_px
        inner, outer = good.span(radius_px)
        radii = np.linspace(max(inner, 0.5), outer, round((outer - inner) / RING_STEP_PX) + 1)[:, None]
        points = (radii * np.exp(1j * math.tau / ANGLES * np.arange(ANGLES))).astype(np.complex64)
        self._x, self._y = points.real + radius_px, points.imag + radius_px
        self._weights = np.sqrt(radii / radii.mean()).astype(np.float32)  # so that equal areas count equally
        lighting = np.stack([np.ones(points.shape, np.float32), points.real, points.imag]) * self._weights
        self._lighting = lighting.reshape(3, -1) / np.linalg.norm(lighting.reshape(3, -1), axis=1, keepdims=True)
        view = good.view(radius_px)
        self._flat = view.smoothed(SMOOTHING_PX)
        self._whole = self._unrolled(self._flat)
        self._turning = _without_rings(self._whole)
        rings, turning = float((self._whole - self._turning).std()), float(self._turning.std())
        least = max(LEAST_FEATURE_CONTRAST, ABOVE_NOISE * _noise(view), ROUND_ERROR * rings)
        self.turns = not rings_only and turning > least
        # Rings match at any angle and would drown a logo, as the patch where its ink lies would drown its letters.
        self._aspects: list[tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]]
        self._aspects = [(np.asarray, self._whole), (_without_rings, self._turning)]
        if (detail := _detail(self._whole)).std() > least:
            self._aspects.append((_detail, detail))
        self.has_features = self.turns or rings > LEAST_RING_CONTRAST

    def match(self, part: RoundPart, measure: Measure = "normalised", mirrored: bool = False) -> FaceMatch:
        flat = part.view(self._radius_px).smoothed(SMOOTHING_PX)
        flat = cv2.flip(flat, 1) if mirrored else flat
        whole = self._unrolled(flat)
        if not self.turns:
            rings, good = whole - _without_rings(whole), self._whole - self._turning
            return FaceMatch(likeness(rings, good, measure), None, float(rings.std() / good.std()))
        score, angle = self._best_turn(whole, measure)
        shift = self._shift(flat, angle)
        if math.hypot(*shift) > LEAST_SHIFT_PX:
            moved = self._unrolled(flat, *shift)
            if (better := self._best_turn(moved, measure))[0] > score:
                whole, (score, angle) = moved, better
            else:
                shift = (0.0, 0.0)
        contrast = float(_without_rings(whole).std() / self._turning.std())
        return FaceMatch(score, angle, contrast, (shift[0] / self._radius_px, shift[1] / self._radius_px))

    def _unrolled(self, flat: np.ndarray, dx: float = 0.0, dy: float = 0.0) -> np.ndarray:
        """A row for each ring, less the mean and any even slope of the light."""
        rows = cv2.remap(flat, self._x + dx, self._y + dy, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE) * self._weights
        return rows - (self._lighting @ rows.ravel() @ self._lighting).reshape(rows.shape)

    def _best_turn(self, whole: np.ndarray, measure: Measure) -> tuple[float, float]:
        """The score of its worst aspect, and the angle."""
        turning = _without_rings(whole)
        twice = np.hstack([turning[:, -WRAP:], turning, turning, turning[:, :WRAP]])
        columns = best_match(twice, self._turning, measure, centred=False).x - (ANGLES - 1) / 2 - WRAP
        first, share = math.floor(columns), columns % 1
        back = (1 - share) * np.roll(whole, -first, axis=1) + share * np.roll(whole, -first - 1, axis=1)
        score = min(likeness(aspect(back), good, measure) for aspect, good in self._aspects)
        return score, columns * 360 / ANGLES % 360

    def _shift(self, flat: np.ndarray, angle_deg: float) -> tuple[float, float]:
        good = turned(self._flat, angle_deg)[MAX_SHIFT_PX:-MAX_SHIFT_PX, MAX_SHIFT_PX:-MAX_SHIFT_PX]
        found = best_match(flat, good, "correlation")
        return found.x - self._radius_px, found.y - self._radius_px


def turned(square: np.ndarray, angle_deg: float, shift_px: tuple[float, float] = (0.0, 0.0)) -> np.ndarray:
    """Clockwise about its middle, and then shifted."""
    middle = (len(square) - 1) / 2
    move = cv2.getRotationMatrix2D((middle, middle), -angle_deg, 1)
    move[:, 2] = move[:, 2] + np.array(shift_px)
    return cv2.warpAffine(square, move, (len(square), len(square)), borderMode=cv2.BORDER_REPLICATE)


def _without_rings(rows: np.ndarray) -> np.ndarray:
    return rows - rows.mean(axis=1, keepdims=True)


def _detail(rows: np.ndarray) -> np.ndarray:
    half = DETAIL_ANGLES // 2
    return rows - cv2.blur(np.hstack([rows[:, -half:], rows, rows[:, :half]]), (DETAIL_ANGLES, 1))[:, half:-half]


def _noise(view: FaceView) -> float:
    """Of one pixel, as a share of the brightness. The lower quartile is that of the print's bare ground."""
    fine = np.abs(view.levels - cv2.blur(view.levels, (3, 3)))[view.mask]
    return 3.3 * float(np.quantile(fine, 0.25)) / view.brightness


# MERGED Whether a part's face is that of a good one.
class FaceResult(NamedTuple):
    score: float  # 1 for the same face, and about 0 for a blank one
    angle_deg: float | None  # how far it is turned from the good one, clockwise; None if that has only rings
    fault: str  # "blank", "mirrored" or "different"; empty for a good face


class GoodFace:
    """A picture of one good part, to which parts of any size are matched."""

    def __init__(self, picture: np.ndarray, has_bore: bool | None = None, rings_only: bool = False) -> None:
        self.part = good = RoundPart.in_picture(picture, has_bore)
        self._template = cache(lambda radius_px: FaceTemplate(good, radius_px, rings_only))
        finest = self._template(self.common_radius(good, MAX_RADIUS_PX))
        self.has_features, self._turns = finest.has_features, finest.turns

    def alike(self, image: np.ndarray, rims: Sequence[Circle], white_level: int = 0) -> RoundPart:
        """The part with the good one's bore, so that a hole where there should be metal counts against it."""
        part, good = RoundPart.of(image, rims, False, white_level), self.part
        if good.bore is None:
            return part
        size = good.bore.radius * part.rim.radius / good.rim.radius
        # Its own bore, where it is about right: a small error in that is the gauge's to judge.
        own = (
            each for each in rims[1:] if math.dist(each[:2], part.rim[:2]) + abs(each.radius - size) < BORE_SLACK * size
        )
        return part._replace(bore=next(own, part.rim._replace(radius=size)))

    def common_radius(self, part: RoundPart, limit_px: int) -> int:
        """The larger of the two is reduced to the smaller, so that neither has detail that the other lacks."""
        radius = min(self.part.rim.radius, part.rim.radius, limit_px)
        return max(round(radius / SIZE_STEP_PX), 1) * SIZE_STEP_PX

    def match(self, part: RoundPart, measure: Measure = "normalised", mirrored: bool = False) -> FaceMatch:
        template = self._template(self.common_radius(part, MAX_RADIUS_PX))
        if not self.has_features:
            return FaceMatch(0.0, None, 0.0)
        if not template.has_features or (self._turns and not template.turns):
            raise InputError("the part is too small in the image to show the good face's pattern")
        return template.match(part, measure, mirrored)


class FaceCheck:
    """Checks a logo, a liner or the side that is up, at any rotation, against a picture of one good part."""

    def __init__(
        self,
        good: np.ndarray,
        measure: Measure = "normalised",
        min_score: float | None = None,
        rings_only: bool = False,
        has_bore: bool | None = None,
    ) -> None:
        if measure not in MEASURES:
            raise InputError(f"The measure must be one of {', '.join(MEASURES)}, not {measure!r}.")
        self.good = GoodFace(good, has_bore, rings_only)
        if not self.good.has_features:
            raise InputError("its face is featureless, so there is nothing to match. Show the printed side, well lit")
        self._measure, self.min_score = measure, MIN_SCORES[measure] if min_score is None else min_score

    def check(self, image: np.ndarray, *rims: Circle, white_level: int = 0) -> FaceResult:
        """Of the part with these circles, the outer first. With none, the image must show just one part."""
        part = self.good.alike(image, rims, white_level)
        match = self.good.match(part, self._measure)
        return FaceResult(match.score, match.angle_deg, self._fault(part, match))

    def _fault(self, part: RoundPart, match: FaceMatch) -> str:
        if match.contrast < LEAST_CONTRAST:
            return "blank"
        to_beat = max(match.score + MIRROR_LEAD, self.min_score)
        if to_beat < 1 and self.good.match(part, self._measure, mirrored=True).score >= to_beat:
            return "mirrored"
        return "" if match.score >= self.min_score else "different"


class FaceSettings(Settings):
    picture: Picture  # of one good part
    measure: Measure = "normalised"
    min_score: float | None = Field(default=None, ge=0.1, lt=1)  # None is the measure's own
    rings_only: bool = False  # for a liner or a ridge, on a face whose grain differs from part to part

    @field_validator("measure", mode="before")
    @classmethod
    def _any_spelling(cls, measure: object) -> object:
        return measure.lower().replace("normalized", "normalised") if isinstance(measure, str) else measure
