"""Reads and checks a run's tables of parts and triggers.

Both get the same columns, so that they are totalled alike: all of TEXT_COLUMNS, `frame`, `recipe`, `piece_of`, `batch`
and the moment `at_s`. `crossed`, `shift_check` and `fills_batch` become Booleans.
"""

from collections.abc import Callable, Collection, Mapping

import numpy as np
import pandas as pd

from lastream.config.version import Version
from lastream.inspection.columns import LATE_COLUMN
from lastream.offline.reports.period import Period
from lastream.offline.reports.runs import RunFolder
from lastream.offline.reports.sizes import optional_columns, tolerances
from lastream.offline.reports.tables import Columns, read_chunks, read_header, unreadable
from lastream.outputs.own_checks import late_measurements, measured_columns
from lastream.outputs.run_tables import TRIGGERS_FILE
from lastream.outputs.table_reader import text_of_cell
from lastream.values.errors import InputError
from lastream.values.verdict import Verdict

TEXT_COLUMNS = (
    "source", "crossed", "verdict", "reasons", "detail", "crop", "class", "defect",
    "lot", "shift_check", "lane", "grade", "fills_batch",
)  # fmt: skip
TRIGGER_COLUMNS = Columns(
    numbers=("frame", "time_s", "recipe", "parts"),
    texts=("verdict", "reasons", "lot", "shift_check"),
    required=("time_s", "verdict", "reasons"),
    never_empty=("time_s",),
)
MEASURED_PREFIX = "measured "  # begins the name of each column that holds a measurement of the user's own checks
MAX_TIME_S = 1e9  # a larger time_s means that the table is damaged
MAX_LOTS_NAMED = 10  # in a message


class Selection:
    """Picks the rows of a period and, if one is asked for, of a lot. Those of start-of-shift checks are left out."""

    def __init__(self, period: Period, lot: str | None) -> None:
        self.period = period
        self.lot = None if lot is None else lot.strip()
        self._lots: dict[str, None] = {}  # the lots seen in the period, as an ordered set

    def select(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows[self.period.contains(rows["at_s"].to_numpy()) & ~rows["shift_check"]]
        self._lots |= dict.fromkeys(rows["lot"].unique())
        return rows if self.lot is None else rows[rows["lot"] == self.lot]

    def require_lot(self) -> None:
        """Raise InputError if no table had the lot, so that a mistyped name does not give an empty report."""
        if self.lot is None or self.lot in self._lots:
            return
        names = [f"'{lot}'" for lot in self._lots if lot]
        known = f"The latest lots are {', '.join(names[-MAX_LOTS_NAMED:])}." if names else "None of them has a lot."
        raise InputError(f"These runs have no part of the lot '{self.lot}' in this range of time. {known}")


def read_parts(run: RunFolder, jobs: Mapping[int, Version]) -> pd.DataFrame:
    """Read a run's parts in order of time, with every size that one of its jobs limits. Raises InputError."""
    limited = {column for job in jobs.values() for column in tolerances(job.config.part)}
    verdict_columns = ("verdict", "reasons", "recipe") if run.judged else ()
    numbers = {"part_id", "frame", "time_s", "recipe", "piece_of", "batch", *limited, *optional_columns(limited)}
    required = ("part_id", "time_s", "crossed", *verdict_columns, *sorted(limited))
    measured = measured_columns(read_header(run.path / "parts.csv")) if run.manifest.checks else []
    texts = (*TEXT_COLUMNS, LATE_COLUMN, *measured)
    columns = Columns(numbers, texts, required, never_empty=("part_id", "time_s"), may_be_edited=True)
    parts = pd.concat(read_chunks(run.path, "parts.csv", columns, run.has_ended), ignore_index=True)
    try:
        _normalise(parts, run)
        _add_measurements(parts, measured)
        if not run.is_stills:  # each still numbers its parts from 1
            _require_one_row_each(parts)
    except ValueError as error:
        raise unreadable(run.path / "parts.csv", str(error)) from None
    return parts if run.is_stills else parts.sort_values(["time_s", "part_id"], ignore_index=True)


def is_whole_and_counted(rows: pd.DataFrame) -> pd.Series:
    """Return a mask of the rows that crossed the line and are not a piece of another part."""
    return rows["crossed"] & (rows["piece_of"] == 0)


def measurements_of(parts: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of `read_parts` that the user's Python checks measured, under the checks' own names."""
    names = {
        column: column.removeprefix(MEASURED_PREFIX) for column in parts.columns if column.startswith(MEASURED_PREFIX)
    }
    return parts[list(names)].rename(columns=names)


def read_triggers(run: RunFolder) -> pd.DataFrame:
    """Read a run's triggers. The table has no rows unless the run was triggered. Raises InputError."""
    chunks = list(read_chunks(run.path, TRIGGERS_FILE, TRIGGER_COLUMNS, run.has_ended))
    triggers = pd.concat(chunks, ignore_index=True) if chunks else pd.DataFrame({"time_s": np.empty(0)})
    triggers["crossed"] = "true"
    try:
        _normalise(triggers, run)
    except ValueError as error:
        raise unreadable(run.path / TRIGGERS_FILE, str(error)) from None
    return triggers


def _normalise(rows: pd.DataFrame, run: RunFolder) -> None:
    """Add the columns that older runs lack, and undo what a spreadsheet may have changed."""
    for name in TEXT_COLUMNS:
        rows[name] = _text_column(rows, name)
    for name, default in (("frame", 0), ("recipe", 1), ("piece_of", 0), ("batch", 0)):
        rows[name] = rows[name].fillna(default) if name in rows else default
    rows["crossed"] = _upper_case_choices(rows, "crossed", ("TRUE", "FALSE")) == "TRUE"
    for name in ("shift_check", "fills_batch"):
        rows[name] = _upper_case_choices(rows, name, ("TRUE", "FALSE", "")) == "TRUE"
    rows["verdict"] = _upper_case_choices(rows, "verdict", (*Verdict, ""))
    if not run.manifest.checks:  # a Python check's reasons may have capital letters
        rows["reasons"] = _map_texts(rows["reasons"], str.lower)
    rows["reasons"] = _map_texts(rows["reasons"], lambda text: " ".join(text.split()))
    for name in ("class", "lot", "lane", "grade"):
        rows[name] = _map_texts(rows[name], lambda text: text_of_cell(text.strip()))
    is_absurd = rows["time_s"].abs() > MAX_TIME_S
    if is_absurd.any():
        row = rows[is_absurd].iloc[0]
        raise ValueError(f"{_row_name(row)} has a time_s of {row['time_s']:g}")
    rows["at_s"] = run.start_s + rows["time_s"]


def _add_measurements(parts: pd.DataFrame, columns: list[str]) -> None:
    """Add the user's measurements as numbers, including those in LATE_COLUMN, which have no column of their own.

    A column of notes that someone has added gives no numbers, and so no chart.
    """
    late_cells = parts[LATE_COLUMN].dropna() if LATE_COLUMN in parts else pd.Series()
    late = pd.DataFrame([late_measurements(cell.lower()) for cell in late_cells], late_cells.index)
    for name, cells in (*parts[columns].items(), *late.items()):
        numbers = pd.to_numeric(cells, errors="coerce").astype(float)
        parts[f"{MEASURED_PREFIX}{name}"] = numbers[np.isfinite(numbers)]


def _require_one_row_each(parts: pd.DataFrame) -> None:
    is_repeat = parts.duplicated("part_id")
    if is_repeat.any():
        raise ValueError(f"{_row_name(parts[is_repeat].iloc[0])} has two rows")


def _upper_case_choices(rows: pd.DataFrame, name: str, allowed: Collection[str]) -> pd.Series:
    """Return a column in upper case, as a spreadsheet saves `true`. Raises ValueError if a cell is not allowed."""
    cells = _map_texts(rows[name], lambda text: text.strip().upper())
    is_wrong = ~cells.isin([str(word) for word in allowed])
    if is_wrong.any():
        row = rows[is_wrong].iloc[0]
        raise ValueError(f"{_row_name(row)} has '{row[name]}' for {name}")
    return cells


def _row_name(row: pd.Series) -> str:
    """Name a row for a message: by its part's id or else as a spreadsheet numbers it, from 1 with the header."""
    return f"part {row['part_id']:.0f}" if "part_id" in row else f"row {row.name + 2}"


def _text_column(rows: pd.DataFrame, name: str) -> pd.Categorical:
    """Return a column as categories. An empty cell, or every cell of a missing column, is an empty text."""
    codes, texts = pd.factorize(rows[name]) if name in rows else (np.full(len(rows), -1), [])
    return pd.Categorical.from_codes(codes + 1, pd.Index(["", *texts], dtype=object))


def _map_texts(cells: pd.Series, change: Callable[[str], str]) -> pd.Series:
    """Apply `change` to every cell, by calling it once for each distinct text."""
    codes, texts = pd.factorize(np.array([change(text) for text in cells.cat.categories], dtype=object))
    changed = pd.Categorical.from_codes(codes[cells.cat.codes], pd.Index(texts, dtype=object))
    return pd.Series(changed, index=cells.index)
