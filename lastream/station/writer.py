"""Makes a run folder and its run.json, and chooses the outputs that fill it. `run` and `inspect` both use this."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lastream.config.job import Job
from lastream.outputs import run_folder
from lastream.outputs.clock import ClockWatch
from lastream.outputs.crops import Crops
from lastream.outputs.output import Output
from lastream.outputs.own_checks import FirstCheckError, MeasuredPartsTable
from lastream.outputs.quota import Quota, QuotaKeeper
from lastream.outputs.quota_ledger import NO_QUOTA
from lastream.outputs.recording import OverlayVideo, RawFrames
from lastream.outputs.run_folder import MANIFEST, DiskSync
from lastream.outputs.run_jobs import LotsTable, RecipesTable
from lastream.outputs.run_tables import (
    CirclesTable,
    EventsTable,
    FramesTable,
    PartRows,
    PartsTable,
    TriggersTable,
)
from lastream.outputs.stills import StillCirclesTable, StillOverlays
from lastream.sources import Source
from lastream.station.rehearsal import EjectorTable, ServedRehearsal


class RunWriter:
    """One run folder. Its lists of outputs are in the order in which to close them. Its methods raise OutputError."""

    def __init__(self, job: Job, out: Path | None, label: str, manifest: dict[str, Any]) -> None:
        self.folder = run_folder.create(out, label)
        self._job = job
        self._manifest: dict[str, Any] = manifest | {
            "job_id": job.id,
            "checks": [check.name for check in job.own_checks],
            "check_hashes": [check.source_hash for check in job.own_checks],
        }
        run_folder.write_manifest(self.folder, self._manifest)

    def outputs_for_stream(
        self,
        source: Source,
        rows: PartRows,
        record: bool,
        quota: Quota | None,
        others: Sequence[Output[Any]],
        served: ServedRehearsal | None = None,
    ) -> list[Output[Any]]:
        """Return a stream's outputs.

        `others` come after the tables, as they wait for those rows. events.csv comes late, to log the others' failures.
        """
        folder = self.folder
        job = self._job
        storage = quota or NO_QUOTA
        may_judge = job.judges or job.is_triggered or bool(job.number)  # in a folder of jobs, a later job may judge
        with self.writing():
            tables: list[Output[Any]] = [
                self._parts_table(rows, with_source=False),
                *self._triggers_table(with_source=bool(source.picture_names)),
            ]
            changes: list[Output[Any]] = [LotsTable(folder)]
            if may_judge:
                changes.append(RecipesTable(folder, job, storage))
            records = [MANIFEST, *(table.name for table in (*tables, *changes))]
            if quota:
                quota.begin(folder, self._manifest["run_id"], records)
            outputs = [*tables, *others, ClockWatch(folder, self._manifest), CirclesTable(folder, storage)]
            if may_judge or job.config.identify.keep_pictures:
                outputs.append(Crops(folder, storage))
            outputs += changes
            if job.own_checks:
                outputs.append(FirstCheckError())
            if served:  # run.json is saved again, as the source knows the belt's time zero only at its first frame
                outputs.append(EjectorTable(folder, storage, served, on_start=self._save_manifest))
            if record and job.config.record.raw:
                outputs.append(RawFrames(folder, job.config.record, storage))
            if record and job.config.record.overlay:
                outputs.append(OverlayVideo(folder, job.config.record, source.fps, source.name, storage))
            outputs += [FramesTable(folder, storage), DiskSync(folder, records), EventsTable(folder, storage)]
        return [*outputs, QuotaKeeper(quota)] if quota else outputs

    def outputs_for_stills(self) -> list[Output[Any]]:
        """Return the outputs of `inspect`. Separate pictures have no timings and no events."""
        folder = self.folder
        rows = PartRows(self._job.columns)
        with self.writing():
            tables = [self._parts_table(rows, with_source=True), *self._triggers_table(with_source=True)]
            records = [MANIFEST, *(table.name for table in tables)]
            return [*tables, StillCirclesTable(folder), Crops(folder), StillOverlays(folder), DiskSync(folder, records)]

    def add_totals(self, totals: dict[str, Any]) -> None:
        run_folder.add_totals(self.folder, self._manifest, totals)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turn an OSError into an OutputError that names the folder."""
        try:
            yield
        except OSError as error:
            raise run_folder.unwritable_error(self.folder, error) from error

    def _save_manifest(self) -> None:
        run_folder.write_manifest(self.folder, self._manifest, replace=True)

    def _parts_table(self, rows: PartRows, with_source: bool) -> PartsTable:
        if self._job.own_checks:
            return MeasuredPartsTable(self.folder, rows, with_source, self._job.declared_measurements)
        return PartsTable(self.folder, rows, with_source)

    def _triggers_table(self, with_source: bool) -> list[Output[Any]]:
        return [TriggersTable(self.folder, with_source)] if self._job.is_triggered else []
