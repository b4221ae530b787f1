"""Whether a camera gets any light."""

import cv2
import numpy as np

from lastream.values.frame import Frame, white_level_of

SAMPLES = 128  # along each side, at most
PATCH = 4  # samples along each side; their mean takes out noise
QUICK_SAMPLES = 3  # along each side; if all of these are bright, the frame is not dark
BRIGHTEST_SHARE = 2.0  # times the dark level; a brighter patch shows that the light is on
CAPTION_SHARE = 0.125  # of the height, at the top and bottom, where network cameras write their name and the time


class Darkness:
    """Tells a camera that gets no light from one that watches an empty dark belt.

    A frame is dark if half of its patches are below the level, and none is much above it.
    """

    def __init__(self, level_percent: float) -> None:
        self._share = level_percent / 100
        self._white_level = 0

    def is_dark(self, frame: Frame) -> bool:
        image = frame.image
        self._white_level = frame.white_level or white_level_of(_sample(image, SAMPLES // PATCH), self._white_level)
        level = self._share * self._white_level
        margin = int(CAPTION_SHARE * image.shape[0])
        image = image[margin : image.shape[0] - margin]
        if min(_sample(image, QUICK_SAMPLES).flat) > BRIGHTEST_SHARE * level:
            return False
        samples = cv2.medianBlur(np.ascontiguousarray(_sample(image, SAMPLES)), 3).astype(np.float32)  # no hot pixels
        size = max(samples.shape[1] // PATCH, 1), max(samples.shape[0] // PATCH, 1)
        patches = cv2.resize(samples, size, interpolation=cv2.INTER_AREA)
        # Any one colour will do: under a red lamp the others stay black.
        patches = patches.max(axis=2) if patches.ndim == 3 else patches
        return bool(patches.max() <= BRIGHTEST_SHARE * level and np.median(patches) <= level)


def _sample(image: np.ndarray, most: int) -> np.ndarray:
    down, across = (-(-side // most) for side in image.shape[:2])
    return image[down // 2 :: down, across // 2 :: across]
