"""Checks an image and turns it into 8-bit planes: luma alone, or luma and two of chroma.

`in_halves` shares the pixel work of a large frame between two threads, here and in the steps that follow.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import cv2
import numpy as np

from lastream.errors import InputError
from lastream.jit import inline, int16, kernel, uint8, uint16

MAX_PIXELS = 250_000_000
MAX_SIDE = 32_000
MIN_SPLIT_PIXELS = 1_000_000  # waking a second thread costs about as much as a tenth of this many pixels
_STRETCH_LOW, _STRETCH_SPAN = 20, 215  # the margins to 0 and 255 keep noise and thin lines from clipping
_GLINT_RATIO, _GLINT_SHARE = 12, 0.5  # of its brightness and of its area to those of the rest
_GROUND_SAMPLES, _STANDING_OUT = 2000, 12  # the last in median deviations from the ground
_IMPULSE_STEP = 48  # grey levels by which a speck stands out from all four neighbours
_IMPULSE_SHARE = 0.004  # of the pixels; fewer specks than this do not break up the edges
_IMPULSE_SAMPLES = 1000


def check_image(image: np.ndarray) -> None:
    """Raise InputError unless the image is grey, BGR or BGRA, of 8 or 16 bits."""
    if not isinstance(image, np.ndarray):
        hint = " (cv2.imread gives None for a file that it cannot read)" if image is None else ""
        raise InputError(f"the image must be a NumPy array, not {type(image).__name__}{hint}")
    if image.dtype.kind != "u" or image.itemsize > 2:
        raise InputError(f"the image must be of type uint8 or uint16, not {image.dtype}")
    if not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (1, 3, 4))):
        raise InputError(f"the image must be grey, BGR or BGRA, but its shape is {image.shape}")
    height, width = image.shape[:2]
    if not 0 < height * width <= MAX_PIXELS or max(height, width) > MAX_SIDE:
        raise InputError(
            f"the image must have 1 to {MAX_PIXELS:,} pixels and sides of at most {MAX_SIDE:,}, not {width}x{height}"
        )


class PlaneMaker:
    """Converts images to planes. It reuses its buffer, so a result is valid until the next call."""

    def __init__(self) -> None:
        self._colour = np.empty((3, 0, 0), np.uint8)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Read-only planes of shape (1 or 3, height, width)."""
        check_image(image)
        if image.itemsize == 2:
            image = _contrast_stretch(image)
        planes = read_only(self._split(image))
        if _impulse_share(planes) > _IMPULSE_SHARE:
            return read_only(np.stack([_despeckle(plane) for plane in planes]))
        return planes

    def _split(self, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        if image.size == height * width:
            return np.ascontiguousarray(image).reshape(1, height, width)
        if image.shape[2] == 4:
            image = cv2.cvtColor(image, cv2.COLOR_BGRA2BGR)
        if self._colour.shape[1:] != (height, width):
            self._colour = np.empty((3, height, width), np.uint8)
        bgr, planes, has_colour = read_only(np.ascontiguousarray(image).ravel()), self._colour.reshape(3, -1), []

        def work(start: int, end: int, half: int) -> None:
            has_colour.append(_luma_and_chroma(bgr[3 * start : 3 * end], planes, start))

        in_halves(work, 0, height * width, height * width)
        return self._colour if any(has_colour) else self._colour[:1]


def read_only(array: np.ndarray) -> np.ndarray:
    """Numba compiles again for a read-only array, so kernels get every image as one."""
    view = array.view()
    view.flags.writeable = False
    return view


@inline
def sample_stride(height: int, width: int, samples: int) -> int:
    """The pitch of a grid of about that many pixels; odd, so that it does not lock onto JPEG blocks."""
    return int(np.sqrt(height * width / samples)) | 1


def in_halves(work: Callable[[int, int, int], object], start: int, end: int, pixels: int) -> None:
    """Call work(start, end, half) once or, for many pixels, for both halves of the range at the same time.

    The result is the same either way. `work` must release the GIL.
    """
    if pixels < MIN_SPLIT_PIXELS or _cores() < 2:
        work(start, end, 0)
        return
    middle = (start + end) // 2
    other = _second_thread(os.getpid()).submit(work, middle, end, 1)
    work(start, middle, 0)
    if other.cancel():  # the other core is busy, and waiting for it would be slower
        work(middle, end, 1)
    else:
        other.result()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _second_thread(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork does not inherit threads."""
    return ThreadPoolExecutor(1, "lastream-pixels")


def _contrast_stretch(image: np.ndarray) -> np.ndarray:
    """Map the range from this 16-bit image's darkest to its brightest area onto 8 bits, with a gain of at most 1.

    Unlike `frame.to_8_bits`, it uses no white level: it keeps faint edges, but its levels differ from image to image,
    so they say nothing about brightness.
    """
    image = np.ascontiguousarray(image[..., :3] if image.ndim == 3 else image, np.uint16)
    without_hot_pixels = cv2.medianBlur(np.ascontiguousarray(image[::2, ::2]), 3)
    low, high = float(without_hot_pixels.min()), float(without_hot_pixels.max())
    gain = min(1.0, _STRETCH_SPAN / max(_top_without_glints(without_hot_pixels, low, high) - low, 1))
    return cv2.addWeighted(image, gain, image, 0, _STRETCH_LOW - gain * low, dtype=cv2.CV_8U)


def _top_without_glints(image: np.ndarray, low: float, high: float) -> float:
    """Glints are far brighter than the rest of what stands out from the ground, and cover much less."""
    stride = int(np.sqrt(image.shape[0] * image.shape[1] / _GROUND_SAMPLES)) | 1
    samples, limit = image[::stride, ::stride], low + (high - low) / _GLINT_RATIO
    ground = float(np.median(samples))
    if ground >= limit:
        return high
    spread = max(float(np.median(np.abs(samples - ground))), 1.0)
    is_glint = (image > limit).view(np.uint8)
    rest = image[cv2.dilate(is_glint, np.ones((7, 7), np.uint8)).reshape(image.shape) == 0]
    standing_out = np.count_nonzero(np.abs(rest - np.float32(ground)) > _STANDING_OUT * spread)
    return float(rest.max()) if np.count_nonzero(is_glint) < _GLINT_SHARE * standing_out else high


@kernel
def _luma_and_chroma(bgr: np.ndarray, planes: np.ndarray, start: int) -> bool:
    """Interleaved pixels to Y, Cr and Cb, from pixel `start` of the planes on. False if every pixel is grey."""
    luma, red, blue, colour = planes[0, start:], planes[1, start:], planes[2, start:], uint8(0)
    for x in range(bgr.size // 3):
        b, g, r = bgr[3 * x], bgr[3 * x + 1], bgr[3 * x + 2]
        level = uint16(uint16(29 * b + 150 * g + 77 * r + 128) >> 8)
        luma[x] = level
        red[x] = 128 + (int16(91 * (int16(r) - int16(level)) + 64) >> 7)
        blue[x] = 128 + (int16(71 * (int16(b) - int16(level)) + 64) >> 7)
        colour = uint8(colour | (b ^ g) | (r ^ g))
    return colour != 0


@kernel
def _impulse_share(planes: np.ndarray) -> float:
    """The share of pixels that are lone specks: salt and pepper, or dead and hot pixels."""
    luma = planes[0]
    height, width = luma.shape
    stride = sample_stride(height, width, _IMPULSE_SAMPLES)
    specks, samples = 0, 0
    for y in range(1, height - 1, stride):
        for x in range(1, width - 1, stride):
            low = min(luma[y, x - 1], luma[y, x + 1], luma[y - 1, x], luma[y + 1, x])
            high = max(luma[y, x - 1], luma[y, x + 1], luma[y - 1, x], luma[y + 1, x])
            apart = max(int16(luma[y, x]) - int16(high), int16(low) - int16(luma[y, x]))
            specks += apart > max(_IMPULSE_STEP, 2 * (int16(high) - int16(low)))
            samples += 1
    return specks / max(samples, _IMPULSE_SAMPLES // 2)


def _despeckle(plane: np.ndarray) -> np.ndarray:
    """Replace only the specks, since a median of every pixel would move curved edges."""
    median = cv2.medianBlur(plane, 3)
    return np.where(cv2.absdiff(plane, median) > _IMPULSE_STEP // 2, median, plane)
