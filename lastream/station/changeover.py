"""Changing the job of a running station, or reloading it, on a thread of its own."""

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


class _MisfitError(LastreamError):
    pass


_REFUSALS: dict[type, Refusal] = {
    NoSuchJobError: Refusal.NO_SUCH_JOB,
    NeedsRestartError: Refusal.NEEDS_RESTART,
    _MisfitError: Refusal.DOES_NOT_FIT,
    SourceError: Refusal.CAMERA,
    NewEscapeError: Refusal.NEW_ESCAPE,
}


class Changeover:
    """A job is read and tried while the old one goes on, so a refusal costs nothing."""

    def __init__(
        self,
        station: Station,
        source: Source,
        job: Job,
        controls: Controls,
        jobs: JobFolder | None,
        job_file: Path | None,
    ) -> None:
        """`job_file` is that of a run without a folder of `jobs`."""
        self._station, self._source, self._job, self._controls = station, source, job, controls
        self._jobs, self._job_file = jobs, job_file
        self._columns = job.columns
        self._pool = ThreadPoolExecutor(1, "changeover")
        self._lock = Lock()
        self._wanted: int | None = None  # the latest choice, until work on it begins
        controls.reload = self.reload
        controls.job_file = jobs.file_of(job.number) if jobs else job_file
        if jobs:
            controls.job = JobStatus(job.number, job.name)
            controls.jobs = jobs.names()
            controls.select = self.select
            for kind, message in jobs.warnings:
                station.tell(Event(kind, message))
            self._remember()

    def select(self, number: int) -> None:
        stops_triggers = self._job.is_triggered and self._has_job(number)
        with self._lock:
            self._controls.job = JobStatus(self._job.number, self._job.name, number, JobState.CHANGING)
            if stops_triggers:  # a trigger from now on is meant for the new job, so the old one must not judge it
                self._station.hold(True)
            self._wanted = number
            self._pool.submit(self._answer_choice)

    def reload(self) -> Future[ReloadAnswer]:
        """Read the job in force again or, during a changeover, the one that was chosen."""
        if not self._jobs:
            return self._pool.submit(self._answer_reload)
        status = self._controls.job
        self.select(status.asked if status.state is JobState.CHANGING else status.number)
        return self._pool.submit(lambda: ReloadAnswer(self._job.id, self._controls.job.cause))

    def _has_job(self, number: int) -> bool:
        """The folder is listed again only for an unknown number, whose file may have been added since."""
        assert self._jobs
        try:
            return number in self._controls.jobs or number in self._jobs.names()
        except ConfigError:  # `_choose` will meet it too, and report it
            return False

    def _answer_choice(self) -> None:
        with self._lock:
            number = self._wanted
            self._wanted = None
        if number is None:
            return
        answer = JobState.TAKEN, Refusal.NONE, ""
        try:
            self._choose(number)
        except Exception as error:  # even a defect must be answered, and must not leave the station held
            answer = JobState.REFUSED, _REFUSALS.get(type(error), Refusal.INVALID), _cause(error)
            stays = f"Job {number} is refused, and {self._job.number} stays, as {self._job.id}."
            self._station.tell(Event("job refused", f"{stays} {_cause(error)}"))
        with self._lock:
            if self._wanted is None:
                self._station.hold(False)
                self._controls.job = JobStatus(self._job.number, self._job.name, number, *answer)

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

    def _choose(self, number: int) -> None:
        assert self._jobs
        self._controls.jobs = self._jobs.names()
        job = self._jobs.load(number)
        if (job.number, job.config) != (self._job.number, self._job.config):
            self._take(job, self._jobs.file_of(number))
            self._remember()

    def _reload(self) -> None:
        if self._job_file is None:
            raise ConfigError("The run was started without --config.")
        job = Job(load_version(self._job_file), self._job.own_checks)
        if why_not := self._job.why_not_reloadable_as(job):
            raise ConfigError(why_not)
        if added := [column for column in job.columns if column not in self._columns]:
            raise ConfigError(f"It adds the column {added[0]} to parts.csv. Restart for that.")
        self._take(job, self._job_file)

    def _take(self, job: Job, path: Path) -> None:
        self._require_fit_to_camera(job)
        admit(job, path, self._warn_of_history)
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
        old, new = self._job.config, job.config
        if job.is_triggered and (old.part_model, old.scene) != (new.part_model, new.scene):
            return False
        return job.number == self._job.number and not self._job.why_not_reloadable_as(job)

    def _require_fit_to_camera(self, job: Job) -> None:
        """A region, a calibration or a model that does not fit the pictures would end the run."""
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
            raise _MisfitError(str(error)) from None

    def _remember(self) -> None:
        assert self._jobs
        try:
            if self._source.live:
                self._jobs.remember(self._job.number)
        except OutputError as error:
            self._station.tell(Event("job not remembered", str(error)))

    def _warn_of_history(self, message: str) -> None:
        self._station.tell(Event("job not recorded", message))


def _cause(error: Exception) -> str:
    """The error's message on one line, for the log."""
    return " ".join(str(error).splitlines()) if isinstance(error, LastreamError) else repr(error)
