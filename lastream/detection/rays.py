"""Sub-pixel edges along the normals of an outline that is nearly known.

Each lane of a vector is one ray. Lengths are in the pixels of one level.
"""

import numpy as np

from lastream.detection.ellipse import MAX_POINTS, normals, spokes
from lastream.detection.tones import OUTER, log_odds, tones_of
from lastream.imaging.pyramid import GAIN_UNIT, Level
from lastream.imaging.spots import MAX_SPOTS, SPOTS, read_spots, set_spots
from lastream.kernels.jit import Record, float32, inline, int32, int64, step
from lastream.kernels.simd import LANES, Vector, convert, full, gather, load, ramp, sqrt, store, where

MIN_RAYS, MAX_RAYS = 32, MAX_POINTS  # counts are powers of two
SLOPES = 9  # an edge is looked for 3 px to either side of the outline, and a peak needs its two neighbours
_SAMPLES = SLOPES + 4  # a slope needs two more samples on either side
FILTER_VARIANCE = 5 / 6  # of the slope filter (-1, -2, 0, 2, 1), which blurs along the ray only
_SIDESTEP = 1.75  # distance along the rim of the two samples that give an edge's direction
_WRONG_POLARITY = 0.4  # the weight of an edge of the other polarity
_PER_ODDS_INSIDE, _PER_ODDS_OUTSIDE = 0.3, -0.2  # an edge's log weight, by the odds that a part lies beside it

# Scratch for casting rays, and the edge that each ray met. It is one record because a tuple of this many arrays
# would be copied at every call, which would cost about as much as the work itself.
RAYS = np.dtype(
    [
        *((name, float32, 2 * MAX_RAYS) for name in ("cos", "sin")),  # those of n rays are elements n to 2n - 1
        ("spots", SPOTS),
        ("power", float32, (SLOPES, LANES)),  # of the rays at hand, over all planes
        ("odds", float32, (_SAMPLES, LANES)),  # that their samples lie on a part
        ("slopes", float32, (3, SLOPES * MAX_RAYS)),  # in each plane; slope k of ray i is element k * n + i
        ("accord", float32, SLOPES * MAX_RAYS),  # positive where the slope has the outline's polarity
        ("visible", float32, MAX_RAYS),  # 1 where the ray lies in the image
        *((name, float32, MAX_RAYS) for name in ("x", "y")),  # from the outline's origin to the edge
        *((name, float32, MAX_RAYS) for name in ("nx", "ny")),  # the ray's direction
        *((name, float32, MAX_RAYS) for name in ("ridge", "flank")),  # the slope on the outline, and well beside it
        ("strength", float32, MAX_RAYS),  # 0 where there is no edge
        ("lean", float32, MAX_RAYS),  # tangent of the angle between the edge's normal and the outline's
        ("edge_slopes", float32, (3, MAX_RAYS)),
        ("edge_accord", float32, MAX_RAYS),
    ],
    align=True,
)
_ANGLES = np.concatenate([[0], *(2 * np.pi * (np.arange(2**k) + 0.5) / 2**k for k in range(MAX_RAYS.bit_length()))])


def set_directions(rays: np.ndarray) -> None:
    """Fill in the directions of a new RAYS record."""
    rays["cos"], rays["sin"] = np.cos(_ANGLES), np.sin(_ANGLES)


@inline
def ray_directions(rays: Record, n: int, first: int) -> tuple[Vector, Vector]:
    """The cosines and sines of a vector of the n rays' spokes."""
    return load(rays.cos, n + first, LANES), load(rays.sin, n + first, LANES)


@step
def cast_rays(image: Level, rim: Record, n: int, spread: float, model: Record, rays: Record) -> None:
    """Find the best edge on each of n rays. Edges further than `spread` from the outline count for less."""
    count, height, width = image.planes.shape
    rim.origin = rim.centre
    for first in range(0, n, LANES):
        cos, sin = ray_directions(rays, n, first)
        x, y = spokes(rim, cos, sin, 1.0)
        nx, ny = normals(rim, cos, sin)
        across, down, margin_x, margin_y = rim.centre.real + x, rim.centre.imag + y, 2 * abs(nx), 2 * abs(ny)
        visible = (across >= margin_x) & (across <= width - 1 - margin_x)
        visible &= (down >= margin_y) & (down <= height - 1 - margin_y)
        for k in range(_SAMPLES):
            offset = k - _SAMPLES // 2
            set_spots(rays.spots, k * LANES, image.planes, across + offset * nx, down + offset * ny)
        read_spots(rays.spots, int64(_SAMPLES * LANES), image.planes)
        _set_slopes(image, rim, n, first, rays)
        if rim.by_model:
            _set_odds(count, model, rays)
        peak, shift, strength = _choose_peaks(rim, spread, n, first, rays)
        offsets = convert(peak - SLOPES // 2, float32) + where(visible, shift, 0)
        store(rays.visible, first, where(visible, 1, 0))
        store(rays.x, first, x + offsets * nx)
        store(rays.y, first, y + offsets * ny)
        store(rays.nx, first, nx)
        store(rays.ny, first, ny)
        store(rays.strength, first, where(visible, strength, 0))
        at = peak * n + first + ramp(int32, LANES)
        store(rays.edge_accord, first, gather(rays.accord, at, float32))
        for c in range(count):
            store(rays.edge_slopes, c * MAX_RAYS + first, gather(rays.slopes[c], at, float32))
    _set_leans(image, rim, n, rays)


@inline
def _set_slopes(image: Level, rim: Record, n: int, first: int, rays: Record) -> None:
    for k in range(SLOPES):
        squares = accord = full(0, float32, LANES)
        for c in range(image.planes.shape[0]):
            at, samples = c * MAX_SPOTS + k * LANES, rays.spots.samples
            far = load(samples, at + 4 * LANES, LANES) - load(samples, at, LANES)
            near = load(samples, at + 3 * LANES, LANES) - load(samples, at + LANES, LANES)
            slope = image.gains[c] / GAIN_UNIT * (far + 2 * near)
            store(rays.slopes[c], k * n + first, slope)
            squares, accord = squares + slope * slope, accord + slope * rim.polarity[c]
        store(rays.power, k * LANES, sqrt(squares))
        store(rays.accord, k * n + first, accord)
    ridge = flank = full(0, float32, LANES)
    for k in range(SLOPES // 2 - 1, SLOPES // 2 + 2):
        ridge = max(ridge, load(rays.power, k * LANES, LANES))
    for k in (0, 1, SLOPES - 2, SLOPES - 1):
        flank += 0.25 * load(rays.power, k * LANES, LANES)
    store(rays.ridge, first, ridge)
    store(rays.flank, first, flank)


@step
def _set_odds(planes: int, model: Record, rays: Record) -> None:
    """Read the odds at the odd samples of the rays at hand, and interpolate them at the even ones."""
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
    """Choose one edge on each ray. Strength beyond the rim's adds little, or nearby markings would beat a faint rim.

    Gives the number of its slope, how far beyond that a parabola through the neighbours peaks, and its strength.
    """
    peak = full(SLOPES // 2, int32, LANES)
    best = before = strength = after = full(0, float32, LANES)
    for k in range(1, SLOPES - 1):
        inner, centre = load(rays.power, (k - 1) * LANES, LANES), load(rays.power, k * LANES, LANES)
        outer, nearness = load(rays.power, (k + 1) * LANES, LANES), 1 / (1 + ((k - SLOPES // 2) / spread) ** 2)
        weight = where(load(rays.accord, k * n + first, LANES) >= 0, nearness, nearness * _WRONG_POLARITY)
        if rim.by_model:  # slope k lies at sample k + 2
            inside, outside = load(rays.odds, k * LANES, LANES), load(rays.odds, (k + 4) * LANES, LANES)
            weight *= _exp(_PER_ODDS_INSIDE * inside + _PER_ODDS_OUTSIDE * outside)
        merit = centre / (centre + rim.strength) * weight
        wins = (centre > inner) & (centre >= outer) & (merit > best)
        peak, best, strength = where(wins, k, peak), where(wins, merit, best), where(wins, centre, strength)
        before, after = where(wins, inner, before), where(wins, outer, after)
    return peak, 0.5 * (after - before) / (abs(strength + strength - before - after) + 1e-3), strength


@inline
def _exp(x: Vector) -> Vector:
    """To 2 %, for x within 1.25 of 0."""
    root = 1 + x * (1 / 4 + x * (1 / 32))
    return (root * root) * (root * root)


@inline
def _set_leans(image: Level, rim: Record, n: int, rays: Record) -> None:
    """Compare the slope along the outline with the slope across it, at each edge."""
    spots = rays.spots
    for first in range(0, n, LANES):
        x, y = rim.centre.real + load(rays.x, first, LANES), rim.centre.imag + load(rays.y, first, LANES)
        dx, dy = -_SIDESTEP * load(rays.ny, first, LANES), _SIDESTEP * load(rays.nx, first, LANES)
        set_spots(spots, first, image.planes, x - dx, y - dy)
        set_spots(spots, n + first, image.planes, x + dx, y + dy)
    read_spots(spots, 2 * n, image.planes)
    for first in range(0, n, LANES):
        lean, strength = full(0, float32, LANES), load(rays.strength, first, LANES)
        for c in range(image.planes.shape[0]):
            along = load(spots.samples[c], n + first, LANES) - load(spots.samples[c], first, LANES)
            lean += image.gains[c] * along * load(rays.edge_slopes[c], first, LANES)
        store(rays.lean, first, 4 / (GAIN_UNIT * _SIDESTEP) * lean / (strength * strength + 1e-3))
