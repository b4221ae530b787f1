"""Measures a round part's concentric edges. Lengths are in pixels."""

from typing import NamedTuple

import numpy as np

from lastream.imaging.polar import PolarView
from lastream.values.measurement import Reading

_RAYS = 128
LEAST_RING_SLOPE = 2.0  # in levels a pixel


class RadialProfile(NamedTuple):
    """How steeply the median level changes from a part's centre outwards. A ring is a peak."""

    radii: np.ndarray
    slopes: np.ndarray  # in levels a pixel, whatever their sign

    @classmethod
    def of(cls, polar: PolarView) -> "RadialProfile":
        radii = polar.radii(0.0, 1.1 * polar.pose.radius + 4)
        return cls(radii, np.abs(np.gradient(np.median(polar.rings(radii, _RAYS), axis=1))) / polar.step_px)

    def ring_between(self, least_px: float, greatest_px: float) -> Reading | None:
        """Return the diameter of the steepest ring between two diameters, or None if there is none."""
        slopes = self.slopes
        is_peak = (slopes[1:-1] > slopes[:-2]) & (slopes[1:-1] >= slopes[2:]) & (slopes[1:-1] >= LEAST_RING_SLOPE)
        peaks = 1 + np.flatnonzero(is_peak & (2 * self.radii[1:-1] >= least_px) & (2 * self.radii[1:-1] <= greatest_px))
        if not len(peaks):
            return None
        n = peaks[slopes[peaks].argmax()]
        pitch_px = self.radii[1] - self.radii[0]
        before, peak, after = slopes[n - 1 : n + 2]
        radius = self.radii[n] + pitch_px * (after - before) / (2 * (2 * peak - before - after))
        return Reading(2 * float(radius), 0.05 * float(pitch_px))
