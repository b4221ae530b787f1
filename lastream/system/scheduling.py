"""Keeps other threads out of the processing thread's way, so that a live frame gets its result on time."""

import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event
from time import perf_counter

import cv2

MAX_WAIT_S = 0.010  # other threads wait no longer than this from the start of a claim
MAX_CLAIMED_SHARE = 0.5  # claims are ignored once they take this share of the time, or the outputs would starve
SHARE_DECAY = 0.95  # the weight of earlier frames in the running mean of that share
WINDOWS_TICK_MS = 1  # by default a wait on Windows lasts until the next 15.6 ms tick, which would delay a pulse
SWITCH_INTERVAL_S = 0.001  # by default a thread may keep the GIL for 5 ms, which is the whole latency budget


class RightOfWay:
    """Lets the processing thread ask other threads to pause while it works on a live frame.

    Every kernel call releases the GIL. If another thread took it each time, the processing thread would have to wait.
    """

    def __init__(self) -> None:
        self._free = Event()
        self._free.set()
        self._claimed_s = 0.0
        self._released_s = 0.0
        self._claimed_share = 0.0  # of recent time

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Make `wait_for_live_frame` block in other threads. The processing thread holds this during each frame."""
        self._claimed_s = perf_counter()
        if self._claimed_share < MAX_CLAIMED_SHARE:
            self._free.clear()
        try:
            yield
        finally:
            self._free.set()
            now_s = perf_counter()
            share = (now_s - self._claimed_s) / max(now_s - self._released_s, 1e-6)
            self._claimed_share = share + SHARE_DECAY * (self._claimed_share - share)
            self._released_s = now_s

    def wait_for_live_frame(self) -> None:
        """Wait while there is a claim. Other threads call this before a piece of work."""
        if not self._free.is_set():
            self._free.wait(self._claimed_s + MAX_WAIT_S - perf_counter())


_right_of_way = RightOfWay()  # one for the process, as there is one GIL
claim = _right_of_way.claim
wait_for_live_frame = _right_of_way.wait_for_live_frame


def use_batch_scheduling() -> None:
    """On Linux, make the calling thread wait for a core when it wakes, instead of preempting the processing thread.

    Its priority stays normal: a thread that is starved while it holds the GIL would delay the results too.
    """
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may forbid it
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


@contextmanager
def low_latency() -> Iterator[None]:
    """Set up the interpreter and OpenCV for short delays. Enter this after the imports and the warm-up."""
    previous_interval_s = sys.getswitchinterval()
    previous_threads = cv2.getNumThreads()
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    # OpenCV's pool would let a worker's resize take every core.
    cv2.setNumThreads(1)
    # A full garbage collection walks every object that Numba has loaded, which takes tens of milliseconds.
    gc.freeze()
    if sys.platform == "win32":
        ctypes.windll.winmm.timeBeginPeriod(WINDOWS_TICK_MS)
    try:
        yield
    finally:
        if sys.platform == "win32":
            ctypes.windll.winmm.timeEndPeriod(WINDOWS_TICK_MS)
        gc.unfreeze()
        cv2.setNumThreads(previous_threads)
        sys.setswitchinterval(previous_interval_s)
