"""What a run records of the user's own checks: their measurements in parts.csv, and the first error of one."""

import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from lastream.inspection.columns import LATE_COLUMN
from lastream.inspection.own_check import CHECK_ERROR
from lastream.outputs.output import Event, Message, Output, PartReport
from lastream.outputs.run_tables import PartRows, PartsTable
from lastream.outputs.table import Number, Row
from lastream.values.part import Part

CHECK_EVENT = "python check"


def measured_cells(part: Part) -> dict[str, str]:
    """With all their digits, as their scale is not known."""
    return {name: "" if value is None else Number(value) for name, value in part.values_of(part.measured).items()}


def measured_columns(header: Sequence[str]) -> list[str]:
    """Those of parts.csv that hold measurements."""
    return list(header[header.index(LATE_COLUMN) + 1 :]) if LATE_COLUMN in header else []


def late_measurements(cell: str) -> dict[str, str]:
    return dict(pair.partition("=")[::2] for pair in cell.split())


def measurements_in(row: Mapping[str, str]) -> dict[str, str]:
    """All those of a row of parts.csv, whether or not they have columns."""
    in_columns = {name: row[name] for name in measured_columns(list(row))}
    return in_columns | late_measurements(row.get(LATE_COLUMN) or "")


class MeasuredPartsTable(PartsTable):
    """parts.csv for a job with own checks, whose measurements may have no names until the checks have run.

    The header's line is left open, and the first row ends it with the names that are known by then. So the file is
    only ever appended to. A name that comes later goes into LATE_COLUMN, as in `spots=2 area=31.5`.
    """

    leaves_header_open = True

    def __init__(self, folder: Path, rows: PartRows, with_source: bool, declared: Sequence[str]) -> None:
        super().__init__(folder, rows, with_source)
        self._built_in = self.columns
        self._choose_columns(declared)
        self._has_picked = self._has_ended_header = self._has_warned = False
        self._late_name = ""

    def start(self, tell: Callable[[Event], None]) -> None:
        self._tell = tell

    def pick(self, message: Message) -> tuple[Row, threading.Event] | None:
        if not isinstance(message, PartReport):
            return None
        part = message.part
        if not self._has_picked:
            self._has_picked = True
            self._choose_columns([*self._measured, *part.measured])
        cells = measured_cells(part)
        late = {name: cell for name, cell in cells.items() if cell and name not in self.columns}
        self._late_name = self._late_name or next(iter(late), "")
        late_cell = " ".join(f"{name}={cell}" for name, cell in late.items())
        row = (*self._rows.cells(part, message.crop_prefix), late_cell, *map(cells.get, self._measured))
        return self._queued(message, row)

    def write(self, item: tuple[Row, threading.Event]) -> None:
        self._end_header()
        super().write(item)
        if self._late_name and not self._has_warned:
            self._has_warned = True
            where = f"A check first returned {self._late_name} after parts.csv was begun, so it is in {LATE_COLUMN}."
            remedy = f'For a column of its own, put FUNCTION.measures = ["{self._late_name}"] after the function.'
            self._tell(Event(CHECK_EVENT, f"{where} {remedy}"))

    def close(self) -> None:
        try:
            self._end_header()
        finally:
            super().close()

    def _choose_columns(self, names: Sequence[str]) -> None:
        """In a folder of jobs, a name may be a built-in column of another job."""
        self._measured = [name for name in dict.fromkeys(names) if name not in self._built_in]
        self.columns = (*self._built_in, LATE_COLUMN, *self._measured)

    def _end_header(self) -> None:
        if not self._has_ended_header:
            self.append([("", LATE_COLUMN, *self._measured)])
            self._has_ended_header = True


class FirstCheckError(Output[Event]):
    """Tells why a check could not judge a part, which would otherwise show only in that part's row."""

    name = "errors of checks"
    fault = None
    _has_picked = False

    def start(self, tell: Callable[[Event], None]) -> None:
        self._tell = tell

    def pick(self, message: Message) -> Event | None:
        if self._has_picked or not isinstance(message, PartReport):
            return None
        findings = (finding for seen in message.part.observations for finding in seen.findings)
        if not (error := next((finding for finding in findings if finding.reason == CHECK_ERROR), None)):
            return None
        self._has_picked = True
        return Event(CHECK_EVENT, f"Part {message.part.id} cannot pass: {error.detail}. Later errors are in parts.csv.")

    def write(self, item: Event) -> None:
        self._tell(item)
