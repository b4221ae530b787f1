"""The simulated camera, tilted or with a lens that distorts."""

from collections.abc import Sequence

import cv2
import numpy as np

from lastream.simulation.camera import GROUND_PERIOD_PX, Camera, Layers
from lastream.simulation.part import Part, PlacedPart
from lastream.simulation.projection import Projection
from lastream.simulation.sensor import FINE, gather, refine
from lastream.simulation.settings import BeltSettings

Patch = tuple[slice, slice]


class ProjectingCamera(Camera):
    """Looks through a Projection. It is slower, as each part is blurred anew in each frame, after its distortion."""

    def __init__(self, settings: BeltSettings, projection: Projection) -> None:
        super().__init__(settings)
        self._projection = projection
        self._sees_top = projection.level_map(settings.part_height_mm)
        # Wrapped once here, as wrapping in `remap` is several times as slow.
        self._sees_belt = projection.level_map(0) % GROUND_PERIOD_PX
        self._silhouettes: dict[Part, Layers] = {}

    def _paint_belt(self, parts: Sequence[PlacedPart], left: int, top: int, smear: np.ndarray | None) -> np.ndarray:
        across, down = self._sees_belt
        ground = cv2.remap(self._ground[top:, left:], across, down, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        image = ground.copy()
        self._silhouettes = {part: self._silhouettes.get(part) or self._silhouette(part, 1) for part, _, _ in parts}
        for placed in parts:
            patch, cover = self._cover(placed, smear)
            if cover[0].size:
                self._paint(image[patch], ground[patch], cover, placed.part)
        return image

    def _cover(self, placed: PlacedPart, smear: np.ndarray | None) -> tuple[Patch, Layers]:
        """The pixels that a part touches, and its share of each."""
        settings, layers = self._settings, self._silhouettes[placed.part]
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

    def _patch(self, left: int, top: int, right: int, bottom: int) -> Patch:
        """A box, cut to the image. It is empty if it lies outside."""
        top, left = max(top, 0), max(left, 0)
        return slice(top, max(min(bottom, self._shape[0]), top)), slice(left, max(min(right, self._shape[1]), left))

    def _paint(self, image: np.ndarray, ground: np.ndarray, cover: Layers, part: Part) -> None:
        """Each part adds its contrast to the ground's, which stays right where the blur of two parts overlaps."""
        levels = self._levels(part.bgr)
        lit = cv2.merge([cover[-1] * level for level in levels])
        lit -= cv2.merge([cover[0]] * len(levels)) * ground
        lit += image
        image[:] = cv2.convertScaleAbs(lit)
