"""All the signals of an I/O module, with the travels that they wait for and what went wrong. Any thread may call."""

import threading
from collections.abc import Mapping
from time import perf_counter_ns
from typing import NamedTuple

from lastream.config.links.io import IoSettings, Unit
from lastream.outputs.output import Event
from lastream.outputs.plant.odometer import Step
from lastream.outputs.plant.pulses import Miss, Passage, Pulses
from lastream.outputs.plant.travel import Clock, Travel

LOST_NS = 500_000_000  # the travel is lost once no picture has shown it for this long
FAULT_NS = 1_000_000_000  # a missed pulse's fault lasts this long, so that a PLC or a relay cannot overlook it
STILL_ENCODER_NS = 2_000_000_000  # the encoder is broken if parts cross for this long and it does not count
MOST_NAMED = 10  # parts in one event
COUNTS = 1 << 32  # at which the encoder wraps

UNKNOWN_TRAVEL = (
    "The belt's travel is unknown, so {} had no pulse. Where no part is in view, the belt must show a texture: "
    "mark it, or use an encoder."
)
UNCROSSED = "There was no pulse in time for {}, which was not seen to cross the line."
RUN_ENDED = "The run ended before the pulse for {}."
UNKNOWN_COUNT = "The encoder was not read, or does not count, so {} had no pulse."


class Place(NamedTuple):
    """When a part was recorded, and how far past the line it then was. A trigger's picture is on the line."""

    captured_ns: int
    past_px: float | None = 0.0
    past_mm: float | None = 0.0


class Signals:
    def __init__(self, settings: IoSettings) -> None:
        self._settings = settings
        self._travels: dict[Unit, Travel] = {"ms": Clock(), "px": Travel(), "mm": Travel(), "counts": Travel()}
        pulsed = (signal for signal in settings.signals if signal.follows_parts)
        self._pulses = [Pulses(signal, self._travels, settings.max_late_ms) for signal in pulsed]
        self._ready_coils = [signal.coil for signal in settings.signals if signal.when == "ready"]
        heartbeats = (signal for signal in settings.signals if signal.when == "heartbeat")
        self._beats_ns = {signal.coil: round(signal.length.amount * 1e6) for signal in heartbeats}  # by coil
        self._uses_encoder = "counts" in settings.units
        self._changed = threading.Condition()
        self._is_woken = False
        self._px = self._mm = 0.0
        self._count: int | None = None  # as the encoder last gave it
        self._counted = 0  # in all
        self._still_since_ns: int | None = None  # when the first part crossed since the count last changed
        self._faults: dict[str, tuple[int, str]] = {}  # by kind: until when, and why
        self._misses: dict[str, list[str]] = {}  # by the text of their event, the names of their parts

    @property
    def waits_for_pictures(self) -> bool:
        """Whether a pulse is on its way by the travel that the camera sees."""
        return any(pulses.unit in ("px", "mm") and len(pulses) for pulses in self._pulses)

    def fault(self, kind: str) -> str | None:
        """The cause of a "late" pulse or of an unknown "travel", for a while after it."""
        until_ns, cause = self._faults.get(kind, (0, ""))
        return cause if perf_counter_ns() < until_ns else None

    def add_at_once(self, passage: Passage, now_ns: int, age_ms: float) -> None:
        """For the signals that do not wait. A part that never crossed is recorded too late for those."""
        if not passage.crossed:
            return
        at_once = [pulses for pulses in self._pulses if not pulses.is_delayed]
        with self._changed:
            for pulses in at_once:
                pulses.add(passage, now_ns / 1e6)
            if at_once and age_ms > self._settings.max_age_ms:
                self._note("late", "The result of {} came later than outputs.io.max_age_ms.", passage.name, now_ns)
            self._wake()

    def add_delayed(self, passage: Passage, place: Place) -> None:
        """For the signals that wait. The travel up to its picture must have been added."""
        with self._changed:
            self._watch_encoder(passage, place)
            for pulses in self._pulses:
                if pulses.is_delayed:
                    pulses.add(passage, self._origin(pulses.unit, passage, place))
            self._wake()

    def add_step(self, step: Step, captured_ns: int) -> None:
        with self._changed:
            px, mm = self._travels["px"], self._travels["mm"]
            px.add(step.since_ns, self._px)
            self._px += step.px
            px.add(captured_ns, self._px)
            if step.mm is None:
                mm.lose()
            else:
                mm.add(step.since_ns, self._mm)
                self._mm += step.mm
                mm.add(captured_ns, self._mm)
            if self.waits_for_pictures:
                self._wake()

    def lose_pictures(self) -> None:
        with self._changed:
            self._travels["px"].lose()
            self._travels["mm"].lose()

    def can_bridge_to(self, at_ns: int) -> bool:
        """Whether a later picture may still show the travel since the last one that did."""
        read_ns = self._travels["px"].read_ns
        return read_ns > 0 and at_ns - read_ns < LOST_NS

    def add_count(self, count: int, at_ns: int) -> None:
        """The count wraps, and may run up or down as the belt goes forward."""
        with self._changed:
            if self._count is not None and count != self._count:
                self._counted += (count - self._count + COUNTS // 2) % COUNTS - COUNTS // 2
                self._still_since_ns = None
            self._count = count
            self._travels["counts"].add(at_ns, abs(self._counted))

    def lose_module(self, now_ns: int) -> None:
        """The module may have been reset, with its counter. Pulses that fall due meanwhile are missed."""
        with self._changed:
            self._count = None
            self._travels["counts"].lose()
        self.levels(now_ns, ready=False)  # which notes the misses

    def levels(self, now_ns: int, ready: bool) -> tuple[dict[int, bool], int | None]:
        """Each coil's level, and when the next is expected to change."""
        levels = {signal.coil: False for signal in self._settings.signals}
        with self._changed:
            if self.waits_for_pictures and not self.can_bridge_to(now_ns):
                self.lose_pictures()
            for pulses in self._pulses:
                levels[pulses.signal.coil] |= pulses.is_on(now_ns)
                for miss in pulses.take_misses():
                    self._note_miss(miss, pulses.unit, now_ns)
            changes = [pulses.next_change_ns() for pulses in self._pulses]
        if ready:
            levels |= dict.fromkeys(self._ready_coils, True)
            for coil, beat_ns in self._beats_ns.items():
                levels[coil] = now_ns // beat_ns % 2 == 1
                changes.append(now_ns - now_ns % beat_ns + beat_ns)
        return levels, min((each for each in changes if each and each > now_ns), default=None)

    def note_write(self, changed: Mapping[int, bool], took_ms: float) -> None:
        """A module that answers slowly makes a pulse late too."""
        coils = [pulses.signal.coil for pulses in self._pulses if pulses.signal.coil in changed]
        if coils and took_ms > self._settings.max_late_ms:
            text = "The I/O module took longer than outputs.io.max_late_ms to set {}."
            with self._changed:
                self._note("late", text, f"coil {coils[0]}", perf_counter_ns())

    def wait(self, until_ns: int) -> None:
        """Wait until that time, or until a part or a step of the belt may have changed the next pulse."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_woken, (until_ns - perf_counter_ns()) / 1e9)
            self._is_woken = False

    def wake(self) -> None:
        with self._changed:
            self._wake()

    def take_events(self, is_last: bool = False) -> list[Event]:
        """One for each kind of miss since the last call."""
        with self._changed:
            if is_last and (left := [passage.name for pulses in self._pulses for passage in pulses.waiting()]):
                self._misses[RUN_ENDED] = left
            misses, self._misses = self._misses, {}
        return [Event("pulse missed", text.format(_listed(names))) for text, names in misses.items()]

    def _wake(self) -> None:
        self._is_woken = True
        self._changed.notify()

    def _origin(self, unit: Unit, passage: Passage, place: Place) -> float | None:
        """The travel, in this unit, at which the part's centre was on the line. None if that is not known."""
        travel = self._travels[unit]
        if unit in ("px", "mm"):
            here = travel.at(place.captured_ns)
            past = place.past_px if unit == "px" else place.past_mm
            return None if here is None or past is None else here - past
        # For a time or counts, the pictures say when the part was on the line.
        in_pictures = self._travels["px"]
        here_px = in_pictures.at(place.captured_ns)
        if here_px is None or place.past_px is None:  # it is at most a frame past the line, if it crossed
            return travel.at(place.captured_ns) if passage.crossed else None
        on_line_ns = in_pictures.time_of(here_px - place.past_px)
        return None if on_line_ns is None else travel.at(on_line_ns)

    def _watch_encoder(self, passage: Passage, place: Place) -> None:
        """Give up on an encoder that stands while parts cross, as with a broken cable. Pulses would wait for ever."""
        if not (self._uses_encoder and passage.crossed and self.can_bridge_to(place.captured_ns)):
            return
        self._still_since_ns = self._still_since_ns or place.captured_ns
        if place.captured_ns - self._still_since_ns > STILL_ENCODER_NS:
            self._travels["counts"].lose()

    def _note_miss(self, miss: Miss, unit: Unit, now_ns: int) -> None:
        if not miss.passage.crossed:  # as at each start, when some are already past the line
            self._misses.setdefault(UNCROSSED, []).append(miss.passage.name)
        elif miss.late_ms is None:
            self._note("travel", UNKNOWN_COUNT if unit == "counts" else UNKNOWN_TRAVEL, miss.passage.name, now_ns)
        else:
            text = f"The pulse on coil {miss.coil} for {{}} was over {self._settings.max_late_ms:g} ms late."
            self._note("late", text, miss.passage.name, now_ns)

    def _note(self, kind: str, text: str, name: str, now_ns: int) -> None:
        self._faults[kind] = now_ns + FAULT_NS, text.format(name)
        self._misses.setdefault(text, []).append(name)


def _listed(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    more = len(names) - MOST_NAMED
    listed = ", ".join(names[:MOST_NAMED])
    return f"{listed} and {more:,} more" if more > 0 else listed
