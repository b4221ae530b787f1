"""With the SDKs hidden, so that nothing is broadcast."""

import errno
import sys

import pytest

from lastream.sources import camera as v4l2


@pytest.fixture(autouse=True)
def no_extras(monkeypatch, tmp_path):
    for module in ("genicam.gentl", "pypylon.pylon"):
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(v4l2, "SYSFS_DEVICES", tmp_path)


@pytest.mark.parametrize("extra", ["genicam", "pylon"])
def test_a_missing_extra_gives_its_command(cli, extra):
    status, _, err = cli("run", f"{extra}:")
    assert status == 1 and f"--extra {extra}" in err and f'pip install ".[{extra}]"' in err


@pytest.mark.skipif(sys.platform != "linux", reason="lists Linux's devices")
def test_usb_cameras_are_listed_without_their_metadata_devices(cli, monkeypatch, tmp_path):
    assert cli("cameras")[:2] == (0, "No camera was found.\n")
    errors = {"video10": errno.EBUSY, "video2": None, "video3": errno.EINVAL}
    for name in errors:
        (tmp_path / name).mkdir()
        (tmp_path / name / "name").write_text("Webcam\n")
    monkeypatch.setattr(
        v4l2, "why_unusable", lambda device: v4l2.CAUSES_BY_ERRNO.get(errors[device.removeprefix("/dev/")])
    )
    status, out, err = cli("cameras")
    _, free, busy = out.splitlines()
    assert status == 0 and free.split() == ["/dev/video2", "Webcam"]
    assert busy.startswith("/dev/video10") and "busy" in busy
    assert "--extra genicam" in err and "--extra pylon" in err
