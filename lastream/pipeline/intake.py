"""Turns what a caller gives into the frames of one stream."""

from dataclasses import replace

import numpy as np

from lastream.imaging.planes import check_image
from lastream.values.errors import InputError
from lastream.values.frame import Frame, white_level_of


class Intake:
    """Numbers bare images, decides the white level, and holds the stream to one size."""

    def __init__(self, fps: float) -> None:
        self._fps = fps
        self.last: Frame | None = None

    def frame_of(self, given: Frame | np.ndarray) -> Frame:
        """The frame that would follow `last`. Raises InputError."""
        check_image(given.image if isinstance(given, Frame) else given)
        last = self.last
        if isinstance(given, Frame):
            frame = given
        else:
            index = last.index + 1 if last else 0
            frame = Frame(given.copy(), index, index / self._fps)
        if frame.image.itemsize > 1:
            known = max(frame.white_level, last.white_level if last else 0)
            frame = replace(frame, white_level=white_level_of(frame.image, known))
        if last and frame.size != last.size:
            raise InputError(
                f"frame {frame.index} is {frame.size[0]}x{frame.size[1]}, but the frames before it are "
                f"{last.size[0]}x{last.size[1]}: parts cannot be followed through a change of size"
            )
        return frame
