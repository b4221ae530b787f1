"""Finds a part's pose and unwraps it to rings, which takes out its place, size and ovality.

A pose is a `Circle`. A position on ring `rho` is centre + rho * (radius * u + oval * conj(u)), for a unit vector u.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from lastream.frame import to_8_bits
from lastream.geometry import Circle
from lastream.imaging.crop import Crop, crop_box
from lastream.imaging.sampling import as_points, directions, sample
from lastream.jit import kernel

RINGS, ANGLES, REACH = 64, 256, 1.1  # the last in radii
RHO = ((np.arange(RINGS) + 0.5) * REACH / RINGS).astype(np.float32)
# Shot noise grows as the root of the light, so in root levels it is even. The pedestal keeps black from being steep.
ROOT = np.sqrt(np.arange(256, dtype=np.float32) + 4)

PROFILE_RINGS, _PROFILE_ANGLES, _PROFILE_REACH = 72, 128, 1.3
_PROFILE_RHO = ((np.arange(PROFILE_RINGS) + 0.5) * _PROFILE_REACH / PROFILE_RINGS).astype(np.float32)
_ROOT_BYTES = np.rint(15 * ROOT).astype(np.uint8)
_MOST_STEP_PX = 1.7  # between rings; a picture is halved until samples no longer skip pixels
_MOST_MOVES, _SETTLED = 5, 0.008  # in radii
_CAPTURE = 0.05  # in radii: the picture is blurred by this, so that rings which lie apart still draw together
_DAMPING = 30.0  # a profile with less squared slope than this is mostly noise, and moves the pose little
_SCALES = np.exp(np.linspace(-0.2, 0.2, 41))
_SCALE_PRIOR = -8 * np.log(_SCALES) ** 2
_RESCALED_RHO = _SCALES[:, None] * _PROFILE_RHO[_PROFILE_RHO < REACH]
_COVER_PX, _COVER_RADII = 2.0, 0.04  # how far beyond its outline a neighbour shows


class PartPicture:
    """The pixels round one part. `usual_radius` decides how far they are shrunk, so that all are shrunk alike."""

    def __init__(self, image: np.ndarray, white_level: int, rough: Circle, usual_radius: float | None = None) -> None:
        self._rough = rough
        crop = Crop.of(image, crop_box(image.shape, rough.x, rough.y, 1.35 * rough.half_axes[0] + 2))
        step_px = (usual_radius or rough.radius) * REACH / RINGS
        while step_px / crop.shrink > _MOST_STEP_PX and min(crop.pixels.shape[:2]) > 8:
            crop = crop.shrunk(2)
        pixels = np.atleast_3d(to_8_bits(crop.pixels, white_level))
        self._crop = crop._replace(pixels=np.ascontiguousarray(pixels[..., :3]))
        self._root: np.ndarray | None = None

    def centred(self) -> Circle:
        """The pose about which its rings are most nearly level."""
        pose, shift = self._rough, np.zeros(2, complex)
        for _ in range(_MOST_MOVES):
            _misalignment(self._rings(pose), _PROFILE_RHO, np.empty((3, PROFILE_RINGS)), shift)
            step, stretch = (pose.radius * shift).tolist()
            moved = Circle(pose.x - step.real, pose.y - step.imag, pose.radius, oval=pose.oval - stretch)
            if abs(moved.oval) > 0.6 * pose.radius or math.dist(moved[:2], self._rough[:2]) > 0.25 * pose.radius:
                break
            pose = moved
            if abs(shift).sum() < _SETTLED:
                break
        return pose

    def profile(self, pose: Circle) -> np.ndarray:
        """The mean of each ring, out to beyond the rim."""
        return cv2.reduce(self._rings(pose), 1, cv2.REDUCE_AVG, dtype=cv2.CV_32F)[:, 0]

    def scaled_to(self, pose: Circle, usual_profile: np.ndarray) -> Circle:
        """The pose at which its rings have the usual radii. The detector may have taken a chamfer for the rim.

        The profile's slopes place the rings exactly, and its levels tell one ring from the next.
        """
        levels = np.interp(_RESCALED_RHO, _PROFILE_RHO, self.profile(pose))
        usual, levels = usual_profile[: levels.shape[1]], levels - levels.mean(axis=1, keepdims=True)
        likeness = _cosines(np.diff(levels), np.diff(usual)) + _cosines(levels, usual - usual.mean())
        likeness += _SCALE_PRIOR
        best = 1 + int(likeness[1:-1].argmax())
        before, peak, after = likeness[best - 1 : best + 2].tolist()
        between = min(max((after - before) / (2 * (2 * peak - before - after) + 1e-9), -1), 1)
        scale = float(_SCALES[best] * (_SCALES[1] / _SCALES[0]) ** between)
        return pose._replace(radius=scale * pose.radius, oval=scale * pose.oval)

    def unwrap(self, pose: Circle, others: Sequence[np.ndarray] = ()) -> tuple[np.ndarray, np.ndarray | None]:
        """Bytes of shape (RINGS, ANGLES, channels), and a mask of those that the polygons of other parts cover.

        The covered ones get the usual colour of their ring, so that a neighbour leaves no edge.
        """
        grid, crop = self._grid(pose, RHO, ANGLES), self._crop
        rings = np.atleast_3d(sample(crop.pixels, grid))
        if not others:
            return rings, None
        mask, margin = np.zeros(crop.pixels.shape[:2], np.uint8), _COVER_PX + _COVER_RADII * pose.radius
        for polygon in others:
            corners = np.rint(as_points(crop.from_image(polygon @ (1, 1j)))).astype(np.int32)
            cv2.fillPoly(mask, [corners], 255)
            cv2.polylines(mask, [corners], True, 255, math.ceil(2 * margin / crop.shrink))
        covered = sample(mask, grid) > 0
        for ring in np.flatnonzero(covered.any(axis=1) & ~covered.all(axis=1)):
            clear = np.sort(rings[ring, ~covered[ring]], axis=0)
            rings[ring, covered[ring]] = clear[len(clear) // 2]
        return rings, covered

    def _rings(self, pose: Circle) -> np.ndarray:
        if self._root is None:
            pixels = self._crop.pixels
            grey = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) if pixels.shape[2] > 1 else pixels[..., 0]
            side = max(round(_CAPTURE * self._rough.radius / self._crop.shrink) | 1, 3)
            self._root = cv2.LUT(cv2.blur(grey, (side, side)), _ROOT_BYTES)
        return sample(self._root, self._grid(pose, _PROFILE_RHO, _PROFILE_ANGLES), cv2.INTER_NEAREST)

    def _grid(self, pose: Circle, rho: np.ndarray, angles: int) -> np.ndarray:
        crop, grid = self._crop, np.empty((len(rho), 2 * angles), np.float32)
        centre = crop.from_image(complex(pose.x, pose.y))
        _lay_grid(
            centre,
            pose.radius / crop.shrink,
            complex(pose.oval / crop.shrink),
            rho,
            directions(angles),
            np.empty((2, 2 * angles), np.float32),
            grid,
        )
        return grid.view(np.complex64)


def place_of(pose: Circle, rho: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """Positions in the image."""
    units = np.exp(1j * angle)
    return np.asarray(complex(pose.x, pose.y) + rho * (pose.radius * units + pose.oval * units.conj()))


def _cosines(rows: np.ndarray, one: np.ndarray) -> np.ndarray:
    return np.asarray(rows @ one / np.sqrt(np.einsum("ij,ij->i", rows, rows) * (one @ one) + 1e-6))


@kernel
def _lay_grid(
    centre: complex,
    radius: float,
    oval: complex,
    rho: np.ndarray,
    units: np.ndarray,
    rows: np.ndarray,
    grid: np.ndarray,
) -> None:
    """Each row of `grid` gets x and y in turn. `rows` is scratch space."""
    centres, spokes = rows[0], rows[1]
    for j in range(len(units)):
        spoke = radius * units[j] + oval * units[j].conjugate()
        centres[2 * j], centres[2 * j + 1], spokes[2 * j], spokes[2 * j + 1] = (
            centre.real,
            centre.imag,
            spoke.real,
            spoke.imag,
        )
    for i in range(len(rho)):
        ring, share = grid[i], rho[i]
        for j in range(len(ring)):
            ring[j] = centres[j] + share * spokes[j]


@kernel
def _misalignment(rings: np.ndarray, rho: np.ndarray, workspace: np.ndarray, shift: np.ndarray) -> None:
    """One Gauss-Newton step against the rings' own means. `shift` gets the errors of centre and oval, in radii.

    Each ray's rings lie further out than the mean's by a wave: once round for a wrong centre, twice for a wrong oval.
    """
    count, angles = rings.shape
    mean, slope, detail = workspace[0], workspace[1], workspace[2]
    for i in range(count):
        total = 0
        for j in range(angles):
            total += rings[i, j]
        mean[i] = total / angles
    for i in range(count):
        slope[i] = (mean[min(i + 1, count - 1)] - mean[max(i - 1, 0)]) / 2
    for i in range(count):  # less its own local mean, so that shading across the part moves nothing
        detail[i] = slope[i]
        for near in range(i - 4, i + 5):
            detail[i] -= slope[min(max(near, 0), count - 1)] / 9
    weight, oval_weight = _DAMPING, _DAMPING
    for i in range(count):
        weight, oval_weight = weight + detail[i] * slope[i], oval_weight + detail[i] * slope[i] * rho[i] ** 2
    once = twice = 0j
    for j in range(angles):
        along = scaled = 0.0
        for i in range(count):
            error = detail[i] * (rings[i, j] - mean[i])
            along, scaled = along + error, scaled + error * rho[i]
        unit = np.exp(2j * np.pi * j / angles)
        once, twice = once + along * unit, twice + scaled * unit * unit
    to_radii = 2 * (rho[1] - rho[0]) / angles
    shift[0], shift[1] = once * (to_radii / weight), twice * (to_radii / oval_weight)
