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

MAX_COPIED_BYTES = 2e9  # of stills from a generator, which may never end
_IN_MEMORY = "pictures given in Python"


class Footage:
    """The pictures to learn from: either separate `stills`, or a stream to `open`.

    Images, picture files and folders are stills unless `stream` is set. Any other source is a stream.
    """

    def __init__(self, source: SourceSpec, stream: bool = False, max_frames: int | None = None) -> None:
        """Check the source, but open no camera yet. Raises InputError."""
        require_count("max_frames", max_frames)
        self.max_frames = max_frames
        self.spec = _spec_of(source)  # the path, address or camera number; None for objects in memory
        self.stills: Sequence[Still] = ()
        self._pictures: Iterable[object] = ()
        self._single_use_source: Source | None = None  # an open source, or a generator's frames
        if self.spec is not None:
            self.name = safe_name(self.spec)
            self.stills = () if stream else still_paths(self.spec)[:max_frames]
        elif isinstance(source, Source):
            self.name = source.name
            self._single_use_source = source
        else:
            self.name = _IN_MEMORY
            self._pictures = _as_iterable(source, "source")
            if not stream:
                self.stills = stills_of(self._pictures, "source", max_frames)
            elif not _is_held_by_caller(self._pictures):
                self._single_use_source = _PictureSource(self._pictures, SourceSettings())

    @property
    def can_repeat(self) -> bool:
        """Whether opening the stream again gives the same frames."""
        if self.spec is None:
            return self._single_use_source is None
        is_on_disk = os.path.isfile(self.spec) or os.path.isdir(self.spec)  # noqa: PTH112, PTH113 - these never raise
        return is_on_disk and not self.spec.isdecimal()

    def open(self, config: Config) -> Source:
        """Open the stream, which the caller must close."""
        if self.spec is not None:
            return open_source_or_run(self.spec, config)
        return self._single_use_source or _PictureSource(self._pictures, config.source)

    def image_at(self, number: int, config: Config) -> np.ndarray:
        """Return the still or frame with this number, from 0. A single-use stream then goes on after that frame."""
        if number < len(self.stills):
            return frame_of(self.stills[number]).image
        count = len(self.stills)
        if not self.stills:
            opened: AbstractContextManager[Source]
            opened = nullcontext(self._single_use_source) if self._single_use_source else self.open(config)
            with opened as source:
                for frame in frames_of(source):
                    if frame.index >= number:
                        return frame.image.copy()
                    count += 1
        raise InputError(f"--example names frame {number:,}, but there are only {count:,}, counted from 0.")


def frames_of(source: Source, warn: Callable[[str], None] = lambda message: None) -> Iterator[Frame]:
    """Yield the frames. Unlike iterating over the source, this issues no Python warnings and copies no buffer."""
    while frame := source.read():
        for event in source.take_events():
            warn(event.message)
        yield frame


def stills_of(pictures: object, argument: str, max_stills: int | None = None) -> list[Still]:
    """List the pictures, folders and stacks as stills, without reading a file. An InputError names the `argument`."""
    stills: list[Still] = []
    pictures = _as_iterable(pictures, argument)
    copied_bytes = 0
    for still in islice(_iter_stills(pictures, argument), max_stills):
        stills.append(still)
        if isinstance(still, Snapshot) and not _is_held_by_caller(pictures):
            copied_bytes += still.frame.image.nbytes
        if copied_bytes > MAX_COPIED_BYTES:
            raise InputError(
                f"`{argument}` gives over {MAX_COPIED_BYTES / 1e9:g} GB of stills. "
                "Give fewer or, if they are a belt's frames, add --stream."
            )
    return stills


def still_paths(source: str) -> list[ImageFile]:
    """Return the picture files that a source names, or none if it is a stream. A bare number is a camera."""
    path = Path(source)
    exists = os.path.exists(source)  # noqa: PTH110 - Path.exists raises for a name that is too long
    if source.isdecimal() or is_run(source) or not exists:
        return []
    return pictures_in(path) if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES else []


def names_a_picture(source: str) -> bool:
    return Path(source).suffix.lower() in IMAGE_SUFFIXES and not is_address(source)


def require_count(argument: str, count: int | None) -> None:
    if not (count is None or (_is_whole_number(count) and count > 0)):
        raise InputError(f"`{argument}` must be None or a whole number, 1 or more, not {count!r}.")


class _PictureSource(Source):
    """A source that gives pictures as the consecutive frames of a belt."""

    def __init__(self, pictures: Iterable[object], settings: SourceSettings) -> None:
        super().__init__(_IN_MEMORY, settings)
        self.fps = settings.fps or self.fps
        self._stills = _iter_stills(pictures, "source")
        self._next_index = 0

    def read(self) -> Frame | None:
        still = next(self._stills, None)
        if still is None:
            return None
        frame = frame_of(still)
        if frame.index < self._next_index:  # a plain image, which came with no number
            frame = replace(frame, index=self._next_index, time_s=self._next_index / self.fps)
        self._next_index = frame.index + 1
        return replace(frame, captured_ns=time.perf_counter_ns())


def _spec_of(source: object) -> str | None:
    """Return the text by which a source is opened, or None if it is an object in memory."""
    if isinstance(source, os.PathLike):
        return _path_text(source)
    return str(source) if isinstance(source, str) or _is_whole_number(source) else None


def _path_text(path: str | os.PathLike[str]) -> str:
    """Return the path as text that cannot be taken for a camera's number."""
    text = os.fspath(path)
    return f"./{text}" if text.isdecimal() else text


def _is_whole_number(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _is_held_by_caller(pictures: Iterable[object]) -> bool:
    """Return whether the caller holds all the images at once. A generator may refill one buffer instead."""
    return isinstance(pictures, Sequence | np.ndarray)


def _as_iterable(pictures: object, argument: str) -> Iterable[object]:
    """Return one picture or many as an iterable. Raises InputError for anything else."""
    if isinstance(pictures, np.ndarray):
        is_stack = pictures.ndim == 4 or (pictures.ndim == 3 and pictures.shape[2] > 4)
        return pictures if is_stack or pictures.dtype == object else [pictures]
    if isinstance(pictures, Frame | str | os.PathLike):
        return [pictures]
    if isinstance(pictures, Iterable) and not isinstance(pictures, Mapping | bytes):
        return pictures
    hint = " cv2.imread gives None for a file that it cannot read." if pictures is None else ""
    raise InputError(f"`{argument}` must be NumPy images, Frames or paths, not {type(pictures).__name__}.{hint}")


def _iter_stills(pictures: Iterable[object], argument: str) -> Iterator[Still]:
    """Yield a still for each picture. An image is named as the caller would index it, such as source[3]."""
    number = -1
    for number, picture in enumerate(pictures):
        name = f"{argument}[{number}]"
        if isinstance(picture, str | os.PathLike):
            yield from _picture_files(_path_text(picture))
            continue
        frame = picture if isinstance(picture, Frame) else Frame(picture)  # type: ignore[arg-type]
        try:
            check_image(frame.image)
        except InputError as error:
            raise InputError(f"Cannot use {name}: {error}.") from None
        if not _is_held_by_caller(pictures):
            frame = replace(frame, image=frame.image.copy())
        yield Snapshot(name, frame)
    if number < 0:
        raise InputError(f"`{argument}` holds no picture.")


def _picture_files(path: str) -> list[ImageFile]:
    if pictures := still_paths(path):
        return pictures
    if names_a_picture(path):
        raise InputError(f"There is no picture {path}.")
    raise InputError(f"{safe_name(path)} is no picture or folder. Give either pictures, or one camera or video.")
