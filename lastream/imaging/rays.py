"""Sub-pixel edges along the radii of an outline that is nearly known.

Each lane of a vector is one ray. Lengths are in the pixels of one level.
"""

import numpy as np

from lastream.imaging.pyramid import GAIN_UNIT, Level
from lastream.imaging.spots import MAX_SPOTS, SPOTS, read_spots, set_spots
from lastream.kernels.jit import Record, float32, inline, int32, int64, step
from lastream.kernels.simd import LANES, Vector, convert, full, gather, load, ramp, sqrt, store, where

MIN_RAYS, MAX_RAYS = 16, 256  # counts are powers of two
REACH = 3  # an edge is looked for this far to either side of the outline
SLOPES = 2 * REACH + 3  # a peak needs its two neighbours
SAMPLES = SLOPES + 4  # a slope needs two more samples on either side
FILTER_VARIANCE = 5 / 6  # of the slope filter (-1, -2, 0, 2, 1), which blurs along the ray only
_SIDESTEP = 1.75  # distance along the rim of the two samples that give an edge's direction
_WRONG_POLARITY = 0.4  # the weight of an edge of the other polarity

# radius(t) = radius + oval_cos * cos(2t) + oval_sin * sin(2t). The polarity is the outward slope in each plane.
OUTLINE_FIELDS = [
    *((name, np.float64) for name in ("x", "y", "radius", "oval_cos", "oval_sin")),
    *((name, np.float64) for name in ("origin_x", "origin_y")),  # from where its rays were last cast
    ("strength", np.float64),  # of its edges
    ("polarity", np.float64, 3),
]

# Scratch for casting rays, and the edge that each ray met. It is one record because a tuple of this many arrays
# would be copied at every call, which would cost about as much as the work itself.
RAYS = np.dtype(
    [
        *((name, float32, 2 * MAX_RAYS) for name in ("cos", "sin")),  # those of n rays are elements n to 2n - 1
        ("spots", SPOTS),
        ("power", float32, (SLOPES, LANES)),  # of the rays at hand, over all planes
        ("slopes", float32, (3, SLOPES * MAX_RAYS)),  # in each plane; slope k of ray i is element k * n + i
        ("accord", float32, SLOPES * MAX_RAYS),  # positive where the slope has the outline's polarity
        ("visible", float32, MAX_RAYS),  # 1 where the ray lies in the image
        ("expected", float32, MAX_RAYS),  # the outline's radius
        ("distance", float32, MAX_RAYS),  # from the centre to the edge
        ("strength", float32, MAX_RAYS),  # 0 where there is no edge
        ("lean", float32, MAX_RAYS),  # tangent of the angle between the edge's normal and the outline's
        ("edge_slopes", float32, (3, MAX_RAYS)),
        ("edge_accord", float32, MAX_RAYS),
    ],
    align=True,
)
_ANGLES = np.concatenate([[0], *(2 * np.pi * (np.arange(2**k) + 0.5) / 2**k for k in range(MAX_RAYS.bit_length()))])
_COS, _SIN = np.cos(_ANGLES), np.sin(_ANGLES)


def set_directions(rays: np.ndarray) -> None:
    """Fill in the directions of a new RAYS record."""
    rays["cos"], rays["sin"] = _COS, _SIN


@inline
def oval_offset(outline: Record, cos: Vector, sin: Vector) -> Vector:
    """How far the outline lies outside its mean circle. The square term makes the oval a true ellipse."""
    a, b = outline.oval_cos, outline.oval_sin
    wave = a * (cos * cos - sin * sin) + 2 * b * cos * sin
    return wave + (wave * wave - 0.5 * (a * a + b * b)) * (1.5 / outline.radius)


@inline
def ray_directions(rays: Record, n: int, first: int) -> tuple[Vector, Vector]:
    """The cosines and sines of a vector of the n rays."""
    return load(rays.cos, n + first, LANES), load(rays.sin, n + first, LANES)


@step
def cast_rays(image: Level, outline: Record, n: int, spread: float, rays: Record) -> None:
    """Find the best edge on each of n rays. Edges further than `spread` from the outline count for less."""
    count, height, width = image.planes.shape
    outline.origin_x, outline.origin_y = x, y = outline.x, outline.y
    for first in range(0, n, LANES):
        cos, sin = ray_directions(rays, n, first)
        expected = outline.radius + oval_offset(outline, cos, sin)
        across, down, margin_x, margin_y = x + expected * cos, y + expected * sin, 2 * abs(cos), 2 * abs(sin)
        visible = (across >= margin_x) & (across <= width - 1 - margin_x)
        visible &= (down >= margin_y) & (down <= height - 1 - margin_y)
        for k in range(SAMPLES):
            offset = k - SAMPLES // 2
            set_spots(rays.spots, k * LANES, image.planes, across + offset * cos, down + offset * sin)
        read_spots(rays.spots, int64(SAMPLES * LANES), image.planes)
        _set_slopes(image, outline, n, first, rays)
        peak, shift, strength = _choose_peaks(outline.strength, spread, n, first, rays)
        distance = expected + convert(peak - SLOPES // 2, float32) + where(visible, shift, 0)
        store(rays.visible, first, where(visible, 1, 0))
        store(rays.expected, first, expected)
        store(rays.distance, first, distance)
        store(rays.strength, first, where(visible, strength, 0))
        at = peak * n + first + ramp(int32, LANES)
        store(rays.edge_accord, first, gather(rays.accord, at, float32))
        for c in range(count):
            store(rays.edge_slopes, c * MAX_RAYS + first, gather(rays.slopes[c], at, float32))
    _set_leans(image, outline, n, rays)


@inline
def _set_slopes(image: Level, outline: Record, n: int, first: int, rays: Record) -> None:
    for k in range(SLOPES):
        squares = accord = full(0, float32, LANES)
        for c in range(image.planes.shape[0]):
            at, samples = c * MAX_SPOTS + k * LANES, rays.spots.samples
            far = load(samples, at + 4 * LANES, LANES) - load(samples, at, LANES)
            near = load(samples, at + 3 * LANES, LANES) - load(samples, at + LANES, LANES)
            slope = image.gains[c] / GAIN_UNIT * (far + 2 * near)
            store(rays.slopes[c], k * n + first, slope)
            squares, accord = squares + slope * slope, accord + slope * outline.polarity[c]
        store(rays.power, k * LANES, sqrt(squares))
        store(rays.accord, k * n + first, accord)


@inline
def _choose_peaks(enough: float, spread: float, n: int, first: int, rays: Record) -> tuple[Vector, Vector, Vector]:
    """Choose one edge on each ray. Strength beyond `enough` adds little, or nearby markings would beat a faint rim.

    Gives the number of its slope, how far beyond that a parabola through the neighbours peaks, and its strength.
    """
    peak = full(SLOPES // 2, int32, LANES)
    best = before = strength = after = full(0, float32, LANES)
    for k in range(1, SLOPES - 1):
        inner, centre = load(rays.power, (k - 1) * LANES, LANES), load(rays.power, k * LANES, LANES)
        outer, nearness = load(rays.power, (k + 1) * LANES, LANES), 1 / (1 + ((k - SLOPES // 2) / spread) ** 2)
        weight = where(load(rays.accord, k * n + first, LANES) >= 0, nearness, nearness * _WRONG_POLARITY)
        merit = centre / (centre + enough) * weight
        wins = (centre > inner) & (centre >= outer) & (merit > best)
        peak, best, strength = where(wins, k, peak), where(wins, merit, best), where(wins, centre, strength)
        before, after = where(wins, inner, before), where(wins, outer, after)
    return peak, 0.5 * (after - before) / (abs(strength + strength - before - after) + 1e-3), strength


@inline
def _set_leans(image: Level, outline: Record, n: int, rays: Record) -> None:
    """Compare the slope along the outline with the slope across it, at each edge."""
    spots = rays.spots
    for first in range(0, n, LANES):
        (cos, sin), distance = ray_directions(rays, n, first), load(rays.distance, first, LANES)
        climb = (outline.oval_sin * (cos * cos - sin * sin) - 2 * outline.oval_cos * cos * sin) * (2 / outline.radius)
        x, y = outline.x + distance * cos, outline.y + distance * sin
        dx, dy = _SIDESTEP * (climb * cos - sin), _SIDESTEP * (climb * sin + cos)
        set_spots(spots, first, image.planes, x - dx, y - dy)
        set_spots(spots, n + first, image.planes, x + dx, y + dy)
    read_spots(spots, 2 * n, image.planes)
    for first in range(0, n, LANES):
        lean, strength = full(0, float32, LANES), load(rays.strength, first, LANES)
        for c in range(image.planes.shape[0]):
            along = load(spots.samples[c], n + first, LANES) - load(spots.samples[c], first, LANES)
            lean += image.gains[c] * along * load(rays.edge_slopes[c], first, LANES)
        store(rays.lean, first, 4 / (GAIN_UNIT * _SIDESTEP) * lean / (strength * strength + 1e-3))
