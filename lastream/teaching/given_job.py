"""The job that teaching starts from, and the calibration that may replace its own."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from lastream.calibration.file import CalibrationSettings
from lastream.calibration.result import CalibrationResult
from lastream.config import Config, config_of, parse_config, read_document
from lastream.config.document import Document
from lastream.config.job import Job, JobSpec
from lastream.config.sections import TAUGHT_SECTIONS
from lastream.offline.replay.recording import is_run
from lastream.outputs.run_folder import read_run
from lastream.values.errors import InputError

CalibrationSpec = CalibrationResult | str | os.PathLike[str]


class GivenJob(NamedTuple):
    """The job that was given to teach with. It is not validated yet, as a recipe to be replaced need not be valid."""

    sections: Mapping[str, Any]
    name: str = "The job"
    document: Document | None = None  # if it is a file

    @classmethod
    def of(cls, job: JobSpec, source: str | None = None) -> Self:
        """Read the job. With none, a `source` that is a recorded run gives the settings of that run."""
        if isinstance(job, str | os.PathLike):
            document = read_document(Path(job))
            return cls(document.sections, str(job), document)
        if job is None and source and is_run(source):
            _, run_config = read_run(Path(source))
            return cls(run_config.model_dump(exclude_defaults=True, exclude=set(TAUGHT_SECTIONS)), source)
        if isinstance(job, Mapping | None):
            return cls(job or {})
        return cls(Job.of(job).config.model_dump(exclude_unset=True))

    @property
    def folder(self) -> Path:
        """The folder that the job's paths are relative to."""
        return self.document.path.parent if self.document else Path()

    def config(self, without: Sequence[str] = ()) -> Config:
        """Validate the job, leaving out the sections in `without`. Raises ConfigError."""
        if self.document:
            return config_of(self.document, without=without)
        return parse_config({name: keys for name, keys in self.sections.items() if name not in without}, self.name)

    def untaught_config(self, calibration: CalibrationSpec | None) -> Config:
        """Return the job without the sections that teaching replaces, and with `calibration` if that is given.

        A job that only counts keeps its part model, which picks out the part.
        """
        config = self.config(without=TAUGHT_SECTIONS if "part" in self.sections else ("scene",))
        settings = config.calibration if calibration is None else calibration_settings(calibration)
        if settings.file:  # the working folder may change before the job is used or saved
            settings = settings.model_copy(update={"file": str(Path(settings.file).expanduser().absolute())})
        return config.model_copy(update={"calibration": settings})


def calibration_settings(calibration: CalibrationSpec) -> CalibrationSettings:
    if isinstance(calibration, CalibrationResult):
        return CalibrationSettings(camera=calibration.model)
    if isinstance(calibration, str | os.PathLike) and os.fspath(calibration):
        return CalibrationSettings(file=os.fspath(calibration))
    raise InputError(
        f"`calibration` must be what lastream.calibrate returned, or the path of its file, not {calibration!r:.60}. "
        "A known scale goes in the job, as {'calibration': {'mm_per_px': 0.25}}."
    )
