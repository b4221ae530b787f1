"""Percentiles of latency over a run of any length, in fixed memory."""

import math
from bisect import bisect_left
from itertools import accumulate

FLOOR_MS = 0.01
STEP = 1.005  # each bin is 0.5 % wider than the last, which bounds the error of a percentile
BINS = 4000  # up to about an hour


class LatencyHistogram:
    """One thread adds; any thread reads."""

    def __init__(self) -> None:
        self._bins = [0] * BINS
        self.count = 0
        self.max_ms = 0.0

    def add(self, latency_ms: float) -> None:
        place = math.ceil(math.log(max(latency_ms, FLOOR_MS) / FLOOR_MS, STEP))
        self._bins[min(place, BINS - 1)] += 1
        self.count += 1
        self.max_ms = max(self.max_ms, latency_ms)

    def percentile(self, percent: float) -> float:
        """The upper edge of the bin, so the figure never flatters. 0 before the first sample."""
        rank = math.ceil(self.count * percent / 100)
        place = bisect_left(list(accumulate(self._bins)), rank)
        return min(FLOOR_MS * STEP**place, self.max_ms)
