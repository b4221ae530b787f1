"""Where a round part's material is: its contrast with the background at the rim, its patch and its bore.

A material level is a pixel's colour projected onto the step from background to material, so it is 0 on the background
and 1 on the part. It is linear in the pixel, which keeps an edge where it is. `segmentation.silhouette` works with
the distance from the background instead, because an object of unknown shape has no rim at which to read the step.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lastream.geometry import Circle
from lastream.imaging.crop import Crop, crop_box
from lastream.imaging.sampling import pixels_on_circle, quick_median, quick_quantile

_LEAST_CONTRAST = 2.0  # in the image's own levels, whatever its depth
_BESIDE_RIM_PX, _BESIDE_BORE_PX = 2.5, 3  # how far to either side of an edge the levels are read
_OPEN, _RECESSED = 0.35, 0.75  # the highest material level just inside a bore, and inside one that is expected
_LEAST_BORE_STEP = 0.25  # in material level, across the edge of a bore
_LEAST_BORE_PX = 3
_LIKE_BACKGROUND = 0.25  # a material level this near to 0


class RimContrast(NamedTuple):
    """The colours on the two sides of a part's outer rim."""

    inside: np.ndarray  # pixels just inside the rim
    outside: np.ndarray
    background: np.ndarray  # a level for each channel
    step: np.ndarray  # from there to the material

    @classmethod
    def of(cls, image: np.ndarray, rims: Sequence[Circle], shrink: float = 1) -> "RimContrast | None":
        """None if the two sides look the same. They are read `shrink` times as far from the rim as usual."""
        rim, beside = rims[0], _BESIDE_RIM_PX * shrink
        centre, wall = complex(rim.x, rim.y), rim.radius - rims[1].radius if len(rims) > 1 else rim.radius
        radii = np.array([[rim.radius - min(beside, wall / 2)], [rim.radius + beside]])
        inside, outside = pixels_on_circle(image, centre, radii)
        background = _median_colour(outside)
        step = _median_colour(inside) - background
        return cls(inside, outside, background, step) if step @ step >= _LEAST_CONTRAST**2 else None

    def material_levels(self, pixels: np.ndarray) -> np.ndarray:
        """From float32 pixels of the image to one plane."""
        step = self.step
        return cv2.transform(pixels, np.array([[*step.tolist(), -self.background @ step]]) / float(step @ step))

    def level_on(self, image: np.ndarray, centre: complex, radius_px: float) -> float:
        """The median material level on a circle."""
        pixels = pixels_on_circle(image, centre, radius_px).reshape(-1, len(self.step))
        return quick_median((pixels - self.background) @ self.step) / float(self.step @ self.step)

    def clipped_share(self, white_level: int) -> float:
        """A picture with no noise on either side was drawn, not exposed, so its black and white are not clipped."""
        inside, outside = self.inside, self.outside
        clipped = (inside == 0) | (outside == 0) | (inside >= white_level) | (outside >= white_level)
        share = np.count_nonzero(clipped) / inside.size
        return float(share) if share and (np.ptp(inside, axis=0).any() or np.ptp(outside, axis=0).any()) else 0.0


class BeltMarks(NamedTuple):
    """Where the belt's pattern has a mark, whether or not a part hides it."""

    cover: Callable[[np.ndarray], np.ndarray]  # from complex positions in the image to a mask
    colour: np.ndarray  # a level of 255 for each channel


class Patch(NamedTuple):
    """The material levels of a part and its surroundings, in which the gauge traces its rims."""

    crop: Crop
    contrast_levels: float  # between material and background, of 255
    clipped: float  # the share of the samples beside the rim that are black or white
    lighter_levels: float  # by how much the material is lighter than the background, of 255
    belt_level: float
    marks: BeltMarks | None  # the belt's, if they have much the material's tone

    @classmethod
    def of(
        cls, image: np.ndarray, rims: Sequence[Circle], shrink: int, white_level: int, marks: BeltMarks | None = None
    ) -> "Patch | None":
        """None if the two sides of the outer rim look the same."""
        if (contrast := RimContrast.of(image, rims, shrink)) is None:
            return None
        x, y, radius = rims[0][:3]
        crop = Crop.of(image, crop_box(image.shape, x, y, 1.3 * radius + 10 * shrink))
        crop = crop.converted(lambda pixels: pixels.astype(np.float32)).shrunk(shrink)
        step, belt = (levels[:3] * (255 / white_level) for levels in (contrast.step, contrast.background))
        marks = marks if marks and (marks.colour - belt) @ step > _LIKE_BACKGROUND * (step @ step) else None
        levels = float(np.abs(step).max()), contrast.clipped_share(white_level), float(step.mean()), float(belt.mean())
        return cls(crop.converted(contrast.material_levels), *levels, marks)

    def level_on(self, centre: complex, radius_px: float) -> float:
        """The median material level on a circle, which is given in the image's pixels."""
        crop = self.crop
        return quick_median(pixels_on_circle(crop.pixels, crop.from_image(centre), radius_px / crop.shrink))


def find_bore(
    rims: Sequence[Circle],
    level_on: Callable[[complex, float], float],
    shrink: float = 1,
    *,
    expected: bool = False,
    see_through: bool = False,
) -> Circle | None:
    """The largest inner circle that encloses the part's centre, and at which the material ends.

    Args:
        rims: The part's circles, largest first.
        level_on: Gives the material level on the circle with a centre and a radius.
        shrink: Levels are read this many times as far from an edge as usual.
        expected: The part should have a bore, so a recess counts although the background does not show in it.
        see_through: The background must show well inside the circle too, which rules out a dark liner or printed ring.
    """
    rim, beside = rims[0], _BESIDE_BORE_PX * shrink
    for circle in rims[1:]:
        centre, radius, wall = complex(circle.x, circle.y), circle.radius, rim.radius - circle.radius
        if math.hypot(circle.x - rim.x, circle.y - rim.y) >= radius or wall <= shrink:
            continue
        inside = level_on(centre, max(radius - beside, 0))
        if (
            inside < (_RECESSED if expected else _OPEN)
            and level_on(centre, radius + min(wall / 2, beside)) > inside + _LEAST_BORE_STEP
            and (not see_through or abs(level_on(centre, 0.6 * radius)) < _LIKE_BACKGROUND)
        ):
            return circle
    return None


def guess_bore(patch: Patch, rim: Circle) -> Circle | None:
    """Where the background gives way to material round the part's centre, for a bore that the detector has missed."""
    centre, inner, outer = complex(rim.x, rim.y), 0.0, rim.radius - _BESIDE_RIM_PX * patch.crop.shrink
    if patch.level_on(centre, 1.0) > _OPEN:
        return None
    while outer - inner > 1:
        middle = (inner + outer) / 2
        inner, outer = (middle, outer) if patch.level_on(centre, middle) < 0.5 else (inner, middle)
    return Circle(rim.x, rim.y, (inner + outer) / 2) if inner >= _LEAST_BORE_PX else None


def _median_colour(pixels: np.ndarray) -> np.ndarray:
    return np.atleast_1d(quick_quantile(pixels).astype(float))
