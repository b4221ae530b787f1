"""Says what each circle of a frame is: the edge of a round thing, an arc of something else, or a shadow's edge."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lastream.geometry import SECTORS, Circle
from lastream.objects.cells import Grid
from lastream.objects.masks import RING_STEP

SIZE_TOLERANCE = 0.2  # within which a circle has the part's size
WHOLE_SCORE = 0.7
INSIDE_CELLS = -0.75  # where a rim's material is read
SHADE_SHARE = 0.7  # of the arc that was seen


class Rims(NamedTuple):
    """The outer rim of each round sighting."""

    circles: list[Circle]
    cells: np.ndarray  # the same as rows of x, y and radius, in cells
    inside: np.ndarray  # a row for each: the contrast just inside it, sorted

    @classmethod
    def read(cls, circles: list[Circle], grid: Grid, contrast: np.ndarray) -> "Rims":
        cells = grid.circles_in_cells(circles)
        inside = grid.rings(contrast, cells, INSIDE_CELLS)
        inside.sort()
        return cls(circles, cells, inside)

    def contrasts(self, share: float = 0.25) -> list[int]:
        """For each, the contrast that this share of its length reaches."""
        return self.inside[:, int((1 - share) * self.inside.shape[1])].tolist()


def has_size(radius: float, part_px: float | None) -> bool:
    return part_px is not None and abs(2 * radius - part_px) <= SIZE_TOLERANCE * part_px


def is_convincing(rim: Circle, part_px: float | None) -> bool:
    """A short arc of another size may be no more than the rounded corner of something."""
    return rim.score >= WHOLE_SCORE or has_size(rim.radius, part_px)


def find_discs(rims: Rims, threshold: float, part_px: float | None) -> list[bool]:
    """Whether each circle describes a thing, so that all within it is accounted for.

    A round window does not, as there is bare ground inside its rim. Nor does the arc of a fragment: its circle takes
    in bare belt, and whatever lies there.
    """
    return [
        some > threshold if rim.score >= WHOLE_SCORE else most > threshold and has_size(rim.radius, part_px)
        for rim, some, most in zip(rims.circles, rims.contrasts(0.25), rims.contrasts(0.8), strict=True)
    ]


def find_shadows(rims: Rims, grid: Grid, darker: np.ndarray, levels: tuple[float, float]) -> list[int]:
    """The numbers of the arcs that bound the shadow of a better circle, on which they lie for the most part."""
    shadows = []
    for n, rim in enumerate(rims.circles):
        if rim.score < WHOLE_SCORE and _is_overlaid(rim, rims.circles):
            shade = grid.rings(darker, rims.cells[n : n + 1], INSIDE_CELLS)[0, seen_places(rim)]
            if np.count_nonzero((shade > levels[0] / 2) & (shade <= levels[1])) > SHADE_SHARE * len(shade):
                shadows.append(n)
    return shadows


def seen_places(rim: Circle) -> list[bool]:
    """Which places of a ring lie on the arcs that were seen."""
    return [bool(rim.seen >> sector & 1) for sector in range(0, SECTORS, RING_STEP)]


def _is_overlaid(rim: Circle, others: Sequence[Circle]) -> bool:
    return any(o.score > rim.score and abs(complex(o.x - rim.x, o.y - rim.y)) < o.radius for o in others)
