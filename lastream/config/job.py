"""A configuration that is known to be usable."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from lastream.calibration.file import load_calibration
from lastream.config import parse_config
from lastream.config.loading import load_version, resolved
from lastream.config.sections import TAUGHT, Config
from lastream.config.version import Version
from lastream.inspection.check import Check, CheckFunction
from lastream.inspection.columns import label_columns
from lastream.inspection.own_check import as_checks
from lastream.inspection.recipe import Rules
from lastream.values.errors import ConfigError, InputError
from lastream.values.part import COUNTED_COLUMNS, Tally

RELOADED = (*TAUGHT, "challenge")
CHECKS_ID_DIGITS = 8


class Job:
    """Raises ConfigError for every mistake that shows without a picture, before a kernel loads or a camera opens."""

    def __init__(
        self,
        given: Config | Version,
        checks: Iterable[CheckFunction] = (),
        collector: Check | None = None,
        all_objects: bool = False,
        number: int = 0,
    ) -> None:
        """A `collector` gets a view of each part and judges none. `all_objects` adds those that are not round.

        A bare `Config` may be one that is being taught, so its grades may name a column that it does not have yet.
        """
        self.version = given if isinstance(given, Version) else Version(resolved(given))
        self.config = config = self.version.config
        self.number, self.name = number, self.version.name  # the number is its own in a folder of jobs, or else 0
        self.is_triggered = config.counting.mode == "triggered"
        self.is_teaching = collector is not None
        self.calibration = load_calibration(self.config.calibration)
        self.own_checks = as_checks(checks)
        self.judges = config.part is not None or bool(self.own_checks)
        self.gauges = bool(collector) or self.judges or config.identify.wanted or self.calibration is not None
        self.segments = (all_objects or self.judges or config.identify.wanted) and not config.counting.carrier
        if config.objects.min_size_mm and not self.calibration:
            raise ConfigError("objects.min_size_mm needs a calibration. Add that section, or give min_size_px.")
        collectors = [collector] if collector else []
        self.rules: Rules | None = None
        if self.gauges:
            self.rules = Rules(config.part, self.calibration, config.identify, self.own_checks, collectors)
        counting, grades = config.counting, config.grades
        labels = label_columns(bool(self.calibration), bool(counting.lanes), bool(counting.batch), bool(grades))
        self.columns = (*(self.rules.columns if self.rules else COUNTED_COLUMNS), *labels)  # of parts.csv
        self.declared_measurements = self.rules.measured.names if self.rules else ()  # more may come as checks run
        if isinstance(given, Version):
            self.require_grades()
        model = config.identify.model
        classes = model.names if model else list(config.part.products if config.part else ())
        grade_names = grades.names if grades else ()
        self.tally = Tally.empty(self.judges, classes, counting.lane_count, grade_names)  # before the first part

    @property
    def id(self) -> str:
        """The `job_id` of its verdicts: that of its version and, with the user's own checks, a + and their hash."""
        if not self.own_checks:
            return self.version.job_id
        checks = ascii([(check.name, check.source_hash) for check in self.own_checks])
        return f"{self.version.job_id}+{hashlib.sha256(checks.encode()).hexdigest()[:CHECKS_ID_DIGITS]}"

    @classmethod
    def of(cls, job: "JobSpec", checks: Iterable[CheckFunction] = ()) -> "Job":
        if isinstance(job, Job):
            return cls(job.version, checks, number=job.number) if checks else job
        if isinstance(job, str | os.PathLike):
            return cls(load_version(Path(job)), checks)
        if isinstance(job, Config):
            return cls(job, checks)
        if isinstance(version := getattr(job, "version", None), Version):
            return cls(version, checks)
        if isinstance(job, Mapping | None):
            return cls(Version(resolved(parse_config(job or {}, "The job"))), checks)
        raise InputError(f"A job is the path of a YAML file, a dict of its sections or None, not {type(job).__name__}.")

    def with_checks_of(self, other: "Job") -> "Job":
        """With the user's functions of another job, as no job file can name them. Its own come first."""
        own = [check.function for check in self.own_checks]
        more = [check for check in other.own_checks if check.function not in own]
        return Job.of(self, self.own_checks + more) if more else self

    def require_grades(self) -> None:
        """Raises ConfigError if parts cannot be graded by the column that the job names."""
        if self.config.grades:
            self.config.grades.require_column((*self.columns, *self.declared_measurements), bool(self.calibration))

    def require_streams(self) -> None:
        """Raises ConfigError if a check can only judge single pictures."""
        obstacles = (check.stream_obstacle for check in self._checks)
        if obstacle := next(filter(None, obstacles), ""):
            raise ConfigError(
                f"{obstacle}. Use `lastream inspect` or `counting: {{mode: triggered}}`, or teach without --deep."
            )

    def require_camera(self, image: np.ndarray) -> None:
        """Raises ConfigError if a model was taught on another kind of picture, which otherwise shows at a part."""
        for check in self._checks:
            check.require_camera(image)

    def why_not_reloadable_as(self, new: "Job") -> str:
        """Empty if `new` can take over while parts are in view, which it can if only its recipe matters.

        The models of the part and the scene may differ too, as a running pipeline learns its own.
        """
        if not (self.judges and new.config.part):
            return "A part section can be changed, but only a restart can add or remove it."
        changed = [name for name, keys in new.config if name not in RELOADED and keys != getattr(self.config, name)]
        if changed:
            return f"Only part can change in a run, but {' and '.join(changed)} changed. Restart for that."
        return ""

    @property
    def _checks(self) -> list[Check]:
        all_rules = (self.rules, *self.rules.products) if self.rules else ()
        return [check for rules in all_rules for check in rules.checks]


class HasVersion(Protocol):
    """A job that is in no file, such as the one that `lastream.teach` gives."""

    @property
    def version(self) -> Version: ...


JobSpec = str | os.PathLike[str] | Mapping[str, Any] | Config | Job | HasVersion | None
