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
SYSFS_DEVICES = Path("/sys/class/video4linux")
BY_ID_LINKS = Path("/dev/v4l/by-id")
VIDIOC_REQBUFS = 0xC0145608  # the ioctl that requests capture buffers
NO_CAPTURE_BUFFERS = struct.pack("5I", 0, 1, 1, 0, 0)  # count 0, V4L2_BUF_TYPE_VIDEO_CAPTURE, V4L2_MEMORY_MMAP
UNPLUGGED = "there is no such device. Check that it is plugged in"
FORBIDDEN = "permission denied. Add your user to the group 'video' and log in again"
CAUSES_BY_ERRNO = {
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
# The relative difference that is allowed between a setting and what is read back, so that 29.97 fps passes for 30.
TOLERANCES = {"fps": 0.02, "exposure_ms": 0.05}
RATE_CHECK_FRAMES = 30  # the delivered rate is checked once, after this many frames
DELIVERED_RATE_TOLERANCE = 0.15  # relative to the rate that the camera reports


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
        self._is_rate_checked = settings.fps is None
        if not (capture.isOpened() and self._set_up()):
            self.close()
            cause = why_unusable(str(self._device))
            unknown = "it is missing or busy, this program may not use it, or it gives no images in this format"
            raise SourceError(f"Cannot open {self.name}: {cause or unknown}.")

    def read(self) -> Frame:
        frame = super().read()
        if not self._is_rate_checked and frame.index >= RATE_CHECK_FRAMES:
            self._check_delivered_rate(frame)
        return frame

    def reopen(self) -> "CameraSource":
        return CameraSource(self._device, self.settings, self.name)

    def _set_up(self) -> bool:
        """Apply the settings, and return whether the camera then gives a frame."""
        settings = self.settings
        # Other backends choose the camera's format themselves. Their FOURCC is the format that they convert it to.
        self._set_mode(settings.pixel_format if self._is_v4l2 else None)
        if self._is_v4l2 and settings.pixel_format is None and self._ignored_settings(self._read_mode()):
            self._try_mjpg()
        self.read_back = self._read_mode() | self._set_exposure()
        self.fps = float(self.read_back["fps"]) or settings.fps or self.fps
        self._pixel_format = str(self.read_back["pixel_format"])
        self._is_undecoded = False
        if self._pixel_format in (*GREY_TYPES, *JPEG_FORMATS):
            # OpenCV's own decoding would hide an incomplete frame, and turn 8 or 16 bits of grey into 8-bit BGR.
            self._is_undecoded = self._capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        self._report_ignored(self.read_back)
        for key in INDUSTRIAL_ONLY:
            if getattr(settings, key) not in (None, ()):
                self.tell("setting ignored", f"{self.name} ignored {key}, which is for genicam: and pylon: cameras.")
        return self._capture.grab()

    def _apply_exposure(self) -> None:
        self._report_ignored(self._set_exposure())

    def _report_ignored(self, actual: dict[str, float | str]) -> None:
        for key, wanted in self._ignored_settings(actual).items():
            self.tell("setting ignored", f"{self.name} ignored {key}: {wanted}; it uses {actual[key]}.")

    def _set_mode(self, pixel_format: str | None) -> None:
        """Set the format, the size and the rate. The sizes on offer depend on the format, and the rates on both."""
        if pixel_format and len(pixel_format) <= 4:  # a longer name is an industrial camera's, and is no FOURCC
            self._capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*pixel_format.upper().ljust(4)))
        self._set_size()
        if self.settings.fps:
            self._capture.set(cv2.CAP_PROP_FPS, self.settings.fps)

    def _set_size(self) -> None:
        """Set both sides, as OpenCV needs. A side that is not given follows from the camera's aspect ratio."""
        width_px, height_px = self.settings.width_px, self.settings.height_px
        if not (width_px or height_px):
            return
        current_width_px = self._capture.get(cv2.CAP_PROP_FRAME_WIDTH) or 1
        current_height_px = self._capture.get(cv2.CAP_PROP_FRAME_HEIGHT) or 1
        scale = width_px / current_width_px if width_px else (height_px or 0) / current_height_px
        for key, side_px in (
            (cv2.CAP_PROP_FRAME_WIDTH, width_px or round(current_width_px * scale)),
            (cv2.CAP_PROP_FRAME_HEIGHT, height_px or round(current_height_px * scale)),
        ):
            if side_px:
                self._capture.set(key, side_px)

    def _try_mjpg(self) -> None:
        """Switch to MJPG, which most USB cameras need for larger sizes and rates. Switch back if it does not help."""
        before = self._read_mode()
        self._set_mode("MJPG")
        if len(self._ignored_settings(self._read_mode())) >= len(self._ignored_settings(before)):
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
        """Set the exposure, if the job gives one, and return its entry for `read_back`."""
        wanted_ms = self.settings.exposure_ms
        if wanted_ms is None:
            return {}
        set_exposure = EXPOSURE_SETTERS.get(BACKEND)
        actual_ms = set_exposure(self._capture, wanted_ms) if set_exposure else None
        return {"exposure_ms": actual_ms or "its own exposure"}

    def _ignored_settings(self, actual: dict[str, float | str]) -> dict[str, float | str]:
        """Return the settings that differ from what was read back."""
        asked = self.settings.model_dump(include=set(actual), exclude_none=True)
        return {key: wanted for key, wanted in asked.items() if not _agrees(key, wanted, actual[key])}

    def _check_delivered_rate(self, frame: Frame) -> None:
        """Warn if frames come at another rate than the camera reports, as they do when it lengthens its exposure."""
        self._is_rate_checked = True
        period_s = self._clock.period_s or frame.time_s / frame.index
        if period_s and not math.isclose(1 / period_s, self.fps, rel_tol=DELIVERED_RATE_TOLERANCE):
            rates = f"reports {self.fps:g} fps but delivers {1 / period_s:.1f}"
            self.tell("setting ignored", f"{self.name} {rates}. More light or a shorter exposure_ms may help.")

    def _convert(self, data: np.ndarray) -> np.ndarray | None:
        if not self._is_undecoded:
            return data
        if self._pixel_format in JPEG_FORMATS:
            try:
                return decode_image(data.tobytes())
            except SourceError:
                return None
        if data.shape[0] > 1:
            return data
        # Some versions of OpenCV give the driver's bytes as one row.
        dtype = GREY_TYPES[self._pixel_format]
        buffer = data.reshape(-1).view(np.uint8)
        height, width = int(self.read_back["height_px"]), int(self.read_back["width_px"])
        row_bytes = width * dtype.itemsize
        if buffer.size % height or buffer.size < height * row_bytes:
            return None
        padded_rows = buffer.reshape(height, -1)
        return padded_rows[:, :row_bytes].view(dtype)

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
    """Set the exposure to the nearest power of two of a second, which also turns the automatic exposure off.

    In OpenCV's cap_msmf.cpp, AUTO_EXPOSURE writes its value as the exposure, so 0 would ask for a whole second. And
    `get` gives the camera's default, not its setting. So the result of `set` is the only sign that the camera took it.
    """
    exponent = round(math.log2(wanted_ms / 1e3))
    was_accepted = capture.set(cv2.CAP_PROP_EXPOSURE, exponent)
    return round(1e3 * 2**exponent, 3) if was_accepted else None


# Each gives the exposure that the camera then has, in ms, or None if the camera keeps its own.
EXPOSURE_SETTERS = {cv2.CAP_V4L2: _set_v4l2_exposure, cv2.CAP_MSMF: _set_media_foundation_exposure}


def usb_cameras() -> list[tuple[str, str, str | None]]:
    """List each USB camera: its SOURCE, its name, and why it cannot be used just now, or None if it can.

    Raises SourceError if OpenCV cannot list cameras on this system.
    """
    if BACKEND == cv2.CAP_V4L2:
        return _v4l2_cameras()
    if not hasattr(cv2.videoio_registry, "enumerateDevices"):
        raise SourceError("Listing USB cameras needs OpenCV 5.1 here. Try 0, 1 and so on as the SOURCE.")
    configure_opencv()
    devices = cv2.videoio_registry.enumerateDevices(BACKEND)  # each backend numbers the cameras in its own way
    return [(str(device.cam_idx), device.cam_name, None) for device in devices]


def _v4l2_cameras() -> list[tuple[str, str, str | None]]:
    """List Linux's video devices, without those that give no images, such as a camera's device for metadata."""
    gives_no_images = (CAUSES_BY_ERRNO[errno.EINVAL], CAUSES_BY_ERRNO[errno.ENOTTY])
    cameras = []
    for entry in sorted(SYSFS_DEVICES.glob("video*"), key=lambda entry: (len(entry.name), entry.name)):
        device = f"/dev/{entry.name}"
        obstacle = why_unusable(device)
        if obstacle not in gives_no_images:
            with suppress(OSError):  # unplugged meanwhile
                cameras.append((device, (entry / "name").read_text(errors="replace").strip(), obstacle))
    return cameras


def why_unusable(device: str) -> str | None:
    """Return why a Linux video device cannot be used, which OpenCV does not say, or None if no cause is found.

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
        return CAUSES_BY_ERRNO.get(error.errno or 0, error.strerror)
    return None


def _stable_path(device: str) -> str:
    """Return udev's link to this camera, which follows it if it comes back under another number, or else `device`."""
    if Path(device).is_symlink():
        return device
    for link in sorted(BY_ID_LINKS.glob("*")):
        if link.resolve() == Path(device).resolve():
            return str(link)
    return device


def _agrees(key: str, wanted: float | str, actual: float | str) -> bool:
    if isinstance(wanted, str) or isinstance(actual, str):
        return str(wanted).strip().upper() == str(actual).upper()
    return math.isclose(wanted, actual, rel_tol=TOLERANCES.get(key, 0))
