"""The results for still images: two tables and an overlay for each image. Nothing is queued; a failure raises."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lastream.geometry import Circle
from lastream.outputs.files import RecordFile, save_png
from lastream.outputs.overlay import draw_still
from lastream.outputs.table import Row, csv_text, decimal, literal
from lastream.tracking import Region

CIRCLE_COLUMNS = ("image", "part", "x_px", "y_px", "radius_px", "score")
PART_COLUMNS = ("image", "part", "x_px", "y_px", "outer_diameter_px", "inner_diameter_px", "score")
MAX_STEM = 50  # characters, so that a file's name stays under 255 bytes


class Still(NamedTuple):
    path: Path
    image: np.ndarray
    parts: Sequence[Sequence[Circle]]  # the circles of each part, largest first
    region: Region | None

    def part_rows(self) -> list[Row]:
        """The columns of parts.csv, but for the first."""
        rows: list[Row] = []
        for number, (rim, *inner) in enumerate(self.parts, 1):
            bore = 2 * inner[-1].radius if inner else None
            rows.append((number, *map(decimal, (rim.x, rim.y, 2 * rim.radius, bore, rim.score))))
        return rows

    def circle_rows(self) -> list[Row]:
        return [
            (number, *map(decimal, (circle.x, circle.y, circle.radius, circle.score)))
            for number, part in enumerate(self.parts, 1)
            for circle in part
        ]


class StillsFolder:
    def __init__(self, folder: Path) -> None:
        self._overlays = folder / "overlay"
        self._overlays.mkdir()
        self._circles, self._parts = RecordFile(folder / "circles.csv"), RecordFile(folder / "parts.csv")
        # These tables hold file names, whose accents Excel reads only after a byte order mark.
        self._circles.append(csv_text([CIRCLE_COLUMNS]).encode("utf-8-sig"))
        self._parts.append(csv_text([PART_COLUMNS]).encode("utf-8-sig"))

    def add(self, still: Still) -> Path:
        """Returns the overlay's path."""
        name = literal(str(still.path))
        self._parts.append(_encoded(name, still.part_rows()))
        self._circles.append(_encoded(name, still.circle_rows()))
        overlay = draw_still(still.image, still.parts, still.region, still.path.name)
        return save_png(self._overlays, still.path.stem[:MAX_STEM], overlay)

    def close(self) -> None:
        self._circles.close()
        self._parts.close()


def _encoded(name: str, rows: Iterable[Row]) -> bytes:
    return csv_text((name, *row) for row in rows).encode(errors="backslashreplace")
