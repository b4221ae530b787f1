"""Turns what is given to `teach` or `calibrate` into separate stills, or into a stream of frames."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from lastream.config import Config
from lastream.imaging.planes import check_image
from lastream.offline.replay.recording import is_run, open_source_or_run
from lastream.sources import Source, SourceSettings, safe_name
from lastream.sources.images import ImageFile, pictures_in
from lastream.sources.picture_files import IMAGE_SUFFIXES
from lastream.sources.source import is_address
from lastream.station.stills import Snapshot, Still, frame_of
from lastream.values.errors import InputError
from lastream.values.frame import Frame

Picture = np.ndarray | Frame | str | os.PathLike[str]
Pictures = Picture | Iterable[Picture]
SourceSpec = Pictures | int | Source

MOST_COPIED_BYTES = 2e9  # of stills from a generator, which may never end
_IN_MEMORY = "pictures given in Python"


class Footage:
    """Pictures, a folder too, are separate stills unless `stream` is set. Any other source is a stream."""

    def __init__(self, source: SourceSpec, stream: bool = False, max_frames: int | None = None) -> None:
        """Raises InputError. It opens no camera."""
        require_count("max_frames", max_frames)
        self.max_frames = max_frames
        self.spec = _spec_of(source)  # None unless it is a name or a number
        self.stills: Sequence[Still] = ()
        self._pictures: Iterable[object] = ()
        self._open_source: Source | None = None  # one that can be read only once
        if self.spec is not None:
            self.name = safe_name(self.spec)
            self.stills = () if stream else still_paths(self.spec)[:max_frames]
        elif isinstance(source, Source):
            self.name = source.name
            self._open_source = source
        else:
            self.name = _IN_MEMORY
            self._pictures = _as_iterable(source, "source")
            if not stream:
                self.stills = stills_of(self._pictures, "source", max_frames)
            elif not _is_kept(self._pictures):
                self._open_source = _PictureSource(self._pictures, SourceSettings())

    @property
    def can_repeat(self) -> bool:
        """Whether opening the stream again gives the same frames."""
        if self.spec is None:
            return self._open_source is None
        return not self.spec.isdecimal() and (os.path.isfile(self.spec) or os.path.isdir(self.spec))  # noqa: PTH112, PTH113 - they never raise

    def open(self, config: Config) -> Source:
        """The stream, which the caller closes."""
        if self.spec is not None:
            return open_source_or_run(self.spec, config)
        return self._open_source or _PictureSource(self._pictures, config.source)

    def image_at(self, number: int, config: Config) -> np.ndarray:
        """A still or a frame, counted from 0. A stream that can be read only once goes on after that frame."""
        if number < len(self.stills):
            return frame_of(self.stills[number]).image
        count = len(self.stills)
        if not self.stills:
            opened: AbstractContextManager[Source]
            opened = nullcontext(self._open_source) if self._open_source else self.open(config)
            with opened as source:
                for frame in frames_of(source):
                    if frame.index >= number:
                        return frame.image.copy()
                    count += 1
        raise InputError(f"--example names frame {number:,}, but there are only {count:,}, counted from 0.")


def frames_of(source: Source, warn: Callable[[str], None] = lambda message: None) -> Iterator[Frame]:
    """Unlike iterating over the source, this neither issues Python warnings nor copies a camera's buffer."""
    while frame := source.read():
        for event in source.take_events():
            warn(event.message)
        yield frame


def stills_of(pictures: object, argument: str, most: int | None = None) -> list[Still]:
    """Raises InputError, which names the `argument`. Folders and stacks are listed, but no file is read yet."""
    stills: list[Still] = []
    pictures = _as_iterable(pictures, argument)
    copied_bytes = 0
    for still in islice(_each_still(pictures, argument), most):
        stills.append(still)
        if isinstance(still, Snapshot) and not _is_kept(pictures):
            copied_bytes += still.frame.image.nbytes
        if copied_bytes > MOST_COPIED_BYTES:
            raise InputError(
                f"`{argument}` gives over {MOST_COPIED_BYTES / 1e9:g} GB of stills. "
                "Give fewer or, if they are a belt's frames, add --stream."
            )
    return stills


def still_paths(source: str) -> list[ImageFile]:
    """The images that a source names, or none if it is a stream. As in `run`, a bare number is a camera."""
    path = Path(source)
    if source.isdecimal() or is_run(source) or not os.path.exists(source):  # noqa: PTH110 - Path's raises for a name that is too long
        return []
    return pictures_in(path) if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES else []


def names_a_picture(source: str) -> bool:
    return Path(source).suffix.lower() in IMAGE_SUFFIXES and not is_address(source)


def require_count(argument: str, count: int | None) -> None:
    if not (count is None or (_is_whole_number(count) and count > 0)):
        raise InputError(f"`{argument}` must be None or a whole number, 1 or more, not {count!r}.")


class _PictureSource(Source):
    """Pictures as the frames of a belt."""

    def __init__(self, pictures: Iterable[object], settings: SourceSettings) -> None:
        super().__init__(_IN_MEMORY, settings)
        self.fps = settings.fps or self.fps
        self._stills = _each_still(pictures, "source")
        self._next_index = 0

    def read(self) -> Frame | None:
        if (still := next(self._stills, None)) is None:
            return None
        frame = frame_of(still)
        if frame.index < self._next_index:  # it was never numbered
            frame = replace(frame, index=self._next_index, time_s=self._next_index / self.fps)
        self._next_index = frame.index + 1
        return replace(frame, captured_ns=time.perf_counter_ns())


def _spec_of(source: object) -> str | None:
    if isinstance(source, os.PathLike):
        return _path_text(source)
    return str(source) if isinstance(source, str) or _is_whole_number(source) else None


def _path_text(path: str | os.PathLike[str]) -> str:
    """Written so that it cannot be taken for a camera's number."""
    text = os.fspath(path)
    return f"./{text}" if text.isdecimal() else text


def _is_whole_number(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _is_kept(pictures: Iterable[object]) -> bool:
    """Whether the caller holds all its images at once. A generator may instead fill one buffer again and again."""
    return isinstance(pictures, Sequence | np.ndarray)


def _as_iterable(pictures: object, argument: str) -> Iterable[object]:
    if isinstance(pictures, np.ndarray):
        is_stack = pictures.ndim == 4 or (pictures.ndim == 3 and pictures.shape[2] > 4)
        return pictures if is_stack or pictures.dtype == object else [pictures]
    if isinstance(pictures, Frame | str | os.PathLike):
        return [pictures]
    if isinstance(pictures, Iterable) and not isinstance(pictures, Mapping | bytes):
        return pictures
    hint = " cv2.imread gives None for a file that it cannot read." if pictures is None else ""
    raise InputError(f"`{argument}` must be NumPy images, Frames or paths, not {type(pictures).__name__}.{hint}")


def _each_still(pictures: Iterable[object], argument: str) -> Iterator[Still]:
    """An image is named as the caller would index it, such as source[3]."""
    number = -1
    for number, picture in enumerate(pictures):
        name = f"{argument}[{number}]"
        if isinstance(picture, str | os.PathLike):
            yield from _files_of(_path_text(picture))
            continue
        frame = picture if isinstance(picture, Frame) else Frame(picture)  # type: ignore[arg-type]
        try:
            check_image(frame.image)
        except InputError as error:
            raise InputError(f"Cannot use {name}: {error}.") from None
        yield Snapshot(name, frame if _is_kept(pictures) else replace(frame, image=frame.image.copy()))
    if number < 0:
        raise InputError(f"`{argument}` holds no picture.")


def _files_of(path: str) -> list[ImageFile]:
    if pictures := still_paths(path):
        return pictures
    if names_a_picture(path):
        raise InputError(f"There is no picture {path}.")
    raise InputError(f"{safe_name(path)} is no picture or folder. Give either pictures, or one camera or video.")
