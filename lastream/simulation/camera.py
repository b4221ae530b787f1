"""Turns parts at known places into an image: ground, lens blur and motion blur.

Whatever is costly is made once: the ground, the noise, and a fine sprite of each part while it is in view.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from lastream.simulation.fiducial import Fiducial
from lastream.simulation.part import Part, PlacedPart
from lastream.simulation.printing import is_marked, reflectance
from lastream.simulation.sensor import FINE, Sensor, blur
from lastream.simulation.settings import BeltSettings
from lastream.simulation.shapes import depth_px
from lastream.simulation.sprite import Sprite

GROUND_PERIOD_PX = 512
GROUND_GRAIN_PX = 1.5
GROUND_BGR = (58.0, 66.0, 46.0)
LUMA_BGR = (0.114, 0.587, 0.299)

Layers = list[np.ndarray]  # where a part is; if its face has marks, also the light that it gives back


class Camera:
    """Looks straight down through a perfect lens. Not for sharing between threads: it keeps the last sprites."""

    def __init__(self, settings: BeltSettings) -> None:
        self._settings = settings
        self._shape = (settings.height_px, settings.width_px, *((3,) if settings.colour else ()))
        rng = np.random.default_rng([settings.seed, 0, 1])
        self._ground = self._make_ground(rng)
        self._sensor = Sensor(settings, self._shape, rng)
        self._sprites: dict[Part, Sprite] = {}
        self._fiducial = Fiducial(settings.blur_px)

    def expose(
        self, index: int, parts: Sequence[PlacedPart], belt_px: tuple[float, float], smear_px: tuple[float, float]
    ) -> np.ndarray:
        """A new 8-bit image. The belt has moved by `belt_px` in all, and by `smear_px` during this exposure."""
        left, top = (-round(moved) % GROUND_PERIOD_PX for moved in belt_px)
        image = self._paint_belt(parts, left, top, _smear_kernel(*smear_px))
        if mark := self._settings.fiducial_px:
            self._fiducial.paint(image, *np.add(mark, self._settings.bump_at(index)).tolist())
        if (light := self._settings.light_at(index)) != 1:
            cv2.convertScaleAbs(image, image, light)
        return self._sensor.read_out(image, index)

    def _levels(self, bgr: Sequence[float]) -> list[float]:
        return list(bgr) if self._settings.colour else [sum(w * level for w, level in zip(LUMA_BGR, bgr, strict=True))]

    def _make_ground(self, rng: np.random.Generator) -> np.ndarray:
        """A tile that joins itself seamlessly, repeated to one period more than the view."""
        period, pad = GROUND_PERIOD_PX, 16
        white = np.pad(rng.standard_normal((period, period), np.float32), pad, mode="wrap")
        grain = cv2.GaussianBlur(white, (0, 0), GROUND_GRAIN_PX)[pad:-pad, pad:-pad, None]
        tile = self._levels(GROUND_BGR) + grain * (self._settings.texture_levels / grain.std())
        tile = np.clip(np.rint(tile), 0, 255).astype(np.uint8)
        size = (max(side, period) for side in self._shape[:2])
        return np.pad(tile, (*((0, side) for side in size), (0, 0)), mode="wrap")

    def _paint_belt(self, parts: Sequence[PlacedPart], left: int, top: int, smear: np.ndarray | None) -> np.ndarray:
        """The ground from this corner, with the parts on it."""
        image = self._ground[top : top + self._shape[0], left : left + self._shape[1]].copy()
        self._sprites = {part: self._sprites.get(part) or self._sprite(part) for part, _, _ in parts}
        for part, x, y in parts:
            self._sprites[part].smear(smear)
            self._sprites[part].paint(image, x, y, self._ground, (left, top))
        return image.reshape(self._shape)

    def _sprite(self, part: Part) -> Sprite:
        blur_px = self._settings.blur_px
        layers = [blur(layer, blur_px) for layer in self._silhouette(part, 4 * blur_px + 1)]
        return Sprite(layers, self._levels(part.bgr))

    def _silhouette(self, part: Part, margin_px: float) -> Layers:
        half = math.ceil(FINE * (part.reach_px + margin_px))
        offsets = np.arange(-half, half + 1, dtype=np.float32) / FINE
        depth = depth_px(part, offsets, offsets[:, None], self._settings.fault_width_px)
        solid = np.clip(FINE * depth + 0.5, 0, 1, dtype=np.float32)
        return [solid, solid * reflectance(part, len(solid))] if is_marked(part) else [solid]


@lru_cache(maxsize=8)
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
