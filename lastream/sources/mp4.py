"""Whether an MP4 or MOV video is to be shown mirrored. OpenCV and MediaInfo give only its display matrix's angle."""

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

MAX_BOXES = 1000  # read in one parent box; a damaged file could otherwise seem to hold millions
# The byte offset of the display matrix in the movie's header and in a track's, for versions 0 and 1 of the header.
MATRIX_OFFSETS = {b"mvhd": (36, 48), b"tkhd": (40, 52)}


class _Box(NamedTuple):
    """Where a box's content lies in the file."""

    start: int
    end: int


def is_mirrored(file: BinaryIO) -> bool:
    """Return whether the first video track is mirrored. False for another kind of file, or a damaged header."""
    try:
        whole_file = _Box(0, file.seek(0, io.SEEK_END))
        movie = next(_boxes(file, whole_file, b"moov"))
        track = next(track for track in _boxes(file, movie, b"trak") if _is_video(file, track))
        return _determinant(file, movie, b"mvhd") * _determinant(file, track, b"tkhd") < 0
    except (StopIteration, struct.error):
        return False


def _boxes(file: BinaryIO, parent: _Box, wanted: bytes) -> Iterator[_Box]:
    """Yield the boxes of the `wanted` type that lie directly inside `parent`."""
    start = parent.start
    for _ in range(MAX_BOXES):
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
    """Return the determinant of the display matrix in the parent's header. A negative one mirrors the picture."""
    header = next(_boxes(file, parent, kind))
    (version,) = _unpack(file, header.start, "B")
    offset = MATRIX_OFFSETS[kind][1 if version == 1 else 0]
    a, b, c, d = _unpack(file, header.start + offset, ">2i4x2i")
    return a * d - b * c


def _unpack(file: BinaryIO, offset: int, layout: str) -> tuple:
    file.seek(offset)
    return struct.unpack(layout, file.read(struct.calcsize(layout)))
