"""Medians and other quantiles in kernels. They count rather than sort, which needs no branches and no memory."""

import numpy as np

from lastream.kernels.jit import float32, int32, step
from lastream.kernels.simd import LANES, Vector, bits, convert, count_bits, full, greatest, lane, load, ramp, where

_BISECTIONS = 14


@step
def value_at_rank(values: Vector, rank: int) -> float:
    """Return the value that would have index `rank` if the lanes were sorted."""
    smaller_count = convert(values < values, int32)  # zeros, with as many lanes as `values`
    for i in range(len(values)):
        smaller_count += convert(values > lane(values, i), int32)
    return greatest(where(smaller_count <= rank, values, -np.inf))


@step
def quantile(values: np.ndarray, count: int, share: float) -> float:
    """Return a quantile of the first `count` floats, by bisection, to within 2**-14 of their range.

    The array must have room for whole vectors.
    """
    minima = maxima = full(values[0], float32, LANES)
    for i in range(0, count, LANES):
        chunk = where(ramp(int32, LANES) < count - i, load(values, i, LANES), values[0])
        minima, maxima = min(minima, chunk), max(maxima, chunk)
    low, high = -greatest(-minima), greatest(maxima)
    rank = int(share * count)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        below = 0
        for i in range(0, count, LANES):
            is_in_use = ramp(int32, LANES) < count - i
            below += count_bits(bits(is_in_use & (load(values, i, LANES) < middle)))
        if below <= rank:
            low = middle
        else:
            high = middle
    return low
