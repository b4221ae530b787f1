"""The parts in a pack, tray or nest, which has print, pockets and outlines of its own."""

import math
from collections.abc import Sequence

from lastream.detection.detections import Detections, group_circles
from lastream.values.geometry import Circle

SIZE_PLAY = 0.2  # beyond the good part's diameters, within which a wrong part is still one


def parts_in_carrier(circles: Sequence[Circle], diameters_px: tuple[float, float] | None) -> Detections:
    """The circles of about the part's size, and those on their faces. With no size given, all are parts."""
    least, greatest = diameters_px or (0, math.inf)
    parts = [each for each in circles if (1 - SIZE_PLAY) * least <= 2 * each.radius <= (1 + SIZE_PLAY) * greatest]
    is_kept = [
        any(math.dist(each[:2], part[:2]) + each.radius <= part.radius + 1 for part in parts) for each in circles
    ]
    found = group_circles([each for each, kept in zip(circles, is_kept, strict=True) if kept])
    left = iter(found.numbers)
    return found.with_numbers([next(left) if kept else None for kept in is_kept])
