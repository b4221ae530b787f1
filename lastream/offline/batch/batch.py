"""A batch and its folder: which recordings are left, in which order they run, and the summary of their outcomes."""

import os
import re
import secrets
import shutil
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel

from lastream.offline.batch.recordings import Recording, fingerprint
from lastream.offline.batch.task import Outcome, Status, Task, count_pixels, failure, run_task
from lastream.offline.batch.workers import Pending, Workers
from lastream.outputs import run_folder
from lastream.outputs.table import Row, csv_text, decimal, text_cell
from lastream.system.files import move, write_atomically
from lastream.values.errors import LastreamError, OutputError
from lastream.values.verdict import Verdict

SUMMARY_FILE = "summary.csv"
COLUMNS = ("source", "folder", "status", "frames", "counted", "uncrossed", *Verdict, "seconds", "message")
# Text that a spreadsheet would turn into a number or a date, as it would 0012, 1e5 and 2026-03-01.
LOOKS_NUMERIC = re.compile(r"\s*\d[\d\s.,:/eE+-]*")

RECEIPT_FILE = "batch.json"
WORK_FOLDER = ".lastream-batch"  # holds the lock and the unfinished runs
SUPERSEDED = "superseded"  # the folder that outdated runs are moved to
STAGING_NAME = re.compile(r"unfinished-[0-9a-f]{16}")
MAX_NAME_LENGTH = 50  # in characters, so that a folder's name stays under 255 bytes

POLL_S = 0.05


class Receipt(BaseModel):
    """The batch.json in a run's folder. It says what the run was made from, so that a later batch can reuse it."""

    format_version: Literal[1] = 1
    source: str  # a file: URI, as a path need not be valid UTF-8
    state: str  # the digest of the recording's files
    settings: str  # the digest of the job, the checks and lastream's version
    sizes: dict[str, int]  # the bytes in each of the run's files, to notice one that was deleted or cut short
    outcome: Outcome


class BatchFolder:
    """The folder of results. Each run is made in `staging`, and is moved beside the others only when it is complete."""

    def __init__(self, out: Path) -> None:
        self.path = out
        self.staging = out.absolute() / WORK_FOLDER / _new_staging_name()
        self.staging.mkdir()
        self._folder_names: dict[str, str] = {}  # by the recording's real path
        self._earlier_runs: dict[str, list[tuple[Path, Receipt]]] = {}  # by the receipt's source
        for path in sorted(out.glob(f"*/{RECEIPT_FILE}")):
            with suppress(OSError, ValueError):  # a folder without a valid receipt is not ours, and is left alone
                receipt = Receipt.model_validate_json(path.read_bytes())
                self._earlier_runs.setdefault(receipt.source, []).append((path.parent, receipt))

    def reusable_outcome(self, recording: Recording) -> Outcome | None:
        """Return the outcome of an earlier, intact run of the same files with the same settings, if there is one."""
        for folder, receipt in self._earlier_runs.get(_source_uri(recording), ()):
            is_current = receipt.state == recording.files_digest and receipt.settings == recording.settings.digest
            if is_current and receipt.sizes.items() <= _file_sizes(folder).items():
                return receipt.outcome.model_copy(update={"folder": folder.name})
        return None

    def supersede_earlier_runs(self, recordings: Sequence[Recording]) -> int:
        """Move the earlier runs of these recordings aside, with any files that were added. Return how many moved."""
        outdated = []
        for recording in recordings:
            outdated += [folder for folder, _ in self._earlier_runs.pop(_source_uri(recording), ())]
        superseded = self.path / SUPERSEDED
        for folder in outdated:
            superseded.mkdir(exist_ok=True)
            move(folder, superseded / _free_name(folder.name, _names_in(superseded)))
        return len(outdated)

    def choose_folder_names(self, recordings: Sequence[Recording]) -> None:
        """Name each run after its recording and, where that name is not unique, after the recording's folder too."""
        taken = _names_in(self.path) | {SUPERSEDED, SUMMARY_FILE}
        uses = Counter(_folder_name(recording.path).casefold() for recording in recordings)
        for recording in recordings:
            name = _folder_name(recording.path)
            if uses[name.casefold()] > 1 or name.casefold() in taken:
                name = f"{_folder_name(recording.path.parent)[:10]}-{name}"
            name = _free_name(name, taken)
            self._folder_names[recording.real_path] = name
            taken.add(name.casefold())

    def publish(self, recording: Recording, outcome: Outcome) -> Outcome:
        """Move a finished run out of `staging`, with its receipt. Return the outcome with the folder's final name."""
        staged = self.staging / outcome.folder
        name = self._folder_names[recording.real_path]
        if os.path.lexists(self.path / name):  # someone has taken the name since it was chosen
            name = _free_name(name, _names_in(self.path))
        outcome = outcome.model_copy(update={"folder": name, "message": _encodable(outcome.message)})
        receipt = Receipt(
            source=_source_uri(recording),
            state=recording.files_digest,
            settings=recording.settings.digest,
            sizes=_file_sizes(staged),
            outcome=outcome,
        )
        (staged / RECEIPT_FILE).write_text(receipt.model_dump_json(indent=2) + "\n", encoding="utf-8")
        move(staged, self.path / name)
        return outcome


@contextmanager
def locked_batch_folder(out: Path) -> Iterator[BatchFolder]:
    """Lock the folder of results for one batch. The lock is freed even if the process is killed.

    Raises OutputError if the folder cannot be written, or another batch has it.
    """
    run_folder.check_unused(out, [run_folder.MANIFEST])
    try:
        _check_summary_is_ours(out)
        (out / WORK_FOLDER).mkdir(parents=True, exist_ok=True)
        with FileLock(out / WORK_FOLDER / "lock", blocking=False):
            _remove_unfinished(out)
            try:
                yield BatchFolder(out)
            finally:
                _remove_unfinished(out)
    except Timeout:
        raise OutputError(f"Another batch is working in {out}. Wait for it, or give another --out.") from None
    except OSError as error:
        raise run_folder.unwritable_error(out, error) from error


class Batch:
    """One call of `lastream batch`: `outcomes` has an entry for each input, and `left` the recordings to run."""

    def __init__(
        self, folder: BatchFolder, inputs: Sequence[str], recordings: Sequence[Recording], refused: Mapping[str, str]
    ) -> None:
        self._folder = folder
        self.outcomes = dict.fromkeys(inputs, Outcome(status=Status.LEFT))
        self.outcomes |= {given: failure(cause) for given, cause in refused.items()}
        for recording in recordings:
            if earlier := folder.reusable_outcome(recording):
                self.outcomes[recording.given] = earlier
        self.left = [each for each in recordings if self.outcomes[each.given].status == Status.LEFT]
        self._tasks = [Task(recording, folder.staging, number) for number, recording in enumerate(self.left)]
        self._pixels = [0] * len(self._tasks)  # each task's amount of work
        self._running: dict[int, Pending] = {}
        self._shares_done = [0.0] * len(self._tasks)

    def begin(self) -> int:
        """Move outdated runs aside, and return how many. Done first, it leaves none in place even after a kill."""
        self.save_summary()
        outdated = self._folder.supersede_earlier_runs(self.left)
        self._folder.choose_folder_names(self.left)
        return outdated

    def save_summary(self) -> None:
        _write_summary(self._folder.path, self.outcomes)

    def run(self, workers: Workers) -> Iterator[list[str]]:
        """Run what is left. Many times a second, yield the inputs that have just ended. Leave the loop to stop."""
        pixel_counts = [workers.submit(partial(count_pixels, task)) for task in self._tasks]
        for number, pending in enumerate(pixel_counts):
            while not pending.done():
                yield []
                _wait(workers)
            pixels = _result_or_failure(pending, workers)
            self._pixels[number] = 0 if isinstance(pixels, Outcome) else pixels
        # The longest go first, so that no worker is left with a long one when the others have finished.
        for task in sorted(self._tasks, key=lambda task: -self._pixels[task.number]):
            self._running[task.number] = workers.submit(partial(run_task, task))
        while self._running:
            _wait(workers)
            ended = [number for number, pending in self._running.items() if pending.done()]
            for number in ended:
                outcome = _result_or_failure(self._running.pop(number), workers)
                self._record_outcome(number, outcome)
            yield [self.left[number].given for number in ended]

    def share_done(self) -> float:
        """Return the share of the work that is done, from 0 to 1, by the workers' progress files."""
        for path in self._folder.staging.glob("*.progress"):
            number = int(path.stem)
            self._shares_done[number] = max(self._shares_done[number], self._tasks[number].share_done())
        done = sum(share * pixels for share, pixels in zip(self._shares_done, self._pixels, strict=True))
        return done / max(sum(self._pixels), 1)

    def _record_outcome(self, number: int, outcome: Outcome) -> None:
        recording = self.left[number]
        self._shares_done[number] = 1.0
        self._tasks[number].progress_file.unlink(missing_ok=True)
        if outcome.folder and _has_changed(recording):
            outcome = failure("It changed while the batch was running.")
        if outcome.folder:
            outcome = self._folder.publish(recording, outcome)
        self.outcomes[recording.given] = outcome


def _wait(workers: Workers) -> None:
    time.sleep(POLL_S)
    workers.check()


def _result_or_failure(pending: Pending, workers: Workers) -> Any:  # noqa: ANN401 - whatever the call returns
    try:
        return pending.result()
    except Exception as error:  # a cluster has errors of its own
        workers.check()
        return failure(str(error) or type(error).__name__)


def _has_changed(recording: Recording) -> bool:
    try:
        return fingerprint(recording.path).digest != recording.files_digest
    except LastreamError:
        return True


def _source_uri(recording: Recording) -> str:
    return Path(recording.real_path).as_uri()


def _encodable(text: str) -> str:
    """Escape what UTF-8 cannot hold, such as the bytes of a file name in another encoding."""
    return text.encode(errors="backslashreplace").decode()


def _file_sizes(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in folder.iterdir() if path.is_file()}


def _folder_name(path: Path) -> str:
    """Return the path's own name, changed so that any file system takes it and it is not hidden."""
    name = Path(os.path.normpath(path)).name if path.is_dir() else path.stem
    return re.sub(r'[\x00-\x1f<>:"\\|?*\ud800-\udfff]', "_", name)[:MAX_NAME_LENGTH].strip(". ") or "recording"


def _names_in(folder: Path) -> set[str]:
    return {path.name.casefold() for path in folder.iterdir()}


def _free_name(name: str, taken: set[str]) -> str:
    """Return `name`, with -2, -3 and so on added if it is taken. `taken` holds case-folded names."""
    candidates = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(candidate for candidate in candidates if candidate.casefold() not in taken)


def _new_staging_name() -> str:
    return f"unfinished-{secrets.token_hex(8)}"


def _remove_unfinished(out: Path) -> None:
    for path in (out / WORK_FOLDER).glob("*"):
        if STAGING_NAME.fullmatch(path.name):
            with suppress(OSError):
                # The rename stops a cluster's workers even if they are making files faster than these are removed.
                renamed = path.rename(path.with_name(_new_staging_name()))
                shutil.rmtree(renamed)


def _check_summary_is_ours(out: Path) -> None:
    if not os.path.lexists(out / SUMMARY_FILE):
        return
    with (out / SUMMARY_FILE).open(encoding="utf-8-sig", errors="replace") as file:
        if not file.readline(1000).startswith(",".join(COLUMNS)):
            raise OutputError(f"{out / SUMMARY_FILE} is not as a batch wrote it. Move it away, or give another --out.")


def _write_summary(out: Path, outcomes: Mapping[str, Outcome]) -> None:
    """Write summary.csv, with a row for each input of this batch."""
    classes = list(dict.fromkeys(name for outcome in outcomes.values() for name in outcome.classes))
    header = (*COLUMNS, *(f"class_{name}" for name in classes))
    rows = (_summary_row(given, outcome, classes) for given, outcome in outcomes.items())
    # Excel reads the accents in file names only after a byte order mark.
    write_atomically(out / SUMMARY_FILE, csv_text([header, *rows]).encode("utf-8-sig", "backslashreplace"))


def _summary_row(given: str, outcome: Outcome, classes: list[str]) -> Row:
    return (
        _text_cell(given),
        _text_cell(outcome.folder),
        outcome.status,
        outcome.frames,
        outcome.counted,
        outcome.uncrossed,
        *(outcome.verdicts.get(verdict) for verdict in Verdict),
        decimal(outcome.seconds, 1),
        _text_cell(outcome.message),
        *(outcome.classes.get(name) for name in classes),
    )


def _text_cell(text: str) -> str:
    """Return a cell that a spreadsheet keeps as text, and takes for no number, date or formula."""
    text = text.replace("\r", "\\r")  # the CSV writer would leave a carriage return unquoted
    return f"'{text}" if LOOKS_NUMERIC.fullmatch(text) else text_cell(text)
