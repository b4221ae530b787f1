"""The kernels' folders in the user's cache: one for each key, with a checksum, and removed when long unused.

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
_SEAL = "checksum"


class Entry:
    """The folder of one kernel's machine code. Damaged machine code would load without an error, and then crash."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def is_intact(self) -> bool:
        try:
            return (self.folder / _SEAL).read_bytes() == self._checksum()
        except OSError:
            return False

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def seal(self) -> None:
        """Vouch for the files as they are now."""
        with suppress(OSError):
            (self.folder / _SEAL).write_bytes(self._checksum())

    def note_use(self) -> None:
        with suppress(OSError):
            os.utime(self.folder)

    def _checksum(self) -> bytes:
        checksum = 0
        for path in _files_in(self.folder):
            if path.name != _SEAL:
                checksum = zlib.crc32(path.read_bytes(), checksum)
        return f"{checksum:08x}".encode()


@cache
def root() -> Path | None:
    """None where the user's cache cannot be written."""
    folder = platformdirs.user_cache_path("lastream").absolute() / "kernels"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


def entry(key: str) -> Entry | None:
    """Its folder has no longer name, as Numba adds some 130 characters and Windows allows a path only 260."""
    folder = root()
    return Entry(folder / key) if folder else None


@cache
def remove_unused() -> None:
    """Once in a process. Other installations share the cache, so only age shows that a folder is not needed."""
    if not (folder := root()):
        return
    oldest_s = time.time() - UNUSED_DAYS * 24 * 3600
    for each in [*folder.glob("*"), *folder.parent.glob("kernels-*")]:  # the second are those of version 0.2
        with suppress(OSError):
            if each.stat().st_mtime < oldest_s and all(path.stat().st_atime < oldest_s for path in _files_in(each)):
                shutil.rmtree(each)


def _files_in(folder: Path) -> list[Path]:
    return [Path(path) for path in sorted(f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)]
