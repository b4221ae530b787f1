"""The background: the range of tones that each cell shows when no object lies on it, and how a frame departs from that.

A range is narrow on a plain belt. It is wide where machinery shakes or glints, and where links or holes ride by.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.ranks import quantile
from lastream.imaging.sampling import quick_median
from lastream.kernels.jit import float32, int16, kernel, uint8
from lastream.scene.segmentation.grid import NEUTRAL, square

NOTHING_ERASED = np.zeros((0, 0), np.uint8)
PROBES = 608  # cells by which exposure and noise are judged; whole vectors
PEDESTAL = 16.0  # added before levels are divided, so that noise on a black belt is no change of exposure
CHROMA_LEVELS = 1.5  # of red or blue, to a level of chroma
MOST_GAIN = 1.8
SHAKE_CELLS = 2  # machinery may move this far in the picture
GLINT_SHARE = 0.125  # a range reaches further by this share of its width, as metal glints and clips
WIDENING_LEVELS = 8.0  # the most at one update, so that a passing crumb leaves little trace
FORGETTING = 0.002  # at each update. A tone that shows for 3 % of the time stays in the range.


class Ranges(NamedTuple):
    """Planes of luma and chroma."""

    low: np.ndarray
    high: np.ndarray

    def hull(self, other: "Ranges") -> "Ranges":
        return Ranges(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def exposed(self, gain: float) -> "Ranges":
        return Ranges(exposed(self.low, gain), exposed(self.high, gain))


class Difference(NamedTuple):
    """One frame against the background, in levels of 255."""

    contrast: np.ndarray  # how far it lies outside the range, in the colour that differs most
    darker: np.ndarray  # the same, where it is mainly darker
    low: np.ndarray  # the planes of the ranges
    high: np.ndarray
    erased: np.ndarray  # a mask of where the belt's pattern was; empty if it has none


def exposed(planes: np.ndarray, gain: float) -> np.ndarray:
    """Float planes, as they would be with this much more light."""
    zeros = np.array([-PEDESTAL, NEUTRAL, NEUTRAL][: len(planes)], np.float32)[:, None, None]
    return np.asarray(zeros + np.float32(gain) * (planes - zeros))


class Background:
    """Its ranges are kept at the exposure of `empty`, the planes that it starts from.

    Ranges that were `taught` are never forgotten. Others are, unless `forgets` is false.
    """

    def __init__(self, empty: np.ndarray, covered: np.ndarray, taught: Ranges | None, forgets: bool) -> None:
        self._ranges = Ranges(empty.copy(), empty.copy())
        self._taught = taught and taught.exposed(_gain_between(taught, empty[0]))
        self._forgetting = FORGETTING if forgets else 0.0
        self._spots = np.random.default_rng(0).integers(covered.size, size=PROBES)
        self._work = np.zeros(PROBES, np.float32)
        self.gain = 1.0  # of the last frame
        self.noise, self._usual_noise = 0.0, math.inf  # of the plain belt, with its texture
        self._refresh(covered)

    @property
    def ranges(self) -> Ranges:
        return self._ranges.hull(self._taught) if self._taught else self._ranges

    @property
    def belt_level(self) -> float:
        return self.gain * self._level - PEDESTAL

    def follow_exposure(self, planes: np.ndarray) -> bool:
        """Call it for each frame. False after a change too great to follow, as when the lamp is switched on."""
        if planes.shape != self._ranges.low.shape:
            return False
        self.gain, spread = _exposure(planes, self._probes, self._expected, self._work)
        # A crowd of parts and shadows may cover most of the probes, and must not pass for a rougher belt.
        self.noise = min(1.48 * spread, 1.5 * self._usual_noise + 1)
        return 1 / MOST_GAIN < self.gain < MOST_GAIN

    def compare(self, planes: np.ndarray, erased: np.ndarray | None) -> Difference:
        """`erased` cells show nothing."""
        if abs(self.gain / self._limits_gain - 1) > 0.02:
            self._set_limits()
        contrast: np.ndarray = np.empty(planes.shape[1:], np.uint8)
        darker: np.ndarray = np.empty(planes.shape[1:], np.uint8)
        _measure_difference(planes, *self._limits, contrast, darker)
        if erased is not None:
            contrast, darker = cv2.subtract(contrast, erased), cv2.subtract(darker, erased)
        return Difference(contrast, darker, *self._limits, NOTHING_ERASED if erased is None else erased)

    def learn(self, planes: np.ndarray, taken: np.ndarray) -> None:
        """From the last frame, but for the cells that are `taken` by objects."""
        _follow(planes, taken, self.gain, self._forgetting, *self._ranges)
        self._usual_noise = self.noise if math.isinf(self._usual_noise) else 0.95 * self._usual_noise + self.noise / 20
        self._refresh(taken)

    def adopt(self, box: tuple[slice, slice], tones: np.ndarray, inside: np.ndarray) -> None:
        """Widen the ranges of a box's `inside` cells to hold these tones, which are at the ranges' own exposure."""
        for limit, extreme in zip(self._ranges, (np.minimum, np.maximum), strict=True):
            own = limit[:, box[0], box[1]]
            extreme(own, tones, out=own, where=inside)

    def move(self, step_cells: complex) -> None:
        """The picture has moved. What comes into view is taken to continue what was at the border."""
        shape = self._ranges.low.shape[1:]
        matrix = np.array([[1, 0, step_cells.real], [0, 1, step_cells.imag]])

        def moved(planes: np.ndarray) -> np.ndarray:
            options = {"flags": cv2.INTER_NEAREST, "borderMode": cv2.BORDER_REPLICATE}
            return np.array([cv2.warpAffine(plane, matrix, shape[::-1], **options) for plane in planes])  # type: ignore[call-overload]

        self._ranges = Ranges(*map(moved, self._ranges))
        self._taught = self._taught and Ranges(*map(moved, self._taught))
        self._refresh(np.zeros(shape, np.uint8))

    def _refresh(self, taken: np.ndarray) -> None:
        """Set the limits, and choose the probes among the free cells whose ranges are narrowest."""
        self._set_limits()
        free = self._spots[taken.reshape(-1)[self._spots] == 0]
        spots = free if len(free) >= PROBES // 20 else self._spots
        low, high = (limit.reshape(-1)[spots] for limit in self._ranges)
        is_narrow = high - low <= 2 * quick_median(high - low) + 2
        self._probes = spots[is_narrow]
        self._expected = (low + high)[is_narrow] / 2 + np.float32(PEDESTAL)
        self._level = quick_median(self._expected)

    def _set_limits(self) -> None:
        """A cell is background if it looks like any background within reach of a shake."""
        shape, reach = self._ranges.low.shape, square(2 * SHAKE_CELLS + 1)
        low, high = np.empty((2, *shape), np.uint8)
        _to_bytes(*self._ranges, *(self._taught or self._ranges), self.gain, low, high)
        for plane_low, plane_high in zip(low, high, strict=True):
            cv2.erode(plane_low, reach, plane_low)
            cv2.dilate(plane_high, reach, plane_high)
        _allow_glints(low, high)
        self._limits, self._limits_gain = Ranges(low, high), self.gain


def _gain_between(taught: Ranges, luma: np.ndarray) -> float:
    low, high, now = (plane[::4, ::4] for plane in (taught.low[0], taught.high[0], luma))
    is_narrow = high - low <= np.median(high - low)
    return float(np.median((now[is_narrow] + PEDESTAL) / ((low + high)[is_narrow] / 2 + PEDESTAL)))


@kernel
def _exposure(planes: np.ndarray, probes: np.ndarray, expected: np.ndarray, work: np.ndarray) -> tuple[float, float]:
    """The median ratio of the probes to what is expected of them, and their median distance from that."""
    tones = planes.reshape(-1)
    for n in range(probes.size):
        work[n] = (tones[probes[n]] + float32(PEDESTAL)) / expected[n]
    gain = quantile(work, probes.size, 0.5)
    for n in range(probes.size):
        work[n] = abs(work[n] - gain) * expected[n]
    reach, count = 7 * quantile(work, probes.size, 0.25) + float32(2), 0
    for n in range(probes.size):  # less those that lie on objects
        work[count] = work[n]
        count += work[n] <= reach
    return gain, quantile(work, count, 0.5)


@kernel
def _measure_difference(
    planes: np.ndarray, low: np.ndarray, high: np.ndarray, contrast: np.ndarray, darker: np.ndarray
) -> None:
    outside, below = contrast.reshape(-1), darker.reshape(-1)
    for n in range(outside.size):
        outside[n] = 0
    for c in range(1, len(planes)):
        tones, lows, highs = planes[c].reshape(-1), low[c].reshape(-1), high[c].reshape(-1)
        for n in range(outside.size):
            apart = uint8(max(uint8(max(lows[n], tones[n]) - tones[n]), uint8(max(tones[n], highs[n]) - highs[n])))
            outside[n] = max(outside[n], uint8(min(int16(int16(apart) * int16(2 * CHROMA_LEVELS)) >> 1, int16(255))))
    tones, lows, highs = planes[0].reshape(-1), low[0].reshape(-1), high[0].reshape(-1)
    for n in range(outside.size):
        under, over = uint8(max(lows[n], tones[n]) - tones[n]), uint8(max(tones[n], highs[n]) - highs[n])
        below[n] = under if under >= outside[n] else uint8(0)
        outside[n] = max(outside[n], max(under, over))


@kernel
def _follow(
    planes: np.ndarray, taken: np.ndarray, gain: float, forgetting: float, low: np.ndarray, high: np.ndarray
) -> None:
    """A range widens quickly towards a tone outside it, and narrows slowly towards one inside."""
    is_taken, scale, most = taken.reshape(-1), float32(1 / gain), float32(WIDENING_LEVELS)
    for c in range(len(planes)):
        tones, lows, highs = planes[c].reshape(-1), low[c].reshape(-1), high[c].reshape(-1)
        zero = float32(NEUTRAL if c else -PEDESTAL)
        for n in range(tones.size):
            tone, is_free = zero + scale * (float32(tones[n]) - zero), float32(is_taken[n] == 0)
            under, over = lows[n] - tone, tone - highs[n]
            lows[n] -= is_free * max(min(float32(0.25) * under, most), float32(forgetting) * min(under, float32(0)))
            highs[n] += is_free * max(min(float32(0.25) * over, most), float32(forgetting) * min(over, float32(0)))


@kernel
def _to_bytes(
    low: np.ndarray,
    high: np.ndarray,
    other_low: np.ndarray,
    other_high: np.ndarray,
    gain: float,
    low_bytes: np.ndarray,
    high_bytes: np.ndarray,
) -> None:
    """The hull of two sets of ranges, at an exposure."""
    scale, top = float32(gain), float32(255)
    for c in range(len(low)):
        offset = float32((NEUTRAL if c else -PEDESTAL) * (1 - gain) + 0.5)
        own, other, result = low[c].reshape(-1), other_low[c].reshape(-1), low_bytes[c].reshape(-1)
        for n in range(own.size):
            result[n] = uint8(int16(min(max(scale * min(own[n], other[n]) + offset, float32(0)), top)))
        own, other, result = high[c].reshape(-1), other_high[c].reshape(-1), high_bytes[c].reshape(-1)
        for n in range(own.size):
            result[n] = uint8(int16(min(max(scale * max(own[n], other[n]) + offset, float32(0)), top)))


@kernel
def _allow_glints(low: np.ndarray, high: np.ndarray) -> None:
    lows, highs = low.reshape(-1), high.reshape(-1)
    for n in range(lows.size):
        play = uint8(uint8(highs[n] - lows[n]) // uint8(1 / GLINT_SHARE))
        lows[n] = uint8(max(lows[n], play) - play)
        highs[n] = uint8(min(highs[n], uint8(255 - play)) + play)
