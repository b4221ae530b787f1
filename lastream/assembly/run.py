"""A stream, its pipeline and its outputs."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lastream.assembly.job import Job
from lastream.assembly.manifest import add_totals, new_run_id, opening_fields
from lastream.assembly.plant import opening_page, opening_plant
from lastream.config import load_config
from lastream.errors import ConfigError
from lastream.outputs import run_folder
from lastream.outputs.circles_table import CirclesTable
from lastream.outputs.crops import Crops
from lastream.outputs.disk_sync import DiskSync
from lastream.outputs.events_table import EventsTable
from lastream.outputs.frames_table import FramesTable
from lastream.outputs.overlay_video import OverlayVideo
from lastream.outputs.part_rows import PartRows
from lastream.outputs.parts_table import PartsTable
from lastream.outputs.plant_settings import PlantSettings
from lastream.outputs.quota import NO_QUOTA, Quota, QuotaKeeper, open_quota
from lastream.outputs.raw_frames import RawFrames
from lastream.outputs.recipes_table import RecipesTable
from lastream.outputs.web.settings import WebSettings
from lastream.runtime.health import Health
from lastream.runtime.messages import Event, RecipeChange
from lastream.runtime.station import Station, Totals
from lastream.runtime.worker import Destination
from lastream.sources import Source


@dataclass(frozen=True, slots=True)
class RunOptions:
    label: str = "run"  # ends the name of a new folder; only a "run" talks to the plant
    out: Path | None = None
    record: bool = False
    realtime: bool = False
    max_frames: int | None = None
    config_file: Path | None = None  # from which the recipe can be loaded again
    # For a replay, which sees the same parts under the same recipes as its run.
    parts_of: str | None = None
    recipe_changes: Sequence[RecipeChange] = ()
    web_port: int | None = None  # in place of the configuration's
    on_page: Callable[[WebSettings], None] = lambda page: None  # called once the live page is served


class Run:
    """A station that is ready to start, with its folder."""

    def __init__(self, source: Source, job: Job, options: RunOptions) -> None:
        self._job, self._config_file = job, options.config_file
        pipeline, health, live = job.pipeline(), Health(), source.live or options.realtime
        run_id = new_run_id()
        # A file's table depends on the file alone, so that two runs of it can be compared.
        rows = PartRows(job.columns, run_id if live else options.parts_of)
        quota = open_quota(options.out, job.config.storage, source.name)
        # A replay has its run's `outputs`, but the plant must not hear of those parts again.
        outputs = job.config.outputs if options.label == "run" else PlantSettings()
        web = outputs.web
        if options.web_port:
            web = (web or WebSettings()).model_copy(update={"port": options.web_port})
        with (
            opening_page(web, health, job, run_id, source.name) as page,
            opening_plant(outputs, health, job.columns, run_id) as plant,
        ):
            self.folder = run_folder.create(options.out, options.label)
            about_source = {"source_fps": source.fps, "source_read_back": source.read_back, "live": live}
            self._manifest = opening_fields(source.name, job.config, run_id=run_id, **about_source)
            run_folder.write_manifest(self.folder, self._manifest)
            try:
                destinations = _destinations(self.folder, source, job, options, rows, run_id, quota)
            except OSError as error:
                raise run_folder.unwritable(self.folder, error) from error
            destinations[1:1] = plant + page  # straight after parts.csv, whose rows the plant waits for
            self.station = Station(
                source, pipeline, destinations, options.realtime, options.max_frames, job.tally, health
            )
        if web:
            options.on_page(web)
        for change in options.recipe_changes:
            self.station.change_recipe(change.recipe, change.frame)

    def reload(self) -> None:
        """Read the configuration again and take its recipe. If anything is wrong with it, say so and go on."""
        try:
            if self._config_file is None:
                raise ConfigError("The run was started without --config.")
            recipe = self._job.recipe_from(load_config(self._config_file))
        except ConfigError as error:
            self.station.tell(Event("recipe refused", f"The recipe stays as it was. {error}"))
        else:
            self.station.change_recipe(recipe)

    def save_totals(self, totals: Totals) -> None:
        fields = asdict(totals)
        fields |= fields.pop("inspection") or {}
        fields["error"] = str(self.station.error) if self.station.error else None
        for output in fields["outputs"]:
            del output["rescued"]
        add_totals(self.folder, self._manifest, fields)


def _destinations(
    folder: Path, source: Source, job: Job, options: RunOptions, rows: PartRows, run_id: str, quota: Quota | None
) -> list[Destination[Any]]:
    """In the order in which they close. The log of events is late, to hear of the others' troubles."""
    record, storage = job.config.record, quota or NO_QUOTA
    records = [run_folder.MANIFEST, PartsTable.name, *[RecipesTable.name] * job.judges]
    if quota:
        quota.begin(folder, run_id, records)
    destinations: list[Destination[Any]] = [PartsTable(folder, rows), CirclesTable(folder, storage)]
    if job.judges:
        destinations += [Crops(folder, storage), RecipesTable(folder)]
    elif job.config.identify.keep_pictures:
        destinations.append(Crops(folder, storage))
    if options.record and record.raw:
        destinations.append(RawFrames(folder, record, storage))
    if options.record and record.overlay:
        destinations.append(OverlayVideo(folder, record, source.fps, source.name, storage))
    destinations += [FramesTable(folder, storage), DiskSync(folder, records), EventsTable(folder, storage)]
    return [*destinations, QuotaKeeper(quota)] if quota else destinations
