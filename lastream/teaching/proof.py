"""The cross-validation of a recipe, and the share of good parts that it can be expected to pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lastream.teaching.samples import Sample

MIN_PARTS_FOR_PROOF = 5


class Proof(NamedTuple):
    """How the good parts, and any bad ones, fared against the taught recipe."""

    samples: Sequence[Sample]  # the good parts that were tried
    scores: np.ndarray  # each one's appearance score, from a model that was fitted without it
    is_rejected: np.ndarray  # for each: whether limits that were fitted without it, or the whole job, reject it
    distinct_parts: int  # how many different physical parts the samples seem to be
    never_whole: int = 0  # further good parts, which count as rejected because they were never seen whole and clear
    bad: int = 0  # the number of strays and of pictures of bad parts that were tried
    escapes: Sequence[str] = ()  # a sentence on each of those that passes

    @property
    def tried(self) -> int:
        return len(self.scores) + self.never_whole

    @property
    def passed(self) -> int:
        return int(np.count_nonzero((self.scores <= 1) & ~self.is_rejected))

    @property
    def expected_percent(self) -> int:
        """The yield to expect, allowing that one new part in n + 1 is more extreme than all the n that were shown."""
        share = self.passed / self.tried
        return int(100 * share * self.distinct_parts / (self.distinct_parts + 1))

    @property
    def lines(self) -> list[str]:
        """The proof in sentences, for the report and the job's comments."""
        lines = []
        if len(self.scores) >= MIN_PARTS_FOR_PROOF:
            lines.append(
                f"{self.passed:,} of {self.tried:,} good parts passed when left out of the fit: "
                f"expect about {self.expected_percent} % of good parts to pass."
            )
        if self.bad:
            lines.append(f"{self.bad - len(self.escapes):,} of {self.bad:,} bad parts and strays were rejected.")
        return lines + [f"ESCAPE: {escape}." for escape in self.escapes]
