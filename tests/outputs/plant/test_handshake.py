"""The PLC's queue, with time as data."""

import random

import pytest

import lastream.config.job  # noqa: F401 - it declares every reason
from lastream.outputs.health import Fault
from lastream.outputs.plant.registers import FAULT_BITS, LARGEST, Flag, PlcResult, ResultQueue
from lastream.values.verdict import Reason, Verdict
from tests.runs import ROOT

MS = 1_000_000


def queue_of(*numbers, run=0, capacity=8, verdict=Verdict.PASS, crossed=True):
    queue = ResultQueue(run, capacity, max_age_ms=100)
    for number in numbers:
        queue.add(PlcResult(number, 0, 0, crossed, verdict))
    return queue


def take(queue, now_ns=0):
    shown = queue.snapshot(now_ns, True).shown
    queue.acknowledge(shown.sequence, now_ns)
    return shown


@pytest.mark.parametrize("run", [0, 0xFFFF - 50, LARGEST - 50, 0xFFFFFFFF])
def test_stale_repeated_and_early_acknowledgements_drop_nothing(run):
    rng, queue, taken = random.Random(run), queue_of(*range(200), run=run, capacity=200), []
    while len(queue):
        if taken:
            queue.acknowledge(taken[-1].sequence % LARGEST + 1, 0)  # the right number, but not yet read
        shown = queue.snapshot(0, True).shown
        old = [rng.choice(taken).sequence, taken[-1].sequence] if taken else []
        for wrong in (0, shown.sequence + 1, shown.sequence ^ 0x10000, *old):
            queue.acknowledge(wrong, 0)
        taken.append(take(queue))
        assert taken[-1] == shown
    assert [shown.result.part_id for shown in taken] == list(range(200))
    assert all(0 < shown.sequence <= LARGEST for shown in taken)


def test_an_acknowledgement_from_before_a_restart_fits_nothing():
    before, queue = queue_of(1, 2, 3, run=0x1234ABCD), queue_of(1, 2, 3, run=0x9876ABCD)
    queue.snapshot(0, True)
    for _ in range(3):
        queue.acknowledge(take(before).sequence, 0)
    assert len(queue) == 3


def test_accept_is_live_and_the_verdict_is_not():
    queue = queue_of(1)
    views = [queue.snapshot(ms * MS, ready).shown for ms, ready in [(100, True), (100, False), (101, True)]]
    assert [shown.flags for shown in views] == [Flag.ACCEPT | Flag.CROSSED, Flag.CROSSED, Flag.LATE | Flag.CROSSED]
    assert take(queue, 150 * MS).result.verdict is Verdict.PASS
    shown = queue.snapshot(0, True)
    assert (queue.take_mishaps().late, shown.late, shown.tally.verdicts["PASS"]) == ([(1, 150)], 1, 1)


@pytest.mark.parametrize("verdict", [Verdict.FAIL, Verdict.UNKNOWN, None])
def test_only_a_pass_is_accepted(verdict):
    assert take(queue_of(1, verdict=verdict)).flags == Flag.CROSSED


def test_a_part_that_never_crossed_is_neither_accepted_nor_counted_nor_logged_as_late():
    queue = queue_of(1, 2, crossed=False)
    assert (take(queue).flags, take(queue, 500 * MS).flags) == (0, Flag.LATE)
    shown = queue.snapshot(0, True)
    assert (shown.tally.uncrossed, shown.tally.counted, shown.tally.verdicts["PASS"], shown.late) == (2, 0, 0, 0)


def test_overflow_loses_the_newest_and_lasts_until_the_queue_is_empty():
    queue = queue_of(1, 2, 3, 4, capacity=2)
    taken = [take(queue)]
    queue.add(PlcResult(5, 0, 0, True, Verdict.PASS))
    taken.append(take(queue))
    assert queue.overflowed
    taken.append(take(queue))
    assert not queue.overflowed
    assert [(shown.sequence, shown.result.part_id) for shown in taken] == [(1, 1), (2, 2), (5, 5)]
    assert [shown.flags for shown in taken] == [Flag.CROSSED, Flag.CROSSED, Flag.CROSSED | Flag.AFTER_LOSS]
    assert queue.take_mishaps().lost == [3, 4]
    queue.add(PlcResult(6, 0, 0, True, Verdict.PASS))
    assert take(queue).flags == Flag.ACCEPT | Flag.CROSSED


def test_every_reason_and_fault_fits_its_register_and_has_the_documented_number():
    manual = (ROOT / "docs/plc.md").read_text()
    assert FAULT_BITS.keys() == set(Fault) and max(FAULT_BITS.values()) < 1 << 16
    numbers = [
        *((reason, reason.code) for reason in Reason.declared.values()),
        *((fault, bit.bit_length() - 1) for fault, bit in FAULT_BITS.items()),
    ]
    assert [name for name, number in numbers if f"{number} `{name}`" not in manual] == []
