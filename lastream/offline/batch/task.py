"""Runs one recording of a batch, in a worker process on a core of its own, and gives its outcome."""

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
from lastream.offline.batch.workers import exiting_if_stalled
from lastream.offline.replay.recording import RecordedSource, as_replay_of, checks_difference, is_run
from lastream.outputs.own_checks import CHECK_EVENT
from lastream.outputs.run_folder import read_run
from lastream.sources import Source, open_source
from lastream.station.run import Run, RunOptions
from lastream.station.station import Station, Summary
from lastream.values.errors import InputError, LastreamError, OutputError, SourceError

PROGRESS_S = 0.5  # how often a worker writes its progress
STALL_TIMEOUTS = 3  # a recording is given up after this many times source.open_timeout_s without a frame
WARNING_EVENTS = ("gaps", CHECK_EVENT)  # these go into the outcome's message, but leave its status "done"


class Status(StrEnum):
    DONE = "done"
    DAMAGED = "damaged"  # it has results, but only for what could be read
    FAILED = "failed"
    LEFT = "left"  # the batch was stopped before this recording was finished


class Outcome(BaseModel):
    """What became of one recording: its row in summary.csv."""

    model_config = ConfigDict(frozen=True)

    status: Status
    message: str = ""
    folder: str = ""  # the name of its run folder; empty if there are no results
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
    """One recording to run. It is pickled and sent to a worker."""

    recording: Recording
    staging: Path  # the batch removes it when it ends, which stops the workers wherever they are
    number: int

    @property
    def progress_file(self) -> Path:
        return self.staging / f"{self.number}.progress"

    @property
    def stall_timeout_s(self) -> float:
        return STALL_TIMEOUTS * self.recording.settings.config.source.open_timeout_s

    def share_done(self) -> float:
        try:
            return float(self.progress_file.read_text())
        except (OSError, ValueError):  # not begun, or in mid-write
            return 0.0


def count_pixels(task: Task) -> int:
    """Estimate the work as the pixels in all frames. File size is a poor guide, as codecs differ a hundredfold."""
    try:
        with exiting_if_stalled(task.stall_timeout_s), _open(task.recording) as source:
            frame = source.read()
    except LastreamError:  # `run_task` will say why
        return 0
    if frame is None or not source.frame_count:
        return task.recording.size_bytes
    return source.frame_count * frame.image.shape[0] * frame.image.shape[1]


def run_task(task: Task) -> Outcome:
    """Run a recording into a new folder under `staging`, since the worker of an earlier attempt may still write."""
    try:
        with exiting_if_stalled(task.stall_timeout_s):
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
    first = os.getppid() % len(cores)  # batches that cannot see each other's locks should not all start at core 0
    with ExitStack() as undo:
        if sys.platform == "linux":
            for core in cores[first:] + cores[:first]:
                with suppress(OSError):  # another worker has this core
                    undo.enter_context(FileLock(locks / f"{socket.gethostname()}-{core}.lock", blocking=False))
                    os.sched_setaffinity(0, {core})
                    undo.callback(os.sched_setaffinity, 0, cores)
                    break
        yield


def _check_paths(task: Task) -> None:
    """Raise InputError unless this worker sees the same recording and folder of results as the batch."""
    worker = f"The worker on {socket.gethostname()}"
    path = task.recording.path
    if not task.staging.is_dir():
        raise InputError(f"{worker} cannot see {task.staging}. Workers need the folder of results at the same path.")
    try:
        size_bytes = fingerprint(path).size_bytes
    except LastreamError as error:
        raise InputError(f"{worker} cannot see the recording, which it needs at the same path. {error}") from None
    if size_bytes != task.recording.size_bytes:
        raise InputError(f"{worker} finds another size for {path}: it is still being written, or is another file.")


def _open(recording: Recording) -> Source:
    if not is_run(recording.path):
        return open_source(str(recording.path), recording.settings.config.source)
    past, _ = read_run(recording.path)
    return RecordedSource(recording.path, past, paced=False)


def _job(recording: Recording, checks: list[FunctionCheck]) -> Job:
    """Build the job. A recorded run's job keeps its name and number, which tell a reload from a changeover."""
    if not is_run(recording.path):
        return Job(recording.settings.config, checks)
    past, _ = read_run(recording.path)
    return Job(Version(recording.settings.config, past.job_name), checks, number=past.job)


def _options(recording: Recording, checks: list[FunctionCheck], folder: Path) -> RunOptions:
    options = RunOptions("batch", folder)
    if not is_run(recording.path):
        return options
    return as_replay_of(recording.path, recording.settings.config, options, checks)


def _run(task: Task, checks: list[FunctionCheck], folder: Path) -> Outcome:
    with exiting_if_stalled(task.stall_timeout_s) as note_progress, _open(task.recording) as source:
        note_progress()
        run = Run(source, _job(task.recording, checks), _options(task.recording, checks, folder))
        run.station.start()
        try:
            warnings = _follow_progress(run.station, task, source.frame_count, note_progress)
        finally:
            totals = run.station.finish()
    warnings += _take_warnings(run.station)  # the outputs end last, and may have added some
    if isinstance(source, RecordedSource):
        if source.frame_count is None:
            warnings.append("The run was killed or is still going, so its recording may end early.")
        elif totals.frames < source.frame_count:
            gaps = f"The recording has only {totals.frames:,} of the run's {source.frame_count:,} frames."
            run.station.error = run.station.error or SourceError(gaps)
        past, _ = read_run(task.recording.path)
        if difference := checks_difference(past, checks):
            warnings.append(difference)
    run.save_totals(totals)
    return _outcome(folder, totals, run.station.error, warnings)


def _follow_progress(
    station: Station, task: Task, frame_count: int | None, note_progress: Callable[[], None]
) -> list[str]:
    """Write the progress file until the run ends, and return its warnings. Raises OSError if `staging` is removed."""
    warnings: list[str] = []
    has_ended = False
    frames_done = 0
    while not has_ended:
        has_ended = station.done.wait(PROGRESS_S)
        if has_ended or station.latency.count > frames_done:
            frames_done = station.latency.count
            note_progress()
        warnings += _take_warnings(station)
        share_done = min(frames_done / frame_count, 1) if frame_count else 0
        task.progress_file.write_text(str(share_done))
    return warnings


def _take_warnings(station: Station) -> list[str]:
    return [event.message for event in station.take_events() if event.kind in WARNING_EVENTS]


def _outcome(folder: Path, totals: Summary, error: Exception | None, warnings: list[str]) -> Outcome:
    """Sum up a finished run. A source's error makes it "damaged", and any other error is raised."""
    failed = [output.name for output in totals.outputs if output.failed]
    if failed:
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
