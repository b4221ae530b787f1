"""Whether anything lies in a bore: a slug, a smaller part, swarf or a plug."""

from functools import lru_cache

import cv2
import numpy as np

from lastream.imaging.sampling import quick_median, quick_quantile
from lastream.measurement.material import Patch
from lastream.values.geometry import Circle

_MARGIN = 2.5  # from the wall, in the patch's pixels
_LIKE_PART = 0.6  # a material level, over that of the belt in the bore
_MOST_LIT = 0.45  # which under a dome may be this much lighter than the shaded belt beside the rim
# In levels of 255. A shadow may be of any depth, but lies along the wall. Light that the wall throws back is faint.
_LIGHTER, _DARKER, _PLUG, _PLUG_SHARE = 60.0, 40.0, 25.0, 0.2
LIT_SHARE = 0.75  # the quantile of the belt round a part that is taken to be out of its shadow
_LEAST_AREA, _LEAST_SHARE = 8, 0.01  # of the bore; less is dust on the belt


def is_blocked(patch: Patch, bore: Circle, wall_px: float, lit_belt: float | None = None) -> bool:
    """`wall_px` is the most that shows of its wall. `lit_belt` is the belt's grey, if the patch's border has none."""
    crop = patch.crop
    centre, radius = crop.from_image(complex(bore.x, bore.y)), int((bore.radius - wall_px) / crop.shrink - _MARGIN)
    left, top = round(centre.real) - radius, round(centre.imag) - radius
    levels = crop.pixels[max(top, 0) : top + 2 * radius + 1, max(left, 0) : left + 2 * radius + 1]
    if radius < 2 or levels.shape != (2 * radius + 1,) * 2:
        return False
    inside, ring = _discs(radius)
    least, greatest = cv2.minMaxLoc(levels, inside)[:2]
    if greatest < _LIKE_PART and max(-least, greatest) * abs(patch.lighter_levels) < _PLUG:
        return False
    shown, lighter = inside > 0, levels * patch.lighter_levels
    if marks := patch.marks:
        rows, columns = np.indices(levels.shape)
        on_marks = marks.cover(crop.to_image(left + columns + 1j * (top + rows))).view(np.uint8)
        is_like_mark = (lighter > 0) == (marks.colour.mean() > patch.belt_level)
        shown &= ~((cv2.dilate(on_marks, np.ones((5, 5), np.uint8)) > 0) & is_like_mark)
    # The belt just beside the rim may be in shadow, and that at the patch's border is mostly not.
    border = np.append(crop.pixels[0], crop.pixels[-1]) * patch.lighter_levels
    lit = max(float(quick_quantile(border, LIT_SHARE)) if lit_belt is None else lit_belt - patch.belt_level, 0)
    lighter -= lit
    if shown.any() and quick_median(lighter[shown]) > max(_PLUG, _PLUG_SHARE * (patch.belt_level + lit)):
        return True
    count, labels = cv2.connectedComponents(((lighter + lit < -_DARKER) & (inside > 0)).view(np.uint8))
    is_island = np.bincount(labels[ring], minlength=count) == 0
    usual = quick_median(levels[inside > 0])
    belt = min(max(usual, 0), _MOST_LIT) if usual < _LIKE_PART and patch.lighter_levels > 0 else 0.0
    foreign = ((levels > belt + _LIKE_PART) | (lighter > _LIGHTER) | (is_island[labels] & (labels > 0))) & shown
    return bool(np.count_nonzero(foreign) >= max(_LEAST_AREA, _LEAST_SHARE * np.pi * radius**2))


@lru_cache(64)
def _discs(radius: int) -> tuple[np.ndarray, np.ndarray]:
    """Masks of a disc and of its outermost pixels."""
    distances = np.hypot(*(np.indices((2 * radius + 1,) * 2) - radius))
    return (distances <= radius).view(np.uint8), (distances <= radius) & (distances > radius - 1.5)
