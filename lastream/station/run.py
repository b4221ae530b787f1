"""Builds a station from a source and a job: its run folder, its pipeline and its outputs."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from lastream.config.folder import JobFolder
from lastream.config.job import Job
from lastream.config.links import OutputsSettings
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
from lastream.station.memory import StateKeeper, restore_state
from lastream.station.rehearsal import serve_rehearsal
from lastream.station.shift_check import ShiftCheck
from lastream.station.state_file import ResumedBatch, StateFile, StationState
from lastream.station.station import Station, Summary
from lastream.station.worker import require_saved
from lastream.station.writer import RunWriter
from lastream.values.errors import OutputError


@dataclass(frozen=True, slots=True)
class RunOptions:
    """How a run was asked for, apart from its source and its job."""

    label: str = "run"  # the command, which ends a new folder's name; only a "run" opens its job's links
    out: Path | None = None
    record: bool = False
    realtime: bool = False
    max_frames: int | None = None
    config_file: Path | None = None  # the job file, which a reload reads again
    parts_of: str | None = None  # for a replay: the id of the original run, which the parts' uids keep
    changes: Sequence[RecipeChange | LotChange] = ()  # for a replay: the original run's changes of job and lot
    batch: ResumedBatch | None = None  # for a replay: the batch that the original run resumed
    web_port: int | None = None  # overrides the job's outputs.web.port
    web_host: str | None = None
    web_allow_commands: bool = False  # turns on the job's outputs.web.allow_commands
    jobs: JobFolder | None = None  # the folder that the run's first job came from
    lot: str | None = None  # the first lot; by default a live station continues its last
    run_id: str = field(default_factory=new_run_id)

    def plant(self, job: Job) -> OutputsSettings:
        """Return the links to open. A replay opens none of the job's, as the plant must not get the parts twice."""
        plant = job.config.outputs if self.label == "run" else OutputsSettings()
        web_options = {"port": self.web_port, "host": self.web_host, "allow_commands": self.web_allow_commands}
        overrides = {key: value for key, value in web_options.items() if value}
        if not overrides:
            return plant
        web = (plant.web or WebSettings()).model_copy(update=overrides)
        return plant.model_copy(update={"web": web})

    def columns(self, job: Job) -> tuple[str, ...]:
        """Return the columns of parts.csv, which must serve every job that the run may change to."""
        if self.jobs:
            return self.jobs.columns
        columns = list(job.columns)
        for change in self.changes:
            if isinstance(change, RecipeChange):
                columns += change.job.columns
        if job.number:
            columns += ["recipe", "job"]
        return tuple(dict.fromkeys(columns))


class Run:
    """A station that is ready to start, with its folder."""

    def __init__(self, source: Source, job: Job, options: RunOptions, more_outputs: Sequence[Output[Any]] = ()) -> None:
        """The run owns the source from here on, and closes it if this fails. Raises LastreamError."""
        self._job = job
        live = source.live or options.realtime
        run_id = options.run_id
        columns = options.columns(job)
        state_file = _state_file(source, job, options)
        earlier, warnings = restore_state(state_file) if state_file else (StationState(), [])
        controls = Controls(lot=earlier.in_force.lot if options.lot is None else options.lot)
        self.controls = controls
        batch = options.batch or earlier.batch_for(job, controls.lot)
        context = LinkContext(job, run_id, source.name, columns, controls=controls, totals=dict(earlier.totals))
        link_settings = options.plant(job).links.values()
        has_commands = any(link.takes_commands for link in link_settings)
        check = ShiftCheck(context, earlier.check, is_enforced=options.label == "run", has_commands=has_commands)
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
            for settings in link_settings:
                links.append(open_link(settings, context))
                undo.callback(links[-1].close)
            self._writer = RunWriter(job, options.out, options.label, _manifest(source, job, options, live, batch))
            self.folder = self._writer.folder
            keepers = [StateKeeper(state_file, earlier, context, check, self.folder)] if state_file else []
            others = [*keepers, *links, *more_outputs]
            outputs = [check, *self._writer.outputs_for_stream(source, rows, options.record, quota, others, served)]
            rehearsal = served.rehearsal if served else None
            station = Station(
                source, pipeline, outputs, options.realtime, options.max_frames, context.health, controls, rehearsal
            )
            undo.pop_all()
        self.station = station
        for warning in warnings:
            station.tell(warning)
        for keeper in keepers:
            keeper.begin()
        for link in links:
            link.begin(self.folder)
        if controls.lot:
            station.begin_lot(controls.lot)
        self._announce_resumed_state(options, batch)
        station.repeat(options.changes)
        controls.trigger = station.trigger if station.takes_triggers else None
        if options.label in ("run", "demo"):  # other commands repeat a recording, with its own lots and checks
            controls.begin_lot = station.begin_lot
            check.take_commands(station.begin_shift_check)
        self._changeover = Changeover(self.station, source, job, controls, options.jobs, options.config_file)

    def reload(self) -> None:
        """Start a reload of the job, without waiting. If it is refused, an event says why and the run continues."""
        self._changeover.reload()

    def save_totals(self, summary: Summary) -> None:
        """Write the summary to run.json. A failure becomes the run's error, unless it already has one."""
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
        """Raise the error that ended the run early, or OutputError if an output failed."""
        if self.station.error:
            raise self.station.error
        require_saved(summary.outputs)

    def _announce_resumed_state(self, options: RunOptions, batch: ResumedBatch | None) -> None:
        lot = self.controls.lot
        size = self._job.config.counting.batch
        if lot and options.lot is None:
            self.station.tell(Event("lot", f"Going on with the last run's lot, {lot}. Give --lot for another."))
        if batch and size:
            self.station.tell(Event("batch", f"Going on with batch {batch.number:,}, at {batch.parts:,} of {size:,}."))


def _state_file(source: Source, job: Job, options: RunOptions) -> StateFile | None:
    """Return the station's state file. Only a run of a live source has one, as only it continues the last."""
    if not (source.live and options.label == "run"):
        return None
    return StateFile(parent_of(options.out), station_name(job.config.storage, source.name))


def _manifest(source: Source, job: Job, options: RunOptions, live: bool, batch: ResumedBatch | None) -> dict[str, Any]:
    """Return the fields with which run.json starts."""
    fields: dict[str, Any] = {
        "source_fps": source.fps,
        "source_read_back": source.read_back,
        "live": live,
        "white_level": source.white_level,
    }
    if job.number:
        fields["job"] = job.number
    if batch:
        fields["resumed_batch"] = asdict(batch)
    return opening_fields(source.name, job.version, run_id=options.run_id, **fields)
