"""Keeps a station's runs under a disk quota. It deletes only files that the ledger proves the station wrote."""

import errno
import hashlib
import math
import os
import socket
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from lastream.config.sections import StorageSettings
from lastream.outputs.output import Event, PeriodicTask
from lastream.outputs.quota_ledger import (
    MARK_END_BYTES,
    FileKind,
    Ledger,
    LedgerEntry,
    Storage,
    as_finished,
    disk_bytes,
    is_unchanged,
    mark_of,
    may_delete,
    path_of,
    read_mark,
    recover_after_kill,
    regular_file_status,
    size_of,
)
from lastream.outputs.run_folder import SEGMENT_FOLDERS, check_unused, parent_of, unwritable_error
from lastream.system.files import delete_unless_open, free_mb, release_reserved_space
from lastream.values.errors import OutputError

VIDEO_SHARE, LOG_SHARE = 0.05, 0.01  # the size of one segment, as a share of the quota
MAX_LOG_BYTES = 50e6  # a spreadsheet can still open a segment of this size
HEADROOM = 0.02  # the share of the quota kept free, as the records and the ledger grow between calls of `enforce`
DELETE_BATCH = 16  # files that are looked up in the ledger at once for deletion
AUDIT_FILES, AUDIT_FILES_AT_START = 4, 500  # how many files of each kind one audit compares with the disk
WARNING_INTERVAL_S = 3600.0
MIN_JOURNAL_BYTES, MAX_JOURNAL_BYTES = 32e3, 2e6  # of the ledger's write-ahead log


class _OpenFile(NamedTuple):
    entry: LedgerEntry
    counted_bytes: int  # the size that it was claimed with, or its real size if that is larger


class Quota(Storage):
    """Deletes old files to make room before each new one. An open file counts at the size that it may reach.

    Any call may wait for the disk, so it is for the outputs' threads and never the processing thread.
    """

    def __init__(self, parent: Path, ledger: Ledger, limit_bytes: float) -> None:
        self.limit_bytes = limit_bytes
        self._parent, self._ledger = parent, ledger
        self._lock = threading.Lock()
        self._folder = parent  # `begin` sets these three for the run
        self._run_name = b""
        self._run_id = ""
        self._open: dict[Path, _OpenFile] = {}
        # An open file is recognised by its inode, which no other file can get while it stays open.
        self._opened_status: dict[Path, os.stat_result] = {}
        self._released: deque[tuple[Path, os.stat_result | None]] = deque()  # closed, but not yet so in the ledger
        self._last_audited_id = dict.fromkeys(FileKind, 0)
        for entry in ledger.unfinished():  # the files that were open when a run was killed
            if recovered := recover_after_kill(parent, entry):
                if entry.kind == FileKind.RECORD:
                    release_reserved_space(path_of(parent, entry))
                ledger.update(recovered)
            else:
                ledger.forget([entry])
        self._audit(AUDIT_FILES_AT_START)
        self._warning = self._why_disk_too_small()
        self._make_room(0)

    def begin(self, folder: Path, run_id: str, records: list[str]) -> None:
        """Start a new run in `folder`. `records` names its files that count towards the quota but are never deleted."""
        self._folder = folder
        self._run_name = os.fsencode(folder.resolve().name)
        self._run_id = run_id
        with self._lock:
            self._ledger.forget_run(self._run_name)  # an earlier run may have had this folder's name
            for name in records:
                self._add(folder / name, FileKind.RECORD, size_of(folder / name), b"")

    def segment_bytes(self, kind: FileKind) -> float:
        if kind is FileKind.VIDEO:
            return VIDEO_SHARE * self.limit_bytes
        return min(LOG_SHARE * self.limit_bytes, MAX_LOG_BYTES)

    def claim(self, path: Path, kind: FileKind, size: float, head: bytes) -> None:
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, f"{path.name} is there already")
        with self._lock:
            self._record_released()
            self._make_room(disk_bytes(size))
            self._add(path, kind, size, head)

    def opened(self, path: Path) -> None:
        if status := regular_file_status(path):
            self._opened_status[path] = status

    def release(self, path: Path) -> None:
        with suppress(OSError, OutputError):  # `enforce` tries again, and reports it
            self._released.append((path, self._status_if_ours(path)))
            with self._lock:
                self._record_released()

    def enforce(self) -> str | None:
        """Delete what is over the quota, and return a warning for the user, or None. Call this a few times a second."""
        with self._lock:
            self._measure_open_files()
            self._record_released()
            self._audit(AUDIT_FILES)
            fits = self._make_room(0)
            warning, self._warning = self._warning, None
            return warning if fits else self._why_over_quota()

    def finish(self) -> str | None:
        """Enforce the quota a last time and close the ledger. Call this once the outputs are closed."""
        try:
            records = [path for path, file in self._open.items() if file.entry.kind == FileKind.RECORD]
            for path in records:
                self.release(path)
            return self.enforce()
        finally:
            self.close()

    def close(self) -> None:
        with self._lock:
            self._ledger.close()

    def _add(self, path: Path, kind: FileKind, size: float, head: bytes) -> None:
        name = path.absolute().relative_to(self._folder.absolute()).as_posix()
        entry = self._ledger.add(self._run_name, name, self._run_id, kind, *mark_of(head))
        self._open[path] = _OpenFile(entry, disk_bytes(size))

    def _status_if_ours(self, path: Path) -> os.stat_result | None:
        """The status of a claimed file, or None if it is gone or another file has been saved over it."""
        status = regular_file_status(path)
        opened = self._opened_status.get(path)
        if status and opened and not os.path.samestat(status, opened):
            return None
        return status

    def _record_released(self) -> None:
        """Mark the released files as finished in the ledger. If that fails, they stay queued for the next call."""
        while self._released:
            path, status = self._released[0]
            if file := self._open.get(path):
                if status:
                    self._ledger.update(as_finished(file.entry, status))
                else:
                    self._ledger.forget([file.entry])
            self._open.pop(path, None)
            self._opened_status.pop(path, None)
            self._released.popleft()

    def _measure_open_files(self) -> None:
        """Update each open file's size and, while it is still short, the mark that identifies it after a kill."""
        for path, (entry, counted_bytes) in self._open.items():
            status = self._status_if_ours(path)
            size = status.st_size if status else 0
            if entry.kind != FileKind.RECORD and entry.size < min(size, MARK_END_BYTES):
                mark_end, mark = read_mark(path)
                entry = entry._replace(size=mark_end, mark=mark)
                self._ledger.update(entry)
            self._open[path] = _OpenFile(entry, max(counted_bytes, disk_bytes(size)))

    def _audit(self, count: int) -> None:
        """Compare the next `count` files of each kind with the disk, so that files a user removed stop counting."""
        for kind in FileKind:
            entries = self._ledger.oldest(kind, count, self._last_audited_id[kind])
            self._last_audited_id[kind] = entries[-1].id if len(entries) == count else 0
            for entry in entries:
                path = path_of(self._parent, entry)
                if is_unchanged(path, entry):
                    continue
                status = regular_file_status(path)
                if kind is FileKind.RECORD and status:  # a record that a user has edited still counts
                    self._ledger.update(as_finished(entry, status))
                elif os.path.lexists(self._parent / os.fsdecode(entry.run)):
                    self._ledger.forget([entry])
                else:
                    self._ledger.forget_run(entry.run)

    def _make_room(self, wanted_bytes: int) -> bool:
        """Delete the oldest files until `wanted_bytes` more fit. Returns False if too little may be deleted."""
        finished_bytes = self._ledger.costs()
        open_bytes = sum(file.counted_bytes for file in self._open.values())
        ledger_bytes = sum(map(size_of, self._ledger.files()))
        used_bytes = sum(finished_bytes.values()) + open_bytes + ledger_bytes
        excess_bytes = used_bytes + wanted_bytes - (1 - HEADROOM) * self.limit_bytes
        for kind in (FileKind.VIDEO, FileKind.LOG, FileKind.EVENTS, FileKind.CROP):
            if finished_bytes[kind]:
                excess_bytes -= self._delete_oldest(kind, excess_bytes)
        return excess_bytes <= 0

    def _delete_oldest(self, kind: FileKind, wanted_bytes: float) -> int:
        """Delete files of one kind until `wanted_bytes` are freed or none is left. Returns the bytes freed."""
        freed_bytes = 0
        last_id = 0
        while freed_bytes < wanted_bytes:
            entries = self._ledger.oldest(kind, DELETE_BATCH, last_id)
            if not entries:
                break
            last_id = entries[-1].id
            gone = []
            for entry in entries:
                if freed_bytes >= wanted_bytes:
                    break
                if self._delete(entry):
                    gone.append(entry)
                    freed_bytes += entry.cost
            self._ledger.forget(gone)  # after deleting, because on a full disk the ledger needs the freed space
        return freed_bytes

    def _delete(self, entry: LedgerEntry) -> bool:
        """Delete a file if it is still the station's own. Returns whether it stops counting towards the quota.

        A file that another program has open still counts, and is tried again later. Any other file that cannot be
        deleted stays on the disk and stops counting.
        """
        path = path_of(self._parent, entry)
        try:
            if may_delete(self._parent, entry):
                return delete_unless_open(path)
        except OSError as error:
            self._warning = f"Cannot delete {path}: {error.strerror}. It stays, outside the quota."
        return True

    def _why_disk_too_small(self) -> str | None:
        room_mb = free_mb(self._parent) + sum(self._ledger.costs().values()) / 1e6
        if room_mb * 1e6 >= self.limit_bytes:
            return None
        return f"The disk has room for only {room_mb:,.0f} MB of the quota, so it will fill. Lower the quota."

    def _why_over_quota(self) -> str:
        open_bytes = sum(file.counted_bytes for file in self._open.values() if file.entry.kind == FileKind.RECORD)
        record_bytes = self._ledger.costs()[FileKind.RECORD] + open_bytes
        verb = "alone exceed" if record_bytes > self.limit_bytes else "and the open files fill"
        return (
            f"Part records ({record_bytes / 1e6:,.1f} MB) {verb} the quota of {self.limit_bytes / 1e6:,g} MB. "
            "They stay, but video, logs and crops are deleted as soon as they are finished. "
            f"Raise the quota, or move old runs out of {self._parent}."
        )


def station_name(settings: StorageSettings, source_name: str) -> str:
    """The station's name from its settings or, if it has none, a digest of its computer's name and its source."""
    return settings.station or hashlib.sha256(os.fsencode(f"{socket.gethostname()} {source_name}")).hexdigest()[:16]


def open_quota(out: Path | None, settings: StorageSettings, source_name: str) -> Quota | None:
    """Open the quota that covers `out` and the station's other runs beside it. Returns None if the job sets none."""
    limit_bytes = settings.quota_bytes
    if limit_bytes is None:
        return None
    check_unused(out, SEGMENT_FOLDERS)
    parent = parent_of(out)
    journal_bytes = min(max(LOG_SHARE * limit_bytes, MIN_JOURNAL_BYTES), MAX_JOURNAL_BYTES)
    try:
        parent.mkdir(parents=True, exist_ok=True)
        parent = parent.resolve()
        ledger = Ledger(parent / f".lastream-{station_name(settings, source_name)}.sqlite", journal_bytes)
        return Quota(parent, ledger, limit_bytes)
    except OSError as error:
        raise unwritable_error(parent, error) from error


class QuotaKeeper(PeriodicTask):
    """Enforces the quota on a thread of its own, and logs its warnings. It must be the last output to close."""

    name = "the quota's list"

    def __init__(self, quota: Quota) -> None:
        self._quota = quota
        self._warned_s = -math.inf

    def idle(self) -> None:
        self._warn(self._quota.enforce())

    def close(self) -> None:
        self._warn(self._quota.finish())

    def _warn(self, trouble: str | None) -> None:
        if trouble and monotonic() >= self._warned_s + WARNING_INTERVAL_S:
            self._warned_s = monotonic()
            self._tell(Event("quota", trouble))
