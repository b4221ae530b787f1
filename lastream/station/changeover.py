"""Changing the job of a running station, or reloading it. The work is done on a separate thread."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Lock

import numpy as np

from lastream.config.folder import JobFolder, NeedsRestartError, NoSuchJobError
from lastream.config.job import Job
from lastream.config.loading import load_version
from lastream.outputs.controls import Controls, JobState, JobStatus, Refusal, ReloadAnswer
from lastream.outputs.output import Event
from lastream.pipeline import Pipeline
from lastream.sources import Source
from lastream.station.admission import NewEscapeError, admit
from lastream.station.station import Station
from lastream.values.errors import ConfigError, LastreamError, OutputError, SourceError


class _DoesNotFitError(LastreamError):
    """A job's region, calibration or model does not fit the camera's pictures."""


_REFUSALS: dict[type, Refusal] = {
    NoSuchJobError: Refusal.NO_SUCH_JOB,
    NeedsRestartError: Refusal.NEEDS_RESTART,
    _DoesNotFitError: Refusal.DOES_NOT_FIT,
    SourceError: Refusal.CAMERA,
    NewEscapeError: Refusal.NEW_ESCAPE,
}


class Changeover:
    """Answers the requests to select or reload a job.

    The new job is read and tried while the old one keeps judging, so a refusal does not interrupt the line.
    """

    def __init__(
        self,
        station: Station,
        source: Source,
        job: Job,
        controls: Controls,
        jobs: JobFolder | None,
        job_file: Path | None,
    ) -> None:
        """A run has either a folder of `jobs`, or a single `job_file`, or neither."""
        self._station = station
        self._source = source
        self._job = job
        self._controls = controls
        self._jobs = jobs
        self._job_file = job_file
        self._columns = job.columns
        self._pool = ThreadPoolExecutor(1, "changeover")
        self._lock = Lock()
        self._wanted: int | None = None  # the latest selected job number, until work on it begins
        controls.reload = self.reload
        controls.job_file = jobs.file_of(job.number) if jobs else job_file
        if jobs:
            controls.job = JobStatus(job.number, job.name)
            controls.jobs = jobs.names()
            controls.select = self.select
            for kind, message in jobs.warnings:
                station.tell(Event(kind, message))
            self._remember_job()

    def select(self, number: int) -> None:
        """Ask for the job with this number, without waiting. The answer appears in `controls.job`."""
        stops_triggers = self._job.is_triggered and self._has_job(number)
        with self._lock:
            self._controls.job = JobStatus(self._job.number, self._job.name, number, JobState.CHANGING)
            if stops_triggers:  # a trigger from now on is meant for the new job, so the old one must not judge it
                self._station.hold(True)
            self._wanted = number
            self._pool.submit(self._answer_selection)

    def reload(self) -> Future[ReloadAnswer]:
        """Read the active job again or, during a changeover, the one that was selected."""
        if not self._jobs:
            return self._pool.submit(self._answer_reload)
        status = self._controls.job
        self.select(status.asked if status.state is JobState.CHANGING else status.number)
        return self._pool.submit(lambda: ReloadAnswer(self._job.id, self._controls.job.cause))

    def _has_job(self, number: int) -> bool:
        """Whether the job exists. The folder is listed again only for an unknown number, whose file may be new."""
        assert self._jobs
        try:
            return number in self._controls.jobs or number in self._jobs.names()
        except ConfigError:  # `_change_to` will get the same error, and report it
            return False

    def _answer_selection(self) -> None:
        with self._lock:
            number = self._wanted
            self._wanted = None
        if number is None:
            return
        state = JobState.TAKEN
        refusal = Refusal.NONE
        cause = ""
        try:
            self._change_to(number)
        except Exception as error:  # even a bug must be answered, and must not leave the station held
            state = JobState.REFUSED
            refusal = _REFUSALS.get(type(error), Refusal.INVALID)
            cause = _cause(error)
            stays = f"Job {number} is refused, and {self._job.number} stays, as {self._job.id}."
            self._station.tell(Event("job refused", f"{stays} {cause}"))
        with self._lock:
            if self._wanted is None:  # otherwise a newer selection is waiting, and gives the answer
                self._station.hold(False)
                self._controls.job = JobStatus(self._job.number, self._job.name, number, state, refusal, cause)

    def _answer_reload(self) -> ReloadAnswer:
        refusal = ""
        try:
            self._reload()
        except Exception as error:
            refusal = _cause(error)
            self._station.tell(Event("recipe refused", f"The recipe stays as it was. {refusal}"))
        finally:
            self._station.hold(False)
        return ReloadAnswer(self._job.id, refusal)

    def _change_to(self, number: int) -> None:
        assert self._jobs
        self._controls.jobs = self._jobs.names()
        job = self._jobs.load(number)
        if (job.number, job.config) != (self._job.number, self._job.config):
            self._activate(job, self._jobs.file_of(number))
            self._remember_job()

    def _reload(self) -> None:
        if self._job_file is None:
            raise ConfigError("The run was started without --config.")
        job = Job(load_version(self._job_file), self._job.own_checks)
        if why_not := self._job.why_not_reloadable_as(job):
            raise ConfigError(why_not)
        if added := [column for column in job.columns if column not in self._columns]:
            raise ConfigError(f"The new job adds the column {added[0]} to parts.csv. Restart for that.")
        self._activate(job, self._job_file)

    def _activate(self, job: Job, path: Path) -> None:
        self._require_fit_to_camera(job)
        is_same_job = job.number == self._job.number
        admit(job, path, self._warn_of_history, running=self._job.version if is_same_job else None)
        if self._is_recipe_change_enough(job):
            self._station.change_recipe(job)
        else:
            self._station.hold(True)
            self._station.change_job(job)
        self._job = job
        self._controls.job_file = path

    def _is_recipe_change_enough(self, job: Job) -> bool:
        """Whether the job can take over without a full changeover, which would end the parts in view.

        A stream learns its own part and scene models. A triggered job does not, so new ones need the changeover.
        """
        old = self._job.config
        new = job.config
        if job.is_triggered and (old.part_model, old.scene) != (new.part_model, new.scene):
            return False
        return job.number == self._job.number and not self._job.why_not_reloadable_as(job)

    def _require_fit_to_camera(self, job: Job) -> None:
        """Try the job on a picture first, as a region, calibration or model that does not fit would end the run."""
        latest = self._station.latest
        size = [int(self._source.read_back.get(key, 0)) for key in ("height_px", "width_px")]
        try:
            if not job.is_triggered:
                job.require_streams()
            if latest:
                job.require_camera(latest.result.frame.image)
                Pipeline(job).step(latest.result.frame)
            elif all(size):  # a camera that has not been triggered yet
                blank = np.zeros(size, np.uint8)
                if str(self._source.read_back.get("pixel_format")).startswith("Mono"):
                    job.require_camera(blank)
                Pipeline(job).step(blank)
        except LastreamError as error:
            raise _DoesNotFitError(str(error)) from None

    def _remember_job(self) -> None:
        """Save a live station's job number, so that a restart continues with it."""
        assert self._jobs
        try:
            if self._source.live:
                self._jobs.remember(self._job.number)
        except OutputError as error:
            self._station.tell(Event("job not remembered", str(error)))

    def _warn_of_history(self, message: str) -> None:
        self._station.tell(Event("job not recorded", message))


def _cause(error: Exception) -> str:
    """Return the error's message on one line, for the log."""
    return " ".join(str(error).splitlines()) if isinstance(error, LastreamError) else repr(error)
