"""Decides when each part's record is due, and whether it crossed the counting line."""

import numpy as np

from lastream.detection.detections import RIMS_KEPT
from lastream.detection.ellipse import length
from lastream.kernels.jit import Record, inline, kernel, step
from lastream.tracking.diameters import CUT, VIEWS_KEPT, WHOLE
from lastream.tracking.field import flow_at
from lastream.tracking.track import (
    CONFIRMED,
    GIVEN_UP,
    LOST,
    TENTATIVE,
    UNUSED,
    across,
    along,
    depth,
    describe,
    holds,
    is_outrun,
    is_whole,
)
from lastream.values.geometry import Line

LEAST_TRAVEL_RADII = 0.5  # a part that only shakes on the line has not crossed it
LATE_FRAMES = 2  # a part may be in view for this long before it is first detected
MAX_HIDDEN_TO_CROSS = 15  # frames; a part that was hidden for longer and never seen again may have been taken off
WHOLE_VIEWS_WANTED = 3
SETTLING_RADII = 3.0  # of travel from the border, by which a rim shows round a bore that was seen first
SETTLING_SHARE = 0.15  # of the view's diagonal: travel that is enough in any case
RANGE_DIAGONALS = 3.0  # a part that the belt has carried farther from the view is forgotten
PATIENCE_FRAMES = 600  # for a part that vanished in view, before it is given up

SHOWN = np.dtype(
    [
        *((name, np.int64) for name in ("part_id", "row", "detection")),
        *((name, np.float64) for name in ("x", "y", "radius")),
        ("counted", np.bool_),
    ],
    align=True,
)


@kernel
def keep_views(
    scenes: np.ndarray, tracks: np.ndarray, detections: np.ndarray, views: np.ndarray, places: np.ndarray, time_s: float
) -> int:
    """Add this frame's rims to `views`, and fill `places`, of PREDICTION, with the live tracks. Gives their number."""
    scene, count = scenes[0], 0
    for row in range(scene.rows):
        track = tracks[row]
        if track.state >= TENTATIVE:
            describe(scene, track, row, places[count])
            count += 1
            if track.detection >= 0:
                _keep_view(scene, track, detections[track.detection], views[row])
                views[row].time_s = time_s
    return count


@inline
def _keep_view(scene: Record, track: Record, detection: Record, views: Record) -> None:
    kind = WHOLE if is_whole(scene, track, detection) else CUT
    views.counts[WHOLE] = track.whole_views  # which begins again with the track
    views.counts[CUT] = min(views.counts[CUT], track.hits - 1) + (kind == CUT)
    views.place = detection.centre
    slot = (views.counts[kind] - 1) % VIEWS_KEPT
    for k in range(RIMS_KEPT):
        views.rims[kind, slot, k, 0] = detection.rim_radii[k]
        views.rims[kind, slot, k, 1] = detection.rim_scores[k]


@kernel
def review(
    scenes: np.ndarray, tracks: np.ndarray, line: Line, due: np.ndarray, shown: np.ndarray, is_last: bool
) -> tuple[int, int]:
    """Fill `due` with the rows whose records are due, and `shown` with the parts in view. Gives both numbers.

    The line's normal is 0 while there is none.
    """
    scene, due_count, shown_count = scenes[0], 0, 0
    for i in range(scene.rows):
        track, is_due = tracks[i], False
        if track.state == UNUSED or track.part_id == 0:
            continue
        is_far = -depth(scene, track.centre) > RANGE_DIAGONALS * scene.diagonal
        if track.state == CONFIRMED:
            is_due = not track.recorded and _is_seen_across(scene, line, track)
        elif track.state == LOST:
            is_due = track.recorded or _has_crossed_unseen(scene, line, track) or is_far or _is_over(scene, track)
            track.state = GIVEN_UP if is_due else LOST
        elif is_far or _has_turned(scene, track):
            track.state = UNUSED
        if not _is_part(scene, track):
            continue
        if (is_due or is_last) and not track.recorded and (scene.base == 0 or _has_ridden(scene, track)):
            track.recorded, track.in_doubt = True, track.in_doubt or scene.ambiguous
            due[due_count] = i
            due_count += 1
        if track.state == CONFIRMED and track.misses <= track.hits * (depth(scene, track.centre) >= 0):
            part, place = shown[shown_count], track.seen_at if track.misses == 0 else track.centre
            part.part_id, part.row, part.detection = track.part_id, i, track.detection
            part.x, part.y, part.radius = place.real, place.imag, track.radius + length(track.oval)
            part.counted = track.crossed and track.recorded
            shown_count += 1
    return due_count, shown_count


@inline
def _has_turned(scene: Record, track: Record) -> bool:
    """It vanished in plain view, and its place has since gone round a bend: a dial brings back the nest, refilled."""
    if track.hidden <= MAX_HIDDEN_TO_CROSS:
        return False
    return 2 * across(track.flow, flow_at(scene, track.seen_at)) > length(track.flow)


@inline
def _is_part(scene: Record, track: Record) -> bool:
    """What stays about its place while the belt goes past is machinery, even if its outline wanders.

    Round objects that do so may be parts on a table, until a part has ridden out of the view.
    """
    stays = is_outrun(track) and track.travelled_px < min(track.radius, length(track.outrun) / 2)
    return not (stays and (scene.rode_through > 0 or scene.base > 0))


@inline
def _has_ridden(scene: Record, track: Record) -> bool:
    """An object that is not round is known by riding as one rigid thing. Glints and moving machinery do not."""
    ridden = length(track.steady)
    return ridden >= SETTLING_SHARE * scene.diagonal and length(track.outrun) < ridden / 2


@inline
def _is_seen_across(scene: Record, line: Line, track: Record) -> bool:
    """Near the border it may first go on a little, to be measured whole."""
    if track.misses or not _has_crossed(scene, line, track, track.seen_at):
        return False
    if length(track.centre - track.origin) >= min(SETTLING_RADII * track.radius, SETTLING_SHARE * scene.diagonal):
        return True
    return track.whole_views >= WHOLE_VIEWS_WANTED and holds(scene, track.origin, 2 * track.radius)


@inline
def _has_crossed_unseen(scene: Record, line: Line, track: Record) -> bool:
    """It left the view beyond the line, which it passed in lost frames, briefly hidden or cut by the border."""
    has_left = depth(scene, track.centre) < 0 and track.hidden <= MAX_HIDDEN_TO_CROSS
    unseen = track.centre - track.seen_at  # a guess, which counts only if it goes on roughly as the part was seen to
    is_onward = across(unseen, track.seen_at - track.origin) <= 0.7 * length(unseen)
    is_proven = scene.heading != 0  # confirmed parts have shown the motion
    return track.crossed or (has_left and is_onward and is_proven and _has_crossed(scene, line, track, track.centre))


@step
def _has_crossed(scene: Record, line: Line, track: Record, place: complex) -> bool:
    if line.normal == 0:
        return False
    if np.isnan(track.came_from.real):
        if length(track.seen_at - track.origin) < LEAST_TRAVEL_RADII * track.radius:
            return False
        track.came_from = _came_from(scene, track)
    began, is_now = (
        along(track.came_from - line.point, line.normal),
        along(place - line.point, line.normal),
    )
    track.crossed |= (began >= 0) != (is_now >= 0)
    return track.crossed


@inline
def _came_from(scene: Record, track: Record) -> complex:
    """A part may pass the line before it is first seen: in lost frames, missed, or while the border cuts it."""
    velocity = (track.seen_at - track.origin) * (1 / (track.seen_frame - track.born_frame))
    is_against_belt = scene.firm and along(velocity, scene.pace * track.flow) < 0  # as when a poor fit jumps
    if track.born_gap == 0 or along(velocity, track.velocity) <= 0 or is_against_belt:
        return track.origin
    direction = velocity * (1 / length(velocity))
    before = track.origin - velocity * (track.born_gap + LATE_FRAMES)
    outside = before - direction * (3 * track.radius)  # further back it would cross the line elsewhere
    runs_along_border = depth(scene, outside) > depth(scene, before) - track.radius
    return before if holds(scene, before, track.radius) or runs_along_border else outside


@inline
def _is_over(scene: Record, track: Record) -> bool:
    """Whether a lost part can no longer be expected to cross the line."""
    if scene.heading != 0 and depth(scene, track.centre) < 0:
        # One that backed out is waited for. Its own way in counts too, as a young heading may yet turn.
        offset, way_in = track.centre - scene.middle, track.origin - track.came_from
        return along(offset, scene.heading) > 0 and not along(offset, way_in) < 0
    return scene.frame - track.seen_frame > PATIENCE_FRAMES
