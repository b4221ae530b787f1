"""The record of one measured rim inside the kernels, and its conversion to a `Circle`."""

from operator import attrgetter

import numpy as np

from lastream.detection.ellipse import ELLIPSE_FIELDS, ovality, place_at_level, place_in_image
from lastream.kernels.jit import Record, inline, kernel
from lastream.values.geometry import SECTORS, Circle

LEAST_RADIUS = 3  # in pixels: of any circle that can be looked for
CIRCLE_OVALITY = 0.135  # the most that is still a circle: axes of 1 to 0.76
WHOLE_COVERAGE = 0.95
CLEAN_SHARE = 0.8  # of what is in view of a rim
NO_HINT = -1
_ANGLES = 2 * np.pi * (np.arange(SECTORS) + 0.5) / SECTORS
# Rounded from float64: NumPy's float32 sine differs between processors, and so would the kernels' cache keys.
SECTOR_COS, SECTOR_SIN = np.cos(_ANGLES).astype(np.float32), np.sin(_ANGLES).astype(np.float32)


def _reals(*names: str) -> list[tuple[str, type]]:
    return [(name, np.float64) for name in names]


# Lengths are in full-resolution pixels once a rim is stored, and in those of its level while it is measured.
RIM = np.dtype(
    [
        *ELLIPSE_FIELDS,
        ("level", np.int64),  # where in the pyramid it was measured
        ("rays", np.int64),  # how many it was measured on
        ("origin", np.complex128),  # its centre when they were cast
        # What the fit expects of it.
        ("expected_oval", np.complex128),  # as a share of the radius, as are the two sigmas
        *_reals("expected_radius", "radius_play", "oval_play"),
        # Its edges.
        ("polarity", np.float64, 3),  # the mean outward slope in each plane
        *_reals("strength", "contrast"),  # the second is the first over the image's noise
        *_reals("scatter", "radius_sigma"),  # the first is of the edge points about the outline
        *_reals("blur"),  # standard deviation of the edge's spread
        *_reals("correction"),  # added to the radius of the edge: for blur, and to reach the middle of a stroke
        *_reals("wall"),  # signed distance to the other side of a thin wall, or 0
        # What speaks for it, and against it. See evidence.py.
        *((name, np.uint64) for name in ("seen", "in_image")),  # sectors, as in Circle.seen
        *_reals("coverage", "visible"),  # the shares of the whole rim that those are
        *_reals("lean"),  # root mean square tangent of the edges' angle to the outline
        *_reals("off_outline"),  # share of the rim where a similar edge runs beside the outline instead of on it
        *_reals("prominence"),  # the slope across it over the slope well beside it
        *_reals("steadiness"),  # from -1 to 1: how far all of it, faint stretches too, slopes the same way
        *_reals("lobes"),  # the strongest wave in its outline, as a share of a sharp polygon's
        *_reals("likeness", "outside_likeness"),  # mean log odds that its face, and what lies round it, are a part's
        *_reals("misfit"),  # the square of the sigmas by which its size and shape differ from the part's
        *_reals("rivalry"),  # log odds against any round thing but the part, once that is known to be rough
        *_reals("credit"),  # log odds from having been there a frame ago
        *_reals("evidence", "plain_evidence"),  # log odds that it is there; the second without the part model
        ("by_model", np.bool_),  # it has the size and shape of the learned part
        ("is_kept", np.bool_),
        # Its past.
        ("hint", np.int64),  # which hint it came from, or NO_HINT
        ("age", np.int64),  # frames for which it has been found again as a hint
        ("frame", np.int64),  # in which it was measured, by the attention's count
        ("key", np.int64),  # of its track, if that is a confirmed part's and this is its outer rim; otherwise 0
        *_reals("travelled_px"),  # by that track
        ("found_at", np.complex128),  # where it was first found, at full resolution
        ("found_level", np.int64),  # and by the scan of which level, or NO_LEVEL if that earns no reward
    ],
    align=True,
)
CIRCLE = np.dtype(list(zip(Circle._fields, ["f8"] * 5 + ["u8", "?", "c16"], strict=True)), align=True)


@kernel
def drop_ovals(rims: np.ndarray) -> int:
    """Move the rims that are circles to the front, in their order. Gives their number."""
    count = 0
    for i in range(rims.size):
        if ovality(rims[i]) <= CIRCLE_OVALITY:
            rims[count] = rims[i]
            count += 1
    return count


def without_windows(rims: np.ndarray, view_px: int) -> np.ndarray:
    """A rim that is too large for the view, with a whole one inside it, is a lamp or a window and not that part's."""
    radii = rims["radius"]
    if 2 * max(radii.tolist(), default=0) <= view_px:  # on a few rims, Python's max is quicker than NumPy's
        return rims
    whole = rims.compress(rims["coverage"] >= WHOLE_COVERAGE)
    holds_whole = (np.abs(rims["centre"][:, None] - whole["centre"]) + whole["radius"] < 0.9 * radii[:, None]).any(
        axis=1
    )
    return rims.compress(~holds_whole | (2 * (radii - np.abs(rims["oval"])) <= view_px))


def as_circles(rims: np.ndarray) -> list[Circle]:
    """The rims that are circles, with their mean radius, best score first."""
    rims = rims.copy()
    rims = rims[: drop_ovals(rims)]
    rows = np.empty(rims.size, CIRCLE)
    export(rims, rows, np.inf)
    return sorted(map(Circle._make, rows.tolist()), key=attrgetter("score"), reverse=True)


@kernel
def export(rims: np.ndarray, circles: np.ndarray, least_ovality: float) -> None:
    """A rim that is less oval is given as a circle."""
    for i in range(circles.size):
        rim, circle = rims[i], circles[i]
        circle.x, circle.y, circle.radius = rim.centre.real, rim.centre.imag, rim.radius + rim.correction
        circle.score, circle.radius_sigma = min(rim.coverage, 1.0), rim.radius_sigma
        circle.seen, circle.warm = rim.seen, rim.hint != NO_HINT
        circle.oval = rim.oval if abs(rim.oval) >= least_ovality * rim.radius else 0j


@inline
def rescale(rim: Record, old_level: int, new_level: int) -> None:
    """Express a rim's lengths in the pixels of another level."""
    factor = (1 << old_level) / (1 << new_level)
    rim.centre = place_at_level(place_in_image(rim.centre, old_level), new_level)
    rim.radius *= factor
    rim.oval *= factor
    rim.expected_radius *= factor
    rim.correction *= factor
    rim.radius_sigma *= factor
    rim.wall *= factor
    rim.blur *= factor
    rim.scatter *= factor


@inline
def rim_width(rim: Record) -> float:
    """Edges within this distance of a stored rim belong to it."""
    return max(1.5 * (1 << rim.level), 1.5 * rim.blur) + abs(rim.correction)
