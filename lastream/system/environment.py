"""OpenCV's options that only the environment can set."""

import os


def set_opencv_options() -> None:
    """On Windows OpenCV copies the environment as it loads, so there this must come before `import cv2`."""
    os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"  # the log quotes stream addresses, passwords included
    os.environ["OPENCV_LOG_LEVEL"] = "SILENT"  # on Windows the video plug-in has a log that no call reaches
    # Leave out a frame whose data is cut short, which the decoder would paint over. TCP loses no packets.
    os.environ.setdefault("OPENCV_FFMPEG_CAPTURE_OPTIONS", "fflags;+discardcorrupt|rtsp_flags;prefer_tcp")
    # Otherwise a stream that is slow to open holds a lock that the recorder needs for its next file.
    os.environ.setdefault("OPENCV_FFMPEG_IS_THREAD_SAFE", "1")
    # With them, Media Foundation takes seconds to open a camera and for each change of size (OpenCV issue 26495).
    os.environ.setdefault("OPENCV_VIDEOIO_MSMF_ENABLE_HW_TRANSFORMS", "0")
