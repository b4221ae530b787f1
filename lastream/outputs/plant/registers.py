"""The register map of docs/plc.md: where each field and command is, in one register or in a pair."""

from collections.abc import Sequence

from lastream.outputs.plant.commands import Command
from lastream.outputs.plant.fields import GRADE_TOTALS, LANE_TOTALS, PlcView, as_dint, values

ACKNOWLEDGE, STATION, RESULT, END = 0, 2, 10, 142
ENCODER, COMMANDS_END = 100, 106
COMMANDS = {102: Command.TRIGGER, 103: Command.JOB, 104: Command.RESET, 105: Command.CHECK}


def _from(address: int, width: int, *names: str) -> dict[str, range]:
    """Fields that follow one another, each of `width` registers."""
    return {name: range(address + width * place, address + width * (place + 1)) for place, name in enumerate(names)}


# In the order of their addresses. PLC programs rely on them, so none may ever move.
REGISTERS = {
    **_from(STATION, 1, "version", "status", "faults", "heartbeat"),
    **_from(6, 2, "run"),
    **_from(8, 1, "waiting"),
    **_from(RESULT, 2, "sequence"),
    **_from(12, 1, "flags", "verdict", "reason", "recipe"),
    **_from(16, 2, "reasons", "age", "part_id", "frame", "x_px", "y_px"),
    **_from(28, 2, "outer_diameter_px", "inner_diameter_px", "outer_diameter_mm", "inner_diameter_mm"),
    **_from(36, 2, "high_reasons", "encoder"),
    **_from(40, 2, "counted", "passed", "failed", "unknown", "uncrossed", "late", "lost"),
    **_from(54, 1, "job_in_force", "job_asked", "job_state", "job_refusal", "check_state", "check_left"),
    **_from(60, 1, "trigger", "job", "parts", "class", "lane", "grade"),
    **_from(66, 2, "batch", "x_mm", "y_mm"),
    **_from(72, 1, "refused"),
    **_from(110, 2, *LANE_TOTALS, *GRADE_TOTALS),
}


def words(view: PlcView, low_first: bool) -> list[int]:
    """The registers from STATION to END."""
    named, registers = values(view), [0] * END
    for name, addresses in REGISTERS.items():
        number = as_dint(name, named[name])
        for address in addresses if low_first else reversed(addresses):
            number, registers[address] = divmod(number, 0x10000)
    return registers[STATION:]


def joined(pair: Sequence[int], low_first: bool) -> int:
    """The number in two registers."""
    high, low = reversed(pair) if low_first else pair
    return high << 16 | low
