"""A folder of numbered jobs, among which a PLC or the page chooses."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from lastream.config import Config, load_config
from lastream.config.job import Job
from lastream.inspection.check import CheckFunction
from lastream.sources.source import EXPOSURE_KEYS
from lastream.system.files import write_atomically
from lastream.values.errors import ConfigError

JOB_FILE = re.compile(r"([0-9]{1,9})(?![0-9]).*\.ya?ml", re.IGNORECASE | re.DOTALL)
MOST_NUMBER = 32_767  # so that it fits a PLC's INT
LAST_CHOICE = ".lastream-job"
STATION_SECTIONS = ("source", "record", "storage", "outputs", "simulator")


class NoSuchJobError(ConfigError):
    pass


class NeedsRestartError(ConfigError):
    pass


class JobFolder:
    """Files are read anew for each choice. Each job's keys take the place of those of the station's own file."""

    def __init__(self, folder: Path, station_file: Path | None = None, checks: Iterable[CheckFunction] = ()) -> None:
        self.folder, self._checks = folder, list(checks)
        self._base = load_config(station_file)
        self.faulty: list[str] = []  # why some jobs could not be used at the start
        self.columns: tuple[str, ...] = ()  # of parts.csv, for all jobs
        self._first: Job | None = None

    def start(self, number: int | None = None) -> Job:
        """The given job, the one last chosen or else the lowest. Its station holds for the run. Raises ConfigError."""
        if not (names := self.names()):
            raise ConfigError(f"{self.folder} holds no job. Start each file's name with its number, as in 1-caps.yaml.")
        first = self.load(number or self._last_choice(names) or min(names))
        station = first.config.model_dump(include=set(STATION_SECTIONS), exclude_unset=True)
        for key in EXPOSURE_KEYS:
            station.get("source", {}).pop(key, None)
            station.setdefault("source", {})[key] = getattr(self._base.source, key)
        self._base = Config.model_validate(self._base.model_dump(exclude_unset=True) | station)
        self._first, columns = first, [*first.columns]
        for other in sorted(names.keys() - {first.number}):
            try:
                columns += self.load(other).columns
            except ConfigError as error:
                self.faulty.append(f"Job {other} will be refused. {error}")
        self.columns = tuple(dict.fromkeys([*columns, "recipe", "job"]))
        return first

    def names(self) -> dict[int, str]:
        return {number: paths[0].stem for number, paths in sorted(self._files().items())}

    def load(self, number: int) -> Job:
        """Raises ConfigError."""
        if not (paths := self._files().get(number)):
            raise NoSuchJobError(f"{self.folder} holds no job {number}.")
        if len(paths) > 1:
            raise ConfigError(f"Both {paths[0]} and {paths[1].name} are job {number}. Rename one.")
        job = Job(load_config(paths[0], self._base), self._checks, number=number, name=paths[0].stem)
        if self._first:
            _require_same_station(job.config, self._first.config, paths[0])
        if added := [column for column in job.columns if self.columns and column not in self.columns]:
            raise NeedsRestartError(f"{paths[0]} adds the column {added[0]} to parts.csv. Restart for that.")
        return job

    def remember(self, number: int) -> None:
        """So that a restart goes on with the product that is on the line. The folder may be read-only."""
        with suppress(OSError):
            write_atomically(self.folder / LAST_CHOICE, f"{number}\n".encode())

    def _last_choice(self, names: dict[int, str]) -> int | None:
        with suppress(OSError, ValueError):
            return number if (number := int((self.folder / LAST_CHOICE).read_bytes())) in names else None
        return None

    def _files(self) -> dict[int, list[Path]]:
        files: dict[int, list[Path]] = {}
        try:
            for path in sorted(self.folder.iterdir()):
                match = JOB_FILE.fullmatch(path.name)
                if match and 0 < int(match[1]) <= MOST_NUMBER and path.is_file() and not _is_calibration(path):
                    files.setdefault(int(match[1]), []).append(path)
        except OSError as error:
            raise ConfigError(f"Cannot read the jobs in {self.folder}: {error.strerror}.") from None
        return files


def _is_calibration(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return re.search(rb"(?m)^calibration_format:", file.read(100_000)) is not None
    return False


def _require_same_station(job: Config, first: Config, path: Path) -> None:
    def of_station(config: Config) -> dict[str, object]:
        sections = config.model_dump(include=set(STATION_SECTIONS), exclude={"source": set(EXPOSURE_KEYS)})
        keys = {f"{name}.{key}": value for name, own in sections.items() for key, value in own.items()}
        return keys | {"counting.mode": config.counting.mode, "detector.method": config.detector.method}

    wanted = of_station(first)
    if changed := [key for key, value in of_station(job).items() if value != wanted[key]]:
        raise NeedsRestartError(f"{path} changes {changed[0]}, which is the same for all jobs of a run.")
    for key in EXPOSURE_KEYS:
        if (getattr(job.source, key) is None) != (getattr(first.source, key) is None):
            raise NeedsRestartError(f"Give source.{key} in {path} and every other job, or in none: a camera keeps it.")
