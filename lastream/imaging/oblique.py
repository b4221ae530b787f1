"""An oblique view, in which round parts look oval, and the stretch that makes them round again."""

import math

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from lastream.geometry import SECTORS, Circle


class ViewSettings(BaseModel):
    """The `view` section: how a round part looks in the picture."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    oval_ratio: float = Field(default=1.0, ge=0.2, le=1.0)  # its short axis over its long one
    oval_angle_deg: float = Field(default=0.0, ge=-180, le=180)  # of the long axis, clockwise from level


class Stretch:
    """Between a rectangle of the image and the picture in which circles are looked for.

    Lengths along the ovals' long axis are kept, so a circle's radius is half of that axis.
    """

    def __init__(self, settings: ViewSettings, left: int, top: int, width: int, height: int) -> None:
        self.oblique = settings.oval_ratio < 1
        self.moves_points = bool(self.oblique or left or top)
        self._window = np.s_[top : top + height, left : left + width]
        self._corner = np.array([left, top], float)
        angle = math.radians(settings.oval_angle_deg)
        short = np.array([-math.sin(angle), math.cos(angle)])
        self._forward = forward = np.eye(2) + (1 / settings.oval_ratio - 1) * np.outer(short, short)
        corners = np.array([(0, 0), (width - 1, 0), (0, height - 1), (width - 1, height - 1)]) @ forward
        self.width, self.height = (int(side) + 1 for side in np.ptp(corners, axis=0).round())
        self._back = np.linalg.inv(forward)  # symmetric, so it serves for rows as for columns
        self._origin = corners.min(axis=0) @ self._back
        turns = 2 * np.pi * (np.arange(SECTORS) + 0.5) / SECTORS
        self._oval = np.column_stack([np.cos(turns), np.sin(turns)]) @ self._back

    def apply(self, image: np.ndarray) -> np.ndarray:
        window = image[self._window]
        if not self.oblique:
            return window
        matrix, flags = np.column_stack([self._back, self._origin]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(window, matrix, (self.width, self.height), flags=flags, borderMode=cv2.BORDER_REPLICATE)

    def points_to_image(self, points: np.ndarray) -> np.ndarray:
        return (points @ self._back + self._origin + self._corner).astype(points.dtype)

    def points_from_image(self, points: np.ndarray) -> np.ndarray:
        return (points - self._corner - self._origin) @ self._forward

    def circles_to_image(self, circles: list[Circle]) -> list[Circle]:
        centres = self.points_to_image(np.array([circle[:2] for circle in circles], float).reshape(-1, 2)).tolist()
        return [circle._replace(x=x, y=y) for circle, (x, y) in zip(circles, centres, strict=True)]

    def oval(self, circle: Circle) -> np.ndarray:
        """The outline, in the image, of a circle whose centre is in image pixels."""
        return (circle.radius * self._oval + (circle.x, circle.y)).astype(np.float32)
