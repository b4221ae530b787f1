"""Counts that add up. Every row of parts.csv is in one line of each breakdown that concerns it."""

from collections import Counter
from dataclasses import dataclass, field

import pandas as pd

from lastream.inspection.verdict import Verdict

NO_REASON = "no reason given"


@dataclass
class Totals:
    """All but `uncrossed` are of the parts that crossed the line."""

    uncrossed: int = 0
    verdicts: Counter[str] = field(default_factory=Counter)  # "" is no verdict
    gravest: Counter[tuple[str, str]] = field(default_factory=Counter)  # by a reject's first reason, and its verdict
    mentions: Counter[str] = field(default_factory=Counter)  # a reject is under each of its reasons
    classes: Counter[str] = field(default_factory=Counter)  # "" is no class
    pieces: int = 0  # of other parts, and so in no class

    def add(self, parts: pd.DataFrame) -> None:
        crossed = parts[parts["crossed"]]
        self.uncrossed += len(parts) - len(crossed)
        for (verdict, reasons), count in crossed.groupby(["verdict", "reasons"], observed=True).size().items():
            self.verdicts[verdict] += count
            if verdict in (Verdict.FAIL, Verdict.UNKNOWN):
                self.gravest[gravest(reasons), verdict] += count
                self.mentions.update(dict.fromkeys(reasons.split() or [NO_REASON], count))
        whole = crossed["piece_of"] == 0
        self.pieces += int((~whole).sum())
        self.classes += Counter(crossed["class"][whole].value_counts().to_dict())

    @property
    def crossed(self) -> int:
        return self.verdicts.total()

    @property
    def judged(self) -> int:
        return self.crossed - self.verdicts[""]

    @property
    def rejects(self) -> int:
        return self.gravest.total()

    def reasons(self) -> list[tuple[str, int, int, int]]:
        """Each reason with the FAIL and UNKNOWN parts whose gravest it is, and all that have it. Commonest first."""
        rows = [
            (name, self.gravest[name, "FAIL"], self.gravest[name, "UNKNOWN"], n) for name, n in self.mentions.items()
        ]
        return sorted(rows, key=lambda row: (-row[1] - row[2], -row[3], row[0]))


def gravest(reasons: str) -> str:
    return reasons.partition(" ")[0] or NO_REASON
