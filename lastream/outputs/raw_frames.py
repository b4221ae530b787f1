"""The exact frames of a run, and reading them back. A full queue loses frames and counts them.

A segment is NumPy .npy arrays end to end: for each frame a stamp, then the image. Nothing is compressed, because no
lossless codec in OpenCV keeps up with noisy colour frames at 60 fps beside the detector, and none takes every depth
and size.
"""

import io
import math
import os
from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from lastream.frame import Frame
from lastream.outputs.files import require_free_space
from lastream.outputs.quota import NO_QUOTA, Kind, Storage
from lastream.outputs.segments import Segments
from lastream.outputs.settings import RecordSettings
from lastream.runtime.messages import FrameReport, Message
from lastream.runtime.worker import Destination

FOLDER = "raw"
SUFFIX = ".frames"
STAMP = np.dtype([("index", "<i8"), ("time_s", "<f8"), ("dropped_before", "<i8")])


class RawFrames(Destination[Frame]):
    name = "raw frames"
    unit = "frames"

    def __init__(self, run_folder: Path, settings: RecordSettings, storage: Storage = NO_QUOTA) -> None:
        self.capacity = settings.queue_mb * 1e6
        self._settings = settings
        self._folder = run_folder / FOLDER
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
        self._segments.append(lambda: self._folder / f"{item.index:010}{SUFFIX}", head, image.data.cast("B"))
        if file := self._segments.file:  # taking fresh pages for the cache costs more than the copy itself
            file.drop_from_cache()

    def close(self) -> None:
        self._segments.close()


def segments(run_folder: Path) -> list[Path]:
    return sorted((run_folder / FOLDER).glob("[0-9]" * 10 + SUFFIX))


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
    """Unlike np.load, this believes a header only as far as the file is long."""
    try:
        npy.read_magic(file)
        shape, _, dtype = npy.read_array_header_1_0(file)
    except (ValueError, SyntaxError, TokenError) as error:
        raise ValueError("a frame's header is cut short or damaged") from error
    if math.prod(shape) * dtype.itemsize > os.fstat(file.fileno()).st_size - file.tell():
        raise ValueError("its last frame is cut short")
    return np.fromfile(file, dtype, math.prod(shape)).reshape(shape)
