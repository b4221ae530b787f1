"""The queue of results that a PLC takes by a handshake, and the rule for `accept`. It knows of no protocol."""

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

LARGEST = 2**31 - 1  # so that a PLC may keep any count in a signed DINT

LENGTHS = (
    *("x_px", "y_px", "outer_diameter_px", "inner_diameter_px"),
    *("x_mm", "y_mm", "outer_diameter_mm", "inner_diameter_mm"),
)
_LENGTHS = PartRows(LENGTHS)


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
    trigger: int = 0  # the number that the PLC gave it
    job: int = 0
    parts: int = 0
    class_number: int = 0
    rows: tuple[threading.Event, ...] = ()  # each is set once a table has one of its rows
    shift_check: bool = False  # it is a known bad part of a start-of-shift check
    lane: int = 0
    grade: int = 0  # from 1, the lowest first
    grade_name: str = ""
    batch: int = 0
    fills_batch: bool = False
    lot: str = ""

    @property
    def is_on_disk(self) -> bool:
        return all(row.is_set() for row in self.rows)

    @property
    def kind(self) -> PartKind:
        """The PLC's totals of grades go by their numbers."""
        grade = str(self.grade) if self.grade else None
        return PartKind(self.crossed, self.verdict, shift_check=self.shift_check, lane=self.lane, grade=grade)


class ShownResult(NamedTuple):
    """The oldest result, at the moment of a read."""

    sequence: int
    result: PlcResult
    age_ms: float
    accept: bool  # the one signal on which a PLC may let the part through
    late: bool
    after_loss: bool  # the result before it was lost
    unrecorded: bool  # its row is not on the disk


class QueueSnapshot(NamedTuple):
    """The totals are those since the PLC last reset them."""

    shown: ShownResult | None
    waiting: int
    tally: Tally
    late: int
    lost: int


class Mishaps(NamedTuple):
    late: list[ShownResult]  # as each was when it was acknowledged
    lost: list[PlcResult]


def may_accept(result: PlcResult, ready: bool, is_late: bool) -> bool:
    """The one rule on which a part may be let through. `ready` is the station's."""
    is_good = result.verdict is Verdict.PASS and result.crossed and not result.shift_check
    return is_good and ready and not is_late and result.is_on_disk


def result_of(report: PartReport | TriggerReport, encoder: int, grades: Sequence[str] = ()) -> PlcResult:
    """`grades` are the names of the job's grades, the lowest first."""
    result = _of_trigger(report, encoder) if isinstance(report, TriggerReport) else _of_part(report, encoder)
    grade = grades.index(result.grade_name) + 1 if result.grade_name in grades else 0
    return result._replace(grade=grade)


def _of_part(report: PartReport, encoder: int) -> PlcResult:
    part = report.part
    cells = zip(_LENGTHS.columns, _LENGTHS.cells(part), strict=True)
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
        rows=report.rows,
    )


def _of_trigger(report: TriggerReport, encoder: int) -> PlcResult:
    """It has the id, place, sizes, lane and grade of its first reject, or else of its first part."""
    trigger = report.trigger
    first = min(report.parts, key=lambda each: not each.part.reasons, default=None)
    of_first = _of_part(first, encoder) if first else PlcResult(0, 0, 0, crossed=True, encoder=encoder)
    batched = [each.part for each in report.parts if each.part.batch]
    filling = [part for part in batched if part.fills_batch]
    return of_first._replace(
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
        rows=report.rows,
    )


@dataclass(slots=True)
class _QueuedResult:
    sequence: int
    result: PlcResult
    after_loss: bool
    was_read: bool = False


class ResultQueue:
    """The results that the PLC has not acknowledged. Time is passed in, and any thread may call.

    Only its own acknowledgement removes a result, so the one on show never changes under the PLC. Sequence numbers
    start from the run's random number, so that one from an earlier run does not fit this one.
    """

    def __init__(self, run: int, capacity: int, max_age_ms: float) -> None:
        self.overflowed = False  # from the first lost result until the queue has been emptied
        self.late = self.lost = 0  # in the whole run
        self._capacity, self._max_age_ms = capacity, max_age_ms
        self._sequence = run
        self._entries: deque[_QueuedResult] = deque()
        self._tally = Tally.empty(judging=True)
        self._late_before_reset = self._lost_before_reset = 0
        self._mishaps = Mishaps([], [])
        self._last_was_lost = False
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, result: PlcResult) -> None:
        with self._lock:
            self._sequence = self._sequence % LARGEST + 1  # never 0, which means no result
            self._tally = self._tally.plus_kinds({result.kind: 1})
            is_full = len(self._entries) >= self._capacity
            if is_full:
                self.overflowed = True
                self.lost += 1
                self._mishaps.lost.append(result)
            else:
                self._entries.append(_QueuedResult(self._sequence, result, self._last_was_lost))
            self._last_was_lost = is_full

    def snapshot(self, now_ns: int, ready: bool, reads_sequence: bool = True) -> QueueSnapshot:
        """`ready` is the station's. A result can be acknowledged only after a snapshot that `reads_sequence`."""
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
        """Any number but that of a result which has been read and is still on show is ignored."""
        with self._lock:
            if not (self._entries and self._entries[0].sequence == sequence and self._entries[0].was_read):
                return
            shown = self._show(self._entries.popleft(), now_ns, ready=False)
            # A part that never crossed is recorded only once it has gone, so its age does not count as late.
            if shown.late and shown.result.crossed and not shown.result.shift_check:
                self.late += 1
                self._mishaps.late.append(shown)
            if not self._entries:
                self.overflowed = False

    def take_mishaps(self) -> Mishaps:
        with self._lock:
            mishaps, self._mishaps = self._mishaps, Mishaps([], [])
        return mishaps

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
