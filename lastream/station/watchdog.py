"""Keeps a live source alive: notices that it is lost, stalled, frozen or dark, and opens it again.

Its frames reach the processing thread through a `Handover`.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from threading import Event, RLock

import numpy as np

from lastream.sources import Source, SourceEvent, SourceSettings
from lastream.sources.driver_thread import DriverThread
from lastream.sources.opening import DIAGNOSIS_S
from lastream.station.darkness import Blackout, Darkness
from lastream.station.handover import Handover
from lastream.station.triggers import TriggerQueue
from lastream.values.errors import SourceError
from lastream.values.frame import Frame

POLL_S = 0.05
FIRST_RETRY_S, LONGEST_RETRY_S = 0.1, 1.0
CLOSE_WAIT_S = 0.3
LEAST_PERIODS = 3  # a slow camera is not stalled, frozen or dark between its frames
LEAST_ANSWER_S = 2.0  # a triggered camera is asked only a few times a second
MOST_HUNG_READERS = 32  # each keeps a thread and a driver's buffers for good

SAMPLE_STEP = 9973  # every so many values are compared first, so that only a likely repeat is compared in full


class _Connection:
    """One attempt to read a live source, on a thread that can be left behind if its driver hangs.

    Only that thread touches the source, closing included: a driver may crash if closed during a read.
    """

    def __init__(
        self,
        connect: Callable[[], Source],
        on_frame: Callable[["_Connection", Frame], None],
        on_event: Callable[[SourceEvent], None],
    ) -> None:
        self.heard_s = time.perf_counter()  # when the source last did anything
        self.frames = 0
        self.failure: Exception | None = None
        self.done = Event()  # the source ended or failed
        self.abandoned = False
        self.source: Source | None = None
        self.thread = DriverThread(lambda: self._run(connect, on_frame, on_event), "capture")

    @property
    def answered_s(self) -> float | None:
        """When a source that waits for a trigger last showed that it is there, if it can tell."""
        return self.source.answered_s if self.source else None

    @property
    def armed(self) -> bool:
        """The source is open and waits for triggers."""
        return self.source is not None and self.source.triggered

    def abandon(self) -> None:
        self.abandoned = True
        if self.source:
            self.source.unwanted = True

    def _run(
        self,
        connect: Callable[[], Source],
        on_frame: Callable[["_Connection", Frame], None],
        on_event: Callable[[SourceEvent], None],
    ) -> None:
        source = None
        try:
            self.source = source = connect()
            self.heard_s = time.perf_counter()
            for event in source.take_events():  # a triggered camera's first frame may be hours away
                on_event(event)
            while not self.abandoned and (frame := source.read()) is not None:
                self.heard_s = time.perf_counter()
                arrived_ns = frame.captured_ns or time.perf_counter_ns()
                image = frame.image.copy() if source.reuses_buffer else frame.image
                on_frame(self, replace(frame, image=image, captured_ns=arrived_ns))
                self.frames += 1
                source.follow_settings()
                for event in source.take_events():
                    on_event(event)
        except Exception as error:
            self.failure = error
        finally:
            self.done.set()
            if source is not None:
                source.close()


class Watchdog:
    """`run` has a thread of its own. Frames go from the connection's thread straight to the handover."""

    def __init__(
        self, source: Source, handover: Handover, report: Callable[[SourceEvent], None], stopping: Event
    ) -> None:
        self.fault: str | None = None
        self._source, self._handover, self._report, self._stopping = source, handover, report, stopping
        self._lock = RLock()  # guards the state below, and keeps events in order
        self._last: Frame | None = None  # the last frame that was handed over
        self._seen: Frame | None = None  # the last frame that was read, as the source gave it
        self._fresh_ns = time.perf_counter_ns()  # when the last image arrived that was neither repeated nor dark
        self._answered_s = 0.0  # when a triggered camera was last known to be there
        self._repeating = False
        self._darkness = Darkness(source.settings.dark_level_percent)
        self._blackout = Blackout(source.fps)
        self._dark_frames, self._dark_since_s = 0, 0.0  # of this connection's latest frames
        self._needs_image = False  # only a good image can end this fault
        self._offset: tuple[int, float] | None = (0, 0.0)  # from this connection's index and time to the run's
        self._told: set[str] = set()
        self._told_in_fault: set[str] = set()
        self._retry_s = FIRST_RETRY_S
        self._connection: _Connection | None = None
        self._triggers = handover if isinstance(handover, TriggerQueue) else None
        # In triggered mode each such picture is a part's own, and may look like the last or be dark.
        self._judges_pictures = not (self._triggers and source.triggered)

    @property
    def has_answered(self) -> bool:
        """A frame has come, or a triggered camera has been armed."""
        return bool(self._last or self._answered_s)

    def change_exposure(self, settings: SourceSettings, timeout_s: float) -> None:
        """For any thread. Raises SourceError if the camera does not take it in time, and then keeps the old one."""
        source = self._connection.source if self._connection else None
        if source is None or self.fault:
            raise SourceError(f"{self._source.name} is not there to take its exposure.")
        before = self._source.settings
        self._source.settings = settings  # for a later connection
        try:
            source.change_exposure(settings).result(timeout_s)
        except TimeoutError:
            self._source.settings = before
            source.change_exposure(before)
            raise SourceError(f"{self._source.name} did not take its exposure within {timeout_s:g} s.") from None

    def run(self) -> None:
        """Until the source ends or the capture is stopped."""
        connect: Callable[[], Source] = lambda: self._source  # noqa: E731
        hung: list[_Connection] = []
        while True:
            self._connection = connection = _Connection(connect, self._on_frame, self._tell_once)
            try:
                connection.thread.start()
                fault = self._watch(connection)
            finally:
                self._give_up(connection)
            hung = [reader for reader in hung if reader.thread.is_alive()]
            if fault:
                self._begin_fault(fault, "Reopening it.", bool(hung))
            connection.thread.join(CLOSE_WAIT_S)
            if fault is None or self._stopping.wait(self._retry_s):
                return
            if connection.thread.is_alive():
                hung.append(connection)
            if len(hung) >= MOST_HUNG_READERS:
                raise SourceError(f"{self._source.name} has hung {len(hung)} times and its driver does not let go.")
            self._retry_s = min(2 * self._retry_s, LONGEST_RETRY_S)
            connect = self._reopen

    def _reopen(self) -> Source:
        source = self._source.reopen()
        if self._triggers:
            source.arm(self._triggers)
        return source

    def unseen_s(self, now_s: float) -> float:
        """The time since the last good frame, or since a triggered camera that has gone last answered."""
        return now_s - max(self._fresh_ns / 1e9, 0.0 if self._needs_image else self._answered_s)

    def _watch(self, connection: _Connection) -> SourceEvent | None:
        """Wait for a fault; None if the source ended or the capture was stopped."""
        flowing_since_s = time.perf_counter()
        while not connection.done.wait(POLL_S):
            if self._stopping.is_set():
                return None
            if not connection.frames:
                flowing_since_s = time.perf_counter()
            with self._lock:
                self._note_answer(connection)
                if fault := self._stalled(connection) or self._dark() or self._frozen(connection, flowing_since_s):
                    return fault
        if isinstance(connection.failure, SourceError):
            return SourceEvent("lost", str(connection.failure))
        if connection.failure:
            raise connection.failure
        return None

    def _note_answer(self, connection: _Connection) -> None:
        """A triggered camera is back once it is armed: the line may send no trigger until the station is ready."""
        if connection.armed and not self._needs_image and not connection.done.is_set():
            if self.fault and connection.answered_s:
                self._end_fault(connection.answered_s)
            self._answered_s = connection.answered_s or self._answered_s

    def _stalled(self, connection: _Connection) -> SourceEvent | None:
        name, settings, now = self._source.name, self._source.settings, time.perf_counter()
        stall_s = self._at_least_some_periods(settings.stall_timeout_s)
        first_s = max(stall_s, settings.open_timeout_s + (DIAGNOSIS_S if self.fault else 0))
        if connection.armed and connection.answered_s:
            silent_s = now - max(connection.answered_s, connection.heard_s)
            hangs = silent_s > max(stall_s, LEAST_ANSWER_S)
            return SourceEvent("stalled", f"{name} has not answered for {silent_s:.1f} s.") if hangs else None
        silent_s = now - connection.heard_s
        if not connection.armed and silent_s > (stall_s if connection.frames else first_s):
            return SourceEvent("stalled", f"{name} has given no frame for {silent_s:.1f} s.")
        return None

    def _dark(self) -> SourceEvent | None:
        """A camera that was reopened gets longer, as its automatic exposure may start from black."""
        settings, is_reopened = self._source.settings, self._offset is None
        limit_s = max(settings.dark_timeout_s or 0, settings.open_timeout_s if is_reopened else 0)
        if self._dark_frames < LEAST_PERIODS or time.perf_counter() - self._dark_since_s <= limit_s:
            return None
        return self._dark_event()

    def _dark_event(self) -> SourceEvent:
        level = f"its image is below source.dark_level_percent ({self._source.settings.dark_level_percent:g})"
        return SourceEvent("dark", f"{self._source.name} is dark: {level}. Check the light, the lens and the exposure.")

    def _frozen(self, connection: _Connection, flowing_since_s: float) -> SourceEvent | None:
        limit_s = self._source.settings.freeze_timeout_s
        same_s = connection.heard_s - max(self._fresh_ns / 1e9, flowing_since_s)
        if self._repeating and limit_s and same_s > self._at_least_some_periods(limit_s):
            return SourceEvent("frozen", f"{self._source.name} is frozen: it repeats one image, pixel for pixel.")
        return None

    def _at_least_some_periods(self, limit_s: float) -> float:
        return max(limit_s, LEAST_PERIODS / self._source.fps)

    def _give_up(self, connection: _Connection) -> None:
        with self._lock:
            connection.abandon()
            self._offset = None
            self._dark_frames = 0

    def _begin_fault(self, event: SourceEvent, remark: str, reader_hangs: bool = False) -> None:
        """Report the fault once, and each new reason why reopening fails."""
        with self._lock:
            self._needs_image |= event.kind in ("frozen", "dark")
            if self.fault is None:
                self.fault = event.message
                self._told_in_fault = {event.message}
                self._report(replace(event, message=f"{event.message} {remark}"))
                return
            if event.kind == "dark":  # whatever began the fault, this is what is wrong now
                self.fault = event.message
            # The source would blame another program for a device that our own reader still holds.
            held = f"{self._source.name} cannot be reopened yet, and the read that stalled has not returned."
            reason = held if reader_hangs else event.message
            if event.kind in ("lost", "dark") and reason not in self._told_in_fault:
                self._told_in_fault.add(reason)
                self._report(SourceEvent("waiting", f"{reason} Still trying."))

    def _tell_once(self, event: SourceEvent) -> None:
        """Each new connection warns of the same ignored settings, so repeats are dropped."""
        with self._lock:
            if event.message not in self._told:
                self._told.add(event.message)
                self._report(event)

    def _on_frame(self, connection: _Connection, frame: Frame) -> None:
        with self._lock:
            if connection.abandoned:
                return
            watched = self._judges_pictures and self._source.settings.freeze_timeout_s is not None
            seen = self._seen
            self._seen = frame
            if seen and not connection.frames:  # the clocks of two connections cannot be compared
                seen = replace(seen, time_s=frame.time_s)
            dark = self._count_dark(frame)
            # In triggered mode no part is lost unnoticed, as a dark picture makes its trigger UNKNOWN.
            if dark and self._blackout.is_blinding and not (self.fault or self._triggers):
                self._begin_fault(self._dark_event(), "Waiting for light.")
            self._repeating = watched and not dark and seen is not None and _is_repeat(frame, seen, self._source.noisy)
            # Repeats are dropped: the belt would seem to stand and then leap, and a track could jump to another part.
            if self._repeating or (dark and self.fault):
                return
            if self._offset is None:
                self._offset = self._offset_after_gap(frame)
            index_offset, time_offset_s = self._offset
            frame = replace(frame, index=frame.index + index_offset, time_s=frame.time_s + time_offset_s)
            self._last = frame
            self._handover.offer(frame)
            if self.fault:
                self._end_fault(frame.captured_ns / 1e9)
            if not dark:
                self._fresh_ns = frame.captured_ns

    def _count_dark(self, frame: Frame) -> bool:
        if not self._judges_pictures or self._source.settings.dark_timeout_s is None:
            self._dark_frames = 0
            return False
        light = self._darkness.measure(frame)
        self._blackout.follow(light)
        if light.is_dark and not self._dark_frames:
            self._dark_since_s = frame.captured_ns / 1e9
        self._dark_frames = self._dark_frames + 1 if light.is_dark else 0
        return light.is_dark

    def _offset_after_gap(self, frame: Frame) -> tuple[int, float]:
        """A new connection counts from its own start. The run's index jumps over the frames of the blind time."""
        if self._last is None:
            return -frame.index, -frame.time_s
        gap_s = (frame.captured_ns - self._last.captured_ns) / 1e9
        periods = 1 if self._source.triggered else round(gap_s * self._source.fps)  # missed triggers are unknown
        index = self._last.index + max(1, periods)
        return index - frame.index, self._last.time_s + gap_s - frame.time_s

    def _end_fault(self, now_s: float) -> None:
        blind_s = self.unseen_s(now_s)
        self.fault = None
        self._retry_s = FIRST_RETRY_S
        self._needs_image = False
        message = f"{self._source.name} is back after {blind_s:.1f} s. Parts that passed meanwhile were not seen."
        self._report(SourceEvent("recovered", message, blind_s))


def _is_repeat(frame: Frame, last: Frame, noisy: bool) -> bool:
    """Tells a camera that repeats its last frame from one that watches a still scene.

    Equal pixels are a repeat if sensor noise should have changed them, or if the source's clock stood still too. A
    video codec removes the noise of a still scene, and so does clipping to plain black or white.
    """
    image, before = frame.image, last.image
    if image.shape != before.shape or any(image.item(n) != before.item(n) for n in range(0, image.size, SAMPLE_STEP)):
        return False
    if not np.array_equal(image, before):
        return False
    return frame.time_s <= last.time_s or (noisy and frame.image.min() != frame.image.max())
