"""Writes and reads which job and lot were in force from which frame: recipes.csv, jobs/ and lots.csv."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lastream.config import Config, parse_config
from lastream.config.job import Job
from lastream.config.version import SUFFIX, Version, read_version, version_id_in
from lastream.inspection.check import CheckFunction
from lastream.outputs.output import LotChange, Message, RecipeChange
from lastream.outputs.quota_ledger import NO_QUOTA, FileKind, Storage
from lastream.outputs.run_folder import MAX_MANIFEST_BYTES, read_run
from lastream.outputs.table import Table, boolean, text_cell
from lastream.outputs.table_reader import text_of_cell
from lastream.system.files import write_atomically
from lastream.values.errors import InputError

RECIPES_FILE = "recipes.csv"
LOTS_FILE = "lots.csv"
JOBS_FOLDER = "jobs"


class RecipesTable(Table[RecipeChange]):
    """One row for each job version that was loaded during the run.

    Each version is saved once in jobs/, except the run's first, which is in run.json.
    """

    name = RECIPES_FILE
    unit = "recipes"
    columns = ("recipe", "frame", "job_id", "job", "job_name", "changeover", "labels_id")

    def __init__(self, folder: Path, first: Job, storage: Storage = NO_QUOTA) -> None:
        super().__init__(folder)
        self._folder = folder / JOBS_FOLDER
        self._storage = storage
        self._saved = {_file_name(first.version.job_id, first.version.labels_id)}

    def pick(self, message: Message) -> RecipeChange | None:
        return message if isinstance(message, RecipeChange) else None

    def write(self, item: RecipeChange) -> None:
        job = item.job
        name = _file_name(job.version.job_id, job.version.labels_id)
        if name not in self._saved:
            self._save(job.version, self._folder / name)
            self._saved.add(name)
        job_cells = (job.id, job.number or "", text_cell(job.name))
        self.append([(item.number, item.frame, *job_cells, boolean(item.is_changeover), job.version.labels_id)])

    def _save(self, version: Version, path: Path) -> None:
        content = version.as_file()
        self._folder.mkdir(exist_ok=True)
        self._storage.claim(path, FileKind.RECORD, len(content), b"")
        try:
            write_atomically(path, content)
        finally:
            self._storage.release(path)


def _file_name(job_id: str, labels_id: str) -> str:
    """A version's file in jobs/. Versions that differ only in lanes, batch or grades share a job_id, but not a file."""
    return f"{job_id}-{labels_id}{SUFFIX}" if labels_id else f"{job_id}{SUFFIX}"


class LotsTable(Table[LotChange]):
    """One row for each start of a lot, and for each start or early end of a start-of-shift check."""

    name = LOTS_FILE
    unit = "lots"
    columns = ("frame", "lot", "shift_check_parts")

    def pick(self, message: Message) -> LotChange | None:
        return message if isinstance(message, LotChange) else None

    def write(self, item: LotChange) -> None:
        self.append([(item.frame, None if item.lot is None else text_cell(item.lot), item.shift_check_parts)])


class _LoadedVersion(NamedTuple):
    recipe: int
    frame: int
    version: Version
    job_number: int
    is_changeover: bool


def jobs_of_run(folder: Path) -> dict[int, Version]:
    """The job version for each number in the column `recipe` of a run's tables. Raises LastreamError."""
    return {loaded.recipe: loaded.version for loaded in _loaded_versions(folder)}


def read_changes(folder: Path, checks: Sequence[CheckFunction] = ()) -> list[RecipeChange | LotChange]:
    """A run's changes of job and lot, ordered by frame. Their jobs get these `checks`. Raises LastreamError."""
    changes: list[RecipeChange | LotChange] = []
    for loaded in _loaded_versions(folder)[1:]:
        job = Job(loaded.version, checks, number=loaded.job_number)
        changes.append(RecipeChange(loaded.recipe, loaded.frame, job, loaded.is_changeover))
    with _reading_rows(folder / LOTS_FILE) as rows:
        for row in rows:
            parts = int(row["shift_check_parts"]) if row["shift_check_parts"] else None
            lot = text_of_cell(row["lot"]) if parts is None else None
            changes.append(LotChange(int(row["frame"]), lot, parts))
    return sorted(changes, key=lambda change: change.frame)


def _loaded_versions(folder: Path) -> list[_LoadedVersion]:
    past, config = read_run(folder)
    first = Version(config, past.job_name)
    loaded = [_LoadedVersion(1, 0, first, past.job, True)]

    @cache
    def config_of(job_id: str, labels_id: str) -> Config:
        if not (re.fullmatch("[0-9a-f]+", job_id) and re.fullmatch("[0-9a-f]*", labels_id)):
            raise ValueError(f"{job_id[:20]} is not a job_id")
        is_first = job_id in (first.job_id, version_id_in(past.job_id)) and labels_id == first.labels_id
        if is_first:
            return config
        return read_version(folder / JOBS_FOLDER / _file_name(job_id, labels_id)).config

    with _reading_rows(folder / RECIPES_FILE) as rows:
        for row in rows:
            if "job_id" in row:
                stored = config_of(version_id_in(row["job_id"]), row.get("labels_id") or "")
                version = Version(stored, text_of_cell(row["job_name"]))
                job_number = int(row["job"] or 0)
                is_changeover = row["changeover"] == "true"
            else:
                version, job_number, is_changeover = _read_format_2_row(row, loaded[-1], folder / RECIPES_FILE)
            loaded.append(_LoadedVersion(int(row["recipe"]), int(row["frame"]), version, job_number, is_changeover))
    return loaded


def _read_format_2_row(row: dict[str, str], previous: _LoadedVersion, path: Path) -> tuple[Version, int, bool]:
    """The version, the job's number and whether it was a changeover, from a row of format 2 or earlier.

    Such a row holds its recipe as JSON and, after a changeover, the rest of its job.
    """
    is_changeover = bool(row.get("config"))
    other_sections = (
        json.loads(row["config"]) if is_changeover else previous.version.config.model_dump(exclude={"part"})
    )
    config = parse_config(other_sections | {"part": json.loads(row["part"])}, str(path))
    if is_changeover:
        return Version(config, text_of_cell(row["job_name"])), int(row["job"]), True
    return Version(config, previous.version.name), previous.job_number, False


@contextmanager
def _reading_rows(path: Path) -> Iterator[list[dict[str, str]]]:
    """Give a table's rows, or none if the run has no such table.

    A cell that cannot be parsed, here or in the caller's `with` block, raises InputError.
    """
    csv.field_size_limit(MAX_MANIFEST_BYTES)  # up to format 2, a recipe held its models
    try:
        lines = path.read_text("utf-8-sig").splitlines(keepends=True) if path.exists() else []
        yield list(csv.DictReader(lines))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:
        raise InputError(f"{path} is not as lastream wrote it: {str(error).splitlines()[0]}.") from error
