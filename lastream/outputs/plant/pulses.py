"""Which coils of an I/O module are on at a moment. Time is passed in, and it knows of no protocol."""

from bisect import insort
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lastream.config.links.io import Signal, Span, Unit
from lastream.outputs.plant.travel import Travel
from lastream.values.part import Part


class Passage(NamedTuple):
    """A part on its way down the belt, or a trigger's picture."""

    name: str  # such as "part 12"
    is_accepted: bool
    is_rejected: bool  # neither holds for a part that was only counted
    parts: Sequence[Part]  # for their lanes, grades and batches
    crossed: bool = True
    is_known_bad: bool = False  # in a start-of-shift check
    may_lack_parts: bool = False  # a trigger's picture was lost, or did not show the expected number of parts


class Miss(NamedTuple):
    """A pulse that could not be given in its place."""

    passage: Passage
    coil: int
    late_ms: float | None  # None if the belt's travel was unknown


@dataclass(slots=True)
class _Pulse:
    passage: Passage
    start: float  # in the unit of its signal's delay
    is_veto: bool  # it keeps `accept` off, so that a good part's pulse cannot let its neighbour through
    begun_ns: int | None = None


class Pulses:
    """The pulses of one signal, from the moment that they are planned until they end. Those that overlap merge."""

    def __init__(self, signal: Signal, travels: Mapping[Unit, Travel], max_late_ms: float) -> None:
        self.signal = signal
        self.is_delayed = signal.delay is not None
        self._after, self.unit = signal.delay or Span(0.0, "ms")
        self._length = signal.length
        self._travel = travels[self.unit]
        self._max_late_ms = max_late_ms
        self._losses = self._travel.losses  # the travel's count of losses when the pulses below were planned
        self._waiting: list[_Pulse] = []  # in the order in which they start
        self._begun: list[_Pulse] = []
        self._rejects_in_a_row = 0
        self._misses: list[Miss] = []

    def __len__(self) -> int:
        return len(self._waiting) + len(self._begun)

    def add(self, passage: Passage, origin: float | None) -> None:
        """`origin` is the travel at which it was on the line, or None if that is not known."""
        signal = self.signal
        if not self._concerns_lane(passage):
            return
        is_wanted = self._is_wanted(passage)
        is_veto = signal.when == "accept" and not is_wanted
        if not (is_wanted or is_veto):
            return
        if origin is None:
            if is_wanted:
                self._misses.append(Miss(passage, signal.coil, None))
            return
        self._drop_lost()
        insort(self._waiting, _Pulse(passage, origin + self._after, is_veto), key=lambda pulse: pulse.start)

    def is_on(self, now_ns: int) -> bool:
        self._drop_lost()
        here = self._travel.at(now_ns)
        while self._waiting and here is not None and here >= self._waiting[0].start:
            self._begin(self._waiting.pop(0), now_ns)
        self._begun = [pulse for pulse in self._begun if not self._has_ended(pulse, now_ns, here)]
        if self.signal.when == "accept" and (here is None or any(pulse.is_veto for pulse in self._begun)):
            return False
        return bool(self._begun)

    def next_change_ns(self) -> int | None:
        """When a pulse will next start or end, at the belt's present speed."""
        times = [self._end_ns(pulse) for pulse in self._begun]
        if self._waiting:
            times.append(self._travel.time_of(self._waiting[0].start))
        return min((each for each in times if each is not None), default=None)

    def take_misses(self) -> list[Miss]:
        misses, self._misses = self._misses, []
        return misses

    def waiting(self) -> list[Passage]:
        return [pulse.passage for pulse in self._waiting if not pulse.is_veto]

    def _concerns_lane(self, passage: Passage) -> bool:
        """A part that was not seen may be in any lane, so each lane's ejector must take it."""
        signal = self.signal
        if signal.lane is None or (signal.when == "reject" and passage.may_lack_parts):
            return True
        return any(part.lane == signal.lane for part in passage.parts)

    def _is_wanted(self, passage: Passage) -> bool:
        signal = self.signal
        if signal.grade is not None and all(part.grade != signal.grade for part in passage.parts):
            return False
        if signal.when == "reject":
            return passage.is_rejected
        if signal.when == "accept":
            return passage.is_accepted
        if not passage.crossed or passage.is_known_bad:
            return False
        if signal.when == "rejects_in_a_row":
            self._rejects_in_a_row = self._rejects_in_a_row + 1 if passage.is_rejected else 0
            return self._rejects_in_a_row >= (signal.count or 1)
        if signal.when == "batch_full":
            return any(part.fills_batch for part in passage.parts)
        return signal.when == "lane" or not passage.is_rejected  # `when: grade` sends no reject to a grade's bin

    def _drop_lost(self) -> None:
        """Give up the pulses that were planned before the travel was lost, as their places are unknown."""
        if self._losses != self._travel.losses:
            self._losses = self._travel.losses
            self._misses += [Miss(passage, self.signal.coil, None) for passage in self.waiting()]
            self._waiting = []
            self._begun = [pulse for pulse in self._begun if self._length.unit == "ms"]

    def _begin(self, pulse: _Pulse, now_ns: int) -> None:
        """A late pulse is a miss. If it lasts a time, it is left out, as it would hit another part.

        If it lasts a distance, it is given for what remains of that distance.
        """
        late_ms = (now_ns - (self._travel.time_of(pulse.start) or now_ns)) / 1e6
        if late_ms > self._max_late_ms and not pulse.is_veto:
            self._misses.append(Miss(pulse.passage, self.signal.coil, late_ms))
            if self._length.unit == "ms":
                return
        pulse.begun_ns = now_ns
        self._begun.append(pulse)

    def _has_ended(self, pulse: _Pulse, now_ns: int, here: float | None) -> bool:
        if self._length.unit == "ms":
            return now_ns >= (self._end_ns(pulse) or 0)
        return here is not None and here >= pulse.start + self._length.amount

    def _end_ns(self, pulse: _Pulse) -> int | None:
        if self._length.unit == "ms":
            return (pulse.begun_ns or 0) + round(self._length.amount * 1e6)
        return self._travel.time_of(pulse.start + self._length.amount)
