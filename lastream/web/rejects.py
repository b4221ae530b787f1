"""A run's rejects for the page: the latest in memory, and all of them in a temporary database."""

import json
import sqlite3
from base64 import b64encode
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from threading import Lock
from time import monotonic
from typing import Any

import numpy as np

from lastream.inspection.judge import DEFECTS
from lastream.outputs.crops import thumbnail
from lastream.outputs.output import PartReport, TriggerReport
from lastream.outputs.totals import JobLot
from lastream.sources.images import read_image
from lastream.values.errors import SourceError
from lastream.values.part import marked_name
from lastream.values.trigger import EMPTY, NO_PICTURE, PART_COUNT

THUMBNAIL_PX, LARGE_PX, QUALITY = 320, 1600, 90
KEPT, PAGE = 8, 24
PARTING_CARDS, PARTING_REASONS = 200, 20
PARTING_BYTES, PARTING_S = 1_500_000, 1.5  # for their pictures, as the end of the run waits for them

SCHEMA = """
CREATE TABLE rejects (number INTEGER PRIMARY KEY, lot, key UNIQUE, reasons, file, card);
CREATE INDEX by_lot ON rejects (lot, number);
"""

Card = dict[str, Any]


class Rejects:
    """One thread adds and calls `show_only`, and any may read. Lists hold those of one job and lot."""

    def __init__(self) -> None:
        self.folder: Path | None = None  # the run's, which has the pictures of the older ones
        self._shown = ""  # the job and lot, as the database has them
        self._latest: deque[Card] = deque(maxlen=KEPT)
        self._images: deque[tuple[str, np.ndarray | None]] = deque(maxlen=KEPT)  # they may not be on the disk yet
        self._lock, self._count = Lock(), 0
        self._database = sqlite3.connect("", check_same_thread=False)  # it spills to a file that has no name
        self._database.executescript(SCHEMA)

    def show_only(self, lot: JobLot) -> None:
        self._shown = json.dumps(lot)
        self._latest = deque(self.history(None, "", KEPT), KEPT)

    def add(self, lot: JobLot, report: PartReport | TriggerReport, unix_s: float) -> None:
        """A trigger is listed only for what its parts do not show."""
        record = report.part if isinstance(report, PartReport) else report.trigger
        card: Card = {"verdict": record.verdict, "reasons": record.reasons, "detail": record.detail}
        if isinstance(report, PartReport) and (part := report.part).reasons:
            image = part.crop if part.marked is None else part.marked
            file = part.crop_name()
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
            self._images.append((card["id"], image))
            if json.dumps(lot) == self._shown:
                self._latest.appendleft(card)
            row = self._count, json.dumps(lot), card["id"], f" {' '.join(record.reasons)} ", file, json.dumps(card)
            self._database.execute("INSERT INTO rejects VALUES (?, ?, ?, ?, ?, ?)", row)

    def latest(self) -> list[Card]:
        """Newest first."""
        with self._lock:
            return list(self._latest)

    def history(self, before: int | None, reason: str, most: int = PAGE) -> list[Card]:
        """A page of those that came before this number, newest first. An empty reason is any."""
        query = (
            "SELECT card FROM rejects WHERE lot = ? AND number < ? AND instr(reasons, ?) ORDER BY number DESC LIMIT ?"
        )
        wanted = self._shown, before or self._count + 1, f" {reason} " if reason else " ", most
        with self._lock, suppress(sqlite3.Error):
            return [json.loads(card) for (card,) in self._database.execute(query, wanted)]
        return []

    def parting(self, reasons: Iterable[str]) -> list[Card]:
        """What a page keeps after the run: the latest, also of each reason, with their pictures inside."""
        lists = [self.history(None, reason) for reason in ["", *reasons][: 1 + PARTING_REASONS]]
        # The newest of each list come first, so that a rare reason gets pictures too.
        in_turn = [card for cards in zip_longest(*lists) for card in cards if card]
        cards = {card["id"]: card for card in (*in_turn, *self.history(None, "", PARTING_CARDS))}
        bytes_left, deadline_s = PARTING_BYTES, monotonic() + PARTING_S
        for key, card in cards.items():
            if bytes_left <= 0 or monotonic() > deadline_s:
                break
            if card["has_picture"] and (jpeg := self.picture(key, is_large=False)):
                card["jpeg"] = b64encode(jpeg).decode()
                bytes_left -= len(card["jpeg"])
        return list(cards.values())

    def picture(self, key: str, is_large: bool) -> bytes | None:
        """With its defect marked, if it was found at a place. None if it has gone."""
        with self._lock:
            image = next((image for other, image in self._images if other == key), None)
            (file,) = self._database.execute("SELECT file FROM rejects WHERE key = ?", (key,)).fetchone() or (None,)
        for name in (marked_name(file), file) if file else ():
            if image is None and self.folder:
                with suppress(SourceError):
                    image = read_image(self.folder / name)
        return None if image is None else thumbnail(image, LARGE_PX if is_large else THUMBNAIL_PX, QUALITY)

    def close(self) -> None:
        with self._lock:
            self._database.close()
