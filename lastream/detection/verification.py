"""Decides whether a winning action is a circle.

`verify` measures the rim at the level of the pyramid that suits it, and then asks whether unbroken arcs cover enough of
it, and whether its residuals show a polygon or an ellipse. The profile across the edge gives the corrections for blur
and thin walls.
"""

import numpy as np

from lastream.detection.actions import NO_HINT
from lastream.detection.hard_rims import add_faint_side, has_teeth
from lastream.detection.refinement import (
    capture,
    dot,
    fit_step,
    measure,
    polish,
    ray_count,
    rim_tolerance,
    update_residuals,
    update_weights,
)
from lastream.detection.rim import ovality, rescale
from lastream.imaging.pyramid import Level, Pyramid, has_level, level_of
from lastream.imaging.rays import FILTER_VARIANCE, SLOPES
from lastream.kernels.jit import Record, float32, inline, int32, step, uint8, uint64
from lastream.kernels.simd import LANES, bits, convert, count_bits, full, gather, load, ramp, store, total, where
from lastream.values.geometry import SECTORS

TRIAL, BEST, _SPARE, _START = range(4)  # the four rims that `verify` works on

# Choosing the level and the number of rays. Lengths are in the pixels of the rim's level.
REVIEW_FRAMES = 8  # how often to check whether a hint would be measured better at another level
_MIN_JUDGED_RADIUS = 11.0  # at a coarse level, a smaller hexagon looks round
_MIN_PLAIN_RADIUS = 7.0  # from quarter resolution on, a smaller rim is left to finer levels unless it is toothed
_MIN_NOISY_RADIUS, _MIN_FINER_CONTRAST = 5.0, 3.0  # the limit instead, if the next finer level has less contrast
_SHARP, _BLURRED = 0.95, 1.7  # with less blur a finer level measures better, and with more a coarser one
_GREY_SHARE = 0.5  # of an edge's slope in luma; less in chroma adds under an eighth to its strength
_FEWEST_RAYS = 32
_WANTED_SIGMA, _CLEAR_CONTRAST = 0.015, 8.0  # a less certain radius with less contrast is measured on more rays
_MAX_MOVES, _SETTLED_PX = 3, 0.2  # rays cast from further off the centre smear the profile, so they are cast again
_DOUBTFUL = 0.08  # evidence this near to zero may depend on where the few rays fell
_NEAR_MISS = 0.2  # a rim whose evidence falls short by less is tried at another level

# The arcs that support a rim.
_MAX_LEAN = 0.42  # tangent of 23 degrees
_MIN_ARC_PX, _MIN_ARC_SHARE = 5.0, 1 / 40

# The evidence for a circle. docs/detector.md says what these were set on.
_MAX_OVALITY = 0.135  # axes of 1 to 0.76
_MIN_COVERAGE = 0.35
_MIN_CUT_COVERAGE, _MIN_CUT_SHARE = 0.22, 0.8  # less will do at the border, if it is most of what is in the image
_NEEDED_COVERAGE = 0.64  # for a rim with the three typical values below
_TYPICAL_RADIUS, _PER_LOG_RADIUS = 20.0, -0.075
_TYPICAL_LEAN, _PER_LOG_LEAN = 0.15, 0.19
_TYPICAL_CONTRAST, _PER_LOG_CONTRAST = 12.0, -0.025
_PER_OFF_OUTLINE = 0.35
_BORDER_ALLOWANCE = 0.6  # this share of the rim beyond the image's border does not count as missing
_FAINT_SIDE_SHARE = 0.3  # about the share of a rim that its faint side adds
_FAINT_SIDE_SIGMA = 0.3  # the least uncertainty of such a rim's radius
_HINT_CREDIT = 0.08  # a circle that was there a frame ago needs less, or it would flicker at the limit

# Shape rejection.
_GLOW_PX, _GLOW_SHARE = 1.3, 0.26  # a highlight's blur exceeds both: full-resolution pixels, and a share of the radius
_FEWEST_SIDES, _MOST_SIDES = 5, 10  # with fewer, too little of a polygon fits; with more, it is round for most uses
_LEAST_LOBES = 0.45  # of a sharp polygon's amplitude, since blur rounds the corners
_DOMINANT = 0.55  # share of the residuals' variance that the lobes must explain
_FITTED_COVERAGE = 0.8  # above this, the fit has already allowed for an oval
_BETTER_FIT = 0.5  # an ellipse must cut the scatter to this share
_NO_STIFFNESS = 1e-4

# The edge profile.
_MIDDLE = SLOPES // 2
_MAX_STROKE = 3.2  # pixels between the two slopes of a line; blur keeps them 2.6 apart however thin it is
_STROKE_BALANCE = 0.6  # its weaker side has at least this share of the stronger one's slope
_RESOLVED = 1.98  # a wall has two edges if it is this many times as wide as their blur
_UNMIX_ITERATIONS = 15
_MAX_PUSH = 0.6  # pixels; the limit of the correction for a wall's other side


@step
def verify(pyramid: Pyramid, rims: np.ndarray, probe: Record, is_captured: bool, looks_whole: bool) -> bool:
    """Whether rims[TRIAL], given in the pixels of its level, is a circle. If so, rims[BEST] is its measurement.

    A rim that `looks_whole` but fails may be toothed. It is tried again at a level too coarse to show teeth. That level
    would hide a polygon's corners too, so a finer one must then show the teeth.
    """
    trial = rims[TRIAL]
    if trial.hint == NO_HINT and trial.level >= 2 and trial.radius < _MIN_PLAIN_RADIUS:
        if not looks_whole:
            return False
        trial.is_toothed = True
    rims[_START] = rims[TRIAL]
    while not _verify_over_levels(pyramid, rims, probe, is_captured):
        if rims[TRIAL].is_toothed or not (looks_whole and _move_above_teeth(pyramid, rims[_START])):
            return False
        rims[TRIAL] = rims[_START]
        rims[TRIAL].is_toothed = True
    if not rims[BEST].is_toothed or rims[BEST].hint != NO_HINT:
        return True
    rims[_SPARE] = rims[BEST]
    finer = rims[_SPARE]
    while finer.level > 0 and finer.radius < 2 * _MIN_JUDGED_RADIUS:
        _move_to_level(finer, finer.level - 1)
        if has_teeth(level_of(pyramid, finer.level), finer, probe):
            return True
    return False


@inline
def _move_above_teeth(pyramid: Pyramid, rim: Record) -> bool:
    """Move a rim to the level at which it is just too small to be judged. False if that level has its own action."""
    if not _MIN_NOISY_RADIUS < rim.radius < 1.5 * _MIN_JUDGED_RADIUS:
        return False
    if rim.radius > _MIN_JUDGED_RADIUS and has_level(pyramid, rim.level + 1):
        _move_to_level(rim, rim.level + 1)
    return rim.level > 0


@step
def _verify_over_levels(pyramid: Pyramid, rims: np.ndarray, probe: Record, is_captured: bool) -> bool:
    """A coarse level ignores texture and small flaws, while a fine one measures better.

    So the rim moves to finer levels for as long as it passes there, or to coarser ones if it is blurred.
    """
    rim, is_circle, direction = rims[TRIAL], False, 0
    needs_capture = not is_captured
    while True:
        image = _image_for(pyramid, rim)
        may_judge = rim.is_toothed or direction > 0 or rim.hint != NO_HINT or _is_large_enough(pyramid, rim)
        if needs_capture and not capture(image, rim, probe):
            return is_circle
        if may_judge:
            passes = _verify_at_level(image, rim, probe) and (
                not is_circle or rim.coverage > 0.85 * rims[BEST].coverage
            )
            if rim.evidence > -_DOUBTFUL and rim.age == 0 and not rim.is_toothed and _is_other_shape(rims, probe):
                return False
            if passes:
                rims[BEST] = rim
                is_circle = True
            next_direction = _better_level(pyramid, rim, passes)
            if rim.is_toothed or next_direction in (0, -direction) or (direction != 0 and not passes):
                return is_circle
            direction = next_direction
        _move_to_level(rim, rim.level + (direction if may_judge else -1))
        needs_capture = not is_circle


@inline
def _image_for(pyramid: Pyramid, rim: Record) -> Level:
    """Between its reviews, a hint that hardly shows in colour is measured in luma alone, at a third of the cost."""
    image, chroma = level_of(pyramid, rim.level), rim.polarity[1] ** 2 + rim.polarity[2] ** 2
    is_grey = rim.age % REVIEW_FRAMES != 0 and chroma < (_GREY_SHARE * rim.polarity[0]) ** 2
    return Level(image.planes[: 1 if is_grey else 3], image.gains, image.noise)


@step
def _verify_at_level(image: Level, rim: Record, probe: Record) -> bool:
    """Measure and test a rim at its level. Repeat if the fit moved it, with more rays if it is doubtful or noisy."""
    most = ray_count(rim.radius, 1.0)
    rim.rays = max(_FEWEST_RAYS, min(most // 2, _FEWEST_RAYS if _is_precise_hint(rim) else 2 * _FEWEST_RAYS))
    for moves_left in range(_MAX_MOVES, -1, -1):
        if not measure(image, rim, probe):
            rim.evidence = -1.0
            return False
        if moves_left > 1 and abs(rim.x - rim.origin_x) + abs(rim.y - rim.origin_y) > _SETTLED_PX + 3 * rim.scatter:
            continue
        _trace_arcs(rim, image.noise, probe)
        rim.evidence = _evidence(rim)
        is_strong_miss = -_FAINT_SIDE_SHARE < rim.evidence <= 0 and rim.contrast > _CLEAR_CONTRAST
        has_faint_side = is_strong_miss and add_faint_side(rim, probe)
        if has_faint_side:
            rim.evidence = 0.1 * _DOUBTFUL  # it passes, but only on all its rays, and yields to any plainer rim
        if rim.evidence < -_DOUBTFUL:
            return False
        polish(rim, probe)
        rim.radius_sigma = max(rim.radius_sigma, _FAINT_SIDE_SIGMA * has_faint_side)
        is_noisy = rim.radius_sigma > _WANTED_SIGMA and rim.contrast < _CLEAR_CONTRAST
        is_doubtful = rim.evidence < (_DOUBTFUL if rim.hint == NO_HINT else 0.0)
        if rim.rays >= most or not (is_noisy or is_doubtful):
            break
        most = rim.rays = most if rim.hint == NO_HINT else min(most, 2 * rim.rays)
    _read_profile(rim, image.planes.shape[0], probe)
    return rim.evidence > 0 and not _is_glow(rim)


@inline
def _is_large_enough(pyramid: Pyramid, rim: Record) -> bool:
    """Whether the rim has enough pixels at its level to be told from a polygon."""
    if rim.level == 0 or rim.radius >= _MIN_JUDGED_RADIUS:
        return True
    return rim.radius >= _MIN_NOISY_RADIUS and rim.strength < _MIN_FINER_CONTRAST * pyramid.noise[rim.level - 1]


@inline
def _is_precise_hint(rim: Record) -> bool:
    """A hint that was complete and precise a frame ago needs few rays."""
    return rim.hint != NO_HINT and rim.coverage > 0.95 and rim.radius_sigma * np.sqrt(rim.rays / _FEWEST_RAYS) < 0.02


@inline
def _better_level(pyramid: Pyramid, rim: Record, passes: bool) -> int:
    """-1 for a finer level, 1 for a coarser one, 0 to stay."""
    has_coarser = has_level(pyramid, rim.level + 1) and rim.radius > 1.5 * _MIN_JUDGED_RADIUS
    if not passes:  # a near miss is tried at another level
        return 0 if rim.evidence < -_NEAR_MISS else -1 if rim.level > 0 else int(has_coarser and rim.hint != NO_HINT)
    if rim.age % REVIEW_FRAMES != 0:
        return 0
    if rim.blur > _BLURRED and has_coarser:
        return 1
    return -1 if rim.level > 0 and rim.blur < _SHARP else 0


@inline
def _move_to_level(rim: Record, level: int) -> None:
    rescale(rim, rim.level, level)
    rim.level = level


@step
def _trace_arcs(rim: Record, noise: float, probe: Record) -> None:
    """Find which rays support the fitted rim (`probe.on_rim`), and set the rim's coverage and related measures."""
    n, on_rim, residual, trust = rim.rays, probe.on_rim, probe.fit.residual, probe.fit.trust
    for i in range(0, n, LANES):
        is_near = (load(trust, i, LANES) > 0) & (abs(load(residual, i, LANES)) < rim_tolerance(rim))
        store(on_rim, i, convert(is_near & (abs(load(probe.rays.lean, i, LANES)) < _MAX_LEAN), uint8))
    shortest = max(2, int(n * max(_MIN_ARC_PX / (2 * np.pi * rim.radius), _MIN_ARC_SHARE) + 0.5))
    _drop_short_runs(on_rim[:n], shortest)
    rim.seen = _sectors(on_rim[:n])
    _summarise(rim, noise, probe)


@step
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
def _sectors(on_rim: np.ndarray) -> uint64:
    middles = (2 * ramp(float32, SECTORS) + 1) * (on_rim.size / (2 * SECTORS))
    return bits(gather(on_rim, convert(middles, int32), uint8) > 0)


@step
def _summarise(rim: Record, noise: float, probe: Record) -> None:
    n, rays, count = rim.rays, probe.rays, 1e-6
    visible = strengths = leans = full(0, float32, LANES)
    for i in range(0, n, LANES):
        on_rim, lean = load(probe.on_rim, i, LANES) > 0, load(rays.lean, i, LANES)
        count += count_bits(bits(on_rim))
        visible += load(rays.visible, i, LANES)
        strengths += where(on_rim, load(rays.strength, i, LANES), 0)
        leans += where(on_rim, lean * lean, 0)
    rim.coverage, rim.visible, rim.strength = count / n, total(visible) / n, total(strengths) / count
    rim.lean, rim.contrast = np.sqrt(total(leans) / count), rim.strength / noise
    rim.off_outline = _count_off_outline(n, 0.5 * rim.strength, probe) / n


@inline
def _count_off_outline(n: int, strong: float, probe: Record) -> int:
    """Count the rays on which an edge like the rim's runs beside the outline, a sign that the shape is not round."""
    rays, count = probe.rays, 0
    for i in range(0, n, LANES):
        alike = (load(rays.strength, i, LANES) > strong) & (load(rays.edge_accord, i, LANES) > 0)
        count += count_bits(bits(alike & (abs(load(rays.lean, i, LANES)) < 0.8) & (load(probe.on_rim, i, LANES) == 0)))
    return count


@step
def _evidence(rim: Record) -> float:
    """The coverage of the rim less the coverage that it needs. Positive for a circle.

    Accidental arcs in texture, and the near misses of other shapes, are short and ragged. So less coverage is needed
    the larger the circle is, and the better its edges line up with it.
    """
    share = rim.coverage / (1 - _BORDER_ALLOWANCE * (1 - rim.visible))
    min_coverage = min(_MIN_COVERAGE, max(_MIN_CUT_COVERAGE, _MIN_CUT_SHARE * rim.visible))
    if ovality(rim) > _MAX_OVALITY or rim.coverage < min_coverage:
        return -1.0
    needed = (
        _NEEDED_COVERAGE
        + _PER_LOG_RADIUS * np.log(rim.radius / _TYPICAL_RADIUS)
        + _PER_LOG_LEAN * np.log(max(rim.lean, 0.03) / _TYPICAL_LEAN)
        + _PER_LOG_CONTRAST * np.log(rim.contrast / _TYPICAL_CONTRAST)
        + _PER_OFF_OUTLINE * rim.off_outline
    )
    return share - needed + (0.0 if rim.hint == NO_HINT else _HINT_CREDIT)


@inline
def _is_glow(rim: Record) -> bool:
    """A highlight fades out over much of its radius, and has no rim to measure."""
    return rim.blur * (1 << rim.level) > _GLOW_PX and rim.blur > _GLOW_SHARE * rim.radius


@step
def _is_other_shape(rims: np.ndarray, probe: Record) -> bool:
    """Shape rejection: a polygon or an ellipse can have enough coverage, but leaves a pattern in the residuals."""
    rims[_SPARE] = rims[TRIAL]
    return _is_polygon(rims[TRIAL], probe) or _is_part_of_ellipse(rims[_SPARE], probe)


@step
def _is_polygon(rim: Record, probe: Record) -> bool:
    """A polygon of k sides leaves a wave of k lobes in the residuals, with an amplitude of 2r / (k^2 - 1)."""
    n, residual, weight = rim.rays, probe.fit.residual, probe.fit.weight
    support, squares = float32(1e-6), float32(1e-6)
    for i in range(n):
        weight[i] = float32(probe.rays.strength[i] > 0.5 * rim.strength) * probe.purity[i]
        support += weight[i]
        squares += weight[i] * residual[i] * residual[i]
    if support < 0.6 * n * rim.visible:
        return False
    for sides in range(_FEWEST_SIDES, _MOST_SIDES + 1):
        least = max((_LEAST_LOBES * 2 * rim.radius / (sides * sides - 1)) ** 2, 2 * _DOMINANT * squares / support)
        if least < 2 * squares / support and _wave_power(sides, n, probe) * (2 / support) ** 2 > least:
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
def _is_part_of_ellipse(rim: Record, probe: Record) -> bool:
    """Refit a partial rim with no limit on its ovality, and see if that fits far better. Pass a copy: it changes."""
    if rim.coverage > _FITTED_COVERAGE:
        return False
    scatter = 0.0
    for _ in range(6):
        update_residuals(rim, rim.rays, probe.rays, probe.fit)
        _, scatter = update_weights(rim.rays, 2.0, probe.fit)
        fit_step(rim, rim.rays, _NO_STIFFNESS, probe.fit)
    allowed = _MAX_OVALITY * min(0.8, 2 * rim.coverage**2)  # a short arc shows only a part of the ovality
    return ovality(rim) > allowed and scatter < _BETTER_FIT * rim.scatter


@step
def _read_profile(rim: Record, planes: int, probe: Record) -> None:
    """Set the rim's blur, wall and correction from the mean slope across its edge.

    The profile shows whether the rim is a plain edge, a thin line, or one side of a thin wall.
    """
    profile = probe.profile
    _mean_profile(rim, planes, probe)
    trough = _opposite_slope(profile)
    variance = _gaussian(profile[_MIDDLE - 1], profile[_MIDDLE], profile[_MIDDLE + 1])[1]
    offset, rim.wall = 0.0, 0.0  # a plain edge is already where the fit put it
    if trough != 0:
        push, variance, width = _unmix_wall(profile, 1 if trough > 0 else -1)
        if width < _RESOLVED * np.sqrt(variance) or abs(trough) < _MAX_STROKE:
            offset = trough / 2  # a thin line: report its middle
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
            profile[k] += dot(weight, probe.rays.slopes[c], k * n, n) * rim.polarity[c]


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
    for direction in (-1, 1):
        for k in range(2, _MIDDLE + 1):
            near, trough = profile[_MIDDLE + direction * (k - 1)], profile[_MIDDLE + direction * k]
            far = profile[_MIDDLE + direction * (k + 1)] if k < _MIDDLE else near
            if trough < near and trough <= far and -trough > _STROKE_BALANCE * profile[_MIDDLE] > 0:
                return direction * (k + 0.5 * (near - far) / (near + far - 2 * trough))
    return 0.0


@step
def _unmix_wall(profile: np.ndarray, direction: int) -> tuple[float, float, float]:
    """The offset and variance of an edge that the other side of a wall pushes outwards, and the wall's width.

    The other side is this one mirrored about the point where the slope changes sign. Adding it back to the three
    samples furthest from it leaves this edge alone, which gives a better mirror image, and so on.
    """
    k = 1
    while profile[_MIDDLE + direction * k] > 0:
        k += 1
    last, first = profile[_MIDDLE + direction * (k - 1)], profile[_MIDDLE + direction * k]
    mirror = k - 1 + last / (last - first)
    outer, middle, inner = profile[_MIDDLE - direction], profile[_MIDDLE], profile[_MIDDLE + direction]
    offset, variance, height = _gaussian(outer, middle, inner)
    for _ in range(_UNMIX_ITERATIONS if variance > 0 else 0):
        other, spread = 2 * mirror - offset, -0.5 / variance
        lost = (np.exp(spread * (other + 1) ** 2), np.exp(spread * other**2), np.exp(spread * (other - 1) ** 2))
        offset, variance, height = _gaussian(
            outer + height * lost[0], middle + height * lost[1], inner + height * lost[2]
        )
    if not -0.5 < offset < mirror:  # the wall is not two similar, blurred steps
        offset, variance = 0.0, _gaussian(outer, middle, inner)[1]
    return direction * min(max(offset, -_MAX_PUSH), _MAX_PUSH), variance, 2 * (mirror - offset)
