"""A rehearsal is the simulated machine in real time. Its camera, its I/O module and the run's outputs all share it."""

import math
import time
from collections import Counter, deque
from collections.abc import Container
from dataclasses import dataclass
from threading import Lock

from lastream.simulation.belt import Belt
from lastream.simulation.ejector import BeltEjector, CoilEdge, Ejector, NestEjector, Outcome
from lastream.simulation.nest import Nest

MAX_UNTAKEN = 50_000  # outcomes that wait for `take_outcomes`; beyond that the oldest count only in the totals


@dataclass(frozen=True, slots=True)
class EjectorTotals:
    """Counts of the parts that reached the ejector, by what they truly were."""

    bad: int
    bad_got_by: int
    good: int
    good_ejected: int


class Rehearsal:
    """Runs an ejector by the clock. Any thread may call it.

    It has no thread of its own: each call first works out what has happened since the last.
    """

    def __init__(self, ejector: Ejector) -> None:
        self.settings = ejector.settings
        self._ejector = ejector
        self._lock = Lock()
        self._zero_s: float | None = None
        self._halted_s = math.inf
        self._untaken: deque[Outcome] = deque(maxlen=MAX_UNTAKEN)
        self._counts: Counter[tuple[bool, bool]] = Counter()  # by whether it was bad, and whether it was ejected

    @property
    def time_s(self) -> float:
        """The time since the start. It stands still before that, and after a halt."""
        return 0.0 if self._zero_s is None else min(time.perf_counter() - self._zero_s, self._halted_s)

    @property
    def totals(self) -> EjectorTotals:
        with self._lock:
            bad_ejected, bad_got_by = self._counts[True, True], self._counts[True, False]
            good_ejected, good_kept = self._counts[False, True], self._counts[False, False]
        return EjectorTotals(bad_ejected + bad_got_by, bad_got_by, good_ejected + good_kept, good_ejected)

    def start(self, zero_s: float) -> None:
        """Start the clock. `zero_s` is the `time.perf_counter()` of frame 0."""
        self._zero_s = zero_s

    def halt(self) -> None:
        """Stop the machine with the station, or parts would pass the ejector while the outputs close."""
        with self._lock:
            self._halted_s = self.time_s
            self._ejector.advance(self._halted_s)
            self._ejector.finish()
            self._catch_up()

    def write_coil(self, coil: int, is_on: bool) -> None:
        with self._lock:
            self._ejector.switch(CoilEdge(self.time_s, coil, is_on))

    def encoder_count(self) -> int:
        return self.settings.encoder_start

    def has_part_in_place(self) -> bool:
        """The state of the part sensor, which only a nest that loads by itself has."""
        return False

    def take_outcomes(self) -> list[Outcome]:
        """The outcomes that have become final since the last call."""
        with self._lock:
            self._catch_up()
            return [self._untaken.popleft() for _ in range(len(self._untaken))]

    def _catch_up(self) -> None:
        """Run the ejector up to now, and count its outcomes. The caller must hold the lock."""
        self._ejector.advance(self.time_s)
        for outcome in self._ejector.take_outcomes():
            self._untaken.append(outcome)
            self._counts[bool(outcome.fault), outcome.ejected] += 1


class BeltRehearsal(Rehearsal):
    _ejector: BeltEjector

    def __init__(self, belt: Belt) -> None:
        super().__init__(BeltEjector(belt))
        self._belt = belt

    def encoder_count(self) -> int:
        return self._belt.encoder_count(self.time_s)

    def ejected_keys(self) -> Container[tuple[int, int]]:
        """The keys of the ejected parts, which the next picture must not show."""
        with self._lock:
            self._catch_up()
            return set(self._ejector.ejected)


class NestRehearsal(Rehearsal):
    _ejector: NestEjector

    def __init__(self, nest: Nest) -> None:
        super().__init__(NestEjector(nest))
        self._loads_by_itself = self.settings.nest_cycle_ms is not None

    @property
    def is_used_up(self) -> bool:
        """Whether no trigger will find another load."""
        return self._ejector.loads == self.settings.frames and not (self._loads_by_itself and self.has_part_in_place())

    def has_part_in_place(self) -> bool:
        with self._lock:
            self._catch_up()
            return self._loads_by_itself and self._ejector.in_place is not None

    def trigger(self) -> int | None:
        """The number of the load to take a picture of, or None. Unless the nest loads by itself, it is a new load."""
        with self._lock:
            self._catch_up()
            if not self._loads_by_itself:
                self._ejector.load()
            return self._ejector.visible_load

    def has_ended(self, last_stay_s: float) -> bool:
        """Whether the last load has left. No trigger comes to push it out, so it leaves after `last_stay_s`."""
        with self._lock:
            self._catch_up()
            ejector = self._ejector
            if ejector.loads != self.settings.frames:
                return False
            if not self._loads_by_itself and self.time_s >= ejector.loaded_s + last_stay_s:
                ejector.unload()
            return ejector.in_place is None
