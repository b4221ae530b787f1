"""A folder of images, or the pages of a TIFF, as a stream of frames."""

import math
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
    """Gives each picture as a frame. An unreadable picture is reported, and its frame index is skipped."""

    def __init__(self, path: Path, pictures: Sequence[ImageFile], settings: SourceSettings) -> None:
        super().__init__(str(path), settings)
        self.fps = settings.fps or self.fps
        self.frame_count = self.end_index = len(pictures)
        self.picture_names = dict(enumerate(map(str, pictures)))
        self._remaining = enumerate(pictures)
        self._first_frame = self._next_readable()
        if self._first_frame is None:
            raise SourceError(f"No image in {path} can be read. {self.take_events()[0].message}")
        if self._first_frame.image.itemsize > 1:
            self.white_level = white_level_of(self._first_frame.image, _white_level_of_files(pictures))
            self._first_frame = replace(self._first_frame, white_level=self.white_level)

    def read(self) -> Frame | None:
        frame = self._first_frame or self._next_readable()
        self._first_frame = None
        return frame

    def _next_readable(self) -> Frame | None:
        for index, picture in self._remaining:
            try:
                image = read_image(picture)
                return Frame(image, index, index / self.fps, time.perf_counter_ns(), white_level=self.white_level)
            except SourceError as error:
                self.tell("skipped", str(error))
        return None


def _white_level_of_files(pictures: Sequence[ImageFile]) -> int:
    """Estimate the white level from evenly spaced pictures, as the first may show only a dark, empty belt."""
    white_level = 0
    step = math.ceil(len(pictures) / DEPTH_SAMPLES)
    for picture in pictures[::step]:
        with suppress(SourceError):  # reported when its turn comes
            white_level = max(white_level, white_level_of(read_image(picture)))
    return white_level
