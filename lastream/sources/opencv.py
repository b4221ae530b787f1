"""Process-wide options of OpenCV's video and image readers."""

import os
from typing import Any

import cv2

LOG_LEVEL_SILENT = 0


def configure_opencv() -> None:
    """Call before opening anything. The sources name each fault themselves."""
    # Not left to the environment: both logs quote stream addresses, passwords included.
    log: Any = getattr(cv2.utils, "logging", cv2)  # OpenCV 4.10 has setLogLevel at its top level
    log.setLogLevel(LOG_LEVEL_SILENT)
    os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"
    # Leave out a frame whose data is cut short, which the decoder would paint over. TCP loses no packets.
    os.environ.setdefault("OPENCV_FFMPEG_CAPTURE_OPTIONS", "fflags;+discardcorrupt|rtsp_flags;prefer_tcp")
    # Otherwise a stream that is slow to open holds a lock that the recorder needs for its next file.
    os.environ.setdefault("OPENCV_FFMPEG_IS_THREAD_SAFE", "1")


def fourcc_text(code: float) -> str:
    """The four characters of a format code, or nothing where the backend has none."""
    return int(code).to_bytes(4, "little").decode("latin-1") if 0 < code < 2**32 else ""
