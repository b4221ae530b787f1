"""Carries each track through a frame: predicts it, corrects it by its detection, and changes its state."""

import math

import numpy as np

from lastream.detection.detections import lies_within
from lastream.detection.ellipse import length
from lastream.kernels.jit import Record, inline, kernel, step
from lastream.tracking.field import SCATTER, add_to_heading, flow_at, follow_pace, loosen, observe
from lastream.tracking.likelihood import LOG_MISS, ridden_to, rolled_to, weigh_pair
from lastream.tracking.motion import LONGEST_REPEAT, is_repeating
from lastream.tracking.track import (
    CONFIRMED,
    FREE,
    LOST,
    NONE,
    RIDING,
    SIZE_TOLERANCE,
    STANDING,
    TENTATIVE,
    UNUSED,
    Work,
    across,
    alike,
    along,
    depth,
    describe,
    holds,
    is_machinery,
    is_whole,
    noise,
    slack_px,
    still_px,
)

# A track's log odds begin at 0. These confirm it and end it, as in a sequential probability ratio test (Wald, 1945).
# With the ceiling, a part outlasts 20 misses. They were set on the simulator's belts with specks.
LOG_ODDS_TO_CONFIRM, LOG_ODDS_TO_END, MOST_LOG_ODDS = 12.5, -4.0, 20.5
LEAST_SIGHTINGS = 3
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
def correct(work: Work, detections: np.ndarray) -> int:
    """End a frame whose pairs are made. Gives the number of confirmed tracks that are no part yet."""
    scene, fit, tracks = work.scenes[0], work.fits[0], work.tracks
    scene.belt_step = fit.pace * flow_at(scene, scene.anchor) + fit.shift
    time = _follow_belt(scene, fit)
    lessons, places, misfit = 0, 0j, 0.0
    for row in range(scene.rows):
        track = tracks[row]
        if track.state == UNUSED:
            continue
        if track.state < TENTATIVE or track.detection < 0:
            _carry(scene, track, fit)
            continue
        detection, start = detections[track.detection], track.centre
        is_fresh = track.misses == 0 and work.notes[track.detection].is_witness and not (track.cut or detection.cut)
        if scene.steps and _see(scene, track, detection, fit) and is_fresh and time and lessons < work.sample.size:
            misfit += observe(scene, start, detection.centre, time, noise(track, detection), work.values)
            lessons += 1
            places += start
        _take_looks(scene, track, detection)
    if lessons:
        scene.anchor = places * (1 / lessons)
        # The more parts leave the field, the likelier it is to be wrong.
        loosen(scene, misfit / lessons * (lessons > 1))
    _begin_tracks(scene, tracks, detections, work.notes)
    return _change_states(scene, tracks, detections)


@inline
def note_firmness(scene: Record, fit: Record) -> None:
    """It is a belt if it has carried parts through the view, or carries most of them steadily one way."""
    is_belt = scene.rode_through > 1
    if fit.pairs == 0:
        scene.firm &= is_belt
        return
    is_straight = across(fit.step, scene.run) < 0.5 * along(fit.step, scene.run) / length(scene.run)
    scene.run = scene.run + fit.step if is_straight else fit.step
    is_steady = length(scene.run) > fit.radius and 4 * fit.spread < length(fit.step)
    is_belt |= is_steady and fit.proven > max(2 * fit.vanished, 1)
    scene.firm = is_belt and length(fit.step) > 0.05 * fit.radius * scene.gap


@step
def _change_states(scene: Record, tracks: np.ndarray, detections: np.ndarray) -> int:
    newcomers = 0
    for i in range(scene.rows):
        if tracks[i].state == TENTATIVE:
            _find_host(scene, tracks, i)
    for i in range(scene.rows):
        if tracks[i].state >= TENTATIVE:
            _change_state(scene, tracks, i, detections)
            newcomers += tracks[i].state == CONFIRMED and tracks[i].part_id == 0 and tracks[i].misses == 0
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
    pace = follow_pace(scene, fit)
    if fit.proven:
        add_to_heading(scene, fit.step - scene.shift)
    return pace * scene.gap


@inline
def _carry(scene: Record, track: Record, fit: Record) -> None:
    """For a track that this frame does not show."""
    if scene.steps == 0:
        return
    travel = ridden_to(track, fit) - track.centre
    if track.mode == FREE and track.state >= TENTATIVE:
        track.centre = rolled_to(scene, track)
        track.velocity += 0.2 * (travel * (1 / scene.steps) - track.velocity)  # it soon settles on the belt
    elif track.mode != STANDING or length(track.outrun) <= still_px(track.radius):
        track.centre += travel
    track.variance += (SCATTER * length(travel)) ** 2 * (1 + 2 * track.misses)  # the field's errors add up
    track.guessed += scene.steps * (fit.pairs == 0)
    if track.state >= TENTATIVE:
        track.misses += 1
        track.log_odds += LOG_MISS
    track.hidden += track.state >= LOST and holds(scene, track.centre, track.radius)


@step
def _see(scene: Record, track: Record, detection: Record, fit: Record) -> bool:
    """Correct a track by its detection. Says whether it moved and was on course."""
    found, ridden = detection.centre, ridden_to(track, fit)
    evidence = weigh_pair(scene, track, detection, fit)
    log_prior = 0.0
    if fit.pairs == 1 and evidence.rides:
        # A motion that was found from one pair is only as much evidence for that pair as it was expected. The scatter
        # of long steps is in the pair's own likelihood already.
        scatter = 2 * SCATTER * length(fit.step) / slack_px(track.radius)
        log_prior = min(fit.log_prior + math.log1p(scatter**2), 0.0)
    is_on_course = evidence.log_course + log_prior > 2 * LOG_ODDS_TO_END
    still, travel = still_px(track.radius) + 2 * noise(track, detection), found - track.seen_at
    if fit.pairs == 1 and scene.heading == 0 and track.mode != STANDING:
        # Nothing has proved the belt's past, so it is the track's own last step that this one must resemble.
        own = (scene.frame - track.seen_frame) * track.velocity
        is_on_course &= length(travel - own) <= slack_px(track.radius) + 2 * min(length(travel), length(own))
    if is_machinery(track) and length(track.velocity) <= still < length(travel):
        track.origin = found  # one jump may be the camera's; what goes on moving is a part after all
    elif track.mode != STANDING or length(found - track.origin) > still:
        track.mode = RIDING if evidence.rides or (track.mode != FREE and (detection.cut or track.cut)) else FREE
    if fit.pairs and (track.mode != RIDING or not evidence.rides):
        lag = fit.step - travel * (track.mode != STANDING)
        track.outrun += lag * (1 / max(length(lag) / (still_px(track.radius) + 2), 1.0))

    # The Kalman filter's correction. An object that has left the belt's course is where it was seen.
    error, measured = found - ridden, 2 * detection.sigma**2 + 1e-6
    variance = track.variance + (0.2 + SCATTER * length(ridden - track.centre)) ** 2 + 0.25 * along(error, error)
    gain = variance / (variance + measured) if track.mode == RIDING else 1.0
    track.centre = ridden + gain * error
    track.variance = gain * measured
    track.velocity = travel * (1 / (scene.frame - track.seen_frame))

    if track.state == TENTATIVE and track.hits > 1 and not is_on_course:
        _restart(scene, track, found)
    track.log_odds = min(track.log_odds + max(evidence.log_ratio + log_prior, 0.0), MOST_LOG_ODDS)
    track.escorted_px += length(travel) * (track.mode == RIDING and fit.proven > 1)
    keeps_size = detection.cut or track.cut or alike(detection.radius, track.radius)
    track.steady += travel * (is_on_course and keeps_size and track.misses == 0)
    track.hits += 1
    return is_on_course and track.mode != STANDING


@inline
def _restart(scene: Record, track: Record, found: complex) -> None:
    """All but the last frame's detection may have been of specks."""
    _note_glimpse(scene, track)
    if track.misses:
        track.origin, track.born_frame, track.hits = found, scene.frame, 0
    else:
        track.origin, track.born_frame, track.hits = track.seen_at, track.seen_frame, 1
    track.log_odds = track.travelled_px = 0.0
    track.whole_views = 0


@step
def _take_looks(scene: Record, track: Record, detection: Record) -> None:
    if detection.cut:
        track.radius = max(track.radius, detection.radius)
    elif detection.is_round:
        _take_rims(track, detection)
    else:
        track.radius, track.least_radius = detection.radius, detection.least_radius
    track.oval, track.sigma, track.cut = detection.oval, detection.sigma, detection.cut
    track.is_round, track.boxed = detection.is_round, detection.boxed
    track.is_sound = detection.boxed or (detection.rim_scores[0] >= SOUND_SCORE and not detection.faint)
    track.seen_at, track.seen_frame = detection.centre, scene.frame
    track.travelled_px = max(track.travelled_px, length(track.centre - track.origin))
    track.misses = track.hidden = track.guessed = 0
    track.whole_views += is_whole(scene, track, detection)


@inline
def _take_rims(track: Record, detection: Record) -> None:
    """Its radius is that of the largest rim that shows often enough: twice in a few views, or once in a dozen."""
    excess = detection.radius - track.radius
    is_same = abs(excess) <= 1 + SIZE_TOLERANCE * track.radius + 2 * noise(track, detection)
    if is_same:
        track.radius += excess / (1 + (detection.sigma / (SCATTER * track.radius)) ** 2)
        track.rim_votes = 0.9 * max(track.rim_votes, 0.0)
    else:
        track.rim_votes += 1.0 if excess > 0 else -1 / 8
        if abs(track.rim_votes) >= 1.5 or (excess > 0 and track.hits < 7):
            track.radius, track.rim_votes = detection.radius, 0.0
    if not is_same and excess > 0:
        track.least_radius = min(track.least_radius, detection.least_radius)
    elif not is_same or detection.least_radius < detection.radius:
        track.least_radius = detection.least_radius


@step
def _begin_tracks(scene: Record, tracks: np.ndarray, detections: np.ndarray, notes: np.ndarray) -> None:
    row = clutter = 0
    for number in range(detections.size):
        if notes[number].owner != NONE:
            continue
        while tracks[row].state != UNUSED:
            row += 1
        tracks[row] = tracks[tracks.size - 1]
        track, detection = tracks[row], detections[number]
        notes[number].owner = row
        scene.keys += 1
        scene.rows = max(scene.rows, row + 1)
        track.state, track.key, track.detection, track.host = TENTATIVE, scene.keys, number, NONE
        track.centre = track.origin = detection.centre
        track.radius, track.least_radius = detection.radius, detection.least_radius
        track.variance = 2 * detection.sigma**2
        track.came_from = complex(np.nan, np.nan)
        track.hits, track.born_frame, track.born_gap = 1, scene.frame, scene.gap
        _take_looks(scene, track, detection)
        clutter += holds(scene, detection.centre - scene.belt_step, detection.radius)
    if scene.steps:
        scene.clutter += 0.1 * (clutter - scene.clutter)


@step
def _find_host(scene: Record, tracks: np.ndarray, row: int) -> None:
    """A circle belongs to the largest part that it lies within, as bolt holes and stamps do.

    A marking keeps its distance from the part's centre. What does not is a part, seen in a round window or dish.
    """
    guest, best, rank = tracks[row], NONE, 0.0
    for i in range(scene.rows if scene.base == 0 and guest.host_distance >= 0 else 0):
        host = tracks[i]
        if host.state >= TENTATIVE and abs(host.centre.real - guest.centre.real) <= 2 * host.radius:
            can_host = host.part_id > 0 or (host.misses == 0 and host.radius > guest.radius)
            # A box is round a part, not a marking. It waits only on a like track that has lost its own box.
            can_host &= not guest.boxed or (host.misses > 0 and alike(guest.radius, host.radius))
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
def _change_state(scene: Record, tracks: np.ndarray, row: int, detections: np.ndarray) -> None:
    track = tracks[row]
    if track.misses == 0:
        is_free = track.state == TENTATIVE and track.host == NONE and track.detection >= 0
        if is_free and _is_convincing(scene, track, detections[track.detection]):
            track.state = CONFIRMED
            if scene.heading == 0 and track.mode == RIDING and _is_last_sighting(scene, track):
                add_to_heading(scene, track.centre - track.origin)
            scene.suspicion = max(scene.suspicion - LEAST_SIGHTINGS, 0.0)
        return
    has_left = depth(scene, track.centre) < -track.radius
    has_ended = has_left or track.hidden * LOG_MISS < LOG_ODDS_TO_END - MOST_LOG_ODDS
    if not has_ended and track.log_odds < LOG_ODDS_TO_END:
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
def _is_last_sighting(scene: Record, track: Record) -> bool:
    """The belt is so fast that the next frame will not show it whole."""
    return length(track.velocity) > 2 * track.radius and not holds(scene, track.centre + track.velocity, track.radius)


@inline
def _is_fleeting(scene: Record, track: Record) -> bool:
    """The belt is so fast that it could have been seen whole in no frame but those that showed it."""
    travel = scene.pace * flow_at(scene, track.seen_at) * (1 / max(scene.gap, 1))
    is_repeated = track.hits > 1 and length(scene.run) > 1.5 * length(travel)  # the belt has made this step twice
    if not (scene.heading != 0 or is_repeated) or length(travel) < 2 * track.radius:
        return False
    return not (holds(scene, track.origin - travel, track.radius) or holds(scene, track.seen_at + travel, track.radius))


@inline
def _is_convincing(scene: Record, track: Record, detection: Record) -> bool:
    """An object that is faint, or that the border still cuts, must first show that it travels."""
    travelled = length(track.centre - track.origin)
    if detection.faint and travelled < FAINT_TRAVEL * scene.diagonal:
        return False
    if track.cut and track.whole_views == 0 and travelled < min(2 * track.radius, scene.diagonal / 4):
        return False
    if track.hits >= LEAST_SIGHTINGS:
        return track.log_odds >= LOG_ODDS_TO_CONFIRM
    return track.mode == RIDING and 2 * track.log_odds >= LOG_ODDS_TO_CONFIRM and _is_fleeting(scene, track)


@step
def _note_glimpse(scene: Record, track: Record) -> None:
    """Specks differ in size. Sound circles of one size that keep coming and going are parts that were not followed."""
    if track.whole_views == 0 or not track.is_sound or track.host != NONE:
        return
    if abs(track.radius - scene.glimpse_radius) > SIZE_TOLERANCE * track.radius:
        scene.suspicion *= 0.5
    scene.glimpses, scene.glimpse_radius = scene.glimpses + 1, track.radius
    scene.suspicion += 1 + 2 * LEAST_SIGHTINGS * _is_fleeting(scene, track)
