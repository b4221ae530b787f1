"""Keeping a live source alive: notice that it is lost, stalled or frozen, and open it again."""

import time
from collections.abc import Callable
from dataclasses import replace
from threading import Event, RLock

from lastream.errors import SourceError
from lastream.frame import Frame
from lastream.runtime.connection import Connection
from lastream.runtime.freeze import is_repeat
from lastream.runtime.handover import Handover
from lastream.sources import Source, SourceEvent
from lastream.sources.opening import DIAGNOSIS_S

POLL_S = 0.05
FIRST_RETRY_S, LONGEST_RETRY_S = 0.1, 1.0
CLOSE_WAIT_S = 0.3
LEAST_PERIODS = 3  # a slow camera is neither stalled nor frozen between its frames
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
        self._fresh_ns = time.perf_counter_ns()  # when the last image that was not a repeat arrived
        self._repeating = False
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

    def _watch(self, connection: Connection) -> SourceEvent | None:
        """Wait for a fault; None if the source ended or the capture was stopped."""
        name, settings = self._source.name, self._source.settings
        least_s = LEAST_PERIODS / self._source.fps
        stall_s = max(settings.stall_timeout_s, least_s)
        first_s = max(stall_s, settings.open_timeout_s + (DIAGNOSIS_S if self.fault else 0))
        flowing_since_s = time.perf_counter()
        while not connection.done.wait(POLL_S):
            now = time.perf_counter()
            if self._stopping.is_set():
                return None
            if now - connection.heard_s > (stall_s if connection.frames else first_s):
                return SourceEvent("stalled", f"{name} has given no frame for {now - connection.heard_s:.1f} s.")
            flowing_since_s = flowing_since_s if connection.frames else now
            same_s = connection.heard_s - max(self._fresh_ns / 1e9, flowing_since_s)
            if self._repeating and settings.freeze_timeout_s and same_s > max(settings.freeze_timeout_s, least_s):
                return SourceEvent("frozen", f"{name} is frozen: it repeats one image, pixel for pixel.")
        if isinstance(connection.failure, SourceError):
            return SourceEvent("lost", str(connection.failure))
        if connection.failure:
            raise connection.failure
        return None

    def _give_up(self, connection: Connection) -> None:
        with self._lock:
            connection.abandoned = True
            self._offset = None

    def _begin_fault(self, event: SourceEvent, reader_hangs: bool) -> None:
        """Report the fault once, and each new reason why reopening fails."""
        with self._lock:
            if self.fault is None:
                self.fault, self._told_in_fault = event.message, {event.message}
                self._report(replace(event, message=f"{event.message} Reopening it."))
                return
            # The source would blame another program for a device that our own reader still holds.
            held = f"{self._source.name} cannot be reopened yet, and the read that stalled has not returned."
            reason = held if reader_hangs else event.message
            if event.kind == "lost" and reason not in self._told_in_fault:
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
            self._repeating = watched and seen is not None and is_repeat(frame, seen, self._source.noisy)
            if self._repeating and self.fault:
                return
            index_offset, time_offset_s = self._offset = self._offset or self._offset_after_gap(frame)
            self._last = frame = replace(frame, index=frame.index + index_offset, time_s=frame.time_s + time_offset_s)
            self._handover.overwrite(frame)
            if self.fault:
                self._end_fault((frame.captured_ns - self._fresh_ns) / 1e9)
            if not self._repeating:
                self._fresh_ns = frame.captured_ns

    def _offset_after_gap(self, frame: Frame) -> tuple[int, float]:
        """A new connection counts from its own start. The run's index jumps over the frames of the blind time."""
        if self._last is None:
            return -frame.index, -frame.time_s
        gap_s = (frame.captured_ns - self._last.captured_ns) / 1e9
        index = self._last.index + max(1, round(gap_s * self._source.fps))
        return index - frame.index, self._last.time_s + gap_s - frame.time_s

    def _end_fault(self, blind_s: float) -> None:
        self.fault, self._retry_s = None, FIRST_RETRY_S
        message = f"{self._source.name} is back after {blind_s:.1f} s. Parts that passed meanwhile were not seen."
        self._report(SourceEvent("recovered", message, blind_s))
