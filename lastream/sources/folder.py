"""A folder of images as a stream."""

import re
import time
from pathlib import Path

from lastream.errors import SourceError
from lastream.frame import Frame
from lastream.sources.images import IMAGE_SUFFIXES, read_image
from lastream.sources.source import Source, SourceSettings


class FolderSource(Source):
    """Frames in natural order: 1, 2, 10. One that cannot be read is reported, and the index jumps over it."""

    def __init__(self, folder: Path, settings: SourceSettings) -> None:
        super().__init__(str(folder), settings)
        paths = list_images(folder)
        self.fps = settings.fps or self.fps
        self.frame_count = len(paths)
        self._remaining = enumerate(paths)
        self._first = self._next_readable()
        if self._first is None:
            raise SourceError(f"No image in the folder {folder} can be read. {self.take_events()[0].message}")

    def read(self) -> Frame | None:
        first, self._first = self._first, None
        return first or self._next_readable()

    def _next_readable(self) -> Frame | None:
        for index, path in self._remaining:
            try:
                return Frame(read_image(path), index, index / self.fps, time.perf_counter_ns())
            except SourceError as error:
                self.tell("skipped", str(error))
        return None


def list_images(folder: Path) -> list[Path]:
    try:
        # Hidden files include the ._ companions that macOS leaves beside each image.
        paths = [p for p in folder.iterdir() if p.suffix.lower() in IMAGE_SUFFIXES and not p.name.startswith(".")]
    except OSError as error:
        raise SourceError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    if not paths:
        raise SourceError(f"The folder {folder} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}).")
    return sorted(paths, key=_natural_order)


def _natural_order(path: Path) -> tuple[list[int | str], str]:
    pieces = re.split(r"(\d+)", path.stem.casefold())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], path.name
