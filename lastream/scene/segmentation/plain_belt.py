"""Estimates how a scene would look when empty, from one picture of it with objects in view."""

from collections.abc import Sequence
from functools import reduce

import cv2
import numpy as np

from lastream.imaging.sampling import quick_median
from lastream.scene.segmentation.grid import square

FIT_SAMPLES = 2500  # cells to which the lighting is fitted
FIT_ROUNDS = 6
BELT_LEVELS = 14.0  # a cell this near to the fitted lighting is belt, however even the belt is
SPANNING = 0.9  # of the view's width or height: anything this long runs across it


def estimate_empty(planes: np.ndarray, covered: np.ndarray, is_stream: bool) -> np.ndarray:
    """Return float planes of the empty scene.

    The belt is the commonest tone, under smooth lighting. Anything else that spans the view is machinery. In a stream,
    so is all that reaches the border, since an object among that stands out once it moves. `covered` masks the cells
    that are known to hold parts, which on a full belt would be the commonest tone.
    """
    # The planes are changed in place, as touching fresh memory would take most of the time.
    empty, tolerance = _fit_lighting(planes, covered)
    residuals = planes - empty
    unlike = (_greatest_size(residuals) > tolerance).view(np.uint8)
    belt = (cv2.dilate(unlike | covered, square(3)) == 0).astype(np.float32)
    reach = (max(min(belt.shape) // 8, 1) | 1,) * 2
    weight = cv2.blur(belt, reach) + 0.05
    for levels, residual in zip(empty, residuals, strict=True):
        local = cv2.blur(residual * belt, reach) / weight
        levels += local
        residual -= local
    # Under uneven light the tolerance is wide, and a rail may show only against the belt just beside it.
    unlike |= cv2.blur(_greatest_size(residuals), (3, 3)) > BELT_LEVELS
    machinery = cv2.dilate(_machinery(unlike & (covered == 0), is_stream), square(3)) & (covered == 0)
    empty.clip(0, 255, out=empty)
    np.copyto(empty, planes, where=machinery.view(bool))
    return empty


def _greatest_size(residuals: np.ndarray) -> np.ndarray:
    """Return the greatest absolute value along the first axis."""
    return reduce(np.maximum, map(np.abs, residuals))


def spans(box: Sequence[int], shape: tuple[int, ...], share: float = SPANNING) -> bool:
    """Return whether a box runs across the view, like a rail or a seam. A part that nearly fills the view does not."""
    left, top, width, height = box
    is_clear_of_border = min(left, top, shape[1] - left - width, shape[0] - top - height) > 0
    is_compact = is_clear_of_border and 2 * min(width, height) > max(width, height)
    return not is_compact and (width >= share * shape[1] or height >= share * shape[0])


def _fit_lighting(planes: np.ndarray, covered: np.ndarray) -> tuple[np.ndarray, float]:
    """Fit a quadratic surface to each plane, starting from the commonest tone. Also returns the belt's tolerance."""
    down, across = (np.linspace(-1, 1, side, dtype=np.float32) for side in covered.shape)
    free = np.flatnonzero(covered == 0) if cv2.countNonZero(covered) < 0.98 * covered.size else np.arange(covered.size)
    chosen = np.random.default_rng(0).choice(free, min(FIT_SAMPLES, len(free)), replace=False)
    y, x = down[chosen // len(across)], across[chosen % len(across)]
    basis = np.array([np.ones_like(x), x, y, x * x, x * y, y * y], float).T
    tones = planes.reshape(len(planes), -1)[:, chosen].T.astype(float)
    weights = np.zeros((6, len(planes)))
    weights[0] = common = _commonest(tones)
    tolerance = BELT_LEVELS
    for _ in range(FIT_ROUNDS):
        errors = _greatest_size((tones - basis @ weights).T)
        near = errors <= max(tolerance, errors.min())
        tolerance = max(BELT_LEVELS, 4 * quick_median(errors[near]))
        fitted = basis.T * near
        # The ridge term keeps the surface level where no belt shows.
        weights = np.linalg.solve(fitted @ basis + np.eye(6), fitted @ (tones - common))
        weights[0] += common
    a, b, c, d, e, f = weights.astype(np.float32)[..., None]
    of_each_row = np.stack([a + down * (c + f * down), b + e * down, d * np.ones_like(down)], axis=-1)
    return of_each_row @ np.array([np.ones_like(across), across, across * across]), tolerance


def _commonest(tones: np.ndarray) -> np.ndarray:
    """Return that one of the first few tones which most others are near."""
    candidates = tones[:64]
    planes = tones.T.astype(np.int16, order="C")  # tones are whole numbers
    near = (np.abs(plane[: len(candidates), None] - plane) <= int(BELT_LEVELS) for plane in planes)
    votes = reduce(np.logical_and, near).view(np.uint8).sum(axis=1, dtype=np.uint16)
    return candidates[votes.argmax()]


def _machinery(unlike: np.ndarray, is_stream: bool) -> np.ndarray:
    """Return the connected pieces of a mask that span the view or, in a stream, reach its border."""
    if not cv2.countNonZero(unlike):
        return unlike
    _, numbered, boxes, _ = cv2.connectedComponentsWithStats(unlike)
    labels = np.asarray(numbered, np.intp)
    is_machinery = np.array([spans(box[:4], unlike.shape) for box in boxes.tolist()], np.uint8)
    if is_stream:
        for side in (labels[0], labels[-1], labels[:, 0], labels[:, -1]):
            is_machinery[side] = 1
    is_machinery[0] = 0
    return is_machinery.take(labels)
