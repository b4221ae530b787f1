"""What happens to a winning action: it is measured and judged at the level of the pyramid that suits it."""

import numpy as np

from lastream.detection.actions import NO_HINT
from lastream.detection.continuity import trace_arcs
from lastream.detection.impostors import is_part_of_ellipse, is_polygon
from lastream.detection.polish import polish
from lastream.detection.profile import read_profile
from lastream.detection.refinement import capture, measure, ray_count
from lastream.detection.rim import rescale
from lastream.detection.validation import is_glow, weigh_evidence
from lastream.imaging.pyramid import Level, Pyramid, level_of
from lastream.jit import Record, glue, inline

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


@glue
def inquire(pyramid: Pyramid, rims: np.ndarray, probe: Record) -> bool:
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
