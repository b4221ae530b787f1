"""Detects a camera that gets no light, and a lamp that has just gone out."""

import math
from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from lastream.values.frame import Frame, white_level_of

SAMPLES_PER_SIDE = 128  # a frame is subsampled to at most this many pixels each way
PATCH_SIDE = 4  # samples are averaged in square patches of this side, to remove noise
QUICK_SAMPLES_PER_SIDE = 3  # if all of this coarse grid is bright, the frame is not examined further
LIT_LEVEL = 2.0  # times the dark level; a brighter patch shows that the light is on
CAPTION_SHARE = 0.125  # of the height is ignored at the top and bottom, where network cameras write a name and time
BELT_PERCENTILE = 10  # this percentile of the patches is the belt's level, even if bright parts crowd it
FALLEN_SHARE = 0.5  # the lamp has failed if the belt falls below this share of its usual level
MIN_FALL_LEVEL = 0.3  # times the dark level; a smaller fall may be a drift of the sensor's black level
USUAL_WINDOW_S = 2.0  # the belt's usual level is its median over this time, which is longer than a lamp takes to fade
MAX_USUAL_FRAMES = 1000
# Set on simulated parts that were in view for six frames: two dark frames lost parts, and one lost none unnoticed.
BLINDING_FRAMES = 2
FLICKER_HZ = 100  # a mains lamp flickers at this rate; a faster camera can take two frames in one of its dips


class Light(NamedTuple):
    """How bright one frame is. `belt_level` is in multiples of the dark level."""

    is_dark: bool
    belt_level: float
    is_middle_lit: bool


class Darkness:
    """Tells a camera that gets no light from one that watches an empty dark belt.

    A frame is dark if half of its patches are below the dark level, and none is much above it.
    """

    def __init__(self, level_percent: float) -> None:
        self._dark_share = level_percent / 100
        self._white_level = 0

    def is_dark(self, frame: Frame) -> bool:
        return self.measure(frame).is_dark

    def measure(self, frame: Frame) -> Light:
        image = frame.image
        self._white_level = frame.white_level or white_level_of(
            _subsample(image, SAMPLES_PER_SIDE // PATCH_SIDE), self._white_level
        )
        dark_level = max(self._dark_share * self._white_level, 1e-6)
        caption_px = int(CAPTION_SHARE * image.shape[0])
        image = image[caption_px : image.shape[0] - caption_px]
        dimmest_level = float(min(_subsample(image, QUICK_SAMPLES_PER_SIDE).flat)) / dark_level
        if dimmest_level > LIT_LEVEL:
            return Light(is_dark=False, belt_level=dimmest_level, is_middle_lit=True)

        patches = _patch_means(image) / dark_level
        rows, columns = patches.shape
        middle = patches[rows // 4 : rows - rows // 4, columns // 4 : columns - columns // 4]
        ordered = np.sort(patches, axis=None)
        return Light(
            is_dark=bool(ordered[-1] <= LIT_LEVEL and ordered[len(ordered) // 2] <= 1),
            belt_level=float(ordered[len(ordered) * BELT_PERCENTILE // 100]),
            is_middle_lit=bool(middle.max() > LIT_LEVEL),
        )


class Blackout:
    """Tells a lamp that has gone out from a black belt whose last part has left, as both give dark frames.

    Parts leave at the border of the image, and the belt keeps its level. When the lamp fails, either the belt darkens
    or a part vanishes from the middle of the image.
    """

    def __init__(self, fps: float) -> None:
        self.frames = 0  # how long the blackout has lasted; 0 while the lamp is on
        window_frames = min(max(round(USUAL_WINDOW_S * fps), 1), MAX_USUAL_FRAMES)
        self._belt_levels: deque[float] = deque(maxlen=window_frames)
        self._was_middle_lit = False
        self._blinding_frames = BLINDING_FRAMES + 1 if fps > FLICKER_HZ else BLINDING_FRAMES

    @property
    def is_blinding(self) -> bool:
        """Whether the blackout has lasted long enough for a part to be missed."""
        return self.frames >= self._blinding_frames

    def update(self, light: Light) -> None:
        if light.is_dark and (self.frames or self._was_middle_lit or self._has_fallen(light.belt_level)):
            self.frames += 1
            return
        self.frames = 0
        self._belt_levels.append(light.belt_level)
        self._was_middle_lit = light.is_middle_lit

    def _has_fallen(self, level: float) -> bool:
        usual = float(np.median(self._belt_levels)) if self._belt_levels else 0.0
        return level < min(FALLEN_SHARE * usual, usual - MIN_FALL_LEVEL)


def _patch_means(image: np.ndarray) -> np.ndarray:
    """Return the mean level of each patch of the image, in its brightest colour channel."""
    samples = np.ascontiguousarray(_subsample(image, SAMPLES_PER_SIDE))
    samples = cv2.medianBlur(samples, 3).astype(np.float32)  # removes hot pixels
    size = max(samples.shape[1] // PATCH_SIDE, 1), max(samples.shape[0] // PATCH_SIDE, 1)
    patches = cv2.resize(samples, size, interpolation=cv2.INTER_AREA)
    # Under a red lamp the other channels stay black.
    return patches.max(axis=2) if patches.ndim == 3 else patches


def _subsample(image: np.ndarray, max_per_side: int) -> np.ndarray:
    """Return a view of evenly spaced pixels."""
    row_step = math.ceil(image.shape[0] / max_per_side)
    column_step = math.ceil(image.shape[1] / max_per_side)
    return image[row_step // 2 :: row_step, column_step // 2 :: column_step]
