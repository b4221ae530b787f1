"""The table of the fields that a PLC can read, named as in docs/plc.md. Every PLC link takes its values from here."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from lastream.outputs.controls import CheckStatus, JobStatus
from lastream.outputs.health import Fault
from lastream.outputs.plant.results import LENGTH_COLUMNS, MAX_DINT, PlcResult, QueueSnapshot, ShownResult
from lastream.values.part import decimals_of
from lastream.values.verdict import Verdict

MAP_VERSION = 1
MAX_LANE_OR_GRADE_TOTALS = 8  # only the first 8 lanes and the first 8 grades have a total of their own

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

FieldValue = bool | int | float | str
FieldValues = Mapping[str, FieldValue]

_NO_RESULT = ShownResult(
    sequence=0,
    result=PlcResult(0, 0, 0, crossed=False),
    age_ms=0.0,
    accept=False,
    late=False,
    after_loss=False,
    unrecorded=False,
)


class PlcSnapshot(NamedTuple):
    """All that a PLC can read, at one moment."""

    ready: bool
    ending: bool  # the run is over, and the link waits briefly for the PLC to take the last results
    faults: list[Fault]
    frames: int  # processed so far, which is the heartbeat
    run: int  # a random number for each run, so that the PLC can detect a restart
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


class PlcField(NamedTuple):
    value_type: type[FieldValue]
    read: Callable[[PlcSnapshot], Any]


def field_values(snapshot: PlcSnapshot) -> dict[str, FieldValue]:
    """The value of every field, by name.

    Whole numbers are signed 32-bit DINTs, so `run`, `reasons` and `encoder` are negative if their top bit is set.
    """
    values = {}
    for name, field in FIELDS.items():
        value = field.read(snapshot)
        values[name] = _to_signed_32(value) if field.value_type is int else value
    return values


def as_dint(name: str, value: FieldValue) -> int:
    """A field's value for a link with only whole numbers. A length is its digits in parts.csv, without the point."""
    if isinstance(value, float):
        return max(-MAX_DINT, min(round(value * 10 ** decimals_of(name)), MAX_DINT))
    return int(value)


def _to_signed_32(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31


def _pack_bits(*flags: bool) -> int:
    """Pack flags into a number, with the first as bit 0."""
    return sum(flag << place for place, flag in enumerate(flags))


def _flags(snapshot: PlcSnapshot) -> int:
    shown = snapshot.shown
    result = shown.result
    return _pack_bits(
        shown.accept,
        result.crossed,
        shown.late,
        shown.after_loss,
        shown.unrecorded,
        result.shift_check,
        result.fills_batch,
    )


def _reason_bits(snapshot: PlcSnapshot) -> int:
    return sum({1 << (reason.code - 1) for reason in snapshot.result.reasons})


def _length_field(column: str) -> PlcField:
    return PlcField(float, lambda snapshot: snapshot.result.lengths.get(column, 0.0))


def _total_field(count: Callable[[QueueSnapshot], int]) -> PlcField:
    return PlcField(int, lambda snapshot: count(snapshot.queue) & MAX_DINT)


def _lane_total(lane: int) -> PlcField:
    return _total_field(lambda queue: queue.tally.lanes.get(str(lane), 0))


def _grade_total(grade: int) -> PlcField:
    return _total_field(lambda queue: queue.tally.grades.get(str(grade), 0))


LANE_TOTALS = {f"lane_{number}": _lane_total(number) for number in range(1, MAX_LANE_OR_GRADE_TOTALS + 1)}
GRADE_TOTALS = {f"grade_{number}": _grade_total(number) for number in range(1, MAX_LANE_OR_GRADE_TOTALS + 1)}

STATION_FIELDS = {
    "version": PlcField(int, lambda snapshot: MAP_VERSION),
    "status": PlcField(int, lambda snapshot: _pack_bits(snapshot.ready, bool(snapshot.faults), snapshot.ending)),
    "ready": PlcField(bool, lambda snapshot: snapshot.ready),
    "faults": PlcField(int, lambda snapshot: sum(FAULT_BITS[fault] for fault in snapshot.faults)),
    "heartbeat": PlcField(int, lambda snapshot: snapshot.frames & 0xFFFF),
    "run": PlcField(int, lambda snapshot: snapshot.run),
    "waiting": PlcField(int, lambda snapshot: snapshot.queue.waiting),
    "job_in_force": PlcField(int, lambda snapshot: snapshot.job.number),
    "job_asked": PlcField(int, lambda snapshot: snapshot.job.asked),
    "job_state": PlcField(int, lambda snapshot: snapshot.job.state),
    "job_refusal": PlcField(int, lambda snapshot: snapshot.job.refusal),
    "check_state": PlcField(int, lambda snapshot: snapshot.check.state),
    "check_left": PlcField(int, lambda snapshot: snapshot.check.left),
    "refused": PlcField(int, lambda snapshot: snapshot.refused),
    "counted": _total_field(lambda queue: queue.tally.counted),
    "passed": _total_field(lambda queue: queue.tally.verdicts[Verdict.PASS]),
    "failed": _total_field(lambda queue: queue.tally.verdicts[Verdict.FAIL]),
    "unknown": _total_field(lambda queue: queue.tally.verdicts[Verdict.UNKNOWN]),
    "uncrossed": _total_field(lambda queue: queue.tally.uncrossed),
    "late": _total_field(lambda queue: queue.late),
    "lost": _total_field(lambda queue: queue.lost),
    **LANE_TOTALS,
    **GRADE_TOTALS,
}

# Each is 0 or empty while no result waits.
RESULT_FIELDS = {
    "flags": PlcField(int, _flags),
    "accept": PlcField(bool, lambda snapshot: snapshot.shown.accept),
    "verdict": PlcField(int, lambda snapshot: VERDICT_CODES[snapshot.result.verdict]),
    "reason": PlcField(int, lambda snapshot: snapshot.result.reasons[0].code if snapshot.result.reasons else 0),
    "recipe": PlcField(int, lambda snapshot: snapshot.result.recipe),
    "reasons": PlcField(int, _reason_bits),
    "high_reasons": PlcField(int, lambda snapshot: _reason_bits(snapshot) >> 32),
    "age": PlcField(int, lambda snapshot: min(max(round(snapshot.shown.age_ms), 0), MAX_DINT)),
    "part_id": PlcField(int, lambda snapshot: snapshot.result.part_id & MAX_DINT),
    "frame": PlcField(int, lambda snapshot: snapshot.result.frame & MAX_DINT),
    **{column: _length_field(column) for column in LENGTH_COLUMNS},
    "encoder": PlcField(int, lambda snapshot: snapshot.result.encoder),
    "trigger": PlcField(int, lambda snapshot: snapshot.result.trigger),
    "job": PlcField(int, lambda snapshot: snapshot.result.job),
    "parts": PlcField(int, lambda snapshot: min(snapshot.result.parts, 0xFFFF)),
    "class": PlcField(int, lambda snapshot: snapshot.result.class_number),
    "lane": PlcField(int, lambda snapshot: snapshot.result.lane),
    "grade": PlcField(int, lambda snapshot: snapshot.result.grade),
    "grade_name": PlcField(str, lambda snapshot: snapshot.result.grade_name),
    "batch": PlcField(int, lambda snapshot: snapshot.result.batch),
    "batch_full": PlcField(bool, lambda snapshot: snapshot.result.fills_batch),
    "lot": PlcField(str, lambda snapshot: snapshot.result.lot),
    # This is last, so that a client that is notified of changes one by one has the rest before this changes.
    "sequence": PlcField(int, lambda snapshot: snapshot.shown.sequence),
}

FIELDS = STATION_FIELDS | RESULT_FIELDS
