"""A decoded frame as a player shows it: one moment, with square pixels, the right way up, and grey if it is grey."""

from itertools import cycle

import cv2
import numpy as np

from lastream.sources.source import Source

ROTATIONS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}
MOST_ASPECT = 4.0  # of a pixel; beyond it the header is damaged
HALFWAY = np.array([[-1], [9], [9], [-1]]) / 16  # cubic interpolation between two rows
# For a video that is flagged as interlaced, and for any other: every how many frames it is looked at, by what share of
# the brightest level its rows must alternate, and over how many rows and columns.
FLAGGED, UNFLAGGED = (1, 0.05, (6, 2)), (8, 0.15, (12, 2))


class Presentation:
    """For the frames of one capture, in order. The source is told when a picture is first changed."""

    def __init__(
        self, capture: cv2.VideoCapture, is_interlaced: bool, source: Source, is_mirrored: bool = False
    ) -> None:
        self._source, self._combs = source, False
        every, self._comb_share, self._comb_size = FLAGGED if is_interlaced else UNFLAGGED
        self._turns = cycle(range(every))
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)  # fields and the pixels' shape belong to the stored picture
        self._rotation = ROTATIONS.get(round(capture.get(cv2.CAP_PROP_ORIENTATION_META)) % 360)
        self._is_mirrored = is_mirrored
        wide, high = int(capture.get(cv2.CAP_PROP_SAR_NUM)), int(capture.get(cv2.CAP_PROP_SAR_DEN))
        self._aspect = wide / high if min(wide, high) > 0 and 1 / MOST_ASPECT <= wide / high <= MOST_ASPECT else 1.0
        self._is_stretched = False
        self._is_grey: bool | None = None

    def __call__(self, image: np.ndarray) -> np.ndarray:
        image = self._square(self._one_moment(self._grey(image)))
        if self._is_mirrored:  # OpenCV's angle is that of the x axis, so the mirror is about that axis
            image = cv2.flip(image, 0)
        return image if self._rotation is None else cv2.rotate(image, self._rotation)

    def _grey(self, image: np.ndarray) -> np.ndarray:
        """Grey frames that are delivered in colour get one plane, until one has true colour."""
        if image.ndim == 2 or self._is_grey is False:
            return image
        blue, green, red = cv2.split(image)
        # A blank first frame says nothing: colour videos often fade in from black.
        blank_start = self._is_grey is None and blue.min() == blue.max()
        self._is_grey = not blank_start and np.array_equal(blue, green) and np.array_equal(blue, red)
        return blue if self._is_grey else image

    def _one_moment(self, image: np.ndarray) -> np.ndarray:
        """The flag is often wrong either way, so both fields are kept until they are seen to differ."""
        if not (self._combs or next(self._turns)) and _is_combed(image, self._comb_share, self._comb_size):
            self._combs = True
            self._source.tell("notice", f"{self._source.name} is interlaced, so only every other row is used.")
        if not self._combs:
            return image
        # The odd rows are kept, as OpenCV may shift the even ones of 16-bit grey.
        between = cv2.filter2D(image[1::2], -1, HALFWAY, anchor=(0, 1), borderType=cv2.BORDER_REPLICATE)
        image[0], image[2::2] = image[1], between[: (len(image) - 1) // 2]
        return image

    def _square(self, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        if (shown := max(round(width * self._aspect), 1)) == width:
            return image
        if not self._is_stretched:
            self._is_stretched, name = True, self._source.name
            self._source.tell("notice", f"The pixels of {name} are not square, so it is read as {shown}x{height}.")
        return cv2.resize(image, (shown, height), interpolation=cv2.INTER_CUBIC)


def _is_combed(image: np.ndarray, share: float, size: tuple[int, int]) -> bool:
    """Whether, somewhere, each row is far more like the next but one than like the next."""
    if len(image) <= size[0]:
        return False
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image
    to_next, within_field = cv2.absdiff(grey[:-2], grey[1:-1]), cv2.absdiff(grey[:-2], grey[2:])
    excess = cv2.addWeighted(to_next, 1, within_field, -2, 0)
    lasting = cv2.erode(excess, np.ones(size, np.uint8), borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
    return bool(lasting.max() > max(share * grey.max(), 4))
