"""An oblique view, in which round parts look oval, and the stretch that makes them round again."""

import math
from collections.abc import Callable

import cv2
import numpy as np
from pydantic import Field

from lastream.errors import ConfigError
from lastream.geometry import SECTORS, Circle, Roi
from lastream.settings import Settings

ROUND_ENOUGH = 0.85  # short axis over long; the detector finds such an oval as it is, which spares the warp
MOST_GROWTH = 12  # of the picture's area
_TURNS = 2 * np.pi * (np.arange(SECTORS) + 0.5) / SECTORS
_UNIT_CIRCLE = np.column_stack([np.cos(_TURNS), np.sin(_TURNS)])


class ViewSettings(Settings):
    """The `view` section: how a round part looks in the picture."""

    oval_ratio: float = Field(default=1.0, ge=0.2, le=1.0)  # its short axis over its long one
    oval_angle_deg: float = Field(default=0.0, ge=-180, le=180)  # of the long axis, clockwise from level


class Rectification:
    """Between a window of the image and the picture in which circles are looked for.

    `rounding` is a homography that makes ovals round. In the image a circle has the area of its oval, unless it is
    to `keep_radius`.
    """

    def __init__(self, window: Roi, rounding: np.ndarray | None = None, keep_radius: bool = False) -> None:
        self.window, self.oblique = window, rounding is not None
        self.moves_points = bool(self.oblique or window.left or window.top)
        self._keep_radius = keep_radius or not self.oblique
        rounding = np.eye(3) if rounding is None else rounding
        corners = _project(rounding, window.points(0, 1))
        self.width, self.height = (int(side) + 1 for side in np.ptp(corners, axis=0).round())
        if self.width * self.height > MOST_GROWTH * window.width * window.height:
            raise ConfigError("The view is too oblique to follow as a whole. Set counting.region to the belt alone.")
        self._forward = _shift(*-corners.min(axis=0)) @ rounding
        self._back = np.linalg.inv(self._forward)

    @classmethod
    def from_settings(cls, window: Roi, settings: ViewSettings) -> "Rectification":
        """Lengths along the ovals' long axis are kept, so a circle's radius is half of that axis."""
        if settings.oval_ratio == 1:
            return cls(window)
        angle = math.radians(settings.oval_angle_deg)
        short = np.array([-math.sin(angle), math.cos(angle), 0])
        return cls(window, np.eye(3) + (1 / settings.oval_ratio - 1) * np.outer(short, short), keep_radius=True)

    @classmethod
    def from_plane(cls, window: Roi, to_plane: Callable[[np.ndarray], np.ndarray]) -> "Rectification | None":
        """From a map of pixels onto the belt. None if parts are round enough as they are.

        At the window's middle, areas are kept and nothing is turned.
        """
        places = window.points(0.1, 0.3, 0.5, 0.7, 0.9)
        homography = cv2.findHomography(places, to_plane(places))[0]
        if homography is None:  # the window is a single row or column
            return None
        turn, axes, turn_back = np.linalg.svd([_jacobian(homography, place) for place in places])
        if (axes[:, 1] / axes[:, 0]).min() >= ROUND_ENOUGH:
            return None
        middle, upright = len(places) // 2, np.eye(3)
        upright[:2, :2] = (turn[middle] @ turn_back[middle]).T / math.sqrt(axes[middle].prod())
        return cls(window, upright @ homography)

    def apply(self, image: np.ndarray) -> np.ndarray:
        left, top, width, height = self.window
        window = image[top : top + height, left : left + width]
        return self._warp(window, cv2.BORDER_REPLICATE) if self.oblique else window

    def shown(self) -> np.ndarray | None:
        """A mask of the picture's pixels that come from the window, unless all do. The rest repeat its border."""
        whole = np.full((self.window.height, self.window.width), 255, np.uint8)
        return self._warp(whole, cv2.BORDER_CONSTANT) if self.oblique else None

    def points_to_image(self, points: np.ndarray) -> np.ndarray:
        return _project(self._back, points)

    def points_from_image(self, points: np.ndarray) -> np.ndarray:
        return _project(self._forward, points)

    def circles_to_image(self, circles: list[Circle]) -> list[Circle]:
        if not circles:
            return []
        centres = np.array([circle[:2] for circle in circles], float)
        scales = np.ones(len(circles)) if self._keep_radius else _scales(self._back, centres)
        moved = zip(circles, self.points_to_image(centres).tolist(), scales.tolist(), strict=True)
        return [Circle(x, y, scale * circle.radius, *circle[3:]) for circle, (x, y), scale in moved]

    def oval(self, circle: Circle) -> np.ndarray:
        """The outline of a circle that `circles_to_image` gave."""
        centre = self.points_from_image(np.array([circle[:2]], float))
        radius = circle.radius if self._keep_radius else circle.radius / _scales(self._back, centre)[0]
        return self.points_to_image(centre + radius * _UNIT_CIRCLE).astype(np.float32)

    def _warp(self, window: np.ndarray, border: int) -> np.ndarray:
        matrix = self._forward @ _shift(self.window.left, self.window.top)
        return cv2.warpPerspective(window, matrix, (self.width, self.height), borderMode=border)


def _shift(x: float, y: float) -> np.ndarray:
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]])


def _project(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    return cv2.perspectiveTransform(points[None], homography)[0]


def _jacobian(homography: np.ndarray, place: np.ndarray) -> np.ndarray:
    here, *beside = _project(homography, np.add(place, [(0, 0), (1, 0), (0, 1)]))
    return (np.array(beside) - here).T


def _scales(homography: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The root of the factor by which areas grow at each place."""
    return np.sqrt(np.abs(np.linalg.det(homography) / (places @ homography[2, :2] + homography[2, 2]) ** 3))
