"""Tells shadows, stains and glare from objects: they keep the belt's hue, and their edges are softer than a part's."""

from functools import cached_property

import cv2
import numpy as np

from lastream.segmentation.grid import RING, Grid, square
from lastream.segmentation.rims import SHADOW_DEPTH, USUAL_CONTRAST, OuterRims

SOFT_PX = 5.0  # the least width of a soft edge; that of a sharp picture is about 3
SOFTER = 1.6  # times the width of the parts' own edges
SHARP_SHARE = 0.25  # of an object's border is sharp, even if the rest is smeared by motion
HUE_PLAY = 0.12  # the share of the light by which two colours may differ under one shadow
GLARE_PLAY = 0.25
PROFILE_PX = np.arange(-12, 13)
LEAST_PROFILES = 4


class Shading:
    """Of one frame. `erased` masks where the belt's pattern was."""

    def __init__(
        self,
        image: np.ndarray,
        white_level: int,
        grid: Grid,
        rims: OuterRims,
        erased: np.ndarray | None,
    ) -> None:
        self._image, self._scale, self._grid = image, 255 / white_level, grid
        self._rims, self._erased, self._cut_out = rims, erased, "has_size"
        self._others: np.ndarray | None = None

    def cut_out_discs(self) -> None:
        """From now on no disc's edge is a blob's own. So far that has held for the parts alone."""
        self._cut_out, self._others = "is_disc", None

    def explains(
        self, border: np.ndarray, tones: np.ndarray, belt: np.ndarray, threshold: float, needs_edge: bool
    ) -> bool:
        """Whether a blob is only shading. `tones` and `belt` have a row for each plane: its cells, and the belt's.

        With `needs_edge`, a soft edge must show. Without, it is enough that no sharp one does.
        """
        if not tones.size:
            return False
        gains = (tones + threshold) / (belt + threshold)
        lowest, highest = gains.min(axis=0), gains.max(axis=0)
        like_light = (lowest > 1 - SHADOW_DEPTH) & (highest < 1 / (1 - SHADOW_DEPTH)) & (highest - lowest < HUE_PLAY)
        added = tones.astype(int) - belt  # glare adds the lamp's white to the belt's own colour
        like_light |= (added.min(axis=0) > 0) & (np.ptp(added, axis=0) < GLARE_PLAY * (added.max(axis=0) + threshold))
        if like_light.mean() < 1 - HUE_PLAY:
            return False
        places = border @ (1, 1j)
        along = np.roll(places, 2) - np.roll(places, -2)
        widths = self._edge_widths(places, 1j * along / (np.abs(along) + 1e-9), threshold, self._other_edges())
        if len(widths) >= LEAST_PROFILES:
            return bool(np.quantile(widths, SHARP_SHARE) > self._soft_px)
        if needs_edge:
            return False
        # It has no edge of its own. A close pattern may hide an object's; between parts, it is their shadow.
        return self._erased is None or cv2.dilate(self._erased, square(5))[border[:, 1], border[:, 0]].mean() < 255 * (
            1 - SHARP_SHARE
        )

    def _other_edges(self) -> np.ndarray:
        if self._others is None:
            erased = self._erased
            self._others = np.zeros(self._grid.shape, np.uint8) if erased is None else cv2.dilate(erased, square(3))
            self._grid.paint(self._others, self._rims.cells[self._rims.kinds[self._cut_out]], 255)
        return self._others

    @cached_property
    def _soft_px(self) -> float:
        """A camera that is out of focus makes every edge soft."""
        x, y, radius, real, imaginary = self._rims.cells[self._rims.kinds["has_size"]].T[..., None]
        places = x + 1j * y + radius * RING + (real + 1j * imaginary) * RING.conjugate()
        widths = self._edge_widths(places.ravel(), np.tile(RING, len(places)), USUAL_CONTRAST, None)
        return max(SOFT_PX, SOFTER * float(np.quantile(widths, SHARP_SHARE / 2))) if len(widths) else SOFT_PX

    def _edge_widths(
        self, places: np.ndarray, normals: np.ndarray, least: float, others: np.ndarray | None
    ) -> np.ndarray:
        """The height of the step at each place over its steepest slope, in pixels. Cells are too coarse to show it."""
        if not len(places):
            return np.empty(0)
        rows, columns = self._image.shape[:2]
        stride = len(places) // 256 + 1
        cells = places[::stride, None] + normals[::stride, None] * PROFILE_PX / self._grid.cell_px
        x, y = self._grid.to_px(cells.real), self._grid.to_px(cells.imag)
        profiles = np.atleast_3d(cv2.remap(self._image, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE))
        profiles = self._scale * profiles[..., :3].mean(axis=2)
        slopes = (profiles[:, 2:] - profiles[:, :-2]) / 2
        if others is not None:
            across, down = (each[:, 1:-1].astype(np.float32) for each in (cells.real, cells.imag))
            slopes *= cv2.remap(others, across, down, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE) == 0
        slopes[((x < 0) | (y < 0) | (x > columns - 1) | (y > rows - 1)).any(axis=1)] = 0  # the border cuts these short
        heights = np.ptp(slopes.cumsum(axis=1), axis=1)
        return np.asarray(heights / (np.abs(slopes).max(axis=1) + 1e-9))[heights > least]
