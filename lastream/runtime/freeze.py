"""Telling a camera that repeats its last frame from one that watches a still scene."""

import numpy as np

from lastream.frame import Frame

SAMPLE_STEP = 37  # pixels; noise shows in a sparse sample, so only a real repeat pays for the full comparison


def is_repeat(frame: Frame, last: Frame, noisy: bool) -> bool:
    """Equal pixels are a repeat if sensor noise should have changed them, or if the source's clock stood still too.

    A video codec removes the noise of a still scene, and so does clipping to plain black or white.
    """
    sample = np.s_[::SAMPLE_STEP, ::SAMPLE_STEP]
    if not (np.array_equal(frame.image[sample], last.image[sample]) and np.array_equal(frame.image, last.image)):
        return False
    return frame.time_s <= last.time_s or (noisy and frame.image.min() != frame.image.max())
