"""The files that `teach` and `train` write. An existing one is replaced only on request, and then all or nothing."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from lastream.errors import OutputError


def check_writable(path: Path, overwrite: bool, noun: str = "recipe") -> None:
    """Refuse now, rather than after the parts have gone by."""
    try:
        if path.is_dir():
            raise OutputError(f"Cannot write the {noun} to {path}: it is a folder. Give a file's name with --out.")
        if path.exists() and not overwrite:
            raise OutputError(f"{path} exists. Give another --out, or add --overwrite.")
        tempfile.TemporaryFile(dir=next(folder for folder in path.absolute().parents if folder.exists())).close()
    except OSError as error:
        raise _unwritable(path, noun, error) from error


def write(path: Path, content: str | bytes, overwrite: bool, noun: str = "recipe") -> None:
    check_writable(path, overwrite, noun)
    draft = path.with_name(f".recipe-{os.getpid()}.new")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise _unwritable(path, noun, error) from error


def _unwritable(path: Path, noun: str, error: OSError) -> OutputError:
    return OutputError(f"Cannot write the {noun} to {path}: {error.strerror or error}.")
