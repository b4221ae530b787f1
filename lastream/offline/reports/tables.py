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
    numbers: Collection[str]
    texts: Collection[str]
    named: Collection[str]  # must be in the header; the others are left out of a chunk if the table lacks them
    filled: Collection[str] = ()  # numbers that every row must have
    edited: bool = False  # people open this table, so it is worth the time to look for rows with too many cells


def read_chunks(run: Path, name: str, columns: Columns, ended: bool) -> Iterator[pd.DataFrame]:
    """Chosen columns of a table, in chunks. Empty cells are NaN, and half a last line is skipped. Raises InputError."""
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
    """The columns as `read_chunks` names them. There are none if it cannot read them, and it will say why."""
    try:
        with path.open("rb") as file:
            return _names(file.readline(MAX_LINE_BYTES).splitlines()[0].decode("utf-8-sig"), Columns((), (), ()))
    except (OSError, ValueError, IndexError, csv.Error):
        return []


def unreadable(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is not as lastream wrote it: {cause}. {REMEDY}")


def _chunks(file: BinaryIO, columns: Columns, ended: bool) -> Iterator[pd.DataFrame]:
    first = file.readline(MAX_LINE_BYTES)
    if not first:
        return
    names = _names(first.splitlines()[0].decode("utf-8-sig"), columns)
    types = dict.fromkeys(columns.texts, "object") | dict.fromkeys(columns.numbers, "float64")
    used = {name: types[name] for name in names if name in types}
    whole = io.BufferedReader(_FileHead(file, _whole_bytes(file, len(names), ended)))
    layout = {"header": 0, "names": names, "index_col": False, "usecols": None if columns.edited else list(used)}
    cells = {
        "dtype": dict.fromkeys(names, "S1") | used,
        "keep_default_na": False,
        "na_values": [""],
        "skipinitialspace": True,
    }
    with pd.read_csv(whole, chunksize=CHUNK_ROWS, **layout, **cells) as chunks:
        for chunk in chunks:
            yield _checked(chunk[list(used)].dropna(how="all"), columns)


def _names(line: str, columns: Columns) -> list[str]:
    names = [name.strip().lower() or f"column {number}" for number, name in enumerate(next(csv.reader([line]), []))]
    if missing := [name for name in columns.named if name not in names]:
        if missing[0] in line and (";" in line or "\t" in line):
            raise ValueError(f"it has {'semicolons' if ';' in line else 'tabs'} between its cells")
        raise ValueError(f"its first line has no column '{missing[0]}'")
    return names


def _checked(chunk: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    for name in chunk.columns.intersection(list(columns.numbers)):
        wrong = ~np.isfinite(chunk[name]) if name in columns.filled else np.isinf(chunk[name])
        if wrong.any():
            raise ValueError(f"row {wrong.idxmax() + 2} has no number for {name}")
    return chunk


def _whole_bytes(file: BinaryIO, cells: int, ended: bool) -> int:
    """Up to the last line's end. Once a run has ended, a full row needs none: some editors leave it off."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = max(len(content) - MAX_LINE_BYTES, 0)
        end = max(content.rfind(b"\n", start), content.rfind(b"\r", start)) + 1 or content.rfind(b"\n") + 1
        rest = content[end : end + MAX_LINE_BYTES].decode(errors="replace")
        return len(content) if not end or (ended and len(next(csv.reader([rest]), [])) == cells) else end


class _FileHead(io.RawIOBase):
    """The first bytes of a file, however it grows meanwhile."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._left = file, size
        file.seek(0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._file.read(min(len(buffer), self._left))
        buffer[: len(data)] = data
        self._left -= len(data)
        return len(data)
