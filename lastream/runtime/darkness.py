"""Telling a camera that gets no light from one that watches an empty dark belt."""

import cv2
import numpy as np

SAMPLES = 128  # along each side, at most
PATCH = 4  # samples along each side; their mean takes out noise
GLANCE = 3  # samples along each side that settle a well-lit frame
BRIGHTEST_SHARE = 2.0  # times the dark level; a brighter patch shows that the light is on
CAPTION_SHARE = 0.125  # of the height, at the top and bottom, where network cameras write their name and the time
LEAST_DEEP_BITS = 10


class Darkness:
    """A frame is dark if half of its patches are below the level, and none is much above it."""

    def __init__(self, level_percent: float) -> None:
        self._share = level_percent / 100
        self._deep_bits = LEAST_DEEP_BITS

    def is_dark(self, image: np.ndarray, white_level: int | None) -> bool:
        level = self._share * (white_level or self._guess_white(image))
        margin = int(CAPTION_SHARE * image.shape[0])
        image = image[margin : image.shape[0] - margin]
        if min(_sample(image, GLANCE).flat) > BRIGHTEST_SHARE * level:
            return False
        samples = cv2.medianBlur(np.ascontiguousarray(_sample(image, SAMPLES)), 3).astype(np.float32)  # no hot pixels
        size = max(samples.shape[1] // PATCH, 1), max(samples.shape[0] // PATCH, 1)
        patches = cv2.resize(samples, size, interpolation=cv2.INTER_AREA)
        # Any one colour will do: under a red lamp the others stay black.
        patches = patches.max(axis=2) if patches.ndim == 3 else patches
        return bool(patches.max() <= BRIGHTEST_SHARE * level and np.median(patches) <= level)

    def _guess_white(self, image: np.ndarray) -> int:
        """A USB camera does not say how many of 16 bits it fills, so the brightest sample so far tells."""
        if image.itemsize == 1:
            return 255
        bits = int(_sample(image, SAMPLES // PATCH).max()).bit_length()
        self._deep_bits = max(self._deep_bits, bits + bits % 2)
        return (1 << self._deep_bits) - 1


def _sample(image: np.ndarray, most: int) -> np.ndarray:
    down, across = (-(-side // most) for side in image.shape[:2])
    return image[down // 2 :: down, across // 2 :: across]
