"""A mark that is fixed beside the belt: a cross and a block on a dark plate, with nothing round in it."""

import cv2
import numpy as np

from lastream.simulation.sensor import FINE, blur

SIDE_PX = 48
CLEARANCE_PX = 40  # from its centre to the nearest part
PLATE_LEVEL, MARK_LEVEL = 30, 210
BARS_PX = ((-16, -3, 16, 3), (-3, -16, 3, 16), (8, -16, 16, -8))  # left, top, right, bottom


class Fiducial:
    def __init__(self, blur_px: float) -> None:
        self._half = half = FINE * SIDE_PX // 2
        plate = np.full((2 * half + 1, 2 * half + 1), PLATE_LEVEL, np.float32)
        for left, top, right, bottom in half + FINE * np.array(BARS_PX):
            plate[top : bottom + 1, left : right + 1] = MARK_LEVEL
        self._plate = blur(plate, blur_px, cv2.BORDER_REPLICATE)

    def paint(self, image: np.ndarray, x: float, y: float) -> None:
        """With its centre at (x, y), as far as it is in the image."""
        left, top = (max(round(at) - SIDE_PX // 2, 0) for at in (x, y))
        patch = image[top : max(round(y) + SIDE_PX // 2 + 1, 0), left : max(round(x) + SIDE_PX // 2 + 1, 0)]
        if patch.size:
            to_plate = np.array([[FINE, 0.0, self._half + FINE * (left - x)], [0, FINE, self._half + FINE * (top - y)]])
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            size = (patch.shape[1], patch.shape[0])
            plate = np.rint(cv2.warpAffine(self._plate, to_plate, size, None, flags, cv2.BORDER_REPLICATE))
            patch[:] = plate[..., None] if image.ndim == 3 else plate
