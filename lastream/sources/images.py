"""Still images from files."""

import os
import zlib
from pathlib import Path

import cv2
import numpy as np

from lastream.errors import SourceError
from lastream.sources.opencv import configure_opencv

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"})
MAX_FILE_BYTES = 1 << 30
JPEG_START, JPEG_SCAN, JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
PNG_START = b"\x89PNG\r\n\x1a\n"
PNG_CHUNKS = {b"IHDR", b"PLTE", b"IDAT", b"IEND", b"eXIf"}


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """A grey or BGR image of 8 or 16 bits, turned as its EXIF data says. Raises SourceError with the cause."""
    configure_opencv()
    try:
        # Read here, not by imread: it gives no cause, and on Windows it fails on accents.
        if Path(path).stat().st_size > MAX_FILE_BYTES:
            raise SourceError(f"Cannot read the image {path}: it is larger than the limit of 1 GiB.")
        data = Path(path).read_bytes()
    except OSError as error:
        raise SourceError(f"Cannot read the image {path}: {error.strerror}.") from None
    try:
        return decode_image(data)
    except SourceError as error:
        raise SourceError(f"Cannot read the image {path}: {error}.") from None


def decode_image(data: bytes) -> np.ndarray:
    """The image in the bytes of a file, or of a camera's MJPG frame."""
    if not data:
        raise SourceError("the file is empty")
    if data.startswith(PNG_START):
        data = _checked_png(data)
    elif data.startswith(JPEG_START) and not _jpeg_ends(data):  # libjpeg may fill the missing part with grey
        raise SourceError("it is truncated")
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    except cv2.error:
        raise SourceError("its header is damaged or gives too large a size") from None
    if image is None:
        raise SourceError("it is damaged, or is not a PNG, JPEG, TIFF, BMP, PNM or WebP image")
    if image.dtype not in (np.uint8, np.uint16):
        raise SourceError(f"its pixels are {image.dtype}; save it with unsigned 8 or 16 bit pixels")
    return image


def _checked_png(data: bytes) -> bytes:
    """Only the chunks that decide the pixels, checked. libpng prints to stderr about damage and odd profiles."""
    view, place = memoryview(data), len(PNG_START)
    chunks = [view[:place]]
    while True:
        end = place + 12 + int.from_bytes(view[place : place + 4])
        if end > len(data):
            raise SourceError("it is truncated")
        kind = data[place + 4 : place + 8]
        if kind in PNG_CHUNKS:
            if zlib.crc32(view[place + 4 : end - 4]) != int.from_bytes(view[end - 4 : end]):
                raise SourceError("it is damaged")
            chunks.append(view[place:end])
        if kind == b"IEND":
            return b"".join(chunks)
        place = end


def _jpeg_ends(data: bytes) -> bool:
    """Steps over the header's segments first, as a thumbnail among them has an end mark of its own."""
    place = len(JPEG_START)
    while data[place : place + 1] == b"\xff" and data[place : place + 2] not in (JPEG_SCAN, b"\xff\xff"):
        place += 2 + int.from_bytes(data[place + 2 : place + 4])
    return data.rfind(JPEG_END, place) >= 0
