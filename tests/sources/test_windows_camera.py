"""Against a model of OpenCV's Media Foundation backend, written from its cap_msmf.cpp. No real camera was tried."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from lastream.sources import SourceSettings, camera, open_source, opening

PICTURE = np.zeros((48, 64, 3), np.uint8)
RGB32 = 22  # what it gives as the FOURCC
DEFAULT_EXPONENT, EXPONENTS = -5, range(-11, -1)


class MediaFoundation:
    def __init__(self, index, backend):
        assert (index, backend) == (1, cv2.CAP_MSMF)
        self.mode = {cv2.CAP_PROP_FRAME_WIDTH: 640, cv2.CAP_PROP_FRAME_HEIGHT: 480, cv2.CAP_PROP_FPS: 30}
        self.exponent = None  # the automatic exposure is on
        self.written = set()
        self.time_ms = 0

    def isOpened(self):
        return True

    def set(self, key, value):
        self.written.add(key)
        if key in self.mode:
            self.mode[key] = min(value, 60) if key == cv2.CAP_PROP_FPS else value
            return True
        if key == cv2.CAP_PROP_EXPOSURE and int(value) in EXPONENTS:
            self.exponent = int(value)
            return True
        return False

    def get(self, key):
        others = {cv2.CAP_PROP_FOURCC: RGB32, cv2.CAP_PROP_EXPOSURE: DEFAULT_EXPONENT, cv2.CAP_PROP_AUTO_EXPOSURE: 0}
        return (self.mode | others | {cv2.CAP_PROP_POS_MSEC: self.time_ms})[key]

    def grab(self):
        self.time_ms += 1000 / self.mode[cv2.CAP_PROP_FPS]
        return True

    def retrieve(self):
        return True, PICTURE

    def release(self):
        pass


@pytest.fixture(autouse=True)
def windows(monkeypatch):
    monkeypatch.setattr(camera, "BACKEND", camera.BACKENDS["win32"])
    monkeypatch.setattr(cv2, "VideoCapture", MediaFoundation)
    monkeypatch.setattr(opening, "SDKS", {})


def opened(**settings):
    source = open_source("1", SourceSettings(**settings))
    return source, source._capture


def messages(source):
    return [event.message for event in source.take_events()]


def test_settings_are_applied_and_frames_come():
    source, driver = opened(width_px=1280, height_px=720, fps=60, exposure_ms=2)
    assert list(driver.mode.values()) == [1280, 720, 60]
    assert (driver.exponent, source.read_back["exposure_ms"], messages(source)) == (-9, 1.953, [])
    assert cv2.CAP_PROP_AUTO_EXPOSURE not in driver.written  # it would be taken as an exposure
    assert source.read().image is PICTURE


@pytest.mark.parametrize(
    ("wanted_ms", "exponent", "used"), [(2.5, -9, "1.953"), (3.0, -8, "3.906"), (0.1, None, "its own exposure")]
)
def test_an_exposure_between_the_steps_or_out_of_range_is_reported(wanted_ms, exponent, used):
    source, driver = opened(exposure_ms=wanted_ms)
    assert driver.exponent == exponent
    assert messages(source) == [f"camera 1 ignored exposure_ms: {wanted_ms}; it uses {used}."]


def test_the_exposure_changes_while_it_runs():
    source, driver = opened()
    assert driver.exponent is None
    source.change_exposure(SourceSettings(exposure_ms=8))
    source.apply_exposure_change()
    assert (driver.exponent, messages(source)) == (-7, [])


@pytest.mark.parametrize("setting", [{"pixel_format": "YUYV"}, {"fps": 120}])
def test_the_format_is_left_to_windows(setting):
    source, driver = opened(**setting)
    (message,) = messages(source)
    assert f"ignored {next(iter(setting))}" in message
    assert cv2.CAP_PROP_FOURCC not in driver.written


def test_cameras_are_listed_by_the_numbers_that_open_them(monkeypatch):
    devices = {cv2.CAP_MSMF: [SimpleNamespace(cam_idx=1, cam_name="Belt camera")]}
    monkeypatch.setattr(cv2.videoio_registry, "enumerateDevices", devices.get, raising=False)
    assert opening.list_cameras() == ([("1", "Belt camera", None)], [])
    monkeypatch.delattr(cv2.videoio_registry, "enumerateDevices")
    cameras, (hint,) = opening.list_cameras()
    assert not cameras and "OpenCV 5.1" in hint
