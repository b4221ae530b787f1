"""The queue of results and its handshake. Time is passed in, and any thread may call."""

import threading
from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

from lastream.inspection.verdict import Verdict
from lastream.outputs.modbus.registers import LARGEST, Counts, Flag, Result, Shown


@dataclass(slots=True)
class _Entry:
    sequence: int
    result: Result
    after_loss: bool
    was_read: bool = False


class View(NamedTuple):
    shown: Shown | None
    waiting: int
    counts: Counts


class Mishaps(NamedTuple):
    late: list[tuple[int, float]]  # part ids, each with its age in ms when it was acknowledged
    lost: list[int]  # part ids


class ResultQueue:
    """Only its own acknowledgement removes a result, so the one on show never changes under the PLC.

    Sequence numbers start from the run's random number, so that one from an earlier run does not fit this one.
    """

    def __init__(self, run: int, capacity: int, max_age_ms: float) -> None:
        self.overflowed = False  # from the first lost result until the queue has been emptied
        self._capacity, self._max_age_ms = capacity, max_age_ms
        self._sequence = run
        self._entries: deque[_Entry] = deque()
        self._counts = Counts()
        self._mishaps = Mishaps([], [])
        self._last_was_lost = False
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def lost(self) -> int:
        return self._counts.lost

    def add(self, result: Result) -> None:
        with self._lock:
            self._sequence = self._sequence % LARGEST + 1  # never 0, which means no result
            self._count(result)
            is_full = len(self._entries) >= self._capacity
            if is_full:
                self.overflowed = True
                self._counts.lost += 1
                self._mishaps.lost.append(result.part_id)
            else:
                self._entries.append(_Entry(self._sequence, result, self._last_was_lost))
            self._last_was_lost = is_full

    def view(self, now_ns: int, ready: bool, reads_sequence: bool = True) -> View:
        with self._lock:
            shown = None
            if self._entries:
                self._entries[0].was_read |= reads_sequence
                shown = self._show(self._entries[0], now_ns, ready)
            return View(shown, len(self._entries), replace(self._counts))

    def acknowledge(self, sequence: int, now_ns: int) -> None:
        """Any number but that of a result which has been read and is still on show is ignored."""
        with self._lock:
            if not (self._entries and self._entries[0].sequence == sequence and self._entries[0].was_read):
                return
            shown = self._show(self._entries.popleft(), now_ns, ready=False)
            # A part that never crossed is recorded once it has gone, so it is old through no one's fault.
            if Flag.LATE in shown.flags and shown.result.crossed:
                self._counts.late += 1
                self._mishaps.late.append((shown.result.part_id, shown.age_ms))
            self.overflowed &= bool(self._entries)

    def take_mishaps(self) -> Mishaps:
        with self._lock:
            mishaps, self._mishaps = self._mishaps, Mishaps([], [])
        return mishaps

    def part_ids(self) -> list[int]:
        with self._lock:
            return [entry.result.part_id for entry in self._entries]

    def _show(self, entry: _Entry, now_ns: int, ready: bool) -> Shown:
        result = entry.result
        age_ms = (now_ns - result.captured_ns) / 1e6
        late = age_ms > self._max_age_ms
        accept = result.verdict is Verdict.PASS and result.crossed and ready and not (late or self.overflowed)
        flags = accept * Flag.ACCEPT | result.crossed * Flag.CROSSED | late * Flag.LATE
        return Shown(entry.sequence, Flag(flags | entry.after_loss * Flag.AFTER_LOSS), age_ms, result)

    def _count(self, result: Result) -> None:
        counts = self._counts
        if result.crossed:
            counts.counted += 1
            counts.passed += result.verdict is Verdict.PASS
            counts.failed += result.verdict is Verdict.FAIL
            counts.unknown += result.verdict is Verdict.UNKNOWN
        else:
            counts.uncrossed += 1
