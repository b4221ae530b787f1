"""Settings that keep other work out of the processing thread's way.

Workers keep their normal priority: one that the system starves while it holds the GIL holds up the results too.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import cv2

SWITCH_INTERVAL_S = 0.001  # by default a thread may keep the GIL for 5 ms, which is the whole latency budget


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
