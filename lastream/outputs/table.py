"""A CSV file that is written as the run goes.

A row that cannot be written waits in the queue and is tried again. Rows that do not fit in the queue are counted,
and the run then ends with an error.
"""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from lastream.outputs.files import RecordFile
from lastream.runtime.worker import Destination, Item

Row = Sequence[object]


def csv_text(rows: Iterable[Row]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def decimal(value: float | None, places: int = 4) -> str:
    return "" if value is None else f"{value:.{places}f}"


def boolean(value: bool) -> str:
    return "true" if value else "false"


def literal(text: str) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


class Table(Destination[Item]):
    columns: tuple[str, ...]
    keeps_failed = True

    def __init__(self, folder: Path) -> None:
        self._file = RecordFile(folder / self.name)
        self.append([self.columns])

    def append(self, rows: Iterable[Row]) -> None:
        self._file.append(csv_text(rows).encode(errors="backslashreplace"))

    def close(self) -> None:
        self._file.close()
