"""The register map of docs/plc.md. Each field is one or two registers, which are packed with the high word first."""

import struct
from collections.abc import Sequence
from enum import IntFlag

from lastream.outputs.health import Fault
from lastream.outputs.plant.commands import Command
from lastream.outputs.plant.plc import PlcView
from lastream.outputs.plant.results import LARGEST, PlcResult, QueueSnapshot, ShownResult
from lastream.outputs.run_tables import DECIMALS
from lastream.values.verdict import Verdict

MAP_VERSION = 1
ACKNOWLEDGE, STATION, RESULT, END = 0, 2, 10, 64  # where each block starts; the totals and the jobs follow the result
ENCODER, COMMANDS_END = 100, 106
COMMANDS = {102: Command.TRIGGER, 103: Command.JOB, 104: Command.RESET, 105: Command.CHECK}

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

_LENGTHS = ("x_px", "y_px", "outer_diameter_px", "inner_diameter_px", "outer_diameter_mm", "inner_diameter_mm")
_STATION, _RESULT, _TOTALS = struct.Struct(">4HIH2x"), struct.Struct(">I4H4I6i2I"), struct.Struct(">7I")
_JOBS = struct.Struct(">10H")
_PAIRS = (6, 10, *range(16, 54, 2))
_WORDS = struct.Struct(f">{END - STATION}H")


class StatusBits(IntFlag):
    READY = 1
    FAULT = 2
    ENDING = 4


class Flag(IntFlag):
    ACCEPT = 1
    CROSSED = 2
    LATE = 4
    AFTER_LOSS = 8
    UNRECORDED = 16
    SHIFT_CHECK = 32


def words(view: PlcView, low_first: bool) -> list[int]:
    """The registers from STATION to END."""
    shown = view.queue.shown
    blocks = _station_block(view) + _result_block(shown) + _totals_block(view.queue) + _jobs_block(view)
    registers = list(_WORDS.unpack(blocks))
    for first in _PAIRS if low_first else ():
        at = first - STATION
        registers[at], registers[at + 1] = registers[at + 1], registers[at]
    return registers


def joined(pair: Sequence[int], low_first: bool) -> int:
    """The number in two registers."""
    high, low = reversed(pair) if low_first else pair
    return high << 16 | low


def _station_block(view: PlcView) -> bytes:
    status = view.ready * StatusBits.READY | bool(view.faults) * StatusBits.FAULT | view.ending * StatusBits.ENDING
    faults = sum(FAULT_BITS[fault] for fault in view.faults)
    return _STATION.pack(MAP_VERSION, status, faults, view.frames & 0xFFFF, view.run, view.queue.waiting)


def _result_block(shown: ShownResult | None) -> bytes:
    if shown is None:
        return bytes(_RESULT.size)
    result = shown.result
    flags = shown.accept * Flag.ACCEPT | result.crossed * Flag.CROSSED | shown.late * Flag.LATE
    flags |= shown.after_loss * Flag.AFTER_LOSS | shown.unrecorded * Flag.UNRECORDED
    flags |= result.shift_check * Flag.SHIFT_CHECK
    codes = [reason.code for reason in result.reasons]
    high_reasons, reasons = divmod(sum(1 << (code - 1) for code in set(codes)), 1 << 32)
    return _RESULT.pack(
        shown.sequence,
        flags,
        VERDICT_CODES[result.verdict],
        codes[0] if codes else 0,
        result.recipe & 0xFFFF,
        reasons,
        min(max(round(shown.age_ms), 0), LARGEST),
        result.part_id & LARGEST,
        result.frame & LARGEST,
        *(_scaled(result.lengths.get(column, 0), column) for column in _LENGTHS),
        high_reasons,
        result.encoder,
    )


def _totals_block(queue: QueueSnapshot) -> bytes:
    tally = queue.tally
    verdicts = (tally.verdicts[verdict] for verdict in (Verdict.PASS, Verdict.FAIL, Verdict.UNKNOWN))
    totals = (tally.counted, *verdicts, tally.uncrossed, queue.late, queue.lost)
    return _TOTALS.pack(*(total & LARGEST for total in totals))


def _jobs_block(view: PlcView) -> bytes:
    job, check, shown = view.job, view.check, view.queue.shown
    result = shown.result if shown else PlcResult(0, 0, 0, False)
    of_result = result.trigger, result.job, min(result.parts, 0xFFFF), result.class_number
    return _JOBS.pack(job.number, job.asked, job.state, job.refusal, check.state, check.left, *of_result)


def _scaled(length: float, column: str) -> int:
    """A length as a whole number: its digits in parts.csv without the decimal point."""
    unit = column.rpartition("_")[2]
    return max(-LARGEST, min(round(length * 10 ** DECIMALS[unit]), LARGEST))
