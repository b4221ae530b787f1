"""What `--record` saves: the exact frames, which can be read back, and a video of the overlay.

A full queue loses frames and counts them.
"""

import io
import math
import os
from bisect import bisect_right
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import cv2
import numpy as np
from numpy.lib import format as npy

from lastream.config.sections import RecordSettings
from lastream.errors import OutputError
from lastream.files import require_free_space
from lastream.frame import Frame
from lastream.outputs.display import Display
from lastream.outputs.output import FrameReport, LateLossError, Message, Output
from lastream.outputs.quota_ledger import NO_QUOTA, Kind, Storage
from lastream.outputs.table import Segments
from lastream.scheduling import stand_aside
from lastream.sources.opencv import configure_opencv

RAW_FOLDER = "raw"
RAW_SUFFIX = ".frames"
STAMP = np.dtype([("index", "<i8"), ("time_s", "<f8"), ("dropped_before", "<i8")])

OVERLAY_FOLDER = "overlay"
JPEG_QUALITY = 80
BUFFERED_BYTES = 2_000_000  # more than FFmpeg holds back before it writes
HEADER_BYTES, FRAME_BYTES = 6000, 26  # what an AVI adds to its JPEGs
QUEUE_SHARE = 0.25  # of record.queue_mb


class RawFrames(Output[Frame]):
    """A segment is NumPy .npy arrays end to end: for each frame a stamp, then the image.

    Nothing is compressed: no lossless codec in OpenCV keeps up with noisy colour frames at 60 fps beside the detector,
    and none takes every depth and size.
    """

    name = "raw frames"
    unit = "frames"

    def __init__(self, run_folder: Path, settings: RecordSettings, storage: Storage = NO_QUOTA) -> None:
        self.capacity = settings.queue_mb * 1e6
        self._settings = settings
        self._folder = run_folder / RAW_FOLDER
        self._folder.mkdir()
        limit_bytes = min(settings.segment_mb * 1e6, storage.segment_bytes(Kind.VIDEO))
        self._segments = Segments(storage, Kind.VIDEO, limit_bytes)

    def pick(self, message: Message) -> Frame | None:
        return message.result.frame if isinstance(message, FrameReport) else None

    def size(self, item: Frame) -> int:
        return item.image.nbytes

    def write(self, item: Frame) -> None:
        require_free_space(self._folder, self._settings.min_free_mb)
        stamp = np.array((item.index, item.time_s, item.dropped_before), STAMP)
        image = np.ascontiguousarray(item.image)
        head = _header(stamp) + stamp.tobytes() + _header(image)
        self._segments.append(lambda: self._folder / f"{item.index:010}{RAW_SUFFIX}", head, image.data.cast("B"))
        if file := self._segments.file:  # growing the system's page cache costs more than the copy itself
            file.drop_from_cache()

    def close(self) -> None:
        self._segments.close()


def segments(run_folder: Path) -> list[Path]:
    """The files of a run's raw frames, oldest first."""
    return sorted((run_folder / RAW_FOLDER).glob("[0-9]" * 10 + RAW_SUFFIX))


def read_segment(path: Path) -> Iterator[Frame]:
    """Raises ValueError, after the whole frames, if the file is cut short or damaged."""
    with path.open("rb") as file:
        while file.peek(1):
            stamp, image = _read_array(file), _read_array(file)
            if stamp.dtype != STAMP or stamp.shape or image.ndim not in (2, 3):
                raise ValueError("it holds something other than a frame")
            yield Frame(image, int(stamp["index"]), float(stamp["time_s"]), 0, int(stamp["dropped_before"]))


def _header(array: np.ndarray) -> bytes:
    header = io.BytesIO()
    npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(array))
    return header.getvalue()


def _read_array(file: BinaryIO) -> np.ndarray:
    """Unlike np.load, this refuses a header that claims more data than the file has."""
    try:
        npy.read_magic(file)
        shape, _, dtype = npy.read_array_header_1_0(file)
    except (ValueError, SyntaxError, TokenError) as error:
        raise ValueError("a frame's header is cut short or damaged") from error
    if math.prod(shape) * dtype.itemsize > os.fstat(file.fileno()).st_size - file.tell():
        raise ValueError("its last frame is cut short")
    return np.fromfile(file, dtype, math.prod(shape)).reshape(shape)


class OverlayVideo(Output[FrameReport]):
    """Motion JPEG in AVI, which stays playable after a kill."""

    name = "overlay video"
    unit = "frames"

    def __init__(
        self, run_folder: Path, settings: RecordSettings, fps: float, title: str, storage: Storage = NO_QUOTA
    ) -> None:
        self.capacity = QUEUE_SHARE * settings.queue_mb * 1e6
        self._settings = settings
        self._fps, self._storage = fps / settings.overlay_every, storage
        self._turns = cycle(range(settings.overlay_every))
        self._limit_bytes = min(settings.segment_mb * 1e6, storage.segment_bytes(Kind.VIDEO))
        self._display = Display(title)
        configure_opencv()
        self._folder = run_folder.absolute() / OVERLAY_FOLDER  # FFmpeg would take a relative "a:b/" for a protocol
        self._folder.mkdir()
        self._segment: _VideoSegment | None = None

    def pick(self, message: Message) -> FrameReport | None:
        return message if isinstance(message, FrameReport) and next(self._turns) == 0 else None

    def size(self, item: FrameReport) -> int:
        return item.result.frame.image.nbytes

    def write(self, item: FrameReport) -> None:
        require_free_space(self._folder, self._settings.min_free_mb)
        picture = self._display.draw(item)
        item.stamp.mark_drawn()
        _, jpeg = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
        stand_aside()
        if self._segment and not self._segment.takes(picture.shape, self._limit_bytes - jpeg.size):
            self.close()
        self._segment = self._segment or self._begin(item.result.frame.index, picture.shape, jpeg.size)
        self._segment.add(jpeg)

    def close(self) -> None:
        segment, self._segment = self._segment, None
        self._storage.close_file(segment)

    def _begin(self, frame: int, shape: tuple[int, ...], first_bytes: int) -> "_VideoSegment":
        path = self._folder / f"{frame:010}.avi"
        self._storage.claim(path, Kind.VIDEO, max(self._limit_bytes, HEADER_BYTES + first_bytes), b"RIFF")
        try:
            segment = _VideoSegment(path, shape, self._fps)
        except OutputError:
            self._storage.release(path)
            raise
        self._storage.opened(path)
        return segment


class _VideoSegment:
    """FFmpeg only packs the JPEGs, as its own encoder takes twice as long. A failure shows only in the file's size."""

    def __init__(self, path: Path, shape: tuple[int, ...], fps: float) -> None:
        self.path, self._shape = path, shape
        self._ends = [0]  # the total size of the JPEGs after each frame
        codec, packing_only = cv2.VideoWriter.fourcc(*"MJPG"), [cv2.VIDEOWRITER_PROP_RAW_VIDEO, 1]
        self._writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, fps, (shape[1], shape[0]), packing_only)
        if not self._writer.isOpened():
            raise OutputError(f"OpenCV could not create {path}")
        self._writer.set(cv2.VIDEOWRITER_PROP_KEY_FLAG, 1)

    def add(self, jpeg: np.ndarray) -> None:
        self._writer.write(jpeg.reshape(1, -1))
        self._ends.append(self._ends[-1] + jpeg.size)

    def takes(self, shape: tuple[int, ...], most_bytes: float) -> bool:
        size, packing = self._ends[-1], HEADER_BYTES + FRAME_BYTES * len(self._ends)
        return shape == self._shape and size + packing <= most_bytes and size < self._size_on_disk() + BUFFERED_BYTES

    def close(self) -> None:
        self._writer.release()
        if lost := len(self._ends) - bisect_right(self._ends, self._size_on_disk()):
            raise LateLossError(f"the end of {self.path.name} did not reach the disk, which may be full", lost)

    def _size_on_disk(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0
