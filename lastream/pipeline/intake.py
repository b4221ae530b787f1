"""Turns what a caller gives into the frames of one stream, and the boxes that may come with them."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from lastream.imaging.planes import check_image
from lastream.values.errors import InputError
from lastream.values.frame import Frame, white_level_of

MOST_BOXES = 10_000  # in a frame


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


def checked_boxes(given: ArrayLike, size: tuple[int, int]) -> np.ndarray:
    """An array (n, 4), cut to an image of this size, without the boxes that hold no pixel of it. Raises InputError."""
    wanted = "boxes must be rows of left, top, right and bottom, in pixels"
    try:
        boxes = np.atleast_2d(np.asarray(given, float))
    except (TypeError, ValueError) as error:
        raise InputError(f"{wanted}, such as a detector's `xyxy`, not this {type(given).__name__}: {error}") from None
    if not boxes.size:
        return np.zeros((0, 4))
    if boxes.shape[1:] != (4,):
        raise InputError(f"{wanted}, but their shape is {boxes.shape}")
    if len(boxes) > MOST_BOXES:
        raise InputError(
            f"a frame may have {MOST_BOXES:,} boxes, not {len(boxes):,}: apply non-maximum suppression first"
        )
    if not np.isfinite(boxes).all():
        raise InputError(f"{wanted}, but one holds {boxes[~np.isfinite(boxes)][0]}")
    if len(reversed_boxes := boxes[(boxes[:, 2:] < boxes[:, :2]).any(axis=1)]):
        raise InputError(
            f"{wanted}, but {reversed_boxes[0].tolist()} ends before it begins. Is it x, y, width, height?"
        )
    if boxes.min() >= 0 and 0 < boxes.max() <= 1:
        raise InputError(f"{wanted}, but all lie between 0 and 1. Multiply them by the image's width and height.")
    boxes = boxes.clip(0, size * 2)
    return boxes[(boxes[:, 2:] - boxes[:, :2] >= 1).all(axis=1)]
