"""Saves a lossless crop of each part that did not pass, or of every part with `identify.keep_pictures`.

The thumbnails that the web pages and reports show are made here too.

A crop that cannot be written waits in the queue and is tried again. Crops that do not fit in the queue are counted, and
the run then ends with an error.
"""

import math
import os
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from lastream.outputs.output import Event, Message, Output, PartReport, TriggerReport
from lastream.outputs.quota_ledger import NO_QUOTA, FileKind, Storage
from lastream.system.files import free_mb, write_atomically
from lastream.values.errors import OutputError
from lastream.values.frame import to_8_bits
from lastream.values.part import REJECTS_FOLDER, Part, marked_name

WHOLE_PICTURE_PX = 640  # a trigger's whole picture is shrunk to this side, so that saving keeps up with empty nests
RESERVE_MB = 20  # no crop is saved with less free disk space than this, which is left for the tables


class CropFile(NamedTuple):
    """A picture to save, and its path within the run folder."""

    name: str
    image: np.ndarray
    marked: np.ndarray | None = None  # a copy with the defects marked, saved under the same name in another folder
    max_side_px: float = math.inf

    @classmethod
    def of(cls, part: Part, prefix: str) -> "CropFile | None":
        name = part.crop_name(prefix)
        return cls(name, part.crop, part.marked) if name and part.crop is not None else None


def _save_crop(run_folder: Path, crop: CropFile, storage: Storage) -> None:
    """Save the crop and its marked copy. Each write is atomic, so a failed one can be tried again."""
    marked_path = run_folder / marked_name(crop.name)
    # An earlier try may have saved the marked copy, and a quota refuses to claim a file that exists.
    if crop.marked is not None and not os.path.lexists(marked_path):
        _save_png(marked_path, crop.marked, storage)
    _save_png(run_folder / crop.name, shrink_to_fit(crop.image, crop.max_side_px), storage)


def _save_png(path: Path, image: np.ndarray, storage: Storage) -> None:
    path.parent.mkdir(exist_ok=True)
    png = cv2.imencode(".png", image)[1].tobytes()
    storage.claim(path, FileKind.CROP, len(png), png)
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

    def pick(self, message: Message) -> CropFile | None:
        if isinstance(message, TriggerReport) and message.image is not None:
            return CropFile(message.picture_name, message.image, max_side_px=WHOLE_PICTURE_PX)
        if isinstance(message, PartReport):
            return CropFile.of(message.part, message.crop_prefix)
        return None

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
    """An 8-bit JPEG, scaled down if either side is longer than `side_px`."""
    return jpeg_of(shrink_to_fit(to_8_bits(crop), side_px), quality)


def shrink_to_fit(image: np.ndarray, side_px: float) -> np.ndarray:
    """The image, scaled down if either side is longer than `side_px`."""
    height, width = image.shape[:2]
    scale = side_px / max(height, width)
    if scale >= 1:
        return image
    size = [max(round(side * scale), 1) for side in (width, height)]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def jpeg_of(image: np.ndarray, quality: int) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
