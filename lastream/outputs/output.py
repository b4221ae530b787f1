"""The base classes of outputs, and the messages that the processing thread sends to them."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic, perf_counter_ns, sleep
from typing import Generic, TypeVar

import numpy as np

from lastream.config.job import Job
from lastream.outputs.health import Fault
from lastream.pipeline.result import Result
from lastream.sources.images import ImageFile
from lastream.values.errors import OutputError
from lastream.values.frame import Frame, TriggerRequest
from lastream.values.part import REJECTS_FOLDER, Part
from lastream.values.trigger import EMPTY, PART_COUNT, Trigger

Item = TypeVar("Item")

# The kinds of event that report no trouble.
GOOD_NEWS_KINDS = (
    "recovered",
    "output recovered",
    "snapshot",
    "recipe",
    "job",
    "lot",
    "batch",
    "shift check begun",
    "shift check passed",
    "totals reset",
    "belt found",
    "fiducial found",
    "lighting recovered",
)
# At the end of a run, a link waits for the other machine to take the last results.
LINGER_S = 2.0  # it gives up once none has been taken for this long
MAX_LINGER_S = 7.0  # and after this long in any case; it must be less than worker.PATIENCE_S


@dataclass(frozen=True, slots=True)
class Event:
    """Something that a person should know of, such as a fault or a recovery."""

    kind: str
    message: str
    frame: int | None = None  # the last frame that was processed before it
    blind_s: float | None = None  # for a source that has come back: how long it gave no frames
    at: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def is_good_news(self) -> bool:
        return self.kind in GOOD_NEWS_KINDS


@dataclass(slots=True)
class DisplayStamp:
    """The time from a frame's capture until it was first drawn. The output that draws it sets it, for frames.csv."""

    captured_ns: int
    display_ms: float | None = None

    def mark_drawn(self) -> None:
        if self.display_ms is None:
            self.display_ms = (perf_counter_ns() - self.captured_ns) / 1e6


@dataclass(frozen=True, slots=True)
class FrameReport:
    """A frame's result, with how long it took."""

    result: Result
    wait_ms: float  # from capture to the start of processing
    latency_ms: float  # from capture to the result
    stamp: DisplayStamp
    dropped: int = 0  # in the whole run so far
    fps: float = 0.0  # the recent rate of results
    recent_latencies_ms: tuple[float, ...] = ()  # the latest latencies, oldest first


@dataclass(frozen=True, slots=True)
class _RecordReport:
    """A report that becomes a row of parts.csv or triggers.csv."""

    stored: threading.Event = field(default_factory=threading.Event, kw_only=True)  # set once its row is written
    source: str = field(default="", kw_only=True)  # the name of its picture's file, where that is known
    made_ns: int = field(default_factory=perf_counter_ns, kw_only=True)

    @property
    def stored_flags(self) -> tuple[threading.Event, ...]:
        """The flags that are all set once the report's rows have been written."""
        return (self.stored,)

    def wait_until_stored(self, timeout_s: float) -> bool:
        """Wait until the report's rows are written, and return whether they are.

        Call this before announcing a part, so that a kill cannot lose a part that another machine knows of. The
        timeout counts from when the report was made, so a stalled disk delays no part by more than that.
        """
        for stored in self.stored_flags:
            waited_s = (perf_counter_ns() - self.made_ns) / 1e9
            if not stored.wait(max(timeout_s - waited_s, 0.0)):
                return False
        return True


@dataclass(frozen=True, slots=True)
class PartReport(_RecordReport):
    """The record of one part. It is sent once for each part."""

    part: Part
    captured_ns: int  # of the frame that the record names
    class_number: int = 0  # of its product or class, from 1 in the job's order
    crop_prefix: str = ""  # keeps the crops of separate stills apart, as each numbers its parts from 1


@dataclass(frozen=True, slots=True)
class TriggerReport(_RecordReport):
    """The result of one trigger. It is sent once, after the reports of the trigger's parts."""

    trigger: Trigger
    captured_ns: int
    request: TriggerRequest | None = None
    parts: tuple[PartReport, ...] = ()
    image: np.ndarray | None = None  # the whole picture, kept only if it has too few or too many parts

    @classmethod
    def of(
        cls, trigger: Trigger, frame: Frame, captured_ns: int, parts: tuple[PartReport, ...], source: str
    ) -> "TriggerReport":
        """The report of a trigger for which the camera gave a picture."""
        has_wrong_count = EMPTY in trigger.reasons or PART_COUNT in trigger.reasons
        image = frame.image if has_wrong_count else None
        return cls(trigger, captured_ns, frame.request, parts, image, source=source)

    @property
    def triggered_ns(self) -> int:
        """When the trigger was requested or, if it had no request, when its picture was captured."""
        return self.request.at_ns if self.request else self.captured_ns

    @property
    def picture_name(self) -> str:
        """The path of `image` within the run folder."""
        trigger = self.trigger
        return f"{REJECTS_FOLDER}/trigger-{trigger.frame:06}-{trigger.verdict}-{trigger.reasons[0]}.png"

    @property
    def stored_flags(self) -> tuple[threading.Event, ...]:
        # The rows of parts.csv are written in order, so the last part's flag stands for all of them.
        return tuple(report.stored for report in (*self.parts[-1:], self))


@dataclass(frozen=True, slots=True)
class StillReport:
    """What `lastream inspect` sends in place of a FrameReport."""

    result: Result
    picture: ImageFile
    overlay: Path  # the file that is reserved for the picture's overlay


@dataclass(frozen=True, slots=True)
class RecipeChange:
    """A new version of the job, or another job, has come into force."""

    number: int  # the run's first recipe is 1
    frame: int  # parts first seen in this frame or later are judged by it
    job: Job
    is_changeover: bool  # True for a changeover to a whole job, which ends the stream; False if only the recipe changes


@dataclass(frozen=True, slots=True)
class LotChange:
    """The start of a new lot or of a start-of-shift check. It applies to the records from `frame` on."""

    frame: int
    lot: str | None = None
    shift_check_parts: int | None = None  # how many known bad parts the check needs; 0 cancels a running check


Message = FrameReport | StillReport | PartReport | TriggerReport | RecipeChange | LotChange | Event


class LateLossError(OutputError):
    """Raised by an output that buffers, when `count` items that it had accepted earlier turn out to be lost.

    With `is_logged`, the output has told of the loss in an event of its own, so no other is needed.
    """

    def __init__(self, message: str, count: int, *, is_logged: bool = False) -> None:
        super().__init__(message)
        self.count = count
        self.is_logged = is_logged


class Output(ABC, Generic[Item]):
    """Receives results. To add one, subclass this and give it to `lastream.run`, or see `Link` for one in a job.

    `pick` and `size` run on the thread that publishes and must not block. The rest run on the output's own
    thread, and raise OSError or OutputError on failure. Whatever any of them raises is reported, and the run goes on.
    """

    name = "output"  # what messages call this output
    unit = "items"  # what messages call its items
    capacity: float = 4096  # of the queue, in the units of `size`; an item that does not fit is counted as lost
    batch = 1  # the thread is woken once this many items wait, or after worker.IDLE_S; waking it slows the publisher
    keeps_failed = False  # if `write` fails, offer the same item again instead of counting it as lost
    holds_source = True  # a file source waits for this output instead of running ahead of it
    fault: Fault | None = Fault.DISK  # the fault that the station reports while writes fail or stall

    def start(self, tell: Callable[[Event], None]) -> None:
        """Called before the first item. `tell` logs an event, and any thread may call it."""
        self._tell = tell

    @abstractmethod
    def pick(self, message: Message) -> Item | None:
        """Return the item to queue for a message, or None. Keep only what is needed: a report holds a whole image."""

    def pick_all(self, message: Message) -> Sequence[Item]:
        """Return all the items to queue for a message. An output that holds items back overrides this."""
        item = self.pick(message)
        return () if item is None else (item,)

    def size(self, item: Item) -> int:
        """How much of the queue's `capacity` the item takes."""
        return 1

    @abstractmethod
    def write(self, item: Item) -> None: ...

    def idle(self) -> None:
        """Called a few times a second while nothing arrives."""

    def close(self) -> None:
        """Called once, after the last item."""

    def rescue(self, items: list[Item]) -> str:
        """Return the items that were never written as text, which is shown to the user at the end of the run."""
        return ""


class PeriodicTask(Output[None]):
    """A periodic task that needs a thread of its own and takes no messages. It does its work in `idle` and `close`."""

    def pick(self, message: Message) -> None:
        return None

    def write(self, item: None) -> None:
        """Never called, as `pick` queues nothing."""


class Announcer(Output[PartReport | TriggerReport]):
    """An output that passes each part or trigger on to another program, once its row has been written.

    Its queue has no bound, because a report waits in it only for that row. A subclass keeps a bounded queue of its own
    for the reports that the other program has not yet taken.
    """

    capacity = math.inf
    holds_source = False
    fault = None
    store_wait_s: float  # the longest that a report waits for its row
    report_types: tuple[type[PartReport | TriggerReport], ...] = (PartReport,)

    def pick(self, message: Message) -> PartReport | TriggerReport | None:
        return message if isinstance(message, self.report_types) else None

    def write(self, item: PartReport | TriggerReport) -> None:
        item.wait_until_stored(self.store_wait_s)
        self.announce(item)

    @abstractmethod
    def announce(self, report: PartReport | TriggerReport) -> None:
        """Pass the report on. This must not wait for the other program."""


def linger(count_left: Callable[[], int]) -> None:
    """At the end of a run, wait a short time for the other machine to take the results that are left."""
    begun_s = last_progress_s = monotonic()
    fewest_left = count_left()
    while monotonic() < min(last_progress_s + LINGER_S, begun_s + MAX_LINGER_S):
        left = count_left()
        if not left:
            return
        if left < fewest_left:
            fewest_left = left
            last_progress_s = monotonic()
        sleep(0.01)


class PartCallback(Announcer):
    """Calls a user's function with each part, in order, on a thread of its own."""

    name = "on_part"
    unit = "parts"
    holds_source = True
    store_wait_s = 0.5

    def __init__(self, function: Callable[[Part], object]) -> None:
        self._function = function

    def announce(self, report: PartReport | TriggerReport) -> None:
        if isinstance(report, PartReport):
            self._function(report.part)
