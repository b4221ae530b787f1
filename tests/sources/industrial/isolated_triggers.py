"""A PLC triggers Basler's emulator and changes jobs. Each picture has its part in a place of its own."""

import random
import threading
from contextlib import contextmanager
from itertools import count

import numpy as np
import pytest

from lastream.config.folder import JobFolder
from lastream.sources import open_source
from lastream.sources.industrial.camera import GRAB_WAIT_S
from lastream.sources.industrial.pylon import _PylonDevice
from lastream.station.capture import Capture
from lastream.values.errors import SourceError
from tests.nests import TRIGGERED, nest, running, saved, sized
from tests.peers import modbus_client
from tests.runs import table, wait_until
from tests.sources.industrial.emulated import camera, ignored_settings
from tools.plc import Plc

PLACES, TRIGGERS = 37, 1000
RADII = {1: 40, 2: 30}  # of the good part, by job


@pytest.fixture(autouse=True)
def emulator(monkeypatch):
    monkeypatch.setenv("PYLON_CAMEMU", "1")


def radius_at(place):
    return RADII[1 + place % 3 // 2]


def test_every_trigger_gets_one_result_from_its_own_picture(cli, tmp_path):
    folder = saved(tmp_path / "nests", [nest(radius_at(n), x=60 + 5 * n, seed=n) for n in range(PLACES)])
    features = {"TestImageSelector": "Off", "ImageFileMode": "On", "ImageFilename": str(folder)}
    source = {"width_px": 320, "height_px": 200, "trigger": "Software", "features": features}
    client = modbus_client()
    station = {"source": source | {"trigger_timeout_ms": 30_000}, "record": {"min_free_mb": 0, "overlay": False}}
    station["outputs"] = {"modbus": {"port": client.port, "allow_commands": True, "queue_results": TRIGGERS}}
    (tmp_path / "station.yaml").write_text(str(station | TRIGGERED))
    for number, radius in RADII.items():
        (tmp_path / f"{number}.yaml").write_text(str({"part": sized(radius), "source": {"exposure_ms": number}}))
    jobs = JobFolder(tmp_path, tmp_path / "station.yaml")
    job = jobs.start()
    rng = random.Random(0)
    plc = Plc(client.port)
    sent = []
    numbers = count(1)
    opened = open_source("pylon:", job.config.source)

    with running(opened, job, tmp_path / "run", jobs=jobs, record=True), plc:
        for turn in range(10):
            in_force = 1 + turn % 2
            assert client.command(103, in_force)
            wait_until(lambda n=in_force: (read := client.read())["job_state"] == 2 and read["job_in_force"] == n)
            assert opened._device.number("ExposureTime", "ExposureTimeAbs") == 1000 * in_force
            plc._ack_delay_s = 0.3 if turn % 3 == 1 else 0
            for step in range(TRIGGERS // 10):
                number = next(numbers)
                sent.append((number, in_force))
                if step < 25:
                    assert client.command(102, number)
                else:  # a burst, faster than the camera and the station
                    plc._ack_delay_s = 0
                    plc._command(102, number)
                if step % 50 == 10:
                    wait_until(lambda: client.read()["counted"] == len(sent))
                    opened._device.set("ForceFailedBufferCount", str(rng.randint(1, 3)))
                    opened._device.execute("ForceFailedBuffer")
            wait_until(lambda: len(plc.taken) == len(sent))

    rows = table(tmp_path / "run/triggers.csv")
    assert [(result.trigger, result.job) for result in plc.taken] == sent
    assert [(int(row["frame"]), row["verdict"]) for row in rows] == [(r.frame, r.verdict) for r in plc.taken]
    assert [result.frame for result in plc.taken] == list(range(TRIGGERS))
    seen = [result for result in plc.taken if result.parts]
    assert 20 <= TRIGGERS - len(seen) <= 60 and {r.verdict for r in plc.taken if not r.parts} == {"UNKNOWN"}
    for result in seen:
        place = (result.frame + 1) % PLACES  # the first picture went to the test of the stream
        assert result.x_px / 1e4 == pytest.approx(60 + 5 * place, abs=0.3)
        assert result.verdict == ("PASS" if radius_at(place) == RADII[result.job] else "FAIL")
    assert any(r.late for r in seen) and not any(r.accept and (r.late or r.verdict != "PASS") for r in plc.taken)
    assert cli("replay", "run", "--fast", "--out", "again").status == 0
    assert table(tmp_path / "again/triggers.csv") == rows


def test_with_a_trigger_the_rate_is_not_limited():
    with camera("pylon:", fps=5) as source:
        assert source._device.get("AcquisitionFrameRateEnable") == "True"
    with camera("pylon:", fps=5, trigger="Line1", features={"AcquisitionFrameRate": "5"}) as source:
        assert source._device.get("AcquisitionFrameRateEnable") == "False"


def test_a_triggered_camera_whose_stream_is_blocked_is_lost(monkeypatch):
    monkeypatch.setattr(_PylonDevice, "grab", lambda *_: None)
    with camera("pylon:", trigger="Line1") as source:
        with pytest.raises(SourceError, match="firewall"):
            source.read()
        assert source._device.get("TriggerSource") == "Line1"


def test_the_streams_own_features_are_reached():
    with camera("pylon:", stream_features={"MaxNumBuffer": "12", "Nonesuch": "1"}) as source:
        assert (
            source._device.stream.get("MaxNumBuffer") == "12" and "no feature Nonesuch" in ignored_settings(source)[0]
        )


@contextmanager
def asked_for_pictures(tmp_path):
    """Yield a capture, a function that triggers it and returns the picture's number, and the capture's events."""
    folder = saved(tmp_path / "levels", [np.full((64, 64), 100 + n, np.uint8) for n in range(40)])
    features = {"TestImageSelector": "Off", "ImageFileMode": "On", "ImageFilename": str(folder)}
    source = camera("pylon:", width_px=64, height_px=64, trigger="Software", features=features, trigger_timeout_ms=3e4)
    events = []
    capture = Capture(source, on_event=events.append, triggered=True)

    def picture():
        assert capture.triggers.request()
        return int(capture.get(30).image[0, 0]) - 100

    capture.start()
    try:
        wait_until(lambda: capture.is_armed or capture.fault)
        yield capture, picture, events
    finally:
        capture.stop()


def test_a_picture_left_in_the_buffers_is_not_given_to_the_next_trigger(tmp_path, monkeypatch):
    grab = _PylonDevice.grab
    strays = [0, 2, 0, 0]  # the extra pictures that follow each wanted one

    def grab_and_leave_more(device, wait_s):
        taken = grab(device, wait_s)
        if taken is None or not (is_armed.is_set() and strays and wait_s == GRAB_WAIT_S):
            return taken
        for _ in range(strays.pop(0)):
            device.trigger()
            wait_until(lambda: device._camera.GetGrabResultWaitObject().Wait(0))
        return taken

    is_armed = threading.Event()
    monkeypatch.setattr(_PylonDevice, "grab", grab_and_leave_more)
    with asked_for_pictures(tmp_path) as (_, picture, events):
        is_armed.set()
        assert [picture() for _ in range(4)] == [1, 2, 5, 6]
    assert "no trigger had asked for" in events[-1].message


def test_a_camera_that_gives_two_pictures_for_a_trigger_is_not_ready(tmp_path, monkeypatch):
    execute = _PylonDevice.execute

    def execute_twice(device, name):
        execute(device, name)
        wait_until(lambda: device._camera.GetGrabResultWaitObject().Wait(0))
        execute(device, name)

    monkeypatch.setattr(_PylonDevice, "execute", execute_twice)
    with asked_for_pictures(tmp_path) as (capture, _, _):
        assert "several pictures for one trigger" in capture.fault and not capture.is_armed
