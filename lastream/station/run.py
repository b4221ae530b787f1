"""Builds a station from a source and a job: its run folder, its pipeline and its outputs."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from lastream.config.folder import JobFolder
from lastream.config.job import Job
from lastream.config.links import PlantSettings
from lastream.config.links.web import WebSettings
from lastream.outputs.controls import Controls
from lastream.outputs.link import LinkContext, open_link
from lastream.outputs.output import Event, LotChange, Output, RecipeChange
from lastream.outputs.quota import open_quota, station_name
from lastream.outputs.recording import RawFrames
from lastream.outputs.run_folder import new_run_id, opening_fields, parent_of, tally_fields
from lastream.outputs.run_tables import PartRows
from lastream.pipeline import Pipeline
from lastream.sources import Source
from lastream.station.changeover import Changeover
from lastream.station.memory import StateKeeper, recall
from lastream.station.rehearsal import serve_rehearsal
from lastream.station.shift_check import ShiftCheck
from lastream.station.state_file import ResumedBatch, StateFile, StationState
from lastream.station.station import Station, Summary
from lastream.station.worker import require_saved
from lastream.station.writer import RunWriter
from lastream.values.errors import OutputError


@dataclass(frozen=True, slots=True)
class RunOptions:
    label: str = "run"  # ends the name of a new folder; only a "run" opens the links of its job
    out: Path | None = None
    record: bool = False
    realtime: bool = False
    max_frames: int | None = None
    config_file: Path | None = None  # from which the recipe can be loaded again
    parts_of: str | None = None  # for a replay: the id of the original run, which the parts' uids keep
    changes: Sequence[RecipeChange | LotChange] = ()  # for a replay: those of the original run
    batch: ResumedBatch | None = None  # for a replay: with which the original run went on
    web_port: int | None = None  # in place of the configuration's
    web_host: str | None = None
    jobs: JobFolder | None = None  # which the run's first job has come from
    lot: str | None = None  # with which it starts; by default a live station goes on with its last
    run_id: str = field(default_factory=new_run_id)

    def plant(self, job: Job) -> PlantSettings:
        """The links to other machines. A replay has none of the job's, as they must not get the same parts again."""
        plant = job.config.outputs if self.label == "run" else PlantSettings()
        given = {key: value for key, value in (("port", self.web_port), ("host", self.web_host)) if value}
        if not given:
            return plant
        page = (plant.web or WebSettings()).model_copy(update=given)
        return plant.model_copy(update={"web": page})

    def columns(self, job: Job) -> tuple[str, ...]:
        """Of parts.csv."""
        if self.jobs:
            return self.jobs.columns
        later_jobs = [change.job for change in self.changes if isinstance(change, RecipeChange)]
        later = [column for each in later_jobs for column in each.columns]
        return tuple(dict.fromkeys([*job.columns, *later, *["recipe", "job"] * bool(job.number)]))


class Run:
    """A station that is ready to start, with its folder."""

    def __init__(self, source: Source, job: Job, options: RunOptions, more_outputs: Sequence[Output[Any]] = ()) -> None:
        """It takes over the source, and closes it on failure. Raises LastreamError."""
        self._job = job
        live = source.live or options.realtime
        run_id, columns = options.run_id, options.columns(job)
        state_file = _state_file(source, job, options)
        earlier, warnings = recall(state_file) if state_file else (StationState(), [])
        self.controls = controls = Controls(lot=earlier.in_force.lot if options.lot is None else options.lot)
        batch = options.batch or earlier.batch_for(job, controls.lot)
        context = LinkContext(job, run_id, source.name, columns, controls=controls, totals=dict(earlier.totals))
        plant = options.plant(job).links.values()
        check = ShiftCheck(context, earlier.check, options.label == "run", any(link.takes_commands for link in plant))
        # Parts from a file get no run id, so that two runs of that file give the same table.
        rows = PartRows(columns, run_id if live else options.parts_of)
        with ExitStack() as undo:
            undo.callback(source.close)
            pipeline = Pipeline(job)
            if batch:
                pipeline.begin_lot(batch.lot)
                pipeline.resume_batch(batch.number, batch.parts)
            quota = open_quota(options.out, job.config.storage, source.name)
            served = serve_rehearsal(source, job) if options.label == "run" else None
            if served:
                undo.callback(served.close)
            links = []
            for settings in plant:
                links.append(open_link(settings, context))
                undo.callback(links[-1].close)
            self._writer = RunWriter(job, options.out, options.label, _manifest(source, job, options, live, batch))
            self.folder = self._writer.folder
            keepers = [StateKeeper(state_file, earlier, context, check, self.folder)] if state_file else []
            others = [*keepers, *links, *more_outputs]
            outputs = [check, *self._writer.outputs_for_stream(source, rows, options.record, quota, others, served)]
            rehearsal = served.rehearsal if served else None
            self.station = station = Station(
                source, pipeline, outputs, options.realtime, options.max_frames, context.health, controls, rehearsal
            )
            undo.pop_all()
        for warning in warnings:
            station.tell(warning)
        for keeper in keepers:
            keeper.begin()
        for link in links:
            link.begin(self.folder)
        if controls.lot:
            station.begin_lot(controls.lot)
        self._tell_what_goes_on(options, batch)
        station.repeat(options.changes)
        controls.trigger = station.trigger if station.takes_triggers else None
        if options.label in ("run", "demo"):  # the others repeat a recording, with the changes that it had
            controls.begin_lot = station.begin_lot
            check.take_commands(station.begin_shift_check)
        self._changeover = Changeover(self.station, source, job, controls, options.jobs, options.config_file)

    def reload(self) -> None:
        """Read the job again and take its recipe. If anything is wrong with it, say so and go on. It does not wait."""
        self._changeover.reload()

    def save_totals(self, summary: Summary) -> None:
        """A failure to do so becomes the run's error, unless it has one."""
        fields = tally_fields(summary)
        fields["error"] = str(self.station.error) if self.station.error else None
        del fields["folder"]
        for name in ("triggers", "ejector"):
            if fields[name] is None:
                del fields[name]
        for output in fields["outputs"]:
            del output["rescued"]
            if output["name"] == RawFrames.name and self._job.config.record.around_s:
                fields["recorded_frames"] = output["written"] + output["lost"]
        try:
            self._writer.add_totals(fields)
        except OutputError as error:
            self.station.error = self.station.error or error

    def raise_failure(self, summary: Summary) -> None:
        """Raises what ended the run early, or OutputError if an output failed."""
        if self.station.error:
            raise self.station.error
        require_saved(summary.outputs)

    def _tell_what_goes_on(self, options: RunOptions, batch: ResumedBatch | None) -> None:
        lot, size = self.controls.lot, self._job.config.counting.batch
        if lot and options.lot is None:
            self.station.tell(Event("lot", f"Going on with the last run's lot, {lot}. Give --lot for another."))
        if batch and size:
            self.station.tell(Event("batch", f"Going on with batch {batch.number:,}, at {batch.parts:,} of {size:,}."))


def _state_file(source: Source, job: Job, options: RunOptions) -> StateFile | None:
    """Only a camera's runs follow on from one another."""
    if not (source.live and options.label == "run"):
        return None
    return StateFile(parent_of(options.out), station_name(job.config.storage, source.name))


def _manifest(source: Source, job: Job, options: RunOptions, live: bool, batch: ResumedBatch | None) -> dict[str, Any]:
    about = {"source_fps": source.fps, "source_read_back": source.read_back, "live": live}
    about |= {"white_level": source.white_level}
    about |= {"job": job.number} if job.number else {}
    about |= {"resumed_batch": asdict(batch)} if batch else {}
    return opening_fields(source.name, job.version, run_id=options.run_id, **about)
