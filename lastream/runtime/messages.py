"""What the processing thread tells the outputs."""

import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from time import perf_counter_ns

from lastream.inspection.recipe import Recipe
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
    tally: Tally | None = None  # None without a recipe or a model


@dataclass(frozen=True, slots=True)
class PartReport:
    """A part's one record."""

    record: PartRecord
    captured_ns: int  # of the frame that the record names
    stored: threading.Event = field(default_factory=threading.Event)  # set once parts.csv has its row
    made_ns: int = field(default_factory=perf_counter_ns)

    def wait_until_stored(self, limit_s: float) -> bool:
        """Call this before announcing a part, so that a kill cannot lose one that others know of.

        The limit counts from the record's making, so a disk in trouble delays no part by more than that.
        """
        return self.stored.wait(max(limit_s - (perf_counter_ns() - self.made_ns) / 1e9, 0.0))


@dataclass(frozen=True, slots=True)
class RecipeChange:
    number: int  # the run's first recipe is 1
    frame: int  # parts first seen in this frame or later are judged by it
    recipe: Recipe


Message = FrameReport | PartReport | RecipeChange | Event
