"""A stream, its pipeline and its outputs."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lastream.assembly.job import Job
from lastream.assembly.manifest import add_totals, opening_fields
from lastream.outputs import run_folder
from lastream.outputs.circles_table import CirclesTable
from lastream.outputs.crops import Crops
from lastream.outputs.events_table import EventsTable
from lastream.outputs.frames_table import FramesTable
from lastream.outputs.overlay_video import OverlayVideo
from lastream.outputs.parts_table import PartsTable
from lastream.outputs.raw_frames import RawFrames
from lastream.runtime.station import Station, Totals
from lastream.runtime.worker import Destination
from lastream.sources import Source


@dataclass(frozen=True, slots=True)
class RunOptions:
    label: str = "run"  # ends the name of a new folder
    out: Path | None = None
    record: bool = False
    realtime: bool = False
    max_frames: int | None = None


class Run:
    """A station that is ready to start, with its folder."""

    def __init__(self, source: Source, job: Job, options: RunOptions) -> None:
        pipeline = job.pipeline()
        self.folder = run_folder.create(options.out, options.label)
        about_source = {"source_fps": source.fps, "source_read_back": source.read_back}
        self._manifest = opening_fields(source.name, job.config, **about_source, live=source.live or options.realtime)
        run_folder.write_manifest(self.folder, self._manifest)
        try:
            destinations = _destinations(self.folder, source, job, options)
        except OSError as error:
            raise run_folder.unwritable(self.folder, error) from error
        self.station = Station(source, pipeline, destinations, options.realtime, options.max_frames, job.judges)

    def save_totals(self, totals: Totals) -> None:
        fields = asdict(totals)
        fields |= fields.pop("inspection") or {}
        fields["error"] = str(self.station.error) if self.station.error else None
        for output in fields["outputs"]:
            del output["rescued"]
        add_totals(self.folder, self._manifest, fields)


def _destinations(folder: Path, source: Source, job: Job, options: RunOptions) -> list[Destination[Any]]:
    """In the order in which they close. The log of events is last, to hear of the others' troubles."""
    record = job.config.record
    destinations: list[Destination[Any]] = [PartsTable(folder, job.gauges), CirclesTable(folder)]
    if job.judges:
        destinations.append(Crops(folder))
    if options.record and record.raw:
        destinations.append(RawFrames(folder, record))
    if options.record and record.overlay:
        destinations.append(OverlayVideo(folder, record, source.fps, source.name))
    return [*destinations, FramesTable(folder), EventsTable(folder)]
