"""The latest few rejects of each reason, with their pictures."""

import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd

from lastream.errors import LastreamError
from lastream.outputs.table_reader import unguarded
from lastream.reports.runs import RunFolder
from lastream.reports.totals import gravest
from lastream.sources.images import read_image

SHOWN = 6  # for each reason
TRIED = 60  # of a run's latest for each reason, as some may have lost their pictures
SIDE_PX = 200


class Reject(NamedTuple):
    at_s: float
    origin: str  # the run, or the still image
    part_id: int
    verdict: str
    detail: str
    crop: Path | None


class Gallery:
    def __init__(self) -> None:
        self.by_reason: dict[str, list[Reject]] = defaultdict(list)

    def add(self, run: RunFolder, parts: pd.DataFrame) -> None:
        rejects = parts[parts["crossed"] & parts["verdict"].isin(["FAIL", "UNKNOWN"])]
        for part in rejects.groupby("reasons", observed=True).tail(TRIED).itertuples():
            origin = Path(unguarded(part.source)).name or run.path.resolve().name
            about = (origin, int(part.part_id), part.verdict, unguarded(part.detail))
            self.by_reason[gravest(part.reasons)].append(Reject(part.at_s, *about, _crop(run.path, part.crop)))
        for found in self.by_reason.values():
            found.sort(key=lambda reject: (reject.crop is not None, reject[:3]), reverse=True)
            del found[SHOWN:]


def thumbnail(crop: Path | None) -> bytes | None:
    """A small JPEG; None if the crop is gone or damaged."""
    if crop is None:
        return None
    try:
        image = read_image(crop)
    except LastreamError:
        return None
    if image.dtype == np.uint16:  # a sensor may fill only 10 or 12 of the bits
        image = cv2.convertScaleAbs(
            image, alpha=255 / max(int(image[..., :3].max() if image.ndim == 3 else image.max()), 1)
        )
    if (shrink := SIDE_PX / max(image.shape[:2])) < 1:
        size = [max(round(side * shrink), 1) for side in image.shape[1::-1]]
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()


def _crop(run: Path, name: str) -> Path | None:
    """A report is passed around, so it takes no picture from outside the run."""
    path = Path(os.path.realpath(run / name))
    return path if path.is_relative_to(run.resolve()) and os.path.isfile(path) else None  # noqa: PTH113 (never raises)
