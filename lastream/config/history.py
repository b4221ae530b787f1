"""A job's history: its versions, and when and by whom each came into use. It is kept in a folder beside the job."""

import getpass
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from lastream.config.version import SUFFIX, Version, differences, read_version, version_id_in
from lastream.inspection.checks.appearance import stored_look_path
from lastream.system.files import delete_abandoned_drafts, write_atomically
from lastream.values.errors import InputError, OutputError
from lastream.values.settings import VERSIONS_FOLDER

LOG_FILE = "history.json"
LOCK_WAIT_S = 120  # another command may be trying its change on a challenge set


class HistoryEntry(BaseModel):
    """The record of a version coming into use. A version that is restored gets another entry."""

    job_id: str = Field(pattern="^[0-9a-f]+$")
    time_utc: AwareDatetime
    who: str
    how: str
    changes: list[str]  # a line for each key that differs from the version before


class _Save(BaseModel):
    """A save that has begun. Its entries count only once the job file is known to have been replaced."""

    fingerprint: str  # of the version that it saves
    entries: list[HistoryEntry]


class _Log(BaseModel):
    """The content of history.json."""

    format_version: Literal[1] = 1
    fingerprint: str = ""  # of the latest version, so that an unchanged job is recognised without reading its file
    entries: list[HistoryEntry] = []
    unfinished_save: _Save | None = None  # it may have been killed before or after it replaced the job file


class History:
    """The history of one job file. Its methods raise LastreamError."""

    def __init__(self, job_file: Path) -> None:
        self.job_file = job_file
        self.folder = job_file.parent / VERSIONS_FOLDER / job_file.name

    def entries(self) -> list[HistoryEntry]:
        """Return the entries, oldest first."""
        return self._read_log().entries

    def latest(self) -> Version | None:
        entries = self.entries()
        return read_version(self.file_of(entries[-1].job_id)) if entries else None

    def ends_with(self, version: Version) -> bool:
        """Whether this is already the latest version, down to its comments."""
        return self._read_log().fingerprint == version.fingerprint

    def file_of(self, job_id: str) -> Path:
        return self.folder / f"{job_id}{SUFFIX}"

    def find(self, start: str) -> Version:
        """Return the one version whose job_id begins with `start`."""
        wanted = version_id_in(start.strip().lower())
        matches = {entry.job_id for entry in self.entries() if wanted and entry.job_id.startswith(wanted)}
        if len(matches) != 1:
            found = f"{len(matches)} versions that start with" if matches else "no version"
            raise InputError(f"{self.job_file} has {found} {start[:40]}. `lastream history` lists them.")
        return read_version(self.file_of(matches.pop()))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the history against other commands. Hold this from reading the latest version to recording the next."""
        with self._writing():
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.folder / "lock", LOCK_WAIT_S, mode=0o666)  # a service and an engineer share it
            try:
                lock.acquire()
            except Timeout:
                raise OutputError(f"Another command is changing {self.job_file}. Try again later.") from None
        try:
            yield
        finally:
            lock.release()

    def store(self, version: Version) -> None:
        """Save a version's file, and a copy of each appearance model under its id.

        A job loads that copy if the model file beside it has been replaced.
        """
        recipes = version.config.part.by_product.values() if version.config.part else ()
        with self._writing():
            for recipe in recipes:
                if recipe.appearance:
                    look = recipe.appearance.model
                    write_atomically(stored_look_path(self.job_file.parent, look.id), look.text().encode())
            write_atomically(self.file_of(version.job_id), version.as_file())

    def begin_save(self, version: Version, how: str, who: str, on_disk: Version | None) -> None:
        """Store a version that is about to replace the job file, and any unused edit that the file holds now.

        Neither is the latest until `finish_save`. The edit was never tried on the challenge set, so after a save that
        fails it must still count as a change.
        """
        before = self.latest()
        entries = []
        # Compare the text: the job_id may differ only because `on_disk` lacks the keys of its station's file.
        if on_disk and (before is None or before.text != on_disk.text):
            entries.append(self._entry_as_found(on_disk, before))
            self.store(on_disk)
            before = on_disk
        entries.append(_entry(version, before, how, who))
        self.store(version)
        log = self._read_log()
        log.unfinished_save = _Save(fingerprint=version.fingerprint, entries=entries)
        self._write_log(log)

    def finish_save(self) -> None:
        """Record the save from `begin_save`. Call this once the job file has been replaced."""
        log = self._read_log()
        assert log.unfinished_save
        self._append(log, log.unfinished_save.entries, log.unfinished_save.fingerprint)

    def finish_killed_save(self, on_disk: Version) -> bool:
        """Finish a save that was killed just after it wrote this version to the job file. Return whether one was."""
        save = self._read_log().unfinished_save
        if not save or save.fingerprint != on_disk.fingerprint:
            return False
        self.finish_save()
        return True

    def record_as_found(self, version: Version) -> None:
        """Record the version that was found in the job file, as after an edit by hand, as the latest."""
        if self.finish_killed_save(version):
            return
        entry = self._entry_as_found(version, self.latest())
        self.store(version)
        self._append(self._read_log(), [entry], version.fingerprint)

    def _entry_as_found(self, version: Version, before: Version | None) -> HistoryEntry:
        if before is None:
            how = "first seen"
        elif before.text == version.text:
            how = "a file that it depends on changed"
        else:
            edited = datetime.fromtimestamp(self.job_file.stat().st_mtime).astimezone()
            how = f"edited by hand on {edited:%Y-%m-%d %H:%M %z}"
        return _entry(version, before, how)

    def _append(self, log: _Log, entries: list[HistoryEntry], fingerprint: str) -> None:
        """Add entries to the log and write it. A change of comments alone gets no entry."""
        for entry in entries:
            if entry.changes or not log.entries or log.entries[-1].job_id != entry.job_id:
                log.entries.append(entry)
        log.fingerprint = fingerprint
        log.unfinished_save = None
        self._write_log(log)
        for folder in (self.job_file.parent, self.folder.parent, self.folder):
            delete_abandoned_drafts(folder)

    def _write_log(self, log: _Log) -> None:
        with self._writing():
            write_atomically(self.folder / LOG_FILE, log.model_dump_json(indent=1).encode())

    def _read_log(self) -> _Log:
        path = self.folder / LOG_FILE
        try:
            return _Log.model_validate_json(path.read_text("utf-8-sig", "replace"))
        except (FileNotFoundError, NotADirectoryError):
            return _Log()
        except OSError as error:
            raise InputError(f"Cannot read the history {path}: {error.strerror}.") from None
        except ValidationError:
            raise InputError(f"{path} is damaged, or of a later format. Move it away to start a new history.") from None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputError(f"Cannot write the job's history in {self.folder}: {error.strerror}.") from None


def _entry(version: Version, before: Version | None, how: str, who: str = "") -> HistoryEntry:
    who = f"{_user()}, {who}" if who else _user()
    changes = differences(before.config, version.config) if before else []
    return HistoryEntry(job_id=version.job_id, time_utc=datetime.now(UTC), who=who, how=how, changes=changes)


def _user() -> str:
    """Return user@host. Under sudo, the user is the person and not root."""
    try:
        name = os.environ.get("SUDO_USER") or getpass.getuser()
    except (OSError, KeyError):  # a container's user may have no name
        name = "unknown"
    return f"{name}@{socket.gethostname()}"
