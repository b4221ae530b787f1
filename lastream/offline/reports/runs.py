"""Finds the runs to report on, each of them once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, BaseModel, FiniteFloat

from lastream.outputs.run_folder import MANIFEST, STILLS, read_manifest_as
from lastream.values.errors import InputError

SEARCH_DEPTH = 3  # runs are looked for this many folders deep
REPLAY_PREFIX = "replay of "  # a replay's `source` in run.json starts with this


class Manifest(BaseModel):
    """What a report needs of a run.json."""

    class StoredTotals(BaseModel):
        counted: int
        uncrossed: int = 0
        blind_s: float = 0.0
        error: str | None = None

    class Sections(BaseModel):
        part: dict[str, Any] | None = None
        storage: dict[str, Any] = {}

    source: str
    run_id: str | None = None
    live: bool = False
    checks: list[str] = []  # the names of the Python functions that judged its parts
    check_hashes: list[str] = []
    started_utc: AwareDatetime
    ended_utc: AwareDatetime | None = None
    clock_steps_s: list[FiniteFloat] = []  # the size of each jump of the computer's clock during the run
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
        return self.manifest.config.part is not None or bool(self.manifest.checks)

    @property
    def station(self) -> str:
        """The station's name, or else its source. It is empty for recordings and stills, whose origin is not known."""
        if not self.manifest.live:
            return ""
        return str(self.manifest.config.storage.get("station") or self.manifest.source)

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def has_ended(self) -> bool:
        return self.manifest.totals is not None


def find_runs(given: Sequence[Path], notes: list[str]) -> list[RunFolder]:
    """Return the runs in or under these folders, oldest first. Each that is left out is explained in `notes`."""
    runs = [run for path in given for run in _runs_at(path, notes)]
    runs = _without_copies(runs, notes)
    runs = _without_replays(runs, notes)
    return sorted(runs, key=lambda run: (run.start_s, run.path))


def _runs_at(path: Path, notes: list[str]) -> list[RunFolder]:
    try:
        if not path.is_dir():
            raise InputError(f"{path} {'is a file' if path.exists() else 'does not exist'}. Give a run's folder.")
        folders = list(_run_folders(path, SEARCH_DEPTH))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    if not folders:
        raise InputError(f"{path} is not a run folder and holds none: there is no {MANIFEST}.")
    runs = []
    damaged = []
    for folder in folders:
        try:
            runs.append(_read_run_folder(folder))
        except InputError as error:  # one run that a power cut damaged must not block every later report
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


def _read_run_folder(folder: Path) -> RunFolder:
    manifest = read_manifest_as(Manifest, folder)
    if not (folder / "parts.csv").is_file() or not _parts_bytes(folder):
        raise InputError(f"{folder / 'parts.csv'} is missing or empty.")
    return RunFolder(folder, manifest)


def _parts_bytes(folder: Path) -> int:
    return (folder / "parts.csv").stat().st_size


def _without_copies(runs: Iterable[RunFolder], notes: list[str]) -> list[RunFolder]:
    """Keep one folder of each run: the most complete, as a copy may have been taken while the run went on."""
    kept: dict[object, RunFolder] = {}
    for run in sorted(runs, key=lambda run: (run.manifest.totals is None, -_parts_bytes(run.path))):
        first = kept.setdefault(run.manifest.run_id or (run.start_s, run.manifest.source), run)
        if not first.path.samefile(run.path):
            notes.append(f"{run.path} is left out: it is the same run as {first.path}.")
    return list(kept.values())


def _without_replays(runs: Sequence[RunFolder], notes: list[str]) -> list[RunFolder]:
    """Leave out replays, which would count parts twice. If there are only replays, keep the latest.

    A replay cannot be matched with its run, as it names that by a path which may have changed since.
    """
    replays = [run for run in runs if run.manifest.source.startswith(REPLAY_PREFIX)]
    kept = [run for run in runs if not run.manifest.source.startswith(REPLAY_PREFIX)]
    kept = kept or [max(replays, key=lambda run: run.start_s)]
    why = "is left out: a replay sees parts that were counted already. Give it alone for a report on it."
    notes += [f"{run.path} {why}" for run in replays if run is not kept[0]]
    return kept
