"""Carries each track through a frame: predicts it, corrects it by its detection, and changes its state."""

import numpy as np

from lastream.detection.detections import lies_within
from lastream.detection.ellipse import length
from lastream.kernels.jit import Record, inline, kernel, step
from lastream.tracking.assignment import free_variance, ridden_to, rolled_to
from lastream.tracking.field import SCATTER, add_to_heading, flow_at, follow_pace, loosen, observe
from lastream.tracking.motion import LONGEST_REPEAT, SAMPLE, is_repeating
from lastream.tracking.track import (
    CONFIRMED,
    FREE,
    LOST,
    NONE,
    RIDING,
    RIM_SHARE,
    SIZE_TOLERANCE,
    STANDING,
    TENTATIVE,
    UNUSED,
    across,
    along,
    depth,
    describe,
    holds,
    noise,
    slack_px,
    still_px,
)

CREDIT_TO_CONFIRM = 3.0  # a detection on course earns 1
MISS_COST = 0.3  # a tentative track ends when it has no credit left
MAX_MISSES = 20  # after these a part is lost
FAINT_TRAVEL = 0.08  # of the view's diagonal
SOUND_SCORE = 0.8  # a rim as whole as this is seldom a speck
SUSPICION_MEMORY = 2000  # frames


@kernel
def predict(
    scenes: np.ndarray, tracks: np.ndarray, out: np.ndarray, frame: int, gap: int, looks_repeated: bool
) -> tuple[int, int]:
    """Begin a frame: fill `out` with the live tracks, by row. Gives their number, and that of the rows used."""
    scene, count = scenes[0], 0
    scene.frame, scene.gap, scene.is_led = frame, gap, False
    time = 0 if looks_repeated and scene.repeats < LONGEST_REPEAT and gap == 1 and is_repeating(scene) else 1
    outside = flow_at(scene, scene.anchor)
    scene.belt_step = time * scene.pace * outside
    for i in range(scene.rows):
        track = tracks[i]
        if track.state == UNUSED:
            continue
        track.flow = flow_at(scene, track.centre) if depth(scene, track.centre) > -track.radius else outside
        if track.state >= TENTATIVE:
            row = out[count]
            describe(scene, track, i, row)
            if track.mode == FREE:
                row.centre += time * gap * track.velocity
            elif track.mode == RIDING or track.hits == 1:
                row.centre += time * scene.pace * track.flow
            count += 1
    return count, scene.rows


@step
def correct(
    scenes: np.ndarray,
    tracks: np.ndarray,
    detections: np.ndarray,
    notes: np.ndarray,
    reals: np.ndarray,
    fits: np.ndarray,
    time_s: float,
) -> int:
    """End a frame whose pairs are made. Gives the number of confirmed tracks that are no part yet."""
    scene, fit = scenes[0], fits[0]
    scene.time_s = time_s
    scene.belt_step = fit.pace * flow_at(scene, scene.anchor) + fit.shift
    time = _follow_belt(scene, fit)
    lessons, places, misfit = 0, 0j, 0.0
    for i in range(scene.rows):
        track = tracks[i]
        if track.state == UNUSED:
            continue
        if track.state < TENTATIVE or track.detection < 0:
            _carry(scene, track, fit)
            continue
        detection, start = detections[track.detection], track.centre
        is_fresh = track.misses == 0 and track.detour == 0 and track.is_witness and not (track.cut or detection.cut)
        if scene.steps and _see(scene, track, detection, fit) and is_fresh and lessons < SAMPLE:
            misfit += observe(scene, start, detection.centre, time, noise(track, detection), reals[1])
            lessons, places = lessons + 1, places + start
        _take_looks(scene, track, detection)
    if lessons:
        scene.anchor = places * (1 / lessons)
        # The more parts leave the field, the likelier it is to be wrong.
        loosen(scene, misfit / lessons * (lessons > 1))
    _begin_tracks(scene, tracks, detections, notes)
    return _change_states(scene, tracks)


@step
def _change_states(scene: Record, tracks: np.ndarray) -> int:
    newcomers = 0
    for i in range(scene.rows):
        if tracks[i].state == TENTATIVE:
            _find_host(scene, tracks, i)
    for i in range(scene.rows):
        if tracks[i].state >= TENTATIVE:
            _change_state(scene, tracks, i)
            newcomers += tracks[i].state == CONFIRMED and tracks[i].part_id == 0
    while scene.rows and tracks[scene.rows - 1].state == UNUSED:
        scene.rows -= 1
    scene.suspicion *= 1 - 1 / SUSPICION_MEMORY
    return newcomers


@inline
def _follow_belt(scene: Record, fit: Record) -> float:
    """Gives the time that this frame's steps took at full pace, or 0 if they say nothing of the field."""
    if scene.steps == 0:
        return 0.0
    if fit.fresh == 0:  # after a blind spell a step also mends the guesses made in it, so it is not a speed
        if scene.heading == 0 and fit.pairs == 0 and length(scene.run) < 1.5 * length(flow_at(scene, scene.anchor)):
            scene.pace *= 0.5  # a motion that has made only one step may have come from specks or jitter
        return scene.pace * scene.gap
    if fit.proven:
        add_to_heading(scene, fit.step)
    return follow_pace(scene, fit) * scene.gap


@inline
def _carry(scene: Record, track: Record, fit: Record) -> None:
    """For a track that this frame does not show."""
    if scene.steps == 0:
        return
    if track.detour != 0:
        track.centre, track.detour, track.mode = track.centre - track.detour, 0j, RIDING
    if track.mode == FREE and track.state >= TENTATIVE:
        track.centre = rolled_to(track, scene.steps)
        track.centre_variance, track.covariance, track.velocity_variance = free_variance(track, scene.steps)
        track.velocity *= 0.8  # an object that moves by itself soon turns or stops
    elif track.mode != STANDING or length(track.outrun) <= still_px(track.radius):
        travel = ridden_to(track, fit) - track.centre
        track.centre += travel
        track.centre_variance += (2 * SCATTER * length(travel)) ** 2 * (1 + 2 * track.misses)  # its errors add up
    track.guessed += scene.steps * (fit.pairs == 0)
    track.unseen += scene.steps
    if track.state >= TENTATIVE:
        track.misses += 1
        track.hidden += holds(scene, track.centre, track.radius)
        track.credit = max(track.credit - MISS_COST, 0.0)


@step
def _see(scene: Record, track: Record, detection: Record, fit: Record) -> bool:
    """The Kalman filter's correction, under the way of moving that fits. Says whether it moved and was on course."""
    found, steps, sigma = detection.centre, scene.steps, noise(track, detection)
    has_jumped = length(found - track.origin) > still_px(track.radius) + 2 * sigma
    if track.excuses > 0:  # a bump also turns the picture a little
        track.origin = track.centre = track.seen_at = found
    track.excuses = -1 if track.excuses > 0 and has_jumped else 0
    ridden, rolled = ridden_to(track, fit), rolled_to(track, steps)
    if length(found - ridden + track.detour) < length(found - ridden):
        ridden -= track.detour
    off_belt, off_own = length(found - ridden), length(found - rolled)
    travel, elapsed = found - track.seen_at, track.unseen + steps
    tolerance = slack_px(track.radius) + 2 * sigma + SCATTER * length(travel)
    # A motion that was found from this pair alone is no evidence for it, unless it only changed the pace.
    own = elapsed * track.velocity
    is_onward = across(travel, own) <= tolerance and 1 / 3 < along(travel, own) / along(own, own) < 3
    is_own_fit = fit.pairs == 1 and track.is_witness and not is_onward
    is_on_course = off_own <= tolerance + SCATTER * length(travel) or (off_belt <= tolerance and not is_own_fit)
    was_riding, measured = track.mode == RIDING, 2 * detection.sigma**2 + 1e-6
    if track.mode == STANDING and length(found - track.origin) <= still_px(track.radius) + 2 * sigma:
        is_on_course = True
        if fit.pairs:
            track.outrun += fit.step * (1 / max(length(fit.step) / (still_px(track.radius) + 2), 1.0))
    elif detection.cut or track.cut:  # the centre of an outline that the border cuts lags behind the belt
        track.mode = FREE if track.mode == FREE else RIDING
        is_on_course |= min(off_belt, off_own) <= 2 * tolerance
    else:
        track.mode = RIDING if off_belt <= min(tolerance, 2 * off_own + 0.5 + 3 * sigma) else FREE
    if track.mode == FREE and not was_riding and is_on_course and track.hits > 1:
        variance, covariance, velocity_variance = free_variance(track, steps)
        gain, velocity_gain = variance / (variance + measured), covariance / (variance + measured)
        track.centre = rolled + gain * (found - rolled)
        track.velocity += velocity_gain * (found - rolled)
        track.centre_variance, track.covariance = (1 - gain) * variance, (1 - gain) * covariance
        track.velocity_variance = velocity_variance - velocity_gain * covariance
    else:
        variance = track.centre_variance + (0.2 + SCATTER * length(ridden - track.centre)) ** 2 + 0.25 * off_belt**2
        gain = variance / (variance + measured) if track.mode == RIDING else 1.0
        track.centre, track.velocity = found + (1 - gain) * (ridden - found), travel * (1 / elapsed)
        track.centre_variance, track.covariance = gain * measured, measured / elapsed
        track.velocity_variance = 2 * measured / elapsed**2
    left_belt = was_riding and track.state == CONFIRMED and off_belt > tolerance
    track.detour = found - ridden if left_belt and track.mode == FREE else 0j
    if track.state == TENTATIVE and track.hits > 1 and not is_on_course:
        _restart(scene, track, found)
    track.escorted_px += length(travel) * (track.mode == RIDING and fit.proven > 1)
    track.seen_flow = track.flow
    track.credit += 1
    track.hits += 1
    return is_on_course and track.mode != STANDING


@inline
def _restart(scene: Record, track: Record, found: complex) -> None:
    """All but the last frame's detection may have been of specks."""
    _note_glimpse(scene, track)
    if track.misses:
        track.origin, track.born_frame, track.credit = found, scene.frame, 0.0
    else:
        track.origin, track.born_frame, track.credit = track.seen_at, track.seen_frame, 1.0
    track.travelled_px, track.whole_views, track.cut_views = 0.0, 0, 0


@step
def _take_looks(scene: Record, track: Record, detection: Record) -> None:
    """Its radius is that of the largest rim that shows often enough."""
    if detection.cut:
        track.radius = max(track.radius, detection.radius)
    elif not (detection.is_round and track.is_round):
        track.radius, track.least_radius = detection.radius, detection.least_radius
    else:
        excess, rate = detection.radius - track.radius, max(1 / track.hits, 0.1)
        is_same = abs(excess) <= 1 + SIZE_TOLERANCE * track.radius + 2 * noise(track, detection)
        track.rim_share += rate * (is_same - track.rim_share)
        track.larger_share += rate * ((excess > 0 and not is_same) - track.larger_share)
        if is_same:
            track.radius += excess / (1 + (detection.sigma / (0.05 * track.radius)) ** 2)
        elif track.larger_share >= RIM_SHARE if excess > 0 else track.rim_share < RIM_SHARE:
            track.radius, track.rim_share, track.larger_share = detection.radius, 0.5, 0.0
        if detection.least_radius < detection.radius or not is_same:
            track.least_radius = min(
                detection.least_radius, track.least_radius if excess > 0 and not is_same else np.inf
            )
    track.is_round, track.cut, track.faint = detection.is_round, detection.cut, detection.faint
    track.oval, track.sigma, track.score = detection.oval, detection.sigma, detection.rim_scores[0]
    track.seen_at, track.seen_frame, track.seen_s, track.shifted = detection.centre, scene.frame, scene.time_s, 0j
    track.travelled_px = max(track.travelled_px, length(track.centre - track.origin))
    track.misses = track.hidden = track.unseen = track.guessed = 0
    is_whole = holds(scene, detection.centre, max(detection.radius, track.radius))
    track.is_whole = is_whole if detection.is_round else not detection.cut
    track.whole_views += track.is_whole
    track.cut_views += not track.is_whole


@step
def _begin_tracks(scene: Record, tracks: np.ndarray, detections: np.ndarray, notes: np.ndarray) -> None:
    row = 0
    for j in range(detections.size):
        if notes[j].owner != NONE:
            continue
        while tracks[row].state != UNUSED:
            row += 1
        tracks[row] = tracks[tracks.size - 1]  # the last row is always blank
        track, detection = tracks[row], detections[j]
        scene.keys, scene.rows, notes[j].owner = scene.keys + 1, max(scene.rows, row + 1), row
        track.state, track.key, track.detection, track.host = TENTATIVE, scene.keys, j, NONE
        track.centre = track.origin = detection.centre
        track.radius, track.least_radius = detection.radius, detection.least_radius
        track.centre_variance, track.came_from = 2 * detection.sigma**2, complex(np.nan, np.nan)
        track.hits, track.credit, track.rim_share = 1, 1.0, 1.0
        track.born_frame, track.born_gap = scene.frame, scene.gap
        _take_looks(scene, track, detection)


@step
def _find_host(scene: Record, tracks: np.ndarray, row: int) -> None:
    """A circle belongs to the largest part that it lies within, as bolt holes and stamps do.

    A marking keeps its distance from the part's centre. What does not is a part, seen in a round window or dish.
    """
    guest, best, rank = tracks[row], NONE, 0.0
    for i in range(scene.rows if guest.is_round and guest.host_distance >= 0 else 0):
        host = tracks[i]
        if host.state >= TENTATIVE and abs(host.centre.real - guest.centre.real) <= 2 * host.radius and host.is_round:
            can_host = host.part_id > 0 or (host.misses == 0 and host.radius > guest.radius)
            if can_host and lies_within(length(host.centre - guest.centre), guest.radius, host.radius):
                own_rank = host.radius + scene.diagonal * (host.part_id > 0)
                if own_rank > rank:
                    best, rank = i, own_rank
    if best != NONE:
        host = tracks[best]
        distance = length(host.centre - guest.centre)
        # Perspective shifts a raised marking.
        play = guest.radius + slack_px(guest.radius) + SCATTER * guest.travelled_px
        has_moved = abs(distance - guest.host_distance) > play
        if best != guest.host:
            guest.host_distance = distance
        elif has_moved and guest.misses + host.misses == 0 and host.radius > 2 * guest.radius:
            guest.host_distance, best = -1.0, NONE
    guest.host = best


@step
def _change_state(scene: Record, tracks: np.ndarray, row: int) -> None:
    track = tracks[row]
    if track.misses == 0:
        if track.state == TENTATIVE and track.host == NONE and _is_convincing(scene, track):
            track.state = CONFIRMED
            scene.suspicion = max(scene.suspicion - CREDIT_TO_CONFIRM, 0.0)
        return
    has_left = depth(scene, track.centre) < -track.radius
    has_ended = has_left or track.hidden > MAX_MISSES
    if not has_ended and (track.misses > MAX_MISSES or (track.state == TENTATIVE and track.credit == 0)):
        # A part whose rim the border cuts lives on while its markings show, or they would become parts.
        has_ended = True
        for i in range(scene.rows if track.part_id else 0):
            has_ended &= not (tracks[i].state == TENTATIVE and tracks[i].host == row)
    if has_ended:
        if track.state == CONFIRMED:
            scene.rode_through += has_left and track.mode == RIDING
        else:
            _note_glimpse(scene, track)
        track.state = LOST if track.part_id else UNUSED


@inline
def _is_fleeting(scene: Record, track: Record) -> bool:
    """The belt is so fast that it could have been seen whole in no frame but those that showed it."""
    travel = scene.pace * flow_at(scene, track.seen_at) * (1 / max(scene.gap, 1))
    if scene.heading == 0 or length(travel) < 2 * track.radius:
        return False
    return not (holds(scene, track.origin - travel, track.radius) or holds(scene, track.seen_at + travel, track.radius))


@inline
def _is_convincing(scene: Record, track: Record) -> bool:
    """An object that is faint, or that the border still cuts, must first show that it travels."""
    travelled = length(track.centre - track.origin)
    if track.faint and travelled < FAINT_TRAVEL * scene.diagonal:
        return False
    if track.cut and track.whole_views == 0 and travelled < min(2 * track.radius, scene.diagonal / 4):
        return False
    if track.credit >= CREDIT_TO_CONFIRM:
        return True
    return track.credit == 2 and track.hits == 2 and track.mode == RIDING and _is_fleeting(scene, track)


@step
def _note_glimpse(scene: Record, track: Record) -> None:
    """Specks differ in size. Sound circles of one size that keep coming and going are parts that were not followed."""
    if track.whole_views == 0 or track.score < SOUND_SCORE or track.host != NONE or track.faint:
        return
    if abs(track.radius - scene.glimpse_radius) > SIZE_TOLERANCE * track.radius:
        scene.suspicion *= 0.5
    scene.glimpses, scene.glimpse_radius = scene.glimpses + 1, track.radius
    scene.suspicion += 1 + 2 * CREDIT_TO_CONFIRM * _is_fleeting(scene, track)
