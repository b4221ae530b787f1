"""OpenCV's circle Hough transform, on the edges that the other methods get."""

import math

import cv2
import numpy as np

from lastream.detection.classic.masking import claim, mask, offsets
from lastream.detection.classic.matching import beta
from lastream.detection.classic.scene import Scene
from lastream.detection.triplets import Triple
from lastream.geometry import Circle

_MAX_PIXELS = 1_000_000  # a larger edge map is shrunk, as OpenCV's time cannot be limited otherwise
_BLUR_PX = 1.2  # gives the lines a gradient that points along their normal
_CANNY_THRESHOLD = 100
_PERFECTNESS = 0.6
_FLANK_PX = 3.0


def find_circles(scene: Scene) -> list[Circle]:
    """OpenCV takes no edge map, only a picture. In a picture of the edges it sees both flanks of each line.

    So each circle is moved onto the line, best match first, and masking then drops the circle of the other flank.
    """
    shrink = math.ceil(math.sqrt(scene.edges.size / _MAX_PIXELS))
    flank_px = _FLANK_PX * shrink
    circles = []
    for rough in sorted(_transform(scene, shrink), key=lambda rough: (-_match(scene, rough, shrink), rough)):
        if scene.budget[0] <= 0:
            break
        nearby = _points_around(scene, rough, 3 * flank_px)
        moved = _onto_line(nearby, rough, flank_px)
        if moved and scene.min_radius <= moved[2] <= scene.max_radius:
            circle, rest = claim(nearby, moved)
            if circle:
                circles.append(circle)
                mask(nearby, rest)
    return circles


def _match(scene: Scene, rough: Triple, shrink: int) -> float:
    x, y, radius = rough
    return sum(beta(scene, (x, y, max(radius + shrink * step, 1.0))) for step in (-2, -1, 0, 1, 2))


def _points_around(scene: Scene, circle: Triple, margin_px: float) -> Scene:
    x, y, reach = circle[0], circle[1], circle[2] + margin_px
    left, top, right, bottom = (max(round(side), 0) for side in (x - reach, y - reach, x + reach, y + reach))
    window = scene.edges[top : bottom + 1, left : right + 1]
    scene.budget[0] -= window.size
    rows, columns = np.nonzero(window)
    return scene._replace(x=columns + left, y=rows + top)


def _onto_line(scene: Scene, rough: Triple, reach_px: float) -> Triple | None:
    """One step of least squares on the edge points within reach."""
    offset = offsets(scene, rough)
    near = np.abs(offset) <= reach_px
    if np.count_nonzero(near) < 3:
        return None
    angle = np.arctan2(scene.y[near] - rough[1], scene.x[near] - rough[0])
    slopes = np.column_stack([np.cos(angle), np.sin(angle), np.ones(angle.size)])
    x, y, radius = (rough + np.linalg.lstsq(slopes, offset[near])[0]).tolist()
    return x, y, radius


def _transform(scene: Scene, shrink: int) -> list[Triple]:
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
    return [(x, y, radius) for x, y, radius in rows.tolist()]
