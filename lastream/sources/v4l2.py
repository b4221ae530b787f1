"""Linux video devices: why one cannot be used, which OpenCV does not say, and how to find it again."""

import errno
import os
import struct
import sys
from contextlib import suppress
from pathlib import Path

DEVICES = Path("/sys/class/video4linux")
STABLE_NAMES = Path("/dev/v4l/by-id")
VIDIOC_REQBUFS = 0xC0145608
NO_CAPTURE_BUFFERS = struct.pack("5I", 0, 1, 1, 0, 0)  # count 0, V4L2_BUF_TYPE_VIDEO_CAPTURE, V4L2_MEMORY_MMAP
UNPLUGGED = "there is no such device. Check that it is plugged in"
FORBIDDEN = "permission denied. Add your user to the group 'video' and log in again"
CAUSES = {
    errno.ENOENT: UNPLUGGED,
    errno.ENODEV: UNPLUGGED,
    errno.ENXIO: UNPLUGGED,
    errno.EACCES: FORBIDDEN,
    errno.EPERM: FORBIDDEN,
    errno.EBUSY: "it is busy. Close the program that is using it",
    errno.ENOTTY: "it is not a video device",
    errno.EINVAL: "this device gives no images. A USB camera has a second one for metadata: try the number before it",
}


def why_unusable(device: str) -> str | None:
    """Asking for no buffers changes nothing, but fails if another program is streaming."""
    if sys.platform != "linux":
        return None
    import fcntl

    try:
        descriptor = os.open(device, os.O_RDWR | os.O_NONBLOCK)
        try:
            fcntl.ioctl(descriptor, VIDIOC_REQBUFS, NO_CAPTURE_BUFFERS)
        finally:
            os.close(descriptor)
    except OSError as error:
        return CAUSES.get(error.errno or 0, error.strerror)
    return None


def stable_path(device: str) -> str:
    """A path that follows this camera when it comes back under another number, if udev has made one."""
    links = (link for link in sorted(STABLE_NAMES.glob("*")) if link.resolve() == Path(device).resolve())
    return device if Path(device).is_symlink() else str(next(links, device))


def cameras() -> list[tuple[str, str, str | None]]:
    """Each camera's device, its name, and why it cannot be used just now. Devices for metadata are left out."""
    found = []
    for entry in sorted(DEVICES.glob("video*"), key=lambda entry: (len(entry.name), entry.name)):
        device = f"/dev/{entry.name}"
        if (obstacle := why_unusable(device)) not in (CAUSES[errno.EINVAL], CAUSES[errno.ENOTTY]):
            with suppress(OSError):  # unplugged meanwhile
                found.append((device, (entry / "name").read_text(errors="replace").strip(), obstacle))
    return found
