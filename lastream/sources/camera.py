"""USB cameras through OpenCV: opening, setting up and listing them, and diagnosing video devices on Linux."""

import errno
import math
import os
import struct
import sys
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from lastream.sources.images import decode_image
from lastream.sources.opencv import LiveVideoSource, configure_opencv, fourcc_text
from lastream.sources.source import INDUSTRIAL_ONLY, SourceSettings
from lastream.values.errors import SourceError
from lastream.values.frame import Frame

# On Windows, Media Foundation and not DirectShow: there OpenCV gives no timestamps, so lost frames would go unnoticed.
BACKENDS = {"linux": cv2.CAP_V4L2, "win32": cv2.CAP_MSMF, "darwin": cv2.CAP_AVFOUNDATION}
BACKEND = BACKENDS.get(sys.platform, cv2.CAP_ANY)

# Finding Linux video devices, and why one cannot be used.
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

# Setting a camera up.
V4L2_MANUAL_EXPOSURE = 1
V4L2_EXPOSURE_UNIT_MS = 0.1
GREY_TYPES: dict[str, np.dtype] = {"GREY": np.dtype("u1"), "Y16": np.dtype("<u2")}
JPEG_FORMATS = {"MJPG", "JPEG"}
TOLERANCES = {"fps": 0.02, "exposure_ms": 0.05}  # relative; 29.97 will do for 30
RATE_CHECK_FRAMES = 30
DELIVERED_RATE_TOLERANCE = 0.15


class CameraSource(LiveVideoSource):
    """A USB camera. It applies the settings, reads them back, and reports each one that the camera ignored."""

    noisy = True
    backlog_frames = 5

    def __init__(self, device: int | str, settings: SourceSettings, name: str | None = None) -> None:
        self._is_v4l2 = BACKEND == cv2.CAP_V4L2
        if self._is_v4l2 and isinstance(device, int):
            device = f"/dev/video{device}"
        configure_opencv()
        self._device = _stable_path(device) if isinstance(device, str) else device
        capture = cv2.VideoCapture(self._device, BACKEND)
        super().__init__(name or f"camera {device}", settings, capture)
        self._rate_checked = settings.fps is None
        if not (capture.isOpened() and self._set_up()):
            self.close()
            cause = why_unusable(str(self._device))
            unknown = "it is missing or busy, this program may not use it, or it gives no images in this format"
            raise SourceError(f"Cannot open {self.name}: {cause or unknown}.")

    def read(self) -> Frame:
        frame = super().read()
        if not self._rate_checked and frame.index >= RATE_CHECK_FRAMES:
            self._check_delivered_rate(frame)
        return frame

    def reopen(self) -> "CameraSource":
        return CameraSource(self._device, self.settings, self.name)

    def _set_up(self) -> bool:
        """Apply the settings. True if the camera then gives a frame."""
        capture, settings = self._capture, self.settings
        # Other backends choose the camera's format themselves. Their FOURCC is the format that they convert it to.
        self._set_mode(settings.pixel_format if self._is_v4l2 else None)
        if self._is_v4l2 and settings.pixel_format is None and self._ignored(self._read_mode()):
            self._try_compressed()
        self.read_back = self._read_mode() | self._set_exposure()
        self.fps = float(self.read_back["fps"]) or settings.fps or self.fps
        self._format = str(self.read_back["pixel_format"])
        # Undecoded, so that a short frame shows, grey stays one plane and 16 bits stay 16.
        self._raw = self._format in (*GREY_TYPES, *JPEG_FORMATS) and capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        self._tell_ignored(self.read_back)
        for key in INDUSTRIAL_ONLY:
            if getattr(settings, key) not in (None, ()):
                self.tell("setting ignored", f"{self.name} ignored {key}, which is for genicam: and pylon: cameras.")
        return capture.grab()

    def _apply_exposure(self) -> None:
        self._tell_ignored(self._set_exposure())

    def _tell_ignored(self, actual: dict[str, float | str]) -> None:
        for key, wanted in self._ignored(actual).items():
            self.tell("setting ignored", f"{self.name} ignored {key}: {wanted}; it uses {actual[key]}.")

    def _set_mode(self, pixel_format: str | None) -> None:
        """In this order, as the sizes on offer depend on the format, and the rates on both."""
        letters = (pixel_format or "").upper().ljust(4)
        code = pixel_format and len(letters) == 4 and cv2.VideoWriter.fourcc(*letters)
        for key, value in (
            (cv2.CAP_PROP_FOURCC, code),
            *self._size_properties(),
            (cv2.CAP_PROP_FPS, self.settings.fps),
        ):
            if value:
                self._capture.set(key, value)

    def _size_properties(self) -> list[tuple[int, float]]:
        """OpenCV applies a size only once it has both sides, so a missing one keeps the camera's proportions."""
        width, height = self.settings.width_px, self.settings.height_px
        if not (width or height):
            return []
        now_wide, now_high = (self._capture.get(k) or 1 for k in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT))
        scale = width / now_wide if width else (height or 0) / now_high
        return [
            (cv2.CAP_PROP_FRAME_WIDTH, width or round(now_wide * scale)),
            (cv2.CAP_PROP_FRAME_HEIGHT, height or round(now_high * scale)),
        ]

    def _try_compressed(self) -> None:
        """Most USB cameras reach their larger sizes and rates only in MJPG. Go back if it does not help."""
        before = self._read_mode()
        self._set_mode("MJPG")
        if len(self._ignored(self._read_mode())) >= len(self._ignored(before)):
            self._set_mode(str(before["pixel_format"]))

    def _read_mode(self) -> dict[str, float | str]:
        get = self._capture.get
        return {
            "width_px": int(get(cv2.CAP_PROP_FRAME_WIDTH)),
            "height_px": int(get(cv2.CAP_PROP_FRAME_HEIGHT)),
            "fps": round(max(get(cv2.CAP_PROP_FPS), 0), 3),
            "pixel_format": fourcc_text(get(cv2.CAP_PROP_FOURCC)).strip() if self._is_v4l2 else "its own format",
        }

    def _set_exposure(self) -> dict[str, float | str]:
        wanted_ms = self.settings.exposure_ms
        if wanted_ms is None:
            return {}
        set_exposure = EXPOSURE_SETTERS.get(BACKEND)
        actual_ms = set_exposure(self._capture, wanted_ms) if set_exposure else None
        return {"exposure_ms": actual_ms or "its own exposure"}

    def _ignored(self, actual: dict[str, float | str]) -> dict[str, float | str]:
        """The settings that differ from what was read back."""
        asked = self.settings.model_dump(include=set(actual), exclude_none=True)
        return {key: wanted for key, wanted in asked.items() if not _agrees(key, wanted, actual[key])}

    def _check_delivered_rate(self, frame: Frame) -> None:
        """A camera may report the rate it was given and run at another, mostly to lengthen its exposure."""
        self._rate_checked = True
        period_s = self._clock.period_s or frame.time_s / frame.index
        if period_s and not math.isclose(1 / period_s, self.fps, rel_tol=DELIVERED_RATE_TOLERANCE):
            rates = f"reports {self.fps:g} fps but delivers {1 / period_s:.1f}"
            self.tell("setting ignored", f"{self.name} {rates}. More light or a shorter exposure_ms may help.")

    def _convert(self, data: np.ndarray) -> np.ndarray | None:
        if not self._raw:
            return data
        if self._format in JPEG_FORMATS:
            try:
                return decode_image(data.tobytes())
            except SourceError:
                return None
        if data.shape[0] > 1:
            return data
        # Some versions of OpenCV give the driver's bytes as one row.
        pixel, row = GREY_TYPES[self._format], data.reshape(-1).view(np.uint8)
        height, width = int(self.read_back["height_px"]), int(self.read_back["width_px"])
        if row.size % height or row.size < height * width * pixel.itemsize:
            return None
        return row.reshape(height, -1)[:, : width * pixel.itemsize].view(pixel)

    def _loss_message(self) -> str:
        return f"{self.name} stopped giving frames. It may have been unplugged."


def _set_v4l2_exposure(capture: cv2.VideoCapture, wanted_ms: float) -> float | None:
    capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, V4L2_MANUAL_EXPOSURE)
    capture.set(cv2.CAP_PROP_EXPOSURE, max(1, round(wanted_ms / V4L2_EXPOSURE_UNIT_MS)))
    units = capture.get(cv2.CAP_PROP_EXPOSURE)
    # OpenCV gives -1 for a control that the camera lacks.
    if units > 0 and capture.get(cv2.CAP_PROP_AUTO_EXPOSURE) in (V4L2_MANUAL_EXPOSURE, -1):
        return round(units * V4L2_EXPOSURE_UNIT_MS, 1)
    return None


def _set_media_foundation_exposure(capture: cv2.VideoCapture, wanted_ms: float) -> float | None:
    """Windows takes a power of two of a second, and the same call turns the automatic exposure off.

    In OpenCV's cap_msmf.cpp, AUTO_EXPOSURE writes its value as the exposure, so 0 would ask for a whole second. And
    `get` gives the camera's default, not its setting. So the result of `set` is the only sign that the camera took it.
    """
    exponent = round(math.log2(wanted_ms / 1e3))
    return round(1e3 * 2**exponent, 3) if capture.set(cv2.CAP_PROP_EXPOSURE, exponent) else None


# Each gives the exposure that the camera then has, in ms, or None if the camera keeps its own.
EXPOSURE_SETTERS = {cv2.CAP_V4L2: _set_v4l2_exposure, cv2.CAP_MSMF: _set_media_foundation_exposure}


def usb_cameras() -> list[tuple[str, str, str | None]]:
    """Each camera's SOURCE, its name, and why it cannot be used just now. Raises SourceError if there is no list."""
    if BACKEND == cv2.CAP_V4L2:
        return _video_devices()
    if not hasattr(cv2.videoio_registry, "enumerateDevices"):
        raise SourceError("Listing USB cameras needs OpenCV 5.1 here. Try 0, 1 and so on as the SOURCE.")
    configure_opencv()
    devices = cv2.videoio_registry.enumerateDevices(BACKEND)  # each backend numbers the cameras in its own way
    return [(str(device.cam_idx), device.cam_name, None) for device in devices]


def _video_devices() -> list[tuple[str, str, str | None]]:
    """Devices for metadata are left out."""
    found = []
    for entry in sorted(DEVICES.glob("video*"), key=lambda entry: (len(entry.name), entry.name)):
        device = f"/dev/{entry.name}"
        if (obstacle := why_unusable(device)) not in (CAUSES[errno.EINVAL], CAUSES[errno.ENOTTY]):
            with suppress(OSError):  # unplugged meanwhile
                found.append((device, (entry / "name").read_text(errors="replace").strip(), obstacle))
    return found


def why_unusable(device: str) -> str | None:
    """Why a Linux video device cannot be used, which OpenCV does not say. None if no cause is found.

    It asks the driver for zero buffers, which changes nothing but fails if another program is streaming.
    """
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


def _stable_path(device: str) -> str:
    """A path that follows this camera when it comes back under another number, if udev has made one."""
    links = (link for link in sorted(STABLE_NAMES.glob("*")) if link.resolve() == Path(device).resolve())
    return device if Path(device).is_symlink() else str(next(links, device))


def _agrees(key: str, wanted: float | str, actual: float | str) -> bool:
    if isinstance(wanted, str) or isinstance(actual, str):
        return str(wanted).strip().upper() == str(actual).upper()
    return math.isclose(wanted, actual, rel_tol=TOLERANCES.get(key, 0))
