"""What the mean slope across a rim says: its blur, and whether it is a stroke."""

import numpy as np

from lastream.imaging.rays import FILTER_VARIANCE, SLOPES
from lastream.jit import Record, inline, step

_MIDDLE = SLOPES // 2
_MAX_STROKE = 3.3  # pixels between the two slopes of a line; blur keeps them 2.6 apart however thin it is
_STROKE_BALANCE = 0.6  # its weaker side has at least this share of the stronger one's slope


@step
def read_profile(rim: Record, planes: int, probe: Record) -> None:
    """Set the rim's blur and correction from the rays that its fit rests on."""
    profile = probe.profile
    _mean_profile(rim, planes, probe)
    variance = _spread(profile)
    rim.blur = np.sqrt(max(variance - FILTER_VARIANCE, 0.1))
    # Blur along the rim draws a curved edge towards its centre.
    rim.correction = rim.blur**2 / (2 * rim.radius) + _stroke_width(profile) / 2


@step
def _mean_profile(rim: Record, planes: int, probe: Record) -> None:
    """The slope in the rim's own polarity, summed over its rays."""
    n, profile, weight = rim.rays, probe.profile, probe.fit.weight
    for k in range(SLOPES):
        profile[k] = 0
        for c in range(planes):
            slopes, total = probe.rays.slopes[c, k * n :], np.float32(0)
            for i in range(n):
                total += slopes[i] * weight[i]
            profile[k] += total * rim.polarity[c]


@inline
def _spread(profile: np.ndarray) -> float:
    """The variance of the Gaussian through the peak and its neighbours."""
    inner, centre, outer = profile[_MIDDLE - 1], profile[_MIDDLE], profile[_MIDDLE + 1]
    if min(inner, centre, outer) <= 0:
        return 0.0
    return 1 / max(np.log(centre * centre / (inner * outer)), 0.05)


@inline
def _stroke_width(profile: np.ndarray) -> float:
    """The signed distance to the other side of a thin line, or 0 for a plain edge."""
    for way in (-1, 1):
        for k in range(2, _MIDDLE):
            near, trough, far = (
                profile[_MIDDLE + way * (k - 1)],
                profile[_MIDDLE + way * k],
                profile[_MIDDLE + way * (k + 1)],
            )
            if trough < near and trough <= far and -trough > _STROKE_BALANCE * profile[_MIDDLE] > 0:
                width = k + 0.5 * (near - far) / (near + far - 2 * trough)
                if width < _MAX_STROKE:
                    return way * width
    return 0.0
