"""A run's parts.csv as one checked table, in the order in which the parts came."""

from collections.abc import Callable, Collection

import numpy as np
import pandas as pd

from lastream.inspection.verdict import Verdict
from lastream.outputs.table_reader import unguarded
from lastream.reports.runs import RunFolder
from lastream.reports.tables import Columns, read_chunks, unreadable

TEXTS = ("source", "crossed", "verdict", "reasons", "detail", "crop", "class")
LONGEST_RUN_S = 1e9


def read_parts(run: RunFolder, required: Collection[str], optional: Collection[str]) -> pd.DataFrame:
    """With the given columns of numbers, every one of TEXTS, `recipe`, `piece_of` and the moment `at_s`."""
    judged = ("verdict", "reasons", "recipe") if run.manifest.config.part else ()
    numbers = {"part_id", "time_s", "recipe", "piece_of", *required, *optional}
    named = ("part_id", "time_s", "crossed", *judged, *required)
    columns = Columns(numbers, TEXTS, named, filled=("part_id", "time_s"), edited=True)
    chunks = read_chunks(run.path, "parts.csv", columns, ended=run.manifest.totals is not None)
    parts = pd.concat(chunks, ignore_index=True)
    try:
        _tidy(parts)
        _check_numbers(parts, once=not run.is_stills)  # each still numbers its parts from 1
    except ValueError as error:
        raise unreadable(run.path / "parts.csv", str(error)) from None
    parts["at_s"] = run.start_s + parts["time_s"]
    return parts if run.is_stills else parts.sort_values(["time_s", "part_id"], ignore_index=True)


def _tidy(parts: pd.DataFrame) -> None:
    for name in TEXTS:
        parts[name] = parts[name].fillna("").astype("category") if name in parts else ""
    for name in ("recipe", "piece_of"):
        parts[name] = parts[name].fillna(0) if name in parts else 0
    parts["crossed"] = _one_of(parts, "crossed", ("TRUE", "FALSE")) == "TRUE"
    parts["verdict"] = _one_of(parts, "verdict", (*Verdict, ""))
    parts["reasons"] = _each(parts["reasons"], lambda text: " ".join(text.lower().split()))
    parts["class"] = _each(parts["class"], lambda text: unguarded(text.strip()))


def _check_numbers(parts: pd.DataFrame, once: bool) -> None:
    if once and (twice := parts.duplicated("part_id")).any():
        raise ValueError(f"part {parts['part_id'][twice].iloc[0]:.0f} has two rows")
    if (far := parts["time_s"].abs() > LONGEST_RUN_S).any():
        raise ValueError(f"part {parts['part_id'][far].iloc[0]:.0f} has a time_s of {parts['time_s'][far].iloc[0]:g}")


def _one_of(parts: pd.DataFrame, name: str, allowed: Collection[str]) -> pd.Series:
    """A spreadsheet saves `true` as `TRUE`."""
    cells = _each(parts[name], lambda text: text.strip().upper())
    if (wrong := ~cells.isin([str(word) for word in allowed])).any():
        part = parts[wrong].iloc[0]
        raise ValueError(f"part {part['part_id']:.0f} has '{part[name]}' for {name}")
    return cells


def _each(cells: pd.Series, change: Callable[[str], str]) -> pd.Series:
    """Only the few distinct texts are worked on."""
    codes, texts = pd.factorize(cells)
    changed = np.array([change(text) for text in texts], dtype=object)
    return pd.Series(changed[codes], index=cells.index, dtype="category")
