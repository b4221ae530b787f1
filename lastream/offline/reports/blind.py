"""Time in which parts could pass unseen: faults of the camera, and time with no run."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from lastream.offline.reports.period import Period
from lastream.offline.reports.runs import RunFolder
from lastream.offline.reports.tables import Columns, read_chunks, unreadable
from lastream.outputs.clock import CLOCK_SET
from lastream.outputs.table_reader import has_rotated, unguarded
from lastream.sources.source import FAULTS

OF_A_FAULT = (*FAULTS, "waiting", "recovered")
NO_RUN = "no run"
NOTICED_WITHIN_S = 15.0  # a last frame that is older than this was a triggered camera's, which may rest for hours
COLUMNS = Columns(["blind_s"], ["time_utc", "kind", "message"], named=["time_utc", "kind", "blind_s", "message"])


class LoggedEvent(NamedTuple):
    at_s: float
    kind: str
    message: str
    blind_s: float


class Spell(NamedTuple):
    start_s: float
    end_s: float
    cause: str
    unended: bool = False

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s


def read_events(run: RunFolder) -> list[LoggedEvent]:
    events = []
    for chunk in read_chunks(run.path, "events.csv", COLUMNS, ended=run.has_ended):
        for row in chunk.fillna({"blind_s": 0.0, "kind": "", "message": ""}).itertuples():
            try:
                at_s = datetime.strptime(str(row.time_utc), "%Y-%m-%dT%H:%M:%S.%f%z").timestamp()
            except ValueError:
                raise unreadable(run.path / "events.csv", f"it has '{row.time_utc}' for a time_utc") from None
            events.append(LoggedEvent(at_s, row.kind, unguarded(row.message), row.blind_s))
    # Like the parts, events from before the clock was set are dated by the new time.
    steps_s, later_s = list(run.manifest.clock_steps_s), 0.0
    for number, event in reversed(list(enumerate(events))):
        events[number] = event._replace(at_s=event.at_s + later_s)
        if event.kind == CLOCK_SET and steps_s:
            later_s += steps_s.pop()
    return events


def fault_spells(run: RunFolder, events: Sequence[LoggedEvent], last_frame_s: float, end_s: float) -> list[Spell]:
    spells, began = [], None
    for event in events:
        if event.kind == "recovered":
            spells.append(Spell(event.at_s - event.blind_s, event.at_s, f"camera {began.kind if began else 'fault'}"))
            began = None
        elif event.kind in FAULTS:
            began = began or event
    if began is None:
        return spells
    # A fault is noticed some time after it begins. Only a run that has ended says how long it had lasted.
    start_s = last_frame_s if 0 < began.at_s - last_frame_s < NOTICED_WITHIN_S else began.at_s
    if (totals := run.manifest.totals) and not has_rotated(run.path, "events.csv"):
        start_s = min(began.at_s, end_s - (totals.blind_s - sum(spell.length_s for spell in spells)))
    return [*spells, Spell(start_s, end_s, f"camera {began.kind}", unended=True)]


def gaps(spans: Sequence[tuple[float, float]], start_s: float, end_s: float) -> Iterator[Spell]:
    """What none of the spans covers."""
    for first_s, last_s in [*sorted(spans), (end_s, end_s)]:
        if min(first_s, end_s) > start_s:
            yield Spell(start_s, min(first_s, end_s), NO_RUN)
        start_s = max(start_s, last_s)


def within(spells: Sequence[Spell], period: Period) -> list[Spell]:
    clipped = [Spell(*period.clip(spell.start_s, spell.end_s), spell.cause, spell.unended) for spell in spells]
    return [spell for spell in clipped if spell.length_s > 0 or (spell.unended and spell.length_s == 0)]
