"""From light to grey levels: blur, the area of a pixel, noise, clipping and gamma.

Shapes are drawn on a fine grid of FINE x FINE samples to a pixel. A `Sprite` paints such a drawing at any position.
"""

import math
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from lastream.kernels.jit import float32, inline, kernel, uint8, uint64
from lastream.simulation.settings import BeltSettings

FINE = 3  # samples for each pixel, along each axis; odd, so that a pixel's box is centred on a sample
# The noise is drawn once, and each frame reads it from another offset.
NOISE_OFFSETS = 262_139  # a prime, so that the noise repeats only after this many frames
NOISE_STRIDE = 100_003  # from the offset of one frame to that of the next

FourIndices = tuple[int, int, int, int]


class Sensor:
    """Adds noise, then applies the gain and gamma."""

    def __init__(self, settings: BeltSettings, shape: tuple[int, ...], rng: np.random.Generator) -> None:
        noise = np.rint(settings.noise_levels * rng.standard_normal(math.prod(shape) + NOISE_OFFSETS, np.float32))
        # Two unsigned banks, because saturating 8-bit sums are several times as fast as mixed ones.
        self._noise_up, self._noise_down = (np.clip(sign * noise, 0, 255).astype(np.uint8) for sign in (1, -1))
        linear = settings.gain == settings.gamma == 1
        self._response = None if linear else np.rint(respond(np.arange(256), settings)).astype(np.uint8)

    def read_out(self, light: np.ndarray, index: int) -> np.ndarray:
        """Turn `light`, an 8-bit image, into the grey levels of frame `index`, in place. Returns it."""
        start = index * NOISE_STRIDE % NOISE_OFFSETS
        cv2.add(light, self._noise_up[start : start + light.size].reshape(light.shape), dst=light)
        cv2.subtract(light, self._noise_down[start : start + light.size].reshape(light.shape), dst=light)
        return light if self._response is None else cv2.LUT(light, self._response, dst=light)


def respond(light: np.ndarray, settings: BeltSettings) -> np.ndarray:
    """The sensor's response: gain, clipping and gamma. Both the light and the result run from 0 to 255."""
    return 255 * np.clip(light * (settings.gain / 255), 0, 1) ** (1 / settings.gamma)


def blur(fine: np.ndarray, blur_px: float, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
    """Blur by the lens and by the area of a pixel, as if a pixel were centred on each fine sample."""
    lens = cv2.getGaussianKernel(2 * math.ceil(4 * FINE * blur_px) + 1, FINE * blur_px).ravel()
    kernel = np.convolve(lens, np.full(FINE, 1 / FINE))
    return cv2.sepFilter2D(fine, -1, kernel, kernel, borderType=border)


def upsample(smooth: np.ndarray) -> np.ndarray:
    """Interpolate a smooth function from pixels to the fine grid."""
    return cv2.resize(smooth, None, fx=FINE, fy=FINE, interpolation=cv2.INTER_LINEAR)


def downsample(fine: np.ndarray, blur_px: float) -> np.ndarray:
    """Blur a drawing on the fine grid, and sample it at the pixels."""
    return blur(fine, blur_px, cv2.BORDER_REPLICATE)[FINE // 2 :: FINE, FINE // 2 :: FINE].copy()


class Sprite:
    """A part's picture on the fine grid, which can be painted on the belt at any sub-pixel position.

    Pixels are FINE samples apart, so the samples are sorted by phase, and each phase is a picture in pixels.
    """

    def __init__(self, layers: Sequence[np.ndarray], levels: Sequence[float]) -> None:
        """The layers are square, and centred on their middle sample. `levels` has one entry for each channel."""
        size = len(layers[0])
        half = math.ceil(size // 2 / FINE) + 1  # a pixel to spare on each side
        side = 2 * half + 1
        before = FINE * half - size // 2
        margins = (before, FINE * side - size - before)
        padded = np.pad(layers, ((0, 0), margins, margins)).reshape(-1, side, FINE, side, FINE)
        # The axes are the layer, the phase in y, the phase in x, the row and the column.
        self._phases = self._sharp_phases = padded.transpose(0, 2, 4, 1, 3).copy()
        self._smear: np.ndarray | None = None
        self._levels = np.array(levels, np.float32)

    def smear(self, kernel: np.ndarray | None) -> None:
        """Set the motion blur, as a kernel in pixels."""
        if kernel is self._smear:
            return
        self._smear = kernel
        self._phases = self._sharp_phases
        if kernel is not None:
            margin = max(kernel.shape) // 2
            wider = np.pad(self._sharp_phases, [(0, 0), (0, 0), (0, 0), (margin, margin), (margin, margin)])
            stacked = wider.reshape(-1, wider.shape[-1])  # the margins keep the phases apart
            self._phases = cv2.filter2D(stacked, -1, kernel, borderType=cv2.BORDER_CONSTANT).reshape(wider.shape)

    def paint(self, image: np.ndarray, x: float, y: float, background: np.ndarray, corner: tuple[int, int]) -> None:
        """Add the part's difference from the background, which stays right where the blur of two parts overlaps.

        Both arrays are contiguous, with an axis for channels. The image shows the background from `corner` on.
        """
        _paint(image, background, corner, self._phases, self._levels, float(x), float(y))


@kernel
def _paint(
    image: np.ndarray,
    background: np.ndarray,
    corner: tuple[int, int],
    phases: np.ndarray,
    levels: np.ndarray,
    x: float,
    y: float,
) -> None:
    side = phases.shape[-1]
    samples = phases.reshape(-1)
    left, top = round(x) + 1 - side // 2, round(y) + 1 - side // 2
    across, down = FINE * (1 + round(x) - x), FINE * (1 + round(y) - y)  # the first pixel, on the fine grid
    corners = _corner_indices(int(across), int(down), side)
    fractions = (float32(across % 1), float32(down % 1))
    light_layer_offset = samples.size - samples.size // len(phases)  # 0 if the cover is the only layer
    first, end = max(left, 0), min(left + side - 2, image.shape[1])
    for row in range(max(top, 0), min(top + side - 2, image.shape[0])):
        pixels = image[row, first:]
        behind = background[corner[1] + row, corner[0] + first :]
        for n in range(end - first):
            offset = (row - top) * side + first - left + n
            cover = _interpolate(samples, corners, fractions, offset)
            if cover > 0:
                light = _interpolate(samples, corners, fractions, offset + light_layer_offset)
                for channel in range(len(levels)):
                    level = pixels[n, channel] + light * levels[channel] - cover * behind[n, channel]
                    pixels[n, channel] = uint8(min(abs(level) + 0.5, 255))


@inline
def _corner_indices(x: int, y: int, side: int) -> FourIndices:
    """The indices in a flattened layer of the four samples round a position on the fine grid."""
    return (
        _sample_index(x, y, side),
        _sample_index(x + 1, y, side),
        _sample_index(x, y + 1, side),
        _sample_index(x + 1, y + 1, side),
    )


@inline
def _sample_index(x: int, y: int, side: int) -> int:
    return ((y % FINE * FINE + x % FINE) * side + y // FINE) * side + x // FINE


@inline
def _interpolate(samples: np.ndarray, corners: FourIndices, fractions: tuple[float, float], offset: int) -> float:
    """Interpolate bilinearly between four samples, `offset` on from those of the first pixel."""
    a, b = samples[uint64(corners[0] + offset)], samples[uint64(corners[1] + offset)]
    c, d = samples[uint64(corners[2] + offset)], samples[uint64(corners[3] + offset)]
    above, below = a + fractions[0] * (b - a), c + fractions[0] * (d - c)
    return above + fractions[1] * (below - above)


@cache
def exercise_kernels() -> None:
    """Run the kernel once, so that it does not compile in mid-stream."""
    image = np.zeros((8, 8, 1), np.uint8)
    Sprite([np.ones((3, 3), np.float32)], [1.0]).paint(image, 4, 4, image.copy(), (0, 0))
