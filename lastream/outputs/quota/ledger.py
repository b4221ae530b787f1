"""The list of the files that one station wrote, over all its runs.

It is SQLite, so it survives a kill or a power cut, takes no memory, and no step reads all of it.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from lastream.errors import OutputError
from lastream.outputs.quota.storage import Kind

VERSION = 1
PAGE_BYTES = 1024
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
REMEDIES = {
    "SQLITE_BUSY": "This station is already running. If this is another one, name it with storage.station.",
    "SQLITE_CANTOPEN": "A quota needs to write in the folder that holds the run folders.",
    **dict.fromkeys(("SQLITE_NOTADB", "SQLITE_CORRUPT"), "Delete it to start anew; earlier runs then stay for good."),
}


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
    """One process holds it, until it ends or dies. One thread at a time may use it. Failures are OutputError."""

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
