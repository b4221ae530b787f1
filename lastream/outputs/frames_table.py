"""frames.csv, the latency log. When it falls behind it queues ten minutes of rows at 60 fps, then counts its losses."""

from collections import deque
from pathlib import Path
from time import perf_counter_ns
from typing import NamedTuple

from lastream.outputs.quota import NO_QUOTA, Storage
from lastream.outputs.table import Row, Table, decimal
from lastream.pipeline import STAGES
from lastream.runtime.messages import DisplayStamp, FrameReport, Message

HOLD_NS = 500_000_000  # how long after its result a row waits to hear that its frame was drawn


class FrameRow(NamedTuple):
    frame: int
    time_s: float
    dropped_before: int
    timings_ms: tuple[float | None, ...]
    stamp: DisplayStamp
    circles: int
    parts_in_view: int
    counted: int
    due_ns: int

    def cells(self) -> Row:
        timings = (decimal(ms, 3) for ms in (*self.timings_ms, self.stamp.display_ms))
        counts = (self.circles, self.parts_in_view, self.counted)
        return (self.frame, decimal(self.time_s, 6), self.dropped_before, *timings, *counts)


class FramesTable(Table[FrameRow]):
    name = "frames.csv"
    unit = "rows"
    capacity = 36_000
    batch = 8
    columns = (
        *("frame", "time_s", "dropped_before", "wait_ms", "process_ms"),
        *(f"{stage}_ms" for stage in STAGES),
        *("latency_ms", "display_ms", "circles", "parts_in_view", "counted"),
    )

    def __init__(self, folder: Path, storage: Storage = NO_QUOTA) -> None:
        super().__init__(folder, storage)
        self._held: deque[FrameRow] = deque()

    def pick(self, message: Message) -> FrameRow | None:
        if not isinstance(message, FrameReport):
            return None
        result, frame = message.result, message.result.frame
        timings = (message.wait_ms, result.process_ms, *map(result.stage_ms.get, STAGES), message.latency_ms)
        counts = (len(result.circles), len(result.in_view), result.counted)
        due_ns = perf_counter_ns() + HOLD_NS
        return FrameRow(frame.index, frame.time_s, frame.dropped_before, timings, message.stamp, *counts, due_ns)

    def write(self, item: FrameRow) -> None:
        self.idle()
        self._held.append(item)

    def idle(self) -> None:
        while self._held and (self._held[0].stamp.display_ms is not None or self._held[0].due_ns < perf_counter_ns()):
            self.append([self._held[0].cells()])
            self._held.popleft()

    def close(self) -> None:
        try:
            self.append(row.cells() for row in self._held)
        finally:
            super().close()
