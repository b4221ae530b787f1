"""Whether a part's face matches a good one, at any rotation.

Both faces are unrolled about their centres, with a row for each ring, so that a rotation is a shift along the rows.
An unrolled face is the sum of its rings, which are the means of the rows, and its pattern, which is the rest.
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
from lastream.sources.job_pictures import Picture
from lastream.values.errors import InputError
from lastream.values.geometry import Circle
from lastream.values.settings import Settings

_MIN_SCORES: dict[Measure, float] = {"euclidean": 0.9, "absolute": 0.82, "correlation": 0.9, "normalised": 0.9}
_MIRROR_MARGIN = 0.01  # a face whose mirror image scores this much more is mirrored, however well it scores itself
_MIN_CONTRAST = 0.4  # of the good print's; the normalised measure alone would pass the faintest trace of a print
_CONTRAST_SLACK = 1.25  # light and focus change a print's contrast by this factor, so every measure forgives it
_BORE_SLACK = 0.3  # a part's bore may differ from the good one's by this share of its radius

_MAX_RADIUS_PX = 40  # larger parts are reduced to this, which bounds the time
_SIZE_STEP_PX = 4  # templates are made at multiples of this radius
_SMOOTHING_PX = 1.0
_ANGLES = 144  # the columns of the polar grid
_RING_STEP_PX = 1.5  # between its rows
_WRAP_COLUMNS = 2  # columns past a full turn, so that a peak at either end has both neighbours
_DETAIL_ANGLES = 11  # a feature narrower than this many columns is detail
_MIN_SHIFT_PX, _MAX_SHIFT_PX = 0.4, 3  # a print that is off centre by between these is matched again, shifted

# Shading is the broad part of a face's brightness, without the strokes of its print.
_SHADING_SIGMA = 0.07  # a share of the diameter
_SHADING_ROUNDS = 4
_UNSHADED_CONTRAST_SHARE = 0.5  # of the strokes' contrast, that is left once the shading is divided out
_MIN_SHADOW_CONTRAST = 0.5  # shading with this share of the pattern's contrast may be a shadow
_SAME_SHADOW_LIKENESS = 0.6  # two faces whose shading is more alike than this lie in the same shadow

# A good face has an angle if its pattern's contrast, as root mean square, is above all of these three.
_MIN_PATTERN_CONTRAST = 0.025  # a share of the brightness
_MIN_OVER_NOISE = 0.7  # a share of a pixel's noise; smoothing leaves 0.3 of it
_MIN_OVER_RINGS = 0.1  # a share of the rings' contrast, which a small error in their centre turns into a pattern
_MIN_RING_CONTRAST = 0.05  # rings need more, since a soft rim darkens the outer rings of a blank face


class FaceSettings(Settings):
    """The key `part.face`."""

    picture: Picture  # of one good part
    measure: Measure = "normalised"
    min_score: float | None = Field(default=None, ge=0.1, lt=1)  # None is the measure's default
    rings_only: bool = False  # for a liner or a ridge, on a face whose grain differs from part to part

    @field_validator("measure", mode="before")
    @classmethod
    def _accept_any_spelling(cls, measure: object) -> object:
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
        self._measure = measure
        self.min_score = _MIN_SCORES[measure] if min_score is None else min_score

    def check(self, image: np.ndarray, *rims: Circle, white_level: int = 0) -> FaceResult:
        """Check the part with these circles, the outer first. With none, the image must show just one part."""
        part = self.good.part_in(image, rims, white_level)
        match = self.good.match(part, self._measure)
        return FaceResult(match.score, match.angle_deg, self._fault(part, match))

    def _fault(self, part: RoundPart, match: FaceMatch) -> str:
        if match.contrast < _MIN_CONTRAST:
            return "blank"
        to_beat = max(match.score + _MIRROR_MARGIN, self.min_score)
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
        self.has_features = finest.has_features
        self._has_angle = finest.has_angle

    def _template(self, radius_px: int) -> "_FaceTemplate":
        if radius_px not in self._templates:
            self._templates[radius_px] = _FaceTemplate(self.part, radius_px, self._rings_only)
        return self._templates[radius_px]

    def part_in(self, image: np.ndarray, rims: Sequence[Circle], white_level: int = 0) -> RoundPart:
        """The part in an image, with the good one's bore, so that a hole where there should be material counts."""
        part = RoundPart.of(image, rims, has_bore=False, white_level=white_level)
        good = self.part
        if good.bore is None:
            return part
        bore_radius = good.bore.radius * part.rim.radius / good.rim.radius
        # Its own bore is used if that is about right, since a small error there is for the gauge to judge.
        for circle in rims[1:]:
            error_px = math.dist(circle[:2], part.rim[:2]) + abs(circle.radius - bore_radius)
            if error_px < _BORE_SLACK * bore_radius:
                return part._replace(bore=circle)
        return part._replace(bore=part.rim._replace(radius=bore_radius))

    def common_radius(self, part: RoundPart, limit_px: int) -> int:
        """The radius at which to compare: that of the smaller part, so that neither has detail that the other lacks."""
        radius = min(self.part.rim.radius, part.rim.radius, limit_px)
        return max(round(radius / _SIZE_STEP_PX), 1) * _SIZE_STEP_PX

    def match(self, part: RoundPart, measure: Measure = "normalised", mirrored: bool = False) -> FaceMatch:
        """Match a part's face, or its mirror image, to the good one. Raises InputError if the part is too small."""
        template = self._template(self.common_radius(part, _MAX_RADIUS_PX))
        if not self.has_features:
            return FaceMatch(0.0, None, 0.0)
        if not template.has_features or (self._has_angle and not template.has_angle):
            raise InputError("the part is too small in the image to show the good face's pattern")
        return template.match(part, measure, mirrored)


class _FaceTemplate:
    """A good face at one size, unrolled. If its `shading` is given, that is divided out."""

    def __init__(self, good: RoundPart, radius_px: int, rings_only: bool, shading: np.ndarray | None = None) -> None:
        self._radius_px = radius_px
        inner, outer = good.span(radius_px)
        radii = np.linspace(max(inner, 0.5), outer, round((outer - inner) / _RING_STEP_PX) + 1)[:, None]
        points = polar_grid(radii, _ANGLES).astype(np.complex64)
        self._grid = points + complex(radius_px, radius_px)
        self._weights = np.sqrt(radii / radii.mean()).astype(np.float32)  # so that equal areas count equally
        # An orthonormal basis of even light: a constant, and a slope in x and in y.
        lighting = np.stack([np.ones(points.shape, np.float32), points.real, points.imag]) * self._weights
        self._lighting = lighting.reshape(3, -1) / np.linalg.norm(lighting.reshape(3, -1), axis=1, keepdims=True)

        view = good.view(radius_px)
        self._levels = view.smoothed(_SMOOTHING_PX)
        if shading is not None:
            self._levels = self._levels / shading
        self._whole = self._unrolled(self._levels)
        self._pattern = _without_rings(self._whole)
        ring_contrast = float((self._whole - self._pattern).std())
        pattern_contrast = float(self._pattern.std())
        min_contrast = max(_MIN_PATTERN_CONTRAST, _MIN_OVER_NOISE * _noise(view), _MIN_OVER_RINGS * ring_contrast)
        if shading is not None:
            min_contrast *= _UNSHADED_CONTRAST_SHARE
        self.has_angle = not rings_only and pattern_contrast > min_contrast
        self.has_features = self.has_angle or ring_contrast > _MIN_RING_CONTRAST

        # The score is the worst of several aspects. Rings match at any angle and would outweigh a logo, and the
        # logo's overall patch of ink would outweigh its letters. Each is a filter, and the good face through it.
        self._aspects: list[tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]]
        self._aspects = [(np.asarray, self._whole), (_without_rings, self._pattern)]
        detail = _detail(self._whole)
        if detail.std() > min_contrast:
            self._aspects.append((_detail, detail))

        # If the shading is strong enough to be a shadow, keep a second template without it.
        self._unshaded = None
        if self.has_angle and shading is None:
            own_shading = _shading(self._levels, view.mask)
            self._shading_rows = _without_rings(self._unrolled(own_shading))
            if self._shading_rows.std() > _MIN_SHADOW_CONTRAST * pattern_contrast:
                unshaded = _FaceTemplate(good, radius_px, rings_only, own_shading)
                self._unshaded = unshaded if unshaded.has_angle else None

    def match(self, part: RoundPart, measure: Measure = "normalised", mirrored: bool = False) -> FaceMatch:
        """Match a part's face. Shading that lies just as on the good face is a fixed shadow, and is divided out."""
        view = part.view(self._radius_px)
        levels = view.smoothed(_SMOOTHING_PX)
        if self._unshaded:
            shading = _shading(levels, view.mask)
            shading_rows = _without_rings(self._unrolled(shading))
            if likeness(shading_rows, self._shading_rows, "correlation") > _SAME_SHADOW_LIKENESS:
                return self._unshaded._match(levels / shading, measure, mirrored)
        return self._match(levels, measure, mirrored)

    def _match(self, levels: np.ndarray, measure: Measure, mirrored: bool) -> FaceMatch:
        if mirrored:
            levels = cv2.flip(levels, 1)
        whole = self._unrolled(levels)
        if not self.has_angle:
            rings = whole - _without_rings(whole)
            good_rings = self._whole - self._pattern
            return FaceMatch(likeness(rings, good_rings, measure), None, float(rings.std() / good_rings.std()))
        score, angle_deg = self._best_angle(whole, measure)
        shift = self._print_offset(levels, angle_deg)
        if math.hypot(*shift) > _MIN_SHIFT_PX:
            shifted = self._unrolled(levels, *shift)
            shifted_score, shifted_angle_deg = self._best_angle(shifted, measure)
            if shifted_score > score:
                whole = shifted
                score, angle_deg = shifted_score, shifted_angle_deg
            else:
                shift = (0.0, 0.0)
        contrast = float(_without_rings(whole).std() / self._pattern.std())
        return FaceMatch(score, angle_deg, contrast, (shift[0] / self._radius_px, shift[1] / self._radius_px))

    def _unrolled(self, levels: np.ndarray, dx: float = 0.0, dy: float = 0.0) -> np.ndarray:
        """A row for each ring about the point (dx, dy) from the middle, less the mean and any even slope of light."""
        rows = sample(levels, self._grid + complex(dx, dy)) * self._weights
        return rows - (self._lighting @ rows.ravel() @ self._lighting).reshape(rows.shape)

    def _best_angle(self, whole: np.ndarray, measure: Measure) -> tuple[float, float]:
        """The score of the worst aspect at the best angle, and that angle in degrees."""
        pattern = _without_rings(whole)
        two_turns = np.hstack([pattern[:, -_WRAP_COLUMNS:], pattern, pattern, pattern[:, :_WRAP_COLUMNS]])
        columns = best_match(two_turns, self._pattern, measure, centred=False).x - (_ANGLES - 1) / 2 - _WRAP_COLUMNS
        first = math.floor(columns)
        share = columns % 1
        turned_back = (1 - share) * np.roll(pattern, -first, axis=1) + share * np.roll(pattern, -first - 1, axis=1)
        aligned = whole - pattern + turned_back
        score = min(likeness(aspect(aligned), good, measure) for aspect, good in self._aspects)
        return score, columns * 360 / _ANGLES % 360

    def _print_offset(self, levels: np.ndarray, angle_deg: float) -> tuple[float, float]:
        """How far the print lies off centre, in x and y."""
        good = turned(self._levels, angle_deg)[_MAX_SHIFT_PX:-_MAX_SHIFT_PX, _MAX_SHIFT_PX:-_MAX_SHIFT_PX]
        found = best_match(levels, good, "correlation")
        return found.x - self._radius_px, found.y - self._radius_px


def likeness(face: np.ndarray, good: np.ndarray, measure: Measure) -> float:
    """How alike two patterns with a mean of 0 are. Each measure is scaled to give 1 for the same and 0 for a blank."""
    face_norm = float(np.linalg.norm(face))
    if face_norm:  # bring its contrast towards the good one's, as far as light and focus could explain
        face = face * min(max(float(np.linalg.norm(good)) / face_norm, 1 / _CONTRAST_SLACK), _CONTRAST_SLACK)
    face_energy = float(np.vdot(face, face))
    good_energy = float(np.vdot(good, good))
    product = float(np.vdot(face, good))
    match measure:
        case "euclidean":
            return 1 - float(np.square(face - good).sum()) / (face_energy + good_energy)
        case "absolute":
            return 1 - float(np.abs(face - good).sum() / (np.abs(face).sum() + np.abs(good).sum()))
        case "correlation":
            return product / max(face_energy, good_energy)
    return product / math.sqrt(face_energy * good_energy) if face_energy else 0.0


def turned(square: np.ndarray, angle_deg: float, shift_px: tuple[float, float] = (0.0, 0.0)) -> np.ndarray:
    """A square image, turned clockwise about its middle and then shifted."""
    middle = (len(square) - 1) / 2
    move = cv2.getRotationMatrix2D((middle, middle), -angle_deg, 1)
    move[:, 2] = move[:, 2] + np.array(shift_px)
    return cv2.warpAffine(square, move, (len(square), len(square)), borderMode=cv2.BORDER_REPLICATE)


def _shading(levels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The face without its strokes. Each round adds what blurring has left out, so curved shadows are followed too."""
    sigma_px = _SHADING_SIGMA * len(levels)
    weights = mask.astype(np.float32)
    blurred_weights = cv2.GaussianBlur(weights, (0, 0), sigma_px) + 1e-4
    shading = np.ones_like(levels)
    for _ in range(_SHADING_ROUNDS):
        shading += cv2.GaussianBlur((levels - shading) * weights, (0, 0), sigma_px) / blurred_weights
    return np.where(mask, shading.clip(0.05), levels)


def _without_rings(rows: np.ndarray) -> np.ndarray:
    return rows - rows.mean(axis=1, keepdims=True)


def _detail(rows: np.ndarray) -> np.ndarray:
    """The narrow features of an unrolled face: a high-pass filter along each ring."""
    half = _DETAIL_ANGLES // 2
    return rows - cv2.blur(np.hstack([rows[:, -half:], rows, rows[:, :half]]), (_DETAIL_ANGLES, 1))[:, half:-half]


def _noise(view: FaceView) -> float:
    """The noise of one pixel, as a share of the brightness. The lower quartile keeps the print's edges out of it."""
    fine = np.abs(view.levels - cv2.blur(view.levels, (3, 3)))[view.mask]
    return 3.3 * float(np.quantile(fine, 0.25)) / view.brightness
