"""Pausing a file from the window."""

from threading import Condition
from time import perf_counter_ns


class Pause:
    """Pauses the processing of a file, and lets it go on frame by frame."""

    def __init__(self) -> None:
        self.resumed_ns = 0  # latency is counted from here at the earliest, so that it leaves out a pause
        self._changed = Condition()
        self._allowed: int | None = None  # frames that may still pass; None while not paused

    def set(self, paused: bool) -> None:
        with self._changed:
            self._allowed = 0 if paused else None
            self.resumed_ns = perf_counter_ns()
            self._changed.notify_all()

    def step(self) -> None:
        """Let one more frame through, and then stay paused."""
        with self._changed:
            self._allowed = (self._allowed or 0) + 1
            self.resumed_ns = perf_counter_ns()
            self._changed.notify_all()

    def wait(self, timeout_s: float) -> bool:
        """Wait until a frame may be processed. Return False if it is still paused after the timeout."""
        with self._changed:
            return self._changed.wait_for(lambda: self._allowed != 0, timeout_s)

    def count_frame(self) -> None:
        """Use up one step, after a frame has been processed."""
        with self._changed:
            if self._allowed:
                self._allowed -= 1
