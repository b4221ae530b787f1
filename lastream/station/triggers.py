"""The frame queue of triggered mode: each trigger gives one frame or a `MissedPicture`, in the triggers' order.

There are three kinds of camera:
- One with a hardware trigger input makes its own triggers, so each of its frames is queued.
- One with a software trigger is asked for one picture at a time, so that no picture goes to the wrong trigger.
- Of a free-running camera, the first frame that was exposed after the trigger is chosen.
"""

from collections import deque
from dataclasses import replace
from time import perf_counter_ns
from typing import NamedTuple

from lastream.sources import Source
from lastream.station.darkness import Darkness
from lastream.station.handover import Handover
from lastream.values.errors import ConfigError
from lastream.values.frame import Frame, MissedPicture, TriggerRequest

MAX_QUEUED_BYTES = 1e9
MAX_REQUESTS = 10_000
MIN_TIMEOUT_PERIODS = 4  # a trigger may wait at least this many frame periods for its picture
EXPOSURE_LAG_PERIODS = 2  # at most this many pass from the start of a free-running exposure to its frame's arrival
RECENT_FRAMES = 64  # the least delayed of this many frames shows how late the others arrived

# Why a trigger has no picture.
LOST = "its picture was lost"
LATE = "its picture did not come within source.trigger_timeout_ms"
CHANGING = "the job was being changed"
ENDED = "the run ended first"
DARK = "its picture is dark: check the light, the lens and source.dark_level_percent"
QUEUE_FULL = "triggers come faster than their pictures can be judged, and the queue was full"


class _Waiting(NamedTuple):
    """A trigger that has no result yet."""

    request: TriggerRequest
    refusal: str | None  # why it will get no picture, if that is already known


class TriggerQueue(Handover):
    """Pairs triggers with pictures. Any thread may call it. `wait` and `miss` make it its source's `Shutter`."""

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
        self._on_request = source.on_request
        self._period_ns = 1e9 / source.fps
        self._delay_ns = 1e6 * (settings.trigger_delay_ms or 0)
        patience_ns = max(1e6 * settings.trigger_timeout_ms, MIN_TIMEOUT_PERIODS * self._period_ns)
        self._timeout_ns = self._delay_ns + patience_ns
        self._darkness = Darkness(settings.dark_level_percent) if source.live and settings.dark_timeout_s else None
        self._requests: deque[_Waiting] = deque()
        self._is_exposing = False  # the camera is taking the picture for the oldest request
        self._next_index = 0
        self._first_captured_ns = 0
        self._queued_bytes = 0
        self._last_frame: Frame | None = None  # with the source's own index and time
        self._misses_since_frame = 0  # that the camera has reported since `_last_frame`
        self._clock_offsets_ns: deque[float] = deque(maxlen=RECENT_FRAMES)  # arrival less the camera's timestamp

    @property
    def is_drained(self) -> bool:
        with self._changed:
            return super().is_drained and all(waiting.refusal for waiting in self._requests)

    def request(self, number: int = 0) -> bool:
        """Add a trigger, with the PLC's number for it. Return whether it will get a result."""
        with self._changed:
            if self._closed or not self.takes_requests or len(self._requests) >= MAX_REQUESTS:
                return False
            request = TriggerRequest(perf_counter_ns(), number)
            self._requests.append(_Waiting(request, refusal=CHANGING if self.held else None))
            self._give_up_overdue()
            self._changed.notify_all()
            return True

    def wait(self, timeout_s: float) -> bool:
        """Wait for a trigger, and return whether the camera should take a picture now."""
        with self._changed:
            if self._is_exposing:  # the connection that began this exposure has gone
                self._answer(LOST)
            if not self._requests:
                self._changed.wait(timeout_s)
            self._give_up_overdue()
            if not self._requests:
                return False
            too_early_ns = self._earliest_exposure_ns() - perf_counter_ns()
            if too_early_ns > 0:
                self._changed.wait(min(too_early_ns / 1e9, timeout_s))
                return False
            self._is_exposing = True
            return True

    def miss(self, cause: str) -> None:
        """Note that the camera took a picture which cannot be used."""
        with self._changed:
            if self._is_exposing:
                self._answer(cause)
            elif not (self.takes_requests or self._closed):
                self._misses_since_frame += 1
                self._emit(cause, None)

    def offer(self, frame: Frame) -> None:
        with self._changed:
            self._give_up_overdue()
            last = self._last_frame
            self._last_frame = frame
            if self._closed:
                return
            if not self.takes_requests:  # with a hardware trigger, a gap in the indices is a trigger with no picture
                last_index = last.index if last else -1
                for _ in range(frame.index - last_index - 1 - self._misses_since_frame):
                    self._emit(LOST, None)
                self._misses_since_frame = 0
                self._emit(CHANGING if self.held else frame, None)
                return
            is_wanted = self._is_exposing if self._on_request else self._is_after_request(frame, last)
            if is_wanted:
                self._answer(frame)

    def take(self, timeout_s: float | None) -> Frame | MissedPicture | None:
        with self._changed:
            self._give_up_overdue()
            item = super().take(timeout_s)
            if isinstance(item, Frame):
                self._queued_bytes -= item.image.nbytes
            return item

    def close(self) -> None:
        with self._changed:
            while self._requests:
                self._answer(ENDED)
            super().close()

    def _earliest_exposure_ns(self) -> float:
        """Return the time from which the oldest trigger's picture may be exposed."""
        return self._requests[0].request.at_ns + self._delay_ns

    def _is_after_request(self, frame: Frame, last: Frame | None) -> bool:
        """Whether a free-running camera's frame was exposed after the oldest trigger.

        A frame may have waited in the driver, so its arrival is worked out from the camera's clock if that runs.
        """
        self._clock_offsets_ns.append(frame.captured_ns - 1e9 * frame.time_s)
        if not (self._requests and last):
            return False
        measured_period_ns = 1e9 * (frame.time_s - last.time_s) / max(frame.index - last.index, 1)
        period_ns = max(self._period_ns, measured_period_ns)
        clock_runs = frame.time_s > last.time_s
        arrived_ns = 1e9 * frame.time_s + min(self._clock_offsets_ns) if clock_runs else frame.captured_ns
        return arrived_ns - EXPOSURE_LAG_PERIODS * period_ns >= self._earliest_exposure_ns()

    def _give_up_overdue(self) -> None:
        while self._requests:
            request, refusal = self._requests[0]
            if not refusal and perf_counter_ns() - request.at_ns <= self._timeout_ns:
                return
            self._answer(refusal or LATE)

    def _answer(self, picture: Frame | str) -> None:
        """Give the oldest trigger its frame, or the reason why it has none."""
        self._is_exposing = False
        self._emit(picture, self._requests.popleft().request)

    def _emit(self, picture: Frame | str, request: TriggerRequest | None) -> None:
        """Queue the next result. `picture` is the frame, or the reason why there is none."""
        captured_ns = picture.captured_ns if isinstance(picture, Frame) else perf_counter_ns()
        self._first_captured_ns = self._first_captured_ns or captured_ns
        time_s = (captured_ns - self._first_captured_ns) / 1e9
        index = self._next_index
        self._next_index += 1
        if isinstance(picture, Frame) and self._darkness and self._darkness.is_dark(picture):
            picture = DARK
        if isinstance(picture, Frame) and self._queued_bytes > MAX_QUEUED_BYTES:
            picture = QUEUE_FULL
        if isinstance(picture, str):
            self._add(MissedPicture(index, time_s, picture, captured_ns, request))
        else:
            self._queued_bytes += picture.image.nbytes
            self._add(replace(picture, index=index, time_s=time_s, request=request))
