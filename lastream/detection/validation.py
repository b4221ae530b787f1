"""Is a measured rim a circle?

Chance arcs in texture and the near misses of other shapes are short and ragged. So the share of the rim that must
be seen falls as the circle grows and as its edges line up better with it.
"""

import numpy as np

from lastream.detection.actions import NO_HINT
from lastream.detection.rim import ovality
from lastream.jit import Record, inline, step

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
