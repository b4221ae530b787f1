"""The ledger of the files that a station wrote, and the checks that a file on the disk is still one of them.

A file that may be someone else's is never deleted. A finished file is recognised by its size and modification time,
to the nanosecond. One that a kill left unfinished is recognised by its run's id and its mark: a digest of some of its
first bytes. Inode numbers would not do, as they are soon reused.
"""

import hashlib
import math
import os
import sqlite3
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, Protocol

from lastream.outputs.run_folder import read_manifest
from lastream.values.errors import InputError, OutputError

SCHEMA_VERSION = 1
PAGE_BYTES = 1024
SQLITE_REMEDIES = {
    "SQLITE_BUSY": "This station is already running. If this is another one, name it with storage.station.",
    "SQLITE_CANTOPEN": "A quota needs to write in the folder that holds the run folders.",
    **dict.fromkeys(("SQLITE_NOTADB", "SQLITE_CORRUPT"), "Delete it to start anew; earlier runs are then kept."),
}

BLOCK_BYTES = 4096
# A file's mark is a digest of the last MARK_BYTES of its first MARK_END_BYTES. That skips an AVI's header, which is
# written again when the file is closed.
MARK_END_BYTES = 16_384
MARK_BYTES = 4096


class FileKind(IntEnum):
    """Kinds of file, in the order in which they are deleted. The numbers are stored."""

    VIDEO = 0
    LOG = 1
    EVENTS = 2
    CROP = 3
    RECORD = 4  # counted, but never deleted


class OpenFile(Protocol):
    path: Path

    def close(self) -> None: ...


class Storage:
    """How an output tells the disk quota about its files. This base class has no quota, so it deletes nothing."""

    def segment_bytes(self, kind: FileKind) -> float:
        """The size at which a growing file must be closed and a new one begun, so that old data can be deleted."""
        return math.inf

    def claim(self, path: Path, kind: FileKind, size: float, head: bytes) -> None:
        """Make room for a file that will start with `head` and grow to `size` bytes. Call this before creating it."""

    def opened(self, path: Path) -> None:
        """Call this right after creating a file that stays open, so that a file saved over it is not taken for it."""

    def release(self, path: Path) -> None:
        """Call this once a claimed file is finished, or could not be created. It never raises."""

    def close_file(self, file: OpenFile | None) -> None:
        """Close a claimed file, if there is one, and release it even if closing fails."""
        if file:
            try:
                file.close()
            finally:
                self.release(file.path)


NO_QUOTA = Storage()

SCHEMA = f"""
BEGIN;
CREATE TABLE files (
    id INTEGER PRIMARY KEY,  -- gives the age, whatever the clock did
    run BLOB, name TEXT, run_id TEXT, kind INTEGER, size INTEGER, mtime_ns INTEGER, mark BLOB, cost INTEGER,
    UNIQUE (run, name)
);
CREATE INDEX by_age ON files (kind, id);
CREATE INDEX unfinished ON files (id) WHERE mtime_ns IS NULL;
CREATE TABLE totals (kind INTEGER PRIMARY KEY, cost INTEGER);
INSERT INTO totals VALUES {", ".join(f"({kind:d}, 0)" for kind in FileKind)};
CREATE TRIGGER added AFTER INSERT ON files
    BEGIN UPDATE totals SET cost = cost + new.cost WHERE kind = new.kind; END;
CREATE TRIGGER removed AFTER DELETE ON files
    BEGIN UPDATE totals SET cost = cost - old.cost WHERE kind = old.kind; END;
CREATE TRIGGER changed AFTER UPDATE OF cost ON files
    BEGIN UPDATE totals SET cost = cost + new.cost - old.cost WHERE kind = new.kind; END;
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""


class LedgerEntry(NamedTuple):
    """One file in the ledger."""

    id: int
    run: bytes  # the name of the run's folder, in the file system's encoding
    name: str  # the file's path within that folder
    run_id: str
    kind: int
    size: int  # in bytes; for an unfinished file, the offset at which the bytes of `mark` end
    mtime_ns: int | None  # None until the file is finished
    mark: bytes
    cost: int  # the bytes that it takes of the quota; 0 until the file is finished


class Ledger:
    """The list of the files of all of a station's runs. It is in SQLite, to survive a power cut and take no memory.

    One process has it locked until that process ends. One thread at a time may use it. Failures raise OutputError.
    """

    def __init__(self, path: Path, journal_bytes: float) -> None:
        self._path = path
        with self._as_output_error():
            self._db = sqlite3.connect(path, timeout=0, check_same_thread=False)
        try:
            self._prepare(journal_bytes)
        except OutputError:
            self._db.close()
            raise

    def add(self, run: bytes, name: str, run_id: str, kind: FileKind, size: int, mark: bytes) -> LedgerEntry:
        """Add an unfinished file, in place of any entry with the same path."""
        fields = (run, name, run_id, int(kind), size, None, mark, 0)
        with self._as_output_error(), self._db:
            self._db.execute("DELETE FROM files WHERE run = ? AND name = ?", (run, name))
            cursor = self._db.execute("INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", fields)
        return LedgerEntry(cursor.lastrowid or 0, *fields)

    def update(self, entry: LedgerEntry) -> None:
        fields = (entry.size, entry.mtime_ns, entry.mark, entry.cost, entry.id)
        self._change("UPDATE files SET size = ?, mtime_ns = ?, mark = ?, cost = ? WHERE id = ?", [fields])

    def forget(self, entries: Iterable[LedgerEntry]) -> None:
        self._change("DELETE FROM files WHERE id = ?", [(entry.id,) for entry in entries])

    def forget_run(self, run: bytes) -> None:
        """Remove the entries of a run's finished files."""
        self._change("DELETE FROM files WHERE run = ? AND mtime_ns IS NOT NULL", [(run,)])

    def unfinished(self) -> list[LedgerEntry]:
        return self._select("mtime_ns IS NULL")

    def oldest(self, kind: FileKind, count: int, after_id: int = 0) -> list[LedgerEntry]:
        """The `count` oldest finished files of a kind, among those with an id above `after_id`."""
        return self._select("kind = ? AND id > ? AND mtime_ns IS NOT NULL ORDER BY id LIMIT ?", kind, after_id, count)

    def costs(self) -> dict[FileKind, int]:
        """The bytes that the finished files of each kind take."""
        with self._as_output_error():
            return {FileKind(kind): cost for kind, cost in self._db.execute("SELECT kind, cost FROM totals")}

    def files(self) -> tuple[Path, Path]:
        """The ledger's own files: the database and its write-ahead log."""
        return self._path, Path(f"{self._path}-wal")

    def close(self) -> None:
        self._db.close()

    def _prepare(self, journal_bytes: float) -> None:
        with self._as_output_error():
            self._db.executescript(f"""
                PRAGMA locking_mode = EXCLUSIVE; PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = {int(journal_bytes / PAGE_BYTES)};
                PRAGMA journal_size_limit = {int(2 * journal_bytes)}; BEGIN EXCLUSIVE; COMMIT;
            """)
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version == 0:
                self._db.executescript(SCHEMA)
            elif version != SCHEMA_VERSION:
                raise OutputError(
                    f"{self._path} has format version {version}, but this lastream reads {SCHEMA_VERSION}."
                )

    def _select(self, condition: str, *values: int) -> list[LedgerEntry]:
        with self._as_output_error():
            return list(map(LedgerEntry._make, self._db.execute(f"SELECT * FROM files WHERE {condition}", values)))

    def _change(self, statement: str, rows: Iterable[tuple[object, ...]]) -> None:
        with self._as_output_error(), self._db:
            self._db.executemany(statement, rows)

    @contextmanager
    def _as_output_error(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            remedy = SQLITE_REMEDIES.get(getattr(error, "sqlite_errorname", ""), "")
            raise OutputError(f"The quota's list of files, {self._path}: {error}. {remedy}".rstrip()) from error


def disk_bytes(size: float) -> int:
    """The bytes that a file of this size takes on the disk, in whole blocks."""
    return math.ceil(size / BLOCK_BYTES) * BLOCK_BYTES


def path_of(parent: Path, entry: LedgerEntry) -> Path:
    return parent / os.fsdecode(entry.run) / entry.name


def regular_file_status(path: Path) -> os.stat_result | None:
    """The file's status, or None if it is missing or is not a regular file. A symbolic link is not followed."""
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def size_of(path: Path) -> int:
    status = regular_file_status(path)
    return status.st_size if status else 0


def mark_of(head: bytes) -> tuple[int, bytes]:
    """The mark of a file that starts with `head`: the offset at which the digested bytes end, and the digest."""
    head = head[:MARK_END_BYTES]
    return len(head), hashlib.blake2b(head[-MARK_BYTES:], digest_size=16).digest()


def read_mark(path: Path, size: int = MARK_END_BYTES) -> tuple[int, bytes]:
    with path.open("rb") as file:
        return mark_of(file.read(size))


def as_finished(entry: LedgerEntry, status: os.stat_result) -> LedgerEntry:
    return entry._replace(size=status.st_size, mtime_ns=status.st_mtime_ns, mark=b"", cost=disk_bytes(status.st_size))


def is_unchanged(path: Path, entry: LedgerEntry) -> bool:
    status = regular_file_status(path)
    return status is not None and (status.st_size, status.st_mtime_ns) == (entry.size, entry.mtime_ns)


def may_delete(parent: Path, entry: LedgerEntry) -> bool:
    """Whether the file is still the one that the station wrote, and no record. `parent` must be a resolved path."""
    path = path_of(parent, entry)
    is_inside = parent in path.parents
    has_no_symlink = os.path.realpath(path) == str(path)
    return entry.kind != FileKind.RECORD and is_inside and has_no_symlink and is_unchanged(path, entry)


def recover_after_kill(parent: Path, entry: LedgerEntry) -> LedgerEntry | None:
    """The finished entry for a file that was open when its run was killed, or None if it is gone or was replaced."""
    path = path_of(parent, entry)
    try:
        status = regular_file_status(path)
        if status is None:
            return None
        run_id = read_manifest(parent / os.fsdecode(entry.run)).get("run_id")
        is_same_file = run_id == entry.run_id and read_mark(path, entry.size) == (entry.size, entry.mark)
    except (OSError, InputError):
        return None
    return as_finished(entry, status) if is_same_file else None
