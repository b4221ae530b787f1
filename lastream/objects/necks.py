"""Parts things that touch at a corner."""

import cv2
import numpy as np

NECK_DEPTH = 1.5  # cells from the outside, so that a neck is at most two cells wide
BODY_DEPTH = 2.5  # a thing that is thin all over, such as a wire, has no neck


def split_at_necks(border: np.ndarray) -> list[np.ndarray]:
    """The borders of the bodies within a blob's border, or that border itself if there is only one body."""
    left, top, width, height = cv2.boundingRect(border)
    if max(width, height) < 4 * BODY_DEPTH:
        return [border]
    inside = np.zeros((height + 2, width + 2), np.uint8)
    cv2.fillPoly(inside, [border], 1, offset=(1 - left, 1 - top))
    depth = cv2.distanceTransform(inside, cv2.DIST_L2, 3)
    count, cores = cv2.connectedComponents((depth > NECK_DEPTH).view(np.uint8))
    if count <= 2 or len(bodies := np.unique(cores[depth >= BODY_DEPTH])) < 2:
        return [border]
    distances = [cv2.distanceTransform((cores != body).view(np.uint8), cv2.DIST_L2, 3) for body in bodies]
    nearest = np.argmin(distances, axis=0)
    return [_border(inside & (nearest == number), (left - 1, top - 1)) for number in range(len(bodies))]


def _border(mask: np.ndarray, corner: tuple[int, int]) -> np.ndarray:
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE, offset=corner)
    return max(contours, key=len).reshape(-1, 2)
