"""Turns the user's inputs into recordings, each with its settings and digests of all that decides its results."""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lastream import __version__
from lastream.config import Config, load_config
from lastream.config.job import Job
from lastream.config.links import OutputsSettings
from lastream.config.sections import StorageSettings
from lastream.inspection.check_loading import NamedChecks
from lastream.kernels.loading import kernel_groups
from lastream.offline.replay.recording import is_run
from lastream.outputs import run_folder
from lastream.outputs.run_folder import read_run
from lastream.outputs.run_jobs import LOTS_FILE, RECIPES_FILE
from lastream.outputs.segments import segments
from lastream.sources.opening import names_a_live_source
from lastream.sources.picture_files import list_images, split_folder
from lastream.sources.source import safe_name
from lastream.values.errors import InputError, LastreamError

# `find_recordings` has warned of the files that are not read. Without a handler, each worker would print that again.
logging.getLogger(list_images.__module__).addHandler(logging.NullHandler())


@dataclass(frozen=True, slots=True)
class BatchSettings:
    """All that a worker needs to judge a recording."""

    config: Config
    digest: str  # it changes with the job, the checks and lastream's version
    kernels: tuple[str, ...]  # the groups of kernels to load
    checks: NamedChecks


@dataclass(frozen=True, slots=True)
class Recording:
    """A video, a folder of frames or a recorded run, as it was when the batch began."""

    given: str  # as the user typed it
    path: Path  # absolute
    real_path: str  # the same by whichever link or spelling it is reached
    settings: BatchSettings
    files_digest: str
    size_bytes: int


class Fingerprint(NamedTuple):
    digest: str  # it changes with any of a recording's files
    size_bytes: int  # of all those files


def distinct_inputs(inputs: Sequence[str]) -> list[str]:
    """Return each input once, as it was first given. Raises InputError if one is a live source."""
    by_real_path: dict[str, str] = {}
    for given in inputs:
        if _is_live(given):
            raise InputError(f"A batch takes only recordings, and {safe_name(given)} is not one. Use `lastream run`.")
        real_path = os.path.realpath(given) if given else ""  # an empty name is not the current folder
        by_real_path.setdefault(real_path, given)
    return list(by_real_path.values())


def find_recordings(
    inputs: Sequence[str], config_file: Path | None, checks: NamedChecks
) -> tuple[list[Recording], dict[str, str]]:
    """Return the usable recordings, and for each other input why it is refused. Raises ConfigError."""
    config = load_config(config_file)
    shared_settings = cache(lambda: _settings(config, checks))
    # An incomplete job stops the batch here, unless every input is a run, whose own job may supply what is missing.
    if not all(is_run(Path(given)) for given in inputs):
        shared_settings()
    recordings = []
    refused = {}
    for given in inputs:
        try:
            recordings.append(_recording(given, config_file, checks, shared_settings))
        except LastreamError as error:
            refused[given] = str(error)
    return recordings, refused


def fingerprint(path: Path) -> Fingerprint:
    """Fingerprint a recording by its files' names, sizes and times, without reading them. Raises LastreamError.

    The ctime is included to catch a file that was replaced by another with the same size and modification time.
    """
    try:
        stats = [(str(file.relative_to(path)), file.stat()) for file in _files(path)]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    marks = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
    return Fingerprint(_digest(ascii(marks)), sum(stat.st_size for _, stat in stats))


def _files(path: Path) -> list[Path]:
    if is_run(path):
        return [path / run_folder.MANIFEST, *path.glob(RECIPES_FILE), *path.glob(LOTS_FILE), *segments(path)]
    if not path.is_dir():
        return [path]
    pictures, _ = split_folder(path)
    return [file for file in pictures if file.exists()]  # the source reports a dead link when it gets there


def _recording(
    given: str, config_file: Path | None, checks: NamedChecks, shared_settings: Callable[[], BatchSettings]
) -> Recording:
    if not given:
        raise InputError("The name is empty.")
    path = Path(given).absolute()
    files_digest, size_bytes = fingerprint(path)
    if is_run(path):
        _, recorded_config = read_run(path)
        settings = _settings(load_config(config_file, recorded_config), checks)
    else:
        if path.is_dir():
            list_images(path)  # warns of the folder's other files here, as a worker may be on another computer
        settings = shared_settings()
    return Recording(given, path, os.path.realpath(path), settings, files_digest, size_bytes)


def _settings(config: Config, checks: NamedChecks) -> BatchSettings:
    """Prepare a job for a batch, which sends no old parts to the plant and deletes nothing to meet a quota."""
    offline_config = config.model_copy(update={"outputs": OutputsSettings(), "storage": StorageSettings()})
    job = Job(offline_config, checks.load())
    job.require_grades()
    checks_id = job.id if job.own_checks else ""
    digest = _digest(__version__ + job.config.model_dump_json() + checks_id)
    return BatchSettings(job.config, digest, tuple(kernel_groups(config.detector.method, job.gauges)), checks)


def _is_live(given: str) -> bool:
    # Unlike in `run`, an existing folder named 1 is not a camera: the shell's * may have put it among the inputs.
    exists = os.path.isfile(given) or os.path.isdir(given)  # noqa: PTH112, PTH113 - these never raise
    return not exists and names_a_live_source(given)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
