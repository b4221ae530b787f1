"""Triggered mode: each trigger gets one result, and that is from its own picture."""

import queue
import time

import cv2
import numpy as np
import pytest

import lastream
from lastream.sources import Source, SourceSettings
from lastream.station import triggers
from lastream.station.triggers import TriggerQueue
from lastream.values.errors import ConfigError, SourceError
from lastream.values.frame import Frame
from tests.nests import SIZE, TRIGGERED, nest, running, saved, sized
from tests.runs import line_count, manifest, table, wait_until
from tests.scenes import canvas, disc, expose, paint
from tests.teaching.drawn import bar

JOB = TRIGGERED | {"part": sized(40), "record": {"min_free_mb": 0}}


class Camera(Source):
    """It gives what a test puts in `frames`: a frame, an error or why a picture was missed.

    With `on_request` it first waits for its shutter.
    """

    live = noisy = True
    last_answer_s = property(lambda self: time.perf_counter())

    def __init__(self, triggered=True, on_request=False, frames=None, **settings):
        super().__init__("camera", SourceSettings(**settings))
        self.triggered = triggered
        self.on_request = on_request
        self.frames = frames or queue.Queue()

    def arm(self, shutter):
        self.shutter = shutter

    def reopen(self):
        return Camera(self.triggered, self.on_request, self.frames)

    def read(self):
        is_exposing = not self.on_request
        while not self.is_cancelled:
            if not is_exposing:
                is_exposing = self.shutter.wait(0.01)
                continue
            if self.frames.empty():
                time.sleep(0.002)
                continue
            item = self.frames.get()
            if isinstance(item, Frame):
                return item
            if isinstance(item, Exception):
                raise item
            self.shutter.miss(item)
            is_exposing = not self.on_request
        return None


def results(run, count):
    wait_until(lambda: line_count(run.folder / "triggers.csv") > count)
    return [(row["verdict"], row["reasons"]) for row in table(run.folder / "triggers.csv")]


def test_each_picture_gets_its_own_verdict():
    pipeline = lastream.Pipeline(JOB)
    nests = [(40,), (), (40, 40), (36,), (40,), (40,)]
    found = [pipeline.step(nest(*radii, x=100 + 7 * n, seed=n)) for n, radii in enumerate(nests)]
    reasons = [result.trigger.reasons for result in found]
    assert reasons == [(), ("empty",), ("part_count",), ("outer_diameter",), (), ()]
    assert [part.id for result in found for part in result.parts] == [1, 2, 3, 4, 5, 6]
    assert pipeline.triggers.verdicts == {"PASS": 3, "FAIL": 3, "UNKNOWN": 0}
    assert all(circle.warm for circle in pipeline.step(nest(40, x=135, seed=9)).circles)
    assert pipeline.finish() == []


def test_an_earlier_background_does_not_reject_a_picture_but_a_stray_object_does():
    pipeline = lastream.Pipeline(JOB)
    stray = bar(0, 0, 25, 6)
    for n in range(8):
        pipeline.step(nest(40, seed=n))
    beside_a_rail = nest(40)
    beside_a_rail[:, 270:290] = 130
    assert pipeline.step(beside_a_rail).trigger.verdict == "PASS"
    with_bolt = np.maximum(nest(40), expose(paint(canvas(0, SIZE), 240, 60, stray, 190)))
    assert pipeline.step(with_bolt).trigger.reasons == ("part_count", "not_round")


def test_a_folder_is_recorded_replayed_and_an_unreadable_picture_keeps_its_place(cli, tmp_path):
    folder = saved(tmp_path / "pictures", [nest(40), nest(40), nest(), nest(40)])
    (folder / "0001.png").write_bytes(b"\x89PNG")
    (tmp_path / "job.yaml").write_text(str(JOB))
    status, out, _ = cli("run", folder, "--config", "job.yaml", "--record", "--out", "run")
    assert status == 1 and "Triggers 4: 2 PASS, 1 FAIL, 1 UNKNOWN" in out
    assert [row["parts"] for row in table(tmp_path / "run/triggers.csv")] == ["1", "", "0", "1"]
    assert cli("replay", "run", "--fast", "--out", "again").status == 0
    assert table(tmp_path / "again/triggers.csv") == table(tmp_path / "run/triggers.csv")


@pytest.mark.parametrize("pace", [(), ("--realtime",)], ids=["flat out", "realtime"])
def test_each_file_has_a_row_with_its_name_even_if_the_last_cannot_be_read(cli, tmp_path, pace):
    folder = saved(tmp_path / "pictures", [nest(40)] * 4)
    for name in ("0000.png", "0002.png", "0003.png"):
        (folder / name).write_bytes(b"\x89PNG")
    (tmp_path / "job.yaml").write_text(str(JOB))
    status, out, _ = cli("run", folder, "--config", "job.yaml", "--record", "--out", "run", *pace)
    rows = table(tmp_path / "run/triggers.csv")
    assert (status, "Triggers 4: 1 PASS, 0 FAIL, 3 UNKNOWN" in out) == (1, True)
    assert [row["source"] for row in rows] == [str(folder / f"000{n}.png") for n in range(4)]
    assert [row["verdict"] for row in rows] == ["UNKNOWN", "PASS", "UNKNOWN", "UNKNOWN"]
    assert cli("replay", "run", "--fast", "--out", "again").status == 0
    assert table(tmp_path / "again/triggers.csv") == rows


def test_pictures_from_a_hardware_trigger_are_queued_and_lost_ones_are_unknown(tmp_path):
    camera = Camera(freeze_timeout_s=0.01)
    same = nest(40)
    with running(camera, JOB, tmp_path) as run:
        assert not run.station.trigger()
        for index in (*range(50), 52):
            camera.frames.put(Frame(same, index))
        camera.frames.put("its picture came incomplete")
        assert len(results(run, 54)) == 54  # at once, not only when the next picture shows the gap
        for item in (Frame(same, 54), Frame(0 * same, 55), SourceError("Gone."), Frame(nest(36), 0)):
            camera.frames.put(item)
        verdicts = [verdict for verdict, _ in results(run, 57)]
    assert verdicts == [*["PASS"] * 50, "UNKNOWN", "UNKNOWN", "PASS", "UNKNOWN", "PASS", "UNKNOWN", "FAIL"]
    assert manifest(tmp_path)["totals"]["triggers"]["reasons"] == {"no_picture": 4, "outer_diameter": 1}


def test_a_late_picture_is_not_taken_for_the_next_trigger(tmp_path):
    camera = Camera(on_request=True, trigger_timeout_ms=300)
    with running(camera, JOB, tmp_path) as run:
        run.station.trigger()
        assert results(run, 1) == [("UNKNOWN", "no_picture")]
        run.station.trigger()
        camera.frames.put(Frame(nest(40), 0))
        camera.frames.put(Frame(nest(36), 1))
        assert results(run, 2)[1] == ("FAIL", "outer_diameter")
        run.station.trigger()
    assert [row["detail"] for row in table(tmp_path / "triggers.csv")][2:] == [triggers.ENDED]


def test_a_camera_that_runs_freely_gives_a_frame_from_after_the_trigger(monkeypatch):
    """The fourth and fifth frames have waited in the driver, and so are older than they seem."""
    clock_ms = [0]
    image = nest(40)
    monkeypatch.setattr(triggers, "perf_counter_ns", lambda: clock_ms[0] * 10**6)
    camera = Camera(triggered=False)
    camera.fps = 25.0
    trigger_queue = TriggerQueue(camera)
    for index, arrived_ms in enumerate([1000, 1040, 1080, 1230, 1231, 1232, 1240, 1280]):
        if index == 3:
            clock_ms[0] = 1150
            assert trigger_queue.request(7) and trigger_queue.request(8)
        clock_ms[0] = arrived_ms
        trigger_queue.offer(Frame(image, index, index / 25, arrived_ms * 10**6))
    taken = [trigger_queue.take(0), trigger_queue.take(0)]
    assert [(f.index, f.request.number, f.captured_ns // 10**6) for f in taken] == [(0, 7, 1240), (1, 8, 1280)]


def test_a_full_queue_costs_pictures_but_no_results(monkeypatch):
    monkeypatch.setattr(triggers, "MAX_QUEUED_BYTES", 100_000)
    trigger_queue = TriggerQueue(Camera())
    for index in range(4):
        trigger_queue.offer(Frame(nest(40), index))
    assert [isinstance(trigger_queue.take(0), Frame) for _ in range(4)] == [True, True, False, False]


def test_a_stream_of_unknown_lag_needs_a_delay():
    camera = Camera(triggered=False)
    camera.has_lag = True
    with pytest.raises(ConfigError, match="trigger_delay_ms"):
        TriggerQueue(camera)


@pytest.mark.parametrize(
    ("counting", "words"),
    [
        ({"expect_parts": 2}, "need `mode: triggered`"),
        ({"mode": "Triggered", "line": {"x_px": 3}}, "no counting line"),
        ({"mode": "triggered", "carrier": True}, "needs expect_parts"),
    ],
)
def test_keys_that_do_not_fit_the_mode_are_refused(counting, words):
    with pytest.raises(ConfigError, match=words):
        lastream.Pipeline({"counting": counting})


def pack(seed, lacking=None):
    """Six tablets on a printed card."""
    rng = np.random.default_rng(seed)
    image = paint(canvas(size=(260, 360)), 180, 130, bar(0, 0, 130, 90), 120)
    lettering = cv2.putText(np.zeros(image.shape, np.uint8), "LOT 42", (130, 136), cv2.FONT_HERSHEY_SIMPLEX, 0.6, 255)
    image[lettering > 99] = 30
    for number in set(range(6)) - {lacking}:
        image = paint(image, 100 + 80 * (number % 3), 85 + 90 * (number // 3), disc(26), 210)
    move = cv2.getRotationMatrix2D((180, 130), rng.uniform(-10, 10), 1)
    move[:, 2] += rng.uniform(-8, 8, 2)
    return expose(cv2.warpAffine(image, move, (360, 260), borderMode=cv2.BORDER_REPLICATE), seed=seed)


def test_a_pack_is_taught_from_a_recorded_run(cli, tmp_path):
    (tmp_path / "base.yaml").write_text("counting: {mode: triggered}\nrecord: {min_free_mb: 0}")
    good = saved(tmp_path / "good", map(pack, range(8)))
    bad = saved(tmp_path / "bad", [pack(20, lacking=4)])
    assert cli("run", good, "--config", "base.yaml", "--record", "--out", "run").status == 0
    status, out, _ = cli("teach", "run", "--bad", bad, "--out", "job.yaml")
    assert status == 0 and "6 parts, in a carrier" in out and "1 of 1 bad" in out
    pipeline = lastream.Pipeline(tmp_path / "job.yaml")
    assert [pipeline.step(image).trigger.reasons for image in (pack(30), pack(31, lacking=0))] == [(), ("part_count",)]
