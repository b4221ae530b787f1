"""The background: the range of tones that each cell shows when no object lies on it, and how a frame differs from it.

A range is narrow on a plain belt. It is wide where machinery shakes or glints, and where links or holes ride by.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from lastream.imaging.ranks import quantile
from lastream.imaging.sampling import quick_median
from lastream.kernels.jit import float32, inline, int16, kernel, uint8
from lastream.kernels.simd import Vector, full, load, store
from lastream.scene.segmentation.grid import NEUTRAL

NOTHING_ERASED = np.zeros((0, 0), np.uint8)
PROBES = 608  # cells at which exposure and noise are measured; a whole number of vectors
PEDESTAL = 16.0  # added before levels are divided, so that noise on a black belt is no change of exposure
CHROMA_LEVELS = 1.5  # levels of red or blue to one level of chroma
MAX_GAIN = 1.8  # a greater change of exposure starts a new background
STALE_GAIN_SHARE = 0.02  # after a greater change, the limits are worked out again
SHAKE_CELLS = 2  # machinery may move this far in the picture
GLINT_SHIFT = 3  # a range is widened at each end by its width shifted right so far, as metal glints and clips
WIDENING_RATE = 0.25  # at each update, towards a tone outside the range
MAX_WIDENING_LEVELS = 8.0  # at one update, so that a passing crumb leaves little trace
FORGETTING_RATE = 0.002  # at each update. A tone that shows for 3 % of the time stays in the range.
_RUN = 64  # bytes in a vector


class Ranges(NamedTuple):
    """The lowest and the highest tone of each cell, as planes of luma and chroma."""

    low: np.ndarray
    high: np.ndarray

    def hull(self, other: "Ranges") -> "Ranges":
        return Ranges(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def exposed(self, gain: float) -> "Ranges":
        return Ranges(exposed(self.low, gain), exposed(self.high, gain))


class Difference(NamedTuple):
    """One frame against the background, in levels of 255."""

    contrast: np.ndarray  # how far each cell lies outside its range, in the plane that differs most
    darker: np.ndarray  # the same where the cell is mainly darker, and otherwise 0
    low: np.ndarray  # the planes of the limits that it was compared with
    high: np.ndarray
    erased: np.ndarray  # a mask of where the belt's pattern was painted out; empty if the belt has none


def exposed(planes: np.ndarray, gain: float) -> np.ndarray:
    """Return float planes, as they would be with `gain` times the light."""
    zeros = np.array([-PEDESTAL, NEUTRAL, NEUTRAL][: len(planes)], np.float32)[:, None, None]
    return np.asarray(zeros + np.float32(gain) * (planes - zeros))


class Background:
    """Learns each cell's range, starting from the planes `empty`, and keeps the ranges at the exposure of those.

    `covered` masks the cells where `empty` is only a guess. `taught` ranges, which are bytes at any exposure, are never
    forgotten. Others are, unless `forgets` is false.
    """

    def __init__(self, empty: np.ndarray, covered: np.ndarray, taught: Ranges | None, forgets: bool) -> None:
        self._ranges = Ranges(empty.copy(), empty.copy())
        self._taught = taught
        self._taught_gain = _gain_between(taught, empty[0]) if taught else 1.0
        self._forgetting = FORGETTING_RATE if forgets else 0.0
        self._candidates = np.random.default_rng(0).integers(covered.size, size=PROBES)
        self._scratch = np.zeros(PROBES, np.float32)
        self.gain = 1.0  # of the last frame
        self.noise = 0.0  # of the plain belt in the last frame, including its texture
        self._usual_noise = math.inf
        self._refresh(covered)

    @property
    def ranges(self) -> Ranges:
        return self._ranges.hull(self._taught.exposed(self._taught_gain)) if self._taught else self._ranges

    @property
    def belt_level(self) -> float:
        return self.gain * self._level - PEDESTAL

    def follow_exposure(self, planes: np.ndarray) -> bool:
        """Measure a frame's gain and noise. Returns False if the gain is too far off, as when a lamp comes on."""
        if planes.shape != self._ranges.low.shape:
            return False
        self.gain, spread = _measure_exposure(planes.ravel(), self._probes, self._expected, self._scratch)
        # A crowd of parts and shadows may cover most of the probes, and must not pass for a rougher belt.
        self.noise = min(1.48 * spread, 1.5 * self._usual_noise + 1)
        return 1 / MAX_GAIN < self.gain < MAX_GAIN

    def compare(self, planes: np.ndarray, erased: np.ndarray | None) -> Difference:
        """Compare a frame with the ranges. Cells that are `erased` get no contrast."""
        if abs(self.gain / self._limits_gain - 1) > STALE_GAIN_SHARE:
            self._set_limits()
        contrast = np.empty(planes.shape[1:], np.uint8)
        darker = np.empty(planes.shape[1:], np.uint8)
        _measure_difference(_flat(planes), *self._flat_limits, contrast.ravel(), darker.ravel())
        if erased is not None:
            cv2.subtract(contrast, erased, contrast)
            cv2.subtract(darker, erased, darker)
        return Difference(contrast, darker, *self._limits, NOTHING_ERASED if erased is None else erased)

    def learn(self, planes: np.ndarray, taken: np.ndarray) -> None:
        """Update the ranges from the last frame, except at the cells that are `taken` by objects."""
        _update_ranges(_flat(planes), taken.ravel(), self.gain, self._forgetting, *map(_flat, self._ranges))
        self._usual_noise = self.noise if math.isinf(self._usual_noise) else 0.95 * self._usual_noise + self.noise / 20
        self._refresh(taken)

    def adopt(self, box: tuple[slice, slice], tones: np.ndarray, inside: np.ndarray) -> None:
        """Widen the ranges of a box's `inside` cells to hold these tones, which are at the ranges' own exposure."""
        for limit, extreme in zip(self._ranges, (np.minimum, np.maximum), strict=True):
            own = limit[:, box[0], box[1]]
            extreme(own, tones, out=own, where=inside)

    def move(self, step_cells: complex) -> None:
        """Shift the ranges with a picture that has moved. The border's cells are repeated into what comes into view."""
        shape = self._ranges.low.shape[1:]
        matrix = np.array([[1, 0, step_cells.real], [0, 1, step_cells.imag]])

        def moved(planes: np.ndarray) -> np.ndarray:
            options = {"flags": cv2.INTER_NEAREST, "borderMode": cv2.BORDER_REPLICATE}
            return np.array([cv2.warpAffine(plane, matrix, shape[::-1], **options) for plane in planes])  # type: ignore[call-overload]

        self._ranges = Ranges(*map(moved, self._ranges))
        if self._taught:
            self._taught = Ranges(*map(moved, self._taught))
        self._refresh(np.zeros(shape, np.uint8))

    def _refresh(self, taken: np.ndarray) -> None:
        """Set the limits, and choose the probes among the free cells whose ranges are narrowest."""
        self._set_limits()
        free = self._candidates.compress(taken.take(self._candidates) == 0)
        candidates = free if len(free) >= PROBES // 20 else self._candidates
        low, high = self._ranges.low.take(candidates), self._ranges.high.take(candidates)
        widths = high - low
        is_narrow = widths <= 2 * quick_median(widths) + 2
        self._probes = candidates.compress(is_narrow)
        self._expected = (low + high).compress(is_narrow) / 2 + np.float32(PEDESTAL)
        self._level = quick_median(self._expected)

    def _set_limits(self) -> None:
        """Work out what frames are compared with: the ranges at this exposure, widened for shake and glints."""
        shape = self._ranges.low.shape
        size = self._ranges.low.size
        low, high, wide_low, wide_high = (np.empty(size + _RUN, np.uint8) for _ in range(4))
        taught = Ranges(*map(_flat, self._taught)) if self._taught else _NOTHING_TAUGHT
        _to_bytes(_flat(self._ranges.low), _flat(self._ranges.high), taught, self._taught_gain, self.gain, low, high)
        lines = np.empty((2, shape[2] + 2 * _RUN), np.uint8)
        _widen_limits(low, high, shape, lines, wide_low, wide_high)
        self._limits = Ranges(wide_low[:size].reshape(shape), wide_high[:size].reshape(shape))
        self._flat_limits = Ranges(*map(_flat, self._limits))
        self._limits_gain = self.gain


_NOTHING_TAUGHT = Ranges(np.zeros((0, 0), np.uint8), np.zeros((0, 0), np.uint8))


def _flat(planes: np.ndarray) -> np.ndarray:
    """Return a view with one row for each plane."""
    return planes.reshape(len(planes), -1)


def _gain_between(taught: Ranges, luma: np.ndarray) -> float:
    """Return how much more light there is than when the ranges were taught."""
    low, high, now = (plane[::4, ::4].astype(np.float32) for plane in (taught.low[0], taught.high[0], luma))
    is_narrow = high - low <= np.median(high - low)
    return float(np.median((now[is_narrow] + PEDESTAL) / ((low + high)[is_narrow] / 2 + PEDESTAL)))


@kernel
def _measure_exposure(
    tones: np.ndarray, probes: np.ndarray, expected: np.ndarray, scratch: np.ndarray
) -> tuple[float, float]:
    """Return the median ratio of the probes to their expected levels, and their median deviation at that gain."""
    for n in range(probes.size):
        scratch[n] = (tones[probes[n]] + float32(PEDESTAL)) / expected[n]
    gain = quantile(scratch, probes.size, 0.5)
    for n in range(probes.size):
        scratch[n] = abs(scratch[n] - gain) * expected[n]
    max_deviation = 7 * quantile(scratch, probes.size, 0.25) + float32(2)  # probes beyond this lie on objects
    count = 0
    for n in range(probes.size):
        scratch[count] = scratch[n]
        count += scratch[n] <= max_deviation
    return gain, quantile(scratch, count, 0.5)


@inline
def _excess(level: int, limit: int) -> int:
    """Subtract bytes, with saturation at 0."""
    return uint8(max(level, limit) - limit)


@kernel
def _measure_difference(
    planes: np.ndarray, low: np.ndarray, high: np.ndarray, contrast: np.ndarray, darker: np.ndarray
) -> None:
    """Fill two fields of a Difference. Each plane is one flat row."""
    for n in range(contrast.size):
        contrast[n] = 0
    for c in range(1, len(planes)):
        for n in range(contrast.size):
            apart = max(_excess(low[c, n], planes[c, n]), _excess(planes[c, n], high[c, n]))
            contrast[n] = max(contrast[n], uint8(min(int16(int16(apart) * int16(2 * CHROMA_LEVELS)) >> 1, int16(255))))
    for n in range(contrast.size):
        under, over = _excess(low[0, n], planes[0, n]), _excess(planes[0, n], high[0, n])
        darker[n] = under if under >= contrast[n] else uint8(0)
        contrast[n] = max(contrast[n], max(under, over))


@inline
def _widening(beyond: float, forgetting: float) -> float:
    """Return how far a limit moves outwards, for a tone that lies this far beyond it."""
    quickly = min(float32(WIDENING_RATE) * beyond, float32(MAX_WIDENING_LEVELS))
    return max(quickly, float32(forgetting) * min(beyond, float32(0)))


@kernel
def _update_ranges(
    planes: np.ndarray, taken: np.ndarray, gain: float, forgetting: float, low: np.ndarray, high: np.ndarray
) -> None:
    """Widen each range quickly towards a tone outside it, and narrow it slowly towards one inside."""
    scale = float32(1 / gain)
    for c in range(len(planes)):
        zero = float32(NEUTRAL if c else -PEDESTAL)
        for n in range(taken.size):
            tone = zero + scale * (float32(planes[c, n]) - zero)
            is_free = float32(taken[n] == 0)
            low[c, n] -= is_free * _widening(low[c, n] - tone, forgetting)
            high[c, n] += is_free * _widening(tone - high[c, n], forgetting)


@inline
def _exposed_byte(level: float, scale: float, offset: float) -> int:
    return uint8(int16(min(max(scale * level + offset, float32(0)), float32(255))))


@kernel
def _to_bytes(
    low: np.ndarray,
    high: np.ndarray,
    taught: Ranges,
    taught_gain: float,
    gain: float,
    low_bytes: np.ndarray,
    high_bytes: np.ndarray,
) -> None:
    """Fill flat bytes with the hull of the learned and any taught ranges, at the exposure `gain`."""
    cells = low.shape[1]
    for c in range(len(low)):
        zero = float32(NEUTRAL if c else -PEDESTAL)
        offset = float32(zero * (1 - gain) + 0.5)
        lows, highs = low_bytes[c * cells :], high_bytes[c * cells :]
        for n in range(cells):
            lowest, highest = low[c, n], high[c, n]
            if taught.low.size:
                lowest = min(lowest, zero + float32(taught_gain) * (float32(taught.low[c, n]) - zero))
                highest = max(highest, zero + float32(taught_gain) * (float32(taught.high[c, n]) - zero))
            lows[n] = _exposed_byte(lowest, float32(gain), offset)
            highs[n] = _exposed_byte(highest, float32(gain), offset)


@kernel
def _widen_limits(
    low: np.ndarray,
    high: np.ndarray,
    shape: tuple[int, ...],
    lines: np.ndarray,
    wide_low: np.ndarray,
    wide_high: np.ndarray,
) -> None:
    """Give each cell the hull of the ranges within SHAKE_CELLS of it, and then room for glints.

    The planes are flat, with room for a vector beyond their ends. `lines` is scratch space for one row of each limit.
    """
    planes, rows, columns = shape
    high_line = lines.shape[1]
    _store_empty_range(lines, 0)
    for plane in range(planes):
        for row in range(rows):
            for column in range(0, columns, _RUN):
                lows, highs = _empty_range()
                for near in range(-SHAKE_CELLS, SHAKE_CELLS + 1):
                    at = (plane * rows + min(max(row + near, 0), rows - 1)) * columns + column
                    lows, highs = min(lows, load(low, at, _RUN)), max(highs, load(high, at, _RUN))
                store(lines, SHAKE_CELLS + column, lows)
                store(lines, high_line + SHAKE_CELLS + column, highs)
            _store_empty_range(lines, SHAKE_CELLS + columns)
            for column in range(0, columns, _RUN):
                lows, highs = _empty_range()
                for near in range(2 * SHAKE_CELLS + 1):
                    at = column + near
                    lows, highs = min(lows, load(lines, at, _RUN)), max(highs, load(lines, high_line + at, _RUN))
                glint = (highs - lows) >> GLINT_SHIFT
                store(wide_low, (plane * rows + row) * columns + column, max(lows, glint) - glint)
                store(wide_high, (plane * rows + row) * columns + column, min(highs, 255 - glint) + glint)


@inline
def _empty_range() -> tuple[Vector, Vector]:
    return full(255, uint8, _RUN), full(0, uint8, _RUN)


@inline
def _store_empty_range(lines: np.ndarray, column: int) -> None:
    lows, highs = _empty_range()
    store(lines, column, lows)
    store(lines, lines.shape[1] + column, highs)
