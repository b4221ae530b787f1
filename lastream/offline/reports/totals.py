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
from lastream.outputs.table_reader import unguarded
from lastream.values.part import PartKind, Tally, marked_name

NO_REASON = "no reason given"
REJECTED = ("FAIL", "UNKNOWN")
MOST_CANDIDATES = 60  # of a run's latest rejects for each reason, as some may have lost their pictures
REJECT_COLUMNS = ["at_s", "source", "part_id", "verdict", "reasons", "defect", "detail", "crop"]


@dataclass
class ReportTotals:
    """A tally, and what the report needs besides to make each of its tables add up."""

    tally: Tally = field(default_factory=Tally)
    gravest: Counter[tuple[str, str]] = field(default_factory=Counter)  # rejects, by first reason and verdict
    pieces: int = 0  # counted pieces of other parts, which are in no class

    def add(self, rows: pd.DataFrame) -> None:
        cells = [rows[name].to_numpy().tolist() for name in ("crossed", "verdict", "reasons", "class")]
        are_pieces = (rows["piece_of"].to_numpy() != 0).tolist()
        kinds = Counter[PartKind]()
        for (crossed, verdict, text, name, is_piece), count in Counter(zip(*cells, are_pieces, strict=True)).items():
            reasons = _reasons(text) if verdict in REJECTED else ()
            kinds[PartKind(crossed, verdict, reasons, None if is_piece else name)] += count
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
        """Commonest first. The parts with no class are under an empty name."""
        classes = {"": self.tally.counted - self.pieces - sum(self.tally.classes.values()), **self.tally.classes}
        return sorted((pair for pair in classes.items() if pair[1]), key=lambda pair: (-pair[1], pair[0]))

    def reasons(self) -> list[tuple[str, int, int, int]]:
        """Each reason with the FAIL and UNKNOWN parts whose gravest it is, and all that have it. Commonest first."""
        mentions = self.tally.reasons.items()
        rows = [(name, self.gravest[name, "FAIL"], self.gravest[name, "UNKNOWN"], count) for name, count in mentions]
        return sorted(rows, key=lambda row: (-row[1] - row[2], -row[3], row[0]))


class Reject(NamedTuple):
    at_s: float
    origin: str  # the run, or the still image
    part_id: int
    verdict: str
    detail: str
    crop: Path | None


class Gallery:
    """Rejects with their pictures. Files are looked for only when it is shown, which for most lots is never."""

    def __init__(self) -> None:
        self._rows: list[tuple[RunFolder, pd.DataFrame]] = []

    def add(self, run: RunFolder, parts: pd.DataFrame) -> None:
        is_reject = parts["crossed"].to_numpy() & parts["verdict"].isin(REJECTED).to_numpy()
        if is_reject.any():
            self._rows.append((run, parts.loc[is_reject, REJECT_COLUMNS]))

    def latest(self, count: int) -> dict[str, list[Reject]]:
        """By gravest reason. Those that still have a picture come first."""
        by_reason: dict[str, list[Reject]] = defaultdict(list)
        for run, rejects in self._rows:
            for reason, reject in _described(run, rejects.groupby("reasons", observed=True).tail(MOST_CANDIDATES)):
                by_reason[reason].append(reject)
        for found in by_reason.values():
            found.sort(key=lambda reject: (reject.crop is not None, reject[:3]), reverse=True)
            del found[count:]
        return by_reason


def _described(run: RunFolder, rejects: pd.DataFrame) -> Iterator[tuple[str, Reject]]:
    run_name = run.name
    for part in rejects.itertuples():
        origin = Path(unguarded(part.source)).name or run_name
        reasons = _reasons(part.reasons)
        rim = part.defect.partition(" ")[0]
        where = f"On the {rim} rim: " if rim and DEFECTS.keys() & reasons else ""
        crop = _crop(run.path, marked_name(part.crop)) or _crop(run.path, part.crop)
        detail = where + unguarded(part.detail)
        yield reasons[0], Reject(part.at_s, origin, int(part.part_id), part.verdict, detail, crop)


def _reasons(cell: str) -> tuple[str, ...]:
    """A reject's reasons, each once, the gravest first."""
    return tuple(dict.fromkeys(cell.split())) or (NO_REASON,)


def _crop(run: Path, name: str) -> Path | None:
    """A report is passed around, so it takes no picture from outside the run."""
    path = Path(os.path.realpath(run / name.replace("\0", "")))  # a damaged table may hold one
    return path if path.is_relative_to(run.resolve()) and os.path.isfile(path) else None  # noqa: PTH113 (never raises)
