"""Finds a part's pose and unwraps it to rings, which takes out its place, size and ovality.

A pose is a `Circle`. A position on ring `rho` is centre + rho * (radius * u + oval * conj(u)), for a unit vector u.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lastream.detection.ellipse import length
from lastream.imaging.crop import Crop, crop_box
from lastream.imaging.sampling import as_points, directions, sample
from lastream.kernels.jit import int32, kernel, step
from lastream.measurement import outline
from lastream.values.frame import to_8_bits
from lastream.values.geometry import Circle

RINGS, ANGLES, REACH = 64, 256, 1.1  # the last in radii
RHO = ((np.arange(RINGS) + 0.5) * REACH / RINGS).astype(np.float32)
# Shot noise grows as the root of the light, so in root levels it is even. The pedestal keeps black from being steep.
ROOT = np.sqrt(np.arange(256, dtype=np.float32) + 4)

PROFILE_RINGS, _PROFILE_ANGLES, _PROFILE_REACH = 72, 128, 1.3
_PROFILE_RHO = ((np.arange(PROFILE_RINGS) + 0.5) * _PROFILE_REACH / PROFILE_RINGS).astype(np.float32)
_ROOT_BYTES = np.rint(15 * ROOT).astype(np.uint8)
_MOST_STEP_PX = 1.7  # between rings; a picture is halved until samples no longer skip pixels
_MOST_MOVES, _SETTLED = 5, 0.008  # in radii
_CAPTURE = 0.08  # in radii: the picture is blurred by this, so that rings which lie apart still draw together
_DAMPING = 10.0  # a profile with less squared slope than this is mostly noise, and moves the pose little
_LEAST_RING = 0.3  # nearer the centre, any blot of print looks like a ring
_PRINT_ROUGHNESS = 60.0  # a ring with a larger mean square step along it crosses print or teeth, and counts little
_LOG_SCALES, _SCALE_PRIOR = np.linspace(-0.2, 0.2, 41), 8.0
_EDGE_PX = 2.5
_COVER_PX, _COVER_RADII = 2.0, 0.04  # how far beyond its outline a neighbour shows
_COLOUR_STEP = 8  # a colour is taken from every so many rays
_COLOUR_SHARES = np.array([[0.4], [0.6], [0.8]])  # of the way across the material
_BELT_RADII = np.array([[1.2], [1.25], [1.3]])

# The square round a part, in radii of its ellipse, on which the belt's marks are given.
_SIDE, _SPAN = 61, outline.OUTERMOST
SURROUNDINGS = np.linspace(-_SPAN, _SPAN, _SIDE) + 1j * np.linspace(-_SPAN, _SPAN, _SIDE)[:, None]
_EDGE_RADII = 0.04  # how far a mark beside the material blurs into it


class Material(NamedTuple):
    """From where to where on each ray a part's material lies, clear of its edges, in radii of its pose."""

    inner: np.ndarray
    outer: np.ndarray


class Rings(NamedTuple):
    """A part, unwrapped."""

    colours: np.ndarray  # bytes of shape (RINGS, ANGLES, channels)
    covered: np.ndarray | None  # a mask of the samples that other parts cover
    extremes: np.ndarray | None  # of a large part: the darkest and the lightest grey round each sample


class Trace(NamedTuple):
    """A part's true outline."""

    positions: np.ndarray
    is_seen: np.ndarray  # of each: no neighbour and no mark of the belt lies there
    clear_share: float  # of those that are seen: the ones that stand out from a plain belt


_ANYWHERE = Material(np.zeros(ANGLES, np.float32), np.full(ANGLES, np.inf, np.float32))


class PartPicture:
    """The pixels round one part. `usual_radius` decides how far they are shrunk, so that all are shrunk alike.

    `others` are the polygons of parts that touch it. They are painted out of all that is sampled. `on_marks` masks
    the marks of a patterned belt, at SURROUNDINGS. If `rough` is under `least_radius`, it was only the part's face.
    """

    def __init__(
        self,
        image: np.ndarray,
        white_level: int,
        rough: Circle,
        usual_radius: float | None = None,
        others: Sequence[np.ndarray] = (),
        on_marks: np.ndarray | None = None,
        least_radius: float = 0.0,
    ) -> None:
        self._found_at, growth = rough, max(least_radius / rough.radius, 1.0)
        rough = rough._replace(radius=growth * rough.radius, oval=growth * rough.oval)
        crop = Crop.of(image, crop_box(image.shape, rough.x, rough.y, outline.OUTERMOST * rough.half_axes[0] + 2))
        self._whole = crop
        self._fine: Crop | None = None  # at half resolution, if the part is so large that its rays skip pixels
        step_px = (usual_radius or rough.radius) * REACH / RINGS
        while step_px / crop.shrink > _MOST_STEP_PX and min(crop.pixels.shape[:2]) > 8:
            crop = crop.shrunk(2)
            self._fine = self._fine or crop
        self._white_level = white_level
        grey = pixels = np.ascontiguousarray(to_8_bits(crop.pixels, white_level))
        if pixels[0, 0].size > 1:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2BGRA)  # OpenCV samples four channels twice as fast as three
            grey = cv2.cvtColor(pixels, cv2.COLOR_BGRA2GRAY)
        side = max(round(_CAPTURE * rough.radius / crop.shrink) | 1, 3)
        self.rough, self._crop = rough, crop._replace(pixels=pixels)
        self._root, self._cover = cv2.LUT(cv2.blur(grey, (side, side)), _ROOT_BYTES), None
        self._marks = None if on_marks is None else cv2.dilate(on_marks.view(np.uint8), np.ones((3, 3), np.uint8))
        if others:
            self._cover = np.zeros(grey.shape[:2], np.uint8)
            margin = (_COVER_PX + _COVER_RADII * rough.radius) / crop.shrink
            for polygon in others:
                corners = np.rint(as_points(crop.from_image(polygon @ (1, 1j)))).astype(np.int32)
                cv2.fillPoly(self._cover, [corners], 255)
                cv2.polylines(self._cover, [corners], True, 255, math.ceil(2 * margin))

    def centred(self) -> Circle:
        """The pose about which its rings are most nearly level."""
        pose, shift = self.rough, np.zeros(2, complex)
        for _ in range(_MOST_MOVES):
            _misalignment(self._rings(pose), _PROFILE_RHO, np.empty((5, PROFILE_RINGS)), shift)
            move, stretch = (pose.radius * shift).tolist()
            moved = Circle(pose.x - move.real, pose.y - move.imag, pose.radius, oval=pose.oval - stretch)
            if abs(moved.oval) > 0.6 * pose.radius or math.dist(moved[:2], self.rough[:2]) > 0.25 * pose.radius:
                break
            pose = moved
            if abs(shift).sum() < _SETTLED:
                break
        return pose

    def profile(self, pose: Circle) -> np.ndarray:
        """The mean of each ring, out to beyond the rim."""
        return cv2.reduce(self._rings(pose), 1, cv2.REDUCE_AVG, dtype=cv2.CV_32F)[:, 0]

    def scaled_to(self, pose: Circle, usual_profile: np.ndarray) -> Circle:
        """The pose at which its rings have the usual radii. The detector may have taken a chamfer for the rim."""
        scale = _best_scale(self.profile(pose), usual_profile[_PROFILE_RHO < REACH], np.empty(len(_LOG_SCALES)))
        return pose._replace(radius=scale * pose.radius, oval=scale * pose.oval)

    def traced(self, pull: float = outline.USUAL_PULL) -> Trace:
        rough, units = self.rough, directions(outline.RAYS)
        grid = self._grid(rough, outline.RHO, outline.RAYS)
        rings = np.atleast_3d(cv2.blur(sample(self._crop.pixels, grid), (3, 3)))
        hidden = self._on_marks(grid)
        if hidden.any():
            hidden = outline.shows_marks(rings, hidden)
        if self._cover is not None:
            hidden |= sample(self._cover, grid, cv2.INTER_NEAREST) > 0
        radii, is_seen, clear_share = outline.trace_outline(rings, hidden, pull)
        positions = complex(rough.x, rough.y) + radii * (rough.radius * units + rough.oval * units.conj())
        return Trace(positions, is_seen, clear_share)

    def colours(self, pose: Circle, material: Material) -> np.ndarray:
        """Of its material and of the belt round it: for each a row of blue, green and red, which are alike in grey."""
        inner, outer = material.inner[::_COLOUR_STEP], material.outer[::_COLOUR_STEP]
        rho = np.empty((2, len(_COLOUR_SHARES), len(outer)), np.float32)
        rho[0], rho[1] = inner + _COLOUR_SHARES * (outer - inner), outer.max() * _BELT_RADII
        centre, spokes = self._rays(pose, len(outer))
        colours = np.atleast_3d(sample(self._crop.pixels, (centre + rho * spokes).reshape(2, -1)))[..., :3]
        quarter = colours.shape[1] // 4  # those at the ends are print, glints and neighbours
        sums = np.sort(colours, axis=1)[:, quarter:-quarter].sum(axis=1)
        return np.asarray(sums * np.full(3, 0.5 / quarter))

    def balance(self, gains: np.ndarray) -> None:
        """Multiply its blue, green and red."""
        matrix = np.diag(np.append(gains, 1).astype(np.float32))
        self._crop = self._crop.converted(lambda pixels: cv2.transform(pixels, matrix))

    def change_belt(self, colours: np.ndarray, new_belt: np.ndarray) -> None:
        """Give the belt another colour, wherever it shows. A pixel that mixes belt and part changes by its share."""
        (part, belt), pixels = colours, np.atleast_3d(self._crop.pixels).astype(np.float32)
        own = pixels[..., :3]
        channels, contrast = own.shape[2], max(np.abs(part - belt).max(), 1)
        share = 1 - np.abs(own - belt[:channels]).max(axis=2, keepdims=True) / contrast
        own += share.clip(0, 1) * (new_belt - belt)[:channels]
        changed = pixels.round().clip(0, 255).astype(np.uint8)
        self._crop = self._crop._replace(pixels=changed.reshape(self._crop.pixels.shape))

    @property
    def blur_px(self) -> float:
        """How far the belt shows inside an edge."""
        return max(_EDGE_PX, 1.5 * self._crop.shrink)

    def unwrap(self, pose: Circle, material: Material, phase: float = 0.0) -> Rings:
        """A sample that would lie off the material is taken from its edge instead. `phase` turns the rays."""
        grid = self._grid(pose, RHO, ANGLES, material, phase)
        colours, covered = self._painted_out(np.atleast_3d(sample(self._crop.pixels, grid)), grid)
        return Rings(colours, covered, self._extremes(grid, pose, covered))

    def sampled(self, positions: np.ndarray, pitch_px: float) -> tuple[np.ndarray, np.ndarray]:
        """Its 8-bit pixels at positions that lie this far apart, as the camera gave them, and which others cover."""
        crop = self._whole.shrunk(min(max(round(pitch_px), 1), *self._whole.pixels.shape[:2]))
        pixels = np.atleast_3d(sample(to_8_bits(crop.pixels, self._white_level), crop.from_image(positions)))
        if self._cover is None:
            return pixels[..., :3], np.zeros(positions.shape, bool)
        return pixels[..., :3], sample(self._cover, self._crop.from_image(positions), cv2.INTER_NEAREST) > 0

    def _extremes(self, grid: np.ndarray, pose: Circle, covered: np.ndarray | None) -> np.ndarray | None:
        if self._fine is None:
            return None
        grey = to_8_bits(self._fine.pixels, self._white_level)
        grey = cv2.cvtColor(grey, cv2.COLOR_BGR2GRAY) if grey[0, 0].size > 1 else grey
        side = math.ceil(np.pi * pose.radius / ANGLES) | 1  # the pitch of the rays at the rim
        places = grid * np.float32(self._crop.shrink / self._fine.shrink)
        places += self._fine.from_image(self._crop.origin)
        extremes = [extreme(grey, np.ones((side, side), np.uint8)) for extreme in (cv2.erode, cv2.dilate)]
        darkest_and_lightest = sample(cv2.merge(extremes), places, cv2.INTER_NEAREST)
        if covered is not None:
            darkest_and_lightest[covered] = 255, 0
        return darkest_and_lightest

    def erase_marks(self, rings: np.ndarray, pose: Circle, bore: float, rim: float) -> None:
        """Paint the belt's marks out of the rings within a bore and beyond a rim, both in radii of the pose."""
        marked = self._on_marks(self._grid(pose, RHO, ANGLES))
        marked[((bore and bore + _EDGE_RADII) < RHO) & (rim - _EDGE_RADII > RHO)] = False
        _paint_out(rings, marked)

    def _on_marks(self, grid: np.ndarray) -> np.ndarray:
        if self._marks is None:
            return np.zeros(grid.shape, bool)
        rough = self._found_at
        offsets = (self._crop.to_image(grid) - complex(rough.x, rough.y)) / rough.radius
        cells = (offsets + _SPAN * (1 + 1j)) * ((_SIDE - 1) / (2 * _SPAN))
        return sample(self._marks, cells, cv2.INTER_NEAREST) > 0

    def _rings(self, pose: Circle) -> np.ndarray:
        grid = self._grid(pose, _PROFILE_RHO, _PROFILE_ANGLES)
        rings = sample(self._root, grid, cv2.INTER_NEAREST)
        self._painted_out(rings.reshape(*rings.shape, 1), grid)
        return rings

    def _painted_out(self, rings: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        if self._cover is None:
            return rings, None
        covered = sample(self._cover, grid, cv2.INTER_NEAREST) > 0
        _paint_out(rings, covered)
        return rings, covered

    def _grid(
        self, pose: Circle, rho: np.ndarray, angles: int, material: Material | None = None, phase: float = 0.0
    ) -> np.ndarray:
        grid, (centre, spokes) = np.empty((len(rho), 2 * angles), np.float32), self._rays(pose, angles, phase)
        _lay_grid(centre, spokes, rho, *(material or _ANYWHERE), np.empty((4, 2 * angles), np.float32), grid)
        return grid.view(np.complex64)

    def _rays(self, pose: Circle, angles: int, phase: float = 0.0) -> tuple[complex, np.ndarray]:
        """In the crop: its centre, and the way from there to its rim on each ray."""
        crop, units = self._crop, directions(angles, phase)
        return crop.from_image(complex(pose.x, pose.y)), (pose.radius * units + pose.oval * units.conj()) / crop.shrink


def radii_about(pose: Circle, positions: np.ndarray, angles: int = ANGLES) -> np.ndarray:
    """Where a closed outline crosses each of a pose's rays, in its radii."""
    radii = np.empty(angles, np.float32)
    _cross_rays(in_radii(pose, positions), radii)
    return radii


def in_radii(pose: Circle, positions: np.ndarray) -> np.ndarray:
    """Positions in the image, as they lie where the pose is the unit circle."""
    spokes = positions - complex(pose.x, pose.y)
    return np.asarray((pose.radius * spokes - pose.oval * spokes.conj()) / (pose.radius**2 - abs(pose.oval) ** 2))


def place_of(pose: Circle, rho: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """Positions in the image."""
    units = np.exp(1j * angle)
    return np.asarray(complex(pose.x, pose.y) + rho * (pose.radius * units + pose.oval * units.conj()))


@kernel
def _cross_rays(corners: np.ndarray, radii: np.ndarray) -> None:
    """Between two corners of a polygon round 0, the radius changes evenly with the angle."""
    count, last = len(radii), corners[-1]
    start = math.atan2(last.imag, last.real) * count / (2 * np.pi)
    for ray in range(count):
        radii[ray] = 1
    for corner in corners:
        sweep = (math.atan2(corner.imag, corner.real) * count / (2 * np.pi) - start + count / 2) % count - count / 2
        first, second = length(last), length(corner)
        for ray in range(math.ceil(min(start, start + sweep)), math.floor(max(start, start + sweep)) + 1):
            radii[ray % count] = first + (second - first) * ((ray - start) / sweep if sweep else 0.0)
        start, last = start + sweep, corner


@kernel
def _lay_grid(
    centre: complex,
    spokes: np.ndarray,
    rho: np.ndarray,
    inner: np.ndarray,
    outer: np.ndarray,
    rows: np.ndarray,
    grid: np.ndarray,
) -> None:
    """Each row of `grid` gets x and y in turn. `rows` is scratch space."""
    centres, steps, least, most = rows[0], rows[1], rows[2], rows[3]
    for j in range(len(spokes)):
        centres[2 * j], centres[2 * j + 1] = centre.real, centre.imag
        steps[2 * j], steps[2 * j + 1] = spokes[j].real, spokes[j].imag
        least[2 * j] = least[2 * j + 1] = inner[j]
        most[2 * j] = most[2 * j + 1] = outer[j]
    for i in range(len(rho)):
        ring, share = grid[i], rho[i]
        for j in range(len(ring)):
            ring[j] = centres[j] + min(max(share, least[j]), most[j]) * steps[j]


@kernel
def _paint_out(rings: np.ndarray, covered: np.ndarray) -> None:
    """Give the covered samples the mean colour of the rest of their ring, so that a neighbour leaves no edge."""
    for channel in range(rings.shape[2]):
        mean = -1
        for i in range(len(rings) - 1, -1, -1):
            total = count = 0
            for j in range(rings.shape[1]):
                total, count = total + rings[i, j, channel] * (not covered[i, j]), count + (not covered[i, j])
            mean = (total + count // 2) // count if count else mean  # or else that of the ring round it
            for j in range(rings.shape[1] if mean >= 0 and count < rings.shape[1] else 0):
                if covered[i, j]:
                    rings[i, j, channel] = mean


@step
def _weigh_rings(rings: np.ndarray, rho: np.ndarray, workspace: np.ndarray) -> None:
    """The first rows of `workspace` get each ring's mean, its slope, and the weight of an error on it."""
    count, angles = rings.shape
    mean, slope, detail, roughness, trusted = workspace[0], workspace[1], workspace[2], workspace[3], workspace[4]
    for i in range(count):
        total = squares = 0
        for j in range(angles):
            total += rings[i, j]
        for j in range(angles - 3):
            squares += (int32(rings[i, j + 3]) - int32(rings[i, j])) ** 2
        mean[i], roughness[i] = total / angles, squares / angles
    for i in range(count):
        slope[i] = (mean[min(i + 1, count - 1)] - mean[max(i - 1, 0)]) / 2
        worst = 0.0
        for near in range(max(i - 3, 0), min(i + 4, count)):
            worst = max(worst, roughness[near])
        trusted[i] = min(rho[i] / _LEAST_RING, 1.0) ** 2 * slope[i] / (1 + (worst / _PRINT_ROUGHNESS) ** 2)
    for i in range(count):  # less its own local mean, so that shading across the part moves nothing
        detail[i] = trusted[i]
        for near in range(i - 4, i + 5):
            detail[i] -= trusted[min(max(near, 0), count - 1)] / 9


@kernel
def _misalignment(rings: np.ndarray, rho: np.ndarray, workspace: np.ndarray, shift: np.ndarray) -> None:
    """One Gauss-Newton step against the rings' own means. `shift` gets the errors of centre and oval, in radii.

    Each ray's rings lie further out than the mean's by a wave: once round for a wrong centre, twice for a wrong oval.
    """
    count, angles = rings.shape
    mean, slope, detail = workspace[0], workspace[1], workspace[2]
    _weigh_rings(rings, rho, workspace)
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


@kernel
def _best_scale(profile: np.ndarray, usual: np.ndarray, likeness: np.ndarray) -> float:
    """The one at which two profiles correlate best. Their slopes place the rings, and their levels tell them apart."""
    count, usual_mean = len(usual), 0.0
    for level in usual:
        usual_mean += level / count
    for n in range(len(_LOG_SCALES)):
        scale, last, total = np.exp(_LOG_SCALES[n]), 0.0, 0.0
        levels = level_squares = usual_squares = slopes = slope_squares = usual_slope_squares = 0.0
        for i in range(count):
            at = min(max((i + 0.5) * scale - 0.5, 0.0), len(profile) - 1.001)
            level = profile[int(at)] + (at - int(at)) * (profile[int(at) + 1] - profile[int(at)])
            slope, usual_slope = (level - last) * (i > 0), usual[i] - usual[max(i - 1, 0)]
            total, level_squares, last = total + level, level_squares + level * level, level
            levels += level * (usual[i] - usual_mean)
            usual_squares += (usual[i] - usual_mean) ** 2
            slopes, slope_squares = slopes + slope * usual_slope, slope_squares + slope * slope
            usual_slope_squares += usual_slope * usual_slope
        likeness[n] = (
            levels / np.sqrt(abs(level_squares - total * total / count) * usual_squares + 1e-6)
            + slopes / np.sqrt(slope_squares * usual_slope_squares + 1e-6)
            - _SCALE_PRIOR * _LOG_SCALES[n] ** 2
        )
    best = 1
    for n in range(1, len(likeness) - 1):
        best = n if likeness[n] > likeness[best] else best
    before, peak, after = likeness[best - 1], likeness[best], likeness[best + 1]
    between = min(max((after - before) / (2 * (2 * peak - before - after) + 1e-9), -1.0), 1.0)
    return float(np.exp(_LOG_SCALES[best] + between * (_LOG_SCALES[1] - _LOG_SCALES[0])))
