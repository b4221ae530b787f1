"""One thread and one bounded queue for each output, so that none can delay a result or another output."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Generic

from lastream.outputs.output import Event, Item, LateLossError, Message, Output
from lastream.system.scheduling import use_batch_scheduling, wait_for_live_frame
from lastream.values.errors import OutputError

IDLE_S = 0.25
QUIET_S = 30.0  # a failure that keeps coming back is reported no more often than this
PATIENCE_S = 10.0  # how long the end of a run waits for an output that makes no progress
STALL_S = 1.0  # a write that takes longer is a fault
READ_AHEAD = 16  # items that a file source may run ahead of an output


@dataclass(frozen=True, slots=True)
class Delivery:
    """How many items one output wrote and lost over a run."""

    name: str
    unit: str
    written: int
    lost: int
    error: str | None  # the last failure, if there was one
    failed: bool  # False for a video that only fell behind
    rescued: str = ""  # the text of rows that could not be written, to show to the user


def require_saved(deliveries: Sequence[Delivery]) -> None:
    """Raise OutputError if an output failed. Each cause is given once, after the outputs that had it."""
    names_by_cause: dict[str, list[str]] = {}
    for output in deliveries:
        if output.failed:
            names_by_cause.setdefault(output.error or "it could not keep up", []).append(output.name)
    if names_by_cause:
        causes = (f"{', '.join(names)}: {cause}." for cause, names in names_by_cause.items())
        raise OutputError(f"Not everything was saved. {' '.join(causes)}")


class Worker(Generic[Item]):
    """Feeds one output from a queue, on its own thread.

    If the queue is full, items are lost. With `hold_source`, which is for files, the publisher waits instead.
    """

    def __init__(self, output: Output[Item], on_event: Callable[[Event], None], hold_source: bool) -> None:
        self._output = output
        self._on_event = on_event
        self._hold_source = hold_source and output.holds_source
        self._queue: deque[tuple[Item, float]] = deque()  # items and sizes; the head stays until it is written or lost
        self._queued_size = 0.0
        self._changed = threading.Condition()
        self._closing = False
        self._closed = False  # the output's `close` has succeeded
        self._retrying = False  # the head's write failed, and will be tried again
        self._written = 0
        self._lost = 0
        self._error: str | None = None
        self._reported_s: dict[str, float] = {}  # when each kind of event was last reported
        self._attempted_s = monotonic()
        self._writing = False
        self._last_failed = False
        self._thread = threading.Thread(target=self._work, name=output.name, daemon=True)
        output.start(on_event)
        self._thread.start()

    def trouble(self) -> str | None:
        """Return why the output cannot be written at present, or None if it can."""
        if self._writing and monotonic() - self._attempted_s > STALL_S:
            return f"A write to {self._output.name} has not returned."
        return f"{self._output.name} cannot be written: {self._error}" if self._last_failed else None

    def send(self, message: Message) -> None:
        """Queue the items that the output picks from this message. Any thread may call this."""
        try:
            with self._changed:  # the lock covers the picking too, so that the items of two threads keep their order
                picked = [(item, float(self._output.size(item))) for item in self._output.pick_all(message)]
                # Events come from workers too, which must never wait for one another.
                all_fit = self._enqueue(picked, may_wait=not isinstance(message, Event))
        except Exception as error:  # a bug in one output must not end the run
            with self._changed:
                self._lost += 1
            self._note_failure(error)
            return
        if not all_fit:
            self._report("output behind", f"cannot keep up, so {self._output.unit} are being lost")

    def release_source(self) -> None:
        """Stop making the publisher wait, so that a stalled disk cannot prevent the end of a run."""
        with self._changed:
            self._hold_source = False
            self._changed.notify_all()

    def close(self) -> Delivery:
        """Write what is queued and close, waiting for as long as there is progress."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        while self._thread.is_alive() and monotonic() < self._attempted_s + PATIENCE_S:
            self._thread.join(IDLE_S)
        if self._thread.is_alive():
            self._error = f"a write did not return within {PATIENCE_S:g} s"
        with self._changed:
            left = [item for item, _ in self._queue]
        output = self._output
        lost = self._lost + len(left)
        failed = not self._closed or (lost > 0 and (self._error is not None or output.keeps_failed))
        return Delivery(output.name, output.unit, self._written, lost, self._error, failed, output.rescue(left))

    def _enqueue(self, picked: list[tuple[Item, float]], may_wait: bool) -> bool:
        """Queue the items, with the lock held. Return False if one was lost because the queue was full."""
        all_fit = True
        for item, size in picked:
            while may_wait and self._hold_source and self._is_busy(size):
                self._changed.wait()
            if not self._has_room(size):
                self._lost += 1
                all_fit = False
                continue
            self._queue.append((item, size))
            self._queued_size += size
            if len(self._queue) >= self._output.batch:
                self._changed.notify_all()
        return all_fit

    def _has_room(self, size: float) -> bool:
        return not self._queue or self._queued_size + size <= self._output.capacity

    def _is_busy(self, size: float) -> bool:
        """Whether a file source should wait. It never waits for a failing output, which may not recover."""
        return not self._retrying and (len(self._queue) >= READ_AHEAD or not self._has_room(size))

    def _work(self) -> None:
        use_batch_scheduling()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closing, IDLE_S)
                closing = self._closing
                has_item = bool(self._queue)
            wait_for_live_frame()
            if has_item and self._write_head():
                continue
            if closing:
                break
            if has_item:  # its write failed, so wait before trying again
                with self._changed:
                    self._changed.wait_for(lambda: self._closing, IDLE_S)
            else:
                self._attempt(self._output.idle)
        self._closed = self._attempt(self._output.close)

    def _write_head(self) -> bool:
        """Write the oldest item. Return False if it stays in the queue, to be tried again."""
        item, size = self._queue[0]
        written = self._attempt(lambda: self._output.write(item))
        self._last_failed = not written
        if written and self._retrying:
            self._report("output recovered", "is being written again")
        done = written or not self._output.keeps_failed
        with self._changed:
            self._retrying = not done
            if done:
                self._queue.popleft()
                self._queued_size -= size
                if written:
                    self._written += 1
                else:
                    self._lost += 1
            self._changed.notify_all()
        return done

    def _attempt(self, action: Callable[[], None]) -> bool:
        """Call one of the output's methods, and return whether it succeeded. A failure is reported."""
        self._attempted_s = monotonic()
        self._writing = True
        try:
            action()
        except Exception as error:  # even a bug in one output must not end its thread in silence
            if isinstance(error, LateLossError):
                with self._changed:
                    self._written -= error.count
                    self._lost += error.count
            self._note_failure(error)
            return False
        finally:
            self._writing = False
        return True

    def _note_failure(self, error: Exception) -> None:
        expected = isinstance(error, OSError | OutputError)
        self._error = getattr(error, "strerror", None) or (str(error) if expected else repr(error))
        if not isinstance(error, LateLossError):
            self._report("output failed", f"cannot be written: {self._error}")
        elif not error.is_logged:
            self._report("output failed", f"has lost {self._output.unit}: {self._error}")

    def _report(self, kind: str, text: str) -> None:
        if monotonic() >= self._reported_s.get(kind, -QUIET_S) + QUIET_S:
            self._reported_s[kind] = monotonic()
            self._on_event(Event(kind, f"{self._output.name} {text}"))
