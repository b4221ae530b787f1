"""The GenTL simulator that comes with the genicam package: three cameras that show a bouncing square."""

import os
import time
from pathlib import Path

import genicam
import pytest
from genicam import gentl

from lastream.values.errors import SourceError
from tests.runs import manifest, table, wait_until
from tests.sources.industrial.emulated import camera, captured, ignored_settings, wakeups_while

PRODUCERS = Path(genicam.__file__).parent


@pytest.fixture(autouse=True)
def producer(monkeypatch):
    monkeypatch.setenv("GENICAM_GENTL64_PATH", str(PRODUCERS))


def test_frames_come_through_the_command(cli, tmp_path):
    (tmp_path / "job.yaml").write_text("source: {pixel_format: Mono8, fps: 60, features: {BouncingBallSize: 30}}")
    assert cli("run", "genicam:1", "--config", "job.yaml", "--max-frames", 20, "--out", "out").status == 0
    about = manifest(tmp_path / "out")
    assert (about["source"], about["source_read_back"]["BouncingBallSize"]) == ("genicam:1", "30")
    assert len(table(tmp_path / "out/frames.csv")) == 20


def test_grey_frames_show_the_square_moving():
    with camera("genicam:1", pixel_format="Mono8", fps=100, features={"BouncingBallSize": "30"}) as source:
        first, second = source.read().image, source.read().image
    assert (first < 255).sum() == (second < 255).sum() == 30 * 30 and (first != second).any()


@pytest.mark.parametrize(("serial", "channel"), [("0", 2), ("1", 1), ("2", 0)], ids=["red", "green", "blue"])
def test_each_serial_gives_its_own_colour(serial, channel):
    with camera(f"genicam:{serial}", width_px=200, height_px=120) as source:
        image = source.read().image
    assert image.shape == (120, 200, 3) and image.sum(axis=(0, 1)).argmax() == channel


def test_cameras_are_listed_beside_a_broken_producer(cli, monkeypatch, tmp_path):
    (tmp_path / "broken.cti").write_text("not a library")
    monkeypatch.setenv("GENICAM_GENTL64_PATH", f"{tmp_path}{os.pathsep}{PRODUCERS}")
    status, out, err = cli("cameras")
    assert status == 0 and all(f"genicam:{serial}" in out for serial in "012") and "broken.cti" in err


def test_refusals_name_their_cause(monkeypatch):
    with pytest.raises(SourceError, match="There are 0, 1, 2"):
        camera("genicam:7")
    with pytest.raises(SourceError, match=r"Mono12p is not supported.*RGBa8, Mono8"):
        camera("genicam:0", pixel_format="Mono12p")
    with camera("genicam:0"), pytest.raises(SourceError, match="another program"):
        camera("genicam:0")
    monkeypatch.delenv("GENICAM_GENTL64_PATH")
    with pytest.raises(SourceError, match="GENICAM_GENTL64_PATH"):
        camera("genicam:")


def test_settings_that_had_no_effect_are_reported():
    features = {"BouncingBallSize": "99", "Wdth": "3", "PayloadSize": "5", "FancyBallOperation": "true"}
    with camera("genicam:0", exposure_ms=2, trigger="Line1", features=features) as source:
        messages = ignored_settings(source)
    expected = ["99; it uses 40", "the nearest is Width", "read-only", "ignored trigger", "ignored exposure_ms"]
    assert all(words in message for words, message in zip(expected, messages, strict=True)) and not source.triggered


def test_other_threads_run_while_a_frame_is_awaited():
    with camera("genicam:0", fps=2) as source:
        source.read()
        assert wakeups_while(source.read) > 20


def test_frames_that_found_no_buffer_show_in_the_index():
    with camera("genicam:0", fps=200, pixel_format="Mono8", width_px=100, height_px=100) as source:
        source.read()
        time.sleep(0.3)
        assert [source.read().index for _ in range(12)][-1] > 12


def test_incomplete_buffers_are_left_out(monkeypatch):
    monkeypatch.setattr(gentl.Buffer, "is_complete", lambda buffer: buffer.frame_id not in (2, 3))
    with camera("genicam:0", fps=50) as source:
        assert [source.read().index for _ in range(3)] == [0, 3, 4]


def test_a_camera_that_goes_is_awaited_and_no_other_is_taken(monkeypatch):
    def fail(*_):
        raise gentl.IoException("no answer")

    def time_out(*_):
        raise gentl.TimeoutException("no frame")

    everyone = gentl.Interface.device_info_list.fget
    others = property(lambda interface: [info for info in everyone(interface) if info.serial_number != "0"])
    with captured(camera("genicam:", stall_timeout_s=30)) as (capture, events):
        before = capture.get(20)
        with monkeypatch.context() as unplugged:
            unplugged.setattr(gentl.Interface, "device_info_list", others)
            unplugged.setattr(gentl.EventManagerNewBuffer, "update_event_data", time_out)
            unplugged.setattr(gentl.Port, "read", fail)
            wait_until(lambda: len(events) == 2)
            assert capture.fault and "There are 1, 2" in events[1].message
        wait_until(lambda: len(events) == 3)
        assert [event.kind for event in events] == ["lost", "waiting", "recovered"]
        assert capture.get(20).index > before.index + 1


def test_pictures_that_wait_in_the_buffers_can_be_taken_without_waiting():
    with camera("genicam:1", pixel_format="Mono8", fps=20) as source:
        source.read()
        assert wait_until(lambda: source._device.grab(0)).data is not None
        wait_until(lambda: source._device.grab(0) is None)
