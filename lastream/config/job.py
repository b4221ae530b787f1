"""A configuration that is known to be usable."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lastream.calibration.file import load_calibration
from lastream.config import load_config, parse_config
from lastream.config.sections import TAUGHT, Config
from lastream.inspection.check import Check, CheckFunction, FunctionCheck
from lastream.inspection.recipe import Recipe, Rules
from lastream.values.errors import ConfigError, InputError
from lastream.values.part import COUNTED_COLUMNS, Tally


class Job:
    """Raises ConfigError for every mistake that shows without a picture, before a kernel loads or a camera opens."""

    def __init__(
        self,
        config: Config,
        checks: Iterable[CheckFunction] = (),
        collector: Check | None = None,
        all_objects: bool = False,
        number: int = 0,
        name: str = "",
    ) -> None:
        """A `collector` gets a view of each part and judges none. `all_objects` adds those that are not round."""
        self.number, self.name = number, name  # in a folder of jobs
        self.is_triggered = config.counting.mode == "triggered"
        self.is_teaching = collector is not None
        self._collectors = [collector] if collector else []
        # With the calibration file read in, a run's folder no longer depends on that file.
        self.config = config.model_copy(update={"calibration": config.calibration.resolved(Path())})
        self.calibration = load_calibration(self.config.calibration)
        self.own_checks = [FunctionCheck(function) for function in _functions(checks)]
        self.judges = config.part is not None or bool(self.own_checks)
        self.gauges = bool(collector) or self.judges or config.identify.wanted or self.calibration is not None
        self.segments = (all_objects or self.judges or config.identify.wanted) and not config.counting.carrier
        if config.objects.min_size_mm and not self.calibration:
            raise ConfigError("objects.min_size_mm needs a calibration. Add that section, or give min_size_px.")
        self.rules = self.rules_for(config.part) if self.gauges else None
        self.columns = self.rules.columns if self.rules else COUNTED_COLUMNS  # of parts.csv
        model = config.identify.model
        classes = model.names if model else list(config.part.products if config.part else ())
        self.tally = Tally.empty(self.judges, classes)  # as it is before the first part

    @classmethod
    def of(cls, job: "JobSpec", checks: Iterable[CheckFunction] = ()) -> "Job":
        if isinstance(job, Job):
            return cls(job.config, checks, number=job.number, name=job.name) if checks else job
        if isinstance(job, str | os.PathLike):
            return cls(load_config(Path(job)), checks)
        if isinstance(job, Mapping | Config | None):
            return cls(parse_config(job or {}, "The job"), checks)
        raise InputError(f"A job is the path of a YAML file, a dict of its sections or None, not {type(job).__name__}.")

    def with_checks_of(self, other: "Job") -> "Job":
        """With the user's functions of another job, as no job file can name them. Its own come first."""
        own = [check.function for check in self.own_checks]
        more = [check.function for check in other.own_checks if check.function not in own]
        return Job.of(self, own + more) if more else self

    def rules_for(self, recipe: Recipe | None) -> Rules:
        return Rules(recipe, self.calibration, self.config.identify, self.own_checks, self._collectors)

    def require_streams(self) -> None:
        """Raises ConfigError if a check can only judge single pictures."""
        all_rules = (self.rules, *self.rules.products) if self.rules else ()
        obstacles = (check.stream_obstacle for rules in all_rules for check in rules.checks)
        if obstacle := next(filter(None, obstacles), ""):
            raise ConfigError(
                f"{obstacle}. Use `lastream inspect` or `counting: {{mode: triggered}}`, or teach without --deep."
            )

    def recipe_from(self, config: Config) -> Recipe:
        """The recipe of a reloaded configuration, in which nothing else may have changed. Raises ConfigError.

        The models of the part and the scene may differ too. A running pipeline learns new ones by itself.
        """
        job = Job(config)
        new = job.config
        if not (self.judges and new.part):
            raise ConfigError("A part section can be changed, but only a restart can add or remove it.")
        if changed := [name for name, keys in new if name not in TAUGHT and keys != getattr(self.config, name)]:
            raise ConfigError(f"Only part can change in a run, but {' and '.join(changed)} changed. Restart for that.")
        if added := [column for column in job.columns if column not in self.columns]:
            raise ConfigError(f"It adds the column {added[0]} to parts.csv. Restart for that.")
        if not self.is_triggered:
            job.require_streams()
        return new.part


JobSpec = str | os.PathLike[str] | Mapping[str, Any] | Config | Job | None


def _functions(checks: Iterable[CheckFunction]) -> list[CheckFunction]:
    functions = list(checks) if isinstance(checks, Iterable) else None
    if functions is None or not all(map(callable, functions)):
        raise InputError(f"checks must be a list of functions, as in checks=[is_bright], not {checks!r}.")
    return functions
