"""What happens to a winning action: it is measured and judged at the level of the pyramid that suits it."""

import numpy as np

from lastream.detection.actions import NO_HINT
from lastream.detection.continuity import trace_arcs
from lastream.detection.polish import polish
from lastream.detection.profile import read_profile
from lastream.detection.refinement import Probe, capture, measure, ray_count
from lastream.detection.rim import rescale
from lastream.detection.validation import weigh_evidence
from lastream.imaging.pyramid import Pyramid
from lastream.imaging.rays import MIN_RAYS
from lastream.jit import Record, inline, step

_MIN_JUDGED_RADIUS = 11.0  # in a coarse level's pixels; a smaller hexagon looks round there
_SHARP, _BLURRED = 0.95, 1.7  # blur in a level's pixels: under the first a finer level tells more, over the second less
_WANTED_SIGMA = 0.012  # pixels; while the radius is less certain, more rays are worth their time
_DOUBT = 0.08  # evidence this near to zero may be down to where the few rays fell
TRIAL, BEST = 0, 1


@step
def inquire(pyramid: Pyramid, rims: np.ndarray, probe: Probe) -> bool:
    """Examine rims[TRIAL], given in the pixels of its level. If it is a circle, rims[BEST] is its measurement.

    A coarse level sees through texture and small flaws, a fine one measures better. So the rim goes to finer
    levels for as long as it holds up there, and to coarser ones if it is blurred.
    """
    rim, is_circle, way = rims[TRIAL], False, 0
    while True:
        may_judge = rim.level == 0 or rim.radius >= _MIN_JUDGED_RADIUS or way > 0 or rim.hint != NO_HINT
        if not capture(pyramid, rim, _capture_rays(rim), probe):
            return is_circle
        if may_judge:
            holds = _examine(pyramid, rim, probe) and (not is_circle or rim.coverage > 0.85 * rims[BEST].coverage)
            if holds:
                rims[BEST] = rim
                is_circle = True
            next_way = _better_level(pyramid, rim, holds)
            if next_way in (0, -way):
                return is_circle
            way = next_way
        _move(rim, rim.level + (way if may_judge else -1))


@inline
def _capture_rays(rim: Record) -> int:
    return MIN_RAYS if rim.hint != NO_HINT and rim.coverage > 0.9 else 2 * MIN_RAYS


@step
def _examine(pyramid: Pyramid, rim: Record, probe: Probe) -> bool:
    """Measure and judge a rim at its level. A noisy one is measured again with a ray for each pixel."""
    most = ray_count(rim.radius, 1.0)
    rim.rays = max(2 * MIN_RAYS, min(most // 2, 4 * MIN_RAYS))
    while measure(pyramid, rim, probe):
        trace_arcs(rim, pyramid.noise[rim.level], probe)
        rim.evidence = weigh_evidence(rim)
        if rim.evidence < -_DOUBT:
            return False
        polish(rim, probe)
        if rim.rays >= most or (rim.radius_sigma < _WANTED_SIGMA and rim.evidence > _DOUBT):
            read_profile(rim, pyramid.levels[0].shape[0], probe)
            return rim.evidence > 0
        rim.rays = most
    return False


@inline
def _better_level(pyramid: Pyramid, rim: Record, holds: bool) -> int:
    """-1 for a finer level, 1 for a coarser one, 0 to stay."""
    has_coarser = rim.level + 1 < len(pyramid.levels) and pyramid.levels[rim.level + 1].size > 0
    if holds and rim.blur > _BLURRED and has_coarser and rim.radius > 1.5 * _MIN_JUDGED_RADIUS:
        return 1
    return -1 if holds and rim.level > 0 and rim.blur < _SHARP else 0


@inline
def _move(rim: Record, level: int) -> None:
    rescale(rim, rim.level, level)
    rim.level = level
