"""CSV tables that are written as the run goes, their cells, and files that are split into segments under a quota.

A row that cannot be written waits in the queue and is tried again. Rows that do not fit in the queue are counted, and
the run then ends with an error.
"""

import codecs
import csv
import io
import math
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from lastream.outputs.output import Item, Output
from lastream.outputs.quota_ledger import NO_QUOTA, Kind, Storage
from lastream.system.files import RecordFile

Row = Sequence[object]

SOURCE = "source"  # the first column of a table that names its pictures' files


class Table(Output[Item]):
    """One file, unless it is given a storage that has a quota."""

    columns: tuple[str, ...]
    kind = Kind.LOG
    keeps_failed = True
    reserve_bytes = 0
    leaves_header_open = False  # its line has no end yet, so that more columns can be appended

    def __init__(self, folder: Path, storage: Storage = NO_QUOTA) -> None:
        header = _encoded([self.columns])
        if self.leaves_header_open:
            header = header.removesuffix(b"\n")
        if self.columns[0] == SOURCE:  # Excel reads the accents in file names only after a byte order mark
            header = codecs.BOM_UTF8 + header
        limit_bytes = storage.segment_bytes(self.kind)
        self._file: RecordFile | _TableSegments
        if limit_bytes == math.inf:
            self._file = RecordFile(folder / self.name, self.reserve_bytes)
            self._file.append(header)
        else:
            segments = Segments(storage, self.kind, limit_bytes, header)
            self._file = _TableSegments(segment_folder(folder, self.name), segments)

    def append(self, rows: Iterable[Row]) -> None:
        self._file.append(_encoded(rows))

    def close(self) -> None:
        self._file.close()


def csv_text(rows: Iterable[Row]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


class Number(str):
    """A cell that holds a decimal number, as opposed to a user's text that only looks like one."""


class Guarded(str):
    """A user's text behind the apostrophe that only a spreadsheet needs."""


def decimal(value: float | None, decimals: int = 4) -> str:
    return "" if value is None else Number(f"{value:.{decimals}f}")


def boolean(value: bool) -> str:
    return "true" if value else "false"


def literal(text: str) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    is_formula = text.lstrip("'").lstrip().startswith(("=", "+", "-", "@"))  # an apostrophe of the user's own stays
    return Guarded(f"'{text}") if is_formula else text


def segment_folder(run_folder: Path, name: str) -> Path:
    """Under a quota, frames.csv is frames/00000001.csv and so on."""
    return run_folder / name.removesuffix(".csv")


class Segments:
    """A file that is written as a series of files, so that the oldest can be deleted.

    Each starts with `header`, and holds as many whole records as fit in `limit_bytes`, but at least one.
    """

    def __init__(self, storage: Storage, kind: Kind, limit_bytes: float, header: bytes = b"") -> None:
        self._storage, self._kind, self._limit_bytes, self._header = storage, kind, limit_bytes, header
        self.file: RecordFile | None = None

    def append(self, next_path: Callable[[], Path], head: bytes, *rest: memoryview) -> None:
        """Write one record, or on failure nothing. `next_path` is asked only if a new file is due."""
        size = len(head) + sum(map(len, rest))
        if self.file and self.file.size + size <= self._limit_bytes:
            self.file.append(head, *rest)
        else:
            self.close()
            self._begin(next_path(), max(self._limit_bytes, len(self._header) + size), self._header + head, *rest)

    def close(self) -> None:
        file, self.file = self.file, None
        self._storage.close_file(file)

    def _begin(self, path: Path, most_bytes: float, head: bytes, *rest: memoryview) -> None:
        self._storage.claim(path, self._kind, most_bytes, head)
        file = None
        try:
            file = RecordFile(path)
            self._storage.opened(path)
            file.append(head, *rest)
        except OSError:
            if file:  # a full disk must not fill with empty files
                with suppress(OSError):
                    file.close()
                    path.unlink()
            self._storage.release(path)
            raise
        self.file = file


class _TableSegments:
    """A table's segments, numbered without a break so that a reader can tell if one is gone."""

    def __init__(self, folder: Path, segments: Segments) -> None:
        self._folder, self._segments = folder, segments
        self._number = 0  # of the last that was written to
        folder.mkdir()
        self.append(b"")

    def append(self, rows: bytes) -> None:
        self._segments.append(self._next_path, rows)
        if file := self._segments.file:
            self._number = int(file.path.stem)

    def close(self) -> None:
        self._segments.close()

    def _next_path(self) -> Path:
        paths = (self._folder / f"{number:08}.csv" for number in count(self._number + 1))
        return next(path for path in paths if not os.path.lexists(path))


def _encoded(rows: Iterable[Row]) -> bytes:
    return csv_text(rows).encode(errors="backslashreplace")
