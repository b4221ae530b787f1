"""Checks an image and turns it into 8-bit planes: luma alone, or luma and two of chroma."""

import cv2
import numpy as np

from lastream.kernels.jit import inline, int16, int32, kernel, step, uint8, uint16
from lastream.kernels.simd import (
    Vector,
    bits,
    convert,
    count_bits,
    full,
    gather,
    load,
    pick_pairs,
    prefetch,
    ramp,
    store,
    view,
    where,
)
from lastream.values.errors import InputError

MAX_PIXELS = 250_000_000
MAX_SIDE = 32_000
RUN = 32  # pixels in a vector of 16-bit lanes
AHEAD = 4096  # bytes to prefetch ahead; the processor's own prefetching stops at the end of each page
_STRETCH_LOW, _STRETCH_SPAN = 20, 215  # the margins to 0 and 255 keep noise and thin lines from clipping
_GLINT_RATIO = 12  # a glint is this many times as far above the darkest level as the rest of the image
_GLINT_SHARE = 0.5  # glints cover less than this share of the area of the other objects
_GROUND_SAMPLES = 2000  # pixels from which the background's level is taken
_OBJECT_DEVIATIONS = 12  # an object differs from the background by this many median deviations
_IMPULSE_STEP = 48  # grey levels by which a speck stands out from all four neighbours
_IMPULSE_SHARE = 0.004  # of the pixels; fewer specks than this do not break up the edges
_IMPULSE_RUNS = 60  # about this many runs of pixels are tested for specks
_BGR_RUN = 3 * RUN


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
        """Return read-only planes of shape (1 or 3, height, width), with any impulse noise removed."""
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
        if height * width < RUN:  # too few pixels for a vector, and for a circle
            return np.ascontiguousarray(image[None, ..., 1])
        if image.shape[2] == 4:
            image = cv2.cvtColor(image, cv2.COLOR_BGRA2BGR)
        if self._colour.shape[1:] != (height, width):
            self._colour = np.empty((3, height, width), np.uint8)
        has_colour = _luma_and_chroma(read_only(np.ascontiguousarray(image)), self._colour)
        return self._colour if has_colour else self._colour[:1]


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view. Numba compiles separately for read-only arrays, so kernels get every image as one."""
    view = array.view()
    view.setflags(write=False)
    return view


@inline
def sample_stride(height: int, width: int, samples: int) -> int:
    """The step of a grid of about `samples` pixels. It is odd, so that it does not lock onto JPEG blocks."""
    return int(np.sqrt(height * width / samples)) | 1


@inline
def load_run(pixels: np.ndarray, start: int) -> Vector:
    """Load RUN pixels from a flat index, as int16. Beyond the array's end, its last pixel is repeated."""
    return convert(load(pixels, start, RUN) if start + RUN <= pixels.size else _last_run(pixels, start), int16)


@inline
def fill_run(pixels: np.ndarray, row: int, start: int, end: int, level: int) -> None:
    """Set a row's columns from `start` to `end` to a level.

    It stores whole vectors, since the processor would mispredict the end of a loop over single pixels.
    """
    first, last = row * pixels.shape[1] + start, row * pixels.shape[1] + end
    if pixels.size < RUN:
        for at in range(first, last):
            store(pixels, at, full(level, uint8, 1))
        return
    while first < last:
        at = min(first, pixels.size - RUN)
        in_range = ramp(uint8, RUN) - (first - at) < min(last - first, RUN)  # lanes before `first` wrap round
        store(pixels, at, where(in_range, level, load(pixels, at, RUN)))
        first += RUN


@step
def _last_run(pixels: np.ndarray, start: int) -> Vector:
    return gather(pixels, min(start + ramp(int32, RUN), pixels.size - 1), uint8)


def _contrast_stretch(image: np.ndarray) -> np.ndarray:
    """Map the range from this 16-bit image's darkest to its brightest area onto 8 bits, with a gain of at most 1.

    Unlike `frame.to_8_bits`, it uses no white level: it keeps faint edges, but its levels differ from image to image,
    so they say nothing about brightness.
    """
    image = np.ascontiguousarray(image[..., :3] if image.ndim == 3 else image, np.uint16)
    without_hot_pixels = cv2.medianBlur(np.ascontiguousarray(image[::2, ::2]), 3)
    low, high = float(without_hot_pixels.min()), float(without_hot_pixels.max())
    top = _top_without_glints(without_hot_pixels, low, high)
    gain = min(1.0, _STRETCH_SPAN / max(top - low, 1))
    return cv2.addWeighted(image, gain, image, 0, _STRETCH_LOW - gain * low, dtype=cv2.CV_8U)


def _top_without_glints(image: np.ndarray, low: float, high: float) -> float:
    """The brightest level outside any glints, or `high` if there are none.

    Glints are far brighter than the other objects that stand out from the background, and cover much less.
    """
    stride = sample_stride(image.shape[0], image.shape[1], _GROUND_SAMPLES)
    samples = image[::stride, ::stride]
    glint_level = low + (high - low) / _GLINT_RATIO
    background = float(np.median(samples))
    if background >= glint_level:
        return high
    spread = max(float(np.median(np.abs(samples - background))), 1.0)
    is_glint = (image > glint_level).view(np.uint8)
    near_glint = cv2.dilate(is_glint, np.ones((7, 7), np.uint8)).reshape(image.shape)
    rest = image[near_glint == 0]
    object_pixels = np.count_nonzero(np.abs(rest - np.float32(background)) > _OBJECT_DEVIATIONS * spread)
    return float(rest.max()) if np.count_nonzero(is_glint) < _GLINT_SHARE * object_pixels else high


@kernel
def _luma_and_chroma(bgr: np.ndarray, planes: np.ndarray) -> bool:
    """Convert interleaved BGR pixels to planes of Y, Cr and Cb. Returns False if every pixel is grey."""
    count = bgr.size // 3
    differences = full(0, uint16, RUN)  # between the channels of any pixel
    for next_start in range(0, count, RUN):
        start = min(next_start, count - RUN)  # the last run overlaps the one before
        prefetch(bgr, 3 * start + AHEAD)
        prefetch(bgr, 3 * start + AHEAD + 48)
        run = load(bgr, 3 * start, _BGR_RUN)
        # A pair of bytes is a 16-bit lane already, which saves most of the shuffles of three single channels.
        blue_green = view(pick_pairs(run, 0, 3), uint16)
        green_red = view(pick_pairs(run, 1, 3), uint16)
        b, g, r = view(blue_green & 255, int16), view(blue_green >> 8, int16), view(green_red >> 8, int16)
        luma = ((29 * b + 150 * g + 77 * r + 128) >> 8) & 255  # the sum overflows into the sign bit
        store(planes, start, convert(luma, uint8))
        store(planes, count + start, convert(128 + ((91 * (r - luma) + 64) >> 7), uint8))
        store(planes, 2 * count + start, convert(128 + ((71 * (b - luma) + 64) >> 7), uint8))
        differences |= blue_green ^ green_red
    return bits(differences != 0) != 0


@kernel
def _impulse_share(planes: np.ndarray) -> float:
    """Estimate the share of pixels that are lone specks: salt and pepper, or dead and hot pixels."""
    _, height, width = planes.shape
    inner_pixels = (height - 2) * width - 2
    specks = 0
    pitch = max(inner_pixels // _IMPULSE_RUNS, RUN)
    if pitch > width:  # moving on by the golden section of the width spreads the runs across the image too
        pitch += int(0.618 * width) - pitch % width
    for at in range(width + 1, width + inner_pixels - RUN, pitch):
        left, centre, right = load_run(planes, at - 1), load_run(planes, at), load_run(planes, at + 1)
        above, below = load_run(planes, at - width), load_run(planes, at + width)
        low, high = min(min(left, right), min(above, below)), max(max(left, right), max(above, below))
        specks += count_bits(bits(max(centre - high, low - centre) > max(2 * (high - low), _IMPULSE_STEP)))
    return specks / max(inner_pixels // pitch * RUN, _IMPULSE_RUNS * RUN // 4)


def _despeckle(plane: np.ndarray) -> np.ndarray:
    """Replace only the specks, since a median of every pixel would move curved edges."""
    median = cv2.medianBlur(plane, 3)
    return np.where(cv2.absdiff(plane, median) > _IMPULSE_STEP // 2, median, plane)
