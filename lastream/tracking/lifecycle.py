"""Carries each track through a frame: predicts it, corrects it by its detection, or begins it."""

import math

import numpy as np

from lastream.detection.ellipse import length
from lastream.kernels.jit import Record, inline, kernel, step
from lastream.tracking.field import SCATTER, add_field_noise, add_to_heading, flow_at, learn_step, update_pace
from lastream.tracking.likelihood import LOG_MISS, place_by_belt, place_by_own_velocity, weigh_pair
from lastream.tracking.motion import LONGEST_REPEAT, has_repeated_lately
from lastream.tracking.states import LOG_ODDS_TO_END, MAX_LOG_ODDS, change_states, count_glimpse
from lastream.tracking.track import (
    FREE,
    LOST,
    NONE,
    RIDING,
    SAMPLE_SIZE,
    SIZE_TOLERANCE,
    STANDING,
    TENTATIVE,
    UNUSED,
    TrackerArrays,
    border_distance,
    dot,
    fill_prediction,
    is_in_view,
    is_machinery,
    is_same_size,
    is_whole,
    jitter_px,
    pair_sigma,
    slack_px,
)

CLEAR_RIM_SCORE = 0.8  # a rim as whole as this is seldom a speck


@kernel
def predict(
    scenes: np.ndarray, tracks: np.ndarray, out: np.ndarray, frame: int, frame_gap: int, looks_repeated: bool
) -> tuple[int, int]:
    """Begin a frame: fill `out` with a PREDICTION for each live track. Returns their number, and `used_rows`."""
    scene = scenes[0]
    scene.frame = frame
    scene.frame_gap = frame_gap
    scene.has_leaders_motion = False
    expects_repeat = looks_repeated and scene.repeats < LONGEST_REPEAT and frame_gap == 1 and has_repeated_lately(scene)
    time_scale = 0 if expects_repeat else 1
    usual_flow = flow_at(scene, scene.anchor)
    scene.belt_step = time_scale * scene.pace * usual_flow
    count = 0
    for row in range(scene.used_rows):
        track = tracks[row]
        if track.state == UNUSED:
            continue
        touches_view = border_distance(scene, track.centre) > -track.radius
        track.flow = flow_at(scene, track.centre) if touches_view else usual_flow
        if track.state >= TENTATIVE:
            prediction = out[count]
            fill_prediction(scene, track, row, prediction)
            if track.mode == FREE:
                prediction.centre += time_scale * frame_gap * track.velocity
            elif track.mode == RIDING or track.hits == 1:
                prediction.centre += time_scale * scene.pace * track.flow
            count += 1
    return count, scene.used_rows


@step
def correct(arrays: TrackerArrays, detections: np.ndarray) -> int:
    """End a frame whose pairs are made: update the tracks and the motion field, and begin new tracks.

    Returns the number of confirmed tracks that were seen in this frame and have no part_id yet.
    """
    scene, fit, tracks = arrays.scenes[0], arrays.fits[0], arrays.tracks
    scene.belt_step = fit.pace * flow_at(scene, scene.anchor) + fit.shift
    time = _update_belt(scene, fit)
    steps_learned = 0
    start_sum = 0j
    field_error_sum = 0.0
    for row in range(scene.used_rows):
        track = tracks[row]
        if track.state == UNUSED:
            continue
        if track.state < TENTATIVE or track.detection < 0:
            _coast(scene, track, fit)
            continue
        detection = detections[track.detection]
        start = track.centre
        if scene.time_steps:
            moved_on_course = _correct_track(scene, track, detection, fit)
            is_cut = track.cut or detection.cut
            is_reliable = track.misses == 0 and arrays.notes[track.detection].is_voter and not is_cut
            if moved_on_course and is_reliable and time and steps_learned < SAMPLE_SIZE:
                sigma = pair_sigma(track, detection)
                field_error_sum += learn_step(scene, start, detection.centre, time, sigma, arrays.values)
                start_sum += start
                steps_learned += 1
        _record_sighting(scene, track, detection)
    if steps_learned:
        scene.anchor = start_sum * (1 / steps_learned)
    if steps_learned > 1:
        # If several parts depart from the field, it is the field that is likely to be wrong.
        add_field_noise(scene, field_error_sum / steps_learned)
    _begin_tracks(scene, tracks, detections, arrays.notes)
    return change_states(scene, tracks, detections)


@inline
def _update_belt(scene: Record, fit: Record) -> float:
    """Update the pace and the heading by this frame's motion.

    Returns the frames that this motion would take at full pace, or 0 if it says nothing of the field.
    """
    if scene.time_steps == 0:
        return 0.0
    if fit.fresh_pairs == 0:
        # The step of a track that was unseen also makes up for the errors of its coasting, so it is not a speed.
        is_unconfirmed = scene.heading == 0 and fit.pairs == 0
        if is_unconfirmed and length(scene.straight_travel) < 1.5 * length(flow_at(scene, scene.anchor)):
            scene.pace *= 0.5  # a motion that has made only one step may have come from specks or jitter
        return scene.pace * scene.frame_gap
    pace = update_pace(scene, fit)
    if fit.confirmed_pairs:
        add_to_heading(scene, fit.step - scene.last_jolt)
    return pace * scene.frame_gap


@inline
def _coast(scene: Record, track: Record, fit: Record) -> None:
    """Move a track that this frame does not show to where it should be, and count the miss."""
    if scene.time_steps == 0:
        return
    travel = place_by_belt(track, fit) - track.centre
    if track.mode == FREE and track.state >= TENTATIVE:
        track.centre = place_by_own_velocity(scene, track)
        track.velocity += 0.2 * (travel * (1 / scene.time_steps) - track.velocity)  # it soon settles on the belt
    elif track.mode != STANDING or length(track.lag) <= jitter_px(track.radius):
        track.centre += travel
    track.variance += (SCATTER * length(travel)) ** 2 * (1 + 2 * track.misses)  # the field's errors add up
    if fit.pairs == 0:
        track.blind_steps += scene.time_steps
    if track.state >= TENTATIVE:
        track.misses += 1
        track.log_odds += LOG_MISS
    if track.state >= LOST and is_in_view(scene, track.centre, track.radius):
        track.hidden_frames += 1


@step
def _correct_track(scene: Record, track: Record, detection: Record, fit: Record) -> bool:
    """Correct a track's motion and score by its detection. Returns whether it has moved, and was on course."""
    evidence = weigh_pair(scene, track, detection, fit)
    travel = detection.centre - track.seen_at
    log_prior = 0.0
    if fit.pairs == 1 and evidence.rides:
        # A motion that was found from one pair is only as much evidence for that pair as it was expected. The scatter
        # of long steps is in the pair's own likelihood already.
        scatter = 2 * SCATTER * length(fit.step) / slack_px(track.radius)
        log_prior = min(fit.log_prior + math.log1p(scatter**2), 0.0)
    is_on_course = evidence.log_on_course + log_prior > 2 * LOG_ODDS_TO_END
    if (fit.pairs == 1 or track.stepped_alone) and scene.heading == 0 and track.mode != STANDING:
        # The belt's motion is not established and one of the track's last two steps has no witness, so they must agree.
        own_step = (scene.frame - track.seen_frame) * track.velocity
        is_on_course &= length(travel - own_step) <= slack_px(track.radius) + 2 * min(length(travel), length(own_step))
    track.stepped_alone = fit.pairs == 1

    _update_mode(track, detection, fit, evidence.rides)
    _filter_position(scene, track, detection, fit)

    if track.state == TENTATIVE and track.hits > 1 and not is_on_course:
        _restart(scene, track, detection.centre)
    track.log_odds = min(track.log_odds + max(evidence.log_ratio + log_prior, 0.0), MAX_LOG_ODDS)
    if track.mode == RIDING and fit.confirmed_pairs > 1:
        track.group_travel_px += length(travel)
    keeps_size = detection.cut or track.cut or is_same_size(detection.radius, track.radius)
    if is_on_course and keeps_size and track.misses == 0:
        track.steady_travel += travel
    track.hits += 1
    return is_on_course and track.mode != STANDING


@inline
def _update_mode(track: Record, detection: Record, fit: Record, rides: bool) -> None:
    """Decide whether the track stands, rides the belt or moves freely, and add to its lag behind the belt."""
    found = detection.centre
    travel = found - track.seen_at
    still_px = jitter_px(track.radius) + 2 * pair_sigma(track, detection)
    if is_machinery(track) and length(track.velocity) <= still_px < length(travel):
        track.origin = found  # one jump may be the camera's; what goes on moving is a part after all
    elif track.mode != STANDING or length(found - track.origin) > still_px:
        # The centre of a cut outline lags behind the belt, which is no sign that the object moves by itself.
        is_excused = track.mode != FREE and (detection.cut or track.cut)
        track.mode = RIDING if rides or is_excused else FREE
    if fit.pairs and (track.mode != RIDING or not rides):
        lag = fit.step if track.mode == STANDING else fit.step - travel
        max_lag_px = jitter_px(track.radius) + 2  # in one frame
        track.lag += lag * (1 / max(length(lag) / max_lag_px, 1.0))


@inline
def _filter_position(scene: Record, track: Record, detection: Record, fit: Record) -> None:
    """Apply the Kalman filter's correction. An object that does not ride the belt is put just where it was seen."""
    predicted = place_by_belt(track, fit)
    error = detection.centre - predicted
    measured_variance = 2 * detection.sigma**2 + 1e-6
    step_sigma = 0.2 + SCATTER * length(predicted - track.centre)
    predicted_variance = track.variance + step_sigma**2 + 0.25 * dot(error, error)
    gain = predicted_variance / (predicted_variance + measured_variance) if track.mode == RIDING else 1.0
    track.centre = predicted + gain * error
    track.variance = gain * measured_variance
    track.velocity = (detection.centre - track.seen_at) * (1 / (scene.frame - track.seen_frame))


@inline
def _restart(scene: Record, track: Record, found: complex) -> None:
    """Forget what a tentative track saw before the last frame, as those detections may have been unrelated specks."""
    count_glimpse(scene, track)
    if track.misses:
        track.origin = found
        track.born_frame = scene.frame
        track.hits = 0
    else:
        track.origin = track.seen_at
        track.born_frame = track.seen_frame
        track.hits = 1
    track.log_odds = track.travelled_px = 0.0
    track.whole_views = 0


@step
def _record_sighting(scene: Record, track: Record, detection: Record) -> None:
    """Copy a detection's size and shape to its track, and note that the track was seen."""
    if detection.cut:
        track.radius = max(track.radius, detection.radius)
    elif detection.is_round:
        _update_radii(track, detection)
    else:
        track.radius = detection.radius
        track.least_radius = detection.least_radius
    track.oval = detection.oval
    track.sigma = detection.sigma
    track.cut = detection.cut
    track.is_round = detection.is_round
    track.boxed = detection.boxed
    track.has_clear_outline = detection.boxed or (detection.rim_scores[0] >= CLEAR_RIM_SCORE and not detection.faint)
    track.seen_at = detection.centre
    track.seen_frame = scene.frame
    track.travelled_px = max(track.travelled_px, length(track.centre - track.origin))
    track.misses = track.hidden_frames = track.blind_steps = 0
    track.whole_views += is_whole(scene, track, detection)


@inline
def _update_radii(track: Record, detection: Record) -> None:
    """Keep the radius at that of the largest rim that shows often enough: twice in a few views, or once in a dozen."""
    growth = detection.radius - track.radius
    is_same_rim = abs(growth) <= 1 + SIZE_TOLERANCE * track.radius + 2 * pair_sigma(track, detection)
    if is_same_rim:
        track.radius += growth / (1 + (detection.sigma / (SCATTER * track.radius)) ** 2)
        track.rim_votes = 0.9 * max(track.rim_votes, 0.0)
    else:
        track.rim_votes += 1.0 if growth > 0 else -1 / 8
        if abs(track.rim_votes) >= 1.5 or (growth > 0 and track.hits < 7):
            track.radius = detection.radius
            track.rim_votes = 0.0
    if not is_same_rim and growth > 0:
        track.least_radius = min(track.least_radius, detection.least_radius)
    elif not is_same_rim or detection.least_radius < detection.radius:
        track.least_radius = detection.least_radius


@step
def _begin_tracks(scene: Record, tracks: np.ndarray, detections: np.ndarray, notes: np.ndarray) -> None:
    """Begin a tentative track for each detection that has none, and update the clutter rate."""
    row = 0
    clutter = 0
    for number in range(detections.size):
        if notes[number].owner != NONE:
            continue
        while tracks[row].state != UNUSED:
            row += 1
        notes[number].owner = row
        scene.last_key += 1
        scene.used_rows = max(scene.used_rows, row + 1)

        tracks[row] = tracks[tracks.size - 1]  # which is always blank
        track, detection = tracks[row], detections[number]
        track.state = TENTATIVE
        track.key = scene.last_key
        track.detection = number
        track.container = NONE
        track.centre = track.origin = detection.centre
        track.radius = detection.radius
        track.least_radius = detection.least_radius
        track.variance = 2 * detection.sigma**2
        track.came_from = complex(np.nan, np.nan)
        track.hits = 1
        track.born_frame = scene.frame
        track.born_gap = scene.frame_gap
        _record_sighting(scene, track, detection)
        if is_in_view(scene, detection.centre - scene.belt_step, detection.radius):  # so it has not just ridden in
            clutter += 1
    if scene.time_steps:
        scene.clutter += 0.1 * (clutter - scene.clutter)
