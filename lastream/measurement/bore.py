"""Whether anything lies in a bore: a slug, a smaller part, swarf or a plug."""

from functools import lru_cache

import cv2
import numpy as np

from lastream.imaging.sampling import positions_of, quick_median, quick_quantile
from lastream.measurement.material import BeltMarks, Patch
from lastream.values.geometry import Circle

_MARGIN = 2.5  # the bore is searched up to this far from its wall, in the patch's pixels
_LIKE_PART = 0.6  # a pixel is like the part if its material level exceeds the belt's in the bore by this much
_MOST_LIT = 0.45  # under a dome light, the belt in the bore may have up to this material level
# In levels of 255. A shadow may be of any depth, but lies along the wall. Light that the wall throws back is faint.
_LIGHTER_LEVELS = 60.0  # a pixel that is this much lighter than the lit belt is foreign
_DARKER_LEVELS = 40.0  # and so is a spot that is this much darker than the belt, if it is clear of the wall
_PLUG_LEVELS = 25.0  # a bore is plugged if most of it is this much lighter than the lit belt,
_PLUG_SHARE = 0.2  # and also by this share of that belt's level
LIT_SHARE = 0.75  # the quantile of the belt round a part that is taken to be out of its shadow
# Less than either of these is dust on the belt: square pixels, and a share of the bore.
_LEAST_AREA = 8
_LEAST_SHARE = 0.01
_ROUND_MARK = np.ones((5, 5), np.uint8)  # a belt mark is widened by this, as its place is not known exactly


def is_blocked(patch: Patch, bore: Circle, wall_px: float, lit_belt: float | None = None) -> bool:
    """Return whether something lies in a bore.

    `wall_px` is the greatest width at which the bore's wall shows. `lit_belt` is the grey level of the belt out of the
    shadow; it is needed if the patch's border does not show the belt.
    """
    pixels, origin, shrink = patch.crop
    centre = (complex(bore.x, bore.y) - origin) / shrink
    radius = int((bore.radius - wall_px) / shrink - _MARGIN)
    left, top = round(centre.real) - radius, round(centre.imag) - radius
    side = 2 * radius + 1
    levels = pixels[max(top, 0) : top + side, max(left, 0) : left + side]
    if radius < 2 or levels.shape != (side, side):
        return False
    inside, ring = _disc_and_ring(radius)
    least, greatest, _, _ = cv2.minMaxLoc(levels, inside.view(np.uint8))
    # From here on, grey levels are relative to the belt just beside the rim, which may be in shadow.
    contrast = patch.lighter_levels
    darkest, lightest = sorted((least * contrast, greatest * contrast))
    if greatest < _LIKE_PART and lightest < _PLUG_LEVELS and darkest >= -_DARKER_LEVELS:
        return False

    greys = levels * contrast
    lit = 0.0
    if lightest >= _PLUG_LEVELS:  # otherwise nothing is light enough for the belt's level to matter
        lit = max(_lit_at_border(patch) if lit_belt is None else lit_belt - patch.belt_level, 0)
    plug = lit + max(_PLUG_LEVELS, _PLUG_SHARE * (patch.belt_level + lit))
    foreign = greys > lit + _LIGHTER_LEVELS
    if greatest > _LIKE_PART:
        usual = quick_median(levels[inside])
        belt = min(max(usual, 0), _MOST_LIT) if usual < _LIKE_PART and contrast > 0 else 0.0
        foreign |= levels > belt + _LIKE_PART
    if darkest < -_DARKER_LEVELS:
        foreign |= _islands((greys < -_DARKER_LEVELS) & inside, ring)
    foreign &= inside

    least_area = max(_LEAST_AREA, _LEAST_SHARE * np.pi * radius**2)
    may_be_plugged = lightest > plug
    if not may_be_plugged and np.count_nonzero(foreign) < least_area:
        return False
    shown = inside if may_be_plugged else foreign
    if patch.marks:
        shown = shown & ~_belt_marks(patch, patch.marks, complex(left, top), greys, shown)
    if may_be_plugged and shown.any() and quick_median(greys[shown]) > plug:
        return True
    return bool(np.count_nonzero(foreign & shown) >= least_area)


def _lit_at_border(patch: Patch) -> float:
    """Return how much lighter the belt is at the patch's border, which is mostly out of the part's shadow."""
    levels = patch.crop.pixels
    return float(quick_quantile(np.concatenate((levels[0], levels[-1])) * patch.lighter_levels, LIT_SHARE))


def _islands(mask: np.ndarray, ring: np.ndarray) -> np.ndarray:
    """Return the mask without its blobs that touch the ring."""
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    is_island = np.ones(count, bool)
    is_island[0] = False
    is_island[labels[ring]] = False
    return is_island.take(np.asarray(labels, np.int32))


def _belt_marks(patch: Patch, marks: BeltMarks, corner: complex, greys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return a mask of the pixels that show one of the belt's marks. It is right only where it is `wanted`."""
    asked = cv2.dilate(wanted.view(np.uint8), _ROUND_MARK).view(bool)
    on_marks = np.zeros(greys.shape, np.uint8)
    on_marks[asked] = marks.cover(patch.crop.to_image(corner + positions_of(asked)))
    has_marks_tone = greys > 0 if marks.colour.mean() > patch.belt_level else greys <= 0
    return cv2.dilate(on_marks, _ROUND_MARK).view(bool) & has_marks_tone


@lru_cache(64)
def _disc_and_ring(radius: int) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of a disc and of its outermost pixels."""
    distances = np.hypot(*(np.indices((2 * radius + 1,) * 2) - radius))
    inside = distances <= radius
    return inside, inside & (distances > radius - 1.5)
