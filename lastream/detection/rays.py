"""Finds sub-pixel edges along rays, which are the normals of an outline that is nearly known.

Each lane of a vector is one ray. Lengths are in the pixels of one level. A "slope" is the derivative of a plane along a
ray.
"""

import numpy as np

from lastream.detection.ellipse import MAX_POINTS, normals, spokes
from lastream.detection.tones import OUTER, log_odds, tones_of
from lastream.imaging.pyramid import GAIN_UNIT, Level
from lastream.imaging.spots import MAX_SPOTS, SPOTS, read_spots, set_spots
from lastream.kernels.jit import Record, float32, inline, int32, int64, step
from lastream.kernels.simd import LANES, Vector, convert, full, gather, load, ramp, sqrt, store, where

MIN_RAYS, MAX_RAYS = 32, MAX_POINTS  # a rim's number of rays is a power of two
SLOPES = 9  # on each ray: an edge is sought 3 px to either side of the outline, and a peak needs two neighbours
_SAMPLES = SLOPES + 4  # a slope needs two more samples on either side
FILTER_VARIANCE = 5 / 6  # of the slope filter (-1, -2, 0, 2, 1), which blurs along the ray only
_SIDESTEP_PX = 1.75  # an edge's direction comes from two samples this far to either side of its ray
_WRONG_POLARITY_WEIGHT = 0.4  # of an edge whose polarity is opposite to the rim's
# What each unit of log odds that a part lies just inside an edge, or just outside it, adds to the edge's log weight.
_PER_ODDS_INSIDE, _PER_ODDS_OUTSIDE = 0.3, -0.2

# Scratch for casting rays, and the edge that each ray met. It is one record because a tuple of this many arrays
# would be copied at every call, which would cost about as much as the work itself.
RAYS = np.dtype(
    [
        *((name, float32, 2 * MAX_RAYS) for name in ("cos", "sin")),  # the directions of n rays are at n to 2n - 1
        ("spots", SPOTS),
        ("magnitudes", float32, (SLOPES, LANES)),  # the length of each slope over all planes, for the current rays
        ("odds", float32, (_SAMPLES, LANES)),  # log odds that each sample of those rays lies on a part
        ("slopes", float32, (3, SLOPES * MAX_RAYS)),  # in each plane; slope k of ray i is element k * n + i
        ("signed_slopes", float32, SLOPES * MAX_RAYS),  # the slopes projected on the rim's polarity
        ("visible", float32, MAX_RAYS),  # 1 where the ray lies in the image
        *((name, float32, MAX_RAYS) for name in ("x", "y")),  # of the edge, from the rim's `origin`
        *((name, float32, MAX_RAYS) for name in ("nx", "ny")),  # the ray's direction
        ("ridge", float32, MAX_RAYS),  # the steepest slope within a pixel of the outline
        ("flank", float32, MAX_RAYS),  # the mean slope 3 to 4 px from it
        ("strength", float32, MAX_RAYS),  # the slope at the edge, or 0 where there is no edge
        ("lean", float32, MAX_RAYS),  # tangent of the angle between the edge's normal and the outline's
        ("edge_slopes", float32, (3, MAX_RAYS)),  # `slopes` at the edge
        ("edge_signed_slope", float32, MAX_RAYS),  # `signed_slopes` at the edge
    ],
    align=True,
)
_ANGLES = np.concatenate([[0], *(2 * np.pi * (np.arange(2**k) + 0.5) / 2**k for k in range(MAX_RAYS.bit_length()))])


def set_directions(rays: np.ndarray) -> None:
    """Fill in the directions of a new RAYS record."""
    rays["cos"], rays["sin"] = np.cos(_ANGLES), np.sin(_ANGLES)


@inline
def ray_directions(rays: Record, n: int, first: int) -> tuple[Vector, Vector]:
    """The cosines and sines of a vector of spokes, from number `first` on, out of n that go round the rim."""
    return load(rays.cos, n + first, LANES), load(rays.sin, n + first, LANES)


@step
def cast_rays(image: Level, rim: Record, n: int, spread: float, model: Record, rays: Record) -> None:
    """Find the best edge on each of n rays. Edges further than `spread` from the outline count for less."""
    planes, height, width = image.planes.shape
    rim.origin = rim.centre
    for first in range(0, n, LANES):
        cos, sin = ray_directions(rays, n, first)
        x, y = spokes(rim, cos, sin, 1.0)
        nx, ny = normals(rim, cos, sin)
        outline_x, outline_y = rim.centre.real + x, rim.centre.imag + y
        margin_x, margin_y = 2 * abs(nx), 2 * abs(ny)
        visible = (outline_x >= margin_x) & (outline_x <= width - 1 - margin_x)
        visible &= (outline_y >= margin_y) & (outline_y <= height - 1 - margin_y)
        for k in range(_SAMPLES):
            offset = k - _SAMPLES // 2
            set_spots(rays.spots, k * LANES, image.planes, outline_x + offset * nx, outline_y + offset * ny)
        read_spots(rays.spots, int64(_SAMPLES * LANES), image.planes)
        _set_slopes(image, rim, n, first, rays)
        if rim.by_model:
            _set_odds(planes, model, rays)
        peak, shift, strength = _choose_peaks(rim, spread, n, first, rays)
        offsets = convert(peak - SLOPES // 2, float32) + where(visible, shift, 0)
        store(rays.visible, first, where(visible, 1, 0))
        store(rays.x, first, x + offsets * nx)
        store(rays.y, first, y + offsets * ny)
        store(rays.nx, first, nx)
        store(rays.ny, first, ny)
        store(rays.strength, first, where(visible, strength, 0))
        edge_index = peak * n + first + ramp(int32, LANES)
        store(rays.edge_signed_slope, first, gather(rays.signed_slopes, edge_index, float32))
        for plane in range(planes):
            store(rays.edge_slopes, plane * MAX_RAYS + first, gather(rays.slopes[plane], edge_index, float32))
    _set_leans(image, rim, n, rays)


@inline
def _set_slopes(image: Level, rim: Record, n: int, first: int, rays: Record) -> None:
    """Set the slopes of a vector of rays from their samples, with the `ridge` and `flank` of each ray."""
    for k in range(SLOPES):
        squares = signed_slope = full(0, float32, LANES)
        for plane in range(image.planes.shape[0]):
            at = plane * MAX_SPOTS + k * LANES
            samples = rays.spots.samples
            far = load(samples, at + 4 * LANES, LANES) - load(samples, at, LANES)
            near = load(samples, at + 3 * LANES, LANES) - load(samples, at + LANES, LANES)
            slope = image.gains[plane] / GAIN_UNIT * (far + 2 * near)
            store(rays.slopes[plane], k * n + first, slope)
            squares += slope * slope
            signed_slope += slope * rim.polarity[plane]
        store(rays.magnitudes, k * LANES, sqrt(squares))
        store(rays.signed_slopes, k * n + first, signed_slope)
    ridge = flank = full(0, float32, LANES)
    for k in range(SLOPES // 2 - 1, SLOPES // 2 + 2):
        ridge = max(ridge, load(rays.magnitudes, k * LANES, LANES))
    for k in (0, 1, SLOPES - 2, SLOPES - 1):
        flank += 0.25 * load(rays.magnitudes, k * LANES, LANES)
    store(rays.ridge, first, ridge)
    store(rays.flank, first, flank)


@step
def _set_odds(planes: int, model: Record, rays: Record) -> None:
    """Set the log odds that each sample of the current rays lies on a part. Even samples are interpolated."""
    samples = rays.spots.samples
    for k in range(1, _SAMPLES - 1, 2):
        red = blue = full(128, float32, LANES)
        if planes > 1:
            red, blue = load(samples[1], k * LANES, LANES), load(samples[2], k * LANES, LANES)
        tones = tones_of(load(samples, k * LANES, LANES), red, blue)
        store(rays.odds, k * LANES, log_odds(model, int64(OUTER), tones))
    for k in range(2, _SAMPLES - 1, 2):
        before, after = load(rays.odds, (k - 1) * LANES, LANES), load(rays.odds, (k + 1) * LANES, LANES)
        store(rays.odds, k * LANES, 0.5 * (before + after))


@inline
def _choose_peaks(rim: Record, spread: float, n: int, first: int, rays: Record) -> tuple[Vector, Vector, Vector]:
    """Choose the best edge on each of a vector of rays.

    Strength beyond the rim's own adds little merit, or nearby markings would beat a faint rim. Returns the index of
    each edge's slope, its sub-pixel shift from there (by a parabola), and its strength.
    """
    peak = full(SLOPES // 2, int32, LANES)
    best_merit = before = strength = after = full(0, float32, LANES)
    for k in range(1, SLOPES - 1):
        inner = load(rays.magnitudes, (k - 1) * LANES, LANES)
        centre = load(rays.magnitudes, k * LANES, LANES)
        outer = load(rays.magnitudes, (k + 1) * LANES, LANES)
        nearness = 1 / (1 + ((k - SLOPES // 2) / spread) ** 2)
        has_polarity = load(rays.signed_slopes, k * n + first, LANES) >= 0
        weight = where(has_polarity, nearness, nearness * _WRONG_POLARITY_WEIGHT)
        if rim.by_model:  # slope k lies at sample k + 2
            inside, outside = load(rays.odds, k * LANES, LANES), load(rays.odds, (k + 4) * LANES, LANES)
            weight *= _exp(_PER_ODDS_INSIDE * inside + _PER_ODDS_OUTSIDE * outside)
        merit = centre / (centre + rim.strength) * weight
        wins = (centre > inner) & (centre >= outer) & (merit > best_merit)
        peak = where(wins, k, peak)
        best_merit = where(wins, merit, best_merit)
        strength = where(wins, centre, strength)
        before, after = where(wins, inner, before), where(wins, outer, after)
    shift = 0.5 * (after - before) / (abs(strength + strength - before - after) + 1e-3)
    return peak, shift, strength


@inline
def _exp(x: Vector) -> Vector:
    """The exponential function, to within 2 % for x from -1.25 to 1.25."""
    root = 1 + x * (1 / 4 + x * (1 / 32))
    return (root * root) * (root * root)


@inline
def _set_leans(image: Level, rim: Record, n: int, rays: Record) -> None:
    """Set each edge's `lean`: the slope along the outline there, over the slope across it."""
    spots = rays.spots
    for first in range(0, n, LANES):
        x, y = rim.centre.real + load(rays.x, first, LANES), rim.centre.imag + load(rays.y, first, LANES)
        dx, dy = -_SIDESTEP_PX * load(rays.ny, first, LANES), _SIDESTEP_PX * load(rays.nx, first, LANES)
        set_spots(spots, first, image.planes, x - dx, y - dy)
        set_spots(spots, n + first, image.planes, x + dx, y + dy)
    read_spots(spots, 2 * n, image.planes)
    for first in range(0, n, LANES):
        lean = full(0, float32, LANES)
        strength = load(rays.strength, first, LANES)
        for plane in range(image.planes.shape[0]):
            along = load(spots.samples[plane], n + first, LANES) - load(spots.samples[plane], first, LANES)
            lean += image.gains[plane] * along * load(rays.edge_slopes[plane], first, LANES)
        store(rays.lean, first, 4 / (GAIN_UNIT * _SIDESTEP_PX) * lean / (strength * strength + 1e-3))
