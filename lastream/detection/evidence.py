"""The one test of a rim: the log odds that it is there, and no chance alignment of edges.

Its edges give the odds for any round thing. A rim of the learned part's size and shape has a second chance, in which
its tones count too, and arcs that other parts hide are not held against it.
"""

from typing import NamedTuple

import numpy as np

from lastream.detection.ellipse import girth, misfits, place_in_image, spokes
from lastream.detection.fit import rim_tolerance
from lastream.detection.rays import MIN_RAYS, SLOPES, ray_directions
from lastream.detection.tones import INNER, MOST_MISFIT, OUTER, OUTSIDE_RADII, RING_RADII, log_odds, misfit, read_tones
from lastream.imaging.pyramid import Level
from lastream.kernels.jit import Record, float32, inline, int32, int64, step, uint8, uint64
from lastream.kernels.simd import LANES, bits, convert, count_bits, full, gather, load, ramp, store, total, where
from lastream.values.geometry import SECTORS


class _Weights(NamedTuple):
    """Log odds for each unit of a rim's features."""

    bias: float = -1.8
    size: float = 1.6
    contrast: float = 0.2
    prominence: float = 3.1
    off_outline: float = -2.7
    steadiness: float = 1.9
    arcs: float = 6.9
    lean_in_gaps: float = -4.9
    credit: float = 1.2
    # As the learned part, besides the odds of its tones:
    part_bias: float = 2.8
    part_outside: float = -0.45
    part_misfit: float = -0.3
    part_lobes: float = -8.0
    part_credit: float = 1.8
    other_than_part: float = -4.0


# From a logistic fit on photographs of coins and of scenes without circles, real belts and drawn scenes.
_WEIGHTS = _Weights()
NEVER = -99.0  # the evidence of what cannot be a rim
NEAR_MISS = -3.0  # a rim with more evidence than this may hold at another level, or beside its neighbours
POLYGON_LOBES = 0.5  # of a sharp polygon's wave

_MAX_LEAN = 0.42  # an edge at a greater angle to the outline does not support it

_MIN_ARC_PX, _MIN_ARC_SHARE = 5.0, 1 / 40  # a shorter run of edges on the outline is chance
_FEWEST_SIDES, _MOST_SIDES = 3, 10  # of a polygon; with more, it is round for most uses
_DOMINANT = 0.55  # share of the misfits' variance that a polygon's wave explains
_FAINT = 0.3  # of a rim's strength: a slope this steep counts in full towards its steadiness
_INNER_SHARE = 0.35  # of the face, for which the inner ring stands


@step
def read_edges(rim: Record, planes: int, noise: float, probe: Record) -> None:
    """Find which rays support the fitted rim (`probe.on_rim`), and set what the rim's evidence is made of."""
    n, on_rim, rays = rim.rays, probe.on_rim, probe.rays
    for i in range(0, n, LANES):
        is_near = (load(probe.trust, i, LANES) > 0) & (abs(misfits(probe.equations, i)) < rim_tolerance(rim))
        store(on_rim, i, convert(is_near & (abs(load(rays.lean, i, LANES)) < _MAX_LEAN), uint8))
    shortest = max(2, int(n * max(_MIN_ARC_PX / (2 * np.pi * rim.radius), _MIN_ARC_SHARE) + 0.5))
    _drop_short_runs(on_rim[:n], shortest)
    middles = convert((2 * ramp(float32, SECTORS) + 1) * (n / (2 * SECTORS)), int32)
    rim.seen = bits(gather(on_rim, middles, uint8) > 0)
    rim.in_image = bits(gather(rays.visible, middles, float32) > 0)
    _summarise(rim, planes, noise, probe)


@inline
def _drop_short_runs(on_rim: np.ndarray, shortest: int) -> None:
    """Noise and texture give scattered hits, while a real rim gives runs of them."""
    n, start = on_rim.size, 0
    while start < n and on_rim[start]:
        start += 1
    if start == n:
        return
    run = 0
    for i in range(start + 1, start + n + 1):
        if on_rim[i & (n - 1)]:
            run += 1
            continue
        if run < shortest:
            for j in range(i - run, i):
                on_rim[j & (n - 1)] = False
        run = 0


@inline
def _summarise(rim: Record, planes: int, noise: float, probe: Record) -> None:
    n, rays, count = rim.rays, probe.rays, 1e-6
    shown = strengths = leans = ridges = flanks = steady = full(0, float32, LANES)
    for i in range(0, n, LANES):
        on_rim, lean, visible = (
            load(probe.on_rim, i, LANES) > 0,
            load(rays.lean, i, LANES),
            load(rays.visible, i, LANES),
        )
        count += count_bits(bits(on_rim))
        shown += visible
        strengths += where(on_rim, load(rays.strength, i, LANES), 0)
        leans += where(on_rim, lean * lean, 0)
        ridges += visible * load(rays.ridge, i, LANES)
        flanks += visible * (load(rays.flank, i, LANES) + 1)
    rim.coverage, rim.visible, rim.strength = count / n, total(shown) / n, total(strengths) / count
    rim.lean, rim.contrast = np.sqrt(total(leans) / count), rim.strength / noise
    rim.prominence = total(ridges) / (total(flanks) + 1e-6)
    polarity = np.sqrt(rim.polarity[0] ** 2 + rim.polarity[1] ** 2 + rim.polarity[2] ** 2)
    beside, per_slope = 0, 1 / (_FAINT * rim.strength * polarity + 1e-6)
    for i in range(0, n, LANES):
        is_alike = (load(rays.strength, i, LANES) > 0.5 * rim.strength) & (load(rays.edge_accord, i, LANES) > 0)
        is_off = (load(probe.on_rim, i, LANES) == 0) & (abs(load(rays.lean, i, LANES)) < 0.8)
        beside += count_bits(bits(is_alike & is_off))
        slope = full(0, float32, LANES)
        for c in range(planes):
            slope += rim.polarity[c] * load(rays.slopes[c], SLOPES // 2 * n + i, LANES)
        steady += load(rays.visible, i, LANES) * min(max(per_slope * slope, -1), 1)
    rim.off_outline, rim.steadiness = beside / n, total(steady) / (total(shown) + 1e-6)


@step
def read_lobes(rim: Record, probe: Record) -> None:
    """A polygon of k sides leaves a wave of k lobes in the misfits, with an amplitude of 2r / (k^2 - 1).

    Only a wave that dominates them counts, since a rough rim has a little of every wave.
    """
    n, weights, heights = rim.rays, probe.equations.weight, probe.heights
    support = sums = squares = full(0, float32, LANES)
    for i in range(0, n, LANES):
        weight = where(load(probe.rays.strength, i, LANES) > 0.5 * rim.strength, load(probe.purity, i, LANES), 0)
        height = misfits(probe.equations, i)
        store(weights, i, weight)
        support, sums, squares = support + weight, sums + weight * height, squares + weight * height * height
    count, rim.lobes = total(support) + 1e-6, 0.0
    if count < n * rim.visible / 2:
        return
    mean = total(sums) / count
    variance = total(squares) / count - mean * mean
    for i in range(0, n, LANES):
        store(heights, i, load(weights, i, LANES) * (misfits(probe.equations, i) - mean))
    for sides in range(_FEWEST_SIDES, _MOST_SIDES + 1):
        sharp = 2 * rim.radius / (sides * sides - 1)
        if (0.3 * sharp) ** 2 > 2 * variance:
            continue
        amplitude, explained = _fit_wave(sides, n, count, probe)
        if explained > _DOMINANT * variance:
            rim.lobes = max(rim.lobes, amplitude / sharp)


@inline
def _fit_wave(lobes: int, n: int, count: float, probe: Record) -> tuple[float, float]:
    """The amplitude of the wave that fits the heights by least squares, and the variance that it explains."""
    height_cos = height_sin = cos_sum = sin_sum = cos_cos = cos_sin = full(0, float32, LANES)
    for i in range(0, n, LANES):
        at = n + (lobes * (i + ramp(int32, LANES)) & n - 1)
        cos, sin = gather(probe.rays.cos, at, float32), gather(probe.rays.sin, at, float32)
        height, weight = load(probe.heights, i, LANES), load(probe.equations.weight, i, LANES)
        height_cos, height_sin = height_cos + height * cos, height_sin + height * sin
        cos_sum, sin_sum = cos_sum + weight * cos, sin_sum + weight * sin
        cos_cos, cos_sin = cos_cos + weight * cos * cos, cos_sin + weight * cos * sin
    mean_cos, mean_sin = total(cos_sum) / count, total(sin_sum) / count
    cos_variance = total(cos_cos) / count - mean_cos**2
    sin_variance = 1 - total(cos_cos) / count - mean_sin**2
    covariance = total(cos_sin) / count - mean_cos * mean_sin
    with_cos, with_sin = total(height_cos) / count, total(height_sin) / count
    determinant = cos_variance * sin_variance - covariance**2 + 1e-6
    a = (sin_variance * with_cos - covariance * with_sin) / determinant
    b = (cos_variance * with_sin - covariance * with_cos) / determinant
    return np.sqrt(a * a + b * b), a * with_cos + b * with_sin


@step
def read_likeness(image: Level, rim: Record, model: Record, probe: Record) -> None:
    """Compare the rim, at its level, with the learned part."""
    scale = 1 << rim.level
    doubt = min((1.0 - rim.coverage / rim.visible) / 0.3, 1.0)
    rim.rivalry = -_WEIGHTS.other_than_part * model.is_needed * model.monopoly * doubt
    rim.misfit = MOST_MISFIT
    if model.is_needed:
        rim.misfit = misfit(model, place_in_image(rim.centre, rim.level), scale * rim.radius, scale * rim.oval)
    if rim.misfit < MOST_MISFIT:
        inner = _mean_odds(image, rim, RING_RADII[INNER], int64(INNER), model, probe)
        outer = _mean_odds(image, rim, RING_RADII[OUTER], int64(OUTER), model, probe)
        rim.likeness = _INNER_SHARE * inner + (1 - _INNER_SHARE) * outer + model.crowding
        rim.outside_likeness = _mean_odds(image, rim, OUTSIDE_RADII, int64(OUTER), model, probe)


@step
def _mean_odds(image: Level, rim: Record, radii: float, ring: int, model: Record, probe: Record) -> float:
    """Round the rim at this share of its size, as far as that is in the image."""
    _, height, width = image.planes.shape
    sums, count = full(0, float32, LANES), 1e-6
    for first in range(0, MIN_RAYS, LANES):
        x, y = spokes(rim, *ray_directions(probe.rays, int64(MIN_RAYS), first), radii)
        x, y = x + rim.centre.real, y + rim.centre.imag
        is_in = (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1)
        sums += where(is_in, log_odds(model, ring, read_tones(image, x, y)), 0)
        count += count_bits(bits(is_in))
    return total(sums) / count


@step
def weigh(rim: Record, girth_px: float, full_px: float, covered: uint64, shared: uint64) -> None:
    """Set the rim's evidence. `girth_px` is in the pixels of its level, and `full_px` is its radius in the image's.

    Other rims may have `covered` some sectors, and may have `shared` others, whose edges are then theirs. Such arcs,
    and those beyond the image, are mostly excused.
    """
    own = rim.coverage * count_bits(rim.seen & ~shared) / max(count_bits(rim.seen), 1)
    beyond = 1 - rim.visible + count_bits(shared & rim.in_image) / SECTORS
    behind = count_bits(covered & rim.in_image & ~(shared | rim.seen)) / SECTORS
    quality = (
        _WEIGHTS.bias
        + _WEIGHTS.size * np.log(min(max(girth_px, 6), 60) * min(max(full_px, 6), 60) / 400)
        + _WEIGHTS.contrast * min(np.log(max(rim.contrast, 1.6) / 12), 0.8)
        + _WEIGHTS.prominence * np.log(min(max(rim.prominence + 0.1, 1), 5))
        + _WEIGHTS.off_outline * rim.off_outline
        + _WEIGHTS.steadiness * rim.steadiness
        + _WEIGHTS.credit * rim.credit
    )
    rim.plain_evidence = quality + _of_arcs(rim, own / (1 - 0.6 * min(beyond, 1.0)))
    if rim.lobes > POLYGON_LOBES or own < min(0.35, max(0.22, 0.8 * rim.visible)):
        rim.plain_evidence = NEVER
    rim.evidence = rim.plain_evidence - rim.rivalry
    if rim.misfit < MOST_MISFIT and rim.likeness > -1.5 and own >= 0.3 * min(rim.visible + 0.15, 1.0):
        as_part = (
            quality
            + _of_arcs(rim, own / (1 - 0.7 * min(beyond + behind, 1.0)))
            + rim.likeness
            + _WEIGHTS.part_bias
            + _WEIGHTS.part_outside * rim.outside_likeness
            + _WEIGHTS.part_misfit * rim.misfit
            + _WEIGHTS.part_lobes * max(rim.lobes - 0.8, 0.0)
            + _WEIGHTS.part_credit * rim.credit
        )
        rim.evidence = max(rim.evidence, as_part)


@inline
def _of_arcs(rim: Record, share: float) -> float:
    """The less of a rim shows, the better its edges must line up with it."""
    share = min(max(share, 0.05), 1.0)
    return _WEIGHTS.arcs * np.log(share) + _WEIGHTS.lean_in_gaps * (1 - share) * np.log(max(rim.lean, 0.03) / 0.15)


@inline
def weigh_alone(rim: Record) -> None:
    """For a rim at its level, before its neighbours are known."""
    weigh(rim, girth(rim), rim.radius * (1 << rim.level), uint64(0), uint64(0))
