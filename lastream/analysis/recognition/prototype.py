"""The one part in a teaching picture, from which an outline or landmarks are learned."""

import math
from itertools import compress
from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.crop import Crop, grey_crop
from lastream.imaging.planes import check_image
from lastream.imaging.sampling import as_positions
from lastream.scene.segmentation.silhouette import border_mask, segment
from lastream.values.errors import InputError
from lastream.values.frame import white_level_of

_WORKING_RADIUS_PX = 64  # a larger part is shrunk to this, unless it is too thin for that
_MARGIN_PX = 3
_SMOOTHING_PX = 0.9
_MIN_RADIUS_PX = 10
_MIN_HOLE_PX2 = 12
_MIN_CONTRAST = 2  # in levels of 255
_ADVICE = "Crop it to one whole part, with a margin of plain belt all round"


class Prototype(NamedTuple):
    """A part as its teaching picture shows it. Lengths are in shrunk pixels, and grey levels run to 255."""

    grey: np.ndarray
    shrink: int  # the picture has been reduced so many times
    material: np.ndarray  # uint8: 1 in the part, 0 in its holes and round it
    borders: list[np.ndarray]  # the positions along the outer border, then along each hole's
    centre: complex  # the centroid of all that the outer border encloses
    radius: float  # from there to its farthest point
    background: float  # the belt's level
    contrast: float  # the part's level less the belt's


def prototype_of(picture: np.ndarray) -> Prototype:
    """Segment the part in a picture. Raises InputError unless it shows one whole part on a plain background."""
    check_image(picture)
    full = _segmented(grey_crop(picture, 1).pixels / (white_level_of(picture) / 255), 1)
    half_thickness = cv2.distanceTransform(full.material, cv2.DIST_L2, 3).max()
    shrink = min(math.ceil(full.radius / _WORKING_RADIUS_PX), int(half_thickness / 3))
    if shrink <= 1:
        return full
    padded = np.pad(full.grey, _MARGIN_PX * shrink, "edge")  # so that the margin is still wide enough when shrunk
    return _segmented(Crop.of(padded).shrunk(shrink).pixels, shrink)


def _segmented(grey: np.ndarray, shrink: int) -> Prototype:
    """Segment by Otsu's threshold, since one at half the part's contrast could lose the fainter of two tones."""
    border = border_mask(grey.shape)
    smooth = cv2.GaussianBlur(grey, (5, 5), _SMOOTHING_PX)
    foreground = segment(grey[..., None], border, smoothing_px=_SMOOTHING_PX)
    background = float(np.median(smooth[border]))
    contrast = float(np.median(smooth[foreground.mask])) - background if foreground else 0.0
    if foreground is None or abs(contrast) <= _MIN_CONTRAST:
        raise InputError(f"no part stands out from the background in the picture. {_ADVICE}")
    contours = _contours(foreground.mask.view(np.uint8), foreground.difference < abs(contrast) / 4)
    moments = cv2.moments(contours[0])
    borders = [as_positions(contour[:, 0]) for contour in contours]
    centre = complex(moments["m10"], moments["m01"]) / max(moments["m00"], 1e-9)
    radius = float(np.abs(borders[0] - centre).max())
    if radius < _MIN_RADIUS_PX or not moments["m00"]:
        raise InputError(f"the part in the picture is too small: it must be at least {2 * _MIN_RADIUS_PX} px long")
    material = cv2.drawContours(np.zeros(grey.shape, np.uint8), contours, -1, 1, cv2.FILLED)
    return Prototype(grey, shrink, material, borders, centre, radius, background, contrast)


def _contours(mask: np.ndarray, like_background: np.ndarray) -> list[np.ndarray]:
    """The outer contour of the largest object, then those of its holes."""
    contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    parents = hierarchy[0, :, 3]
    areas = np.array([cv2.contourArea(contour) for contour in contours])
    outer = int(areas.argmax())
    x, y, width, height = cv2.boundingRect(contours[outer])
    if min(x, y, mask.shape[1] - x - width, mask.shape[0] - y - height) < _MARGIN_PX - 1:
        raise InputError(f"the part touches the picture's border. {_ADVICE}")
    for other in np.flatnonzero((parents < 0) & (areas > areas[outer] / 2)).tolist():
        if cv2.pointPolygonTest(contours[outer], contours[other][0, 0].tolist(), False) < 0:
            raise InputError(f"the picture shows more than one part. {_ADVICE}")
    holes = compress(contours, (parents == outer) & (areas >= _MIN_HOLE_PX2))
    return [contours[outer], *(hole for hole in holes if _shows_background(hole, like_background))]


def _shows_background(hole: np.ndarray, like_background: np.ndarray) -> bool:
    """Whether most of a gap in the mask looks like the background, as a real hole does and dark print does not."""
    inside = cv2.drawContours(np.zeros(like_background.shape, np.uint8), [hole], -1, 1, cv2.FILLED)
    within = like_background[cv2.erode(inside, np.ones((3, 3), np.uint8)) > 0]
    return bool(within.sum() > len(within) / 2)
