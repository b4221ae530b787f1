"""OpenCV's options that only the environment can set."""

import os


def set_opencv_options() -> None:
    """Set the variables. On Windows, call this before `import cv2`, as OpenCV copies the environment as it loads."""
    os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"  # the log quotes stream addresses, passwords included
    os.environ["OPENCV_LOG_LEVEL"] = "SILENT"  # on Windows the video plug-in has a log that no call reaches
    # Leave out a frame whose data is cut short, which the decoder would paint over. TCP loses no packets.
    os.environ.setdefault("OPENCV_FFMPEG_CAPTURE_OPTIONS", "fflags;+discardcorrupt|rtsp_flags;prefer_tcp")
    # Otherwise a stream that is slow to open holds a lock that the recorder needs for its next file.
    os.environ.setdefault("OPENCV_FFMPEG_IS_THREAD_SAFE", "1")
    # With hardware transforms, Media Foundation takes seconds to open or resize a camera (OpenCV issue 26495).
    os.environ.setdefault("OPENCV_VIDEOIO_MSMF_ENABLE_HW_TRANSFORMS", "0")
