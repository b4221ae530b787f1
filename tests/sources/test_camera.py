"""Against a model of OpenCV's V4L2 backend. tools/drills/v4l2.py does the same with a real driver."""

import errno
import os
import sys
import threading

import cv2
import numpy as np
import pytest

from lastream.config import load_config
from lastream.sources import SourceSettings, open_source, opening
from lastream.sources import camera as v4l2
from lastream.sources.opencv import FrameClock
from lastream.values.errors import SourceError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="V4L2 is Linux's")

YUYV, MJPG, GREY = (cv2.VideoWriter.fourcc(*name) for name in ("YUYV", "MJPG", "GREY"))
PICTURE = np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8)


class Driver:
    """Accepts every setting, and applies those that it does not ignore. It has 60 fps only in MJPG."""

    def __init__(self):
        self.values = {cv2.CAP_PROP_FRAME_WIDTH: 64, cv2.CAP_PROP_FRAME_HEIGHT: 48, cv2.CAP_PROP_FPS: 30}
        self.values |= {cv2.CAP_PROP_FOURCC: YUYV, cv2.CAP_PROP_AUTO_EXPOSURE: 3, cv2.CAP_PROP_EXPOSURE: 156}
        self.values[cv2.CAP_PROP_POS_MSEC] = 5e6
        self.ignores = set()
        self.buffers = []
        self.plugged_in = True
        self.period_ms = 1000 / 30

    def isOpened(self):
        return True

    def set(self, key, value):
        if key == cv2.CAP_PROP_FPS and self.values[cv2.CAP_PROP_FOURCC] != MJPG:
            value = min(value, 30)
        if key not in self.ignores:
            self.values[key] = value
        return True

    def get(self, key):
        return self.values[key]

    def grab(self):
        self.values[cv2.CAP_PROP_POS_MSEC] += self.period_ms
        return self.plugged_in

    def retrieve(self):
        return True, np.frombuffer(self.buffers.pop(0), np.uint8)[None] if self.buffers else PICTURE

    def release(self):
        pass


@pytest.fixture
def driver(monkeypatch):
    driver = Driver()
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: driver)
    return driver


def camera(**settings):
    return open_source("999", SourceSettings(**settings))


def test_applied_settings_are_read_back_without_a_notice(driver):
    wanted = {"width_px": 1280, "height_px": 720, "fps": 60, "pixel_format": "MJPG", "exposure_ms": 2.5}
    source = camera(**wanted | {"pixel_format": "mjpg"})
    assert source.read_back == wanted and source.fps == 60 and not source.take_events()
    assert driver.values[cv2.CAP_PROP_EXPOSURE] == 25


def test_features_from_python_are_the_same_as_from_a_job_file(tmp_path):
    (tmp_path / "job.yaml").write_text("source: {features: {Gamma: 1, BlackLevel: 0.5, ReverseX: true}}")
    features = {"Gamma": 1, "BlackLevel": np.float32(0.5), "ReverseX": True}
    assert SourceSettings(features=features) == load_config(tmp_path / "job.yaml").source
    with pytest.raises(ValueError, match="Gamma"):
        SourceSettings(features={"Gamma": [1]})


@pytest.mark.parametrize("setting", [{"gain_db": 0}, {"features": {"Gamma": "1"}}, {"pixel_format": "Mono12"}])
def test_an_industrial_cameras_setting_is_reported_as_ignored(driver, setting):
    (event,) = camera(**setting).take_events()
    assert f"ignored {next(iter(setting))}" in event.message


@pytest.mark.parametrize(
    ("key", "value", "ignored"),
    [
        ("width_px", 1280, cv2.CAP_PROP_FRAME_WIDTH),
        ("height_px", 720, cv2.CAP_PROP_FRAME_HEIGHT),
        ("fps", 15, cv2.CAP_PROP_FPS),
        ("pixel_format", "GREY", cv2.CAP_PROP_FOURCC),
        ("exposure_ms", 2, cv2.CAP_PROP_EXPOSURE),
        ("exposure_ms", 2, cv2.CAP_PROP_AUTO_EXPOSURE),
    ],
)
def test_a_setting_that_is_accepted_and_ignored_is_reported(driver, key, value, ignored):
    driver.ignores = {ignored}
    [event] = camera(**{key: value}).take_events()
    assert event.kind == "setting ignored" and f"ignored {key}: {value}" in event.message


def test_mjpg_is_chosen_only_where_it_helps(driver):
    assert camera(fps=30).read_back["pixel_format"] == "YUYV"
    driver.ignores = {cv2.CAP_PROP_FRAME_WIDTH}
    assert camera(width_px=1280).read_back["pixel_format"] == "YUYV"
    source = camera(fps=60)
    assert (source.fps, source.read_back["pixel_format"], source.take_events()) == (60, "MJPG", [])


@pytest.mark.parametrize(("period_ms", "reported"), [(1000 / 30, []), (1000 / 15, [True])])
def test_a_rate_that_is_claimed_but_not_delivered_is_reported(driver, period_ms, reported):
    driver.period_ms = period_ms
    source = camera(fps=30)
    for _ in range(70):
        source.read()
    assert ["delivers 15.0" in event.message for event in source.take_events()] == reported


@pytest.mark.parametrize(
    ("name", "whole"),
    [("MJPG", cv2.imencode(".jpg", PICTURE[..., 0])[1].tobytes()), ("GREY", PICTURE[..., 0].tobytes())],
    ids=["MJPG", "GREY"],
)
def test_an_incomplete_frame_is_left_out(driver, name, whole):
    driver.buffers = [whole, whole[:-480], whole, *[whole[:-480]] * 30]
    source = camera(pixel_format=name)
    first, second = source.read(), source.read()
    assert (first.index, second.index) == (0, 2)
    assert first.image.shape == (48, 64) and np.array_equal(first.image, second.image)
    with pytest.raises(SourceError, match="only incomplete frames"):
        source.read()


def test_frames_lost_in_the_driver_show_in_the_index(driver):
    source = camera()
    assert [source.read().index for _ in range(10)] == list(range(10))
    for _ in range(3):
        driver.grab()
    assert [source.read().index for _ in range(2)] == [13, 14]


@pytest.mark.parametrize(
    "stamps",
    [np.zeros(200), np.arange(200) // 2, -np.arange(200), np.arange(200) % 50, np.arange(200) // 100 * 9e6]
    + [np.cumsum(np.random.default_rng(seed).uniform(0.1, 3, 200)) for seed in range(20)],
)
def test_wrong_timestamps_count_no_loss(stamps):
    clock = FrameClock()
    for stamp in stamps:
        clock.tick(stamp / 30)
    assert clock.index == 199


def test_an_unplugged_camera_is_lost(driver):
    source = camera()
    source.read()
    driver.plugged_in = False
    with pytest.raises(SourceError, match="unplugged"):
        source.read()


@pytest.mark.parametrize(("spec", "cause"), [("999", "no such device"), ("/dev/video999", "no such device")])
def test_a_missing_camera_names_the_cause(spec, cause):
    with pytest.raises(SourceError, match=f"camera /dev/video999: .*{cause}"):
        open_source(spec)


def test_another_kind_of_device_names_the_cause():
    with pytest.raises(SourceError, match="not a video device"):
        open_source(os.devnull)


@pytest.mark.parametrize(("number", "cause"), [(errno.EBUSY, "busy. Close"), (errno.EACCES, "group 'video'")])
def test_a_busy_or_forbidden_camera_names_the_cause(monkeypatch, number, cause):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.ioctl", refuse)
    with pytest.raises(SourceError, match=cause):
        open_source(os.devnull)


def test_an_open_that_hangs_ends_in_an_error(driver, monkeypatch):
    released = threading.Event()
    driver.grab = released.wait
    monkeypatch.setattr(opening, "DIAGNOSIS_S", 0)
    with pytest.raises(SourceError, match="no answer"):
        camera(open_timeout_s=0.05)
    released.set()


def test_a_camera_is_found_again_under_another_number(driver, tmp_path, monkeypatch):
    opened = []

    def open_device(device, _):
        opened.append(device)
        return driver

    monkeypatch.setattr(cv2, "VideoCapture", open_device)
    monkeypatch.setattr(v4l2, "BY_ID_LINKS", tmp_path)
    (tmp_path / "usb-other").symlink_to("/dev/video998")
    (tmp_path / "usb-this").symlink_to("/dev/video999")
    source = camera()
    (tmp_path / "usb-this").unlink()
    assert source.reopen().name == source.name
    assert opened == [str(tmp_path / "usb-this")] * 2
