"""Bilinear sampling in kernels: `set_spots` notes the positions, and `read_spots` then reads each plane at them.

Two loops are twice as fast as one, because the addresses are then loaded from memory and not taken out of a vector's
lanes.
"""

import numpy as np

from lastream.kernels.jit import Record, float32, inline, int32, step, uint16, uint32
from lastream.kernels.simd import LANES, Vector, convert, gather, load, load_each, store

MAX_SPOTS = 512
SPOTS = np.dtype(
    [
        ("at", uint32, MAX_SPOTS),  # the flat index of the pixel above and left of the position
        *((name, float32, MAX_SPOTS) for name in ("right", "down")),  # the position's offset from that pixel
        ("samples", float32, (3, MAX_SPOTS)),  # in each plane
    ],
    align=True,
)


@inline
def set_spots(spots: Record, first: int, planes: np.ndarray, x: Vector, y: Vector) -> None:
    """Note a vector of positions, from index `first` on. Those outside the planes are moved to the border."""
    _, height, width = planes.shape
    x, y = min(max(x, 0), width - 1.01), min(max(y, 0), height - 1.01)
    column, row = convert(x, int32), convert(y, int32)
    store(spots.at, first, convert(row * width + column, uint32))
    store(spots.right, first, x - convert(column, float32))
    store(spots.down, first, y - convert(row, float32))


@step
def read_spots(spots: Record, count: int, planes: np.ndarray) -> None:
    """Fill `spots.samples` for the first `count` positions, from planes of 8 bits."""
    for plane in range(planes.shape[0]):
        pixels = planes[plane]
        next_row = planes[plane, 1:]
        for i in range(0, count, LANES):
            at = load_each(spots.at, i, LANES)
            right = load(spots.right, i, LANES)
            top = _interpolate(gather(pixels, at, uint16), right)
            bottom = _interpolate(gather(next_row, at, uint16), right)
            store(spots.samples[plane], i, top + load(spots.down, i, LANES) * (bottom - top))


@inline
def _interpolate(pairs: Vector, share: Vector) -> Vector:
    """Interpolate between two neighbouring pixels, which are the low and the high byte of each pair."""
    wide = convert(pairs, int32)
    first = convert(wide & 255, float32)
    return first + share * (convert(wide >> 8, float32) - first)
