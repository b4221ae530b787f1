"""Features of an object's size and shape that do not depend on its position or rotation."""

from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.planes import check_image
from lastream.scene.segmentation.silhouette import Silhouette, isolate, rough_outlines
from lastream.values.frame import white_level_of

_MIN_AREA_SHARE = 0.04  # an object with less than this share of the largest one's area is ignored
_LENGTHS = ("length", "width", "perimeter", "box_length", "box_width")


class Features(NamedTuple):
    """An object's size and shape. Lengths are in pixels, and the box is the minimum bounding rectangle."""

    area: float  # without its holes
    optical_density: float  # integrated: the area times the mean grey level, of 255
    length: float  # the greatest extent in any direction
    width: float  # the least
    perimeter: float  # of the outer edge
    box_length: float
    box_width: float
    rectangularity: float  # the area over the box's
    aspect_ratio: float  # the box's width over its length
    elongation: float  # length over width; steadier than the aspect ratio where two boxes are nearly as small
    circularity: float  # A / P^2 of the outer edge: 1 / (4 pi) for a disc or a ring, and less for all else
    holes: float
    hole_share: float  # of the area within the outer edge

    def columns(self, mm_per_px: float | None = None) -> dict[str, float]:
        """The features by their names in parts.csv and in a recipe."""
        values = self._asdict()
        cells = {f"{name}_px" if name in ("area", *_LENGTHS) else name: value for name, value in values.items()}
        if mm_per_px:
            cells["area_mm2"] = self.area * mm_per_px**2
            cells |= {f"{name}_mm": values[name] * mm_per_px for name in _LENGTHS}
        return cells


class DescribedObject(NamedTuple):
    x: float  # the middle of its box
    y: float
    features: Features
    silhouette: Silhouette


def column_names(in_mm: bool) -> tuple[str, ...]:
    """The names that `Features.columns` gives, with or without a scale."""
    blank = Features(*[0.0] * len(Features._fields))
    return tuple(blank.columns(mm_per_px=1.0 if in_mm else None))


def describe(image: np.ndarray, white_level: int = 0) -> list[DescribedObject]:
    """The objects that lie wholly in a picture with a plain background, largest first. Raises InputError.

    `white_level` scales `optical_density` for a 16-bit image, as in `Frame`. By default it is decided from the image.

    >>> bar = cv2.rectangle(np.zeros((100, 200), np.uint8), (50, 40), (149, 59), 200, -1)
    >>> [round(found.features.box_length) for found in describe(bar)]
    [100]
    """
    check_image(image)
    white_level = white_level_of(image, white_level)
    whole, cut = rough_outlines(image, white_level)
    areas = [cv2.contourArea(outline.astype(np.float32)) for outline in whole]
    whole = [outline for outline, area in zip(whole, areas, strict=True) if area >= _MIN_AREA_SHARE * areas[0]]
    outlines = [*whole, *cut]
    boxes = np.array([(outline.min(axis=0), outline.max(axis=0)) for outline in outlines])
    objects = []
    for rough, (low, high) in zip(whole, boxes, strict=False):
        gaps = np.maximum(boxes[:, 0] - high, low - boxes[:, 1]).max(axis=1)  # from its box to each of the others
        neighbours = [outlines[n] for n in np.flatnonzero(gaps < (high - low).max()) if outlines[n] is not rough]
        silhouette = isolate(image, rough, neighbours, white_level=white_level)
        if silhouette:
            x, y = cv2.minAreaRect(silhouette.outline)[0]
            objects.append(DescribedObject(x, y, measure(silhouette), silhouette))
    return objects


def measure(silhouette: Silhouette) -> Features:
    """The features of one object."""
    outline = silhouette.outline
    enclosed = max(cv2.contourArea(outline), 1.0)
    perimeter = max(cv2.arcLength(outline, True), 1.0)
    area = max(enclosed - sum(map(cv2.contourArea, silhouette.holes)), 1.0)
    length, width = _extents(outline)
    box_width, box_length = sorted(max(side, 1.0) for side in cv2.minAreaRect(outline)[1])
    return Features(
        area=area,
        optical_density=area * silhouette.level,
        length=length,
        width=width,
        perimeter=perimeter,
        box_length=box_length,
        box_width=box_width,
        rectangularity=area / (box_length * box_width),
        aspect_ratio=box_width / box_length,
        elongation=length / width,
        circularity=enclosed / perimeter**2,
        holes=len(silhouette.holes),
        hole_share=1 - area / enclosed,
    )


def _extents(outline: np.ndarray) -> tuple[float, float]:
    """The greatest extent, between two corners of the hull, and the least, across one of its sides."""
    x, y = cv2.convexHull(outline).reshape(-1, 2).T
    dx, dy = x[:, None] - x, y[:, None] - y
    side_x, side_y = np.roll(x, 1) - x, np.roll(y, 1) - y
    heights = np.abs(dx * side_y - dy * side_x).max(axis=0) / np.maximum(np.hypot(side_x, side_y), 1e-9)
    greatest = float(np.sqrt((dx * dx + dy * dy).max()))
    return max(greatest, 1.0), max(float(heights.min()), 1.0)
