"""Grey-level histograms: the features of one, and the distance between two."""

from typing import NamedTuple

import numpy as np

from lastream.values.errors import InputError
from lastream.values.frame import grey_levels

_LEVELS = 256


class HistogramFeatures(NamedTuple):
    mean: float
    variance: float
    skewness: float  # below 0 where a tail runs into the dark
    kurtosis: float  # 0 for a normal distribution
    energy: float  # 1 where all pixels are alike


def histogram(image: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    """Return the share of the pixels at each of 256 grey levels. Pixels where the mask is 0 are left out.

    A 16-bit image is scaled by its own white level, which in a crop may differ from its frame's. So convert a crop
    first, by `grey_levels` with the frame's white level.
    """
    levels = image if image.dtype == np.uint8 and image.ndim == 2 else grey_levels(image)
    if mask is not None and mask.shape != levels.shape:
        raise InputError(f"The mask's shape is {mask.shape}, but the image's is {levels.shape}.")
    chosen = levels.ravel() if mask is None else levels[mask != 0]
    if not chosen.size:
        raise InputError("A histogram needs at least one pixel, but the image or its mask is empty.")
    if chosen.dtype != np.uint8:
        chosen = np.clip(np.rint(chosen), 0, _LEVELS - 1).astype(np.uint8)
    return np.bincount(chosen, minlength=_LEVELS) / chosen.size


def histogram_features(shares: np.ndarray) -> HistogramFeatures:
    """Return the moments and energy of a `histogram`. Skewness and kurtosis are 0 where all pixels are alike."""
    levels = np.arange(len(shares))
    mean = float(shares @ levels)
    variance, third, fourth = (float(shares @ (levels - mean) ** power) for power in (2, 3, 4))
    skewness = third / variance**1.5 if variance else 0.0
    kurtosis = fourth / variance**2 - 3 if variance else 0.0
    return HistogramFeatures(mean, variance, skewness, kurtosis, float(shares @ shares))


def histogram_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return by how many grey levels the pixels must change on average to turn one `histogram` into the other.

    This is the earth mover's distance: the absolute difference of the cumulative histograms. Comparing the histograms
    bin by bin would give the greatest distance as soon as two narrow peaks separate, however little.
    """
    return float(np.abs(np.cumsum(first - second)).sum())
