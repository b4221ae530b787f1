"""A lossless picture of each part that did not pass, and with `identify.keep_pictures` of the others.

A crop that cannot be written waits in the queue and is tried again. Crops that do not fit in the queue are counted,
and the run then ends with an error.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from lastream.errors import OutputError
from lastream.files import free_mb, write_atomically
from lastream.outputs.output import Event, Message, Output, PartReport
from lastream.outputs.quota_ledger import NO_QUOTA, Kind, Storage
from lastream.part import REJECTS_FOLDER, Part

RESERVE_MB = 20  # of the disk, left to the tables


class CropFile(NamedTuple):
    name: str
    image: np.ndarray

    @classmethod
    def of(cls, part: Part, prefix: str = "") -> "CropFile | None":
        name = part.crop_name(prefix)
        return cls(name, part.crop) if name and part.crop is not None else None


def save_crop(run_folder: Path, crop: CropFile, storage: Storage = NO_QUOTA) -> None:
    """All or nothing, so that a failed write can be tried again."""
    path = run_folder / crop.name
    path.parent.mkdir(exist_ok=True)
    png = cv2.imencode(".png", crop.image)[1].tobytes()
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
        return CropFile.of(message.part) if isinstance(message, PartReport) else None

    def size(self, item: CropFile) -> int:
        return item.image.nbytes

    def write(self, item: CropFile) -> None:
        if free_mb(self._folder) < RESERVE_MB:
            raise OutputError(f"the disk has under {RESERVE_MB} MB free, which is kept for the tables")
        if os.path.lexists(self._folder / item.name):  # trying again would hold up every later crop
            self._tell(Event("output failed", f"{item.name} is not the part's crop: that file was there already."))
        else:
            save_crop(self._folder, item, self._storage)
