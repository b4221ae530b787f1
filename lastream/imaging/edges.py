"""Canny's edge detector, with thresholds from the image's own noise.

`EdgeMarker` marks the thinned ridges of the gradient as weak or strong. Hysteresis happens in `trace_chain`, which
links the marks into smooth chains, starting from strong ones.
"""

from typing import NamedTuple

import numpy as np

from lastream.imaging.planes import PlaneMaker, in_halves
from lastream.imaging.pyramid import (
    GAIN_UNIT,
    VECTOR,
    Level,
    Pyramid,
    PyramidMaker,
    level_of,
    sobel,
    strength,
    strongest_gradient,
    whole_vectors,
)
from lastream.jit import Record, float32, glue, inline, int16, int64, kernel, step, uint8, uint16, uint64

_WEAK, _STRONG, _LINKED = 1, 2, 4  # marks in the edge map: 0 is no edge, or a masked one, and linked is in a chain
_WEAK_RATIO, _STRONG_RATIO = 2.2, 3.6  # times the noise; pure noise exceeds them in 3.5 % and 0.01 % of pixels
_MAX_WEAK, _MAX_STRONG = 90.0, 160.0  # where outlines fill the image, the median gradient is no longer noise

TILE = 64  # a stream is scanned in squares of this side, in the pixels of their level
_BLOCK = TILE // 2  # Canny runs this far beyond them, so that their chains run on; a multiple of VECTOR

_MAX_ARM = 4096  # points on either side of a chain's seed
_MIN_AGREEMENT = 0.72  # cosine between the gradients of neighbours; a sharper turn is a corner
_ANY_STRONG = uint64(0x0101010101010101 * _STRONG)  # tests eight marks at once
_DX = (1, 1, 0, -1, -1, -1, 0, 1)
_DY = (0, 1, 1, 1, 0, -1, -1, -1)

# A point of a chain. (nx, ny) is its unit normal, and `used` is for the chain's reader to set.
_POINT = np.dtype([*((name, float32) for name in ("x", "y", "nx", "ny")), ("used", np.bool_)], align=True)
_SPAN = np.dtype([(name, np.int64) for name in ("level", "first", "end")])
_Rows = tuple[np.ndarray, np.ndarray, np.ndarray]


def edge_map(image: np.ndarray) -> np.ndarray:
    """255 on the full-resolution edges that the detector works from, and 0 elsewhere."""
    planes = PlaneMaker()(image)
    _, height, width = planes.shape
    pyramid, marker = PyramidMaker(planes.shape, 1)(planes), EdgeMarker(0, height, width)
    marker.mark(pyramid)
    _link_all(pyramid, marker.marks, chain_points())
    return (marker.marks[:, :width] == _LINKED) * np.uint8(255)


class EdgeMarker:
    """Keeps the edge map of one level of pyramids of one size."""

    def __init__(self, level: int, height: int, width: int) -> None:
        self.marks = np.zeros((height, (width + VECTOR + 7) // 8 * 8), uint8)  # padded to vectors and 64-bit words
        self._level, self._height, self._width = level, height, width
        self._rows = [_GradientRows(*np.zeros((3, 3, width + VECTOR), int16)) for _ in range(2)]
        self.blocks = np.zeros((-(-height // _BLOCK), -(-width // _BLOCK)), np.bool_)  # True where there are marks
        self._all_tiles = np.ones((-(-height // TILE), -(-width // TILE)), np.bool_)

    def mark(self, pyramid: Pyramid, tiles: np.ndarray | None = None) -> None:
        """Mark the edges in and round the tiles that are True, or in all, and erase the rest."""
        if min(self._height, self._width) < 5:
            return
        wanted = self._all_tiles if tiles is None else tiles

        def work(start: int, end: int, half: int) -> None:
            _mark_blocks(pyramid, self._level, start, end, wanted, self.blocks, self._rows[half], self.marks)

        in_halves(work, 0, len(self.blocks), int(np.count_nonzero(wanted)) * TILE**2 * len(pyramid.levels[0]))


class EdgeLevel(NamedTuple):
    """One level of a pyramid with its edge map."""

    image: Level
    marks: np.ndarray


class _GradientRows(NamedTuple):
    """The last three rows of gradients, which stay in the processor's nearest cache."""

    gx: np.ndarray
    gy: np.ndarray
    strength: np.ndarray


@inline
def weak_threshold(image: Level) -> float:
    return min(_WEAK_RATIO * image.noise, _MAX_WEAK)


@inline
def has_marks(blocks: np.ndarray, x: float, y: float, reach: float) -> bool:
    """Whether any of an `EdgeMarker`'s blocks within reach of a place is marked."""
    for row in range(max(int(y - reach) // _BLOCK, 0), min(int(y + reach) // _BLOCK + 1, blocks.shape[0])):
        for column in range(max(int(x - reach - 2) // _BLOCK, 0), min(int(x + reach) // _BLOCK + 1, blocks.shape[1])):
            if blocks[row, column]:
                return True
    return False


@step
def mask_ring(marks: np.ndarray, x: float, y: float, inner: float, outer: float) -> None:
    """Erase the edges between two radii."""
    height, width = marks.shape
    for row in range(max(0, int(y - outer) + 1), min(height, int(y + outer) + 1)):
        rise = (row - y) ** 2
        far = np.sqrt(max(outer * outer - rise, 0.0))
        near = np.sqrt(max(max(inner, 0.0) ** 2 - rise, 0.0))
        for start, end in ((x - far, x - near), (x + near, x + far)):
            for column in range(max(0, int(start + 1)), min(width, int(end + 1))):
                marks[row, column] = 0


@kernel
def _mark_blocks(
    pyramid: Pyramid,
    level: int,
    first: int,
    end: int,
    tiles: np.ndarray,
    blocks: np.ndarray,
    rows: _GradientRows,
    marks: np.ndarray,
) -> None:
    """Bring rows of blocks up to date. Marks begin two pixels inside the image, and so do the columns of blocks."""
    image = level_of(pyramid, level)
    _, height, width = image.planes.shape
    for row in range(first, end):
        top, bottom, start = max(row * _BLOCK, 2), min((row + 1) * _BLOCK, height - 2), 0
        for column in range(blocks.shape[1] + 1):
            left = column * _BLOCK
            if column < blocks.shape[1] and _touches_tile(tiles, row, column):
                blocks[row, column] = True
                continue
            if start < min(left, width - 4) and top < bottom:
                _mark_rows(image, (top, bottom), (start, min(left, width - 4)), rows, marks)
            start = left + _BLOCK
            if column < blocks.shape[1] and blocks[row, column]:
                blocks[row, column] = False
                for y in range(top, bottom):
                    stale = marks[y, left + 2 : start + 2]
                    for x in range(stale.size):
                        stale[x] = 0


@inline
def _touches_tile(tiles: np.ndarray, row: int, column: int) -> bool:
    above, below = max(row - 1, 0) // 2, min((row + 1) // 2, tiles.shape[0] - 1)
    left, right = max(column - 1, 0) // 2, min((column + 1) // 2, tiles.shape[1] - 1)
    return tiles[above, left] | tiles[above, right] | tiles[below, left] | tiles[below, right]


@glue
def _mark_rows(
    image: Level, down: tuple[int, int], across: tuple[int, int], rows: _GradientRows, marks: np.ndarray
) -> None:
    """Mark the ridges of the gradient in a range of rows, and in the columns two further on than `across`."""
    (top, bottom), (left, right) = down, across
    pixels, (planes, height, width) = image.planes.reshape(-1), image.planes.shape
    weak = int16(weak_threshold(image))
    strong = int16(min(_STRONG_RATIO * image.noise, _MAX_STRONG))
    for y in range(top - 1, bottom + 1):
        new, middle, old = y % 3, (y + 2) % 3, (y + 1) % 3
        out = (rows.gx[new], rows.gy[new], rows.strength[new])
        for c in range(planes):
            start = (c * height + y) * width + left
            source = (pixels[start - width :], pixels[start:], pixels[start + width :])
            count = min(whole_vectors(right - left + 2), source[2].size - 2)
            if c == 0:
                _luma_gradients(source, count, out)
            else:
                _keep_stronger(source, count, image.gains[c], out)
        if y > top:
            around = (rows.strength[old], rows.strength[middle], rows.strength[new])
            row = marks[y - 1, left + 2 : left + 2 + whole_vectors(right - left)]
            _thin(around, rows.gx[middle], rows.gy[middle], weak, strong, row)
            for x in range(right + 2, left + 2 + row.size):
                marks[y - 1, x] = 0


@inline
def _luma_gradients(source: _Rows, count: int, out: _Rows) -> None:
    """Element i of the outputs belongs to column i + 1."""
    (above, row, below), (gx, gy, power) = source, out
    for i in range(count):
        x, y = sobel(above, row, below, i)
        gx[i], gy[i], power[i] = x, y, strength(x, y)


@inline
def _keep_stronger(source: _Rows, count: int, gain: int16, out: _Rows) -> None:
    (above, row, below), (gx, gy, power) = source, out
    for i in range(count):
        x, y = sobel(above, row, below, i)
        scaled = int16(uint16(strength(x, y) * gain) // GAIN_UNIT)
        old_x, old_y, old = gx[i], gy[i], power[i]
        # Masks, since conditional stores of 16-bit values do not vectorise.
        take = int16(-int16(scaled > old))
        gx[i], gy[i], power[i] = (x & take) | (old_x & ~take), (y & take) | (old_y & ~take), max(scaled, old)


@inline
def _thin(around: _Rows, gx: np.ndarray, gy: np.ndarray, weak: int16, strong: int16, marks: np.ndarray) -> None:
    """Keep pixels that beat both neighbours along the axis nearer to the gradient: lines come out one pixel thin."""
    above, row, below = around
    for i in range(marks.size):
        x, y, centre = gx[i + 1], gy[i + 1], row[i + 1]
        sideways = int16(max(x, int16(-x))) >= int16(max(y, int16(-y)))
        peak_across = (centre > row[i]) & (centre >= row[i + 2])
        peak_down = (centre > above[i + 1]) & (centre >= below[i + 1])
        is_ridge = (sideways & peak_across) | (~sideways & peak_down)
        marks[i] = uint8(is_ridge & (centre > weak)) + uint8(is_ridge & (centre > strong))


class Chains(NamedTuple):
    """The chains that were traced in one frame, kept so that ovals can be sought in them too."""

    points: np.ndarray
    spans: np.ndarray  # for each chain: its level, and the range of its points
    filled: np.ndarray  # one element: the number of chains


def make_chains(capacity: int) -> Chains:
    """With room for this many points."""
    return Chains(np.zeros(capacity, _POINT), np.zeros(capacity // 4, _SPAN), np.zeros(1, np.int64))


@inline
def keep_chain(chains: Chains, chain: np.ndarray, level: int) -> None:
    """A chain that does not fit is dropped."""
    count = chains.filled[0]
    first = chains.spans[count - 1].end if count else 0
    if count < chains.spans.size and first + chain.size <= chains.points.size:
        for i in range(chain.size):
            chains.points[first + i] = chain[i]
        span = chains.spans[count]
        span.level, span.first, span.end = level, first, first + chain.size
        chains.filled[0] += 1


def chain_points() -> np.ndarray:
    """The buffer that `trace_chain` fills."""
    return np.zeros(2 * _MAX_ARM + 1, _POINT)


@inline
def next_seed(row: np.ndarray, start: int, end: int) -> int:
    """The first strong, unlinked edge of a row from `start` to `end`, or -1. It tests 32 pixels at a time."""
    words = row.view(np.uint64)
    first, last = uint64(start >> 3), uint64(min(end >> 3, words.size))
    one, two, three, four = uint64(1), uint64(2), uint64(3), uint64(4)
    while (
        first + four <= last
        and not (words[first] | words[first + one] | words[first + two] | words[first + three]) & _ANY_STRONG
    ):
        first += four
    for word in range(int64(first), int64(last)):
        if words[word] & _ANY_STRONG:
            for x in range(8 * word, 8 * word + 8):
                if row[x] == _STRONG:
                    return x
    return -1


@step
def trace_chain(edges: EdgeLevel, x: int, y: int, points: np.ndarray) -> tuple[int, int]:
    """Follow weak and strong edges both ways from a seed. The chain is points[first:end]."""
    edges.marks[y, x] = _LINKED
    nx, ny = unit_gradient(edges, x, y)
    _store(points[_MAX_ARM], x, y, nx, ny)
    ends = (_MAX_ARM, _MAX_ARM)
    for direction in (-1, 1):
        ends = (ends[1], _follow(edges, points, direction))
    return ends[0], ends[1] + 1


@inline
def _follow(edges: EdgeLevel, points: np.ndarray, direction: int) -> int:
    """Walk from the seed until the edge ends or turns a corner. Gives the index of the last point."""
    last = _MAX_ARM
    while 0 < last < 2 * _MAX_ARM and _extend(edges, points[last], direction, points[last + direction]):
        last += direction
    return last


@inline
def _extend(edges: EdgeLevel, here: Record, direction: int, following: Record) -> bool:
    tx, ty = -direction * here.ny, direction * here.nx
    ahead = _octant(tx, ty)
    side = 1 if _DX[ahead] * ty > _DY[ahead] * tx else -1
    for turn in (0, side, -side):
        heading = (ahead + turn) & 7
        x, y = int(here.x) + _DX[heading], int(here.y) + _DY[heading]
        if edges.marks[y, x] & (_WEAK | _STRONG):
            nx, ny = unit_gradient(edges, x, y)
            agreement = nx * here.nx + ny * here.ny
            if abs(agreement) > _MIN_AGREEMENT:
                sign = 1 if agreement > 0 else -1  # it flips where another colour plane takes over
                edges.marks[y, x] = _LINKED
                _store(following, x, y, sign * nx, sign * ny)
                return True
    return False


@inline
def _octant(x: float, y: float) -> int:
    if abs(y) < 0.3827:  # sine of 22.5 degrees
        return 0 if x > 0 else 4
    if abs(x) < 0.3827:
        return 2 if y > 0 else 6
    if y > 0:
        return 1 if x > 0 else 3
    return 7 if x > 0 else 5


@inline
def unit_gradient(edges: EdgeLevel, x: int, y: int) -> tuple[float, float]:
    gx, gy, _ = strongest_gradient(edges.image, x, y)
    scale = float32(1) / np.sqrt(float32(gx * gx + gy * gy))
    return float32(gx) * scale, float32(gy) * scale


@inline
def _store(point: Record, x: int, y: int, nx: float, ny: float) -> None:
    point.x, point.y, point.nx, point.ny, point.used = x, y, nx, ny, False


@step
def sub_pixel(edges: EdgeLevel, point: Record) -> tuple[float, float]:
    """Where the gradient peaks, along the axis on which the edge was thinned."""
    x, y = int(point.x), int(point.y)
    dx = int(abs(point.nx) >= abs(point.ny))
    dy = 1 - dx
    before = strongest_gradient(edges.image, x - dx, y - dy)[2]
    centre = strongest_gradient(edges.image, x, y)[2]
    after = strongest_gradient(edges.image, x + dx, y + dy)[2]
    shift = 0.5 * (after - before) / max(2 * centre - before - after, 1)
    return x + dx * shift, y + dy * shift


@kernel
def _link_all(pyramid: Pyramid, marks: np.ndarray, points: np.ndarray) -> None:
    edges = EdgeLevel(level_of(pyramid, 0), marks)
    for y in range(marks.shape[0]):
        x = next_seed(marks[y], 0, marks.shape[1])
        while x >= 0:
            trace_chain(edges, x, y, points)
            x = next_seed(marks[y], x, marks.shape[1])
