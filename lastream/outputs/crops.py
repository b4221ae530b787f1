"""Lossless crops of the parts that did not pass, or of all with `identify.keep_pictures`, and their thumbnails.

A crop that cannot be written waits in the queue and is tried again. Crops that do not fit in the queue are counted, and
the run then ends with an error.
"""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from lastream.outputs.output import Event, Message, Output, PartReport, TriggerReport
from lastream.outputs.quota_ledger import NO_QUOTA, Kind, Storage
from lastream.system.files import free_mb, write_atomically
from lastream.values.errors import OutputError
from lastream.values.frame import to_8_bits
from lastream.values.part import REJECTS_FOLDER, Part, marked_name

WHOLE_PICTURE_PX = 640  # a trigger's picture is shrunk to this, so that a run of empty nests can be kept up with
RESERVE_MB = 20  # of the disk, left to the tables


class CropFile(NamedTuple):
    name: str
    image: np.ndarray
    marked: np.ndarray | None = None  # kept under the same name in a folder of its own, so that the crop stays clean
    most_side_px: float = math.inf

    @classmethod
    def of(cls, part: Part, prefix: str) -> "CropFile | None":
        name = part.crop_name(prefix)
        return cls(name, part.crop, part.marked) if name and part.crop is not None else None


def _save_crop(run_folder: Path, crop: CropFile, storage: Storage) -> None:
    """The writes are atomic, so that a failed one can be tried again."""
    if crop.marked is not None:
        _save(run_folder / marked_name(crop.name), crop.marked, storage)
    _save(run_folder / crop.name, shrunk(crop.image, crop.most_side_px), storage)


def _save(path: Path, image: np.ndarray, storage: Storage) -> None:
    path.parent.mkdir(exist_ok=True)
    png = cv2.imencode(".png", image)[1].tobytes()
    storage.claim(path, Kind.CROP, len(png), png)
    try:
        write_atomically(path, png)
    finally:
        storage.release(path)


class Crops(Output[CropFile]):
    name = REJECTS_FOLDER
    unit = "crops"
    capacity = 128e6  # bytes
    keeps_failed = True

    def __init__(self, run_folder: Path, storage: Storage = NO_QUOTA) -> None:
        self._folder, self._storage = run_folder, storage

    def start(self, tell: Callable[[Event], None]) -> None:
        self._tell = tell

    def pick(self, message: Message) -> CropFile | None:
        if isinstance(message, TriggerReport) and message.image is not None:
            return CropFile(message.picture_name, message.image, most_side_px=WHOLE_PICTURE_PX)
        return CropFile.of(message.part, message.crop_prefix) if isinstance(message, PartReport) else None

    def size(self, item: CropFile) -> int:
        return item.image.nbytes + (0 if item.marked is None else item.marked.nbytes)

    def write(self, item: CropFile) -> None:
        if free_mb(self._folder) < RESERVE_MB:
            raise OutputError(f"the disk has under {RESERVE_MB} MB free, which is kept for the tables")
        if os.path.lexists(self._folder / item.name):  # trying again would hold up every later crop
            self._tell(Event("output failed", f"{item.name} is not the part's crop: that file was there already."))
        else:
            _save_crop(self._folder, item, self._storage)


def thumbnail(crop: np.ndarray, side_px: int, quality: int) -> bytes:
    """An 8-bit JPEG, shrunk if either side is longer than `side_px`."""
    return jpeg_of(shrunk(to_8_bits(crop), side_px), quality)


def shrunk(image: np.ndarray, side_px: float) -> np.ndarray:
    if (scale := side_px / max(image.shape[:2])) >= 1:
        return image
    size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def jpeg_of(image: np.ndarray, quality: int) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
