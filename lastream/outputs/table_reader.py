"""Reads a run's table, whether it is one file or segments. Rows are streamed, so a long table takes little memory."""

import csv
import math
import re
from collections.abc import Iterator
from pathlib import Path

from lastream.outputs.table import segment_folder, text_cell
from lastream.values.errors import InputError

Cells = dict[str, str]

SEGMENT_NAME = re.compile(r"[0-9]{8}\.csv")


def read_table(run: Path, name: str, key: str | None = None) -> Iterator[Cells]:
    """The rows of `frames.csv` or another table that are still there, oldest first. Raises InputError.

    `key` names a column that must hold a whole number in every row.
    """
    for path in table_files(run, name):
        yield from _read_rows(path, key, is_segment=path != run / name)


def table_files(run: Path, name: str) -> list[Path]:
    """The table's one file, or its segments, oldest first."""
    segments = _segment_files(run, name)
    return [run / name] if segments is None else segments


def text_of_cell(cell: str) -> str:
    """Undo `text_cell`: remove the apostrophe that keeps a spreadsheet from running a user's text as a formula."""
    return cell[1:] if text_cell(cell[1:]) == cell else cell


def has_rotated(run: Path, name: str) -> bool:
    """Whether any segment of the table has been deleted, as by the disk quota."""
    segments = _segment_files(run, name)
    if segments is None:
        return False
    return not segments or int(segments[-1].stem) != len(segments)


def first_complete_frame(run: Path, name: str) -> float:
    """The first frame from which a table with a `frame` column is complete. It is infinite if no row is left."""
    if not has_rotated(run, name):
        return 0
    segments = _segment_files(run, name) or []
    # Segments are numbered without gaps, so these are the ones after the last that was deleted, newest first.
    unbroken = [path for back, path in enumerate(reversed(segments)) if int(path.stem) + back == int(segments[-1].stem)]
    rows = (row for path in reversed(unbroken) for row in _read_rows(path, "frame", is_segment=True))
    return next((int(row["frame"]) for row in rows), math.inf)


def _segment_files(run: Path, name: str) -> list[Path] | None:
    """The table's segments, oldest first, or None if the table is a single file."""
    folder = segment_folder(run, name)
    try:
        if not folder.is_dir():
            return None
        segments = sorted(path for path in folder.iterdir() if SEGMENT_NAME.fullmatch(path.name))
        return None if not segments and (run / name).exists() else segments
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from error


def _read_rows(path: Path, key: str | None, is_segment: bool) -> Iterator[Cells]:
    """The rows of one file. An unfinished last line, as after a power cut, is left out.

    A segment may be empty after a kill, or deleted just now by the quota. Neither is an error.
    """
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            # The header of parts.csv may have no line end until its first row is written.
            lines = (line for line in file if line.endswith(("\n", "\r")) or line.startswith("part_id,"))
            reader = csv.DictReader(lines)
            if is_segment and reader.fieldnames is None:
                return
            if key and key not in (reader.fieldnames or ()):
                raise ValueError(f"its first line has no column '{key}'")
            for row in reader:
                if key and not (row[key] or "").isdecimal():
                    raise ValueError(f"line {reader.line_num} has '{row[key]}' for its {key}")
                yield row
    except OSError as error:
        if not (is_segment and isinstance(error, FileNotFoundError)):
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} is not as lastream wrote it: {error}.") from error
