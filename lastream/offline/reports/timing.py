"""Exact latency and drops from the logs of frames, in memory that does not grow with their length."""

import math

import numpy as np
import pandas as pd

from lastream.offline.reports.period import Period
from lastream.offline.reports.runs import RunFolder
from lastream.offline.reports.tables import Columns, read_chunks

FRAME_NUMBERS = ("time_s", "dropped_before", "latency_ms")
FRAME_COLUMNS = Columns(FRAME_NUMBERS, (), named=FRAME_NUMBERS, filled=FRAME_NUMBERS)


class Timing:
    def __init__(self) -> None:
        self.frames = self.dropped = 0
        self._counts = pd.Series(dtype="float64")  # of each latency; the log has whole microseconds, so they repeat

    def add(self, run: RunFolder, period: Period) -> tuple[float, float] | None:
        """Returns the moments of the first and last frames in the log, in the period or not."""
        first_s, last_s = math.inf, -math.inf
        for chunk in read_chunks(run.path, "frames.csv", FRAME_COLUMNS, run.has_ended):
            moments_s = run.start_s + chunk["time_s"].to_numpy()
            first_s, last_s = moments_s.min(initial=first_s), moments_s.max(initial=last_s)
            held = chunk[period.holds(moments_s)]
            self.frames += len(held)
            self.dropped += int(held["dropped_before"].sum())
            self._counts = self._counts.add(held["latency_ms"].value_counts(), fill_value=0)
        return (first_s, last_s) if first_s <= last_s else None

    def percentile(self, per_mille: int) -> float:
        """By nearest rank: the least latency that this share of the frames did not exceed."""
        counts = self._counts.sort_index()
        rank = -(-self.frames * per_mille // 1000)  # rounded up
        return float(counts.index[np.searchsorted(counts.cumsum().to_numpy(), rank)])
