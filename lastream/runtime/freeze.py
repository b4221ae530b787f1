"""Telling a camera that repeats its last frame from one that watches a still scene."""

import numpy as np

from lastream.frame import Frame

SAMPLE_STEP = 9973  # noise shows in the first few of these samples, so only a repeat pays for the full comparison


def is_repeat(frame: Frame, last: Frame, noisy: bool) -> bool:
    """Equal pixels are a repeat if sensor noise should have changed them, or if the source's clock stood still too.

    A video codec removes the noise of a still scene, and so does clipping to plain black or white.
    """
    image, before = frame.image, last.image
    if image.shape != before.shape or any(image.item(n) != before.item(n) for n in range(0, image.size, SAMPLE_STEP)):
        return False
    if not np.array_equal(image, before):
        return False
    return frame.time_s <= last.time_s or (noisy and frame.image.min() != frame.image.max())
