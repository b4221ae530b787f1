"""Reads chosen columns of a run's table in chunks, while it grows or after a spreadsheet has saved it."""

import csv
import io
import mmap
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pandas as pd

from lastream.outputs.table_reader import table_files
from lastream.values.errors import InputError

CHUNK_ROWS = 50_000
MAX_LINE_BYTES = 100_000
REMEDY = "Use the file that lastream wrote, or save it as CSV in UTF-8 with commas between cells and decimal points."


class Columns(NamedTuple):
    """Which columns of a table to read, and what to demand of them."""

    numbers: Collection[str]
    texts: Collection[str]
    required: Collection[str]  # these must be in the header; the others are left out of a chunk if the table lacks them
    never_empty: Collection[str] = ()  # numbers that every row must have
    may_be_edited: bool = False  # people open this table, so it is worth the time to look for rows with too many cells


def read_chunks(run: Path, name: str, columns: Columns, ended: bool) -> Iterator[pd.DataFrame]:
    """Yield chosen columns of a run's table in chunks. Raises InputError.

    Empty cells are NaN. A half-written last line is skipped. `ended` says whether the run has ended.
    """
    for path in table_files(run, name):
        try:
            # With no buffer: on Windows, mmap rewinds the file, and a buffer would not know.
            with path.open("rb", buffering=0) as file:
                yield from _chunks(file, columns, ended)
        except FileNotFoundError:
            continue  # a quota may delete a segment at any time
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except UnicodeDecodeError:
            raise unreadable(path, "it is not in UTF-8") from None
        except (ValueError, csv.Error) as error:
            raise unreadable(path, str(error).strip()) from error


def read_header(path: Path) -> list[str]:
    """Return the names of the columns, or none if the header is unreadable, which `read_chunks` then reports."""
    try:
        with path.open("rb") as file:
            return _parse_header(file.readline(MAX_LINE_BYTES), required=())
    except (OSError, ValueError, IndexError, csv.Error):
        return []


def unreadable(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is not as lastream wrote it: {cause}. {REMEDY}")


def _chunks(file: BinaryIO, columns: Columns, ended: bool) -> Iterator[pd.DataFrame]:
    header = file.readline(MAX_LINE_BYTES)
    if not header:
        return
    names = _parse_header(header, columns.required)
    wanted_dtypes = dict.fromkeys(columns.texts, "object") | dict.fromkeys(columns.numbers, "float64")
    dtypes = {name: wanted_dtypes[name] for name in names if name in wanted_dtypes}
    complete_lines = io.BufferedReader(_FileHead(file, _complete_bytes(file, len(names), ended)))
    with pd.read_csv(
        complete_lines,
        chunksize=CHUNK_ROWS,
        header=0,
        names=names,
        index_col=False,
        usecols=None if columns.may_be_edited else list(dtypes),  # with usecols, pandas ignores extra cells in a row
        dtype=dict.fromkeys(names, "S1") | dtypes,  # one byte is kept of each cell that is not wanted
        keep_default_na=False,
        na_values=[""],
        skipinitialspace=True,
    ) as chunks:
        for chunk in chunks:
            rows = chunk[list(dtypes)].dropna(how="all")
            _check_numbers(rows, columns)
            yield rows


def _parse_header(first_bytes: bytes, required: Collection[str]) -> list[str]:
    """Return the names in a file's first line, in lower case. Raises ValueError if a required one is missing."""
    line = first_bytes.splitlines()[0].decode("utf-8-sig")
    cells = next(csv.reader([line]), [])
    names = [cell.strip().lower() or f"column {number}" for number, cell in enumerate(cells)]
    missing = [name for name in required if name not in names]
    if not missing:
        return names
    if missing[0] in line and (";" in line or "\t" in line):
        raise ValueError(f"it has {'semicolons' if ';' in line else 'tabs'} between its cells")
    raise ValueError(f"its first line has no column '{missing[0]}'")


def _check_numbers(chunk: pd.DataFrame, columns: Columns) -> None:
    for name in chunk.columns.intersection(list(columns.numbers)):
        is_wrong = ~np.isfinite(chunk[name]) if name in columns.never_empty else np.isinf(chunk[name])
        if is_wrong.any():
            raise ValueError(f"row {is_wrong.idxmax() + 2} has no number for {name}")  # from 1, with the header


def _complete_bytes(file: BinaryIO, cells_per_row: int, ended: bool) -> int:
    """Return the length of the file without a half-written last line.

    Once the run has ended, a last row that has all its cells counts even without a line break, which some editors omit.
    """
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        tail_start = max(len(content) - MAX_LINE_BYTES, 0)
        last_break = max(content.rfind(b"\n", tail_start), content.rfind(b"\r", tail_start))
        if last_break < 0:  # a power cut can leave a long run of zeros at the end
            last_break = content.rfind(b"\n")
        if last_break < 0:
            return len(content)
        end = last_break + 1
        last_line = content[end : end + MAX_LINE_BYTES].decode(errors="replace")
        if ended and len(next(csv.reader([last_line]), [])) == cells_per_row:
            return len(content)
        return end


class _FileHead(io.RawIOBase):
    """Reads only the first `size` bytes of a file, however much it grows meanwhile."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file = file
        self._bytes_left = size
        file.seek(0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._file.read(min(len(buffer), self._bytes_left))
        buffer[: len(data)] = data
        self._bytes_left -= len(data)
        return len(data)
