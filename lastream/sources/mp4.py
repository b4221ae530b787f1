"""Whether an MP4 or MOV video is to be shown mirrored. OpenCV and MediaInfo give only its display matrix's angle."""

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

MOST_BOXES = 1000  # that are looked at in one parent; zeros or damage could otherwise seem to be millions
MATRIX_OFFSETS = {b"mvhd": (36, 48), b"tkhd": (40, 52)}  # in the header of the movie and of a track, by its version


class _Box(NamedTuple):
    """Where a box's content lies in the file."""

    start: int
    end: int


def is_mirrored(file: BinaryIO) -> bool:
    """Of the first video track, which OpenCV reads. False for another kind of file, or a damaged header."""
    try:
        movie = next(_boxes(file, _Box(0, file.seek(0, io.SEEK_END)), b"moov"))
        track = next(track for track in _boxes(file, movie, b"trak") if _is_video(file, track))
        return _determinant(file, movie, b"mvhd") * _determinant(file, track, b"tkhd") < 0
    except (StopIteration, struct.error):
        return False


def _boxes(file: BinaryIO, parent: _Box, wanted: bytes) -> Iterator[_Box]:
    start = parent.start
    for _ in range(MOST_BOXES):
        if start >= parent.end:
            return
        size, kind = _unpack(file, start, ">I4s")
        if size == 1:  # the true size follows, in 64 bits
            (size,) = _unpack(file, start + 8, ">Q")
        end = min(start + size, parent.end) if size else parent.end
        if kind == wanted:
            yield _Box(file.tell(), end)
        start = end


def _is_video(file: BinaryIO, track: _Box) -> bool:
    handlers = (handler for media in _boxes(file, track, b"mdia") for handler in _boxes(file, media, b"hdlr"))
    return any(_unpack(file, handler.start, "8x4s") == (b"vide",) for handler in handlers)


def _determinant(file: BinaryIO, parent: _Box, kind: bytes) -> int:
    """Of the matrix in the parent's header. It is negative if that mirrors the picture."""
    header = next(_boxes(file, parent, kind))
    (version,) = _unpack(file, header.start, "B")
    a, b, c, d = _unpack(file, header.start + MATRIX_OFFSETS[kind][version == 1], ">2i4x2i")
    return a * d - b * c


def _unpack(file: BinaryIO, offset: int, layout: str) -> tuple:
    file.seek(offset)
    return struct.unpack(layout, file.read(struct.calcsize(layout)))
