"""A round part's face, cut out of an image and brought to a chosen size."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np

from lastream import jit
from lastream.detection.finder import NO_HINTS, Finder
from lastream.detection.rim import as_circles
from lastream.errors import InputError
from lastream.frame import white_level_of
from lastream.geometry import Circle
from lastream.imaging.levels import grey_levels

LEAST_RADIUS_PX = 12
MARGIN_PX, MARGIN_SHARE = 3.0, 0.06  # the greater is left out along a rim, where the belt blurs into the face
LEAST_WALL_PX = 2  # between those margins
CONCENTRIC = 0.2  # of the outer radius
LIKE_THE_BELT = 0.25  # of the contrast between face and belt
RIVAL = 0.7  # of the largest part's radius
LEAST_SCORE = 0.6
PADDING_PX = 8  # round a picture, which may be cropped right up to the rim


class FaceView(NamedTuple):
    """A square with the part's centre in the middle."""

    levels: np.ndarray  # float32 grey
    mask: np.ndarray  # true on the face, clear of its rims

    @property
    def brightness(self) -> float:
        return float(self.levels[self.mask].mean()) + 1  # with a level added, so that black is flat too

    def smoothed(self, sigma_px: float) -> np.ndarray:
        """The levels over their mean, with nothing of the belt blurred in. It is 1 away from the face."""
        weights = self.mask.astype(np.float32)
        light, share = (cv2.GaussianBlur(each, (0, 0), sigma_px) for each in ((self.levels + 1) * weights, weights))
        return (light / self.brightness + 1e-3) / (share + 1e-3)


class RoundPart(NamedTuple):
    image: np.ndarray
    rim: Circle
    bore: Circle | None
    white_level: int

    @classmethod
    def of(
        cls, image: np.ndarray, rims: Sequence[Circle] = (), has_bore: bool | None = None, white_level: int = 0
    ) -> Self:
        return cls.within(image, rims, has_bore, white_level) if rims else cls.in_picture(image, has_bore)

    @classmethod
    def within(
        cls, image: np.ndarray, rims: Sequence[Circle], has_bore: bool | None = None, white_level: int = 0
    ) -> Self:
        """From its circles, the outer first. Unless told, one is a bore if the belt shows in it, and else a liner."""
        rim = rims[0]
        inner = [each for each in rims[1:] if math.dist(each[:2], rim[:2]) < CONCENTRIC * rim.radius]
        bores = [each for each in inner if _shows_belt(image, rim, each)] if has_bore is not False else []
        bores = bores or (inner[-1:] if has_bore else [])
        return cls(image, rim, bores[0] if bores else None, white_level or white_level_of(image))

    @classmethod
    def in_picture(cls, picture: np.ndarray, has_bore: bool | None = None) -> Self:
        """The one round part that a picture shows whole."""
        if picture.dtype not in (np.uint8, np.uint16) or not grey_levels(picture).any():
            raise InputError("it must be an image of 8 or 16 bits, and not all black")
        circles = _whole_circles(picture, PADDING_PX)
        if circles and _room(picture, circles[0]) > circles[0].radius + MARGIN_PX:
            circles = _whole_circles(picture, 0)  # as in a frame, without the padding's own edges
        if not circles or circles[0].radius < LEAST_RADIUS_PX:
            raise InputError(f"it shows no whole round part of at least {2 * LEAST_RADIUS_PX} px across")
        rim = circles[0]
        if any(math.dist(each[:2], rim[:2]) > rim.radius and each.radius > RIVAL * rim.radius for each in circles):
            raise InputError("it shows several parts. Crop it to one that is good")
        return cls.within(picture, circles, has_bore)

    @property
    def rims(self) -> list[Circle]:
        return [self.rim, self.bore] if self.bore else [self.rim]

    def span(self, radius_px: int) -> tuple[float, float]:
        """From and to which radius a view of this size shows the face."""
        scale = radius_px / self.rim.radius
        margin = max(MARGIN_PX, MARGIN_PX * scale, MARGIN_SHARE * radius_px)
        inner, outer = self.bore.radius * scale + margin if self.bore else 0.0, radius_px - margin
        if outer - inner < LEAST_WALL_PX:
            raise InputError("too little of the face is clear of its rims")
        return inner, outer

    def view(self, radius_px: int) -> FaceView:
        """Scaled so that the rim has this radius."""
        inner, outer = self.span(radius_px)
        offsets = np.arange(-radius_px, radius_px + 1, dtype=np.float32)
        mask = offsets**2 + offsets[:, None] ** 2 <= outer**2
        if self.bore:
            dx, dy = (np.subtract(self.bore[:2], self.rim[:2]) * radius_px / self.rim.radius).tolist()
            mask &= (offsets - dx) ** 2 + (offsets[:, None] - dy) ** 2 >= inner**2
        return FaceView(self._resampled(radius_px), mask)

    def _resampled(self, radius_px: int) -> np.ndarray:
        x, y, radius = self.rim[:3]
        step = radius / radius_px
        left, top = (max(int(at - radius) - 1, 0) for at in (x, y))
        crop = self.image[top : int(y + radius) + 3, left : int(x + radius) + 3]
        # Whole blocks are averaged first, as interpolation alone would skip pixels, and thin lines with them.
        block = max(int(step + 0.25), 1)
        crop = grey_levels(
            cv2.resize(crop, None, fx=1 / block, fy=1 / block, interpolation=cv2.INTER_AREA), self.white_level
        )
        origin = (np.array([x - left, y - top]) - radius + 0.5) / block - 0.5
        to_crop, side = np.column_stack([np.eye(2) * step / block, origin]), 2 * radius_px + 1
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(crop, to_crop, (side, side), None, flags, cv2.BORDER_REPLICATE)


def _whole_circles(picture: np.ndarray, pad: int) -> list[Circle]:
    """Largest first."""
    belt = np.median([picture[y, x] for y in (0, -1) for x in (0, -1)], axis=0)
    padded = cv2.copyMakeBorder(picture, pad, pad, pad, pad, cv2.BORDER_CONSTANT, value=np.ravel(belt).tolist())
    found: list[Circle] = []
    jit.load(lambda: found.extend(as_circles(Finder(4.0, None, 0).find(padded, 0, NO_HINTS))))
    circles = (each._replace(x=each.x - pad, y=each.y - pad) for each in found if each.score >= LEAST_SCORE)
    whole = (each for each in circles if _room(picture, each) >= (1 - MARGIN_SHARE) * each.radius)
    return sorted(whole, key=lambda each: -each.radius)


def _room(image: np.ndarray, circle: Circle) -> float:
    """From its centre to the nearest border."""
    return min(circle.x, circle.y, image.shape[1] - 1 - circle.x, image.shape[0] - 1 - circle.y)


def _shows_belt(image: np.ndarray, rim: Circle, inner: Circle) -> bool:
    def level(circle: Circle, radius: float) -> float:
        points = complex(circle.x, circle.y) + radius * np.exp(1j * np.linspace(0, math.tau, 32, endpoint=False))
        samples = image[
            np.clip(points.imag, 0, image.shape[0] - 1).astype(int),
            np.clip(points.real, 0, image.shape[1] - 1).astype(int),
        ]
        return float(np.median(grey_levels(samples[None], 255)))

    belt, face = level(rim, 1.1 * rim.radius + 2), level(rim, (rim.radius + inner.radius) / 2)
    return abs(level(inner, 0.6 * inner.radius) - belt) < LIKE_THE_BELT * abs(face - belt)
