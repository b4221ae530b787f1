"""Circles that were refused for being just under the least radius, so that the user can be told of them."""

import math

import numpy as np

MAX_UNDERSIZED = 32  # that are noted in one frame
_LEAST_SHARE = 0.6  # of the least radius; a smaller circle is not just under it
_SIZE_CLASS = 0.05  # the width of a class of sizes, in log radius
_RECUR_FRAMES = 100


class UndersizedFilter:
    """Such circles are not tracked, so in a stream their size must recur instead. A chance circle's seldom does."""

    def __init__(self, min_radius: float) -> None:
        self._least_radius = _LEAST_SHARE * min_radius
        self._last_frames: dict[int, int] = {}  # for each class of size, the last frame that had a circle of it

    def lasting(self, circles: np.ndarray, warm_frame: int | None) -> np.ndarray:
        """Those of a frame's circles, as rows of x, y and radius, that are worth telling of."""
        if warm_frame is None:
            self._last_frames.clear()
        if not len(circles):
            return circles
        circles = circles[circles[:, 2] >= self._least_radius]
        classes = [round(math.log(radius) / _SIZE_CLASS) for radius in circles[:, 2].tolist()]
        if warm_frame is not None:
            has_recurred = [warm_frame - self._last_frame_near(size) <= _RECUR_FRAMES for size in classes]
            circles = circles[np.array(has_recurred, bool)]
        self._last_frames.update(dict.fromkeys(classes, warm_frame or 0))
        return circles

    def _last_frame_near(self, size_class: int) -> float:
        return max(self._last_frames.get(size_class + step, -math.inf) for step in (-1, 0, 1))
