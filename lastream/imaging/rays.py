"""Sub-pixel edges along the radii of an outline that is nearly known.

Every array runs over the rays, so that each loop vectorises. Lengths are in the pixels of one level.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, int32, uint32, uint64

from lastream.imaging.pyramid import GAIN_UNIT
from lastream.jit import Record, inline, step

MIN_RAYS, MAX_RAYS = 16, 256  # counts are powers of two
REACH = 3  # an edge is looked for this far to either side of the outline
SLOPES = 2 * REACH + 3  # a peak needs its two neighbours
SAMPLES = SLOPES + 4  # and a slope two more samples on either side
FILTER_VARIANCE = 5 / 6  # of the slope filter (-1, -2, 0, 2, 1), which blurs along the ray only
_SIDESTEP = float32(1.75)  # distance along the rim of the two samples that give an edge's direction
_WRONG_POLARITY = float32(0.4)  # an edge of the other polarity must be this much stronger to be chosen

# radius(t) = radius + oval_cos * cos(2t) + oval_sin * sin(2t). The polarity is the outward slope in each plane.
OUTLINE_FIELDS = [
    *((name, np.float64) for name in ("x", "y", "radius", "oval_cos", "oval_sin")),
    *((name, np.float64) for name in ("origin_x", "origin_y")),  # from where its rays were last cast
    ("polarity", np.float64, 3),
]
OUTLINE = np.dtype(OUTLINE_FIELDS, align=True)


class Rays(NamedTuple):
    """Scratch for casting rays, and the edge that each ray met."""

    cos: np.ndarray  # the directions of n rays are elements n to 2n - 1
    sin: np.ndarray
    xs: np.ndarray  # sample places, then what bilinear interpolation needs of them
    ys: np.ndarray
    address: np.ndarray
    corners: np.ndarray
    samples: np.ndarray
    slopes: np.ndarray  # (planes, SLOPES * n)
    power: np.ndarray  # (SLOPES * n) strength over all planes
    accord: np.ndarray  # (SLOPES * n) positive where the slope has the outline's polarity
    peak: np.ndarray  # per ray from here on: which slope was chosen
    merit: np.ndarray
    visible: np.ndarray  # 1 where the ray lies in the image
    expected: np.ndarray  # the outline's radius
    distance: np.ndarray  # the edge's
    strength: np.ndarray  # 0 where there is no edge
    lean: np.ndarray  # tangent of the angle between the edge's normal and the outline's


def make_rays() -> Rays:
    counts = 2 ** np.arange(MAX_RAYS.bit_length())
    angles = np.concatenate([[0], *(2 * np.pi * (np.arange(n) + 0.5) / n for n in counts)])
    size = SAMPLES * MAX_RAYS
    whole = {"address": np.zeros(size, uint32), "corners": np.zeros(size, uint32), "peak": np.zeros(size, int32)}
    special = {"cos": float32(np.cos(angles)), "sin": float32(np.sin(angles)), "slopes": np.zeros((3, size), float32)}
    return Rays(**{name: np.zeros(size, float32) for name in Rays._fields} | whole | special)


@inline
def oval_offset(outline: Record, cos: float32, sin: float32) -> float32:
    """How far the outline lies outside its mean circle. The square term makes the oval a true ellipse."""
    a, b = float32(outline.oval_cos), float32(outline.oval_sin)
    wave = a * (cos * cos - sin * sin) + b * float32(2) * cos * sin
    return wave + (wave * wave - float32(0.5) * (a * a + b * b)) * float32(1.5 / outline.radius)


@step
def cast_rays(planes: np.ndarray, gains: np.ndarray, outline: Record, n: int, spread: float, rays: Rays) -> None:
    """Find the best edge on each of n rays. Edges further than `spread` from the outline count for less."""
    outline.origin_x, outline.origin_y = outline.x, outline.y
    _aim(outline, n, planes.shape[1], planes.shape[2], rays)
    _locate(SAMPLES * n, planes.shape[1], planes.shape[2], rays)
    rays.power[: SLOPES * n] = 0
    rays.accord[: SLOPES * n] = 0
    for c in range(planes.shape[0]):
        _interpolate(planes[c], SAMPLES * n, rays)
        _add_slopes(c, float32(gains[c] / GAIN_UNIT), float32(outline.polarity[c]), n, rays)
    _choose_peaks(n, spread, rays)
    _place_edges(n, rays)
    _measure_lean(planes, gains, outline, n, rays)


@step
def _aim(outline: Record, n: int, height: int, width: int, rays: Rays) -> None:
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
def _locate(count: int, height: int, width: int, rays: Rays) -> None:
    """Turn places into pixel addresses and fractions. Places outside the image move to its border."""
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
def _interpolate(plane: np.ndarray, count: int, rays: Rays) -> None:
    """Fetching is scalar, so it has a loop of its own that packs four pixels into a word."""
    pixels, down, one = plane.reshape(-1), uint64(plane.shape[1]), uint64(1)
    address, corners, fx, fy, samples = rays.address, rays.corners, rays.xs, rays.ys, rays.samples
    for i in range(count):
        at = uint64(address[i])
        upper = np.uint16(pixels[at] | pixels[at + one] << 8)
        lower = np.uint16(pixels[at + down] | pixels[at + down + one] << 8)
        corners[i] = upper | lower << 16
    for i in range(count):
        word = corners[i]
        a, b = float32(int32(word & 255)), float32(int32(word >> 8 & 255))
        c, d = float32(int32(word >> 16 & 255)), float32(int32(word >> 24))
        top, bottom = a + fx[i] * (b - a), c + fx[i] * (d - c)
        samples[i] = top + fy[i] * (bottom - top)


@step
def _add_slopes(plane: int, gain: float32, polarity: float32, n: int, rays: Rays) -> None:
    far_in, near_in = rays.samples, rays.samples[n:]
    near_out, far_out = rays.samples[3 * n :], rays.samples[4 * n :]
    slopes, power, accord = rays.slopes[plane], rays.power, rays.accord
    for i in range(SLOPES * n):
        slopes[i] = gain * (far_out[i] - far_in[i] + float32(2) * (near_out[i] - near_in[i]))
    for i in range(SLOPES * n):
        power[i] += slopes[i] * slopes[i]
        accord[i] += slopes[i] * polarity


@step
def _choose_peaks(n: int, spread: float, rays: Rays) -> None:
    power, merit, peak = rays.power, rays.merit, rays.peak
    for i in range(SLOPES * n):
        power[i] = np.sqrt(power[i])
    merit[:n] = 0
    peak[:n] = SLOPES // 2
    for k in range(1, SLOPES - 1):
        inner, centre, outer, accord = power[(k - 1) * n :], power[k * n :], power[(k + 1) * n :], rays.accord[k * n :]
        nearness = float32(1 / (1 + ((k - SLOPES // 2) / spread) ** 2))
        for i in range(n):
            is_peak = (centre[i] > inner[i]) & (centre[i] >= outer[i])
            value = centre[i] * (nearness if accord[i] >= 0 else nearness * _WRONG_POLARITY)
            better = is_peak & (value > merit[i])
            merit[i] = value if better else merit[i]
            peak[i] = int32(k) if better else peak[i]


@step
def _place_edges(n: int, rays: Rays) -> None:
    """A parabola through each peak and its neighbours."""
    for i in range(n):
        at = rays.peak[i] * n + i
        inner, centre, outer = rays.power[uint64(at - n)], rays.power[uint64(at)], rays.power[uint64(at + n)]
        found = float32(rays.merit[i] > 0) * rays.visible[i]
        shift = found * float32(0.5) * (outer - inner) / max(centre + centre - inner - outer, float32(1e-3))
        rays.distance[i] = rays.expected[i] + float32(rays.peak[i] - SLOPES // 2) + shift
        rays.strength[i] = found * centre


@step
def _measure_lean(planes: np.ndarray, gains: np.ndarray, outline: Record, n: int, rays: Rays) -> None:
    """Compare the slope along the outline with the slope across it, at each edge."""
    _aim_sideways(outline, n, rays)
    _locate(2 * n, planes.shape[1], planes.shape[2], rays)
    lean, behind, ahead = rays.lean, rays.samples, rays.samples[n:]
    lean[:n] = 0
    for c in range(planes.shape[0]):
        _interpolate(planes[c], 2 * n, rays)
        scale = float32(gains[c] / GAIN_UNIT * 4 / _SIDESTEP)
        for i in range(n):
            lean[i] += scale * (ahead[i] - behind[i]) * rays.slopes[c, uint64(rays.peak[i] * n + i)]
    for i in range(n):
        lean[i] /= rays.strength[i] * rays.strength[i] + float32(1e-3)


@step
def _aim_sideways(outline: Record, n: int, rays: Rays) -> None:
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
