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

    def add(self, parts: pd.DataFrame) -> None:
        values = parts[SCORE].to_numpy()
        scored = ~np.isnan(values)
        self._values.append(values[scored])
        self._moments_s.append(parts["at_s"].to_numpy()[scored])

    @property
    def values(self) -> np.ndarray:
        return np.concatenate(self._values)

    @property
    def moments_s(self) -> np.ndarray:
        return np.concatenate(self._moments_s)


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
        order = np.argsort(np.concatenate([lot.moments_s for lot in lots]), kind="stable")
        values = np.concatenate([lot.values for lot in lots])[order]
        limit = lots[0].limit
        ends = max(round(END_SHARE * len(values)), LEAST_AT_AN_END)
        first = float(np.median(values[:ends]))
        last = float(np.median(values[-ends:]))
        return cls(len(values), int((values > limit).sum()), limit, ends if len(values) >= 2 * ends else 0, first, last)

    @property
    def is_rising(self) -> bool:
        return bool(self.ends) and 0 < RISE_SHARE * (self.limit - self.first) < self.last - self.first
