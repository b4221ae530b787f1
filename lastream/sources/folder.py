"""A folder of images, or the pages of a TIFF, as a stream of frames."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lastream.sources.images import ImageFile, read_image
from lastream.sources.source import Source, SourceSettings
from lastream.values.errors import SourceError
from lastream.values.frame import Frame, white_level_of

DEPTH_SAMPLES = 12  # frames of a 16-bit folder that are read ahead to find its white level


class FolderSource(Source):
    """An unreadable picture is reported, and the index jumps over it."""

    def __init__(self, path: Path, pictures: Sequence[ImageFile], settings: SourceSettings) -> None:
        super().__init__(str(path), settings)
        self.fps = settings.fps or self.fps
        self.frame_count = self.end_index = len(pictures)
        self.picture_names = dict(enumerate(map(str, pictures)))
        self._remaining = enumerate(pictures)
        self._first = self._next_readable()
        if self._first is None:
            raise SourceError(f"No image in {path} can be read. {self.take_events()[0].message}")
        if self._first.image.itemsize > 1:
            self.white_level = white_level_of(self._first.image, _white_level_of_files(pictures))
            self._first = replace(self._first, white_level=self.white_level)

    def read(self) -> Frame | None:
        first, self._first = self._first, None
        return first or self._next_readable()

    def _next_readable(self) -> Frame | None:
        for index, picture in self._remaining:
            try:
                return Frame(
                    read_image(picture), index, index / self.fps, time.perf_counter_ns(), white_level=self.white_level
                )
            except SourceError as error:
                self.tell("skipped", str(error))
        return None


def _white_level_of_files(pictures: Sequence[ImageFile]) -> int:
    """From frames all through the stream, as the first may show only a dark, empty belt."""
    white_level = 0
    for picture in pictures[:: -(-len(pictures) // DEPTH_SAMPLES)]:
        with suppress(SourceError):  # reported when its turn comes
            white_level = max(white_level, white_level_of(read_image(picture)))
    return white_level
