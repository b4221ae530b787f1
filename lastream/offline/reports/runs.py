"""Finds the runs to report on, each of them once, and reads their tables in chunks."""

import csv
import io
import json
import mmap
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pandas as pd
from pydantic import AwareDatetime, BaseModel, FiniteFloat, ValidationError

from lastream.inspection.recipe import Recipe
from lastream.outputs.run_folder import MANIFEST, STILLS, read_manifest
from lastream.outputs.run_jobs import jobs_of_run
from lastream.outputs.table_reader import table_files, unguarded
from lastream.values.errors import InputError
from lastream.values.verdict import Verdict

CHUNK_ROWS = 50_000
MAX_LINE_BYTES = 100_000
REMEDY = "Use the file that lastream wrote, or save it as CSV in UTF-8 with commas between cells and decimal points."

DEPTH = 3  # of folders under a given one
REPLAY = "replay of "  # as `source` in run.json

TEXTS = ("source", "crossed", "verdict", "reasons", "detail", "crop", "class", "defect")
LONGEST_RUN_S = 1e9


class Manifest(BaseModel):
    """What a report needs of a run.json."""

    class StoredTotals(BaseModel):
        counted: int
        uncrossed: int = 0
        blind_s: float = 0.0
        error: str | None = None

    class Sections(BaseModel):
        part: Recipe | None = None
        calibration: dict[str, Any] = {}
        storage: dict[str, Any] = {}

    source: str
    run_id: str | None = None
    live: bool = False
    job: int = 0  # with which it started, in a folder of jobs
    checks: list[str] = []  # the names of the Python functions that judged its parts
    started_utc: AwareDatetime
    ended_utc: AwareDatetime | None = None
    clock_steps_s: list[FiniteFloat] = []  # by which the clock was set during the run
    config: Sections
    totals: StoredTotals | None = None  # None if the run was killed, or is still going


@dataclass(frozen=True, slots=True)
class RunFolder:
    path: Path
    manifest: Manifest

    @property
    def start_s(self) -> float:
        return self.manifest.started_utc.timestamp()

    @property
    def ended_s(self) -> float | None:
        return self.manifest.ended_utc.timestamp() if self.manifest.ended_utc else None

    @property
    def is_stills(self) -> bool:
        return self.manifest.source == STILLS

    @property
    def judged(self) -> bool:
        """Whether its parts have verdicts, from a recipe or from Python checks."""
        return bool(self.manifest.config.part or self.manifest.checks)

    @property
    def station(self) -> str:
        """Empty for recordings and stills, which do not say where they were taken."""
        return str(self.manifest.config.storage.get("station") or self.manifest.source) if self.manifest.live else ""

    @property
    def calibration(self) -> str:
        return json.dumps({key: value for key, value in self.manifest.config.calibration.items() if value})

    def recipes(self) -> dict[int, Recipe]:
        """By their numbers in parts.csv."""
        if not (self.manifest.config.part or self.manifest.job):
            return {}
        return {number: version.config.part or Recipe() for number, version in jobs_of_run(self.path).items()}


class Columns(NamedTuple):
    numbers: Collection[str]
    texts: Collection[str]
    named: Collection[str]  # must be in the header; the others are left out of a chunk if the table lacks them
    filled: Collection[str] = ()  # numbers that every row must have
    edited: bool = False  # people open this table, so it is worth the time to look for rows with too many cells


def find_runs(given: Sequence[Path], notes: list[str]) -> list[RunFolder]:
    """Oldest first. Each folder that is left out gets a note."""
    runs = [run for path in given for run in _runs_at(path, notes)]
    once = _without_replays(_without_copies(runs, notes), notes)
    return sorted(once, key=lambda run: (run.start_s, run.path))


def read_parts(run: RunFolder, required: Collection[str], optional: Collection[str]) -> pd.DataFrame:
    """A run's parts.csv, checked, in the order in which the parts came.

    It has the given columns of numbers, every one of TEXTS, `recipe`, `piece_of` and the moment `at_s`.
    """
    judged = ("verdict", "reasons", "recipe") if run.judged else ()
    numbers = {"part_id", "time_s", "recipe", "piece_of", *required, *optional}
    named = ("part_id", "time_s", "crossed", *judged, *required)
    columns = Columns(numbers, TEXTS, named, filled=("part_id", "time_s"), edited=True)
    chunks = read_chunks(run.path, "parts.csv", columns, ended=run.manifest.totals is not None)
    parts = pd.concat(chunks, ignore_index=True)
    try:
        _tidy(parts, keep_case=bool(run.manifest.checks))
        _check_numbers(parts, once=not run.is_stills)  # each still numbers its parts from 1
    except ValueError as error:
        raise unreadable(run.path / "parts.csv", str(error)) from None
    parts["at_s"] = run.start_s + parts["time_s"]
    return parts if run.is_stills else parts.sort_values(["time_s", "part_id"], ignore_index=True)


def read_chunks(run: Path, name: str, columns: Columns, ended: bool) -> Iterator[pd.DataFrame]:
    """Chosen columns of a table, in chunks. Empty cells are NaN, and half a last line is skipped. Raises InputError."""
    for path in table_files(run, name):
        try:
            with path.open("rb") as file:
                yield from _chunks(file, columns, ended)
        except FileNotFoundError:
            continue  # a quota may delete a segment at any time
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except UnicodeDecodeError:
            raise unreadable(path, "it is not in UTF-8") from None
        except (ValueError, csv.Error) as error:
            raise unreadable(path, str(error).strip()) from error


def unreadable(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is not as lastream wrote it: {cause}. {REMEDY}")


def _runs_at(path: Path, notes: list[str]) -> list[RunFolder]:
    try:
        if not path.is_dir():
            raise InputError(f"{path} {'is a file' if path.exists() else 'does not exist'}. Give a run's folder.")
        folders = list(_run_folders(path, DEPTH))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    if not folders:
        raise InputError(f"{path} is not a run folder and holds none: there is no {MANIFEST}.")
    runs, damaged = [], []
    for folder in folders:
        try:
            runs.append(_read(folder))
        except InputError as error:  # one start that a power cut spoilt must not block every later report
            damaged.append(error)
    if not runs:
        raise damaged[0]
    notes += [f"A run is left out, so the totals may be short. {error}" for error in damaged]
    return runs


def _run_folders(path: Path, depth: int) -> Iterator[Path]:
    if (path / MANIFEST).exists():
        yield path
    elif depth:
        for child in sorted(path.iterdir()):
            if child.is_dir() and not child.name.startswith((".", "lost+found")):
                yield from _run_folders(child, depth - 1)


def _read(folder: Path) -> RunFolder:
    try:
        manifest = Manifest.model_validate(read_manifest(folder))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        raise InputError(f"{folder / MANIFEST} is damaged: {key}: {problem['msg']}.") from None
    if not (folder / "parts.csv").is_file() or not _parts_bytes(folder):
        raise InputError(f"{folder / 'parts.csv'} is missing or empty.")
    return RunFolder(folder, manifest)


def _parts_bytes(folder: Path) -> int:
    return (folder / "parts.csv").stat().st_size


def _without_copies(runs: Iterable[RunFolder], notes: list[str]) -> list[RunFolder]:
    """A copy may have been taken while the run went on, so the fullest is kept."""
    kept: dict[object, RunFolder] = {}
    for run in sorted(runs, key=lambda run: (run.manifest.totals is None, -_parts_bytes(run.path))):
        first = kept.setdefault(run.manifest.run_id or (run.start_s, run.manifest.source), run)
        if not first.path.samefile(run.path):
            notes.append(f"{run.path} is left out: it is the same run as {first.path}.")
    return list(kept.values())


def _without_replays(runs: Sequence[RunFolder], notes: list[str]) -> list[RunFolder]:
    """A replay names its run by a path that may have changed since, so it is never added to any other run."""
    replays = [run for run in runs if run.manifest.source.startswith(REPLAY)]
    kept = [run for run in runs if not run.manifest.source.startswith(REPLAY)]
    kept = kept or [max(replays, key=lambda run: run.start_s)]
    why = "is left out: a replay sees parts that were counted already. Give it alone for a report on it."
    notes += [f"{run.path} {why}" for run in replays if run is not kept[0]]
    return kept


def _tidy(parts: pd.DataFrame, keep_case: bool) -> None:
    """Undo what a spreadsheet may have changed. `keep_case` is for the reasons that a Python check makes up."""
    for name in TEXTS:
        parts[name] = parts[name].fillna("").astype("category") if name in parts else ""
    for name in ("recipe", "piece_of"):
        parts[name] = parts[name].fillna(0) if name in parts else 0
    parts["crossed"] = _one_of(parts, "crossed", ("TRUE", "FALSE")) == "TRUE"
    parts["verdict"] = _one_of(parts, "verdict", (*Verdict, ""))
    parts["reasons"] = _map_texts(
        parts["reasons"], lambda text: " ".join((text if keep_case else text.lower()).split())
    )
    parts["class"] = _map_texts(parts["class"], lambda text: unguarded(text.strip()))


def _check_numbers(parts: pd.DataFrame, once: bool) -> None:
    if once and (twice := parts.duplicated("part_id")).any():
        raise ValueError(f"part {parts['part_id'][twice].iloc[0]:.0f} has two rows")
    if (far := parts["time_s"].abs() > LONGEST_RUN_S).any():
        raise ValueError(f"part {parts['part_id'][far].iloc[0]:.0f} has a time_s of {parts['time_s'][far].iloc[0]:g}")


def _one_of(parts: pd.DataFrame, name: str, allowed: Collection[str]) -> pd.Series:
    """A spreadsheet saves `true` as `TRUE`."""
    cells = _map_texts(parts[name], lambda text: text.strip().upper())
    if (wrong := ~cells.isin([str(word) for word in allowed])).any():
        part = parts[wrong].iloc[0]
        raise ValueError(f"part {part['part_id']:.0f} has '{part[name]}' for {name}")
    return cells


def _map_texts(cells: pd.Series, change: Callable[[str], str]) -> pd.Series:
    """Apply `change` to every cell, by calling it once for each distinct text."""
    codes, texts = pd.factorize(cells)
    changed = np.array([change(text) for text in texts], dtype=object)
    return pd.Series(changed[codes], index=cells.index, dtype="category")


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
