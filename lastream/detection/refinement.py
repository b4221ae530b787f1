"""From a rough circle to a sub-pixel rim, at one level of the pyramid: `capture`, then `measure`, then `polish`.

Rays find the edge, and a robust geometric fit finds the circle, or slight oval, through those points.
"""

import numpy as np

from lastream.detection.rim import ovality
from lastream.imaging.pyramid import Level
from lastream.imaging.rays import (
    MAX_RAYS,
    MIN_RAYS,
    RAYS,
    SLOPES,
    cast_rays,
    oval_offset,
    ray_directions,
    set_directions,
)
from lastream.kernels.jit import Record, float32, inline, int64, step
from lastream.kernels.simd import LANES, Vector, full, load, scratch, sqrt, store, total, where

# Capturing and measuring. Lengths are in the pixels of the rim's level.
_CAPTURE_RAYS = 32
_MAX_MOVES = 5
_SETTLED_PX = 0.7  # a capture ends when the outline moves less
_MIN_SUPPORT = 0.24  # of the rays; with less, a capture is given up
_CAPTURE_SPREAD, _MEASURE_SPREAD = 4.5, 1.5  # see `cast_rays`
_MAX_NOISE = 40.0
_MAX_LEAN = 0.65  # an edge at a greater angle to the outline is not trusted at all
_TOOTHED_LEAN = 0.4  # the flanks of teeth lean, so only this share of their lean counts
_MIN_RADIUS, _MAX_OVALITY = 2.0, 0.3  # beyond these a fit has diverged
_TOLERANCE_PX, _TOLERANCE_SHARE, _MAX_TOLERANCE_PX = 0.65, 0.025, 1.5
_USUAL_OVALITY = 0.09  # standard deviation of the prior on ovality, with a whole rim counted as one measurement
_ENOUGH_FOR_OVAL = 0.5  # of the rays; on a shorter arc, ovality cannot be told from an error of the centre

# Polishing.
_TOLERABLE_ECHO = 0.12  # an opposite slope on a ray, as a share of the edge's own, that halves its weight
_OVAL_COVERAGE, _OVAL_SCATTERS = 0.85, 3.0  # ovality is kept if most of the rim is seen, or it far exceeds the scatter
_LEAST_OVAL = 0.015
_TUKEY_EFFICIENCY = 1.15  # weighting hides some of the scatter
_INDEPENDENT_PX = 2.5  # rays closer than this share their noise

# The fit.
_TERMS = 5  # radius, x, y, oval_cos and oval_sin
RIGID = 1e6  # a stiffness that allows no oval
_FIT = np.dtype(
    [
        ("trust", float32, MAX_RAYS),  # the weight of a ray's edge before its residual is known
        ("weight", float32, MAX_RAYS),
        ("residual", float32, MAX_RAYS),  # positive where the edge lies outside the outline
        *((name, float32, MAX_RAYS) for name in ("cos", "sin")),  # from the outline's centre to the edge
        ("system", np.float64, (_TERMS, _TERMS + 1)),  # the normal equations; the last column is their right side
    ],
    align=True,
)

_PROBE = np.dtype(
    [
        ("rays", RAYS),
        ("on_rim", np.uint8, MAX_RAYS),  # 1 for the rays that support the rim
        ("purity", float32, MAX_RAYS),  # 1 for an edge with no opposite edge close by, and less with one
        ("fit", _FIT),
        ("profile", np.float64, SLOPES),  # the slope across the rim, summed over its rays
    ],
    align=True,
)


def make_probe() -> np.ndarray:
    """Scratch space for measuring one rim at a time."""
    probe = scratch((1,), _PROBE)
    set_directions(probe["rays"])
    return probe


@step
def capture(image: Level, rim: Record, probe: Record) -> bool:
    """Move a rough outline onto the edges near it, using few rays. False if too few rays find one."""
    n = int64(_CAPTURE_RAYS)
    for _ in range(_MAX_MOVES):
        radius, oval = rim.radius, ovality(rim)
        _find_edges(image, rim, n, _CAPTURE_SPREAD, probe)
        support = 0.0
        for cutoff in (4.0, 2.0):
            update_residuals(rim, n, probe.rays, probe.fit)
            support, scatter = update_weights(n, cutoff, probe.fit)
            fit_step(rim, n, _stiffness(rim, n, scatter), probe.fit)
        if support < _MIN_SUPPORT * n or not _is_sane(rim):
            return False
        moved = abs(rim.x - rim.origin_x) + abs(rim.y - rim.origin_y) + abs(rim.radius - radius)
        if moved + abs(ovality(rim) - oval) * radius < _SETTLED_PX:
            break
    return True


@step
def measure(image: Level, rim: Record, probe: Record) -> bool:
    """Fit the captured rim closely, on `rim.rays` rays, which stay in `probe`."""
    _find_edges(image, rim, rim.rays, _MEASURE_SPREAD, probe)
    cutoff = 1.5 * rim_tolerance(rim)
    for attempt in range(3):
        update_residuals(rim, rim.rays, probe.rays, probe.fit)
        support, scatter = update_weights(rim.rays, cutoff, probe.fit)
        is_short = attempt > 0 and support < _ENOUGH_FOR_OVAL * rim.rays
        stiffness = RIGID if is_short else _stiffness(rim, rim.rays, scatter)
        if fit_step(rim, rim.rays, stiffness, probe.fit) < 0.1 and support > 0.8 * rim.rays:
            break
    update_residuals(rim, rim.rays, probe.rays, probe.fit)
    return _is_sane(rim)


@step
def polish(rim: Record, probe: Record) -> None:
    """Fit a rim once more on its cleanest rays, and set its scatter and the uncertainty of its radius."""
    n, rays, fit = rim.rays, probe.rays, probe.fit
    _trust_clean_edges(rim, probe)
    widest = 1.5 * rim_tolerance(rim)
    support, scatter = update_weights(n, widest, fit)
    is_oval = rim.coverage > _OVAL_COVERAGE or ovality(rim) > max(_OVAL_SCATTERS * scatter / rim.radius, _LEAST_OVAL)
    for _ in range(5):
        change = fit_step(rim, n, 1e-3 * support if is_oval else RIGID, fit)
        update_residuals(rim, n, rays, fit)
        before = scatter
        support, scatter = update_weights(n, widest if change > 0.2 else min(max(5 * scatter, 0.25), widest), fit)
        if change < 0.02 and scatter > 0.8 * before:
            break
    rim.scatter = scatter * np.sqrt(support / max(support - 4, 1))
    overlap = max(1.0, _INDEPENDENT_PX * n / (2 * np.pi * rim.radius))
    rim.radius_sigma = _TUKEY_EFFICIENCY * rim.scatter * np.sqrt(radius_variance(fit) * overlap)


@inline
def ray_count(radius: float, spacing: float) -> int:
    """The power of two that puts rays about `spacing` pixels apart."""
    n = MIN_RAYS
    while n < MAX_RAYS and 1.4 * n * spacing < 2 * np.pi * radius:
        n *= 2
    return n


@inline
def rim_tolerance(rim: Record) -> float:
    """How far an edge may lie from the outline and still belong to it."""
    return min(_TOLERANCE_PX + _TOLERANCE_SHARE * rim.radius, _MAX_TOLERANCE_PX)


@step
def _find_edges(image: Level, rim: Record, n: int, spread: float, probe: Record) -> None:
    """Cast the rays, decide how far to trust each, and update the rim's polarity from them."""
    rays, trust = probe.rays, probe.fit.trust
    cast_rays(image, rim, n, spread, rays)
    noise = min(image.noise, _MAX_NOISE)
    floor = max(noise, min(2.5 * noise, 0.25 * rim.strength))  # weak edges by a strong rim are noise
    for i in range(0, n, LANES):
        lean = load(rays.lean, i, LANES) * (_TOOTHED_LEAN if rim.is_toothed else 1.0)
        alignment = 1 - lean * lean * (1 / _MAX_LEAN**2)
        store(rays.lean, i, lean)
        store(trust, i, where((alignment > 0) & (load(rays.strength, i, LANES) > floor), alignment, 0))
    for c in range(image.planes.shape[0]):
        rim.polarity[c] = dot(trust, rays.edge_slopes[c], int64(0), n) / n


@inline
def dot(weights: np.ndarray, values: np.ndarray, start: int, n: int) -> float:
    """Of a weight for each of n rays with as many values from `start` on."""
    sums = full(0, float32, LANES)
    for i in range(0, n, LANES):
        sums += load(weights, i, LANES) * load(values, start + i, LANES)
    return total(sums)


@inline
def _stiffness(rim: Record, n: int, scatter: float) -> float:
    """How strongly to pull the fit towards a circle: more for a ragged arc, where an oval would only fit the noise."""
    return n * (max(scatter, 0.1) / (_USUAL_OVALITY * rim.radius)) ** 2


@inline
def _is_sane(rim: Record) -> bool:
    return _MIN_RADIUS < rim.radius < 1e5 and ovality(rim) < _MAX_OVALITY


@inline
def _trust_clean_edges(rim: Record, probe: Record) -> None:
    """An opposite slope close by, as where two parts touch, pushes an edge away. Such rays count for little."""
    n, accord, trust = rim.rays, probe.rays.accord, probe.fit.trust
    sums = squares = full(0, float32, LANES)
    for i in range(0, n, LANES):
        own, echo = full(1e-3, float32, LANES), full(0, float32, LANES)
        for k in range(SLOPES):
            slope = load(accord, k * n + i, LANES)
            own, echo = max(slope, own), max(-slope, echo)
        excess = min(max((echo / own - 2 / rim.contrast) * (1 / _TOLERABLE_ECHO), 0), 8)
        purity = 1 / (1 + excess * excess)
        weight = where(load(probe.on_rim, i, LANES) > 0, load(trust, i, LANES) * purity, 0)
        store(probe.purity, i, purity)
        store(trust, i, weight)
        sums, squares = sums + weight, squares + weight * weight
    scale = (total(sums) + 1e-9) / (total(squares) + 1e-12)
    for i in range(0, n, LANES):
        store(trust, i, scale * load(trust, i, LANES))  # the sum is now the effective number of rays


@step
def update_residuals(outline: Record, n: int, rays: Record, fit: Record) -> None:
    """Distances from the outline to the edges of its last rays."""
    for i in range(0, n, LANES):
        (cos, sin), distance = ray_directions(rays, n, i), load(rays.distance, i, LANES)
        x, y = outline.origin_x - outline.x + distance * cos, outline.origin_y - outline.y + distance * sin
        length = sqrt(x * x + y * y + 1e-6)
        store(fit.cos, i, x / length)
        store(fit.sin, i, y / length)
        store(fit.residual, i, length - (outline.radius + oval_offset(outline, x / length, y / length)))


@step
def update_weights(n: int, cutoff: float, fit: Record) -> tuple[float, float]:
    """Gives the total weight and the weighted root mean square of the residuals."""
    sums = squares = full(0, float32, LANES)
    for i in range(0, n, LANES):
        residual = load(fit.residual, i, LANES)
        weight = load(fit.trust, i, LANES) * biweight(residual, cutoff)
        store(fit.weight, i, weight)
        sums, squares = sums + weight, squares + weight * residual * residual
    support = total(sums) + 1e-6
    return support, np.sqrt(total(squares) / support)


@inline
def biweight(residual: Vector, cutoff: float) -> Vector:
    """Tukey's."""
    closeness = max(1 - residual * residual * (1 / cutoff**2), 0)
    return closeness * closeness


@step
def fit_step(outline: Record, n: int, stiffness: float, fit: Record) -> float:
    """One Gauss-Newton step. `stiffness` pulls the oval towards a circle, as that many rays would.

    Gives the size of the step.
    """
    system = fit.system
    _normal_equations(n, fit)
    for term in range(_TERMS):
        system[term, term] += stiffness if term >= 3 else 1e-3
    system[3, _TERMS] -= stiffness * outline.oval_cos
    system[4, _TERMS] -= stiffness * outline.oval_sin
    eliminate(system)
    change = system[:, _TERMS]
    outline.radius += change[0]
    outline.x += change[1]
    outline.y += change[2]
    outline.oval_cos += change[3]
    outline.oval_sin += change[4]
    return abs(change[0]) + abs(change[1]) + abs(change[2])


@inline
def radius_variance(fit: Record) -> float:
    """After a step: the variance of the radius, for residuals of unit variance."""
    return 1 / fit.system[0, 0]


@step
def _normal_equations(n: int, fit: Record) -> None:
    """The basis is 1, cos t, sin t, cos 2t, sin 2t, so every product is a sum of harmonics up to the fourth."""
    w = c1 = s1 = c2 = s2 = c3 = s3 = c4 = s4 = e = ec1 = es1 = ec2 = es2 = full(0, float32, LANES)
    for i in range(0, n, LANES):
        weight, cos, sin = load(fit.weight, i, LANES), load(fit.cos, i, LANES), load(fit.sin, i, LANES)
        error, cos2, sin2 = weight * load(fit.residual, i, LANES), cos * cos - sin * sin, 2 * cos * sin
        w, c1, s1, c2, s2 = w + weight, c1 + weight * cos, s1 + weight * sin, c2 + weight * cos2, s2 + weight * sin2
        c3, s3 = c3 + weight * (cos2 * cos - sin2 * sin), s3 + weight * (sin2 * cos + cos2 * sin)
        c4, s4 = c4 + weight * (cos2 * cos2 - sin2 * sin2), s4 + weight * 2 * cos2 * sin2
        e, ec1, es1, ec2, es2 = e + error, ec1 + error * cos, es1 + error * sin, ec2 + error * cos2, es2 + error * sin2
    _set_row(fit.system[0], w + w, c1 + c1, s1 + s1, c2 + c2, s2 + s2, e)
    _set_row(fit.system[1], c1 + c1, w + c2, s2, c1 + c3, s1 + s3, ec1)
    _set_row(fit.system[2], s1 + s1, s2, w - c2, s3 - s1, c1 - c3, es1)
    _set_row(fit.system[3], c2 + c2, c1 + c3, s3 - s1, w + c4, s4, ec2)
    _set_row(fit.system[4], s2 + s2, s1 + s3, c1 - c3, s4, w - c4, es2)


@inline
def _set_row(row: np.ndarray, a: Vector, b: Vector, c: Vector, d: Vector, e: Vector, right_side: Vector) -> None:
    """Fill a row of the normal equations. The five coefficients are passed in at twice their value."""
    row[0], row[1], row[2], row[3], row[4] = total(a) / 2, total(b) / 2, total(c) / 2, total(d) / 2, total(e) / 2
    row[5] = total(right_side)


@step
def eliminate(system: np.ndarray) -> None:
    """Solve in place, from the last unknown up, which leaves the inverse variance of the first at [0, 0]."""
    for pivot in range(_TERMS - 1, 0, -1):
        inverse = 1 / system[pivot, pivot]
        for column in range(pivot):
            system[pivot, column] *= inverse
        system[pivot, _TERMS] *= inverse
        for row in range(pivot):
            for column in range(pivot):
                system[row, column] -= system[row, pivot] * system[pivot, column]
            system[row, _TERMS] -= system[row, pivot] * system[pivot, _TERMS]
    system[0, _TERMS] /= system[0, 0]
    for row in range(1, _TERMS):
        for column in range(row):
            system[row, _TERMS] -= system[row, column] * system[column, _TERMS]
