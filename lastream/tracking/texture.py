"""Finds how far the belt's own texture has moved, for when evenly spaced parts leave its speed in doubt."""

from collections.abc import Sequence

import cv2
import numpy as np

from lastream.values.frame import grey_levels

TEXTURE_SIDE_PX = 640  # a larger picture is reduced to about this
# The texture must favour one step over all others by this much correlation, and by so many of its standard errors.
MIN_CORRELATION = 0.1
MIN_SIGMAS = 8.0


def choose_step_by_texture(
    before: np.ndarray, after: np.ndarray, found: np.ndarray, steps: Sequence[complex]
) -> int | None:
    """The index of the step that the bare belt has made between two images, or None if its texture does not tell.

    `found` is an array of DETECTION, with the objects in `after`.
    """
    scale = max(max(after.shape[:2]) // TEXTURE_SIDE_PX, 1)
    old, new = _texture(before, scale), _texture(after, scale)
    bare_belt = np.full(new.shape, 255, np.uint8)
    # Parts that were not found at the border lie a step from others, and fit every step as those do.
    offsets = {sign * (step - steps[0]) for step in steps for sign in (1, -1)}
    for centre, radius in zip(found["centre"].tolist(), found["radius"].tolist(), strict=True):
        masked_radius = round(1.15 * radius / scale) + 6
        for offset in offsets:
            place = centre + offset
            cv2.circle(bare_belt, (round(place.real / scale), round(place.imag / scale)), masked_radius, 0, -1)
    scores = [_correlation(old, new, bare_belt > 0, step / scale) for step in steps]
    best, second = sorted(scores, reverse=True)[:2]
    margin = max(MIN_CORRELATION, MIN_SIGMAS / np.sqrt(cv2.countNonZero(bare_belt) / 4 + 1))
    return scores.index(best) if best - max(second, 0) > margin else None


def _texture(image: np.ndarray, scale: int) -> np.ndarray:
    """The fine detail of an image that is reduced `scale` times: a band-pass of its grey levels."""
    grey = cv2.resize(grey_levels(image), None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
    smooth = cv2.blur(grey, (2, 2))
    return smooth - cv2.blur(smooth, (7, 7))


def _correlation(old: np.ndarray, new: np.ndarray, bare: np.ndarray, step: complex) -> float:
    """How well `old`, moved by `step`, matches `new` on the bare belt.

    Only signs are compared, so that a few strong edges that stand or repeat do not outweigh the grain.
    """
    translation = np.array([[1, 0, step.real], [0, 1, step.imag]])
    moved = cv2.warpAffine(old, translation, old.shape[::-1])
    is_used = bare & (moved != 0)
    agreement = np.sign(moved[is_used]) * np.sign(new[is_used])
    return float(agreement.mean()) if agreement.size else 0.0
