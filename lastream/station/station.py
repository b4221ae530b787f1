"""The processing thread: takes frames from the capture, steps the pipeline and sends the results to the outputs."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from time import perf_counter, perf_counter_ns, sleep
from typing import Any, Literal

from lastream.config.job import Job
from lastream.config.version import differences
from lastream.outputs.controls import Controls
from lastream.outputs.health import Fault, Health
from lastream.outputs.output import (
    DisplayStamp,
    Event,
    FrameReport,
    LotChange,
    Message,
    Output,
    PartReport,
    RecipeChange,
    TriggerReport,
)
from lastream.pipeline import Pipeline
from lastream.simulation.rehearsal import EjectorTotals, Rehearsal
from lastream.sources import Source, SourceEvent
from lastream.sources.source import DAMAGE, FAULTS
from lastream.station.capture import Capture
from lastream.station.latency import LatencyHistogram
from lastream.station.pause import Pause
from lastream.station.triggers import ENDED, LOST
from lastream.station.worker import Delivery, Worker
from lastream.system.scheduling import claim
from lastream.values.errors import SourceError
from lastream.values.frame import Frame, MissedPicture
from lastream.values.part import Part, Tally
from lastream.values.trigger import Trigger

Ending = Literal["end of source", "frame limit", "stopped", "error"]

POLL_S = 0.05
CHANGEOVER_POLL_S = 0.005
TRACE_FRAMES = 240  # frames in the overlay's latency trace
RATE_FRAMES = 60  # frames over which the frame rate is measured
MAX_UNSHOWN_EVENTS = 1000
CAPTURE_TIMES = 256  # frames whose capture times are kept, so that each part's result can be given its age


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary(Tally):
    """How a run went: its totals of parts, its frames and latency, and what each output wrote and lost."""

    ended: Ending
    duration_s: float
    frames: int
    dropped: int
    latency_p50_ms: float
    latency_p99_ms: float
    latency_max_ms: float
    source_faults: int
    blind_s: float
    outputs: tuple[Delivery, ...]
    folder: Path | None = None
    triggers: Tally | None = None  # in triggered mode: the totals of the pictures
    glimpses: int = 0  # whole round objects that were seen too briefly to become parts
    ejector: EjectorTotals | None = None  # in a rehearsal: what really became of the parts


class Station:
    """Runs the pipeline on a source, and owns the source and the outputs.

    The main thread calls `start`, watches the station's progress, and calls `finish`.
    """

    def __init__(
        self,
        source: Source,
        pipeline: Pipeline,
        outputs: Sequence[Output[Any]],
        realtime: bool = False,
        max_frames: int | None = None,
        health: Health | None = None,
        controls: Controls | None = None,
        rehearsal: Rehearsal | None = None,
    ) -> None:
        self.live = source.live or realtime  # frames are dropped if processing falls behind
        self.latest: FrameReport | None = None
        self.missed: Trigger | None = None  # the latest trigger, if it had no picture
        self.latency = LatencyHistogram()
        self.error: Exception | None = None  # why the results are incomplete; read it after `finish`
        self.health = health or Health()
        self.controls = controls or Controls()
        self.controls.job_id = pipeline.job_id
        self.pause = Pause()
        self.done = threading.Event()
        self._source = source
        self._pipeline = pipeline
        self._max_frames = max_frames
        self._rehearsal = rehearsal
        self._ended: Ending = "stopped"
        self._stopping = False
        self._started_s = 0.0
        self._blind_s = 0.0  # the total length of the source's faults that have ended
        self._source_faults = 0
        self._trace_ms: deque[float] = deque(maxlen=TRACE_FRAMES)
        self._result_ns: deque[int] = deque(maxlen=RATE_FRAMES)
        self._unshown_events: deque[Event] = deque(maxlen=MAX_UNSHOWN_EVENTS)
        self._captured_ns: deque[tuple[int, int]] = deque(maxlen=CAPTURE_TIMES)  # frame index and capture time
        self._changes: deque[RecipeChange | LotChange] = deque()
        self._pending_lot_changes: list[LotChange] = []  # the pipeline gets them with the next picture
        self._next_job: tuple[Job, Future[None]] | None = None
        self._job_number = pipeline.job_number
        self._is_triggered = pipeline.config.counting.mode == "triggered"
        self._next_index = 0
        self._last_time_s = 0.0
        self._capture = Capture(source, realtime, self._on_source_event, self._is_triggered)
        self._workers: list[Worker[Any]] = []  # an output may call `tell` while the next line is still running
        self._workers = [Worker(output, self.tell, hold_source=not self.live) for output in outputs]
        self._thread = threading.Thread(target=self._run, name="processing", daemon=True)
        self.health.watch(Fault.CAMERA, lambda: self.fault)
        for fault in (Fault.FIDUCIAL, Fault.LIGHTING, Fault.TRACKING):
            self.health.watch(fault, partial(self._alarm, fault))
        for output, worker in zip(outputs, self._workers, strict=True):
            if output.fault:
                self.health.watch(output.fault, worker.trouble)

    @property
    def fault(self) -> str | None:
        """Why the source gives no images at present, or None if it works."""
        return self._capture.fault

    @property
    def takes_triggers(self) -> bool:
        """Whether a PLC, a key or the web page can trigger a picture."""
        return bool(self._capture.triggers and self._capture.triggers.takes_requests)

    def trigger(self, number: int = 0) -> bool:
        """Trigger a picture, from any thread. Return whether the trigger will get a result."""
        return bool(self._capture.triggers and self._capture.triggers.request(number))

    def start(self) -> None:
        self._started_s = perf_counter()
        self._thread.start()
        self._capture.start()

    def change_recipe(self, job: Job) -> None:
        """Change the recipe between two frames, from any thread. Parts in view finish on the old recipe."""
        self._changes.append(RecipeChange(0, 0, job, is_changeover=False))

    def begin_lot(self, lot: str) -> None:
        """Begin a lot between two frames, from any thread."""
        self._changes.append(LotChange(0, lot=lot))

    def begin_shift_check(self, parts: int) -> None:
        """Mark the next `parts` parts as known bad, from any thread. They stay out of the totals. 0 ends a check."""
        self._changes.append(LotChange(0, shift_check_parts=parts))

    def repeat(self, changes: Sequence[RecipeChange | LotChange]) -> None:
        """Schedule the changes of an earlier run, each at its original frame."""
        self._changes += changes

    def hold(self, held: bool) -> None:
        """Hold or release the station, from any thread. While held, it is not ready and discards live frames."""
        self.health.changing = held
        self._capture.hold(held)

    def change_job(self, job: Job) -> None:
        """Change to another job, and wait until it is active. Hold the station first. Raises SourceError."""
        while not (self._capture.is_drained or self.done.is_set()):
            sleep(CHANGEOVER_POLL_S)
        self._capture.change_exposure(job.config.source)
        taken = Future[None]()
        self._next_job = job, taken
        while not taken.done():
            if self.done.wait(CHANGEOVER_POLL_S):
                raise SourceError("The run has ended.")

    def tell(self, event: Event) -> None:
        """Log an event and keep it for `take_events`. Any thread may call this, and it never blocks."""
        frame = self.latest.result.frame.index if self.latest else None
        event = Event(event.kind, event.message, frame, event.blind_s, event.at)
        self._unshown_events.append(event)
        self._publish(event)

    def take_events(self) -> list[Event]:
        """Return the events since the last call, oldest first."""
        return [self._unshown_events.popleft() for _ in range(len(self._unshown_events))]

    def finish(self) -> Summary:
        """Stop if the run has not ended, record the parts still in view, and close the outputs in order."""
        self._stopping = True
        if not self.done.wait(1.0):  # the processing thread may be waiting for a stalled output
            for worker in self._workers:
                worker.release_source()
        self._thread.join()
        still_blind_s = self._capture.blind_s
        self._capture.stop()
        ended_s = perf_counter()
        return Summary(
            **asdict(self._pipeline.totals),
            ended=self._ended,
            duration_s=round(ended_s - self._started_s, 3),
            frames=self.latency.count,
            dropped=self._capture.dropped,
            latency_p50_ms=round(self.latency.percentile(50), 3),
            latency_p99_ms=round(self.latency.percentile(99), 3),
            latency_max_ms=round(self.latency.max_ms, 3),
            source_faults=self._source_faults,
            blind_s=round(self._blind_s + still_blind_s, 3),
            triggers=self._pipeline.triggers if self._is_triggered else None,
            glimpses=self._pipeline.glimpses,
            ejector=self._rehearsal.totals if self._rehearsal else None,
            outputs=tuple(worker.close() for worker in self._workers),
        )

    def _run(self) -> None:
        try:
            try:
                self._ended = self._process_frames()
            finally:
                if self._rehearsal:
                    self._rehearsal.halt()
                self.health.running = False
                self._miss_queued_triggers()
                self._publish_parts(self._pipeline.finish())
        except Exception as error:  # the main thread raises it, once the outputs are closed
            self._ended = "error"
            self.error = error
            self.health.error = str(error)
        finally:
            self.done.set()

    def _process_frames(self) -> Ending:
        while self.latency.count != self._max_frames:
            self.health.awake()
            self.health.running = self.latest is not None or self._capture.is_armed
            if self._stopping:
                return "stopped"
            self._make_changes_up_to(self._next_index)
            if self._next_job:
                job, taken = self._next_job
                self._next_job = None
                self._apply_job_change(RecipeChange(0, 0, job, is_changeover=True), self._next_index)
                taken.set_result(None)
            if not self.pause.wait(POLL_S):
                continue
            if item := self._capture.get(POLL_S):
                self._handle(item)
                self.pause.count_frame()
            elif self._capture.finished:
                if self._capture.error:
                    raise self._capture.error
                self._miss_up_to(self._source.end_index)
                return "end of source"
        return "frame limit"

    def _handle(self, item: Frame | MissedPicture) -> None:
        self._miss_up_to(item.index)
        self._make_changes_up_to(item.index)
        self._next_index = item.index + 1
        self._last_time_s = item.time_s
        if isinstance(item, Frame):
            self._process(item)
        else:
            self._miss(item)

    def _miss_up_to(self, end_index: int) -> None:
        """In triggered mode, give each unreadable file before `end_index` a result. Such files leave index gaps."""
        if self._is_triggered and not self._source.live:
            for index in range(self._next_index, end_index):
                self._miss(MissedPicture(index, self._last_time_s, LOST, perf_counter_ns()))

    def _miss(self, missed: MissedPicture) -> None:
        """Publish the UNKNOWN result of a trigger that got no picture."""
        name = self._source.picture_names.get(missed.index, "")
        self._apply_lot_changes()
        before = self.missed
        self.missed = self._pipeline.miss(missed)
        self._publish(TriggerReport(self.missed, missed.captured_ns, missed.request, source=name))
        if not before or before.detail != missed.cause:  # log a repeated cause once; triggers.csv has every trigger
            self.tell(Event("picture missed", f"Trigger {missed.index} is UNKNOWN: {missed.cause}."))

    def _miss_queued_triggers(self) -> None:
        """At the end of a run, give each trigger that is still queued an UNKNOWN result."""
        if triggers := self._capture.triggers:
            triggers.close()
            while item := triggers.take(0):
                cause = item.cause if isinstance(item, MissedPicture) else ENDED
                self._miss(MissedPicture(item.index, item.time_s, cause, item.captured_ns, item.request))

    def _process(self, frame: Frame) -> None:
        captured_ns = max(frame.captured_ns, self.pause.resumed_ns)
        begun_ns = perf_counter_ns()
        self._captured_ns.append((frame.index, captured_ns))
        self._apply_lot_changes()
        with claim() if self.live else nullcontext():
            result = self._pipeline.step(frame, defer=True)
            result_ns = perf_counter_ns()
        wait_ms = (begun_ns - captured_ns) / 1e6
        latency_ms = (result_ns - captured_ns) / 1e6
        parts = self._publish_parts(result.parts)
        if result.trigger:
            name = self._source.picture_names.get(frame.index, "")
            self._publish(TriggerReport.of(result.trigger, frame, captured_ns, parts, name))
        self.latency.add(latency_ms)
        self._trace_ms.append(latency_ms)
        self._result_ns.append(result_ns)
        fps = 1e9 * (len(self._result_ns) - 1) / max(result_ns - self._result_ns[0], 1)
        stamp = DisplayStamp(captured_ns)
        report = FrameReport(result, wait_ms, latency_ms, stamp, self._capture.dropped, fps, tuple(self._trace_ms))
        self.latest = report
        self.missed = None
        self.health.frames += 1
        try:
            self._pipeline.run_deferred()
        finally:  # published last, as drawing the overlay during the deferred work makes both three times as slow
            self._publish(report)
        for notice in result.notices:
            self.tell(Event(notice.kind, notice.message))

    def _alarm(self, fault: Fault) -> str | None:
        return self.latest.result.alarms.get(fault) if self.latest else None

    def _make_changes_up_to(self, index: int) -> None:
        while self._changes and self._changes[0].frame <= index:
            change = self._changes.popleft()
            if isinstance(change, RecipeChange):
                self._apply_job_change(change, index)
            else:
                self._queue_lot_change(change, index)

    def _apply_job_change(self, change: RecipeChange, index: int) -> None:
        """Give the pipeline a new job or recipe from frame `index` on, and announce it."""
        pipeline = self._pipeline
        job = change.job
        old_config = pipeline.config
        if change.is_changeover:
            self._publish_parts(pipeline.finish())
            pipeline.change_job(job)
        else:
            pipeline.change_recipe(job)
        self.controls.job_id = job.id
        self._publish(replace(change, number=pipeline.recipe_number, frame=index))
        if change.is_changeover and any(pending.shift_check_parts for pending in self._pending_lot_changes):
            self._queue_lot_change(LotChange(index, shift_check_parts=0), index)  # a changeover ends a check
        if job.number != self._job_number:
            self._job_number = job.number
            self.tell(Event("job", f"Job {job.number}, {job.name}, is in force from frame {index} on, as {job.id}."))
            return
        judges = f"Recipe {pipeline.recipe_number} judges the parts that appear from frame {index} on, as {job.id}"
        changes = "; ".join(differences(old_config, job.config)) or "as before"
        self.tell(Event("recipe", f"{judges}: {changes}."))

    def _queue_lot_change(self, change: LotChange, index: int) -> None:
        self._pending_lot_changes.append(change)
        if change.lot is not None:
            self.controls.lot = change.lot
            self.tell(Event("lot", f"The lot is {change.lot or 'not named'} from frame {index} on."))
        self._publish(replace(change, frame=index))

    def _apply_lot_changes(self) -> None:
        """Give the pipeline the queued changes of lot and check.

        This is done just before a picture, so that a changeover since the last picture comes first, as in a replay.
        """
        for pending in self._pending_lot_changes:
            if pending.lot is not None:
                self._pipeline.begin_lot(pending.lot)
            if pending.shift_check_parts is not None:
                self._pipeline.begin_shift_check(pending.shift_check_parts)
        self._pending_lot_changes.clear()

    def _publish_parts(self, parts: list[Part]) -> tuple[PartReport, ...]:
        """Send a report of each part to the outputs, and return the reports."""
        reports = []
        for part in parts:
            report = PartReport(part, self._capture_time_ns(part.frame), self._pipeline.class_number(part))
            self._publish(report)
            reports.append(report)
        return tuple(reports)

    def _capture_time_ns(self, frame_index: int) -> int:
        """Return when a recent frame was captured. For an older frame, return the oldest time that is kept."""
        for index, captured_ns in reversed(self._captured_ns):
            if index <= frame_index:
                return captured_ns
        return self._captured_ns[0][1]

    def _publish(self, message: Message) -> None:
        for worker in self._workers:
            worker.send(message)

    def _on_source_event(self, event: SourceEvent) -> None:
        if event.kind in FAULTS:
            self._source_faults += 1
        elif event.kind == "recovered":
            self._blind_s += event.blind_s or 0.0
        elif event.kind in DAMAGE and not self._source.live:
            self.error = self.error or event.damage_error()
        self.tell(Event(event.kind, event.message, blind_s=event.blind_s))
