"""The capture thread, which reads frames from any source and queues them for the processing thread."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from threading import Event
from time import perf_counter

from lastream.sources import Source, SourceEvent, SourceSettings
from lastream.sources.driver_thread import DriverThread
from lastream.sources.source import EXPOSURE_KEYS
from lastream.station.handover import Handover
from lastream.station.triggers import TriggerQueue
from lastream.station.watchdog import Watchdog
from lastream.values.frame import Frame, MissedPicture

LONGEST_PAUSE_S = 10.0  # a longer step between two frames is taken for a wrong timestamp
STOP_WAIT_S = 0.5
EXPOSURE_WAIT_S = 2.0
SETTLING_PERIODS = 4  # frame periods until a new exposure shows in the frames that arrive


class Capture:
    """Reads a source on its own thread.

    Of a live source only the newest frame is kept, and the source is reopened after a fault. A file loses no frame,
    unless it is played in `realtime`. In `triggered` mode a live source's pictures are queued, one for each trigger.
    The capture owns the source and closes it. `on_event` is called on the capture's threads, and must not block.
    """

    def __init__(
        self,
        source: Source,
        realtime: bool = False,
        on_event: Callable[[SourceEvent], None] = lambda _: None,
        triggered: bool = False,
    ) -> None:
        self.error: Exception | None = None  # what ended the capture early; read it once `finished` is true
        self._source = source
        self._realtime = realtime
        self._on_event = on_event
        self.triggers = TriggerQueue(source) if triggered and (source.live or realtime) else None
        self._handover = self.triggers or Handover()
        self._stopping = Event()
        self._watchdog = Watchdog(source, self._handover, on_event, self._stopping) if source.live else None
        self._thread = DriverThread(self._run, "watchdog" if source.live else "capture")

    @property
    def finished(self) -> bool:
        """Whether every frame has been taken, and no more will come."""
        return self._handover.finished

    @property
    def fault(self) -> str | None:
        """Why the source gives no images at present, or None if it works."""
        return self._watchdog.fault if self._watchdog else None

    @property
    def blind_s(self) -> float:
        """How long the present fault has lasted, from the last good frame; 0 without one."""
        return self._watchdog.blind_s(perf_counter()) if self._watchdog and self.fault else 0.0

    @property
    def dropped(self) -> int:
        """The number of frames that were overwritten here, lost in the source, or missed during a fault."""
        return self._handover.dropped

    @property
    def is_armed(self) -> bool:
        """Whether a live source is waiting for triggers, and would respond to one."""
        if not (self._watchdog and self._watchdog.has_answered):
            return False
        return bool(self.triggers or self._source.triggered)

    @property
    def is_drained(self) -> bool:
        """Whether every live frame from before `hold` has been taken. Always true of a file that is not paced."""
        return not (self._source.live or self._realtime) or self._handover.is_drained

    def hold(self, held: bool) -> None:
        """Discard a live source's frames while `held`, or let them through again."""
        self._handover.held = held

    def change_exposure(self, settings: SourceSettings) -> None:
        """Set a live camera's exposure and gain, and wait until new frames show them. Raises SourceError."""
        if not self._watchdog:
            return
        if all(getattr(settings, key) == getattr(self._source.settings, key) for key in EXPOSURE_KEYS):
            return
        settling_s = SETTLING_PERIODS / self._source.fps
        self._watchdog.change_exposure(settings, max(EXPOSURE_WAIT_S, settling_s))
        if not self._source.on_request:
            self._stopping.wait(settling_s)

    def start(self) -> None:
        self._thread.start()

    def get(self, timeout_s: float | None = None) -> Frame | MissedPicture | None:
        """Return the next frame, or None if none comes in time or the capture has finished."""
        return self._handover.take(timeout_s)

    def stop(self) -> None:
        """Stop within STOP_WAIT_S. A read that hangs is abandoned, and closes its source if it ever returns."""
        self._stopping.set()
        self._handover.close()
        if self._thread.ident is None:  # never started
            self._source.close()
        else:
            self._thread.join(STOP_WAIT_S)

    def _run(self) -> None:
        try:
            if self._watchdog:
                self._watchdog.run()
            else:
                _play_file(self._source, self._realtime, self._handover, self._on_event, self._stopping)
        except Exception as error:
            self.error = error
        finally:
            self._handover.close()


class Pace:
    """Paces a file by its timestamps. A timestamp that stands still or jumps counts as one frame period."""

    def __init__(self, fps: float) -> None:
        self._period_s = 1 / fps
        self._last_time_s: float | None = None
        self._due_s = 0.0

    def wait_s(self, time_s: float) -> float:
        """Return how long to wait before giving out the frame with this timestamp."""
        now_s = time.perf_counter()
        if self._last_time_s is None:
            self._due_s = now_s
        else:
            step_s = time_s - self._last_time_s
            self._due_s += step_s if 0 < step_s <= LONGEST_PAUSE_S else self._period_s
        self._last_time_s = time_s
        return max(0.0, self._due_s - now_s)


def _play_file(
    source: Source, realtime: bool, handover: Handover, report: Callable[[SourceEvent], None], stopping: Event
) -> None:
    """Read a file. Each frame waits to be taken or, with `realtime`, comes at its own time and replaces the last."""
    pace = Pace(source.fps)
    with source:
        while not stopping.is_set():
            frame = source.read()
            for event in source.take_events():
                report(event)
            for missed in source.missed_before(frame.index if frame else math.inf):
                handover.put(missed)
            if frame is None:
                return
            if not realtime:
                handover.put(frame)
            elif not stopping.wait(pace.wait_s(frame.time_s)):
                handover.offer(replace(frame, captured_ns=time.perf_counter_ns()))
