"""A calibration in use."""

import math

import cv2
import numpy as np

from lastream.errors import ConfigError
from lastream.gauging.calibration.distortion import Distortion
from lastream.gauging.calibration.model import CameraModel, height_scale

CROSS_PX = np.array([(-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5)])


class Calibration:
    """Maps image points to the plane of the parts' top face. Only lengths there have meaning, not the origin.

    >>> Calibration.from_scale(0.25).to_mm(np.array([[4.0, 8.0]]))
    array([[1., 2.]])
    """

    def __init__(
        self,
        to_plane: np.ndarray,
        distortion: Distortion | None = None,
        edge_offset_px: float = 0.0,
        size_px: tuple[int, int] | None = None,
    ) -> None:
        self.edge_offset_px = edge_offset_px  # positive where the part looks too large
        self.size_px = size_px  # width and height; None fits any image
        self._to_plane, self._to_image, self._distortion = to_plane, np.linalg.inv(to_plane), distortion
        scale = float(to_plane[0, 0])
        self.uniform = distortion is None and np.array_equal(to_plane, np.diag([scale, scale, 1]))  # a mere scale
        self._scale = abs(scale)

    @classmethod
    def from_scale(cls, mm_per_px: float, edge_offset_px: float = 0.0) -> "Calibration":
        return cls(np.diag([mm_per_px, mm_per_px, 1.0]), None, edge_offset_px)

    @classmethod
    def from_model(cls, model: CameraModel) -> "Calibration":
        size = (model.width_px, model.height_px)
        scale = height_scale(model.camera_distance_mm, model.plane_height_mm, model.part_height_mm)
        distortion = Distortion(model.lens, *size) if model.lens else None
        return cls(np.diag([scale, scale, 1.0]) @ model.to_plane, distortion, model.edge_offset_px, size)

    def to_mm(self, points: np.ndarray) -> np.ndarray:
        """Image pixels (n, 2) to millimetres (n, 2). The edge offset is not applied: only gauging knows its side."""
        return project(self._to_plane, self._distortion.undo(points) if self._distortion else points)

    def to_px(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `to_mm`."""
        ideal = project(self._to_image, points)
        return self._distortion.apply(ideal) if self._distortion else ideal

    def mm_per_px(self, x: float, y: float) -> float:
        """The side of a square with the area that this pixel covers."""
        if self.uniform:
            return self._scale
        left, right, top, bottom = (complex(*point) for point in self.to_mm(np.add(CROSS_PX, (x, y))).tolist())
        return math.sqrt(abs(((right - left).conjugate() * (bottom - top)).imag))

    def check_size(self, width: int, height: int) -> None:
        if self.size_px not in (None, (width, height)):
            made_for = "x".join(map(str, self.size_px or ()))
            raise ConfigError(
                f"The calibration was made for images of {made_for} px, but this one is {width}x{height}. "
                f"Set the camera to {made_for}, or run `lastream calibrate` at this size."
            )


def project(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    if not len(points):
        return np.empty((0, 2))
    return cv2.perspectiveTransform(np.asarray(points, np.float64)[None], homography)[0]
