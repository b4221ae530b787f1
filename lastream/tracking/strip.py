"""The strip of the picture that the belt takes up."""

import cmath
import math
from typing import NamedTuple

import cv2
import numpy as np

from lastream.tracking.line import Line


class BeltEdges(NamedTuple):
    """Two lines whose normals point into the belt. They need not be parallel, as perspective makes them converge."""

    first: Line
    second: Line

    @property
    def along(self) -> complex:
        """A unit step along the belt, with or against its travel."""
        across = self.first.normal - self.second.normal
        return 1j * across / abs(across)

    @property
    def direction_deg(self) -> float:
        """Clockwise from level, from -90 to 90."""
        return (math.degrees(cmath.phase(self.along)) + 90) % 180 - 90

    def width_px(self, place: complex) -> float:
        return self.first.distance(place) + self.second.distance(place)

    def holds(self, place: complex) -> bool:
        return self.first.distance(place) >= 0 and self.second.distance(place) >= 0

    def beside(self, width: int, height: int) -> np.ndarray:
        """A mask, in an image of this size, of the pixels beyond either edge."""
        mask = np.zeros((height, width), np.uint8)
        for edge in self:
            far = abs(edge.point) + width + height
            corners = edge.point + far * edge.normal * np.array([1j, -1j, -1 - 1j, -1 + 1j])
            cv2.fillPoly(mask, [np.rint([corners.real, corners.imag]).T.astype(np.int32)], 255)
        return mask

    def moved(self, step: complex) -> "BeltEdges":
        return BeltEdges(self.first.moved(step), self.second.moved(step))
