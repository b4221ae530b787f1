"""Finds a part's pose and unwraps it to rings, which removes the effect of its place, size and ovality.

A pose is a `Circle`. A position on ring `rho` is centre + rho * (radius * u + oval * conj(u)), for a unit vector u.
"""

import copy
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import cv2
import numpy as np

from lastream.detection.ellipse import length
from lastream.imaging.crop import Crop, crop_box
from lastream.imaging.sampling import directions, sample
from lastream.inspection.appearance.centring import PROFILE_ANGLES, PROFILE_RHO, best_scale, misalignment
from lastream.inspection.appearance.colour_words import load_words, split_words, store_words
from lastream.kernels.jit import inline, int32, kernel, uint8, uint32, uint64
from lastream.kernels.simd import (
    LANES,
    Vector,
    bits,
    convert,
    count_bits,
    full,
    gather,
    load,
    store,
    total,
    view,
    where,
)
from lastream.measurement import outline
from lastream.values.frame import to_8_bits
from lastream.values.geometry import Circle

RINGS, ANGLES = 64, 256
REACH = 1.1  # of the outermost ring, in radii
RHO = ((np.arange(RINGS) + 0.5) * REACH / RINGS).astype(np.float32)
# Shot noise grows as the root of the light, so in root levels it is even. The pedestal limits the slope near black.
ROOT_PEDESTAL = 4
ROOT = np.sqrt(np.arange(256, dtype=np.float32) + ROOT_PEDESTAL)

_ROOT_BYTES = np.rint(15 * ROOT).astype(np.uint8)
_PROFILE_RINGS_IN_REACH = int(np.count_nonzero(PROFILE_RHO < REACH))
_MAX_STEP_PX = 1.7  # between rings; a picture is halved until the samples do not skip pixels
_MAX_MOVES = 5  # of the pose, while it is centred
_SETTLED_RADII = 0.008  # centring ends after a smaller move
_MAX_OVALITY, _MAX_DRIFT_RADII = 0.6, 0.25  # centring stops before the pose is more oval, or further from the rough one
_CAPTURE_RADII = 0.08  # the picture is blurred by this for centring, so that rings which lie apart still draw together
_EDGE_PX = 2.5  # the least width of a blurred edge
_COVER_PX, _COVER_RADII = 2.0, 0.04  # their sum is how far beyond its outline a neighbour shows
_COLOUR_RAY_STRIDE = 8  # colours are sampled on one ray in this many
_COLOUR_SHARES = np.array([[0.4], [0.6], [0.8]])  # of the way across the material, where its colour is sampled
_BELT_RADII = np.tile([[1.2], [1.25], [1.3]], ANGLES // _COLOUR_RAY_STRIDE)  # where the belt's is

# The square round a part, in radii of its ellipse, on which the belt's marks are given.
_SIDE, _SPAN = 61, outline.OUTERMOST
SURROUNDINGS = np.linspace(-_SPAN, _SPAN, _SIDE) + 1j * np.linspace(-_SPAN, _SPAN, _SIDE)[:, None]
_EDGE_RADII = 0.04  # how far a mark beside the material blurs into it


class Material(NamedTuple):
    """Where a part's material begins and ends on each ray, clear of its edges, in radii of its pose."""

    inner: np.ndarray
    outer: np.ndarray


class Rings(NamedTuple):
    """A part, unwrapped."""

    colours: np.ndarray  # grey or BGRA bytes, of shape (RINGS, ANGLES, channels)
    covered: np.ndarray | None  # 255 at the samples that other parts cover, and otherwise 0
    extremes: np.ndarray | None  # of a large part: the darkest and the lightest grey round each sample


class Trace(NamedTuple):
    """A part's true outline."""

    positions: np.ndarray
    is_seen: np.ndarray  # for each position: no neighbour and no mark of the belt lies there
    clear_share: float  # the share of the seen positions that stand out from a plain belt


class _Rays(NamedTuple):
    """Rays from the centre of a pose, in the pixels of a crop."""

    x: float
    y: float
    radius: float
    oval_real: float
    oval_imaginary: float
    units: np.ndarray  # float32: the cosine of each ray's direction, and in a second row the sine
    material: Material  # to which samples are confined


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
        self._found_at = rough
        if least_radius > rough.radius:
            growth = least_radius / rough.radius
            rough = rough._replace(radius=growth * rough.radius, oval=growth * rough.oval)
        crop = Crop.of(image, crop_box(image.shape, rough.x, rough.y, outline.OUTERMOST * rough.half_axes[0] + 2))
        self._whole = crop
        self._fine: Crop | None = None  # at half resolution, if the part is so large that its rays skip pixels
        step_px = (usual_radius or rough.radius) * REACH / RINGS
        while step_px / crop.shrink > _MAX_STEP_PX and min(crop.pixels.shape[:2]) > 8:
            crop = crop.shrunk(2)
            self._fine = self._fine or crop
        self._white_level = white_level
        grey = pixels = to_8_bits(crop.pixels, white_level)
        if pixels[0, 0].size > 1:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2BGRA)  # OpenCV samples four channels twice as fast as three
            grey = cv2.cvtColor(pixels, cv2.COLOR_BGRA2GRAY)
        else:
            grey = pixels = np.ascontiguousarray(pixels)
        self.rough = rough
        self._crop = Crop(pixels, crop.origin, crop.shrink)
        side = max(round(_CAPTURE_RADII * rough.radius / crop.shrink) | 1, 3)
        self._blurred_root = cv2.LUT(cv2.blur(grey, (side, side)), _ROOT_BYTES)
        self._marks = None if on_marks is None else cv2.dilate(on_marks.view(np.uint8), np.ones((3, 3), np.uint8))
        self._cover = self._cover_of(others) if others else None

    def _cover_of(self, polygons: Sequence[np.ndarray]) -> np.ndarray:
        """Return a mask of the crop's pixels that other parts cover, or blur into."""
        crop = self._crop
        cover = np.zeros(crop.pixels.shape[:2], np.uint8)
        margin = (_COVER_PX + _COVER_RADII * self.rough.radius) / crop.shrink
        origin = np.array([crop.origin.real, crop.origin.imag])
        for polygon in polygons:
            corners = np.rint((polygon - origin) / crop.shrink).astype(np.int32)
            cv2.fillPoly(cover, [corners], 255)
            cv2.polylines(cover, [corners], True, 255, math.ceil(2 * margin))
        return cover

    def centred(self) -> Circle:
        """Return the pose about which the levels along each ring are most nearly constant."""
        pose = self.rough
        for _ in range(_MAX_MOVES):
            centre_error, oval_error = misalignment(self._profile_rings(pose))
            centre = complex(pose.x, pose.y) - pose.radius * centre_error
            oval = pose.oval - pose.radius * oval_error
            drift_px = abs(centre - complex(self.rough.x, self.rough.y))
            if abs(oval) > _MAX_OVALITY * pose.radius or drift_px > _MAX_DRIFT_RADII * pose.radius:
                break
            pose = Circle(centre.real, centre.imag, pose.radius, oval=oval)
            if abs(centre_error) + abs(oval_error) < _SETTLED_RADII:
                break
        return pose

    def profile(self, pose: Circle) -> np.ndarray:
        """Return the mean level of each ring, out to beyond the rim."""
        return cv2.reduce(self._profile_rings(pose), 1, cv2.REDUCE_AVG, dtype=cv2.CV_32F)[:, 0]

    def scaled_to(self, pose: Circle, usual_profile: np.ndarray) -> Circle:
        """Return the pose at which the rings have their usual radii. The detector may take a chamfer for the rim."""
        scale = best_scale(self.profile(pose), usual_profile[:_PROFILE_RINGS_IN_REACH])
        return pose._replace(radius=scale * pose.radius, oval=scale * pose.oval)

    def traced(self, pull: float = outline.USUAL_PULL) -> Trace:
        """Trace the part's true outline round its rough pose."""
        rough = self.rough
        units = directions(outline.RAYS)
        rays = self._rays(rough, outline.RAYS)
        grid = _grid(rays, outline.RHO)
        rings = np.atleast_3d(cv2.blur(sample(self._crop.pixels, grid), (3, 3)))
        hidden = self._on_marks(grid)
        if hidden.any():
            hidden = outline.visible_marks(rings, hidden)
        if self._cover is not None:
            hidden |= _nearest_pixels(self._cover, rays, outline.RHO) > 0
        radii, is_seen, clear_share = outline.trace_outline(rings, hidden, pull)
        positions = complex(rough.x, rough.y) + radii * (rough.radius * units + rough.oval * units.conj())
        return Trace(positions, is_seen, clear_share)

    def colours(self, pose: Circle, material: Material) -> np.ndarray:
        """Return two rows of blue, green and red: of its material, and of the belt round it. In grey, all are equal."""
        inner, outer = material.inner[::_COLOUR_RAY_STRIDE], material.outer[::_COLOUR_RAY_STRIDE]
        rho = np.concatenate([inner + _COLOUR_SHARES * (outer - inner), _BELT_RADII * max(outer.tolist())])
        units = directions(len(outer))
        shrink = self._crop.shrink
        spokes = pose.radius / shrink * units + pose.oval / shrink * units.conj()
        positions = self._crop.from_image(complex(pose.x, pose.y)) + rho * spokes
        samples = sample(self._crop.pixels, positions.reshape(2, -1))
        colours = samples.reshape(*samples.shape[:2], -1)[..., :3].transpose(0, 2, 1).astype(np.int32, order="C")
        colours.sort()
        quarter = colours.shape[2] // 4  # the darkest and lightest are print, glints and neighbours
        sums = colours[..., quarter:-quarter].sum(axis=2)
        return np.asarray(sums * np.full(3, 0.5 / quarter))

    def balanced(self, gains: np.ndarray) -> Self:
        """Return the picture with its blue, green and red multiplied by these gains."""
        return self._recoloured(gains, np.zeros(3), np.zeros(3), 1.0)

    def with_belt(self, colours: np.ndarray, new_belt: np.ndarray) -> Self:
        """Return the picture with the belt in another colour. A pixel that mixes belt and part changes by its share."""
        part, belt = colours
        return self._recoloured(np.ones(3), belt, new_belt - belt, max(float(np.abs(part - belt).max()), 1.0))

    def _recoloured(self, gains: np.ndarray, belt: np.ndarray, belt_change: np.ndarray, contrast: float) -> Self:
        pixels = self._crop.pixels
        padded = np.append(pixels, np.zeros(4 * LANES, np.uint8))  # room for a whole vector
        count = pixels.shape[0] * pixels.shape[1]
        _change_colours(padded, count, count == pixels.size, gains, belt, belt_change, contrast)
        picture = copy.copy(self)
        picture._crop = self._crop._replace(pixels=padded[: pixels.size].reshape(pixels.shape))
        return picture

    @property
    def blur_px(self) -> float:
        """How far the belt shows inside an edge."""
        return max(_EDGE_PX, 1.5 * self._crop.shrink)

    def unwrap(self, pose: Circle, material: Material, phase: float = 0.0) -> Rings:
        """Sample the rings, on rays that are turned by `phase`. A sample off the material is taken from its edge."""
        rays = self._rays(pose, ANGLES, material, phase)
        grid = _grid(rays, RHO)
        colours = sample(self._crop.pixels, grid).reshape(RINGS, ANGLES, -1)
        covered = None
        if self._cover is not None:
            covered = _nearest_pixels(self._cover, rays, RHO)
            _paint_out(colours, covered)
        return Rings(colours, covered, self._extremes(grid, pose, covered))

    def sampled(self, positions: np.ndarray, pitch_px: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the uncorrected 8-bit pixels at positions `pitch_px` apart, and a mask of the covered ones."""
        crop = self._whole.shrunk(min(max(round(pitch_px), 1), *self._whole.pixels.shape[:2]))
        pixels = np.atleast_3d(sample(to_8_bits(crop.pixels, self._white_level), crop.from_image(positions)))
        if self._cover is None:
            return pixels[..., :3], np.zeros(positions.shape, bool)
        return pixels[..., :3], sample(self._cover, self._crop.from_image(positions), cv2.INTER_NEAREST) > 0

    def _extremes(self, grid: np.ndarray, pose: Circle, covered: np.ndarray | None) -> np.ndarray | None:
        """Return the darkest and the lightest grey round each sample, if the rays skip pixels."""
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
            darkest_and_lightest[covered > 0] = 255, 0
        return darkest_and_lightest

    def erase_marks(self, rings: np.ndarray, pose: Circle, bore: float, rim: float) -> None:
        """Paint the belt's marks out of the rings within a bore and beyond a rim, both in radii of the pose."""
        marked = self._on_marks(_grid(self._rays(pose, ANGLES), RHO))
        innermost = bore + _EDGE_RADII if bore else 0.0
        marked[(innermost < RHO) & (rim - _EDGE_RADII > RHO)] = False
        _paint_out(rings, marked.view(np.uint8))

    def _on_marks(self, grid: np.ndarray) -> np.ndarray:
        if self._marks is None:
            return np.zeros(grid.shape, bool)
        rough = self._found_at
        offsets = (self._crop.to_image(grid) - complex(rough.x, rough.y)) / rough.radius
        cells = (offsets + _SPAN * (1 + 1j)) * ((_SIDE - 1) / (2 * _SPAN))
        return sample(self._marks, cells, cv2.INTER_NEAREST) > 0

    def _profile_rings(self, pose: Circle) -> np.ndarray:
        """Return the blurred grey picture on the rings of a profile, with other parts painted out."""
        rays = self._rays(pose, PROFILE_ANGLES)
        rings = _nearest_pixels(self._blurred_root, rays, PROFILE_RHO)
        if self._cover is not None:
            _paint_out(rings.reshape(*rings.shape, 1), _nearest_pixels(self._cover, rays, PROFILE_RHO))
        return rings

    def _rays(self, pose: Circle, angles: int, material: Material = _ANYWHERE, phase: float = 0.0) -> _Rays:
        centre = self._crop.from_image(complex(pose.x, pose.y))
        shrink = self._crop.shrink
        oval = complex(pose.oval) / shrink
        units = _unit_vectors(angles, phase)
        return _Rays(centre.real, centre.imag, float(pose.radius) / shrink, oval.real, oval.imag, units, material)


@lru_cache(256)
def _unit_vectors(angles: int, phase: float) -> np.ndarray:
    units = directions(angles, phase)
    return np.array([units.real, units.imag], np.float32)


def _grid(rays: _Rays, rho: np.ndarray) -> np.ndarray:
    """Return the positions in the crop at which each ring crosses each ray."""
    grid = np.empty((len(rho), rays.units.shape[1]), np.complex64)
    _lay_grid(rays, rho, grid.view(np.uint64))
    return grid


def _nearest_pixels(plane: np.ndarray, rays: _Rays, rho: np.ndarray) -> np.ndarray:
    """Return the pixels nearest to where each ring crosses each ray."""
    rings = np.empty((len(rho), rays.units.shape[1]), np.uint8)
    _read_nearest(plane, rays, rho, rings)
    return rings


def outline_of(pose: Circle, count: int) -> np.ndarray:
    """Return positions round the pose's rim."""
    units = directions(count)
    return np.asarray(complex(pose.x, pose.y) + pose.radius * units + pose.oval * units.conj())


def radii_about(pose: Circle, positions: np.ndarray, angles: int = ANGLES) -> np.ndarray:
    """Return where a closed outline crosses each of a pose's rays, in its radii."""
    radii = np.ones(angles, np.float32)
    _cross_rays(positions - complex(pose.x, pose.y), float(pose.radius), complex(pose.oval), radii)
    return radii


def in_radii(pose: Circle, positions: np.ndarray) -> np.ndarray:
    """Convert positions in the image to coordinates in which the pose is the unit circle."""
    spokes = positions - complex(pose.x, pose.y)
    return np.asarray((pose.radius * spokes - pose.oval * spokes.conj()) / (pose.radius**2 - abs(pose.oval) ** 2))


def place_of(pose: Circle, rho: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """Convert polar coordinates about a pose to positions in the image."""
    units = np.exp(1j * angle)
    return np.asarray(complex(pose.x, pose.y) + rho * (pose.radius * units + pose.oval * units.conj()))


@kernel
def _cross_rays(corners: np.ndarray, radius: float, oval: complex, radii: np.ndarray) -> None:
    """Fill `radii` from a polygon's corners, given from a pose's centre. Between two, the radius follows the angle."""
    count = len(radii)
    start = start_radius = 0.0
    for n in range(-1, len(corners)):
        corner = radius * corners[n] - oval * corners[n].conjugate()
        end_radius = length(corner) / (radius * radius - oval.real * oval.real - oval.imag * oval.imag)
        sweep = (math.atan2(corner.imag, corner.real) * count / (2 * np.pi) - start + count / 2) % count - count / 2
        if n >= 0:
            for ray in range(math.ceil(min(start, start + sweep)), math.floor(max(start, start + sweep)) + 1):
                share = (ray - start) / sweep if sweep else 0.0
                radii[ray % count] = start_radius + (end_radius - start_radius) * share
        start += sweep
        start_radius = end_radius


@inline
def _points_on_rays(rays: _Rays, first: int, rho: float) -> tuple[Vector, Vector]:
    """Return the x and y at which a ring crosses LANES rays."""
    cos, sin = load(rays.units, first, LANES), load(rays.units, rays.units.shape[1] + first, LANES)
    radii = min(max(rho, load(rays.material.inner, first, LANES)), load(rays.material.outer, first, LANES))
    x = rays.x + radii * ((rays.radius + rays.oval_real) * cos + rays.oval_imaginary * sin)
    y = rays.y + radii * ((rays.radius - rays.oval_real) * sin + rays.oval_imaginary * cos)
    return x, y


@kernel
def _lay_grid(rays: _Rays, rho: np.ndarray, grid: np.ndarray) -> None:
    """Fill each 64-bit word of `grid` with a float32 x and y."""
    angles = grid.shape[1]
    for ring in range(len(rho)):
        for first in range(0, angles, LANES):
            x, y = _points_on_rays(rays, first, rho[ring])
            pairs = convert(view(x, uint32), uint64) | convert(view(y, uint32), uint64) << 32
            store(grid, ring * angles + first, pairs)


@kernel
def _read_nearest(plane: np.ndarray, rays: _Rays, rho: np.ndarray, rings: np.ndarray) -> None:
    rows, columns = plane.shape
    angles = rings.shape[1]
    for first in range(0, angles, LANES):
        for ring in range(len(rho)):
            x, y = _points_on_rays(rays, first, rho[ring])
            row = convert(min(max(y + 0.5, 0), rows - 1), int32)
            column = convert(min(max(x + 0.5, 0), columns - 1), int32)
            store(rings, ring * angles + first, gather(plane, row * columns + column, uint8))


@kernel
def _paint_out(rings: np.ndarray, covered: np.ndarray) -> None:
    """Give the covered samples the mean colour of the rest of their ring, so that a neighbour leaves no edge.

    A ring that is wholly covered gets the colour of the one round it.
    """
    angles = rings.shape[1]
    is_grey = rings.shape[2] == 1
    mean_word = -1
    for ring in range(len(rings) - 1, -1, -1):
        blues = greens = reds = full(0, int32, LANES)
        count = 0
        for at in range(ring * angles, (ring + 1) * angles, LANES):
            is_free = load(covered, at, LANES) == 0
            words = where(is_free, load_words(rings, at, is_grey), 0)
            blues += words & 255
            greens += words >> 8 & 255
            reds += words >> 16 & 255
            count += count_bits(bits(is_free))
        if count:
            half = count // 2
            blue, green, red = total(blues) + half, total(greens) + half, total(reds) + half
            mean_word = blue // count | green // count << 8 | red // count << 16
        if mean_word >= 0 and count < angles:
            for at in range(ring * angles, (ring + 1) * angles, LANES):
                words = where(load(covered, at, LANES) == 0, load_words(rings, at, is_grey), mean_word)
                store_words(rings, at, is_grey, words)


@inline
def _rounded_level(level: Vector) -> Vector:
    return convert(min(max(level + 0.5, 0), 255), int32)


@kernel
def _change_colours(
    pixels: np.ndarray,
    count: int,
    is_grey: bool,
    gains: np.ndarray,
    belt: np.ndarray,
    belt_change: np.ndarray,
    contrast: float,
) -> None:
    """Multiply each colour by its gain, and add a share of `belt_change` that falls to 0 at `contrast` from `belt`."""
    for at in range(0, count, LANES):
        blue, green, red = split_words(load_words(pixels, at, is_grey))
        distance = max(max(abs(blue - belt[0]), abs(green - belt[1])), abs(red - belt[2]))
        share = max(1 - distance / contrast, 0)
        words = _rounded_level(gains[0] * blue + share * belt_change[0])
        words |= _rounded_level(gains[1] * green + share * belt_change[1]) << 8
        words |= _rounded_level(gains[2] * red + share * belt_change[2]) << 16
        store_words(pixels, at, is_grey, words)
