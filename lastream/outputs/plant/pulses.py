"""Schedules the pulses of one signal of an I/O module. It reads no clock, and is independent of any protocol."""

from bisect import insort
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lastream.config.links.io import Signal, Span, Unit
from lastream.outputs.plant.travel import Travel
from lastream.values.part import Part


class BeltItem(NamedTuple):
    """What a pulse is for: a part on its way down the belt or, in triggered mode, all that one picture shows."""

    name: str  # such as "part 12"
    is_accepted: bool
    is_rejected: bool  # both are False for a part that was only counted
    parts: Sequence[Part]  # for their lanes, grades and batches
    crossed: bool = True
    is_known_bad: bool = False  # in a start-of-shift check
    may_lack_parts: bool = False  # a trigger's picture was lost, or did not show the expected number of parts


class MissedPulse(NamedTuple):
    """A pulse that could not be given at the right place."""

    item: BeltItem
    coil: int
    late_ms: float | None  # None if the belt's travel was unknown


@dataclass(slots=True)
class _Pulse:
    item: BeltItem
    start: float  # the travel at which it starts, in the unit of its signal's delay
    is_veto: bool  # a veto holds `accept` off, so that a good part's pulse cannot let a bad neighbour through
    begun_ns: int | None = None


class PulseSchedule:
    """The pulses of one signal, from when they are planned until they end. Pulses that overlap merge."""

    def __init__(self, signal: Signal, travels: Mapping[Unit, Travel], max_late_ms: float) -> None:
        self.signal = signal
        self.is_delayed = signal.delay is not None
        delay = signal.delay or Span(0.0, "ms")
        self._delay, self.unit = delay.amount, delay.unit
        self._length = signal.length
        self._travel = travels[self.unit]
        self._max_late_ms = max_late_ms
        self._loss_count = self._travel.loss_count  # as it was when the pulses below were planned
        self._waiting: list[_Pulse] = []  # in the order in which they start
        self._active: list[_Pulse] = []
        self._rejects_in_a_row = 0
        self._misses: list[MissedPulse] = []

    def __len__(self) -> int:
        return len(self._waiting) + len(self._active)

    def add(self, item: BeltItem, line_position: float | None) -> None:
        """Plan a pulse for the item, if this signal applies to it.

        `line_position` is the belt's travel when the item was on the counting line, or None if that is not known.
        """
        signal = self.signal
        if not self._is_in_lane(item):
            return
        needs_pulse = self._needs_pulse(item)
        is_veto = signal.when == "accept" and not needs_pulse
        if not (needs_pulse or is_veto):
            return
        if line_position is None:
            if needs_pulse:
                self._misses.append(MissedPulse(item, signal.coil, None))
            return
        self._drop_if_travel_lost()
        pulse = _Pulse(item, line_position + self._delay, is_veto)
        insort(self._waiting, pulse, key=lambda waiting: waiting.start)

    def is_on(self, now_ns: int) -> bool:
        """Start and end the pulses that are due, and return whether the coil is on."""
        self._drop_if_travel_lost()
        position = self._travel.at(now_ns)
        while self._waiting and position is not None and position >= self._waiting[0].start:
            self._begin(self._waiting.pop(0), now_ns)
        self._active = [pulse for pulse in self._active if not self._has_ended(pulse, now_ns, position)]
        if self.signal.when == "accept" and (position is None or any(pulse.is_veto for pulse in self._active)):
            return False
        return bool(self._active)

    def next_change_ns(self) -> int | None:
        """When a pulse will next start or end, at the belt's present speed."""
        times = [self._end_ns(pulse) for pulse in self._active]
        if self._waiting:
            times.append(self._travel.time_of(self._waiting[0].start))
        return min((at_ns for at_ns in times if at_ns is not None), default=None)

    def take_misses(self) -> list[MissedPulse]:
        misses, self._misses = self._misses, []
        return misses

    def waiting_items(self) -> list[BeltItem]:
        """The items whose pulses have not started yet."""
        return [pulse.item for pulse in self._waiting if not pulse.is_veto]

    def _is_in_lane(self, item: BeltItem) -> bool:
        """Whether the item is in this signal's lane. An unseen part may be in any lane, so it is rejected in all."""
        signal = self.signal
        if signal.lane is None or (signal.when == "reject" and item.may_lack_parts):
            return True
        return any(part.lane == signal.lane for part in item.parts)

    def _needs_pulse(self, item: BeltItem) -> bool:
        """Whether the item meets the signal's condition. Call it once for each item, as it counts rejects in a row."""
        signal = self.signal
        if signal.grade is not None and all(part.grade != signal.grade for part in item.parts):
            return False
        if signal.when == "reject":
            return item.is_rejected
        if signal.when == "accept":
            return item.is_accepted
        if not item.crossed or item.is_known_bad:
            return False
        if signal.when == "rejects_in_a_row":
            self._rejects_in_a_row = self._rejects_in_a_row + 1 if item.is_rejected else 0
            return self._rejects_in_a_row >= (signal.count or 1)
        if signal.when == "batch_full":
            return any(part.fills_batch for part in item.parts)
        return signal.when == "lane" or not item.is_rejected  # `when: grade` sends no reject to a grade's bin

    def _drop_if_travel_lost(self) -> None:
        """Give up the pulses that were planned before the travel was lost, as their positions are unknown."""
        if self._loss_count != self._travel.loss_count:
            self._loss_count = self._travel.loss_count
            self._misses += [MissedPulse(item, self.signal.coil, None) for item in self.waiting_items()]
            self._waiting = []
            self._active = [pulse for pulse in self._active if self._length.unit == "ms"]

    def _begin(self, pulse: _Pulse, now_ns: int) -> None:
        """Start a pulse. One that is too late is noted as missed.

        A late pulse whose length is a time is left out, as it would hit another part. One whose length is a distance
        is given for what remains of that distance.
        """
        due_ns = self._travel.time_of(pulse.start) or now_ns
        late_ms = (now_ns - due_ns) / 1e6
        if late_ms > self._max_late_ms and not pulse.is_veto:
            self._misses.append(MissedPulse(pulse.item, self.signal.coil, late_ms))
            if self._length.unit == "ms":
                return
        pulse.begun_ns = now_ns
        self._active.append(pulse)

    def _has_ended(self, pulse: _Pulse, now_ns: int, position: float | None) -> bool:
        if self._length.unit == "ms":
            return now_ns >= (self._end_ns(pulse) or 0)
        return position is not None and position >= pulse.start + self._length.amount

    def _end_ns(self, pulse: _Pulse) -> int | None:
        if self._length.unit == "ms":
            return (pulse.begun_ns or 0) + round(self._length.amount * 1e6)
        return self._travel.time_of(pulse.start + self._length.amount)
