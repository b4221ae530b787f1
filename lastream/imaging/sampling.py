"""Reading an image at chosen positions, and on rings about a centre. Positions are complex numbers, x + iy."""

from functools import lru_cache

import cv2
import numpy as np

_CIRCLE_SAMPLES = 24


@lru_cache(256)
def directions(count: int, offset: float = 0.0) -> np.ndarray:
    """Return read-only unit vectors, evenly spread from +x towards +y. The first is `offset` of a step past +x."""
    units = np.exp(2j * np.pi * (np.arange(count) + offset) / count)
    units.flags.writeable = False
    return units


def polar_grid(radii: np.ndarray, count: int) -> np.ndarray:
    """Return positions about 0, indexed by [ring, direction]. In samples taken there, a rotation shifts each row."""
    return np.outer(radii, directions(count))


def sample(plane: np.ndarray, positions: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """Interpolate a plane at a 2-D array of positions. The border is repeated outwards, so that it makes no edge."""
    pairs = np.ascontiguousarray(positions, np.complex64).view(np.float32).reshape(*positions.shape, 2)
    return cv2.remap(plane, pairs, None, interpolation, borderMode=cv2.BORDER_REPLICATE)


def pixels_on_circle(image: np.ndarray, centre: complex, radius_px: float | np.ndarray) -> np.ndarray:
    """Return the pixels nearest to a few evenly spread points of a circle, indexed by [point] or [point, channel].

    If `radius_px` is a column of radii, the result has a row for each circle.
    """
    positions = centre + radius_px * directions(_CIRCLE_SAMPLES, 0.5)
    pairs = np.maximum((positions.view(float) + 0.5).astype(int), 0)  # x and y in turn
    rows = np.minimum(pairs[..., 1::2], image.shape[0] - 1)
    columns = np.minimum(pairs[..., ::2], image.shape[1] - 1)
    return image[rows, columns]


def quick_quantile(samples: np.ndarray, share: float = 0.5) -> np.ndarray:
    """Return a quantile along the first axis, without interpolation. On few samples it is much quicker than NumPy's."""
    return np.sort(samples, axis=0)[int(share * len(samples))]


def quick_median(samples: np.ndarray) -> float:
    return float(quick_quantile(samples))


def positions_of(mask: np.ndarray) -> np.ndarray:
    """Return the positions of a mask's true pixels."""
    rows, columns = np.divmod(np.flatnonzero(mask), mask.shape[1])
    return columns + 1j * rows


def as_points(positions: np.ndarray) -> np.ndarray:
    """Convert complex positions to an array whose last axis is x and y."""
    return np.stack([positions.real, positions.imag], -1)


def as_positions(points: np.ndarray) -> np.ndarray:
    """Convert an array whose last axis is x and y to complex positions."""
    return points @ np.array([1, 1j])
