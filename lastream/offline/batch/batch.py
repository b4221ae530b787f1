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
from lastream.outputs.table import Row, csv_text, decimal, literal
from lastream.system.files import move, write_atomically
from lastream.values.errors import LastreamError, OutputError
from lastream.values.verdict import Verdict

SUMMARY_FILE = "summary.csv"
COLUMNS = ("source", "folder", "status", "frames", "counted", "uncrossed", *Verdict, "seconds", "message")
# What a spreadsheet would turn into a number or a date, as it would 0012, 1e5 and 2026-03-01.
NUMERIC = re.compile(r"\s*\d[\d\s.,:/eE+-]*")

RECEIPT = "batch.json"
OWN_FOLDER = ".lastream-batch"  # holds the lock and the unfinished runs
SUPERSEDED = "superseded"
STAGING_NAME = re.compile(r"unfinished-[0-9a-f]{16}")
MAX_STEM = 50  # characters, so that a name stays under 255 bytes

POLL_S = 0.05


class Receipt(BaseModel):
    """batch.json in a run's folder: what the run was made from, so that a later call can keep it."""

    format_version: Literal[1] = 1
    source: str  # quoted, as a path need not be UTF-8
    state: str
    settings: str
    sizes: dict[str, int]  # of the run's files, to notice one that was deleted or cut short
    outcome: Outcome


class BatchFolder:
    """A run is made in the staging folder, and appears beside the others by one rename, with its receipt."""

    def __init__(self, out: Path) -> None:
        self.path = out
        self.staging = out.absolute() / OWN_FOLDER / f"unfinished-{secrets.token_hex(8)}"
        self.staging.mkdir()
        self._names: dict[str, str] = {}
        self._runs: dict[str, list[tuple[Path, Receipt]]] = {}
        for path in sorted(out.glob(f"*/{RECEIPT}")):
            with suppress(OSError, ValueError):  # then it is not ours, and stays as it is
                receipt = Receipt.model_validate_json(path.read_bytes())
                self._runs.setdefault(receipt.source, []).append((path.parent, receipt))

    def current(self, recording: Recording) -> Outcome | None:
        """What an earlier call made of these very files with these very settings."""
        for folder, receipt in self._runs.get(_source(recording), ()):
            same = (receipt.state, receipt.settings) == (recording.state, recording.settings.digest)
            if same and receipt.sizes.items() <= _sizes(folder).items():
                return receipt.outcome.model_copy(update={"folder": folder.name})
        return None

    def make_room(self, recordings: Sequence[Recording]) -> int:
        """Choose their folders' names. Outdated runs are set aside whole, with any added files. Returns how many."""
        outdated = [folder for recording in recordings for folder, _ in self._runs.pop(_source(recording), ())]
        for folder in outdated:
            (self.path / SUPERSEDED).mkdir(exist_ok=True)
            move(folder, self.path / SUPERSEDED / _free_name(folder.name, _names_in(self.path / SUPERSEDED)))
        taken = _names_in(self.path) | {SUPERSEDED, SUMMARY_FILE}
        stems = Counter(_stem(recording.path).casefold() for recording in recordings)
        for recording in recordings:
            name = _stem(recording.path)
            if stems[name.casefold()] > 1 or name.casefold() in taken:
                name = f"{_stem(recording.path.parent)[:10]}-{name}"
            self._names[recording.identity] = name = _free_name(name, taken)
            taken.add(name.casefold())
        return len(outdated)

    def publish(self, recording: Recording, outcome: Outcome) -> Outcome:
        draft, name = self.staging / outcome.folder, self._names[recording.identity]
        if os.path.lexists(self.path / name):  # someone has made it since
            name = _free_name(name, _names_in(self.path))
        outcome = outcome.model_copy(update={"folder": name, "message": _encodable(outcome.message)})
        made_from = {"source": _source(recording), "state": recording.state, "settings": recording.settings.digest}
        receipt = Receipt.model_validate(made_from | {"sizes": _sizes(draft), "outcome": outcome})
        (draft / RECEIPT).write_text(receipt.model_dump_json(indent=2) + "\n", encoding="utf-8")
        move(draft, self.path / name)
        return outcome


@contextmanager
def claiming(out: Path) -> Iterator[BatchFolder]:
    """Lock the folder. Raises OutputError if it cannot be written, or another batch has it. A kill frees the lock."""
    run_folder.check_unused(out, [run_folder.MANIFEST])
    try:
        _check_summary_is_ours(out)
        (out / OWN_FOLDER).mkdir(parents=True, exist_ok=True)
        with FileLock(out / OWN_FOLDER / "lock", blocking=False):
            _remove_unfinished(out)
            try:
                yield BatchFolder(out)
            finally:
                _remove_unfinished(out)
    except Timeout:
        raise OutputError(f"Another batch is working in {out}. Wait for it, or give another --out.") from None
    except OSError as error:
        raise run_folder.unwritable(out, error) from error


class Batch:
    def __init__(
        self, folder: BatchFolder, inputs: Sequence[str], recordings: Sequence[Recording], refused: Mapping[str, str]
    ) -> None:
        self._folder = folder
        self.outcomes = dict.fromkeys(inputs, Outcome(status=Status.LEFT))
        self.outcomes |= {given: failure(cause) for given, cause in refused.items()}
        self.outcomes |= {each.given: found for each in recordings if (found := folder.current(each))}
        self.left = [each for each in recordings if self.outcomes[each.given].status == Status.LEFT]
        self._tasks = [Task(recording, folder.staging, number) for number, recording in enumerate(self.left)]
        self._pixels = [0] * len(self._tasks)
        self._running: dict[int, Pending] = {}
        self._shares = [0.0] * len(self._tasks)

    def begin(self) -> int:
        """Move outdated runs aside first, so that none is left even after a kill. Returns how many."""
        self.save_summary()
        return self._folder.make_room(self.left)

    def save_summary(self) -> None:
        _write_summary(self._folder.path, self.outcomes)

    def run(self, workers: Workers) -> Iterator[list[str]]:
        """Yields many times a second, with the inputs that have just ended. Leave the loop to stop."""
        for number, pending in enumerate([workers.submit(partial(count_pixels, task)) for task in self._tasks]):
            while not pending.done():
                yield []
                _wait(workers)
            self._pixels[number] = 0 if isinstance(pixels := _result(pending, workers), Outcome) else pixels
        # The longest go first, so that no worker is left with one when the others have finished.
        for task in sorted(self._tasks, key=lambda task: -self._pixels[task.number]):
            self._running[task.number] = workers.submit(partial(run_task, task))
        while self._running:
            _wait(workers)
            ended = [number for number, pending in self._running.items() if pending.done()]
            yield [self._settle(number, _result(self._running.pop(number), workers)) for number in ended]

    def share_done(self) -> float:
        for path in self._folder.staging.glob("*.progress"):
            number = int(path.stem)
            self._shares[number] = max(self._shares[number], self._tasks[number].share_done())
        done = sum(share * pixels for share, pixels in zip(self._shares, self._pixels, strict=True))
        return done / max(sum(self._pixels), 1)

    def _settle(self, number: int, outcome: Outcome) -> str:
        recording = self.left[number]
        self._shares[number] = 1.0
        self._tasks[number].progress_file.unlink(missing_ok=True)
        if outcome.folder and _has_changed(recording):
            outcome = failure("It changed while the batch was running.")
        self.outcomes[recording.given] = self._folder.publish(recording, outcome) if outcome.folder else outcome
        return recording.given


def _wait(workers: Workers) -> None:
    time.sleep(POLL_S)
    workers.check()


def _result(pending: Pending, workers: Workers) -> Any:  # noqa: ANN401 - the call's own, or a failure
    try:
        return pending.result()
    except Exception as error:  # a cluster has errors of its own
        workers.check()
        return failure(str(error) or type(error).__name__)


def _has_changed(recording: Recording) -> bool:
    try:
        return fingerprint(recording.path)[0] != recording.state
    except LastreamError:
        return True


def _source(recording: Recording) -> str:
    return Path(recording.identity).as_uri()


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _sizes(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in folder.iterdir() if path.is_file()}


def _stem(path: Path) -> str:
    """A name that any file system takes, and that is not hidden."""
    name = Path(os.path.normpath(path)).name if path.is_dir() else path.stem
    return re.sub(r'[\x00-\x1f<>:"\\|?*\ud800-\udfff]', "_", name)[:MAX_STEM].strip(". ") or "recording"


def _names_in(folder: Path) -> set[str]:
    return {path.name.casefold() for path in folder.iterdir()}


def _free_name(name: str, taken: set[str]) -> str:
    candidates = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(candidate for candidate in candidates if candidate.casefold() not in taken)


def _remove_unfinished(out: Path) -> None:
    for path in (out / OWN_FOLDER).glob("*"):
        if STAGING_NAME.fullmatch(path.name):
            with suppress(OSError):
                # The rename stops a cluster's workers even if they are making files faster than these are removed.
                shutil.rmtree(path.rename(path.with_name(f"unfinished-{secrets.token_hex(8)}")))


def _check_summary_is_ours(out: Path) -> None:
    if not os.path.lexists(out / SUMMARY_FILE):
        return
    with (out / SUMMARY_FILE).open(encoding="utf-8-sig", errors="replace") as file:
        if not file.readline(1000).startswith(",".join(COLUMNS)):
            raise OutputError(f"{out / SUMMARY_FILE} is not as a batch wrote it. Move it away, or give another --out.")


def _write_summary(out: Path, outcomes: Mapping[str, Outcome]) -> None:
    """summary.csv, with a row for each input of the latest call."""
    classes = list(dict.fromkeys(name for outcome in outcomes.values() for name in outcome.classes))
    header = (*COLUMNS, *(f"class_{name}" for name in classes))
    rows = (_row(given, outcome, classes) for given, outcome in outcomes.items())
    # Excel reads the accents in file names only after a byte order mark.
    write_atomically(out / SUMMARY_FILE, csv_text([header, *rows]).encode("utf-8-sig", "backslashreplace"))


def _row(given: str, outcome: Outcome, classes: list[str]) -> Row:
    return (
        *(_text(given), _text(outcome.folder), outcome.status, outcome.frames, outcome.counted, outcome.uncrossed),
        *map(outcome.verdicts.get, Verdict),
        *(decimal(outcome.seconds, 1), _text(outcome.message)),
        *map(outcome.classes.get, classes),
    )


def _text(text: str) -> str:
    text = text.replace("\r", "\\r")  # the writer would leave it unquoted
    return f"'{text}" if NUMERIC.fullmatch(text) else literal(text)
