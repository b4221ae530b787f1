"""`lastream.run`, which runs a whole station from Python, and the main thread's loop during a run."""

import logging
import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from lastream.config.folder import JobFolder
from lastream.config.job import Job, JobSpec
from lastream.inspection.check import CheckFunction
from lastream.kernels.loading import kernel_groups, load_kernels
from lastream.outputs.output import Event, Output, PartCallback
from lastream.outputs.run_folder import check_unused, parent_of
from lastream.sources import Source, open_source
from lastream.station.admission import admit
from lastream.station.run import Run, RunOptions
from lastream.station.station import Station, Summary
from lastream.station.systemd import SystemdNotifier
from lastream.system.scheduling import low_latency
from lastream.values.errors import InputError
from lastream.values.lot import lot_name
from lastream.values.part import Part

POLL_S = 0.1
_log = logging.getLogger("lastream")


def run(
    source: str | int | os.PathLike[str] | Source,
    job: JobSpec = None,
    *,
    jobs: str | os.PathLike[str] | None = None,
    checks: Iterable[CheckFunction] = (),
    on_part: Callable[[Part], object] | None = None,
    on_event: Callable[[Event], object] | None = None,
    outputs: Iterable[Output[Any]] = (),
    out: str | os.PathLike[str] | None = None,
    record: bool = False,
    realtime: bool = False,
    max_frames: int | None = None,
    stop: threading.Event | None = None,
    lot: str | None = None,
) -> Summary:
    """Run a station until its source ends, as `lastream run --no-display` does, with the same run folder.

    Args:
        source: As for `open_source`, or an open source. It is closed afterwards.
        job, checks: As for `Pipeline`. The job's PLC, MQTT and web outputs are served too.
        jobs: A folder of numbered jobs, as for `--jobs`. `job` is then the path of the station's own file, or None.
        on_part: Gets each part in order, on a thread of its own, so it delays no verdict.
        on_event: Gets each fault and recovery, on the calling thread. By default they go to the log "lastream".
        outputs: More outputs, each on a thread of its own.
        out, record, realtime, max_frames, lot: As the command's options.
        stop: Any thread may set this to end the run. Ctrl-C also ends it cleanly, and is then raised.

    Raises:
        LastreamError: The run could not start or go on, or an output failed. What was recorded is kept.

    >>> import lastream, tempfile
    >>> parts = []
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     summary = lastream.run("sim:paced=false,frames=90", on_part=parts.append, out=folder)
    >>> summary.frames, summary.counted == sum(part.crossed for part in parts) > 0
    (90, True)
    """
    _check_arguments(job, jobs, on_part, max_frames)
    job_file = Path(job) if isinstance(job, str | os.PathLike) else None
    run_folder = Path(out) if out else None
    check_unused(run_folder)
    job_folder = JobFolder(Path(jobs), job_file, checks, parent_of(run_folder)) if jobs else None
    if job_folder:
        job = job_folder.start()
        job_file = job_folder.file_of(job.number)
    else:
        job = Job.of(job, checks)
    if job_file:
        admit(job, job_file, _log.warning)
    if lot:
        lot = lot_name(lot)
    options = RunOptions("run", run_folder, record, realtime, max_frames, jobs=job_folder, lot=lot)
    load_kernels(kernel_groups(job.config.detector.method, job.gauges or bool(job_folder)), _log.info)
    if not isinstance(source, Source):
        source = open_source(source, job.config.source, job.config.simulator)
    more_outputs = list(outputs)
    if on_part:
        more_outputs.append(PartCallback(on_part))
    started = Run(source, job, options, more_outputs)
    station = started.station
    report_event = on_event or _log_event

    def attend() -> bool:
        for event in station.take_events():
            report_event(event)
        return station.done.wait(POLL_S) or bool(stop and stop.is_set())

    summary = run_until_done(station, attend, started.save_totals)
    attend()  # reports the events that came while the outputs closed
    started.raise_failure(summary)
    return replace(summary, folder=started.folder)


def run_until_done(station: Station, attend: Callable[[], bool], on_end: Callable[[Summary], None]) -> Summary:
    """Start the station, and call `attend` on this thread until it returns True. Return the run's summary.

    `attend` must block briefly in each call. Even if it raises, the station is finished and `on_end` is called.
    """
    systemd = SystemdNotifier(station.health)
    with low_latency():
        station.start()
        try:
            systemd.notify("READY=1")
            while not attend():
                systemd.ping()
        finally:
            systemd.notify("STOPPING=1")
            summary = station.finish()
            on_end(summary)
    return summary


def _check_arguments(job: object, jobs: object, on_part: object, max_frames: object) -> None:
    if not (max_frames is None or (isinstance(max_frames, int) and max_frames > 0)):
        raise InputError(f"max_frames must be None or a whole number, 1 or more, not {max_frames!r}.")
    if not (on_part is None or callable(on_part)):
        raise InputError(f"on_part must be a function, not {on_part!r}.")
    if jobs and not isinstance(job, str | os.PathLike | None):
        raise InputError("With jobs, job must be the path of the station's own file, or None.")


def _log_event(event: Event) -> None:
    _log.log(logging.INFO if event.is_good_news else logging.WARNING, "%s", event.message)
