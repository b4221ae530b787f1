"""Keeps other threads out of the processing thread's way, so that a live frame gets its result on time."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event
from time import perf_counter

import cv2

LONGEST_S = 0.010  # of each claim
MOST_SHARE = 0.5  # of the time; a processing thread that is busier would starve the outputs
MEMORY = 0.95


SWITCH_INTERVAL_S = 0.001  # by default a thread may keep the GIL for 5 ms, which is the whole latency budget


# MERGED While a live frame waits for its result, other threads stand aside.
# MERGED The processing thread lets go of the GIL a hundred times in a frame. Each time, a thread that wants it may
# MERGED take it.
class RightOfWay:
    def __init__(self) -> None:
        self._free = Event()
        self._free.set()
        self._claimed_s = self._released_s = 0.0
        self._share = 0.0  # of recent time that was claimed

    @contextmanager
    def claim(self) -> Iterator[None]:
        """For the processing thread."""
        self._claimed_s = perf_counter()
        if self._share < MOST_SHARE:
            self._free.clear()
        try:
            yield
        finally:
            self._free.set()
            now_s = perf_counter()
            share = (now_s - self._claimed_s) / max(now_s - self._released_s, 1e-6)
            self._share, self._released_s = share + MEMORY * (self._share - share), now_s

    def stand_aside(self) -> None:
        """For any other thread, between short steps of its work."""
        if not self._free.is_set():
            self._free.wait(self._claimed_s + LONGEST_S - perf_counter())


_of_the_gil = RightOfWay()  # one for the process, as there is one GIL
claim, stand_aside = _of_the_gil.claim, _of_the_gil.stand_aside


# MERGED Settings that keep other work out of the processing thread's way.
# MERGED Workers keep their normal share of time: one that the system starves while it holds the GIL holds up the
# MERGED results too.
def spare_the_core() -> None:
    """For an output's thread, on Linux: when it wakes, it waits for a core rather than take the processing thread's."""
    if hasattr(os, "SCHED_BATCH"):
        with suppress(OSError):  # a sandbox may forbid it
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


@contextmanager
def low_latency() -> Iterator[None]:
    """Enter this after the imports and the warm-up."""
    interval, threads = sys.getswitchinterval(), cv2.getNumThreads()
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    # OpenCV's pool would let a worker's resize take every core.
    cv2.setNumThreads(1)
    # A full collection walks all that Numba has loaded, which takes tens of milliseconds.
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        cv2.setNumThreads(threads)
        sys.setswitchinterval(interval)
