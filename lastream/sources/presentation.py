"""Turns a decoded frame into what a player shows: deinterlaced, with square pixels, upright, and grey if it is grey."""

from typing import NamedTuple

import cv2
import numpy as np

from lastream.sources.source import Source

ROTATIONS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}
MAX_PIXEL_ASPECT = 4.0  # a header that gives a more extreme ratio is damaged
MIDPOINT_WEIGHTS = np.array([[-1], [9], [9], [-1]]) / 16  # cubic interpolation halfway between two rows
MIN_COMB_LEVELS = 4  # rows that alternate by no more than this are never taken for combing


class CombTest(NamedTuple):
    """How to look for combing: the rows of an interlaced frame alternate where something moves."""

    every_frames: int
    contrast_share: float  # the rows must alternate by this share of the frame's brightest level
    patch_shape: tuple[int, int]  # all over a patch of this many rows and columns


TEST_IF_FLAGGED = CombTest(1, 0.05, (6, 2))  # for a video whose header says that it is interlaced
TEST_IF_UNFLAGGED = CombTest(8, 0.15, (12, 2))


class Presentation:
    """Converts the frames of one capture, in order. The user is told once if they are deinterlaced or stretched."""

    def __init__(
        self, capture: cv2.VideoCapture, source: Source, is_interlaced: bool = False, is_mirrored: bool = False
    ) -> None:
        self._source = source
        self._comb_test = TEST_IF_FLAGGED if is_interlaced else TEST_IF_UNFLAGGED
        self._frames_seen = 0
        self._has_combing = False
        # Deinterlacing and stretching apply to the picture as it is stored, so OpenCV must not rotate it first.
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
        self._rotation = ROTATIONS.get(round(capture.get(cv2.CAP_PROP_ORIENTATION_META)) % 360)
        self._is_mirrored = is_mirrored
        self._pixel_aspect = _pixel_aspect(capture)
        self._has_reported_stretch = False
        self._is_grey: bool | None = None  # None before the first frame

    def __call__(self, image: np.ndarray) -> np.ndarray:
        image = self._to_grey_if_colourless(image)
        image = self._deinterlace(image)
        image = self._stretch_to_square_pixels(image)
        if self._is_mirrored:  # OpenCV's angle is that of the x axis, so the mirror is about that axis
            image = cv2.flip(image, 0)
        return image if self._rotation is None else cv2.rotate(image, self._rotation)

    def _to_grey_if_colourless(self, image: np.ndarray) -> np.ndarray:
        """Return one channel if all three are equal. After the first frame with colour, every frame keeps three."""
        if image.ndim == 2 or self._is_grey is False:
            return image
        blue, green, red = cv2.split(image)
        # A blank first frame counts as colour, since colour videos often fade in from black.
        starts_blank = self._is_grey is None and blue.min() == blue.max()
        self._is_grey = not starts_blank and np.array_equal(blue, green) and np.array_equal(blue, red)
        return blue if self._is_grey else image

    def _deinterlace(self, image: np.ndarray) -> np.ndarray:
        """Once a frame has shown combing, interpolate the even rows from the odd ones, in place.

        The header's flag is often wrong either way, so it only decides how keenly combing is looked for.
        """
        is_test_due = not self._has_combing and self._frames_seen % self._comb_test.every_frames == 0
        self._frames_seen += 1
        if is_test_due and _is_combed(image, self._comb_test):
            self._has_combing = True
            self._source.tell("notice", f"{self._source.name} is interlaced, so only every other row is used.")
        if not self._has_combing:
            return image
        # The odd rows are kept, as OpenCV may shift the even ones of 16-bit grey.
        between = cv2.filter2D(image[1::2], -1, MIDPOINT_WEIGHTS, anchor=(0, 1), borderType=cv2.BORDER_REPLICATE)
        image[0] = image[1]
        image[2::2] = between[: (len(image) - 1) // 2]
        return image

    def _stretch_to_square_pixels(self, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        shown_width = max(round(width * self._pixel_aspect), 1)
        if shown_width == width:
            return image
        if not self._has_reported_stretch:
            self._has_reported_stretch = True
            size = f"{shown_width}x{height}"
            self._source.tell("notice", f"The pixels of {self._source.name} are not square, so it is read as {size}.")
        return cv2.resize(image, (shown_width, height), interpolation=cv2.INTER_CUBIC)


def _pixel_aspect(capture: cv2.VideoCapture) -> float:
    """Return a pixel's width over its height, or 1 if the header gives no believable ratio."""
    width, height = int(capture.get(cv2.CAP_PROP_SAR_NUM)), int(capture.get(cv2.CAP_PROP_SAR_DEN))
    if min(width, height) > 0 and 1 / MAX_PIXEL_ASPECT <= width / height <= MAX_PIXEL_ASPECT:
        return width / height
    return 1.0


def _is_combed(image: np.ndarray, test: CombTest) -> bool:
    """Return whether there is a patch in which every row is far more like the next but one than like the next."""
    if len(image) <= test.patch_shape[0]:
        return False
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image
    between_fields = cv2.absdiff(grey[:-2], grey[1:-1])
    within_field = cv2.absdiff(grey[:-2], grey[2:])
    combing = cv2.addWeighted(between_fields, 1, within_field, -2, 0)
    patch = np.ones(test.patch_shape, np.uint8)
    least_in_patch = cv2.erode(combing, patch, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
    return bool(least_in_patch.max() > max(test.contrast_share * grey.max(), MIN_COMB_LEVELS))
