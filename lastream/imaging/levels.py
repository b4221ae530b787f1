"""Converts pixels of any depth to the scale of 0 to 255.

A white level of 0 is decided from the image itself. That suits a whole picture but not a crop, which would come out
brighter the darker it is. For a crop, pass the level of its frame.
"""

import cv2
import numpy as np

from lastream.errors import InputError
from lastream.frame import white_level_of


def float_levels(image: np.ndarray, white_level: int = 0) -> np.ndarray:
    """As float32, with every channel. Floats are taken to be on that scale already."""
    levels = image.astype(np.float32)
    if image.dtype.kind == "u" and image.itemsize > 1:
        levels /= (white_level or white_level_of(image)) / 255
    return levels


def grey_levels(image: np.ndarray, white_level: int = 0) -> np.ndarray:
    """One float32 plane from grey or BGR."""
    if not image.size or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"An image must be grey or BGR and not empty, but its shape is {image.shape}.")
    levels = float_levels(image, white_level)
    return cv2.cvtColor(levels, cv2.COLOR_BGR2GRAY) if levels[0, 0].size > 1 else levels.reshape(levels.shape[:2])


def to_8_bits(image: np.ndarray, white_level: int = 0) -> np.ndarray:
    """As uint8. An 8-bit image is returned as it is, not copied."""
    if image.itemsize == 1:
        return image
    scale = 255 / (white_level or white_level_of(image))
    return cv2.convertScaleAbs(image.astype(np.uint16, copy=False), alpha=scale).reshape(image.shape)
