"""Weighs the evidence for a rim: the log odds that it is real, and not a chance alignment of edges.

The edges alone give the odds for any round object. A rim of the learned part's size and shape is also weighed as that
part: then its tones count too, and arcs that other parts hide are not held against it. The higher of the two is used.
"""

from typing import NamedTuple

import numpy as np

from lastream.detection.ellipse import effective_radius, misfits, place_in_image, spokes
from lastream.detection.fit import rim_tolerance
from lastream.detection.rays import MIN_RAYS, SLOPES, ray_directions
from lastream.detection.tones import (
    INNER,
    MAX_MISFIT,
    OUTER,
    OUTSIDE_RADII,
    PATCH_ODDS,
    RING_RADII,
    log_odds,
    misfit,
    read_tones,
)
from lastream.imaging.pyramid import Level
from lastream.kernels.jit import Record, float32, inline, int32, int64, step, uint8, uint64
from lastream.kernels.simd import LANES, bits, convert, count_bits, full, gather, load, ramp, store, total, where
from lastream.values.geometry import SECTORS


class _Weights(NamedTuple):
    """The log odds that each unit of a feature adds. RIM describes the features."""

    bias: float = -1.8
    size: float = 1.6
    contrast: float = 0.2
    prominence: float = 3.1
    off_outline: float = -2.7
    steadiness: float = 1.9
    arcs: float = 6.9
    lean_in_gaps: float = -4.9
    credit: float = 1.2
    # For a rim that is weighed as the learned part. The odds of its tones are added as they are.
    part_bias: float = 2.8
    part_outside: float = -0.45
    part_misfit: float = -0.3
    part_lobes: float = -8.0
    part_credit: float = 1.8
    other_than_part: float = -4.0


# Set by a logistic fit on photographs of coins and of scenes without circles, on real belts and on drawn scenes.
_WEIGHTS = _Weights()
NEVER = -99.0  # the evidence of an outline that cannot be a rim
NEAR_MISS = -3.0  # a rim with more evidence than this may hold at another level, or beside its neighbours
POLYGON_LOBES = 0.5  # a rim whose `lobes` exceed this is a polygon

_MAX_LEAN = 0.42  # an edge does not support the outline if the tangent of the angle between them is greater
_MIN_ARC_PX, _MIN_ARC_SHARE = 5.0, 1 / 40  # a run of edges is chance if it is under this length or share of the rim
_FEWEST_SIDES, _MOST_SIDES = 3, 10  # of a polygon; with more, it is round for most uses
_MIN_WAVE_SHARE = 0.55  # a polygon's wave explains at least this share of the misfits' variance
_FULL_SLOPE_SHARE = 0.3  # a slope with this share of the rim's strength counts in full towards its steadiness
_INNER_RING_WEIGHT = 0.35  # the share of a part's face for which the inner ring of tones stands


@step
def read_edges(rim: Record, planes: int, noise: float, probe: Record) -> None:
    """Find which rays support the fitted rim (`probe.on_rim`), and set the rim's features that come from its edges."""
    n = rim.rays
    on_rim = probe.on_rim
    rays = probe.rays
    for i in range(0, n, LANES):
        is_near = (load(probe.trust, i, LANES) > 0) & (abs(misfits(probe.equations, i)) < rim_tolerance(rim))
        is_aligned = abs(load(rays.lean, i, LANES)) < _MAX_LEAN
        store(on_rim, i, convert(is_near & is_aligned, uint8))
    shortest_run = max(2, int(n * max(_MIN_ARC_PX / (2 * np.pi * rim.radius), _MIN_ARC_SHARE) + 0.5))
    _drop_short_runs(on_rim[:n], shortest_run)
    sector_rays = convert((2 * ramp(float32, SECTORS) + 1) * (n / (2 * SECTORS)), int32)
    rim.seen = bits(gather(on_rim, sector_rays, uint8) > 0)
    rim.in_image = bits(gather(rays.visible, sector_rays, float32) > 0)
    _set_edge_features(rim, planes, noise, probe)


@inline
def _drop_short_runs(on_rim: np.ndarray, shortest: int) -> None:
    """Clear short runs of supporting rays. Noise and texture give scattered hits, while a rim gives long runs."""
    n = on_rim.size
    start = 0
    while start < n and on_rim[start]:
        start += 1
    if start == n:
        return
    run = 0
    for i in range(start + 1, start + n + 1):
        if on_rim[i & (n - 1)]:  # n is a power of two, so this wraps round
            run += 1
            continue
        if run < shortest:
            for j in range(i - run, i):
                on_rim[j & (n - 1)] = False
        run = 0


@inline
def _set_edge_features(rim: Record, planes: int, noise: float, probe: Record) -> None:
    """Set the rim's coverage, strength and other features from sums over its rays."""
    n = rim.rays
    rays = probe.rays
    supporting_rays = 1e-6
    visible_rays = strengths = leans = ridges = flanks = full(0, float32, LANES)
    for i in range(0, n, LANES):
        on_rim = load(probe.on_rim, i, LANES) > 0
        lean = load(rays.lean, i, LANES)
        visible = load(rays.visible, i, LANES)
        supporting_rays += count_bits(bits(on_rim))
        visible_rays += visible
        strengths += where(on_rim, load(rays.strength, i, LANES), 0)
        leans += where(on_rim, lean * lean, 0)
        ridges += visible * load(rays.ridge, i, LANES)
        flanks += visible * (load(rays.flank, i, LANES) + 1)
    rim.coverage = supporting_rays / n
    rim.visible = total(visible_rays) / n
    rim.strength = total(strengths) / supporting_rays
    rim.lean = np.sqrt(total(leans) / supporting_rays)
    rim.contrast = rim.strength / noise
    rim.prominence = total(ridges) / (total(flanks) + 1e-6)
    _set_consistency(rim, planes, total(visible_rays), probe)


@inline
def _set_consistency(rim: Record, planes: int, visible_rays: float, probe: Record) -> None:
    """Set the rim's `off_outline` and `steadiness`. Its `strength` must be set already."""
    n = rim.rays
    rays = probe.rays
    polarity = np.sqrt(rim.polarity[0] ** 2 + rim.polarity[1] ** 2 + rim.polarity[2] ** 2)
    per_slope = 1 / (_FULL_SLOPE_SHARE * rim.strength * polarity + 1e-6)
    rays_off_outline = 0
    agreement = full(0, float32, LANES)
    for i in range(0, n, LANES):
        is_strong = load(rays.strength, i, LANES) > 0.5 * rim.strength
        is_alike = is_strong & (load(rays.edge_signed_slope, i, LANES) > 0)
        is_off = (load(probe.on_rim, i, LANES) == 0) & (abs(load(rays.lean, i, LANES)) < 0.8)
        rays_off_outline += count_bits(bits(is_alike & is_off))
        slope = full(0, float32, LANES)
        for plane in range(planes):
            slope += rim.polarity[plane] * load(rays.slopes[plane], SLOPES // 2 * n + i, LANES)
        agreement += load(rays.visible, i, LANES) * min(max(per_slope * slope, -1), 1)
    rim.off_outline = rays_off_outline / n
    rim.steadiness = total(agreement) / (visible_rays + 1e-6)


@step
def read_lobes(rim: Record, probe: Record) -> None:
    """Set `rim.lobes`, which says how much the outline looks like a polygon.

    A polygon of k sides leaves a wave of k lobes in the misfits, with an amplitude of 2r / (k^2 - 1). Only a wave that
    dominates the misfits counts, since a rough rim has a little of every wave.
    """
    n = rim.rays
    weights = probe.equations.weight
    heights = probe.heights
    support = sums = squares = full(0, float32, LANES)
    for i in range(0, n, LANES):
        weight = where(load(probe.rays.strength, i, LANES) > 0.5 * rim.strength, load(probe.purity, i, LANES), 0)
        height = misfits(probe.equations, i)
        store(weights, i, weight)
        support += weight
        sums += weight * height
        squares += weight * height * height
    total_weight = total(support) + 1e-6
    rim.lobes = 0.0
    if total_weight < n * rim.visible / 2:
        return
    mean = total(sums) / total_weight
    variance = total(squares) / total_weight - mean * mean
    for i in range(0, n, LANES):
        store(heights, i, load(weights, i, LANES) * (misfits(probe.equations, i) - mean))
    for sides in range(_FEWEST_SIDES, _MOST_SIDES + 1):
        polygon_amplitude = 2 * rim.radius / (sides * sides - 1)
        if (0.3 * polygon_amplitude) ** 2 > 2 * variance:  # the misfits are too small to hold this wave
            continue
        amplitude, explained = _fit_wave(sides, n, total_weight, probe)
        if explained > _MIN_WAVE_SHARE * variance:
            rim.lobes = max(rim.lobes, amplitude / polygon_amplitude)


@inline
def _fit_wave(lobes: int, n: int, total_weight: float, probe: Record) -> tuple[float, float]:
    """Fit a wave of this many lobes to `probe.heights`. Returns its amplitude, and the variance that it explains."""
    height_cos = height_sin = cos_sum = sin_sum = cos_cos = cos_sin = full(0, float32, LANES)
    for i in range(0, n, LANES):
        at = n + ((lobes * (i + ramp(int32, LANES))) & (n - 1))  # the direction at `lobes` times each ray's angle
        cos, sin = gather(probe.rays.cos, at, float32), gather(probe.rays.sin, at, float32)
        height = load(probe.heights, i, LANES)
        weight = load(probe.equations.weight, i, LANES)
        height_cos += height * cos
        height_sin += height * sin
        cos_sum += weight * cos
        sin_sum += weight * sin
        cos_cos += weight * cos * cos
        cos_sin += weight * cos * sin
    mean_cos, mean_sin = total(cos_sum) / total_weight, total(sin_sum) / total_weight
    cos_variance = total(cos_cos) / total_weight - mean_cos**2
    sin_variance = 1 - total(cos_cos) / total_weight - mean_sin**2
    covariance = total(cos_sin) / total_weight - mean_cos * mean_sin
    with_cos, with_sin = total(height_cos) / total_weight, total(height_sin) / total_weight
    determinant = cos_variance * sin_variance - covariance**2 + 1e-6
    a = (sin_variance * with_cos - covariance * with_sin) / determinant
    b = (cos_variance * with_sin - covariance * with_cos) / determinant
    return np.sqrt(a * a + b * b), a * with_cos + b * with_sin


@step
def read_likeness(image: Level, rim: Record, model: Record, probe: Record) -> None:
    """Compare the rim's size, shape and tones with the learned part's. The rim is in the pixels of its level."""
    scale = 1 << rim.level
    doubt = min((1.0 - rim.coverage / rim.visible) / 0.3, 1.0)  # 1 once 30 % of the rim in view has no edge
    rim.unlike_part_penalty = -_WEIGHTS.other_than_part * model.is_needed * model.certainty * doubt
    rim.misfit = MAX_MISFIT
    if model.is_needed:
        rim.misfit = misfit(model, place_in_image(rim.centre, rim.level), scale * rim.radius, scale * rim.oval)
    if rim.misfit < MAX_MISFIT:
        inner = _mean_odds(image, rim, RING_RADII[INNER], int64(INNER), model, probe)
        outer = _mean_odds(image, rim, RING_RADII[OUTER], int64(OUTER), model, probe)
        rim.likeness = _INNER_RING_WEIGHT * inner + (1 - _INNER_RING_WEIGHT) * outer + model.crowding
        rim.outside_likeness = _mean_odds(image, rim, OUTSIDE_RADII, int64(OUTER), model, probe)


@step
def has_parts_tones(image: Level, outline: Record, model: Record, probe: Record) -> bool:
    """Whether the face inside an outline has the part's tones, and has them more than its surroundings do."""
    face_odds = _mean_odds(image, outline, RING_RADII[OUTER], int64(OUTER), model, probe)
    if face_odds <= -PATCH_ODDS:
        return False
    return face_odds > _mean_odds(image, outline, OUTSIDE_RADII, int64(OUTER), model, probe)


@step
def _mean_odds(image: Level, rim: Record, radii: float, ring: int, model: Record, probe: Record) -> float:
    """The mean log odds of a ring's tones along the outline, scaled by `radii`, as far as that is in the image."""
    _, height, width = image.planes.shape
    sums = full(0, float32, LANES)
    count = 1e-6
    for first in range(0, MIN_RAYS, LANES):
        x, y = spokes(rim, *ray_directions(probe.rays, int64(MIN_RAYS), first), radii)
        x, y = x + rim.centre.real, y + rim.centre.imag
        is_in_image = (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1)
        sums += where(is_in_image, log_odds(model, ring, read_tones(image, x, y)), 0)
        count += count_bits(bits(is_in_image))
    return total(sums) / count


@step
def weigh(rim: Record, effective_radius_px: float, radius_px: float, covered: uint64, shared: uint64) -> None:
    """Set the rim's evidence from its features.

    `effective_radius_px` is in the pixels of its level, and `radius_px` is at full resolution. `covered` has a bit for
    each sector that lies within another rim, and `shared` for each whose edge belongs to another. Such sectors, and
    those outside the image, count only a little against the rim.
    """
    own_share = rim.coverage * count_bits(rim.seen & ~shared) / max(count_bits(rim.seen), 1)
    excused_share = 1 - rim.visible + count_bits(shared & rim.in_image) / SECTORS
    hidden_share = count_bits(covered & rim.in_image & ~(shared | rim.seen)) / SECTORS
    quality = (
        _WEIGHTS.bias
        + _WEIGHTS.size * np.log(min(max(effective_radius_px, 6), 60) * min(max(radius_px, 6), 60) / 400)
        + _WEIGHTS.contrast * min(np.log(max(rim.contrast, 1.6) / 12), 0.8)
        + _WEIGHTS.prominence * np.log(min(max(rim.prominence + 0.1, 1), 5))
        + _WEIGHTS.off_outline * rim.off_outline
        + _WEIGHTS.steadiness * rim.steadiness
        + _WEIGHTS.credit * rim.credit
    )
    rim.plain_evidence = quality + _arc_odds(rim, own_share / (1 - 0.6 * min(excused_share, 1.0)))
    if rim.lobes > POLYGON_LOBES or own_share < min(0.35, max(0.22, 0.8 * rim.visible)):
        rim.plain_evidence = NEVER
    rim.evidence = rim.plain_evidence - rim.unlike_part_penalty
    if rim.misfit < MAX_MISFIT and rim.likeness > -1.5 and own_share >= 0.3 * min(rim.visible + 0.15, 1.0):
        as_part = (
            quality
            + _arc_odds(rim, own_share / (1 - 0.7 * min(excused_share + hidden_share, 1.0)))
            + rim.likeness
            + _WEIGHTS.part_bias
            + _WEIGHTS.part_outside * rim.outside_likeness
            + _WEIGHTS.part_misfit * rim.misfit
            + _WEIGHTS.part_lobes * max(rim.lobes - 0.8, 0.0)
            + _WEIGHTS.part_credit * rim.credit
        )
        rim.evidence = max(rim.evidence, as_part)


@inline
def _arc_odds(rim: Record, share: float) -> float:
    """The log odds from the share of the rim that shows. The less shows, the better its edges must line up with it."""
    share = min(max(share, 0.05), 1.0)
    return _WEIGHTS.arcs * np.log(share) + _WEIGHTS.lean_in_gaps * (1 - share) * np.log(max(rim.lean, 0.03) / 0.15)


@inline
def weigh_alone(rim: Record) -> None:
    """Weigh a rim that is in the pixels of its level, before its neighbours are known."""
    weigh(rim, effective_radius(rim), rim.radius * (1 << rim.level), uint64(0), uint64(0))
