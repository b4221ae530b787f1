"""The list of the files that a station wrote, and the test that a file is still one of them. In doubt it is not.

A finished file is known by its size and modification time, to the nanosecond. One that a kill left unfinished is known
by its run's id and a digest of some early bytes. Inode numbers would not do, as they are soon reused.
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

VERSION = 1
PAGE_BYTES = 1024
REMEDIES = {
    "SQLITE_BUSY": "This station is already running. If this is another one, name it with storage.station.",
    "SQLITE_CANTOPEN": "A quota needs to write in the folder that holds the run folders.",
    **dict.fromkeys(("SQLITE_NOTADB", "SQLITE_CORRUPT"), "Delete it to start anew; earlier runs then stay for good."),
}

BLOCK_BYTES = 4096
MARK_END, MARK_BYTES = 16_384, 4096  # the digest skips an AVI's header, which is written again at the end


class Kind(IntEnum):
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
    """What an output tells the quota of its files. This base class has no quota, so it deletes nothing."""

    def segment_bytes(self, kind: Kind) -> float:
        """The size at which a file must be ended, so that it can be deleted."""
        return math.inf

    def claim(self, path: Path, kind: Kind, size: float, head: bytes) -> None:
        """Call this before making a file that will start with `head` and grow to `size`."""

    def opened(self, path: Path) -> None:
        """Call this at once for a file that stays open, so that one which is saved over it is not taken for it."""

    def release(self, path: Path) -> None:
        """The file is finished, or could not be made. This never raises."""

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
INSERT INTO totals VALUES {", ".join(f"({kind:d}, 0)" for kind in Kind)};
CREATE TRIGGER added AFTER INSERT ON files
    BEGIN UPDATE totals SET cost = cost + new.cost WHERE kind = new.kind; END;
CREATE TRIGGER removed AFTER DELETE ON files
    BEGIN UPDATE totals SET cost = cost - old.cost WHERE kind = old.kind; END;
CREATE TRIGGER changed AFTER UPDATE OF cost ON files
    BEGIN UPDATE totals SET cost = cost + new.cost - old.cost WHERE kind = new.kind; END;
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Entry(NamedTuple):
    id: int
    run: bytes  # the name of the run's folder, as the system has it
    name: str  # within that folder
    run_id: str
    kind: int
    size: int  # of an unfinished file: how much of it `mark` covers
    mtime_ns: int | None  # None until the file is finished
    mark: bytes
    cost: int  # bytes of the quota; 0 until the file is finished


class Ledger:
    """The files of all of a station's runs, in SQLite, so the list survives a power cut and takes no memory.

    One process holds it, until it ends or dies. One thread at a time may use it. Failures are OutputError.
    """

    def __init__(self, path: Path, journal_bytes: float) -> None:
        self._path = path
        with self._explaining():
            self._db = sqlite3.connect(path, timeout=0, check_same_thread=False)
        try:
            self._prepare(journal_bytes)
        except OutputError:
            self._db.close()
            raise

    def add(self, run: bytes, name: str, run_id: str, kind: Kind, size: int, mark: bytes) -> Entry:
        fields = (run, name, run_id, int(kind), size, None, mark, 0)
        with self._explaining(), self._db:
            self._db.execute("DELETE FROM files WHERE run = ? AND name = ?", (run, name))
            cursor = self._db.execute("INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", fields)
        return Entry(cursor.lastrowid or 0, *fields)

    def update(self, entry: Entry) -> None:
        fields = (entry.size, entry.mtime_ns, entry.mark, entry.cost, entry.id)
        self._change("UPDATE files SET size = ?, mtime_ns = ?, mark = ?, cost = ? WHERE id = ?", [fields])

    def forget(self, entries: Iterable[Entry]) -> None:
        self._change("DELETE FROM files WHERE id = ?", [(entry.id,) for entry in entries])

    def forget_run(self, run: bytes) -> None:
        self._change("DELETE FROM files WHERE run = ? AND mtime_ns IS NOT NULL", [(run,)])

    def unfinished(self) -> list[Entry]:
        return self._select("mtime_ns IS NULL")

    def oldest(self, kind: Kind, count: int, after_id: int = 0) -> list[Entry]:
        """Finished files only."""
        return self._select("kind = ? AND id > ? AND mtime_ns IS NOT NULL ORDER BY id LIMIT ?", kind, after_id, count)

    def costs(self) -> dict[Kind, int]:
        with self._explaining():
            return {Kind(kind): cost for kind, cost in self._db.execute("SELECT kind, cost FROM totals")}

    def files(self) -> tuple[Path, Path]:
        return self._path, Path(f"{self._path}-wal")

    def close(self) -> None:
        self._db.close()

    def _prepare(self, journal_bytes: float) -> None:
        with self._explaining():
            self._db.executescript(f"""
                PRAGMA locking_mode = EXCLUSIVE; PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = {int(journal_bytes / PAGE_BYTES)};
                PRAGMA journal_size_limit = {int(2 * journal_bytes)}; BEGIN EXCLUSIVE; COMMIT;
            """)
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version == 0:
                self._db.executescript(SCHEMA)
            elif version != VERSION:
                raise OutputError(f"{self._path} has format version {version}, but this lastream reads {VERSION}.")

    def _select(self, condition: str, *values: int) -> list[Entry]:
        with self._explaining():
            return list(map(Entry._make, self._db.execute(f"SELECT * FROM files WHERE {condition}", values)))

    def _change(self, statement: str, rows: Iterable[tuple[object, ...]]) -> None:
        with self._explaining(), self._db:
            self._db.executemany(statement, rows)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            remedy = REMEDIES.get(getattr(error, "sqlite_errorname", ""), "")
            raise OutputError(f"The quota's list of files, {self._path}: {error}. {remedy}".rstrip()) from error


def cost(size: float) -> int:
    """The bytes that a file takes on the disk, in whole blocks."""
    return -int(-size // BLOCK_BYTES) * BLOCK_BYTES


def path_of(parent: Path, entry: Entry) -> Path:
    return parent / os.fsdecode(entry.run) / entry.name


def plain_file(path: Path) -> os.stat_result | None:
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def size_of(path: Path) -> int:
    return status.st_size if (status := plain_file(path)) else 0


def mark_of(head: bytes) -> tuple[int, bytes]:
    """A digest that identifies an unfinished file, after the offset at which the digested bytes end."""
    head = head[:MARK_END]
    return len(head), hashlib.blake2b(head[-MARK_BYTES:], digest_size=16).digest()


def read_mark(path: Path, size: int = MARK_END) -> tuple[int, bytes]:
    with path.open("rb") as file:
        return mark_of(file.read(size))


def finished(entry: Entry, status: os.stat_result) -> Entry:
    return entry._replace(size=status.st_size, mtime_ns=status.st_mtime_ns, mark=b"", cost=cost(status.st_size))


def is_unchanged(path: Path, entry: Entry) -> bool:
    status = plain_file(path)
    return status is not None and (status.st_size, status.st_mtime_ns) == (entry.size, entry.mtime_ns)


def may_delete(parent: Path, entry: Entry) -> bool:
    """`parent` must have been resolved, so that any link shows."""
    path = path_of(parent, entry)
    within = parent in path.parents and os.path.realpath(path) == str(path)
    return entry.kind != Kind.RECORD and within and is_unchanged(path, entry)


def recovered(parent: Path, entry: Entry) -> Entry | None:
    """The finished entry for a file that was open when its run was killed, if that file is still there."""
    path = path_of(parent, entry)
    try:
        status = plain_file(path)
        if status and read_manifest(parent / os.fsdecode(entry.run)).get("run_id") == entry.run_id:
            return finished(entry, status) if read_mark(path, entry.size) == (entry.size, entry.mark) else None
    except (OSError, InputError):
        pass
    return None
