"""Motion cues from the pixels: whether a picture repeats the last, and how far the belt's texture has moved."""

from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np

from lastream.values.frame import Frame, grey_levels

SAMPLES = 48  # pixels along each side of the picture, at tolerance, that are compared with the last
REPEAT_SHARE = 0.1  # of the usual change, as a sum of squares; set on compressed video with repeated pictures
COPY_SHARE = (
    0.02  # of white: the tolerance by which a copy differs. A part that stands out less is not detected either.
)
CHANGES_KEPT = 18  # enough for three new pictures among repeats that have not been noticed
TEXTURE_SIDE_PX = 640  # a larger picture is reduced to about this
# The texture must favour one step over all others by this much correlation, and by so many of its standard errors.
MIN_CORRELATION = 0.1
MIN_SIGMAS = 8.0


class RepeatFinder:
    """Notices a picture that differs from the last far less than pictures have been differing."""

    def __init__(self) -> None:
        self._last_sample = np.zeros(0)
        self._change = 0.0
        self._changes: deque[float] = deque(maxlen=CHANGES_KEPT)
        self._usual_change = 0.0

    def looks_repeated(self, image: np.ndarray) -> bool:
        """Compare the next picture with the last, on a coarse grid of pixels."""
        sample = image[:: len(image) // SAMPLES + 1, :: image.shape[1] // SAMPLES + 1].copy()
        last = self._last_sample
        self._last_sample = sample
        if sample.shape != last.shape or sample.dtype != last.dtype:
            return False
        self._change = cv2.norm(sample, last, cv2.NORM_L2SQR)
        if self._change < REPEAT_SHARE * self._usual_change:
            return True
        self.count_as_new_picture()
        return False

    def count_as_new_picture(self) -> None:
        """Take the last picture's change into the usual one. Call it if things moved in one that looked repeated."""
        self._changes.append(self._change)
        self._usual_change = sorted(self._changes)[-3:][0]  # the third largest, as a flash makes two


def is_copy(first: Frame, second: Frame) -> bool:
    """Whether no patch of a few pixels differs by more than noise and compression make it."""
    if (first.image.shape, first.image.dtype) != (second.image.shape, second.image.dtype):
        return False
    tolerance = COPY_SHARE * second.white_level
    if cv2.norm(first.image, second.image, cv2.NORM_INF) <= tolerance:
        return True
    old, new = (_halved(_halved(each.image)) for each in (first, second))
    return cv2.norm(old, new, cv2.NORM_INF) <= tolerance


def _halved(image: np.ndarray) -> np.ndarray:
    """The image at half its size. OpenCV has a quick way for just this factor."""
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) if min(image.shape[:2]) > 1 else image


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
