"""Reading a source that is not live."""

import time
from collections.abc import Callable
from dataclasses import replace
from threading import Event

from lastream.runtime.handover import Handover
from lastream.sources import Source, SourceEvent

LONGEST_PAUSE_S = 10.0  # a longer step between two frames is taken for a wrong timestamp


def play(
    source: Source, realtime: bool, handover: Handover, report: Callable[[SourceEvent], None], stopping: Event
) -> None:
    """Hand over every frame or, in real time, each at its own time whether or not the last was taken."""
    pace = Pace(source.fps)
    with source:
        while not stopping.is_set():
            frame = source.read()
            for event in source.take_events():
                report(event)
            if frame is None:
                return
            if not realtime:
                handover.put(frame)
            elif not stopping.wait(pace.wait_s(frame.time_s)):
                handover.overwrite(replace(frame, captured_ns=time.perf_counter_ns()))


class Pace:
    """When frames are due. A timestamp that stands still or jumps gives one period."""

    def __init__(self, fps: float) -> None:
        self._period_s = 1 / fps
        self._last_time_s: float | None = None
        self._due_s = 0.0

    def wait_s(self, time_s: float) -> float:
        now = time.perf_counter()
        if self._last_time_s is None:
            self._due_s = now
        else:
            step = time_s - self._last_time_s
            self._due_s += step if 0 < step <= LONGEST_PAUSE_S else self._period_s
        self._last_time_s = time_s
        return max(0.0, self._due_s - now)
