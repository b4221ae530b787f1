"""Records the results of the user's Python checks: their measurements in parts.csv, and the first error."""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from lastream.inspection.columns import LATE_COLUMN
from lastream.inspection.own_check import CHECK_ERROR
from lastream.outputs.output import Event, Message, Output, PartReport
from lastream.outputs.run_tables import PartRows, PartsTable
from lastream.outputs.table import NumberCell, Row
from lastream.values.part import Part

CHECK_EVENT = "python check"


def measured_cells(part: Part) -> dict[str, str]:
    """The cells of a part's measurements by Python checks, by name. They keep all digits, as their scale is unknown."""
    return {name: "" if value is None else NumberCell(value) for name, value in part.values_of(part.measured).items()}


def measured_columns(header: Sequence[str]) -> list[str]:
    """The columns of parts.csv that hold measurements by Python checks. They follow LATE_COLUMN."""
    return list(header[header.index(LATE_COLUMN) + 1 :]) if LATE_COLUMN in header else []


def late_measurements(cell: str) -> dict[str, str]:
    """Parse a cell of LATE_COLUMN, such as `spots=2 area=31.5`, into values by name."""
    pairs = (pair.partition("=") for pair in cell.split())
    return {name: value for name, _, value in pairs}


def measurements_in(row: Mapping[str, str]) -> dict[str, str]:
    """All the measurements by Python checks in a row of parts.csv, whether or not they have columns of their own."""
    in_columns = {name: row[name] for name in measured_columns(list(row))}
    return in_columns | late_measurements(row.get(LATE_COLUMN) or "")


class MeasuredPartsTable(PartsTable):
    """parts.csv for a job with Python checks, whose measurements' names may be unknown until the checks have run.

    The header line is left unfinished until the first row, and then ends with the names that are known. So the file is
    only ever appended to. A name that comes later goes into LATE_COLUMN, as in `spots=2 area=31.5`.
    """

    leaves_header_open = True

    def __init__(self, folder: Path, rows: PartRows, with_source: bool, declared: Sequence[str]) -> None:
        super().__init__(folder, rows, with_source)
        self._built_in_columns = self.columns
        self._choose_columns(declared)
        self._has_picked = self._has_ended_header = self._has_warned = False
        self._first_late_name = ""

    def pick(self, message: Message) -> tuple[Row, threading.Event] | None:
        if not isinstance(message, PartReport):
            return None
        part = message.part
        if not self._has_picked:
            self._has_picked = True
            self._choose_columns([*self._measured_columns, *part.measured])
        cells = measured_cells(part)
        late = {name: cell for name, cell in cells.items() if cell and name not in self.columns}
        if late and not self._first_late_name:
            self._first_late_name = next(iter(late))
        late_cell = " ".join(f"{name}={cell}" for name, cell in late.items())
        built_in_cells = self._rows.cells(part, message.crop_prefix)
        row = (*built_in_cells, late_cell, *map(cells.get, self._measured_columns))
        return self._queue_item(message, row)

    def write(self, item: tuple[Row, threading.Event]) -> None:
        self._end_header()
        super().write(item)
        if self._first_late_name and not self._has_warned:
            self._has_warned = True
            name = self._first_late_name
            where = f"A check first returned {name} after parts.csv was begun, so it is in {LATE_COLUMN}."
            remedy = f'For a column of its own, put FUNCTION.measures = ["{name}"] after the function.'
            self._tell(Event(CHECK_EVENT, f"{where} {remedy}"))

    def close(self) -> None:
        try:
            self._end_header()
        finally:
            super().close()

    def _choose_columns(self, names: Sequence[str]) -> None:
        """Give each name a column, unless it has one: in a folder of jobs, it may be another job's built-in column."""
        self._measured_columns = [name for name in dict.fromkeys(names) if name not in self._built_in_columns]
        self.columns = (*self._built_in_columns, LATE_COLUMN, *self._measured_columns)

    def _end_header(self) -> None:
        if not self._has_ended_header:
            self.append([("", LATE_COLUMN, *self._measured_columns)])  # the empty cell gives the joining comma
            self._has_ended_header = True


class FirstCheckError(Output[Event]):
    """Logs the first error of a Python check as an event. It would otherwise show only in that part's row."""

    name = "errors of checks"
    fault = None
    _has_picked = False

    def pick(self, message: Message) -> Event | None:
        if self._has_picked or not isinstance(message, PartReport):
            return None
        findings = (finding for observation in message.part.observations for finding in observation.findings)
        error = next((finding for finding in findings if finding.reason == CHECK_ERROR), None)
        if error is None:
            return None
        self._has_picked = True
        return Event(CHECK_EVENT, f"Part {message.part.id} cannot pass: {error.detail}. Later errors are in parts.csv.")

    def write(self, item: Event) -> None:
        self._tell(item)
