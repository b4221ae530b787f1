"""The mean slope across a rim's edge, which shows its blur and whether it is one side of a thin wall."""

import numpy as np

from lastream.detection.fit import dot
from lastream.detection.rays import FILTER_VARIANCE, SLOPES
from lastream.kernels.jit import Record, inline, step

_MIDDLE = SLOPES // 2
_MAX_STROKE = 3.2  # pixels between the two slopes of a line; blur keeps them 2.6 apart however thin it is
_STROKE_BALANCE = 0.6  # its weaker side has at least this share of the stronger one's slope
_RESOLVED = 1.98  # a wall has two edges if it is this many times as wide as their blur
_UNMIX_ITERATIONS = 15
_MAX_PUSH = 0.6  # pixels; the limit of the correction for a wall's other side


@step
def read_profile(rim: Record, planes: int, probe: Record) -> None:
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
    n, profile, weight = rim.rays, probe.profile, probe.equations.weight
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
