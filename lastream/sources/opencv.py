"""What the sources that OpenCV reads share: its options, timestamps and live reading."""

import ctypes
import time
from abc import abstractmethod
from collections import deque
from contextlib import suppress
from statistics import median
from typing import Any

import cv2
import numpy as np

from lastream.sources.source import Source, SourceSettings
from lastream.system.environment import set_opencv_options
from lastream.values.errors import SourceError
from lastream.values.frame import Frame

LOG_LEVEL_SILENT = 0
MAX_INCOMPLETE_FRAMES = 30  # in a row, before the source counts as lost

RECENT_INTERVALS = 15  # the frame period is the median of this many intervals between timestamps
MIN_INTERVALS = 4  # with fewer, the period is not known yet
JITTER = 0.25  # the share of the period by which a steady interval may differ from it
STEADY_SHARE = 0.8  # the period is trusted if this share of the intervals are steady
LONGEST_GAP_S = 30.0  # a longer step means that the clock was set, not that frames were lost


def configure_opencv() -> None:
    """Set OpenCV's process-wide options before opening anything. Its logs are off: the sources report faults."""
    # The environment may not turn the log back on, as it quotes stream addresses with their passwords.
    log: Any = getattr(cv2.utils, "logging", cv2)  # OpenCV 4.10 has setLogLevel at its top level
    log.setLogLevel(LOG_LEVEL_SILENT)
    set_opencv_options()
    # OpenCV reads those options only when it first opens a video. So also silence FFmpeg directly, if it is linked in.
    with suppress(AttributeError, OSError):
        ctypes.CDLL(getattr(cv2, "_native", cv2).__file__).av_log_set_callback(None)


def fourcc_text(code: float) -> str:
    """Return the four characters of a FOURCC code, or an empty text if the backend gave none."""
    return int(code).to_bytes(4, "little").decode("latin-1") if 0 < code < 2**32 else ""


class FrameClock:
    """Frame indices and times from a source's own timestamps, which may be wrong.

    OpenCV does not pass on the driver's frame numbers, so lost frames are inferred from a gap in otherwise steady
    timestamps. Zero, repeated, backward or uneven stamps count no loss.
    """

    def __init__(self) -> None:
        self.index = -1
        self.time_s = 0.0
        self._stamp_s: float | None = None
        self._intervals_s: deque[float] = deque(maxlen=RECENT_INTERVALS)

    @property
    def period_s(self) -> float | None:
        """The time between frames, or None unless the recent timestamps are steady."""
        if len(self._intervals_s) < MIN_INTERVALS:
            return None
        period = median(self._intervals_s)
        steady = sum(abs(interval - period) < JITTER * period for interval in self._intervals_s)
        return period if steady >= STEADY_SHARE * len(self._intervals_s) else None

    def tick(self, stamp_s: float) -> None:
        """Move on to the frame with this timestamp."""
        self.index += 1
        if self._stamp_s is not None:
            interval = stamp_s - self._stamp_s
            if 0 < interval <= LONGEST_GAP_S:
                self.index += self._frames_lost_in(interval)
                self.time_s += interval
            self._intervals_s.append(interval)
        self._stamp_s = stamp_s

    def _frames_lost_in(self, interval_s: float) -> int:
        period_s = self.period_s
        if not period_s or interval_s <= period_s:
            return 0
        return int(interval_s / period_s + JITTER) - 1


class LiveVideoSource(Source):
    """The base of the cameras and streams that OpenCV reads."""

    live = True
    reuses_buffer = False  # OpenCV has made a copy already
    backlog_frames = 0  # up to this many frames can queue up between opening and the first read

    def __init__(self, name: str, settings: SourceSettings, capture: cv2.VideoCapture) -> None:
        super().__init__(name, settings)
        self._capture = capture
        self._clock = FrameClock()

    def read(self) -> Frame:
        if self._clock.index < 0:
            self._skip_backlog()
        for _ in range(MAX_INCOMPLETE_FRAMES):
            if not self._capture.grab():
                raise SourceError(self._loss_message())
            arrived_ns = time.perf_counter_ns()  # before the conversion, which is part of the latency
            self._clock.tick(self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1e3)
            image = self._retrieve()
            if image is not None:
                return Frame(image, self._clock.index, self._clock.time_s, arrived_ns)
        raise SourceError(f"{self.name} sends only incomplete frames. Try a lower size or rate, or another cable.")

    def close(self) -> None:
        self._capture.release()

    def _skip_backlog(self) -> None:
        """Drop the frames that arrive without a wait, since those are old."""
        for _ in range(self.backlog_frames):
            start = time.perf_counter()
            if not self._capture.grab():
                raise SourceError(self._loss_message())
            if time.perf_counter() - start > 0.5 / self.fps:
                return

    def _retrieve(self) -> np.ndarray | None:
        try:
            was_read, data = self._capture.retrieve()
        except cv2.error:  # OpenCV's converters assert on a short buffer
            return None
        return self._convert(data) if was_read and data is not None else None

    @abstractmethod
    def _convert(self, data: np.ndarray) -> np.ndarray | None:
        """Return the image in what OpenCV retrieved, or None if the frame is incomplete."""

    @abstractmethod
    def _loss_message(self) -> str:
        """Return what the user is told when a read fails."""
