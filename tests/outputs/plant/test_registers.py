"""The register map, with no server."""

import re

import pytest

import lastream.config.job  # noqa: F401 - it declares every reason
from lastream.outputs.controls import JobStatus
from lastream.outputs.health import Fault
from lastream.outputs.plant.fields import FAULT_BITS, PlcSnapshot
from lastream.outputs.plant.registers import FIELDS_START, REGISTERS, encode_registers
from lastream.outputs.plant.results import PlcResult, QueueSnapshot, ShownResult
from lastream.values.part import Tally
from lastream.values.verdict import Reason
from tests.runs import ROOT

FLAGS = ("accept", "crossed", "late", "after_loss", "unrecorded")  # from bit 0 of register 12, as in docs/plc.md


@pytest.mark.parametrize(("bit", "name"), list(enumerate(FLAGS)))
def test_each_flag_has_its_documented_bit(bit, name):
    flags = {each: each == name for each in FLAGS}
    shown = ShownResult(1, PlcResult(1, 0, 0, flags.pop("crossed")), 0.0, **flags)
    snapshot = PlcSnapshot(True, False, [], 0, 0, JobStatus(), QueueSnapshot(shown, 1, Tally.empty(judging=True), 0, 0))
    assert encode_registers(snapshot, low_first=False)[12 - FIELDS_START] == 1 << bit


def test_every_reason_and_fault_fits_its_register_and_has_the_documented_number():
    manual = (ROOT / "docs/plc.md").read_text()
    assert FAULT_BITS.keys() == set(Fault) and max(FAULT_BITS.values()) < 1 << 16
    numbers = [
        *((reason, reason.code) for reason in Reason.declared.values()),
        *((fault, bit.bit_length() - 1) for fault, bit in FAULT_BITS.items()),
    ]
    assert [name for name, number in numbers if f"{number} `{name}`" not in manual] == []


def test_the_example_program_has_the_true_index_of_every_field():
    comment = (ROOT / "config/plc-cycle.st").read_text().partition("*)")[0]
    listed = re.findall(r"\[(\d+)\] (\w+)", comment.partition("LastreamCommand")[0])
    assert listed == [(str(index), name) for index, name in enumerate(["stamp", *REGISTERS, "stamp"])]
