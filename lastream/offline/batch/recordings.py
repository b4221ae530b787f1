"""From what the user typed to recordings, each with its settings and a fingerprint of all that decides its results."""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lastream import __version__
from lastream.config import Config, load_config
from lastream.config.job import Job
from lastream.config.links import PlantSettings
from lastream.config.sections import StorageSettings
from lastream.inspection.check_loading import NamedChecks
from lastream.kernels.loading import kernel_groups
from lastream.offline.replay.recording import is_run
from lastream.outputs import run_folder
from lastream.outputs.run_folder import read_run
from lastream.outputs.run_jobs import LOTS_FILE, RECIPES_FILE
from lastream.outputs.segments import segments
from lastream.sources.opening import DEVICE_SCHEMES
from lastream.sources.picture_files import list_images, split_folder
from lastream.sources.source import is_address, safe_name
from lastream.values.errors import InputError, LastreamError

# The survey has named the files that are not read. With no handler, each worker would print that again.
logging.getLogger(list_images.__module__).addHandler(logging.NullHandler())


@dataclass(frozen=True, slots=True)
class BatchSettings:
    config: Config
    digest: str
    kernels: tuple[str, ...]
    checks: NamedChecks


@dataclass(frozen=True, slots=True)
class Recording:
    given: str
    path: Path  # absolute
    identity: str  # the same by whichever link or spelling it is reached
    settings: BatchSettings
    state: str  # of its files, when the batch began
    size: int


def distinct(inputs: Sequence[str]) -> list[str]:
    """Each input once, as it was first given. Raises InputError if one is a live source."""
    first: dict[str, str] = {}
    for given in inputs:
        if _is_live(given):
            raise InputError(f"A batch takes only recordings, and {safe_name(given)} is none. Use `lastream run`.")
        first.setdefault(given and os.path.realpath(given), given)
    return list(first.values())


def survey(
    inputs: Sequence[str], config_file: Path | None, checks: NamedChecks
) -> tuple[list[Recording], dict[str, str]]:
    """The recordings, and why each of the other inputs is none. Raises ConfigError."""
    config = load_config(config_file)
    plain = cache(lambda: _settings(config, checks))
    if not all(is_run(Path(given)) for given in inputs):  # a run brings what the file may lack, such as a calibration
        plain()
    recordings, refused = [], {}
    for given in inputs:
        try:
            recordings.append(_recording(given, config_file, checks, plain))
        except LastreamError as error:
            refused[given] = str(error)
    return recordings, refused


def fingerprint(path: Path) -> tuple[str, int]:
    """A digest that changes with any of the recording's files, and their size. Raises LastreamError.

    The time of the last change of status catches a copy that keeps its size and date, without reading the archive.
    """
    try:
        stats = [(str(file.relative_to(path)), file.stat()) for file in _files(path)]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    marks = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
    return _digest(ascii(marks)), sum(stat.st_size for _, stat in stats)


def _files(path: Path) -> list[Path]:
    if is_run(path):
        return [path / run_folder.MANIFEST, *path.glob(RECIPES_FILE), *path.glob(LOTS_FILE), *segments(path)]
    if not path.is_dir():
        return [path]
    pictures, _ = split_folder(path)
    return [file for file in pictures if file.exists()]  # a dead link among the frames is the source's to report


def _recording(
    given: str, config_file: Path | None, checks: NamedChecks, plain: Callable[[], BatchSettings]
) -> Recording:
    if not given:
        raise InputError("The name is empty.")
    path = Path(given).absolute()
    state, size = fingerprint(path)
    if path.is_dir() and not is_run(path):
        list_images(path)  # names the other files here, as a worker may be on another computer
    settings = _settings(load_config(config_file, read_run(path)[1]), checks) if is_run(path) else plain()
    return Recording(given, path, os.path.realpath(path), settings, state, size)


def _settings(config: Config, checks: NamedChecks) -> BatchSettings:
    """A batch sends no old parts to the PLC or the broker, and deletes nothing to meet a quota."""
    job = Job(config.model_copy(update={"outputs": PlantSettings(), "storage": StorageSettings()}), checks.load())
    job.require_grades()
    digest = _digest(__version__ + job.config.model_dump_json() + (job.id if job.own_checks else ""))
    return BatchSettings(job.config, digest, tuple(kernel_groups(config.detector.method, job.gauges)), checks)


def _is_live(given: str) -> bool:
    """Unlike in `run`, a folder named 1 is a folder: the shell's * may have put it there."""
    if os.path.isfile(given) or os.path.isdir(given):  # noqa: PTH112, PTH113 - as in is_run
        return False
    scheme = given.partition(":")[0].strip().lower() if ":" in given else None
    is_camera = (given.isdecimal() and len(given) <= 3) or os.path.realpath(given).startswith(
        ("/dev/video", "/dev/v4l")
    )
    return is_camera or scheme in (*DEVICE_SCHEMES, "sim") or is_address(given)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
