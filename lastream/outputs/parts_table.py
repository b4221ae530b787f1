"""parts.csv. Its queue has no bound, and records that are still unwritten at the end are printed for the user."""

import math
from pathlib import Path

from lastream.outputs.part_rows import part_cells, part_columns
from lastream.outputs.table import Row, Table, csv_text
from lastream.runtime.messages import Message
from lastream.tracking import PartRecord


class PartsTable(Table[Row]):
    name = "parts.csv"
    unit = "part records"
    capacity = math.inf

    def __init__(self, folder: Path, gauged: bool = False) -> None:
        self.columns = part_columns(gauged)
        super().__init__(folder)

    def pick(self, message: Message) -> Row | None:
        """The row rather than the record, whose crop must not wait in a queue that has no bound."""
        return part_cells(message, self.columns) if isinstance(message, PartRecord) else None

    def write(self, item: Row) -> None:
        self.append([item])

    def rescue(self, items: list[Row]) -> str:
        return csv_text([self.columns, *items]) if items else ""
