"""Reduces the foreground mask to what no round object, and no part's shadow, explains."""

import numpy as np

from lastream.imaging.planes import RUN, load_run
from lastream.kernels.jit import inline, int16, kernel, uint8, uint64
from lastream.kernels.simd import bits, first_bit, ramp
from lastream.scene.segmentation.background import Difference
from lastream.scene.segmentation.grid import area_of, columns_of, distance_outside, fill_area, peak_round, rows_of
from lastream.scene.segmentation.rims import RimCriteria, RoundAreas

SHADOW_RADII = 1.6  # how far from a part's centre its shadow may reach


@kernel
def clear_foreground(
    mask: np.ndarray, planes: Difference, criteria: RimCriteria, areas: RoundAreas, margin: float
) -> tuple[int, int, int, int]:
    """Clear the discs, the parts' shadows and the gaps between objects from a mask.

    Returns the left, top, right and bottom of the cells that remain. If there are none, the right is 0.
    """
    for n in range(len(areas.discs)):
        fill_area(mask, area_of(areas.discs[n], 1.0, margin), uint8(0))
    for n in range(len(areas.parts)):
        _clear_shadow(mask, planes, criteria, areas.parts[n], margin)
    rows, columns = mask.shape
    left, top, right, bottom = columns, rows, 0, 0
    row = 0
    for start in range(0, mask.size, RUN):
        cells = bits((load_run(mask, start) > 0) & (ramp(int16, RUN) < min(mask.size - start, RUN)))
        while cells:
            at = start + first_bit(cells)
            cells &= cells - uint64(1)
            while at >= (row + 1) * columns:
                row += 1
            column = at - row * columns
            if 0 < row < rows - 1 and 0 < column < columns - 1 and _is_valley(planes.contrast, row, column):
                mask[row, column] = 0
            else:
                left, right = min(left, column), max(right, column + 1)
                top, bottom = min(top, row), row + 1
    return left, top, right, bottom


@inline
def _is_valley(contrast: np.ndarray, row: int, column: int) -> bool:
    """Return whether a 3x3 closing would more than double a cell's contrast, as between objects that nearly touch."""
    doubled = 2 * contrast[row, column]
    if doubled >= 255:
        return False
    for n in range(9):
        square = (n + 4) % 9  # the middle one first, as it usually decides
        if peak_round(contrast, row + square // 3 - 1, column + square % 3 - 1) <= doubled:
            return False
    return True


@inline
def _clear_shadow(
    mask: np.ndarray, planes: Difference, criteria: RimCriteria, circle: np.ndarray, margin: float
) -> None:
    """Clear the cells near a part that are as dark as a shadow, all the way in to its rim.

    A shadow touches its part. Something with empty belt between it and the part is an object of its own.
    """
    area = area_of(circle, SHADOW_RADII, margin)
    top, bottom = rows_of(area, mask.shape[0])
    for row in range(top, bottom):
        left, right = columns_of(area, row, mask.shape[1])
        for start in range(left, right, RUN):
            at = row * mask.shape[1] + start
            darker = load_run(planes.darker, at)
            is_shade = (darker > criteria.threshold) & (darker <= criteria.deepest_shadow) & (load_run(mask, at) > 0)
            cells = bits(is_shade & (ramp(int16, RUN) < min(right - start, RUN)))
            while cells:
                column = start + first_bit(cells)
                cells &= cells - uint64(1)
                if _is_dark_up_to_rim(planes, column, row, circle, margin, criteria.threshold / 2):
                    mask[row, column] = 0


@inline
def _is_dark_up_to_rim(planes: Difference, x: int, y: int, circle: np.ndarray, margin: float, least: float) -> bool:
    """Walk from a cell towards the circle's centre, and return whether all is darker than `least` up to the rim.

    The belt's erased marks do not interrupt a shadow.
    """
    rows, columns = planes.darker.shape
    to_x, to_y = circle[0] - x, circle[1] - y
    distance = np.sqrt(to_x * to_x + to_y * to_y)
    for steps in range(1, int(distance_outside(circle, x, y) - margin) + 1):
        row, column = int(y + to_y * (steps / distance) + 0.5), int(x + to_x * (steps / distance) + 0.5)
        is_light = 0 <= row < rows and 0 <= column < columns and planes.darker[row, column] <= least
        if is_light and not (planes.erased.size and planes.erased[row, column]):
            return False
    return True
