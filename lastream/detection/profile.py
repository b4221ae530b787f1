"""A rim's edge profile: the mean slope across its edge. It shows the blur, and whether the rim bounds a thin wall."""

import numpy as np

from lastream.detection.fit import dot
from lastream.detection.rays import FILTER_VARIANCE, SLOPES
from lastream.kernels.jit import Record, inline, step

_MIDDLE = SLOPES // 2
_MAX_STROKE_PX = 3.2  # between the two slopes of a thin line; blur keeps them 2.6 px apart however thin it is
_STROKE_BALANCE = 0.6  # the weaker side of a line or a wall has at least this share of the stronger side's slope
_MIN_WALL_BLURS = 1.98  # a wall's two edges can be told apart if it is this many times as wide as their blur
_UNMIX_ITERATIONS = 15
_MAX_WALL_SHIFT_PX = 0.6  # the largest correction for the effect of a wall's other side


@step
def read_profile(rim: Record, planes: int, probe: Record) -> None:
    """Set the rim's blur, wall and correction from the mean slope across its edge.

    The profile shows whether the rim is a plain edge, a thin line, or one side of a thin wall.
    """
    profile = probe.profile
    _sum_profile(rim, planes, probe)
    other_side_px = _opposite_slope(profile)
    variance = _fit_gaussian(profile[_MIDDLE - 1], profile[_MIDDLE], profile[_MIDDLE + 1])[1]
    offset = 0.0  # a plain edge is already where the fit put it
    rim.wall = 0.0
    if other_side_px != 0:
        shift, variance, width = _unmix_wall(profile, 1 if other_side_px > 0 else -1)
        if width < _MIN_WALL_BLURS * np.sqrt(variance) or abs(other_side_px) < _MAX_STROKE_PX:
            offset = other_side_px / 2  # a thin line: report its middle
        else:
            offset = shift
            rim.wall = other_side_px
    rim.blur = np.sqrt(max(variance - FILTER_VARIANCE, 0.1))
    rim.correction = offset + rim.blur**2 / (2 * rim.radius)  # blur along a curved edge draws it towards its centre


@step
def _sum_profile(rim: Record, planes: int, probe: Record) -> None:
    """Fill `probe.profile` with the weighted sum of the rays' slopes, signed so that the rim's own edge is positive."""
    rays = rim.rays
    profile = probe.profile
    weight = probe.equations.weight
    for k in range(SLOPES):
        profile[k] = 0
        for plane in range(planes):
            profile[k] += dot(weight, probe.rays.slopes[plane], k * rays, rays) * rim.polarity[plane]


@inline
def _fit_gaussian(before: float, centre: float, after: float) -> tuple[float, float, float]:
    """Return the offset, variance and height of the Gaussian through three samples that are a pixel apart."""
    if min(before, centre, after) <= 0:
        return 0.0, 0.0, centre
    variance = 1 / max(np.log(centre * centre / (before * after)), 0.05)
    offset = 0.5 * variance * np.log(after / before)
    return offset, variance, centre * np.exp(0.5 * offset * offset / variance)


@inline
def _opposite_slope(profile: np.ndarray) -> float:
    """Return the signed distance to the other side of a line or a thin wall, or 0 for a plain edge."""
    for direction in (-1, 1):
        for k in range(2, _MIDDLE + 1):
            near = profile[_MIDDLE + direction * (k - 1)]
            trough = profile[_MIDDLE + direction * k]
            far = profile[_MIDDLE + direction * (k + 1)] if k < _MIDDLE else near
            if trough < near and trough <= far and -trough > _STROKE_BALANCE * profile[_MIDDLE] > 0:
                return direction * (k + 0.5 * (near - far) / (near + far - 2 * trough))
    return 0.0


@step
def _unmix_wall(profile: np.ndarray, direction: int) -> tuple[float, float, float]:
    """Separate an edge from the other side of its thin wall. Return its offset and variance, and the wall's width.

    The two slopes have opposite signs and partly cancel, which seems to push the edges apart. The other side is taken
    to be this edge mirrored about the point where the slope changes sign. Adding it back to the three samples at this
    edge's peak gives a better fit of this edge, which gives a better mirror image, and so on.
    """
    k = 1
    while profile[_MIDDLE + direction * k] > 0:
        k += 1
    last_positive = profile[_MIDDLE + direction * (k - 1)]
    first_negative = profile[_MIDDLE + direction * k]
    zero_crossing = k - 1 + last_positive / (last_positive - first_negative)
    outer, middle, inner = profile[_MIDDLE - direction], profile[_MIDDLE], profile[_MIDDLE + direction]
    offset, variance, height = _fit_gaussian(outer, middle, inner)
    iterations = _UNMIX_ITERATIONS if variance > 0 else 0
    for _ in range(iterations):
        other_side = 2 * zero_crossing - offset
        falloff = -0.5 / variance
        lost_outer = height * np.exp(falloff * (other_side + 1) ** 2)
        lost_middle = height * np.exp(falloff * other_side**2)
        lost_inner = height * np.exp(falloff * (other_side - 1) ** 2)
        offset, variance, height = _fit_gaussian(outer + lost_outer, middle + lost_middle, inner + lost_inner)
    if not -0.5 < offset < zero_crossing:  # the wall is not two similar, blurred steps
        offset = 0.0
        variance = _fit_gaussian(outer, middle, inner)[1]
    shift = direction * min(max(offset, -_MAX_WALL_SHIFT_PX), _MAX_WALL_SHIFT_PX)
    return shift, variance, 2 * (zero_crossing - offset)
