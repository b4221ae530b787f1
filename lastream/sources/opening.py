"""Opens the source that the user named, and lists the cameras that could be opened."""

import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from lastream.simulation.belt import BeltSettings
from lastream.sources.camera import CameraSource, usb_cameras
from lastream.sources.driver_thread import DriverThread
from lastream.sources.folder import FolderSource
from lastream.sources.images import pictures_in
from lastream.sources.industrial.camera import SDKS, IndustrialSource
from lastream.sources.picture_files import IMAGE_SUFFIXES
from lastream.sources.rtsp import RtspSource
from lastream.sources.simulated import open_simulated
from lastream.sources.source import Source, SourceSettings, is_address, safe_name
from lastream.sources.video import VideoSource
from lastream.values.errors import LastreamError, SourceError

DEVICE_SCHEMES: dict[str, Callable[[str, SourceSettings], Source]] = {
    "rtsp": RtspSource,
    "rtsps": RtspSource,
    **dict.fromkeys(SDKS, IndustrialSource),
}
SOURCE_KINDS = (
    "a camera's number or device, a video file, a folder of frames, rtsp://..., genicam:, pylon:, env:NAME or sim:"
)
CAMERA_NUMBER = re.compile(r"[0-9]{1,3}")
DIAGNOSIS_S = 3.0  # extra time after the open timeout, for a source to find out why it failed


def open_source(
    spec: str | int | os.PathLike[str], settings: SourceSettings | None = None, belt: BeltSettings | None = None
) -> Source:
    """Open a camera, a video, a folder of frames, a stream or the simulated belt. Iterate over it for its frames.

    Args:
        spec: As SOURCE on the command line. A number is a camera, and a `Path` is always a file, folder or device.
        settings: A job's `source` section, such as `pipeline.config.source`.
        belt: A job's `simulator` section, for `sim:`.

    Raises:
        SourceError: It cannot be opened.

    >>> with open_source("sim:frames=2,paced=false") as source:
    ...     [(frame.index, frame.image.shape, frame.white_level) for frame in source]
    [(0, (720, 1280), 255), (1, (720, 1280), 255)]
    """
    settings = settings or SourceSettings()
    if isinstance(spec, os.PathLike) and not _is_device(os.fspath(spec)):
        return _open_path(os.fspath(spec), settings)
    spec = _from_environment(str(spec))
    scheme = _scheme_of(spec)
    if scheme == "sim":
        return open_simulated(spec, settings, belt or BeltSettings())
    if scheme in DEVICE_SCHEMES:
        return _open_device(lambda: DEVICE_SCHEMES[scheme](spec, settings), safe_name(spec), settings)
    if CAMERA_NUMBER.fullmatch(spec):
        return _open_device(lambda: CameraSource(int(spec), settings), f"camera {spec}", settings)
    if _is_device(spec):
        return _open_device(lambda: CameraSource(spec, settings), f"camera {spec}", settings)
    return _open_path(spec, settings)


def names_a_live_source(spec: str) -> bool:
    """Return whether this SOURCE is a camera, a stream or the simulated belt, without opening it."""
    if CAMERA_NUMBER.fullmatch(spec) or os.path.realpath(spec).startswith(("/dev/video", "/dev/v4l")):
        return True
    return _scheme_of(spec) in (*DEVICE_SCHEMES, "sim") or is_address(spec)


class ListedCamera(NamedTuple):
    source: str  # what to give as SOURCE to open it
    model: str
    obstacle: str | None = None  # why it cannot be used just now


def list_cameras() -> tuple[list[ListedCamera], list[str]]:
    """Return the cameras that were found, and a hint for each kind of camera whose search was incomplete."""
    cameras: list[ListedCamera] = []
    hints = []
    try:
        cameras += [ListedCamera(*camera) for camera in usb_cameras()]
    except SourceError as error:
        hints.append(str(error))
    for scheme, discover in SDKS.items():
        try:
            discovery = discover()
        except LastreamError as error:
            hints.append(f"{scheme}: cameras were not searched for. {error}")
            continue
        models = {camera.serial: camera.model for camera in discovery.cameras}
        cameras += [ListedCamera(f"{scheme}:{serial}", model) for serial, model in sorted(models.items())]
        hints += discovery.problems
    return cameras, hints


def _from_environment(spec: str) -> str:
    """Replace `env:NAME` with that variable's value. Unlike the command line, it is hidden from other users."""
    match = re.fullmatch(r"env:(\w+)", spec)
    if not match:
        return spec
    variable = match[1]
    value = os.environ.get(variable, "").strip()
    if not value:
        raise SourceError(f"Cannot open {spec}: the environment variable {variable} is not set, or is empty.")
    return value


def _scheme_of(spec: str) -> str | None:
    return spec.partition(":")[0].strip().lower() if ":" in spec else None


def _is_device(spec: str) -> bool:
    try:
        return spec.startswith(("/dev/video", "/dev/v4l/")) or Path(spec).is_char_device()
    except OSError:
        return False


def _open_path(spec: str, settings: SourceSettings) -> Source:
    path = Path(spec)
    try:
        os.stat(spec)  # noqa: PTH116 - Path("") would be the current folder
    except OSError as error:
        if is_address(spec):
            raise SourceError(f"Cannot open {safe_name(spec)}: a source is {SOURCE_KINDS}") from None
        raise SourceError(f"Cannot open '{spec}': {error.strerror}. A source is {SOURCE_KINDS}") from None
    if path.is_dir():
        return FolderSource(path, pictures_in(path), settings)
    if not path.is_file():
        raise SourceError(f"Cannot open {spec}: it is a pipe or a socket, and a source is {SOURCE_KINDS}")
    pages = pictures_in(path)
    if len(pages) > 1:
        return FolderSource(path, pages, settings)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise SourceError(f"{spec} is a still image. Use `lastream inspect` for it, or give its folder as the source.")
    return VideoSource(path, settings)


def _open_device(connect: Callable[[], Source], name: str, settings: SourceSettings) -> Source:
    """Connect on another thread, so that Ctrl-C and the time limit work while a driver or the network hangs."""
    if sys.platform == "darwin" and name.startswith("camera"):  # only the main thread can ask for permission
        return connect()
    opened: Future[Source] = Future()

    def attempt() -> None:
        try:
            opened.set_result(connect())
        except Exception as error:
            opened.set_exception(error)

    DriverThread(attempt, "open source").start()
    try:
        return opened.result(settings.open_timeout_s + DIAGNOSIS_S)
    except TimeoutError:
        raise SourceError(f"Cannot open {name}: no answer within {settings.open_timeout_s:g} s.") from None
