"""Sub-pixel edges along the radii of an outline that is nearly known.

Every array runs over the rays, so that each loop vectorises. Lengths are in the pixels of one level.
"""

import numpy as np

from lastream.imaging.pyramid import GAIN_UNIT, Level
from lastream.jit import Record, float32, glue, inline, int32, step, uint16, uint32, uint64

MIN_RAYS, MAX_RAYS = 16, 256  # counts are powers of two
REACH = 3  # an edge is looked for this far to either side of the outline
SLOPES = 2 * REACH + 3  # a peak needs its two neighbours
SAMPLES = SLOPES + 4  # a slope needs two more samples on either side
FILTER_VARIANCE = 5 / 6  # of the slope filter (-1, -2, 0, 2, 1), which blurs along the ray only
_SIDESTEP = float32(1.75)  # distance along the rim of the two samples that give an edge's direction
_WRONG_POLARITY = float32(0.4)  # the weight of an edge of the other polarity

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
        *((name, float32, SAMPLES * MAX_RAYS) for name in ("xs", "ys", "samples")),
        *((name, uint32, SAMPLES * MAX_RAYS) for name in ("address", "corners")),
        ("slopes", float32, (3, SLOPES * MAX_RAYS)),  # in each plane; slope k of ray i is element k * n + i
        ("power", float32, SLOPES * MAX_RAYS),  # strength over all planes
        ("accord", float32, SLOPES * MAX_RAYS),  # positive where the slope has the outline's polarity
        ("peak", uint32, MAX_RAYS),  # which slope was chosen
        ("merit", float32, MAX_RAYS),  # its score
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
def oval_offset(outline: Record, cos: float32, sin: float32) -> float32:
    """How far the outline lies outside its mean circle. The square term makes the oval a true ellipse."""
    a, b = float32(outline.oval_cos), float32(outline.oval_sin)
    wave = a * (cos * cos - sin * sin) + b * float32(2) * cos * sin
    return wave + (wave * wave - float32(0.5) * (a * a + b * b)) * float32(1.5 / outline.radius)


@glue
def cast_rays(image: Level, outline: Record, n: int, spread: float, rays: Record) -> None:
    """Find the best edge on each of n rays. Edges further than `spread` from the outline count for less."""
    count, height, width = image.planes.shape
    outline.origin_x, outline.origin_y = outline.x, outline.y
    _aim(outline, n, height, width, rays)
    _locate(SAMPLES * n, height, width, rays)
    for i in range(SLOPES * n):
        rays.power[i] = rays.accord[i] = 0
    for c in range(count):
        _interpolate(image.planes[c], SAMPLES * n, rays)
        _add_slopes(c, float32(image.gains[c] / GAIN_UNIT), float32(outline.polarity[c]), n, rays)
    _choose_peaks(n, spread, float32(outline.strength), rays)
    _interpolate_peaks(count, n, rays)
    _aim_sideways(outline, n, rays)
    _locate(2 * n, height, width, rays)
    for c in range(count):
        _interpolate(image.planes[c], 2 * n, rays)
        _add_lean(c, float32(image.gains[c] / GAIN_UNIT), n, rays)


@step
def _aim(outline: Record, n: int, height: int, width: int, rays: Record) -> None:
    cos, sin, expected, visible = rays.cos[n:], rays.sin[n:], rays.expected, rays.visible
    x, y, radius = float32(outline.x), float32(outline.y), float32(outline.radius)
    for i in range(n):
        expected[i] = radius + oval_offset(outline, cos[i], sin[i])
    for i in range(n):
        margin_x, margin_y = float32(2) * abs(cos[i]), float32(2) * abs(sin[i])
        px, py = x + expected[i] * cos[i], y + expected[i] * sin[i]
        inside_x = (px >= margin_x) & (px <= float32(width - 1) - margin_x)
        visible[i] = inside_x & (py >= margin_y) & (py <= float32(height - 1) - margin_y)
    for k in range(SAMPLES):
        xs, ys, offset = rays.xs[k * n :], rays.ys[k * n :], float32(k - SAMPLES // 2)
        for i in range(n):
            xs[i] = x + (expected[i] + offset) * cos[i]
            ys[i] = y + (expected[i] + offset) * sin[i]


@step
def _locate(count: int, height: int, width: int, rays: Record) -> None:
    """Turn positions into pixel addresses and fractions. Those outside the image move to its border."""
    xs, ys, address = rays.xs, rays.ys, rays.address
    right, bottom = float32(width - 1.01), float32(height - 1.01)
    for i in range(count):
        x = xs[i] if xs[i] > 0 else float32(0)
        y = ys[i] if ys[i] > 0 else float32(0)
        x, y = x if x < right else right, y if y < bottom else bottom
        column, row = int32(x), int32(y)
        address[i] = row * width + column
        xs[i], ys[i] = x - float32(column), y - float32(row)


@step
def _interpolate(plane: np.ndarray, count: int, rays: Record) -> None:
    """Fetching is scalar, so it has a loop of its own that packs four pixels into a word."""
    pixels, down, one = plane.reshape(-1), uint64(plane.shape[1]), uint64(1)
    address, corners, fx, fy, samples = rays.address, rays.corners, rays.xs, rays.ys, rays.samples
    for i in range(count):
        at = uint64(address[i])
        upper = uint16(pixels[at] | pixels[at + one] << 8)
        lower = uint16(pixels[at + down] | pixels[at + down + one] << 8)
        corners[i] = upper | lower << 16
    for i in range(count):
        word = corners[i]
        a, b = float32(int32(word & 255)), float32(int32(word >> 8 & 255))
        c, d = float32(int32(word >> 16 & 255)), float32(int32(word >> 24))
        top, bottom = a + fx[i] * (b - a), c + fx[i] * (d - c)
        samples[i] = top + fy[i] * (bottom - top)


@step
def _add_slopes(plane: int, gain: float32, polarity: float32, n: int, rays: Record) -> None:
    far_in, near_in = rays.samples, rays.samples[n:]
    near_out, far_out = rays.samples[3 * n :], rays.samples[4 * n :]
    slopes, power, accord = rays.slopes[plane], rays.power, rays.accord
    for i in range(SLOPES * n):
        slopes[i] = gain * (far_out[i] - far_in[i] + float32(2) * (near_out[i] - near_in[i]))
    for i in range(SLOPES * n):
        power[i] += slopes[i] * slopes[i]
        accord[i] += slopes[i] * polarity


@step
def _choose_peaks(n: int, spread: float, enough: float32, rays: Record) -> None:
    """Choose one edge on each ray. Strength beyond `enough` adds little, or nearby markings would beat a faint rim."""
    power, merit, peak = rays.power, rays.merit, rays.peak
    for i in range(SLOPES * n):
        power[i] = np.sqrt(power[i])
    for i in range(n):
        merit[i], peak[i] = 0, SLOPES // 2
    for k in range(1, SLOPES - 1):
        inner, centre, outer, accord = power[(k - 1) * n :], power[k * n :], power[(k + 1) * n :], rays.accord[k * n :]
        nearness = float32(1 / (1 + ((k - SLOPES // 2) / spread) ** 2))
        for i in range(n):
            is_peak = (centre[i] > inner[i]) & (centre[i] >= outer[i])
            strength = centre[i] / (centre[i] + enough)
            value = strength * (nearness if accord[i] >= 0 else nearness * _WRONG_POLARITY) * float32(is_peak)
            best, chosen = merit[i], peak[i]
            merit[i], peak[i] = value if value > best else best, chosen + uint32(value > best) * uint32(k - chosen)


@step
def _interpolate_peaks(planes: int, n: int, rays: Record) -> None:
    """Locate each edge between samples, by a parabola through its peak and the two neighbours."""
    pitch, inner, centre, outer = uint64(n), rays.distance, rays.strength, rays.lean
    for i in range(n):
        at = rays.peak[i] * pitch + uint64(i)
        inner[i], centre[i], outer[i] = rays.power[at - pitch], rays.power[at], rays.power[at + pitch]
        rays.edge_accord[i], rays.edge_slopes[0, i] = rays.accord[at], rays.slopes[0, at]
        if planes > 1:
            rays.edge_slopes[1, i], rays.edge_slopes[2, i] = rays.slopes[1, at], rays.slopes[2, at]
    for i in range(n):
        found = float32(rays.merit[i] > 0) * rays.visible[i]
        bend = abs(centre[i] + centre[i] - inner[i] - outer[i]) + float32(1e-3)
        shift = found * float32(0.5) * (outer[i] - inner[i]) / bend
        rays.distance[i] = rays.expected[i] + float32(int32(rays.peak[i])) - float32(SLOPES // 2) + shift
        rays.strength[i], rays.lean[i] = found * centre[i], 0


@step
def _add_lean(plane: int, gain: float32, n: int, rays: Record) -> None:
    """Compare the slope along the outline with the slope across it, at each edge."""
    behind, ahead, across, strength = rays.samples, rays.samples[n:], rays.edge_slopes[plane], rays.strength
    scale = gain * float32(4) / _SIDESTEP
    for i in range(n):
        rays.lean[i] += scale * (ahead[i] - behind[i]) * across[i] / (strength[i] * strength[i] + float32(1e-3))


@step
def _aim_sideways(outline: Record, n: int, rays: Record) -> None:
    cos, sin, distance = rays.cos[n:], rays.sin[n:], rays.distance
    x, y = float32(outline.x), float32(outline.y)
    a, b = float32(2 * outline.oval_cos / outline.radius), float32(2 * outline.oval_sin / outline.radius)
    for side in range(2):
        xs, ys, along = rays.xs[side * n :], rays.ys[side * n :], float32(2 * side - 1) * _SIDESTEP
        for i in range(n):
            climb = b * (cos[i] * cos[i] - sin[i] * sin[i]) - a * float32(2) * cos[i] * sin[i]
            out = distance[i] + along * climb
            xs[i] = x + out * cos[i] - along * sin[i]
            ys[i] = y + out * sin[i] + along * cos[i]
