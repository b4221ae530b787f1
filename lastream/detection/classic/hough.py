"""OpenCV's circle Hough transform, on the edges that the other methods get."""

import math

import cv2
import numpy as np

from lastream.detection.classic.masking import claim, offsets
from lastream.detection.classic.scene import Scene
from lastream.geometry import Circle

_MAX_PIXELS = 1_000_000  # a larger edge map is shrunk, as OpenCV's time cannot be limited otherwise
_BLUR_PX = 1.2  # gives the lines a gradient that points along their normal
_CANNY_THRESHOLD = 100
_PERFECTNESS = 0.6
_FLANK_PX = 3.0


def find_circles(scene: Scene) -> list[Circle]:
    """OpenCV takes no edge map, only a picture. In a picture of the edges it sees both flanks of each line.

    So each circle's radius is moved onto the line, and masking then drops the circle of the other flank.
    """
    shrink = math.ceil(math.sqrt(scene.edges.size / _MAX_PIXELS))
    circles = []
    for x, y, radius in _transform(scene, shrink):
        if scene.budget[0] <= 0:
            break
        offset = offsets(scene, (x, y, radius))
        near = offset[np.abs(offset) <= _FLANK_PX * shrink]
        if near.size and scene.min_radius <= (radius := radius + float(np.median(near))) <= scene.max_radius:
            circle, rest = claim(scene, (x, y, radius))
            if circle:
                circles.append(circle)
                scene = rest
    return circles


def _transform(scene: Scene, shrink: int) -> list[list[float]]:
    if scene.x.size < 3 or scene.max_radius < scene.min_radius:
        return []
    picture = np.zeros([-(-side // shrink) for side in scene.edges.shape], np.uint8)
    picture[scene.y // shrink, scene.x // shrink] = 255
    found = cv2.HoughCircles(
        cv2.GaussianBlur(picture, (0, 0), _BLUR_PX),
        cv2.HOUGH_GRADIENT_ALT,
        dp=1.5,
        minDist=max(scene.min_radius / shrink, 2),
        param1=_CANNY_THRESHOLD,
        param2=_PERFECTNESS,
        minRadius=max(int(scene.min_radius / shrink - _FLANK_PX), 1),
        maxRadius=math.ceil(scene.max_radius / shrink + _FLANK_PX),
    )
    if found is None:
        return []
    middle = (shrink - 1) / 2  # of the pixels that became one
    rows = found.reshape(-1, 3).astype(float) * shrink + (middle, middle, 0)
    return sorted(rows.tolist(), key=lambda row: (-row[2], row))  # OpenCV's threads must not decide the order
