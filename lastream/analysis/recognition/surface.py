"""Stains and scratches: a face's histogram against a good one's, and the areas where the two faces differ."""

from typing import NamedTuple

import cv2
import numpy as np
from pydantic import Field

from lastream.analysis.recognition.face import GoodFace, turned
from lastream.analysis.recognition.face_view import FaceView, RoundPart
from lastream.imaging.histogram import HistogramFeatures, histogram, histogram_distance, histogram_features
from lastream.sources.job_pictures import Picture
from lastream.values.geometry import Circle
from lastream.values.settings import Settings

_MAX_RADIUS_PX = 96  # larger parts are reduced to this, which bounds the time
_SMOOTHING_PX = 0.6
_SLACK_PX = 0.4  # how far an edge of the print may be from where it should be
_FIT_PIXELS = 2000  # the lighting is fitted to at most this many
_MEAN_LEVEL = 100  # both faces are brought to it, so that a level is one per cent
_SCRATCH_ELONGATION = 2.5  # a scratch is at least this many times as long as it is wide
_MAX_BLEMISHES = 8
_CLIPPED_WHITE, _CLIPPED_BLACK = 254, 8  # levels from the first up, and under the second, are clipped


class SurfaceSettings(Settings):
    """The key `part.surface`."""

    picture: Picture | None = None  # None is that of `face`; with neither, the face must be plain
    min_contrast_percent: float = Field(default=10.0, ge=1, le=100)  # of the face's brightness
    min_area_px: float = Field(default=4.0, gt=0)
    max_histogram_distance_percent: float = Field(default=4.0, gt=0, le=100)  # of the face's brightness


class Blemish(NamedTuple):
    kind: str  # "stain" or "scratch"
    area_px: float
    outline: np.ndarray  # (n, 2), in the image


class SurfaceResult(NamedTuple):
    features: HistogramFeatures  # of the face's grey levels, from 0 to 255
    distance_percent: float  # between its histogram and the good one's, at equal brightness
    blemishes: list[Blemish]  # the largest few, largest first
    clipped: bool  # most of the face is white or black, which would hide a mark
    clean: bool


class SurfaceCheck:
    """Finds marks that a picture of one good part does not have. With no picture, the face must be plain."""

    def __init__(
        self, good: np.ndarray | None = None, has_bore: bool | None = None, rings_only: bool = False, **limits: float
    ) -> None:
        """The limits are the keys of `part.surface`."""
        self._limits = SurfaceSettings.model_validate(limits)
        self._has_bore = has_bore
        self.good = None if good is None else GoodFace(good, has_bore, rings_only)
        self._good_views: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # by radius

    def check(self, image: np.ndarray, *rims: Circle, white_level: int = 0) -> SurfaceResult:
        """Check the part with these circles, the outer first. With none, the image must show just one part."""
        if self.good:
            part = self.good.part_in(image, rims, white_level)
            radius_px = self.good.common_radius(part, _MAX_RADIUS_PX)
        else:
            part = RoundPart.of(image, rims, self._has_bore, white_level)
            radius_px = min(round(part.rim.radius), _MAX_RADIUS_PX)
        view = part.view(radius_px)
        shares = histogram(view.levels, view.mask)
        seen = view.smoothed(_SMOOTHING_PX)
        expected, mask = self._expected(part, view)
        expected = _with_lighting_of(expected, seen, mask)
        distance = histogram_distance(histogram(_MEAN_LEVEL * seen, mask), histogram(_MEAN_LEVEL * expected, mask))
        blemishes = self._blemishes(_difference_image(seen, expected) * mask, part.rim)
        clipped = bool(shares[_CLIPPED_WHITE:].sum() + shares[:_CLIPPED_BLACK].sum() > 0.5)
        clean = not (blemishes or clipped) and distance <= self._limits.max_histogram_distance_percent
        return SurfaceResult(histogram_features(shares), distance, blemishes, clipped, clean)

    def _expected(self, part: RoundPart, view: FaceView) -> tuple[np.ndarray, np.ndarray]:
        """The good face laid over this one, and a mask of where both show."""
        if self.good is None or not self.good.has_features:
            return np.ones_like(view.levels), view.mask
        radius = len(view.mask) // 2
        match = self.good.match(part)
        shift = (match.shift[0] * radius, match.shift[1] * radius)
        levels, mask = (turned(each, match.angle_deg or 0.0, shift) for each in self._good_view(radius))
        return levels, view.mask & (mask > 0)

    def _good_view(self, radius_px: int) -> tuple[np.ndarray, np.ndarray]:
        """The good face's smoothed levels and its mask, at this size."""
        assert self.good
        if radius_px not in self._good_views:
            view = self.good.part.view(radius_px)
            self._good_views[radius_px] = view.smoothed(_SMOOTHING_PX), view.mask.astype(np.uint8)
        return self._good_views[radius_px]

    def _blemishes(self, difference: np.ndarray, rim: Circle) -> list[Blemish]:
        """The largest connected areas that differ by more than the limit."""
        radius = len(difference) // 2
        scale = rim.radius / radius  # from the view's pixels to the image's
        contrast = self._limits.min_contrast_percent / 100
        _, labels, stats, _ = cv2.connectedComponentsWithStats((difference > contrast).astype(np.uint8))
        areas = stats[1:, cv2.CC_STAT_AREA] * scale**2
        blemishes = []
        for index in np.argsort(-areas, kind="stable")[:_MAX_BLEMISHES]:
            if areas[index] >= self._limits.min_area_px:
                hull = cv2.convexHull(cv2.findNonZero((labels == index + 1).astype(np.uint8)))
                width, length = sorted(side + 1 for side in cv2.minAreaRect(hull)[1])
                kind = "scratch" if length >= _SCRATCH_ELONGATION * width else "stain"
                outline = (_outline_round(hull.reshape(-1, 2)) - radius) * scale + rim[:2]
                blemishes.append(Blemish(kind, float(areas[index]), outline))
        return blemishes


def _with_lighting_of(good: np.ndarray, seen: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The good face with this one's brightness, slope of light and sharpness."""
    ramp = np.linspace(-1, 1, len(good), dtype=np.float32)
    softening = cv2.GaussianBlur(good, (0, 0), 1.5) - good
    terms = np.stack([good, good * ramp, good * ramp[:, None], softening]).reshape(4, -1)
    chosen = np.flatnonzero(mask)
    chosen = chosen[:: len(chosen) // _FIT_PIXELS + 1]
    known = terms[:, chosen]
    wanted = seen.ravel()[chosen]
    weights = np.ones_like(wanted)
    ridge = 1e-3 * np.eye(4, dtype=np.float32)
    for _ in range(3):  # each round gives less weight to what does not fit, so that a stain is not taken for shading
        factors = np.linalg.solve((known * weights) @ known.T + ridge, (known * weights) @ wanted)
        weights = 1 / (1 + np.square((factors @ known - wanted) / 0.05))
    return (factors @ terms).reshape(good.shape)


def _difference_image(seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """How much darker or brighter each pixel is than a slight shift of the print would explain."""
    near = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    low = expected + _SLACK_PX * (cv2.erode(expected, near) - expected)
    high = expected + _SLACK_PX * (cv2.dilate(expected, near) - expected)
    return np.maximum(low - seen, seen - high)


def _outline_round(points: np.ndarray) -> np.ndarray:
    """A convex outline that stands clear of the points, so that it does not hide what it marks."""
    round_each = points[:, None] + np.array([(2, 0), (1, 1), (0, 2), (-1, 1), (-2, 0), (-1, -1), (0, -2), (1, -1)])
    return cv2.convexHull(round_each.reshape(-1, 2).astype(np.float32)).reshape(-1, 2)
