"""The kernels' folders in the user's cache. Each key has a folder with a checksum, which is removed when long unused.

Numba writes and reads the files in a folder, and nothing here knows their format. Processes need no lock: at worst
one finds a folder half written, and compiles that kernel again.
"""

import os
import shutil
import tempfile
import time
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

UNUSED_DAYS = 14
_CHECKSUM_FILE = "checksum"


class Entry:
    """The folder of one kernel's machine code. It has a checksum, as damaged code would load and then crash."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def is_intact(self) -> bool:
        try:
            return (self.folder / _CHECKSUM_FILE).read_bytes() == self._checksum()
        except OSError:
            return False

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def write_checksum(self) -> None:
        """Record the checksum of the files, once Numba has written them."""
        with suppress(OSError):
            (self.folder / _CHECKSUM_FILE).write_bytes(self._checksum())

    def note_use(self) -> None:
        """Update the folder's modification time, so that `remove_unused` keeps it."""
        with suppress(OSError):
            os.utime(self.folder)

    def _checksum(self) -> bytes:
        checksum = 0
        for path in _files_in(self.folder):
            if path.name != _CHECKSUM_FILE:
                checksum = zlib.crc32(path.read_bytes(), checksum)
        return f"{checksum:08x}".encode()


@cache
def root() -> Path | None:
    """Return the folder that holds all the kernels, or None if the user's cache cannot be written."""
    folder = platformdirs.user_cache_path("lastream").absolute() / "kernels"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


def entry(key: str) -> Entry | None:
    """Return the cache entry for a key, or None if there is no cache.

    The folder is named by the key alone: Numba adds some 130 characters, and Windows allows a path only 260.
    """
    folder = root()
    return Entry(folder / key) if folder else None


@cache
def remove_unused() -> None:
    """Delete the folders that have not been used for UNUSED_DAYS. Only the first call in a process does anything.

    Other installations share the cache, so only its age shows that a folder is not needed.
    """
    cache_root = root()
    if cache_root is None:
        return
    cutoff_s = time.time() - UNUSED_DAYS * 24 * 3600
    left_by_version_0_2 = cache_root.parent.glob("kernels-*")
    for folder in [*cache_root.glob("*"), *left_by_version_0_2]:
        with suppress(OSError):
            if folder.stat().st_mtime < cutoff_s and all(path.stat().st_atime < cutoff_s for path in _files_in(folder)):
                shutil.rmtree(folder)


def _files_in(folder: Path) -> list[Path]:
    """Return the files in a folder and its subfolders, always in the same order."""
    paths = [f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names]
    return [Path(path) for path in sorted(paths)]
