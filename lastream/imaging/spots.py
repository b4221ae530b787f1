"""Bilinear samples in kernels: `set_spots` notes the positions, and `read_spots` then reads each plane at them.

In two loops it is twice as fast as in one, because the addresses go through memory and not out of a vector's lanes.
"""

import numpy as np

from lastream.kernels.jit import Record, float32, inline, int32, step, uint16, uint32
from lastream.kernels.simd import LANES, Vector, convert, gather, load, load_each, store

MAX_SPOTS = 512
SPOTS = np.dtype(
    [
        ("at", uint32, MAX_SPOTS),  # the flat index of a pixel
        *((name, float32, MAX_SPOTS) for name in ("right", "down")),  # from that pixel
        ("samples", float32, (3, MAX_SPOTS)),  # in each plane
    ],
    align=True,
)


@inline
def set_spots(spots: Record, first: int, planes: np.ndarray, x: Vector, y: Vector) -> None:
    """Positions outside the planes move to their border."""
    _, height, width = planes.shape
    x, y = min(max(x, 0), width - 1.01), min(max(y, 0), height - 1.01)
    column, row = convert(x, int32), convert(y, int32)
    store(spots.at, first, convert(row * width + column, uint32))
    store(spots.right, first, x - convert(column, float32))
    store(spots.down, first, y - convert(row, float32))


@step
def read_spots(spots: Record, count: int, planes: np.ndarray) -> None:
    """The planes have 8 bits."""
    for c in range(planes.shape[0]):
        pixels, next_row = planes[c], planes[c, 1:]
        for i in range(0, count, LANES):
            at, right = load_each(spots.at, i, LANES), load(spots.right, i, LANES)
            top, bottom = _between(gather(pixels, at, uint16), right), _between(gather(next_row, at, uint16), right)
            store(spots.samples[c], i, top + load(spots.down, i, LANES) * (bottom - top))


@inline
def _between(pairs: Vector, share: Vector) -> Vector:
    wide = convert(pairs, int32)
    first = convert(wide & 255, float32)
    return first + share * (convert(wide >> 8, float32) - first)
