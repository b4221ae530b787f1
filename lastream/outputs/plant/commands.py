"""What a PLC can ask of a station, and its encoder's count. It knows of no protocol."""

import threading
from collections import deque
from collections.abc import Callable, Mapping
from enum import StrEnum, auto

from lastream.outputs.controls import Controls, JobState, JobStatus, Refusal
from lastream.outputs.plant.held import HeldValues
from lastream.values.errors import InputError
from lastream.values.lot import lot_name

ENCODER_WRITES = 65_536  # the last changes of the count that are kept, to look up the count at a capture
BEGIN_CHECK, CANCEL_CHECK = 1, 2
LARGEST_WORD = 0xFFFF  # a trigger's and a job's number come back in one register


class Command(StrEnum):
    """In the order in which those of one write are carried out, so that a trigger is meant for the new job."""

    ACKNOWLEDGE = auto()  # its value is a result's sequence number; it alone needs no `allow_commands`
    ENCODER = auto()
    RESET = auto()  # of the PLC's totals
    JOB = auto()  # its value is the job's number
    LOT = auto()  # its value is the lot's name
    CHECK = auto()  # the start-of-shift check; its value is BEGIN_CHECK or CANCEL_CHECK
    TRIGGER = auto()  # its value comes back with the result

    @property
    def argument(self) -> type[int] | type[str] | None:
        """The type of its argument, on a link whose commands are calls."""
        if self is Command.RESET:
            return None
        return str if self is Command.LOT else int


REFUSED_BITS = {Command.TRIGGER: 1, Command.JOB: 2, Command.RESET: 4, Command.CHECK: 8}


class RefusedError(Exception):
    """The station does not take a command. The message says why."""


class Commands:
    """For the thread that serves the PLC. `held` has the last value of each command that is a variable."""

    def __init__(self, controls: Controls, reset_totals: Callable[[], None], held: HeldValues) -> None:
        self._refused = 0  # the REFUSED_BITS of the commands that `obey` refused when they were last given
        self._controls, self._reset_totals, self._held = controls, reset_totals, held
        self._job_written = 0  # not in `held`, so that the PLC's job is selected again after a restart
        self._job_refused: int | None = None  # a job number that was refused here, so the station knows nothing of it

    @property
    def job(self) -> JobStatus:
        status = self._controls.job
        if self._job_refused is None:
            return status
        asked = self._job_refused if 0 <= self._job_refused <= LARGEST_WORD else 0
        return status._replace(asked=asked, state=JobState.REFUSED, refusal=Refusal.NO_SUCH_JOB)

    @property
    def refused(self) -> int:
        """The REFUSED_BITS. The station may refuse a job some time after the command, once it has read the file."""
        job_bit = REFUSED_BITS[Command.JOB] if self.job.state is JobState.REFUSED else 0
        return self._refused | job_bit

    def obey(self, command: Command, value: int | str) -> None:
        """Carry out a command now. Raises RefusedError."""
        bit = REFUSED_BITS.get(command, 0)
        self._refused |= bit
        if isinstance(value, str):
            self._begin_lot(value)
        elif command is Command.TRIGGER:
            self._trigger(value)
        elif command is Command.JOB:
            self._select(value)
        elif command is Command.CHECK:
            self._check(value)
        else:
            self._reset_totals()
        self._refused &= ~bit

    def write(self, values: Mapping[Command, int]) -> set[Command]:
        """For commands that are variables, which a PLC may write on every scan: only a change, and not to 0, acts.

        Gives the refused commands. They do not stop the others, and are tried again when they are next written.
        """
        refused = set()
        for command in filter(values.__contains__, Command):
            value = values[command]
            before = self._job_written if command is Command.JOB else self._held.get(command)
            try:
                if value not in (0, before):
                    self.obey(command, value)
            except RefusedError:
                refused.add(command)
                continue
            if command is Command.JOB:
                self._job_written = value
            else:
                self._held.set(command, value)
        return refused

    def _trigger(self, number: int) -> None:
        if not 0 <= number <= LARGEST_WORD:
            raise RefusedError(f"A trigger's number is from 0 to {LARGEST_WORD}.")
        if not (self._controls.trigger and self._controls.trigger(number)):
            raise RefusedError("The station takes no trigger.")

    def _select(self, number: int) -> None:
        self._job_refused = number
        self._job_written = 0  # so that the job before this one can be asked for again
        if not self._controls.select:
            raise RefusedError("The station was started without --jobs.")
        if not 0 < number <= LARGEST_WORD:
            raise RefusedError("There is no such job.")
        self._controls.select(number)
        self._job_refused = None

    def _begin_lot(self, name: str) -> None:
        if not self._controls.begin_lot:
            raise RefusedError("This run takes no lot.")
        try:
            self._controls.begin_lot(lot_name(name))
        except InputError as error:
            raise RefusedError(str(error)) from None

    def _check(self, value: int) -> None:
        controls = self._controls
        if not (controls.begin_check and controls.cancel_check):
            raise RefusedError("This run takes no start-of-shift check.")
        if value == CANCEL_CHECK:
            controls.cancel_check()
        elif value != BEGIN_CHECK:
            raise RefusedError(f"Give {BEGIN_CHECK} to begin a check, or {CANCEL_CHECK} to cancel it.")
        elif why_not := controls.begin_check():
            raise RefusedError(why_not)


class Encoder:
    """The counts that the PLC has written, each with its time. Any thread may call."""

    def __init__(self) -> None:
        self._changes: deque[tuple[int, int]] = deque(maxlen=ENCODER_WRITES)  # when it changed, and to what
        self._lock = threading.Lock()

    def write(self, count: int, now_ns: int) -> None:
        with self._lock:
            if not (self._changes and self._changes[-1][1] == count):
                self._changes.append((now_ns, count))

    def count_at(self, at_ns: int) -> int:
        """The count at that moment, or 0 if none had been written by then."""
        with self._lock:
            return next((count for since_ns, count in reversed(self._changes) if since_ns <= at_ns), 0)
