"""Making a folder for results, and its run.json."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from lastream.errors import InputError, OutputError

FORMAT_VERSION = 1  # of the folder as a whole: run.json, the tables and the raw frames
MANIFEST = "run.json"
DEFAULT_PARENT = Path("recordings")
RESULTS = (
    MANIFEST,
    "frames.csv",
    "circles.csv",
    "parts.csv",
    "events.csv",
    "recipes.csv",
    "raw",
    "overlay",
    "rejects",
    "pictures",
)
SEGMENTED = ("frames", "circles", "events")  # folders that a run with a quota has too
MAX_MANIFEST_BYTES = 10_000_000


def check_unused(folder: Path | None, names: Sequence[str] = RESULTS) -> None:
    """Refuse early, and without making anything, a folder that already has results."""
    try:
        if folder and folder.exists() and not folder.is_dir():
            raise OutputError(f"Cannot write to {folder}: it is a file, not a folder.")
        taken = [name for name in names if folder and (folder / name).exists()]
    except OSError as error:
        raise unwritable(folder, error) from error
    if taken:
        raise OutputError(f"{folder} already holds {taken[0]}, and results are never overwritten. Give another --out.")


def create(folder: Path | None, label: str) -> Path:
    """The given folder, or a new one under recordings/ that is named after the local time."""
    check_unused(folder)
    try:
        if folder is None:
            return _new_folder(f"{datetime.now():%Y%m%d-%H%M%S}-{label}")
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable(folder or DEFAULT_PARENT.absolute(), error) from error
    return folder


def parent_of(folder: Path | None) -> Path:
    """Where `create` will put the run."""
    return Path(os.path.realpath(folder)).parent if folder else DEFAULT_PARENT


def unwritable(folder: Path | None, error: OSError) -> OutputError:
    return OutputError(f"Cannot write to {folder}: {error.strerror or error}. Give another folder with --out.")


def write_manifest(folder: Path, fields: Mapping[str, object], replace: bool = False) -> None:
    """The first write claims the folder, even against a second process. A later one is all or nothing."""
    text = json.dumps({"format_version": FORMAT_VERSION, **fields}, indent=2) + "\n"
    draft = folder / f"{MANIFEST}.new" if replace else folder / MANIFEST
    try:
        with draft.open("w" if replace else "x", encoding="utf-8") as file:
            file.write(text)
            if replace:  # or a power cut could leave an empty file in place of the old one
                file.flush()
                os.fsync(file.fileno())
        if replace:
            draft.replace(folder / MANIFEST)
    except OSError as error:
        if replace:
            with suppress(OSError):
                draft.unlink()
            raise OutputError(f"Cannot add the totals to {folder / MANIFEST}: {error.strerror}.") from error
        raise unwritable(folder, error) from error


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        with path.open(encoding="utf-8-sig") as file:
            manifest = json.loads(file.read(MAX_MANIFEST_BYTES))
    except OSError as error:
        raise InputError(f"{folder} is not a run folder: cannot read {MANIFEST} ({error.strerror}).") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if version != FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, but this lastream reads version {FORMAT_VERSION}.")
    return manifest


def _new_folder(name: str) -> Path:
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
