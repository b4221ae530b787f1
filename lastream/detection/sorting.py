"""Sorting and searching inside kernels, which allocate nothing."""

import numpy as np

from lastream.kernels.jit import inline, step


@step
def sort_together(keys: np.ndarray, values: np.ndarray, count: int) -> None:
    """Sort the first `count` keys in place, by Shell sort, and move each value with its key.

    Equal keys go in the order of their values, so the sort is stable if those are indices.
    """
    gap = count
    while gap > 1:
        gap = gap // 3 + 1 if gap > 8 else 1
        for i in range(gap, count):
            key, value = keys[i], values[i]
            j = i
            while j >= gap and (keys[j - gap] > key or (keys[j - gap] == key and values[j - gap] > value)):
                keys[j], values[j] = keys[j - gap], values[j - gap]
                j -= gap
            keys[j], values[j] = key, value


@inline
def lower_bound(keys: np.ndarray, count: int, least: float) -> int:
    """Return the index of the first of `count` sorted keys that is `least` or more, or `count` if there is none."""
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        if keys[middle] < least:
            low = middle + 1
        else:
            high = middle
    return low
