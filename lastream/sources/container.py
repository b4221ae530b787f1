"""Whether a video file is as long as its container says. A frame count cannot tell: it is often an estimate."""

from pathlib import Path
from typing import BinaryIO, Literal

MATROSKA = b"\x1a\x45\xdf\xa3"


def is_cut_short(path: Path) -> bool:
    """True for an AVI, MP4, MOV, Matroska or WebM file that ends before its last part does."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(12)
        if head.startswith(b"RIFF"):
            return _riff_end(file, size) > size
        if head[4:8] == b"ftyp":
            return _mp4_end(file, size) > size
        return head.startswith(MATROSKA) and _matroska_end(file) > size


def _number(file: BinaryIO, place: int, length: int, order: Literal["big", "little"] = "big") -> int:
    file.seek(place)
    return int.from_bytes(file.read(length), order)


def _riff_end(file: BinaryIO, size: int) -> int:
    end = 0
    while end < size and _number(file, end, 4) == int.from_bytes(b"RIFF"):
        end += 8 + _number(file, end + 4, 4, "little")
    return end


def _mp4_end(file: BinaryIO, size: int) -> int:
    end = 0
    while end + 8 <= size:
        length = _number(file, end, 4)
        if not file.read(4).isalnum():  # not a box: some phones append data of their own
            break
        length = _number(file, end + 8, 8) if length == 1 else length
        if length < 8:  # the last box may run to the end of the file
            break
        end += length
    return end


def _matroska_end(file: BinaryIO) -> int:
    """The end of the second element, the segment; 0 where it was streamed and has no length."""
    end = 0
    for _ in range(2):
        width = 9 - _number(file, end + 4, 1).bit_length()
        unknown = (1 << 7 * width) - 1
        length = _number(file, end + 4, width) & unknown
        if length == unknown:
            return 0
        end += 4 + width + length
    return end
