"""One plane for grey pictures that a decoder delivers as three."""

import cv2
import numpy as np


class GreyFilter:
    """Gives one plane for as long as all three are equal, and colour for good from the first frame where not."""

    def __init__(self) -> None:
        self._grey: bool | None = None

    def __call__(self, image: np.ndarray) -> np.ndarray:
        if image.ndim == 2 or self._grey is False:
            return image
        blue, green, red = cv2.split(image)
        # A blank first frame says nothing: colour videos often fade in from black.
        blank_start = self._grey is None and blue.min() == blue.max()
        self._grey = not blank_start and np.array_equal(blue, green) and np.array_equal(blue, red)
        return blue if self._grey else image
