"""A folder of numbered jobs, which a PLC or the web page selects from."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from lastream.config import Config, load_config
from lastream.config.job import Job
from lastream.config.loading import load_version
from lastream.inspection.check import CheckFunction
from lastream.inspection.own_check import as_checks
from lastream.sources.source import EXPOSURE_KEYS
from lastream.system.files import write_atomically
from lastream.values.errors import ConfigError, OutputError

JOB_FILE = re.compile(r"([0-9]{1,9})(?![0-9]).*\.(ya?ml|job\.json)", re.IGNORECASE | re.DOTALL)
MAX_JOB_NUMBER = 32_767  # so that it fits a PLC's INT
LAST_CHOICE_FILE = ".lastream-job"  # the file that holds the number of the last selected job
STATION_SECTIONS = ("source", "record", "storage", "outputs", "simulator")  # all jobs of a run share these


class NoSuchJobError(ConfigError):
    """The folder has no job with that number."""


class NeedsRestartError(ConfigError):
    """A job changes something that cannot change during a run."""


class JobFolder:
    """The jobs in a folder. A job is read again at each selection, and its keys override the station file's."""

    def __init__(
        self,
        folder: Path,
        station_file: Path | None = None,
        checks: Iterable[CheckFunction] = (),
        runs_folder: Path | None = None,
    ) -> None:
        """The last selection is saved in `folder` or, if that is read-only, in `runs_folder`."""
        self.folder = folder
        self._checks = as_checks(checks)
        self._base = load_config(station_file)
        self.warnings: list[tuple[str, str]] = []  # the event kind and message of each problem that `start` found
        self._choice_files = [folder / LAST_CHOICE_FILE]
        if runs_folder:
            folder_id = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:8]
            self._choice_files.append(runs_folder / f"{LAST_CHOICE_FILE}-{folder_id}")
        self.columns: tuple[str, ...] = ()  # of parts.csv, for all jobs
        self._first: Job | None = None

    def start(self, number: int | None = None) -> Job:
        """Load the run's first job: the given one, else the one last selected, else the lowest. Raises ConfigError.

        Its STATION_SECTIONS then apply to all jobs of the run.
        """
        names = self.names()
        if not names:
            raise ConfigError(f"{self.folder} holds no job. Start each file's name with its number, as in 1-caps.yaml.")
        first = self.load(number or self._number_to_start_with(names))
        station = first.config.model_dump(include=set(STATION_SECTIONS), exclude_unset=True)
        for key in EXPOSURE_KEYS:  # each job has its own, so the others must not inherit the first's
            station.setdefault("source", {})[key] = getattr(self._base.source, key)
        self._base = Config.model_validate(self._base.model_dump(exclude_unset=True) | station)
        self._first = first
        columns = [*first.columns]
        for other in sorted(names.keys() - {first.number}):
            try:
                columns += self.load(other).columns
            except ConfigError as error:
                self.warnings.append(("job refused", f"Job {other} will be refused. {error}"))
        self.columns = tuple(dict.fromkeys([*columns, "recipe", "job"]))
        return first

    def names(self) -> dict[int, str]:
        """Return each job's name, by its number."""
        return {number: paths[0].stem for number, paths in sorted(self._files().items())}

    def load(self, number: int) -> Job:
        """Read a job, and check that it can run without a restart. Raises ConfigError."""
        path = self.file_of(number)
        job = Job(load_version(path, self._base), self._checks, number=number)
        if self._first:
            _require_same_station(job.config, self._first.config, path)
        added = [column for column in job.columns if column not in self.columns]
        if self.columns and added:
            raise NeedsRestartError(f"{path} adds the column {added[0]} to parts.csv. Restart for that.")
        return job

    def file_of(self, number: int) -> Path:
        """Return the file of the job with this number. Raises ConfigError."""
        paths = self._files().get(number)
        if not paths:
            raise NoSuchJobError(f"{self.folder} holds no job {number}.")
        if len(paths) > 1:
            raise ConfigError(f"Both {paths[0]} and {paths[1].name} are job {number}. Rename one.")
        return paths[0]

    def remember(self, number: int) -> None:
        """Save the selection, so that a restart continues with the product that is on the line. Raises OutputError."""
        cause = None
        for path in self._choice_files:
            try:
                write_atomically(path, f"{number}\n".encode())
            except OSError as error:
                cause = error.strerror
            else:
                return
        raise OutputError(f"A restart may not go on with job {number}. Cannot write in {self.folder}: {cause}.")

    def _number_to_start_with(self, names: dict[int, str]) -> int:
        written = [path for path in self._choice_files if os.path.isfile(path)]  # noqa: PTH113 - it never raises
        if not written:
            if len(names) > 1:
                lowest = f"{min(names)}, {names[min(names)]}"
                self.warnings.append(("job not chosen", f"No choice of job is on record, so job {lowest}, is used."))
            return min(names)
        latest = max(written, key=os.path.getmtime)
        try:
            number = int(latest.read_bytes())
        except (OSError, ValueError):
            raise ConfigError(f"The last choice of job cannot be read from {latest}. Choose with --job.") from None
        if number not in names:
            raise ConfigError(f"Job {number} was chosen last, but {self.folder} no longer has it. Choose with --job.")
        return number

    def _files(self) -> dict[int, list[Path]]:
        files: dict[int, list[Path]] = {}
        try:
            for path in sorted(self.folder.iterdir()):
                match = JOB_FILE.fullmatch(path.name)
                if match and 0 < int(match[1]) <= MAX_JOB_NUMBER and path.is_file() and not _is_calibration(path):
                    files.setdefault(int(match[1]), []).append(path)
        except OSError as error:
            raise ConfigError(f"Cannot read the jobs in {self.folder}: {error.strerror}.") from None
        return files


def _is_calibration(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return re.search(rb"(?m)^calibration_format:", file.read(100_000)) is not None
    return False


def _require_same_station(job: Config, first: Config, path: Path) -> None:
    """Raise NeedsRestartError if a job differs from the run's first job in a key that all of them must share."""

    def shared_keys(config: Config) -> dict[str, object]:
        sections = config.model_dump(include=set(STATION_SECTIONS), exclude={"source": set(EXPOSURE_KEYS)})
        keys = {f"{name}.{key}": value for name, own in sections.items() for key, value in own.items()}
        return keys | {"counting.mode": config.counting.mode, "detector.method": config.detector.method}

    wanted = shared_keys(first)
    if changed := [key for key, value in shared_keys(job).items() if value != wanted[key]]:
        raise NeedsRestartError(f"{path} changes {changed[0]}, which is the same for all jobs of a run.")
    for key in EXPOSURE_KEYS:
        if (getattr(job.source, key) is None) != (getattr(first.source, key) is None):
            raise NeedsRestartError(
                f"Give source.{key} in {path} and every other job, or in none, as a camera keeps its last value."
            )
