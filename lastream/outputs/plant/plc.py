"""What every link to a PLC does, whatever its protocol: the handshake, the commands and the log of what went wrong.

A PLC that falls behind loses the newest results, which is a fault.
"""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from time import monotonic, perf_counter_ns
from typing import NamedTuple

from lastream.config.job import Job
from lastream.config.links.link import PlcSettings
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
from lastream.outputs.plant.commands import Command, Commands, Encoder, RefusedError
from lastream.outputs.plant.fields import PlcView
from lastream.outputs.plant.held import HeldValues
from lastream.outputs.plant.results import PlcResult, ResultQueue, result_of
from lastream.system.scheduling import stand_aside

LONGEST_STORE_WAIT_S = 1.0
LOG_EVERY_S = 5.0  # late and lost parts are gathered, so that a PLC in trouble cannot flood the log
AWAY_S = 5.0  # a peer is away once results have waited this long without a word from it
PEER_AWAY = Fault.BROKER  # the one fault for the other end of any link
OVERFLOW = "The PLC has left the queue of results full. Results were lost, and none is accepted until it is empty."


class _ResultKind(NamedTuple):
    """What a PLC gets one result for."""

    report: type[PartReport | TriggerReport]
    noun: str
    number: Callable[[PlcResult], int]  # the result's number in parts.csv or triggers.csv


_PARTS = _ResultKind(PartReport, "part", lambda result: result.part_id)
_TRIGGERS = _ResultKind(TriggerReport, "trigger", lambda result: result.frame)


def store_wait_s(max_age_ms: float) -> float:
    """How long a result waits for its row: a third of `max_age_ms`, so that waiting cannot make it late."""
    return min(max_age_ms / 3000, LONGEST_STORE_WAIT_S)


class PlcLink(Announcer, Link[PartReport | TriggerReport]):
    """A subclass only translates: it shows the PLC `view`, and passes on what the PLC says.

    It passes commands to `call` if they come as calls, or to `write_variables` if the PLC holds them in variables.
    """

    unit = "results"

    def __init__(self, settings: PlcSettings, context: LinkContext, place: str) -> None:
        """`place` tells this link from those of other stations, as a port's number does."""
        self._kind = _TRIGGERS if context.job.is_triggered else _PARTS
        self.kinds = (self._kind.report,)
        self.store_wait_s = store_wait_s(settings.max_age_ms)
        self.allows_commands = settings.allow_commands
        self.trouble: str | None = None  # a subclass says here why it cannot reach its peer
        self._held = HeldValues()
        self._held_name = re.sub(r"[^\w.]+", "-", f".lastream-{self.name}-{place}") + ".held.json"
        self._commands = Commands(context.controls, self._reset_totals, self._held)
        self._encoder = Encoder()
        self._context = context
        self._grades = _grade_names(context.job)
        self._max_age_ms = settings.max_age_ms
        self._run = int(context.run_id[-8:], 16)
        self._queue = ResultQueue(self._run, settings.queue_results, settings.max_age_ms)
        self._tell: Callable[[Event], None] = lambda event: None
        self._has_begun = self._ending = self._told_of_overflow = self._told_of_absence = False
        self._next_log_s = self._silent_since_s = 0.0
        context.health.watch(Fault.OVERFLOW, lambda: OVERFLOW if self._queue.overflowed else None)
        context.health.watch(PEER_AWAY, self._why_away)

    def view(self, reads_sequence: bool = True) -> PlcView:
        """All that the PLC can read. Call it for each request, so that `accept` cannot go stale.

        A result can be acknowledged only once its sequence number has been read.
        """
        stand_aside()  # a PLC that polls hard would otherwise delay the very result that it waits for
        health, commands = self._context.health, self._commands
        check = self._context.controls.check()  # first, as a check that fails raises its fault before it ends
        faults = list(health.faults())
        ready = health.is_ready_with(faults) and not check.state.holds_back  # from what this very view shows
        queue = self._queue.snapshot(perf_counter_ns(), ready, reads_sequence)
        return PlcView(
            ready, self._ending, faults, health.frames, self._run, commands.job, queue, check, commands.refused
        )

    def hear(self) -> None:
        """The peer has shown that it is there."""
        self._silent_since_s = monotonic()

    def call(self, command: Command, value: int | str = 0) -> None:
        """Carry out a command now, given a value of the type of its `argument`. Raises RefusedError."""
        self.hear()
        if command is Command.ACKNOWLEDGE:
            self._queue.acknowledge(int(value), perf_counter_ns())
        elif not self.allows_commands:
            raise RefusedError(f"Commands need outputs.{self.name}.allow_commands.")
        elif command is Command.ENCODER:
            self._encoder.write(int(value), perf_counter_ns())
        else:
            self._commands.obey(command, value)

    def write_variables(self, written: Mapping[Command, int]) -> set[Command]:
        """Carry out the commands whose values have changed. Gives those that were refused."""
        if not (self.allows_commands and self._has_begun):  # until then, what the PLC held before is not known
            return set(written)
        return self._commands.write(written)

    def wake(self) -> None:
        """A result has been queued. A link that sends results without being asked overrides this."""

    @abstractmethod
    def disconnect(self) -> None:
        """Stop serving the PLC. It has had its chance to take the last results."""

    def start(self, tell: Callable[[Event], None]) -> None:
        self._tell = tell

    def begin(self, folder: Path) -> None:
        if self.allows_commands:
            self._held.keep_in(folder.resolve().parent / self._held_name, self._tell)
        self._has_begun = True

    def pick(self, message: Message) -> PartReport | TriggerReport | None:
        if isinstance(message, RecipeChange):
            self._grades = _grade_names(message.job)
        return super().pick(message)

    def announce(self, report: PartReport | TriggerReport) -> None:
        at_ns = report.request.at_ns if isinstance(report, TriggerReport) and report.request else report.captured_ns
        if not len(self._queue):
            self._silent_since_s = monotonic()  # a peer need say nothing while no result waits
        self._queue.add(result_of(report, self._encoder.count_at(at_ns), self._grades))
        self.wake()
        self.idle()

    def idle(self) -> None:
        self._log_absence()
        self._log_overflow()
        if monotonic() >= self._next_log_s and self._log_mishaps():
            self._next_log_s = monotonic() + LOG_EVERY_S

    def close(self) -> None:
        self._ending = True
        linger(lambda: len(self._queue))
        self.disconnect()
        self._held.close()
        self._log_overflow()
        self._log_mishaps()
        if left := self._queue.waiting():
            self._tell(Event("results lost", f"The run ended before the PLC acknowledged {self._named(left)}."))
        if lost := self._queue.lost + len(left):
            raise LateLossError(f"the PLC did not acknowledge them; they are in {self._kind.noun}s.csv", lost)

    def _reset_totals(self) -> None:
        self._queue.reset_totals()
        self._tell(Event("totals reset", "The PLC has reset its totals."))

    def _why_away(self) -> str | None:
        if self.trouble or not len(self._queue) or monotonic() - self._silent_since_s <= AWAY_S:
            return self.trouble
        return f"Results have waited for over {AWAY_S:g} s without a word from the peer of outputs.{self.name}."

    def _log_absence(self) -> None:
        why = self._why_away()
        if why and not self._told_of_absence:
            self._tell(Event("link lost", why))
        elif self._told_of_absence and not why:
            self._tell(Event("output recovered", f"The peer of outputs.{self.name} is back."))
        self._told_of_absence = bool(why)

    def _log_overflow(self) -> None:
        if self._queue.overflowed != self._told_of_overflow:
            self._told_of_overflow = not self._told_of_overflow
            recovered = Event("output recovered", "The PLC has emptied the queue of results.")
            self._tell(Event("overflow", OVERFLOW) if self._told_of_overflow else recovered)

    def _log_mishaps(self) -> bool:
        """Log the late and lost results since the last call. Gives whether there were any."""
        late, lost = self._queue.take_mishaps()
        if late:
            named = self._named(shown.result for shown in late)
            age_ms = max(shown.age_ms for shown in late)
            how = f"up to {age_ms:,.0f} ms after capture, where {self._max_age_ms:g} ms is in time"
            self._tell(Event("late", f"The PLC acknowledged {named} late: {how}."))
        if lost:
            self._tell(Event("results lost", f"The PLC's queue had no room for {self._named(lost)}."))
        return bool(late or lost)

    def _named(self, results: Iterable[PlcResult]) -> str:
        """Such as "parts 3-7, 9"."""
        spans: list[list[int]] = []
        for number in sorted(map(self._kind.number, results)):
            if spans and number == spans[-1][1] + 1:
                spans[-1][1] = number
            else:
                spans.append([number, number])
        text = ", ".join(f"{first}-{last}" if first != last else str(first) for first, last in spans)
        return f"{self._kind.noun} {text}" if text.isdecimal() else f"{self._kind.noun}s {text}"


def _grade_names(job: Job) -> tuple[str, ...]:
    return job.config.grades.names if job.config.grades else ()
