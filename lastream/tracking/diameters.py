"""A part's diameters from many views, in some of which a rim is missing, false or badly measured."""

from collections.abc import Collection
from statistics import median
from typing import NamedTuple

from lastream.tracking.sightings import Sighting

RIM_SHARE = 0.15  # of the views; a larger circle that is seen less often is not the part's rim
BORE_SHARE = 0.3  # stricter, as markings on a solid face come and go
SCORE_SHARE = 0.85  # of a rim's best score; views below it are partly hidden
OUTLINE_SCORE = -1.0  # marks a view in which the thing was not round

# The radius and score of each rim in one view. Plain tuples, because the garbage collector soon stops visiting them:
# with named ones, its pauses grew tenfold at 1,000 parts in view.
Rims = tuple[tuple[float, float], ...]


class Diameters(NamedTuple):
    outer_px: float
    inner_px: float | None
    views: int  # that gave the outer one


class _Reading(NamedTuple):
    radius: float
    score: float


def read_rims(sighting: Sighting) -> Rims:
    if sighting.outline is not None:
        return ((sighting.radius, OUTLINE_SCORE),)
    return tuple([(rim.radius, rim.score) for rim in sighting.rims]) or ((sighting.radius, 1.0),)


def combine(views: Collection[Rims]) -> Diameters:
    """The medians of the largest and the smallest rim that were seen often enough."""
    outlines = [view[0][0] for view in views if view[0][1] == OUTLINE_SCORE]
    if 2 * len(outlines) > len(views):
        return Diameters(2 * median(outlines), None, len(outlines))
    views = [view for view in views if view[0][1] != OUTLINE_SCORE]
    rims = _split_into_rims(sorted(_Reading(*rim) for view in views for rim in view))
    enough = min(RIM_SHARE * len(views), max(map(len, rims)))
    *smaller, outer = (rim for rim in rims if len(rim) >= enough)
    bore = next((rim for rim in smaller if len(rim) >= BORE_SHARE * len(views)), None)
    outer_radii = _well_seen(outer)
    return Diameters(2 * median(outer_radii), 2 * median(_well_seen(bore)) if bore else None, len(outer_radii))


def _split_into_rims(readings: list[_Reading]) -> list[list[_Reading]]:
    """A gap in the sorted radii divides two rims."""
    rims = [[readings[0]]]
    for reading in readings[1:]:
        if reading.radius - rims[-1][-1].radius > 0.75 + 0.015 * reading.radius:
            rims.append([])
        rims[-1].append(reading)
    return rims


def _well_seen(rim: list[_Reading]) -> list[float]:
    least = SCORE_SHARE * max(reading.score for reading in rim)
    return [reading.radius for reading in rim if reading.score >= least]
