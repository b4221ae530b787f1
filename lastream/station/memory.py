"""Saves and restores what a live station keeps over a restart: its lot, totals, batch and start-of-shift check.

The saved totals are counted from the run's tables on disk, and are saved with the number of bytes read from each table.
After a kill only the rows beyond that point are read, so the totals agree with the tables exactly.
"""

import csv
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from time import monotonic, time

from lastream.outputs.link import LinkContext
from lastream.outputs.output import Event, LotChange, Message, Output, RecipeChange
from lastream.outputs.run_folder import read_manifest
from lastream.outputs.run_jobs import LOTS_FILE, RECIPES_FILE
from lastream.outputs.run_tables import TRIGGERS_FILE, PartsTable
from lastream.outputs.table_reader import Cells, read_table, text_of_cell
from lastream.outputs.totals import JobLot, Totals
from lastream.station.shift_check import CheckRecord, ShiftCheck
from lastream.station.state_file import OpenRun, StateFile, StationState
from lastream.system.files import delete_abandoned_drafts
from lastream.system.scheduling import wait_for_live_frame
from lastream.values.batch import Batch
from lastream.values.errors import InputError
from lastream.values.part import PartKind
from lastream.values.verdict import Verdict

SAVE_EVERY_S = 30.0  # if there are new rows; a longer time loses nothing, but a restart has more rows to read
RETRY_S = 2.0
MAX_JOB_NAMES = 50
NOT_RESTORED = "state not restored"  # these two are kinds of event
NOT_SAVED = "state not saved"


class _RowCounter:
    """Reads a run's tables as they grow, and adds each row to the totals exactly once."""

    def __init__(self, folder: Path, run: OpenRun, totals: Totals) -> None:
        self.folder = folder
        self.totals = totals
        self.job_names = dict(run.job_names)
        self.counted_bytes = dict(run.counted_bytes)
        self.last_escape = ""  # the name of a known bad part or picture that passed

    def count_new_rows(self) -> None:
        """Count the rows written since the last call. On OSError or ValueError, the earlier rows stay counted."""
        for table in self.counted_bytes:
            for row in self._new_rows(table):
                self._count(table, row)
                wait_for_live_frame()

    def sync(self) -> None:
        """Flush the tables, so that a power cut cannot lose rows that are in the saved totals. Raises OSError."""
        for table in self.counted_bytes:
            with (self.folder / table).open("r+b") as file:
                os.fsync(file.fileno())

    def _count(self, table: str, row: Cells) -> None:
        job_name = self.job_names.get(int(row.get("recipe") or 1), "")
        key = JobLot(job_name, row["job_id"], text_of_cell(row["lot"]))
        kind = _kind_of(row)
        if table == TRIGGERS_FILE:
            self.totals.add_trigger(key, kind, time())
            name = f"trigger {row['frame']}"
        else:
            self.totals.add_part(key, kind, time())
            if row.get("batch"):
                batch = Batch.after(int(row["batch"]), int(row["batch_place"]), kind.fills_batch)
                self.totals.set_batch(key, batch, time())
            is_triggered = TRIGGERS_FILE in self.counted_bytes  # then the check is of pictures, not parts
            name = "" if is_triggered else f"part {row['part_id']}"
        if name and kind.shift_check and kind.verdict == Verdict.PASS:
            self.last_escape = name

    def _new_rows(self, table: str) -> Iterator[Cells]:
        """Yield the complete rows that are not counted yet. The last line may be half written."""
        with (self.folder / table).open("rb") as file:
            header = file.readline()
            columns = _cells(header)
            if os.fstat(file.fileno()).st_size < self.counted_bytes[table]:
                raise ValueError(f"{table} has been cut short")
            if not header.endswith(b"\n"):  # with a user's checks, the header is ended only by the first row
                return
            file.seek(max(self.counted_bytes[table], file.tell()))
            has_keys = {"job_id", "lot"} <= set(columns)
            row = b""
            for line in file:
                row += line
                if row.endswith(b"\n") and row.count(b'"') % 2 == 0:  # a quoted cell may hold a line break
                    cells = _cells(row)
                    if len(cells) != len(columns) or not has_keys:
                        raise ValueError(f"{table} is not as lastream wrote it")
                    yield dict(zip(columns, cells, strict=True))
                    self.counted_bytes[table] = file.tell()
                    row = b""


def _cells(row: bytes) -> list[str]:
    try:
        return next(csv.reader([row.decode("utf-8-sig")]), [])
    except csv.Error as error:
        raise ValueError(str(error)) from None


def _kind_of(row: Cells) -> PartKind:
    """Return what a row of parts.csv or triggers.csv adds to the totals."""
    return PartKind(
        crossed=row.get("crossed") != "false",
        verdict=row.get("verdict"),
        reasons=tuple(row.get("reasons", "").split()),
        class_name=None if row.get("piece_of") else text_of_cell(row.get("class", "")),
        shift_check=row.get("shift_check") == "true",
        lane=int(row["lane"]) if row.get("lane") else None,
        grade=text_of_cell(row.get("grade", "")),
        fills_batch=row.get("fills_batch") == "true",
    )


def restore_state(file: StateFile) -> tuple[StationState, list[Event]]:
    """Return the state that the last run left, even if it was killed, and warnings to show. This never raises."""
    try:
        state = file.read()
    except InputError as error:
        consequence = "The totals start from 0, and the lot and the last start-of-shift check are forgotten."
        return StationState(), [Event(NOT_RESTORED, f"{error} {consequence}")]
    warnings = []
    if file.is_outdated:
        lacking = "The totals lack its parts, and the lot may be an older one. Run the start-of-shift check again."
        warnings.append(Event(NOT_RESTORED, f"An earlier run could not write {file.path}. {lacking}"))
        partial = [(key, replace(totals, is_partial=True)) for key, totals in state.totals]
        state = replace(state, totals=partial, check=replace(state.check, passes={}))
    if state.open_run:
        state = _with_last_rows(state, state.open_run, file.path.parent, warnings.append)
    if state.check.is_running:
        warnings.append(Event("shift check cancelled", "The last run was cut off in a start-of-shift check."))
        state = replace(state, check=replace(state.check, is_running=False))
    return state, warnings


def _with_last_rows(state: StationState, run: OpenRun, parent: Path, warn: Callable[[Event], None]) -> StationState:
    """Return the state with the rows added that a killed run wrote after its last save."""
    counter = _RowCounter(parent / run.folder, run, Totals(dict(state.totals)))
    in_force = state.in_force
    try:
        if read_manifest(counter.folder).get("run_id") != state.run_id:
            raise ValueError("it holds another run now")
        for row in _rows_if_any(counter.folder, RECIPES_FILE):
            counter.job_names[int(row["recipe"])] = text_of_cell(row["job_name"])
        for row in _rows_if_any(counter.folder, LOTS_FILE):
            if not row["shift_check_parts"]:
                in_force = in_force._replace(lot=text_of_cell(row["lot"]))
        counter.count_new_rows()
    except (InputError, OSError, ValueError, LookupError, TypeError) as error:
        counter.totals.mark_partial(in_force, time())
        lacking = f"The totals may lack the last parts of {counter.folder}, which did not end cleanly"
        warn(Event(NOT_RESTORED, f"{lacking}: {_cause(error)}."))
    check = state.check.failed_by(counter.last_escape) if counter.last_escape else state.check
    return StationState(state.run_id, in_force, list(counter.totals.by_lot.items()), check)


def _rows_if_any(folder: Path, table: str) -> Iterator[Cells]:
    return read_table(folder, table) if (folder / table).exists() else iter(())


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).rstrip(".")


class StateKeeper(Output[RecipeChange | LotChange | CheckRecord]):
    """An output that saves the state periodically, and at each change of job, lot or check.

    It must be closed after the tables. Its failures are only warnings, as every row is still in the tables.
    """

    name = "the station's state"
    unit = "changes"
    fault = None

    def __init__(
        self, file: StateFile, earlier: StationState, context: LinkContext, check: ShiftCheck, folder: Path
    ) -> None:
        job = context.job
        tables = [PartsTable.name]
        if job.is_triggered:
            tables.append(TRIGGERS_FILE)
        run = OpenRun(folder.resolve().name, job_names={1: job.name}, counted_bytes=dict.fromkeys(tables, 0))
        self._file = file
        self._run_id = context.run_id
        self._known_run_ids = ("", earlier.run_id, context.run_id)
        self._counter = _RowCounter(folder.resolve(), run, Totals(dict(earlier.totals)))
        self._check = check
        self._picked_record = check.record
        self._saved: StationState | None = None
        self._due_s = float("inf")  # nothing is saved until `begin`
        self._last_failure = ""
        self._enter(JobLot(job.name, job.id, context.controls.lot))

    def start(self, tell: Callable[[Event], None]) -> None:
        self._tell = tell

    def begin(self) -> None:
        """Make the first save. Call this once the tables exist, and before the first frame."""
        delete_abandoned_drafts(self._file.path.parent)
        self._save()

    def pick(self, message: Message) -> RecipeChange | LotChange | CheckRecord | None:
        if isinstance(message, RecipeChange):
            # The name is noted here and not in `write`, so that it is known before any of the job's rows is counted.
            earlier = list(self._counter.job_names.items())[-MAX_JOB_NAMES:]
            self._counter.job_names = dict([*earlier, (message.number, message.job.name)])
            return message
        if isinstance(message, LotChange) and message.lot is not None:
            return message
        if self._check.record is not self._picked_record:  # every change of the record comes with an event
            self._picked_record = self._check.record
            return self._picked_record
        return None

    def write(self, item: RecipeChange | LotChange | CheckRecord) -> None:
        self._save(item)

    def idle(self) -> None:
        if monotonic() >= self._due_s:
            self._save()

    def close(self) -> None:
        self._save(has_ended=True)

    def _enter(self, key: JobLot) -> None:
        self._in_force = key
        self._counter.totals.enter(key, time())

    def _save(self, change: RecipeChange | LotChange | CheckRecord | None = None, has_ended: bool = False) -> None:
        is_counted = self._count_new_rows()
        if isinstance(change, RecipeChange):
            self._enter(self._in_force._replace(job_name=change.job.name, job_id=change.job.id))
        elif isinstance(change, LotChange) and change.lot is not None:
            self._enter(self._in_force._replace(lot=change.lot))
        counter = self._counter
        run = OpenRun(counter.folder.name, counter.job_names, dict(counter.counted_bytes))
        open_run = None if has_ended and is_counted else run
        totals = list(counter.totals.by_lot.items())
        state = StationState(self._run_id, self._in_force, totals, self._check.record, open_run)
        failure = "" if state == self._saved else self._write(state)
        self._due_s = monotonic() + (RETRY_S if failure else SAVE_EVERY_S)
        if failure and failure != self._last_failure:
            self._tell(Event(NOT_SAVED, f"A restart may lose the lot, the totals or the shift check. {failure}"))
        elif self._last_failure and not failure:
            self._tell(Event("output recovered", f"{self._file.path} is being written again."))
        self._last_failure = failure

    def _count_new_rows(self) -> bool:
        """Return False if the tables cannot be read. The run then stays open, so the next start retries or warns."""
        try:
            self._counter.count_new_rows()
            self._counter.sync()
        except (OSError, ValueError):
            return False
        return True

    def _write(self, state: StationState) -> str:
        """Write the state file. Return why that failed, or an empty string."""
        if self._saved_by() not in self._known_run_ids:
            return f"Another run has taken over {self._file.path}. Give each station its own storage.station."
        try:
            self._file.write(state)
        except OSError as error:
            if self._saved is None:  # after one save, the next start can count the rest from this run's tables
                self._file.mark_outdated()
            return f"Cannot write {self._file.path}: {_cause(error)}."
        self._saved = state
        return ""

    def _saved_by(self) -> str:
        """Return the id of the run that last wrote the state file, or an empty string."""
        try:
            return self._file.read().run_id
        except InputError:
            return ""
