"""Lists the pages of a TIFF or BigTIFF from its directories, without reading any pixels.

Pillow can do that too, but it only warns if the file is truncated, and turning a warning into an error would
affect every thread.
"""

import io
import struct
from typing import BinaryIO, NamedTuple

BYTE_ORDERS = {b"II": "<", b"MM": ">"}
SUBFILE_TYPE, WIDTH, HEIGHT = 254, 256, 257  # tags
THUMBNAIL = 1  # a bit of the subfile type
INTEGER_CODES = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i", 16: "Q"}  # struct's code, by TIFF's integer field type


class _Layout(NamedTuple):
    """The fields of a TIFF or a BigTIFF, as format strings for `struct`."""

    first: str  # the rest of the file's header, which ends with the offset of the first directory
    entry_count: str  # the number of entries in a directory
    entry: str  # its tag, type, number of values, and the values themselves if they fit
    offset: str  # of the next directory, or 0


LAYOUTS = {42: _Layout("I", "H", "HHI4s", "I"), 43: _Layout("4xQ", "Q", "HHQ8s", "Q")}  # by version number


def page_sizes(file: BinaryIO) -> dict[int, int]:
    """Return the number of pixels in each page, by its page number from 1. Thumbnails are left out.

    A page whose directory cannot be read has 0 pixels, and ends the list.
    """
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
    """Reads a TIFF's directories. It raises KeyError or struct.error where the file is damaged."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._file_bytes = file.seek(0, io.SEEK_END)
        file.seek(0)
        self._byte_order = BYTE_ORDERS[file.read(2)]
        self._layout = LAYOUTS[self._read_number("H")]
        self.first_offset = self._read_number(self._layout.first)

    def directory(self, offset: int) -> tuple[dict[int, int], int]:
        """Return a directory's subfile type, width and height by their tags, and the offset of the next directory."""
        self._file.seek(min(offset, self._file_bytes))
        entry = struct.Struct(self._byte_order + self._layout.entry)
        entries_bytes = self._read_number(self._layout.entry_count) * entry.size
        if self._file.tell() + entries_bytes > self._file_bytes:
            raise struct.error("the directory is cut short")
        tags = {
            tag: struct.unpack_from(self._byte_order + INTEGER_CODES[kind], value)[0]
            for tag, kind, count, value in entry.iter_unpack(self._file.read(entries_bytes))
            if tag in (SUBFILE_TYPE, WIDTH, HEIGHT) and count
        }
        return tags, self._read_number(self._layout.offset)

    def _read_number(self, code: str) -> int:
        field = struct.Struct(self._byte_order + code)
        return field.unpack(self._file.read(field.size))[0]
