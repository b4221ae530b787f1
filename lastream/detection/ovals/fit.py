"""Fits an ellipse to the edges near a rough one, and measures how well the image supports it.

Rays run along the ellipse's spokes, so its outline unwraps to a straight line however oval it is.
"""

import numpy as np

from lastream.detection.ovals.ellipse import (
    AROUND,
    RAYS,
    Prior,
    add_equations,
    all_around,
    at_level,
    equations,
    is_sane,
    level_for,
    misfits,
    normals,
    quiet_level,
    spokes,
    start_system,
)
from lastream.detection.ovals.part_model import INNER, OUTER, RING_RADII, log_odds, read_tones, tones_of
from lastream.detection.refinement import biweight, eliminate
from lastream.imaging.pyramid import GAIN_UNIT, Level, Pyramid
from lastream.imaging.spots import SPOTS, read_spots, set_spots
from lastream.kernels.jit import Record, float32, inline, int32, int64, step
from lastream.kernels.simd import Vector, bits, convert, count_bits, full, load, pick, sqrt, store, total, view, where

WEAK_RATIO = 2.2  # an edge is this many times as strong as the noise, as in Canny's weak threshold

# Lengths here are in radii.
_SAMPLES, _PITCH = 15, 1 / 14  # along a ray
_RIM = _SAMPLES // 2
_MAX_MOVES, _SETTLED = 5, 0.04
_EDGE_SIGMA = 0.06  # of an edge's distance from the outline
_TOLERANCE = 0.07  # an edge further off does not support the outline
_MAX_LEAN = 0.45  # nor does one at a greater angle to it, as a tangent
_INWARD_STEP = 0.4  # the merit of an edge that leads back towards the face's tone, which is more likely a neighbour's
_PER_ODDS_INSIDE, _PER_ODDS_OUTSIDE = 0.3, -0.2  # an edge's log merit
_INNER_SHARE = 0.35  # of the face, for which the inner ring stands
# The model's ring, where it is read, and its share of the inside. The last lies outside.
_ODDS_RINGS = ((INNER, RING_RADII[0], _INNER_SHARE), (OUTER, RING_RADII[1], 1 - _INNER_SHARE), (OUTER, 1.25, 0.0))

_LOBES = (4, 5, 6)
_WAVES = AROUND[np.outer(_LOBES, np.arange(RAYS)) % RAYS]
_WAVE_COS, _WAVE_SIN = _WAVES.real.astype(np.float32), _WAVES.imag.astype(np.float32)

# Scratch space for one ellipse at a time.
PROBE = np.dtype(
    [
        ("spots", SPOTS),
        *((name, float32, (_SAMPLES, RAYS)) for name in ("power", "odds")),
        ("arc", float32, (3, RAYS)),  # some points of one: their normals, and how far out they lie
        ("face", np.float64, 3),
        ("system", np.float64, (5, 6)),
    ],
    align=True,
)

_Edges = tuple[Vector, Vector, Vector]  # on each ray: the offset, the strength or 0 for none, and the lean


@step
def fit_ellipse(pyramid: Pyramid, ellipse: Record, prior: Prior, model: Record, probe: Record) -> bool:
    """Move the ellipse onto its edges, and fill in its support. False if the fit diverges."""
    level = level_for(pyramid, ellipse.radius)
    image = quiet_level(pyramid, level)
    for move in range(_MAX_MOVES):
        visible = _unwrap(image, level, ellipse, probe)
        edges = _find_edges(image, level, ellipse, 2.0 if move > 1 or ellipse.is_hint else 4.0, model, probe)
        edges = edges[0], where(visible, edges[1], 0), edges[2]
        moved, residuals = _fit_step(ellipse, prior, 0.2 if move == 0 else 0.12, edges, probe.system)
        if not is_sane(ellipse):
            return False
        if moved < _SETTLED and (move > 0 or ellipse.is_hint):
            break
    _measure_support(image.noise, ellipse, (residuals, edges[1], edges[2]), visible)
    if model.radius:
        _measure_odds(image, level, ellipse, model, visible)
    return True


@inline
def _unwrap(image: Level, level: int, ellipse: Record, probe: Record) -> Vector:
    """Sample the rays, and give a mask of those that lie in the image."""
    planes, height, width = image.planes.shape
    centre, (cos, sin) = at_level(ellipse.centre, level), all_around()
    across, down = spokes(ellipse, cos, sin, 1 / (1 << level))
    x, y = centre.real + 1.1 * across, centre.imag + 1.1 * down
    visible = (x >= 0.5) & (x <= width - 1.5) & (y >= 0.5) & (y <= height - 1.5)
    for k in range(_SAMPLES):
        radii = 1 + (k - _RIM) * _PITCH
        set_spots(probe.spots, k * RAYS, image.planes, centre.real + radii * across, centre.imag + radii * down)
    read_spots(probe.spots, int64(_SAMPLES * RAYS), image.planes)
    for c in range(planes):
        probe.face[c] = total(where(visible, _row(probe.spots.samples[c], 2), 0)) / (count_bits(bits(visible)) + 1e-6)
    return visible


@inline
def _row(rows: np.ndarray, k: int) -> Vector:
    return load(rows, k * RAYS, RAYS)


@inline
def _find_edges(image: Level, level: int, ellipse: Record, spread: float, model: Record, probe: Record) -> _Edges:
    """Choose one edge on each ray. Those more than `spread` samples from the outline count for less."""
    to_sobel = (4 << level) / (_PITCH * np.sqrt(ellipse.radius**2 - abs(ellipse.oval) ** 2))
    _read_rays(image, ellipse, model, probe)
    best = offset = strength = lean = full(0, float32, RAYS)
    for k in range(2, _SAMPLES - 2):
        before, power, after = _row(probe.power, k - 1), _row(probe.power, k), _row(probe.power, k + 1)
        own, (own_lean, merit) = to_sobel * power, _judge_edges(image, k, ellipse, probe)
        # Strength counts only up to a point, or a hole beside a faint rim would always win.
        merit *= own / (own + 4 * image.noise) * (1 / (1 + ((k - _RIM) / spread) ** 2))
        wins = (power > before) & (power >= after) & (own > image.noise) & (merit > best)
        best, strength, lean = where(wins, merit, best), where(wins, own, strength), where(wins, own_lean, lean)
        offset = where(wins, (k - _RIM + 0.5 * (after - before) / (2 * power - before - after)) * _PITCH, offset)
    return offset, strength, lean


@inline
def _read_rays(image: Level, ellipse: Record, model: Record, probe: Record) -> None:
    """Set the strength of the slope at each sample and, if the model is used, its log odds."""
    planes, samples, grey = image.planes.shape[0], probe.spots.samples, full(128, float32, RAYS)
    for k in range(1, _SAMPLES - 1):
        squares = full(0, float32, RAYS)
        for c in range(planes):
            slope = image.gains[c] / GAIN_UNIT * (_row(samples[c], k + 1) - _row(samples[c], k - 1))
            squares += slope * slope
        store(probe.power, k * RAYS, sqrt(squares))
    for k in range(_SAMPLES if ellipse.by_model else 0):
        red, blue = (_row(samples[1], k), _row(samples[2], k)) if planes > 1 else (grey, grey)
        store(probe.odds, k * RAYS, log_odds(model, int64(OUTER), tones_of(_row(samples[0], k), red, blue)))


@inline
def _judge_edges(image: Level, k: int, ellipse: Record, probe: Record) -> tuple[Vector, Vector]:
    """At a sample of each ray: the tangent of the edge's angle to the outline, and how like the part's own it is."""
    sideways = leaving = full(0, float32, RAYS)
    for c in range(image.planes.shape[0]):
        own, outer = _row(probe.spots.samples[c], k), _row(probe.spots.samples[c], k + 1)
        slope = (image.gains[c] / GAIN_UNIT) ** 2 * (outer - _row(probe.spots.samples[c], k - 1))
        sideways += slope * (pick(own, 1, 1) - pick(own, -1, 1))
        leaving += slope * (outer - probe.face[c])
    lean = abs(sideways) / (_row(probe.power, k) * _row(probe.power, k)) * (_PITCH * RAYS / (2 * np.pi))
    merit = where(leaving > 0, 1, _INWARD_STEP) / (1 + lean * lean * (1 / _MAX_LEAN**2))
    if ellipse.by_model:
        merit *= _exp(_PER_ODDS_INSIDE * _row(probe.odds, k - 2) + _PER_ODDS_OUTSIDE * _row(probe.odds, k + 2))
    return lean, merit


@inline
def _exp(x: Vector) -> Vector:
    """To 2 %, for x within 1.25 of 0."""
    root = 1 + x * (1 / 4 + x * (1 / 32))
    return (root * root) * (root * root)


@inline
def _fit_step(ellipse: Record, prior: Prior, cutoff: float, edges: _Edges, system: np.ndarray) -> tuple[float, Vector]:
    """Fit the rays' edges, with Tukey's weights. Gives how far the ellipse moved, and their residuals."""
    (residuals, strength, lean), (cos, sin) = edges, all_around()
    relative = (prior[0] - ellipse.radius, prior[1], prior[2] - ellipse.oval, prior[3])
    nx, ny = normals(ellipse, cos, sin)
    rows = equations(nx, ny, cos, sin, residuals)
    trust = where(strength > 0, max(1 - lean * lean * (1 / 0.8**2), 0), 0) * (1 / _EDGE_SIGMA**2)
    for widening in (2.0, 1.3, 1.0):
        start_system(system, relative, 1 / (0.3 * ellipse.radius) ** 2)
        add_equations(system, rows, trust * biweight(residuals, cutoff * widening))
        eliminate(system)
        residuals = misfits(rows, system)
    shift, growth, stretch = complex(system[0, 5], system[1, 5]), system[2, 5], complex(system[3, 5], system[4, 5])
    ellipse.centre += shift
    ellipse.radius += growth
    ellipse.oval += stretch
    return (abs(shift) + abs(growth) + abs(stretch)) / ellipse.radius, residuals


@inline
def _measure_support(noise: float, ellipse: Record, edges: _Edges, visible: Vector) -> None:
    """The edges' offsets are from the fitted outline."""
    residuals, strength, lean = edges
    supports = (strength > WEAK_RATIO * noise) & (abs(residuals) < _TOLERANCE) & (lean < _MAX_LEAN)
    supports &= pick(supports, -1, 1) | pick(supports, 1, 1)  # a lone ray is chance
    shown, count = count_bits(bits(visible)) + 1e-6, count_bits(bits(supports)) + 1e-6
    ellipse.seen = bits(view(-convert(supports, int32), np.int16) != 0)  # a ray stands for two sectors
    ellipse.visible, ellipse.coverage, ellipse.lobes = shown / RAYS, count / shown, 0.0
    # A float's bits are nearly its logarithm, so their mean is the geometric mean.
    logs = total(where(supports, convert(view(strength, int32), float32), 0)) / count
    is_clear = (convert(view(2 * strength, int32), float32) > logs) & (abs(residuals) < 0.2)
    heights, rays = where(is_clear, residuals, 0), count_bits(bits(is_clear)) + 1e-6
    for n in range(len(_LOBES)):  # a polygon of k sides leaves a wave of amplitude 2 / (k^2 - 1)
        wave = np.sqrt(total(heights * _row(_WAVE_COS, n)) ** 2 + total(heights * _row(_WAVE_SIN, n)) ** 2)
        ellipse.lobes = max(ellipse.lobes, wave / rays * (_LOBES[n] ** 2 - 1))


@inline
def _measure_odds(image: Level, level: int, ellipse: Record, model: Record, visible: Vector) -> None:
    centre, (cos, sin) = at_level(ellipse.centre, level), all_around()
    ellipse.odds_inside = ellipse.odds_outside = 0.0
    for ring, radii, share in _ODDS_RINGS:
        x, y = spokes(ellipse, cos, sin, radii / (1 << level))
        odds = log_odds(model, ring, read_tones(image, centre.real + x, centre.imag + y))
        mean = total(where(visible, odds, 0)) / (ellipse.visible * RAYS)
        ellipse.odds_inside, ellipse.odds_outside = ellipse.odds_inside + share * mean, mean
