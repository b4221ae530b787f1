"""parts.csv. Its queue has no bound, and records that are still unwritten at the end are printed for the user."""

import math

from lastream.outputs.table import Row, Table, boolean, csv_text, decimal
from lastream.runtime.messages import Message
from lastream.tracking import PartRecord


class PartsTable(Table[PartRecord]):
    name = "parts.csv"
    unit = "part records"
    capacity = math.inf
    columns = (
        *("part_id", "frame", "time_s", "x_px", "y_px"),
        *("outer_diameter_px", "inner_diameter_px", "crossed", "views"),
    )

    def pick(self, message: Message) -> PartRecord | None:
        return message if isinstance(message, PartRecord) else None

    def write(self, item: PartRecord) -> None:
        self.append([_cells(item)])

    def rescue(self, items: list[PartRecord]) -> str:
        return csv_text([self.columns, *map(_cells, items)]) if items else ""


def _cells(part: PartRecord) -> Row:
    lengths = map(decimal, (part.x_px, part.y_px, part.outer_diameter_px, part.inner_diameter_px))
    return (part.part_id, part.frame, decimal(part.time_s, 6), *lengths, boolean(part.crossed), part.views)
