"""Time in which parts could pass unseen: faults of the camera, and time with no run."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from lastream.offline.reports.period import Period
from lastream.offline.reports.runs import RunFolder
from lastream.offline.reports.tables import Columns, read_chunks, unreadable
from lastream.outputs.clock import CLOCK_SET
from lastream.outputs.table_reader import has_rotated, text_of_cell
from lastream.sources.source import FAULTS

FAULT_EVENT_KINDS = (*FAULTS, "waiting", "recovered")
NO_RUN = "no run"
NOTICED_WITHIN_S = 15.0  # a fault is logged this soon; a longer silence before it is a triggered camera at rest
EVENT_COLUMNS = Columns(
    ["blind_s"], ["time_utc", "kind", "message"], required=["time_utc", "kind", "blind_s", "message"]
)


class LoggedEvent(NamedTuple):
    at_s: float
    kind: str
    message: str
    blind_s: float


class BlindInterval(NamedTuple):
    start_s: float
    end_s: float
    cause: str
    unended: bool = False  # it was still going on at the run's last record

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s


def read_events(run: RunFolder) -> list[LoggedEvent]:
    """Read a run's events, dated by the clock as it was at the run's end. Raises InputError."""
    events = []
    for chunk in read_chunks(run.path, "events.csv", EVENT_COLUMNS, ended=run.has_ended):
        for row in chunk.fillna({"blind_s": 0.0, "kind": "", "message": ""}).itertuples():
            try:
                at_s = datetime.strptime(str(row.time_utc), "%Y-%m-%dT%H:%M:%S.%f%z").timestamp()
            except ValueError:
                raise unreadable(run.path / "events.csv", f"it has '{row.time_utc}' for a time_utc") from None
            events.append(LoggedEvent(at_s, row.kind, text_of_cell(row.message), row.blind_s))
    # If the clock was set during the run, the events before that are moved by the same step, as the parts are.
    steps_s = list(run.manifest.clock_steps_s)
    correction_s = 0.0
    for number, event in reversed(list(enumerate(events))):
        events[number] = event._replace(at_s=event.at_s + correction_s)
        if event.kind == CLOCK_SET and steps_s:
            correction_s += steps_s.pop()
    return events


def fault_intervals(
    run: RunFolder, events: Sequence[LoggedEvent], last_frame_s: float, end_s: float
) -> list[BlindInterval]:
    """Return the intervals in which the run's camera was faulty. The last may be unended, and then lasts to `end_s`."""
    intervals = []
    open_fault = None  # the first fault since the last recovery
    for event in events:
        if event.kind == "recovered":
            kind = open_fault.kind if open_fault else "fault"
            intervals.append(BlindInterval(event.at_s - event.blind_s, event.at_s, f"camera {kind}"))
            open_fault = None
        elif event.kind in FAULTS and open_fault is None:
            open_fault = event
    if open_fault is None:
        return intervals
    # A fault is logged some time after it begins. Only the totals of a run that has ended say how long it lasted.
    totals = run.manifest.totals
    if totals and not has_rotated(run.path, "events.csv"):
        lasted_s = totals.blind_s - sum(interval.length_s for interval in intervals)
        start_s = min(open_fault.at_s, end_s - lasted_s)
    elif 0 < open_fault.at_s - last_frame_s < NOTICED_WITHIN_S:
        start_s = last_frame_s
    else:
        start_s = open_fault.at_s
    return [*intervals, BlindInterval(start_s, end_s, f"camera {open_fault.kind}", unended=True)]


def gaps(spans: Sequence[tuple[float, float]], start_s: float, end_s: float) -> Iterator[BlindInterval]:
    """Yield the intervals between `start_s` and `end_s` that none of the runs' (start, end) spans covers."""
    for first_s, last_s in [*sorted(spans), (end_s, end_s)]:
        if min(first_s, end_s) > start_s:
            yield BlindInterval(start_s, min(first_s, end_s), NO_RUN)
        start_s = max(start_s, last_s)


def within(intervals: Sequence[BlindInterval], period: Period) -> list[BlindInterval]:
    """Clip the intervals to the period, and drop those outside it. An unended one is kept even if it has no length."""
    kept = []
    for interval in intervals:
        start_s, end_s = period.clip(interval.start_s, interval.end_s)
        if start_s < end_s or (interval.unended and start_s == end_s):
            kept.append(interval._replace(start_s=start_s, end_s=end_s))
    return kept
