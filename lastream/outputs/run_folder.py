"""Makes a run's folder, writes and reads its run.json, and flushes its records to the disk."""

import json
import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from pydantic import AliasPath, BaseModel, Field, ValidationError

from lastream import __version__
from lastream.config import Config, parse_config
from lastream.config.version import Version
from lastream.outputs.output import PeriodicTask
from lastream.system.files import FileInUseError, write_atomically
from lastream.values.errors import InputError, OutputError
from lastream.values.part import Tally

FORMAT_VERSION = 3  # of the folder as a whole; docs/run-folder.md says how the earlier ones differ
Fields = TypeVar("Fields", bound=BaseModel)

MANIFEST = "run.json"
SPARE_MANIFEST = "run.new.json"  # gets the totals if another program keeps run.json open
STILLS = "still images"  # the value of `source` in the run.json of `lastream inspect`
DEFAULT_PARENT = Path("recordings")
RESULT_NAMES = (
    MANIFEST,
    "frames.csv",
    "circles.csv",
    "parts.csv",
    "events.csv",
    "recipes.csv",
    "lots.csv",
    "triggers.csv",
    "raw",
    "overlay",
    "rejects",
    "pictures",
)
SEGMENT_FOLDERS = ("frames", "circles", "events")  # under a quota, these take the place of their CSV files
MAX_MANIFEST_BYTES = 300_000_000  # run.json holds the model of each product, and a deep one may have 30 MB

SYNC_INTERVAL_S = 1.0


def check_unused(folder: Path | None, names: Sequence[str] = RESULT_NAMES) -> None:
    """Raise OutputError if the folder already holds results. It makes nothing, so it can be called early."""
    if folder is None:
        return
    try:
        if folder.exists() and not folder.is_dir():
            raise OutputError(f"Cannot write to {folder}: it is a file, not a folder.")
        taken = [name for name in names if (folder / name).exists()]
    except OSError as error:
        raise unwritable_error(folder, error) from error
    if taken:
        raise OutputError(f"{folder} already holds {taken[0]}, and results are never overwritten. Give another --out.")


def create(folder: Path | None, label: str) -> Path:
    """Make and return the run folder: the given one, or a new one under recordings/ named after the local time."""
    check_unused(folder)
    try:
        if folder is None:
            return _new_folder(f"{datetime.now():%Y%m%d-%H%M%S}-{label}")
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable_error(folder or DEFAULT_PARENT.absolute(), error) from error
    return folder


def parent_of(folder: Path | None) -> Path:
    """The folder in which `create` will put the run folder."""
    return Path(os.path.realpath(folder)).parent if folder else DEFAULT_PARENT


def unwritable_error(folder: Path | None, error: OSError) -> OutputError:
    """The error to show the user for a failed write to the folder."""
    if isinstance(error, FileInUseError):
        return OutputError(f"Cannot write {error.filename}: {error.strerror}. Close it, and repeat the command.")
    return OutputError(f"Cannot write to {folder}: {error.strerror or error}. Give another folder with --out.")


def new_run_id() -> str:
    """The time in UTC and a random suffix, which keeps the id unique where the clock is reset at every boot."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(4)}"


def opening_fields(source_name: str, version: Version, **about_source: object) -> dict[str, object]:
    """The fields that run.json holds from the start of a run."""
    return {
        "version": __version__,
        "source": source_name,
        **about_source,
        "started_utc": _now_utc(),
        "job_id": version.job_id,
        "job_name": version.name,
        "seed": version.config.detector.seed,
        "config": version.config.model_dump(mode="json"),
    }


def tally_fields(tally: Tally) -> dict[str, Any]:
    """A tally as fields of run.json, without those that the run does not use."""
    fields = asdict(tally)
    unused = [name for name in ("lanes", "grades", "batches") if not fields[name]]
    only_counts = not (tally.verdicts or tally.classes)
    if only_counts:
        unused += ["verdicts", "reasons", "classes"]
    return {name: value for name, value in fields.items() if name not in unused}


def add_totals(folder: Path, opening: dict[str, object], totals: dict[str, object]) -> None:
    """Rewrite run.json at the end of a run, with its opening fields, its end time and its totals."""
    fields = opening | {"ended_utc": _now_utc(), "totals": totals}
    try:
        write_manifest(folder, fields, replace=True)
    except OutputError as error:
        if not isinstance(error.__cause__, FileInUseError):
            raise
        write_manifest(folder, fields, replace=True, name=SPARE_MANIFEST)
        raise OutputError(f"{error} Close it, and put {SPARE_MANIFEST}, which has the totals, in its place.") from error


def write_manifest(folder: Path, fields: Mapping[str, object], replace: bool = False, name: str = MANIFEST) -> None:
    """Write run.json. With `replace` it is replaced atomically.

    Without `replace` the write fails if the file exists, so two processes cannot both claim one folder.
    """
    text = json.dumps({"format_version": FORMAT_VERSION, **fields}, indent=2) + "\n"
    try:
        if replace:
            write_atomically(folder / name, text.encode())
        else:
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        if replace:
            raise OutputError(f"Cannot update {folder / name}: {error.strerror}.") from error
        raise unwritable_error(folder, error) from error


def read_manifest(folder: Path) -> dict[str, Any]:
    """The fields of a folder's run.json. Raises InputError if it is missing, damaged or of an unknown format."""
    path = folder / MANIFEST
    try:
        size = path.stat().st_size
        if size > MAX_MANIFEST_BYTES:
            raise InputError(f"{path} is damaged: it is larger than {MAX_MANIFEST_BYTES // 10**6} MB.")
        with path.open(encoding="utf-8-sig") as file:
            manifest = json.loads(file.read(size))
    except OSError as error:
        raise InputError(f"{folder} is not a run folder: cannot read {MANIFEST} ({error.strerror}).") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{path} has format version {version}, but this lastream reads up to {FORMAT_VERSION}.")
    return manifest


def read_manifest_as(model: type[Fields], folder: Path) -> Fields:
    """The fields of a folder's run.json that this model declares. Raises InputError."""
    try:
        return model.model_validate(read_manifest(folder))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        raise InputError(f"{folder / MANIFEST} is damaged: {key}: {problem['msg']}.") from None


class PastRun(BaseModel):
    """The fields of an earlier run's run.json that a replay needs."""

    class Counts(BaseModel):
        frames: int = Field(ge=0)
        recorded_frames: int | None = Field(None, ge=0)  # with record.around_s: how many frames the run meant to keep

    version: str
    run_id: str | None = Field(None, pattern=r"^[\w-]{1,64}$")
    live: bool = False
    white_level: int = Field(0, ge=0, le=65535)  # as its source stated it
    checks: list[str] = []  # the names of the Python functions that also judged its parts
    check_hashes: list[str] = []  # of those functions' source code, in the same order; earlier releases wrote none
    job: int = Field(0, ge=0)  # the number of the job with which it started, in a folder of jobs
    job_name: str = ""
    job_id: str = ""
    source_fps: float = Field(30.0, gt=0, allow_inf_nan=False)
    config: dict[str, Any]
    totals: Counts | None = None  # None if the run was killed, or is still going
    around_s: float | None = Field(None, validation_alias=AliasPath("config", "record", "around_s"))

    @property
    def recorded_frames(self) -> int | None:
        """How many frames a complete recording of the run holds, or None if that is not known."""
        if self.totals is None:
            return None
        return self.totals.recorded_frames if self.around_s else self.totals.frames


def read_run(folder: Path) -> tuple[PastRun, Config]:
    """An earlier run's run.json, and the job with which it started. Raises LastreamError."""
    past = read_manifest_as(PastRun, folder)
    return past, parse_config(past.config, str(folder / MANIFEST))


class DiskSync(PeriodicTask):
    """Flushes the records to the disk, so that a power cut loses only about a second of them.

    It has a thread of its own because a sync can take long, and must not hold up the rows of parts.csv.
    """

    name = "the disk's copy of the records"
    fault = None  # a slow sync holds up nothing

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self._synced_sizes = {folder / name: -1 for name in names}
        # On POSIX a new file or folder survives a power cut only once the folder that lists it has been synced.
        self._unsynced_folders = [folder, folder.resolve().parent] if os.name == "posix" else []
        self._next_sync_s = 0.0

    def idle(self) -> None:
        if monotonic() >= self._next_sync_s:
            self._next_sync_s = monotonic() + SYNC_INTERVAL_S
            self._sync_changes()

    def close(self) -> None:
        self._sync_changes()

    def _sync_changes(self) -> None:
        for path, synced_size in self._synced_sizes.items():
            size = path.stat().st_size
            if size != synced_size:
                _sync(path, os.O_WRONLY)
                self._synced_sizes[path] = size
        while self._unsynced_folders:
            _sync(self._unsynced_folders.pop(), os.O_RDONLY)


def _new_folder(name: str) -> Path:
    """Make a folder of this name under recordings/. If the name is taken, add -2, -3 and so on."""
    DEFAULT_PARENT.mkdir(exist_ok=True)
    attempts = count(2)
    folder = DEFAULT_PARENT / name
    while True:
        try:
            folder.mkdir()
        except FileExistsError:
            folder = DEFAULT_PARENT / f"{name}-{next(attempts)}"
        else:
            return folder


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _now_utc() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
