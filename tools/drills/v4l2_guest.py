"""The checks that v4l2.py runs inside its guest, as root, where /dev/video0 is vivid."""

import fcntl
import os
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from lastream.sources import SourceSettings, open_source
from tools.drills.source_checks import Checks, Watch

DEVICE = "/dev/video0"
DRIVER = Path("/sys/bus/platform/drivers/vivid")
VIDIOC_QUERYCTRL = 0xC0445624
VIDIOC_S_CTRL = 0xC008561C
NEXT_CONTROL = 0x80000000  # V4L2_CTRL_FLAG_NEXT_CTRL
COUNTERS, NO_TEXT = 0, 2  # the choices of "OSD Text Mode"; without its counters every frame is the same
NOBODY = 65534  # the id of a user with no rights
SMALL = {"width_px": 320, "height_px": 180, "fps": 10}


def set_control(name: str, value: int) -> None:
    """Set one of the driver's controls, which is found by going through their names."""
    with Path(DEVICE).open("r+b", buffering=0) as device:
        control = 0
        found = b""
        while found.rstrip(b"\0") != name.encode():
            query = fcntl.ioctl(device, VIDIOC_QUERYCTRL, struct.pack("I64x", control | NEXT_CONTROL))
            control, found = struct.unpack_from("I4x32s", query)
        fcntl.ioctl(device, VIDIOC_S_CTRL, struct.pack("Ii", control, value))


def check_refusals(checks: Checks) -> None:
    checks.refused("7", "no such device")
    checks.refused("/dev/video1", "metadata")
    with open_source("0", SourceSettings(**SMALL)):
        checks.refused("0", "busy")
    os.seteuid(NOBODY)
    checks.refused("0", "permission denied")
    os.seteuid(0)


def check_settings(checks: Checks) -> None:
    formats = (("YUYV", (180, 320, 3), np.uint8), ("GREY", (180, 320), np.uint8), ("Y16", (180, 320), np.uint16))
    for name, shape, dtype in formats:
        with open_source("0", SourceSettings(**SMALL, pixel_format=name)) as source:
            image = source.read().image
            events = source.take_events()
            good = image.shape == shape and image.dtype == dtype and image.std() > np.iinfo(dtype).max / 10
            checks.expect(good and not events, f"{source.read_back} gives {image.shape} {image.dtype} {events or ''}")
    unsupported = {"width_px": 333, "height_px": 200, "fps": 7, "pixel_format": "MJPG", "exposure_ms": 5}
    with open_source("0", SourceSettings(**unsupported)) as source:
        messages = " ".join(event.message for event in source.take_events())
        checks.expect(all(key in messages for key in unsupported) and source.read(), messages)


def check_driver_losses(checks: Checks) -> None:
    with open_source("0", SourceSettings(**SMALL, pixel_format="GREY")) as source:
        before = [source.read() for _ in range(20)][-1]
        time.sleep(2)  # 20 frames, of which the driver has room for 4
        lost = [source.read() for _ in range(10)][-1].index - before.index - 10
        checks.expect(14 <= lost <= 20, f"a pause of 2 s at 10 fps shows as {lost} frames lost in the driver")


def unplug() -> None:
    with suppress(OSError):
        set_control("Disconnect", 1)
    (DRIVER / "unbind").write_text("vivid.0")


def check_faults(checks: Checks) -> None:
    with Watch("0", SourceSettings(**SMALL, pixel_format="GREY")) as watch:
        checks.expect(len(watch.frames(40)) == 40 and not watch.events, f"40 frames, {watch.capture.dropped} dropped")
        text = "OSD Text Mode"
        drops = "Percentage of Dropped Buffers"
        checks.recovers(watch, "frozen", lambda: set_control(text, NO_TEXT), lambda: set_control(text, COUNTERS))
        checks.recovers(watch, "stalled", lambda: set_control(drops, 100), lambda: set_control(drops, 0))
        checks.recovers(watch, "lost", unplug, lambda: (DRIVER / "bind").write_text("vivid.0"))
        set_control(drops, 100)
        watch.wait(1)
        took_s = watch.stop()
        checks.expect(took_s < 1, f"stopped in {took_s:.2f} s during a read that hangs")


def main() -> int:
    checks = Checks()
    for check in (check_refusals, check_settings, check_driver_losses, check_faults):
        check(checks)
    return bool(checks.failed)


if __name__ == "__main__":
    sys.exit(main())
