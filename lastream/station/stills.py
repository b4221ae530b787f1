"""Inspecting still images, and their run folder: two tables, overlays and crops."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from lastream.config.job import Job
from lastream.outputs import run_folder
from lastream.outputs.crops import CropFile, save_crop
from lastream.outputs.display import draw_still
from lastream.outputs.run_folder import add_totals, opening_fields, tally_fields
from lastream.outputs.run_tables import PartRows
from lastream.outputs.table import Row, csv_text, decimal, literal
from lastream.pipeline import Pipeline
from lastream.pipeline.result import Result
from lastream.sources.images import ImageFile, read_image
from lastream.system.files import RecordFile, save_png
from lastream.values.errors import InputError, LastreamError
from lastream.values.frame import Frame

CIRCLE_COLUMNS = ("source", "part_id", "x_px", "y_px", "radius_px", "score")
MAX_STEM = 50  # characters, so that a file's name stays under 255 bytes


class Snapshot(NamedTuple):
    """A still that is in memory."""

    name: str
    frame: Frame

    def __str__(self) -> str:
        return self.name


Still = ImageFile | Snapshot


def frame_of(still: Still) -> Frame:
    return still.frame if isinstance(still, Snapshot) else Frame(read_image(still))


def inspect_still(still: Still, pipeline: Pipeline) -> Result:
    frame = frame_of(still)
    try:
        return pipeline.inspect(frame)
    except LastreamError as error:
        raise InputError(f"Cannot inspect {still}: {error}") from None


class StillsRun:
    """The run folder of `lastream inspect`. It is made when the first image has been inspected."""

    def __init__(self, job: Job, out: Path | None) -> None:
        self.folder: Path | None = None
        self.tally = job.tally
        self._job, self._out = job, out
        self._manifest = opening_fields("still images", job.config)
        self._stills: _StillsFolder | None = None
        self._images = 0

    def add(self, path: ImageFile, result: Result) -> None:
        try:
            if self._stills is None:
                self.folder = run_folder.create(self._out, "inspect")
                run_folder.write_manifest(self.folder, self._manifest)
                self._stills = _StillsFolder(self.folder, self._job.columns)
            self._stills.add(path, result)
        except OSError as error:
            raise run_folder.unwritable(self.folder, error) from error
        self._images += 1
        self.tally = self.tally.plus(result.parts)

    def close(self) -> None:
        if self._stills and self.folder:
            self._stills.close()
            totals = {"frames": self._images, **tally_fields(self.tally)}
            del totals["uncrossed"]
            add_totals(self.folder, self._manifest, totals)


class _StillsFolder:
    """Writes each result at once, with no queue, so a failure raises."""

    def __init__(self, folder: Path, columns: Sequence[str]) -> None:
        self._folder, self._rows = folder, PartRows(columns)
        (folder / "overlay").mkdir()
        self._circles, self._parts = RecordFile(folder / "circles.csv"), RecordFile(folder / "parts.csv")
        # These tables hold file names, whose accents Excel reads only after a byte order mark.
        self._circles.append(csv_text([CIRCLE_COLUMNS]).encode("utf-8-sig"))
        self._parts.append(csv_text([("source", *self._rows.columns)]).encode("utf-8-sig"))

    def add(self, path: ImageFile, result: Result) -> None:
        source = literal(str(path))
        # Two images may share a name, but their overlays do not.
        prefix = save_png(self._folder / "overlay", path.stem[:MAX_STEM], draw_still(result, path.name)).stem + "-"
        for part in result.parts:
            if crop := CropFile.of(part, prefix):
                save_crop(self._folder, crop)
        self._parts.append(_encoded(source, (self._rows.cells(part, prefix) for part in result.parts)))
        self._circles.append(_encoded(source, _circle_rows(result)))

    def close(self) -> None:
        self._circles.close()
        self._parts.close()


def _circle_rows(result: Result) -> list[Row]:
    pairs = sorted(zip(result.track_ids, result.circles, strict=True), key=lambda pair: (pair[0] or 0, -pair[1].radius))
    return [(part_id, *map(decimal, (c.x, c.y, c.radius, c.score))) for part_id, c in pairs]


def _encoded(source: str, rows: Iterable[Row]) -> bytes:
    return csv_text((source, *row) for row in rows).encode(errors="backslashreplace")
