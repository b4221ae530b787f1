"""A part seen on rings about its pose, which takes out its place and ovality.

A pose is a `Circle`. The position at `rho` radii along the unit vector u is centre + rho * (radius u + oval conj(u)).
"""

import math

import numpy as np

from lastream.imaging.crop import Crop, crop_box
from lastream.imaging.sampling import directions, sample
from lastream.values.frame import Frame, grey_levels
from lastream.values.geometry import Circle

REACH = 1.35  # in radii; a gear's pose may lie on its roots
_MOST_RADIUS_PX = 256  # a larger part is shrunk, which bounds the work
_MARGIN_PX = 4


class PolarView:
    """The grey levels round one part, from 0 to 255."""

    def __init__(self, frame: Frame, pose: Circle) -> None:
        self.pose = pose
        self.step_px = math.ceil(pose.radius / _MOST_RADIUS_PX)  # between rings that skip no pixel
        reach_px = REACH * pose.half_axes[0] + _MARGIN_PX + 2 * self.step_px
        crop = Crop.of(frame.image, crop_box(frame.image.shape, pose.x, pose.y, reach_px)).shrunk(self.step_px)
        self._crop = crop.converted(lambda pixels: grey_levels(pixels, frame.white_level))

    def radii(self, inner_px: float, outer_px: float) -> np.ndarray:
        return np.arange(inner_px, outer_px, self.step_px)

    def rings(self, radii_px: np.ndarray, rays: int, phase: float = 0.0, pose: Circle | None = None) -> np.ndarray:
        """Levels by [ring, ray]. The first ray lies `phase` of a step past +x. `pose` is a finer one than its own."""
        pose = pose or self.pose
        positions = from_radii(
            pose, radii_px[:, None] / pose.radius, directions(rays) * np.exp(2j * np.pi * phase / rays)
        )
        return sample(self._crop.pixels, self._crop.from_image(positions))


def spokes_of(pose: Circle, units: np.ndarray) -> np.ndarray:
    """From a pose's centre to its rim."""
    return np.asarray(pose.radius * units + pose.oval * units.conj())


def from_radii(pose: Circle, rho: np.ndarray | float, units: np.ndarray) -> np.ndarray:
    """Positions in the image."""
    return np.asarray(complex(pose.x, pose.y) + rho * spokes_of(pose, units))


def in_radii(pose: Circle, positions: np.ndarray) -> np.ndarray:
    """Positions in the image, as they lie where the pose is the unit circle."""
    spokes = positions - complex(pose.x, pose.y)
    return np.asarray((pose.radius * spokes - pose.oval * spokes.conj()) / (pose.radius**2 - abs(pose.oval) ** 2))
