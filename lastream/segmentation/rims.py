"""Which circles are the edges of round objects, and the size and contrast of the parts that they show."""

import math
from collections import deque
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from lastream.geometry import SECTORS, Circle
from lastream.segmentation.grid import RING_STEP, Grid

SIZE_TOLERANCE = 0.2  # within which a circle has the part's size
WHOLE_SCORE = 0.7
INSIDE_CELLS = -0.75  # where a rim's material is read
SHADE_SHARE = 0.7  # of the arc that was seen
FRINGE_RADII = 1.2  # what ends within this of a round part is its burr, or its ovality


LEAST_SHARE = 0.15  # of the part's diameter
LEAST_VIEW_SHARE = 0.03  # of the view's shorter side, until a part has been seen
USUAL_CONTRAST = 24.0  # levels; fainter marks are the belt's own
LEAST_CONTRAST = 6.0
PART_CONTRAST_SHARE = 0.4  # lowers the threshold where the parts themselves are faint
NOISE_SIGMAS = 5.0
SHADOW_DEPTH = 0.6  # the share of the light that a shadow may take
SHADOW_CONTRAST_SHARE = 0.8  # of the parts' own
STUDIES_REMEMBERED = 64


class OuterRims(NamedTuple):
    """The outer rim of each round detection."""

    circles: list[Circle]
    cells: np.ndarray  # the same, as `Grid.circles_in_cells` gives them
    reaches: np.ndarray  # and with each oval widened, as it is rough and its rim may lie further out
    inside: np.ndarray  # a row for each: the contrast just inside it, sorted

    @classmethod
    def read(cls, circles: list[Circle], grid: Grid, contrast: np.ndarray, erased: np.ndarray | None) -> "OuterRims":
        """A part of the pattern's tone was `erased` where it lay over a mark, so the rest of its rim stands in."""
        cells = grid.circles_in_cells(circles)
        inside = grid.rings(contrast, cells, INSIDE_CELLS)
        if erased is not None:
            unknown = grid.rings(erased, cells, INSIDE_CELLS) > 0
            known = np.sort(np.where(unknown, 0, inside))
            middle = known[np.arange(len(known)), (unknown.sum(axis=1) + known.shape[1] - 1) // 2]
            inside = np.where(unknown, middle[:, None], inside)
        inside.sort()
        reaches = cells.copy()
        reaches[:, 2] += [circle.radius_sigma / grid.cell_px if circle.oval else 0.0 for circle in circles]
        return cls(circles, cells, reaches, inside)

    def contrasts(self, share: float = 0.25) -> list[int]:
        """For each, the contrast that this share of its length reaches."""
        return self.inside[:, int((1 - share) * self.inside.shape[1])].tolist()


def has_size(radius: float, part_px: float | None) -> bool:
    return part_px is not None and abs(2 * radius - part_px) <= SIZE_TOLERANCE * part_px


def is_convincing(rim: Circle, part_px: float | None) -> bool:
    """A short arc of another size may be no more than the rounded corner of something."""
    return rim.score >= WHOLE_SCORE or has_size(rim.radius, part_px)


def find_discs(rims: OuterRims, threshold: float, part_px: float | None) -> list[bool]:
    """Whether each circle describes an object, so that all within it is accounted for.

    A round window does not, as there is background inside its rim. Nor does the arc of a fragment: its circle takes
    in empty belt, and whatever lies there. A whole rim or an oval of the part's size does, even with the belt's tone.
    """
    return [
        (bool(rim.oval) or rim.score >= WHOLE_SCORE or most > threshold)
        if has_size(rim.radius, part_px)
        else rim.score >= WHOLE_SCORE and some > threshold
        for rim, some, most in zip(rims.circles, rims.contrasts(0.25), rims.contrasts(0.8), strict=True)
    ]


def find_shadows(rims: OuterRims, grid: Grid, darker: np.ndarray, levels: tuple[float, float]) -> list[int]:
    """The numbers of the arcs that bound the shadow of a better circle, on which they lie for the most part."""
    shadows = []
    for n, rim in enumerate(rims.circles):
        if rim.score < WHOLE_SCORE and _is_overlaid(rim, rims.circles):
            shade = grid.rings(darker, rims.cells[n : n + 1], INSIDE_CELLS)[0, seen_positions(rim)]
            if np.count_nonzero((shade > levels[0] / 2) & (shade <= levels[1])) > SHADE_SHARE * len(shade):
                shadows.append(n)
    return shadows


def find_figments(rims: OuterRims, grid: Grid, erased: np.ndarray | None, threshold: float) -> list[int]:
    """The numbers of the circles that the belt's marks line, with nothing in them: the gaps in a mesh, for one."""
    if erased is None:
        return []
    is_lined = (grid.rings(erased, rims.cells, 1.0) > 0).mean(axis=1) > SHADE_SHARE
    return [n for n, contrast in enumerate(rims.contrasts()) if is_lined[n] and contrast <= threshold / 2]


def seen_positions(rim: Circle) -> list[bool]:
    """Which places of a ring lie on the arcs that were seen."""
    return [bool(rim.seen >> sector & 1) for sector in range(0, SECTORS, RING_STEP)]


def _is_overlaid(rim: Circle, others: Sequence[Circle]) -> bool:
    return any(o.score > rim.score and abs(complex(o.x - rim.x, o.y - rim.y)) < o.radius for o in others)


class PartStatistics:
    """What is not given is learnt from the round objects seen lately."""

    def __init__(
        self, grid: Grid, diameters_px: tuple[float, float] | None, least_px: float | None, least_contrast: float | None
    ) -> None:
        self._grid, self._set_contrast = grid, least_contrast
        self._range_px = diameters_px or (0.0, math.inf)
        self._set_least_px = least_px or LEAST_SHARE * self._range_px[0]
        self._sizes: deque[float] = deque(maxlen=STUDIES_REMEMBERED)
        self._contrasts: deque[float] = deque(maxlen=STUDIES_REMEMBERED)
        self.part_px = math.sqrt(math.prod(diameters_px)) if diameters_px else None
        self._part_contrast = 255.0

    @property
    def least_px(self) -> float:
        by_view = LEAST_VIEW_SHARE * self._grid.cell_px * min(self._grid.shape)
        return self._set_least_px or (LEAST_SHARE * self.part_px if self.part_px else by_view)

    def threshold(self, noise: float) -> float:
        wanted = min(USUAL_CONTRAST, PART_CONTRAST_SHARE * self._part_contrast)
        return float(self._set_contrast or max(wanted, LEAST_CONTRAST, NOISE_SIGMAS * noise))

    def deepest_shadow(self, belt_level: float) -> float:
        return min(SHADOW_DEPTH * belt_level, SHADOW_CONTRAST_SHARE * self._part_contrast)

    def study(self, rims: OuterRims, contrast: np.ndarray) -> None:
        """Learn from whole circles with empty belt beside them."""
        outside = np.sort(self._grid.rings(contrast, rims.cells, 2.5))
        besides = outside[:, outside.shape[1] // 8].tolist()
        whole = [
            (rim.radius, inside)
            for rim, inside, beside in zip(rims.circles, rims.contrasts(), besides, strict=True)
            if rim.score >= WHOLE_SCORE and inside > max(LEAST_CONTRAST, 2 * beside)
        ]
        if radii := [radius for radius, _ in whole if self._range_px[0] <= 2 * radius <= self._range_px[1]]:
            self._sizes.append(2 * _typical_radius(radii))
            self.part_px = median(self._sizes)
        if of_parts := [inside for radius, inside in whole if has_size(radius, self.part_px)]:
            self._contrasts.append(median(of_parts))
            self._part_contrast = median(self._contrasts)


def _typical_radius(radii: list[float]) -> float:
    """The median by area, so that crumbs and markings do not outvote the parts."""
    ordered = np.sort(radii)
    areas = np.cumsum(ordered**2)
    return float(ordered[np.searchsorted(areas, areas[-1] / 2)])
