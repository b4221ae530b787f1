"""An output's thread and queue, when the output stalls, fails or has a bug."""

import errno
import threading

import pytest

import lastream
from lastream.outputs.output import LateLossError, Output
from lastream.station import worker
from lastream.station.worker import Worker
from tests.runs import manifest, sim, wait_until


class Disk(Output):
    """An output that stores numbers. It can be made to stall or to fail."""

    name = "disk"
    unit = "numbers"
    capacity = 5

    def __init__(self, keeps_failed=False):
        self.keeps_failed = keeps_failed
        self.kept = []
        self.failure = None
        self.unstalled = threading.Event()
        self.unstalled.set()

    def pick(self, message):
        return message

    def write(self, item):
        self.unstalled.wait()
        if self.failure:
            raise self.failure
        self.kept.append(item)

    def close(self):
        pass

    def rescue(self, items):
        return repr(items)


def start(disk, numbers, hold_source=False):
    events = []
    feeder = Worker(disk, events.append, hold_source)
    for number in numbers:
        feeder.send(number)
    return feeder, events


def test_a_stalled_output_never_holds_a_live_source_and_its_losses_are_counted():
    disk = Disk()
    disk.unstalled.clear()
    feeder, events = start(disk, range(20))
    disk.unstalled.set()
    delivery = feeder.close()
    assert (disk.kept, delivery.written, delivery.lost, delivery.failed) == ([0, 1, 2, 3, 4], 5, 15, False)
    assert [event.kind for event in events] == ["output behind"]


def test_a_file_source_waits_and_loses_nothing():
    disk = Disk()
    feeder, events = start(disk, range(500), hold_source=True)
    assert (feeder.close().lost, disk.kept, events) == (0, list(range(500)), [])


def test_rows_outlast_a_full_disk_in_order():
    disk = Disk(keeps_failed=True)
    disk.failure = OSError(errno.ENOSPC, "No space left on device")
    feeder, events = start(disk, range(4))
    wait_until(lambda: events)
    disk.failure = None
    wait_until(lambda: len(disk.kept) == 4)
    assert (disk.kept, feeder.close().failed) == ([0, 1, 2, 3], False)
    assert [event.kind for event in events] == ["output failed", "output recovered"]
    assert "No space left" in events[0].message


def test_a_disk_that_stays_full_does_not_hold_a_file_for_ever():
    disk = Disk(keeps_failed=True)
    disk.failure = OSError(errno.ENOSPC, "No space left on device")
    delivery = start(disk, range(50), hold_source=True)[0].close()
    assert (delivery.lost, delivery.failed, delivery.rescued) == (50, True, "[0, 1, 2, 3, 4]")


def test_a_bug_in_an_output_is_reported():
    disk = Disk()
    disk.failure = KeyError("oops")
    feeder, events = start(disk, [1, 2])
    delivery = feeder.close()
    assert (delivery.lost, delivery.failed) == (2, True)
    assert "oops" in events[0].message


def test_a_loss_that_is_found_on_closing_is_reported_as_a_loss():
    def close():
        raise LateLossError("the last one was refused", 1)

    disk = Disk()
    disk.close = close
    feeder, events = start(disk, [1, 2])
    delivery = feeder.close()
    assert (delivery.written, delivery.lost, delivery.failed) == (1, 1, True)
    assert [event.message for event in events] == ["disk has lost numbers: the last one was refused"]


def test_a_write_that_never_returns_does_not_prevent_the_end(monkeypatch):
    monkeypatch.setattr(worker, "PATIENCE_S", 0.1)
    disk = Disk()
    disk.unstalled.clear()
    delivery = start(disk, [1, 2])[0].close()
    disk.unstalled.set()
    assert (delivery.failed, delivery.rescued) == (True, "[1, 2]")
    assert "did not return" in delivery.error


@pytest.mark.parametrize("method", ["pick", "size"])
def test_a_bug_in_picking_an_item_costs_only_that_item(method):
    disk = Disk()
    setattr(disk, method, lambda number: number // number * number)  # divides by zero at 0
    feeder, events = start(disk, [1, 0, 2])
    delivery = feeder.close()
    assert (disk.kept, delivery.lost, delivery.failed) == ([1, 2], 1, True)
    assert [(event.kind, "ZeroDivisionError" in event.message) for event in events] == [("output failed", True)]


def test_a_run_goes_on_past_an_output_that_cannot_pick_and_raises_at_its_end(tmp_path):
    disk = Disk()
    disk.pick = lambda message: message.no_such_field  # not even of the event that tells of its failure
    with pytest.raises(lastream.LastreamError, match="disk: AttributeError"):
        lastream.run(sim(paced=False, frames=10), outputs=[disk], out=tmp_path)
    totals = manifest(tmp_path)["totals"]
    assert (totals["ended"], totals["frames"]) == ("end of source", 10)
