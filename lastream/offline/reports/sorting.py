"""How the parts of one lot fell into lanes, grades and batches."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd
from scipy.special import bdtrc

from lastream.config.sections import Config
from lastream.values.verdict import Verdict

FALSE_ALARM_SHARE = 0.01  # if the lanes are all alike, one is marked as worse in at most this share of lots


class SortedParts(NamedTuple):
    """The parts of one lane or grade. The name is empty for those that have none."""

    name: str
    verdicts: Counter[str]  # parts that were not judged are under an empty name
    is_worse: bool = False  # it has more rejects than the other lanes, beyond chance

    @property
    def counted(self) -> int:
        return self.verdicts.total()

    @property
    def rejects(self) -> int:
        return self.verdicts[Verdict.FAIL] + self.verdicts[Verdict.UNKNOWN]


@dataclass
class Sorting:
    """The lanes, grades and batches of the parts that crossed the line."""

    full_batches: int = 0
    parts_in_batches: int = 0  # including a batch that is not full yet
    batch_sizes: set[int] = field(default_factory=set)
    grade_rules: dict[str, None] = field(default_factory=dict)  # several if the grades were changed within the lot
    _lanes: dict[str, Counter[str]] = field(default_factory=dict)
    _grades: dict[str, Counter[str]] = field(default_factory=dict)

    def add(self, parts: pd.DataFrame, config: Config | None) -> None:
        """Add parts that ran under `config`, which is None if the run has lost their job."""
        if config:
            self._add_configured(config)
        crossed = parts["crossed"].to_numpy()
        cells = {name: parts[name].to_numpy()[crossed] for name in ("lane", "grade", "batch", "fills_batch", "verdict")}
        self.full_batches += int(cells["fills_batch"].sum())
        self.parts_in_batches += int((cells["batch"] != 0).sum())
        for column, counts in (("lane", self._lanes), ("grade", self._grades)):
            for (name, verdict), count in Counter(zip(cells[column], cells["verdict"], strict=True)).items():
                counts.setdefault(name, Counter())[verdict] += count

    @property
    def lanes(self) -> list[SortedParts]:
        """The lanes in order, or none if the job has no lanes."""
        lanes = sorted(_as_rows(self._lanes), key=lambda lane: (not lane.name, len(lane.name), lane.name))
        counted = sum(lane.counted for lane in lanes)
        rejects = sum(lane.rejects for lane in lanes)

        def is_worse(lane: SortedParts) -> bool:
            """Make a one-sided binomial test of its share of the rejects, Bonferroni-corrected for the lanes."""
            if not (lane.name and lane.rejects):
                return False
            chance_of_as_many = float(bdtrc(lane.rejects - 1, rejects, lane.counted / counted))
            return chance_of_as_many < FALSE_ALARM_SHARE / len(lanes)

        return [lane._replace(is_worse=is_worse(lane)) for lane in lanes]

    @property
    def grades(self) -> list[SortedParts]:
        """The grades from the lowest up, or none if the job has no grades."""
        return sorted(_as_rows(self._grades), key=lambda grade: not grade.name)

    def _add_configured(self, config: Config) -> None:
        """List all of a job's lanes and grades in order, so that those which get no part are shown too."""
        for lane in range(1, config.counting.lane_count + 1):
            self._lanes.setdefault(str(lane), Counter())
        if config.counting.batch:
            self.batch_sizes.add(config.counting.batch)
        if grades := config.grades:
            starts = ", ".join(f"{name} from {lowest:.10g}" for name, lowest in grades.lowest.items())
            self.grade_rules[f"{grades.by}: {starts}"] = None
            for name in grades.names:
                self._grades.setdefault(name, Counter())


def _as_rows(counts: dict[str, Counter[str]]) -> list[SortedParts]:
    """Return a row for each lane or grade, or no rows if the only name is the empty one."""
    if not any(counts.keys()):
        return []
    return [SortedParts(name, verdicts) for name, verdicts in counts.items()]
