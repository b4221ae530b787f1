"""Fits an ellipse to the edges near a rough one, and measures how well the image supports it.

Rays run along the ellipse's spokes, so its outline unwraps to a straight line however oval it is.
"""

import numpy as np

from lastream.detection.refinement import eliminate
from lastream.imaging.pyramid import GAIN_UNIT, Level, Pyramid
from lastream.jit import Record, float32, inline, step, uint64
from lastream.ovals.ellipse import (
    AROUND,
    RAYS,
    Prior,
    add_row,
    at_level,
    is_sane,
    level_for,
    misfit,
    normal,
    quiet_level,
    set_row,
    spoke,
    start_system,
)
from lastream.ovals.part_model import INNER, OUTER, RING_RADII, log_odds, read_tone, set_tone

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
_OUTSIDE = 1.25

# Scratch space for one ellipse at a time.
PROBE = np.dtype(
    [
        ("samples", float32, (3, RAYS, _SAMPLES)),
        ("slopes", float32, (3, _SAMPLES)),
        ("power", float32, _SAMPLES),
        *((name, float32, RAYS) for name in ("offset", "residual", "strength", "lean")),  # of each ray's edge
        *((name, np.uint8, RAYS) for name in ("visible", "supports")),
        *((name, np.float64, 3) for name in ("face", "tone")),
        ("row", np.float64, 6),
        ("system", np.float64, (5, 6)),
    ],
    align=True,
)


@step
def fit_ellipse(pyramid: Pyramid, ellipse: Record, prior: Prior, model: Record, probe: Record) -> bool:
    """Move the ellipse onto its edges, and fill in its support. False if the fit diverges."""
    level = level_for(pyramid, ellipse.radius)
    image = quiet_level(pyramid, level)
    for move in range(_MAX_MOVES):
        _unwrap(image, level, ellipse, probe)
        _find_edges(image, level, ellipse, 2.0 if move > 1 or ellipse.is_hint else 4.0, model, probe)
        moved = _fit_step(ellipse, prior, 0.2 if move == 0 else 0.12, probe)
        if not is_sane(ellipse):
            return False
        if moved < _SETTLED and (move > 0 or ellipse.is_hint):
            break
    _measure_support(image, ellipse, probe)
    if model.radius:
        _measure_odds(image, level, ellipse, model, probe)
    return True


@step
def _unwrap(image: Level, level: int, ellipse: Record, probe: Record) -> None:
    planes, height, width = image.planes.shape
    centre, pixels, one, pitch = at_level(ellipse.centre, level), image.planes.reshape(-1), uint64(1), uint64(width)
    for i in range(RAYS):
        reach = spoke(ellipse, AROUND[i]) * (1 / (1 << level))
        end = centre + 1.1 * reach
        probe.visible[i] = 0.5 <= end.real <= width - 1.5 and 0.5 <= end.imag <= height - 1.5
        for k in range(_SAMPLES):
            radii = 1 + (k - _RIM) * _PITCH
            x = min(max(centre.real + radii * reach.real, 0.0), width - 1.001)
            y = min(max(centre.imag + radii * reach.imag, 0.0), height - 1.001)
            right, down, at = float32(x - int(x)), float32(y - int(y)), uint64(int(y) * width + int(x))
            for c in range(planes):
                a, b = float32(pixels[at]), float32(pixels[at + one])
                below, beyond = float32(pixels[at + pitch]), float32(pixels[at + pitch + one])
                top, bottom = a + right * (b - a), below + right * (beyond - below)
                probe.samples[c, i, k], at = top + down * (bottom - top), at + pitch * uint64(height)
    for c in range(planes):
        total, count = 0.0, 1e-6
        for i in range(RAYS):
            total, count = total + probe.visible[i] * probe.samples[c, i, 2], count + probe.visible[i]
        probe.face[c] = total / count


@step
def _find_edges(image: Level, level: int, ellipse: Record, spread: float, model: Record, probe: Record) -> None:
    """Choose one edge on each ray. Those more than `spread` samples from the outline count for less."""
    power = probe.power
    to_sobel = (4 << level) / (_PITCH * np.sqrt(ellipse.radius**2 - abs(ellipse.oval) ** 2))
    for i in range(RAYS):
        probe.strength[i], probe.offset[i], best = 0.0, 0.0, 0.0
        if not probe.visible[i]:
            continue
        _read_slopes(image, i, probe)
        for k in range(2, _SAMPLES - 2):
            strength = to_sobel * power[k]
            if power[k] > power[k - 1] and power[k] >= power[k + 1] and strength > image.noise:
                lean, merit = _judge_edge(image, i, k, ellipse, model, probe)
                # Strength counts only up to a point, or a hole beside a faint rim would always win.
                merit *= strength / (strength + 4 * image.noise) / (1 + ((k - _RIM) / spread) ** 2)
                if merit > best:
                    best, probe.strength[i], probe.lean[i] = merit, strength, lean
                    bend = 2 * power[k] - power[k - 1] - power[k + 1]
                    probe.offset[i] = (k - _RIM + 0.5 * (power[k + 1] - power[k - 1]) / bend) * _PITCH


@inline
def _read_slopes(image: Level, i: int, probe: Record) -> None:
    for k in range(1, _SAMPLES - 1):
        squares = float32(0)
        for c in range(image.planes.shape[0]):
            gain = float32(image.gains[c] / GAIN_UNIT)
            probe.slopes[c, k] = slope = gain * (probe.samples[c, i, k + 1] - probe.samples[c, i, k - 1])
            squares += slope * slope
        probe.power[k] = np.sqrt(squares)


@inline
def _judge_edge(image: Level, i: int, k: int, ellipse: Record, model: Record, probe: Record) -> tuple[float, float]:
    """The tangent of its angle to the outline, and how like the part's own edge it is."""
    planes, samples, sideways, leaving = image.planes.shape[0], probe.samples, 0.0, 0.0
    for c in range(planes):
        slope = probe.slopes[c, k] * image.gains[c] / GAIN_UNIT
        sideways += slope * (samples[c, (i + 1) % RAYS, k] - samples[c, i - 1, k])
        leaving += slope * (samples[c, i, k + 1] - probe.face[c])
    lean = abs(sideways) / probe.power[k] ** 2 * _PITCH * RAYS / (2 * np.pi)
    merit = (1.0 if leaving > 0 else _INWARD_STEP) / (1 + (lean / _MAX_LEAN) ** 2)
    if ellipse.by_model:
        inside, outside = (
            _odds_of_sample(planes, i, k - 2, model, probe),
            _odds_of_sample(planes, i, k + 2, model, probe),
        )
        merit *= np.exp(_PER_ODDS_INSIDE * inside + _PER_ODDS_OUTSIDE * outside)
    return lean, merit


@inline
def _odds_of_sample(planes: int, i: int, k: int, model: Record, probe: Record) -> float:
    red, blue = (probe.samples[1, i, k], probe.samples[2, i, k]) if planes > 1 else (float32(128), float32(128))
    set_tone(probe.tone, probe.samples[0, i, k], red, blue)
    return log_odds(model, OUTER, probe.tone)


@step
def _fit_step(ellipse: Record, prior: Prior, cutoff: float, probe: Record) -> float:
    """Fit the rays' edges, with Tukey's weights, and leave their residuals. Gives how far the ellipse moved."""
    system, row, residual = probe.system, probe.row, probe.residual
    relative = (prior[0] - ellipse.radius, prior[1], prior[2] - ellipse.oval, prior[3])
    for i in range(RAYS):
        residual[i] = probe.offset[i]
    for widening in (2.0, 1.3, 1.0):
        start_system(system, relative, 1 / (0.3 * ellipse.radius) ** 2)
        for i in range(RAYS):
            closeness, alignment = 1 - (residual[i] / (cutoff * widening)) ** 2, 1 - (probe.lean[i] / 0.8) ** 2
            if probe.strength[i] > 0 and closeness > 0 and alignment > 0:
                set_row(row, normal(ellipse, AROUND[i]), AROUND[i], probe.offset[i])
                add_row(system, row, closeness**2 * alignment / _EDGE_SIGMA**2)
        eliminate(system)
        for i in range(RAYS):
            set_row(row, normal(ellipse, AROUND[i]), AROUND[i], probe.offset[i])
            residual[i] = misfit(row, system)
    shift, growth, stretch = complex(system[0, 5], system[1, 5]), system[2, 5], complex(system[3, 5], system[4, 5])
    ellipse.centre += shift
    ellipse.radius += growth
    ellipse.oval += stretch
    return (abs(shift) + abs(growth) + abs(stretch)) / ellipse.radius


@step
def _measure_support(image: Level, ellipse: Record, probe: Record) -> None:
    supports, residual = probe.supports, probe.residual
    for i in range(RAYS):
        is_edge = probe.strength[i] > WEAK_RATIO * image.noise
        supports[i] = is_edge and abs(residual[i]) < _TOLERANCE and probe.lean[i] < _MAX_LEAN
    visible, count, logs, ellipse.seen = 1e-6, 1e-6, 0.0, uint64(0)
    for i in range(RAYS):
        visible += probe.visible[i]
        if supports[i] and (supports[i - 1] or supports[(i + 1) % RAYS]):  # a lone ray is chance
            count, logs = count + 1, logs + np.log(probe.strength[i])
            ellipse.seen |= uint64(3) << uint64(2 * i)
    ellipse.visible, ellipse.coverage, ellipse.lobes = visible / RAYS, count / visible, 0.0
    strong = 0.5 * np.exp(logs / count)
    for lobes in range(4, 7):  # a polygon of k sides leaves a wave of amplitude 2 / (k^2 - 1)
        wave, rays = 0j, 1e-6
        for i in range(RAYS):
            if probe.strength[i] > strong and abs(residual[i]) < 0.2:
                wave, rays = wave + residual[i] * AROUND[lobes * i % RAYS], rays + 1
        ellipse.lobes = max(ellipse.lobes, abs(wave) / rays * (lobes * lobes - 1))


@step
def _measure_odds(image: Level, level: int, ellipse: Record, model: Record, probe: Record) -> None:
    centre, tone, inside, outside = at_level(ellipse.centre, level), probe.tone, 0.0, 0.0
    for i in range(RAYS):
        if probe.visible[i]:
            reach = spoke(ellipse, AROUND[i]) * (1 / (1 << level))
            for ring, share in ((INNER, _INNER_SHARE), (OUTER, 1 - _INNER_SHARE)):
                read_tone(image, centre + RING_RADII[ring] * reach, tone)
                inside += share * log_odds(model, ring, tone)
            read_tone(image, centre + _OUTSIDE * reach, tone)
            outside += log_odds(model, OUTER, tone)
    ellipse.odds_inside, ellipse.odds_outside = inside / (ellipse.visible * RAYS), outside / (ellipse.visible * RAYS)
