"""Looks round a hint that has failed, since a part that rolls, bounces or starts to move strays from its prediction.

This costs about as much as one verification, where a scan of the same place may cost twenty.
"""

import numpy as np

from lastream.detection.ellipse import all_around, girth, normals, spokes
from lastream.imaging.pyramid import GAIN_UNIT, Pyramid, has_level, sobel, to_level
from lastream.kernels.jit import Record, float32, inline, int32, step
from lastream.kernels.simd import LANES, Vector, convert, total, where

_LEAST_RADIUS = 6.0  # the search runs at the coarsest level at which the rim is this large
_REACH = 0.8  # of the radius; a neighbour's centre lies at least two radii away
_PITCH_PX = 1.5  # between the places tried, which is about half the width of an edge
_MIN_MATCH, _SURE_MATCH = 0.4, 0.7


@step
def relocate(pyramid: Pyramid, hint: Record, action: Record) -> bool:
    """Move a hint's action to the place nearby that best matches its rim. False if none matches well."""
    level = 0
    while girth(hint) >= _LEAST_RADIUS * (2 << level) and has_level(pyramid, level + 1):
        level += 1
    planes, plane = pyramid.levels[level], 0
    for other in range(1, planes.shape[0]):
        plane = other if abs(hint.polarity[other]) > abs(hint.polarity[plane]) else plane
    x, y, radius = to_level(hint.centre.real, level), to_level(hint.centre.imag, level), girth(hint) / (1 << level)
    if not (0 <= x < planes.shape[2] and 0 <= y < planes.shape[1]) or hint.polarity[plane] == 0:
        return False
    per_slope = pyramid.gains[level, plane] / GAIN_UNIT / hint.polarity[plane]
    steps = int(_REACH * min(radius, 2 * _LEAST_RADIUS) / _PITCH_PX + 0.5)
    (across, down), (nx, ny) = spokes(hint, *all_around(), 1 / (1 << level)), normals(hint, *all_around())
    best, best_dx, best_dy = _MIN_MATCH, 0.0, 0.0
    for row in range(-steps, steps + 1):
        for column in range(-steps, steps + 1):
            if row * row + column * column <= steps * (steps + 1):
                dx, dy = column * _PITCH_PX, row * _PITCH_PX
                match = _match(planes, plane, x + dx + across, y + dy + down, per_slope * nx, per_slope * ny)
                if match > best:
                    best, best_dx, best_dy = match, dx, dy
    action.centre += complex(best_dx, best_dy) * ((1 << level) / (1 << action.level))
    action.is_seen = best > _SURE_MATCH
    return best > _MIN_MATCH


@inline
def _match(planes: np.ndarray, plane: int, x: Vector, y: Vector, nx: Vector, ny: Vector) -> float:
    """The mean slope along normals that are scaled so that the hint's is 1. No point counts for more than that."""
    _, height, width = planes.shape
    columns, rows = convert(x + 0.5, int32), convert(y + 0.5, int32)
    column, row = min(max(columns, 1), width - 2), min(max(rows, 1), height - 2)
    gradient = sobel(planes, (plane * height + row) * width + column)
    gx, gy = convert(gradient[0], float32), convert(gradient[1], float32)
    outward = min(max(gx * nx + gy * ny - abs(gy * nx - gx * ny), 0), 1)
    return total(where((column == columns) & (row == rows), outward, 0)) / LANES
