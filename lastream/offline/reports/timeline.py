"""What happened beside the counting: changes of job, and start-of-shift checks."""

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

LOT_COLUMNS = Columns(("frame", "shift_check_parts"), (), named=("frame", "shift_check_parts"), filled=("frame",))


class JobUse(NamedTuple):
    """A job, from its first record on."""

    at_s: float
    station: str
    job: Version


class JobChange(NamedTuple):
    at_s: float  # of the new job's first record
    station: str
    old: Version
    new: Version
    compared: Version  # the last other version with the new one's name or, if there was none, the old job

    def differences(self) -> list[str]:
        return differences(self.compared.config, self.new.config)


class CheckOutcome(NamedTuple):
    """Known bad parts, which must all be rejected."""

    at_s: float
    station: str
    job: Version | None
    parts: int
    escapes: int  # the parts that were not rejected
    wanted: int  # the parts that it was begun for; 0 if the run does not say


class JobHistory:
    def __init__(self) -> None:
        self._uses: list[JobUse] = []
        self._known: dict[tuple[str, str], Version] = {}  # one copy of each, as a job may hold large models

    def add(self, run: RunFolder, jobs: Mapping[int, Version], judged: pd.DataFrame) -> None:
        """Runs must come oldest first. `judged` holds the run's triggers or, if it has none, its parts."""
        for number, at_s in judged.groupby("recipe")["at_s"].min().sort_values().items():
            if job := jobs.get(number):
                self._uses.append(JobUse(at_s, run.station, self._known.setdefault((job.job_id, job.name), job)))

    def changes(self) -> list[JobChange]:
        """Within runs and between them, oldest first."""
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
    """`judged` holds all the run's triggers or, if it has none, all its parts."""
    counts = is_whole_and_counted(judged)
    if "parts" in judged:  # a trigger with no part, or no picture, proves nothing
        counts &= judged["parts"] > 0
    is_check = counts & judged["shift_check"]
    if not is_check.any():
        return []
    rows = judged[is_check]
    start_frames, wanted = _check_starts(run)
    starts_before = np.searchsorted(start_frames, rows["frame"], side="right")  # tells a retry from the check before
    others_before = (counts & ~is_check).cumsum()[is_check]
    found = []
    for (_, start), check in rows.groupby([others_before, np.maximum(starts_before - 1, 0)]):
        first = check.iloc[0]
        escapes = int((~check["verdict"].isin(REJECTED)).sum())
        size = wanted[start] if wanted else 0
        found.append(CheckOutcome(first["at_s"], run.station, jobs.get(first["recipe"]), len(check), escapes, size))
    return found


def _check_starts(run: RunFolder) -> tuple[list[float], list[int]]:
    """The frame at which each check was begun, and for how many parts."""
    frames: list[float] = []
    parts: list[int] = []
    for chunk in read_chunks(run.path, LOTS_FILE, LOT_COLUMNS, run.has_ended):
        begun = chunk[chunk["shift_check_parts"] > 0]
        frames += begun["frame"].tolist()
        parts += map(int, begun["shift_check_parts"])
    return frames, parts
