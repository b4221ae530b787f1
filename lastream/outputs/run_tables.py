"""The tables of a run: parts.csv, triggers.csv, circles.csv, frames.csv and events.csv."""

import math
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter_ns
from typing import NamedTuple

from lastream.outputs.output import DisplayStamp, Event, FrameReport, Message, PartReport, TriggerReport
from lastream.outputs.quota_ledger import NO_QUOTA, FileKind, Storage
from lastream.outputs.table import SOURCE, Row, Table, boolean, csv_text, decimal, text_cell
from lastream.pipeline.timing import DEFERRED_STAGES, STAGES
from lastream.values import trigger
from lastream.values.geometry import Circle
from lastream.values.part import Part, decimals_of

DISPLAY_WAIT_NS = 500_000_000  # how long after its result a row waits to hear that its frame was drawn

TRIGGERS_FILE = "triggers.csv"


class PartRows:
    """Turns parts into rows of parts.csv. With a `run_id`, each row ends with a `uid` that is unique across runs."""

    def __init__(self, columns: Sequence[str], run_id: str | None = None) -> None:
        self.columns = (*columns, "uid") if run_id else tuple(columns)
        self._run_id = run_id

    def cells(self, part: Part, crop_prefix: str = "") -> Row:
        values = part.values_of(self.columns)
        if values.get("crop"):
            values["crop"] = part.crop_name(crop_prefix)
        if self._run_id:
            values["uid"] = f"{self._run_id}-{part.id}"
        return [_cell(column, value) for column, value in values.items()]


def _cell(column: str, value: float | str | None) -> str:
    if isinstance(value, bool):
        return boolean(value)
    if isinstance(value, str):
        return text_cell(value)
    if isinstance(value, int):
        return str(value)
    return decimal(value, decimals_of(column))


class RecordsTable(Table[tuple[Row, threading.Event]]):
    """parts.csv or triggers.csv. The links wait for a result's row here before they pass that result on.

    Its queue has no bound, and rows that are still unwritten at the end are printed for the user.
    """

    capacity = math.inf
    reserve_bytes = 2_000_000  # some 5,000 rows

    def __init__(self, folder: Path, columns: Sequence[str], with_source: bool) -> None:
        self.columns = (SOURCE, *columns) if with_source else tuple(columns)
        self._with_source = with_source
        super().__init__(folder)

    def _queue_item(self, report: PartReport | TriggerReport, cells: Row) -> tuple[Row, threading.Event]:
        """The row, and the flag to set once it is written. The report is not queued, or its pictures would pile up."""
        row = (text_cell(report.source), *cells) if self._with_source else cells
        return row, report.stored

    def write(self, item: tuple[Row, threading.Event]) -> None:
        row, stored = item
        self.append([row])
        stored.set()

    def rescue(self, items: list[tuple[Row, threading.Event]]) -> str:
        return csv_text([self.columns, *(row for row, _ in items)]) if items else ""


class PartsTable(RecordsTable):
    name = "parts.csv"
    unit = "part records"

    def __init__(self, folder: Path, rows: PartRows, with_source: bool = False) -> None:
        self._rows = rows
        super().__init__(folder, rows.columns, with_source)

    def pick(self, message: Message) -> tuple[Row, threading.Event] | None:
        if not isinstance(message, PartReport):
            return None
        return self._queue_item(message, self._rows.cells(message.part, message.crop_prefix))


def trigger_cells(result: trigger.Trigger) -> dict[str, str]:
    return {column: _cell(column, value) for column, value in result.values.items()}


class TriggersTable(RecordsTable):
    name = TRIGGERS_FILE
    unit = "trigger results"

    def __init__(self, folder: Path, with_source: bool) -> None:
        super().__init__(folder, trigger.COLUMNS, with_source)

    def pick(self, message: Message) -> tuple[Row, threading.Event] | None:
        if not isinstance(message, TriggerReport):
            return None
        return self._queue_item(message, list(trigger_cells(message.trigger).values()))


class _FrameCircles(NamedTuple):
    frame: int
    circles: list[Circle]
    track_ids: list[int | None]


class CirclesTable(Table[_FrameCircles]):
    """Every circle of every frame. If it falls 200,000 rows behind, it loses whole frames and counts them."""

    name = "circles.csv"
    unit = "frames"
    batch = 8
    capacity = 200_000
    columns = ("frame", "track_id", "x_px", "y_px", "radius_px", "score", "warm")

    def pick(self, message: Message) -> _FrameCircles | None:
        if not isinstance(message, FrameReport) or not message.result.circles:
            return None
        return _FrameCircles(message.result.frame.index, message.result.circles, message.result.track_ids)

    def size(self, item: _FrameCircles) -> int:
        return len(item.circles)

    def write(self, item: _FrameCircles) -> None:
        # The csv module is skipped for speed: a crowded frame has thousands of circles, and no cell needs quoting.
        rows = [
            f"{item.frame},{track_id or ''},{c.x:.4f},{c.y:.4f},{c.radius:.4f},{c.score:.4f},{boolean(c.warm)}\n"
            for c, track_id in zip(item.circles, item.track_ids, strict=True)
        ]
        self._file.append("".join(rows).encode())


class _FrameRow(NamedTuple):
    frame: int
    time_s: float
    dropped_before: int
    timings_ms: tuple[float | None, ...]
    stamp: DisplayStamp
    circles: int
    parts_in_view: int
    counted: int
    deferred_ms: tuple[float | None, ...]
    due_ns: int  # when to write the row even if the frame has not been drawn

    def is_ready(self) -> bool:
        return self.stamp.display_ms is not None or self.due_ns < perf_counter_ns()

    def cells(self) -> Row:
        timings = (decimal(ms, 3) for ms in (*self.timings_ms, self.stamp.display_ms))
        counts = (self.circles, self.parts_in_view, self.counted)
        return (
            self.frame,
            decimal(self.time_s, 6),
            self.dropped_before,
            *timings,
            *counts,
            *(decimal(ms, 3) for ms in self.deferred_ms),
        )


class FramesTable(Table[_FrameRow]):
    """The timings of every frame. If it falls ten minutes behind at 60 fps, it loses rows and counts them.

    A row is held until its frame has been drawn, or for DISPLAY_WAIT_NS, so that it can include `display_ms`.
    """

    name = "frames.csv"
    unit = "rows"
    capacity = 36_000
    batch = 8
    columns = (
        *("frame", "time_s", "dropped_before", "wait_ms", "process_ms"),
        *(f"{stage}_ms" for stage in STAGES),
        *("latency_ms", "display_ms", "circles", "parts_in_view", "counted"),
        *(f"{stage}_ms" for stage in DEFERRED_STAGES),
    )

    def __init__(self, folder: Path, storage: Storage = NO_QUOTA) -> None:
        super().__init__(folder, storage)
        self._held: deque[_FrameRow] = deque()

    def pick(self, message: Message) -> _FrameRow | None:
        if not isinstance(message, FrameReport):
            return None
        result = message.result
        return _FrameRow(
            frame=result.frame.index,
            time_s=result.frame.time_s,
            dropped_before=result.frame.dropped_before,
            timings_ms=(message.wait_ms, result.process_ms, *map(result.stage_ms.get, STAGES), message.latency_ms),
            stamp=message.stamp,
            circles=len(result.circles),
            parts_in_view=len(result.in_view),
            counted=result.totals.counted,
            deferred_ms=tuple(map(result.deferred_ms.get, DEFERRED_STAGES)),
            due_ns=perf_counter_ns() + DISPLAY_WAIT_NS,
        )

    def write(self, item: _FrameRow) -> None:
        self.idle()
        self._held.append(item)

    def idle(self) -> None:
        while self._held and self._held[0].is_ready():
            self.append([self._held[0].cells()])
            self._held.popleft()

    def close(self) -> None:
        try:
            self.append(row.cells() for row in self._held)
        finally:
            super().close()


class EventsTable(Table[Event]):
    """The log of faults and other events. If it falls 4,096 events behind, it loses events and counts them."""

    name = "events.csv"
    unit = "events"
    kind = FileKind.EVENTS
    columns = ("time_utc", "after_frame", "kind", "blind_s", "message")

    def pick(self, message: Message) -> Event | None:
        return message if isinstance(message, Event) else None

    def write(self, item: Event) -> None:
        time_utc = item.at.isoformat(timespec="milliseconds")
        self.append([(time_utc, item.frame, item.kind, decimal(item.blind_s, 3), text_cell(item.message))])
