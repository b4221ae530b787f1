"""Canny's edge detector, with thresholds from the image's own noise.

`mark_edges` marks the thinned ridges of the gradient as weak or strong. Hysteresis happens in `trace_chain`, which
links the marks into smooth chains, starting from strong ones.
"""

from typing import NamedTuple

import numpy as np

from lastream.imaging.planes import RUN, PlaneMaker, fill_run, load_run
from lastream.imaging.pyramid import (
    GAIN_UNIT,
    Gradients,
    Level,
    Pyramid,
    PyramidMaker,
    level_of,
    strength,
    stronger,
)
from lastream.kernels.jit import Record, float32, inline, int16, int64, kernel, step, uint8, uint64
from lastream.kernels.simd import Vector, bits, convert, first_bit, full, lane, load, pick, ramp, scratch, store, where

# A mark in the edge map is one of these plus the direction of its gradient. 0 is no edge, or a masked one.
_LINKED, _WEAK, _STRONG = 64, 128, 192
_HALF_TURN = 64  # directions. Which way along it a gradient points is not kept, as it differs from plane to plane
_WEAK_RATIO, _STRONG_RATIO = 2.2, 3.6  # times the noise; pure noise exceeds them in 3.5 % and 0.01 % of pixels
_MAX_WEAK, _MAX_STRONG = 90.0, 160.0  # where outlines fill the image, the median gradient is no longer noise

TILE = 64  # a stream is scanned in squares of this side, in the pixels of their level
_BLOCK = TILE // 2  # Canny runs this far beyond them, so that their chains run on
_STRIP = RUN - 4  # columns that are marked at once; Sobel's filter and the thinning each use up two lanes
_WIDE_RUN = 64  # pixels in a vector of bytes
_PER_ESTIMATE = 5.5  # a gradient's strength for each unit of its estimate, at the most
_TANGENT_BITS, _SHIFT_BITS = 4, 6

_MAX_ARM = 4096  # points on either side of a chain's seed
_MAX_TURN = _HALF_TURN // 4 - 1  # between the gradients of neighbours; 45 degrees is a corner

# Within each eighth of a turn, directions are evenly spaced in their tangent.
_EIGHTH = np.arctan((np.arange(_HALF_TURN // 4) + 0.5) / (_HALF_TURN // 4))
_ANGLES = np.concatenate([np.append(_EIGHTH, np.pi / 2 - _EIGHTH[::-1]) + k * np.pi / 2 for k in range(4)])
_NORMALS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)
# For each direction of travel: the steps in x and y to the three neighbours ahead, the nearest first.
_AHEAD = (np.round(_ANGLES / (np.pi / 4))[:, None] + (-1, 0, 1)) * (np.pi / 4)
_AHEAD = np.take_along_axis(_AHEAD, np.abs(_AHEAD - _ANGLES[:, None]).argsort(), 1)
_DX, _DY = (np.round(part(_AHEAD)).astype(np.int8) for part in (np.cos, np.sin))

# A point of a chain. (nx, ny) is its unit normal, and `used` is for the chain's reader to set.
_POINT = np.dtype([*((name, float32) for name in ("x", "y", "nx", "ny")), ("used", np.uint8)], align=True)
_TILE = np.dtype([("drawn", np.bool_)])  # all that Canny reads of the attention's tiles
_Rows = tuple[Vector, Vector, Vector, Vector]  # of the two rows above: the differences across, then the sums


def edge_map(image: np.ndarray) -> np.ndarray:
    """255 on the full-resolution edges that the detector works from, and 0 elsewhere."""
    planes = PlaneMaker()(image)
    _, height, width = planes.shape
    edges = make_edge_map(height, width)
    _link_all(PyramidMaker(planes.shape, 1)(planes), edges, np.ones(edges.blocks.size, _TILE), chain_points())
    return (edges.marks[:, :width] // _LINKED == 1) * np.uint8(255)


class EdgeMap(NamedTuple):
    """Of one level."""

    marks: np.ndarray
    shifts: np.ndarray  # at each mark: where in the pixel the gradient peaks along the axis of thinning, in _SHIFT_BITS
    blocks: np.ndarray  # True where there may be marks
    ignored: (
        np.ndarray
    )  # for each row of blocks: 1 in the columns whose edges neither get a strip marked nor begin a chain
    strip: np.ndarray  # scratch space: rows of gx, of gy and of their strength


def make_edge_map(height: int, width: int) -> EdgeMap:
    blocks = np.zeros((-(-height // _BLOCK), -(-width // _BLOCK)), np.bool_)
    marks = np.zeros((height, width + _WIDE_RUN), np.uint8)  # with room for a vector after each row
    ignored = np.zeros((len(blocks), marks.shape[1]), np.uint8)
    return EdgeMap(marks, np.empty(marks.shape, np.int8), blocks, ignored, scratch((3, _BLOCK + 4, RUN), np.int16))


@inline
def weak_threshold(image: Level) -> float:
    return min(_WEAK_RATIO * image.noise, _MAX_WEAK)


@inline
def _strong_threshold(image: Level) -> float:
    return min(_STRONG_RATIO * image.noise, _MAX_STRONG)


@inline
def has_marks(blocks: np.ndarray, centre: complex, reach: float) -> bool:
    """Whether any of an `EdgeMap`'s blocks within reach of a place is marked."""
    x, y = centre.real, centre.imag
    for row in range(max(int(y - reach) // _BLOCK, 0), min(int(y + reach) // _BLOCK + 1, blocks.shape[0])):
        for column in range(max(int(x - reach - 2) // _BLOCK, 0), min(int(x + reach) // _BLOCK + 1, blocks.shape[1])):
            if blocks[row, column]:
                return True
    return False


@step
def set_ignored(edges: EdgeMap, centre: complex, reach: float, flag: int) -> None:
    """Set `ignored` to 1 or 0 in the square round a place, widened up and down to whole rows of blocks."""
    x, y = centre.real, centre.imag
    left = max(int(x - reach), 0)
    right = min(int(x + reach) + 1, edges.marks.shape[1] - _WIDE_RUN)
    for row in range(max(int(y - reach) // _BLOCK, 0), min(int(y + reach) // _BLOCK + 1, edges.blocks.shape[0])):
        fill_run(edges.ignored, row, left, right, flag)


@step
def mask_ring(marks: np.ndarray, centre: complex, radius: float, oval: complex, reach: float) -> None:
    """Erase the edges within reach of an ellipse's outline. `oval` is as in `Circle`."""
    height, width = marks.shape
    half_height = np.sqrt((radius + reach - oval.real) ** 2 + oval.imag**2)
    for row in range(max(0, int(centre.imag - half_height) + 1), min(height, int(centre.imag + half_height) + 1)):
        far_left, far_right = _chord(radius + reach, oval, row - centre.imag)
        near_left, near_right = _chord(radius - reach, oval, row - centre.imag)
        if near_left >= near_right:
            near_left = near_right = far_right
        x = centre.real + 1
        fill_run(marks, row, max(0, int(x + far_left)), min(width, int(x + near_left)), uint8(0))
        fill_run(marks, row, max(0, int(x + near_right)), min(width, int(x + far_right)), uint8(0))


@inline
def _chord(radius: float, oval: complex, y: float) -> tuple[float, float]:
    """Where a row meets an ellipse about the origin. Both ends are the same if it does not."""
    height_squared = (radius - oval.real) ** 2 + oval.imag**2 + 1e-9
    area = max(radius, 0.0) ** 2 - oval.real**2 - oval.imag**2
    middle = y * 2 * radius * oval.imag / height_squared
    half = max(area, 0.0) * np.sqrt(max(height_squared - y * y, 0.0)) / height_squared
    return middle - half, middle + half


@step
def mark_edges(image: Level, tiles: np.ndarray, edges: EdgeMap) -> None:
    """Mark the edges in and round the tiles that are `drawn`, and erase the rest. Tiles are records, row by row.

    Marks begin two pixels inside the image, and so do the columns of blocks.
    """
    (marks, _, blocks, _, _), (_, height, width) = edges, image.planes.shape
    for row in range(blocks.shape[0]):
        top, bottom, start = max(row * _BLOCK, 2), min((row + 1) * _BLOCK, height - 2), 0
        for column in range(blocks.shape[1]):
            for y in range(top, bottom if blocks[row, column] else top):
                store(marks, y * marks.shape[1] + column * _BLOCK + 2, full(0, uint8, _BLOCK))
            blocks[row, column] = False
        for column in range(blocks.shape[1] + 1 if top < bottom else 0):
            if column == blocks.shape[1] or not _touches_tile(tiles, blocks.shape, row, column):
                _mark_run(image, (top, bottom), start, min(column * _BLOCK, width - 4), edges)
                start = (column + 1) * _BLOCK


@inline
def _touches_tile(tiles: np.ndarray, blocks: tuple[int, int], row: int, column: int) -> bool:
    columns = blocks[1] + 1 >> 1
    above, below = (max(row - 1, 0) >> 1) * columns, (min(row + 1, blocks[0] - 1) >> 1) * columns
    left, right = max(column - 1, 0) >> 1, min(column + 1, blocks[1] - 1) >> 1
    return (
        tiles[above + left].drawn | tiles[above + right].drawn | tiles[below + left].drawn | tiles[below + right].drawn
    )


@inline
def _mark_run(image: Level, down: tuple[int, int], start: int, end: int, edges: EdgeMap) -> None:
    """Mark a range of rows, in the columns two further on than `start` to `end`.

    A strip in which nothing looks strong is left blank. That spares most of a plain belt the work.
    """
    blocks = edges.blocks[down[0] // _BLOCK]
    for first in range(start, end, 2 * _STRIP):
        lanes = bits(load(edges.ignored[down[0] // _BLOCK], first + 2, _WIDE_RUN) == 0)
        lanes &= ~uint64(0) >> uint64(_WIDE_RUN - min(end - first, 2 * _STRIP))
        if lanes:
            lanes &= _strong_columns(image, down, first)
        for left in range(first, min(first + 2 * _STRIP, end), _STRIP):
            count = min(end - left, _STRIP)
            if lanes >> uint64(left - first) & uint64((1 << count) - 1):
                _mark_strip(image, down, left, count, edges)
                blocks[left // _BLOCK] = blocks[(left + count - 1) // _BLOCK] = True


@inline
def _strong_columns(image: Level, down: tuple[int, int], left: int) -> uint64:
    """A bit for each column from left + 2 on. Gradients are only estimated, in bytes, which is four times as quick."""
    (planes, height, width), lanes = image.planes.shape, uint64(0)
    if ((planes - 1) * height + down[1]) * width + left + 3 + _WIDE_RUN > image.planes.size:
        return ~lanes
    for c in range(planes):
        at = (c * height + down[0] - 1) * width + left + 1
        upper, middle, most = (
            _three_loads(image.planes, at),
            _three_loads(image.planes, at + width),
            full(0, uint8, _WIDE_RUN),
        )
        for y in range(2, down[1] - down[0] + 2):
            lower = _three_loads(image.planes, at + y * width)
            gx = _apart(_mean(_mean(upper[0], lower[0]), middle[0]), _mean(_mean(upper[2], lower[2]), middle[2]))
            gy = _apart(upper[1], lower[1])
            upper, middle, most = middle, lower, max(most, _mean(max(gx, gy), _mean(gx, gy)))
        lanes |= bits(most > _strong_threshold(image) * GAIN_UNIT / (_PER_ESTIMATE * image.gains[c]))
    return lanes


@inline
def _three_loads(pixels: np.ndarray, at: int) -> tuple[Vector, Vector, Vector]:
    """The pixels on the left, those in the middle smoothed across, and those on the right."""
    left, right = load(pixels, at, _WIDE_RUN), load(pixels, at + 2, _WIDE_RUN)
    return left, _mean(_mean(left, right), load(pixels, at + 1, _WIDE_RUN)), right


@inline
def _mean(a: Vector, b: Vector) -> Vector:
    return convert(convert(a, int16) + convert(b, int16) + 1 >> 1, uint8)


@inline
def _apart(a: Vector, b: Vector) -> Vector:
    return max(a, b) - min(a, b)


@step
def _mark_strip(image: Level, down: tuple[int, int], left: int, count: int, edges: EdgeMap) -> None:
    (top, bottom), (planes, height, width), (marks, shifts, _, _, strip) = down, image.planes.shape, edges
    zero = full(0, int16, RUN)
    for c in range(planes):
        rows = zero, zero, zero, zero
        for n in range(bottom - top + 4):  # row n of the strip belongs to row top + n - 3 of the image
            rows, gx, gy = _next_row(rows, load_run(image.planes, (c * height + top - 2 + n) * width + left))
            best = stronger(_gradients(strip, n), gx, gy, image.gains[c]) if c else (gx, gy, strength(gx, gy))
            store(strip[0], n * RUN, best[0])
            store(strip[1], n * RUN, best[1])
            store(strip[2], n * RUN, best[2])
    is_own = (ramp(int16, RUN) >= 2) & (ramp(int16, RUN) < 2 + count)
    weak, strong = int(weak_threshold(image)), int(_strong_threshold(image))
    for n in range(3, bottom - top + 3):
        above, below, at = (
            _gradients(strip, n - 1)[2],
            _gradients(strip, n + 1)[2],
            (top + n - 3) * marks.shape[1] + left,
        )
        row, shift = _thin(above, _gradients(strip, n), below, weak, strong)
        store(shifts, at, where(is_own, convert(shift, np.int8), load(shifts, at, RUN)))
        store(marks, at, where(is_own, convert(row, uint8), load(marks, at, RUN)))


@inline
def _gradients(strip: np.ndarray, row: int) -> Gradients:
    return load(strip[0], row * RUN, RUN), load(strip[1], row * RUN, RUN), load(strip[2], row * RUN, RUN)


@inline
def _next_row(rows: _Rows, pixels: Vector) -> tuple[_Rows, Vector, Vector]:
    """Take in a row, and give Sobel's gradients in the one above it."""
    before, after = pick(pixels, -1, 1), pick(pixels, 1, 1)
    across, smooth = after - before, before + pixels + pixels + after
    return (rows[1], across, rows[3], smooth), rows[0] + rows[1] + rows[1] + across, smooth - rows[2]


@inline
def _thin(above: Vector, row: Gradients, below: Vector, weak: int, strong: int) -> tuple[Vector, Vector]:
    """Keep pixels that beat both neighbours along the axis nearer to the gradient: lines come out one pixel thin.

    Gives their marks and shifts.
    """
    gx, gy, power = row
    sideways = abs(gx) >= abs(gy)
    before, after = where(sideways, pick(power, -1, 1), above), where(sideways, pick(power, 1, 1), below)
    is_ridge = (power > max(before, weak)) & (power >= after)
    tangent = _fraction(min(abs(gx), abs(gy)), max(abs(gx), abs(gy)), _TANGENT_BITS)
    direction = where(sideways, tangent, _HALF_TURN // 2 - 1 - tangent)
    direction = where((gx ^ gy) < 0, _HALF_TURN - 1 - direction, direction)
    marks = where(is_ridge, where(power > strong, direction + _STRONG, direction + _WEAK), 0)
    # A parabola through the three strengths peaks this far on from half a pixel before.
    return marks, _fraction(power - before, power + power - before - after, _SHIFT_BITS)


@inline
def _fraction(part: Vector, whole: Vector, digits: int) -> Vector:
    """The first binary digits of a fraction from 0 to 1, by long division. Dividing floats would take twice as long."""
    quotient = full(0, int16, RUN)
    for digit in range(digits):
        part += part
        fits = part >= whole
        part = where(fits, part - whole, part)
        quotient = where(fits, quotient + (1 << digits - 1 - digit), quotient)
    return quotient


def chain_points() -> np.ndarray:
    """The buffer that `trace_chain` fills."""
    return np.empty(2 * _MAX_ARM + 1, _POINT)


@inline
def next_seed(edges: EdgeMap, y: int, start: int, end: int) -> int:
    """The first strong, unlinked edge of a row from `start` to `end` that is not ignored, or -1."""
    marks = edges.marks
    end = min(end, marks.shape[1] - _WIDE_RUN)
    for x in range(start, end, _WIDE_RUN):
        seeds = bits(load(marks, y * marks.shape[1] + x, _WIDE_RUN) >= _STRONG)
        seeds &= bits(load(edges.ignored, y // _BLOCK * marks.shape[1] + x, _WIDE_RUN) == 0)
        if seeds:
            return x + first_bit(seeds) if x + first_bit(seeds) < end else -1
    return -1


@step
def trace_chain(marks: np.ndarray, x: int, y: int, points: np.ndarray) -> tuple[int, int]:
    """Follow weak and strong edges both ways from a seed. The chain is points[first:end]."""
    direction = int64(marks[y, x]) % _HALF_TURN
    _link(marks, x, y, direction, points[_MAX_ARM])
    first = _follow(marks, x, y, direction, points, int64(-1))
    return first, _follow(marks, x, y, direction, points, int64(1)) + 1


@inline
def _follow(marks: np.ndarray, x: int, y: int, direction: int, points: np.ndarray, way: int) -> int:
    """Walk from the seed until the edge ends or turns a corner. Gives the index of the last point."""
    last, pitch = _MAX_ARM, marks.shape[1]
    at = y * pitch + x
    while 0 < last < 2 * _MAX_ARM:
        heading = uint64(direction + way * (_HALF_TURN // 2) & 2 * _HALF_TURN - 1)
        # Without a branch for each neighbour, as the processor could not foresee which it is.
        chosen = turn = 0
        for k in (2, 1, 0):
            ahead = _DY[heading, k] * pitch + _DX[heading, k]
            mark = int64(lane(load(marks, at + ahead, 1), 0))
            own_turn = (mark - direction + _MAX_TURN & _HALF_TURN - 1) - _MAX_TURN
            fits = -int64((mark >= _WEAK) & (own_turn <= _MAX_TURN))
            chosen, turn = chosen ^ (chosen ^ ahead) & fits, turn ^ (turn ^ own_turn) & fits
        if not chosen:
            break
        rise = (chosen > 1) - (chosen < -1)
        x, y, at = x + chosen - rise * pitch, y + rise, at + chosen
        direction, last = direction + turn & 2 * _HALF_TURN - 1, last + way
        _link(marks, x, y, direction, points[uint64(last)])
    return last


@inline
def _link(marks: np.ndarray, x: int, y: int, direction: int, point: Record) -> None:
    marks[uint64(y), uint64(x)] = _LINKED + (direction & _HALF_TURN - 1)
    point.x, point.y, point.used = x, y, 0
    point.nx, point.ny = _NORMALS[uint64(direction), 0], _NORMALS[uint64(direction), 1]


@inline
def normal_of(mark: int) -> tuple[float, float]:
    """The unit vector along an edge's gradient, or against it."""
    return _NORMALS[mark % _HALF_TURN, 0], _NORMALS[mark % _HALF_TURN, 1]


@inline
def sub_pixel(edges: EdgeMap, point: Record) -> tuple[float, float]:
    """Where the gradient peaks."""
    shift = (edges.shifts[uint64(point.y), uint64(point.x)] + 0.5) / 2**_SHIFT_BITS - 0.5
    sideways = abs(point.nx) >= abs(point.ny)
    return point.x + sideways * shift, point.y + (not sideways) * shift


@kernel
def _link_all(pyramid: Pyramid, edges: EdgeMap, tiles: np.ndarray, points: np.ndarray) -> None:
    mark_edges(level_of(pyramid, int64(0)), tiles, edges)
    height, width = edges.marks.shape
    for y in range(height):
        x = next_seed(edges, y, int64(0), width)
        while x >= 0:
            trace_chain(edges.marks, x, y, points)
            x = next_seed(edges, y, x, width)
