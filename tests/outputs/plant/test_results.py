"""The PLC's queue, with time as data."""

import random
import threading
from dataclasses import replace

import pytest

from lastream.outputs.output import PartReport, TriggerReport
from lastream.outputs.plant.results import MAX_DINT, PlcResult, ResultQueue, result_of
from lastream.values.part import Part
from lastream.values.trigger import EMPTY, Trigger
from lastream.values.verdict import Verdict

MS = 1_000_000


def queue_of(*numbers, run=0, capacity=8, verdict=Verdict.PASS, crossed=True):
    queue = ResultQueue(run, capacity, max_age_ms=100)
    for number in numbers:
        queue.add(PlcResult(number, 0, 0, crossed, verdict))
    return queue


def flags(shown):
    return {name for name in ("accept", "late", "after_loss", "unrecorded") if getattr(shown, name)}


def take(queue, now_ns=0):
    shown = queue.snapshot(now_ns, True).shown
    queue.acknowledge(shown.sequence, now_ns)
    return shown


@pytest.mark.parametrize("run", [0, 0xFFFF - 50, MAX_DINT - 50, 0xFFFFFFFF])
def test_stale_repeated_and_early_acknowledgements_drop_nothing(run):
    rng = random.Random(run)
    queue = queue_of(*range(200), run=run, capacity=200)
    taken = []
    while len(queue):
        if taken:
            queue.acknowledge(taken[-1].sequence % MAX_DINT + 1, 0)  # the right number, but not yet read
        shown = queue.snapshot(0, True).shown
        old = [rng.choice(taken).sequence, taken[-1].sequence] if taken else []
        for wrong in (0, shown.sequence + 1, shown.sequence ^ 0x10000, *old):
            queue.acknowledge(wrong, 0)
        taken.append(take(queue))
        assert taken[-1] == shown
    assert [shown.result.part_id for shown in taken] == list(range(200))
    assert all(0 < shown.sequence <= MAX_DINT for shown in taken)


def test_an_acknowledgement_from_before_a_restart_fits_nothing():
    before, queue = queue_of(1, 2, 3, run=0x1234ABCD), queue_of(1, 2, 3, run=0x9876ABCD)
    queue.snapshot(0, True)
    for _ in range(3):
        queue.acknowledge(take(before).sequence, 0)
    assert len(queue) == 3


def test_accept_follows_age_and_readiness_but_the_verdict_never_changes():
    queue = queue_of(1)
    views = [queue.snapshot(ms * MS, ready).shown for ms, ready in [(100, True), (100, False), (101, True)]]
    assert [flags(shown) for shown in views] == [{"accept"}, set(), {"late"}]
    assert take(queue, 150 * MS).result.verdict is Verdict.PASS
    shown = queue.snapshot(0, True)
    late = [(each.result.part_id, each.age_ms) for each in queue.take_late_and_lost().late]
    assert (late, shown.late, shown.tally.verdicts["PASS"]) == ([(1, 150)], 1, 1)


@pytest.mark.parametrize("verdict", [Verdict.FAIL, Verdict.UNKNOWN, None])
def test_only_a_pass_is_accepted(verdict):
    assert flags(take(queue_of(1, verdict=verdict))) == set()


def test_a_part_that_never_crossed_is_neither_accepted_nor_counted_nor_logged_as_late():
    queue = queue_of(1, 2, crossed=False)
    assert (flags(take(queue)), flags(take(queue, 500 * MS))) == (set(), {"late"})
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
    assert [flags(shown) for shown in taken] == [set(), set(), {"after_loss"}]
    assert [result.part_id for result in queue.take_late_and_lost().lost] == [3, 4]
    queue.add(PlcResult(6, 0, 0, True, Verdict.PASS))
    assert flags(take(queue)) == {"accept"}


def test_a_pass_is_accepted_only_once_its_row_is_on_the_disk():
    queue, row = queue_of(), threading.Event()
    queue.add(PlcResult(1, 0, 0, True, Verdict.PASS, stored_flags=(row,)))
    assert flags(queue.snapshot(0, True).shown) == {"unrecorded"}
    row.set()
    assert flags(take(queue)) == {"accept"}


def test_a_trigger_has_its_rejects_lane_and_grade_and_the_batch_that_any_of_its_parts_fills():
    good = Part(1, 0, 0.0, 1.0, 1.0, 40.0, None, True, verdict=Verdict.PASS, lane=1, grade="S", batch=4)
    bad = replace(good, verdict=Verdict.FAIL, reasons=(EMPTY,), lane=2, grade="L", batch=None)
    parts = [good, replace(good, fills_batch=True), bad, replace(good, batch=5)]
    trigger = Trigger(0, 0.0, Verdict.FAIL, (EMPTY,), len(parts), "")
    result = result_of(TriggerReport(trigger, 0, parts=tuple(PartReport(part, 0) for part in parts)), 0, ("S", "L"))
    assert (result.lane, result.grade, result.batch, result.fills_batch) == (2, 2, 4, True)
