"""The Hough transform for straight lines, in which each edge point votes only near its gradient's direction."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from lastream.values.frame import grey_levels

_ANGLES = 360  # the whole turn, so that the two sides of a stripe do not add up
SPREAD = 6  # a point votes this many bins to each side of its gradient's direction, which is noisy
_CANNY_LEVELS = (8, 16)  # of a 3x3 Sobel, after smoothing
_NEAR_PX = 1.5
_ALIGNED = math.cos(math.radians(20))
_MOST_PEAKS = 24


class StraightLine(NamedTuple):
    """The points with x cos(angle) + y sin(angle) = distance_px. The angle points to the brighter side."""

    angle_deg: float
    distance_px: float
    support_px: float  # the length along which the image shows it


def find_lines(image: np.ndarray, min_length_px: float = 40) -> list[StraightLine]:
    """The straight edges of a grey or BGR image, longest first. Gaps in an edge do not matter."""
    positions, directions = _edge_points(image)
    reach = math.ceil(math.hypot(*image.shape[:2]))
    votes = vote(positions, np.angle(directions), reach)
    lines: list[StraightLine] = []
    for _ in range(_MOST_PEAKS):
        angle, distance = divmod(int(votes.argmax()), votes.shape[1])
        if votes[angle, distance] < max(min_length_px / 3, 2):  # an edge may straddle cells, and bend a little
            break
        line, own = _fit(positions, directions, np.exp(2j * np.pi * angle / _ANGLES), distance - reach)
        if line.support_px >= min_length_px:
            lines.append(line)
        np.subtract.at(votes.reshape(-1), _cells(positions[own], np.angle(directions[own]), reach), np.int32(1))
        votes[angle, distance] = 0
        positions, directions = positions[~own], directions[~own]
    return sorted(lines, key=lambda line: -line.support_px)


def _edge_points(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of Canny's edge points and the unit directions of their gradients, both as x + iy."""
    smooth = cv2.GaussianBlur(grey_levels(image), (0, 0), 1.2)
    dx, dy = cv2.Sobel(smooth, cv2.CV_32F, 1, 0), cv2.Sobel(smooth, cv2.CV_32F, 0, 1)
    y, x = cv2.Canny(dx.astype(np.int16), dy.astype(np.int16), *_CANNY_LEVELS, L2gradient=True).nonzero()
    gradients = dx[y, x] + 1j * dy[y, x]
    return x + 1j * y, gradients / np.abs(gradients)


def vote(positions: np.ndarray, angles: np.ndarray, reach: int) -> np.ndarray:
    """The accumulator, indexed by [angle, distance + reach]."""
    votes = np.bincount(_cells(positions, angles, reach), minlength=_ANGLES * (2 * reach + 1))
    return votes.astype(np.int32).reshape(_ANGLES, -1)


def _cells(positions: np.ndarray, angles: np.ndarray, reach: int) -> np.ndarray:
    bins = (np.rint(angles * _ANGLES / math.tau).astype(int)[:, None] + np.arange(-SPREAD, SPREAD + 1)) % _ANGLES
    turns = np.arange(_ANGLES) * math.tau / _ANGLES
    distances = positions.real[:, None] * np.cos(turns)[bins] + positions.imag[:, None] * np.sin(turns)[bins]
    return (bins * (2 * reach + 1) + np.rint(distances).astype(int) + reach).ravel()


def _fit(
    positions: np.ndarray, directions: np.ndarray, normal: complex, distance: float
) -> tuple[StraightLine, np.ndarray]:
    """Least squares on the points of a peak. Gives the line, and a mask of its points."""
    aligned = (directions / normal).real > _ALIGNED
    for _ in range(3):
        own = aligned & (np.abs((positions * normal.conjugate()).real - distance) <= _NEAR_PX)
        if own.sum() < 2:
            return StraightLine(0, 0, 0), own
        centre = positions[own].mean()
        across = 1j * np.exp(0.5j * np.angle(np.square(positions[own] - centre).sum()))
        normal = across if (across / normal).real > 0 else -across
        distance = (centre / normal).real
    step = 1 / max(abs(normal.real), abs(normal.imag))  # between neighbouring pixels of a slanted line
    support = step * len(np.unique(np.rint((positions[own] / normal).imag / step)))
    return StraightLine(math.degrees(np.angle(normal)) % 360, float(distance), float(support)), own
