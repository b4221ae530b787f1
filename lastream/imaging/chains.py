"""Edge pixels linked into chains that turn smoothly."""

from typing import NamedTuple

import numpy as np

from lastream.imaging.edges import STRONG, WEAK
from lastream.imaging.pyramid import Level, strongest_gradient
from lastream.jit import Record, float32, inline, step, uint64

LINKED = 4  # the mark of a pixel that is in a chain
MAX_ARM = 4096  # points on either side of a chain's seed
_MIN_AGREEMENT = 0.72  # cosine between the gradients of neighbours; a sharper turn is a corner
_ANY_STRONG = uint64(0x0101010101010101 * STRONG)
_DX = (1, 1, 0, -1, -1, -1, 0, 1)
_DY = (0, 1, 1, 1, 0, -1, -1, -1)

# n is the unit normal. Whoever reads a chain may mark points as spent.
POINT = np.dtype([*((name, float32) for name in ("x", "y", "nx", "ny")), ("spent", np.bool_)], align=True)


class EdgeLevel(NamedTuple):
    """One level of a pyramid with its edge map."""

    image: Level
    marks: np.ndarray


def chain_points() -> np.ndarray:
    return np.zeros(2 * MAX_ARM + 1, POINT)


@inline
def next_seed(row: np.ndarray, start: int) -> int:
    """The first strong, unlinked edge of a row from `start` on, or -1. Empty stretches go by 8 pixels at a time."""
    words = row.view(np.uint64)
    for word in range(start >> 3, words.size):
        if words[word] & _ANY_STRONG:
            for x in range(8 * word, 8 * word + 8):
                if row[x] == STRONG:
                    return x
    return -1


@step
def trace_chain(edges: EdgeLevel, x: int, y: int, points: np.ndarray) -> tuple[int, int]:
    """Follow weak and strong edges both ways from a seed. The chain is points[first:end]."""
    edges.marks[y, x] = LINKED
    nx, ny = unit_gradient(edges, x, y)
    _store(points[MAX_ARM], x, y, nx, ny)
    ends = (MAX_ARM, MAX_ARM)
    for way in (-1, 1):
        ends = (ends[1], _follow(edges, points, way))
    return ends[0], ends[1] + 1


@inline
def _follow(edges: EdgeLevel, points: np.ndarray, way: int) -> int:
    """Walk from the seed until the edge ends or turns a corner. Gives the index of the last point."""
    last = MAX_ARM
    while 0 < last < 2 * MAX_ARM and _extend(edges, points[last], way, points[last + way]):
        last += way
    return last


@inline
def _extend(edges: EdgeLevel, here: Record, way: int, following: Record) -> bool:
    tx, ty = -way * here.ny, way * here.nx
    ahead = _octant(tx, ty)
    side = 1 if _DX[ahead] * ty > _DY[ahead] * tx else -1
    for turn in (0, side, -side):
        heading = (ahead + turn) & 7
        x, y = int(here.x) + _DX[heading], int(here.y) + _DY[heading]
        if edges.marks[y, x] & (WEAK | STRONG):
            nx, ny = unit_gradient(edges, x, y)
            agreement = nx * here.nx + ny * here.ny
            if abs(agreement) > _MIN_AGREEMENT:
                sign = 1 if agreement > 0 else -1  # it flips where another colour plane takes over
                edges.marks[y, x] = LINKED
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
    point.x, point.y, point.nx, point.ny, point.spent = x, y, nx, ny, False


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
