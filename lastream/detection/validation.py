"""Is a measured rim a circle?

Chance arcs in texture and the near misses of other shapes are short and ragged. So the share of the rim that must
be seen falls as the circle grows and as its edges line up better with it.
"""

import numpy as np

from lastream.detection.actions import NO_HINT
from lastream.detection.rim import ovality
from lastream.jit import Record, step

MAX_OVALITY = 0.135  # axes of 1 to 0.76
MIN_COVERAGE = 0.25
_BASE = 0.70
_PER_LOG_RADIUS = 0.085
_PER_LEAN = 1.3
_PER_ASTRAY = 0.2
_UNSEEN_EXCUSED = 0.65  # of the arcs beyond the image's border
_HINT_CREDIT = 0.08  # a circle that was there a frame ago needs less, or it would flicker at the limit


@step
def weigh_evidence(rim: Record) -> float:
    """The share of the rim that was seen beyond what is needed. Positive for a circle."""
    if ovality(rim) > MAX_OVALITY or rim.coverage < MIN_COVERAGE:
        return -1.0
    needed = _BASE - _PER_LOG_RADIUS * np.log(rim.radius) + _PER_LEAN * rim.lean + _PER_ASTRAY * rim.astray
    if rim.hint != NO_HINT:
        needed -= _HINT_CREDIT
    return rim.coverage / (1 - _UNSEEN_EXCUSED * (1 - rim.visible)) - needed
