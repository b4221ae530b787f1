"""What the processing thread tells the outputs."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from time import perf_counter_ns

from lastream.pipeline import FrameResult
from lastream.runtime.tally import Tally
from lastream.tracking import PartRecord


@dataclass(frozen=True, slots=True)
class Event:
    """Something that a person should know of: a fault of the source or of an output, or its end."""

    kind: str
    message: str
    frame: int | None = None  # the last frame that was processed before it
    blind_s: float | None = None  # for a source that has come back: how long it gave nothing
    at: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass(slots=True)
class DisplayStamp:
    """Set by whichever output first draws the frame, and read by the table of frames."""

    captured_ns: int
    display_ms: float | None = None

    def mark_drawn(self) -> None:
        if self.display_ms is None:
            self.display_ms = (perf_counter_ns() - self.captured_ns) / 1e6


@dataclass(frozen=True, slots=True)
class FrameReport:
    """A frame's result, with how long it took."""

    result: FrameResult
    wait_ms: float  # from capture to the start of processing
    latency_ms: float  # from capture to the result
    stamp: DisplayStamp
    dropped: int = 0  # in the whole run so far
    fps: float = 0.0  # results a second, of late
    trace_ms: tuple[float, ...] = ()  # the latest latencies, oldest first
    tally: Tally | None = None  # None without a recipe


Message = FrameReport | PartRecord | Event
