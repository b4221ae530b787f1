"""The file in which a live station keeps its lot, its totals and its start-of-shift check between runs."""

import json
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt, TypeAdapter

from lastream.config.job import Job
from lastream.outputs.totals import JobLot, LotTotals, Totals
from lastream.station.shift_check import CheckRecord
from lastream.system.files import write_atomically
from lastream.values.errors import InputError
from lastream.values.part import Tally

FORMAT_VERSION = 1
MAX_BYTES = 20_000_000
MAX_REASONS = 200  # reject reasons kept for one job and lot, as a user's check can make up any number


@dataclass(frozen=True, slots=True)
class OpenRun:
    """A run whose tables may have rows that are not in the totals yet."""

    folder: str  # the name of the run folder, which is beside the state file
    job_names: dict[int, str]  # the job's name for each of the run's latest recipe numbers
    counted_bytes: dict[str, int]  # how much of each table is in the totals


@dataclass(frozen=True, slots=True)
class ResumedBatch:
    """The part-filled batch that a run took over from the run before. It is stored in run.json, for a replay."""

    lot: str
    number: PositiveInt
    parts: NonNegativeInt


@dataclass(frozen=True, slots=True)
class StationState:
    """What the state file holds."""

    run_id: str = ""  # of the run that saved the state
    in_force: JobLot = JobLot("", "", "")  # noqa: RUF009 - it is immutable
    totals: list[tuple[JobLot, LotTotals]] = field(default_factory=list)
    check: CheckRecord = field(default_factory=CheckRecord)
    open_run: OpenRun | None = None  # None once the run has ended, and all of its rows are in the totals

    def batch_for(self, job: Job, lot: str) -> ResumedBatch | None:
        """Return the batch that a run of this job and lot resumes, or None if it begins with batch 1."""
        batch = Totals(dict(self.totals)).batch_of(JobLot(job.name, job.id, lot))
        return ResumedBatch(lot, *batch) if batch and job.config.counting.batch else None


_STATE = TypeAdapter(StationState)


class StateFile:
    """A station's state as JSON with a checksum, in the folder that holds its run folders."""

    def __init__(self, parent: Path, station: str) -> None:
        self.path = parent.absolute() / f".lastream-{station}.state.json"
        self._outdated_path = self.path.with_suffix(".outdated")

    @property
    def is_outdated(self) -> bool:
        """Whether a later run failed to save its state, so that the file lacks that run's parts."""
        return os.path.lexists(self._outdated_path) and not os.path.lexists(self.path)

    def read(self) -> StationState:
        """Return the saved state, or an empty state if there is no file. Raises InputError."""
        path = self._outdated_path if self.is_outdated else self.path
        try:
            with path.open("rb") as file:
                stored = json.loads(file.read(MAX_BYTES))
            if stored["format_version"] != FORMAT_VERSION:
                raise InputError(f"{path} is of a format that this lastream does not read.")
            if stored["crc32"] != _checksum(stored["state"]):
                raise ValueError
            return _STATE.validate_python(stored["state"])
        except FileNotFoundError:
            return StationState()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, LookupError, TypeError, RecursionError):
            raise InputError(f"{path} is damaged.") from None

    def write(self, state: StationState) -> None:
        """Replace the file atomically. Raises OSError."""
        bounded = [(key, _bounded(totals)) for key, totals in state.totals]
        fields = _STATE.dump_python(replace(state, totals=bounded))
        stored = {"format_version": FORMAT_VERSION, "crc32": _checksum(fields), "state": fields}
        write_atomically(self.path, json.dumps(stored).encode())
        with suppress(OSError):
            self._outdated_path.unlink()

    def mark_outdated(self) -> None:
        """Mark the saved state as outdated by renaming the file, which works even on a full disk."""
        with suppress(OSError):
            if self.path.is_file():
                self.path.replace(self._outdated_path)


def _checksum(fields: object) -> int:
    return zlib.crc32(json.dumps(fields).encode())


def _bounded(totals: LotTotals) -> LotTotals:
    return replace(
        totals, parts=_with_commonest_reasons(totals.parts), triggers=_with_commonest_reasons(totals.triggers)
    )


def _with_commonest_reasons(tally: Tally) -> Tally:
    commonest = list(tally.reasons.items())[:MAX_REASONS]
    return replace(tally, reasons=dict(commonest))
