"""Triggered mode's handover: each trigger gives one frame, or a `MissedPicture`, in the order of the triggers.

A camera that waits for an input makes its own triggers. One that takes a picture on request is asked for one at a
time, so no picture can be taken for another trigger's. Of one that runs freely, a frame is chosen.
"""

from collections import deque
from dataclasses import replace
from time import perf_counter_ns

from lastream.sources import Source
from lastream.station.darkness import Darkness
from lastream.station.handover import Handover
from lastream.values.errors import ConfigError
from lastream.values.frame import Frame, MissedPicture, TriggerRequest

MOST_QUEUED_BYTES = 1e9
MOST_REQUESTS = 10_000
LEAST_PERIODS = 4  # that a trigger may wait for a camera that runs freely
EXPOSED_PERIODS = 2  # from the start of such a camera's exposure to the arrival of its frame, at most
RECENT_FRAMES = 64  # the one of these with the least delay shows how late the others arrived

LOST = "its picture was lost"
LATE = "its picture did not come within source.trigger_timeout_ms"
CHANGING = "the job was being changed"
ENDED = "the run ended first"


class TriggerQueue(Handover):
    """Any thread may call. It is its source's `Shutter`."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        source.arm(self)
        settings = source.settings
        self.takes_requests = source.live and (source.on_request or not source.triggered)
        if self.takes_requests and source.has_lag and settings.trigger_delay_ms is None:
            raise ConfigError(
                f"{source.name} shows what happened some time ago. Set source.trigger_delay_ms to more than that "
                "time, so that each picture is from after its trigger."
            )
        self._on_request, self._period_ns = source.on_request, 1e9 / source.fps
        self._delay_ns = 1e6 * (settings.trigger_delay_ms or 0)
        self._timeout_ns = self._delay_ns + max(1e6 * settings.trigger_timeout_ms, LEAST_PERIODS * self._period_ns)
        self._darkness = Darkness(settings.dark_level_percent) if source.live and settings.dark_timeout_s else None
        self._requests: deque[tuple[TriggerRequest, str | None]] = deque()  # each with why it is refused, if it is
        self._is_exposing = False  # the camera is taking the picture for the oldest request
        self._count, self._first_ns, self._bytes = 0, 0, 0
        self._last: Frame | None = None  # as the source numbers it
        self._missed_since = 0
        self._offsets_ns: deque[float] = deque(maxlen=RECENT_FRAMES)

    @property
    def is_drained(self) -> bool:
        with self._changed:
            return super().is_drained and all(refusal for _, refusal in self._requests)

    def request(self, number: int = 0) -> bool:
        """Whether the trigger will get a result."""
        with self._changed:
            if self._closed or not self.takes_requests or len(self._requests) >= MOST_REQUESTS:
                return False
            self._requests.append((TriggerRequest(perf_counter_ns(), number), CHANGING if self.held else None))
            self._give_up_overdue()
            self._changed.notify_all()
            return True

    def wait(self, timeout_s: float) -> bool:
        with self._changed:
            if self._is_exposing:  # the connection that began this exposure has gone
                self._answer(LOST)
            if not self._requests:
                self._changed.wait(timeout_s)
            self._give_up_overdue()
            if self._requests and (early_ns := self._requests[0][0].at_ns + self._delay_ns - perf_counter_ns()) > 0:
                self._changed.wait(min(early_ns / 1e9, timeout_s))
                return False
            self._is_exposing = bool(self._requests)
            return self._is_exposing

    def miss(self, cause: str) -> None:
        with self._changed:
            if self._is_exposing:
                self._answer(cause)
            elif not (self.takes_requests or self._closed):
                self._missed_since += 1
                self._emit(cause, None)

    def offer(self, frame: Frame) -> None:
        with self._changed:
            self._give_up_overdue()
            last = self._last
            self._last = frame
            if self._closed:
                return
            if not self.takes_requests:
                for _ in range(frame.index - (last.index if last else -1) - 1 - self._missed_since):
                    self._emit(LOST, None)
                self._missed_since = 0
                self._emit(CHANGING if self.held else frame, None)
                return
            is_wanted = self._is_exposing if self._on_request else self._is_after_request(frame, last)
            if is_wanted:
                self._answer(frame)

    def take(self, timeout_s: float | None) -> Frame | MissedPicture | None:
        with self._changed:
            self._give_up_overdue()
            item = super().take(timeout_s)
            self._bytes -= item.image.nbytes if isinstance(item, Frame) else 0
            return item

    def close(self) -> None:
        with self._changed:
            while self._requests:
                self._answer(ENDED)
            super().close()

    def _is_after_request(self, frame: Frame, last: Frame | None) -> bool:
        """A frame may have waited in the driver, which shows against the camera's own clock."""
        self._offsets_ns.append(frame.captured_ns - 1e9 * frame.time_s)
        if not (self._requests and last):
            return False
        period_ns = max(self._period_ns, 1e9 * (frame.time_s - last.time_s) / max(frame.index - last.index, 1))
        arrived_ns = 1e9 * frame.time_s + min(self._offsets_ns) if frame.time_s > last.time_s else frame.captured_ns
        return arrived_ns - EXPOSED_PERIODS * period_ns >= self._requests[0][0].at_ns + self._delay_ns

    def _give_up_overdue(self) -> None:
        while self._requests:
            request, refusal = self._requests[0]
            if not refusal and perf_counter_ns() - request.at_ns <= self._timeout_ns:
                return
            self._answer(refusal or LATE)

    def _answer(self, picture: Frame | str) -> None:
        self._is_exposing = False
        self._emit(picture, self._requests.popleft()[0])

    def _emit(self, picture: Frame | str, request: TriggerRequest | None) -> None:
        """`picture` is the frame, or why there is none."""
        captured_ns = picture.captured_ns if isinstance(picture, Frame) else perf_counter_ns()
        self._first_ns = self._first_ns or captured_ns
        time_s = (captured_ns - self._first_ns) / 1e9
        index = self._count
        self._count += 1
        if isinstance(picture, Frame) and self._darkness and self._darkness.is_dark(picture):
            picture = "its picture is dark: check the light, the lens and source.dark_level_percent"
        if isinstance(picture, Frame) and self._bytes > MOST_QUEUED_BYTES:
            picture = "triggers come faster than their pictures can be judged, and the queue was full"
        if isinstance(picture, str):
            self._add(MissedPicture(index, time_s, picture, captured_ns, request))
        else:
            self._bytes += picture.image.nbytes
            self._add(replace(picture, index=index, time_s=time_s, request=request))
