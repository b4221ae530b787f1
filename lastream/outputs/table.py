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
from lastream.outputs.quota_ledger import NO_QUOTA, FileKind, Storage
from lastream.system.files import RecordFile

Row = Sequence[object]

SOURCE = "source"  # the first column of a table that names its pictures' files


class Table(Output[Item]):
    """A CSV table of the run folder. It is one file or, if `storage` has a quota, a folder of segments."""

    columns: tuple[str, ...]
    kind = FileKind.LOG
    keeps_failed = True
    reserve_bytes = 0  # disk space to allocate ahead on Linux, so that rows can still be written to a full disk
    leaves_header_open = False  # the header is written without its line end, so that more columns can be appended

    def __init__(self, folder: Path, storage: Storage = NO_QUOTA) -> None:
        header = _csv_bytes([self.columns])
        if self.leaves_header_open:
            header = header.removesuffix(b"\n")
        if self.columns[0] == SOURCE:  # Excel reads the accents in file names only after a byte order mark
            header = codecs.BOM_UTF8 + header
        limit_bytes = storage.segment_bytes(self.kind)
        self._file: RecordFile | _SegmentedTable
        if limit_bytes == math.inf:
            self._file = RecordFile(folder / self.name, self.reserve_bytes)
            self._file.append(header)
        else:
            segments = SegmentedFile(storage, self.kind, limit_bytes, header)
            self._file = _SegmentedTable(segment_folder(folder, self.name), segments)

    def append(self, rows: Iterable[Row]) -> None:
        self._file.append(_csv_bytes(rows))

    def close(self) -> None:
        self._file.close()


def csv_text(rows: Iterable[Row]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


class NumberCell(str):
    """A cell that holds a decimal number, as opposed to a user's text that only looks like one."""


class GuardedCell(str):
    """A cell with a user's text, after an apostrophe that keeps a spreadsheet from running it as a formula."""


def decimal(value: float | None, decimals: int = 4) -> str:
    """A number's cell, with a fixed number of decimals. None gives an empty cell."""
    return "" if value is None else NumberCell(f"{value:.{decimals}f}")


def boolean(value: bool) -> str:
    return "true" if value else "false"


def text_cell(text: str) -> str:
    """A cell for a user's text. If a spreadsheet would run the text as a formula, it gets an apostrophe in front."""
    # Leading apostrophes are skipped, so that a reader can tell the one added here from the user's own.
    is_formula = text.lstrip("'").lstrip().startswith(("=", "+", "-", "@"))
    return GuardedCell(f"'{text}") if is_formula else text


def segment_folder(run_folder: Path, name: str) -> Path:
    """The folder of a table's segments. Under a quota, frames.csv becomes frames/00000001.csv and so on."""
    return run_folder / name.removesuffix(".csv")


class SegmentedFile:
    """A file that is written as a series of files, so that the oldest can be deleted.

    Each starts with `header`, and holds as many whole records as fit in `limit_bytes`, but at least one.
    """

    def __init__(self, storage: Storage, kind: FileKind, limit_bytes: float, header: bytes = b"") -> None:
        self._storage, self._kind, self._limit_bytes, self._header = storage, kind, limit_bytes, header
        self.file: RecordFile | None = None

    def append(self, next_path: Callable[[], Path], head: bytes, *rest: memoryview) -> None:
        """Write one record, given in pieces, or on failure none of it. `next_path` is called only for a new segment."""
        size = len(head) + sum(map(len, rest))
        if self.file and self.file.size + size <= self._limit_bytes:
            self.file.append(head, *rest)
        else:
            self.close()
            self._open_segment(
                next_path(), max(self._limit_bytes, len(self._header) + size), self._header + head, *rest
            )

    def close(self) -> None:
        file, self.file = self.file, None
        self._storage.close_file(file)

    def _open_segment(self, path: Path, max_bytes: float, head: bytes, *rest: memoryview) -> None:
        self._storage.claim(path, self._kind, max_bytes, head)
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


class _SegmentedTable:
    """A table's segments. They are numbered without gaps, so that a reader can tell if one has been deleted."""

    def __init__(self, folder: Path, segments: SegmentedFile) -> None:
        self._folder, self._segments = folder, segments
        self._number = 0  # of the segment that was last written to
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


def _csv_bytes(rows: Iterable[Row]) -> bytes:
    return csv_text(rows).encode(errors="backslashreplace")
