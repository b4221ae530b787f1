"""One attempt to read a live source, on a thread that can be left behind if its driver hangs."""

import time
from collections.abc import Callable
from dataclasses import replace
from threading import Event

from lastream.frame import Frame
from lastream.sources import Source, SourceEvent
from lastream.sources.driver_thread import DriverThread


class Connection:
    """Only its own thread touches the source, closing included: a driver may crash if closed during a read."""

    def __init__(
        self,
        connect: Callable[[], Source],
        on_frame: Callable[["Connection", Frame], None],
        on_event: Callable[[SourceEvent], None],
    ) -> None:
        self.heard_s = time.perf_counter()  # when the source last did anything
        self.frames = 0
        self.failure: Exception | None = None
        self.done = Event()  # the source ended or failed
        self.abandoned = False
        self._source: Source | None = None
        self.thread = DriverThread(lambda: self._run(connect, on_frame, on_event), "capture")

    @property
    def answered_s(self) -> float | None:
        """When a source that waits for a trigger last showed that it is there, if it can tell."""
        return self._source.answered_s if self._source else None

    @property
    def armed(self) -> bool:
        """The source is open and waits for triggers."""
        return self._source is not None and self._source.triggered

    @property
    def white_level(self) -> int | None:
        return self._source.white_level if self._source else None

    def abandon(self) -> None:
        self.abandoned = True
        if self._source:
            self._source.unwanted = True

    def _run(
        self,
        connect: Callable[[], Source],
        on_frame: Callable[["Connection", Frame], None],
        on_event: Callable[[SourceEvent], None],
    ) -> None:
        source = None
        try:
            self._source = source = connect()
            self.heard_s = time.perf_counter()
            for event in source.take_events():  # a triggered camera's first frame may be hours away
                on_event(event)
            while not self.abandoned and (frame := source.read()) is not None:
                self.heard_s = time.perf_counter()
                arrived_ns = frame.captured_ns or time.perf_counter_ns()
                image = frame.image.copy() if source.reuses_buffer else frame.image
                on_frame(self, replace(frame, image=image, captured_ns=arrived_ns))
                self.frames += 1
                for event in source.take_events():
                    on_event(event)
        except Exception as error:
            self.failure = error
        finally:
            self.done.set()
            if source is not None:
                source.close()
