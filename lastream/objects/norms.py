"""What the parts in a scene are like, from which follow the least size and the least contrast of an object."""

from collections import deque
from statistics import median

import numpy as np

from lastream.objects.cells import Grid
from lastream.objects.rims import WHOLE_SCORE, Rims, has_size

LEAST_SHARE = 0.15  # of the part's diameter
LEAST_VIEW_SHARE = 0.03  # of the view's shorter side, until a part has been seen
USUAL_CONTRAST = 24.0  # levels; fainter marks are the belt's own
LEAST_CONTRAST = 6.0
PART_CONTRAST_SHARE = 0.4  # lowers the threshold where the parts themselves are faint
NOISE_SIGMAS = 5.0
SHADOW_DEPTH = 0.6  # the share of the light that a shadow may take
SHADOW_CONTRAST_SHARE = 0.8  # of the parts' own
STUDIES_REMEMBERED = 64


class Norms:
    """What is not given is learnt from the round things seen lately."""

    def __init__(self, grid: Grid, part_px: float | None, least_px: float | None, least_contrast: float | None) -> None:
        self._grid = grid
        self._set_part_px, self._set_least_px, self._set_contrast = part_px, least_px, least_contrast
        self._sizes: deque[float] = deque(maxlen=STUDIES_REMEMBERED)
        self._contrasts: deque[float] = deque(maxlen=STUDIES_REMEMBERED)
        self.part_px, self._part_contrast = part_px, 255.0

    @property
    def least_px(self) -> float:
        by_view = LEAST_VIEW_SHARE * self._grid.cell_px * min(self._grid.shape)
        return self._set_least_px or (LEAST_SHARE * self.part_px if self.part_px else by_view)

    def threshold(self, noise: float) -> float:
        wanted = min(USUAL_CONTRAST, PART_CONTRAST_SHARE * self._part_contrast)
        return float(self._set_contrast or max(wanted, LEAST_CONTRAST, NOISE_SIGMAS * noise))

    def deepest_shadow(self, belt_level: float) -> float:
        return min(SHADOW_DEPTH * belt_level, SHADOW_CONTRAST_SHARE * self._part_contrast)

    def study(self, rims: Rims, contrast: np.ndarray) -> None:
        """Learn from whole circles with bare belt beside them."""
        outside = np.sort(self._grid.rings(contrast, rims.cells, 2.5))
        besides = outside[:, outside.shape[1] // 8].tolist()
        whole = [
            (rim.radius, inside)
            for rim, inside, beside in zip(rims.circles, rims.contrasts(), besides, strict=True)
            if rim.score >= WHOLE_SCORE and inside > max(LEAST_CONTRAST, 2 * beside)
        ]
        if whole and not self._set_part_px:
            self._sizes.append(2 * _typical_radius([radius for radius, _ in whole]))
            self.part_px = median(self._sizes)
        if of_parts := [inside for radius, inside in whole if has_size(radius, self.part_px)]:
            self._contrasts.append(median(of_parts))
            self._part_contrast = median(self._contrasts)


def _typical_radius(radii: list[float]) -> float:
    """The median by area, so that crumbs and markings do not outvote the parts."""
    ordered = np.sort(radii)
    areas = np.cumsum(ordered**2)
    return float(ordered[np.searchsorted(areas, areas[-1] / 2)])
