"""What an output is, and the messages that the processing thread sends it."""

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

GOOD_NEWS = (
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
LINGER_S = 2.0  # at the end of a run, for a peer that takes nothing
LONGEST_LINGER_S = 7.0  # for one that takes parts slowly; less than worker.PATIENCE_S


@dataclass(frozen=True, slots=True)
class Event:
    """Something that a person should know of, such as a fault or a recovery."""

    kind: str
    message: str
    frame: int | None = None  # the last frame that was processed before it
    blind_s: float | None = None  # for a source that has come back: how long it gave nothing
    at: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def is_good_news(self) -> bool:
        return self.kind in GOOD_NEWS


@dataclass(slots=True)
class DisplayStamp:
    """When a frame was first drawn. The output that draws it sets this, and frames.csv logs it."""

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
    fps: float = 0.0  # results a second, of late
    trace_ms: tuple[float, ...] = ()  # the latest latencies, oldest first


@dataclass(frozen=True, slots=True)
class _Record:
    stored: threading.Event = field(default_factory=threading.Event, kw_only=True)  # set once its table has its row
    source: str = field(default="", kw_only=True)  # the name of its picture's file, where that is known
    made_ns: int = field(default_factory=perf_counter_ns, kw_only=True)

    @property
    def rows(self) -> tuple[threading.Event, ...]:
        """It is on record once all of these are set."""
        return (self.stored,)

    def wait_until_stored(self, limit_s: float) -> bool:
        """Call this before announcing a part, so that a kill cannot lose one that others know of.

        The limit counts from when the report was made, so a stalled disk delays no part by more than that.
        """
        return all(row.wait(max(limit_s - (perf_counter_ns() - self.made_ns) / 1e9, 0.0)) for row in self.rows)


@dataclass(frozen=True, slots=True)
class PartReport(_Record):
    """A part's one record."""

    part: Part
    captured_ns: int  # of the frame that the record names
    class_number: int = 0  # of its product or class, from 1 in the job's order
    crop_prefix: str = ""  # keeps the crops of separate stills apart, as each numbers its parts from 1


@dataclass(frozen=True, slots=True)
class TriggerReport(_Record):
    """A trigger's one result. It follows the reports of its parts."""

    trigger: Trigger
    captured_ns: int
    request: TriggerRequest | None = None
    parts: tuple[PartReport, ...] = ()
    image: np.ndarray | None = None  # the picture, if it lacks parts or has too many

    @classmethod
    def of(
        cls, trigger: Trigger, frame: Frame, captured_ns: int, parts: tuple[PartReport, ...], source: str
    ) -> "TriggerReport":
        """For a trigger that had a picture."""
        image = None if {EMPTY, PART_COUNT}.isdisjoint(trigger.reasons) else frame.image
        return cls(trigger, captured_ns, frame.request, parts, image, source=source)

    @property
    def picture_name(self) -> str:
        """Where a run folder keeps that."""
        trigger = self.trigger
        return f"{REJECTS_FOLDER}/trigger-{trigger.frame:06}-{trigger.verdict}-{trigger.reasons[0]}.png"

    @property
    def rows(self) -> tuple[threading.Event, ...]:
        return tuple(record.stored for record in (*self.parts[-1:], self))


@dataclass(frozen=True, slots=True)
class StillReport:
    """What `lastream inspect` sends in place of a FrameReport."""

    result: Result
    picture: ImageFile
    overlay: Path  # the file that is kept free for its overlay


@dataclass(frozen=True, slots=True)
class RecipeChange:
    number: int  # the run's first recipe is 1
    frame: int  # parts first seen in this frame or later are judged by it
    job: Job
    is_whole: bool  # a changeover, which ends the stream; otherwise only the recipe is taken


@dataclass(frozen=True, slots=True)
class LotChange:
    """A new lot, or else the start of a start-of-shift check. It holds for the records from its frame on."""

    frame: int
    lot: str | None = None
    shift_check_parts: int | None = None  # 0 ends a check early


Message = FrameReport | StillReport | PartReport | TriggerReport | RecipeChange | LotChange | Event


class LateLossError(OutputError):
    """From an output that buffers: `count` items, which it had accepted earlier, were lost."""

    def __init__(self, message: str, count: int) -> None:
        super().__init__(message)
        self.count = count


class Output(ABC, Generic[Item]):
    """Receives results. To add one, subclass this and give it to `lastream.run`, or see `Link` for one in a job.

    `pick` and `size` run on the thread that publishes and must not block. The rest run on the output's own
    thread, and raise OSError or OutputError on failure. Whatever any of them raises is reported, and the run goes on.
    """

    name = "output"  # in messages
    unit = "items"  # what an item is, in messages
    capacity: float = 4096  # of the queue, as `size` counts; what does not fit is counted as lost
    batch = 1  # its thread is woken for this many items, or after worker.IDLE_S; waking is costly to the publisher
    keeps_failed = False  # if `write` fails, offer the same item again rather than count it lost
    holds_source = True  # a file source waits for it, rather than run ahead
    fault: Fault | None = Fault.DISK  # what the station has while writes fail or stall

    def start(self, tell: Callable[[Event], None]) -> None:
        """Called before the first item, with the way to log an event from any thread."""

    @abstractmethod
    def pick(self, message: Message) -> Item | None:
        """What to queue for a message, or None. Keep only what is needed, as a report holds a whole image."""

    def pick_all(self, message: Message) -> Sequence[Item]:
        """For an output that holds items back, and then queues several at once."""
        return () if (item := self.pick(message)) is None else (item,)

    def size(self, item: Item) -> int:
        return 1

    @abstractmethod
    def write(self, item: Item) -> None: ...

    def idle(self) -> None:
        """Called a few times a second while nothing arrives."""

    def close(self) -> None:
        """Called once, after the last item."""

    def rescue(self, items: list[Item]) -> str:
        """Text that preserves items which were never written, to be shown to the user."""
        return ""


class Chore(Output[None]):
    """Work that needs a thread of its own, and takes no messages. It is done in `idle` and `close`."""

    def start(self, tell: Callable[[Event], None]) -> None:
        self._tell = tell

    def pick(self, message: Message) -> None:
        return None

    def write(self, item: None) -> None:
        """Nothing is picked."""


class Announcer(Output[PartReport | TriggerReport]):
    """An output that tells others of each part or trigger, once its table has its row.

    Its queue has no bound, as that is all a part waits for here. A subclass keeps its own bounded queue for its peer.
    """

    capacity = math.inf
    holds_source = False
    fault = None
    store_wait_s: float
    kinds: tuple[type[PartReport | TriggerReport], ...] = (PartReport,)

    def pick(self, message: Message) -> PartReport | TriggerReport | None:
        return message if isinstance(message, self.kinds) else None

    def write(self, item: PartReport | TriggerReport) -> None:
        item.wait_until_stored(self.store_wait_s)
        self.announce(item)

    @abstractmethod
    def announce(self, report: PartReport | TriggerReport) -> None:
        """Must not wait for the peer."""


def linger(left: Callable[[], int]) -> None:
    """Give a peer a short chance to take what is left."""
    begun_s = progress_s = monotonic()
    before = left()
    while (now := left()) and monotonic() < min(progress_s + LINGER_S, begun_s + LONGEST_LINGER_S):
        if now < before:
            before, progress_s = now, monotonic()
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
