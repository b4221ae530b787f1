"""The cross-validation of a recipe, and the share of good parts that it can be expected to pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lastream.teaching.samples import Sample

LEAST_TO_PROVE = 5


class Proof(NamedTuple):
    samples: Sequence[Sample]  # the good parts that were tried
    scores: np.ndarray  # each one's appearance score, from a model that was fitted without it
    is_rejected: np.ndarray  # for each: whether limits that were fitted without it, or the whole job, reject it
    different: int  # how many different parts they seem to be
    unseen: int = 0  # further good parts, which count as rejected because they were never seen whole and clear
    bad: int = 0  # strays and pictures of bad parts that were tried
    escapes: Sequence[str] = ()  # a sentence on each of those that passes

    @property
    def passed(self) -> int:
        return int(np.count_nonzero((self.scores <= 1) & ~self.is_rejected))

    @property
    def expected_percent(self) -> int:
        """Allows for the one new part in `different + 1` that is more extreme than all those shown."""
        share = self.passed / (len(self.scores) + self.unseen)
        return int(100 * share * self.different / (self.different + 1))

    @property
    def lines(self) -> list[str]:
        lines, count = [], len(self.scores) + self.unseen
        if len(self.scores) >= LEAST_TO_PROVE:
            share = f"expect about {self.expected_percent} % of good parts to pass"
            lines.append(f"{self.passed:,} of {count:,} good parts passed when left out of the fit: {share}.")
        if self.bad:
            lines.append(f"{self.bad - len(self.escapes):,} of {self.bad:,} bad parts and strays were rejected.")
        return lines + [f"ESCAPE: {escape}." for escape in self.escapes]
