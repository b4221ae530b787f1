"""Evidence for two kinds of rim that unbroken arcs do not show: toothed ones, and those lit from one side.

The constants were set on drawn caps, gears and holes, against drawn polygons and textures.
"""

import numpy as np

from lastream.detection.refinement import RIGID, fit_step, update_residuals, update_weights
from lastream.imaging.pyramid import Level
from lastream.imaging.rays import SLOPES, cast_rays
from lastream.kernels.jit import Record, float32, inline, int64, step, uint64

_TOOTH_RAYS = 128
_FEWEST_TEETH, _MOST_TEETH = 12, 60  # with fewer it is a polygon or a star, and with more the rim passes as it is
_TOOTH_SPREAD = 4.5  # see `cast_rays`
_MIN_TOOTH_WAVE = 0.1  # its amplitude, as a tangent or in pixels; the grid of pixels makes less
_MIN_TOOTH_SHARE = 0.3  # of the variance along the rim must lie in that wave

_SIDE = 0.3  # a ray is on one side of a rim if its cosine to that side's direction exceeds this
_MIN_CRISP_SHARE = 0.85  # of the rays on the strong side must support the rim
_FAINT_REACH = 2  # pixels to either side of the outline within which the faint side is sought
_MAX_FAINT = 0.4  # of the strong side's slope; a stronger edge that gives no support is another shape's
_MIN_STEADINESS = 1.5  # the faint side's mean slope over its standard deviation
_MAX_SHOULDER = 0.4  # of that slope may remain three pixels away, or it is shading and no edge


@step
def has_teeth(image: Level, rim: Record, probe: Record) -> bool:
    """Whether the edges along a rim lean, or go in and out, in one even wave, of more lobes than a polygon has."""
    cast_rays(image, rim, int64(_TOOTH_RAYS), _TOOTH_SPREAD, probe.rays)
    n, rays, wave = _TOOTH_RAYS, probe.rays, probe.fit.residual
    for i in range(n):
        wave[i] = min(max(rays.lean[i], float32(-1)), float32(1))
    if _is_tooth_wave(wave, rays):
        return True
    for i in range(n):  # lean is taken from two points on the rim, and is blind to teeth just that far apart
        wave[i] = rays.distance[i] - rays.expected[i]
    return _is_tooth_wave(wave, rays)


@step
def _is_tooth_wave(wave: np.ndarray, rays: Record) -> bool:
    n, squares = _TOOTH_RAYS, float32(0)
    for i in range(n):
        squares += wave[i] * wave[i]
    teeth, most = 0, 0.0
    for lobes in range(2, _MOST_TEETH + 1):
        real, imaginary = float32(0), float32(0)
        for i in range(n):
            at = uint64(n + (lobes * i & (n - 1)))
            real += wave[i] * rays.cos[at]
            imaginary += wave[i] * rays.sin[at]
        power = (real * real + imaginary * imaginary) * (2 / n) ** 2
        if power > most:
            teeth, most = lobes, power
    return teeth >= _FEWEST_TEETH and most > max(_MIN_TOOTH_WAVE**2, 2 * _MIN_TOOTH_SHARE * squares / n)


@step
def add_faint_side(rim: Record, probe: Record) -> bool:
    """Whether a rim is crisp on one side, and on the other too faint for single rays but clear in their mean.

    A hole that is lit from one side looks so: its shadow is a crescent, and its lit floor is much like the surface.
    The rim is then fitted to both sides.
    """
    n, rays = rim.rays, probe.rays
    towards_x, towards_y = 0.0, 0.0
    for i in range(n):
        towards_x += probe.on_rim[i] * rays.strength[i] * rays.cos[n + i]
        towards_y += probe.on_rim[i] * rays.strength[i] * rays.sin[n + i]
    length, facing = np.sqrt(towards_x**2 + towards_y**2) + 1e-9, probe.purity
    near, crisp, strong = 0, 0, 0.0
    for i in range(n):
        cosine = (towards_x * rays.cos[n + i] + towards_y * rays.sin[n + i]) / length
        facing[i] = cosine < -_SIDE
        if cosine > _SIDE:
            near, crisp = near + 1, crisp + int64(probe.on_rim[i])
            strong += abs(rays.edge_slopes[0, i])
    if near == 0 or crisp < _MIN_CRISP_SHARE * near or rim.visible < 1:
        return False
    return _find_faint_edge(rim, _MAX_FAINT * strong / near, facing, probe)


@inline
def _find_faint_edge(rim: Record, strongest: float, facing: np.ndarray, probe: Record) -> bool:
    n, rays = rim.rays, probe.rays
    peak, slope, deviation = 0, 0.0, 0.0
    for k in range(SLOPES // 2 - _FAINT_REACH, SLOPES // 2 + _FAINT_REACH + 1):
        mean, spread = _mean_slope(k, n, facing, rays)
        if abs(mean) > abs(slope):
            peak, slope, deviation = k, mean, spread
    if not _MIN_STEADINESS * deviation < abs(slope) < strongest:
        return False
    for k in (peak - 3, peak + 3):
        if 0 <= k < SLOPES and _mean_slope(k, n, facing, rays)[0] / slope > _MAX_SHOULDER:
            return False
    inner, outer = _mean_slope(peak - 1, n, facing, rays)[0] / slope, _mean_slope(peak + 1, n, facing, rays)[0] / slope
    if max(inner, outer) >= 1:
        return False
    _fit_to_faint_side(rim, peak - SLOPES // 2 + 0.5 * (outer - inner) / (2 - inner - outer), facing, probe)
    return True


@inline
def _fit_to_faint_side(rim: Record, offset: float, facing: np.ndarray, probe: Record) -> None:
    """Give the faint side's rays their mean edge. A crescent alone is too thin at its tips to show the radius well."""
    n, rays, fit = rim.rays, probe.rays, probe.fit
    for i in range(n):
        if facing[i]:
            rays.distance[i], probe.on_rim[i] = rays.expected[i] + offset, True
        fit.trust[i] = probe.on_rim[i]
    update_residuals(rim, n, rays, fit)
    update_weights(n, float(2 * _FAINT_REACH), fit)
    fit_step(rim, n, float(RIGID), fit)
    update_residuals(rim, n, rays, fit)


@inline
def _mean_slope(k: int, n: int, weights: np.ndarray, rays: Record) -> tuple[float, float]:
    """The weighted mean and standard deviation of luma's slope k over the rays."""
    count, total, squares = 1e-9, 0.0, 0.0
    for i in range(n):
        slope = rays.slopes[0, k * n + i]
        count, total, squares = count + weights[i], total + weights[i] * slope, squares + weights[i] * slope * slope
    return total / count, np.sqrt(max(squares / count - (total / count) ** 2, 0.0))
