"""What a PLC, a key or the page can ask of a station, and its answers."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple


class JobState(IntEnum):
    """The numbers are the PLC's."""

    UNASKED = 0
    CHANGING = 1
    TAKEN = 2
    REFUSED = 3


class Refusal(IntEnum):
    NONE = 0
    NO_SUCH_JOB = 1
    INVALID = 2
    NEEDS_RESTART = 3
    DOES_NOT_FIT = 4  # its region, calibration or model does not fit the camera's pictures
    CAMERA = 5  # the camera did not take its exposure
    NEW_ESCAPE = 6  # in its challenge set


class JobStatus(NamedTuple):
    number: int = 0  # of the job in force; 0 without a folder of jobs
    name: str = ""
    asked: int = 0  # the last number that was selected, which the rest is about
    state: JobState = JobState.UNASKED
    refusal: Refusal = Refusal.NONE
    cause: str = ""


class ReloadAnswer(NamedTuple):
    job_id: str  # of the version that judges from now on
    refusal: str  # empty if the job was taken


class CheckState(IntEnum):
    """Of the start-of-shift check. The numbers are the PLC's."""

    NONE = 0  # no pass holds, and the job requires none
    RUNNING = 1
    PASSED = 2  # for the version in force, within shift_check.valid_h
    FAILED = 3  # until one passes
    DUE = 4  # no pass holds, and the job requires one

    @property
    def holds_back(self) -> bool:
        """Whether it keeps the station from being ready."""
        return self not in (CheckState.NONE, CheckState.PASSED)


class CheckStatus(NamedTuple):
    state: CheckState = CheckState.NONE
    parts: int = 0  # known bad ones, in a whole check
    left: int = 0  # of those, while one is running
    passed_unix_s: float | None = None  # while a pass holds


@dataclass(slots=True)
class Controls:
    """Outputs get this before there is a station, which then fills it in. Any thread may call; none waits for it."""

    trigger: Callable[[int], bool] | None = None  # given the PLC's number; gives whether there will be a result
    select: Callable[[int], None] | None = None
    reload: Callable[[], Future[ReloadAnswer]] | None = None
    set_up: Callable[[], None] | None = None  # ends the run, and opens the set-up page in place of the live one
    begin_lot: Callable[[str], None] | None = None  # given a name that `lot_name` has checked
    begin_check: Callable[[], str | None] | None = None  # gives the reason if no check can begin
    cancel_check: Callable[[], None] | None = None
    check: Callable[[], CheckStatus] = CheckStatus
    has_window: bool = False  # whose keys give commands too
    job_file: Path | None = None  # of the job in force
    job_id: str = ""  # of the version in force
    lot: str = ""
    jobs: Mapping[int, str] = field(default_factory=dict)  # the name of each job, by its number
    job: JobStatus = field(default_factory=JobStatus)  # replaced whole, so that no thread sees half a change
