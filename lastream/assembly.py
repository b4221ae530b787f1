"""Turns settings into objects. Nothing else knows the whole configuration, or which outputs there are."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from lastream import __version__
from lastream.config import Config, parse_config
from lastream.detector import Detector
from lastream.errors import InputError, LastreamError
from lastream.frame import Frame
from lastream.outputs import run_folder
from lastream.outputs.circles_table import CirclesTable
from lastream.outputs.events_table import EventsTable
from lastream.outputs.frames_table import FramesTable
from lastream.outputs.overlay_video import OverlayVideo
from lastream.outputs.parts_table import PartsTable
from lastream.outputs.raw_frames import RawFrames
from lastream.outputs.stills import Still, StillsFolder
from lastream.pipeline import Pipeline
from lastream.runtime.station import Station, Totals
from lastream.runtime.worker import Destination
from lastream.sources import Source
from lastream.sources.images import read_image
from lastream.tracking.sightings import group_circles


@dataclass(frozen=True, slots=True)
class RunOptions:
    label: str = "run"  # ends the name of a new folder
    out: Path | None = None
    record: bool = False
    realtime: bool = False
    max_frames: int | None = None


class Run:
    """A station that is ready to start, with its folder."""

    def __init__(self, source: Source, config: Config, options: RunOptions) -> None:
        self.source, self.options = source, options
        self.folder = run_folder.create(options.out, options.label)
        about_source = {"source_fps": source.fps, "source_read_back": source.read_back}
        self._manifest = _manifest(source.name, config, **about_source, live=source.live or options.realtime)
        run_folder.write_manifest(self.folder, self._manifest)
        try:
            destinations = _destinations(self.folder, source, config, options)
        except OSError as error:
            raise run_folder.unwritable(self.folder, error) from error
        self.station = Station(source, _pipeline(config), destinations, options.realtime, options.max_frames)

    def save_totals(self, totals: Totals) -> None:
        fields = asdict(totals)
        fields["error"] = str(self.station.error) if self.station.error else None
        for output in fields["outputs"]:
            del output["rescued"]
        run_folder.write_manifest(self.folder, self._manifest | {"ended_utc": _now(), "totals": fields}, replace=True)


class StillsRun:
    """The folder is made for the first image that could be read."""

    def __init__(self, config: Config, out: Path | None) -> None:
        self.folder: Path | None = None
        self._config, self._out = config, out
        self._stills: StillsFolder | None = None

    def add(self, still: Still) -> None:
        try:
            if self._stills is None:
                self.folder = run_folder.create(self._out, "inspect")
                run_folder.write_manifest(self.folder, _manifest("still images", self._config))
                self._stills = StillsFolder(self.folder)
            self._stills.add(still)
        except OSError as error:
            raise run_folder.unwritable(self.folder, error) from error

    def close(self) -> None:
        if self._stills:
            self._stills.close()


def inspect_still(path: Path, config: Config) -> Still:
    """Parts are numbered from the top of the image down."""
    image = read_image(path)
    try:
        circles = _pipeline(config, with_line=False).step(Frame(image, 0, 0.0)).circles
    except LastreamError as error:
        raise InputError(f"Cannot inspect {path}: {error}") from None
    parts = sorted((sighting.rims for sighting in group_circles(circles)[0]), key=lambda rims: (rims[0].y, rims[0].x))
    return Still(path, image, parts, config.counting.region)


class PastRun(BaseModel):
    """What a replay needs of a run.json."""

    class Counts(BaseModel):
        frames: int = Field(ge=0)

    version: str
    source_fps: float = Field(30.0, gt=0, allow_inf_nan=False)
    config: dict[str, Any]
    totals: Counts | None = None  # None if the run was killed, or is still going


def read_run(folder: Path) -> tuple[PastRun, Config]:
    origin = folder / run_folder.MANIFEST
    try:
        past = PastRun.model_validate(run_folder.read_manifest(folder))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{origin} is damaged: {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
    return past, parse_config(past.config, str(origin))


def _destinations(folder: Path, source: Source, config: Config, options: RunOptions) -> list[Destination[Any]]:
    """In the order in which they close. The log of events is last, to hear of the others' troubles."""
    destinations: list[Destination[Any]] = [PartsTable(folder), CirclesTable(folder)]
    if options.record and config.record.raw:
        destinations.append(RawFrames(folder, config.record))
    if options.record and config.record.overlay:
        destinations.append(OverlayVideo(folder, config.record, source.fps, source.name))
    return [*destinations, FramesTable(folder), EventsTable(folder)]


def _pipeline(config: Config, with_line: bool = True) -> Pipeline:
    counting = config.counting if with_line else config.counting.model_copy(update={"line": None})
    return Pipeline(Detector.from_settings(config.detector), counting)


def _manifest(source_name: str, config: Config, **about_source: object) -> dict[str, object]:
    return {
        "version": __version__,
        "source": source_name,
        **about_source,
        "started_utc": _now(),
        "seed": config.detector.seed,
        "config": config.model_dump(mode="json"),
    }


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
