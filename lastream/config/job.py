"""A job: settings that have been checked and are ready to judge with."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from lastream.calibration.file import load_calibration
from lastream.config import parse_config
from lastream.config.loading import load_version, with_calibration_loaded
from lastream.config.sections import TAUGHT_SECTIONS, Config
from lastream.config.version import Version
from lastream.inspection.check import Check, CheckFunction
from lastream.inspection.columns import label_columns
from lastream.inspection.own_check import as_checks
from lastream.inspection.recipe import Rules
from lastream.values.errors import ConfigError, InputError
from lastream.values.part import COUNTED_COLUMNS, Tally

RELOADABLE_SECTIONS = (*TAUGHT_SECTIONS, "challenge")  # the sections that a reload may change
CHECKS_ID_DIGITS = 8


class Job:
    """A version of the settings, with its calibration, rules and columns worked out.

    Making one raises ConfigError for every mistake that shows without a picture, before a camera opens.
    """

    def __init__(
        self,
        given: Config | Version,
        checks: Iterable[CheckFunction] = (),
        collector: Check | None = None,
        all_objects: bool = False,
        number: int = 0,
    ) -> None:
        """Check the settings, and build the rules.

        Args:
            given: A bare `Config` may still be in teaching, so its grades may name a column that it lacks so far.
            checks: The user's own check functions.
            collector: For teaching: a check that gets a view of each part, and judges none.
            all_objects: Find objects that are not round too, even without a recipe.
            number: The job's number in a folder of jobs, or 0.
        """
        self.version = given if isinstance(given, Version) else Version(with_calibration_loaded(given))
        config = self.version.config
        self.config = config
        self.number = number
        self.name = self.version.name
        self.is_triggered = config.counting.mode == "triggered"
        self.is_teaching = collector is not None
        self.calibration = load_calibration(self.config.calibration)
        self.own_checks = as_checks(checks)
        self.judges = config.part is not None or bool(self.own_checks)  # parts get verdicts
        # Parts' rims are measured.
        self.gauges = bool(collector) or self.judges or config.identify.wanted or self.calibration is not None
        # Objects of any shape are segmented from the background.
        self.segments = (all_objects or self.judges or config.identify.wanted) and not config.counting.carrier
        if config.objects.min_size_mm and not self.calibration:
            raise ConfigError("objects.min_size_mm needs a calibration. Add that section, or give min_size_px.")
        collectors = [collector] if collector else []
        self.rules: Rules | None = None
        if self.gauges:
            self.rules = Rules(config.part, self.calibration, config.identify, self.own_checks, collectors)
        counting = config.counting
        grades = config.grades
        labels = label_columns(bool(self.calibration), bool(counting.lanes), bool(counting.batch), bool(grades))
        self.columns = (*(self.rules.columns if self.rules else COUNTED_COLUMNS), *labels)  # of parts.csv
        self.declared_measurements = self.rules.measured.names if self.rules else ()  # more may come as checks run
        if isinstance(given, Version):
            self.require_grades()
        grade_names = grades.names if grades else ()
        self.empty_tally = Tally.empty(self.judges, _class_names(config), counting.lane_count, grade_names)  # all zero

    @property
    def id(self) -> str:
        """The `job_id` of its verdicts: the version's id and, with the user's own checks, a + and their hash."""
        if not self.own_checks:
            return self.version.job_id
        checks = ascii([(check.name, check.source_hash) for check in self.own_checks])
        return f"{self.version.job_id}+{hashlib.sha256(checks.encode()).hexdigest()[:CHECKS_ID_DIGITS]}"

    @classmethod
    def of(cls, job: "JobSpec", checks: Iterable[CheckFunction] = ()) -> "Job":
        """Return a job from any form that the public functions take: a path, a dict, a taught job or None."""
        if isinstance(job, Job):
            return cls(job.version, checks, number=job.number) if checks else job
        if isinstance(job, str | os.PathLike):
            return cls(load_version(Path(job)), checks)
        if isinstance(job, Config):
            return cls(job, checks)
        version = getattr(job, "version", None)  # as of a taught job
        if isinstance(version, Version):
            return cls(version, checks)
        if isinstance(job, Mapping | None):
            return cls(Version(with_calibration_loaded(parse_config(job or {}, "The job"))), checks)
        raise InputError(f"A job is the path of a YAML file, a dict of its sections or None, not {type(job).__name__}.")

    def with_checks_of(self, other: "Job") -> "Job":
        """Return this job with the other's Python checks added after its own, as no job file can name them."""
        own = [check.function for check in self.own_checks]
        more = [check for check in other.own_checks if check.function not in own]
        return Job.of(self, self.own_checks + more) if more else self

    def require_grades(self) -> None:
        """Raise ConfigError if parts cannot be graded by the column that the job names."""
        if self.config.grades:
            self.config.grades.require_column((*self.columns, *self.declared_measurements), bool(self.calibration))

    def require_streams(self) -> None:
        """Raise ConfigError if one of the job's checks can judge only single pictures, not a stream."""
        for check in self._checks:
            if check.stream_obstacle:
                remedy = "Use `lastream inspect` or `counting: {mode: triggered}`, or teach without --deep."
                raise ConfigError(f"{check.stream_obstacle}. {remedy}")

    def require_camera(self, image: np.ndarray) -> None:
        """Raise ConfigError if a model was taught on another kind of image, such as colour for a grey camera."""
        for check in self._checks:
            check.require_camera(image)

    def why_not_reloadable_as(self, new: "Job") -> str:
        """Return why `new` cannot take over while parts are in view, or "" if it can.

        Only the recipe, the challenge set and the part and scene models may differ. A running pipeline learns its own
        part and scene models.
        """
        if not (self.judges and new.config.part):
            return "A part section can be changed, but only a restart can add or remove it."
        changed = [
            name for name, keys in new.config if name not in RELOADABLE_SECTIONS and keys != getattr(self.config, name)
        ]
        if changed:
            return f"Only the section part can change in a run, but {' and '.join(changed)} changed. Restart for that."
        return ""

    @property
    def _checks(self) -> list[Check]:
        all_rules = (self.rules, *self.rules.products) if self.rules else ()
        return [check for rules in all_rules for check in rules.checks]


def _class_names(config: Config) -> Sequence[str]:
    """Return the classes of the job's classifier or, without one, the names of its products."""
    if config.identify.model:
        return config.identify.model.names
    return list(config.part.products) if config.part else []


class HasVersion(Protocol):
    """A job that is in no file, such as the one that `lastream.teach` gives."""

    @property
    def version(self) -> Version: ...


JobSpec = str | os.PathLike[str] | Mapping[str, Any] | Config | Job | HasVersion | None
