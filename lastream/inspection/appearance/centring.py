"""Corrects a part's pose from its own rings: centre and ovality by their concentricity, and size by their radii.

A profile is the mean level of each of PROFILE_RINGS rings, which reach beyond the rim.
"""

import math

import numpy as np

from lastream.imaging.sampling import directions
from lastream.kernels.jit import float32, inline, int32, kernel
from lastream.kernels.simd import convert, full, load, pick, ramp, total, where

PROFILE_RINGS, PROFILE_ANGLES = 72, 128
_PROFILE_REACH = 1.3  # in radii
_RING_PITCH = _PROFILE_REACH / PROFILE_RINGS
PROFILE_RHO = ((np.arange(PROFILE_RINGS) + 0.5) * _PROFILE_REACH / PROFILE_RINGS).astype(np.float32)

_DAMPING = 10.0  # a profile with less squared slope than this is mostly noise, and moves the pose little
_MIN_RING_RADII = 0.3  # nearer the centre, any blot of print looks like a ring, so rings count less
_PRINT_ROUGHNESS = 60.0  # a ring with a larger mean square step along it crosses print or teeth, and counts little
_ROUGHNESS_STEP = 3  # in samples along a ring
_LOG_SCALES = np.linspace(-0.2, 0.2, 41)  # that are tried
_SCALE_PRIOR = 8.0  # the cost of a scale, times its squared logarithm

_RING = np.dtype([(name, np.float64) for name in ("mean", "roughness", "slope", "weight")])
_UNITS = directions(PROFILE_ANGLES)
_WAVES = np.array([_UNITS.real, _UNITS.imag, (_UNITS**2).real, (_UNITS**2).imag], np.float32)


def misalignment(rings: np.ndarray) -> tuple[complex, complex]:
    """Return the errors of the centre and of the oval, in radii, of the pose at which these bytes were sampled."""
    x, y, oval_real, oval_imaginary = _gauss_newton_step(rings, _WAVES, np.empty(PROFILE_RINGS, _RING))
    return complex(x, y), complex(oval_real, oval_imaginary)


def best_scale(profile: np.ndarray, usual: np.ndarray) -> float:
    """Return the factor on a pose's radius at which its profile correlates best with the start of the usual one."""
    return _best_scale(profile, usual, np.empty(len(_LOG_SCALES)))


@inline
def _weigh_rings(samples: np.ndarray, rings: np.ndarray) -> None:
    """Fill each ring's record. Its weight is the profile's slope there, reduced where the ring cannot be trusted."""
    for i in range(PROFILE_RINGS):
        levels = convert(load(samples, i * PROFILE_ANGLES, PROFILE_ANGLES), int32)
        has_next = ramp(int32, PROFILE_ANGLES) < PROFILE_ANGLES - _ROUGHNESS_STEP
        steps = where(has_next, pick(levels, _ROUGHNESS_STEP, 1) - levels, 0)
        rings[i].mean = total(levels) / PROFILE_ANGLES
        rings[i].roughness = total(steps * steps) / PROFILE_ANGLES
    for i in range(PROFILE_RINGS):
        slope = (rings[min(i + 1, PROFILE_RINGS - 1)].mean - rings[max(i - 1, 0)].mean) / 2
        roughness = 0.0
        for near in range(max(i - 3, 0), min(i + 4, PROFILE_RINGS)):
            roughness = max(roughness, rings[near].roughness / _PRINT_ROUGHNESS)
        size = min((i + 0.5) * _RING_PITCH / _MIN_RING_RADII, 1.0)
        rings[i].slope = slope
        rings[i].weight = size * size * slope / (1 + roughness * roughness)


@kernel
def _gauss_newton_step(samples: np.ndarray, waves: np.ndarray, rings: np.ndarray) -> tuple[float, float, float, float]:
    """Align each ray with the rings' own means. `rings` is scratch space.

    The rays' offsets from the mean profile form a wave: once round for a wrong centre, and twice for a wrong oval.
    """
    _weigh_rings(samples, rings)
    centre_curvature = oval_curvature = _DAMPING
    offsets = offsets_by_radius = full(0, float32, PROFILE_ANGLES)
    for i in range(PROFILE_RINGS):
        weight = rings[i].weight
        for near in range(i - 4, i + 5):  # without its local mean, so that shading across the part moves nothing
            weight -= rings[min(max(near, 0), PROFILE_RINGS - 1)].weight / 9
        rho = (i + 0.5) * _RING_PITCH
        centre_curvature += weight * rings[i].slope
        oval_curvature += weight * rings[i].slope * rho * rho
        errors = weight * (convert(load(samples, i * PROFILE_ANGLES, PROFILE_ANGLES), float32) - rings[i].mean)
        offsets += errors
        offsets_by_radius += rho * errors
    to_radii = 2 * _RING_PITCH / PROFILE_ANGLES
    offsets *= to_radii / centre_curvature
    offsets_by_radius *= to_radii / oval_curvature
    return (
        total(offsets * load(waves, 0, PROFILE_ANGLES)),
        total(offsets * load(waves, PROFILE_ANGLES, PROFILE_ANGLES)),
        total(offsets_by_radius * load(waves, 2 * PROFILE_ANGLES, PROFILE_ANGLES)),
        total(offsets_by_radius * load(waves, 3 * PROFILE_ANGLES, PROFILE_ANGLES)),
    )


@inline
def _correlation(profile: np.ndarray, usual: np.ndarray, usual_mean: float, scale: float) -> float:
    """Return the correlation of the slopes, which places the rings, plus that of the levels, which tells them apart."""
    level_sum = level_products = level_squares = usual_squares = 0.0
    slope_products = slope_squares = usual_slope_squares = 0.0
    last_level = 0.0
    for i in range(len(usual)):
        at = min(max((i + 0.5) * scale - 0.5, 0.0), len(profile) - 1.001)
        level = profile[int(at)] + (at - int(at)) * (profile[int(at) + 1] - profile[int(at)])
        usual_level = usual[i] - usual_mean
        level_sum += level
        level_squares += level * level
        level_products += level * usual_level
        usual_squares += usual_level * usual_level
        if i:
            slope, usual_slope = level - last_level, usual[i] - usual[i - 1]
            slope_products += slope * usual_slope
            slope_squares += slope * slope
            usual_slope_squares += usual_slope * usual_slope
        last_level = level
    level_variation = abs(level_squares - level_sum * level_sum / len(usual))
    of_levels = level_products / math.sqrt(level_variation * usual_squares + 1e-6)
    return of_levels + slope_products / math.sqrt(slope_squares * usual_slope_squares + 1e-6)


@kernel
def _best_scale(profile: np.ndarray, usual: np.ndarray, scores: np.ndarray) -> float:
    """Score each of _LOG_SCALES, and interpolate the peak with a parabola."""
    usual_mean = 0.0
    for i in range(len(usual)):
        usual_mean += usual[i] / len(usual)
    best = 1
    for n in range(len(scores)):
        log_scale = _LOG_SCALES[n]
        scores[n] = _correlation(profile, usual, usual_mean, math.exp(log_scale)) - _SCALE_PRIOR * log_scale * log_scale
        if 1 < n < len(scores) - 1 and scores[n] > scores[best]:
            best = n
    before, peak, after = scores[best - 1], scores[best], scores[best + 1]
    between = min(max((after - before) / (2 * (2 * peak - before - after) + 1e-9), -1.0), 1.0)
    return math.exp(_LOG_SCALES[best] + between * (_LOG_SCALES[1] - _LOG_SCALES[0]))
