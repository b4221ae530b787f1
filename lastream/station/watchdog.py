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
FIRST_RETRY_S = 0.1  # the wait before reopening a source doubles from this
LONGEST_RETRY_S = 1.0
CLOSE_WAIT_S = 0.3
MIN_FAULT_PERIODS = 3  # a fault must last this many frame periods, so that a slow camera has none between frames
MIN_ANSWER_TIMEOUT_S = 2.0  # a triggered camera is polled only a few times a second
MAX_HUNG_READERS = 32  # each keeps a thread and a driver's buffers for ever

SAMPLE_STEP = 9973  # values this far apart are compared first, so that only a likely repeat is compared in full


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
        self.last_activity_s = time.perf_counter()  # when the source last opened or gave a frame
        self.frames = 0
        self.failure: Exception | None = None
        self.done = Event()  # the source ended or failed
        self.abandoned = False
        self.source: Source | None = None
        self.thread = DriverThread(lambda: self._run(connect, on_frame, on_event), "capture")

    @property
    def last_answer_s(self) -> float | None:
        """When a triggered camera last showed that it is connected, or None if it cannot tell."""
        return self.source.last_answer_s if self.source else None

    @property
    def armed(self) -> bool:
        """Whether the source is open and waiting for triggers."""
        return self.source is not None and self.source.triggered

    def abandon(self) -> None:
        self.abandoned = True
        if self.source:
            self.source.is_cancelled = True

    def _run(
        self,
        connect: Callable[[], Source],
        on_frame: Callable[["_Connection", Frame], None],
        on_event: Callable[[SourceEvent], None],
    ) -> None:
        source = None
        try:
            source = connect()
            self.source = source
            self.last_activity_s = time.perf_counter()
            for event in source.take_events():  # a triggered camera's first frame may be hours away
                on_event(event)
            while not self.abandoned:
                frame = source.read()
                if frame is None:
                    break
                self.last_activity_s = time.perf_counter()
                arrived_ns = frame.captured_ns or time.perf_counter_ns()
                image = frame.image.copy() if source.reuses_buffer else frame.image
                on_frame(self, replace(frame, image=image, captured_ns=arrived_ns))
                self.frames += 1
                source.apply_exposure_change()
                for event in source.take_events():
                    on_event(event)
        except Exception as error:
            self.failure = error
        finally:
            self.done.set()
            if source is not None:
                source.close()


class Watchdog:
    """Watches a live source for faults, and reopens it.

    `run` needs a thread of its own. Frames go from the connection's thread straight to the handover.
    """

    def __init__(
        self, source: Source, handover: Handover, report: Callable[[SourceEvent], None], stopping: Event
    ) -> None:
        self.fault: str | None = None
        self._source = source
        self._handover = handover
        self._report = report
        self._stopping = stopping
        self._lock = RLock()  # guards the state below, and keeps events in order
        self._last_offered: Frame | None = None  # the last frame that was handed over
        self._last_read: Frame | None = None  # the last frame that was read, as the source gave it
        self._last_good_ns = time.perf_counter_ns()  # when the last image arrived that was neither repeated nor dark
        self._answered_s = 0.0  # when a triggered camera was last known to be connected
        self._repeating = False
        self._darkness = Darkness(source.settings.dark_level_percent)
        self._blackout = Blackout(source.fps)
        self._dark_frames = 0  # in a row, up to this connection's latest frame
        self._dark_since_s = 0.0
        self._needs_image = False  # the fault is a frozen or dark image, so only a good image can end it
        # What to add to this connection's frame index and time to give the run's. None until its first good frame.
        self._offset: tuple[int, float] | None = (0, 0.0)
        self._reported_notices: set[str] = set()
        self._reported_causes: set[str] = set()  # of the present fault
        self._retry_s = FIRST_RETRY_S
        self._connection: _Connection | None = None
        self._triggers = handover if isinstance(handover, TriggerQueue) else None
        # With a triggered camera each picture is of a new part, and may look like the last one or be dark.
        self._checks_images = not (self._triggers and source.triggered)

    @property
    def has_answered(self) -> bool:
        """Whether a frame has come, or a triggered camera has been armed."""
        return bool(self._last_offered or self._answered_s)

    def change_exposure(self, settings: SourceSettings, timeout_s: float) -> None:
        """Set the exposure, from any thread. Raises SourceError after `timeout_s`, and then keeps the old one."""
        source = self._connection.source if self._connection else None
        if source is None or self.fault:
            raise SourceError(f"{self._source.name} is not connected, so its exposure cannot be set.")
        before = self._source.settings
        self._source.settings = settings  # for a later connection
        try:
            source.change_exposure(settings).result(timeout_s)
        except TimeoutError:
            self._source.settings = before
            source.change_exposure(before)
            raise SourceError(f"{self._source.name} did not accept the exposure within {timeout_s:g} s.") from None

    def run(self) -> None:
        """Read the source, reopening it after each fault, until it ends or the capture is stopped."""
        connect: Callable[[], Source] = lambda: self._source  # noqa: E731
        hung: list[_Connection] = []
        while True:
            connection = _Connection(connect, self._on_frame, self._tell_once)
            self._connection = connection
            try:
                connection.thread.start()
                fault = self._watch(connection)
            finally:
                self._give_up(connection)
            hung = [reader for reader in hung if reader.thread.is_alive()]
            if fault:
                self._begin_fault(fault, "Reopening it.", reader_hangs=bool(hung))
            connection.thread.join(CLOSE_WAIT_S)
            if fault is None or self._stopping.wait(self._retry_s):
                return
            if connection.thread.is_alive():
                hung.append(connection)
            if len(hung) >= MAX_HUNG_READERS:
                raise SourceError(f"{self._source.name} has hung {len(hung)} times, and its driver has not returned.")
            self._retry_s = min(2 * self._retry_s, LONGEST_RETRY_S)
            connect = self._reopen

    def _reopen(self) -> Source:
        source = self._source.reopen()
        if self._triggers:
            source.arm(self._triggers)
        return source

    def blind_s(self, now_s: float) -> float:
        """Return the time since the last good frame, or since a lost triggered camera last answered."""
        seen_s = self._last_good_ns / 1e9
        if not self._needs_image:
            seen_s = max(seen_s, self._answered_s)
        return now_s - seen_s

    def _watch(self, connection: _Connection) -> SourceEvent | None:
        """Wait for a fault and return it. Return None if the source ended or the capture was stopped."""
        flowing_since_s = time.perf_counter()
        while not connection.done.wait(POLL_S):
            if self._stopping.is_set():
                return None
            if not connection.frames:
                flowing_since_s = time.perf_counter()
            with self._lock:
                self._note_answer(connection)
                fault = (
                    self._stall_fault(connection)
                    or self._dark_fault()
                    or self._freeze_fault(connection, flowing_since_s)
                )
                if fault:
                    return fault
        if isinstance(connection.failure, SourceError):
            return SourceEvent("lost", str(connection.failure))
        if connection.failure:
            raise connection.failure
        return None

    def _note_answer(self, connection: _Connection) -> None:
        """End a triggered camera's fault once it is armed, as the line may not trigger until the station is ready."""
        if connection.armed and not self._needs_image and not connection.done.is_set():
            if self.fault and connection.last_answer_s:
                self._end_fault(connection.last_answer_s)
            self._answered_s = connection.last_answer_s or self._answered_s

    def _stall_fault(self, connection: _Connection) -> SourceEvent | None:
        name = self._source.name
        settings = self._source.settings
        now_s = time.perf_counter()
        stall_limit_s = self._at_least_some_periods(settings.stall_timeout_s)
        if connection.armed:
            if not connection.last_answer_s:  # it cannot be polled, and silence between triggers is no fault
                return None
            silent_s = now_s - max(connection.last_answer_s, connection.last_activity_s)
            hangs = silent_s > max(stall_limit_s, MIN_ANSWER_TIMEOUT_S)
            return SourceEvent("stalled", f"{name} has not answered for {silent_s:.1f} s.") if hangs else None
        if not connection.frames:
            open_limit_s = settings.open_timeout_s + (DIAGNOSIS_S if self.fault else 0)
            stall_limit_s = max(stall_limit_s, open_limit_s)
        silent_s = now_s - connection.last_activity_s
        if silent_s > stall_limit_s:
            return SourceEvent("stalled", f"{name} has given no frame for {silent_s:.1f} s.")
        return None

    def _dark_fault(self) -> SourceEvent | None:
        """Return the fault if the image has been dark for too long."""
        settings = self._source.settings
        limit_s = settings.dark_timeout_s or 0
        if self._offset is None:  # a reopened camera gets longer, as its automatic exposure may start from black
            limit_s = max(limit_s, settings.open_timeout_s)
        if self._dark_frames < MIN_FAULT_PERIODS or time.perf_counter() - self._dark_since_s <= limit_s:
            return None
        return self._dark_event()

    def _dark_event(self) -> SourceEvent:
        level = f"its image is below source.dark_level_percent ({self._source.settings.dark_level_percent:g})"
        return SourceEvent("dark", f"{self._source.name} is dark: {level}. Check the light, the lens and the exposure.")

    def _freeze_fault(self, connection: _Connection, flowing_since_s: float) -> SourceEvent | None:
        limit_s = self._source.settings.freeze_timeout_s
        unchanged_s = connection.last_activity_s - max(self._last_good_ns / 1e9, flowing_since_s)
        if self._repeating and limit_s and unchanged_s > self._at_least_some_periods(limit_s):
            return SourceEvent("frozen", f"{self._source.name} is frozen: it repeats one image, pixel for pixel.")
        return None

    def _at_least_some_periods(self, limit_s: float) -> float:
        return max(limit_s, MIN_FAULT_PERIODS / self._source.fps)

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
                self._reported_causes = {event.message}
                self._report(replace(event, message=f"{event.message} {remark}"))
                return
            if event.kind == "dark":  # whatever began the fault, this is what is wrong now
                self.fault = event.message
            # The source would blame another program for a device that our own reader still holds.
            held = f"{self._source.name} cannot be reopened yet, and the read that stalled has not returned."
            reason = held if reader_hangs else event.message
            if event.kind in ("lost", "dark") and reason not in self._reported_causes:
                self._reported_causes.add(reason)
                self._report(SourceEvent("waiting", f"{reason} Still trying."))

    def _tell_once(self, event: SourceEvent) -> None:
        """Report a source's notice unless it is a repeat, as each connection warns of the same ignored settings."""
        with self._lock:
            if event.message not in self._reported_notices:
                self._reported_notices.add(event.message)
                self._report(event)

    def _on_frame(self, connection: _Connection, frame: Frame) -> None:
        with self._lock:
            if connection.abandoned:
                return
            checks_freeze = self._checks_images and self._source.settings.freeze_timeout_s is not None
            previous = self._last_read
            self._last_read = frame
            if previous and not connection.frames:  # the clocks of two connections cannot be compared
                previous = replace(previous, time_s=frame.time_s)
            dark = self._count_dark(frame)
            # Triggered mode needs no such fault, as a dark picture makes its trigger UNKNOWN.
            if dark and self._blackout.is_blinding and not (self.fault or self._triggers):
                self._begin_fault(self._dark_event(), "Waiting for light.")
            self._repeating = False
            if checks_freeze and previous and not dark:
                self._repeating = _is_repeat(frame, previous, self._source.noisy)
            # Repeats are dropped: the belt would seem to stand and then leap, and a track could jump to another part.
            if self._repeating or (dark and self.fault):
                return
            if self._offset is None:
                self._offset = self._offset_after_gap(frame)
            index_offset, time_offset_s = self._offset
            frame = replace(frame, index=frame.index + index_offset, time_s=frame.time_s + time_offset_s)
            self._last_offered = frame
            self._handover.offer(frame)
            if self.fault:
                self._end_fault(frame.captured_ns / 1e9)
            if not dark:
                self._last_good_ns = frame.captured_ns

    def _count_dark(self, frame: Frame) -> bool:
        """Update the count of dark frames, and return whether this one is dark."""
        if not self._checks_images or self._source.settings.dark_timeout_s is None:
            self._dark_frames = 0
            return False
        light = self._darkness.measure(frame)
        self._blackout.update(light)
        if light.is_dark and not self._dark_frames:
            self._dark_since_s = frame.captured_ns / 1e9
        self._dark_frames = self._dark_frames + 1 if light.is_dark else 0
        return light.is_dark

    def _offset_after_gap(self, frame: Frame) -> tuple[int, float]:
        """Return the index and time offsets of a new connection, so that the run's index skips the blind time."""
        if self._last_offered is None:
            return -frame.index, -frame.time_s
        gap_s = (frame.captured_ns - self._last_offered.captured_ns) / 1e9
        periods = 1 if self._source.triggered else round(gap_s * self._source.fps)  # missed triggers are unknown
        index = self._last_offered.index + max(1, periods)
        return index - frame.index, self._last_offered.time_s + gap_s - frame.time_s

    def _end_fault(self, now_s: float) -> None:
        blind_s = self.blind_s(now_s)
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
    image = frame.image
    before = last.image
    if image.shape != before.shape or any(image.item(n) != before.item(n) for n in range(0, image.size, SAMPLE_STEP)):
        return False
    if not np.array_equal(image, before):
        return False
    return frame.time_s <= last.time_s or (noisy and frame.image.min() != frame.image.max())
