"""Basler's emulator, which plays a folder of pictures round and round."""

import time

import cv2
import numpy as np
import pytest

from lastream.config import load_config
from lastream.sources import open_source
from tests.runs import ROOT, belt, manifest, table, wait_until
from tests.sources.industrial.emulated import camera, captured, ignored_settings, wakeups_while

FRAMES = 90
SMALL = {"width_px": 320, "height_px": 200}


@pytest.fixture(autouse=True)
def two_cameras(monkeypatch):
    monkeypatch.setenv("PYLON_CAMEMU", "2")


def playing(folder, images):
    """Save the images, and return the features that make the emulator play them."""
    folder.mkdir()
    for index, image in enumerate(images):
        cv2.imwrite(str(folder / f"{index:04}.png"), image)
    return {"TestImageSelector": "Off", "ImageFileMode": "On", "ImageFilename": str(folder)}


@pytest.mark.parametrize("name", ["Mono8", "Mono12", "BayerRG8", "BayerGB12"])
def test_the_belt_is_counted(cli, tmp_path, name):
    loaded = belt(frames=FRAMES, end_empty=True, colour="Bayer" in name)
    features = playing(tmp_path / "belt", map(loaded.render, range(FRAMES)))
    (tmp_path / "job.yaml").write_text(f"source: {SMALL | {'fps': 60, 'pixel_format': name, 'features': features}}")
    status, _, err = cli("run", "pylon:0815-0000", "--config", "job.yaml", "--max-frames", FRAMES, "--out", "out")
    assert status == 0 and "Warning" not in err
    assert manifest(tmp_path / "out")["source_read_back"]["pixel_format"] == name
    # A busy machine that drops frames runs on into the second lap.
    parts = [row for row in table(tmp_path / "out/parts.csv") if int(row["frame"]) < FRAMES]
    assert [row["crossed"] for row in parts] == ["true"] * len(loaded.parts) != []


@pytest.mark.parametrize("name", ["BayerRG8", "BayerGR8", "BayerGB12", "BayerBG16", "RGB8Packed", "BGRA8Packed"])
def test_colours_are_right(tmp_path, name):
    features = playing(tmp_path / "orange", [np.full((200, 320, 3), (20, 100, 220), np.uint8)])
    with camera("pylon:", **SMALL, pixel_format=name, features=features) as source:
        image = source.read().image
    assert image.mean(axis=(0, 1)) * 255 / source.white_level == pytest.approx([20, 100, 220], abs=1.5)


def test_the_example_job_is_applied_and_read_back():
    settings = load_config(ROOT / "config/industrial-camera.yaml").source
    with open_source("pylon:", settings) as source:
        wanted = settings.model_dump(include=set(source.read_back))
        assert len(wanted) == 9 and source.read_back == wanted | {"Gamma": "1.0"} and not ignored_settings(source)
        assert source.read().image.shape == (720, 1280)


def test_features_that_limit_each_other_and_selectors():
    lines = [{"LineSelector": "Line2", "LineMode": "output"}, {"LineSelector": "Line3", "LineMode": "Input"}]
    with camera("pylon:", **SMALL, features=[{"OffsetX": "3700", "ReverseY": "yes"}, *lines]) as source:
        assert not ignored_settings(source) and source.read_back["offset_x_px"] == 3700


def test_settings_that_had_no_effect_are_reported():
    features = [{"Gamma": "1,5"}, {"LineSelector": "Line9", "LineMode": "Output"}]
    with camera("pylon:", gain_db=60, trigger="Line7", features=features) as source:
        messages = ignored_settings(source)
    expected = ["decimal point", "Line9 and the features after it", "Line1, Line2", "adjusted gain_db: 60; it uses 48"]
    assert all(words in message for words, message in zip(expected, messages, strict=True))
    assert source.read_back["LineMode"] == "Input" and not source.triggered


def test_failed_buffers_are_counted_and_never_delivered():
    with camera("pylon:", **SMALL, fps=100) as source:
        source.read()
        source._device.set("ForceFailedBufferCount", "5")
        source._device.execute("ForceFailedBuffer")
        assert [source.read().index for _ in range(12)][-1] >= 12 + 5


def test_a_long_run_of_failed_buffers_is_survived():
    source = camera("pylon:", **SMALL, fps=200, features={"ForceFailedBufferCount": "100"})
    with captured(source) as (capture, events):
        assert capture.get(20)
        source._device.execute("ForceFailedBuffer")
        wait_until(lambda: len(events) == 2)
    assert [event.kind for event in events] == ["lost", "recovered"] and "incomplete" in events[0].message


def test_removal_is_survived_with_the_same_camera_and_settings():
    source = camera("pylon:0815-0001", **SMALL)
    with captured(source) as (capture, events):
        assert capture.get(20)
        source._device.execute("FirePnPCallback")
        wait_until(lambda: len(events) == 2)
        assert capture.get(20).image.shape == (200, 320) and capture.dropped
    assert [event.kind for event in events] == ["lost", "recovered"] and "pylon:0815-0001" in events[1].message


def test_a_triggered_camera_may_be_silent_but_not_gone():
    source = camera("pylon:", **SMALL, trigger="Line1", stall_timeout_s=0.1, open_timeout_s=0.1)
    with captured(source) as (capture, events):
        time.sleep(2.3)
        assert source.triggered and not events and capture.get(0) is None
        source._device.execute("FirePnPCallback")
        wait_until(lambda: len(events) == 2)
        assert [event.kind for event in events] == ["lost", "recovered"] and capture.fault is None


def test_stopping_lets_go_of_a_camera_that_waits_for_a_trigger():
    source = camera("pylon:", trigger="Line1")
    with captured(source):
        wait_until(lambda: source.last_answer_s)
    wait_until(lambda: not source._device._camera.IsPylonDeviceAttached())


def test_software_triggers_are_sent_and_other_threads_run_meanwhile():
    with camera("pylon:", **SMALL, trigger="software", fps=3) as source:
        assert source.read().index == 0 and not source.triggered
        assert wakeups_while(source.read) > 20


def test_darkness_is_a_fault_at_twelve_bits_too(tmp_path):
    features = playing(tmp_path / "night", [np.full((200, 320), 5, np.uint8)])
    source = camera("pylon:", **SMALL, pixel_format="Mono12", features=features, dark_timeout_s=0.1)
    with captured(source) as (_, events):
        wait_until(lambda: events)
    assert events[0].kind == "dark"
