"""Changes the tracks' states at the end of a frame: confirms those that are parts, and ends those that have gone."""

import numpy as np

from lastream.detection.detections import lies_within
from lastream.detection.ellipse import length
from lastream.kernels.jit import Record, inline, step
from lastream.tracking.field import SCATTER, add_to_heading, flow_at
from lastream.tracking.likelihood import LOG_MISS
from lastream.tracking.track import (
    CONFIRMED,
    LOST,
    NONE,
    RIDING,
    SIZE_TOLERANCE,
    TENTATIVE,
    UNUSED,
    border_distance,
    is_follower,
    is_in_view,
    is_same_size,
    slack_px,
)

# A track's log odds begin at 0. These confirm it and end it, as in a sequential probability ratio test (Wald, 1945).
# They were set on the simulator's belts with specks.
LOG_ODDS_TO_CONFIRM = 12.5
LOG_ODDS_TO_END = -4.0
MAX_LOG_ODDS = 20.5  # from which a part outlasts 20 misses

MIN_HITS = 3  # to confirm a track, unless the belt is too fast for so many
MIN_FAINT_TRAVEL = 0.08  # of the view's diagonal, to confirm a faint object
GLIMPSE_MEMORY_FRAMES = 2000  # the time constant with which the glimpse score fades


@step
def change_states(scene: Record, tracks: np.ndarray, detections: np.ndarray) -> int:
    """Confirm and end tracks. Returns the number of confirmed ones that were seen in this frame and have no part_id."""
    for row in range(scene.used_rows):
        if tracks[row].state == TENTATIVE and not is_follower(scene):
            _update_container(scene, tracks, row)
    newcomers = 0
    for row in range(scene.used_rows):
        track = tracks[row]
        if track.state < TENTATIVE:
            continue
        if track.misses:
            _end_if_gone(scene, tracks, row)
        else:
            _confirm_if_convincing(scene, track, detections)
            newcomers += track.state == CONFIRMED and track.part_id == 0
    while scene.used_rows and tracks[scene.used_rows - 1].state == UNUSED:
        scene.used_rows -= 1
    scene.glimpse_score *= 1 - 1 / GLIMPSE_MEMORY_FRAMES
    return newcomers


@step
def _update_container(scene: Record, tracks: np.ndarray, row: int) -> None:
    """Find the part on which a tentative track is a marking, such as a bolt hole or a stamp.

    A marking keeps its distance from the part's centre. A circle that does not is a part, in a round window or a dish.
    """
    marking = tracks[row]
    found = _find_container(scene, tracks, marking) if marking.container_distance >= 0 else NONE
    if found != NONE:
        container = tracks[found]
        distance = length(container.centre - marking.centre)
        # Perspective shifts a raised marking as it travels.
        tolerance = marking.radius + slack_px(marking.radius) + SCATTER * marking.travelled_px
        has_moved = abs(distance - marking.container_distance) > tolerance
        are_both_seen = marking.misses == 0 and container.misses == 0
        if found != marking.container:
            marking.container_distance = distance
        elif has_moved and are_both_seen and container.radius > 2 * marking.radius:
            marking.container_distance = -1.0
            found = NONE
    marking.container = found


@inline
def _find_container(scene: Record, tracks: np.ndarray, marking: Record) -> int:
    """The row of the largest track that the marking lies within, or NONE. One with a part_id goes before any other."""
    best = NONE
    best_rank = 0.0
    for row in range(scene.used_rows):
        other = tracks[row]
        if other.state >= TENTATIVE and abs(other.centre.real - marking.centre.real) <= 2 * other.radius:
            can_contain = other.part_id > 0 or (other.misses == 0 and other.radius > marking.radius)
            if marking.boxed:
                # A boxed object is a part, not a marking. Only an unseen track of its size, which may be its own
                # earlier one, holds it back.
                can_contain &= other.misses > 0 and is_same_size(marking.radius, other.radius)
            if can_contain and lies_within(length(other.centre - marking.centre), marking.radius, other.radius):
                rank = other.radius + scene.diagonal if other.part_id > 0 else other.radius
                if rank > best_rank:
                    best = row
                    best_rank = rank
    return best


@inline
def _confirm_if_convincing(scene: Record, track: Record, detections: np.ndarray) -> None:
    is_candidate = track.state == TENTATIVE and track.container == NONE and track.detection >= 0
    if is_candidate and _is_convincing(scene, track, detections[track.detection]):
        track.state = CONFIRMED
        if scene.heading == 0 and track.mode == RIDING and _is_last_sighting(scene, track):
            add_to_heading(scene, track.centre - track.origin)
        scene.glimpse_score = max(scene.glimpse_score - MIN_HITS, 0.0)


@inline
def _is_convincing(scene: Record, track: Record, detection: Record) -> bool:
    """Whether a track has the evidence to be confirmed. One that is faint, or was never whole, must also travel."""
    travelled_px = length(track.centre - track.origin)
    if detection.faint and travelled_px < MIN_FAINT_TRAVEL * scene.diagonal:
        return False
    if track.cut and track.whole_views == 0 and travelled_px < min(2 * track.radius, scene.diagonal / 4):
        return False
    if track.hits >= MIN_HITS:
        return track.log_odds >= LOG_ODDS_TO_CONFIRM
    has_half_the_odds = 2 * track.log_odds >= LOG_ODDS_TO_CONFIRM
    return track.mode == RIDING and has_half_the_odds and _is_too_fast_for_more_hits(scene, track)


@inline
def _is_last_sighting(scene: Record, track: Record) -> bool:
    """Whether the track moves by over its diameter in a frame, and the next frame will not show it whole."""
    is_fast = length(track.velocity) > 2 * track.radius
    return is_fast and not is_in_view(scene, track.centre + track.velocity, track.radius)


@inline
def _is_too_fast_for_more_hits(scene: Record, track: Record) -> bool:
    """Whether the belt is so fast that the track could be seen whole in no frames but those that showed it."""
    travel = scene.pace * flow_at(scene, track.seen_at) * (1 / max(scene.frame_gap, 1))
    has_stepped_twice = track.hits > 1 and length(scene.straight_travel) > 1.5 * length(travel)
    is_speed_known = scene.heading != 0 or has_stepped_twice
    if not is_speed_known or length(travel) < 2 * track.radius:
        return False
    was_in_view = is_in_view(scene, track.origin - travel, track.radius)
    will_be_in_view = is_in_view(scene, track.seen_at + travel, track.radius)
    return not (was_in_view or will_be_in_view)


@step
def _end_if_gone(scene: Record, tracks: np.ndarray, row: int) -> None:
    """End a track that has left the view or been missed too often. That of a part is kept as LOST."""
    track = tracks[row]
    has_left = border_distance(scene, track.centre) < -track.radius
    is_hidden_too_long = track.hidden_frames * LOG_MISS < LOG_ODDS_TO_END - MAX_LOG_ODDS
    has_ended = has_left or is_hidden_too_long
    if not has_ended and track.log_odds < LOG_ODDS_TO_END:
        # A part whose rim the border cuts lives on while its markings show, or they would become parts.
        has_ended = not (track.part_id and _has_markings(scene, tracks, row))
    if not has_ended:
        return
    if track.state != CONFIRMED:
        count_glimpse(scene, track)
    elif has_left and track.mode == RIDING:
        scene.parts_carried_out += 1
    track.state = LOST if track.part_id else UNUSED


@inline
def _has_markings(scene: Record, tracks: np.ndarray, row: int) -> bool:
    for other in tracks[: scene.used_rows]:  # noqa: SIM110 - Numba compiles no generators
        if other.state == TENTATIVE and other.container == row:
            return True
    return False


@step
def count_glimpse(scene: Record, track: Record) -> None:
    """Count a tentative track that came to nothing, if it was a clear and whole circle.

    Specks differ in size. Circles of one size that keep coming and going are parts that could not be followed.
    """
    if track.whole_views == 0 or not track.has_clear_outline or track.container != NONE:
        return
    if abs(track.radius - scene.glimpse_radius) > SIZE_TOLERANCE * track.radius:
        scene.glimpse_score *= 0.5
    scene.glimpses += 1
    scene.glimpse_radius = track.radius
    scene.glimpse_score += 1 + 2 * MIN_HITS if _is_too_fast_for_more_hits(scene, track) else 1
