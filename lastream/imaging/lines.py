"""The Hough transform for straight lines, in which each edge point votes only near its gradient's direction."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from lastream.values.frame import grey_levels

_ANGLES = 360  # the whole turn, so that the two sides of a stripe do not add up
SPREAD = 6  # a point votes this many bins to each side of its gradient's direction, which is noisy
_CANNY_LEVELS = (8, 16)  # of a 3x3 Sobel, after smoothing
_INLIER_PX = 1.5  # an edge point belongs to a line if it is this near it,
_MIN_INLIER_COS = math.cos(math.radians(20))  # and if its gradient is this well aligned with the line's normal
_MAX_PEAKS = 24


class StraightLine(NamedTuple):
    """The points with x cos(angle) + y sin(angle) = distance_px. The angle points to the brighter side."""

    angle_deg: float
    distance_px: float
    support_px: float  # the total length of the stretches where the image has an edge on it


def find_lines(image: np.ndarray, min_length_px: float = 40) -> list[StraightLine]:
    """Return the straight edges of a grey or BGR image, longest first. Gaps in an edge do not matter."""
    positions, directions = _edge_points(image)
    max_distance_px = math.ceil(math.hypot(*image.shape[:2]))
    votes = vote(positions, np.angle(directions), max_distance_px)
    lines: list[StraightLine] = []
    for _ in range(_MAX_PEAKS):
        angle, distance = divmod(int(votes.argmax()), votes.shape[1])
        if votes[angle, distance] < max(min_length_px / 3, 2):  # an edge may straddle cells, and bend a little
            break
        normal = np.exp(2j * np.pi * angle / _ANGLES)
        line, inliers = _fit_line(positions, directions, normal, distance - max_distance_px)
        if line.support_px >= min_length_px:
            lines.append(line)
        # Take back the votes of this line's points, so that the next peak is another line.
        cells = _accumulator_cells(positions[inliers], np.angle(directions[inliers]), max_distance_px)
        np.subtract.at(votes.reshape(-1), cells, np.int32(1))
        votes[angle, distance] = 0
        positions, directions = positions[~inliers], directions[~inliers]
    return sorted(lines, key=lambda line: -line.support_px)


def _edge_points(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of Canny's edge points and the unit directions of their gradients, both as x + iy."""
    smooth = cv2.GaussianBlur(grey_levels(image), (0, 0), 1.2)
    dx, dy = cv2.Sobel(smooth, cv2.CV_32F, 1, 0), cv2.Sobel(smooth, cv2.CV_32F, 0, 1)
    y, x = cv2.Canny(dx.astype(np.int16), dy.astype(np.int16), *_CANNY_LEVELS, L2gradient=True).nonzero()
    gradients = dx[y, x] + 1j * dy[y, x]
    return x + 1j * y, gradients / np.abs(gradients)


def vote(positions: np.ndarray, angles: np.ndarray, max_distance_px: int) -> np.ndarray:
    """Return the Hough accumulator for edge points, indexed by [angle, distance + max_distance_px]."""
    cells = _accumulator_cells(positions, angles, max_distance_px)
    votes = np.bincount(cells, minlength=_ANGLES * (2 * max_distance_px + 1))
    return votes.astype(np.int32).reshape(_ANGLES, -1)


def _accumulator_cells(positions: np.ndarray, angles: np.ndarray, max_distance_px: int) -> np.ndarray:
    """Return the flat index in the accumulator of every vote of these edge points."""
    nearest_bins = np.rint(angles * _ANGLES / math.tau).astype(int)
    bins = (nearest_bins[:, None] + np.arange(-SPREAD, SPREAD + 1)) % _ANGLES
    bin_angles = np.arange(_ANGLES) * math.tau / _ANGLES
    distances = positions.real[:, None] * np.cos(bin_angles)[bins] + positions.imag[:, None] * np.sin(bin_angles)[bins]
    return (bins * (2 * max_distance_px + 1) + np.rint(distances).astype(int) + max_distance_px).ravel()


def _fit_line(
    positions: np.ndarray, directions: np.ndarray, normal: complex, distance: float
) -> tuple[StraightLine, np.ndarray]:
    """Refine the line of a peak by total least squares. Return the line, and a mask of its edge points."""
    aligned = (directions / normal).real > _MIN_INLIER_COS
    for _ in range(3):
        inliers = aligned & (np.abs((positions * normal.conjugate()).real - distance) <= _INLIER_PX)
        if inliers.sum() < 2:
            return StraightLine(0, 0, 0), inliers
        centre = positions[inliers].mean()
        minor_axis = 1j * np.exp(0.5j * np.angle(np.square(positions[inliers] - centre).sum()))
        normal = minor_axis if (minor_axis / normal).real > 0 else -minor_axis
        distance = (centre / normal).real
    step = 1 / max(abs(normal.real), abs(normal.imag))  # between neighbouring pixels of a slanted line
    support = step * len(np.unique(np.rint((positions[inliers] / normal).imag / step)))
    return StraightLine(math.degrees(np.angle(normal)) % 360, float(distance), float(support)), inliers
