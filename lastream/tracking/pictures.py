"""What the pictures themselves say of motion: that one repeats the last, and how far the belt's texture has gone."""

from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np

from lastream.values.frame import Frame, grey_levels

SAMPLES = 48  # along each side of the picture
REPEAT_SHARE = 0.1  # of the usual change, as a sum of squares; set on compressed video with repeated pictures
COPY_SHARE = 0.02  # of white; a part that stands out less is not detected either
CHANGES_KEPT = 18  # enough for three new pictures among repeats that have not been noticed
TEXTURE_SIDE_PX = 640  # a larger picture is reduced to about this
LEAST_CORRELATION, LEAST_SIGMAS = 0.1, 8.0  # by which the texture must favour one step over all others


class RepeatFinder:
    """Notices a picture that differs from the last far less than pictures have been differing."""

    def __init__(self) -> None:
        self._last = np.zeros(0)
        self._change = 0.0
        self._changes: deque[float] = deque(maxlen=CHANGES_KEPT)
        self._usual = 0.0

    def looks_repeated(self, image: np.ndarray) -> bool:
        last = self._last
        self._last = sample = image[:: len(image) // SAMPLES + 1, :: image.shape[1] // SAMPLES + 1].copy()
        if sample.shape != last.shape or sample.dtype != last.dtype:
            return False
        self._change = change = cv2.norm(sample, last, cv2.NORM_L2SQR)
        if change < REPEAT_SHARE * self._usual:
            return True
        self.was_no_repeat()
        return False

    def was_no_repeat(self) -> None:
        """Things moved in the last picture, however little it changed."""
        self._changes.append(self._change)
        self._usual = sorted(self._changes)[-3:][0]  # the third largest, as a flash makes two


def is_copy(first: Frame, second: Frame) -> bool:
    """Whether no patch of a few pixels differs by more than noise and compression make it."""
    if (first.image.shape, first.image.dtype) != (second.image.shape, second.image.dtype):
        return False
    most = COPY_SHARE * second.white_level
    if cv2.norm(first.image, second.image, cv2.NORM_INF) <= most:
        return True
    old, new = (_halved(_halved(each.image)) for each in (first, second))
    return cv2.norm(old, new, cv2.NORM_INF) <= most


def _halved(image: np.ndarray) -> np.ndarray:
    """OpenCV has a quick way for just this factor."""
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) if min(image.shape[:2]) > 1 else image


def step_of_texture(before: np.ndarray, after: np.ndarray, found: np.ndarray, steps: Sequence[complex]) -> int | None:
    """Which of the steps the bare belt has made between two images, if it shows that. `found` is of DETECTION."""
    scale = max(max(after.shape[:2]) // TEXTURE_SIDE_PX, 1)
    old, new = _texture(before, scale), _texture(after, scale)
    bare = np.full(new.shape, 255, np.uint8)
    for centre, radius in zip(found["centre"].tolist(), found["radius"].tolist(), strict=True):
        # Parts that were not found at the border lie a step from others, and fit every step as those do.
        for place in {centre, *(centre + sign * (step - steps[0]) for step in steps for sign in (1, -1))}:
            cv2.circle(
                bare, (round(place.real / scale), round(place.imag / scale)), round(1.15 * radius / scale) + 6, 0, -1
            )
    scores = [_correlation(old, new, bare > 0, step / scale) for step in steps]
    best, second = sorted(scores, reverse=True)[:2]
    least = max(LEAST_CORRELATION, LEAST_SIGMAS / np.sqrt(cv2.countNonZero(bare) / 4 + 1))
    return scores.index(best) if best - max(second, 0) > least else None


def _texture(image: np.ndarray, scale: int) -> np.ndarray:
    grey = cv2.resize(grey_levels(image), None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
    return cv2.blur(grey, (2, 2)) - cv2.blur(cv2.blur(grey, (2, 2)), (7, 7))


def _correlation(old: np.ndarray, new: np.ndarray, bare: np.ndarray, step: complex) -> float:
    """Of signs, so that a few strong edges that stand or repeat do not outweigh the grain."""
    move = np.array([[1, 0, step.real], [0, 1, step.imag]])
    moved = cv2.warpAffine(old, move, old.shape[::-1])
    is_used = bare & (moved != 0)
    agreement = np.sign(moved[is_used]) * np.sign(new[is_used])
    return float(agreement.mean()) if agreement.size else 0.0
