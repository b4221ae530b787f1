"""The register map of docs/plc.md, and the queue of results that the PLC takes by a handshake.

Each field is one or two registers, with the high word first.
"""

import math
import struct
import threading
from collections import deque
from dataclasses import dataclass
from enum import IntFlag
from typing import NamedTuple

from lastream.outputs.health import Fault
from lastream.outputs.run_tables import DECIMALS, PartRows
from lastream.part import Part, PartKind, Tally
from lastream.verdict import Reason, Verdict

MAP_VERSION = 1
ACKNOWLEDGE, STATION, RESULT, END = 0, 2, 10, 54  # where each block starts; the totals follow the result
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
_STATION, _RESULT, _TOTALS = struct.Struct(">4HIH2x"), struct.Struct(">I4H4I6i8x"), struct.Struct(">7I")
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


class PlcResult(NamedTuple):
    """What never changes of a part's result."""

    part_id: int
    frame: int
    captured_ns: int
    crossed: bool
    verdict: Verdict | None = None
    reasons: tuple[Reason, ...] = ()
    recipe: int = 0
    lengths: tuple[int, ...] = (0,) * 6


class ShownResult(NamedTuple):
    """The oldest result, at the moment of a read."""

    sequence: int
    flags: Flag
    age_ms: float
    result: PlcResult


def result_of(part: Part, captured_ns: int) -> PlcResult:
    """Lengths are whole numbers: the digits in parts.csv without the decimal point."""
    cells = zip(_LENGTHS.columns, _LENGTHS.cells(part), strict=True)
    lengths = tuple(_scaled(str(cell), DECIMALS[column[-2:]]) for column, cell in cells)
    result = PlcResult(part.id, part.frame, captured_ns, part.crossed, lengths=lengths)
    if part.verdict:
        return result._replace(verdict=part.verdict, reasons=part.reasons, recipe=part.recipe)
    return result


def station_block(status: StatusBits, faults: list[Fault], frames: int, run: int, waiting: int) -> bytes:
    return _STATION.pack(MAP_VERSION, status, sum(map(FAULT_BITS.__getitem__, faults)), frames & 0xFFFF, run, waiting)


def result_block(shown: ShownResult | None) -> bytes:
    if shown is None:
        return bytes(_RESULT.size)
    result = shown.result
    codes = [reason.code for reason in result.reasons]
    return _RESULT.pack(
        shown.sequence,
        shown.flags,
        VERDICT_CODES[result.verdict],
        codes[0] if codes else 0,
        result.recipe & 0xFFFF,
        sum(1 << (code - 1) for code in set(codes)),
        min(max(round(shown.age_ms), 0), LARGEST),
        result.part_id & LARGEST,
        result.frame & LARGEST,
        *result.lengths,
    )


def totals_block(tally: Tally, late: int, lost: int) -> bytes:
    verdicts = (tally.verdicts[verdict] for verdict in (Verdict.PASS, Verdict.FAIL, Verdict.UNKNOWN))
    return _TOTALS.pack(*(total & LARGEST for total in (tally.counted, *verdicts, tally.uncrossed, late, lost)))


def words(station: bytes, result: bytes, totals: bytes) -> tuple[int, ...]:
    """The registers from STATION to END."""
    return _WORDS.unpack(station + result + totals)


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

    def __init__(self, run: int, capacity: int, max_age_ms: float) -> None:
        self.overflowed = False  # from the first lost result until the queue has been emptied
        self._capacity, self._max_age_ms = capacity, max_age_ms
        self._sequence = run
        self._entries: deque[_QueuedResult] = deque()
        self._tally = Tally.empty(judging=True)
        self.late = self.lost = 0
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
                self._mishaps.lost.append(result.part_id)
            else:
                self._entries.append(_QueuedResult(self._sequence, result, self._last_was_lost))
            self._last_was_lost = is_full

    def snapshot(self, now_ns: int, ready: bool, reads_sequence: bool = True) -> QueueSnapshot:
        with self._lock:
            shown = None
            if self._entries:
                self._entries[0].was_read |= reads_sequence
                shown = self._show(self._entries[0], now_ns, ready)
            return QueueSnapshot(shown, len(self._entries), self._tally, self.late, self.lost)

    def acknowledge(self, sequence: int, now_ns: int) -> None:
        """Any number but that of a result which has been read and is still on show is ignored."""
        with self._lock:
            if not (self._entries and self._entries[0].sequence == sequence and self._entries[0].was_read):
                return
            shown = self._show(self._entries.popleft(), now_ns, ready=False)
            # A part that never crossed is recorded only once it has gone, so its age does not count as late.
            if Flag.LATE in shown.flags and shown.result.crossed:
                self.late += 1
                self._mishaps.late.append((shown.result.part_id, shown.age_ms))
            self.overflowed &= bool(self._entries)

    def take_mishaps(self) -> Mishaps:
        with self._lock:
            mishaps, self._mishaps = self._mishaps, Mishaps([], [])
        return mishaps

    def part_ids(self) -> list[int]:
        with self._lock:
            return [entry.result.part_id for entry in self._entries]

    def _show(self, entry: _QueuedResult, now_ns: int, ready: bool) -> ShownResult:
        result = entry.result
        age_ms = (now_ns - result.captured_ns) / 1e6
        late = age_ms > self._max_age_ms
        accept = result.verdict is Verdict.PASS and result.crossed and ready and not (late or self.overflowed)
        flags = accept * Flag.ACCEPT | result.crossed * Flag.CROSSED | late * Flag.LATE
        return ShownResult(entry.sequence, Flag(flags | entry.after_loss * Flag.AFTER_LOSS), age_ms, result)
