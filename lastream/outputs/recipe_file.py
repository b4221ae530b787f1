"""The file that `teach` writes. An existing one is replaced only on request, and then all or nothing."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from lastream.errors import OutputError


def check_writable(path: Path, overwrite: bool) -> None:
    """Refuse now, rather than after the parts have gone by."""
    try:
        if path.is_dir():
            raise OutputError(f"Cannot write the recipe to {path}: it is a folder. Give a file's name with --out.")
        if path.exists() and not overwrite:
            raise OutputError(f"{path} exists. Give another --out, or add --overwrite.")
        tempfile.TemporaryFile(dir=next(folder for folder in path.absolute().parents if folder.exists())).close()
    except OSError as error:
        raise _unwritable(path, error) from error


def write(path: Path, text: str, overwrite: bool) -> None:
    check_writable(path, overwrite)
    draft = path.with_name(f".recipe-{os.getpid()}.new")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise _unwritable(path, error) from error


def _unwritable(path: Path, error: OSError) -> OutputError:
    return OutputError(f"Cannot write the recipe to {path}: {error.strerror or error}.")
