"""An image at full, half, quarter... resolution, with the noise of each level."""

from typing import NamedTuple

import numpy as np

from lastream.imaging.planes import AHEAD, RUN, read_only, sample_stride
from lastream.kernels.jit import inline, int16, int32, kernel, step, uint8, uint16
from lastream.kernels.simd import LANES, Vector, convert, gather, lane, load, prefetch, ramp, store, view, where

LEVELS = 7
MIN_SIDE = 20  # a smaller level is not worth searching
_GAIN_BITS = 2
GAIN_UNIT = 1 << _GAIN_BITS  # gains are whole multiples of a quarter, which keeps Canny in 16-bit integers
_MAX_GAIN = 4 * GAIN_UNIT
_TWO_RUNS = 2 * RUN
_NOISE_SAMPLES = 400
_NOISE_BINS = 256
_NOISE_CYCLE = 3  # in a stream, each level's noise is measured once in this many frames
_LEAST_NOISE = 5.0  # rounding to 8 bits, and compression, leave edges this strong on a plain background
_LEAST_CHROMA_NOISE = 2.5  # chroma has half the range of luma

Gradients = tuple[Vector, Vector, Vector]  # gx, gy and strength


class Pyramid(NamedTuple):
    """Gradient strengths are in Sobel's units: 8 for a slope of one grey level a pixel."""

    levels: tuple[np.ndarray, ...]  # LEVELS arrays of (planes, height, width); those not in use are empty
    noise: np.ndarray  # (LEVELS,) median strength of the luma gradient
    gains: np.ndarray  # (LEVELS, 3) the factor that makes each plane's noise equal to that, in GAIN_UNITs


class Level(NamedTuple):
    """One level of a pyramid."""

    planes: np.ndarray
    gains: tuple[int, int, int]
    noise: float


class PyramidMaker:
    """Builds pyramids for planes of one shape, and reuses its buffers."""

    def __init__(self, shape: tuple[int, ...], depth: int) -> None:
        count, height, width = shape
        self.shape = shape
        self.depth = max(1, sum(min(height, width) >> level >= MIN_SIDE for level in range(min(depth, LEVELS))))
        sides = [(height >> level, width >> level) if level < self.depth else (0, 0) for level in range(1, LEVELS)]
        sizes = [count * rows * columns for rows, columns in sides]
        self._coarse = np.empty(sum(sizes), uint8)  # the coarser levels, one after another
        pieces = np.split(read_only(self._coarse), np.cumsum(sizes[:-1]))
        self._views = tuple(piece.reshape(count, *side) for piece, side in zip(pieces, sides, strict=True))
        self._noise, self._gains = np.ones(LEVELS), np.ones((LEVELS, 3), int16)
        self._histogram = np.empty(_NOISE_BINS, np.int32)

    def __call__(self, planes: np.ndarray, warm_frame: int | None = None) -> Pyramid:
        """With `warm_frame`, a count of a stream's frames, the levels take turns to have their noise measured."""
        pyramid = Pyramid((planes, *self._views), self._noise, self._gains)
        first, pitch = (0, 1) if warm_frame is None else (warm_frame % _NOISE_CYCLE, _NOISE_CYCLE)
        _build(pyramid, self._coarse, first, pitch, self._histogram)
        return pyramid


@inline
def level_of(pyramid: Pyramid, level: int) -> Level:
    gains = pyramid.gains
    return Level(pyramid.levels[level], (gains[level, 0], gains[level, 1], gains[level, 2]), pyramid.noise[level])


@inline
def has_level(pyramid: Pyramid, level: int) -> bool:
    return level < LEVELS and pyramid.levels[level].size > 0


@inline
def to_level(coordinate: float, level: int) -> float:
    """A full-resolution x or y, in the pixels of a level."""
    return (coordinate + 0.5) / (1 << level) - 0.5


@inline
def from_level(coordinate: float, level: int) -> float:
    return (coordinate + 0.5) * (1 << level) - 0.5


@inline
def strength(gx: Vector, gy: Vector) -> Vector:
    """The length of a gradient, to 7 %, without a square root."""
    across, down = abs(gx), abs(gy)
    return max(across, down) + (3 * min(across, down) >> 3)


@inline
def stronger(best: Gradients, gx: Vector, gy: Vector, gain: int) -> Gradients:
    """In each lane the gradient so far, or that of a chroma plane if it stands out more."""
    scaled = strength(gx, gy) * gain >> _GAIN_BITS
    take = scaled > best[2]
    return where(take, gx, best[0]), where(take, gy, best[1]), max(scaled, best[2])


@step
def sobel(planes: np.ndarray, at: Vector) -> tuple[Vector, Vector]:
    """At flat indices of pixels that are not on the border."""
    width = planes.shape[2]
    above, row = gather(planes, at - (width + 1), int32), gather(planes, at - 1, int32)
    below = gather(planes, at + (width - 2), int32) >> 8  # from one pixel sooner, as the array may end there
    # Each word holds three pixels. The outer two are summed at once, in its two halves.
    sides = (above & 0xFF00FF) + 2 * (row & 0xFF00FF) + (below & 0xFF00FF)
    lower, upper = below & 0xFF00FF, above & 0xFF00FF
    down = (lower & 255) + (lower >> 16) - (upper & 255) - (upper >> 16) + (below >> 7 & 510) - (above >> 7 & 510)
    return (sides >> 16) - (sides & 0xFFFF), down


@inline
def strongest_gradients(image: Level, x: Vector, y: Vector) -> Gradients:
    """In the plane where each stands out most. Whole positions are moved in from the border."""
    count, height, width = image.planes.shape
    at = min(max(y, 1), height - 2) * width + min(max(x, 1), width - 2)
    gx, gy = sobel(image.planes, at)
    best = gx, gy, strength(gx, gy)
    for c in range(1, count):
        gx, gy = sobel(image.planes, at + c * height * width)
        best = stronger(best, gx, gy, image.gains[c])
    return best


@kernel
def _build(pyramid: Pyramid, coarse: np.ndarray, first: int, pitch: int, histogram: np.ndarray) -> None:
    """Fill the coarser levels, and measure the noise of every `pitch`th level from the `first`."""
    start = 0
    for level in range(LEVELS):
        planes = pyramid.levels[level]
        if level:
            _halve(pyramid.levels[level - 1], coarse[start : start + planes.size], planes.shape[1], planes.shape[2])
            start += planes.size
        for c in range(planes.shape[0] if planes.size and level % pitch == first else 0):
            noise = max(_median_strength(planes, c, histogram), _LEAST_CHROMA_NOISE if c else _LEAST_NOISE)
            if c == 0:
                pyramid.noise[level] = noise
            pyramid.gains[level, c] = min(max(int(GAIN_UNIT * pyramid.noise[level] / noise), GAIN_UNIT), _MAX_GAIN)


@step
def _halve(planes: np.ndarray, halves: np.ndarray, rows: int, columns: int) -> None:
    count, height, width = planes.shape
    for c in range(count):
        for y in range(rows):
            upper, out = (c * height + 2 * y) * width, (c * rows + y) * columns
            for x in range(0, columns if columns >= RUN else 0, RUN):
                left = min(x, columns - RUN)
                at = upper + 2 * left
                prefetch(planes, upper + 2 * width + 4 * x + AHEAD)
                prefetch(planes, upper + 2 * width + 4 * x + AHEAD + _TWO_RUNS)
                a, b = view(load(planes, at, _TWO_RUNS), uint16), view(load(planes, at + width, _TWO_RUNS), uint16)
                store(halves, out + left, convert((a & 255) + (a >> 8) + (b & 255) + (b >> 8) + 2 >> 2, uint8))
            for x in range(0 if columns >= RUN else columns):
                a_, b_ = planes[c, 2 * y], planes[c, 2 * y + 1]
                halves[out + x] = a_[2 * x] + a_[2 * x + 1] + b_[2 * x] + b_[2 * x + 1] + 2 >> 2


@step
def _median_strength(planes: np.ndarray, plane: int, histogram: np.ndarray) -> float:
    """Most pixels lie on no outline, so the median gradient is that of noise and texture."""
    _, height, width = planes.shape
    stride = sample_stride(height, width, _NOISE_SAMPLES)
    for i in range(_NOISE_BINS):
        histogram[i] = 0
    samples = 0
    for y in range(1 + stride // 2, height - 1, stride):
        for x in range(1 + stride // 2, width - 1, LANES * stride):
            gx, gy = sobel(planes, (plane * height + y) * width + min(x + stride * ramp(int32, LANES), width - 2))
            bins = min(strength(gx, gy), _NOISE_BINS - 1)
            for i in range(min((width - 2 - x) // stride + 1, LANES)):
                histogram[lane(bins, i)] += 1
                samples += 1
    median, below = 0, histogram[0]
    while 2 * below < samples:
        median += 1
        below += histogram[median]
    return float(median)
