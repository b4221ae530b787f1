"""Inspecting still images, and their run folder: two tables, overlays and crops."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lastream.errors import InputError, LastreamError
from lastream.files import RecordFile, save_png
from lastream.outputs import run_folder
from lastream.outputs.crops import CropFile, crop_name, save_crop
from lastream.outputs.display import draw_still
from lastream.outputs.run_folder import add_totals, opening_fields
from lastream.outputs.run_tables import PartRows
from lastream.outputs.table import Row, csv_text, decimal, literal
from lastream.part import JudgedPart
from lastream.pipeline import Job
from lastream.result import StillResult
from lastream.sources.images import read_image
from lastream.tracking.zone import Region

CIRCLE_COLUMNS = ("source", "part_id", "x_px", "y_px", "radius_px", "score")
MAX_STEM = 50  # characters, so that a file's name stays under 255 bytes


# MERGED The results for still images: two tables, overlays and crops. Nothing is queued; a failure raises.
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
                save_crop(self._folder, CropFile(name, part.crop))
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


# MERGED Still images, each through a pipeline of its own.
def inspect_still(path: Path, job: Job) -> Still:
    image = read_image(path)
    try:
        return Still(path, image, _without_pieces(job.pipeline().still(image)), job.config.counting.region)
    except LastreamError as error:
        raise InputError(f"Cannot inspect {path}: {error}") from None


def _without_pieces(result: StillResult) -> StillResult:
    """What the model found to be a piece of another part is no part itself."""
    hosts = {part.part_id: part.piece_of for part in result.records if isinstance(part, JudgedPart) and part.piece_of}
    return replace(
        result,
        track_ids=[number and hosts.get(number, number) for number in result.track_ids],
        in_view=[part for part in result.in_view if part.id not in hosts],
        records=[part for part in result.records if part.part_id not in hosts],
        outlines=[outline for outline in result.outlines if outline.part_id not in hosts],
    )


class StillsRun:
    """The folder is made for the first image that could be read."""

    def __init__(self, job: Job, out: Path | None) -> None:
        self.folder: Path | None = None
        self.tally = job.tally
        self._job, self._out = job, out
        self._manifest = opening_fields("still images", job.config)
        self._stills: StillsFolder | None = None
        self._images = self._parts = 0

    def add(self, still: Still) -> None:
        try:
            if self._stills is None:
                self.folder = run_folder.create(self._out, "inspect")
                run_folder.write_manifest(self.folder, self._manifest)
                self._stills = StillsFolder(self.folder, self._job.columns)
            self._stills.add(still)
        except OSError as error:
            raise run_folder.unwritable(self.folder, error) from error
        self._images += 1
        self._parts += len(still.result.records)
        self.tally = self.tally and self.tally.plus(still.result.records)

    def close(self) -> None:
        if self._stills and self.folder:
            self._stills.close()
            totals: dict[str, object] = {"frames": self._images, "counted": self._parts}
            add_totals(self.folder, self._manifest, totals | (asdict(self.tally) if self.tally else {}))
