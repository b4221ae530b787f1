"""Image files: one still, a folder of frames, or a picture that a job names."""

import base64
import os
import re
import time
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from pydantic import ValidationInfo, model_validator

from lastream.errors import SourceError
from lastream.frame import Frame, white_level_of
from lastream.settings import Settings, path_in_job
from lastream.sources.opencv import configure_opencv
from lastream.sources.source import Source, SourceSettings

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"})
DEPTH_SAMPLES = 12  # frames of a 16-bit folder that are read ahead to find its white level
MAX_FILE_BYTES = 1 << 30
JPEG_START, JPEG_SCAN, JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
PNG_START = b"\x89PNG\r\n\x1a\n"
PNG_CHUNKS = {b"IHDR", b"PLTE", b"IDAT", b"IEND", b"eXIf"}
MAX_SIDE_PX = 1024  # of a Picture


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


class FolderSource(Source):
    """A folder of images in natural order: 1, 2, 10. An unreadable one is reported, and the index jumps over it."""

    def __init__(self, folder: Path, settings: SourceSettings) -> None:
        super().__init__(str(folder), settings)
        paths = list_images(folder)
        self.fps = settings.fps or self.fps
        self.frame_count = len(paths)
        self._remaining = enumerate(paths)
        self._first = self._next_readable()
        if self._first is None:
            raise SourceError(f"No image in the folder {folder} can be read. {self.take_events()[0].message}")
        if self._first.image.itemsize > 1:
            self.white_level = white_level_of(self._first.image, _white_level_of_files(paths))
            self._first = replace(self._first, white_level=self.white_level)

    def read(self) -> Frame | None:
        first, self._first = self._first, None
        return first or self._next_readable()

    def _next_readable(self) -> Frame | None:
        for index, path in self._remaining:
            try:
                return Frame(
                    read_image(path), index, index / self.fps, time.perf_counter_ns(), white_level=self.white_level
                )
            except SourceError as error:
                self.tell("skipped", str(error))
        return None


def list_images(folder: Path) -> list[Path]:
    try:
        # Hidden files include the ._ companions that macOS leaves beside each image.
        paths = [p for p in folder.iterdir() if p.suffix.lower() in IMAGE_SUFFIXES and not p.name.startswith(".")]
    except OSError as error:
        raise SourceError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    if not paths:
        raise SourceError(f"The folder {folder} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}).")
    return sorted(paths, key=_natural_order)


class Picture(Settings):
    """An image that a job names by its path. It is read at once and stored with the run, so a replay needs no file."""

    name: str
    png_base64: str

    @classmethod
    def of(cls, image: np.ndarray, name: str = "picture") -> "Picture":
        if max(image.shape[:2]) > MAX_SIDE_PX:
            size = f"{image.shape[1]}x{image.shape[0]}"
            raise ValueError(f"{name} is {size} px, over the limit of {MAX_SIDE_PX} a side. Crop it to what is sought")
        return cls(name=name, png_base64=base64.b64encode(cv2.imencode(".png", image)[1].data).decode())

    @property
    def image(self) -> np.ndarray:
        return decode_image(base64.b64decode(self.png_base64))

    @model_validator(mode="before")
    @classmethod
    def _read(cls, given: object, info: ValidationInfo) -> object:
        if not isinstance(given, str | Path):
            return given
        return dict(cls.of(*read_configured_image(given, info)))


def read_configured_image(file: str | Path, info: ValidationInfo) -> tuple[np.ndarray, str]:
    """For a validator: the image that a job names, and the file's name. Raises ValueError, which pydantic reports."""
    path = beside_configuration(file, info)
    try:
        return read_image(path), path.name
    except SourceError as error:
        raise ValueError(str(error).rstrip(".")) from None


def beside_configuration(file: str | Path, info: ValidationInfo) -> Path:
    """A path in a configuration is relative to that file's folder, which the loader gives as context."""
    folder = (info.context or {}).get("folder", Path())
    return path_in_job(folder, file)


def _checked_png(data: bytes) -> bytes:
    """Only the chunks that decide the pixels, checked. libpng prints to stderr about damage and odd profiles."""
    view, offset = memoryview(data), len(PNG_START)
    chunks = [view[:offset]]
    while True:
        end = offset + 12 + int.from_bytes(view[offset : offset + 4])
        if end > len(data):
            raise SourceError("it is truncated")
        kind = data[offset + 4 : offset + 8]
        if kind in PNG_CHUNKS:
            if zlib.crc32(view[offset + 4 : end - 4]) != int.from_bytes(view[end - 4 : end]):
                raise SourceError("it is damaged")
            chunks.append(view[offset:end])
        if kind == b"IEND":
            return b"".join(chunks)
        offset = end


def _jpeg_ends(data: bytes) -> bool:
    """Steps over the header's segments first, as a thumbnail among them has an end mark of its own."""
    offset = len(JPEG_START)
    while data[offset : offset + 1] == b"\xff" and data[offset : offset + 2] not in (JPEG_SCAN, b"\xff\xff"):
        offset += 2 + int.from_bytes(data[offset + 2 : offset + 4])
    return data.rfind(JPEG_END, offset) >= 0


def _white_level_of_files(paths: list[Path]) -> int:
    """From frames all through the stream, as the first may show only a dark, empty belt."""
    white_level = 0
    for path in paths[:: -(-len(paths) // DEPTH_SAMPLES)]:
        with suppress(SourceError):  # reported when its turn comes
            white_level = max(white_level, white_level_of(read_image(path)))
    return white_level


def _natural_order(path: Path) -> tuple[list[int | str], str]:
    pieces = re.split(r"(\d+)", path.stem.casefold())
    return [int(piece) if number % 2 else piece for number, piece in enumerate(pieces)], path.name
