"""How a recipe does on parts that it was not fitted to, and what may be promised of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lastream.teaching.samples import Sample

LEAST_TO_PROVE = 5


class Proof(NamedTuple):
    samples: Sequence[Sample]  # the good parts that were tried
    scores: np.ndarray  # of each, by an appearance model that had not seen it
    held_back: np.ndarray  # whether limits that had not seen it, or the whole job, did not pass it
    different: int  # how many different parts they seem to be
    unseen: int = 0  # more good parts, which did not pass as they were never seen whole and clear
    bad: int = 0  # strays and pictures of bad parts that were tried
    escapes: Sequence[str] = ()  # those that pass

    @property
    def passed(self) -> int:
        return int(np.count_nonzero((self.scores <= 1) & ~self.held_back))

    @property
    def expected_percent(self) -> int:
        """One new part in `different + 1` lies beyond all that were shown, so it is not promised."""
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
