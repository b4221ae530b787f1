"""A histogram of the latencies of a whole run."""

import math
from bisect import bisect_left
from itertools import accumulate

FIRST_BIN_MS = 0.01  # the upper edge of the latency histogram's first bin
BIN_RATIO = 1.005  # each bin is 0.5 % wider than the last, which bounds the error of a percentile
BINS = 4000  # up to about an hour


class LatencyHistogram:
    """Percentiles of latency over a run of any length, in fixed memory. One thread adds; any thread reads."""

    def __init__(self) -> None:
        self._bins = [0] * BINS
        self.count = 0
        self.max_ms = 0.0

    def add(self, latency_ms: float) -> None:
        index = math.ceil(math.log(max(latency_ms, FIRST_BIN_MS) / FIRST_BIN_MS, BIN_RATIO))
        self._bins[min(index, BINS - 1)] += 1
        self.count += 1
        self.max_ms = max(self.max_ms, latency_ms)

    def percentile(self, percent: float) -> float:
        """Return the upper edge of the percentile's bin, so it never understates. It is 0 before the first sample."""
        rank = math.ceil(self.count * percent / 100)
        index = bisect_left(list(accumulate(self._bins)), rank)
        return min(FIRST_BIN_MS * BIN_RATIO**index, self.max_ms)
