"""Turns parts at known places into an image: ground, lens blur, motion blur and sensor noise.

Whatever is costly is made once: the ground, the noise, and a fine sprite of each part while it is in view.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lastream.simulation.layout import Part
from lastream.simulation.settings import BeltSettings

FINE = 3  # sprite samples for each pixel, along each axis; odd, so that a pixel's box is centred on a sample
GROUND_PERIOD_PX = 512
GROUND_GRAIN_PX = 1.5
GROUND_BGR = (58.0, 66.0, 46.0)
LUMA_BGR = (0.114, 0.587, 0.299)
NOISE_OFFSETS = 262_139  # a prime, so that the noise repeats only after this many frames
NOISE_STRIDE = 100_003


class PlacedPart(NamedTuple):
    """A part and its centre in the image."""

    part: Part
    x: float
    y: float


class Camera:
    """Not for sharing between threads: it keeps the sprites of the last frame."""

    def __init__(self, settings: BeltSettings) -> None:
        self._settings = settings
        self._shape = (settings.height_px, settings.width_px, *((3,) if settings.colour else ()))
        rng = np.random.default_rng([settings.seed, 0, 1])
        self._ground = self._make_ground(rng)
        noise = np.rint(settings.noise_levels * rng.standard_normal(math.prod(self._shape) + NOISE_OFFSETS, np.float32))
        # Two unsigned banks, because saturating 8-bit sums are several times as fast as mixed ones.
        self._noise_up, self._noise_down = (np.clip(sign * noise, 0, 255).astype(np.uint8) for sign in (1, -1))
        self._sprites: dict[Part, np.ndarray] = {}

    def expose(
        self, index: int, parts: Sequence[PlacedPart], belt_px: tuple[float, float], smear_px: tuple[float, float]
    ) -> np.ndarray:
        """A new 8-bit image. The belt has moved by `belt_px` in all, and by `smear_px` during this exposure."""
        left, top = (-round(moved) % GROUND_PERIOD_PX for moved in belt_px)
        ground = self._ground[top : top + self._shape[0], left : left + self._shape[1]]
        image, smear = ground.copy(), _smear_kernel(*smear_px)
        self._sprites = {
            part: self._sprites[part] if part in self._sprites else _sprite(part, self._settings.blur_px)
            for part, _, _ in parts
        }
        for placed in parts:
            self._paint(image, ground, placed, smear)
        start = index * NOISE_STRIDE % NOISE_OFFSETS
        cv2.add(image, self._noise_up[start : start + image.size].reshape(self._shape), dst=image)
        cv2.subtract(image, self._noise_down[start : start + image.size].reshape(self._shape), dst=image)
        return image

    def _levels(self, bgr: Sequence[float]) -> list[float]:
        return list(bgr) if self._settings.colour else [sum(w * level for w, level in zip(LUMA_BGR, bgr, strict=True))]

    def _make_ground(self, rng: np.random.Generator) -> np.ndarray:
        """A tile that joins itself seamlessly, repeated to one period more than the view."""
        period, pad = GROUND_PERIOD_PX, 16
        white = np.pad(rng.standard_normal((period, period), np.float32), pad, mode="wrap")
        grain = cv2.GaussianBlur(white, (0, 0), GROUND_GRAIN_PX)[pad:-pad, pad:-pad, None]
        tile = self._levels(GROUND_BGR) + grain * (self._settings.texture_levels / grain.std())
        tile = np.clip(np.rint(tile), 0, 255).astype(np.uint8)
        ground = np.pad(tile, ((0, self._shape[0]), (0, self._shape[1]), (0, 0)), mode="wrap")
        return ground if self._settings.colour else ground[..., 0]

    def _paint(self, image: np.ndarray, ground: np.ndarray, placed: PlacedPart, smear: np.ndarray | None) -> None:
        part, x, y = placed
        sprite = self._sprites[part]
        centre = len(sprite) // 2
        half = math.ceil(centre / FINE) + (0 if smear is None else max(smear.shape) // 2)
        left, top, size = round(x) - half, round(y) - half, 2 * half + 1
        rows = slice(max(top, 0), min(top + size, image.shape[0]))
        columns = slice(max(left, 0), min(left + size, image.shape[1]))
        if rows.start >= rows.stop or columns.start >= columns.stop:
            return
        to_sprite = np.array([[FINE, 0, centre + FINE * (left - x)], [0, FINE, centre + FINE * (top - y)]])
        cover = cv2.warpAffine(sprite, to_sprite, (size, size), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        if smear is not None:
            cover = cv2.filter2D(cover, -1, smear, borderType=cv2.BORDER_CONSTANT)
        cover = cover[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]
        levels = self._levels(part.bgr)
        # Each part adds its contrast to the ground's, which stays right where the blur of two parts overlaps.
        lit = cv2.merge([cover * level for level in levels])
        hidden = cv2.merge([cover] * len(levels)) * ground[rows, columns]
        image[rows, columns] = cv2.convertScaleAbs(lit - hidden + image[rows, columns])


def _sprite(part: Part, blur_px: float) -> np.ndarray:
    """The share of a pixel's light that comes from the part, for pixel centres on a fine grid round its centre."""
    half = math.ceil(FINE * (part.outer_radius_px + 4 * blur_px + 1))
    squares = np.arange(-half, half + 1, dtype=np.float32) ** 2
    distance = np.sqrt(squares + squares[:, None])
    depth = FINE * part.outer_radius_px - distance
    if part.inner_radius_px:
        depth = np.minimum(depth, distance - FINE * part.inner_radius_px)
    lens = cv2.getGaussianKernel(2 * math.ceil(4 * FINE * blur_px) + 1, FINE * blur_px).ravel()
    kernel = np.convolve(lens, np.full(FINE, 1 / FINE))
    return cv2.sepFilter2D(np.clip(depth + 0.5, 0, 1), -1, kernel, kernel, borderType=cv2.BORDER_CONSTANT)


def _smear_kernel(dx: float, dy: float) -> np.ndarray | None:
    """A centred line from -(dx, dy)/2 to +(dx, dy)/2, or None where it is too short to show."""
    length = math.hypot(dx, dy)
    if length < 0.25:
        return None
    samples = math.ceil(4 * length)
    along = (np.arange(samples) + 0.5) / samples - 0.5

    def weights(extent: float) -> np.ndarray:
        reach = math.ceil(abs(extent) / 2 - 1e-9)
        return np.maximum(1 - np.abs(np.arange(-reach, reach + 1)[:, None] - along * extent), 0)

    return (weights(dy) @ weights(dx).T / samples).astype(np.float32)
