"""A piece of an image in grey, shrunk so that the work on a large part is bounded. Places are complex: x + iy."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

TILE_PX = 384  # shrunk pixels, without the overlap


class Crop(NamedTuple):
    grey: np.ndarray  # float32, in the image's own levels
    origin: complex  # where its pixel (0, 0) lies in the image
    shrink: int

    def to_image(self, place: complex) -> complex:
        return self.origin + place * self.shrink


def crop_of(image: np.ndarray, shrink: int, left: int = 0, top: int = 0, side: int | None = None) -> Crop:
    """A square as far as the image goes, or all of it."""
    right, bottom = (None, None) if side is None else (max(left + side, 0), max(top + side, 0))
    left, top = max(left, 0), max(top, 0)
    piece = image[top:bottom, left:right]
    height, width = piece.shape[0] // shrink, piece.shape[1] // shrink
    origin = complex(left, top) + (shrink - 1) / 2 * (1 + 1j)
    if not height or not width:
        return Crop(np.zeros((1, 1), np.float32), origin, shrink)
    piece = np.ascontiguousarray(piece[: height * shrink, : width * shrink], image.dtype.newbyteorder("="))
    if piece.ndim == 3 and piece.shape[2] > 1:
        piece = cv2.cvtColor(piece, cv2.COLOR_BGR2GRAY)
    if shrink > 1:
        piece = cv2.resize(piece, (width, height), interpolation=cv2.INTER_AREA)
    return Crop(piece.reshape(height, width).astype(np.float32), origin, shrink)


def crop_round(image: np.ndarray, shrink: int, centre: complex, reach_px: float) -> Crop:
    return crop_of(image, shrink, int(centre.real - reach_px), int(centre.imag - reach_px), int(2 * reach_px) + 2)


def tiles(image: np.ndarray, shrink: int, overlap_px: float) -> Iterator[Crop]:
    """Whatever is no larger than the overlap lies whole in at least one."""
    step, overlap = TILE_PX * shrink, int(overlap_px)
    for top in range(0, max(image.shape[0] - overlap, 1), step):
        for left in range(0, max(image.shape[1] - overlap, 1), step):
            yield crop_of(image, shrink, left, top, step + overlap)


def sample(plane: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Interpolated values at a 2-D array of places. The border is repeated outwards, so it is no edge."""
    pairs = np.ascontiguousarray(places, np.complex64).view(np.float32).reshape(*places.shape, 2)
    return cv2.remap(plane, pairs, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def places_of(mask: np.ndarray) -> np.ndarray:
    rows, columns = np.divmod(np.flatnonzero(mask), mask.shape[1])
    return columns + 1j * rows


def as_points(places: np.ndarray) -> np.ndarray:
    """As (n, 2): x and y."""
    return np.stack([places.real, places.imag], -1)
