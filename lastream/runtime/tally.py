"""Running totals of verdicts and classes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from lastream.inspection.verdict import JudgedPart, Verdict
from lastream.recognition.model import UNKNOWN
from lastream.tracking import PartRecord


@dataclass(frozen=True, slots=True)
class Tally:
    """Of the parts that crossed the line. Never changed in place, so any thread may read one."""

    verdicts: Mapping[str, int] = field(default_factory=lambda: {verdict.value: 0 for verdict in Verdict})
    reasons: Mapping[str, int] = field(default_factory=dict)  # commonest first; a part counts under each of its own
    classes: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def empty(cls, judging: bool, classes: Sequence[str]) -> "Tally | None":
        """With no recipe it has no verdicts, and with no model no classes. With neither there is none."""
        counts = dict.fromkeys((*classes, UNKNOWN), 0) if classes else {}
        return cls(classes=counts) if judging else cls({}, {}, counts) if classes else None

    def plus(self, records: Iterable[PartRecord]) -> "Tally":
        judged = [part for part in records if isinstance(part, JudgedPart) and part.crossed]
        if not judged:
            return self
        verdicts, reasons, classes = Counter(self.verdicts), Counter(self.reasons), Counter(self.classes)
        verdicts.update(str(part.verdict) for part in judged if part.verdict)
        reasons.update(reason.value for part in judged for reason in part.reasons)
        classes.update(part.class_name for part in judged if part.class_name and part.piece_of is None)
        commonest = sorted(reasons.items(), key=lambda pair: (-pair[1], pair[0]))
        return Tally(dict(verdicts), dict(commonest), dict(classes))

    def classes_text(self) -> str:
        return ", ".join(f"{name} {count:,}" for name, count in self.classes.items())

    def verdicts_text(self) -> str:
        return ", ".join(f"{count:,} {verdict}" for verdict, count in self.verdicts.items())

    def reasons_text(self) -> str:
        return ", ".join(f"{reason} {count:,}" for reason, count in self.reasons.items())
