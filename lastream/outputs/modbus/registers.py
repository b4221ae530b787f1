"""The register map of docs/plc.md. Each field is one or two registers, with the high word first."""

import math
import struct
from dataclasses import dataclass
from enum import IntFlag
from typing import NamedTuple

from lastream.inspection.verdict import JudgedPart, Reason, Verdict
from lastream.outputs.part_rows import PLACES, PartRows
from lastream.runtime.health import Fault
from lastream.tracking import PartRecord

MAP_VERSION = 1
ACKNOWLEDGE, STATION, RESULT, TOTALS, END = 0, 2, 10, 40, 54  # where each block starts
LARGEST = 2**31 - 1  # so that a PLC may keep any count in a signed DINT

VERDICT_CODES = {None: 0, Verdict.PASS: 1, Verdict.FAIL: 2, Verdict.UNKNOWN: 3}
REASON_CODES = {reason: code for code, reason in enumerate(Reason, 1)}
FAULT_BITS = {fault: 1 << bit for bit, fault in enumerate(Fault)}

_LENGTHS = PartRows(
    ("x_px", "y_px", *(f"{rim}_diameter_{unit}" for unit in ("px", "mm") for rim in ("outer", "inner")))
)
_STATION, _RESULT, _TOTALS = struct.Struct(">4HIH2x"), struct.Struct(">I4H4I6i8x"), struct.Struct(">7I")
_WORDS = struct.Struct(f">{END - STATION}H")


class Status(IntFlag):
    READY = 1
    FAULT = 2
    ENDING = 4


class Flag(IntFlag):
    ACCEPT = 1
    CROSSED = 2
    LATE = 4
    AFTER_LOSS = 8


class Result(NamedTuple):
    """What never changes of a part's result."""

    part_id: int
    frame: int
    captured_ns: int
    crossed: bool
    verdict: Verdict | None = None
    reasons: tuple[Reason, ...] = ()
    recipe: int = 0
    lengths: tuple[int, ...] = (0,) * 6


class Shown(NamedTuple):
    """The oldest result, at the moment of a read."""

    sequence: int
    flags: Flag
    age_ms: float
    result: Result


@dataclass(slots=True)
class Counts:
    counted: int = 0
    passed: int = 0
    failed: int = 0
    unknown: int = 0
    uncrossed: int = 0
    late: int = 0
    lost: int = 0


def result_of(part: PartRecord, captured_ns: int) -> Result:
    """Lengths are the digits of parts.csv without the point."""
    cells = zip(_LENGTHS.columns, _LENGTHS.cells(part), strict=True)
    lengths = tuple(_scaled(str(cell), PLACES[column[-2:]]) for column, cell in cells)
    result = Result(part.part_id, part.frame, captured_ns, part.crossed, lengths=lengths)
    if isinstance(part, JudgedPart) and part.verdict:
        return result._replace(verdict=part.verdict, reasons=part.reasons, recipe=part.recipe)
    return result


def station_block(status: Status, faults: list[Fault], frames: int, run: int, waiting: int) -> bytes:
    return _STATION.pack(MAP_VERSION, status, sum(map(FAULT_BITS.__getitem__, faults)), frames & 0xFFFF, run, waiting)


def result_block(shown: Shown | None) -> bytes:
    if shown is None:
        return bytes(_RESULT.size)
    result = shown.result
    codes = [REASON_CODES[reason] for reason in result.reasons]
    return _RESULT.pack(
        shown.sequence,
        shown.flags,
        VERDICT_CODES[result.verdict],
        codes[0] if codes else 0,
        result.recipe & 0xFFFF,
        sum(1 << (code - 1) for code in set(codes)),
        min(max(round(shown.age_ms), 0), LARGEST),
        result.part_id & LARGEST,
        result.frame & LARGEST,
        *result.lengths,
    )


def totals_block(counts: Counts) -> bytes:
    totals = (counts.counted, counts.passed, counts.failed, counts.unknown, counts.uncrossed, counts.late, counts.lost)
    return _TOTALS.pack(*(total & LARGEST for total in totals))


def words(station: bytes, result: bytes, totals: bytes) -> tuple[int, ...]:
    """The registers from STATION to END."""
    return _WORDS.unpack(station + result + totals)


def _scaled(cell: str, places: int) -> int:
    value = float(cell or 0)
    return max(-LARGEST, min(round(value * 10**places), LARGEST)) if math.isfinite(value) else 0
