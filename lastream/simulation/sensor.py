"""From light to grey levels: blur, the pixel's area, noise, clipping and gamma."""

import math

import cv2
import numpy as np

from lastream.simulation.settings import BeltSettings

FINE = 3  # samples for each pixel, along each axis; odd, so that a pixel's box is centred on a sample
NOISE_OFFSETS = 262_139  # a prime, so that the noise repeats only after this many frames
NOISE_STRIDE = 100_003


class Sensor:
    def __init__(self, settings: BeltSettings, shape: tuple[int, ...], rng: np.random.Generator) -> None:
        noise = np.rint(settings.noise_levels * rng.standard_normal(math.prod(shape) + NOISE_OFFSETS, np.float32))
        # Two unsigned banks, because saturating 8-bit sums are several times as fast as mixed ones.
        self._noise_up, self._noise_down = (np.clip(sign * noise, 0, 255).astype(np.uint8) for sign in (1, -1))
        linear = settings.gain == settings.gamma == 1
        self._response = None if linear else np.rint(respond(np.arange(256), settings)).astype(np.uint8)

    def read_out(self, light: np.ndarray, index: int) -> np.ndarray:
        """Changes `light`, an 8-bit image, in place."""
        start = index * NOISE_STRIDE % NOISE_OFFSETS
        cv2.add(light, self._noise_up[start : start + light.size].reshape(light.shape), dst=light)
        cv2.subtract(light, self._noise_down[start : start + light.size].reshape(light.shape), dst=light)
        return light if self._response is None else cv2.LUT(light, self._response, dst=light)


def respond(light: np.ndarray, settings: BeltSettings) -> np.ndarray:
    return 255 * np.clip(light * (settings.gain / 255), 0, 1) ** (1 / settings.gamma)


def blur(fine: np.ndarray, blur_px: float, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
    """What a pixel centred on each fine sample would gather."""
    lens = cv2.getGaussianKernel(2 * math.ceil(4 * FINE * blur_px) + 1, FINE * blur_px).ravel()
    kernel = np.convolve(lens, np.full(FINE, 1 / FINE))
    return cv2.sepFilter2D(fine, -1, kernel, kernel, borderType=border)


def refine(smooth: np.ndarray) -> np.ndarray:
    """A smooth function of the pixels, on the fine grid."""
    return cv2.resize(smooth, None, fx=FINE, fy=FINE, interpolation=cv2.INTER_LINEAR)


def gather(fine: np.ndarray, blur_px: float) -> np.ndarray:
    """From the fine grid to pixels."""
    return blur(fine, blur_px, cv2.BORDER_REPLICATE)[FINE // 2 :: FINE, FINE // 2 :: FINE].copy()
