"""Which parts an ejector takes off the belt or out of the nest, given the coils that drive it.

It has no clock and no threads. Times are in seconds from frame 0, and never go back.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

from lastream.simulation.belt import Belt
from lastream.simulation.nest import Nest
from lastream.simulation.part import SimulatedPart
from lastream.simulation.settings import BeltSettings

EJECTOR_COIL, HEARTBEAT_COIL = 0, 1


class CoilEdge(NamedTuple):
    """A coil is switched on or off."""

    time_s: float
    coil: int
    is_on: bool


class Outcome(NamedTuple):
    """What became of a part that reached the ejector, or of a load of the nest."""

    part: str  # the two numbers of its key, such as 3-12, or the number of the load
    time_s: float  # when it was ejected, or else when it arrived
    across_px: float  # from the belt's centre line
    fault: str  # empty for a good part
    fault_px: float
    ejected: bool


def belt_outcomes(belt: Belt, edges: Iterable[CoilEdge], until_s: float) -> list[Outcome]:
    """What became of each part by `until_s`. All coils start off. Edges that change nothing are allowed.

    >>> belt = Belt(BeltSettings(layout="even", pitch_px=400, start_fill=0.5, ejector_px=200))
    >>> [outcome.ejected for outcome in belt_outcomes(belt, [CoilEdge(1.3, 0, True), CoilEdge(1.4, 0, False)], 2.5)]
    [False, True, False]
    """
    ejector = BeltEjector(belt)
    for edge in sorted(edges, key=lambda edge: edge.time_s):
        if edge.time_s <= until_s:
            ejector.switch(edge)
    ejector.advance(until_s)
    ejector.finish()
    return ejector.take_outcomes()


class Ejector(ABC):
    """What all ejectors have: the coils, and a watchdog relay that stays closed while the heartbeat coil toggles."""

    def __init__(self, settings: BeltSettings) -> None:
        self.settings = settings
        self._time_s = 0.0  # up to which the simulation has run
        self._coils_on: set[int] = set()
        self._last_heartbeat_s = -math.inf
        self._relay_opens_s = -math.inf
        self._outcomes: list[Outcome] = []

    def switch(self, edge: CoilEdge) -> None:
        """Run up to the edge's time, and then switch its coil."""
        self.advance(edge.time_s)
        if edge.is_on == (edge.coil in self._coils_on):
            return
        self._coils_on ^= {edge.coil}  # toggles it
        if edge.coil == HEARTBEAT_COIL:
            watchdog_s = self.settings.watchdog_ms / 1e3
            if edge.time_s - self._last_heartbeat_s <= watchdog_s:
                self._relay_opens_s = edge.time_s + watchdog_s
            self._last_heartbeat_s = edge.time_s

    def take_outcomes(self) -> list[Outcome]:
        """The outcomes that have become final since the last call."""
        outcomes = self._outcomes
        self._outcomes = []
        return outcomes

    @abstractmethod
    def advance(self, time_s: float) -> None:
        """Run up to this time, with the coils as they are."""

    @abstractmethod
    def finish(self) -> None:
        """Stop the machine for good. A part whose fate is still open gets no outcome."""

    @property
    def _is_blowing(self) -> bool:
        return self.settings.ejector_wiring == "reject" and EJECTOR_COIL in self._coils_on

    def _accepts(self, time_s: float) -> bool:
        """Whether, wired to accept, it lets a part stay at this time."""
        return EJECTOR_COIL in self._coils_on and time_s <= self._relay_opens_s


class BeltEjector(Ejector):
    """An ejector beside the belt, downstream of the view.

    Places are distances behind the belt's head, so here the parts stand still and the ejector moves along them.
    """

    def __init__(self, belt: Belt) -> None:
        super().__init__(belt.settings)
        self.ejected: dict[tuple[int, int], float] = {}  # by key, the places of ejected parts that could be in view
        self._belt = belt
        self._reversal_px = belt.reversal_px
        self._reach_px = self.settings.ejector_reach_px if self.settings.ejector_wiring == "reject" else 0.0
        self._frame = 0  # the last that the belt has reached
        self._place_px = self._place_at(0.0)
        self._farthest_reached_px = self._place_px - self._reach_px  # each part up to here has been within reach
        self._arrivals_s: dict[SimulatedPart, float] = {}  # of the parts that a blow could still hit

    def advance(self, time_s: float) -> None:
        # The belt's speed changes only at a frame, so each move ends at one.
        fps = self.settings.fps
        while (self._frame + 1) / fps <= time_s:
            self._frame += 1
            self._move(self._frame / fps)
        if time_s > self._time_s:
            self._move(time_s)

    def finish(self) -> None:
        self._let_pass(self._place_px - self._reach_px)

    def _place_at(self, time_s: float) -> float:
        return self._belt.head_px(time_s) - self.settings.ejector_px

    def _move(self, time_s: float) -> None:
        """Run up to this time at a steady speed, and decide the fate of the parts that are passed."""
        place_px = self._place_at(time_s)
        for part in self._newly_reached(place_px + self._reach_px):
            arrival_s = self._time_at(part.behind_px - self._reach_px, place_px, time_s)
            if self.settings.ejector_wiring == "accept":
                self._add_outcome(part, arrival_s, ejected=not self._accepts(arrival_s))
            else:
                self._arrivals_s[part] = arrival_s
        if self._is_blowing:
            self._blow_off(
                min(self._place_px, place_px) - self._reach_px, max(self._place_px, place_px) + self._reach_px
            )
        self._time_s = time_s
        self._place_px = place_px
        self._let_pass(place_px - self._reach_px - self._reversal_px)
        # Forget the ejected parts that are out of view. Allow twice its reach, as a picture may be drawn late.
        unseen_px = place_px + self.settings.ejector_px - 2 * self._belt.view_reach_px - self._reversal_px
        self.ejected = {key: behind_px for key, behind_px in self.ejected.items() if behind_px >= unseen_px}

    def _newly_reached(self, end_px: float) -> list[SimulatedPart]:
        """The parts up to `end_px` that have not been within reach before, in the order of their arrival."""
        start_px = self._farthest_reached_px
        if end_px <= start_px:
            return []
        self._farthest_reached_px = end_px
        parts = [part for part in self._belt.between(start_px, end_px) if part.behind_px > start_px]
        return sorted(parts, key=lambda part: part.behind_px)

    def _time_at(self, passed_px: float, end_px: float, end_s: float) -> float:
        """When the ejector passes a place, if it goes at a steady speed until the end of this move."""
        if passed_px <= self._place_px or end_px <= self._place_px:
            return self._time_s
        return self._time_s + (end_s - self._time_s) * (passed_px - self._place_px) / (end_px - self._place_px)

    def _blow_off(self, start_px: float, end_px: float) -> None:
        for part in [part for part in self._arrivals_s if start_px <= part.behind_px <= end_px]:
            self._add_outcome(part, max(self._arrivals_s.pop(part), self._time_s), ejected=True)

    def _let_pass(self, end_px: float) -> None:
        """Give the parts before `end_px`, which no blow can hit any more, the outcome that they were not ejected."""
        for part in [part for part in self._arrivals_s if part.behind_px < end_px]:
            self._add_outcome(part, self._arrivals_s.pop(part), ejected=False)

    def _add_outcome(self, part: SimulatedPart, time_s: float, ejected: bool) -> None:
        section, number = part.key
        outcome = Outcome(f"{section}-{number}", time_s, part.across_px, part.fault, part.fault_px, ejected)
        self._outcomes.append(outcome)
        if ejected:
            self.ejected[part.key] = part.behind_px


class NestEjector(Ejector):
    """Wired to reject, it blows the nest empty. Wired to accept, it ejects a load that leaves without an accept."""

    def __init__(self, nest: Nest) -> None:
        super().__init__(nest.settings)
        self.loads = 0  # the number of loads so far
        self.in_place: int | None = None  # the number of the load, even if it has been blown out
        self.loaded_s = 0.0  # when the last load arrived
        self._nest = nest
        self._blown_s: float | None = None
        self._is_accepted = False

    @property
    def visible_load(self) -> int | None:
        """The number of the load that a picture would show, or None if the nest is bare."""
        return self.in_place if self._blown_s is None else None

    def advance(self, time_s: float) -> None:
        while (change_s := self._next_change_s()) <= time_s:
            self._apply_coils_until(change_s)
            if self.in_place is None:
                self.load()
            else:
                self.unload()
        self._apply_coils_until(time_s)

    def load(self) -> None:
        """Put the next load into the nest, in place of any that is there."""
        self.unload()
        self.in_place = self.loads
        self.loaded_s = self._time_s
        self.loads += 1

    def unload(self) -> None:
        """Take out the load that is in the nest, if there is one, and give it its outcome."""
        if self.in_place is None:
            return
        load = self._nest.load(self.in_place)
        is_wired_to_accept = self.settings.ejector_wiring == "accept"
        ejected = not self._is_accepted if is_wired_to_accept else self._blown_s is not None
        time_s = (self._blown_s or self._time_s) if ejected else self.loaded_s
        self._outcomes.append(Outcome(str(self.in_place), time_s, 0.0, load.fault, load.fault_px, ejected))
        self.in_place = self._blown_s = None
        self._is_accepted = False

    def finish(self) -> None:
        if self._blown_s is not None or self._is_accepted:
            self.unload()

    def _next_change_s(self) -> float:
        """When the next load arrives, or the one in the nest leaves."""
        if self.in_place is None:
            return self._nest.arrival_and_departure_s(self.loads)[0]
        return self._nest.arrival_and_departure_s(self.in_place)[1]

    def _apply_coils_until(self, time_s: float) -> None:
        if self.in_place is not None and time_s > self._time_s:
            self._is_accepted |= self._accepts(self._time_s)
            if self._is_blowing and self._blown_s is None:
                self._blown_s = self._time_s
        self._time_s = max(self._time_s, time_s)
