"""Notices a picture that only repeats the last, as those of a video whose frame rate was raised do."""

from collections import deque

import cv2
import numpy as np

from lastream.imaging.planes import RUN, read_only
from lastream.kernels.jit import inline, int16, int64, kernel, uint64
from lastream.kernels.simd import bits, convert, first_bit, full, load
from lastream.values.frame import Frame, to_8_bits

SAMPLES = 48  # pixels along each side of the picture that are compared with the last
REPEAT_SHARE = 0.1  # of the usual change, as a sum of squares; set on compressed video with repeated pictures
CHANGES_KEPT = 18  # enough for three new pictures among repeats that have not been noticed
COPY_LEVELS = 5.5  # of 255: by how much a patch of a copy may differ. A part that stands out less is not detected.
PATCH_PX = 4


class RepeatFinder:
    """Notices a picture that differs from the last far less than pictures have been differing."""

    def __init__(self) -> None:
        self._last_sample: np.ndarray = np.zeros(0)
        self._change = 0.0
        self._changes: deque[float] = deque(maxlen=CHANGES_KEPT)
        self._usual_change = 0.0

    def looks_repeated(self, image: np.ndarray) -> bool:
        """Compare the next picture with the last, on a coarse grid of pixels."""
        sample = cv2.resize(image, (SAMPLES, SAMPLES), interpolation=cv2.INTER_NEAREST)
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
    width, height = second.size
    if height < PATCH_PX or width < RUN:  # too small for the kernel, and quickly searched again
        return False
    old, new = (_as_rows(frame.image, second.white_level) for frame in (first, second))
    return _patches_agree(old, new, new.shape[1] // width)


def _as_rows(image: np.ndarray, white_level: int) -> np.ndarray:
    return read_only(np.ascontiguousarray(to_8_bits(image, white_level)).reshape(len(image), -1))


@kernel
def _patches_agree(old: np.ndarray, new: np.ndarray, channels: int) -> bool:
    """A patch can differ only if one of its columns does, so those are compared first, a vector at a time."""
    height, row_bytes = new.shape
    for next_top in range(0, height, PATCH_PX):
        top = min(next_top, height - PATCH_PX)
        for next_start in range(0, row_bytes, RUN):
            start = min(next_start, row_bytes - RUN)
            column_sums = full(0, int16, RUN)
            for y in range(top, top + PATCH_PX):
                at = y * row_bytes + start
                column_sums += convert(load(new, at, RUN), int16) - convert(load(old, at, RUN), int16)
            lanes = bits(abs(column_sums) > int(PATCH_PX * COPY_LEVELS))
            while lanes:
                if _patch_differs(old, new, top, start + first_bit(lanes), channels):
                    return False
                lanes &= lanes - uint64(1)
    return True


@inline
def _patch_differs(old: np.ndarray, new: np.ndarray, top: int, column: int, channels: int) -> bool:
    """Compare the patch that holds a column of bytes, in that column's channel."""
    patch_bytes = PATCH_PX * channels
    left = min(column - column % patch_bytes, new.shape[1] - patch_bytes) + column % channels
    difference = 0
    for y in range(top, top + PATCH_PX):
        for x in range(PATCH_PX):
            difference += int64(new[y, left + x * channels]) - int64(old[y, left + x * channels])
    return abs(difference) > PATCH_PX**2 * COPY_LEVELS
