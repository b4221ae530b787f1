"""What the scene would look like with nothing on the belt, judged from one picture."""

from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np

from lastream.objects.cells import square

SAMPLES = 2500
FIT_ROUNDS = 6
BELT_LEVELS = 14.0  # a cell this near to the fitted lighting is belt, however even the belt is
SPANNING = 0.9  # of the view's width or height


class Bare(NamedTuple):
    planes: np.ndarray  # float32
    machinery: np.ndarray  # a mask


def estimate_bare(planes: np.ndarray, covered: np.ndarray) -> Bare:
    """The belt is the commonest tone, under smooth lighting. What runs from edge to edge beside it is machinery.

    `covered` masks cells known to hold parts, which on a full belt would outvote it.
    """
    picture = planes.astype(np.float32)
    lighting, tolerance = _fit_lighting(picture, covered)
    unlike = (np.abs(picture - lighting).max(axis=0) > tolerance).astype(np.uint8)
    belt = (cv2.dilate(unlike | covered, square(3)) == 0).astype(np.float32)
    reach = (max(min(belt.shape) // 8, 1) | 1,) * 2
    weight = cv2.blur(belt, reach) + 0.05
    bare = lighting + np.array([cv2.blur(plane * belt, reach) / weight for plane in picture - lighting])
    machinery = cv2.dilate(_spanning(unlike & (covered == 0)), square(3)) & (covered == 0)
    return Bare(np.where(machinery, picture, bare.clip(0, 255)), machinery)


def spans(width: int, height: int, shape: tuple[int, ...], share: float = SPANNING) -> bool:
    return width >= share * shape[1] or height >= share * shape[0]


def _fit_lighting(picture: np.ndarray, covered: np.ndarray) -> tuple[np.ndarray, float]:
    """A quadratic surface for each plane, grown from the commonest tone, and how far the belt strays from it."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side, dtype=np.float32) for side in covered.shape), indexing="ij")
    terms = np.array([np.ones_like(x), x, y, x * x, x * y, y * y]).reshape(6, -1)
    free = np.flatnonzero(covered == 0) if (covered == 0).mean() > 0.02 else np.arange(covered.size)
    chosen = np.random.default_rng(0).choice(free, min(SAMPLES, len(free)), replace=False)
    basis, tones = terms[:, chosen].T, picture.reshape(len(picture), -1)[:, chosen].T
    weights = np.zeros((6, len(picture)))
    weights[0] = common = _commonest(tones)
    tolerance = BELT_LEVELS
    for _ in range(FIT_ROUNDS):
        errors = reduce(np.maximum, np.abs(tones - basis @ weights).T)
        near = errors <= max(tolerance, errors.min())
        tolerance = max(BELT_LEVELS, 4 * float(np.median(errors[near])))
        # The ridge keeps the surface level where no belt shows.
        weights = np.linalg.solve(basis[near].T @ basis[near] + np.eye(6), basis[near].T @ (tones[near] - common))
        weights[0] += common
    return (weights.T.astype(np.float32) @ terms).reshape(picture.shape), tolerance


def _commonest(tones: np.ndarray) -> np.ndarray:
    candidates = tones[:64]
    near = (np.abs(plane[: len(candidates), None] - plane) <= BELT_LEVELS for plane in tones.T.copy())
    votes = np.count_nonzero(reduce(np.logical_and, near), axis=1)
    return candidates[votes.argmax()]


def _spanning(mask: np.ndarray) -> np.ndarray:
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(mask)
    wide = np.array([spans(width, height, mask.shape) for _, _, width, height, _ in boxes.tolist()], np.uint8)
    wide[0] = 0
    return wide.take(np.asarray(labels, np.intp))
