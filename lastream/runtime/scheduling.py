"""Settings that keep other work out of the processing thread's way.

Workers keep their normal share of time: one that the system starves while it holds the GIL holds up the results too.
"""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import cv2

SWITCH_INTERVAL_S = 0.001  # by default a thread may keep the GIL for 5 ms, which is the whole latency budget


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
