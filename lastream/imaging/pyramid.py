"""An image at full, half, quarter... resolution, with the noise of each level."""

from typing import NamedTuple

import numpy as np

from lastream.imaging.planes import AHEAD, RUN, read_only, sample_stride
from lastream.kernels.jit import inline, int16, int32, kernel, step, uint8, uint16
from lastream.kernels.simd import LANES, Vector, convert, gather, lane, load, prefetch, ramp, store, view, where

LEVELS = 7
MIN_SIDE = 20  # a level with a shorter side is not worth searching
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
    """The levels of one image. Gradient strengths are in Sobel's units: 8 for a slope of one grey level a pixel."""

    levels: tuple[np.ndarray, ...]  # LEVELS arrays of (planes, height, width); those not in use are empty
    noise: np.ndarray  # (LEVELS,) median strength of the luma gradient
    gains: np.ndarray  # (LEVELS, 3) the factor that brings each plane's noise up to luma's, in GAIN_UNITs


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
        wanted_levels = range(min(depth, LEVELS))
        self.depth = max(1, sum((min(height, width) >> level) >= MIN_SIDE for level in wanted_levels))
        sides = [(height >> level, width >> level) if level < self.depth else (0, 0) for level in range(1, LEVELS)]
        sizes = [count * rows * columns for rows, columns in sides]
        self._coarse = np.empty(sum(sizes), uint8)  # the coarser levels, one after another
        pieces = np.split(read_only(self._coarse), np.cumsum(sizes[:-1]))
        self._views = tuple(piece.reshape(count, *side) for piece, side in zip(pieces, sides, strict=True))
        self._noise = np.ones(LEVELS)
        self._gains = np.ones((LEVELS, 3), int16)
        self._histogram = np.empty(_NOISE_BINS, np.int32)

    def __call__(self, planes: np.ndarray, warm_frame: int | None = None) -> Pyramid:
        """Build the pyramid of these planes. It is valid until the next call.

        With `warm_frame`, a count of a stream's frames, the levels take turns to have their noise measured.
        """
        pyramid = Pyramid((planes, *self._views), self._noise, self._gains)
        noise_phase, noise_period = (0, 1) if warm_frame is None else (warm_frame % _NOISE_CYCLE, _NOISE_CYCLE)
        _build(pyramid, self._coarse, noise_phase, noise_period, self._histogram)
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
    """Convert an x or y from full resolution to the pixels of a level."""
    return (coordinate + 0.5) / (1 << level) - 0.5


@inline
def from_level(coordinate: float, level: int) -> float:
    """Convert an x or y from the pixels of a level to full resolution."""
    return (coordinate + 0.5) * (1 << level) - 0.5


@inline
def strength(gx: Vector, gy: Vector) -> Vector:
    """The length of a gradient, to 7 %, without a square root."""
    across, down = abs(gx), abs(gy)
    return max(across, down) + ((3 * min(across, down)) >> 3)


@inline
def stronger(best: Gradients, gx: Vector, gy: Vector, gain: int) -> Gradients:
    """In each lane, keep the best gradient so far, or take (gx, gy) if that is stronger after its plane's gain."""
    scaled = (strength(gx, gy) * gain) >> _GAIN_BITS
    take = scaled > best[2]
    return where(take, gx, best[0]), where(take, gy, best[1]), max(scaled, best[2])


@step
def sobel(planes: np.ndarray, at: Vector) -> tuple[Vector, Vector]:
    """Sobel's gx and gy at flat indices of pixels, which must not be on the border."""
    width = planes.shape[2]
    above = gather(planes, at - (width + 1), int32)
    row = gather(planes, at - 1, int32)
    below = gather(planes, at + (width - 2), int32) >> 8  # read from one pixel earlier, as the array may end there
    # Each word holds three pixels. The outer two are summed at once, in its two halves.
    sides = (above & 0xFF00FF) + 2 * (row & 0xFF00FF) + (below & 0xFF00FF)
    lower, upper = below & 0xFF00FF, above & 0xFF00FF
    gx = (sides >> 16) - (sides & 0xFFFF)
    corners = (lower & 255) + (lower >> 16) - (upper & 255) - (upper >> 16)
    gy = corners + ((below >> 7) & 510) - ((above >> 7) & 510)  # the middle pixels, doubled
    return gx, gy


@inline
def strongest_gradients(image: Level, x: Vector, y: Vector) -> Gradients:
    """The gradients at whole pixels, each from the plane where it is strongest. Pixels on the border are moved in."""
    planes, height, width = image.planes.shape
    at = min(max(y, 1), height - 2) * width + min(max(x, 1), width - 2)
    gx, gy = sobel(image.planes, at)
    best = gx, gy, strength(gx, gy)
    for plane in range(1, planes):
        gx, gy = sobel(image.planes, at + plane * height * width)
        best = stronger(best, gx, gy, image.gains[plane])
    return best


@kernel
def _build(pyramid: Pyramid, coarse: np.ndarray, noise_phase: int, noise_period: int, histogram: np.ndarray) -> None:
    """Fill the coarser levels, and measure the noise of every `noise_period`th level from level `noise_phase` on."""
    start = 0
    for level in range(LEVELS):
        planes = pyramid.levels[level]
        if level:
            _halve(pyramid.levels[level - 1], coarse[start : start + planes.size], planes.shape[1], planes.shape[2])
            start += planes.size
        if not planes.size or level % noise_period != noise_phase:
            continue
        for plane in range(planes.shape[0]):
            noise = max(_median_strength(planes, plane, histogram), _LEAST_CHROMA_NOISE if plane else _LEAST_NOISE)
            if plane == 0:
                pyramid.noise[level] = noise
            pyramid.gains[level, plane] = min(max(int(GAIN_UNIT * pyramid.noise[level] / noise), GAIN_UNIT), _MAX_GAIN)


@step
def _halve(planes: np.ndarray, halves: np.ndarray, rows: int, columns: int) -> None:
    """Fill the flat array `halves`, of this many rows and columns in each plane, with the means of 2 by 2 pixels."""
    count, height, width = planes.shape
    for plane in range(count):
        for y in range(rows):
            source = (plane * height + 2 * y) * width
            target = (plane * rows + y) * columns
            if columns < RUN:  # too narrow for a vector
                upper_row = planes[plane, 2 * y]
                lower_row = planes[plane, 2 * y + 1]
                for x in range(columns):
                    four_pixels = upper_row[2 * x] + upper_row[2 * x + 1] + lower_row[2 * x] + lower_row[2 * x + 1]
                    halves[target + x] = (four_pixels + 2) >> 2
                continue
            for x in range(0, columns, RUN):
                left = min(x, columns - RUN)
                at = source + 2 * left
                prefetch(planes, source + 2 * width + 4 * x + AHEAD)
                prefetch(planes, source + 2 * width + 4 * x + AHEAD + _TWO_RUNS)
                upper_pairs = view(load(planes, at, _TWO_RUNS), uint16)
                lower_pairs = view(load(planes, at + width, _TWO_RUNS), uint16)
                sums = (upper_pairs & 255) + (upper_pairs >> 8) + (lower_pairs & 255) + (lower_pairs >> 8)
                store(halves, target + left, convert((sums + 2) >> 2, uint8))


@step
def _median_strength(planes: np.ndarray, plane: int, histogram: np.ndarray) -> float:
    """The median gradient of a plane. Most pixels lie on no outline, so it is that of noise and texture."""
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
    median = 0
    samples_so_far = histogram[0]
    while 2 * samples_so_far < samples:
        median += 1
        samples_so_far += histogram[median]
    return float(median)
