"""What a PLC can write to a station: its commands and its encoder's count. It knows of no protocol."""

import threading
from collections import deque
from collections.abc import Callable, Mapping
from enum import Enum, auto

from lastream.outputs.controls import Controls

ENCODER_WRITES = 65_536  # that are remembered, to look up the count at a capture
BEGIN_CHECK, CANCEL_CHECK = 1, 2


class Command(Enum):
    """In the order in which those of one write are carried out, so that a trigger is meant for the new job."""

    RESET = auto()  # of the PLC's totals
    JOB = auto()  # its value is the job's number
    CHECK = auto()  # the start-of-shift check; its value is BEGIN_CHECK or CANCEL_CHECK
    TRIGGER = auto()  # its value comes back with the result


class Commands:
    """For the thread that serves the PLC."""

    def __init__(self, controls: Controls, reset_totals: Callable[[], None]) -> None:
        self._controls = controls
        self._reset_totals = reset_totals
        self._written = dict.fromkeys(Command, 0)

    def obey(self, command: Command, value: int) -> bool:
        """Carry out a command now. Gives whether the station takes it."""
        controls = self._controls
        if command is Command.TRIGGER:
            return bool(controls.trigger and controls.trigger(value))
        if command is Command.RESET:
            self._reset_totals()
            return True
        if command is Command.CHECK:
            return self._obey_check(value)
        if controls.select:
            controls.select(value)
        return controls.select is not None

    def write(self, values: Mapping[Command, int]) -> bool:
        """For commands that are variables, which a PLC may write on every scan: only a change, and not to 0, acts.

        Gives False at the first that the station does not take. The same value can then be written again.
        """
        for command in Command:
            value = values.get(command, self._written[command])
            if value not in (0, self._written[command]) and not self.obey(command, value):
                return False
            self._written[command] = value
        return True

    def _obey_check(self, value: int) -> bool:
        controls = self._controls
        if value == CANCEL_CHECK and controls.cancel_check:
            controls.cancel_check()
            return True
        return bool(value == BEGIN_CHECK and controls.begin_check and controls.begin_check() is None)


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
        """0 if none had been written by then."""
        with self._lock:
            return next((count for since_ns, count in reversed(self._changes) if since_ns <= at_ns), 0)
