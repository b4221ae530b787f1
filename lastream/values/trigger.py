"""Triggered mode's one result for each picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lastream.values.frame import Frame, MissedPicture, TriggerRequest
from lastream.values.part import Part, PartKind
from lastream.values.verdict import Finding, Reason, Verdict, conclude

EMPTY = Reason.declare("empty", 30)
PART_COUNT = Reason.declare("part_count", 31)
NO_PICTURE = Reason.declare("no_picture", 32)

# The columns of triggers.csv.
COLUMNS = (
    *("frame", "time_s", "verdict", "reasons", "parts", "detail"),
    *("recipe", "job", "job_id", "lot", "shift_check", "trigger"),
)
NAMED_PARTS = 3  # a trigger's `detail` describes at most this many rejects


@dataclass(frozen=True, slots=True)
class Trigger:
    """The verdict on one picture. It passes if it has the right number of parts, and none of them is rejected."""

    frame: int  # triggers count from 0
    time_s: float
    verdict: Verdict
    reasons: tuple[Reason, ...]  # the gravest first
    parts: int | None  # None without a picture
    detail: str
    recipe: int = 1
    job: int = 0
    job_id: str = ""
    lot: str = ""
    shift_check: bool = False  # it belongs to a start-of-shift check, so no total includes it
    trigger: int = 0  # the number that the PLC gave it, or else 0

    @classmethod
    def of(cls, frame: Frame, parts: Sequence[Part], expected: int | None) -> "Trigger":
        """Judge a picture by its judged parts.

        `expected` is the number of parts that it should have, if that is set.
        """
        findings = []
        if not parts:
            findings.append(Finding(Verdict.FAIL, EMPTY, "no part was found"))
        elif expected and len(parts) != expected:
            findings.append(Finding(Verdict.FAIL, PART_COUNT, f"{len(parts):,} found, where {expected:,} belong"))
        rejects = sorted((part for part in parts if part.reasons), key=lambda part: part.verdict is not Verdict.FAIL)
        for number, part in enumerate(rejects):
            detail = f"part {part.id}: {part.detail}" if number < NAMED_PARTS else "more are in parts.csv"
            findings += [Finding(part.verdict or Verdict.UNKNOWN, reason, detail) for reason in part.reasons]
        verdict, reasons, detail = conclude(findings)
        return cls(frame.index, frame.time_s, verdict, reasons, len(parts), detail, trigger=_number_of(frame.request))

    @classmethod
    def missed(cls, picture: MissedPicture) -> "Trigger":
        """Return the UNKNOWN verdict of a trigger that had no picture."""
        number = _number_of(picture.request)
        return cls(picture.index, picture.time_s, Verdict.UNKNOWN, (NO_PICTURE,), None, picture.cause, trigger=number)

    @property
    def values(self) -> dict[str, Any]:
        """Its row of triggers.csv. An empty cell is None."""
        values = {column: getattr(self, column) for column in COLUMNS} | {"reasons": " ".join(self.reasons)}
        may_be_empty = ("reasons", "detail", "job", "job_id", "lot", "shift_check", "trigger")
        return values | {column: values[column] or None for column in may_be_empty}

    @property
    def kind(self) -> PartKind:
        """What the totals count of it. Triggers are totalled in the same way as parts."""
        return PartKind(True, self.verdict, self.reasons, shift_check=self.shift_check)


def _number_of(request: TriggerRequest | None) -> int:
    return request.number if request else 0
