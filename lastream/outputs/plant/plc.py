"""What every link to a PLC does, whatever its protocol: the handshake, the commands and the log of what went wrong.

A PLC that falls behind loses the newest results, which is a fault.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from time import monotonic, perf_counter_ns
from typing import NamedTuple

from lastream.config.links.link import PlcSettings
from lastream.outputs.controls import CheckStatus, JobStatus
from lastream.outputs.health import Fault
from lastream.outputs.link import Link, LinkContext
from lastream.outputs.output import Announcer, Event, LateLossError, PartReport, TriggerReport, linger
from lastream.outputs.plant.commands import Commands, Encoder
from lastream.outputs.plant.results import PlcResult, QueueSnapshot, ResultQueue, result_of
from lastream.system.scheduling import stand_aside

LONGEST_STORE_WAIT_S = 1.0
LOG_EVERY_S = 5.0  # late and lost parts are gathered, so that a PLC in trouble cannot flood the log
OVERFLOW = "The PLC has left the queue of results full. Results were lost, and none is accepted until it is empty."


class PlcView(NamedTuple):
    """All that a PLC can read, at one moment."""

    ready: bool
    ending: bool  # the run is over, and waits a little for its last results to be taken
    faults: list[Fault]
    frames: int  # the heartbeat
    run: int  # a random number, which tells the PLC of a restart
    job: JobStatus
    queue: QueueSnapshot
    check: CheckStatus = CheckStatus()


class _ResultKind(NamedTuple):
    """What a PLC gets one result for."""

    report: type[PartReport | TriggerReport]
    noun: str
    number: Callable[[PlcResult], int]  # by which its table knows it


_PARTS = _ResultKind(PartReport, "part", lambda result: result.part_id)
_TRIGGERS = _ResultKind(TriggerReport, "trigger", lambda result: result.frame)


class PlcLink(Announcer, Link[PartReport | TriggerReport]):
    """A subclass only translates: it shows the PLC `view`, and passes on what the PLC writes.

    That goes to `acknowledge`, `commands` and `encoder`. `commands` is None unless the job allows them.
    """

    unit = "results"

    def __init__(self, settings: PlcSettings, context: LinkContext) -> None:
        self._kind = _TRIGGERS if context.job.is_triggered else _PARTS
        self.kinds = (self._kind.report,)
        self.store_wait_s = min(settings.max_age_ms / 3000, LONGEST_STORE_WAIT_S)  # so that it is not also late
        self.commands = Commands(context.controls, self._reset_totals) if settings.allow_commands else None
        self.encoder = Encoder()
        self._context = context
        self._max_age_ms = settings.max_age_ms
        self._run = int(context.run_id[-8:], 16)
        self._queue = ResultQueue(self._run, settings.queue_results, settings.max_age_ms)
        self._tell: Callable[[Event], None] = lambda event: None
        self._ending = self._told_of_overflow = False
        self._next_log_s = 0.0
        context.health.watch(Fault.OVERFLOW, lambda: OVERFLOW if self._queue.overflowed else None)

    def view(self, reads_sequence: bool = True) -> PlcView:
        """Work it out for each request, so that `accept` cannot go stale.

        A result can be acknowledged only once its sequence number has been read.
        """
        stand_aside()  # a PLC that polls hard would otherwise delay the very result that it waits for
        health, controls = self._context.health, self._context.controls
        check = controls.check()  # first, as a check that fails raises its fault before it ends
        faults = list(health.faults())
        ready = health.is_ready_with(faults) and not check.state.holds_back  # from what this very view shows
        queue = self._queue.snapshot(perf_counter_ns(), ready, reads_sequence)
        return PlcView(ready, self._ending, faults, health.frames, self._run, controls.job, queue, check)

    def acknowledge(self, sequence: int) -> None:
        self._queue.acknowledge(sequence, perf_counter_ns())

    @abstractmethod
    def disconnect(self) -> None:
        """Stop serving the PLC. It has had its chance to take the last results."""

    def start(self, tell: Callable[[Event], None]) -> None:
        self._tell = tell

    def announce(self, report: PartReport | TriggerReport) -> None:
        at_ns = report.request.at_ns if isinstance(report, TriggerReport) and report.request else report.captured_ns
        self._queue.add(result_of(report, self.encoder.count_at(at_ns)))
        self.idle()

    def idle(self) -> None:
        self._log_overflow()
        if monotonic() >= self._next_log_s and self._log_mishaps():
            self._next_log_s = monotonic() + LOG_EVERY_S

    def close(self) -> None:
        self._ending = True
        linger(lambda: len(self._queue))
        self.disconnect()
        self._log_overflow()
        self._log_mishaps()
        if left := self._queue.waiting():
            self._tell(Event("results lost", f"The run ended before the PLC acknowledged {self._named(left)}."))
        if lost := self._queue.lost + len(left):
            raise LateLossError(f"the PLC did not acknowledge them; they are in {self._kind.noun}s.csv", lost)

    def _reset_totals(self) -> None:
        self._queue.reset_totals()
        self._tell(Event("totals reset", "The PLC has reset its totals."))

    def _log_overflow(self) -> None:
        if self._queue.overflowed != self._told_of_overflow:
            self._told_of_overflow = not self._told_of_overflow
            recovered = Event("output recovered", "The PLC has emptied the queue of results.")
            self._tell(Event("overflow", OVERFLOW) if self._told_of_overflow else recovered)

    def _log_mishaps(self) -> bool:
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
