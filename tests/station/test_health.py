"""Ready and the faults, on a running station."""

import errno
import threading

import pytest

from lastream.config import Config
from lastream.config.job import Job
from lastream.detector import warm_up
from lastream.outputs.health import Fault
from lastream.pipeline import Pipeline
from lastream.sources import open_source
from lastream.station.run import Run, RunOptions
from lastream.system.files import RecordFile
from tests.runs import sim, wait_until


@pytest.fixture
def health(tmp_path):
    warm_up()
    station = Run(open_source(sim()), Job(Config()), RunOptions(out=tmp_path)).station
    assert not station.health.ready
    station.start()
    wait_until(lambda: station.health.ready)
    yield station.health
    station.finish()
    assert not station.health.ready


def held(monkeypatch, owner, name):
    """Make a method block until the returned event is set."""
    released = threading.Event()
    method = getattr(owner, name)

    def wait_then_call(*arguments, **options):
        released.wait()
        return method(*arguments, **options)

    monkeypatch.setattr(owner, name, wait_then_call)
    return released


def test_processing_that_hangs_drops_ready(health, monkeypatch):
    released = held(monkeypatch, Pipeline, "step")
    wait_until(lambda: not health.ready)
    assert list(health.faults()) == [Fault.STUCK]
    released.set()
    wait_until(lambda: health.ready)


def test_a_stalled_disk_is_a_fault_but_frames_go_on(health, monkeypatch):
    released = held(monkeypatch, RecordFile, "append")
    assert "has not returned" in wait_until(lambda: health.faults().get(Fault.DISK))
    frames = health.frames
    wait_until(lambda: health.frames > frames and health.ready)
    released.set()
    wait_until(lambda: not health.faults())


def test_a_full_disk_is_a_fault_until_there_is_room(health, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(RecordFile, "append", refuse)
    assert "No space" in wait_until(lambda: health.faults().get(Fault.DISK))
    assert health.ready
    monkeypatch.undo()
    wait_until(lambda: not health.faults())
