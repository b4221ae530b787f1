"""Rectifies an oblique view, in which round parts look oval, so that they are round again."""

import math
from collections.abc import Callable

import cv2
import numpy as np
from pydantic import Field

from lastream.values.errors import ConfigError
from lastream.values.geometry import Circle, Roi
from lastream.values.settings import Settings

_ROUND_ENOUGH = 0.85  # short axis over long; the detector finds ovals this round as they are, so no warp is needed
_MAX_AREA_GROWTH = 12  # the rectified picture may have this many times the region's area


class ViewSettings(Settings):
    """The `view` section: how a round part looks in the picture."""

    oval_ratio: float = Field(default=1.0, ge=0.2, le=1.0)  # its short axis over its long one
    oval_angle_deg: float = Field(default=0.0, ge=-180, le=180)  # of the long axis, clockwise from horizontal


class Rectification:
    """The map between a region of the image and the rectified picture in which circles are looked for.

    Args:
        roi: The region.
        rounding: A homography that makes ovals round, or None if the view is square-on.
        keep_radius: Whether a circle that is mapped back to the image keeps its radius. If not, it gets the radius of
            a circle with the same area as its oval in the image.
    """

    def __init__(self, roi: Roi, rounding: np.ndarray | None = None, keep_radius: bool = False) -> None:
        self.roi = roi
        self.oblique = rounding is not None
        self.moves_points = bool(self.oblique or roi.left or roi.top)
        self._keep_radius = keep_radius or not self.oblique
        rounding = np.eye(3) if rounding is None else rounding
        corners = _project(rounding, roi.points(0, 1))
        self.width, self.height = (int(side) + 1 for side in np.ptp(corners, axis=0).round())
        if self.width * self.height > _MAX_AREA_GROWTH * roi.width * roi.height:
            raise ConfigError("The view is too oblique to follow as a whole. Set counting.region to the belt alone.")
        self._to_rectified = _shift(*-corners.min(axis=0)) @ rounding
        self._to_image = np.linalg.inv(self._to_rectified)

    @classmethod
    def from_settings(cls, roi: Roi, settings: ViewSettings) -> "Rectification":
        """Build it from the `view` section. An oval's long axis keeps its length, and becomes the diameter."""
        if settings.oval_ratio == 1:
            return cls(roi)
        angle = math.radians(settings.oval_angle_deg)
        short_axis = np.array([-math.sin(angle), math.cos(angle), 0])
        stretch = np.eye(3) + (1 / settings.oval_ratio - 1) * np.outer(short_axis, short_axis)
        return cls(roi, stretch, keep_radius=True)

    @classmethod
    def from_plane(cls, roi: Roi, to_plane: Callable[[np.ndarray], np.ndarray]) -> "Rectification | None":
        """Build it from a map of pixels onto the belt's plane. Return None if parts look round enough already.

        At the middle of the region, it neither scales areas nor rotates.
        """
        points = roi.points(0.1, 0.3, 0.5, 0.7, 0.9)
        homography = cv2.findHomography(points, to_plane(points))[0]
        if homography is None:  # the region is a single row or column
            return None
        rotation, axes, rotation_back = np.linalg.svd([_jacobian(homography, point) for point in points])
        if (axes[:, 1] / axes[:, 0]).min() >= _ROUND_ENOUGH:
            return None
        middle = len(points) // 2
        upright = np.eye(3)  # undoes the homography's rotation and scale at the middle
        upright[:2, :2] = (rotation[middle] @ rotation_back[middle]).T / math.sqrt(axes[middle].prod())
        return cls(roi, upright @ homography)

    def apply(self, image: np.ndarray) -> np.ndarray:
        """Cut the region out of an image, and rectify it if the view is oblique."""
        left, top, width, height = self.roi
        crop = image[top : top + height, left : left + width]
        return self._warp(crop, cv2.BORDER_REPLICATE) if self.oblique else crop

    def valid_mask(self) -> np.ndarray | None:
        """Return a mask of the rectified pixels that come from the region, or None if all do.

        The other pixels repeat the region's border.
        """
        whole = np.full((self.roi.height, self.roi.width), 255, np.uint8)
        return self._warp(whole, cv2.BORDER_CONSTANT) if self.oblique else None

    def points_to_image(self, points: np.ndarray) -> np.ndarray:
        return _project(self._to_image, points)

    def points_from_image(self, points: np.ndarray) -> np.ndarray:
        return _project(self._to_rectified, points)

    def circles_to_image(self, circles: list[Circle]) -> list[Circle]:
        """Map circles from the rectified picture to the image."""
        if not circles:
            return []
        centres = np.array([circle[:2] for circle in circles], float)
        scales = np.ones(len(circles)) if self._keep_radius else _scales(self._to_image, centres)
        moved = zip(circles, self.points_to_image(centres).tolist(), scales.tolist(), strict=True)
        return [
            Circle(x, y, scale * c.radius, c.score, c.radius_sigma, c.seen, c.warm, scale * c.oval)
            for c, (x, y), scale in moved
        ]

    def oval(self, circle: Circle) -> np.ndarray:
        """Return the oval outline in the image of a circle that `circles_to_image` returned."""
        centre = self.points_from_image(np.array([circle[:2]], float))
        radius = circle.radius if self._keep_radius else circle.radius / _scales(self._to_image, centre)[0]
        shape = Circle(centre[0, 0], centre[0, 1], radius, oval=circle.oval * radius / circle.radius)
        return self.points_to_image(shape.outline()).astype(np.float32)

    def _warp(self, crop: np.ndarray, border: int) -> np.ndarray:
        matrix = self._to_rectified @ _shift(self.roi.left, self.roi.top)
        return cv2.warpPerspective(crop, matrix, (self.width, self.height), borderMode=border)


def _shift(x: float, y: float) -> np.ndarray:
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]])


def _project(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    return cv2.perspectiveTransform(points[None], homography)[0]


def _jacobian(homography: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Return a homography's 2x2 Jacobian at a point, by differences over one pixel."""
    here, *beside = _project(homography, np.add(point, [(0, 0), (1, 0), (0, 1)]))
    return (np.array(beside) - here).T


def _scales(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return how much a homography scales lengths at each point: the square root of its scaling of areas."""
    return np.sqrt(np.abs(np.linalg.det(homography) / (points @ homography[2, :2] + homography[2, 2]) ** 3))
