"""Lists the pages of a TIFF or BigTIFF from its directories, without reading any pixels.

Pillow can do that too, but of a file that is cut short it only warns, and turning a warning into an error would
affect every thread.
"""

import io
import struct
from typing import BinaryIO, NamedTuple

BYTE_ORDERS = {b"II": "<", b"MM": ">"}
SUBFILE_TYPE, WIDTH, HEIGHT = 254, 256, 257  # tags
THUMBNAIL = 1  # a bit of the subfile type
WHOLE_NUMBERS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i", 16: "Q"}  # struct's code for each of these types of field


class _Layout(NamedTuple):
    """In the codes of the module `struct`."""

    first: str  # the rest of the file's header, which ends with the offset of the first directory
    entry_count: str  # of a directory
    entry: str  # its tag, type, number of values, and the values themselves if they fit
    offset: str  # of the next directory, or 0


LAYOUTS = {42: _Layout("I", "H", "HHI4s", "I"), 43: _Layout("4xQ", "Q", "HHQ8s", "Q")}  # by version


def page_sizes(file: BinaryIO) -> dict[int, int]:
    """In pixels, by number from 1. Thumbnails are left out. A page whose directory cannot be read is the last."""
    sizes: dict[int, int] = {}
    visited: set[int] = set()  # a damaged directory may lead back to an earlier one
    try:
        reader = _Reader(file)
        offset = reader.first_offset
        while offset and offset not in visited:
            tags, next_offset = reader.directory(offset)
            if not tags.get(SUBFILE_TYPE, 0) & THUMBNAIL:
                sizes[len(visited) + 1] = tags[WIDTH] * tags[HEIGHT]
            visited.add(offset)
            offset = next_offset
    except (KeyError, struct.error):
        sizes[len(visited) + 1] = 0
    return sizes or {1: 0}


class _Reader:
    """Raises KeyError or struct.error where the file is damaged."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.seek(0, io.SEEK_END)
        file.seek(0)
        self._order = BYTE_ORDERS[file.read(2)]
        self._layout = LAYOUTS[self._number("H")]
        self.first_offset = self._number(self._layout.first)

    def directory(self, offset: int) -> tuple[dict[int, int], int]:
        """The three tags that are needed, and the offset of the next directory."""
        self._file.seek(min(offset, self._size))
        entry = struct.Struct(self._order + self._layout.entry)
        entries_bytes = self._number(self._layout.entry_count) * entry.size
        if self._file.tell() + entries_bytes > self._size:
            raise struct.error("the directory is cut short")
        tags = {
            tag: struct.unpack_from(self._order + WHOLE_NUMBERS[kind], value)[0]
            for tag, kind, count, value in entry.iter_unpack(self._file.read(entries_bytes))
            if tag in (SUBFILE_TYPE, WIDTH, HEIGHT) and count
        }
        return tags, self._number(self._layout.offset)

    def _number(self, code: str) -> int:
        field = struct.Struct(self._order + code)
        return field.unpack(self._file.read(field.size))[0]
