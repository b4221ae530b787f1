"""Decides when each part's record is due, and whether it crossed the counting line."""

import numpy as np

from lastream.detection.detections import RIMS_KEPT
from lastream.detection.ellipse import length
from lastream.kernels.jit import Record, inline, kernel, step
from lastream.tracking.diameters import CUT, VIEWS_KEPT, WHOLE
from lastream.tracking.track import (
    CONFIRMED,
    GIVEN_UP,
    LOST,
    STANDING,
    TENTATIVE,
    UNUSED,
    across,
    along,
    depth,
    describe,
    holds,
    is_machinery,
)

LEAST_TRAVEL_RADII = 0.5  # a part that only shakes on the line has not crossed it
LATE_FRAMES = 2  # a part may be in view for this long before it is first detected
MAX_HIDDEN_TO_CROSS = 15  # frames; a part that was hidden for longer and never seen again may have been taken off
WHOLE_VIEWS_WANTED = 3
SETTLING_RADII = 3.0  # of travel from the border, by which a rim shows round a bore that was seen first
RANGE_DIAGONALS = 3.0  # a part that the belt has carried farther from the view is forgotten
PATIENCE_FRAMES = 600  # for a part that vanished in view, before it is given up
NEVER = 1 << 62

COUNTING = np.dtype(
    [
        *((name, np.complex128) for name in ("point", "normal")),  # of the line; the normal is 0 while there is none
        ("moved_after", np.int64),  # the last frame before the camera first moved, or NEVER
    ],
    align=True,
)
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
    scenes: np.ndarray, tracks: np.ndarray, detections: np.ndarray, views: np.ndarray, places: np.ndarray
) -> int:
    """Add this frame's rims to `views`, and fill `places`, of PREDICTION, with the live tracks. Gives their number."""
    count = 0
    for i in range(scenes[0].rows):
        track = tracks[i]
        if track.state >= TENTATIVE:
            describe(scenes[0], track, i, places[count])
            count += 1
        if track.state >= TENTATIVE and track.detection >= 0:
            kind, slot = (WHOLE, track.whole_views - 1) if track.is_whole else (CUT, track.cut_views - 1)
            for k in range(RIMS_KEPT):
                views[i, kind, slot % VIEWS_KEPT, k, 0] = detections[track.detection].rim_radii[k]
                views[i, kind, slot % VIEWS_KEPT, k, 1] = detections[track.detection].rim_scores[k]
    return count


@kernel
def review(
    scenes: np.ndarray, tracks: np.ndarray, countings: np.ndarray, due: np.ndarray, shown: np.ndarray, is_last: bool
) -> tuple[int, int]:
    """Fill `due` with the rows whose records are due, and `shown` with the parts in view. Gives both numbers."""
    scene, counting, due_count, shown_count = scenes[0], countings[0], 0, 0
    for i in range(scene.rows):
        track, is_due = tracks[i], False
        if track.state == UNUSED or track.part_id == 0:
            continue
        is_far = -depth(scene, track.centre) > RANGE_DIAGONALS * scene.diagonal
        if track.state == CONFIRMED:
            is_due = not track.recorded and _is_seen_across(scene, counting, track)
        elif track.state == LOST:
            is_due = track.recorded or _has_crossed_unseen(scene, counting, track) or is_far or _is_over(scene, track)
            track.state = GIVEN_UP if is_due else LOST
        elif is_far or _has_turned(track):
            track.state = UNUSED
        if not _is_part(scene, counting, track):
            continue
        if (is_due or is_last) and not track.recorded and (track.is_round or track.mode != STANDING):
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
def _has_turned(track: Record) -> bool:
    """It vanished in plain view, and its place has since gone round a bend: a dial brings back the nest, refilled."""
    return track.hidden > MAX_HIDDEN_TO_CROSS and 2 * across(track.flow, track.seen_flow) > length(track.flow)


@inline
def _is_part(scene: Record, counting: Record, track: Record) -> bool:
    """Round objects that stand while another moves may be parts on a table, until a part has ridden out of the view."""
    if is_machinery(track) and (scene.rode_through or not track.is_round or track.born_frame > counting.moved_after):
        return False
    return not (track.shifted != 0 and track.mode == STANDING)  # a bump has taken it out of the view


@inline
def _is_seen_across(scene: Record, counting: Record, track: Record) -> bool:
    """Near the border it may first go on a little, to be measured whole."""
    if track.misses or track.detour != 0 or not _has_crossed(scene, counting, track, track.seen_at):
        return False
    if length(track.centre - track.origin) >= min(SETTLING_RADII * track.radius, 0.15 * scene.diagonal):
        return True
    return track.whole_views >= WHOLE_VIEWS_WANTED and holds(scene, track.origin, 2 * track.radius)


@inline
def _has_crossed_unseen(scene: Record, counting: Record, track: Record) -> bool:
    """It left the view beyond the line, which it passed in lost frames, briefly hidden or cut by the border."""
    has_left = depth(scene, track.centre) < 0 and track.hidden <= MAX_HIDDEN_TO_CROSS
    unseen = track.centre - track.seen_at  # a guess, which counts only if it goes on roughly as the part was seen to
    is_onward = across(unseen, track.seen_at - track.origin) <= 0.7 * length(unseen)
    return track.crossed or (has_left and is_onward and _has_crossed(scene, counting, track, track.centre))


@step
def _has_crossed(scene: Record, counting: Record, track: Record, place: complex) -> bool:
    if counting.normal == 0:
        return False
    if np.isnan(track.came_from.real):
        if length(track.seen_at - track.origin) < LEAST_TRAVEL_RADII * track.radius:
            return False
        track.came_from = _came_from(scene, track)
    began, is_now = (
        along(track.came_from - counting.point, counting.normal),
        along(place - counting.point, counting.normal),
    )
    track.crossed |= (began >= 0) != (is_now >= 0)
    return track.crossed


@inline
def _came_from(scene: Record, track: Record) -> complex:
    """A part may pass the line before it is first seen: in lost frames, missed, or while the border cuts it."""
    velocity = (track.seen_at - track.origin) * (1 / (track.seen_frame - track.born_frame))
    if track.born_gap == 0 or along(velocity, track.velocity) <= 0:
        return track.origin
    direction = velocity * (1 / length(velocity))
    before = track.origin - velocity * (track.born_gap + LATE_FRAMES)
    if not holds(scene, before, track.radius):
        return before - direction * (3 * track.radius)  # wholly outside; further back it would cross the line elsewhere
    return before


@inline
def _is_over(scene: Record, track: Record) -> bool:
    """Whether a lost part can no longer be expected to cross the line."""
    if scene.heading != 0 and depth(scene, track.centre) < 0:
        # One that backed out is waited for. Its own way in counts too, as a young heading may yet turn.
        offset, way_in = track.centre - scene.middle, track.origin - track.came_from
        return along(offset, scene.heading) > 0 and not along(offset, way_in) < 0
    return scene.frame - track.seen_frame > PATIENCE_FRAMES
