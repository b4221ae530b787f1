"""What cameras and streams that OpenCV reads have in common."""

import time
from abc import abstractmethod

import cv2
import numpy as np

from lastream.errors import SourceError
from lastream.frame import Frame
from lastream.sources.clock import FrameClock
from lastream.sources.source import Source, SourceSettings

MOST_INCOMPLETE_FRAMES = 30  # in a row, before the source counts as lost


class LiveVideoSource(Source):
    live = True
    reuses_buffer = False  # OpenCV has made a copy already
    backlog_frames = 0  # the most that can queue up between opening and the first read

    def __init__(self, name: str, settings: SourceSettings, capture: cv2.VideoCapture) -> None:
        super().__init__(name, settings)
        self._capture = capture
        self._clock = FrameClock()

    def read(self) -> Frame:
        if self._clock.index < 0:
            self._skip_backlog()
        for _ in range(MOST_INCOMPLETE_FRAMES):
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
        """A frame that is there without a wait is an old one."""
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
        """The image in what OpenCV retrieved, or None if it is incomplete."""

    @abstractmethod
    def _loss_message(self) -> str: ...
