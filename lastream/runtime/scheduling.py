"""Settings of the interpreter and the scheduler that keep other work out of the processing thread's way."""

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import cv2

SWITCH_INTERVAL_S = 0.0002  # by default a thread may keep the GIL for 5 ms, which is the whole latency budget
WORKER_NICENESS = 10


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


def lower_thread_priority() -> None:
    """Let capture and processing go before the calling thread. Only Linux has a niceness for each thread."""
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may forbid it; the run is then only less punctual
            thread = threading.get_native_id()
            os.setpriority(os.PRIO_PROCESS, thread, os.getpriority(os.PRIO_PROCESS, thread) + WORKER_NICENESS)
