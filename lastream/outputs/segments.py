"""The file format of a run's raw frames.

A file is NumPy .npy arrays end to end, two for each frame: a stamp with its index and time, and then its pixels.
In version 1 the pixels are the plain image. In version 2 they are compressed without loss, and the stamp also has
their shape and a checksum.
"""

import io
import math
import os
import re
import zlib
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import cv2
import imagecodecs
import numpy as np
from numpy.lib import format as npy

from lastream.values.frame import Frame

RAW_FOLDER = "raw"
RAW_SUFFIX = ".frames"
STAMP_V1 = np.dtype([("index", "<i8"), ("time_s", "<f8"), ("dropped_before", "<i8")])
# The checksum is of the rest of the stamp and the packed pixels.
STAMP_V2 = np.dtype([*STAMP_V1.descr, ("shape", "<u4", 3), ("pixel_bytes", "u1"), ("crc32", "<u4")])
MAX_FRAME_BYTES = 1 << 31
ZSTD_LEVEL = 1  # the fastest level that still uses entropy coding, which is all that compresses noise
DAMAGED_MESSAGE = "a frame is damaged"
FOREIGN_MESSAGE = "it holds something other than a frame, or is from a later lastream"

NPY_START = npy.magic(1, 0)  # the length of the header follows, in two bytes
NPY_HEADER = re.compile(rb"{'descr': (.+), 'fortran_order': (?:False|True), 'shape': \(([\d, ]{0,60})\), } *\n")
NPY_TYPES = {
    repr(npy.dtype_to_descr(t)).encode(): t for t in (STAMP_V1, STAMP_V2, *map(np.dtype, ("u1", "<u2", ">u2")))
}


def segments(run_folder: Path) -> list[Path]:
    """The files of a run's raw frames, oldest first."""
    return sorted((run_folder / RAW_FOLDER).glob("[0-9]" * 10 + RAW_SUFFIX))


def pack(frame: Frame) -> tuple[bytes, memoryview]:
    """Compress a frame. Returns its record in two pieces: the stamp with both .npy headers, and the pixels.

    Each row is replaced by its difference from the row above. The bytes of each pixel are then split into planes,
    because each plane has statistics of its own, and Zstandard compresses them.
    """
    image = frame.image
    row_differences = np.empty(image.shape, image.dtype.newbyteorder("<"))
    row_differences[0] = image[0]
    np.subtract(image[1:], image[:-1], out=row_differences[1:])
    if image.itemsize == 2:
        row_differences += 128  # a small negative difference then leaves the high byte at 0
    planes = row_differences.view(np.uint8).reshape(*image.shape[:2], -1)
    pixels = planes if planes.shape[2] == 1 else np.stack(cv2.split(planes))
    packed = np.frombuffer(imagecodecs.zstd_encode(pixels, level=ZSTD_LEVEL), np.uint8)  # type: ignore[arg-type]
    shape = (*image.shape, 0)[:3]  # a grey image is stored as having 0 channels
    stamp = np.array((frame.index, frame.time_s, frame.dropped_before, shape, image.itemsize, 0), STAMP_V2)
    stamp["crc32"] = _checksum(stamp, packed)
    return _npy_header(stamp) + stamp.tobytes() + _npy_header(packed), packed.data


def read_segment(path: str | os.PathLike[str]) -> Iterator[Frame]:
    """Yield the frames of one file in a run's `raw/`.

    If the file is cut short or damaged, this yields the intact frames before that point and then raises ValueError.
    """
    with Path(path).open("rb") as file:
        while file.peek(1):
            stamp = _read_array(file)
            pixels = _read_array(file)
            if stamp.shape or stamp.dtype not in (STAMP_V1, STAMP_V2):
                raise ValueError(FOREIGN_MESSAGE)
            image = _unpack(stamp, pixels) if stamp.dtype == STAMP_V2 else pixels
            if image.ndim not in (2, 3) or not math.isfinite(stamp["time_s"]):
                raise ValueError(DAMAGED_MESSAGE)
            yield Frame(image, int(stamp["index"]), float(stamp["time_s"]), 0, int(stamp["dropped_before"]))


def _unpack(stamp: np.ndarray, packed: np.ndarray) -> np.ndarray:
    """Undo `pack`, and return the image."""
    shape = [int(side) for side in stamp["shape"] if side]
    pixel_bytes = int(stamp["pixel_bytes"])
    size = math.prod(shape) * pixel_bytes
    if stamp["crc32"] != _checksum(stamp, packed) or size > MAX_FRAME_BYTES:
        raise ValueError(DAMAGED_MESSAGE)
    try:
        decoded = imagecodecs.zstd_decode(packed.tobytes(), out=bytearray(size))
    except imagecodecs.ZstdError as error:
        raise ValueError(DAMAGED_MESSAGE) from error
    planes = np.frombuffer(decoded, np.uint8).reshape(-1, *shape[:2])
    interleaved = planes[0] if len(planes) == 1 else cv2.merge(list(planes))
    image = interleaved.view(f"<u{pixel_bytes}").reshape(shape)
    if pixel_bytes == 2:
        image -= 128
    for above, row in pairwise(image):  # several times as fast as np.add.accumulate
        row += above
    return image


def _checksum(stamp: np.ndarray, packed: np.ndarray) -> int:
    return zlib.crc32(packed.data, zlib.crc32(stamp.tobytes()[:-4]))


def _npy_header(array: np.ndarray) -> bytes:
    header = io.BytesIO()
    npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(array))
    return header.getvalue()


def _read_array(file: BinaryIO) -> np.ndarray:
    """Read the next array. Unlike np.load, this refuses a header that claims more data than the file has."""
    shape, dtype = _read_header(file)
    if math.prod(shape) * dtype.itemsize > os.fstat(file.fileno()).st_size - file.tell():
        raise ValueError("its last frame is cut short")
    return np.fromfile(file, dtype, math.prod(shape)).reshape(shape)


def _read_header(file: BinaryIO) -> tuple[list[int], np.dtype]:
    """Read an array's shape and type. NumPy's reader evaluates the header as Python, and only warns of some damage."""
    start = file.read(len(NPY_START))
    length = int.from_bytes(file.read(2), "little")
    header = NPY_HEADER.fullmatch(file.read(length)) if start == NPY_START else None
    if not header:
        raise ValueError("a frame's header is cut short or damaged")
    type_text, shape_text = header.groups()
    if type_text not in NPY_TYPES:
        raise ValueError(FOREIGN_MESSAGE)
    shape = [int(side) for side in re.findall(rb"\d+", shape_text)]
    if 0 in shape:
        raise ValueError(DAMAGED_MESSAGE)
    return shape, NPY_TYPES[type_text]
