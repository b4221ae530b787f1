"""Medians and other quantiles in kernels. They count rather than sort, which needs no branches and no memory."""

import numpy as np

from lastream.kernels.jit import float32, int32, step
from lastream.kernels.simd import LANES, Vector, bits, convert, count_bits, full, greatest, lane, load, ramp, where

_HALVINGS = 14


@step
def ranked(values: Vector, rank: int) -> float:
    """The lane that would have this index if they were sorted."""
    below = convert(values < values, int32)
    for i in range(len(values)):
        below += convert(values > lane(values, i), int32)
    return greatest(where(below <= rank, values, -np.inf))


@step
def quantile(values: np.ndarray, count: int, share: float) -> float:
    """Of the first `count` floats, to a small share of their range. The array has room for whole vectors."""
    least = most = full(values[0], float32, LANES)
    for i in range(0, count, LANES):
        own = where(ramp(int32, LANES) < count - i, load(values, i, LANES), values[0])
        least, most = min(least, own), max(most, own)
    low, high, rank = -greatest(-least), greatest(most), int(share * count)
    for _ in range(_HALVINGS):
        middle, below = (low + high) / 2, 0
        for i in range(0, count, LANES):
            below += count_bits(bits((ramp(int32, LANES) < count - i) & (load(values, i, LANES) < middle)))
        low, high = (middle, high) if below <= rank else (low, middle)
    return low
