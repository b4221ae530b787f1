"""The cells that stand out from the background, less the round objects and their shadows."""

import numpy as np

from lastream.detection.ellipse import length
from lastream.imaging.planes import RUN, load_run
from lastream.kernels.jit import inline, int16, kernel, uint8, uint64
from lastream.kernels.simd import bits, first_bit, ramp
from lastream.scene.segmentation.background import Difference
from lastream.scene.segmentation.grid import area_of, columns_of, fill_area, range_round, rows_of
from lastream.scene.segmentation.rims import Levels

SHADOW_RADII = 1.6


@kernel
def clear_foreground(
    mask: np.ndarray, planes: Difference, levels: Levels, discs: np.ndarray, parts: np.ndarray, margin: float
) -> bool:
    """Take the discs, the parts' shadows and the gaps between objects out of a mask. Gives whether anything is left."""
    for n in range(len(discs)):
        fill_area(mask, area_of(discs[n], 1.0, margin), uint8(0))
    for n in range(len(parts)):
        _clear_shadow(mask, planes, levels, parts[n], margin)
    (rows, columns), is_left = mask.shape, False
    for start in range(0, mask.size, RUN):
        cells = bits((load_run(mask, start) > 0) & (ramp(int16, RUN) < min(mask.size - start, RUN)))
        while cells:
            (row, column), cells = divmod(start + first_bit(cells), columns), cells & cells - uint64(1)
            if 0 < row < rows - 1 and 0 < column < columns - 1 and _is_valley(planes.contrast, row, column):
                mask[row, column] = 0
            else:
                is_left = True
    return is_left


@inline
def _is_valley(contrast: np.ndarray, row: int, column: int) -> bool:
    """Whether a closing would more than double it, as in the gap between objects that nearly touch."""
    bank = 2 * contrast[row, column]
    for down in (0, -1, 1):
        for across in (0, -1, 1):
            if bank >= 255 or range_round(contrast, row + down, column + across, 1)[1] <= bank:
                return False
    return True


@inline
def _clear_shadow(mask: np.ndarray, planes: Difference, levels: Levels, circle: np.ndarray, margin: float) -> None:
    """Clear the cells near a part that are as dark as a shadow, all the way in to its rim.

    A shadow hangs on its part. Something with empty belt between it and the part is an object of its own.
    """
    area, radius, oval = area_of(circle, SHADOW_RADII, margin), circle[2], complex(circle[3], circle[4])
    top, bottom = rows_of(area, mask.shape[0])
    for row in range(top, bottom):
        left, right = columns_of(area, row, mask.shape[1])
        for start in range(left, right, RUN):
            at = row * mask.shape[1] + start
            darker = load_run(planes.darker, at)
            is_shade = (darker > levels.threshold) & (darker <= levels.deepest_shadow) & (load_run(mask, at) > 0)
            cells = bits(is_shade & (ramp(int16, RUN) < min(right - start, RUN)))
            while cells:
                column, cells = start + first_bit(cells), cells & cells - uint64(1)
                way = complex(area.x - column, area.y - row)
                rim = (radius**2 - length(oval) ** 2) * length(way) / length(radius * way - oval * way.conjugate())
                if _stays_dark(planes, complex(column, row), way, length(way) - rim - margin, levels.threshold / 2):
                    mask[row, column] = 0


@inline
def _stays_dark(planes: Difference, start: complex, way: complex, distance: float, least: float) -> bool:
    """A shadow goes on over the belt's marks."""
    rows, columns = planes.darker.shape
    for steps in range(1, int(distance) + 1):
        position = start + way * (steps / length(way))
        row, column = int(position.imag + 0.5), int(position.real + 0.5)
        is_light = 0 <= row < rows and 0 <= column < columns and planes.darker[row, column] <= least
        if is_light and not (planes.erased.size and planes.erased[row, column]):
            return False
    return True
