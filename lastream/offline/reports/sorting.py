"""How the parts of one lot fell into lanes, grades and batches."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd
from scipy.special import bdtrc

from lastream.config.sections import Config
from lastream.values.verdict import Verdict

FALSE_ALARM_SHARE = 0.01  # of lots whose lanes are all alike, at most this share gets a lane marked as worse


class Share(NamedTuple):
    """The parts of one lane or grade. The name is empty for those that have none."""

    name: str
    verdicts: Counter[str]  # under an empty name without a recipe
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

    batches: int = 0  # that were filled
    in_batches: int = 0  # parts, in full batches or not
    batch_sizes: set[int] = field(default_factory=set)
    grade_rules: dict[str, None] = field(default_factory=dict)  # several if the grades were changed within the lot
    _lanes: dict[str, Counter[str]] = field(default_factory=dict)
    _grades: dict[str, Counter[str]] = field(default_factory=dict)

    def add(self, parts: pd.DataFrame, config: Config | None) -> None:
        """`config` is None if the run does not hold the job. It names and orders all lanes and grades."""
        if config:
            self._expect(config)
        crossed = parts["crossed"].to_numpy()
        cells = {name: parts[name].to_numpy()[crossed] for name in ("lane", "grade", "batch", "fills_batch", "verdict")}
        self.batches += int(cells["fills_batch"].sum())
        self.in_batches += int((cells["batch"] != 0).sum())
        for column, counts in (("lane", self._lanes), ("grade", self._grades)):
            for (name, verdict), count in Counter(zip(cells[column], cells["verdict"], strict=True)).items():
                counts.setdefault(name, Counter())[verdict] += count

    @property
    def lanes(self) -> list[Share]:
        """Empty without lanes."""
        lanes = sorted(_shares(self._lanes), key=lambda lane: (not lane.name, len(lane.name), lane.name))
        counted, rejects = sum(lane.counted for lane in lanes), sum(lane.rejects for lane in lanes)

        def is_worse(lane: Share) -> bool:
            """With equal lanes, each reject would fall into this one as often as any part does."""
            if not (lane.name and lane.rejects):
                return False
            chance_of_as_many = float(bdtrc(lane.rejects - 1, rejects, lane.counted / counted))
            return chance_of_as_many < FALSE_ALARM_SHARE / len(lanes)

        return [lane._replace(is_worse=is_worse(lane)) for lane in lanes]

    @property
    def grades(self) -> list[Share]:
        """The lowest first. Empty without grades."""
        return sorted(_shares(self._grades), key=lambda grade: not grade.name)

    def _expect(self, config: Config) -> None:
        for lane in range(1, config.counting.lane_count + 1):
            self._lanes.setdefault(str(lane), Counter())
        if config.counting.batch:
            self.batch_sizes.add(config.counting.batch)
        if grades := config.grades:
            starts = ", ".join(f"{name} from {lowest:.10g}" for name, lowest in grades.lowest.items())
            self.grade_rules[f"{grades.by}: {starts}"] = None
            for name in grades.names:
                self._grades.setdefault(name, Counter())


def _shares(counts: dict[str, Counter[str]]) -> list[Share]:
    return [Share(name, verdicts) for name, verdicts in counts.items()] if any(counts) else []
