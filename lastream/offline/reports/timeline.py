"""The changes of job and the start-of-shift checks that a report lists."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from lastream.config.version import Version, differences
from lastream.offline.reports.records import is_whole_and_counted
from lastream.offline.reports.runs import RunFolder
from lastream.offline.reports.tables import Columns, read_chunks
from lastream.offline.reports.totals import REJECTED
from lastream.outputs.run_jobs import LOTS_FILE

LOT_NUMBERS = ("frame", "shift_check_parts")
LOT_COLUMNS = Columns(LOT_NUMBERS, (), required=LOT_NUMBERS, never_empty=("frame",))


class JobUse(NamedTuple):
    """A job that was in use at a station, with the time of its first part or trigger."""

    at_s: float
    station: str
    job: Version


class JobChange(NamedTuple):
    at_s: float  # of the new job's first record
    station: str
    old: Version
    new: Version
    compared: Version  # what `new` is compared with: the last other version of the same name, or else `old`

    def differences(self) -> list[str]:
        return differences(self.compared.config, self.new.config)


class CheckOutcome(NamedTuple):
    """The result of one start-of-shift check, in which known bad parts must all be rejected."""

    at_s: float
    station: str
    job: Version | None
    parts: int
    escapes: int  # the parts that were not rejected
    wanted: int  # the number of parts that the check asked for; 0 if the run does not say


class JobHistory:
    """Which jobs were in use at each station, and when."""

    def __init__(self) -> None:
        self._uses: list[JobUse] = []
        self._known: dict[tuple[str, str], Version] = {}  # one copy of each, as a job may hold large models

    def add(self, run: RunFolder, jobs: Mapping[int, Version], judged: pd.DataFrame) -> None:
        """Add a run's jobs; runs must come oldest first. `judged` is its triggers or, if it has none, its parts."""
        first_uses_s = judged.groupby("recipe")["at_s"].min().sort_values()
        for number, at_s in first_uses_s.items():
            if job := jobs.get(number):
                known = self._known.setdefault((job.job_id, job.name), job)
                self._uses.append(JobUse(at_s, run.station, known))

    def changes(self) -> list[JobChange]:
        """Return the changes of job, within runs and between them, oldest first."""
        found = []
        current: dict[str, Version] = {}
        latest_named: dict[tuple[str, str], Version] = {}
        for at_s, station, job in self._uses:
            old = current.get(station, job)
            if old is not job:
                namesake = latest_named.get((station, job.name), job)
                found.append(JobChange(at_s, station, old, job, old if namesake is job else namesake))
            current[station] = job
            latest_named[station, job.name] = job
        return found


def shift_checks(run: RunFolder, jobs: Mapping[int, Version], judged: pd.DataFrame) -> list[CheckOutcome]:
    """Return a run's start-of-shift checks. `judged` is all its triggers or, if it has none, all its parts."""
    has_part = is_whole_and_counted(judged)
    if "parts" in judged:  # a trigger with no part, or no picture, proves nothing
        has_part &= judged["parts"] > 0
    is_check = has_part & judged["shift_check"]
    if not is_check.any():
        return []
    rows = judged[is_check]
    # Rows belong to different checks if a production part, or the start of another check, lies between them.
    production_parts_before = (has_part & ~is_check).cumsum()[is_check]
    start_frames, wanted_parts = _check_starts(run)
    start_numbers = np.maximum(np.searchsorted(start_frames, rows["frame"], side="right") - 1, 0)
    outcomes = []
    for (_, start_number), check in rows.groupby([production_parts_before, start_numbers]):
        first = check.iloc[0]
        job = jobs.get(first["recipe"])
        escapes = int((~check["verdict"].isin(REJECTED)).sum())
        wanted = wanted_parts[start_number] if wanted_parts else 0
        outcomes.append(CheckOutcome(first["at_s"], run.station, job, len(check), escapes, wanted))
    return outcomes


def _check_starts(run: RunFolder) -> tuple[list[float], list[int]]:
    """Return the frame at which each check began, and the number of parts that it asked for."""
    frames: list[float] = []
    parts: list[int] = []
    for chunk in read_chunks(run.path, LOTS_FILE, LOT_COLUMNS, run.has_ended):
        begun = chunk[chunk["shift_check_parts"] > 0]
        frames += begun["frame"].tolist()
        parts += map(int, begun["shift_check_parts"])
    return frames, parts
