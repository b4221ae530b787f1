"""The pictures that a station is set up on: a camera's, or those of a recording or folder.

The page has a slider for moving through a recording or folder. A *stop* is one position of that slider.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from lastream.config import Config
from lastream.offline.replay.recording import open_source_or_run
from lastream.sources import Source, SourceSettings, safe_name
from lastream.station.capture import Capture
from lastream.station.stills import Still, frame_of
from lastream.teaching.footage import still_paths
from lastream.values.errors import LastreamError, SourceError
from lastream.values.frame import Frame

MAX_STOPS, MAX_KEPT_BYTES = 300, 5e8  # of the frames that are kept of a recording, for the slider
POLL_S = 0.1


class Feed(ABC):
    """A source that can be read again and again, as the steps of the set-up need."""

    is_live = False
    waits_for_input = False  # the camera takes a picture only when its trigger input fires
    stills: Sequence[Still] = ()  # a folder's pictures, which may also be taken for a belt's frames
    frame_count: int | None = None

    def __init__(self, spec: str) -> None:
        self.name = safe_name(spec)

    @property
    def stop_count(self) -> int:
        """How many stops the slider has."""
        return 0

    @property
    def fault(self) -> str | None:
        """Why there is no picture and what to do about it, or None if all is well."""
        return None

    @abstractmethod
    def frame(self, stop: int) -> Frame:
        """Return the frame at this stop of the slider, or a camera's latest. Raises SourceError."""

    @abstractmethod
    def frames(self, cancelled: threading.Event) -> Iterator[Frame]:
        """Yield all the frames of a recording, or a camera's from this moment, until cancelled. Raises SourceError."""

    def change_exposure(self, settings: SourceSettings) -> None:  # noqa: B027 - only a camera has one
        """Set the camera's exposure and gain. Raises SourceError."""

    @abstractmethod
    def close(self) -> None: ...


def open_feed(spec: str, config: Config) -> Feed:
    """Open the folder, recording or camera that `spec` names. Raises SourceError."""
    if paths := still_paths(spec):
        return _FolderFeed(spec, paths)
    source = open_source_or_run(spec, config)
    return _CameraFeed(spec, source) if source.live else _RecordingFeed(spec, source, config)


class _FolderFeed(Feed):
    def __init__(self, spec: str, paths: Sequence[Still]) -> None:
        super().__init__(spec)
        self.stills = paths
        self.frame_count = len(paths)

    @property
    def stop_count(self) -> int:
        return len(self.stills)

    def frame(self, stop: int) -> Frame:
        index = min(stop, len(self.stills) - 1)
        return Frame(frame_of(self.stills[index]).image, index)

    def frames(self, cancelled: threading.Event) -> Iterator[Frame]:
        return (self.frame(index) for index in range(len(self.stills)) if not cancelled.is_set())

    def close(self) -> None:
        """A folder holds nothing open."""


class _RecordingFeed(Feed):
    """Seeking in a video is slow and inexact, so it is read once and frames from all through it are kept."""

    def __init__(self, spec: str, source: Source, config: Config) -> None:
        super().__init__(spec)
        self._spec = spec
        self._config = config
        self.frame_count = source.frame_count
        self._kept = [next(source)]
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_frames, args=[source], name="scrubbing", daemon=True)
        self._thread.start()

    @property
    def stop_count(self) -> int:
        return len(self._kept)

    def frame(self, stop: int) -> Frame:
        return self._kept[min(stop, len(self._kept) - 1)]

    def frames(self, cancelled: threading.Event) -> Iterator[Frame]:
        with open_source_or_run(self._spec, self._config) as source:
            while not cancelled.is_set() and (frame := source.read()):
                yield frame

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _keep_frames(self, source: Source) -> None:
        """Read the rest of the recording, and keep evenly spaced frames of it."""
        max_kept = max(min(MAX_STOPS, int(MAX_KEPT_BYTES // self._kept[0].image.nbytes)), 2)
        stride = (source.frame_count or 0) // max_kept + 1
        with source, suppress(LastreamError):
            for number, frame in enumerate(islice(iter(source.read, None), max_kept * stride - 1), 1):
                if self._closed.is_set():
                    return
                if number % stride == 0:
                    self._kept.append(frame)


class _CameraFeed(Feed):
    """A camera that stays open through the set-up, and is reopened after a fault as in a run."""

    is_live = True

    def __init__(self, spec: str, source: Source) -> None:
        super().__init__(spec)
        self.waits_for_input = source.triggered
        self._capture = Capture(source)
        self._latest: Frame | None = None
        self._arrived = threading.Condition()
        self._capture.start()
        threading.Thread(target=self._keep_latest, name="preview", daemon=True).start()

    @property
    def fault(self) -> str | None:
        if fault := self._capture.fault:
            return f"{fault} Check its cable and power. It is opened again by itself, and your work is kept."
        if self._capture.finished:
            cause = self._capture.error or f"{self.name} has ended."
            return f"{cause} Save your work, and start the set-up again."
        return None

    def frame(self, stop: int) -> Frame:
        if fault := self.fault:
            raise SourceError(fault)
        if self._latest is None:
            raise SourceError(f"Waiting for the first {'trigger' if self.waits_for_input else 'picture'}.")
        return self._latest

    def frames(self, cancelled: threading.Event) -> Iterator[Frame]:
        last = self._latest
        while not cancelled.is_set():
            if self.fault:
                raise SourceError(self.fault)
            with self._arrived:
                if self._latest is last:
                    self._arrived.wait(POLL_S)
                frame = self._latest
            if frame and frame is not last:
                last = frame
                yield frame

    def change_exposure(self, settings: SourceSettings) -> None:
        self._capture.change_exposure(settings)

    def close(self) -> None:
        self._capture.stop()

    def _keep_latest(self) -> None:
        while not self._capture.finished:
            frame = self._capture.get(POLL_S)
            if isinstance(frame, Frame):
                with self._arrived:
                    self._latest = frame
                    self._arrived.notify_all()
