"""An image at full, half, quarter... resolution, with the noise of each level."""

from typing import NamedTuple

import numpy as np

from lastream.imaging.planes import in_halves, read_only, sample_stride
from lastream.jit import inline, int16, kernel, step, uint8, uint16, uint64

LEVELS = 7
MIN_SIDE = 20  # a smaller level is not worth searching
VECTOR = 32  # pixels in one iteration of a vectorised loop, at most
GAIN_UNIT = 4  # gains are whole multiples of a quarter, which keeps Canny in 16-bit integers
_MAX_GAIN = 4 * GAIN_UNIT
_STRIP_ROWS = 1 << LEVELS  # this many halve into whole rows at every level
_NOISE_SAMPLES = 400
_NOISE_BINS = 256
_NOISE_CYCLE = 3  # in a stream, each level's noise is measured once in this many frames
_LEAST_NOISE = 5.0  # rounding to 8 bits, and compression, leave edges this strong on a plain background
_LEAST_CHROMA_NOISE = 2.5  # chroma has half the range of luma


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
        self._halves = tuple(np.empty((count, *side), uint8) for side in sides)
        self._views = tuple(map(read_only, self._halves))
        self._noise, self._gains = np.ones(LEVELS), np.ones((LEVELS, 3), int16)
        self._histogram = np.empty(_NOISE_BINS, np.int32)

    def __call__(self, planes: np.ndarray, warm_frame: int | None = None) -> Pyramid:
        """With `warm_frame`, a count of a stream's frames, the levels take turns to have their noise measured."""
        pyramid = Pyramid((planes, *self._views), self._noise, self._gains)

        def work(start: int, end: int, half: int) -> None:
            _shrink(pyramid, self._halves, self.depth, start * _STRIP_ROWS, end * _STRIP_ROWS)

        in_halves(work, 0, -(-planes.shape[1] // _STRIP_ROWS), planes.size // 2)
        first, pitch = (0, 1) if warm_frame is None else (warm_frame % _NOISE_CYCLE, _NOISE_CYCLE)
        _measure_noise(pyramid, first, self.depth, pitch, self._histogram)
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
def whole_vectors(count: int) -> int:
    """Round up to whole vectors: overrunning into the next row is cheaper than finishing with a scalar loop."""
    return (count + VECTOR - 1) // VECTOR * VECTOR


@inline
def sobel(above: np.ndarray, row: np.ndarray, below: np.ndarray, left: int) -> tuple[int16, int16]:
    """The gradient at column left + 1. Unsigned indices spare Numba's test for negative ones."""
    a, b, c = uint64(left), uint64(left + 1), uint64(left + 2)
    # NumPy's functions stay in 16 bits where the operators would widen to 64, with a quarter of the vector lanes.
    falling, rising = np.subtract(int16(below[c]), int16(above[a])), np.subtract(int16(above[c]), int16(below[a]))
    across, down = np.subtract(int16(row[c]), int16(row[a])), np.subtract(int16(below[b]), int16(above[b]))
    gx = np.add(np.add(falling, rising), np.add(across, across))
    gy = np.add(np.subtract(falling, rising), np.add(down, down))
    return gx, gy


@inline
def strength(gx: int16, gy: int16) -> int16:
    """The length of a gradient, to 7 %, without a square root."""
    across, down = int16(max(gx, int16(-gx))), int16(max(gy, int16(-gy)))
    return int16(max(across, down) + (int16(3 * min(across, down)) >> 3))


@inline
def strongest_gradient(image: Level, x: int, y: int) -> tuple[int, int, int]:
    """gx, gy and strength in the plane where the gradient stands out most. The pixel is not on the border."""
    planes, above, left = image.planes, uint64(y - 1), x - 1
    row, below = above + uint64(1), above + uint64(2)
    best_x, best_y = sobel(planes[0, above], planes[0, row], planes[0, below], left)
    best = int(strength(best_x, best_y))
    if planes.shape[0] == 3:
        for c in range(1, 3):
            gx, gy = sobel(planes[c, above], planes[c, row], planes[c, below], left)
            scaled = strength(gx, gy) * image.gains[c] // GAIN_UNIT
            take = scaled > best
            best_x, best_y, best = gx if take else best_x, gy if take else best_y, max(scaled, best)
    return int(best_x), int(best_y), best


@kernel
def _shrink(pyramid: Pyramid, halves: tuple[np.ndarray, ...], depth: int, top: int, bottom: int) -> None:
    """Fill the coarser levels from full-resolution rows top to bottom - 1, in strips that stay in the cache."""
    for strip in range(top, bottom, _STRIP_ROWS):
        for level in range(1, depth):
            finer, coarser = pyramid.levels[level - 1], halves[level - 1]
            first, end = strip >> level, (strip + _STRIP_ROWS) >> level
            for c in range(finer.shape[0]):
                _halve(finer[c][2 * first : 2 * end], coarser[c][first:end])


@kernel
def _measure_noise(pyramid: Pyramid, first: int, end: int, pitch: int, histogram: np.ndarray) -> None:
    for level in range(first, end, pitch):
        planes = pyramid.levels[level]
        for c in range(planes.shape[0]):
            noise = max(_median_strength(planes[c], histogram), _LEAST_CHROMA_NOISE if c else _LEAST_NOISE)
            if c == 0:
                pyramid.noise[level] = noise
            pyramid.gains[level, c] = min(max(int(GAIN_UNIT * pyramid.noise[level] / noise), GAIN_UNIT), _MAX_GAIN)


@step
def _halve(plane: np.ndarray, half: np.ndarray) -> None:
    pixels, pitch, halves = plane.reshape(-1), plane.shape[1], half.reshape(-1)
    for y in range(half.shape[0]):
        upper, lower, out = pixels[2 * y * pitch :], pixels[(2 * y + 1) * pitch :], halves[y * half.shape[1] :]
        count = min(whole_vectors(half.shape[1]), out.size, lower.size // 2)
        upper_pairs, lower_pairs = upper[: 2 * count].view(uint16), lower[: 2 * count].view(uint16)
        for x in range(count):
            a, b = upper_pairs[x], lower_pairs[x]
            out[x] = uint16((a & 255) + (a >> 8) + (b & 255) + (b >> 8) + 2) >> 2


@step
def _median_strength(plane: np.ndarray, histogram: np.ndarray) -> float:
    """Most pixels lie on no outline, so the median gradient is that of noise and texture."""
    height, width = plane.shape
    stride = sample_stride(height, width, _NOISE_SAMPLES)
    for i in range(_NOISE_BINS):
        histogram[i] = 0
    samples = 0
    for y in range(1 + stride // 2, height - 1, stride):
        for x in range(stride // 2, width - 2, stride):
            gx, gy = sobel(plane[y - 1], plane[y], plane[y + 1], x)
            histogram[min(strength(gx, gy), _NOISE_BINS - 1)] += 1
            samples += 1
    median, below = 0, histogram[0]
    while 2 * below < samples:
        median += 1
        below += histogram[median]
    return float(median)
