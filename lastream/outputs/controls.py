"""The commands that a PLC, the window's keys or the live page can give a station, and the station's answers."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from lastream.values.lot import lot_name


class JobState(IntEnum):
    """How far the last request to change the job has come. The PLC reads these numbers."""

    UNASKED = 0
    CHANGING = 1
    TAKEN = 2
    REFUSED = 3


class Refusal(IntEnum):
    """Why a change of job was refused. The PLC reads these numbers."""

    NONE = 0
    NO_SUCH_JOB = 1
    INVALID = 2
    NEEDS_RESTART = 3
    DOES_NOT_FIT = 4  # the job's region, calibration or model does not fit the camera's pictures
    CAMERA = 5  # the camera did not accept the job's exposure
    NEW_ESCAPE = 6  # the job was edited, and now passes a known bad part of its challenge set


class JobStatus(NamedTuple):
    """The job in force, and the outcome of the last request to change it."""

    number: int = 0  # of the job in force; 0 without a folder of jobs
    name: str = ""
    asked: int = 0  # the job number that was last requested; the fields below are about that request
    state: JobState = JobState.UNASKED
    refusal: Refusal = Refusal.NONE
    cause: str = ""


class ReloadAnswer(NamedTuple):
    job_id: str  # of the version that judges from now on
    refusal: str  # empty if the job was taken


class CheckState(IntEnum):
    """The state of the start-of-shift check. The PLC reads these numbers."""

    NONE = 0  # there is no valid passed check, and the job does not require one
    RUNNING = 1
    PASSED = 2  # a check passed for the job version in force, within the last shift_check.valid_h hours
    FAILED = 3  # it stays so until a check passes
    DUE = 4  # there is no valid passed check, and the job requires one

    @property
    def blocks_ready(self) -> bool:
        """Whether this state keeps the station from being ready."""
        return self not in (CheckState.NONE, CheckState.PASSED)


class CheckStatus(NamedTuple):
    state: CheckState = CheckState.NONE
    parts: int = 0  # how many known bad parts a whole check needs
    left: int = 0  # how many of those are still to come, while a check is running
    passed_unix_s: float | None = None  # when the check passed, for as long as it is valid


class RefusedError(Exception):
    """The station refuses a command. The message says why."""


@dataclass(slots=True)
class Controls:
    """The station's commands and state, as the outputs see them.

    Outputs are made before the station, which fills this in later. A command that stays None is not available in this
    run. Any thread may call the commands, and none of them waits for the station. The `request_` methods call
    them for a PLC or the live page, and raise RefusedError if the command is not available or is not taken.
    """

    trigger: Callable[[int], bool] | None = None  # takes the PLC's trigger number; returns whether a result will come
    select: Callable[[int], None] | None = None
    reload: Callable[[], Future[ReloadAnswer]] | None = None
    set_up: Callable[[], None] | None = None  # ends the run, and opens the set-up page in place of the live one
    begin_lot: Callable[[str], None] | None = None  # takes a name that `lot_name` has checked
    begin_check: Callable[[], str | None] | None = None  # returns the reason if a check cannot begin
    cancel_check: Callable[[], None] | None = None
    check: Callable[[], CheckStatus] = CheckStatus
    has_window: bool = False  # the window's keys give commands too
    job_file: Path | None = None  # of the job in force
    job_id: str = ""  # of the version in force
    lot: str = ""
    jobs: Mapping[int, str] = field(default_factory=dict)  # the name of each job, by its number
    job: JobStatus = field(default_factory=JobStatus)  # replaced whole, so that no thread sees half a change

    def request_trigger(self, number: int) -> None:
        is_taken = self.trigger is not None and self.trigger(number)
        if not is_taken:
            raise RefusedError("The station is not taking triggers.")

    def request_job(self, number: int) -> None:
        if not self.select:
            raise RefusedError("The station was started without --jobs.")
        self.select(number)

    def request_lot(self, name: str) -> None:
        """Begin a lot. Raises InputError if the name is not allowed."""
        if not self.begin_lot:
            raise RefusedError("A lot cannot be begun in this run.")
        self.begin_lot(lot_name(name))

    def request_check(self, *, cancel: bool) -> None:
        """Begin a start-of-shift check, or cancel the one that is running."""
        if not (self.begin_check and self.cancel_check):
            raise RefusedError("A start-of-shift check cannot be made in this run.")
        if cancel:
            self.cancel_check()
            return
        why_not = self.begin_check()
        if why_not:
            raise RefusedError(why_not)
