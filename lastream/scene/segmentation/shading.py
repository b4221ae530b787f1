"""Tells shadows, stains and glare from objects: they keep the belt's hue, and their edges are softer than a part's."""

from functools import cached_property

import cv2
import numpy as np

from lastream.detection.ellipse import length
from lastream.kernels.jit import kernel
from lastream.scene.segmentation.background import PEDESTAL, Difference
from lastream.scene.segmentation.grid import NEUTRAL, RING, Grid, square
from lastream.scene.segmentation.rims import USUAL_CONTRAST, OuterRims

SOFT_PX = 5.0  # the least width of a soft edge; that of a sharp picture is about 3
SOFTER = 1.6  # times the width of the parts' own edges
SHARP_SHARE = 0.25  # of an object's border is sharp, even if the rest is smeared by motion
HUE_PLAY = 0.12  # the share of the light by which two colours may differ under one shadow
SHADOW_DEPTH = 0.6  # the share of the light that a shadow may take
PROFILE_PX = 12  # to either side of an edge
MOST_PROFILES = 256
LEAST_PROFILES = 4
_NO_OTHERS = np.zeros((1, 1), np.uint8)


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

    def explains(self, border: np.ndarray, threshold: float, needs_edge: bool) -> bool:
        """Whether the edge of a blob with the hue of light is that of shading.

        With `needs_edge`, a soft edge must show. Without, it is enough that no sharp one does.
        """
        places = border.astype(float).view(complex)[:, 0]
        wrapped = places.take(np.arange(-2, len(places) + 2), mode="wrap")
        widths = self._edge_widths(places, 1j * (wrapped[:-4] - wrapped[4:]), threshold, self._other_edges())
        if len(widths) >= LEAST_PROFILES:
            return _low_quantile(widths, SHARP_SHARE) > self._soft_px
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
        widths = self._edge_widths(places.ravel(), np.tile(RING, len(places)), USUAL_CONTRAST, _NO_OTHERS)
        return max(SOFT_PX, SOFTER * _low_quantile(widths, SHARP_SHARE / 2)) if len(widths) else SOFT_PX

    def _edge_widths(self, places: np.ndarray, normals: np.ndarray, least: float, others: np.ndarray) -> np.ndarray:
        """The height of the step at each place over its steepest slope, in pixels. Cells are too coarse to show it."""
        if not len(places):
            return np.empty(0)
        stride, cell_px = len(places) // MOST_PROFILES + 1, self._grid.cell_px
        count = len(places[::stride])
        points, widths = np.empty((count, 2 * PROFILE_PX + 1, 2), np.float32), np.empty(count)
        _aim_profiles(places, normals, stride, cell_px, points)
        profiles = np.atleast_3d(cv2.remap(self._image, points, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE))
        given = points, self._image.shape[:2], others, cell_px
        return widths[: _measure_widths(profiles.astype(np.float32), *given, least / self._scale, widths)]


def _low_quantile(values: np.ndarray, share: float) -> float:
    """Between its two neighbours, as NumPy's own is, which takes ten times as long."""
    return float(np.interp(share * (len(values) - 1), np.arange(len(values)), np.sort(values)))


@kernel
def has_hue_of_light(planes: np.ndarray, ranges: Difference, inside: np.ndarray, left: int, top: int) -> bool:
    """Whether the masked cells of a box are the background under more or less light.

    Light scales its chroma as it does its luma, while glare adds the lamp's white and leaves the chroma as it is.
    """
    cells = like_light = 0
    for row in range(top, top + inside.shape[0]):
        for column in range(left, left + inside.shape[1]):
            if inside[row - top, column - left]:
                luma = planes[0, row, column]
                usual = min(max(luma, ranges.low[0, row, column]), ranges.high[0, row, column]) + PEDESTAL
                gain = (luma + PEDESTAL) / usual
                is_light = gain > 1 - SHADOW_DEPTH
                for c in range(1, len(planes)):
                    low, high = ranges.low[c, row, column] - NEUTRAL * 1.0, ranges.high[c, row, column] - NEUTRAL * 1.0
                    chroma, play = planes[c, row, column] - NEUTRAL * 1.0, HUE_PLAY / 3 * usual
                    is_light &= min(low, gain * low) - play <= chroma <= max(high, gain * high) + play
                cells, like_light = cells + 1, like_light + is_light
    return cells > 0 and like_light >= (1 - HUE_PLAY) * cells


@kernel
def _aim_profiles(places: np.ndarray, normals: np.ndarray, stride: int, cell_px: int, points: np.ndarray) -> None:
    """From places in cells to the x and y of each pixel along their normals, which may have any length."""
    for n in range(len(points)):
        middle = places[n * stride] * cell_px + (cell_px - 1) / 2 * (1 + 1j)
        step = normals[n * stride] * (1 / (length(normals[n * stride]) + 1e-9))
        for k in range(points.shape[1]):
            point = middle + (k - PROFILE_PX) * step
            points[n, k, 0], points[n, k, 1] = point.real, point.imag


@kernel
def _measure_widths(
    profiles: np.ndarray,
    points: np.ndarray,
    size: tuple[int, int],
    others: np.ndarray,
    cell_px: int,
    least: float,
    widths: np.ndarray,
) -> int:
    """Of the profiles that lie in the image and step by more than `least`, outside the `others`. Gives their number."""
    count, channels = 0, min(profiles.shape[2], 3)
    for n in range(len(profiles)):
        height, lowest, highest, steepest, is_in_view = 0.0, np.inf, -np.inf, 0.0, True
        for k in range(profiles.shape[1]):
            x, y = points[n, k, 0], points[n, k, 1]
            is_in_view &= 0 <= x <= size[1] - 1 and 0 <= y <= size[0] - 1
            if is_in_view and 0 < k < profiles.shape[1] - 1:
                row, column = (
                    min(int((y + 0.5) / cell_px), len(others) - 1),
                    min(int((x + 0.5) / cell_px), others.shape[1] - 1),
                )
                slope = 0.0
                for c in range(0 if others[row, column] else channels):
                    slope += (profiles[n, k + 1, c] - profiles[n, k - 1, c]) / (2 * channels)
                height += slope
                lowest, highest, steepest = min(lowest, height), max(highest, height), max(steepest, abs(slope))
        if is_in_view and highest - lowest > least:
            widths[count], count = (highest - lowest) / steepest, count + 1
    return count
