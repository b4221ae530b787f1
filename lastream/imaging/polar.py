"""The polar view of a part: its grey levels on rings about its centre, which removes its position and ovality.

The part's pose is a `Circle`. The point at `rho` radii along the unit vector u is
centre + rho * (radius * u + oval * conj(u)).
"""

import math

import numpy as np

from lastream.imaging.crop import Crop, crop_box
from lastream.imaging.sampling import directions, sample
from lastream.values.frame import Frame, grey_levels
from lastream.values.geometry import Circle

REACH = 1.35  # of the view, in radii; a gear's circle may fit the roots of its teeth, and the tips must be in view
_MAX_RADIUS_PX = 256  # a larger part is shrunk, which bounds the work
_MARGIN_PX = 4


class PolarView:
    """Samples the grey levels on and round one part, from 0 to 255."""

    def __init__(self, frame: Frame, pose: Circle) -> None:
        self.pose = pose
        self.step_px = math.ceil(pose.radius / _MAX_RADIUS_PX)  # the spacing of rings that skips no pixel of the crop
        reach_px = REACH * pose.half_axes[0] + _MARGIN_PX + 2 * self.step_px
        crop = Crop.of(frame.image, crop_box(frame.image.shape, pose.x, pose.y, reach_px)).shrunk(self.step_px)
        self._crop = crop.converted(lambda pixels: grey_levels(pixels, frame.white_level))

    def radii(self, inner_px: float, outer_px: float) -> np.ndarray:
        """Return ring radii from `inner_px` up to `outer_px`, one pixel of the crop apart."""
        return np.arange(inner_px, outer_px, self.step_px)

    def rings(self, radii_px: np.ndarray, rays: int, phase: float = 0.0, pose: Circle | None = None) -> np.ndarray:
        """Return the grey levels, indexed by [ring, ray].

        The first ray lies `phase` of a ray's spacing past +x. `pose` replaces the view's own, as with a finer fit.
        """
        pose = pose or self.pose
        units = directions(rays) * np.exp(2j * np.pi * phase / rays)
        positions = from_radii(pose, radii_px[:, None] / pose.radius, units)
        return sample(self._crop.pixels, self._crop.from_image(positions))


def spokes_of(pose: Circle, units: np.ndarray) -> np.ndarray:
    """Return the vectors from a pose's centre to its rim, for these unit vectors."""
    return np.asarray(pose.radius * units + pose.oval * units.conj())


def from_radii(pose: Circle, rho: np.ndarray | float, units: np.ndarray) -> np.ndarray:
    """Return the image positions at `rho` radii from a pose's centre, along these unit vectors."""
    return np.asarray(complex(pose.x, pose.y) + rho * spokes_of(pose, units))


def to_pose_coordinates(pose: Circle, positions: np.ndarray) -> np.ndarray:
    """Map image positions to coordinates in which the pose is the unit circle. This is the inverse of `from_radii`."""
    offsets = positions - complex(pose.x, pose.y)
    return np.asarray((pose.radius * offsets - pose.oval * offsets.conj()) / (pose.radius**2 - abs(pose.oval) ** 2))
