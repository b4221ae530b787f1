"""Checks what a caller passes to the pipeline: the images of one stream, and any boxes that come with them."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from lastream.imaging.planes import check_image
from lastream.values.errors import InputError
from lastream.values.frame import Frame, white_level_of

MAX_BOXES = 10_000  # in a frame


class Intake:
    """Makes frames of a stream's images: numbers them, sets their white level, and refuses a change of size."""

    def __init__(self, fps: float) -> None:
        self._fps = fps
        self.last: Frame | None = None

    def frame_of(self, given: Frame | np.ndarray) -> Frame:
        """Return the frame that follows `last`, without changing `last`. Raises InputError for a bad image."""
        check_image(given.image if isinstance(given, Frame) else given)
        last = self.last
        if isinstance(given, Frame):
            frame = given
        else:
            index = last.index + 1 if last else 0
            frame = Frame(given.copy(), index, index / self._fps)
        if frame.image.itemsize > 1:
            known_white_level = max(frame.white_level, last.white_level if last else 0)
            frame = replace(frame, white_level=white_level_of(frame.image, known_white_level))
        if last and frame.size != last.size:
            raise InputError(
                f"frame {frame.index} is {frame.size[0]}x{frame.size[1]}, but the frames before it are "
                f"{last.size[0]}x{last.size[1]}: parts cannot be followed through a change of size"
            )
        return frame


def checked_boxes(given: ArrayLike, size: tuple[int, int]) -> np.ndarray:
    """Return the boxes as an array (n, 4), cut to an image of this width and height.

    Boxes that hold no pixel of the image are dropped. Raises InputError if they are not valid boxes.
    """
    requirement = "boxes must be rows of left, top, right and bottom, in pixels"
    try:
        boxes = np.atleast_2d(np.asarray(given, float))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{requirement}, such as a detector's `xyxy`, not this {type(given).__name__}: {error}"
        ) from None
    if not boxes.size:
        return np.zeros((0, 4))
    if boxes.shape[1:] != (4,):
        raise InputError(f"{requirement}, but their shape is {boxes.shape}")
    if len(boxes) > MAX_BOXES:
        raise InputError(
            f"a frame may have {MAX_BOXES:,} boxes, not {len(boxes):,}: apply non-maximum suppression first"
        )
    if not np.isfinite(boxes).all():
        raise InputError(f"{requirement}, but one holds {boxes[~np.isfinite(boxes)][0]}")
    reversed_boxes = boxes[(boxes[:, 2:] < boxes[:, :2]).any(axis=1)]
    if len(reversed_boxes):
        raise InputError(
            f"{requirement}, but {reversed_boxes[0].tolist()} ends before it begins. Is it x, y, width, height?"
        )
    if boxes.min() >= 0 and 0 < boxes.max() <= 1:
        raise InputError(f"{requirement}, but all lie between 0 and 1. Multiply them by the image's width and height.")
    width, height = size
    boxes = boxes.clip(0, (width, height, width, height))
    return boxes[(boxes[:, 2:] - boxes[:, :2] >= 1).all(axis=1)]
