"""The JSON of docs/mqtt.md."""

import json
import math
from datetime import UTC, datetime, timedelta
from time import perf_counter_ns
from typing import Literal

from lastream.outputs.part_rows import PartRows
from lastream.outputs.table import Guarded, Number
from lastream.runtime.messages import PartReport

FORMAT_VERSION = 1
BOOLEANS = ("crossed",)

State = Literal["running", "stopped", "lost"]


def part_payload(report: PartReport, rows: PartRows) -> bytes:
    cells = zip(rows.columns, rows.cells(report.record), strict=True)
    captured = datetime.now(UTC) - timedelta(microseconds=(perf_counter_ns() - report.captured_ns) // 1000)
    return _encode({column: _typed(column, cell) for column, cell in cells} | {"captured_utc": _text(captured)})


def status_payload(state: State, run_id: str, ready: bool = False, **details: object) -> bytes:
    # A last will is written long before it is sent, so its time would mislead.
    when = {} if state == "lost" else {"time_utc": _text(datetime.now(UTC))}
    return _encode({"state": state, "ready": ready, "run_id": run_id, **when, **details})


def _typed(column: str, cell: object) -> object:
    if cell == "":
        return None
    if column in BOOLEANS:
        return cell == "true"
    if isinstance(cell, Guarded):
        return cell[1:]
    if isinstance(cell, Number):
        return number if math.isfinite(number := float(str(cell))) else None
    return cell if isinstance(cell, str) else int(str(cell))


def _text(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds")


def _encode(fields: dict[str, object]) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, **fields}, separators=(",", ":")).encode()
