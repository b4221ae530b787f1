"""A round part's face, cut out of an image and brought to a chosen size."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np

from lastream.detection.finder import NO_HINTS, Finder
from lastream.detection.rim import as_circles
from lastream.imaging.crop import Crop, crop_box, distance_to_border
from lastream.kernels import jit
from lastream.measurement.material import Patch, find_bore
from lastream.values.errors import InputError
from lastream.values.frame import grey_levels, in_native_order, white_level_of
from lastream.values.geometry import Circle

_MIN_RADIUS_PX = 12
# Along a rim the belt blurs into the face, so the greater of these is left out.
MARGIN_PX = 3.0
_MARGIN_SHARE = 0.06  # of the radius
_MIN_WALL_PX = 2  # between those margins
_MAX_BORE_OFFSET = 0.2  # a bore's centre is within this share of the outer radius from the part's
_SECOND_PART_SHARE = 0.7  # a circle beside the part with this share of its radius is another part
_SMALL_RADIUS_PX = 25  # in a larger part, levels are read further from the edges, in proportion
_MIN_SCORE = 0.6  # of a circle in a picture
_PADDING_PX = 8  # round a picture, which may be cropped right up to the rim


class FaceView(NamedTuple):
    """A square with the part's centre in the middle."""

    levels: np.ndarray  # float32 grey
    mask: np.ndarray  # true on the face, clear of its rims

    @property
    def brightness(self) -> float:
        return float(self.levels[self.mask].mean()) + 1  # one level is added, so that a black face does not divide by 0

    def smoothed(self, sigma_px: float) -> np.ndarray:
        """The smoothed levels over their mean, with none of the belt blurred in. Off the face they are 1."""
        weights = self.mask.astype(np.float32)
        blurred_levels = cv2.GaussianBlur((self.levels + 1) * weights, (0, 0), sigma_px)
        blurred_weights = cv2.GaussianBlur(weights, (0, 0), sigma_px)
        return (blurred_levels / self.brightness + 1e-3) / (blurred_weights + 1e-3)


class RoundPart(NamedTuple):
    """Where a round part lies in an image."""

    image: np.ndarray
    rim: Circle
    bore: Circle | None
    white_level: int

    @classmethod
    def of(
        cls, image: np.ndarray, rims: Sequence[Circle] = (), has_bore: bool | None = None, white_level: int = 0
    ) -> Self:
        """The part with these circles or, with none, the one part that the image shows."""
        return (
            cls.from_circles(image, rims, has_bore, white_level)
            if rims
            else cls.in_picture(image, has_bore, white_level)
        )

    @classmethod
    def from_circles(
        cls, image: np.ndarray, rims: Sequence[Circle], has_bore: bool | None = None, white_level: int = 0
    ) -> Self:
        """The part with these circles, the outer first.

        An inner circle is the bore, and so is left out of the face, only if the belt shows through it. Otherwise it
        may be a liner. With `has_bore`, the smallest is the bore if the belt shows through none.
        """
        rim = rims[0]
        white_level = white_level or white_level_of(image)
        inner = [each for each in rims[1:] if math.dist(each[:2], rim[:2]) < _MAX_BORE_OFFSET * rim.radius]
        bore = None
        if inner and has_bore is not False:
            bore = _open_bore(image, [rim, *inner], white_level)
            if bore is None and has_bore:
                bore = inner[-1]
        return cls(image, rim, bore, white_level)

    @classmethod
    def in_picture(cls, picture: np.ndarray, has_bore: bool | None = None, white_level: int = 0) -> Self:
        """The one round part that a picture shows whole. Raises InputError if there is none, or several."""
        if picture.dtype.type not in (np.uint8, np.uint16) or not grey_levels(picture).any():
            raise InputError("it must be an image of 8 or 16 bits, and not all black")
        circles = _whole_circles(picture, _PADDING_PX)
        if circles and distance_to_border(picture.shape, *circles[0][:2]) > circles[0].radius + MARGIN_PX:
            circles = _whole_circles(picture, 0)  # it needs no padding, whose own edges could disturb the fit
        if not circles or circles[0].radius < _MIN_RADIUS_PX:
            raise InputError(f"it shows no whole round part of at least {2 * _MIN_RADIUS_PX} px across")
        rim = circles[0]
        beside = [each for each in circles if math.dist(each[:2], rim[:2]) > rim.radius]
        if any(each.radius > _SECOND_PART_SHARE * rim.radius for each in beside):
            raise InputError("it shows several parts. Crop it to one that is good")
        return cls.from_circles(picture, circles, has_bore, white_level)

    @property
    def rims(self) -> list[Circle]:
        return [self.rim, self.bore] if self.bore else [self.rim]

    def span(self, radius_px: int) -> tuple[float, float]:
        """The least and greatest radius at which a view of this size shows the face."""
        scale = radius_px / self.rim.radius
        margin = max(MARGIN_PX, MARGIN_PX * scale, _MARGIN_SHARE * radius_px)
        inner = self.bore.radius * scale + margin if self.bore else 0.0
        outer = radius_px - margin
        if outer - inner < _MIN_WALL_PX:
            raise InputError("too little of the face is clear of its rims")
        return inner, outer

    def view(self, radius_px: int) -> FaceView:
        """The face, scaled so that the rim has this radius."""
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
        # Whole blocks are averaged first, as interpolation alone would skip pixels, and thin lines with them.
        crop = Crop.of(self.image, crop_box(self.image.shape, x, y, radius + 1)).shrunk(max(int(step + 0.25), 1))
        corner = crop.from_image(complex(x - radius, y - radius))
        to_crop = np.column_stack([np.eye(2) * step / crop.shrink, (corner.real, corner.imag)])
        side = 2 * radius_px + 1
        levels = grey_levels(crop.pixels, self.white_level)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(levels, to_crop, (side, side), None, flags, cv2.BORDER_REPLICATE)


def _whole_circles(picture: np.ndarray, pad: int) -> list[Circle]:
    """The circles that lie wholly in the picture, largest first."""
    picture = in_native_order(picture)
    corner_colour = np.median([picture[y, x] for y in (0, -1) for x in (0, -1)], axis=0)
    padded = cv2.copyMakeBorder(
        picture, pad, pad, pad, pad, cv2.BORDER_CONSTANT, value=np.ravel(corner_colour).tolist()
    )
    found: list[Circle] = []
    jit.load(lambda: found.extend(as_circles(Finder(4.0, None, 0).find(padded, 0, NO_HINTS))))
    circles = (each._replace(x=each.x - pad, y=each.y - pad) for each in found if each.score >= _MIN_SCORE)
    whole = (
        each
        for each in circles
        if distance_to_border(picture.shape, each.x, each.y) >= (1 - _MARGIN_SHARE) * each.radius
    )
    return sorted(whole, key=lambda each: -each.radius)


def _open_bore(image: np.ndarray, rims: Sequence[Circle], white_level: int) -> Circle | None:
    """The largest inner circle through which the belt shows."""
    patch = Patch.of(image, rims, max(round(rims[0].radius / _SMALL_RADIUS_PX), 1), white_level)
    return find_bore(patch, rims, see_through=True) if patch else None
