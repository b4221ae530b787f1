"""Searches near a hint whose rim was not found, as a part that rolls, bounces or starts to move leaves its prediction.

This costs about as much as verifying one circle, where a scan of the same place may cost as much as twenty.
"""

import numpy as np

from lastream.detection.ellipse import all_around, effective_radius, normals, spokes
from lastream.imaging.pyramid import GAIN_UNIT, Pyramid, has_level, sobel, to_level
from lastream.kernels.jit import Record, float32, inline, int32, step
from lastream.kernels.simd import LANES, Vector, convert, total, where

_MIN_RADIUS_PX = 6.0  # the search runs at the coarsest pyramid level at which the rim is this large
_REACH_RADII = 0.8  # how far from the hint to search; a neighbour's centre lies at least two radii away
_PITCH_PX = 1.5  # between the positions tried, which is about half the width of an edge
_MIN_MATCH = 0.4  # a position that matches better is worth verifying
_SURE_MATCH = 0.7  # above this the rim counts as seen, whether or not it is reported


@step
def relocate(pyramid: Pyramid, hint: Record, action: Record) -> bool:
    """Move a hint's action to the nearby position that best matches its rim. Return False if none matches well."""
    level = 0
    while effective_radius(hint) >= _MIN_RADIUS_PX * (2 << level) and has_level(pyramid, level + 1):
        level += 1
    planes = pyramid.levels[level]
    plane = 0  # the one in which the rim's edge is strongest
    for other in range(1, planes.shape[0]):
        if abs(hint.polarity[other]) > abs(hint.polarity[plane]):
            plane = other
    x, y = to_level(hint.centre.real, level), to_level(hint.centre.imag, level)
    if not (0 <= x < planes.shape[2] and 0 <= y < planes.shape[1]) or hint.polarity[plane] == 0:
        return False

    radius = effective_radius(hint) / (1 << level)
    steps = int(_REACH_RADII * min(radius, 2 * _MIN_RADIUS_PX) / _PITCH_PX + 0.5)
    rim_x, rim_y = spokes(hint, *all_around(), 1 / (1 << level))
    nx, ny = normals(hint, *all_around())
    scale = pyramid.gains[level, plane] / GAIN_UNIT / hint.polarity[plane]  # makes the hint's own slope 1
    best = _MIN_MATCH
    best_dx = best_dy = 0.0
    for row in range(-steps, steps + 1):
        for column in range(-steps, steps + 1):
            if row * row + column * column <= steps * (steps + 1):
                dx, dy = column * _PITCH_PX, row * _PITCH_PX
                match = _match(planes, plane, x + dx + rim_x, y + dy + rim_y, scale * nx, scale * ny)
                if match > best:
                    best = match
                    best_dx, best_dy = dx, dy
    action.centre += complex(best_dx, best_dy) * ((1 << level) / (1 << action.level))
    action.is_seen = best > _SURE_MATCH
    return best > _MIN_MATCH


@inline
def _match(planes: np.ndarray, plane: int, x: Vector, y: Vector, nx: Vector, ny: Vector) -> float:
    """Score points on a rim from 0 to 1, by the mean of their slope along the normal less their slope across it.

    The normals are scaled so that the hint's slope is 1. No point scores more, and one outside the image scores 0.
    """
    _, height, width = planes.shape
    columns, rows = convert(x + 0.5, int32), convert(y + 0.5, int32)
    column, row = min(max(columns, 1), width - 2), min(max(rows, 1), height - 2)
    gradient = sobel(planes, (plane * height + row) * width + column)
    gx, gy = convert(gradient[0], float32), convert(gradient[1], float32)
    outward = min(max(gx * nx + gy * ny - abs(gy * nx - gx * ny), 0), 1)
    return total(where((column == columns) & (row == rows), outward, 0)) / LANES
