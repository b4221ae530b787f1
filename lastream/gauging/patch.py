"""The pixels round one part, as a single plane in which its material reads 1 and the ground 0."""

from typing import NamedTuple

import cv2
import numpy as np

from lastream.geometry import Circle

_AROUND = np.exp(2j * np.pi * (np.arange(24) + 0.5) / 24)
_LEAST_CONTRAST = 2.0  # levels of the image's own type


class Patch(NamedTuple):
    plane: np.ndarray
    corner: complex  # the image's place of the centre of the plane's first pixel
    shrink: int  # image pixels in one of the plane's
    contrast: float  # between material and ground, in levels of 255
    clipped: float  # share of the places beside the rim that are black or white

    def to_plane(self, place: complex) -> complex:
        return (place - self.corner) / self.shrink

    def level_on(self, circle: Circle, outwards: float) -> float:
        """The median of the plane on a circle that much larger, in the plane's pixels."""
        ring = self.to_plane(complex(circle.x, circle.y)) + max(circle.radius / self.shrink + outwards, 0) * _AROUND
        return float(_middle(_pixels(self.plane, ring)))


def crop_box(shape: tuple[int, ...], x: float, y: float, reach: float) -> tuple[slice, slice]:
    """Rows and columns within reach of a place, as far as the image goes."""
    rows, columns = (
        slice(min(max(int(middle - reach), 0), side), max(min(int(middle + reach) + 2, side), 0))
        for middle, side in ((y, shape[0]), (x, shape[1]))
    )
    return rows, columns


def cut_patch(image: np.ndarray, rim: Circle, wall_px: float, shrink: int) -> Patch | None:
    """None if the two sides of the rim look the same. Colour is projected onto the step from ground to material."""
    centre, beside = complex(rim.x, rim.y), 2.5 * shrink
    inside, outside = (_pixels(image, centre + (rim.radius + d) * _AROUND) for d in (-min(beside, wall_px / 2), beside))
    ground = np.atleast_1d(_middle(outside))
    step = np.atleast_1d(_middle(inside)) - ground
    size = float(step @ step)
    if size < _LEAST_CONTRAST**2:
        return None
    rows, columns = crop_box(image.shape, rim.x, rim.y, 1.3 * rim.radius + 10 * shrink)
    plane: np.ndarray = image[rows, columns].astype(np.float32)
    if shrink > 1:
        whole = plane[: len(plane) // shrink * shrink, : plane.shape[1] // shrink * shrink]
        plane = cv2.resize(whole, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
    plane = cv2.transform(plane, np.append(step, -ground @ step)[None] / size)
    white = (
        255 if image.itemsize == 1 else (1 << max(int(plane.size and image[rows, columns].max()).bit_length(), 10)) - 1
    )
    corner = complex(columns.start, rows.start) + (shrink - 1) / 2 * (1 + 1j)
    return Patch(plane, corner, shrink, float(np.abs(step).max()) * 255 / white, _clipped(inside, outside, white))


def _clipped(inside: np.ndarray, outside: np.ndarray, white: int) -> float:
    """A picture with no noise on either side was drawn, not exposed, and its black and white are true."""
    share = np.count_nonzero((inside == 0) | (outside == 0) | (inside >= white) | (outside >= white)) / inside.size
    return float(share) if share and (np.ptp(inside, axis=0).any() or np.ptp(outside, axis=0).any()) else 0.0


def _pixels(image: np.ndarray, places: np.ndarray) -> np.ndarray:
    rows = np.minimum(np.maximum((places.imag + 0.5).astype(int), 0), image.shape[0] - 1)
    return image[rows, np.minimum(np.maximum((places.real + 0.5).astype(int), 0), image.shape[1] - 1)]


def _middle(values: np.ndarray) -> np.ndarray:
    """A median along the first axis, several times as quick as NumPy's on so few values."""
    return np.sort(values, axis=0)[len(values) // 2].astype(float)
