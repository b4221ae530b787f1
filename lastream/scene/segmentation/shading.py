"""Tells shadows, stains and glare from objects: they keep the belt's hue, and their edges are softer than a part's."""

import math
from functools import cached_property

import cv2
import numpy as np

from lastream.kernels.jit import kernel
from lastream.scene.segmentation.background import PEDESTAL, Difference
from lastream.scene.segmentation.grid import NEUTRAL, RING, Grid, cells_to_px, outline_matrix, square
from lastream.scene.segmentation.rims import USUAL_CONTRAST, OuterRims

SOFT_PX = 5.0  # the least width of a soft edge; that of a sharp picture is about 3
SOFTER = 1.6  # times the width of the parts' own edges
SHARP_SHARE = 0.25  # of an object's border is sharp, even if the rest is smeared by motion
HUE_TOLERANCE = 0.12  # the share of the light by which two colours may differ under one shadow
SHADOW_DEPTH = 0.6  # the share of the light that a shadow may take
PROFILE_PX = 12  # how far a profile reaches to either side of an edge
MAX_PROFILES = 256
MIN_PROFILES = 4  # with an edge in them, for a blob's edge to be judged
_NO_OTHER_EDGES = np.zeros((1, 1), np.uint8)
_RING_NORMALS = RING.view(float).reshape(-1, 2)
_RING_FROM_CIRCLE = outline_matrix(RING)


class Shading:
    """Measures the sharpness of edges in one frame. `erased` masks where the belt's pattern was."""

    def __init__(
        self,
        image: np.ndarray,
        white_level: int,
        grid: Grid,
        rims: OuterRims,
        erased: np.ndarray | None,
    ) -> None:
        self._image = image
        self._white_level = white_level
        self._grid = grid
        self._rims = rims
        self._erased = erased
        self._ignored_kind = "has_size"  # of the rims whose edges do not count as a blob's
        self._ignored_edges: np.ndarray | None = None

    def ignore_all_discs(self) -> None:
        """Leave the edges of all discs out of later measurements. Until then, only those of parts are left out."""
        self._ignored_kind = "is_disc"
        self._ignored_edges = None

    def explains(self, border: np.ndarray, threshold: float, needs_edge: bool) -> bool:
        """Return whether a blob's edge is that of shading.

        With `needs_edge`, a soft edge must show. Without, it is enough that no sharp one does.
        """
        places = border.astype(float)
        widths = self._edge_widths(places, places[:0], threshold, self._other_edges())
        if len(widths) >= MIN_PROFILES:
            width_px = _low_quantile(widths, SHARP_SHARE)
            return width_px > SOFT_PX and width_px > self._soft_px  # the latter is never less, but is slow to measure
        if needs_edge:
            return False
        if self._erased is None:
            return True  # it lies between parts, and is their shadow
        # A close pattern may hide all of an object's edge.
        near_marks = cv2.dilate(self._erased, square(5))[border[:, 1], border[:, 0]]
        return bool(near_marks.mean() < 255 * (1 - SHARP_SHARE))

    def _other_edges(self) -> np.ndarray:
        """Return a mask of the cells whose edges belong to the belt's pattern or to round objects."""
        if self._ignored_edges is None:
            erased = self._erased
            mask = np.zeros(self._grid.shape, np.uint8) if erased is None else cv2.dilate(erased, square(3))
            self._grid.paint(mask, self._rims.cells.compress(self._rims.kinds[self._ignored_kind], axis=0), 255)
            self._ignored_edges = mask
        return self._ignored_edges

    @cached_property
    def _soft_px(self) -> float:
        """The width above which an edge is soft. It follows the parts' edges, as poor focus makes every edge soft."""
        parts = self._rims.cells.compress(self._rims.kinds["has_size"], axis=0)
        places = (parts @ _RING_FROM_CIRCLE).reshape(-1, 2)
        widths = self._edge_widths(places, _RING_NORMALS, USUAL_CONTRAST, _NO_OTHER_EDGES)
        return max(SOFT_PX, SOFTER * _low_quantile(widths, SHARP_SHARE / 2)) if len(widths) else SOFT_PX

    def _edge_widths(self, places: np.ndarray, normals: np.ndarray, min_step: float, others: np.ndarray) -> np.ndarray:
        """Return the height of each edge over its steepest slope. That is in pixels, as cells are too coarse.

        `places` and `normals` are as for `_aim_profiles`. Edges within the mask `others` do not count.
        """
        if not len(places):
            return np.empty(0)
        stride = len(places) // MAX_PROFILES + 1
        count = len(places[::stride])
        cell_px = self._grid.cell_px
        points = np.empty((count, 2 * PROFILE_PX + 1, 2), np.float32)
        _aim_profiles(places, normals, stride, cell_px, points)
        pixels = cv2.remap(self._image, points, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        profiles = pixels.reshape(count, points.shape[1], -1).astype(np.float32)
        min_step /= 255 / self._white_level
        widths = np.empty(count)
        return widths[: _measure_widths(profiles, points, self._image.shape[:2], others, cell_px, min_step, widths)]


def _low_quantile(values: np.ndarray, share: float) -> float:
    """Return what `np.quantile` does, in a tenth of its time."""
    ordered = np.sort(values)
    rank = share * (len(values) - 1)
    below, above = ordered.item(int(rank)), ordered.item(math.ceil(rank))
    return float(below + (rank - int(rank)) * (above - below))


@kernel
def has_hue_of_light(
    planes: np.ndarray, difference: Difference, threshold: float, within: np.ndarray, left: int, top: int
) -> bool:
    """Return whether the foreground cells that a box's mask selects are the background under more or less light.

    Light scales its chroma as it does its luma, while glare adds the lamp's white and leaves the chroma as it is.
    """
    low, high = difference.low, difference.high
    cells = like_light = 0
    for row in range(top, top + within.shape[0]):
        for column in range(left, left + within.shape[1]):
            if within[row - top, column - left] and difference.contrast[row, column] > threshold:
                luma = planes[0, row, column]
                usual = min(max(luma, low[0, row, column]), high[0, row, column]) + PEDESTAL
                gain = (luma + PEDESTAL) / usual
                tolerance = HUE_TOLERANCE / 3 * usual
                is_light = gain > 1 - SHADOW_DEPTH
                for c in range(1, len(planes)):
                    chroma = planes[c, row, column] - float(NEUTRAL)
                    lowest, highest = low[c, row, column] - float(NEUTRAL), high[c, row, column] - float(NEUTRAL)
                    is_light &= min(lowest, gain * lowest) - tolerance <= chroma
                    is_light &= chroma <= max(highest, gain * highest) + tolerance
                cells += 1
                like_light += is_light
        if cells - like_light > HUE_TOLERANCE * within.size + 1:  # the other rows cannot make up for these
            return False
    return cells > 0 and like_light >= (1 - HUE_TOLERANCE) * cells


@kernel
def _aim_profiles(places: np.ndarray, normals: np.ndarray, stride: int, cell_px: int, points: np.ndarray) -> None:
    """Fill `points` with the x and y of the pixels along the normal at every `stride`th place.

    `places` are in cells. `normals` repeat if they are fewer. With none, the places are a closed border.
    """
    for n in range(len(points)):
        at = n * stride
        if len(normals):
            normal_x, normal_y = normals[at % len(normals), 0], normals[at % len(normals), 1]
        else:
            behind, ahead = (at - 2) % len(places), (at + 2) % len(places)
            normal_x, normal_y = places[ahead, 1] - places[behind, 1], places[behind, 0] - places[ahead, 0]
        scale = 1 / (np.sqrt(normal_x * normal_x + normal_y * normal_y) + 1e-9)
        for k in range(points.shape[1]):
            points[n, k, 0] = cells_to_px(places[at, 0], cell_px) + (k - PROFILE_PX) * (normal_x * scale)
            points[n, k, 1] = cells_to_px(places[at, 1], cell_px) + (k - PROFILE_PX) * (normal_y * scale)


@kernel
def _measure_widths(
    profiles: np.ndarray,
    points: np.ndarray,
    size: tuple[int, int],
    others: np.ndarray,
    cell_px: int,
    min_step: float,
    widths: np.ndarray,
) -> int:
    """Fill `widths` from the profiles that lie in the image and step by more than `min_step`. Returns their number."""
    channels = min(profiles.shape[2], 3)
    per_px = 1 / cell_px
    count = 0
    for n in range(len(profiles)):
        height = steepest = 0.0
        lowest, highest = np.inf, -np.inf
        is_in_view = True
        for k in range(profiles.shape[1]):
            x, y = points[n, k, 0], points[n, k, 1]
            is_in_view &= 0 <= x <= size[1] - 1 and 0 <= y <= size[0] - 1
            if is_in_view and 0 < k < profiles.shape[1] - 1:
                row = min(int((y + 0.5) * per_px), len(others) - 1)
                column = min(int((x + 0.5) * per_px), others.shape[1] - 1)
                slope = 0.0
                if not others[row, column]:
                    for c in range(channels):
                        slope += profiles[n, k + 1, c] - profiles[n, k - 1, c]
                height += slope
                lowest, highest = min(lowest, height), max(highest, height)
                steepest = max(steepest, abs(slope))
        if is_in_view and highest - lowest > 2 * channels * min_step:  # each slope spans two pixels of each channel
            widths[count] = (highest - lowest) / steepest
            count += 1
    return count
