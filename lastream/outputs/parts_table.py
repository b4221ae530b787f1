"""parts.csv. Its queue has no bound, and records that are still unwritten at the end are printed for the user."""

import math
from pathlib import Path
from threading import Event

from lastream.outputs.part_rows import PartRows
from lastream.outputs.table import Row, Table, csv_text
from lastream.runtime.messages import Message, PartReport


class PartsTable(Table[tuple[Row, Event]]):
    name = "parts.csv"
    unit = "part records"
    capacity = math.inf

    def __init__(self, folder: Path, rows: PartRows) -> None:
        self.columns, self._rows = rows.columns, rows
        super().__init__(folder)

    def pick(self, message: Message) -> tuple[Row, Event] | None:
        """The row rather than the record, whose crop must not wait in a queue that has no bound."""
        return (self._rows.cells(message.record), message.stored) if isinstance(message, PartReport) else None

    def write(self, item: tuple[Row, Event]) -> None:
        row, stored = item
        self.append([row])
        stored.set()

    def rescue(self, items: list[tuple[Row, Event]]) -> str:
        return csv_text([self.columns, *(row for row, _ in items)]) if items else ""
