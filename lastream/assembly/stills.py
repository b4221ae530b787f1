"""Still images, each through a pipeline of its own."""

from dataclasses import asdict, replace
from pathlib import Path

from lastream.assembly.job import Job
from lastream.assembly.manifest import add_totals, opening_fields
from lastream.errors import InputError, LastreamError
from lastream.inspection.verdict import JudgedPart
from lastream.outputs import run_folder
from lastream.outputs.stills import Still, StillsFolder
from lastream.pipeline import StillResult
from lastream.sources.images import read_image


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
