"""The one table of what a PLC can read, by the names of docs/plc.md. Every link takes its values from here."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from lastream.outputs.controls import CheckStatus, JobStatus
from lastream.outputs.health import Fault
from lastream.outputs.plant.results import LARGEST, LENGTHS, PlcResult, QueueSnapshot, ShownResult
from lastream.values.part import decimals_of
from lastream.values.verdict import Verdict

MAP_VERSION = 1
TOTALS_EACH = 8  # lanes, and grades, that have a total of their own

VERDICT_CODES = {None: 0, Verdict.PASS: 1, Verdict.FAIL: 2, Verdict.UNKNOWN: 3}
FAULT_BITS = {
    Fault.CAMERA: 1 << 0,
    Fault.STUCK: 1 << 1,
    Fault.DISK: 1 << 2,
    Fault.OVERFLOW: 1 << 3,
    Fault.BROKER: 1 << 4,
    Fault.FIDUCIAL: 1 << 5,
    Fault.LIGHTING: 1 << 6,
    Fault.TRACKING: 1 << 7,
    Fault.SHIFT_CHECK: 1 << 8,
    Fault.IO: 1 << 9,
    Fault.TRAVEL: 1 << 10,
}

Value = bool | int | float | str
Values = Mapping[str, Value]

_NO_RESULT = ShownResult(0, PlcResult(0, 0, 0, crossed=False), 0.0, False, False, False, False)


class PlcView(NamedTuple):
    """All that a PLC can read, at one moment."""

    ready: bool
    ending: bool  # the run is over, and waits a little for its last results to be taken
    faults: list[Fault]
    frames: int  # the heartbeat
    run: int  # a random number, which tells the PLC of a restart
    job: JobStatus
    queue: QueueSnapshot
    check: CheckStatus = CheckStatus()
    refused: int = 0  # a bit for each command that was refused when it was last given

    @property
    def shown(self) -> ShownResult:
        return self.queue.shown or _NO_RESULT

    @property
    def result(self) -> PlcResult:
        return self.shown.result


class Field(NamedTuple):
    kind: type[Value]
    read: Callable[[PlcView], Any]


def values(view: PlcView) -> dict[str, Value]:
    """Every field. A whole number is a signed DINT, so the top bit of `run`, `reasons` or `encoder` is its sign."""
    return {name: _signed(read(view)) if kind is int else read(view) for name, (kind, read) in FIELDS.items()}


def as_dint(name: str, value: Value) -> int:
    """For a link that has only whole numbers. A length is its digits in parts.csv, without the decimal point."""
    if isinstance(value, float):
        return max(-LARGEST, min(round(value * 10 ** decimals_of(name)), LARGEST))
    return int(value)


def _signed(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31


def _bits(*flags: bool) -> int:
    """The first is bit 0."""
    return sum(flag << place for place, flag in enumerate(flags))


def _flags(view: PlcView) -> int:
    shown, result = view.shown, view.result
    return _bits(
        shown.accept,
        result.crossed,
        shown.late,
        shown.after_loss,
        shown.unrecorded,
        result.shift_check,
        result.fills_batch,
    )


def _reason_bits(view: PlcView) -> int:
    return sum({1 << (reason.code - 1) for reason in view.result.reasons})


def _length(column: str) -> Field:
    return Field(float, lambda view: view.result.lengths.get(column, 0.0))


def _total(count: Callable[[QueueSnapshot], int]) -> Field:
    return Field(int, lambda view: count(view.queue) & LARGEST)


def _lane_total(lane: int) -> Field:
    return _total(lambda queue: queue.tally.lanes.get(str(lane), 0))


def _grade_total(grade: int) -> Field:
    return _total(lambda queue: queue.tally.grades.get(str(grade), 0))


LANE_TOTALS = {f"lane_{number}": _lane_total(number) for number in range(1, TOTALS_EACH + 1)}
GRADE_TOTALS = {f"grade_{number}": _grade_total(number) for number in range(1, TOTALS_EACH + 1)}

STATION_FIELDS = {
    "version": Field(int, lambda view: MAP_VERSION),
    "status": Field(int, lambda view: _bits(view.ready, bool(view.faults), view.ending)),
    "ready": Field(bool, lambda view: view.ready),
    "faults": Field(int, lambda view: sum(FAULT_BITS[fault] for fault in view.faults)),
    "heartbeat": Field(int, lambda view: view.frames & 0xFFFF),
    "run": Field(int, lambda view: view.run),
    "waiting": Field(int, lambda view: view.queue.waiting),
    "job_in_force": Field(int, lambda view: view.job.number),
    "job_asked": Field(int, lambda view: view.job.asked),
    "job_state": Field(int, lambda view: view.job.state),
    "job_refusal": Field(int, lambda view: view.job.refusal),
    "check_state": Field(int, lambda view: view.check.state),
    "check_left": Field(int, lambda view: view.check.left),
    "refused": Field(int, lambda view: view.refused),
    "counted": _total(lambda queue: queue.tally.counted),
    "passed": _total(lambda queue: queue.tally.verdicts[Verdict.PASS]),
    "failed": _total(lambda queue: queue.tally.verdicts[Verdict.FAIL]),
    "unknown": _total(lambda queue: queue.tally.verdicts[Verdict.UNKNOWN]),
    "uncrossed": _total(lambda queue: queue.tally.uncrossed),
    "late": _total(lambda queue: queue.late),
    "lost": _total(lambda queue: queue.lost),
    **LANE_TOTALS,
    **GRADE_TOTALS,
}

# Each is 0 or empty while no result waits.
RESULT_FIELDS = {
    "flags": Field(int, _flags),
    "accept": Field(bool, lambda view: view.shown.accept),
    "verdict": Field(int, lambda view: VERDICT_CODES[view.result.verdict]),
    "reason": Field(int, lambda view: view.result.reasons[0].code if view.result.reasons else 0),
    "recipe": Field(int, lambda view: view.result.recipe),
    "reasons": Field(int, _reason_bits),
    "high_reasons": Field(int, lambda view: _reason_bits(view) >> 32),
    "age": Field(int, lambda view: min(max(round(view.shown.age_ms), 0), LARGEST)),
    "part_id": Field(int, lambda view: view.result.part_id & LARGEST),
    "frame": Field(int, lambda view: view.result.frame & LARGEST),
    **{column: _length(column) for column in LENGTHS},
    "encoder": Field(int, lambda view: view.result.encoder),
    "trigger": Field(int, lambda view: view.result.trigger),
    "job": Field(int, lambda view: view.result.job),
    "parts": Field(int, lambda view: min(view.result.parts, 0xFFFF)),
    "class": Field(int, lambda view: view.result.class_number),
    "lane": Field(int, lambda view: view.result.lane),
    "grade": Field(int, lambda view: view.result.grade),
    "grade_name": Field(str, lambda view: view.result.grade_name),
    "batch": Field(int, lambda view: view.result.batch),
    "batch_full": Field(bool, lambda view: view.result.fills_batch),
    "lot": Field(str, lambda view: view.result.lot),
    # Last, so that a client which is told of changes one by one has the whole result when this one changes.
    "sequence": Field(int, lambda view: view.shown.sequence),
}

FIELDS = STATION_FIELDS | RESULT_FIELDS
