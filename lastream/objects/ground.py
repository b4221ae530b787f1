"""Remembers the bare belt and the machinery round it, and says how far each cell of a frame departs from them."""

from typing import NamedTuple

import cv2
import numpy as np

from lastream.objects.bare import estimate_bare
from lastream.objects.cells import square

SAMPLES = 600
LEARNING_RATE = 0.25  # at each lesson
SHAKE_CELLS = 2  # machinery may move this far in the picture
MACHINERY_PLAY = 0.25  # metal glints and clips, so it follows a change of exposure only to within this share
VERGE_SHARE = 0.04  # of the view's shorter side: beside the rails, where the belt's edge wanders and throws shadows
VERGE_LEVELS = 32
PEDESTAL = 16.0  # added before levels are divided, so that noise on a black belt is no change of exposure
MOST_GAIN = 1.8


class Departure(NamedTuple):
    """One frame against the ground, in levels of 255 and in the colour that differs most."""

    lighter: np.ndarray
    darker: np.ndarray
    noise: float  # standard deviation of the bare belt: its texture and the sensor's noise
    level: float  # of the bare belt


class Ground:
    """It learns only where nothing lies, so things on a stopped belt never fade into it."""

    def __init__(self, planes: np.ndarray, covered: np.ndarray) -> None:
        self._bare, self._machinery = estimate_bare(planes, covered)
        verge = cv2.dilate(self._machinery, square(2 * round(VERGE_SHARE * min(covered.shape)) + 1))
        self._allowance = verge * np.uint8(VERGE_LEVELS)
        self._spots = np.random.default_rng(0).integers(covered.size, size=SAMPLES)
        self._gain = 1.0
        self._prepare(covered)

    def compare(self, planes: np.ndarray) -> Departure:
        tones = planes.reshape(-1)[self._probes] + np.float32(PEDESTAL)
        self._gain = gain = _middle(tones / self._expected)
        noise = 1.48 * _middle(np.abs(tones - gain * self._expected))
        flat, offset = planes.reshape(self._low.shape), PEDESTAL * (gain - 1)
        low, high = self._low, self._high
        if abs(gain - 1) > 0.02:
            low, high = (cv2.addWeighted(limit, gain, limit, 0, offset) for limit in (low, high))
        lighter, darker = (d.reshape(planes.shape) for d in (cv2.subtract(flat, high), cv2.subtract(low, flat)))
        return Departure(lighter.max(axis=0), darker.max(axis=0), noise, gain * self._level + offset)

    def fits(self, planes: np.ndarray) -> bool:
        """False after a change too great to follow, as when the lamp is switched on."""
        if planes.shape != self._bare.shape:
            return False
        gain = _middle((planes.reshape(-1)[self._probes] + np.float32(PEDESTAL)) / self._expected)
        return 1 / MOST_GAIN < gain < MOST_GAIN

    def learn(self, planes: np.ndarray, taken: np.ndarray) -> None:
        """Follow the lighting in the frame last compared, but for the cells that things have `taken`."""
        taken = cv2.dilate(taken, square(2 * SHAKE_CELLS + 3))
        free = cv2.compare(taken, 0, cv2.CMP_EQ)  # type: ignore[call-overload]
        self._bare *= self._gain
        self._bare += PEDESTAL * (self._gain - 1)
        self._gain = 1.0
        for plane, bare in zip(planes, self._bare, strict=True):
            cv2.accumulateWeighted(plane, bare, LEARNING_RATE, free)
        self._prepare(taken)

    def adopt(self, planes: np.ndarray, mask: np.ndarray, machinery: bool) -> None:
        """Take the masked cells for ground from now on."""
        inside = mask > 0
        self._bare[:, inside] = (planes[:, inside] + PEDESTAL) / self._gain - PEDESTAL
        self._machinery[inside] = machinery
        self._set_limits()

    def _prepare(self, taken: np.ndarray) -> None:
        """Choose the cells by which exposure and noise are judged."""
        free = self._spots[(taken.reshape(-1)[self._spots] | self._machinery.reshape(-1)[self._spots]) == 0]
        spots = free if len(free) >= SAMPLES // 20 else self._spots
        self._probes = spots + taken.size * (np.arange(len(spots)) % len(self._bare))
        self._expected = self._bare.reshape(-1)[self._probes] + np.float32(PEDESTAL)
        self._level = _middle(self._expected) - PEDESTAL
        self._set_limits()

    def _set_limits(self) -> None:
        """A cell is ground if it looks like any ground within reach of a shake."""
        reach, lows, highs = square(2 * SHAKE_CELLS + 1), [], []
        for plane in self._bare:
            low = cv2.convertScaleAbs(plane)
            high = low.copy()
            if self._machinery.any():
                near = cv2.dilate(self._machinery, reach)
                cv2.copyTo(cv2.convertScaleAbs(cv2.dilate(low, reach), alpha=1 + MACHINERY_PLAY), near, high)
                cv2.copyTo(cv2.convertScaleAbs(cv2.erode(low, reach), alpha=1 - MACHINERY_PLAY), near, low)
            lows.append(cv2.subtract(low, self._allowance))
            highs.append(cv2.add(high, self._allowance))
        self._low, self._high = np.vstack(lows), np.vstack(highs)


def _middle(values: np.ndarray) -> float:
    """The median, without the overhead of NumPy's."""
    half = len(values) // 2
    return float(np.partition(values, half)[half])
