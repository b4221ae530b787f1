"""The record of one measured rim inside the kernels, and its conversion to a `Circle`."""

from operator import attrgetter

import numpy as np

from lastream.detection.ellipse import ELLIPSE_FIELDS, ovality, place_at_level, place_in_image
from lastream.kernels.jit import Record, inline, kernel
from lastream.values.geometry import SECTORS, Circle

LEAST_RADIUS = 3  # the smallest radius that can be searched for, in pixels
CIRCLE_OVALITY = 0.135  # a rim up to this ovality is a circle; its short axis is then 0.76 of the long one
WHOLE_COVERAGE = 0.95  # a rim with this coverage counts as whole
CLEAN_SHARE = 0.8  # a clean rim has edges along this share of its outline that is in view
NO_HINT = -1  # in place of a hint's index
_ANGLES = 2 * np.pi * (np.arange(SECTORS) + 0.5) / SECTORS
# Rounded from float64: NumPy's float32 sine differs between processors, and so would the kernels' cache keys.
SECTOR_COS, SECTOR_SIN = np.cos(_ANGLES).astype(np.float32), np.sin(_ANGLES).astype(np.float32)


def _reals(*names: str) -> list[tuple[str, type]]:
    return [(name, np.float64) for name in names]


# Lengths are in full-resolution pixels once a rim is stored, and in those of its level while it is measured.
RIM = np.dtype(
    [
        *ELLIPSE_FIELDS,
        ("level", np.int64),  # of the pyramid, at which it was measured
        ("rays", np.int64),  # the number of rays that it was measured on
        ("origin", np.complex128),  # its centre when those were cast
        # The prior of its fit.
        ("expected_oval", np.complex128),  # as a share of the radius
        *_reals("expected_radius"),
        *_reals("radius_prior_sigma", "oval_prior_sigma"),  # standard deviations, as shares of the radius
        # Its edges.
        ("polarity", np.float64, 3),  # the mean outward slope in each plane
        *_reals("strength"),  # the mean slope at its edges
        *_reals("contrast"),  # that strength over the image's noise
        *_reals("scatter"),  # standard deviation of the edge points about the outline
        *_reals("radius_sigma"),  # standard uncertainty of the radius
        *_reals("blur"),  # standard deviation of the edge's spread
        *_reals("correction"),  # added to the radius of the edge: for blur, and to reach the middle of a stroke
        *_reals("wall"),  # signed distance to the other side of a thin wall, or 0
        # The features from which evidence.py weighs it.
        ("seen", np.uint64),  # a bit for each sector that has an edge, as in Circle.seen
        ("in_image", np.uint64),  # a bit for each sector that lies in the image
        *_reals("coverage"),  # the share of the whole rim that has an edge
        *_reals("visible"),  # the share of the whole rim that lies in the image
        *_reals("lean"),  # root mean square tangent of the edges' angle to the outline
        *_reals("off_outline"),  # share of the rim where a similar edge runs beside the outline instead of on it
        *_reals("prominence"),  # the slope on the outline over the slope 3 to 4 px from it
        *_reals("steadiness"),  # from -1 to 1: how consistently it has one polarity, faint stretches included
        *_reals("lobes"),  # amplitude of the strongest wave in its outline, as a share of a sharp polygon's
        *_reals("likeness"),  # mean log odds that its face has the part's tones
        *_reals("outside_likeness"),  # the same for its surroundings
        *_reals("misfit"),  # how far its size and shape are from the part's, in squared sigmas
        *_reals("unlike_part_penalty"),  # log odds against an incomplete rim that is not the learned part
        *_reals("credit"),  # 1 if it was there in an earlier frame, and otherwise 0
        *_reals("evidence"),  # log odds that it is real
        *_reals("plain_evidence"),  # the same without the part model
        ("by_model", np.bool_),  # it has the size and shape of the learned part
        ("is_kept", np.bool_),  # it is among the frame's results so far
        # Its history.
        ("hint", np.int64),  # index of the hint that it came from, or NO_HINT
        ("age", np.int64),  # frames for which it has been found again as a hint
        ("frame", np.int64),  # the frame in which it was measured, as `Attention.frame` counts them
        ("key", np.int64),  # the key of its track if it is the outer rim of a confirmed part, and otherwise 0
        *_reals("travelled_px"),  # how far that track has moved
        ("found_at", np.complex128),  # where it was first found, at full resolution
        ("found_level", np.int64),  # the level whose scan found it, or NO_LEVEL if no scan is to be rewarded
    ],
    align=True,
)
# The fields of a `Circle`, for kernels to fill.
CIRCLE = np.dtype(list(zip(Circle._fields, ["f8"] * 5 + ["u8", "?", "c16"], strict=True)), align=True)


@kernel
def drop_ovals(rims: np.ndarray) -> int:
    """Move the rims that are circles to the front, in their order. Returns their number."""
    count = 0
    for i in range(rims.size):
        if ovality(rims[i]) <= CIRCLE_OVALITY:
            rims[count] = rims[i]
            count += 1
    return count


def without_windows(rims: np.ndarray, view_px: int) -> np.ndarray:
    """Drop each rim that is wider than the view and has a whole rim inside it.

    Such a rim is a lamp or a window, and does not belong to the part inside. `view_px` is the view's shorter side.
    """
    radii = rims["radius"]
    if 2 * max(radii.tolist(), default=0) <= view_px:  # on a few rims, Python's max is quicker than NumPy's
        return rims
    whole = rims.compress(rims["coverage"] >= WHOLE_COVERAGE)
    distances = np.abs(rims["centre"][:, None] - whole["centre"])
    holds_whole = (distances + whole["radius"] < 0.9 * radii[:, None]).any(axis=1)
    fits_view = 2 * (radii - np.abs(rims["oval"])) <= view_px
    return rims.compress(~holds_whole | fits_view)


def as_circles(rims: np.ndarray) -> list[Circle]:
    """The rims that are circles, with their mean radius, best score first."""
    rims = rims.copy()
    rims = rims[: drop_ovals(rims)]
    rows = np.empty(rims.size, CIRCLE)
    fill_circles(rims, rows, np.inf)
    return sorted(map(Circle._make, rows.tolist()), key=attrgetter("score"), reverse=True)


@kernel
def fill_circles(rims: np.ndarray, circles: np.ndarray, least_ovality: float) -> None:
    """Fill an array of CIRCLE from the rims. A rim with less than `least_ovality` gets an `oval` of 0."""
    for i in range(circles.size):
        rim = rims[i]
        circle = circles[i]
        circle.x = rim.centre.real
        circle.y = rim.centre.imag
        circle.radius = rim.radius + rim.correction
        circle.score = min(rim.coverage, 1.0)
        circle.radius_sigma = rim.radius_sigma
        circle.seen = rim.seen
        circle.warm = rim.hint != NO_HINT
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
    """The distance from a stored rim's outline within which edges belong to it."""
    return max(1.5 * (1 << rim.level), 1.5 * rim.blur) + abs(rim.correction)
