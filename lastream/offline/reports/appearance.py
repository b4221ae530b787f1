"""Appearance scores over time. An ageing light or a dusty lens lifts the scores of good parts towards the limit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from lastream.offline.reports.sizes import SCORE

END_SHARE = 0.1  # of the parts: the first and the last of them are compared
LEAST_AT_AN_END = 30  # parts, for a median that is steady
RISE_SHARE = 0.25  # of the room between the first scores and the limit: a rise by more is pointed out


@dataclass
class Scores:
    """Of one product in one lot."""

    limit: float
    _values: list[np.ndarray] = field(default_factory=list)
    _moments_s: list[np.ndarray] = field(default_factory=list)
    _run_starts_s: list[float] = field(default_factory=list)

    def add(self, parts: pd.DataFrame, run_start_s: float) -> None:
        values = parts[SCORE].to_numpy()
        scored = ~np.isnan(values)
        self._values.append(values[scored])
        self._moments_s.append(parts["at_s"].to_numpy()[scored])
        self._run_starts_s.append(run_start_s)

    @property
    def values(self) -> np.ndarray:
        return np.concatenate(self._values)

    @property
    def moments_s(self) -> np.ndarray:
        return np.concatenate(self._moments_s)

    @property
    def run_starts_s(self) -> np.ndarray:
        return np.repeat(self._run_starts_s, [len(values) for values in self._values])


def order_of(lots: Sequence[Scores]) -> np.ndarray:
    """Sorts the scores of all the lots run by run. Recordings that were read quickly have times that overlap."""
    moments_s = np.concatenate([lot.moments_s for lot in lots])
    return np.lexsort((moments_s, np.concatenate([lot.run_starts_s for lot in lots])))


class Trend(NamedTuple):
    """Medians, so that the bad parts among the good do not move them."""

    parts: int
    over: int  # the parts above the limit
    limit: float
    ends: int  # the parts at each end that are compared; 0 if there are too few
    first: float
    last: float

    @classmethod
    def of(cls, lots: Sequence[Scores]) -> "Trend":
        """The lots are of one product of one job, so they share a limit."""
        values = np.concatenate([lot.values for lot in lots])[order_of(lots)]
        limit = lots[0].limit
        ends = max(round(END_SHARE * len(values)), LEAST_AT_AN_END)
        first = float(np.median(values[:ends]))
        last = float(np.median(values[-ends:]))
        return cls(len(values), int((values > limit).sum()), limit, ends if len(values) >= 2 * ends else 0, first, last)

    @property
    def is_rising(self) -> bool:
        return bool(self.ends) and 0 < RISE_SHARE * (self.limit - self.first) < self.last - self.first
