"""Running totals of verdicts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from lastream.inspection.verdict import JudgedPart, Verdict
from lastream.tracking import PartRecord


@dataclass(frozen=True, slots=True)
class Tally:
    """Of the parts that crossed the line. Never changed in place, so any thread may read one."""

    verdicts: Mapping[str, int] = field(default_factory=lambda: {verdict.value: 0 for verdict in Verdict})
    reasons: Mapping[str, int] = field(default_factory=dict)  # commonest first; a part counts under each of its own

    def plus(self, records: Iterable[PartRecord]) -> "Tally":
        judged = [part for part in records if isinstance(part, JudgedPart) and part.verdict and part.crossed]
        if not judged:
            return self
        verdicts, reasons = dict(self.verdicts), dict(self.reasons)
        for part in judged:
            verdicts[str(part.verdict)] += 1
            for reason in part.reasons:
                reasons[reason.value] = reasons.get(reason.value, 0) + 1
        return Tally(verdicts, dict(sorted(reasons.items(), key=lambda pair: (-pair[1], pair[0]))))

    def verdicts_text(self) -> str:
        return ", ".join(f"{count:,} {verdict}" for verdict, count in self.verdicts.items())

    def reasons_text(self) -> str:
        return ", ".join(f"{reason} {count:,}" for reason, count in self.reasons.items())
