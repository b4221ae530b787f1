"""A run's parts and triggers, checked, and in the order in which they came.

Both tables get the same columns, so that they are totalled alike: every one of TEXTS, `frame`, `recipe`, `piece_of`,
`batch` and the moment `at_s`. `crossed`, `shift_check` and `fills_batch` are Booleans.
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
from lastream.outputs.table_reader import unguarded
from lastream.values.errors import InputError
from lastream.values.verdict import Verdict

TEXTS = (
    *("source", "crossed", "verdict", "reasons", "detail", "crop", "class", "defect"),
    *("lot", "shift_check", "lane", "grade", "fills_batch"),
)
TRIGGER_COLUMNS = Columns(
    numbers=("frame", "time_s", "recipe", "parts"),
    texts=("verdict", "reasons", "lot", "shift_check"),
    named=("time_s", "verdict", "reasons"),
    filled=("time_s",),
)
MEASURED = "measured "  # begins the name of each column that holds a measurement of the user's own checks
LONGEST_RUN_S = 1e9
LOTS_NAMED = 10  # in a message


class Selection:
    """Picks the rows of a period and, if one is asked for, of a lot. Those of start-of-shift checks are left out."""

    def __init__(self, period: Period, lot: str | None) -> None:
        self.period = period
        self.lot = None if lot is None else lot.strip()
        self._lots: dict[str, None] = {}  # those of the period, in order

    def of(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows[self.period.holds(rows["at_s"].to_numpy()) & ~rows["shift_check"]]
        self._lots |= dict.fromkeys(rows["lot"].unique())
        return rows if self.lot is None else rows[rows["lot"] == self.lot]

    def require_lot(self) -> None:
        """Raises InputError if no table had the lot, so that a mistyped name does not give an empty report."""
        if self.lot is None or self.lot in self._lots:
            return
        names = [f"'{lot}'" for lot in self._lots if lot]
        known = f"The latest lots are {', '.join(names[-LOTS_NAMED:])}." if names else "None of them has a lot."
        raise InputError(f"No part of these runs and this range of time is of the lot '{self.lot}'. {known}")


def read_parts(run: RunFolder, jobs: Mapping[int, Version]) -> pd.DataFrame:
    """With the columns of all the sizes that its jobs limit. Raises InputError."""
    limited = {column for job in jobs.values() for column in tolerances(job.config.part)}
    judged = ("verdict", "reasons", "recipe") if run.judged else ()
    numbers = {"part_id", "frame", "time_s", "recipe", "piece_of", "batch", *limited, *optional_columns(limited)}
    named = ("part_id", "time_s", "crossed", *judged, *sorted(limited))
    measured = measured_columns(read_header(run.path / "parts.csv")) if run.manifest.checks else []
    columns = Columns(numbers, (*TEXTS, LATE_COLUMN, *measured), named, filled=("part_id", "time_s"), edited=True)
    parts = pd.concat(read_chunks(run.path, "parts.csv", columns, run.has_ended), ignore_index=True)
    try:
        _tidy(parts, run)
        _add_measurements(parts, measured)
        if not run.is_stills:  # each still numbers its parts from 1
            _require_one_row_each(parts)
    except ValueError as error:
        raise unreadable(run.path / "parts.csv", str(error)) from None
    return parts if run.is_stills else parts.sort_values(["time_s", "part_id"], ignore_index=True)


def is_whole_and_counted(rows: pd.DataFrame) -> pd.Series:
    """Which rows crossed the line and are not a piece of another part."""
    return rows["crossed"] & (rows["piece_of"] == 0)


def measurements_of(parts: pd.DataFrame) -> pd.DataFrame:
    """Of a table from `read_parts`: what the user's own checks measured, under the names that they gave."""
    names = {column: column.removeprefix(MEASURED) for column in parts.columns if column.startswith(MEASURED)}
    return parts[list(names)].rename(columns=names)


def read_triggers(run: RunFolder) -> pd.DataFrame:
    """It has no rows unless the run was triggered. Raises InputError."""
    chunks = list(read_chunks(run.path, TRIGGERS_FILE, TRIGGER_COLUMNS, run.has_ended))
    triggers = pd.concat(chunks, ignore_index=True) if chunks else pd.DataFrame({"time_s": np.empty(0)})
    triggers["crossed"] = "true"
    try:
        _tidy(triggers, run)
    except ValueError as error:
        raise unreadable(run.path / TRIGGERS_FILE, str(error)) from None
    return triggers


def _tidy(rows: pd.DataFrame, run: RunFolder) -> None:
    """Add the columns that older runs lack, and undo what a spreadsheet may have changed."""
    for name in TEXTS:
        rows[name] = _texts(rows, name)
    for name, default in (("frame", 0), ("recipe", 1), ("piece_of", 0), ("batch", 0)):
        rows[name] = rows[name].fillna(default) if name in rows else default
    rows["crossed"] = _one_of(rows, "crossed", ("TRUE", "FALSE")) == "TRUE"
    for name in ("shift_check", "fills_batch"):
        rows[name] = _one_of(rows, name, ("TRUE", "FALSE", "")) == "TRUE"
    rows["verdict"] = _one_of(rows, "verdict", (*Verdict, ""))
    if not run.manifest.checks:  # a Python check's reasons may have capital letters
        rows["reasons"] = _map_texts(rows["reasons"], str.lower)
    rows["reasons"] = _map_texts(rows["reasons"], lambda text: " ".join(text.split()))
    for name in ("class", "lot", "lane", "grade"):
        rows[name] = _map_texts(rows[name], lambda text: unguarded(text.strip()))
    if (far := rows["time_s"].abs() > LONGEST_RUN_S).any():
        row = rows[far].iloc[0]
        raise ValueError(f"{_name(row)} has a time_s of {row['time_s']:g}")
    rows["at_s"] = run.start_s + rows["time_s"]


def _add_measurements(parts: pd.DataFrame, columns: list[str]) -> None:
    """Add the user's measurements as numbers, including those in LATE_COLUMN, which have no column of their own.

    A column of notes that someone has added gives no numbers, and so no chart.
    """
    late_cells = parts[LATE_COLUMN].dropna() if LATE_COLUMN in parts else pd.Series()
    late = pd.DataFrame([late_measurements(cell.lower()) for cell in late_cells], late_cells.index)
    for name, cells in (*parts[columns].items(), *late.items()):
        numbers = pd.to_numeric(cells, errors="coerce").astype(float)
        parts[f"{MEASURED}{name}"] = numbers[np.isfinite(numbers)]


def _require_one_row_each(parts: pd.DataFrame) -> None:
    if (twice := parts.duplicated("part_id")).any():
        raise ValueError(f"{_name(parts[twice].iloc[0])} has two rows")


def _one_of(rows: pd.DataFrame, name: str, allowed: Collection[str]) -> pd.Series:
    """A spreadsheet saves `true` as `TRUE`."""
    cells = _map_texts(rows[name], lambda text: text.strip().upper())
    if (wrong := ~cells.isin([str(word) for word in allowed])).any():
        row = rows[wrong].iloc[0]
        raise ValueError(f"{_name(row)} has '{row[name]}' for {name}")
    return cells


def _name(row: pd.Series) -> str:
    return f"part {row['part_id']:.0f}" if "part_id" in row else f"row {row.name + 2}"


def _texts(rows: pd.DataFrame, name: str) -> pd.Categorical:
    """A column as categories, with an empty text for each empty cell."""
    codes, texts = pd.factorize(rows[name]) if name in rows else (np.full(len(rows), -1), [])
    return pd.Categorical.from_codes(codes + 1, pd.Index(["", *texts], dtype=object))


def _map_texts(cells: pd.Series, change: Callable[[str], str]) -> pd.Series:
    """Apply `change` to every cell, by calling it once for each distinct text."""
    codes, texts = pd.factorize(np.array([change(text) for text in cells.cat.categories], dtype=object))
    changed = pd.Categorical.from_codes(codes[cells.cat.codes], pd.Index(texts, dtype=object))
    return pd.Series(changed, index=cells.index)
