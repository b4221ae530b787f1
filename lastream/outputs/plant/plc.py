"""What every link to a PLC does, whatever its protocol: the handshake, the commands and the log of what went wrong.

If a PLC falls so far behind that the queue is full, the newest results are lost and the station has a fault.
"""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from time import monotonic, perf_counter_ns
from typing import NamedTuple

from lastream.config.job import Job
from lastream.config.links.link import PlcSettings
from lastream.outputs.controls import RefusedError
from lastream.outputs.health import Fault
from lastream.outputs.link import Link, LinkContext
from lastream.outputs.output import (
    Announcer,
    Event,
    LateLossError,
    Message,
    PartReport,
    RecipeChange,
    TriggerReport,
    linger,
)
from lastream.outputs.plant.commands import Command, Commands, EncoderHistory
from lastream.outputs.plant.fields import PlcSnapshot
from lastream.outputs.plant.held import HeldValues
from lastream.outputs.plant.results import PlcResult, ResultQueue, result_of
from lastream.system.scheduling import wait_for_live_frame

MAX_STORE_WAIT_S = 1.0
LOG_EVERY_S = 5.0  # late and lost results are logged in batches, so that a slow PLC cannot flood the log
SILENCE_TIMEOUT_S = 5.0  # the PLC counts as lost once results have waited this long with no request from it
PLC_LOST_FAULT = Fault.BROKER  # this one fault stands for the other end of any link
OVERFLOW_MESSAGE = (
    "The PLC has left the queue of results full. Results were lost, and none is accepted until it is empty."
)


class _ResultKind(NamedTuple):
    """What the PLC gets one result for: each part, or each trigger."""

    report: type[PartReport | TriggerReport]
    noun: str
    number: Callable[[PlcResult], int]  # the result's number in parts.csv or triggers.csv


_PARTS = _ResultKind(PartReport, "part", lambda result: result.part_id)
_TRIGGERS = _ResultKind(TriggerReport, "trigger", lambda result: result.frame)


def store_wait_s(max_age_ms: float) -> float:
    """How long a result waits for its row: a third of `max_age_ms`, so that waiting cannot make it late."""
    return min(max_age_ms / 3000, MAX_STORE_WAIT_S)


class PlcLink(Announcer, Link[PartReport | TriggerReport]):
    """The base class of the links to a PLC. A subclass only translates between its protocol and these methods.

    It shows the PLC the fields of `snapshot`. It passes commands to `call` if its protocol has calls, or to
    `write_variables` if the PLC holds them in variables.
    """

    unit = "results"

    def __init__(self, settings: PlcSettings, context: LinkContext, endpoint: str) -> None:
        """`endpoint`, such as a port number, tells this link's file of held commands from those of other stations."""
        self._result_kind = _TRIGGERS if context.job.is_triggered else _PARTS
        self.report_types = (self._result_kind.report,)
        self.store_wait_s = store_wait_s(settings.max_age_ms)
        self.allows_commands = settings.allow_commands
        self.connection_error: str | None = None  # a subclass sets this while it cannot reach the PLC
        self._held = HeldValues()
        self._held_file_name = re.sub(r"[^\w.]+", "-", f".lastream-{self.name}-{endpoint}") + ".held.json"
        self._commands = Commands(context.controls, self._reset_totals, self._held)
        self._encoder = EncoderHistory()
        self._context = context
        self._grades = _grade_names(context.job)
        self._max_age_ms = settings.max_age_ms
        self._run_number = int(context.run_id[-8:], 16)
        self._queue = ResultQueue(self._run_number, settings.queue_results, settings.max_age_ms)
        self._tell = lambda event: None  # a run that cannot start calls `close` without `start`
        self._has_begun = self._ending = self._logged_overflow = self._logged_link_lost = False
        self._next_log_s = self._silent_since_s = 0.0
        context.health.watch(Fault.OVERFLOW, lambda: OVERFLOW_MESSAGE if self._queue.overflowed else None)
        context.health.watch(PLC_LOST_FAULT, self._why_plc_lost)

    def snapshot(self, reads_sequence: bool = True) -> PlcSnapshot:
        """All that the PLC can read just now. Call it for each request, so that `accept` is never out of date.

        `reads_sequence` is whether the PLC is shown the sequence number. Only then can it acknowledge the result.
        """
        wait_for_live_frame()  # a PLC that polls fast would otherwise delay the very result that it waits for
        health = self._context.health
        # The check is read before the faults, because a check that fails raises its fault before it ends.
        check = self._context.controls.check()
        faults = list(health.faults())
        ready = health.is_ready_with(faults) and not check.state.blocks_ready  # consistent with what the PLC is shown
        queue = self._queue.snapshot(perf_counter_ns(), ready, reads_sequence)
        return PlcSnapshot(
            ready=ready,
            ending=self._ending,
            faults=faults,
            frames=health.frames,
            run=self._run_number,
            job=self._commands.job,
            queue=queue,
            check=check,
            refused=self._commands.refused,
        )

    def note_contact(self) -> None:
        """Note that the PLC has just been heard from."""
        self._silent_since_s = monotonic()

    def call(self, command: Command, value: int | str = 0) -> None:
        """Carry out a command now. `value` must be of the command's `argument_type`. Raises RefusedError."""
        self.note_contact()
        if command is Command.ACKNOWLEDGE:
            self._queue.acknowledge(int(value), perf_counter_ns())
        elif not self.allows_commands:
            raise RefusedError(f"Commands need outputs.{self.name}.allow_commands.")
        elif command is Command.ENCODER:
            self._encoder.write(int(value), perf_counter_ns())
        else:
            self._commands.execute(command, value)

    def write_variables(self, written: Mapping[Command, int]) -> set[Command]:
        """Carry out the commands whose variables have changed. Returns those that were refused."""
        if not (self.allows_commands and self._has_begun):  # `begin` loads the values that the PLC held before
            return set(written)
        return self._commands.write(written)

    def on_result_queued(self) -> None:
        """Called for each new result. A link that sends results without being asked overrides this."""

    @abstractmethod
    def disconnect(self) -> None:
        """Stop serving the PLC. This is called after the PLC has had time to take the last results."""

    def begin(self, folder: Path) -> None:
        if self.allows_commands:
            self._held.load_and_keep_saving(folder.resolve().parent / self._held_file_name, self._tell)
        self._has_begun = True

    def pick(self, message: Message) -> PartReport | TriggerReport | None:
        if isinstance(message, RecipeChange):
            self._grades = _grade_names(message.job)
        return super().pick(message)

    def announce(self, report: PartReport | TriggerReport) -> None:
        at_ns = report.triggered_ns if isinstance(report, TriggerReport) else report.captured_ns
        if not len(self._queue):
            self._silent_since_s = monotonic()  # the PLC may be silent while no result waits
        self._queue.add(result_of(report, self._encoder.count_at(at_ns), self._grades))
        self.on_result_queued()
        self.idle()

    def idle(self) -> None:
        self._log_link_state()
        self._log_overflow()
        if monotonic() >= self._next_log_s:
            has_logged = self._log_late_and_lost()
            if has_logged:
                self._next_log_s = monotonic() + LOG_EVERY_S

    def close(self) -> None:
        self._ending = True
        linger(lambda: len(self._queue))
        self.disconnect()
        self._held.close()
        self._log_overflow()
        self._log_late_and_lost()
        left = self._queue.waiting()
        if left:
            unacknowledged = f"the PLC on outputs.{self.name} acknowledged {self._name_results(left)}"
            self._tell(Event("results lost", f"The run ended before {unacknowledged}."))
        lost = self._queue.lost + len(left)
        if lost:
            cause = f"the PLC did not acknowledge some results; they are in {self._result_kind.noun}s.csv"
            raise LateLossError(cause, lost, is_logged=True)

    def _reset_totals(self) -> None:
        self._queue.reset_totals()
        self._tell(Event("totals reset", "The PLC has reset its totals."))

    def _why_plc_lost(self) -> str | None:
        if self.connection_error:
            return self.connection_error
        if len(self._queue) and monotonic() - self._silent_since_s > SILENCE_TIMEOUT_S:
            return f"Results wait, but the PLC on outputs.{self.name} has been silent for over {SILENCE_TIMEOUT_S:g} s."
        return None

    def _log_link_state(self) -> None:
        why = self._why_plc_lost()
        if why and not self._logged_link_lost:
            self._tell(Event("link lost", why))
        elif self._logged_link_lost and not why:
            self._tell(Event("output recovered", f"The PLC on outputs.{self.name} is back."))
        self._logged_link_lost = bool(why)

    def _log_overflow(self) -> None:
        overflowed = self._queue.overflowed
        if overflowed and not self._logged_overflow:
            self._tell(Event("overflow", OVERFLOW_MESSAGE))
        elif self._logged_overflow and not overflowed:
            self._tell(Event("output recovered", "The PLC has emptied the queue of results."))
        self._logged_overflow = overflowed

    def _log_late_and_lost(self) -> bool:
        """Log the late and lost results since the last call. Returns whether there were any."""
        late, lost = self._queue.take_late_and_lost()
        if late:
            named = self._name_results(shown.result for shown in late)
            age_ms = max(shown.age_ms for shown in late)
            how = f"up to {age_ms:,.0f} ms after capture, where the limit is {self._max_age_ms:g} ms"
            self._tell(Event("late", f"The PLC acknowledged {named} late: {how}."))
        if lost:
            self._tell(Event("results lost", f"The PLC's queue had no room for {self._name_results(lost)}."))
        return bool(late or lost)

    def _name_results(self, results: Iterable[PlcResult]) -> str:
        """Name the results for a message, such as "parts 3-7, 9"."""
        ranges: list[list[int]] = []
        for number in sorted(map(self._result_kind.number, results)):
            if ranges and number == ranges[-1][1] + 1:
                ranges[-1][1] = number
            else:
                ranges.append([number, number])
        text = ", ".join(f"{first}-{last}" if first != last else str(first) for first, last in ranges)
        return f"{self._result_kind.noun} {text}" if text.isdecimal() else f"{self._result_kind.noun}s {text}"


def _grade_names(job: Job) -> tuple[str, ...]:
    return job.config.grades.names if job.config.grades else ()
