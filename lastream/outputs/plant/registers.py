"""The register map of docs/plc.md: the address of each field and command, in one 16-bit register or in a pair."""

from collections.abc import Sequence

from lastream.outputs.plant.commands import Command
from lastream.outputs.plant.fields import GRADE_TOTALS, LANE_TOTALS, PlcSnapshot, as_dint, field_values

ACKNOWLEDGE_ADDRESS = 0
SEQUENCE_ADDRESS = 10
FIELDS_START, FIELDS_END = 2, 142  # an end is the address after the last
ENCODER_ADDRESS, COMMANDS_END = 100, 106  # the commands lie between the fields, and start with the encoder
COMMAND_BY_ADDRESS = {102: Command.TRIGGER, 103: Command.JOB, 104: Command.RESET, 105: Command.CHECK}


def _consecutive(address: int, width: int, *names: str) -> dict[str, range]:
    """The addresses of fields that follow one another from `address`, each of `width` registers."""
    return {name: range(address + width * place, address + width * (place + 1)) for place, name in enumerate(names)}


# In the order of their addresses. PLC programs rely on them, so none may ever move.
REGISTERS = {
    **_consecutive(FIELDS_START, 1, "version", "status", "faults", "heartbeat"),
    **_consecutive(6, 2, "run"),
    **_consecutive(8, 1, "waiting"),
    **_consecutive(SEQUENCE_ADDRESS, 2, "sequence"),
    **_consecutive(12, 1, "flags", "verdict", "reason", "recipe"),
    **_consecutive(16, 2, "reasons", "age", "part_id", "frame", "x_px", "y_px"),
    **_consecutive(28, 2, "outer_diameter_px", "inner_diameter_px", "outer_diameter_mm", "inner_diameter_mm"),
    **_consecutive(36, 2, "high_reasons", "encoder"),
    **_consecutive(40, 2, "counted", "passed", "failed", "unknown", "uncrossed", "late", "lost"),
    **_consecutive(54, 1, "job_in_force", "job_asked", "job_state", "job_refusal", "check_state", "check_left"),
    **_consecutive(60, 1, "trigger", "job", "parts", "class", "lane", "grade"),
    **_consecutive(66, 2, "batch", "x_mm", "y_mm"),
    **_consecutive(72, 1, "refused"),
    **_consecutive(110, 2, *LANE_TOTALS, *GRADE_TOTALS),
}


def encode_registers(snapshot: PlcSnapshot, low_first: bool) -> list[int]:
    """The contents of the registers from FIELDS_START up to FIELDS_END."""
    values = field_values(snapshot)
    registers = [0] * FIELDS_END
    for name, addresses in REGISTERS.items():
        number = as_dint(name, values[name])
        from_low_word = addresses if low_first else reversed(addresses)
        for address in from_low_word:
            registers[address] = number & 0xFFFF
            number >>= 16
    return registers[FIELDS_START:]


def join_words(pair: Sequence[int], low_first: bool) -> int:
    """The unsigned 32-bit number in two registers."""
    high, low = reversed(pair) if low_first else pair
    return high << 16 | low
