"""Whether the file under a name is still the one that the station wrote. In doubt it is not.

A finished file is known by its size and modification time, to the nanosecond. One that a kill left unfinished is
known by its run's identity and a digest of some early bytes. Inode numbers would not do: they are soon used again.
"""

import hashlib
import os
import stat
from pathlib import Path

from lastream.errors import InputError
from lastream.outputs.quota.ledger import Entry
from lastream.outputs.quota.storage import Kind
from lastream.outputs.run_folder import read_manifest

BLOCK_BYTES = 4096
MARK_END, MARK_BYTES = 16_384, 4096  # beyond an AVI's header, which is written again at the end


def cost(size: float) -> int:
    """A file takes whole blocks."""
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
    """How far the mark reaches, and the mark."""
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
