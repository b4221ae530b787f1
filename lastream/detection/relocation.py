"""Looks round a hint that has failed, since a part that rolls, bounces or starts to move strays from its prediction.

This costs about as much as one verification, where a scan of the same place may cost twenty.
"""

import numpy as np

from lastream.imaging.pyramid import GAIN_UNIT, Pyramid, has_level, sobel, to_level
from lastream.jit import Record, inline, step

_POINTS = 16
_COS, _SIN = np.cos(2 * np.pi * np.arange(_POINTS) / _POINTS), np.sin(2 * np.pi * np.arange(_POINTS) / _POINTS)
_LEAST_RADIUS = 6.0  # the search runs at the coarsest level at which the rim is this large
_REACH = 0.8  # of the radius; a neighbour's centre lies at least two radii away
_PITCH_PX = 1.5  # between the places tried, which is about half the width of an edge
_MIN_MATCH, _SURE_MATCH = 0.4, 0.7


@step
def relocate(pyramid: Pyramid, hint: Record, action: Record) -> bool:
    """Move a hint's action to the place nearby that best matches its rim. False if none matches well."""
    level = 0
    while hint.radius >= _LEAST_RADIUS * (2 << level) and has_level(pyramid, level + 1):
        level += 1
    planes, plane = pyramid.levels[level], 0
    for other in range(1, planes.shape[0]):
        plane = other if abs(hint.polarity[other]) > abs(hint.polarity[plane]) else plane
    x, y, radius = to_level(hint.x, level), to_level(hint.y, level), hint.radius / (1 << level)
    if not (0 <= x < planes.shape[2] and 0 <= y < planes.shape[1]) or hint.polarity[plane] == 0:
        return False
    per_slope = pyramid.gains[level, plane] / GAIN_UNIT / hint.polarity[plane]
    steps = int(_REACH * min(radius, 2 * _LEAST_RADIUS) / _PITCH_PX + 0.5)
    best, best_dx, best_dy = _MIN_MATCH, 0.0, 0.0
    for row in range(-steps, steps + 1):
        for column in range(-steps, steps + 1):
            if row * row + column * column <= steps * (steps + 1):
                dx, dy = column * _PITCH_PX, row * _PITCH_PX
                match = _match(planes[plane], x + dx, y + dy, radius, per_slope)
                if match > best:
                    best, best_dx, best_dy = match, dx, dy
    action.x += best_dx * (1 << level) / (1 << action.level)
    action.y += best_dy * (1 << level) / (1 << action.level)
    action.is_seen = best > _SURE_MATCH
    return best > _MIN_MATCH


@inline
def _match(plane: np.ndarray, x: float, y: float, radius: float, per_slope: float) -> float:
    """The mean outward slope round a circle, as a share of the hint's. No point counts for more than 1."""
    height, width = plane.shape
    total = 0.0
    for i in range(_POINTS):
        column, row = int(x + radius * _COS[i] + 0.5), int(y + radius * _SIN[i] + 0.5)
        if 1 <= column < width - 1 and 1 <= row < height - 1:
            gx, gy = sobel(plane[row - 1], plane[row], plane[row + 1], column - 1)
            along, across = per_slope * (gy * _COS[i] - gx * _SIN[i]), per_slope * (gx * _COS[i] + gy * _SIN[i])
            total += min(max(across - abs(along), 0.0), 1.0)
    return total / _POINTS
