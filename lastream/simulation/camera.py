"""Turns parts at known places into an image: ground, lens blur and motion blur.

Whatever is costly is made once: the ground, the noise, and a fine sprite of each part while it is in view.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from lastream.simulation.fiducial import Fiducial
from lastream.simulation.part import Part, PlacedPart
from lastream.simulation.printing import is_marked, reflectance
from lastream.simulation.projection import Projection
from lastream.simulation.sensor import FINE, Sensor, blur, gather, refine
from lastream.simulation.settings import BeltSettings
from lastream.simulation.shapes import depth_px
from lastream.simulation.sprite import Sprite

GROUND_PERIOD_PX = 512
GROUND_GRAIN_PX = 1.5
GROUND_BGR = (58.0, 66.0, 46.0)
LUMA_BGR = (0.114, 0.587, 0.299)

Patch = tuple[slice, slice]
Layers = list[np.ndarray]  # where a part is; if its face has marks, also the light that it gives back


class Camera:
    """Looks straight down through a perfect lens. Not for sharing between threads: it keeps the last sprites."""

    def __init__(self, settings: BeltSettings) -> None:
        self._settings = settings
        self._shape = (settings.height_px, settings.width_px, *((3,) if settings.colour else ()))
        rng = np.random.default_rng([settings.seed, 0, 1])
        self._ground = self._make_ground(rng)
        self._sensor = Sensor(settings, self._shape, rng)
        self._sprites: dict[Part, list[Any]] = {}
        self._fiducial = Fiducial(settings.blur_px)

    def expose(
        self, index: int, parts: Sequence[PlacedPart], belt_px: tuple[float, float], smear_px: tuple[float, float]
    ) -> np.ndarray:
        """A new 8-bit image. The belt has moved by `belt_px` in all, and by `smear_px` during this exposure."""
        ground = self._ground_from(*(-round(moved) % GROUND_PERIOD_PX for moved in belt_px))
        image, smear = ground.copy(), _smear_kernel(*smear_px)
        self._sprites = {
            part: self._sprites[part] if part in self._sprites else self._sprite(part) for part, _, _ in parts
        }
        for placed in parts:
            patch, cover = self._cover(placed, smear)
            if cover[0].size:
                self._paint(image[patch], ground[patch], cover, placed.part)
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
        ground = np.pad(tile, (*((0, side) for side in size), (0, 0)), mode="wrap")
        return ground if self._settings.colour else ground[..., 0]

    def _ground_from(self, left: int, top: int) -> np.ndarray:
        return self._ground[top : top + self._shape[0], left : left + self._shape[1]]

    def _sprite(self, part: Part) -> list[Any]:
        """The share of a pixel's light that comes from the part, for pixel centres on a fine grid round its centre."""
        blur_px = self._settings.blur_px
        return [Sprite(blur(layer, blur_px)) for layer in self._silhouette(part, 4 * blur_px + 1)]

    def _silhouette(self, part: Part, margin_px: float) -> Layers:
        half = math.ceil(FINE * (part.reach_px + margin_px))
        offsets = np.arange(-half, half + 1, dtype=np.float32) / FINE
        depth = depth_px(part, offsets, offsets[:, None], self._settings.fault_width_px)
        solid = np.clip(FINE * depth + 0.5, 0, 1, dtype=np.float32)
        return [solid, solid * reflectance(part, len(solid))] if is_marked(part) else [solid]

    def _cover(self, placed: PlacedPart, smear: np.ndarray | None) -> tuple[Patch, Layers]:
        """The pixels that a part touches, and its share of each."""
        part, x, y = placed
        layers = [sprite.pixels(x - round(x), y - round(y)) for sprite in self._sprites[part]]
        if smear is not None:
            margins = [max(smear.shape) // 2] * 4
            wider = (cv2.copyMakeBorder(layer, *margins, cv2.BORDER_CONSTANT) for layer in layers)
            layers = [cv2.filter2D(layer, -1, smear, borderType=cv2.BORDER_CONSTANT) for layer in wider]
        size = len(layers[0])
        left, top = round(x) - size // 2, round(y) - size // 2
        rows, columns = self._patch(left, top, left + size, top + size)
        shown = np.s_[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]
        return (rows, columns), [layer[shown] for layer in layers]

    def _patch(self, left: int, top: int, right: int, bottom: int) -> Patch:
        """A box, cut to the image. It is empty if it lies outside."""
        top, left = max(top, 0), max(left, 0)
        return slice(top, max(min(bottom, self._shape[0]), top)), slice(left, max(min(right, self._shape[1]), left))

    def _paint(self, image: np.ndarray, ground: np.ndarray, cover: Layers, part: Part) -> None:
        """Each part adds its contrast to the ground's, which stays right where the blur of two parts overlaps."""
        levels = self._levels(part.bgr)
        lit = _channels([cover[-1] * level for level in levels])
        lit -= _channels([cover[0]] * len(levels)) * ground
        lit += image
        image[:] = cv2.convertScaleAbs(lit)


class ProjectingCamera(Camera):
    """Looks through a Projection. It is slower, as each part is blurred anew in each frame, after its distortion."""

    def __init__(self, settings: BeltSettings, projection: Projection) -> None:
        super().__init__(settings)
        self._projection = projection
        self._sees_top = projection.level_map(settings.part_height_mm)
        # Wrapped once here, as wrapping in `remap` is several times as slow.
        self._sees_belt = projection.level_map(0) % GROUND_PERIOD_PX

    def _ground_from(self, left: int, top: int) -> np.ndarray:
        tile = self._ground[top:, left:]
        return cv2.remap(tile, self._sees_belt[0], self._sees_belt[1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)

    def _sprite(self, part: Part) -> Layers:
        return self._silhouette(part, 1)

    def _cover(self, placed: PlacedPart, smear: np.ndarray | None) -> tuple[Patch, Layers]:
        settings, layers = self._settings, self._sprites[placed.part]
        x, y = self._projection.on_top(placed.x, placed.y)
        outline = self._projection.outline(x, y, placed.part.reach_px)
        margin = 4 * settings.blur_px + 3 + (0 if smear is None else max(smear.shape) // 2)
        corners = np.concatenate([outline.min(axis=0) - margin, outline.max(axis=0) + margin + 1])
        patch = self._patch(*corners.astype(int).tolist())
        sees = self._sees_top[:, *patch]
        if not sees.size:
            return patch, [sees]
        across, down = (refine(FINE * (sees[axis] - at) + len(layers[0]) // 2) for axis, at in enumerate((x, y)))
        layers = [gather(cv2.remap(layer, across, down, cv2.INTER_LINEAR), settings.blur_px) for layer in layers]
        if smear is not None:
            layers = [cv2.filter2D(layer, -1, smear, borderType=cv2.BORDER_REPLICATE) for layer in layers]
        return patch, layers


def _channels(planes: Layers) -> np.ndarray:
    return cv2.merge(planes) if len(planes) > 1 else planes[0]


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
