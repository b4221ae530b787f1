"""Triggered mode's one result for each picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lastream.values.frame import Frame, MissedPicture
from lastream.values.part import Part, PartKind
from lastream.values.verdict import Finding, Reason, Verdict, conclude

EMPTY = Reason.declare("empty", 30)
PART_COUNT = Reason.declare("part_count", 31)
NO_PICTURE = Reason.declare("no_picture", 32)

COLUMNS = ("frame", "time_s", "verdict", "reasons", "parts", "detail", "recipe", "job")  # of triggers.csv
NAMED_PARTS = 3


@dataclass(frozen=True, slots=True)
class Trigger:
    """A picture passes if it has the right number of parts, and none of them is held back."""

    frame: int  # triggers count from 0
    time_s: float
    verdict: Verdict
    reasons: tuple[Reason, ...]  # the gravest first
    parts: int | None  # None without a picture
    detail: str
    recipe: int = 1
    job: int = 0

    @classmethod
    def of(cls, frame: Frame, parts: Sequence[Part], expected: int | None, recipe: int, job: int) -> "Trigger":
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
        return cls(frame.index, frame.time_s, verdict, reasons, len(parts), detail, recipe, job)

    @classmethod
    def missed(cls, picture: MissedPicture, recipe: int, job: int) -> "Trigger":
        return cls(picture.index, picture.time_s, Verdict.UNKNOWN, (NO_PICTURE,), None, picture.cause, recipe, job)

    @property
    def values(self) -> dict[str, Any]:
        """Its row of triggers.csv. An empty cell is None."""
        texts = {"reasons": " ".join(self.reasons) or None, "detail": self.detail or None, "job": self.job or None}
        return {column: getattr(self, column) for column in COLUMNS} | texts

    @property
    def kind(self) -> PartKind:
        """Triggers are totalled as parts are."""
        return PartKind(True, self.verdict, self.reasons)
