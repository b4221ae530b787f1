"""Exact latency and drops from the logs of frames, in memory that does not grow with their length."""

import math

import numpy as np
import pandas as pd

from lastream.offline.reports.period import Period
from lastream.offline.reports.runs import RunFolder
from lastream.offline.reports.tables import Columns, read_chunks

FRAME_NUMBERS = ("time_s", "dropped_before", "latency_ms")
FRAME_COLUMNS = Columns(FRAME_NUMBERS, (), required=FRAME_NUMBERS, never_empty=FRAME_NUMBERS)


class Timing:
    """The frames processed and dropped in a period, and how often each latency occurred."""

    def __init__(self) -> None:
        self.frames = 0
        self.dropped = 0
        self._latency_counts = pd.Series(dtype="float64")  # latencies are logged in whole microseconds, so they repeat

    def add(self, run: RunFolder, period: Period) -> tuple[float, float] | None:
        """Add a run's frames in the period. Return the times of the first and last in its whole log, if it has any."""
        first_s, last_s = math.inf, -math.inf
        for chunk in read_chunks(run.path, "frames.csv", FRAME_COLUMNS, run.has_ended):
            moments_s = run.start_s + chunk["time_s"].to_numpy()
            first_s, last_s = moments_s.min(initial=first_s), moments_s.max(initial=last_s)
            in_period = chunk[period.contains(moments_s)]
            self.frames += len(in_period)
            self.dropped += int(in_period["dropped_before"].sum())
            self._latency_counts = self._latency_counts.add(in_period["latency_ms"].value_counts(), fill_value=0)
        return (first_s, last_s) if first_s <= last_s else None

    def percentile_ms(self, per_mille: int) -> float:
        """Return the least latency in ms that this share of the frames did not exceed, which is the nearest rank."""
        counts = self._latency_counts.sort_index()
        rank = -(-self.frames * per_mille // 1000)  # rounded up
        return float(counts.index[np.searchsorted(counts.cumsum().to_numpy(), rank)])
