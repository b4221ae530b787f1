"""Whether a camera gets any light, and whether its lamp has just gone out."""

from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from lastream.values.frame import Frame, white_level_of

SAMPLES = 128  # along each side, at most
PATCH = 4  # samples along each side; their mean takes out noise
QUICK_SAMPLES = 3  # along each side; if all of these are bright, the frame is not dark
BRIGHTEST_SHARE = 2.0  # times the dark level; a brighter patch shows that the light is on
CAPTION_SHARE = 0.125  # of the height, at the top and bottom, where network cameras write their name and the time
BELT_PERCENTILE = 10  # of the patches: this is the belt's level even if bright parts crowd it
FALLEN_SHARE = 0.5  # of the belt's usual level; below this, its lamp has failed
LEAST_FALL_SHARE = 0.3  # of the dark level; a smaller fall may be the drift of the sensor's black
USUAL_S = 2.0  # over which the belt's usual level is taken; longer than a lamp takes to fade
MOST_USUAL_FRAMES = 1000
# Set on simulated parts that were in view for six frames: two dark frames lost parts, and one lost none unnoticed.
BLINDING_FRAMES = 2
FLICKER_HZ = 100  # of a lamp on the mains; a faster camera can take two frames in one of its dips


class Light(NamedTuple):
    """What one frame shows of the light. Levels are in multiples of the dark level."""

    is_dark: bool
    belt_level: float
    is_middle_lit: bool


class Darkness:
    """Tells a camera that gets no light from one that watches an empty dark belt.

    A frame is dark if half of its patches are below the level, and none is much above it.
    """

    def __init__(self, level_percent: float) -> None:
        self._share = level_percent / 100
        self._white_level = 0

    def is_dark(self, frame: Frame) -> bool:
        return self.measure(frame).is_dark

    def measure(self, frame: Frame) -> Light:
        image = frame.image
        self._white_level = frame.white_level or white_level_of(_sample(image, SAMPLES // PATCH), self._white_level)
        level = max(self._share * self._white_level, 1e-6)
        margin = int(CAPTION_SHARE * image.shape[0])
        image = image[margin : image.shape[0] - margin]
        if (least := float(min(_sample(image, QUICK_SAMPLES).flat)) / level) > BRIGHTEST_SHARE:
            return Light(False, least, True)
        samples = cv2.medianBlur(np.ascontiguousarray(_sample(image, SAMPLES)), 3).astype(np.float32)  # no hot pixels
        size = max(samples.shape[1] // PATCH, 1), max(samples.shape[0] // PATCH, 1)
        patches = cv2.resize(samples, size, interpolation=cv2.INTER_AREA) / level
        # Any one colour will do: under a red lamp the others stay black.
        patches = patches.max(axis=2) if patches.ndim == 3 else patches
        down, across = (side // 4 for side in patches.shape)
        middle = patches[down : patches.shape[0] - down, across : patches.shape[1] - across]
        ordered = np.sort(patches, axis=None)
        is_dark = bool(ordered[-1] <= BRIGHTEST_SHARE and ordered[len(ordered) // 2] <= 1)
        belt_level = float(ordered[len(ordered) * BELT_PERCENTILE // 100])
        return Light(is_dark, belt_level, bool(middle.max() > BRIGHTEST_SHARE))


class Blackout:
    """Tells a lamp that has gone out from a black belt whose last part has left, as both give dark frames.

    Parts leave at the border, and the belt stays as it was. Without the lamp the belt darkens, or the middle does.
    """

    def __init__(self, fps: float) -> None:
        self.frames = 0  # that it has lasted; 0 while the lamp is on
        self._belt_levels: deque[float] = deque(maxlen=min(max(round(USUAL_S * fps), 1), MOST_USUAL_FRAMES))
        self._was_middle_lit = False
        self._blinding_frames = BLINDING_FRAMES + (fps > FLICKER_HZ)

    @property
    def is_blinding(self) -> bool:
        """It has lasted long enough for a part to be lost."""
        return self.frames >= self._blinding_frames

    def follow(self, light: Light) -> None:
        if light.is_dark and (self.frames or self._was_middle_lit or self._has_fallen(light.belt_level)):
            self.frames += 1
            return
        self.frames = 0
        self._belt_levels.append(light.belt_level)
        self._was_middle_lit = light.is_middle_lit

    def _has_fallen(self, level: float) -> bool:
        usual = float(np.median(self._belt_levels)) if self._belt_levels else 0.0
        return level < min(FALLEN_SHARE * usual, usual - LEAST_FALL_SHARE)


def _sample(image: np.ndarray, most: int) -> np.ndarray:
    down, across = (-(-side // most) for side in image.shape[:2])
    return image[down // 2 :: down, across // 2 :: across]
