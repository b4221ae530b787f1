"""Measures a winning action at the level of the pyramid that suits it.

A coarse level smooths away texture, teeth and a ragged edge, while a fine one measures better and shows a polygon's
corners. So a rim moves to finer levels for as long as it holds there, and to coarser ones if it is blurred or rough.
"""

import numpy as np

from lastream.detection.ellipse import effective_radius, length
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
from lastream.detection.tones import MAX_MISFIT
from lastream.imaging.pyramid import Level, Pyramid, has_level, level_of
from lastream.kernels.jit import Record, boolean, inline, step

# Indices of the rims that `verify` works on: the one being measured, the best so far, and the outline it began with.
TRIAL, BEST, START = range(3)
REVIEW_FRAMES = 8  # how often to check whether a hint would be measured better at another level

# Lengths are in the pixels of the rim's level.
_CLEAR_RADIUS_PX = 11.0  # a smaller hexagon looks round, so a smaller rim is measured at a finer level first
_MIN_COARSE_RADIUS_PX = 5.0  # a rim is not moved to a coarser level at which it would be smaller
_SHARP_BLUR_PX = 0.95  # a rim with less blur is measured better at a finer level
_SOFT_BLUR_PX = 1.7  # a rim with more blur is measured better at a coarser level
_GREY_SHARE = 0.5  # an edge's chroma slope under this share of its luma slope adds under an eighth to its strength
_WANTED_SIGMA, _CLEAR_CONTRAST = 0.015, 8.0  # a less certain radius with less contrast is measured on more rays
_SETTLED_PX = 0.2  # rays cast from further off the centre smear the profile, so they are cast again
_CLOSE_CALL = 1.2  # evidence this near to zero may depend on where the few rays fell
_GLOW_PX, _GLOW_SHARE = 1.3, 0.26  # a highlight's blur exceeds both: full-resolution pixels, and a share of the radius
_MAX_NOISE = 40.0  # a higher median gradient is not taken for noise


@step
def verify(
    pyramid: Pyramid, rims: np.ndarray, model: Record, probe: Record, is_captured: bool, looks_whole: bool
) -> None:
    """Measure rims[TRIAL], which is given in the pixels of its level. rims[BEST] gets the best measurement.

    A rim that just falls short is tried one level finer, and then at coarser levels. One that `looks_whole` is tried at
    coarser levels however poor it is, as it may be rough. With `is_captured`, the outline is already on its edges.
    """
    rim = rims[TRIAL]
    best = rims[BEST]
    best.evidence = NEVER
    rims[START] = rims[TRIAL]
    while rim.hint == NO_HINT and rim.level > 0 and effective_radius(rim) < _CLEAR_RADIUS_PX and not rim.by_model:
        if not capture(_image_for(pyramid, rim), rim, model, probe):
            return
        rims[START] = rims[TRIAL]
        _move_to_level(rim, rim.level - 1)
    level = first_level = rim.level
    is_polygon = _try_level(pyramid, rims, model, probe, is_captured)
    if not is_polygon and NEAR_MISS < best.evidence <= 0 and level > 0:
        _move_to_level(rim, level - 1)
        is_polygon = _try_level(pyramid, rims, model, probe, boolean(False))
    while not is_polygon and best.evidence <= 0 and (looks_whole or best.evidence > NEAR_MISS):
        level += 1
        rims[TRIAL] = rims[START]
        _move_to_level(rim, level)
        if effective_radius(rim) < _MIN_COARSE_RADIUS_PX or not has_level(pyramid, level):
            break
        is_polygon = _try_level(pyramid, rims, model, probe, boolean(False))
    if is_polygon:
        best.evidence = NEVER
        return
    # A hint or a thin wall that held only at a coarser level may just have been misplaced at first.
    was_misplaced = best.hint != NO_HINT or _is_thin_line(best)
    is_review_frame = best.age % REVIEW_FRAMES == 0 or _needs_review_on_entry(rims[START], best)
    should_try_other_levels = is_review_frame if best.level == first_level else was_misplaced
    if best.evidence > 0 and should_try_other_levels:
        _seek_sharpest(pyramid, rims, model, probe)


@inline
def _needs_review_on_entry(hint: Record, rim: Record) -> bool:
    """Whether a rim has just come wholly into view. A level that was chosen for a cut arc may not suit all of it.

    A small rim needs no such review, as it was tried at the finer levels first.
    """
    has_entered = rim.hint != NO_HINT and hint.visible < 1 and rim.visible == 1
    return has_entered and effective_radius(rim) >= _CLEAR_RADIUS_PX


@inline
def _seek_sharpest(pyramid: Pyramid, rims: np.ndarray, model: Record, probe: Record) -> None:
    """Move rims[BEST] to finer or coarser levels while its blur calls for that, and about as much of it is seen."""
    rim = rims[TRIAL]
    best = rims[BEST]
    level_step = _step_to_better_level(pyramid, best)
    while level_step and level_step == _step_to_better_level(pyramid, best):
        rims[TRIAL] = rims[BEST]
        _move_to_level(rim, rim.level + level_step)
        _measure_at_level(_image_for(pyramid, rim), rim, model, probe, pyramid.noise[rim.level])
        if rim.lobes > POLYGON_LOBES and rim.evidence <= 0 and rim.coverage > 0.5:
            best.evidence = NEVER
        if rim.evidence <= 0 or rim.coverage <= 0.85 * best.coverage:
            return
        rims[BEST] = rims[TRIAL]


@step
def _try_level(pyramid: Pyramid, rims: np.ndarray, model: Record, probe: Record, is_captured: bool) -> bool:
    """Measure rims[TRIAL] at its level, and keep it if it is the best so far. Returns whether it is a polygon."""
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
    """The planes and the noise with which to measure a rim at its level.

    Between its reviews, a hint that hardly shows in colour is measured in luma alone, at a third of the cost. The noise
    is the least of this level's and the finer ones', since parts raise the median gradient of a coarse level.
    """
    image = level_of(pyramid, rim.level)
    chroma_squared = rim.polarity[1] ** 2 + rim.polarity[2] ** 2
    is_colourless = chroma_squared < (_GREY_SHARE * rim.polarity[0]) ** 2
    is_grey = rim.age % REVIEW_FRAMES != 0 and is_colourless and not rim.by_model
    noise = min(image.noise, _MAX_NOISE)
    for finer in range(rim.level):
        noise = min(noise, pyramid.noise[finer])
    return Level(image.planes[: 1 if is_grey else 3], image.gains, noise)


@step
def _measure_at_level(image: Level, rim: Record, model: Record, probe: Record, clutter: float) -> None:
    """Measure and weigh a rim. Repeat if the fit moved it, and with more rays if it is doubtful or noisy.

    `clutter` is the median gradient of the rim's level, against which its contrast is taken.
    """
    max_rays = ray_count(rim.radius)
    rim.rays = MIN_RAYS if _is_precise_hint(rim) else max(MIN_RAYS, min(max_rays // 2, 2 * MIN_RAYS))
    rim.evidence = NEVER
    rim.lobes = 0.0
    for attempt in range(4):
        if not measure(image, rim, model, probe):
            rim.evidence = NEVER
            return
        if attempt < 2 and length(rim.centre - rim.origin) > _SETTLED_PX + 3 * rim.scatter:
            continue
        read_edges(rim, image.planes.shape[0], clutter, probe)
        read_purity(rim, probe)
        if rim.age == 0 or rim.by_model:
            read_lobes(rim, probe)
        if rim.lobes > POLYGON_LOBES and rim.rays < max_rays and attempt < 3:  # on few rays, teeth alias to lobes
            rim.rays = max_rays
            continue
        read_likeness(image, rim, model, probe)
        weigh_alone(rim)
        if rim.evidence < NEAR_MISS:
            return
        polish(rim, probe)
        is_noisy = rim.radius_sigma > _WANTED_SIGMA and rim.contrast < _CLEAR_CONTRAST and rim.evidence > 0
        close_call_limit = _CLOSE_CALL if rim.hint == NO_HINT else 0.0
        is_close_call = -_CLOSE_CALL < rim.evidence < close_call_limit
        if rim.rays >= max_rays or not (is_noisy or is_close_call):
            break
        if rim.hint != NO_HINT:
            max_rays = min(max_rays, 2 * rim.rays)
        rim.rays = max_rays
    read_profile(rim, image.planes.shape[0], probe)
    if _is_glow(rim):
        rim.evidence = NEVER


@inline
def _is_precise_hint(rim: Record) -> bool:
    """Whether the rim is a hint that was whole and precise in the last frame, and so needs few rays."""
    sigma = rim.radius_sigma * np.sqrt(rim.rays / MIN_RAYS)
    return rim.hint != NO_HINT and rim.coverage > WHOLE_COVERAGE and sigma < 0.02


@inline
def _step_to_better_level(pyramid: Pyramid, rim: Record) -> int:
    """Which way the rim would be measured better: -1 for a finer level, 1 for a coarser one, 0 to stay."""
    if (
        rim.blur > _SOFT_BLUR_PX
        and has_level(pyramid, rim.level + 1)
        and effective_radius(rim) > 1.5 * _CLEAR_RADIUS_PX
    ):
        return 1
    if rim.level > 0 and (rim.blur < _SHARP_BLUR_PX or _is_thin_line(rim)):
        return -1
    return 0


@inline
def _is_thin_line(rim: Record) -> bool:
    """Whether the rim was measured as the middle of a line. A finer level may show it to be a wall with two rims."""
    return abs(rim.correction) > 0.7


@inline
def _move_to_level(rim: Record, level: int) -> None:
    rescale(rim, rim.level, level)
    rim.level = level


@inline
def _is_glow(rim: Record) -> bool:
    """Whether the rim is too blurred to be an object's. A highlight or a shadow fades out over much of its radius.

    A rim with the part's tones may be softer, as a ball's shaded side is. One that has only the part's size must be
    sharper.
    """
    share = _GLOW_SHARE
    if rim.misfit < MAX_MISFIT and rim.likeness > 0.5:
        share *= 2
    elif rim.plain_evidence <= 0 < rim.evidence:
        share /= 2
    return rim.blur * (1 << rim.level) > _GLOW_PX and rim.blur > share * rim.radius
