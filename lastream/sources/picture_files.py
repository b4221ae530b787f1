"""Sorts a folder's files into pictures and others, and warns the user of the others."""

import logging
import os
import re
from collections import Counter
from pathlib import Path

from lastream.values.errors import SourceError

FORMATS = "PNG, JPEG, HEIC, AVIF, WebP, TIFF, BMP, GIF, PNM or JPEG 2000"
STACK_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = frozenset({
    ".avif", ".bmp", ".dib", ".heic", ".heif", ".hif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".mpo",
    ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".webp", *STACK_SUFFIXES,
})  # fmt: skip
FOLDER_SUFFIXES = IMAGE_SUFFIXES | {".gif"}  # a GIF that is itself the source is played as a video
# Pictures that cannot be read: cameras' raw files, and some rare formats.
UNSUPPORTED_SUFFIXES = frozenset({
    ".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw",
    ".exr", ".hdr", ".jxl", ".jxr", ".pcx", ".psd", ".tga",
})  # fmt: skip
JOB_SUFFIXES = (".json", ".yaml", ".yml")  # jobs, calibrations and models are often kept beside the pictures
SYSTEM_NAMES = ("thumbs.db", "desktop.ini", "__macosx", "@eadir")  # files and folders that systems leave about
MAX_NAMES_IN_WARNING = 20

_log = logging.getLogger(__name__)


def split_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return a folder's picture files, and its other entries apart from job files. Raises SourceError.

    A picture in an unsupported format is listed as a picture, so that it fails like a damaged one and no part goes
    unjudged. But a raw file beside a JPEG of the same name is only a second copy.
    """
    entries = _visible_entries(folder)
    readable_stems = {entry.stem for entry in entries if entry.suffix.lower() in FOLDER_SUFFIXES}
    pictures, others = [], []
    for entry in entries:
        suffix = entry.suffix.lower()
        if os.path.isdir(entry):  # noqa: PTH112 - it never raises
            others.append(entry)
        elif suffix in FOLDER_SUFFIXES or (suffix in UNSUPPORTED_SUFFIXES and entry.stem not in readable_stems):
            pictures.append(entry)
        elif suffix not in JOB_SUFFIXES:
            others.append(entry)
    return pictures, others


def list_images(folder: Path) -> list[Path]:
    """Return a folder's picture files, and warn of its other entries. Raises SourceError if it has no picture."""
    pictures, others = split_folder(folder)
    warn_of_unread(folder, others)
    if not pictures:
        raise SourceError(f"The folder {folder} holds no images ({FORMATS}).")
    return pictures


def warn_of_unread(folder: Path, entries: list[Path]) -> None:
    """Log a warning that names the entries which are not read. Every command prints such warnings."""
    if entries:
        _log.warning("Not read in %s: %s.", folder, _names(entries))


def _visible_entries(folder: Path) -> list[Path]:
    """List a folder in natural order, without hidden files such as the ._ file that macOS puts beside each image."""
    try:
        entries = sorted(folder.iterdir(), key=_natural_order)
    except OSError as error:
        raise SourceError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    return [entry for entry in entries if not entry.name.startswith(".") and entry.name.lower() not in SYSTEM_NAMES]


def _names(entries: list[Path]) -> str:
    """Name some entries, those with the rarest suffix first, so that one video shows among a thousand label files."""
    suffix_counts = Counter(entry.suffix.lower() for entry in entries)
    named = sorted(entries, key=lambda entry: suffix_counts[entry.suffix.lower()])[:MAX_NAMES_IN_WARNING]
    names = ", ".join(f"the folder {entry.name}" if os.path.isdir(entry) else entry.name for entry in named)  # noqa: PTH112 - it never raises
    unnamed = len(entries) - len(named)
    return f"{names} and {unnamed:,} more" if unnamed else names


def _natural_order(path: Path) -> tuple[list[int | str], str]:
    """Return a sort key that compares runs of digits as numbers, so that 10.png follows 9.png."""
    pieces = re.split(r"(\d+)", path.stem.casefold())
    return [int(piece) if number % 2 else piece for number, piece in enumerate(pieces)], path.name
