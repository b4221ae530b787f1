"""Changing the job of a running station, on a thread of its own."""

from concurrent.futures import ThreadPoolExecutor
from threading import Lock

import numpy as np

from lastream.config.folder import JobFolder, NeedsRestartError, NoSuchJobError
from lastream.config.job import Job
from lastream.outputs.controls import Controls, JobState, JobStatus, Refusal
from lastream.outputs.output import Event
from lastream.pipeline import Pipeline
from lastream.sources import Source
from lastream.station.station import Station
from lastream.values.errors import LastreamError, SourceError


class _MisfitError(LastreamError):
    pass


_REFUSALS: dict[type, Refusal] = {
    NoSuchJobError: Refusal.NO_SUCH_JOB,
    NeedsRestartError: Refusal.NEEDS_RESTART,
    _MisfitError: Refusal.DOES_NOT_FIT,
    SourceError: Refusal.CAMERA,
}


class Changeover:
    """A job is read and tried on the last picture while the old one goes on, so a refusal costs nothing."""

    def __init__(self, station: Station, source: Source, jobs: JobFolder, job: Job, controls: Controls) -> None:
        self._station, self._source, self._jobs, self._job, self._controls = station, source, jobs, job, controls
        self._pool = ThreadPoolExecutor(1, "changeover")
        self._lock = Lock()
        self._wanted: int | None = None  # the latest choice, until work on it begins
        controls.job, controls.jobs, controls.select = JobStatus(job.number, job.name), jobs.names(), self.select

    def select(self, number: int) -> None:
        with self._lock:
            self._controls.job = JobStatus(self._job.number, self._job.name, number, JobState.CHANGING)
            if self._job.is_triggered:  # a trigger from now on is meant for the new job
                self._station.hold(True)
            self._wanted = number
            self._pool.submit(self._work)

    def _work(self) -> None:
        with self._lock:
            number, self._wanted = self._wanted, None
        if number is None:
            return
        answer = JobState.TAKEN, Refusal.NONE, ""
        try:
            self._change(number)
        except Exception as error:  # even a defect must be answered, and must not leave the station held
            cause = str(error) if isinstance(error, LastreamError) else repr(error)
            answer = JobState.REFUSED, _REFUSALS.get(type(error), Refusal.INVALID), cause
            self._station.tell(Event("job refused", f"Job {number} is refused, and {self._job.number} stays. {cause}"))
        with self._lock:
            if self._wanted is None:
                self._station.hold(False)
                self._controls.job = JobStatus(self._job.number, self._job.name, number, *answer)

    def _change(self, number: int) -> None:
        self._controls.jobs = self._jobs.names()
        job = self._jobs.load(number)
        if (job.number, job.config) == (self._job.number, self._job.config):
            return
        self._try(job)
        self._station.hold(True)
        self._station.change_job(job)
        self._job = job
        if self._source.live:
            self._jobs.remember(number)

    def _try(self, job: Job) -> None:
        """A region, a calibration or a model that does not fit the pictures would end the run."""
        latest, size = self._station.latest, [int(self._source.read_back.get(k, 0)) for k in ("height_px", "width_px")]
        if latest or all(size):
            try:
                Pipeline(job).step(latest.result.frame if latest else np.zeros(size, np.uint8))
            except LastreamError as error:
                raise _MisfitError(str(error)) from None
