"""From a rough outline to a sub-pixel rim, at one level of the pyramid: `capture`, then `measure`, then `polish`.

Rays find the edge, and a robust geometric fit finds the ellipse through those points. The rim's own fields say what
the fit expects: a circle unless its edges show otherwise, the learned part, or its shape of a frame ago.
"""

import numpy as np

from lastream.detection.ellipse import (
    EQUATIONS,
    MAX_OVALITY,
    Prior,
    girth,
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
_MAX_MOVES = 5
_SETTLED_PX = 0.7  # a capture ends when the outline moves less
_MIN_SUPPORT = 0.24  # of the rays; with less, a capture is given up
_CAPTURE_SPREAD, _MEASURE_SPREAD = 4.5, 1.5  # see `cast_rays`
_MAX_LEAN = 0.65  # an edge at a greater angle to the outline is not trusted at all
_TOLERANCE_PX, _TOLERANCE_SHARE, _MAX_TOLERANCE_PX = 0.65, 0.025, 1.5
_TOLERABLE_ECHO = 0.12  # an opposite slope on a ray, as a share of the edge's own, that halves its weight
_TUKEY_EFFICIENCY = 1.15  # weighting hides some of the scatter
_INDEPENDENT_PX = 2.5  # rays closer than this share their noise
_INDEPENDENT_ARCS = 3.0  # beside a prior, a rim's edges count as so many: their errors run along it
_RIGID = 1e6  # the weight of a prior that is not to be left

PROBE = np.dtype(
    [
        ("rays", RAYS),
        ("trust", float32, MAX_RAYS),  # the weight of a ray's edge before its misfit is known
        ("on_rim", np.uint8, MAX_RAYS),  # 1 for the rays that support the rim
        ("purity", float32, MAX_RAYS),  # 1 for an edge with no opposite edge close by, and less with one
        ("heights", float32, MAX_RAYS),  # of the edges over the outline, for its lobes
        ("equations", EQUATIONS),
        ("profile", np.float64, SLOPES),  # the slope across the rim, summed over its rays
    ],
    align=True,
)


def make_probe() -> np.ndarray:
    """Scratch space for measuring one rim at a time."""
    probe = scratch((1,), PROBE)
    set_directions(probe["rays"])
    return probe


@step
def capture(image: Level, rim: Record, model: Record, probe: Record) -> bool:
    """Move a rough outline onto the edges near it, using few rays. False if too few rays find one."""
    n = int64(MIN_RAYS)
    for _ in range(_MAX_MOVES):
        radius, oval = rim.radius, rim.oval
        _find_edges(image, rim, n, _CAPTURE_SPREAD, model, probe)
        support = 0.0
        for cutoff in (4.0, 2.0):
            update_misfits(rim, n, probe)
            support, scatter = update_weights(n, cutoff, probe)
            solve(probe.equations, n, _prior(rim, n, scatter), rim)
            if not _is_sane(rim):
                return False
        if support < _MIN_SUPPORT * n:
            return False
        if length(rim.centre - rim.origin) + abs(rim.radius - radius) + length(rim.oval - oval) < _SETTLED_PX:
            break
    return True


@step
def measure(image: Level, rim: Record, model: Record, probe: Record) -> bool:
    """Fit the captured rim closely, on `rim.rays` rays, which stay in `probe`."""
    n, cutoff = rim.rays, 1.5 * rim_tolerance(rim)
    _find_edges(image, rim, n, _MEASURE_SPREAD, model, probe)
    for _ in range(3):
        update_misfits(rim, n, probe)
        support, scatter = update_weights(n, cutoff, probe)
        moved = solve(probe.equations, n, _prior(rim, n, scatter), rim)
        if not _is_sane(rim):
            return False
        if moved < 0.1 and support > 0.8 * n:
            break
    update_misfits(rim, n, probe)
    return True


@step
def polish(rim: Record, probe: Record) -> None:
    """Fit a rim once more on its cleanest rays, and set its scatter and the uncertainty of its radius."""
    n, widest = rim.rays, 1.5 * rim_tolerance(rim)
    _trust_clean_edges(rim, probe)
    support, scatter = update_weights(n, widest, probe)
    # On part of a rim, a slight oval cannot be told from an error of the centre.
    is_partial = rim.coverage <= 0.85
    slight_oval = max(3 * scatter, 0.015 * rim.radius / max(rim.coverage, 0.2) ** 2)
    is_circle = is_partial and not rim.by_model and length(rim.oval) < slight_oval
    for _ in range(5):
        prior = _prior(rim, n if is_partial else 0, scatter)
        moved = solve(probe.equations, n, (prior[0], prior[1], 0j, _RIGID) if is_circle else prior, rim)
        update_misfits(rim, n, probe)
        before = scatter
        support, scatter = update_weights(n, widest if moved > 0.2 else min(max(5 * scatter, 0.25), widest), probe)
        if moved < 0.02 and scatter > 0.8 * before:
            break
    rim.scatter = scatter * np.sqrt(support / max(support - 4, 1))
    overlap = max(1.0, _INDEPENDENT_PX * n / (2 * np.pi * rim.radius))
    rim.radius_sigma = _TUKEY_EFFICIENCY * rim.scatter * np.sqrt(radius_variance(probe.equations) * overlap)


@inline
def ray_count(radius: float) -> int:
    """The power of two that puts rays about a pixel apart."""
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
    """Cast the rays, decide how far to trust each, and update the rim's polarity from them."""
    rays, trust = probe.rays, probe.trust
    cast_rays(image, rim, n, spread, model, rays)
    floor = max(image.noise, min(2.5 * image.noise, 0.25 * rim.strength))  # by a strong rim it is more
    for i in range(0, n, LANES):
        lean = load(rays.lean, i, LANES)
        alignment = 1 - lean * lean * (1 / _MAX_LEAN**2)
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
def _prior(rim: Record, n: int, scatter: float) -> Prior:
    """It pulls harder on a ragged rim, whose fit would only follow the noise.

    Its tails are heavy: the further the oval has left what was expected, the less that holds it back.
    """
    variance = n * max(scatter, 0.1) ** 2 / (2 * _INDEPENDENT_ARCS if rim.by_model else _INDEPENDENT_ARCS)
    oval = rim.expected_oval * rim.radius
    oval_variance = (rim.oval_play * rim.radius) ** 2 + 0.5 * length(rim.oval - oval) ** 2
    return rim.expected_radius, variance / (rim.radius_play * rim.radius) ** 2, oval, variance / oval_variance


@inline
def _is_sane(rim: Record) -> bool:
    return 2 < girth(rim) < 1e5 and ovality(rim) < MAX_OVALITY


@step
def read_purity(rim: Record, probe: Record) -> None:
    """An opposite slope close by, as where two parts touch, pushes an edge away. Such rays count for little."""
    n, accord = rim.rays, probe.rays.accord
    for i in range(0, n, LANES):
        own, echo = full(1e-3, float32, LANES), full(0, float32, LANES)
        for k in range(SLOPES):
            slope = load(accord, k * n + i, LANES)
            own, echo = max(slope, own), max(-slope, echo)
        excess = min(max((echo / own - 1.25 / rim.contrast) * (1 / _TOLERABLE_ECHO), 0), 8)
        store(probe.purity, i, 1 / (1 + excess * excess))


@inline
def _trust_clean_edges(rim: Record, probe: Record) -> None:
    n, trust = rim.rays, probe.trust
    sums = squares = full(0, float32, LANES)
    for i in range(0, n, LANES):
        weight = where(load(probe.on_rim, i, LANES) > 0, load(trust, i, LANES) * load(probe.purity, i, LANES), 0)
        store(trust, i, weight)
        sums, squares = sums + weight, squares + weight * weight
    scale = (total(sums) + 1e-9) / (total(squares) + 1e-12)
    for i in range(0, n, LANES):
        store(trust, i, scale * load(trust, i, LANES))  # the sum is now the effective number of rays


@step
def update_misfits(rim: Record, n: int, probe: Record) -> None:
    """Set the equations of the rim's last rays, with the distances from the outline to their edges."""
    back = rim.origin - rim.centre
    for i in range(0, n, LANES):
        x, y = back.real + load(probe.rays.x, i, LANES), back.imag + load(probe.rays.y, i, LANES)
        set_equations(probe.equations, i, *locate(rim, x, y))


@step
def update_weights(n: int, cutoff: float, probe: Record) -> tuple[float, float]:
    """Gives the total weight and the weighted root mean square of the misfits."""
    sums = squares = full(0, float32, LANES)
    for i in range(0, n, LANES):
        misfit = misfits(probe.equations, i)
        weight = load(probe.trust, i, LANES) * biweight(misfit, cutoff)
        store(probe.equations.weight, i, weight)
        sums, squares = sums + weight, squares + weight * misfit * misfit
    support = total(sums) + 1e-6
    return support, np.sqrt(total(squares) / support)


@inline
def biweight(residual: Vector, cutoff: float) -> Vector:
    """Tukey's."""
    closeness = max(1 - residual * residual * (1 / cutoff**2), 0)
    return closeness * closeness
