"""The pictures that a station is set up on: a camera's, or those of a recording that can be scrubbed."""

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

MOST_STOPS, MOST_KEPT_BYTES = 300, 5e8  # of a recording, for scrubbing
POLL_S = 0.1


class Feed(ABC):
    is_live = waits_for_input = False
    stills: Sequence[Still] = ()  # of a folder, which may also be taken for a belt's frames
    frame_count: int | None = None

    def __init__(self, spec: str) -> None:
        self.name = safe_name(spec)

    @property
    def stops(self) -> int:
        """How many places there are to scrub to."""
        return 0

    @property
    def fault(self) -> str | None:
        return None

    @abstractmethod
    def frame(self, stop: int) -> Frame:
        """Raises SourceError."""

    @abstractmethod
    def frames(self, cancelled: threading.Event) -> Iterator[Frame]:
        """All of a recording, or a camera's from now on. Raises SourceError."""

    def change_exposure(self, settings: SourceSettings) -> None:  # noqa: B027 - only a camera has one
        """Raises SourceError."""

    @abstractmethod
    def close(self) -> None: ...


def open_feed(spec: str, config: Config) -> Feed:
    """Raises SourceError."""
    if paths := still_paths(spec):
        return _Folder(spec, paths)
    source = open_source_or_run(spec, config)
    return _Camera(spec, source) if source.live else _Recording(spec, source, config)


class _Folder(Feed):
    def __init__(self, spec: str, paths: Sequence[Still]) -> None:
        super().__init__(spec)
        self.stills, self.frame_count = paths, len(paths)

    @property
    def stops(self) -> int:
        return len(self.stills)

    def frame(self, stop: int) -> Frame:
        index = min(stop, len(self.stills) - 1)
        return Frame(frame_of(self.stills[index]).image, index)

    def frames(self, cancelled: threading.Event) -> Iterator[Frame]:
        return (self.frame(index) for index in range(len(self.stills)) if not cancelled.is_set())

    def close(self) -> None:
        """Nothing is held."""


class _Recording(Feed):
    """Seeking in a video is slow and inexact, so it is read once and frames from all through it are kept."""

    def __init__(self, spec: str, source: Source, config: Config) -> None:
        super().__init__(spec)
        self._spec, self._config, self.frame_count = spec, config, source.frame_count
        self._kept, self._closed = [next(source)], threading.Event()
        self._thread = threading.Thread(target=self._keep, args=[source], name="scrubbing", daemon=True)
        self._thread.start()

    @property
    def stops(self) -> int:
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

    def _keep(self, source: Source) -> None:
        most = max(min(MOST_STOPS, int(MOST_KEPT_BYTES // self._kept[0].image.nbytes)), 2)
        stride = (source.frame_count or 0) // most + 1
        with source, suppress(LastreamError):
            for number, frame in enumerate(islice(iter(source.read, None), most * stride - 1), 1):
                if self._closed.is_set():
                    return
                self._kept += [frame] * (number % stride == 0)


class _Camera(Feed):
    """It is opened once, and reopened after a fault as in a run."""

    is_live = True

    def __init__(self, spec: str, source: Source) -> None:
        super().__init__(spec)
        self.waits_for_input, self._capture = source.triggered, Capture(source)
        self._latest: Frame | None = None
        self._arrived = threading.Condition()
        self._capture.start()
        threading.Thread(target=self._follow, name="preview", daemon=True).start()

    @property
    def fault(self) -> str | None:
        if fault := self._capture.fault:
            return f"{fault} Check its cable and power. It is opened again by itself, and your work is kept."
        if self._capture.finished:
            return f"{self._capture.error or f'{self.name} has ended.'} Save your work, and start the set-up again."
        return None

    def frame(self, stop: int) -> Frame:
        if self.fault or self._latest is None:
            raise SourceError(
                self.fault or f"Waiting for the first {'trigger' if self.waits_for_input else 'picture'}."
            )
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
                yield (last := frame)

    def change_exposure(self, settings: SourceSettings) -> None:
        self._capture.change_exposure(settings)

    def close(self) -> None:
        self._capture.stop()

    def _follow(self) -> None:
        while not self._capture.finished:
            if isinstance(frame := self._capture.get(POLL_S), Frame):
                with self._arrived:
                    self._latest = frame
                    self._arrived.notify_all()
