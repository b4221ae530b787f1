"""The place where the capture thread leaves one frame for the processing thread."""

import time
from dataclasses import replace
from threading import Condition

from lastream.frame import Frame


class Handover:
    """Holds one frame. Every frame that is never taken shows in the next one's `dropped_before`."""

    def __init__(self) -> None:
        self.dropped = 0
        self._changed = Condition()
        self._frame: Frame | None = None
        self._last_index = -1
        self._closed = False

    @property
    def finished(self) -> bool:
        with self._changed:
            return self._closed and self._frame is None

    def overwrite(self, frame: Frame) -> None:
        """For live frames: the newest wins."""
        with self._changed:
            if not self._closed:
                self._frame = frame
                self._changed.notify_all()

    def put(self, frame: Frame) -> None:
        """For files: wait for room. The frame arrives when there is some, as reading ahead is no delay."""
        with self._changed:
            self._changed.wait_for(lambda: self._frame is None or self._closed)
            self.overwrite(replace(frame, captured_ns=time.perf_counter_ns()))

    def take(self, timeout_s: float | None) -> Frame | None:
        with self._changed:
            self._changed.wait_for(lambda: self._frame is not None or self._closed, timeout_s)
            frame, self._frame = self._frame, None
            if frame is None:
                return None
            self._changed.notify_all()
            missed, self._last_index = max(0, frame.index - self._last_index - 1), frame.index
            self.dropped += missed
        return frame if missed == frame.dropped_before else replace(frame, dropped_before=missed)

    def close(self) -> None:
        """No more frames come. The one that is here can still be taken."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
