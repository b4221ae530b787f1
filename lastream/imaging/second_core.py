"""Splits the pixel work of a large frame between two threads. The result is the same as from one."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

MIN_PIXELS = 1_000_000  # waking a thread costs about as much as a tenth of this many pixels


def in_halves(work: Callable[[int, int, int], object], start: int, end: int, pixels: int) -> None:
    """Call work(start, end, half) once, or for each half of the range at the same time. It must release the GIL."""
    if pixels < MIN_PIXELS or _cores() < 2:
        work(start, end, 0)
        return
    middle = (start + end) // 2
    other = _helper(os.getpid()).submit(work, middle, end, 1)
    work(start, middle, 0)
    if other.cancel():  # the other core is busy, and waiting for it would be slower
        work(middle, end, 1)
    else:
        other.result()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _helper(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork does not inherit threads."""
    return ThreadPoolExecutor(1, "lastream-pixels")
