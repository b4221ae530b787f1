"""The register map of docs/plc.md, and the queue of results that the PLC takes by a handshake.

Each field is one or two registers, which are packed with the high word first.
"""

import math
import struct
import threading
from collections import deque
from dataclasses import dataclass
from enum import IntFlag
from operator import attrgetter
from typing import NamedTuple

from lastream.outputs.controls import JobStatus
from lastream.outputs.health import Fault
from lastream.outputs.output import PartReport, TriggerReport
from lastream.outputs.run_tables import DECIMALS, PartRows
from lastream.values.part import PartKind, Tally
from lastream.values.verdict import Reason, Verdict

MAP_VERSION = 1
ACKNOWLEDGE, STATION, RESULT, END = 0, 2, 10, 64  # where each block starts; the totals and the jobs follow the result
ENCODER, TRIGGER, JOB, RESET, COMMANDS_END = 100, 102, 103, 104, 105
LARGEST = 2**31 - 1  # so that a PLC may keep any count in a signed DINT

VERDICT_CODES = {None: 0, Verdict.PASS: 1, Verdict.FAIL: 2, Verdict.UNKNOWN: 3}
FAULT_BITS = {
    Fault.CAMERA: 1 << 0,
    Fault.STUCK: 1 << 1,
    Fault.DISK: 1 << 2,
    Fault.OVERFLOW: 1 << 3,
    Fault.BROKER: 1 << 4,
    Fault.FIDUCIAL: 1 << 5,
    Fault.LIGHTING: 1 << 6,
    Fault.TRACKING: 1 << 7,
}

_LENGTHS = PartRows(
    ("x_px", "y_px", *(f"{rim}_diameter_{unit}" for unit in ("px", "mm") for rim in ("outer", "inner")))
)
_STATION, _RESULT, _TOTALS = struct.Struct(">4HIH2x"), struct.Struct(">I4H4I6i2I"), struct.Struct(">7I")
_JOBS = struct.Struct(">4H4x4H")
_PAIRS = (6, 10, *range(16, 54, 2))
_WORDS = struct.Struct(f">{END - STATION}H")


class StatusBits(IntFlag):
    READY = 1
    FAULT = 2
    ENDING = 4


class Flag(IntFlag):
    ACCEPT = 1
    CROSSED = 2
    LATE = 4
    AFTER_LOSS = 8
    UNRECORDED = 16


class PlcResult(NamedTuple):
    """What never changes of a part's or a trigger's result."""

    part_id: int
    frame: int
    captured_ns: int
    crossed: bool
    verdict: Verdict | None = None
    reasons: tuple[Reason, ...] = ()
    recipe: int = 0
    lengths: tuple[int, ...] = (0,) * 6
    encoder: int = 0
    trigger: int = 0  # the number that the PLC gave it
    job: int = 0
    parts: int = 0
    class_number: int = 0
    rows: tuple[threading.Event, ...] = ()  # each is set once a table has one of its rows


class ShownResult(NamedTuple):
    """The oldest result, at the moment of a read."""

    sequence: int
    flags: Flag
    age_ms: float
    result: PlcResult


def result_of(report: PartReport | TriggerReport, encoder: int) -> PlcResult:
    """Lengths are whole numbers: the digits in parts.csv without the decimal point."""
    if isinstance(report, TriggerReport):
        # Its first reject, or else its first part, stands for it.
        trigger, shown = report.trigger, min(report.parts, key=lambda each: not each.part.reasons, default=None)
        result = result_of(shown, encoder) if shown else PlcResult(0, 0, 0, True, encoder=encoder)
        return result._replace(
            **{name: getattr(trigger, name) for name in ("frame", "verdict", "reasons", "recipe", "job")},
            captured_ns=report.captured_ns,
            parts=trigger.parts or 0,
            rows=report.rows,
            trigger=report.request.number if report.request else 0,
        )
    part = report.part
    cells = zip(_LENGTHS.columns, _LENGTHS.cells(part), strict=True)
    lengths = tuple(_scaled(str(cell), DECIMALS[column[-2:]]) for column, cell in cells)
    result = PlcResult(part.id, part.frame, report.captured_ns, part.crossed, part.verdict, part.reasons)
    result = result._replace(recipe=part.recipe if part.verdict else 0, lengths=lengths, encoder=encoder)
    return result._replace(job=part.job, parts=1, class_number=report.class_number, rows=report.rows)


def station_block(status: StatusBits, faults: list[Fault], frames: int, run: int, waiting: int) -> bytes:
    return _STATION.pack(MAP_VERSION, status, sum(map(FAULT_BITS.__getitem__, faults)), frames & 0xFFFF, run, waiting)


def result_block(shown: ShownResult | None) -> bytes:
    if shown is None:
        return bytes(_RESULT.size)
    result = shown.result
    codes = [reason.code for reason in result.reasons]
    high_reasons, reasons = divmod(sum(1 << (code - 1) for code in set(codes)), 1 << 32)
    return _RESULT.pack(
        shown.sequence,
        shown.flags,
        VERDICT_CODES[result.verdict],
        codes[0] if codes else 0,
        result.recipe & 0xFFFF,
        reasons,
        min(max(round(shown.age_ms), 0), LARGEST),
        result.part_id & LARGEST,
        result.frame & LARGEST,
        *result.lengths,
        high_reasons,
        result.encoder,
    )


def totals_block(tally: Tally, late: int, lost: int) -> bytes:
    verdicts = (tally.verdicts[verdict] for verdict in (Verdict.PASS, Verdict.FAIL, Verdict.UNKNOWN))
    return _TOTALS.pack(*(total & LARGEST for total in (tally.counted, *verdicts, tally.uncrossed, late, lost)))


def jobs_block(job: JobStatus, shown: ShownResult | None) -> bytes:
    result = shown.result if shown else PlcResult(0, 0, 0, False)
    of_result = result.trigger, result.job, min(result.parts, 0xFFFF), result.class_number
    return _JOBS.pack(job.number, job.asked, job.state, job.refusal, *of_result)


def words(blocks: bytes, low_first: bool) -> list[int]:
    """The registers from STATION to END."""
    registers = list(_WORDS.unpack(blocks))
    for first in _PAIRS if low_first else ():
        at = first - STATION
        registers[at], registers[at + 1] = registers[at + 1], registers[at]
    return registers


def _scaled(cell: str, decimals: int) -> int:
    value = float(cell or 0)
    return max(-LARGEST, min(round(value * 10**decimals), LARGEST)) if math.isfinite(value) else 0


@dataclass(slots=True)
class _QueuedResult:
    sequence: int
    result: PlcResult
    after_loss: bool
    was_read: bool = False


class QueueSnapshot(NamedTuple):
    shown: ShownResult | None
    waiting: int
    tally: Tally
    late: int
    lost: int


class Mishaps(NamedTuple):
    late: list[tuple[int, float]]  # part ids, each with its age in ms when it was acknowledged
    lost: list[int]  # part ids


class ResultQueue:
    """The results that the PLC has not acknowledged. Time is passed in, and any thread may call.

    Only its own acknowledgement removes a result, so the one on show never changes under the PLC. Sequence numbers
    start from the run's random number, so that one from an earlier run does not fit this one.
    """

    def __init__(self, run: int, capacity: int, max_age_ms: float, of_triggers: bool = False) -> None:
        self._id_of = attrgetter("frame" if of_triggers else "part_id")
        self.overflowed = False  # from the first lost result until the queue has been emptied
        self._capacity, self._max_age_ms = capacity, max_age_ms
        self._sequence = run
        self._entries: deque[_QueuedResult] = deque()
        self._tally = Tally.empty(judging=True)
        self.late = self.lost = 0
        self._before_reset = (0, 0)
        self._mishaps = Mishaps([], [])
        self._last_was_lost = False
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, result: PlcResult) -> None:
        with self._lock:
            self._sequence = self._sequence % LARGEST + 1  # never 0, which means no result
            self._tally = self._tally.plus_kinds({PartKind(result.crossed, result.verdict): 1})
            is_full = len(self._entries) >= self._capacity
            if is_full:
                self.overflowed = True
                self.lost += 1
                self._mishaps.lost.append(self._id_of(result))
            else:
                self._entries.append(_QueuedResult(self._sequence, result, self._last_was_lost))
            self._last_was_lost = is_full

    def snapshot(self, now_ns: int, ready: bool, reads_sequence: bool = True) -> QueueSnapshot:
        with self._lock:
            shown = None
            if self._entries:
                self._entries[0].was_read |= reads_sequence
                shown = self._show(self._entries[0], now_ns, ready)
            since_reset = self.late - self._before_reset[0], self.lost - self._before_reset[1]
            return QueueSnapshot(shown, len(self._entries), self._tally, *since_reset)

    def reset_totals(self) -> None:
        with self._lock:
            self._tally, self._before_reset = Tally.empty(judging=True), (self.late, self.lost)

    def acknowledge(self, sequence: int, now_ns: int) -> None:
        """Any number but that of a result which has been read and is still on show is ignored."""
        with self._lock:
            if not (self._entries and self._entries[0].sequence == sequence and self._entries[0].was_read):
                return
            shown = self._show(self._entries.popleft(), now_ns, ready=False)
            # A part that never crossed is recorded only once it has gone, so its age does not count as late.
            if Flag.LATE in shown.flags and shown.result.crossed:
                self.late += 1
                self._mishaps.late.append((self._id_of(shown.result), shown.age_ms))
            self.overflowed &= bool(self._entries)

    def take_mishaps(self) -> Mishaps:
        with self._lock:
            mishaps, self._mishaps = self._mishaps, Mishaps([], [])
        return mishaps

    def part_ids(self) -> list[int]:
        with self._lock:
            return [self._id_of(entry.result) for entry in self._entries]

    def _show(self, entry: _QueuedResult, now_ns: int, ready: bool) -> ShownResult:
        result = entry.result
        age_ms = (now_ns - result.captured_ns) / 1e6
        late = age_ms > self._max_age_ms
        unrecorded = not all(row.is_set() for row in result.rows)
        is_good = result.verdict is Verdict.PASS and result.crossed
        accept = is_good and ready and not (late or unrecorded or self.overflowed)
        flags = accept * Flag.ACCEPT | result.crossed * Flag.CROSSED | late * Flag.LATE | unrecorded * Flag.UNRECORDED
        return ShownResult(entry.sequence, Flag(flags | entry.after_loss * Flag.AFTER_LOSS), age_ms, result)
