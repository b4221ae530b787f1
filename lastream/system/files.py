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
RESERVE_STEP_BYTES, KEEP_SIZE = 65_536, 1  # the last is Linux's FALLOC_FL_KEEP_SIZE
ACCESS_DENIED, SHARING_VIOLATION = 5, 32  # Windows's error codes
DRAFT_NAME = ".lastream-{}.new"
ABANDONED_S = 3600.0  # a draft that has not been written to for so long belongs to no running save
IN_USE_PATIENCE_S, IN_USE_RETRY_S = 2.0, 0.02  # a virus scanner or a reader lets go soon, and Excel does not


class FileInUseError(PermissionError):
    """Windows neither replaces, moves nor deletes a file that a program has open."""


class RecordFile:
    """A new file that grows by whole records. Nothing is buffered, so a kill loses nothing that was appended."""

    def __init__(self, path: Path, reserve_bytes: int = 0) -> None:
        """On Linux, so much of the disk is kept for it beyond its end, so that it can grow when the disk is full."""
        self._file = path.open("xb", buffering=0)
        self.path, self.size = path, 0
        self._dropped_at = self._reserved_to = 0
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
            if _fallocate()(self._file.fileno(), KEEP_SIZE, self._reserved_to, RESERVE_STEP_BYTES):
                break  # the disk is full, or cannot reserve
            self._reserved_to += RESERVE_STEP_BYTES

    def drop_from_cache(self) -> None:
        """Ask the system to write the file out and drop it from the page cache. This does not wait."""
        if sys.platform == "linux" and self.size >= self._dropped_at + DROP_BYTES:
            self._dropped_at = self.size
            with suppress(OSError):  # only advice
                os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def close(self) -> None:
        if self._reserved_to and not self._file.closed:
            free_reserve(self._file.fileno())
        self._file.close()


def free_reserve(file: Path | int) -> None:
    with suppress(OSError):
        os.truncate(file, os.stat(file).st_size)  # noqa: PTH116 - it may be a descriptor


@cache
def _fallocate() -> Callable[[int, int, int, int], int]:
    """Python has only posix_fallocate, which would fill the file's end with zeros."""
    function = ctypes.CDLL(None).fallocate64
    function.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)
    return function


def write_atomically(path: Path, content: bytes) -> None:
    """Afterwards the path holds all of the new content or what it held before, even after a power cut."""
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
    """Those that `write_atomically` left behind when it was killed. This lists the folder, and never raises."""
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
    """False if the file stays because a program has it open. Raises OSError for any other cause."""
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
    if (free := free_mb(folder)) < min_free_mb:
        raise OutputError(f"the disk has {int(free):,} MB free, under record.min_free_mb ({min_free_mb:,.0f})")


def claim_png(folder: Path, stem: str) -> Path:
    """Make an empty file under the first free name of STEM.png, STEM-2.png and so on."""
    path, attempt = folder / f"{stem}.png", 1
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
        tempfile.TemporaryFile(dir=next(folder for folder in path.absolute().parents if folder.exists())).close()
    except OSError as error:
        raise _unwritable(path, noun, error) from error


def write_user_file(path: Path, content: str | bytes, overwrite: bool, noun: str = "recipe") -> None:
    """Write what `teach`, `train` or `calibrate` made, atomically. An existing file is replaced only on request."""
    check_writable(path, overwrite, noun)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise _unwritable(path, noun, error) from error


def _unwritable(path: Path, noun: str, error: OSError) -> OutputError:
    return OutputError(f"Cannot write the {noun} to {path}: {error.strerror or error}.")
