"""The results for still images: two tables, overlays and crops. Nothing is queued; a failure raises."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lastream.inspection.verdict import JudgedPart
from lastream.outputs.crops import Crop, crop_name, save_crop
from lastream.outputs.files import RecordFile, save_png
from lastream.outputs.overlay import draw_still
from lastream.outputs.part_rows import PartRows
from lastream.outputs.table import Row, csv_text, decimal, literal
from lastream.pipeline import StillResult
from lastream.tracking import Region

CIRCLE_COLUMNS = ("source", "part_id", "x_px", "y_px", "radius_px", "score")
MAX_STEM = 50  # characters, so that a file's name stays under 255 bytes


class Still(NamedTuple):
    path: Path
    image: np.ndarray
    result: StillResult
    region: Region | None


class StillsFolder:
    def __init__(self, folder: Path, columns: Sequence[str]) -> None:
        self._folder, self._rows = folder, PartRows(columns)
        (folder / "overlay").mkdir()
        self._circles, self._parts = RecordFile(folder / "circles.csv"), RecordFile(folder / "parts.csv")
        # These tables hold file names, whose accents Excel reads only after a byte order mark.
        self._circles.append(csv_text([CIRCLE_COLUMNS]).encode("utf-8-sig"))
        self._parts.append(csv_text([("source", *self._rows.columns)]).encode("utf-8-sig"))

    def add(self, still: Still) -> None:
        result, source = still.result, literal(str(still.path))
        overlay = draw_still(still.image, result, still.region, still.path.name)
        # Two images may share a name, but their overlays do not.
        prefix = save_png(self._folder / "overlay", still.path.stem[:MAX_STEM], overlay).stem + "-"
        for part in result.records:
            if isinstance(part, JudgedPart) and part.crop is not None and (name := crop_name(part, prefix)):
                save_crop(self._folder, Crop(name, part.crop))
        self._parts.append(_encoded(source, (self._rows.cells(part, prefix) for part in result.records)))
        self._circles.append(_encoded(source, _circle_rows(result)))

    def close(self) -> None:
        self._circles.close()
        self._parts.close()


def _circle_rows(result: StillResult) -> list[Row]:
    pairs = sorted(zip(result.track_ids, result.circles, strict=True), key=lambda pair: (pair[0] or 0, -pair[1].radius))
    return [(part_id, *map(decimal, (c.x, c.y, c.radius, c.score))) for part_id, c in pairs]


def _encoded(source: str, rows: Iterable[Row]) -> bytes:
    return csv_text((source, *row) for row in rows).encode(errors="backslashreplace")
