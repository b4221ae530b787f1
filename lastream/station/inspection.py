"""`lastream inspect`: judges pictures one by one, and sends the results to a run folder's outputs as a station does."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lastream.config.job import Job
from lastream.outputs.output import Event, Message, PartReport, StillReport, TriggerReport
from lastream.outputs.own_checks import CHECK_EVENT
from lastream.outputs.run_folder import STILLS, opening_fields, tally_fields
from lastream.outputs.stills import StillOverlays
from lastream.pipeline import Pipeline
from lastream.pipeline.result import Result
from lastream.sources.images import ImageFile
from lastream.station.stills import inspect_still
from lastream.station.worker import Worker, require_saved
from lastream.station.writer import RunWriter
from lastream.values.batch import Batch
from lastream.values.errors import InputError, OutputError, SourceError
from lastream.values.frame import MissedPicture
from lastream.values.part import Tally


class Inspection:
    """One `inspect` command. Its folder is made with the first result, so a mistyped name leaves nothing behind."""

    def __init__(self, job: Job, out: Path | None, warn: Callable[[str], None]) -> None:
        self.totals = job.empty_tally
        self.triggers = Tally.empty(judging=True)  # with a triggered job: the totals of the pictures
        self._job = job
        self._out = out
        self._warn = warn
        self._pipeline = Pipeline(job)
        self._manifest = opening_fields(STILLS, job.version)
        self._writer: RunWriter | None = None
        self._workers: list[Worker[Any]] = []
        self._output_failures: list[Event] = []
        self._judged_pictures = 0
        self._batch = Batch()

    @property
    def folder(self) -> Path | None:
        return self._writer.folder if self._writer else None

    def judge(self, picture: ImageFile) -> Result:
        """Judge one picture, and save its results.

        Raises SourceError or InputError for a picture that cannot be used, and OutputError once a write has failed.
        """
        if self._output_failures:
            raise OutputError(f"In {self.folder}, {self._output_failures[0].message}. Give another folder with --out.")
        try:
            result = inspect_still(picture, self._pipeline)
        except (SourceError, InputError) as error:
            if self._job.is_triggered:
                missed = MissedPicture(self.triggers.counted, 0.0, str(error))
                self._publish(TriggerReport(self._pipeline.miss(missed), 0, source=str(picture)))
            raise
        if result.trigger:
            result = replace(result, trigger=replace(result.trigger, frame=self.triggers.counted))
        result = self._in_batches(result)
        self._record(picture, result)
        return result

    def close(self) -> None:
        """Close the outputs and save the totals. Raises OutputError if not everything was saved."""
        deliveries = [worker.close() for worker in self._workers]
        if self._writer:
            totals = {"frames": self._judged_pictures, **tally_fields(self.totals)}
            del totals["uncrossed"]
            if self.triggers.counted:
                totals["triggers"] = asdict(self.triggers)
            self._writer.add_totals(totals)
        require_saved(deliveries)

    def _in_batches(self, result: Result) -> Result:
        """Give the parts their batch places. The pipeline cannot, as it judges each still on its own."""
        if not result.batch_size:
            return result
        parts = []
        for part in result.parts:
            in_batch, self._batch = self._batch.take(part, result.batch_size)
            parts.append(part.with_fields(in_batch))
        return replace(result, parts=parts, totals=self._job.empty_tally.plus(parts), batch=self._batch)

    def _record(self, picture: ImageFile, result: Result) -> None:
        writer = self._open_writer()
        source = str(picture)
        with writer.writing():
            overlay = StillOverlays.claim(writer.folder, picture)
        self._publish(StillReport(result, picture, overlay))
        parts = tuple(PartReport(part, 0, crop_prefix=f"{overlay.stem}-", source=source) for part in result.parts)
        for part in parts:
            self._publish(part)
        if result.trigger:
            self._publish(TriggerReport.of(result.trigger, result.frame, 0, parts, source))
        self._judged_pictures += 1
        self.totals = self.totals.plus(result.parts)

    def _publish(self, message: Message) -> None:
        self._open_writer()
        for worker in self._workers:
            worker.send(message)
        if isinstance(message, TriggerReport):
            self.triggers = self.triggers.plus_kinds({message.trigger.kind: 1})

    def _note_event(self, event: Event) -> None:
        if event.kind == CHECK_EVENT:
            self._warn(event.message)
        else:
            self._output_failures.append(event)

    def _open_writer(self) -> RunWriter:
        """Return the writer, making the run folder and starting its outputs on the first call."""
        if not self._writer:
            self._writer = RunWriter(self._job, self._out, "inspect", self._manifest)
            outputs = self._writer.outputs_for_stills()
            self._workers = [Worker(output, self._note_event, hold_source=True) for output in outputs]
        return self._writer
