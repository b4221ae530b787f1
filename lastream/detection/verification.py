"""Measures a winning action at the level of the pyramid that suits it.

A coarse level smooths away texture, teeth and a ragged edge, while a fine one measures better and shows a polygon's
corners. So a rim moves to finer levels for as long as it holds there, and to coarser ones if it is blurred or rough.
"""

import numpy as np

from lastream.detection.ellipse import girth, length
from lastream.detection.evidence import (
    NEAR_MISS,
    NEVER,
    POLYGON_LOBES,
    read_edges,
    read_likeness,
    read_lobes,
    weigh_alone,
)
from lastream.detection.fit import capture, measure, polish, ray_count, read_purity
from lastream.detection.profile import read_profile
from lastream.detection.rays import MIN_RAYS
from lastream.detection.rim import NO_HINT, WHOLE_COVERAGE, rescale
from lastream.detection.tones import MOST_MISFIT
from lastream.imaging.pyramid import Level, Pyramid, has_level, level_of
from lastream.kernels.jit import Record, inline, step

TRIAL, BEST, START = range(3)  # the rims that `verify` works on
REVIEW_FRAMES = 8  # how often to check whether a hint would be measured better at another level

# Lengths are in the pixels of the rim's level.
_CLEAR_GIRTH = 11.0  # a smaller hexagon looks round, so a finer level is asked first
_LEAST_GIRTH = 5.0  # a smaller rim is not judged at a coarse level
_SHARP, _BLURRED = 0.95, 1.7  # with less blur a finer level measures better, and with more a coarser one
_GREY_SHARE = 0.5  # of an edge's slope in luma; less in chroma adds under an eighth to its strength
_WANTED_SIGMA, _CLEAR_CONTRAST = 0.015, 8.0  # a less certain radius with less contrast is measured on more rays
_SETTLED_PX = 0.2  # rays cast from further off the centre smear the profile, so they are cast again
_CLOSE_CALL = 1.2  # evidence this near to zero may depend on where the few rays fell
_GLOW_PX, _GLOW_SHARE = 1.3, 0.26  # a highlight's blur exceeds both: full-resolution pixels, and a share of the radius
_MAX_NOISE = 40.0


@step
def verify(
    pyramid: Pyramid, rims: np.ndarray, model: Record, probe: Record, is_captured: bool, looks_whole: bool
) -> None:
    """Measure rims[TRIAL], which is given in the pixels of its level. rims[BEST] gets the best measurement.

    A rim that nearly holds is tried a level finer, and then at coarser ones. So is one that `looks_whole`, which may
    be rough.
    """
    rim, best = rims[TRIAL], rims[BEST]
    best.evidence = NEVER
    rims[START] = rims[TRIAL]
    while rim.hint == NO_HINT and rim.level > 0 and girth(rim) < _CLEAR_GIRTH and not rim.by_model:
        if not capture(_image_for(pyramid, rim), rim, model, probe):
            return
        rims[START] = rims[TRIAL]
        _move_to_level(rim, rim.level - 1)
    level = first_level = rim.level
    is_polygon = _try_level(pyramid, rims, model, probe, is_captured)
    if not is_polygon and NEAR_MISS < best.evidence <= 0 and level > 0:
        _move_to_level(rim, level - 1)
        is_polygon = _try_level(pyramid, rims, model, probe, False)
    while not is_polygon and best.evidence <= 0 and (looks_whole or best.evidence > NEAR_MISS):
        level += 1
        rims[TRIAL] = rims[START]
        _move_to_level(rim, level)
        if girth(rim) < _LEAST_GIRTH or not has_level(pyramid, level):
            break
        is_polygon = _try_level(pyramid, rims, model, probe, False)
    if is_polygon:
        best.evidence = NEVER
        return
    # A hint or a thin wall that held only at a coarser level may just have been misplaced at first.
    was_misplaced = best.hint != NO_HINT or _is_thin_line(best)
    is_due = best.age % REVIEW_FRAMES == 0 if best.level == first_level else was_misplaced
    if best.evidence > 0 and is_due:
        _seek_sharpest(pyramid, rims, model, probe)


@inline
def _seek_sharpest(pyramid: Pyramid, rims: np.ndarray, model: Record, probe: Record) -> None:
    """Go on from level to level for as long as the rim is seen about as well there, and measured better."""
    rim, best = rims[TRIAL], rims[BEST]
    way = _better_level(pyramid, best)
    while way and way == _better_level(pyramid, best):
        rims[TRIAL] = rims[BEST]
        _move_to_level(rim, rim.level + way)
        _measure_at_level(_image_for(pyramid, rim), rim, model, probe, pyramid.noise[rim.level])
        if rim.lobes > POLYGON_LOBES and rim.evidence <= 0 and rim.coverage > 0.5:
            best.evidence = NEVER
        if rim.evidence <= 0 or rim.coverage <= 0.85 * best.coverage:
            return
        rims[BEST] = rims[TRIAL]


@step
def _try_level(pyramid: Pyramid, rims: np.ndarray, model: Record, probe: Record, is_captured: bool) -> bool:
    """Measure rims[TRIAL] at its level, and keep it if it is the best so far. Gives whether it is a polygon."""
    rim = rims[TRIAL]
    image = _image_for(pyramid, rim)
    if not (is_captured or capture(image, rim, model, probe)):
        return False
    _measure_at_level(image, rim, model, probe, pyramid.noise[rim.level])
    if rim.evidence > rims[BEST].evidence:
        rims[BEST] = rims[TRIAL]
    return rim.lobes > POLYGON_LOBES and rims[BEST].evidence <= 0


@inline
def _image_for(pyramid: Pyramid, rim: Record) -> Level:
    """Between its reviews, a hint that hardly shows in colour is measured in luma alone, at a third of the cost.

    Its noise is the least of this level and the finer ones: at a coarse level, the median gradient is of the parts.
    """
    image, chroma = level_of(pyramid, rim.level), rim.polarity[1] ** 2 + rim.polarity[2] ** 2
    is_grey = rim.age % REVIEW_FRAMES != 0 and chroma < (_GREY_SHARE * rim.polarity[0]) ** 2 and not rim.by_model
    noise = min(image.noise, _MAX_NOISE)
    for finer in range(rim.level):
        noise = min(noise, pyramid.noise[finer])
    return Level(image.planes[: 1 if is_grey else 3], image.gains, noise)


@step
def _measure_at_level(image: Level, rim: Record, model: Record, probe: Record, clutter: float) -> None:
    """Measure and weigh a rim. Repeat if the fit moved it, and with more rays if it is doubtful or noisy."""
    most = ray_count(rim.radius)
    rim.rays = MIN_RAYS if _is_precise_hint(rim) else max(MIN_RAYS, min(most // 2, 2 * MIN_RAYS))
    rim.evidence, rim.lobes = NEVER, 0.0
    for tries in range(4):
        if not measure(image, rim, model, probe):
            rim.evidence = NEVER
            return
        if tries < 2 and length(rim.centre - rim.origin) > _SETTLED_PX + 3 * rim.scatter:
            continue
        read_edges(rim, image.planes.shape[0], clutter, probe)
        read_purity(rim, probe)
        if rim.age == 0 or rim.by_model:
            read_lobes(rim, probe)
        if rim.lobes > POLYGON_LOBES and rim.rays < most and tries < 3:  # on few rays, teeth alias to lobes
            rim.rays = most
            continue
        read_likeness(image, rim, model, probe)
        weigh_alone(rim)
        if rim.evidence < NEAR_MISS:
            return
        polish(rim, probe)
        is_noisy = rim.radius_sigma > _WANTED_SIGMA and rim.contrast < _CLEAR_CONTRAST and rim.evidence > 0
        is_close = -_CLOSE_CALL < rim.evidence < (_CLOSE_CALL if rim.hint == NO_HINT else 0.0)
        if rim.rays >= most or not (is_noisy or is_close):
            break
        most = rim.rays = most if rim.hint == NO_HINT else min(most, 2 * rim.rays)
    read_profile(rim, image.planes.shape[0], probe)
    if _is_glow(rim):
        rim.evidence = NEVER


@inline
def _is_precise_hint(rim: Record) -> bool:
    """A hint that was complete and precise a frame ago needs few rays."""
    sigma = rim.radius_sigma * np.sqrt(rim.rays / MIN_RAYS)
    return rim.hint != NO_HINT and rim.coverage > WHOLE_COVERAGE and sigma < 0.02


@inline
def _better_level(pyramid: Pyramid, rim: Record) -> int:
    """-1 for a finer level, 1 for a coarser one, 0 to stay."""
    if rim.blur > _BLURRED and has_level(pyramid, rim.level + 1) and girth(rim) > 1.5 * _CLEAR_GIRTH:
        return 1
    return -1 if rim.level > 0 and (rim.blur < _SHARP or _is_thin_line(rim)) else 0


@inline
def _is_thin_line(rim: Record) -> bool:
    """A finer level may show it to be a wall with two rims."""
    return abs(rim.correction) > 0.7


@inline
def _move_to_level(rim: Record, level: int) -> None:
    rescale(rim, rim.level, level)
    rim.level = level


@inline
def _is_glow(rim: Record) -> bool:
    """A highlight or a shadow fades out over much of its radius, and has no rim to measure.

    A rim with the part's tones may be softer, as a ball's shaded side is. One that only has its size must be sharper.
    """
    share = _GLOW_SHARE
    if rim.misfit < MOST_MISFIT and rim.likeness > 0.5:
        share *= 2
    elif rim.plain_evidence <= 0 < rim.evidence:
        share /= 2
    return rim.blur * (1 << rim.level) > _GLOW_PX and rim.blur > share * rim.radius
