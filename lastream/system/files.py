"""Writing files so that they stay readable whatever happens to the process or the disk."""

import ctypes
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from lastream.values.errors import OutputError

DROP_BYTES = 500_000  # a file grows by this much between requests to drop it from the page cache
RESERVE_STEP_BYTES = 65_536
FALLOC_FL_KEEP_SIZE = 1  # Linux's flag to reserve space without growing the file
ACCESS_DENIED = 5  # this and the next are Windows's error codes
SHARING_VIOLATION = 32
DRAFT_NAME = ".lastream-{}.new"  # the temporary file of an atomic write
ABANDONED_S = 3600.0  # a draft that has not been written to for this long belongs to no running save
IN_USE_PATIENCE_S = 2.0  # a virus scanner or a reader closes a file within this time, and Excel does not
IN_USE_RETRY_S = 0.02


class FileInUseError(PermissionError):
    """A file is open in another program, so Windows will not replace, move or delete it."""


class RecordFile:
    """A new file that grows by whole records. Nothing is buffered, so a kill loses nothing that was appended."""

    def __init__(self, path: Path, reserve_bytes: int = 0) -> None:
        """On Linux, `reserve_bytes` stay allocated beyond the file's end, so that it can grow on a full disk."""
        self._file = path.open("xb", buffering=0)
        self.path = path
        self.size = 0
        self._dropped_at = 0  # the size when the page cache was last dropped
        self._reserved_to = 0  # the offset up to which disk space is allocated
        self._reserve_bytes = reserve_bytes if sys.platform == "linux" else 0

    def append(self, *chunks: bytes | memoryview) -> None:
        """Write all of the chunks or, if that fails, none."""
        try:
            for chunk in chunks:
                while chunk:
                    chunk = chunk[self._file.write(chunk) :]
        except OSError:
            with suppress(OSError):
                self._file.seek(self.size)
                self._file.truncate()
            self._reserved_to = self.size
            raise
        self.size += sum(len(chunk) for chunk in chunks)
        while self._reserve_bytes and self._reserved_to < self.size + self._reserve_bytes:
            status = _fallocate()(self._file.fileno(), FALLOC_FL_KEEP_SIZE, self._reserved_to, RESERVE_STEP_BYTES)
            if status != 0:  # the disk is full, or its file system cannot reserve
                break
            self._reserved_to += RESERVE_STEP_BYTES

    def drop_from_cache(self) -> None:
        """Ask the system to write the file out and drop it from the page cache. This does not wait."""
        if sys.platform == "linux" and self.size >= self._dropped_at + DROP_BYTES:
            self._dropped_at = self.size
            with suppress(OSError):  # only advice
                os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def close(self) -> None:
        if self._reserved_to and not self._file.closed:
            release_reserved_space(self._file.fileno())
        self._file.close()


def release_reserved_space(file: Path | int) -> None:
    """Give back the disk space that is reserved beyond a file's end."""
    with suppress(OSError):
        os.truncate(file, os.stat(file).st_size)  # noqa: PTH116 - it may be a descriptor


@cache
def _fallocate() -> Callable[[int, int, int, int], int]:
    """Return libc's fallocate. Python has only posix_fallocate, which would pad the file with zeros."""
    function = ctypes.CDLL(None).fallocate64
    function.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)
    return function


def write_atomically(path: Path, content: bytes) -> None:
    """Replace a file, so that even after a power cut it holds either all of the new content or the old."""
    draft = path.with_name(DRAFT_NAME.format(threading.get_native_id()))
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        move(draft, path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise


def delete_abandoned_drafts(folder: Path) -> None:
    """Delete the temporary files that a killed `write_atomically` left in a folder. This never raises."""
    with suppress(OSError):
        for draft in folder.glob(DRAFT_NAME.format("*")):
            if time.time() - draft.stat().st_mtime > ABANDONED_S:
                draft.unlink()


def move(source: Path, target: Path) -> None:
    """Rename a file or a folder, replacing a file. If a program has either open, wait a little. Raises OSError."""
    deadline_s = time.monotonic() + IN_USE_PATIENCE_S
    while True:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            # An open target gives the same code as a read-only one.
            if getattr(error, "winerror", None) not in (ACCESS_DENIED, SHARING_VIOLATION):
                raise
            if time.monotonic() > deadline_s:
                cause = "it is open in another program, such as Excel, or is read-only"
                raise FileInUseError(error.errno, cause, str(source if source.is_dir() else target)) from error
        time.sleep(IN_USE_RETRY_S)


def delete_unless_open(path: Path) -> bool:
    """Delete a file. Return False if it stays because a program has it open, and raise OSError for other causes."""
    try:
        path.unlink(missing_ok=True)
    except PermissionError as error:
        if getattr(error, "winerror", None) != SHARING_VIOLATION:
            raise
        return False
    return True


def free_mb(folder: Path) -> float:
    return shutil.disk_usage(folder).free / 1e6


def require_free_space(folder: Path, min_free_mb: float) -> None:
    """Raise OutputError if the disk is nearly full. Saving pictures stops early, to leave room for the tables."""
    free = free_mb(folder)
    if free < min_free_mb:
        raise OutputError(f"the disk has {int(free):,} MB free, under record.min_free_mb ({min_free_mb:,.0f})")


def create_unique_png(folder: Path, stem: str) -> Path:
    """Create an empty file with the first free name of STEM.png, STEM-2.png and so on, and return its path."""
    path = folder / f"{stem}.png"
    attempt = 1
    while path.exists():
        attempt += 1
        path = folder / f"{stem}-{attempt}.png"
    path.touch(exist_ok=False)
    return path


def write_png(path: Path, image: np.ndarray) -> None:
    path.write_bytes(cv2.imencode(".png", image)[1].data)


def check_writable(path: Path, overwrite: bool, noun: str = "recipe") -> None:
    """Raise OutputError if `write_user_file` would, so that a command can fail before it does its work."""
    try:
        if path.is_dir():
            raise OutputError(f"Cannot write the {noun} to {path}: it is a folder. Give a file's name with --out.")
        if os.path.lexists(path) and not overwrite:
            raise OutputError(f"{path} exists. Give another --out, or add --overwrite.")
        nearest_folder = next(folder for folder in path.absolute().parents if folder.exists())
        tempfile.TemporaryFile(dir=nearest_folder).close()
    except OSError as error:
        raise _unwritable(path, noun, error) from error


def write_user_file(path: Path, content: str | bytes, overwrite: bool, noun: str = "recipe") -> None:
    """Write a file that the user asked for, atomically. `noun` names it in errors. Raises OutputError."""
    check_writable(path, overwrite, noun)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise _unwritable(path, noun, error) from error


def _unwritable(path: Path, noun: str, error: OSError) -> OutputError:
    return OutputError(f"Cannot write the {noun} to {path}: {error.strerror or error}.")
