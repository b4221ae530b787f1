"""Turns parts at known places into an image: ground, lens blur and motion blur.

Whatever is costly is made once: the ground, the noise, and a fine sprite of each part while it is in view.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from lastream.simulation.fiducial import Fiducial
from lastream.simulation.part import Part, PlacedPart
from lastream.simulation.printing import is_marked, reflectance
from lastream.simulation.projection import Projection
from lastream.simulation.sensor import FINE, Sensor, blur, gather, refine
from lastream.simulation.settings import BeltSettings
from lastream.simulation.shapes import depth_px

GROUND_PERIOD_PX = 512
GROUND_GRAIN_PX = 1.5
GROUND_BGR = (58.0, 66.0, 46.0)
LUMA_BGR = (0.114, 0.587, 0.299)

Patch = tuple[slice, slice]


class Camera:
    """Looks straight down through a perfect lens. Not for sharing between threads: it keeps the last sprites."""

    def __init__(self, settings: BeltSettings) -> None:
        self._settings = settings
        self._shape = (settings.height_px, settings.width_px, *((3,) if settings.colour else ()))
        rng = np.random.default_rng([settings.seed, 0, 1])
        self._ground = self._make_ground(rng)
        self._sensor = Sensor(settings, self._shape, rng)
        self._sprites: dict[Part, np.ndarray] = {}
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
            if cover.size:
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

    def _sprite(self, part: Part) -> np.ndarray:
        """The share of a pixel's light that comes from the part, for pixel centres on a fine grid round its centre."""
        return blur(self._silhouette(part, 4 * self._settings.blur_px + 1), self._settings.blur_px)

    def _silhouette(self, part: Part, margin_px: float) -> np.ndarray:
        """For a part with marks on its face, a second channel holds the light that it gives back."""
        half = math.ceil(FINE * (part.reach_px + margin_px))
        offsets = np.arange(-half, half + 1, dtype=np.float32) / FINE
        depth = depth_px(part, offsets, offsets[:, None], self._settings.fault_width_px)
        solid = np.clip(FINE * depth + 0.5, 0, 1, dtype=np.float32)
        return cv2.merge([solid, solid * reflectance(part, len(solid))]) if is_marked(part) else solid

    def _cover(self, placed: PlacedPart, smear: np.ndarray | None) -> tuple[Patch, np.ndarray]:
        """The pixels that a part touches, and its share of each."""
        part, x, y = placed
        sprite = self._sprites[part]
        centre = len(sprite) // 2
        half = math.ceil(centre / FINE) + (0 if smear is None else max(smear.shape) // 2)
        left, top, size = round(x) - half, round(y) - half, 2 * half + 1
        to_sprite = np.array([[FINE, 0, centre + FINE * (left - x)], [0, FINE, centre + FINE * (top - y)]])
        cover = cv2.warpAffine(sprite, to_sprite, (size, size), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        if smear is not None:
            cover = cv2.filter2D(cover, -1, smear, borderType=cv2.BORDER_CONSTANT)
        rows, columns = self._patch(left, top, left + size, top + size)
        return (rows, columns), cover[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]

    def _patch(self, left: int, top: int, right: int, bottom: int) -> Patch:
        """A box, cut to the image. It is empty if it lies outside."""
        top, left = max(top, 0), max(left, 0)
        return slice(top, max(min(bottom, self._shape[0]), top)), slice(left, max(min(right, self._shape[1]), left))

    def _paint(self, image: np.ndarray, ground: np.ndarray, cover: np.ndarray, part: Part) -> None:
        """Each part adds its contrast to the ground's, which stays right where the blur of two parts overlaps."""
        levels = self._levels(part.bgr)
        cover, light = cv2.split(cover) if cover.ndim == 3 else (cover, cover)
        lit = cv2.merge([light * level for level in levels])
        hidden = cv2.merge([cover] * len(levels)) * ground
        image[:] = cv2.convertScaleAbs(lit - hidden + image)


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

    def _sprite(self, part: Part) -> np.ndarray:
        return self._silhouette(part, 1)

    def _cover(self, placed: PlacedPart, smear: np.ndarray | None) -> tuple[Patch, np.ndarray]:
        settings, sprite = self._settings, self._sprites[placed.part]
        x, y = self._projection.on_top(placed.x, placed.y)
        outline = self._projection.outline(x, y, placed.part.reach_px)
        margin = 4 * settings.blur_px + 3 + (0 if smear is None else max(smear.shape) // 2)
        corners = np.concatenate([outline.min(axis=0) - margin, outline.max(axis=0) + margin + 1])
        patch = self._patch(*corners.astype(int).tolist())
        sees = self._sees_top[:, *patch]
        if not sees.size:
            return patch, sees
        across, down = (refine(FINE * (sees[axis] - at) + len(sprite) // 2) for axis, at in enumerate((x, y)))
        cover = gather(cv2.remap(sprite, across, down, cv2.INTER_LINEAR), settings.blur_px)
        return patch, cover if smear is None else cv2.filter2D(cover, -1, smear, borderType=cv2.BORDER_REPLICATE)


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
