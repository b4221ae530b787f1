"""Decides whether a winning action is a circle, by its arcs, its edge profile and the pattern of its misfit."""

import numpy as np

from lastream.detection.actions import NO_HINT
from lastream.detection.refinement import (
    capture,
    improve,
    measure,
    polish,
    ray_count,
    rim_tolerance,
    update_residuals,
    weigh,
)
from lastream.detection.rim import ovality, rescale
from lastream.geometry import SECTORS
from lastream.imaging.pyramid import Level, Pyramid, level_of
from lastream.imaging.rays import FILTER_VARIANCE, SLOPES
from lastream.jit import Record, float32, glue, inline, step, uint64

MAX_OVALITY = 0.135  # axes of 1 to 0.76
_MIN_COVERAGE = 0.35
_MIN_CUT_COVERAGE, _MIN_CUT_SHARE = 0.22, 0.8  # less will do at the border, if it is most of what is in the image
_NEEDED = 0.64  # by a rim with the three typical values below
_TYPICAL_RADIUS, _PER_LOG_RADIUS = 20.0, -0.075
_TYPICAL_LEAN, _PER_LOG_LEAN = 0.15, 0.19
_TYPICAL_CONTRAST, _PER_LOG_CONTRAST = 12.0, -0.025
_PER_ASTRAY = 0.35
_UNSEEN_EXCUSED = 0.6  # of the arcs beyond the image's border
_GLOW_PX, _GLOW_SHARE = 1.3, 0.26
_HINT_CREDIT = 0.08  # a circle that was there a frame ago needs less, or it would flicker at the limit


_FEWEST_SIDES, _MOST_SIDES = 5, 10  # with fewer, too little of a polygon fits; with more, it is round for most uses
_LEAST_LOBES = 0.45  # of a sharp polygon's amplitude; blur takes the rest
_DOMINANT = 0.55  # share of the misfit that the lobes must explain
_WHOLE = 0.8  # coverage from which the fit has already allowed for an oval
_BETTER_FIT = 0.5
_FREE = 1e-4


_MAX_LEAN = float32(0.42)  # tangent of 23 degrees
_MIN_ARC_PX, _MIN_ARC_SHARE = 5.0, 1 / 40


_MIDDLE = SLOPES // 2
_MAX_STROKE = 3.2  # pixels between the two slopes of a line; blur keeps them 2.6 apart however thin it is
_STROKE_BALANCE = 0.6  # its weaker side has at least this share of the stronger one's slope
_UNMIXINGS = 15
_RESOLVED = 1.98  # a wall has two edges if it is this many times as wide as their blur
_MAX_PUSH = 0.6  # pixels


_MIN_JUDGED_RADIUS = 11.0  # in a coarse level's pixels; a smaller hexagon looks round there
_SHARP, _BLURRED = 0.95, 1.7  # blur in a level's pixels: under the first a finer level tells more, over the second less
_WANTED_SIGMA, _CLEAR_CONTRAST = 0.015, 8.0  # more rays help where a radius is less certain, and noise the cause
_FEWEST_RAYS = 32
_MAX_MOVES, _STILL = 3, 0.2  # rays that were cast from further off the centre smear the profile
_DOUBT = 0.08  # evidence this near to zero may be down to where the few rays fell
_NEAR_MISS = 0.2
REVIEW_AGE = 8  # frames between looks at whether a hint would do better at another level
_MIN_NOISY_RADIUS, _DROWNED = 5.0, 3.0  # the same, where edges at the next finer level have less contrast than this
TRIAL, BEST, SPARE = 0, 1, 2


# MERGED Is a measured rim a circle?
# MERGED Chance arcs in texture and the near misses of other shapes are short and ragged. So the share of the rim
# MERGED that must
# MERGED be seen falls as the circle grows and as its edges line up better with it.
@step
def weigh_evidence(rim: Record) -> float:
    """The share of the rim that was seen beyond what is needed. Positive for a circle."""
    share = rim.coverage / (1 - _UNSEEN_EXCUSED * (1 - rim.visible))
    if ovality(rim) > MAX_OVALITY or rim.coverage < min(
        _MIN_COVERAGE, max(_MIN_CUT_COVERAGE, _MIN_CUT_SHARE * rim.visible)
    ):
        return -1.0
    needed = (
        _NEEDED
        + _PER_LOG_RADIUS * np.log(rim.radius / _TYPICAL_RADIUS)
        + _PER_LOG_LEAN * np.log(max(rim.lean, 0.03) / _TYPICAL_LEAN)
        + _PER_LOG_CONTRAST * np.log(rim.contrast / _TYPICAL_CONTRAST)
        + _PER_ASTRAY * rim.astray
    )
    return share - needed + (0.0 if rim.hint == NO_HINT else _HINT_CREDIT)


@inline
def is_glow(rim: Record) -> bool:
    """A highlight fades out over much of its radius, and has no rim to measure."""
    return rim.blur * (1 << rim.level) > _GLOW_PX and rim.blur > _GLOW_SHARE * rim.radius


# MERGED Shapes that a circle fits well enough to pass, until the pattern of the misfit is looked at.
@step
def is_polygon(rim: Record, probe: Record) -> bool:
    """A polygon of k sides leaves a wave of k lobes in the residuals, with an amplitude of 2r / (k^2 - 1)."""
    n, residual, weight = rim.rays, probe.fit.residual, probe.fit.weight
    total, squares = float32(1e-6), float32(1e-6)
    for i in range(n):
        weight[i] = float32(probe.rays.strength[i] > 0.5 * rim.strength) * probe.purity[i]
        total += weight[i]
        squares += weight[i] * residual[i] * residual[i]
    if total < 0.6 * n * rim.visible:
        return False
    for sides in range(_FEWEST_SIDES, _MOST_SIDES + 1):
        least = max((_LEAST_LOBES * 2 * rim.radius / (sides * sides - 1)) ** 2, 2 * _DOMINANT * squares / total)
        if least < 2 * squares / total and _wave_power(sides, n, probe) * (2 / total) ** 2 > least:
            return True
    return False


@inline
def _wave_power(lobes: int, n: int, probe: Record) -> float:
    real, imaginary = float32(0), float32(0)
    for i in range(n):
        at, height = uint64(n + (lobes * i & (n - 1))), probe.fit.residual[i] * probe.fit.weight[i]
        real += height * probe.rays.cos[at]
        imaginary += height * probe.rays.sin[at]
    return float(real * real + imaginary * imaginary)


@step
def is_part_of_ellipse(rim: Record, probe: Record) -> bool:
    """Let a partial rim become as oval as it likes. It spoils the rim, so pass a copy."""
    if rim.coverage > _WHOLE:
        return False
    scatter = 0.0
    for _ in range(6):
        update_residuals(rim, rim.rays, probe.rays, probe.fit)
        _, scatter = weigh(rim.rays, 2.0, probe.fit)
        improve(rim, rim.rays, _FREE, probe.fit)
    allowed = MAX_OVALITY * min(0.8, 2 * rim.coverage**2)  # a short arc shows only a part of the ovality
    return ovality(rim) > allowed and scatter < _BETTER_FIT * rim.scatter


# MERGED Which arcs of a fitted rim the image supports, and how well.
@step
def trace_arcs(rim: Record, noise: float, probe: Record) -> None:
    """Set `probe.on_rim`, and the rim's measures of support."""
    n, on_rim, residual, trust = rim.rays, probe.on_rim, probe.fit.residual, probe.fit.trust
    lean = probe.rays.lean
    tolerance = float32(rim_tolerance(rim))
    for i in range(n):
        on_rim[i] = (trust[i] > 0) & (abs(residual[i]) < tolerance) & (abs(lean[i]) < _MAX_LEAN)
    shortest = max(2, int(n * max(_MIN_ARC_PX / (2 * np.pi * rim.radius), _MIN_ARC_SHARE) + 0.5))
    _drop_short_runs(on_rim[:n], shortest)
    rim.seen = _sectors(on_rim[:n])
    _summarise(rim, noise, probe)


@step
def _drop_short_runs(on_rim: np.ndarray, shortest: int) -> None:
    """Chance gives scattered hits; a rim gives runs."""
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
def _sectors(on_rim: np.ndarray) -> uint64:
    seen = uint64(0)
    for sector in range(SECTORS):
        seen |= uint64(on_rim[uint64((2 * sector + 1) * on_rim.size) // uint64(2 * SECTORS)]) << uint64(sector)
    return seen


@step
def _summarise(rim: Record, noise: float, probe: Record) -> None:
    n, rays, on_rim = rim.rays, probe.rays, probe.on_rim
    count, visible, strength, lean = float32(1e-6), float32(0), float32(0), float32(0)
    for i in range(n):
        on = float32(on_rim[i])
        count += on
        visible += rays.visible[i]
        strength += on * rays.strength[i]
        lean += on * rays.lean[i] * rays.lean[i]
    rim.coverage, rim.visible = count / n, visible / n
    rim.lean, rim.contrast = np.sqrt(lean / count), strength / count / noise
    rim.strength = strength / count
    rim.astray = _astray(n, float32(0.5) * strength / count, probe) / n


@inline
def _astray(n: int, strong: float32, probe: Record) -> int:
    """Rays on which an edge like the rim's runs alongside the outline: the mark of a shape that is not round."""
    rays, count = probe.rays, 0
    for i in range(n):
        alike = (rays.strength[i] > strong) & (rays.edge_accord[i] > 0)
        count += alike & (abs(rays.lean[i]) < 0.8) & (probe.on_rim[i] == 0)
    return count


# MERGED What the mean slope across a rim says: its blur, and whether it is a stroke or one side of a thin wall.
@step
def read_profile(rim: Record, planes: int, probe: Record) -> None:
    """Set the rim's blur and correction from the rays that its fit rests on."""
    profile = probe.profile
    _mean_profile(rim, planes, probe)
    trough = _opposite_slope(profile)
    variance = _gaussian(profile[_MIDDLE - 1], profile[_MIDDLE], profile[_MIDDLE + 1])[1]
    offset, rim.wall = 0.0, 0.0  # the fit has placed a plain edge already
    if trough != 0:
        push, variance, width = _unmix_wall(profile, 1 if trough > 0 else -1)
        if width < _RESOLVED * np.sqrt(variance) or abs(trough) < _MAX_STROKE:
            offset = trough / 2  # a line, whose middle is wanted
        else:
            offset, rim.wall = push, trough
    rim.blur = np.sqrt(max(variance - FILTER_VARIANCE, 0.1))
    rim.correction = offset + rim.blur**2 / (2 * rim.radius)  # blur along a curved edge draws it towards its centre


@step
def _mean_profile(rim: Record, planes: int, probe: Record) -> None:
    """The slope in the rim's own polarity, summed over its rays."""
    n, profile, weight = rim.rays, probe.profile, probe.fit.weight
    for k in range(SLOPES):
        profile[k] = 0
        for c in range(planes):
            slopes, total = probe.rays.slopes[c, k * n :], float32(0)
            for i in range(n):
                total += slopes[i] * weight[i]
            profile[k] += total * rim.polarity[c]


@inline
def _gaussian(before: float, centre: float, after: float) -> tuple[float, float, float]:
    """The offset, variance and height of the Gaussian through three samples a pixel apart."""
    if min(before, centre, after) <= 0:
        return 0.0, 0.0, centre
    variance = 1 / max(np.log(centre * centre / (before * after)), 0.05)
    offset = 0.5 * variance * np.log(after / before)
    return offset, variance, centre * np.exp(0.5 * offset * offset / variance)


@inline
def _opposite_slope(profile: np.ndarray) -> float:
    """The signed distance to the other side of a line or a thin wall, or 0 for a plain edge."""
    for way in (-1, 1):
        for k in range(2, _MIDDLE + 1):
            near, trough = profile[_MIDDLE + way * (k - 1)], profile[_MIDDLE + way * k]
            far = profile[_MIDDLE + way * (k + 1)] if k < _MIDDLE else near
            if trough < near and trough <= far and -trough > _STROKE_BALANCE * profile[_MIDDLE] > 0:
                return way * (k + 0.5 * (near - far) / (near + far - 2 * trough))
    return 0.0


@step
def _unmix_wall(profile: np.ndarray, way: int) -> tuple[float, float, float]:
    """The offset and variance of an edge that the other side of a wall pushes outwards, and the wall's width.

    The other side is this one mirrored about the point where the slope changes sign. Adding it back to the three
    samples furthest from it leaves this edge alone, which gives a better mirror image, and so on.
    """
    k = 1
    while profile[_MIDDLE + way * k] > 0:
        k += 1
    last, first = profile[_MIDDLE + way * (k - 1)], profile[_MIDDLE + way * k]
    mirror = k - 1 + last / (last - first)
    outer, middle, inner = profile[_MIDDLE - way], profile[_MIDDLE], profile[_MIDDLE + way]
    offset, variance, height = _gaussian(outer, middle, inner)
    for _ in range(_UNMIXINGS if variance > 0 else 0):
        other, spread = 2 * mirror - offset, -0.5 / variance
        lost = (np.exp(spread * (other + 1) ** 2), np.exp(spread * other**2), np.exp(spread * (other - 1) ** 2))
        offset, variance, height = _gaussian(
            outer + height * lost[0], middle + height * lost[1], inner + height * lost[2]
        )
    if not -0.5 < offset < mirror:  # the wall is not two like, blurred steps
        offset, variance = 0.0, _gaussian(outer, middle, inner)[1]
    return way * min(max(offset, -_MAX_PUSH), _MAX_PUSH), variance, 2 * (mirror - offset)


# MERGED What happens to a winning action: it is measured and judged at the level of the pyramid that suits it.
@glue
def verify(pyramid: Pyramid, rims: np.ndarray, probe: Record) -> bool:
    """Examine rims[TRIAL], given in the pixels of its level. If it is a circle, rims[BEST] is its measurement.

    A coarse level sees through texture and small flaws, a fine one measures better. So the rim goes to finer
    levels for as long as it holds up there, and to coarser ones if it is blurred.
    """
    rim, is_circle, way = rims[TRIAL], False, 0
    is_placed = rim.hint != NO_HINT
    while True:
        image = level_of(pyramid, rim.level)
        may_judge = way > 0 or rim.hint != NO_HINT or _is_large_enough(pyramid, rim)
        if not (is_placed or capture(image, rim, probe)):
            return is_circle
        if may_judge:
            holds = _examine(image, rim, probe) and (not is_circle or rim.coverage > 0.85 * rims[BEST].coverage)
            if rim.evidence > -_DOUBT and rim.age == 0 and _is_impostor(rims, probe):
                return False
            if holds:
                rims[BEST] = rim
                is_circle = True
            next_way = _better_level(pyramid, rim, holds)
            if next_way in (0, -way) or (way != 0 and not holds):
                return is_circle
            way = next_way
        _move(rim, rim.level + (way if may_judge else -1))
        is_placed = is_circle


@glue
def _examine(image: Level, rim: Record, probe: Record) -> bool:
    """Measure and judge a rim at its level. Again if it moved, and with more rays if it is doubtful or noisy."""
    most = ray_count(rim.radius, 1.0)
    rim.rays = max(_FEWEST_RAYS, min(most // 2, _FEWEST_RAYS if _is_plain(rim) else 2 * _FEWEST_RAYS))
    for moves_left in range(_MAX_MOVES, -1, -1):
        if not measure(image, rim, probe):
            rim.evidence = -1.0
            return False
        if moves_left > 1 and abs(rim.x - rim.origin_x) + abs(rim.y - rim.origin_y) > _STILL + 3 * rim.scatter:
            continue
        trace_arcs(rim, image.noise, probe)
        rim.evidence = weigh_evidence(rim)
        if rim.evidence < -_DOUBT:
            return False
        polish(rim, probe)
        is_noisy = rim.radius_sigma > _WANTED_SIGMA and rim.contrast < _CLEAR_CONTRAST
        is_doubtful = rim.evidence < (_DOUBT if rim.hint == NO_HINT else 0.0)
        if rim.rays >= most or not (is_noisy or is_doubtful):
            break
        most = rim.rays = most if rim.hint == NO_HINT else min(most, 2 * rim.rays)
    read_profile(rim, image.planes.shape[0], probe)
    return rim.evidence > 0 and not is_glow(rim)


@inline
def _is_large_enough(pyramid: Pyramid, rim: Record) -> bool:
    """To be judged at its level."""
    if rim.level == 0 or rim.radius >= _MIN_JUDGED_RADIUS:
        return True
    return rim.radius >= _MIN_NOISY_RADIUS and rim.strength < _DROWNED * pyramid.noise[rim.level - 1]


@glue
def _is_impostor(rims: np.ndarray, probe: Record) -> bool:
    rims[SPARE] = rims[TRIAL]
    return is_polygon(rims[TRIAL], probe) or is_part_of_ellipse(rims[SPARE], probe)


@inline
def _is_plain(rim: Record) -> bool:
    """A hint that was whole and precise a frame ago needs few rays."""
    return rim.hint != NO_HINT and rim.coverage > 0.95 and rim.radius_sigma * np.sqrt(rim.rays / _FEWEST_RAYS) < 0.02


@inline
def _better_level(pyramid: Pyramid, rim: Record, holds: bool) -> int:
    """-1 for a finer level, 1 for a coarser one, 0 to stay."""
    has_coarser = rim.level + 1 < len(pyramid.levels) and pyramid.levels[rim.level + 1].size > 0
    has_coarser &= rim.radius > 1.5 * _MIN_JUDGED_RADIUS
    if not holds:  # a near miss gets a second opinion
        return 0 if rim.evidence < -_NEAR_MISS else -1 if rim.level > 0 else int(has_coarser and rim.hint != NO_HINT)
    if rim.age % REVIEW_AGE != 0:
        return 0
    if rim.blur > _BLURRED and has_coarser:
        return 1
    return -1 if rim.level > 0 and rim.blur < _SHARP else 0


@inline
def _move(rim: Record, level: int) -> None:
    rescale(rim, rim.level, level)
    rim.level = level
