"""Everything that a report says, gathered run by run so that only one table of parts is in memory."""

import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from lastream.inspection.judge import DEFECTS
from lastream.offline.reports import blind
from lastream.offline.reports.period import Period
from lastream.offline.reports.runs import Columns, RunFolder, find_runs, read_chunks, read_parts
from lastream.offline.reports.study import SeriesSet, optional_columns, tolerances
from lastream.outputs.run_tables import TRIGGERS_FILE
from lastream.outputs.table_reader import has_rotated, unguarded
from lastream.values.part import PartKind, Tally, marked_name

FRAME_NUMBERS = ("time_s", "dropped_before", "latency_ms")
FRAME_COLUMNS = Columns(FRAME_NUMBERS, (), named=FRAME_NUMBERS, filled=FRAME_NUMBERS)
TRIGGER_COLUMNS = Columns(["time_s"], ["verdict", "reasons"], ["time_s", "verdict", "reasons"], ["time_s"])

NO_REASON = "no reason given"
REJECTED = ("FAIL", "UNKNOWN")
SHOWN = 6  # pictures for each reason
TRIED = 60  # of a run's latest for each reason, as some may have lost their pictures

DRIFT_S = 3600.0  # by which a camera's clock, and so its parts' times, may have run ahead of the computer's


class RunLine(NamedTuple):
    run: RunFolder
    end_s: float  # or its last sign of life
    crossed: int
    passed: int


class Shift:
    def __init__(self, given: Sequence[Path], period: Period) -> None:
        """Raises InputError."""
        self.period = period
        self.notes: list[str] = []
        self.lines: list[RunLine] = []
        self.totals, self.gallery, self.measured, self.timing = Totals(), Gallery(), SeriesSet(), Timing()
        self.triggers = Tally()
        self.faults: list[blind.Spell] = []
        self.events: list[blind.LoggedEvent] = []  # all but the camera's faults
        self.runs = find_runs(given, self.notes)
        for run in self.runs:
            over = run.manifest.live and (run.ended_s or math.inf) + DRIFT_S < period.start_s
            if run.start_s < period.end_s and not over:
                self._add(run)
        self._note_on_all()

    @property
    def span(self) -> tuple[float, float]:
        """The period, with an open end closed at the first or last run."""
        start_s, end_s = self.period.start_s, self.period.end_s
        first_s = min((line.run.start_s for line in self.lines), default=min(end_s, self.runs[0].start_s))
        start_s = start_s if math.isfinite(start_s) else first_s
        return start_s, end_s if math.isfinite(end_s) else max((line.end_s for line in self.lines), default=start_s)

    @property
    def live(self) -> bool:
        """Whether the runs watched a line. Between recordings there is nothing to miss."""
        return any(run.manifest.live for run in self.runs)

    def gaps(self) -> list[blind.Spell]:
        spans = [(line.run.start_s, line.end_s) for line in self.lines if line.run.manifest.live]
        start_s, end_s = self.span
        if spans and math.isinf(self.period.start_s):
            start_s = min(first_s for first_s, _ in spans)
        if spans and math.isinf(self.period.end_s):
            end_s = max(last_s for _, last_s in spans)
        return list(blind.gaps(spans, start_s, min(end_s, time.time()))) if self.live else []

    def _add(self, run: RunFolder) -> None:
        recipes = run.recipes()
        limited = {column for recipe in recipes.values() for column in tolerances(recipe)}
        parts = read_parts(run, limited, optional_columns(limited))
        logged, events = self.timing.add(run, self.period), blind.read_events(run)
        last_frame_s = logged[1] if logged else run.start_s
        end_s = max(last_frame_s, parts["at_s"].to_numpy().max(initial=run.start_s))
        if run.manifest.live:
            end_s = max(end_s, run.ended_s or 0, *(event.at_s for event in events))
        if end_s < self.period.start_s:
            return
        self._note_on_run(run, parts, end_s)
        self._note_on_logs(run, logged)
        parts = parts[self.period.holds(parts["at_s"].to_numpy())]
        self.totals.add(parts)
        self._add_triggers(run)
        self.gallery.add(run, parts)
        self.measured.add(run, recipes, parts, self.notes)
        self.faults += blind.within(blind.fault_spells(run, events, last_frame_s, run.ended_s or end_s), self.period)
        start_s, stop_s = self.period.start_s, self.period.end_s
        self.events += [e for e in events if e.kind not in blind.OF_A_FAULT and start_s <= e.at_s < stop_s]
        passed = parts["crossed"] & (parts["verdict"] == "PASS")
        self.lines.append(RunLine(run, end_s, int(parts["crossed"].sum()), int(passed.sum())))

    def _add_triggers(self, run: RunFolder) -> None:
        for chunk in read_chunks(run.path, TRIGGERS_FILE, TRIGGER_COLUMNS, ended=run.manifest.totals is not None):
            held = chunk[self.period.holds(run.start_s + chunk["time_s"].to_numpy())].fillna("")
            sizes = held.groupby(["verdict", "reasons"]).size().items()
            kinds = {PartKind(True, verdict, tuple(reasons.split())): count for (verdict, reasons), count in sizes}
            self.triggers = self.triggers.plus_kinds(kinds)

    def _note_on_run(self, run: RunFolder, parts: pd.DataFrame, end_s: float) -> None:
        if (totals := run.manifest.totals) is None:
            self.notes.append(f"{run.path} is still going or was killed. It is read up to {self.period.text(end_s)}.")
            return
        if totals.error:
            self.notes.append(f"{run.path} ended with an error: {totals.error}")
        if (recorded := totals.counted + totals.uncrossed) != len(parts):
            lost = f"parts.csv has {len(parts):,} rows, but the run recorded {recorded:,} parts"
            self.notes.append(f"{run.path}: {lost}. Rows were lost, or the file was edited.")

    def _note_on_logs(self, run: RunFolder, logged: tuple[float, float] | None) -> None:
        if logged is None and not run.is_stills:
            self.notes.append(f"{run.path} has no log of frames, so its latency and drops are missing.")
        elif logged and has_rotated(run.path, "frames.csv") and logged[0] > self.period.start_s:
            since = self.period.text(logged[0])
            self.notes.append(f"{run.path}: older frames have rotated away. Latency and drops are from {since} on.")
        if has_rotated(run.path, "events.csv"):
            self.notes.append(f"{run.path}: older events have rotated away, so the blind time may be short.")
        elif run.manifest.live and not any(run.path.glob("events*")):
            self.notes.append(f"{run.path} has no log of events, so its blind time is missing.")

    def _note_on_all(self) -> None:
        manifests = [line.run.manifest for line in self.lines if not line.run.is_stills]
        for source, count in Counter(manifest.source for manifest in manifests if not manifest.live).items():
            if count > 1:
                self.notes.append(
                    f"{count} runs read {source}. If it was the same recording, its parts count as often."
                )
        if len({line.run.station for line in self.lines} - {""}) > 1:
            self.notes.append("These runs are of several stations. Time with no run is time when none of them ran.")
        if not self.totals.tally.counted + self.totals.tally.uncrossed:
            first, last = (self.period.text(run.start_s) for run in (self.runs[0], self.runs[-1]))
            began = first if first == last else f"between {first} and {last}"
            self.notes.append(f"There are no parts in this range of time. The runs began {began}.")


@dataclass
class Totals:
    """The tally of all runs, and what the report needs besides to make each of its tables add up."""

    tally: Tally = field(default_factory=Tally)
    gravest: Counter[tuple[str, str]] = field(default_factory=Counter)  # rejects, by first reason and verdict
    pieces: int = 0  # counted pieces of other parts, which are in no class

    def add(self, parts: pd.DataFrame) -> None:
        keys = ["crossed", "verdict", "reasons", "class", parts["piece_of"] != 0]
        sizes, kinds = parts.groupby(keys, observed=True, sort=False).size(), Counter[PartKind]()
        for (crossed, verdict, text, name, is_piece), count in sizes.items():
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
    """The latest few rejects of each reason, with their pictures."""

    def __init__(self) -> None:
        self.by_reason: dict[str, list[Reject]] = defaultdict(list)

    def add(self, run: RunFolder, parts: pd.DataFrame) -> None:
        rejects = parts[parts["crossed"] & parts["verdict"].isin(REJECTED)]
        for part in rejects.groupby("reasons", observed=True).tail(TRIED).itertuples():
            origin = Path(unguarded(part.source)).name or run.path.resolve().name
            reasons, rim = _reasons(part.reasons), part.defect.partition(" ")[0]
            where = f"On the {rim} rim: " if rim and DEFECTS.keys() & reasons else ""
            about = (origin, int(part.part_id), part.verdict, where + unguarded(part.detail))
            crop = _crop(run.path, marked_name(part.crop)) or _crop(run.path, part.crop)
            self.by_reason[reasons[0]].append(Reject(part.at_s, *about, crop))
        for found in self.by_reason.values():
            found.sort(key=lambda reject: (reject.crop is not None, reject[:3]), reverse=True)
            del found[SHOWN:]


class Timing:
    """Exact latency and drops from the logs of frames, in memory that does not grow with their length."""

    def __init__(self) -> None:
        self.frames = self.dropped = 0
        self._counts = pd.Series(dtype="float64")  # of each latency; the log has whole microseconds, so they repeat

    def add(self, run: RunFolder, period: Period) -> tuple[float, float] | None:
        """Returns the moments of the first and last frames in the log, in the period or not."""
        first_s, last_s = math.inf, -math.inf
        for chunk in read_chunks(run.path, "frames.csv", FRAME_COLUMNS, ended=run.manifest.totals is not None):
            moments_s = run.start_s + chunk["time_s"].to_numpy()
            first_s, last_s = moments_s.min(initial=first_s), moments_s.max(initial=last_s)
            held = chunk[period.holds(moments_s)]
            self.frames += len(held)
            self.dropped += int(held["dropped_before"].sum())
            self._counts = self._counts.add(held["latency_ms"].value_counts(), fill_value=0)
        return (first_s, last_s) if first_s <= last_s else None

    def percentile(self, per_mille: int) -> float:
        """By nearest rank: the least latency that this share of the frames did not exceed."""
        counts, rank = self._counts.sort_index(), -(-self.frames * per_mille // 1000)
        return float(counts.index[np.searchsorted(counts.cumsum().to_numpy(), rank)])


def _reasons(cell: str) -> tuple[str, ...]:
    """A reject's reasons, each once, the gravest first."""
    return tuple(dict.fromkeys(cell.split())) or (NO_REASON,)


def _crop(run: Path, name: str) -> Path | None:
    """A report is passed around, so it takes no picture from outside the run."""
    path = Path(os.path.realpath(run / name.replace("\0", "")))  # a damaged table may hold one
    return path if path.is_relative_to(run.resolve()) and os.path.isfile(path) else None  # noqa: PTH113 (never raises)
