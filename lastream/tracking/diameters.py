"""Stores the rims that each track's last views showed, and works out a part's diameters from them."""

from itertools import pairwise
from operator import itemgetter
from statistics import median
from typing import NamedTuple

import numpy as np

from lastream.detection.detections import OUTLINE_SCORE, RIMS_KEPT
from lastream.kernels.jit import Record, inline, kernel
from lastream.tracking.track import SIZE_TOLERANCE, TENTATIVE, fill_prediction, is_whole

RIM_SHARE = 0.15  # of the views; a larger circle that is seen less often is not the part's rim
BORE_SHARE = 0.3  # of the views; stricter than RIM_SHARE, as markings on a solid face come and go
SCORE_SHARE = 0.85  # of a rim's best score; views below it are partly hidden
VIEWS_KEPT = 32  # of each kind
ENOUGH_WHOLE_VIEWS = 8  # with so many, the cut views are not looked at

WHOLE, CUT = 0, 1  # the kinds of view: of all the object, or of one that the border cuts
# What a track's record is made from.
VIEWS = np.dtype(
    [
        ("rims", np.float32, (2, VIEWS_KEPT, RIMS_KEPT, 2)),  # for each kind a ring buffer of the radii and scores
        ("counts", np.int64, 2),  # of the views that have been put into each buffer
        ("place", np.complex128),  # of the last view, in its own frame
        ("time_s", np.float64),  # of the last view
    ],
    align=True,
)
_Readings = list[tuple[float, float]]  # each a radius and its score


class Diameters(NamedTuple):
    outer_px: float
    inner_px: float | None
    views: int  # that gave the outer one


@kernel
def store_views(
    scenes: np.ndarray, tracks: np.ndarray, detections: np.ndarray, views: np.ndarray, places: np.ndarray, time_s: float
) -> int:
    """Add this frame's rims to `views`, and put each live track's PREDICTION into `places`. Returns their number."""
    scene = scenes[0]
    count = 0
    for row in range(scene.used_rows):
        track = tracks[row]
        if track.state >= TENTATIVE:
            fill_prediction(scene, track, row, places[count])
            count += 1
            if track.detection >= 0:
                _store_view(scene, track, detections[track.detection], views[row])
                views[row].time_s = time_s
    return count


@inline
def _store_view(scene: Record, track: Record, detection: Record, views: Record) -> None:
    kind = WHOLE if is_whole(scene, track, detection) else CUT
    # Both counts are tied to the track's, so they begin again when the track restarts or its row is used again.
    views.counts[WHOLE] = track.whole_views
    views.counts[CUT] = min(views.counts[CUT], track.hits - 1)
    if kind == CUT:
        views.counts[CUT] += 1
    views.place = detection.centre
    slot = (views.counts[kind] - 1) % VIEWS_KEPT
    for k in range(RIMS_KEPT):
        views.rims[kind, slot, k, 0] = detection.rim_radii[k]
        views.rims[kind, slot, k, 1] = detection.rim_scores[k]


def stored_views(views: np.void, kind: int) -> np.ndarray:
    """The views of one kind in a track's VIEWS, in the shape that `diameters_of_views` takes."""
    return views["rims"][kind, : views["counts"][kind]]


def diameters_of_track(views: np.void) -> Diameters:
    """The diameters from one track's VIEWS. A part that was never whole is measured from its cut views."""
    whole = stored_views(views, WHOLE)
    if len(whole) >= ENOUGH_WHOLE_VIEWS:
        return diameters_of_views(whole)
    from_all = diameters_of_views(np.concatenate([whole, stored_views(views, CUT)]))
    if not len(whole):
        return from_all
    from_whole = diameters_of_views(whole)
    # The few views that passed for whole may have been of the bore alone.
    return from_all if from_all.outer_px > (1 + SIZE_TOLERANCE) * from_whole.outer_px else from_whole


def diameters_of_views(views: np.ndarray) -> Diameters:
    """The median diameters of the largest and the smallest rim that were seen often enough.

    `views` has the shape (views, RIMS_KEPT, 2), and holds radii and scores. If most views are of an outline that is not
    round, the outer diameter is that of the circle round it.
    """
    radii, scores = views.reshape(-1, 2).T.tolist()
    readings = list(zip(radii, scores, strict=True))
    outline_radii = [radius for radius, score in readings if score == OUTLINE_SCORE]
    if 2 * len(outline_radii) > len(views):
        return Diameters(2 * median(outline_radii), None, len(outline_radii))
    round_views = len(views) - len(outline_radii)
    rims = _split_into_rims(sorted([(radius, score) for radius, score in readings if radius and score >= 0]))
    enough = min(RIM_SHARE * round_views, max(map(len, rims)))
    *smaller, outer = (rim for rim in rims if len(rim) >= enough)
    bore = next((rim for rim in smaller if len(rim) >= BORE_SHARE * round_views), None)
    outer_radii = _well_seen_radii(outer)
    inner_px = 2 * median(_well_seen_radii(bore)) if bore else None
    return Diameters(2 * median(outer_radii), inner_px, len(outer_radii))


def _split_into_rims(readings: _Readings) -> list[_Readings]:
    """Split readings, which are sorted by radius, wherever there is a gap between two radii."""
    starts = [
        index
        for index, ((smaller, _), (larger, _)) in enumerate(pairwise(readings), 1)
        if larger - smaller > 0.75 + 0.015 * larger
    ]
    return [readings[start:end] for start, end in pairwise([0, *starts, len(readings)])]


def _well_seen_radii(rim: _Readings) -> list[float]:
    least_score = SCORE_SHARE * max(map(itemgetter(1), rim))
    return [radius for radius, score in rim if score >= least_score]
