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

THUMBNAIL_PX, LARGE_PX = 320, 1600
JPEG_QUALITY = 90
LATEST_COUNT = 8  # rejects in each update
PAGE_SIZE = 24  # rejects in one page of the history
# Bounds on the rejects in the run's last update.
FINAL_CARDS, FINAL_REASONS = 200, 20
FINAL_PICTURE_BYTES, FINAL_PICTURES_S = 1_500_000, 1.5  # the end of the run waits for the pictures

SCHEMA = """
CREATE TABLE rejects (number INTEGER PRIMARY KEY, lot, key UNIQUE, reasons, file, card);
CREATE INDEX by_lot ON rejects (lot, number);
"""

Card = dict[str, Any]  # the JSON from which the page shows one reject


class Rejects:
    """Stores every reject of a run, and lists those of one job and lot.

    One thread calls `add` and `show_only`. Any thread may read.
    """

    def __init__(self) -> None:
        self.folder: Path | None = None  # the run's folder, which has the pictures of the older rejects
        self._shown_lot = ""  # the job and lot, as the database has them
        self._latest: deque[Card] = deque(maxlen=LATEST_COUNT)
        # The latest pictures are kept by card id, as they may not be on the disk yet.
        self._images: deque[tuple[str, np.ndarray | None]] = deque(maxlen=LATEST_COUNT)
        self._count = 0
        self._lock = Lock()
        self._database = sqlite3.connect("", check_same_thread=False)  # in memory, spilling to a temporary file
        self._database.executescript(SCHEMA)

    def show_only(self, lot: JobLot) -> None:
        """List only the rejects of this job and lot from here on."""
        self._shown_lot = json.dumps(lot)
        self._latest = deque(self.history(None, "", LATEST_COUNT), LATEST_COUNT)

    def add(self, lot: JobLot, report: PartReport | TriggerReport, unix_s: float) -> None:
        """Store the part or trigger if it is a reject. A trigger is stored only for a reason that no part shows."""
        record = report.part if isinstance(report, PartReport) else report.trigger
        card: Card = {"verdict": record.verdict, "reasons": record.reasons, "detail": record.detail}
        if isinstance(report, PartReport) and record.reasons:
            part = report.part
            image = part.crop if part.marked is None else part.marked
            file = part.crop_name()
            rim = part.measurement.defect.rim if part.measurement and DEFECTS.keys() & part.reasons else None
            card |= {"id": str(part.id), "title": f"Part {part.id}", "class": part.class_name, "rim": rim}
        elif isinstance(report, TriggerReport) and {EMPTY, PART_COUNT, NO_PICTURE} & {*record.reasons}:
            image = report.image
            file = report.picture_name
            card |= {"id": f"t{record.frame}", "title": f"Trigger {record.frame}"}
        else:
            return
        self._count += 1
        card |= {"number": self._count, "unix_s": round(unix_s, 1), "has_picture": image is not None}
        lot_text = json.dumps(lot)
        reasons_text = f" {' '.join(record.reasons)} "  # with a space on each side, so that a whole word can be sought
        with self._lock, suppress(sqlite3.Error):  # a full disk is reported by the outputs that write to it
            self._images.append((card["id"], image))
            if lot_text == self._shown_lot:
                self._latest.appendleft(card)
            row = self._count, lot_text, card["id"], reasons_text, file, json.dumps(card)
            self._database.execute("INSERT INTO rejects VALUES (?, ?, ?, ?, ?, ?)", row)

    def latest(self) -> list[Card]:
        """Return the latest few rejects, newest first."""
        with self._lock:
            return list(self._latest)

    def history(self, before: int | None, reason: str, max_cards: int = PAGE_SIZE) -> list[Card]:
        """Return a page of the rejects that came before this number, newest first. An empty reason matches all."""
        query = (
            "SELECT card FROM rejects WHERE lot = ? AND number < ? AND instr(reasons, ?) ORDER BY number DESC LIMIT ?"
        )
        parameters = self._shown_lot, before or self._count + 1, f" {reason} " if reason else " ", max_cards
        with self._lock, suppress(sqlite3.Error):
            return [json.loads(card) for (card,) in self._database.execute(query, parameters)]
        return []

    def final_cards(self, reasons: Iterable[str]) -> list[Card]:
        """Return the rejects for a page to keep after the run: the latest of all, and the latest for each reason.

        As many as time and size allow have their pictures embedded.
        """
        pages = [self.history(None, reason) for reason in ["", *reasons][: 1 + FINAL_REASONS]]
        # The newest of each page come first, so that a rare reason gets pictures too.
        interleaved = [card for cards in zip_longest(*pages) for card in cards if card]
        cards = {card["id"]: card for card in (*interleaved, *self.history(None, "", FINAL_CARDS))}
        bytes_left = FINAL_PICTURE_BYTES
        deadline_s = monotonic() + FINAL_PICTURES_S
        for card_id, card in cards.items():
            if bytes_left <= 0 or monotonic() > deadline_s:
                break
            jpeg = self.picture(card_id, is_large=False) if card["has_picture"] else None
            if jpeg:
                card["jpeg"] = b64encode(jpeg).decode()
                bytes_left -= len(card["jpeg"])
        return list(cards.values())

    def picture(self, card_id: str, is_large: bool) -> bytes | None:
        """Return a JPEG of the reject, with its defect marked if it has a place. None if the picture has gone."""
        with self._lock:
            image = dict(self._images).get(card_id)
            row = self._database.execute("SELECT file FROM rejects WHERE key = ?", (card_id,)).fetchone()
        if image is None and row and row[0]:
            image = self._read_picture(row[0])
        if image is None:
            return None
        return thumbnail(image, LARGE_PX if is_large else THUMBNAIL_PX, JPEG_QUALITY)

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _read_picture(self, file: str) -> np.ndarray | None:
        """Read the marked copy of a picture in the run's folder, or else the plain one."""
        if self.folder:
            for name in (marked_name(file), file):
                with suppress(SourceError):
                    return read_image(self.folder / name)
        return None
