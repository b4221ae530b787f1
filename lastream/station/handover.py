"""The queue that takes frames from the capture thread to the processing thread."""

import time
from collections import deque
from dataclasses import replace
from threading import Condition

from lastream.values.frame import Frame, MissedPicture

# A waiting frame is kept if the next one comes within this time, which is under a period at 60 fps. So a faster camera
# loses no frame when one takes long to process.
FRESH_NS = 12_000_000


class Handover:
    """A thread-safe frame queue. Every frame that is never taken is counted in the next one's `dropped_before`."""

    def __init__(self) -> None:
        self.dropped = 0
        self.held = False  # live frames are discarded while the job is being changed
        self._changed = Condition()
        self._items: deque[Frame | MissedPicture] = deque()
        self._last_index = -1
        self._closed = False
        self._is_behind = False  # frames have been discarded since the last `take`

    @property
    def finished(self) -> bool:
        with self._changed:
            return self._closed and not self._items

    @property
    def is_drained(self) -> bool:
        """Whether every queued frame has been taken."""
        with self._changed:
            return not any(isinstance(item, Frame) for item in self._items)

    def offer(self, frame: Frame) -> None:
        """Queue a live frame without waiting. It replaces the waiting frames, unless those are under FRESH_NS old."""
        with self._changed:
            if self._closed or self.held:
                return
            if self._items:
                is_fresh = 0 < frame.captured_ns - self._items[0].captured_ns < FRESH_NS
                if self._is_behind or not is_fresh:
                    self._items.clear()
                    self._is_behind = True
            self._add(frame)

    def put(self, item: Frame | MissedPicture) -> None:
        """Queue a file's frame once there is room. Its latency counts from then, as reading ahead is no delay."""
        with self._changed:
            self._changed.wait_for(lambda: not self._items or self._closed)
            if not self._closed:
                self._add(replace(item, captured_ns=time.perf_counter_ns()))

    def take(self, timeout_s: float | None) -> Frame | MissedPicture | None:
        """Return the oldest item, or None if none comes in time or the queue is closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._closed, timeout_s)
            if not self._items:
                return None
            item = self._items.popleft()
            self._is_behind = False
            self._changed.notify_all()
            missed = max(0, item.index - self._last_index - 1)
            self._last_index = item.index
            self.dropped += missed
            if isinstance(item, MissedPicture):
                self.dropped += 1
        if isinstance(item, Frame) and missed != item.dropped_before:
            return replace(item, dropped_before=missed)
        return item

    def close(self) -> None:
        """Accept no more frames. Those that are queued can still be taken."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _add(self, item: Frame | MissedPicture) -> None:
        self._items.append(item)
        self._changed.notify_all()
