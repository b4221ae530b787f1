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
from lastream.kernels.jit import Record, float32, inline, int16, int32, int64, kernel, step, uint8, uint64
from lastream.kernels.simd import (
    LANES,
    Vector,
    bits,
    convert,
    first_bit,
    full,
    lane,
    load,
    pick,
    ramp,
    scratch,
    sqrt,
    store,
    where,
)

# A mark in the edge map is one of these plus the direction of its gradient. 0 is no edge, or an erased one.
_LINKED, _WEAK, _STRONG = 64, 128, 192
# The number of directions in half a turn. A mark keeps no more than that, as a gradient's sign differs between planes.
_HALF_TURN = 64
_WEAK_RATIO, _STRONG_RATIO = 2.2, 3.6  # times the noise; pure noise exceeds them in 3.5 % and 0.01 % of pixels
_MAX_WEAK, _MAX_STRONG = 90.0, 160.0  # limits, as the median gradient is not noise where outlines fill the image

TILE = 64  # a stream is scanned in squares of this side, in the pixels of their level
_BLOCK = TILE // 2  # edges are marked in squares of this side, to one beyond the tiles, so that chains can run on
_STRIP = RUN - 4  # columns that are marked at once; Sobel's filter and the thinning each use up two lanes
_WIDE_RUN = 64  # pixels in a vector of bytes
_MAX_STRENGTH_PER_ESTIMATE = 5.5  # a gradient's strength is at most this many times its quick estimate
_TANGENT_BITS = 4  # of a direction within its eighth of a turn
_PIXEL_STEPS = 64  # an edge's position is given to one of so many steps within its pixel

_MAX_ARM = 4096  # the most points of a chain on either side of its seed
_MAX_TURN = _HALF_TURN // 4 - 1  # in directions, from one point of a chain to the next; 45 degrees is a corner

# Within each eighth of a turn, directions are evenly spaced in their tangent.
_EIGHTH = np.arctan((np.arange(_HALF_TURN // 4) + 0.5) / (_HALF_TURN // 4))
_ANGLES = np.concatenate([np.append(_EIGHTH, np.pi / 2 - _EIGHTH[::-1]) + k * np.pi / 2 for k in range(4)])
_NORMALS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)
# For each direction of travel: the steps in x and y to the three neighbours ahead, the nearest first.
_AHEAD_ANGLES = (np.round(_ANGLES / (np.pi / 4))[:, None] + (-1, 0, 1)) * (np.pi / 4)
_AHEAD_ANGLES = np.take_along_axis(_AHEAD_ANGLES, np.abs(_AHEAD_ANGLES - _ANGLES[:, None]).argsort(), 1)
_DX = np.round(np.cos(_AHEAD_ANGLES)).astype(np.int8)
_DY = np.round(np.sin(_AHEAD_ANGLES)).astype(np.int8)

# A point of a chain. (nx, ny) is its unit normal, and `used` is for the chain's reader to set.
_POINT = np.dtype([*((name, float32) for name in ("x", "y", "nx", "ny")), ("used", np.uint8)], align=True)
_TILE = np.dtype([("drawn", np.bool_)])  # the one field of the attention's tiles that `mark_edges` reads
# What Sobel's filter keeps of the last two rows: the horizontal differences of each, then each smoothed horizontally.
_Rows = tuple[Vector, Vector, Vector, Vector]


def edge_map(image: np.ndarray) -> np.ndarray:
    """Return an image with 255 on the full-resolution edges that the detector works from, and 0 elsewhere."""
    planes = PlaneMaker()(image)
    _, height, width = planes.shape
    edges = make_edge_map(height, width)
    pyramid = PyramidMaker(planes.shape, 1)(planes)
    all_tiles = np.ones(edges.blocks.size, _TILE)
    _link_all(pyramid, edges, all_tiles, chain_points())
    is_linked = edges.marks[:, :width] // _LINKED == 1
    return is_linked * np.uint8(255)


class EdgeMap(NamedTuple):
    """The edges of one level of the pyramid.

    Attributes:
        marks: For each pixel, the state and direction of its edge, or 0.
        strengths: The gradient's strength at each mark and at its four neighbours.
        blocks: For each block, whether it may have marks.
        ignored: For each row of blocks and each column of pixels, 1 if the edges there are not wanted. Those do not
            cause a strip to be marked, and do not begin a chain.
        strip: Scratch space for the rows of gx, gy and strength of one strip.
    """

    marks: np.ndarray
    strengths: np.ndarray
    blocks: np.ndarray
    ignored: np.ndarray
    strip: np.ndarray


def make_edge_map(height: int, width: int) -> EdgeMap:
    """Allocate an empty edge map for a level of this size."""
    blocks = np.zeros((-(-height // _BLOCK), -(-width // _BLOCK)), np.bool_)
    marks = np.zeros((height, width + _WIDE_RUN), np.uint8)  # with room for a vector after each row
    ignored = np.zeros((len(blocks), marks.shape[1]), np.uint8)
    return EdgeMap(marks, np.empty(marks.shape, np.int16), blocks, ignored, scratch((3, _BLOCK + 4, RUN), np.int16))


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
    """Erase the edges within `reach` of an ellipse's outline. `oval` is as in `Circle`."""
    height, width = marks.shape
    half_height = np.sqrt((radius + reach - oval.real) ** 2 + oval.imag**2)
    top = max(0, int(centre.imag - half_height) + 1)
    bottom = min(height, int(centre.imag + half_height) + 1)
    for first in range(top, bottom, LANES):
        y = first - centre.imag + ramp(float32, LANES)
        outer_left, outer_right = _chords(centre.real, radius + reach, oval, y, width)
        inner_left, inner_right = _chords(centre.real, radius - reach, oval, y, width)
        meets_hole = inner_left < inner_right
        inner_left = where(meets_hole, inner_left, outer_right)
        inner_right = where(meets_hole, inner_right, outer_right)
        for i in range(min(LANES, bottom - first)):
            fill_run(marks, first + i, int64(lane(outer_left, i)), int64(lane(inner_left, i)), uint8(0))
            fill_run(marks, first + i, int64(lane(inner_right, i)), int64(lane(outer_right, i)), uint8(0))


@inline
def _chords(centre_x: float, radius: float, oval: complex, y: Vector, width: int) -> tuple[Vector, Vector]:
    """The range of columns inside an ellipse, in each of the rows that are `y` below its centre. It may be empty."""
    half_height_squared = (radius - oval.real) ** 2 + oval.imag**2 + 1e-9
    axes_product = max(radius, 0.0) ** 2 - oval.real**2 - oval.imag**2
    middle = centre_x + 1 + y * (2 * radius * oval.imag / half_height_squared)
    half_length = sqrt(max(half_height_squared - y * y, 0)) * (max(axes_product, 0.0) / half_height_squared)
    start = min(max(middle - half_length, 0), width)
    end = min(max(middle + half_length, 0), width)
    return convert(start, int32), convert(end, int32)


@step
def mark_edges(image: Level, tiles: np.ndarray, edges: EdgeMap) -> None:
    """Mark the edges in and round the tiles that are `drawn`, and erase all others. `tiles` go row by row.

    Marks begin two pixels inside the image, and so do the columns of blocks.
    """
    marks = edges.marks
    blocks = edges.blocks
    _, height, width = image.planes.shape
    for row in range(blocks.shape[0]):
        top, bottom = max(row * _BLOCK, 2), min((row + 1) * _BLOCK, height - 2)
        for column in range(blocks.shape[1]):
            if blocks[row, column]:
                for y in range(top, bottom):
                    store(marks, y * marks.shape[1] + column * _BLOCK + 2, full(0, uint8, _BLOCK))
                blocks[row, column] = False
        if top >= bottom:
            continue
        start = int64(0)  # of a run of wanted blocks, which is marked when it ends
        for column in range(blocks.shape[1] + 1):
            if column == blocks.shape[1] or not _touches_tile(tiles, blocks.shape, row, column):
                _mark_run(image, (top, bottom), start, min(column * _BLOCK, width - 4), edges)
                start = (column + 1) * _BLOCK


@inline
def _touches_tile(tiles: np.ndarray, blocks_shape: tuple[int, int], row: int, column: int) -> bool:
    """Whether a block lies in a drawn tile or next to one."""
    columns = (blocks_shape[1] + 1) >> 1  # of tiles, which are two blocks wide
    above, below = (max(row - 1, 0) >> 1) * columns, (min(row + 1, blocks_shape[0] - 1) >> 1) * columns
    left, right = max(column - 1, 0) >> 1, min(column + 1, blocks_shape[1] - 1) >> 1
    return (
        tiles[above + left].drawn | tiles[above + right].drawn | tiles[below + left].drawn | tiles[below + right].drawn
    )


@inline
def _mark_run(image: Level, row_range: tuple[int, int], start: int, end: int, edges: EdgeMap) -> None:
    """Mark the edges in a range of rows, from column `start` + 2 to column `end` + 2.

    A strip with no strong gradient is left blank, which saves most of the work on a plain belt.
    """
    blocks = edges.blocks[row_range[0] // _BLOCK]
    for first in range(start, end, 2 * _STRIP):
        wanted_columns = bits(load(edges.ignored[row_range[0] // _BLOCK], first + 2, _WIDE_RUN) == 0)
        columns_before_end = min(end - first, 2 * _STRIP)
        wanted_columns &= ~uint64(0) >> uint64(_WIDE_RUN - columns_before_end)
        if wanted_columns:
            wanted_columns &= _strong_columns(image, row_range, first)
        for left in range(first, min(first + 2 * _STRIP, end), _STRIP):
            count = min(end - left, _STRIP)
            wanted_in_strip = (wanted_columns >> uint64(left - first)) & uint64((1 << count) - 1)
            if wanted_in_strip:
                _mark_strip(image, row_range, left, count, edges)
                blocks[left // _BLOCK] = blocks[(left + count - 1) // _BLOCK] = True


@inline
def _strong_columns(image: Level, row_range: tuple[int, int], left: int) -> uint64:
    """A bit for each column from `left` + 2 on, which is set if that column may hold a strong edge.

    The gradients are only estimated, in bytes, which is four times as quick.
    """
    planes, height, width = image.planes.shape
    top, bottom = row_range
    strong_columns = uint64(0)
    if ((planes - 1) * height + bottom) * width + left + 3 + _WIDE_RUN > image.planes.size:
        return ~strong_columns  # all of them, as the estimate would read past the array's end
    for plane in range(planes):
        at = (plane * height + top - 1) * width + left + 1
        upper = _load_with_neighbours(image.planes, at)
        middle = _load_with_neighbours(image.planes, at + width)
        steepest = full(0, uint8, _WIDE_RUN)
        for y in range(2, bottom - top + 2):
            lower = _load_with_neighbours(image.planes, at + y * width)
            left_side = _mean(_mean(upper[0], lower[0]), middle[0])
            right_side = _mean(_mean(upper[2], lower[2]), middle[2])
            gx = _absolute_difference(left_side, right_side)
            gy = _absolute_difference(upper[1], lower[1])
            steepest = max(steepest, _mean(max(gx, gy), _mean(gx, gy)))
            upper = middle
            middle = lower
        threshold = _strong_threshold(image) * GAIN_UNIT / (_MAX_STRENGTH_PER_ESTIMATE * image.gains[plane])
        strong_columns |= bits(steepest > threshold)
    return strong_columns


@inline
def _load_with_neighbours(pixels: np.ndarray, at: int) -> tuple[Vector, Vector, Vector]:
    """For a run of pixels from `at` + 1: their left neighbours, their smoothed values, and their right neighbours."""
    left, right = load(pixels, at, _WIDE_RUN), load(pixels, at + 2, _WIDE_RUN)
    return left, _mean(_mean(left, right), load(pixels, at + 1, _WIDE_RUN)), right


@inline
def _mean(a: Vector, b: Vector) -> Vector:
    return convert((convert(a, int16) + convert(b, int16) + 1) >> 1, uint8)


@inline
def _absolute_difference(a: Vector, b: Vector) -> Vector:
    return max(a, b) - min(a, b)


@step
def _mark_strip(image: Level, row_range: tuple[int, int], left: int, count: int, edges: EdgeMap) -> None:
    """Mark the edges in a range of rows, in `count` columns from `left` + 2 on."""
    top, bottom = row_range
    planes, height, width = image.planes.shape
    marks, strengths, _, _, strip = edges
    zero = full(0, int16, RUN)
    for plane in range(planes):
        rows = zero, zero, zero, zero
        for n in range(bottom - top + 4):  # row n of the strip belongs to row top + n - 3 of the image
            rows, gx, gy = _next_row(rows, load_run(image.planes, (plane * height + top - 2 + n) * width + left))
            best = stronger(_gradients(strip, n), gx, gy, image.gains[plane]) if plane else (gx, gy, strength(gx, gy))
            store(strip[0], n * RUN, best[0])
            store(strip[1], n * RUN, best[1])
            store(strip[2], n * RUN, best[2])
    in_strip = (ramp(int16, RUN) >= 2) & (ramp(int16, RUN) < 2 + count)
    weak, strong = int(weak_threshold(image)), int(_strong_threshold(image))
    for n in range(3, bottom - top + 3):
        _, _, strength_above = _gradients(strip, n - 1)
        _, _, strength_below = _gradients(strip, n + 1)
        new_marks = _thin(strength_above, _gradients(strip, n), strength_below, weak, strong)
        at = (top + n - 3) * marks.shape[1] + left
        store(marks, at, where(in_strip, convert(new_marks, uint8), load(marks, at, RUN)))
    has_gradient = (ramp(int16, RUN) >= 1) & (ramp(int16, RUN) < 3 + count)
    for n in range(2, bottom - top + 4):
        at = (top + n - 3) * marks.shape[1] + left
        store(strengths, at, where(has_gradient, load(strip[2], n * RUN, RUN), load(strengths, at, RUN)))


@inline
def _gradients(strip: np.ndarray, row: int) -> Gradients:
    return load(strip[0], row * RUN, RUN), load(strip[1], row * RUN, RUN), load(strip[2], row * RUN, RUN)


@inline
def _next_row(rows: _Rows, pixels: Vector) -> tuple[_Rows, Vector, Vector]:
    """Advance Sobel's filter by one row of pixels. Returns its new state, and gx and gy of the row above that one."""
    before = pick(pixels, -1, 1)
    after = pick(pixels, 1, 1)
    difference = after - before
    smoothed = before + pixels + pixels + after
    upper_difference, middle_difference, upper_smoothed, middle_smoothed = rows
    gx = upper_difference + middle_difference + middle_difference + difference
    gy = smoothed - upper_smoothed
    return (middle_difference, difference, middle_smoothed, smoothed), gx, gy


@inline
def _thin(above: Vector, row: Gradients, below: Vector, weak: int, strong: int) -> Vector:
    """Canny's non-maximum suppression on one row. Returns its marks.

    A pixel is kept if it beats both neighbours along the axis that is nearer to its gradient, so lines come out one
    pixel thin.
    """
    gx, gy, magnitude = row
    is_horizontal = abs(gx) >= abs(gy)
    before = where(is_horizontal, pick(magnitude, -1, 1), above)
    after = where(is_horizontal, pick(magnitude, 1, 1), below)
    is_ridge = (magnitude > max(before, weak)) & (magnitude >= after)
    tangent = _fixed_point_ratio(min(abs(gx), abs(gy)), max(abs(gx), abs(gy)))
    direction = where(is_horizontal, tangent, _HALF_TURN // 2 - 1 - tangent)
    direction = where((gx ^ gy) < 0, _HALF_TURN - 1 - direction, direction)
    return where(is_ridge, where(magnitude > strong, direction + _STRONG, direction + _WEAK), 0)


@inline
def _fixed_point_ratio(part: Vector, whole: Vector) -> Vector:
    """The first _TANGENT_BITS of a fraction from 0 to 1, by long division. Dividing floats would take twice as long."""
    quotient = full(0, int16, RUN)
    for digit in range(_TANGENT_BITS):
        part += part
        fits = part >= whole
        part = where(fits, part - whole, part)
        quotient = where(fits, quotient + (1 << (_TANGENT_BITS - 1 - digit)), quotient)
    return quotient


def chain_points() -> np.ndarray:
    """Allocate the buffer that `trace_chain` fills."""
    return np.empty(2 * _MAX_ARM + 1, _POINT)


@inline
def next_seed(edges: EdgeMap, y: int, start: int, end: int) -> int:
    """The x of the first strong edge in row y, from `start` to `end`, that is neither linked nor ignored, or -1."""
    marks = edges.marks
    end = min(end, marks.shape[1] - _WIDE_RUN)
    for x in range(start, end, _WIDE_RUN):
        seeds = bits(load(marks, y * marks.shape[1] + x, _WIDE_RUN) >= _STRONG)
        seeds &= bits(load(edges.ignored, y // _BLOCK * marks.shape[1] + x, _WIDE_RUN) == 0)
        if seeds:
            seed_x = x + first_bit(seeds)
            return seed_x if seed_x < end else -1
    return -1


@step
def trace_chain(marks: np.ndarray, x: int, y: int, points: np.ndarray) -> tuple[int, int]:
    """Follow weak and strong edges both ways from a seed. Returns `first` and `end`: the chain is points[first:end]."""
    direction = int64(marks[y, x]) % _HALF_TURN
    _link(marks, x, y, direction, points[_MAX_ARM])
    first = _follow(marks, x, y, direction, points, int64(-1))
    last = _follow(marks, x, y, direction, points, int64(1))
    return first, last + 1


@inline
def _follow(marks: np.ndarray, x: int, y: int, direction: int, points: np.ndarray, way: int) -> int:
    """Link points from the seed on, until the edge ends or turns a corner. Returns the index of the last point.

    `way` is 1 or -1, for the two ways along the edge. The points are stored on that side of the seed.
    """
    last = _MAX_ARM
    row_length = marks.shape[1]
    at = y * row_length + x
    while 0 < last < 2 * _MAX_ARM:
        heading = uint64((direction + way * (_HALF_TURN // 2)) & (2 * _HALF_TURN - 1))
        # Choose the nearest neighbour ahead that continues the edge. Bit masks stand in for branches, which the
        # processor would often mispredict.
        offset = turn = 0
        for k in (2, 1, 0):
            its_offset = _DY[heading, k] * row_length + _DX[heading, k]
            mark = int64(lane(load(marks, at + its_offset, 1), 0))
            its_turn = ((mark - direction + _MAX_TURN) & (_HALF_TURN - 1)) - _MAX_TURN
            take = -int64((mark >= _WEAK) & (its_turn <= _MAX_TURN))  # all bits set, or none
            offset ^= (offset ^ its_offset) & take
            turn ^= (turn ^ its_turn) & take
        if not offset:
            break
        dy = (offset > 1) - (offset < -1)
        x = x + offset - dy * row_length
        y += dy
        at += offset
        direction = (direction + turn) & (2 * _HALF_TURN - 1)
        last += way
        _link(marks, x, y, direction, points[uint64(last)])
    return last


@inline
def _link(marks: np.ndarray, x: int, y: int, direction: int, point: Record) -> None:
    """Mark a pixel as linked, and store it as a point of the chain."""
    marks[uint64(y), uint64(x)] = _LINKED + (direction & (_HALF_TURN - 1))
    point.x = x
    point.y = y
    point.used = 0
    point.nx, point.ny = _NORMALS[uint64(direction), 0], _NORMALS[uint64(direction), 1]


@inline
def normal_of(mark: int) -> tuple[float, float]:
    """The unit normal of a marked edge. It may point either way across the edge."""
    return _NORMALS[mark % _HALF_TURN, 0], _NORMALS[mark % _HALF_TURN, 1]


@inline
def sub_pixel(edges: EdgeMap, point: Record) -> tuple[float, float]:
    """The sub-pixel x and y of a chain's point, which is where the gradient peaks."""
    dx = int64(abs(point.nx) >= abs(point.ny))  # (dx, dy) is the axis along which the edge was thinned
    dy = 1 - dx
    x, y = int64(point.x), int64(point.y)
    before = edges.strengths[uint64(y - dy), uint64(x - dx)]
    peak = edges.strengths[uint64(y), uint64(x)]
    after = edges.strengths[uint64(y + dy), uint64(x + dx)]
    # The top of a parabola through the three strengths, in steps from the pixel's leading border.
    steps = min(_PIXEL_STEPS * (peak - before) // (2 * peak - before - after), _PIXEL_STEPS - 1)
    shift = (steps + 0.5) / _PIXEL_STEPS - 0.5
    return x + dx * shift, y + dy * shift


@kernel
def _link_all(pyramid: Pyramid, edges: EdgeMap, tiles: np.ndarray, points: np.ndarray) -> None:
    """Mark the edges at full resolution, and link every chain that has a strong edge."""
    mark_edges(level_of(pyramid, int64(0)), tiles, edges)
    height, width = edges.marks.shape
    for y in range(height):
        x = next_seed(edges, y, int64(0), width)
        while x >= 0:
            trace_chain(edges.marks, x, y, points)
            x = next_seed(edges, y, x, width)
