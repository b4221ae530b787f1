"""The commands that a PLC can give a station, and its encoder's count, independent of any protocol."""

import threading
from collections import deque
from collections.abc import Callable, Mapping
from enum import StrEnum, auto

from lastream.outputs.controls import Controls, JobState, JobStatus, Refusal, RefusedError
from lastream.outputs.plant.held import HeldValues
from lastream.values.errors import InputError

MAX_ENCODER_CHANGES = 65_536  # how many of the latest changes are kept, to look up the count at a capture
BEGIN_CHECK, CANCEL_CHECK = 1, 2
MAX_REGISTER_VALUE = 0xFFFF  # a trigger's and a job's number are each reported in one register


class Command(StrEnum):
    """A PLC's commands. Those of one write are carried out in this order, so that a trigger applies to the new job."""

    ACKNOWLEDGE = auto()  # its value is a result's sequence number; it alone needs no `allow_commands`
    ENCODER = auto()
    RESET = auto()  # sets the totals that the PLC reads to 0
    JOB = auto()  # its value is the job's number
    LOT = auto()  # its value is the lot's name
    CHECK = auto()  # the start-of-shift check; its value is BEGIN_CHECK or CANCEL_CHECK
    TRIGGER = auto()  # its value is a number that comes back with the result

    @property
    def argument_type(self) -> type[int] | type[str] | None:
        """The type of the command's argument on a link whose commands are calls, or None if it takes none."""
        if self is Command.RESET:
            return None
        return str if self is Command.LOT else int


REFUSED_BITS = {Command.TRIGGER: 1, Command.JOB: 2, Command.RESET: 4, Command.CHECK: 8}


class Commands:
    """Carries out a PLC's commands, and remembers which were refused. Only the thread that serves the PLC uses it."""

    def __init__(self, controls: Controls, reset_totals: Callable[[], None], held: HeldValues) -> None:
        """`held` has the last value that the PLC wrote to each command variable."""
        self._controls, self._reset_totals, self._held = controls, reset_totals, held
        self._refused_bits = 0  # the REFUSED_BITS of the commands that `execute` refused when they were last given
        self._last_written_job = 0  # not kept in `held`, so that the PLC's job is selected again after a restart
        self._refused_job: int | None = None  # a job number that was refused here, and never reached the station

    @property
    def job(self) -> JobStatus:
        """The station's job status, with any refusal that was decided here."""
        status = self._controls.job
        if self._refused_job is None:
            return status
        asked = self._refused_job if 0 <= self._refused_job <= MAX_REGISTER_VALUE else 0
        return status._replace(asked=asked, state=JobState.REFUSED, refusal=Refusal.NO_SUCH_JOB)

    @property
    def refused(self) -> int:
        """The REFUSED_BITS to show the PLC. The station may refuse a job after the command, once it has read it."""
        job_bit = REFUSED_BITS[Command.JOB] if self.job.state is JobState.REFUSED else 0
        return self._refused_bits | job_bit

    def execute(self, command: Command, value: int | str) -> None:
        """Carry out a command now. Raises RefusedError."""
        bit = REFUSED_BITS.get(command, 0)
        self._refused_bits |= bit  # it stays set if the command raises
        if isinstance(value, str):
            self._begin_lot(value)
        elif command is Command.TRIGGER:
            self._trigger(value)
        elif command is Command.JOB:
            self._select(value)
        elif command is Command.CHECK:
            self._begin_or_cancel_check(value)
        else:
            self._reset_totals()
        self._refused_bits &= ~bit

    def write(self, values: Mapping[Command, int]) -> set[Command]:
        """Carry out each command variable that has changed to a value other than 0. A PLC may write them every scan.

        Returns the refused commands. They do not stop the others, and are tried again when they are next written.
        """
        refused = set()
        for command in Command:
            if command not in values:
                continue
            try:
                self._write_variable(command, values[command])
            except RefusedError:
                refused.add(command)
        return refused

    def _write_variable(self, command: Command, value: int) -> None:
        previous = self._last_written_job if command is Command.JOB else self._held.get(command)
        if value not in (0, previous):
            self.execute(command, value)
        if command is Command.JOB:
            self._last_written_job = value
        else:
            self._held.set(command, value)

    def _trigger(self, number: int) -> None:
        if not 0 <= number <= MAX_REGISTER_VALUE:
            raise RefusedError(f"A trigger's number is from 0 to {MAX_REGISTER_VALUE}.")
        self._controls.request_trigger(number)

    def _select(self, number: int) -> None:
        self._refused_job = number  # until the station has been given it
        self._last_written_job = 0  # so that the job before this one can be selected again
        if not 0 < number <= MAX_REGISTER_VALUE:
            raise RefusedError("There is no such job.")
        self._controls.request_job(number)
        self._refused_job = None

    def _begin_lot(self, name: str) -> None:
        try:
            self._controls.request_lot(name)
        except InputError as error:
            raise RefusedError(str(error)) from None

    def _begin_or_cancel_check(self, value: int) -> None:
        if value not in (BEGIN_CHECK, CANCEL_CHECK):
            raise RefusedError(f"Give {BEGIN_CHECK} to begin a check, or {CANCEL_CHECK} to cancel it.")
        self._controls.request_check(cancel=value == CANCEL_CHECK)


class EncoderHistory:
    """The encoder counts that the PLC has written, each with its time. It is thread-safe."""

    def __init__(self) -> None:
        self._changes: deque[tuple[int, int]] = deque(maxlen=MAX_ENCODER_CHANGES)  # when it changed, and to what
        self._lock = threading.Lock()

    def write(self, count: int, now_ns: int) -> None:
        with self._lock:
            if not (self._changes and self._changes[-1][1] == count):
                self._changes.append((now_ns, count))

    def count_at(self, at_ns: int) -> int:
        """The count at that moment, or 0 if none had been written by then."""
        with self._lock:
            return next((count for since_ns, count in reversed(self._changes) if since_ns <= at_ns), 0)
