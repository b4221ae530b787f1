"""Gathers all that a shift report says. It reads run by run, so that only one table of parts is in memory."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lastream.config.version import Version
from lastream.offline.reports import blind
from lastream.offline.reports.appearance import Scores, Trend
from lastream.offline.reports.groups import Group, Groups, GroupSetup
from lastream.offline.reports.period import Period
from lastream.offline.reports.records import Selection, read_parts, read_triggers
from lastream.offline.reports.runs import RunFolder, find_runs
from lastream.offline.reports.timeline import CheckOutcome, JobHistory, shift_checks
from lastream.offline.reports.timing import Timing
from lastream.outputs.run_jobs import jobs_of_run
from lastream.outputs.table_reader import has_rotated
from lastream.values.errors import LastreamError

MAX_CLOCK_DRIFT_S = 3600.0  # a camera's clock, and so its parts' times, may be this far ahead of the computer's


class RunRow(NamedTuple):
    """One row of the report's table of runs."""

    run: RunFolder
    end_s: float  # for a run that has not ended, the time of its last record
    crossed: int
    passed: int
    is_selected: bool  # False if one lot was asked for, and the run has no record of it


class AppearanceHistory(NamedTuple):
    """The appearance scores of one product under one version of a job, lot after lot."""

    group: Group  # that of the first lot
    product: str
    lots: list[Scores]
    trend: Trend


class Shift:
    """The contents of a shift report: its runs, groups, blind time, events and notes to the reader."""

    def __init__(self, given: Sequence[Path], period: Period, lot: str | None = None) -> None:
        """Read the runs in or under these folders. With a `lot`, other lots are left out. Raises InputError."""
        self.period = period
        self.selection = Selection(period, lot)
        self.notes: list[str] = []
        self.run_rows: list[RunRow] = []
        self.jobs = JobHistory()
        self.shift_checks: list[CheckOutcome] = []
        self.timing = Timing()
        self.faults: list[blind.BlindInterval] = []
        self.events: list[blind.LoggedEvent] = []  # all but the camera's faults
        self.runs = find_runs(given, self.notes)
        self._groups = Groups()
        for run in self.runs:
            ended_before = run.manifest.live and (run.ended_s or math.inf) + MAX_CLOCK_DRIFT_S < period.start_s
            if run.start_s < period.end_s and not ended_before:
                self._add_run(run)
        self.selection.require_lot()
        self.groups = self._groups.in_order()
        self.appearance_histories = _appearance_histories(self.groups)
        self._note_on_whole_report()

    @property
    def counted(self) -> int:
        return sum(row.crossed for row in self.run_rows)

    @property
    def selected_runs(self) -> list[RunFolder]:
        """The runs of the period that have the lot, if one was asked for. Latency and blind time are of all runs."""
        return [row.run for row in self.run_rows if row.is_selected]

    @property
    def span(self) -> tuple[float, float]:
        """The start and end of the period. Where it is open, the first run's start or the last run's end stands in."""
        start_s, end_s = self.period.start_s, self.period.end_s
        if math.isinf(start_s):
            start_s = min((row.run.start_s for row in self.run_rows), default=min(end_s, self.runs[0].start_s))
        if math.isinf(end_s):
            end_s = max((row.end_s for row in self.run_rows), default=start_s)
        return start_s, end_s

    @property
    def is_live(self) -> bool:
        """Whether any run had a live source. Only then can there be blind time."""
        return any(run.manifest.live for run in self.runs)

    def gaps(self) -> list[blind.BlindInterval]:
        """Return the intervals of the period, up to the present, in which no live run was going."""
        spans = [(row.run.start_s, row.end_s) for row in self.run_rows if row.run.manifest.live]
        start_s, end_s = self.span
        if spans and math.isinf(self.period.start_s):
            start_s = min(first_s for first_s, _ in spans)
        if spans and math.isinf(self.period.end_s):
            end_s = max(last_s for _, last_s in spans)
        return list(blind.gaps(spans, start_s, min(end_s, time.time()))) if self.is_live else []

    def _add_run(self, run: RunFolder) -> None:
        """Read one run's tables and logs, and add what falls in the period."""
        try:
            jobs = jobs_of_run(run.path)
        except LastreamError as error:  # a power cut may spoil a job's file, but the verdicts still stand
            self.notes.append(f"The jobs of {run.path} cannot be read. {error}")
            jobs = {}
        parts = read_parts(run, jobs)
        frames_span_s = self.timing.add(run, self.period)
        events = blind.read_events(run)
        last_frame_s = frames_span_s[1] if frames_span_s else run.start_s
        end_s = max(last_frame_s, parts["at_s"].to_numpy().max(initial=run.start_s))
        if run.manifest.live:
            end_s = max(end_s, run.ended_s or 0, *(event.at_s for event in events))
        if end_s < self.period.start_s:
            return
        self._note_on_run(run, parts, end_s)
        self._note_on_logs(run, frames_span_s)
        self._add_records(run, jobs, parts, end_s)
        faults = blind.fault_intervals(run, events, last_frame_s, run.ended_s or end_s)
        self.faults += blind.within(faults, self.period)
        others = [event for event in events if event.kind not in blind.FAULT_EVENT_KINDS]
        self.events += [event for event in others if self.period.contains_moment(event.at_s)]

    def _add_records(self, run: RunFolder, jobs: Mapping[int, Version], parts: pd.DataFrame, end_s: float) -> None:
        """Add a run's parts and triggers to the start-of-shift checks, the history of jobs and the groups."""
        triggers = read_triggers(run)
        checks = shift_checks(run, jobs, triggers if len(triggers) else parts)
        self.shift_checks += [check for check in checks if self.period.contains_moment(check.at_s)]
        parts = self.selection.select(parts)
        triggers = self.selection.select(triggers)
        self.jobs.add(run, jobs, triggers if len(triggers) else parts)
        self._groups.add(run, jobs, parts, triggers)
        for number, count in parts["recipe"].value_counts().items():
            if number not in jobs:
                lacking = f"{run.path} does not hold the job of recipe {number:.0f}"
                self.notes.append(f"{lacking}, so its {count:,} parts are counted, but not charted.")
        passed = parts["crossed"] & (parts["verdict"] == "PASS")
        is_selected = self.selection.lot is None or len(parts) + len(triggers) > 0
        self.run_rows.append(RunRow(run, end_s, int(parts["crossed"].sum()), int(passed.sum()), is_selected))

    def _note_on_run(self, run: RunFolder, parts: pd.DataFrame, end_s: float) -> None:
        """Note if the run was cut short, or its table does not hold all the parts that it counted."""
        totals = run.manifest.totals
        if totals is None:
            self.notes.append(f"{run.path} is still going or was killed. It is read up to {self.period.text(end_s)}.")
            return
        if totals.error:
            self.notes.append(f"{run.path} ended with an error: {totals.error}")
        rows = int((~parts["shift_check"]).sum())
        recorded = totals.counted + totals.uncrossed
        if recorded != rows:
            lost = f"parts.csv has {rows:,} rows, but the run recorded {recorded:,} parts"
            self.notes.append(f"{run.path}: {lost}. Rows were lost, or the file was edited.")

    def _note_on_logs(self, run: RunFolder, frames_span_s: tuple[float, float] | None) -> None:
        """Note which of the run's logs are missing or incomplete, and which figures that affects."""
        first_frame_s = frames_span_s[0] if frames_span_s else -math.inf
        if frames_span_s is None and not run.is_stills:
            self.notes.append(f"{run.path} has no log of frames, so its latency and drops are missing.")
        elif first_frame_s > self.period.start_s and has_rotated(run.path, "frames.csv"):
            since = self.period.text(first_frame_s)
            self.notes.append(f"{run.path}: older frames have rotated away. Latency and drops are from {since} on.")
        if has_rotated(run.path, "events.csv"):
            self.notes.append(f"{run.path}: older events have rotated away, so the blind time may be short.")
        elif run.manifest.live and not any(run.path.glob("events*")):
            self.notes.append(f"{run.path} has no log of events, so its blind time is missing.")

    def _note_on_whole_report(self) -> None:
        manifests = [run.manifest for run in self.selected_runs if not run.is_stills]
        for source, count in Counter(manifest.source for manifest in manifests if not manifest.live).items():
            if count > 1:
                caution = f"If it was the same recording, each of its parts is counted {count} times"
                self.notes.append(f"{count} runs read {source}. {caution}.")
        if len({row.run.station for row in self.run_rows} - {""}) > 1:
            self.notes.append("These runs are of several stations. Time with no run is time when none of them ran.")
        if not self.groups:
            first, last = (self.period.text(run.start_s) for run in (self.runs[0], self.runs[-1]))
            began = first if first == last else f"between {first} and {last}"
            self.notes.append(f"There are no parts in this range of time. The runs began {began}.")
        for check in self.shift_checks:
            if check.escapes:
                escaped = f"{check.escapes:,} of {check.parts:,} known bad parts were not rejected"
                self.notes.append(f"The start-of-shift check at {self.period.text(check.at_s)} failed: {escaped}.")
        self.notes += [_rise_text(history) for history in self.appearance_histories if history.trend.is_rising]


def _appearance_histories(groups: Sequence[Group]) -> list[AppearanceHistory]:
    """Join each product's scores from lot to lot, as a light ages over many lots."""
    found: dict[tuple[GroupSetup, str], tuple[Group, list[Scores]]] = {}
    for group in groups:
        for product in group.sorted_products:
            if product.scores:
                _, lots = found.setdefault((group.setup, product.name), (group, []))
                lots.append(product.scores)
    return [AppearanceHistory(group, product, lots, Trend.of(lots)) for (_, product), (group, lots) in found.items()]


def _rise_text(history: AppearanceHistory) -> str:
    job = ", ".join(filter(None, (history.group.job_text, history.product)))
    trend = history.trend
    rise = f"rose from {trend.first_median:.2f} to {trend.last_median:.2f}, and the limit is {trend.limit:g}"
    return f"The median appearance_score of {job} {rise}. Check the light, the lens and the parts."
