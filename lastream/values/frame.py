"""One image from a source, with its position in the stream, and conversions between bit depths.

The white level is the value of a saturated pixel. The conversions bring pixels of any depth to the scale of 0 to 255.
If they are given no white level, they work it out from the image.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from lastream.values.errors import InputError

MIN_BITS_IN_16 = 10  # a 16-bit image is taken to use at least this many of its bits, however dark it is
MAX_MASK_SPECK_SHARE = 0.25  # a mask has fewer isolated pixels than this share of the pixels of its rarer value


class TriggerRequest(NamedTuple):
    """A PLC, a key or the page has asked for a picture."""

    at_ns: int  # time.perf_counter_ns()
    number: int = 0  # the number that the PLC gave this trigger


@dataclass(frozen=True, slots=True)
class MissedPicture:
    """Stands in for the frame of a trigger that had no picture, so that later results do not slip by one."""

    index: int
    time_s: float
    cause: str
    captured_ns: int = 0  # time.perf_counter_ns() when the station stopped waiting for the picture
    request: TriggerRequest | None = None


@dataclass(frozen=True, slots=True)
class Frame:
    """An image and its place in the stream. It is grey or BGR, 8 or 16 bit. Threads share it, so nobody writes to it.

    A camera may fill only 10, 12 or 14 of 16 bits, so `white_level` gives the value of a saturated pixel. Where a
    source cannot tell, it is 0, and the pipeline decides it for the stream.
    """

    image: np.ndarray
    index: int = 0  # the source's own count from 0; it jumps over frames that were lost
    time_s: float = 0.0  # the source's time since its first frame; logged, never used to decide anything
    captured_ns: int = 0  # time.perf_counter_ns() when the image arrived, from which latency is counted
    dropped_before: int = 0  # frames lost since the previous frame that was delivered
    white_level: int = 0
    request: TriggerRequest | None = None

    def __post_init__(self) -> None:
        if getattr(self.image, "itemsize", None) == 1:
            object.__setattr__(self, "white_level", 255)
        elif isinstance(self.image, np.ndarray):
            object.__setattr__(self, "image", in_native_order(self.image))

    @property
    def size(self) -> tuple[int, int]:
        """The image's width and height in pixels."""
        return self.image.shape[1], self.image.shape[0]


def in_native_order(image: np.ndarray) -> np.ndarray:
    """Return the image in the processor's byte order, which OpenCV 4 assumes. It is copied only if it must be."""
    return image if image.dtype.isnative else image.astype(image.dtype.newbyteorder("="))


def white_level_of(image: np.ndarray, known: int = 0) -> int:
    """Return 255 for an 8-bit image, or else the top value of the fewest bits (10, 12, 14 or 16) that hold all pixels.

    `known` is the stream's level so far. It stands unless a pixel exceeds it, so a stream's level never falls.

    >>> white_level_of(np.array([[0, 3000]], np.uint16))
    4095
    >>> white_level_of(np.array([[0, 300]], np.uint16), known=4095)
    4095
    """
    if image.dtype.kind != "u" or image.itemsize == 1:
        return 255
    brightest = int((image[..., :3] if image.ndim == 3 else image).max(initial=0))  # alpha is no light
    if known > 255 and brightest <= known:
        return known
    bits = max(brightest.bit_length(), MIN_BITS_IN_16)
    even_bits = bits + bits % 2
    return (1 << even_bits) - 1


def float_levels(image: np.ndarray, white_level: int = 0) -> np.ndarray:
    """Return every channel as float32 from 0 to 255. An image of floats is taken to be on that scale already."""
    levels = image.astype(np.float32)
    if image.dtype.kind == "u" and image.itemsize > 1:
        levels /= (white_level or white_level_of(image)) / 255
    return levels


def grey_levels(image: np.ndarray, white_level: int = 0) -> np.ndarray:
    """Return one float32 plane from 0 to 255, given a grey or BGR image."""
    if not image.size or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"An image must be grey or BGR and not empty, but its shape is {image.shape}.")
    levels = float_levels(image, white_level)
    return cv2.cvtColor(levels, cv2.COLOR_BGR2GRAY) if levels[0, 0].size > 1 else levels.reshape(levels.shape[:2])


def to_8_bits(image: np.ndarray, white_level: int = 0) -> np.ndarray:
    """Return the image as uint8. An 8-bit image is returned as it is, not copied."""
    if image.itemsize == 1:
        return image
    scale = 255 / (white_level or white_level_of(image))
    return cv2.convertScaleAbs(image.astype(np.uint16, copy=False), alpha=scale).reshape(image.shape)


def mask_as_picture(image: np.ndarray) -> np.ndarray:
    """Turn a mask of 0s and 1s into black and white. Return any other image as it is, even dark noise of 0s and 1s.

    >>> int(mask_as_picture(np.tri(20, dtype=np.uint8)).max()), int(mask_as_picture(np.eye(20, dtype=np.uint8)).max())
    (255, 1)
    """
    if image.max() != 1:
        return image
    mask = image.astype(np.uint8)
    smooth = cv2.medianBlur(mask, 3)
    specks = np.count_nonzero(smooth != mask.reshape(smooth.shape))
    ones = np.count_nonzero(mask)
    return 255 * mask if specks < MAX_MASK_SPECK_SHARE * min(ones, mask.size - ones) else image
