"""Rectangles cut from an image, and shrunk so that the work on a large part is bounded. Positions are x + iy."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from lastream.values.frame import in_native_order

_TILE_PX = 384  # in shrunk pixels, without the overlap

Box = tuple[slice, slice]  # rows and columns; neither starts below 0
_Positions = TypeVar("_Positions", complex, np.ndarray)


class Crop(NamedTuple):
    """Pixels, and where in the image they come from.

    >>> crop = Crop.of(np.zeros((100, 200), np.uint8), np.s_[10:51, 20:61]).shrunk(4)
    >>> crop.pixels.shape, crop.to_image(1 + 0j)
    ((10, 10), (25.5+11.5j))
    """

    pixels: np.ndarray
    origin: complex  # the position in the image of the centre of pixel (0, 0)
    shrink: int = 1  # how many of the image's pixels make the side of one of these

    @classmethod
    def of(cls, image: np.ndarray, box: Box = np.s_[0:, 0:]) -> "Crop":
        """The pixels are not copied, unless their bytes are swapped."""
        return cls(in_native_order(image[box]), complex(box[1].start, box[0].start))

    def converted(self, convert: Callable[[np.ndarray], np.ndarray]) -> "Crop":
        return Crop(convert(self.pixels), self.origin, self.shrink)

    def shrunk(self, factor: int) -> "Crop":
        """Average blocks of this side, of which at least one must fit. Leftover rows and columns are dropped."""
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
    """The rows and columns within reach of a position, as far as an image of this shape goes."""
    top, left = min(max(int(y - reach_px), 0), shape[0]), min(max(int(x - reach_px), 0), shape[1])
    bottom, right = max(min(int(y + reach_px) + 2, shape[0]), 0), max(min(int(x + reach_px) + 2, shape[1]), 0)
    return slice(top, bottom), slice(left, right)


def distance_to_border(shape: tuple[int, ...], x: float, y: float) -> float:
    """From a position to the nearest outermost row or column of an image of this shape."""
    return min(x, y, shape[1] - 1 - x, shape[0] - 1 - y)


def grey_crop(image: np.ndarray, shrink: int, box: Box = np.s_[0:, 0:]) -> Crop:
    """One float32 plane in the image's own levels. A box that misses the image gives one black pixel."""
    crop = Crop.of(image, box)
    if min(crop.pixels.shape[:2]) < shrink:
        return Crop(np.zeros((1, 1), np.float32), crop.origin, shrink)
    return crop.converted(_grey).shrunk(shrink).converted(lambda grey: grey.astype(np.float32))


def grey_crop_around(image: np.ndarray, shrink: int, x: float, y: float, reach_px: float) -> Crop:
    return grey_crop(image, shrink, _square(int(x - reach_px), int(y - reach_px), int(2 * reach_px) + 2))


def grey_tiles(image: np.ndarray, shrink: int, overlap_px: float) -> Iterator[Crop]:
    """Crops that cover the image. An object no larger than the overlap lies wholly in at least one."""
    step, overlap = _TILE_PX * shrink, int(overlap_px)
    for top in range(0, max(image.shape[0] - overlap, 1), step):
        for left in range(0, max(image.shape[1] - overlap, 1), step):
            yield grey_crop(image, shrink, _square(left, top, step + overlap))


def _square(left: int, top: int, side: int) -> Box:
    return slice(max(top, 0), max(top + side, 0)), slice(max(left, 0), max(left + side, 0))


def _grey(pixels: np.ndarray) -> np.ndarray:
    pixels = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) if pixels[0, 0].size > 1 else pixels.reshape(pixels.shape[:2])
