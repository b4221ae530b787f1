"""Rectangles cut from an image, and shrunk to bound the work on a large part. Positions are complex: x + iy."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from lastream.values.frame import in_native_order

_TILE_PX = 384  # in shrunk pixels, without the overlap

Box = tuple[slice, slice]  # rows and columns; neither starts below 0
_Positions = TypeVar("_Positions", complex, np.ndarray)


class Crop(NamedTuple):
    """A rectangle of pixels, with the mapping between its positions and those of the whole image.

    >>> crop = Crop.of(np.zeros((100, 200), np.uint8), np.s_[10:51, 20:61]).shrunk(4)
    >>> crop.pixels.shape, crop.to_image(1 + 0j)
    ((10, 10), (25.5+11.5j))
    """

    pixels: np.ndarray
    origin: complex  # the position in the image of the centre of pixel (0, 0)
    shrink: int = 1  # the side of one of its pixels, in pixels of the image

    @classmethod
    def of(cls, image: np.ndarray, box: Box = np.s_[0:, 0:]) -> "Crop":
        """Cut a box from an image. The pixels are copied only if they are not in native byte order."""
        return cls(in_native_order(image[box]), complex(box[1].start, box[0].start))

    def converted(self, convert: Callable[[np.ndarray], np.ndarray]) -> "Crop":
        """Return the crop with a function applied to its pixels. The function must keep their height and width."""
        return Crop(convert(self.pixels), self.origin, self.shrink)

    def shrunk(self, factor: int) -> "Crop":
        """Average square blocks of `factor` pixels a side. At least one must fit, and leftover pixels are dropped."""
        if factor == 1:
            return self
        height, width = self.pixels.shape[0] // factor, self.pixels.shape[1] // factor
        blocks = self.pixels[: height * factor, : width * factor]
        pixels = cv2.resize(blocks, (width, height), interpolation=cv2.INTER_AREA)
        return Crop(pixels, self.to_image((factor - 1) / 2 * (1 + 1j)), self.shrink * factor)

    def to_image(self, positions: _Positions) -> _Positions:
        return self.origin + positions * self.shrink

    def from_image(self, positions: _Positions) -> _Positions:
        return (positions - self.origin) / self.shrink


def crop_box(shape: tuple[int, ...], x: float, y: float, reach_px: float) -> Box:
    """Return the rows and columns within reach of a position, clipped to an image of this shape."""
    height, width = shape[:2]
    top, left = min(max(int(y - reach_px), 0), height), min(max(int(x - reach_px), 0), width)
    bottom, right = max(min(int(y + reach_px) + 2, height), 0), max(min(int(x + reach_px) + 2, width), 0)
    return slice(top, bottom), slice(left, right)


def distance_to_border(shape: tuple[int, ...], x: float, y: float) -> float:
    """Return the distance from a position to the nearest border pixel of an image of this shape."""
    return min(x, y, shape[1] - 1 - x, shape[0] - 1 - y)


def grey_crop(image: np.ndarray, shrink: int, box: Box = np.s_[0:, 0:]) -> Crop:
    """Return a shrunk grey crop, as float32 in the image's own levels. A box off the image gives one black pixel."""
    crop = Crop.of(image, box)
    if min(crop.pixels.shape[:2]) < shrink:
        return Crop(np.zeros((1, 1), np.float32), crop.origin, shrink)
    return crop.converted(_grey).shrunk(shrink).converted(lambda grey: grey.astype(np.float32))


def grey_crop_around(image: np.ndarray, shrink: int, x: float, y: float, reach_px: float) -> Crop:
    """Return a `grey_crop` of the square within reach of a position."""
    return grey_crop(image, shrink, _square(int(x - reach_px), int(y - reach_px), int(2 * reach_px) + 2))


def grey_tiles(image: np.ndarray, shrink: int, overlap_px: float) -> Iterator[Crop]:
    """Yield grey crops that cover the image. An object no larger than the overlap lies wholly in at least one."""
    step = _TILE_PX * shrink
    overlap = int(overlap_px)
    for top in range(0, max(image.shape[0] - overlap, 1), step):
        for left in range(0, max(image.shape[1] - overlap, 1), step):
            yield grey_crop(image, shrink, _square(left, top, step + overlap))


def _square(left: int, top: int, side: int) -> Box:
    return slice(max(top, 0), max(top + side, 0)), slice(max(left, 0), max(left + side, 0))


def _grey(pixels: np.ndarray) -> np.ndarray:
    pixels = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))
    is_colour = pixels[0, 0].size > 1
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) if is_colour else pixels.reshape(pixels.shape[:2])
