"""Keeps a station's runs under a disk quota, by deleting only what it can show that it wrote."""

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

from lastream.config.sections import StorageSettings
from lastream.outputs.output import Chore, Event
from lastream.outputs.quota_ledger import (
    MARK_END,
    Entry,
    Kind,
    Ledger,
    Storage,
    cost,
    finished,
    is_unchanged,
    mark_of,
    may_delete,
    path_of,
    plain_file,
    read_mark,
    recovered,
    size_of,
)
from lastream.outputs.run_folder import SEGMENTED, check_unused, parent_of, unwritable
from lastream.system.files import delete_unless_open, free_mb, free_reserve
from lastream.values.errors import OutputError

VIDEO_SHARE, LOG_SHARE = 0.05, 0.01  # of the quota, for one segment
LARGEST_LOG_BYTES = 50e6  # a spreadsheet still opens it
HEADROOM = 0.02  # of the quota, for what the records and the ledger grow between two calls of `tend`
BATCH = 16  # files that are looked up at once for deletion
AUDITED, AUDITED_AT_START = 4, 500  # files of each kind

REPEAT_S = 3600.0  # between warnings

JOURNAL_BYTES = (32e3, 2e6)  # the least and the most


class Quota(Storage):
    """Makes room before a file is made. An open file counts at the size that it may reach.

    Any call may wait for the disk, so it is for the outputs' threads and never the processing thread.
    """

    def __init__(self, parent: Path, ledger: Ledger, limit_bytes: float) -> None:
        self.limit_bytes = limit_bytes
        self._parent, self._ledger = parent, ledger
        self._lock = threading.Lock()
        self._folder, self._run, self._run_id = parent, b"", ""
        self._open: dict[Path, tuple[Entry, int]] = {}  # with what each counts for
        self._made: dict[Path, os.stat_result] = {}  # while a file is open, no other can get its inode
        self._released: deque[tuple[Path, os.stat_result | None]] = deque()  # still open in the ledger
        self._audited = dict.fromkeys(Kind, 0)
        for entry in ledger.unfinished():
            if whole := recovered(parent, entry):
                if entry.kind == Kind.RECORD:  # its run was killed
                    free_reserve(path_of(parent, entry))
                ledger.update(whole)
            else:
                ledger.forget([entry])
        self._audit(AUDITED_AT_START)
        self._notice = self._why_too_large()
        self._make_room(0)

    def begin(self, folder: Path, run_id: str, records: list[str]) -> None:
        """Name the new run, and its files that count but are never deleted."""
        self._folder, self._run, self._run_id = folder, os.fsencode(folder.resolve().name), run_id
        with self._lock:
            self._ledger.forget_run(self._run)  # an earlier one of that name, which is gone
            for name in records:
                self._add(folder / name, Kind.RECORD, size_of(folder / name), b"")

    def segment_bytes(self, kind: Kind) -> float:
        if kind is Kind.VIDEO:
            return VIDEO_SHARE * self.limit_bytes
        return min(LOG_SHARE * self.limit_bytes, LARGEST_LOG_BYTES)

    def claim(self, path: Path, kind: Kind, size: float, head: bytes) -> None:
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, f"{path.name} is there already")
        with self._lock:
            self._settle()
            self._make_room(cost(size))
            self._add(path, kind, size, head)

    def opened(self, path: Path) -> None:
        if status := plain_file(path):
            self._made[path] = status

    def release(self, path: Path) -> None:
        with suppress(OSError, OutputError):  # `tend` tries again, and reports it
            self._released.append((path, self._own_file(path)))
            with self._lock:
                self._settle()

    def tend(self) -> str | None:
        """Call this a few times a second. Returns what keeps the station from staying under its quota."""
        with self._lock:
            self._measure_open_files()
            self._settle()
            self._audit(AUDITED)
            fits = self._make_room(0)
            notice, self._notice = self._notice, None
            return notice if fits else self._why_over()

    def finish(self) -> str | None:
        """Call this once the outputs are closed."""
        try:
            for path in [path for path, (entry, _) in self._open.items() if entry.kind == Kind.RECORD]:
                self.release(path)
            return self.tend()
        finally:
            self.close()

    def close(self) -> None:
        with self._lock:
            self._ledger.close()

    def _add(self, path: Path, kind: Kind, size: float, head: bytes) -> None:
        name = path.absolute().relative_to(self._folder.absolute()).as_posix()
        entry = self._ledger.add(self._run, name, self._run_id, kind, *mark_of(head))
        self._open[path] = entry, cost(size)

    def _own_file(self, path: Path) -> os.stat_result | None:
        status = plain_file(path)
        return status if status and os.path.samestat(status, self._made.get(path, status)) else None

    def _settle(self) -> None:
        while self._released:
            path, status = self._released[0]
            if path in self._open and status:
                self._ledger.update(finished(self._open[path][0], status))
            elif path in self._open:
                self._ledger.forget([self._open[path][0]])
            self._open.pop(path, None)
            self._made.pop(path, None)
            self._released.popleft()

    def _measure_open_files(self) -> None:
        """As a file grows, more of it goes into the mark by which it is known after a kill."""
        for path, (entry, counted) in self._open.items():
            size = status.st_size if (status := self._own_file(path)) else 0
            if entry.kind != Kind.RECORD and entry.size < min(size, MARK_END):
                reach, mark = read_mark(path)
                entry = entry._replace(size=reach, mark=mark)
                self._ledger.update(entry)
            self._open[path] = entry, max(counted, cost(size))

    def _audit(self, count: int) -> None:
        """Check the next few files of each kind, so that those which a user removed stop counting."""
        for kind in Kind:
            entries = self._ledger.oldest(kind, count, self._audited[kind])
            self._audited[kind] = entries[-1].id if len(entries) == count else 0
            for entry in entries:
                path = path_of(self._parent, entry)
                if is_unchanged(path, entry):
                    continue
                if kind is Kind.RECORD and (status := plain_file(path)):
                    self._ledger.update(finished(entry, status))
                elif os.path.lexists(self._parent / os.fsdecode(entry.run)):
                    self._ledger.forget([entry])
                else:
                    self._ledger.forget_run(entry.run)

    def _make_room(self, wanted: int) -> bool:
        """False if there is not enough that may be deleted."""
        costs = self._ledger.costs()
        beside = sum(counted for _, counted in self._open.values()) + sum(map(size_of, self._ledger.files()))
        excess = sum(costs.values()) + beside + wanted - (1 - HEADROOM) * self.limit_bytes
        for kind in (Kind.VIDEO, Kind.LOG, Kind.EVENTS, Kind.CROP):
            tried_id = 0
            while excess > 0 and costs[kind] and (entries := deque(self._ledger.oldest(kind, BATCH, tried_id))):
                gone = []
                while excess > 0 and entries:
                    entry = entries.popleft()
                    tried_id = entry.id
                    if self._delete(entry):
                        gone.append(entry)
                        excess -= entry.cost
                self._ledger.forget(gone)  # last, as on a full disk the ledger needs the room
        return excess <= 0

    def _delete(self, entry: Entry) -> bool:
        """Gives whether the file stops counting.

        One that a program has open still counts, and is tried again. Any other that cannot be deleted is given up.
        """
        path = path_of(self._parent, entry)
        try:
            if may_delete(self._parent, entry):
                return delete_unless_open(path)
        except OSError as error:
            self._notice = f"Cannot delete {path}: {error.strerror}. It stays, outside the quota."
        return True

    def _why_too_large(self) -> str | None:
        room_mb = free_mb(self._parent) + sum(self._ledger.costs().values()) / 1e6
        too_large = f"The disk has room for only {room_mb:,.0f} MB of the quota, so it will fill. Lower the quota."
        return too_large if room_mb * 1e6 < self.limit_bytes else None

    def _why_over(self) -> str:
        own = sum(counted for entry, counted in self._open.values() if entry.kind == Kind.RECORD)
        records = self._ledger.costs()[Kind.RECORD] + own
        verb = "alone exceed" if records > self.limit_bytes else "and the open files fill"
        return (
            f"Part records ({records / 1e6:,.1f} MB) {verb} the quota of {self.limit_bytes / 1e6:,g} MB. They stay, "
            "but video, logs and crops are deleted as soon as they are finished. "
            f"Raise the quota, or move old runs out of {self._parent}."
        )


def station_name(settings: StorageSettings, source_name: str) -> str:
    """An unnamed station is known by its computer and source."""
    return settings.station or hashlib.sha256(os.fsencode(f"{socket.gethostname()} {source_name}")).hexdigest()[:16]


def open_quota(out: Path | None, settings: StorageSettings, source_name: str) -> Quota | None:
    """The quota for a run into `out` and those beside it. An unnamed station is known by its computer and source."""
    if (limit_bytes := settings.quota_bytes) is None:
        return None
    check_unused(out, SEGMENTED)
    parent = parent_of(out)
    journal_bytes = min(max(LOG_SHARE * limit_bytes, JOURNAL_BYTES[0]), JOURNAL_BYTES[1])
    try:
        parent.mkdir(parents=True, exist_ok=True)
        parent = parent.resolve()
        ledger = Ledger(parent / f".lastream-{station_name(settings, source_name)}.sqlite", journal_bytes)
        return Quota(parent, ledger, limit_bytes)
    except OSError as error:
        raise unwritable(parent, error) from error


class QuotaKeeper(Chore):
    """Gives the quota a thread of its own. It queues nothing, and must be the last output to close."""

    name = "the quota's list"

    def __init__(self, quota: Quota) -> None:
        self._quota = quota
        self._warned_s = -math.inf

    def idle(self) -> None:
        self._warn(self._quota.tend())

    def close(self) -> None:
        self._warn(self._quota.finish())

    def _warn(self, trouble: str | None) -> None:
        if trouble and monotonic() >= self._warned_s + REPEAT_S:
            self._warned_s = monotonic()
            self._tell(Event("quota", trouble))
