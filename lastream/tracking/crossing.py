"""Decides when each part's record is due, and whether it crossed the counting line."""

import numpy as np

from lastream.detection.ellipse import length
from lastream.kernels.jit import Record, inline, kernel, step
from lastream.tracking.field import flow_at
from lastream.tracking.track import (
    CONFIRMED,
    GIVEN_UP,
    LOST,
    UNUSED,
    border_distance,
    dot,
    is_follower,
    is_in_view,
    is_left_behind,
    length_across,
)
from lastream.values.geometry import Line

MIN_TRAVEL_RADII = 0.5  # a part that only shakes on the line has not crossed it
LATE_FRAMES = 2  # a part may be in view for this long before it is first detected
MAX_HIDDEN_TO_CROSS = 15  # frames; a part that was hidden for longer and never seen again may have been taken off
WHOLE_VIEWS_WANTED = 3
SETTLING_RADII = 3.0  # a part's bore may be seen before its rim, which has come into view after this much travel
SETTLING_SHARE = 0.15  # of the view's diagonal: travel that is enough for a part of any size
FORGET_DIAGONALS = 3.0  # a part that the belt has carried farther than this from the view is forgotten
GIVE_UP_FRAMES = 600  # a part that vanished in view is waited for so long

VISIBLE_PART = np.dtype(
    [
        ("part_id", np.int64),
        ("row", np.int64),
        ("detection", np.int64),
        ("x", np.float64),
        ("y", np.float64),
        ("radius", np.float64),  # of a circle that covers it
        ("counted", np.bool_),
    ],
    align=True,
)


@kernel
def review_parts(
    scenes: np.ndarray, tracks: np.ndarray, line: Line, due_rows: np.ndarray, visible: np.ndarray, is_last: bool
) -> tuple[int, int]:
    """Fill `due_rows` with the tracks whose records are due, and `visible` with the parts in view. Returns both counts.

    The line's normal is 0 while there is no line. With `is_last`, every part that has no record yet is due one.
    """
    scene = scenes[0]
    due_count = visible_count = 0
    for row in range(scene.used_rows):
        track = tracks[row]
        if track.state == UNUSED or track.part_id == 0:
            continue
        is_due = _advance_part(scene, line, track) or is_last
        if _stays_in_place(scene, track):
            continue
        if is_due and not track.recorded and (not is_follower(scene) or _has_ridden_steadily(scene, track)):
            track.recorded = True
            track.in_doubt |= scene.speed_in_doubt
            due_rows[due_count] = row
            due_count += 1
        if track.state == CONFIRMED and _is_shown(scene, track):
            _fill_visible_part(track, row, visible[visible_count])
            visible_count += 1
    return due_count, visible_count


@inline
def _advance_part(scene: Record, line: Line, track: Record) -> bool:
    """Give up a LOST part, or forget one that was given up, if it is time. Returns whether to record the part now."""
    if track.state == CONFIRMED:
        return not track.recorded and _is_seen_past_line(scene, line, track)
    is_far_away = -border_distance(scene, track.centre) > FORGET_DIAGONALS * scene.diagonal
    if track.state == LOST:
        if track.recorded or _has_crossed_unseen(scene, line, track) or is_far_away or _will_not_cross(scene, track):
            track.state = GIVEN_UP
            return True
    elif is_far_away or _has_gone_round_bend(scene, track):
        track.state = UNUSED
    return False


@inline
def _is_shown(scene: Record, track: Record) -> bool:
    """Whether to list a part as in view. A hidden one is listed for as many frames as it was seen."""
    return track.misses == 0 or (track.misses <= track.hits and border_distance(scene, track.centre) >= 0)


@inline
def _fill_visible_part(track: Record, row: int, out: Record) -> None:
    place = track.seen_at if track.misses == 0 else track.centre
    out.part_id = track.part_id
    out.row = row
    out.detection = track.detection
    out.x, out.y = place.real, place.imag
    out.radius = track.radius + length(track.oval)
    out.counted = track.crossed and track.recorded


@inline
def _has_gone_round_bend(scene: Record, track: Record) -> bool:
    """Whether the part vanished in plain view, and its place has since gone round a bend.

    A dial brings that nest back with a new part in it, which must not be taken for this one.
    """
    if track.hidden_frames <= MAX_HIDDEN_TO_CROSS:
        return False
    return 2 * length_across(track.flow, flow_at(scene, track.seen_at)) > length(track.flow)


@inline
def _stays_in_place(scene: Record, track: Record) -> bool:
    """Whether the object stays about its place while the belt goes past. That is machinery, even if it wanders a bit.

    Round objects that do so may be parts on a table, so they count as parts until one has ridden out of the view.
    """
    stays = is_left_behind(track) and track.travelled_px < min(track.radius, length(track.lag) / 2)
    return stays and (scene.parts_carried_out > 0 or is_follower(scene))


@inline
def _has_ridden_steadily(scene: Record, track: Record) -> bool:
    """Whether an object has ridden the belt as one rigid thing, which glints and moving machinery do not."""
    ridden_px = length(track.steady_travel)
    return ridden_px >= SETTLING_SHARE * scene.diagonal and length(track.lag) < ridden_px / 2


@inline
def _is_seen_past_line(scene: Record, line: Line, track: Record) -> bool:
    """Whether this frame shows the part past the line, and it has been in view long enough to be measured whole."""
    if track.misses or not _update_crossed(scene, line, track, track.seen_at):
        return False
    if length(track.centre - track.origin) >= min(SETTLING_RADII * track.radius, SETTLING_SHARE * scene.diagonal):
        return True
    return track.whole_views >= WHOLE_VIEWS_WANTED and is_in_view(scene, track.origin, 2 * track.radius)


@inline
def _has_crossed_unseen(scene: Record, line: Line, track: Record) -> bool:
    """Whether a lost part left the view beyond the line. It may have passed it in lost frames, hidden or cut."""
    if track.crossed:
        return True
    has_left = border_distance(scene, track.centre) < 0 and track.hidden_frames <= MAX_HIDDEN_TO_CROSS
    # The unseen travel is a guess, which counts only if it goes on roughly as the part was seen to.
    unseen_travel = track.centre - track.seen_at
    is_in_line = length_across(unseen_travel, track.seen_at - track.origin) <= 0.7 * length(unseen_travel)
    is_motion_known = scene.heading != 0
    return has_left and is_in_line and is_motion_known and _update_crossed(scene, line, track, track.centre)


@step
def _update_crossed(scene: Record, line: Line, track: Record, place: complex) -> bool:
    """Set `track.crossed` if `place` is on the other side of the line than the part came from, and return it."""
    if line.normal == 0:
        return False
    if np.isnan(track.came_from.real):
        if length(track.seen_at - track.origin) < MIN_TRAVEL_RADII * track.radius:
            return False
        track.came_from = _estimate_came_from(scene, track)
    side_before = dot(track.came_from - line.point, line.normal) >= 0
    side_now = dot(place - line.point, line.normal) >= 0
    track.crossed |= side_before != side_now
    return track.crossed


@inline
def _estimate_came_from(scene: Record, track: Record) -> complex:
    """A place upstream of the track's origin.

    A part may pass the line before it is first seen: in lost frames, missed, or while the border cuts it.
    """
    velocity = (track.seen_at - track.origin) * (1 / (track.seen_frame - track.born_frame))
    is_against_belt = scene.belt_is_running and dot(velocity, scene.pace * track.flow) < 0  # as when a poor fit jumps
    if track.born_gap == 0 or dot(velocity, track.velocity) <= 0 or is_against_belt:
        return track.origin
    direction = velocity * (1 / length(velocity))
    before = track.origin - velocity * (track.born_gap + LATE_FRAMES)
    outside = before - direction * (3 * track.radius)  # from further back it would cross the line elsewhere
    runs_along_border = border_distance(scene, outside) > border_distance(scene, before) - track.radius
    return before if is_in_view(scene, before, track.radius) or runs_along_border else outside


@inline
def _will_not_cross(scene: Record, track: Record) -> bool:
    """Whether a lost part can no longer be expected to cross the line."""
    if scene.heading != 0 and border_distance(scene, track.centre) < 0:
        # A part that backed out upstream is waited for. Its own way in counts too, as an early heading may yet turn.
        offset = track.centre - scene.middle
        is_downstream = dot(offset, scene.heading) > 0
        left_where_it_entered = dot(offset, track.origin - track.came_from) < 0
        return is_downstream and not left_where_it_entered
    return scene.frame - track.seen_frame > GIVE_UP_FRAMES
