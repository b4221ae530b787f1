"""The one part in a teaching picture, told from the plain ground round it."""

import math
from itertools import compress
from typing import NamedTuple

import cv2
import numpy as np

from lastream.errors import InputError
from lastream.imaging.planes import check_image
from lastream.imaging.window import window_of

WORKING_RADIUS_PX = 64  # a larger part is shrunk to this, unless it is too thin for that
MARGIN_PX = 3
_LEAST_RADIUS_PX = 10
_LEAST_HOLE_PX2 = 12
_ADVICE = "Crop it to one whole part, with a margin of plain belt all round"


class Prototype(NamedTuple):
    """Lengths are in shrunk pixels."""

    grey: np.ndarray
    shrink: int
    material: np.ndarray  # uint8: 1 in the part, 0 in its holes and round it
    borders: list[np.ndarray]  # the places along the outer border, then along each hole's
    centre: complex  # the centroid of all that the outer border encloses
    radius: float  # from there to its farthest point
    ground: float  # the belt's level
    contrast: float  # the part's level less the belt's


def prototype_of(picture: np.ndarray) -> Prototype:
    check_image(picture)
    full = _isolate(window_of(picture, 1).grey, 1)
    half_thickness = cv2.distanceTransform(full.material, cv2.DIST_L2, 3).max()
    shrink = min(math.ceil(full.radius / WORKING_RADIUS_PX), int(half_thickness / 3))
    if shrink <= 1:
        return full
    padded = np.pad(full.grey, MARGIN_PX * shrink, "edge")  # margins shrink too
    return _isolate(window_of(padded, shrink).grey, shrink)


def _isolate(grey: np.ndarray, shrink: int) -> Prototype:
    smooth = cv2.GaussianBlur(grey, (5, 5), 0.9)
    frame = np.concatenate([smooth[0], smooth[-1], smooth[:, 0], smooth[:, -1]])
    ground = float(np.median(frame))
    apart = np.abs(smooth - ground)
    levels = cv2.convertScaleAbs(apart, alpha=255 / max(float(apart.max()), 1e-6))
    mask = cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[1]
    contrast = float(np.median(smooth[mask > 0])) - ground if mask.any() else 0.0
    if abs(contrast) <= max(6 * float(np.median(np.abs(frame - ground))), 2):
        raise InputError(f"no part stands out from the ground in the picture. {_ADVICE}")
    borders = _borders(mask, apart < abs(contrast) / 4)
    moments = cv2.moments(borders[0])
    places = [border[:, 0] @ np.array([1, 1j]) for border in borders]
    centre = complex(moments["m10"], moments["m01"]) / max(moments["m00"], 1e-9)
    radius = float(np.abs(places[0] - centre).max())
    if radius < _LEAST_RADIUS_PX or not moments["m00"]:
        raise InputError(f"the part in the picture is too small: it must be at least {2 * _LEAST_RADIUS_PX} px long")
    material = cv2.drawContours(np.zeros_like(mask), borders, -1, 1, cv2.FILLED)
    return Prototype(grey, shrink, material, places, centre, radius, ground, contrast)


def _borders(mask: np.ndarray, like_ground: np.ndarray) -> list[np.ndarray]:
    contours, links = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    parents, areas = links[0, :, 3], np.array([cv2.contourArea(contour) for contour in contours])
    outer = int(areas.argmax())
    x, y, width, height = cv2.boundingRect(contours[outer])
    if min(x, y, mask.shape[1] - x - width, mask.shape[0] - y - height) < MARGIN_PX - 1:
        raise InputError(f"the part touches the picture's border. {_ADVICE}")
    for other in np.flatnonzero((parents < 0) & (areas > areas[outer] / 2)).tolist():
        if cv2.pointPolygonTest(contours[outer], contours[other][0, 0].tolist(), False) < 0:
            raise InputError(f"the picture shows more than one part. {_ADVICE}")
    holes = compress(contours, (parents == outer) & (areas >= _LEAST_HOLE_PX2))
    return [contours[outer], *(hole for hole in holes if _shows_ground(hole, like_ground))]


def _shows_ground(hole: np.ndarray, like_ground: np.ndarray) -> bool:
    """Print and shading are no holes."""
    inside = cv2.drawContours(np.zeros(like_ground.shape, np.uint8), [hole], -1, 1, cv2.FILLED)
    within = like_ground[cv2.erode(inside, np.ones((3, 3), np.uint8)) > 0]
    return bool(within.sum() > len(within) / 2)
