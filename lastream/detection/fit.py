"""Refines a rough outline to a sub-pixel rim, at one level of the pyramid: `capture`, then `measure`, then `polish`.

Rays find the edge, and a robust geometric fit finds the ellipse through those points. The rim's own fields hold the
fit's prior, which is a circle, the learned part, or the rim's shape in the last frame.
"""

import numpy as np

from lastream.detection.ellipse import (
    EQUATIONS,
    MAX_OVALITY,
    Prior,
    effective_radius,
    length,
    locate,
    misfits,
    ovality,
    radius_variance,
    set_equations,
    solve,
)
from lastream.detection.rays import MAX_RAYS, MIN_RAYS, RAYS, SLOPES, cast_rays, set_directions
from lastream.imaging.pyramid import Level
from lastream.kernels.jit import Record, float32, inline, int64, step
from lastream.kernels.simd import LANES, Vector, full, load, scratch, store, total, where

# Lengths are in the pixels of the rim's level.
_MAX_CAPTURE_ROUNDS = 5
_SETTLED_PX = 0.7  # a capture ends when a round moves the outline less than this
_MIN_SUPPORT = 0.24  # a capture is given up if the rays' mean weight is less
_CAPTURE_SPREAD, _MEASURE_SPREAD = 4.5, 1.5  # see `cast_rays`
_MAX_LEAN = 0.65  # an edge has no weight if the tangent of its angle to the outline is greater
_TOLERANCE_PX, _TOLERANCE_SHARE, _MAX_TOLERANCE_PX = 0.65, 0.025, 1.5  # see `rim_tolerance`
_HALVING_OPPOSITE_SLOPE = 0.12  # an opposite slope on a ray, as a share of the edge's own, that halves its weight
_TUKEY_EFFICIENCY = 1.15  # widens the radius's uncertainty, as robust weights hide some of the scatter
_INDEPENDENT_PX = 2.5  # rays closer than this share their noise
_INDEPENDENT_ARCS = 3.0  # errors run along a rim, so against a prior all its edges count as only this many points
_RIGID_WEIGHT = 1e6  # a prior with this weight holds its parameter fixed

PROBE = np.dtype(
    [
        ("rays", RAYS),
        ("trust", float32, MAX_RAYS),  # the weight of a ray's edge before its misfit is known
        ("on_rim", np.uint8, MAX_RAYS),  # 1 for the rays that support the rim
        ("purity", float32, MAX_RAYS),  # 1 for an edge with no opposite edge close by, and less with one
        ("heights", float32, MAX_RAYS),  # the weighted misfits about their mean, in which `read_lobes` looks for a wave
        ("equations", EQUATIONS),
        ("profile", np.float64, SLOPES),  # the slope across the rim, summed over its rays
    ],
    align=True,
)


def make_probe() -> np.ndarray:
    """Allocate the scratch space for measuring one rim at a time."""
    probe = scratch((1,), PROBE)
    set_directions(probe["rays"])
    return probe


@step
def capture(image: Level, rim: Record, model: Record, probe: Record) -> bool:
    """Move a rough outline onto the edges near it, using few rays. Returns False if too few rays find an edge."""
    n = int64(MIN_RAYS)
    for _ in range(_MAX_CAPTURE_ROUNDS):
        old_radius = rim.radius
        old_oval = rim.oval
        _find_edges(image, rim, n, _CAPTURE_SPREAD, model, probe)
        support = 0.0
        for cutoff in (4.0, 2.0):
            update_misfits(rim, n, probe)
            support, scatter = update_weights(n, cutoff, probe)
            solve(probe.equations, n, _prior(rim, n, scatter), rim)
            if not _is_plausible(rim):
                return False
        if support < _MIN_SUPPORT * n:
            return False
        moved = length(rim.centre - rim.origin) + abs(rim.radius - old_radius) + length(rim.oval - old_oval)
        if moved < _SETTLED_PX:
            break
    return True


@step
def measure(image: Level, rim: Record, model: Record, probe: Record) -> bool:
    """Fit a captured rim closely, on `rim.rays` rays, which stay in `probe`. Returns False if the fit diverges."""
    n = rim.rays
    cutoff = 1.5 * rim_tolerance(rim)
    _find_edges(image, rim, n, _MEASURE_SPREAD, model, probe)
    for _ in range(3):
        update_misfits(rim, n, probe)
        support, scatter = update_weights(n, cutoff, probe)
        moved = solve(probe.equations, n, _prior(rim, n, scatter), rim)
        if not _is_plausible(rim):
            return False
        if moved < 0.1 and support > 0.8 * n:
            break
    update_misfits(rim, n, probe)
    return True


@step
def polish(rim: Record, probe: Record) -> None:
    """Fit a rim once more on its cleanest rays, and set its scatter and the uncertainty of its radius."""
    n = rim.rays
    widest_cutoff = 1.5 * rim_tolerance(rim)
    _trust_clean_edges(rim, probe)
    support, scatter = update_weights(n, widest_cutoff, probe)
    # On part of a rim, a slight oval cannot be told from an error of the centre.
    is_partial = rim.coverage <= 0.85
    slight_oval = max(3 * scatter, 0.015 * rim.radius / max(rim.coverage, 0.2) ** 2)
    is_circle = is_partial and not rim.by_model and length(rim.oval) < slight_oval
    for _ in range(5):
        prior = _prior(rim, n if is_partial else 0, scatter)  # a whole rim needs no prior, and 0 gives it no weight
        if is_circle:
            prior = (prior[0], prior[1], 0j, _RIGID_WEIGHT)
        moved = solve(probe.equations, n, prior, rim)
        update_misfits(rim, n, probe)
        old_scatter = scatter
        cutoff = widest_cutoff if moved > 0.2 else min(max(5 * scatter, 0.25), widest_cutoff)
        support, scatter = update_weights(n, cutoff, probe)
        if moved < 0.02 and scatter > 0.8 * old_scatter:
            break
    rim.scatter = scatter * np.sqrt(support / max(support - 4, 1))
    oversampling = max(1.0, _INDEPENDENT_PX * n / (2 * np.pi * rim.radius))  # rays for each independent point
    rim.radius_sigma = _TUKEY_EFFICIENCY * rim.scatter * np.sqrt(radius_variance(probe.equations) * oversampling)


@inline
def ray_count(radius: float) -> int:
    """The number of rays, a power of two, that puts them about a pixel apart on the rim."""
    n = MIN_RAYS
    while n < MAX_RAYS and 1.4 * n < 2 * np.pi * radius:
        n *= 2
    return n


@inline
def rim_tolerance(rim: Record) -> float:
    """How far an edge may lie from the outline and still belong to it."""
    return min(_TOLERANCE_PX + _TOLERANCE_SHARE * rim.radius, _MAX_TOLERANCE_PX)


@step
def _find_edges(image: Level, rim: Record, n: int, spread: float, model: Record, probe: Record) -> None:
    """Cast the rays, set the weight of each one's edge in `probe.trust`, and update the rim's polarity from them."""
    rays = probe.rays
    trust = probe.trust
    cast_rays(image, rim, n, spread, model, rays)
    min_strength = max(image.noise, min(2.5 * image.noise, 0.25 * rim.strength))  # higher on a strong rim
    for i in range(0, n, LANES):
        lean = load(rays.lean, i, LANES)
        alignment = 1 - lean * lean * (1 / _MAX_LEAN**2)
        is_strong = load(rays.strength, i, LANES) > min_strength
        store(trust, i, where((alignment > 0) & is_strong, alignment, 0))
    for plane in range(image.planes.shape[0]):
        rim.polarity[plane] = dot(trust, rays.edge_slopes[plane], int64(0), n) / n


@inline
def dot(weights: np.ndarray, values: np.ndarray, start: int, n: int) -> float:
    """The dot product of the first n weights with the n values from `start` on."""
    sums = full(0, float32, LANES)
    for i in range(0, n, LANES):
        sums += load(weights, i, LANES) * load(values, start + i, LANES)
    return total(sums)


@inline
def _prior(rim: Record, n: int, scatter: float) -> Prior:
    """The prior for a fit on n rays. It pulls harder on a ragged rim, whose fit would otherwise follow the noise.

    Its tails are heavy: the further the oval is from what was expected, the less it is pulled back.
    """
    independent_points = 2 * _INDEPENDENT_ARCS if rim.by_model else _INDEPENDENT_ARCS
    variance = n * max(scatter, 0.1) ** 2 / independent_points
    oval = rim.expected_oval * rim.radius
    oval_variance = (rim.oval_prior_sigma * rim.radius) ** 2 + 0.5 * length(rim.oval - oval) ** 2
    radius_weight = variance / (rim.radius_prior_sigma * rim.radius) ** 2
    return rim.expected_radius, radius_weight, oval, variance / oval_variance


@inline
def _is_plausible(rim: Record) -> bool:
    return 2 < effective_radius(rim) < 1e5 and ovality(rim) < MAX_OVALITY


@step
def read_purity(rim: Record, probe: Record) -> None:
    """Set `probe.purity`, which is low for a ray that has an opposite slope close to its edge.

    Such a slope, as where two parts touch, pushes the edge away from its true place.
    """
    n = rim.rays
    signed_slopes = probe.rays.signed_slopes
    for i in range(0, n, LANES):
        own_slope = full(1e-3, float32, LANES)
        opposite_slope = full(0, float32, LANES)
        for k in range(SLOPES):
            slope = load(signed_slopes, k * n + i, LANES)
            own_slope = max(slope, own_slope)
            opposite_slope = max(-slope, opposite_slope)
        excess = min(max((opposite_slope / own_slope - 1.25 / rim.contrast) * (1 / _HALVING_OPPOSITE_SLOPE), 0), 8)
        store(probe.purity, i, 1 / (1 + excess * excess))


@inline
def _trust_clean_edges(rim: Record, probe: Record) -> None:
    """Weight the rays that support the rim by their purity, and give all others no weight."""
    n = rim.rays
    trust = probe.trust
    sums = squares = full(0, float32, LANES)
    for i in range(0, n, LANES):
        weight = where(load(probe.on_rim, i, LANES) > 0, load(trust, i, LANES) * load(probe.purity, i, LANES), 0)
        store(trust, i, weight)
        sums += weight
        squares += weight * weight
    scale = (total(sums) + 1e-9) / (total(squares) + 1e-12)
    for i in range(0, n, LANES):
        store(trust, i, scale * load(trust, i, LANES))  # their sum is then the effective number of rays


@step
def update_misfits(rim: Record, n: int, probe: Record) -> None:
    """Set the fit's equations from the distances between the rim's outline and the edges that its rays found."""
    to_origin = rim.origin - rim.centre  # the centre may have moved since the rays were cast
    for i in range(0, n, LANES):
        x, y = to_origin.real + load(probe.rays.x, i, LANES), to_origin.imag + load(probe.rays.y, i, LANES)
        set_equations(probe.equations, i, *locate(rim, x, y))


@step
def update_weights(n: int, cutoff: float, probe: Record) -> tuple[float, float]:
    """Weight each ray by its trust and its misfit. Returns the total weight and the weighted RMS misfit."""
    sums = squares = full(0, float32, LANES)
    for i in range(0, n, LANES):
        misfit = misfits(probe.equations, i)
        weight = load(probe.trust, i, LANES) * biweight(misfit, cutoff)
        store(probe.equations.weight, i, weight)
        sums += weight
        squares += weight * misfit * misfit
    support = total(sums) + 1e-6
    return support, np.sqrt(total(squares) / support)


@inline
def biweight(residual: Vector, cutoff: float) -> Vector:
    """Tukey's biweight, which falls from 1 for no residual to 0 at the cutoff."""
    closeness = max(1 - residual * residual * (1 / cutoff**2), 0)
    return closeness * closeness
