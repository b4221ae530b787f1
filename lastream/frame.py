"""One image from a source, with its place in the stream."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class Frame:
    """The image is grey or BGR, 8 or 16 bit. Threads share it, so nobody writes to it."""

    image: np.ndarray
    index: int  # the source's own count from 0; it jumps over frames that were lost
    time_s: float  # the source's time since its first frame; logged, never used to decide anything
    captured_ns: int = 0  # time.perf_counter_ns() when the image arrived, from which latency is counted
    dropped_before: int = 0  # frames lost since the previous frame that was delivered
