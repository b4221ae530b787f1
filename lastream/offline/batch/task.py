"""One recording, as a worker process runs it on a core of its own, and its outcome."""

import os
import secrets
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import platformdirs
from filelock import FileLock
from pydantic import BaseModel, ConfigDict

from lastream.config.job import Job
from lastream.config.version import Version
from lastream.inspection.own_check import FunctionCheck
from lastream.kernels.loading import load_kernels
from lastream.offline.batch.recordings import Recording, fingerprint
from lastream.offline.batch.workers import giving_up_if_stalled
from lastream.offline.replay.recording import RecordedSource, as_replay_of, checks_difference, is_run
from lastream.outputs.own_checks import CHECK_EVENT
from lastream.outputs.run_folder import read_run
from lastream.sources import Source, open_source
from lastream.station.run import Run, RunOptions
from lastream.station.station import Station, Summary
from lastream.values.errors import InputError, LastreamError, OutputError, SourceError

PROGRESS_S = 0.5
STALL_TIMEOUTS = 3  # of source.open_timeout_s, after which a recording that gives no frame is given up
WARNING_EVENTS = ("gaps", CHECK_EVENT)  # the recording is still done, but they go into its message


class Status(StrEnum):
    DONE = "done"
    DAMAGED = "damaged"  # it has results, but only for what could be read
    FAILED = "failed"
    LEFT = "left"  # the batch ended before it did


class Outcome(BaseModel):
    model_config = ConfigDict(frozen=True)

    status: Status
    message: str = ""
    folder: str = ""  # its name; empty if there are no results
    frames: int | None = None
    counted: int | None = None
    uncrossed: int | None = None
    verdicts: dict[str, int] = {}
    classes: dict[str, int] = {}
    seconds: float | None = None


def failure(message: str) -> Outcome:
    return Outcome(status=Status.FAILED, message=message)


@dataclass(frozen=True, slots=True)
class Task:
    recording: Recording
    staging: Path  # the batch removes it when it ends, which stops the workers wherever they are
    number: int

    @property
    def progress_file(self) -> Path:
        return self.staging / f"{self.number}.progress"

    @property
    def patience_s(self) -> float:
        return STALL_TIMEOUTS * self.recording.settings.config.source.open_timeout_s

    def share_done(self) -> float:
        try:
            return float(self.progress_file.read_text())
        except (OSError, ValueError):  # not begun, or in mid-write
            return 0.0


def count_pixels(task: Task) -> int:
    """The pixels of all its frames, as a measure of the work. File sizes differ a hundredfold between codecs."""
    try:
        with giving_up_if_stalled(task.patience_s), _open(task.recording) as source:
            frame = source.read()
    except LastreamError:  # `run_task` will say why
        return 0
    if frame is None or not source.frame_count:
        return task.recording.size
    return source.frame_count * frame.image.shape[0] * frame.image.shape[1]


def run_task(task: Task) -> Outcome:
    """Each attempt has a new folder, as a worker that was given up may still be writing."""
    try:
        with giving_up_if_stalled(task.patience_s):
            _check_paths(task)
        load_kernels(task.recording.settings.kernels, lambda _: None)
        checks = task.recording.settings.checks.load()
        folder = task.staging / secrets.token_hex(8)
        folder.mkdir()
        with one_core():
            return _run(task, checks, folder)
    except LastreamError as error:
        return failure(str(error))
    except OSError as error:
        return failure(f"Cannot use {error.filename or task.staging}: {error.strerror}.")


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


@contextmanager
def one_core() -> Iterator[None]:
    """Keep this thread, and those it starts, to a core that no other worker of any batch has, if one is free.

    Its decoding, processing and writing threads then leave the other workers' cores alone.
    """
    cores = usable_cores()
    locks = platformdirs.user_cache_path("lastream") / "cores"
    first = os.getppid() % len(cores)  # batches that cannot see each other's locks should not all begin at core 0
    with ExitStack() as undo:
        if sys.platform == "linux":
            for core in cores[first:] + cores[:first]:
                with suppress(OSError):  # taken
                    undo.enter_context(FileLock(locks / f"{socket.gethostname()}-{core}.lock", blocking=False))
                    os.sched_setaffinity(0, {core})
                    undo.callback(os.sched_setaffinity, 0, cores)
                    break
        yield


def _check_paths(task: Task) -> None:
    worker, path = f"The worker on {socket.gethostname()}", task.recording.path
    if not task.staging.is_dir():
        raise InputError(f"{worker} cannot see {task.staging}. Workers need the folder of results at the same path.")
    try:
        _, size = fingerprint(path)
    except LastreamError as error:
        raise InputError(f"{worker} cannot see the recording, which it needs at the same path. {error}") from None
    if size != task.recording.size:
        raise InputError(f"{worker} finds another size for {path}: it is still being written, or is another file.")


def _open(recording: Recording) -> Source:
    if not is_run(recording.path):
        return open_source(str(recording.path), recording.settings.config.source)
    past, _ = read_run(recording.path)
    return RecordedSource(recording.path, past, paced=False)


def _job(recording: Recording, checks: list[FunctionCheck]) -> Job:
    """That of a run keeps its name and number, by which a reload is told from another job."""
    if not is_run(recording.path):
        return Job(recording.settings.config, checks)
    past, _ = read_run(recording.path)
    return Job(Version(recording.settings.config, past.job_name), checks, number=past.job)


def _options(recording: Recording, checks: list[FunctionCheck], folder: Path) -> RunOptions:
    options, path = RunOptions("batch", folder), recording.path
    return as_replay_of(path, recording.settings.config, options, checks) if is_run(path) else options


def _run(task: Task, checks: list[FunctionCheck], folder: Path) -> Outcome:
    with giving_up_if_stalled(task.patience_s) as moved, _open(task.recording) as source:
        moved()
        run = Run(source, _job(task.recording, checks), _options(task.recording, checks, folder))
        run.station.start()
        try:
            warnings = _attend(run.station, task, source.frame_count, moved)
        finally:
            totals = run.station.finish()
    warnings += _warnings(run.station)  # of the outputs, which end last
    if isinstance(source, RecordedSource):
        if source.frame_count is None:
            warnings.append("The run was killed or is still going, so its recording may end early.")
        elif totals.frames < source.frame_count:
            gaps = f"The recording has only {totals.frames:,} of the run's {source.frame_count:,} frames."
            run.station.error = run.station.error or SourceError(gaps)
        if difference := checks_difference(read_run(task.recording.path)[0], checks):
            warnings.append(difference)
    run.save_totals(totals)
    return _outcome(folder, totals, run.station.error, warnings)


def _attend(station: Station, task: Task, frame_count: int | None, moved: Callable[[], None]) -> list[str]:
    """Write the progress until the run ends, and give its warnings. Raises OSError if the staging folder goes."""
    warnings: list[str] = []
    ended, frames = False, 0
    while not ended:
        ended = station.done.wait(PROGRESS_S)
        if ended or station.latency.count > frames:
            frames = station.latency.count
            moved()
        warnings += _warnings(station)
        task.progress_file.write_text(str(min(station.latency.count / frame_count, 1) if frame_count else 0))
    return warnings


def _warnings(station: Station) -> list[str]:
    return [event.message for event in station.take_events() if event.kind in WARNING_EVENTS]


def _outcome(folder: Path, totals: Summary, error: Exception | None, warnings: list[str]) -> Outcome:
    if failed := [output.name for output in totals.outputs if output.failed]:
        raise OutputError(f"Not everything could be saved: {', '.join(failed)}. Is the disk full?")
    if error and not isinstance(error, SourceError):
        raise error
    return Outcome(
        status=Status.DAMAGED if error else Status.DONE,
        message=" ".join([str(error), *warnings] if error else warnings),
        folder=folder.name,
        frames=totals.frames,
        counted=totals.counted,
        uncrossed=totals.uncrossed,
        verdicts=dict(totals.verdicts),
        classes=dict(totals.classes),
        seconds=totals.duration_s,
    )
