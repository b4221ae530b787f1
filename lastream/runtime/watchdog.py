"""Keeping a live source alive: notice that it is lost, stalled, frozen or dark, and open it again."""

import time
from collections.abc import Callable
from dataclasses import replace
from threading import Event, RLock

from lastream.errors import SourceError
from lastream.frame import Frame
from lastream.runtime.connection import Connection
from lastream.runtime.darkness import Darkness
from lastream.runtime.freeze import is_repeat
from lastream.runtime.handover import Handover
from lastream.sources import Source, SourceEvent
from lastream.sources.opening import DIAGNOSIS_S

POLL_S = 0.05
FIRST_RETRY_S, LONGEST_RETRY_S = 0.1, 1.0
CLOSE_WAIT_S = 0.3
LEAST_PERIODS = 3  # a slow camera is not stalled, frozen or dark between its frames
LEAST_ANSWER_S = 2.0  # a triggered camera is asked only a few times a second
MOST_HUNG_READERS = 32  # each keeps a thread and a driver's buffers for good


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
        self._dark_frames, self._dark_since_s = 0, 0.0  # of this connection's latest frames
        self._needs_image = False  # only a good image can end this fault
        self._offset: tuple[int, float] | None = (0, 0.0)  # from this connection's index and time to the run's
        self._told: set[str] = set()
        self._told_in_fault: set[str] = set()
        self._retry_s = FIRST_RETRY_S

    def run(self) -> None:
        """Until the source ends or the capture is stopped."""
        connect: Callable[[], Source] = lambda: self._source  # noqa: E731
        hung: list[Connection] = []
        while True:
            connection = Connection(connect, self._on_frame, self._tell_once)
            try:
                connection.thread.start()
                fault = self._watch(connection)
            finally:
                self._give_up(connection)
            hung = [reader for reader in hung if reader.thread.is_alive()]
            if fault:
                self._begin_fault(fault, bool(hung))
            connection.thread.join(CLOSE_WAIT_S)
            if fault is None or self._stopping.wait(self._retry_s):
                return
            hung += [connection] if connection.thread.is_alive() else []
            if len(hung) >= MOST_HUNG_READERS:
                raise SourceError(f"{self._source.name} has hung {len(hung)} times and its driver does not let go.")
            self._retry_s = min(2 * self._retry_s, LONGEST_RETRY_S)
            connect = self._source.reopen

    def unseen_s(self, now_s: float) -> float:
        """The time since the last good frame, or since a triggered camera that has gone last answered."""
        return now_s - max(self._fresh_ns / 1e9, 0.0 if self._needs_image else self._answered_s)

    def _watch(self, connection: Connection) -> SourceEvent | None:
        """Wait for a fault; None if the source ended or the capture was stopped."""
        flowing_since_s = time.perf_counter()
        while not connection.done.wait(POLL_S):
            if self._stopping.is_set():
                return None
            flowing_since_s = flowing_since_s if connection.frames else time.perf_counter()
            with self._lock:
                self._note_answer(connection)
                if fault := self._stalled(connection) or self._dark() or self._frozen(connection, flowing_since_s):
                    return fault
        if isinstance(connection.failure, SourceError):
            return SourceEvent("lost", str(connection.failure))
        if connection.failure:
            raise connection.failure
        return None

    def _note_answer(self, connection: Connection) -> None:
        """A triggered camera is back once it is armed: the line may send no trigger until the station is ready."""
        if connection.armed and not self._needs_image and not connection.done.is_set():
            if self.fault and connection.answered_s:
                self._end_fault(connection.answered_s)
            self._answered_s = connection.answered_s or self._answered_s

    def _stalled(self, connection: Connection) -> SourceEvent | None:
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
        settings = self._source.settings
        limit_s = max(settings.dark_timeout_s or 0, settings.open_timeout_s if self.fault else 0)
        if self._dark_frames < LEAST_PERIODS or time.perf_counter() - self._dark_since_s <= limit_s:
            return None
        level = f"its image is below source.dark_level_percent ({settings.dark_level_percent:g})"
        return SourceEvent("dark", f"{self._source.name} is dark: {level}. Check the light, the lens and the exposure.")

    def _frozen(self, connection: Connection, flowing_since_s: float) -> SourceEvent | None:
        limit_s = self._source.settings.freeze_timeout_s
        same_s = connection.heard_s - max(self._fresh_ns / 1e9, flowing_since_s)
        if self._repeating and limit_s and same_s > self._at_least_some_periods(limit_s):
            return SourceEvent("frozen", f"{self._source.name} is frozen: it repeats one image, pixel for pixel.")
        return None

    def _at_least_some_periods(self, limit_s: float) -> float:
        return max(limit_s, LEAST_PERIODS / self._source.fps)

    def _give_up(self, connection: Connection) -> None:
        with self._lock:
            connection.abandon()
            self._offset, self._dark_frames = None, 0

    def _begin_fault(self, event: SourceEvent, reader_hangs: bool) -> None:
        """Report the fault once, and each new reason why reopening fails."""
        with self._lock:
            self._needs_image |= event.kind in ("frozen", "dark")
            if self.fault is None:
                self.fault, self._told_in_fault = event.message, {event.message}
                self._report(replace(event, message=f"{event.message} Reopening it."))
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
        """Each connection finds the same ignored settings."""
        with self._lock:
            if event.message not in self._told:
                self._told.add(event.message)
                self._report(event)

    def _on_frame(self, connection: Connection, frame: Frame) -> None:
        with self._lock:
            if connection.abandoned:
                return
            watched = self._source.settings.freeze_timeout_s is not None
            seen, self._seen = self._seen, frame
            if seen and not connection.frames:  # the clocks of two connections cannot be compared
                seen = replace(seen, time_s=frame.time_s)
            dark = self._count_dark(frame, connection)
            self._repeating = watched and not dark and seen is not None and is_repeat(frame, seen, self._source.noisy)
            # Repeats would show a belt that stands and then leaps, so one part could inherit another's good views.
            if self._repeating or (dark and self.fault):
                return
            index_offset, time_offset_s = self._offset = self._offset or self._offset_after_gap(frame)
            self._last = frame = replace(frame, index=frame.index + index_offset, time_s=frame.time_s + time_offset_s)
            self._handover.overwrite(frame)
            if self.fault:
                self._end_fault(frame.captured_ns / 1e9)
            if not dark:
                self._fresh_ns = frame.captured_ns

    def _count_dark(self, frame: Frame, connection: Connection) -> bool:
        watched = self._source.settings.dark_timeout_s is not None
        dark = watched and self._darkness.is_dark(frame.image, connection.white_level)
        if dark and not self._dark_frames:
            self._dark_since_s = frame.captured_ns / 1e9
        self._dark_frames = self._dark_frames + 1 if dark else 0
        return dark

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
        self.fault, self._retry_s, self._needs_image = None, FIRST_RETRY_S, False
        message = f"{self._source.name} is back after {blind_s:.1f} s. Parts that passed meanwhile were not seen."
        self._report(SourceEvent("recovered", message, blind_s))
