"""Appearance scores over time. An ageing light or a dusty lens lifts the scores of good parts towards the limit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from lastream.offline.reports.sizes import SCORE_COLUMN

END_SHARE = 0.1  # this share of the parts at the start is compared with the same share at the end
MIN_PARTS_AT_END = 30  # but at least this many, for a steady median
RISE_SHARE = 0.25  # a rise is pointed out if it uses more than this share of the margin to the limit


@dataclass
class Scores:
    """The appearance scores of one product in one lot, and their times."""

    limit: float
    _values: list[np.ndarray] = field(default_factory=list)
    _moments_s: list[np.ndarray] = field(default_factory=list)
    _run_starts_s: list[float] = field(default_factory=list)

    def add(self, parts: pd.DataFrame, run_start_s: float) -> None:
        values = parts[SCORE_COLUMN].to_numpy()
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


def run_order(lots: Sequence[Scores]) -> np.ndarray:
    """Return the indices that sort all the lots' scores by run, and then by time.

    Time alone would not do, as recordings that were processed faster than real time overlap.
    """
    moments_s = np.concatenate([lot.moments_s for lot in lots])
    return np.lexsort((moments_s, np.concatenate([lot.run_starts_s for lot in lots])))


class Trend(NamedTuple):
    """How the scores changed from the first parts to the last. It uses medians, which a few bad parts do not move."""

    parts: int
    over_limit: int
    limit: float
    parts_at_each_end: int  # that are compared; 0 if there are too few
    first_median: float
    last_median: float

    @classmethod
    def of(cls, lots: Sequence[Scores]) -> "Trend":
        """Work out the trend over lots of one product of one job, which therefore share a limit."""
        values = np.concatenate([lot.values for lot in lots])[run_order(lots)]
        limit = lots[0].limit
        end_size = max(round(END_SHARE * len(values)), MIN_PARTS_AT_END)
        return cls(
            parts=len(values),
            over_limit=int((values > limit).sum()),
            limit=limit,
            parts_at_each_end=end_size if len(values) >= 2 * end_size else 0,
            first_median=float(np.median(values[:end_size])),
            last_median=float(np.median(values[-end_size:])),
        )

    @property
    def is_rising(self) -> bool:
        margin = self.limit - self.first_median
        rise = self.last_median - self.first_median
        return self.parts_at_each_end > 0 and margin > 0 and rise > RISE_SHARE * margin
