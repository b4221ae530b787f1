"""Pausing a file from the window."""

from threading import Condition
from time import perf_counter_ns


class Pause:
    """Pauses the processing of a file, and lets it go on frame by frame."""

    def __init__(self) -> None:
        self.resumed_ns = 0  # a frame's wait is counted from here at the earliest, as a pause is no latency
        self._changed = Condition()
        self._allowed: int | None = None  # frames that may still pass; None while not paused

    def set(self, paused: bool) -> None:
        with self._changed:
            self._allowed = 0 if paused else None
            self.resumed_ns = perf_counter_ns()
            self._changed.notify_all()

    def step(self) -> None:
        with self._changed:
            self._allowed = (self._allowed or 0) + 1
            self.resumed_ns = perf_counter_ns()
            self._changed.notify_all()

    def wait(self, timeout_s: float) -> bool:
        """Whether a frame may pass."""
        with self._changed:
            return self._changed.wait_for(lambda: self._allowed != 0, timeout_s)

    def passed(self) -> None:
        with self._changed:
            if self._allowed:
                self._allowed -= 1
