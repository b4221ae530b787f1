"""Whether a part's face matches a good one, at any rotation.

Both faces are unrolled about their centres, with a row for each ring, so that a rotation is a shift along the rows.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from pydantic import Field, field_validator

from lastream.analysis.recognition.face_view import FaceView, RoundPart
from lastream.imaging.sampling import polar_grid, sample
from lastream.imaging.template import MEASURES, Measure, best_match
from lastream.sources.images import Picture
from lastream.values.errors import InputError
from lastream.values.geometry import Circle
from lastream.values.settings import Settings

_MIN_SCORES: dict[Measure, float] = {"euclidean": 0.9, "absolute": 0.82, "correlation": 0.9, "normalised": 0.9}
_MIRROR_LEAD = 0.01  # a face whose mirror image scores this much more is mirrored, however well it scores itself
_LEAST_CONTRAST = 0.4  # of the good print's; the normalised measure alone would pass the faintest trace of a print
_CONTRAST_SLACK = 1.25  # light and focus change a print's contrast by this factor, so every measure forgives it
_BORE_SLACK = 0.3  # a part's bore may differ from the good one's by this share of its radius

_MAX_RADIUS_PX = 40  # larger parts are reduced to this, which bounds the time
_SIZE_STEP_PX = 4  # templates are made at multiples of this radius
_SMOOTHING_PX = 1.0
_ANGLES, _RING_STEP_PX = 144, 1.5  # of the polar grid
_WRAP = 2  # columns past a full turn, so that a peak at either end has both neighbours
_DETAIL_ANGLES = 11  # a feature narrower than this many columns is detail
_MAX_SHIFT_PX, _LEAST_SHIFT_PX = 3, 0.4  # a print that is off centre by between these is matched again, shifted
_SHADE_SIGMA, _SHADE_ROUNDS = 0.07, 4  # the first of the diameter
_LEFT_OF_STROKES = 0.5  # of their contrast, once the shade is taken out
_LEAST_SHADOW, _SAME_SHADOW = 0.5, 0.6  # a share of the pattern's contrast, and a likeness

# A good face has an angle if its pattern's contrast, as root mean square, is above all of these three.
_LEAST_FEATURE_CONTRAST = 0.025  # a share of the brightness
_ABOVE_NOISE = 0.7  # a share of a pixel's noise; smoothing leaves 0.3 of it
_ROUND_ERROR = 0.1  # a share of the rings' contrast, which a small error in their centre turns into a pattern
_LEAST_RING_CONTRAST = 0.05  # rings need more, since a soft rim darkens the outer rings of a blank face


class FaceSettings(Settings):
    """The key `part.face`."""

    picture: Picture  # of one good part
    measure: Measure = "normalised"
    min_score: float | None = Field(default=None, ge=0.1, lt=1)  # None is the measure's default
    rings_only: bool = False  # for a liner or a ridge, on a face whose grain differs from part to part

    @field_validator("measure", mode="before")
    @classmethod
    def _any_spelling(cls, measure: object) -> object:
        return measure.lower().replace("normalized", "normalised") if isinstance(measure, str) else measure


class FaceResult(NamedTuple):
    score: float  # 1 for the same face, and about 0 for a blank one
    angle_deg: float | None  # how far it is turned from the good one, clockwise; None if that has only rings
    fault: str  # "blank", "mirrored" or "different"; empty for a good face


class FaceMatch(NamedTuple):
    score: float  # 1 for the same face, and about 0 for a blank one
    angle_deg: float | None  # how far it is turned from the good one, clockwise; None if that has only rings
    contrast: float  # of its pattern, over the good one's
    shift: tuple[float, float] = (0.0, 0.0)  # of its print from its centre, in radii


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
        self._measure, self.min_score = measure, _MIN_SCORES[measure] if min_score is None else min_score

    def check(self, image: np.ndarray, *rims: Circle, white_level: int = 0) -> FaceResult:
        """Check the part with these circles, the outer first. With none, the image must show just one part."""
        part = self.good.part_in(image, rims, white_level)
        match = self.good.match(part, self._measure)
        return FaceResult(match.score, match.angle_deg, self._fault(part, match))

    def _fault(self, part: RoundPart, match: FaceMatch) -> str:
        if match.contrast < _LEAST_CONTRAST:
            return "blank"
        to_beat = max(match.score + _MIRROR_LEAD, self.min_score)
        if to_beat < 1 and self.good.match(part, self._measure, mirrored=True).score >= to_beat:
            return "mirrored"
        return "" if match.score >= self.min_score else "different"


class GoodFace:
    """A picture of one good part, to which parts of any size are matched."""

    def __init__(self, picture: np.ndarray, has_bore: bool | None = None, rings_only: bool = False) -> None:
        self.part = good = RoundPart.in_picture(picture, has_bore)
        self._rings_only = rings_only
        self._templates: dict[int, _FaceTemplate] = {}  # by radius
        finest = self._template(self.common_radius(good, _MAX_RADIUS_PX))
        self.has_features, self._turns = finest.has_features, finest.turns

    def _template(self, radius_px: int) -> "_FaceTemplate":
        if radius_px not in self._templates:
            self._templates[radius_px] = _FaceTemplate(self.part, radius_px, self._rings_only)
        return self._templates[radius_px]

    def part_in(self, image: np.ndarray, rims: Sequence[Circle], white_level: int = 0) -> RoundPart:
        """The part, given the good one's bore, so that a hole where there should be material counts against it."""
        part, good = RoundPart.of(image, rims, False, white_level), self.part
        if good.bore is None:
            return part
        size = good.bore.radius * part.rim.radius / good.rim.radius
        # Its own bore is used if that is about right, since a small error there is for the gauge to judge.
        own = (
            each
            for each in rims[1:]
            if math.dist(each[:2], part.rim[:2]) + abs(each.radius - size) < _BORE_SLACK * size
        )
        return part._replace(bore=next(own, part.rim._replace(radius=size)))

    def common_radius(self, part: RoundPart, limit_px: int) -> int:
        """The radius at which to compare: that of the smaller part, so that neither has detail that the other lacks."""
        radius = min(self.part.rim.radius, part.rim.radius, limit_px)
        return max(round(radius / _SIZE_STEP_PX), 1) * _SIZE_STEP_PX

    def match(self, part: RoundPart, measure: Measure = "normalised", mirrored: bool = False) -> FaceMatch:
        template = self._template(self.common_radius(part, _MAX_RADIUS_PX))
        if not self.has_features:
            return FaceMatch(0.0, None, 0.0)
        if not template.has_features or (self._turns and not template.turns):
            raise InputError("the part is too small in the image to show the good face's pattern")
        return template.match(part, measure, mirrored)


class _FaceTemplate:
    """A good face at one size, unrolled, and divided by the `light` that fell on it."""

    def __init__(self, good: RoundPart, radius_px: int, rings_only: bool, light: np.ndarray | float = 1.0) -> None:
        self._radius_px = radius_px
        inner, outer = good.span(radius_px)
        radii = np.linspace(max(inner, 0.5), outer, round((outer - inner) / _RING_STEP_PX) + 1)[:, None]
        points = polar_grid(radii, _ANGLES).astype(np.complex64)
        self._grid = points + complex(radius_px, radius_px)
        self._weights = np.sqrt(radii / radii.mean()).astype(np.float32)  # so that equal areas count equally
        lighting = np.stack([np.ones(points.shape, np.float32), points.real, points.imag]) * self._weights
        self._lighting = lighting.reshape(3, -1) / np.linalg.norm(lighting.reshape(3, -1), axis=1, keepdims=True)
        view = good.view(radius_px)
        self._flat = view.smoothed(_SMOOTHING_PX) / light
        self._whole = self._unrolled(self._flat)
        self._turning = _without_rings(self._whole)
        rings, turning = float((self._whole - self._turning).std()), float(self._turning.std())
        least = max(_LEAST_FEATURE_CONTRAST, _ABOVE_NOISE * _noise(view), _ROUND_ERROR * rings)
        least *= 1 if np.isscalar(light) else _LEFT_OF_STROKES
        self.turns = not rings_only and turning > least
        # The score is the worst of several aspects. Rings match at any angle and would outweigh a logo, and the
        # logo's overall patch of ink would outweigh its letters.
        self._aspects: list[tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]]
        self._aspects = [(np.asarray, self._whole), (_without_rings, self._turning)]
        if (detail := _detail(self._whole)).std() > least:
            self._aspects.append((_detail, detail))
        self.has_features = self.turns or rings > _LEAST_RING_CONTRAST
        shade = _shade(self._flat, view.mask)
        self._shade_rows, self._unshaded = _without_rings(self._unrolled(shade)), None
        if self.turns and np.isscalar(light) and self._shade_rows.std() > _LEAST_SHADOW * turning:
            unshaded = _FaceTemplate(good, radius_px, rings_only, shade)
            self._unshaded = unshaded if unshaded.turns else None

    def match(self, part: RoundPart, measure: Measure = "normalised", mirrored: bool = False) -> FaceMatch:
        """Broad shades that lie just as they do on the good face are a shadow, and finer print gives the angle."""
        view = part.view(self._radius_px)
        flat = view.smoothed(_SMOOTHING_PX)
        if self._unshaded:
            shade = _shade(flat, view.mask)
            if likeness(_without_rings(self._unrolled(shade)), self._shade_rows, "correlation") > _SAME_SHADOW:
                return self._unshaded._match(flat / shade, measure, mirrored)
        return self._match(flat, measure, mirrored)

    def _match(self, flat: np.ndarray, measure: Measure, mirrored: bool) -> FaceMatch:
        flat = cv2.flip(flat, 1) if mirrored else flat
        whole = self._unrolled(flat)
        if not self.turns:
            rings, good = whole - _without_rings(whole), self._whole - self._turning
            return FaceMatch(likeness(rings, good, measure), None, float(rings.std() / good.std()))
        score, angle = self._best_turn(whole, measure)
        shift = self._shift(flat, angle)
        if math.hypot(*shift) > _LEAST_SHIFT_PX:
            moved = self._unrolled(flat, *shift)
            if (better := self._best_turn(moved, measure))[0] > score:
                whole, (score, angle) = moved, better
            else:
                shift = (0.0, 0.0)
        contrast = float(_without_rings(whole).std() / self._turning.std())
        return FaceMatch(score, angle, contrast, (shift[0] / self._radius_px, shift[1] / self._radius_px))

    def _unrolled(self, flat: np.ndarray, dx: float = 0.0, dy: float = 0.0) -> np.ndarray:
        """A row for each ring, less the mean and any even slope of the light."""
        rows = sample(flat, self._grid + complex(dx, dy)) * self._weights
        return rows - (self._lighting @ rows.ravel() @ self._lighting).reshape(rows.shape)

    def _best_turn(self, whole: np.ndarray, measure: Measure) -> tuple[float, float]:
        """The score of the worst aspect at the best angle, and that angle."""
        turning = _without_rings(whole)
        twice = np.hstack([turning[:, -_WRAP:], turning, turning, turning[:, :_WRAP]])
        columns = best_match(twice, self._turning, measure, centred=False).x - (_ANGLES - 1) / 2 - _WRAP
        first, share = math.floor(columns), columns % 1
        back = (1 - share) * np.roll(turning, -first, axis=1) + share * np.roll(turning, -first - 1, axis=1)
        score = min(likeness(aspect(whole - turning + back), own, measure) for aspect, own in self._aspects)
        return score, columns * 360 / _ANGLES % 360

    def _shift(self, flat: np.ndarray, angle_deg: float) -> tuple[float, float]:
        """How far the print lies off centre, in x and y."""
        good = turned(self._flat, angle_deg)[_MAX_SHIFT_PX:-_MAX_SHIFT_PX, _MAX_SHIFT_PX:-_MAX_SHIFT_PX]
        found = best_match(flat, good, "correlation")
        return found.x - self._radius_px, found.y - self._radius_px


def likeness(face: np.ndarray, good: np.ndarray, measure: Measure) -> float:
    """How alike two patterns with a mean of 0 are. Each measure is scaled to give 1 for the same and 0 for a blank."""
    if spread := float(np.linalg.norm(face)):
        face = face * min(max(float(np.linalg.norm(good)) / spread, 1 / _CONTRAST_SLACK), _CONTRAST_SLACK)
    own, wanted, product = (float(np.vdot(*pair)) for pair in ((face, face), (good, good), (face, good)))
    match measure:
        case "euclidean":
            return 1 - float(np.square(face - good).sum()) / (own + wanted)
        case "absolute":
            return 1 - float(np.abs(face - good).sum() / (np.abs(face).sum() + np.abs(good).sum()))
        case "correlation":
            return product / max(own, wanted)
    return product / math.sqrt(own * wanted) if own else 0.0


def turned(square: np.ndarray, angle_deg: float, shift_px: tuple[float, float] = (0.0, 0.0)) -> np.ndarray:
    """A square image, turned clockwise about its middle and then shifted."""
    middle = (len(square) - 1) / 2
    move = cv2.getRotationMatrix2D((middle, middle), -angle_deg, 1)
    move[:, 2] = move[:, 2] + np.array(shift_px)
    return cv2.warpAffine(square, move, (len(square), len(square)), borderMode=cv2.BORDER_REPLICATE)


def _shade(flat: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The face without its strokes. Each round adds what blurring has left out, so curved shadows are followed too."""
    weights, sigma_px = mask.astype(np.float32), _SHADE_SIGMA * len(flat)
    shade, share = np.ones_like(flat), cv2.GaussianBlur(weights, (0, 0), sigma_px) + 1e-4
    for _ in range(_SHADE_ROUNDS):
        shade += cv2.GaussianBlur((flat - shade) * weights, (0, 0), sigma_px) / share
    return np.where(mask, shade.clip(0.05), flat)


def _without_rings(rows: np.ndarray) -> np.ndarray:
    return rows - rows.mean(axis=1, keepdims=True)


def _detail(rows: np.ndarray) -> np.ndarray:
    half = _DETAIL_ANGLES // 2
    return rows - cv2.blur(np.hstack([rows[:, -half:], rows, rows[:, :half]]), (_DETAIL_ANGLES, 1))[:, half:-half]


def _noise(view: FaceView) -> float:
    """The noise of one pixel, as a share of the brightness. The lower quartile keeps the print's edges out of it."""
    fine = np.abs(view.levels - cv2.blur(view.levels, (3, 3)))[view.mask]
    return 3.3 * float(np.quantile(fine, 0.25)) / view.brightness
