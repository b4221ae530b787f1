"""Every camera that can be opened, and what stands in the way of finding more."""

import sys
from collections.abc import Iterator
from typing import NamedTuple

import cv2

from lastream.errors import LastreamError
from lastream.sources import v4l2
from lastream.sources.industrial.camera import SDKS
from lastream.sources.opencv import configure_opencv


class Listed(NamedTuple):
    source: str  # what to type
    model: str
    obstacle: str | None = None


def list_cameras() -> tuple[list[Listed], list[str]]:
    """The cameras, and a sentence on each kind that could not be searched for in full."""
    cameras: list[Listed] = []
    hints = []
    if sys.platform == "linux":
        cameras += [Listed(*device) for device in v4l2.cameras()]
    elif hasattr(cv2.videoio_registry, "enumerateDevices"):
        cameras += _opencv_cameras()
    else:
        hints.append("Listing USB cameras needs OpenCV 5.1 here. Try 0, 1 and so on as the SOURCE.")
    for scheme, discover in SDKS.items():
        try:
            discovery = discover()
        except LastreamError as error:
            hints.append(f"{scheme}: cameras were not searched for. {error}")
            continue
        models = {camera.serial: camera.model for camera in discovery.cameras}
        cameras += [Listed(f"{scheme}:{serial}", model) for serial, model in sorted(models.items())]
        hints += discovery.problems
    return cameras, hints


def _opencv_cameras() -> Iterator[Listed]:
    """Each backend numbers the cameras in its own way, and a bare number opens through the first."""
    configure_opencv()
    devices = cv2.videoio_registry.enumerateDevices()
    return (Listed(str(d.cam_idx), d.cam_name) for d in devices if d.backend == devices[0].backend)
