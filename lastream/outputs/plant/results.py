"""The queue of results that a PLC takes by a handshake, and the rule for `accept`, independent of any protocol."""

import math
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lastream.outputs.output import PartReport, TriggerReport
from lastream.outputs.run_tables import PartRows
from lastream.values.part import PartKind, Tally
from lastream.values.verdict import Reason, Verdict

MAX_DINT = 2**31 - 1  # the largest value of a PLC's signed 32-bit integer; counts wrap beyond it

LENGTH_COLUMNS = (
    *("x_px", "y_px", "outer_diameter_px", "inner_diameter_px"),
    *("x_mm", "y_mm", "outer_diameter_mm", "inner_diameter_mm"),
)
_LENGTH_ROWS = PartRows(LENGTH_COLUMNS)


class PlcResult(NamedTuple):
    """A part's or a trigger's result, without what depends on the moment of a read, such as its age."""

    part_id: int
    frame: int
    captured_ns: int
    crossed: bool
    verdict: Verdict | None = None
    reasons: tuple[Reason, ...] = ()
    recipe: int = 0
    lengths: Mapping[str, float] = {}  # by column, rounded as in parts.csv; those not measured are left out
    encoder: int = 0
    trigger: int = 0  # the number that the PLC sent with the trigger
    job: int = 0
    parts: int = 0
    class_number: int = 0
    stored_flags: tuple[threading.Event, ...] = ()  # all are set once its rows have been written
    shift_check: bool = False  # it is a known bad part of a start-of-shift check
    lane: int = 0
    grade: int = 0  # from 1, the lowest first
    grade_name: str = ""
    batch: int = 0
    fills_batch: bool = False
    lot: str = ""

    @property
    def is_on_disk(self) -> bool:
        return all(stored.is_set() for stored in self.stored_flags)

    @property
    def kind(self) -> PartKind:
        """The key under which the PLC's totals count this result. A grade goes by its number there, not its name."""
        grade = str(self.grade) if self.grade else None
        return PartKind(self.crossed, self.verdict, shift_check=self.shift_check, lane=self.lane, grade=grade)


class ShownResult(NamedTuple):
    """The result that the PLC is shown: the oldest in the queue, as it is at the moment of a read."""

    sequence: int
    result: PlcResult
    age_ms: float
    accept: bool  # the one signal on which a PLC may let the part through
    late: bool
    after_loss: bool  # the result before it was lost
    unrecorded: bool  # its row is not on the disk


class QueueSnapshot(NamedTuple):
    """The queue at one moment. The totals are those since the PLC last reset them."""

    shown: ShownResult | None
    waiting: int
    tally: Tally
    late: int
    lost: int


class LateAndLost(NamedTuple):
    """The results that were acknowledged late, and those that did not fit in the queue."""

    late: list[ShownResult]  # as each was when it was acknowledged
    lost: list[PlcResult]


def may_accept(result: PlcResult, ready: bool, is_late: bool) -> bool:
    """Whether a part may be let through. Every link uses this rule. `ready` is whether the station is ready."""
    is_good = result.verdict is Verdict.PASS and result.crossed and not result.shift_check
    return is_good and ready and not is_late and result.is_on_disk


def result_of(report: PartReport | TriggerReport, encoder: int, grades: Sequence[str] = ()) -> PlcResult:
    """The PLC's result for a report. `grades` are the names of the job's grades, the lowest first."""
    if isinstance(report, TriggerReport):
        result = _result_of_trigger(report, encoder)
    else:
        result = _result_of_part(report, encoder)
    grade = grades.index(result.grade_name) + 1 if result.grade_name in grades else 0
    return result._replace(grade=grade)


def _result_of_part(report: PartReport, encoder: int) -> PlcResult:
    part = report.part
    cells = zip(_LENGTH_ROWS.columns, _LENGTH_ROWS.cells(part), strict=True)
    lengths = {column: float(str(cell)) for column, cell in cells if cell}
    return PlcResult(
        part.id,
        part.frame,
        report.captured_ns,
        part.crossed,
        part.verdict,
        part.reasons,
        recipe=part.recipe if part.verdict else 0,
        lengths={column: length for column, length in lengths.items() if math.isfinite(length)},
        encoder=encoder,
        job=part.job,
        parts=1,
        class_number=report.class_number,
        shift_check=part.shift_check,
        lane=part.lane or 0,
        grade_name=part.grade or "",
        batch=part.batch or 0,
        fills_batch=part.fills_batch,
        lot=part.lot,
        stored_flags=report.stored_flags,
    )


def _result_of_trigger(report: TriggerReport, encoder: int) -> PlcResult:
    """A trigger's result has the id, position, sizes, lane and grade of its first reject, or else of its first part."""
    trigger = report.trigger
    rejects = [part_report for part_report in report.parts if part_report.part.reasons]
    if candidates := rejects or report.parts:
        result = _result_of_part(candidates[0], encoder)
    else:
        result = PlcResult(0, 0, 0, crossed=True, encoder=encoder)
    batched = [part_report.part for part_report in report.parts if part_report.part.batch]
    filling = [part for part in batched if part.fills_batch]  # a batch that is now full is the one to report
    return result._replace(
        frame=trigger.frame,
        captured_ns=report.captured_ns,
        verdict=trigger.verdict,
        reasons=trigger.reasons,
        recipe=trigger.recipe,
        trigger=report.request.number if report.request else 0,
        job=trigger.job,
        parts=trigger.parts or 0,
        shift_check=trigger.shift_check,
        batch=next((part.batch or 0 for part in filling or batched), 0),
        fills_batch=bool(filling),
        lot=trigger.lot,
        stored_flags=report.stored_flags,
    )


@dataclass(slots=True)
class _QueuedResult:
    sequence: int
    result: PlcResult
    after_loss: bool
    was_read: bool = False


class ResultQueue:
    """The results that the PLC has not acknowledged. It is thread-safe, and reads no clock: the time is passed in.

    A result leaves the queue only when it is acknowledged, so the shown one never changes while the PLC handles it.
    Sequence numbers start from the run's random number, so an acknowledgement from an earlier run matches nothing.
    """

    def __init__(self, run: int, capacity: int, max_age_ms: float) -> None:
        self.overflowed = False  # from the first lost result until the queue has been emptied
        self.late = self.lost = 0  # in the whole run
        self._capacity, self._max_age_ms = capacity, max_age_ms
        self._sequence = run
        self._entries: deque[_QueuedResult] = deque()
        self._tally = Tally.empty(judging=True)
        self._late_before_reset = self._lost_before_reset = 0
        self._late_and_lost = LateAndLost([], [])
        self._last_was_lost = False
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, result: PlcResult) -> None:
        with self._lock:
            self._sequence = self._sequence % MAX_DINT + 1  # never 0, which means no result
            self._tally = self._tally.plus_kinds({result.kind: 1})
            is_full = len(self._entries) >= self._capacity
            if is_full:
                self.overflowed = True
                self.lost += 1
                self._late_and_lost.lost.append(result)
            else:
                self._entries.append(_QueuedResult(self._sequence, result, self._last_was_lost))
            self._last_was_lost = is_full

    def snapshot(self, now_ns: int, ready: bool, reads_sequence: bool = True) -> QueueSnapshot:
        """The queue as the PLC sees it now. `ready` is whether the station is ready.

        `reads_sequence` is whether the PLC is shown the sequence number. Only then can it acknowledge the result.
        """
        with self._lock:
            shown = None
            if self._entries:
                self._entries[0].was_read |= reads_sequence
                shown = self._show(self._entries[0], now_ns, ready)
            late = self.late - self._late_before_reset
            lost = self.lost - self._lost_before_reset
            return QueueSnapshot(shown, len(self._entries), self._tally, late, lost)

    def reset_totals(self) -> None:
        with self._lock:
            self._tally = Tally.empty(judging=True)
            self._late_before_reset = self.late
            self._lost_before_reset = self.lost

    def acknowledge(self, sequence: int, now_ns: int) -> None:
        """Remove the shown result, if this is its sequence number and the PLC has read it. Otherwise do nothing."""
        with self._lock:
            if not self._entries:
                return
            oldest = self._entries[0]
            if oldest.sequence != sequence or not oldest.was_read:
                return
            self._entries.popleft()
            shown = self._show(oldest, now_ns, ready=False)
            # A part that never crossed is recorded only once it has gone, so its age does not count as late.
            if shown.late and shown.result.crossed and not shown.result.shift_check:
                self.late += 1
                self._late_and_lost.late.append(shown)
            if not self._entries:
                self.overflowed = False

    def take_late_and_lost(self) -> LateAndLost:
        """The late and lost results since the last call."""
        with self._lock:
            late_and_lost, self._late_and_lost = self._late_and_lost, LateAndLost([], [])
        return late_and_lost

    def waiting(self) -> list[PlcResult]:
        with self._lock:
            return [entry.result for entry in self._entries]

    def _show(self, entry: _QueuedResult, now_ns: int, ready: bool) -> ShownResult:
        result = entry.result
        age_ms = (now_ns - result.captured_ns) / 1e6
        late = age_ms > self._max_age_ms
        unrecorded = not result.is_on_disk
        accept = may_accept(result, ready and not self.overflowed, late)
        return ShownResult(entry.sequence, result, age_ms, accept, late, entry.after_loss, unrecorded)
