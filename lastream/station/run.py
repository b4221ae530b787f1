"""A stream, its pipeline and its outputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lastream.config import load_config
from lastream.config.outputs import PlantSettings, WebSettings
from lastream.errors import ConfigError, require
from lastream.outputs import run_folder
from lastream.outputs.crops import Crops
from lastream.outputs.health import Health
from lastream.outputs.output import Event, Output, RecipeChange
from lastream.outputs.quota import Quota, QuotaKeeper, open_quota
from lastream.outputs.quota_ledger import NO_QUOTA
from lastream.outputs.recording import OverlayVideo, RawFrames
from lastream.outputs.run_folder import DiskSync, add_totals, new_run_id, opening_fields
from lastream.outputs.run_tables import CirclesTable, EventsTable, FramesTable, PartRows, PartsTable, RecipesTable
from lastream.pipeline import Job
from lastream.sources import Source
from lastream.station.station import Station, Summary


# MERGED The outputs that talk to other machines.
@contextmanager
def opening_plant(
    settings: PlantSettings, health: Health, columns: Sequence[str], run_id: str
) -> Iterator[list[Output[Any]]]:
    """Make the run's folder and its station within this block. If that fails, the plant hears nothing.

    Raises LastreamError, before the block, for a missing extra or certificate, or a port in use.
    """
    destinations: list[Output[Any]] = []
    with ExitStack() as undo:
        if settings.modbus:
            require("pymodbus", "modbus")
            from lastream.outputs.modbus import ModbusOutput

            destinations.append(ModbusOutput(settings.modbus, health, run=int(run_id[-8:], 16)))
            undo.callback(destinations[-1].close)
        if settings.mqtt:
            require("paho.mqtt", "mqtt")
            from lastream.outputs.mqtt import MqttOutput

            mqtt = MqttOutput(settings.mqtt, health, PartRows(columns, run_id), run_id)
            destinations.append(mqtt)
        yield destinations
        undo.pop_all()
    if settings.mqtt:
        mqtt.connect()


@contextmanager
def opening_page(
    settings: WebSettings | None, health: Health, job: Job, run_id: str, source_name: str
) -> Iterator[list[Output[Any]]]:
    """As `opening_plant`, for the live page."""
    if settings is None:
        yield []
        return
    require("tornado", "web")
    require("prometheus_client", "web")
    from lastream.web.output import WebOutput
    from lastream.web.state import PageState

    page = WebOutput(settings, health, PageState(job.tally, job.config.part), run_id, source_name)
    with ExitStack() as undo:
        undo.callback(page.close)
        yield [page]
        undo.pop_all()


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

    def save_totals(self, totals: Summary) -> None:
        fields = asdict(totals)
        fields |= fields.pop("inspection") or {}
        fields["error"] = str(self.station.error) if self.station.error else None
        for output in fields["outputs"]:
            del output["rescued"]
        add_totals(self.folder, self._manifest, fields)


def _destinations(
    folder: Path, source: Source, job: Job, options: RunOptions, rows: PartRows, run_id: str, quota: Quota | None
) -> list[Output[Any]]:
    """In the order in which they close. The log of events is late, to hear of the others' troubles."""
    record, storage = job.config.record, quota or NO_QUOTA
    records = [run_folder.MANIFEST, PartsTable.name, *[RecipesTable.name] * job.judges]
    if quota:
        quota.begin(folder, run_id, records)
    destinations: list[Output[Any]] = [PartsTable(folder, rows), CirclesTable(folder, storage)]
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
