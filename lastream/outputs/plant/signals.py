"""The state of all the signals of an I/O module: their pulses, the belt's travel, and the pulses that were missed."""

import threading
from collections.abc import Mapping
from time import perf_counter_ns
from typing import Literal, NamedTuple

from lastream.config.links.io import IoSettings, Unit
from lastream.outputs.output import Event
from lastream.outputs.plant.odometer import BeltStep
from lastream.outputs.plant.pulses import BeltItem, MissedPulse, PulseSchedule
from lastream.outputs.plant.travel import ElapsedTime, Travel

TRAVEL_TIMEOUT_NS = 500_000_000  # the travel is lost once no picture has shown it for this long
FAULT_HOLD_NS = 1_000_000_000  # a missed pulse's fault lasts this long, so that a PLC or a relay cannot overlook it
ENCODER_TIMEOUT_NS = 2_000_000_000  # the encoder is broken if parts cross for this long and it does not count
MAX_NAMES = 10  # of parts, in one event
ENCODER_MODULUS = 1 << 32  # the encoder's count wraps at this value

# The texts of events. The names of the parts take the place of {}.
UNKNOWN_TRAVEL_TEXT = (
    "The belt's travel is unknown, so {} had no pulse. Where no part is in view, the belt must show a texture: "
    "mark it, or use an encoder."
)
UNCROSSED_TEXT = "There was no pulse in time for {}, which was not seen to cross the line."
RUN_ENDED_TEXT = "The run ended before the pulse for {}."
UNKNOWN_COUNT_TEXT = "The encoder was not read, or does not count, so {} had no pulse."


FaultKind = Literal["late", "travel"]  # a pulse was late, or the belt's travel was unknown


class Sighting(NamedTuple):
    """When a part's picture was taken, and how far past the line the part was then. A trigger counts as on the line."""

    captured_ns: int
    past_line_px: float | None = 0.0
    past_line_mm: float | None = 0.0


class Signals:
    """Works out each coil's level from the results and the belt's travel. It is thread-safe."""

    def __init__(self, settings: IoSettings) -> None:
        self._settings = settings
        self._travels: dict[Unit, Travel] = {"ms": ElapsedTime(), "px": Travel(), "mm": Travel(), "counts": Travel()}
        pulsed = (signal for signal in settings.signals if signal.follows_parts)
        self._schedules = [PulseSchedule(signal, self._travels, settings.max_late_ms) for signal in pulsed]
        self._ready_coils = [signal.coil for signal in settings.signals if signal.when == "ready"]
        heartbeats = (signal for signal in settings.signals if signal.when == "heartbeat")
        self._heartbeats_ns = {signal.coil: round(signal.length.amount * 1e6) for signal in heartbeats}  # by coil
        self._uses_encoder = "counts" in settings.delay_units
        self._changed = threading.Condition()
        self._is_woken = False
        self._travel_px = self._travel_mm = 0.0  # the sums of the steps that the camera measured
        self._last_count: int | None = None  # as the encoder last gave it
        self._total_counts = 0  # the encoder's travel, without wrapping
        self._still_since_ns: int | None = None  # when the first part crossed since the count last changed
        self._faults: dict[FaultKind, tuple[int, str]] = {}  # until when each is reported, and its cause
        self._misses: dict[str, list[str]] = {}  # the names of the parts that were missed, by the text of the event

    @property
    def needs_camera_travel(self) -> bool:
        """Whether any waiting or active pulse depends on the travel that the camera measures."""
        return any(schedule.unit in ("px", "mm") and len(schedule) for schedule in self._schedules)

    def fault(self, kind: FaultKind) -> str | None:
        """The cause of this kind of fault, for FAULT_HOLD_NS after it happened. Otherwise None."""
        until_ns, cause = self._faults.get(kind, (0, ""))
        return cause if perf_counter_ns() < until_ns else None

    def add_immediate(self, item: BeltItem, now_ns: int, age_ms: float) -> None:
        """Plan the item's pulses on the signals without a delay. A part that never crossed comes too late for those."""
        if not item.crossed:
            return
        immediate = [schedule for schedule in self._schedules if not schedule.is_delayed]
        with self._changed:
            for schedule in immediate:
                schedule.add(item, now_ns / 1e6)
            if immediate and age_ms > self._settings.max_age_ms:
                self._note_fault("late", "The result of {} came later than outputs.io.max_age_ms.", item.name, now_ns)
            self._wake()

    def add_delayed(self, item: BeltItem, sighting: Sighting) -> None:
        """Plan the item's pulses on the signals with a delay. The travel up to its picture must have been added."""
        with self._changed:
            self._check_encoder_moves(item, sighting)
            for schedule in self._schedules:
                if schedule.is_delayed:
                    schedule.add(item, self._line_position(schedule.unit, item, sighting))
            self._wake()

    def add_step(self, step: BeltStep, captured_ns: int) -> None:
        """Add the travel that the camera measured up to the picture taken at `captured_ns`."""
        with self._changed:
            px, mm = self._travels["px"], self._travels["mm"]
            px.add(step.since_ns, self._travel_px)
            self._travel_px += step.px
            px.add(captured_ns, self._travel_px)
            if step.mm is None:
                mm.lose()
            else:
                mm.add(step.since_ns, self._travel_mm)
                self._travel_mm += step.mm
                mm.add(captured_ns, self._travel_mm)
            if self.needs_camera_travel:
                self._wake()

    def lose_camera_travel(self) -> None:
        with self._changed:
            self._travels["px"].lose()
            self._travels["mm"].lose()

    def can_bridge_to(self, at_ns: int) -> bool:
        """Whether the camera's last reading of the travel is recent enough that a later picture can continue it."""
        last_reading_ns = self._travels["px"].last_reading_ns
        return last_reading_ns > 0 and at_ns - last_reading_ns < TRAVEL_TIMEOUT_NS

    def add_count(self, count: int, at_ns: int) -> None:
        """Add a reading of the encoder. The count wraps, and may run up or down as the belt goes forward."""
        with self._changed:
            if self._last_count is not None and count != self._last_count:
                half = ENCODER_MODULUS // 2
                self._total_counts += (count - self._last_count + half) % ENCODER_MODULUS - half
                self._still_since_ns = None
            self._last_count = count
            self._travels["counts"].add(at_ns, abs(self._total_counts))

    def lose_module(self, now_ns: int) -> None:
        """Note that the module does not answer. It may have been reset with its counter, and due pulses are missed."""
        with self._changed:
            self._last_count = None
            self._travels["counts"].lose()
        self.levels(now_ns, ready=False)  # this notes the missed pulses

    def levels(self, now_ns: int, ready: bool) -> tuple[dict[int, bool], int | None]:
        """Each coil's level now, and the time at which any level is next expected to change."""
        levels = {signal.coil: False for signal in self._settings.signals}
        with self._changed:
            if self.needs_camera_travel and not self.can_bridge_to(now_ns):
                self.lose_camera_travel()
            for schedule in self._schedules:
                levels[schedule.signal.coil] |= schedule.is_on(now_ns)
                for miss in schedule.take_misses():
                    self._note_miss(miss, schedule.unit, now_ns)
            changes = [schedule.next_change_ns() for schedule in self._schedules]
        if ready:
            levels |= dict.fromkeys(self._ready_coils, True)
            for coil, half_period_ns in self._heartbeats_ns.items():
                levels[coil] = now_ns // half_period_ns % 2 == 1
                changes.append(now_ns - now_ns % half_period_ns + half_period_ns)
        return levels, min((at_ns for at_ns in changes if at_ns and at_ns > now_ns), default=None)

    def note_write(self, changed: Mapping[int, bool], took_ms: float) -> None:
        """Note how long a write of coils took, because a module that answers slowly also makes a pulse late."""
        coils = [schedule.signal.coil for schedule in self._schedules if schedule.signal.coil in changed]
        if coils and took_ms > self._settings.max_late_ms:
            text = "The I/O module took longer than outputs.io.max_late_ms to set {}."
            with self._changed:
                self._note_fault("late", text, f"coil {coils[0]}", perf_counter_ns())

    def wait(self, until_ns: int) -> None:
        """Wait until that time, or until a part or a step of the belt may have changed the next pulse."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_woken, (until_ns - perf_counter_ns()) / 1e9)
            self._is_woken = False

    def wake(self) -> None:
        with self._changed:
            self._wake()

    def take_events(self, is_last: bool = False) -> list[Event]:
        """One event for each kind of miss since the last call. With `is_last`, unstarted pulses count as missed."""
        with self._changed:
            if is_last:
                left = [item.name for schedule in self._schedules for item in schedule.waiting_items()]
                if left:
                    self._misses[RUN_ENDED_TEXT] = left
            misses, self._misses = self._misses, {}
        return [Event("pulse missed", text.format(_list_names(names))) for text, names in misses.items()]

    def _wake(self) -> None:
        self._is_woken = True
        self._changed.notify()

    def _line_position(self, unit: Unit, item: BeltItem, sighting: Sighting) -> float | None:
        """The travel, in this unit, at which the part's centre was on the line. None if that is not known."""
        travel = self._travels[unit]
        if unit in ("px", "mm"):
            position = travel.at(sighting.captured_ns)
            past_line = sighting.past_line_px if unit == "px" else sighting.past_line_mm
            return None if position is None or past_line is None else position - past_line
        # For a delay in time or counts, the camera's travel tells when the part was on the line.
        camera_travel = self._travels["px"]
        position_px = camera_travel.at(sighting.captured_ns)
        if position_px is None or sighting.past_line_px is None:
            # Use the picture's own time: a part that crossed was at most one frame past the line.
            return travel.at(sighting.captured_ns) if item.crossed else None
        on_line_ns = camera_travel.time_of(position_px - sighting.past_line_px)
        return None if on_line_ns is None else travel.at(on_line_ns)

    def _check_encoder_moves(self, item: BeltItem, sighting: Sighting) -> None:
        """Give up the encoder's travel if it stays still while parts cross, or pulses would wait for ever."""
        if not (self._uses_encoder and item.crossed and self.can_bridge_to(sighting.captured_ns)):
            return
        self._still_since_ns = self._still_since_ns or sighting.captured_ns
        if sighting.captured_ns - self._still_since_ns > ENCODER_TIMEOUT_NS:
            self._travels["counts"].lose()

    def _note_miss(self, miss: MissedPulse, unit: Unit, now_ns: int) -> None:
        if not miss.item.crossed:  # no fault: at each start, some parts are already past the line
            self._misses.setdefault(UNCROSSED_TEXT, []).append(miss.item.name)
        elif miss.late_ms is None:
            text = UNKNOWN_COUNT_TEXT if unit == "counts" else UNKNOWN_TRAVEL_TEXT
            self._note_fault("travel", text, miss.item.name, now_ns)
        else:
            text = f"The pulse on coil {miss.coil} for {{}} was over {self._settings.max_late_ms:g} ms late."
            self._note_fault("late", text, miss.item.name, now_ns)

    def _note_fault(self, kind: FaultKind, text: str, name: str, now_ns: int) -> None:
        self._faults[kind] = now_ns + FAULT_HOLD_NS, text.format(name)
        self._misses.setdefault(text, []).append(name)


def _list_names(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    more = len(names) - MAX_NAMES
    listed = ", ".join(names[:MAX_NAMES])
    return f"{listed} and {more:,} more" if more > 0 else listed
