"""The record of one measured circle inside the kernels, and its conversion to a `Circle`."""

from operator import attrgetter

import numpy as np

from lastream.imaging.pyramid import from_level, to_level
from lastream.imaging.rays import OUTLINE_FIELDS
from lastream.kernels.jit import Record, inline, kernel
from lastream.values.geometry import Circle

LEAST_RADIUS = 3  # in pixels: of any circle that can be looked for
WHOLE_COVERAGE = 0.95

_MEASURES = (
    "correction",  # added to the radius of the edge: for blur, and to reach the middle of a stroke
    "wall",  # signed distance to the other side of a thin wall, or 0
    "radius_sigma",
    "blur",  # standard deviation of the edge's spread
    "scatter",  # of the edge points about the outline
    "coverage",  # share of the whole rim that lies in continuous, well-aligned arcs
    "visible",  # share of the rim in the image
    "off_outline",  # share of the rim where a similar edge runs beside the outline instead of on it
    "lean",  # root mean square tangent of the edges' angle to the outline
    "contrast",  # edge strength over the image's noise
    "evidence",  # positive for a circle; see verification.py
)

# Lengths are in full-resolution pixels once a rim is stored, and in those of its level while it is measured.
RIM = np.dtype(
    [
        *OUTLINE_FIELDS,
        *((name, np.float64) for name in _MEASURES),
        ("is_toothed", np.bool_),  # measured through the middle of its teeth, at a level that blurs them
        ("seen", np.uint64),  # as Circle.seen
        ("level", np.int64),  # where in the pyramid it was measured
        ("hint", np.int64),  # which hint it came from, or NO_HINT
        ("rays", np.int64),  # how many it was measured on
        ("age", np.int64),  # frames for which it has been found again as a hint
        ("frame", np.int64),  # in which it was measured, by the attention's count
        *((name, np.float64) for name in ("found_x", "found_y")),  # where it was first found, at full resolution
        ("found_level", np.int64),  # and by the scan of which level, or NO_LEVEL if that earns no reward
    ],
    align=True,
)
CIRCLE = np.dtype(list(zip(Circle._fields, ["f8"] * 5 + ["u8", "?", "c16"], strict=True)), align=True)


def as_circles(rims: np.ndarray) -> list[Circle]:
    """The rims as `Circle` values, best score first."""
    rows = np.empty(rims.size, CIRCLE)
    export(rims, rows)
    return sorted(map(Circle._make, rows.tolist()), key=attrgetter("score"), reverse=True)


@kernel
def export(rims: np.ndarray, circles: np.ndarray) -> None:
    for i in range(circles.size):
        rim, circle = rims[i], circles[i]
        circle.x, circle.y, circle.radius = rim.x, rim.y, rim.radius + rim.correction
        circle.score, circle.radius_sigma = min(rim.coverage, 1.0), rim.radius_sigma
        circle.seen, circle.warm, circle.oval = rim.seen, rim.hint >= 0, 0j


@inline
def rescale(rim: Record, old_level: int, new_level: int) -> None:
    """Express a rim's lengths in the pixels of another level."""
    factor = (1 << old_level) / (1 << new_level)
    rim.x, rim.y = to_level(from_level(rim.x, old_level), new_level), to_level(from_level(rim.y, old_level), new_level)
    rim.radius *= factor
    rim.oval_cos *= factor
    rim.oval_sin *= factor
    rim.correction *= factor
    rim.radius_sigma *= factor
    rim.wall *= factor
    rim.blur *= factor
    rim.scatter *= factor


@inline
def ovality(rim: Record) -> float:
    """(long - short) / (long + short) of the outline's axes."""
    return np.sqrt(rim.oval_cos**2 + rim.oval_sin**2) / rim.radius
