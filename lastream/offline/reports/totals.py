"""The totals of some parts or triggers, and the latest of their rejects."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lastream.inspection.judge import DEFECTS
from lastream.offline.reports.runs import RunFolder
from lastream.outputs.table_reader import text_of_cell
from lastream.values.part import PartKind, Tally, marked_name

NO_REASON = "no reason given"
REJECTED = ("FAIL", "UNKNOWN")
MAX_CANDIDATES = 60  # a run's latest rejects with the same reasons that are tried, as some may have no picture
REJECT_COLUMNS = ["at_s", "source", "part_id", "verdict", "reasons", "defect", "detail", "crop"]


class ReasonCounts(NamedTuple):
    name: str
    failed: int  # the FAIL parts whose gravest reason it is
    unknown: int  # the UNKNOWN parts whose gravest reason it is
    mentions: int  # all the parts that have this reason


@dataclass
class ReportTotals:
    """A tally of parts or triggers, with the further counts that make each of the report's tables add up."""

    tally: Tally = field(default_factory=Tally)
    gravest: Counter[tuple[str, str]] = field(default_factory=Counter)  # rejects, by first reason and verdict
    pieces: int = 0  # counted pieces of other parts, which are in no class

    def add(self, rows: pd.DataFrame) -> None:
        cells = [rows[name].to_numpy().tolist() for name in ("crossed", "verdict", "reasons", "class")]
        are_pieces = (rows["piece_of"].to_numpy() != 0).tolist()
        kinds = Counter[PartKind]()
        distinct_rows = Counter(zip(*cells, are_pieces, strict=True))
        for (crossed, verdict, reasons_cell, class_name, is_piece), count in distinct_rows.items():
            reasons = _parse_reasons(reasons_cell) if verdict in REJECTED else ()
            kinds[PartKind(crossed, verdict, reasons, None if is_piece else class_name)] += count
            if crossed and reasons:
                self.gravest[reasons[0], verdict] += count
            if crossed and is_piece:
                self.pieces += count
        self.tally = self.tally.plus_kinds(kinds)

    @property
    def verdicts(self) -> Counter[str]:
        return Counter(self.tally.verdicts)

    @property
    def judged(self) -> int:
        return self.verdicts.total()

    @property
    def rejects(self) -> int:
        return self.gravest.total()

    def classes(self) -> list[tuple[str, int]]:
        """Return each class with its count, commonest first. The parts with no class are under an empty name."""
        unclassified = self.tally.counted - self.pieces - sum(self.tally.classes.values())
        counts = {"": unclassified, **self.tally.classes}
        present = [(name, count) for name, count in counts.items() if count]
        return sorted(present, key=lambda pair: (-pair[1], pair[0]))

    def reasons(self) -> list[ReasonCounts]:
        """Return the counts for each reason, commonest first."""
        rows = [
            ReasonCounts(name, self.gravest[name, "FAIL"], self.gravest[name, "UNKNOWN"], mentions)
            for name, mentions in self.tally.reasons.items()
        ]
        return sorted(rows, key=lambda row: (-(row.failed + row.unknown), -row.mentions, row.name))


class Reject(NamedTuple):
    at_s: float
    origin: str  # the run, or the still image
    part_id: int
    verdict: str
    detail: str
    crop: Path | None


class Gallery:
    """Rejects and their pictures. The files are looked for only in `latest`, as most lots are never shown in full."""

    def __init__(self) -> None:
        self._rows: list[tuple[RunFolder, pd.DataFrame]] = []

    def add(self, run: RunFolder, parts: pd.DataFrame) -> None:
        is_reject = parts["crossed"].to_numpy() & parts["verdict"].isin(REJECTED).to_numpy()
        if is_reject.any():
            self._rows.append((run, parts.loc[is_reject, REJECT_COLUMNS]))

    def latest(self, count: int) -> dict[str, list[Reject]]:
        """Return up to `count` rejects for each gravest reason: the latest, preferring those that have a picture."""
        by_reason: dict[str, list[Reject]] = defaultdict(list)
        for run, rejects in self._rows:
            candidates = rejects.groupby("reasons", observed=True).tail(MAX_CANDIDATES)
            for reason, reject in _describe_rejects(run, candidates):
                by_reason[reason].append(reject)
        for found in by_reason.values():
            found.sort(key=lambda reject: (bool(reject.crop), reject.at_s, reject.origin, reject.part_id), reverse=True)
            del found[count:]
        return by_reason


def _describe_rejects(run: RunFolder, rejects: pd.DataFrame) -> Iterator[tuple[str, Reject]]:
    """Yield each reject under its gravest reason. Its marked picture is preferred to the plain crop."""
    run_name = run.name
    for part in rejects.itertuples():
        origin = Path(text_of_cell(part.source)).name or run_name
        reasons = _parse_reasons(part.reasons)
        rim = part.defect.partition(" ")[0]
        where = f"On the {rim} rim: " if rim and DEFECTS.keys() & reasons else ""
        crop = _picture_path(run.path, marked_name(part.crop)) or _picture_path(run.path, part.crop)
        detail = where + text_of_cell(part.detail)
        yield reasons[0], Reject(part.at_s, origin, int(part.part_id), part.verdict, detail, crop)


def _parse_reasons(cell: str) -> tuple[str, ...]:
    """Return a reject's reasons, each once, the gravest first."""
    return tuple(dict.fromkeys(cell.split())) or (NO_REASON,)


def _picture_path(run: Path, name: str) -> Path | None:
    """Return the picture's path, or None if it is gone. Reports are passed around, so it must be inside the run."""
    path = Path(os.path.realpath(run / name.replace("\0", "")))  # a damaged table may hold a NUL, which no path can
    return path if path.is_relative_to(run.resolve()) and os.path.isfile(path) else None  # noqa: PTH113 (never raises)
