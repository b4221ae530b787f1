"""A run's rejects for the page: the latest in memory, and all of them in a temporary database."""

import json
import sqlite3
from collections import deque
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from lastream.inspection.judge import DEFECTS
from lastream.outputs.crops import thumbnail
from lastream.outputs.output import PartReport, TriggerReport
from lastream.sources.images import read_image
from lastream.values.errors import SourceError
from lastream.values.part import marked_name
from lastream.values.trigger import EMPTY, NO_PICTURE, PART_COUNT

THUMBNAIL_PX, LARGE_PX, QUALITY = 320, 1600, 90
KEPT, PAGE = 8, 24

Card = dict[str, Any]


class Rejects:
    """One thread adds, and any may read."""

    def __init__(self) -> None:
        self.folder: Path | None = None  # the run's, which has the pictures of the older ones
        self._latest: deque[tuple[Card, np.ndarray | None]] = deque(maxlen=KEPT)
        self._lock, self._count = Lock(), 0
        self._database = sqlite3.connect("", check_same_thread=False)  # it spills to a file that has no name
        self._database.execute("CREATE TABLE rejects (number INTEGER PRIMARY KEY, key UNIQUE, reasons, file, card)")

    def add(self, report: PartReport | TriggerReport, unix_s: float) -> None:
        """A trigger is listed only for what its parts do not show."""
        record = report.part if isinstance(report, PartReport) else report.trigger
        card: Card = {"verdict": record.verdict, "reasons": record.reasons, "detail": record.detail}
        if isinstance(report, PartReport) and (part := report.part).reasons:
            image, file = part.crop if part.marked is None else part.marked, part.crop_name()
            rim = part.measurement.defect.rim if part.measurement and DEFECTS.keys() & part.reasons else None
            card |= {"id": str(part.id), "title": f"Part {part.id}", "class": part.class_name, "rim": rim}
        elif isinstance(report, TriggerReport) and {EMPTY, PART_COUNT, NO_PICTURE} & {*record.reasons}:
            image, file = report.image, report.picture_name
            card |= {"id": f"t{record.frame}", "title": f"Trigger {record.frame}"}
        else:
            return
        self._count += 1
        card |= {"number": self._count, "unix_s": round(unix_s, 1), "has_picture": image is not None}
        with self._lock, suppress(sqlite3.Error):  # a full disk has a fault of its own
            self._latest.appendleft((card, image))
            row = self._count, card["id"], f" {' '.join(record.reasons)} ", file, json.dumps(card)
            self._database.execute("INSERT INTO rejects VALUES (?, ?, ?, ?, ?)", row)

    def latest(self) -> list[Card]:
        """Newest first."""
        with self._lock:
            return [card for card, _ in self._latest]

    def history(self, before: int | None, reason: str) -> list[Card]:
        """A page of those that came before this number, newest first. An empty reason is any."""
        query = "SELECT card FROM rejects WHERE number < ? AND instr(reasons, ?) ORDER BY number DESC LIMIT ?"
        with self._lock:
            rows = self._database.execute(query, (before or self._count + 1, f" {reason} " if reason else " ", PAGE))
            return [json.loads(card) for (card,) in rows]

    def picture(self, key: str, is_large: bool) -> bytes | None:
        """With its defect marked, if it was found at a place. None if it has gone."""
        with self._lock:
            image = next((image for card, image in self._latest if card["id"] == key), None)
            (file,) = self._database.execute("SELECT file FROM rejects WHERE key = ?", (key,)).fetchone() or (None,)
        for name in (marked_name(file), file) if file else ():
            if image is None and self.folder:
                with suppress(SourceError):
                    image = read_image(self.folder / name)
        return None if image is None else thumbnail(image, LARGE_PX if is_large else THUMBNAIL_PX, QUALITY)

    def close(self) -> None:
        with self._lock:
            self._database.close()
