"""A part's diameters, from the rims that its last views showed."""

from itertools import pairwise
from operator import itemgetter
from statistics import median
from typing import NamedTuple

import numpy as np

from lastream.detection.detections import OUTLINE_SCORE, RIMS_KEPT
from lastream.tracking.track import SIZE_TOLERANCE

RIM_SHARE = 0.15  # of the views; a larger circle that is seen less often is not the part's rim
BORE_SHARE = 0.3  # of the views; stricter than RIM_SHARE, as markings on a solid face come and go
SCORE_SHARE = 0.85  # of a rim's best score; views below it are partly hidden
VIEWS_KEPT = 32
FEW_VIEWS = 8

WHOLE, CUT = 0, 1
# What a track's record is made from.
VIEWS = np.dtype(
    [
        ("rims", np.float32, (2, VIEWS_KEPT, RIMS_KEPT, 2)),  # a ring of WHOLE views and one of CUT: radius and score
        ("counts", np.int64, 2),  # of the views that have been put into each ring
        ("place", np.complex128),  # of the last view, in its own frame
        ("time_s", np.float64),
    ],
    align=True,
)
_Readings = list[tuple[float, float]]


class Diameters(NamedTuple):
    outer_px: float
    inner_px: float | None
    views: int  # that gave the outer one


def view_of(row: np.void) -> np.ndarray:
    """From a row of DETECTION, as the only view."""
    return np.stack([row["rim_radii"], row["rim_scores"]], axis=-1)[None]


def combine(views: np.ndarray) -> Diameters:
    """The medians of the largest and the smallest rim that were seen often enough."""
    radii, scores = views.reshape(-1, 2).T.tolist()
    outlines = [radius for radius, score in zip(radii, scores, strict=True) if score == OUTLINE_SCORE]
    if 2 * len(outlines) > len(views):
        return Diameters(2 * median(outlines), None, len(outlines))
    count = len(views) - len(outlines)
    rims = _split_into_rims(sorted(pair for pair in zip(radii, scores, strict=True) if pair[0] and pair[1] >= 0))
    enough = min(RIM_SHARE * count, max(map(len, rims)))
    *smaller, outer = (rim for rim in rims if len(rim) >= enough)
    bore = next((rim for rim in smaller if len(rim) >= BORE_SHARE * count), None)
    outer_radii = _well_seen(outer)
    return Diameters(2 * median(outer_radii), 2 * median(_well_seen(bore)) if bore else None, len(outer_radii))


def _split_into_rims(readings: _Readings) -> list[_Readings]:
    """A gap in the sorted radii divides two rims."""
    starts = [n for n, ((a, _), (b, _)) in enumerate(pairwise(readings), 1) if b - a > 0.75 + 0.015 * b]
    return [readings[start:end] for start, end in pairwise([0, *starts, len(readings)])]


def _well_seen(rim: _Readings) -> list[float]:
    least = SCORE_SHARE * max(map(itemgetter(1), rim))
    return [radius for radius, score in rim if score >= least]


def diameters(views: np.void) -> Diameters:
    """From one track's VIEWS. A part that was never whole is measured from its cut views."""
    whole, cut = (views["rims"][kind, : views["counts"][kind]] for kind in (WHOLE, CUT))
    if len(whole) >= FEW_VIEWS:
        return combine(whole)
    pooled = combine(np.concatenate([whole, cut]))
    measured = combine(whole) if len(whole) else pooled
    # The few views that passed for whole may have been of the bore alone.
    return pooled if pooled.outer_px > (1 + SIZE_TOLERANCE) * measured.outer_px else measured
