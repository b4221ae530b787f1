"""The processing thread, with stalled outputs, slow steps, pauses and a lost camera."""

import itertools
import time

import pytest

from lastream.config import Config
from lastream.config.job import Job
from lastream.config.sections import RecordSettings
from lastream.detector import warm_up
from lastream.pipeline import Pipeline
from lastream.sources import open_source
from lastream.sources.simulated import SimulatedSource
from lastream.station.run import Run, RunOptions
from lastream.system.files import RecordFile
from lastream.values.errors import SourceError
from tests.runs import belt, sim, table, wait_until
from tests.station.test_health import held


@pytest.fixture(autouse=True)
def _compiled():
    warm_up()


def prepare(folder, spec, config=None, **options):
    return Run(open_source(spec), Job(config or Config()), RunOptions(out=folder, **options))


def complete(station):
    station.start()
    assert station.done.wait(60)
    return station.finish()


def test_results_go_on_while_every_write_is_stalled(tmp_path, monkeypatch):
    options = {"frames": 90, "end_empty": True}
    station = prepare(
        tmp_path, sim(**options), Config(record=RecordSettings(queue_mb=1, min_free_mb=0)), record=True
    ).station
    released = held(monkeypatch, RecordFile, "append")
    station.start()
    assert station.done.wait(60)
    assert table(tmp_path / "parts.csv") == []
    released.set()
    totals = station.finish()
    assert len(table(tmp_path / "parts.csv")) == totals.counted == len(belt(**options).parts) > 0
    assert len(table(tmp_path / "frames.csv")) == totals.frames
    raw = next(output for output in totals.outputs if output.name == "raw frames")
    assert raw.lost == totals.frames - raw.written > 0
    assert any("raw frames cannot keep up" in row["message"] for row in table(tmp_path / "events.csv"))


def test_a_slow_step_shows_as_drops_and_its_latency_includes_the_wait(tmp_path, monkeypatch):
    step = Pipeline.step

    def slow_step(*arguments, **options):
        time.sleep(0.1)
        return step(*arguments, **options)

    monkeypatch.setattr(Pipeline, "step", slow_step)
    totals = complete(prepare(tmp_path, sim(frames=30)).station)
    rows = table(tmp_path / "frames.csv")
    assert totals.dropped == sum(int(row["dropped_before"]) for row in rows) == 30 - len(rows) > 0
    assert all(float(row["latency_ms"]) >= float(row["wait_ms"]) + 99.9 for row in rows)
    assert all(float(row["wait_ms"]) > 0 for row in rows)


def test_a_paused_file_moves_one_frame_for_each_step(tmp_path):
    station = prepare(tmp_path, sim(frames=20, paced=False)).station
    station.pause.set(True)
    station.start()
    for steps in (1, 2, 3):
        station.pause.step()
        wait_until(lambda steps=steps: station.latency.count >= steps)
    assert not station.done.wait(0.2)
    totals = station.finish()
    assert (totals.frames, totals.ended) == (3, "stopped")


def test_a_lost_camera_and_its_blind_time_are_logged(tmp_path, monkeypatch):
    read = SimulatedSource.read
    reads = itertools.count()

    def read_until_unplugged(source):
        if next(reads) == 10:
            raise SourceError("The camera was unplugged.")
        return read(source)

    monkeypatch.setattr(SimulatedSource, "read", read_until_unplugged)
    totals = complete(prepare(tmp_path, sim(frames=40)).station)
    lost, recovered = table(tmp_path / "events.csv")
    assert (lost["kind"], recovered["kind"], totals.source_faults) == ("lost", "recovered", 1)
    assert "unplugged" in lost["message"]
    assert totals.blind_s == pytest.approx(float(recovered["blind_s"]), abs=0.002)
    assert totals.blind_s > 0
