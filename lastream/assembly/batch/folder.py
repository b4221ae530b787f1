"""A batch's folder. A run appears in it by one rename, with a receipt of what it was made from."""

import os
import re
import secrets
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel

from lastream.assembly.batch import summary
from lastream.assembly.batch.outcome import Outcome
from lastream.assembly.batch.recordings import Recording
from lastream.errors import OutputError
from lastream.outputs import run_folder

RECEIPT = "batch.json"
OWN = ".lastream-batch"  # holds the lock and the unfinished runs
SUPERSEDED = "superseded"
WORKSPACE = re.compile(r"unfinished-[0-9a-f]{16}")
MAX_STEM = 50  # characters, so that a name stays under 255 bytes


class Receipt(BaseModel):
    format_version: Literal[1] = 1
    source: str  # quoted, as a path need not be UTF-8
    state: str
    settings: str
    sizes: dict[str, int]  # of the run's files, to notice one that was deleted or cut short
    outcome: Outcome


@contextmanager
def claiming(out: Path) -> Iterator["BatchFolder"]:
    """Raises OutputError if the folder cannot be written, or another batch has it. A kill frees the lock."""
    run_folder.check_unused(out, [run_folder.MANIFEST])
    try:
        summary.check_ours(out)
        (out / OWN).mkdir(parents=True, exist_ok=True)
        with FileLock(out / OWN / "lock", blocking=False):
            _remove_unfinished(out)
            try:
                yield BatchFolder(out)
            finally:
                _remove_unfinished(out)
    except Timeout:
        raise OutputError(f"Another batch is working in {out}. Wait for it, or give another --out.") from None
    except OSError as error:
        raise run_folder.unwritable(out, error) from error


class BatchFolder:
    def __init__(self, out: Path) -> None:
        self.path = out
        self.workspace = out.absolute() / OWN / f"unfinished-{secrets.token_hex(8)}"
        self.workspace.mkdir()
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
        """Choose their folders' names. Outdated runs are set aside whole, with all that was added; returns how many."""
        outdated = [folder for recording in recordings for folder, _ in self._runs.pop(_source(recording), ())]
        for folder in outdated:
            (self.path / SUPERSEDED).mkdir(exist_ok=True)
            folder.rename(self.path / SUPERSEDED / _free_name(folder.name, _names_in(self.path / SUPERSEDED)))
        taken = _names_in(self.path) | {SUPERSEDED, summary.NAME}
        stems = Counter(_stem(recording.path).casefold() for recording in recordings)
        for recording in recordings:
            name = _stem(recording.path)
            if stems[name.casefold()] > 1 or name.casefold() in taken:
                name = f"{_stem(recording.path.parent)[:10]}-{name}"
            self._names[recording.identity] = name = _free_name(name, taken)
            taken.add(name.casefold())
        return len(outdated)

    def publish(self, recording: Recording, outcome: Outcome) -> Outcome:
        draft, name = self.workspace / outcome.folder, self._names[recording.identity]
        if os.path.lexists(self.path / name):  # someone has made it since
            name = _free_name(name, _names_in(self.path))
        outcome = outcome.model_copy(update={"folder": name, "message": _encodable(outcome.message)})
        made_from = {"source": _source(recording), "state": recording.state, "settings": recording.settings.digest}
        receipt = Receipt.model_validate(made_from | {"sizes": _sizes(draft), "outcome": outcome})
        (draft / RECEIPT).write_text(receipt.model_dump_json(indent=2) + "\n", encoding="utf-8")
        draft.rename(self.path / name)
        return outcome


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
    for path in (out / OWN).glob("*"):
        if WORKSPACE.fullmatch(path.name):
            with suppress(OSError):
                # The rename stops a cluster's workers even if they are making files faster than these are removed.
                shutil.rmtree(path.rename(path.with_name(f"unfinished-{secrets.token_hex(8)}")))
