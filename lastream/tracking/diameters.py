"""A part's diameters, from the rims that its last views showed."""

from collections.abc import Collection
from statistics import median
from typing import NamedTuple

import numpy as np

from lastream.detection.detections import OUTLINE_SCORE, RIMS_KEPT, Detection
from lastream.tracking.track import RIM_SHARE, SIZE_TOLERANCE

BORE_SHARE = 0.3  # of the views; stricter than RIM_SHARE, as markings on a solid face come and go
SCORE_SHARE = 0.85  # of a rim's best score; views below it are partly hidden
VIEWS_KEPT = 32
FEW_VIEWS = 8

WHOLE, CUT = 0, 1
VIEWS_SHAPE = (2, VIEWS_KEPT, RIMS_KEPT, 2)  # of a track: a ring of WHOLE views and one of CUT views, of Rims
Rims = tuple[tuple[float, float], ...]  # the radius and score of each rim in one view


class Diameters(NamedTuple):
    outer_px: float
    inner_px: float | None
    views: int  # that gave the outer one


class _RimSample(NamedTuple):
    radius: float
    score: float


def read_rims(detection: Detection) -> Rims:
    if detection.outline is not None:
        return ((detection.radius, OUTLINE_SCORE),)
    return tuple([(rim.radius, rim.score) for rim in detection.rims]) or ((detection.radius, 1.0),)


def combine(views: Collection[Rims]) -> Diameters:
    """The medians of the largest and the smallest rim that were seen often enough."""
    outlines = [view[0][0] for view in views if view[0][1] == OUTLINE_SCORE]
    if 2 * len(outlines) > len(views):
        return Diameters(2 * median(outlines), None, len(outlines))
    views = [view for view in views if view[0][1] != OUTLINE_SCORE]
    rims = _split_into_rims(sorted(_RimSample(*rim) for view in views for rim in view))
    enough = min(RIM_SHARE * len(views), max(map(len, rims)))
    *smaller, outer = (rim for rim in rims if len(rim) >= enough)
    bore = next((rim for rim in smaller if len(rim) >= BORE_SHARE * len(views)), None)
    outer_radii = _well_seen(outer)
    return Diameters(2 * median(outer_radii), 2 * median(_well_seen(bore)) if bore else None, len(outer_radii))


def _split_into_rims(readings: list[_RimSample]) -> list[list[_RimSample]]:
    """A gap in the sorted radii divides two rims."""
    rims = [[readings[0]]]
    for reading in readings[1:]:
        if reading.radius - rims[-1][-1].radius > 0.75 + 0.015 * reading.radius:
            rims.append([])
        rims[-1].append(reading)
    return rims


def _well_seen(rim: list[_RimSample]) -> list[float]:
    least = SCORE_SHARE * max(reading.score for reading in rim)
    return [reading.radius for reading in rim if reading.score >= least]


def diameters(views: np.ndarray, whole_count: int, cut_count: int) -> Diameters:
    """From one track's views. A part that was never whole is measured from its cut views."""
    whole = _as_rims(views[WHOLE, :whole_count])
    if len(whole) >= FEW_VIEWS:
        return combine(whole)
    pooled = combine(whole + _as_rims(views[CUT, :cut_count]))
    measured = combine(whole) if whole else pooled
    # The few views that passed for whole may have been of the bore alone.
    return pooled if pooled.outer_px > (1 + SIZE_TOLERANCE) * measured.outer_px else measured


def _as_rims(views: np.ndarray) -> list[Rims]:
    return [tuple([(radius, score) for radius, score in view if radius]) for view in views.tolist()]
