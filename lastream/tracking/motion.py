"""Finds how far the belt has gone since the last frame: the pace along the motion field, and a shift of the picture.

The tracks and detections that may be moving are the voters. A candidate motion moves each voting track, and pairs it
with a voting detection of its size if one lies there.

A motion's score is the log probability of its step, given the belt's past, plus the evidence of the voters. That
evidence grows with the ratio of the pairs to the contradictions, and not with the number of pairs: on evenly spaced
parts the smallest step always pairs the most.
"""

import math

import numpy as np

from lastream.detection.ellipse import length
from lastream.detection.sorting import lower_bound, sort_together
from lastream.kernels.jit import Record, inline, int64, step
from lastream.tracking.field import SCATTER, flow_at, is_shaking
from lastream.tracking.likelihood import CHANGE_CHANCE, SAME_SIZE_RATIO, normal_density, size_ratio
from lastream.tracking.track import (
    CONFIRMED,
    NONE,
    SAMPLE_SIZE,
    STANDING,
    TENTATIVE,
    TrackerArrays,
    dot,
    is_in_view,
    is_machinery,
    jitter_px,
    length_across,
    slack_px,
)

EVIDENCE_PER_DOUBLING = 4.5  # log odds for each doubling of pairs over contradictions; set on the simulator's belts
PROPOSALS = 8  # at most so many tracks propose motions, and each proposes at most so many
MAX_FITS = PROPOSALS**2 + 2  # with the expected motion, and a spare row for swapping two
FRAMES_TO_TRUST_SPEED = 5  # in a row, with only one motion that fits
LONGEST_REPEAT = 5  # frames; a picture that stays the same for longer shows a belt that stands
REPEAT_MEMORY_FRAMES = 100  # for which a source that has repeated a picture is expected to do so again


@step
def find_motion(arrays: TrackerArrays, detections: np.ndarray, looks_repeated: bool) -> int:
    """Put the likeliest motion into `arrays.fits[0]`, and those that fit as well after it. Returns their number.

    It also clears the last frame's pairs, and sorts the detections by x, for the assignment.
    """
    scene, fit = arrays.scenes[0], arrays.fits[0]
    _sort_detections(arrays, detections)
    standing_parts = _choose_voters(arrays, detections)
    if scene.has_leaders_motion:
        return 1
    scene.time_steps = scene.frame_gap
    scene.fit_count = 1
    scene.repeats = scene.repeats + 1 if looks_repeated else 0
    if 0 < scene.repeats <= LONGEST_REPEAT and scene.frame_gap == 1:
        _try_motion(arrays, detections, fit, 0.0, 0j)
        if _confirm_repeat(scene, arrays.tracks, fit, standing_parts):
            scene.time_steps = 0
            fit.pace = 0.0
            fit.shift = 0j
            return 1
    _try_motion(arrays, detections, fit, scene.pace, 0j)
    is_speed_trusted = scene.clear_frames >= FRAMES_TO_TRUST_SPEED
    if scene.voter_count and not (is_speed_trusted and _can_skip_search(scene, fit)):
        scene.fit_count = _keep_best_fits(arrays.fits, _search_motions(arrays, detections))
    if not is_speed_trusted:
        _update_trust_in_speed(scene, fit, standing_parts)
    return scene.fit_count


@inline
def _update_trust_in_speed(scene: Record, fit: Record, standing_parts: int) -> None:
    """Trust the speed once confirmed parts fit only one motion: at once, or for a few frames if several ever fitted."""
    if scene.fit_count > 1:
        scene.clear_frames = 0
        scene.ambiguous_frames += 1
    elif scene.ambiguous_frames == 0 and fit.confirmed_pairs:
        scene.clear_frames = FRAMES_TO_TRUST_SPEED
    elif fit.confirmed_pairs or standing_parts:
        scene.clear_frames += 1
    scene.speed_in_doubt = scene.ambiguous_frames > 1 and scene.clear_frames < FRAMES_TO_TRUST_SPEED


@inline
def _sort_detections(arrays: TrackerArrays, detections: np.ndarray) -> None:
    for number in range(detections.size):
        arrays.sorted_xs[number] = detections[number].centre.real
        arrays.by_x[number] = number
    sort_together(arrays.sorted_xs, arrays.by_x, detections.size)


@inline
def _nearest_voter(arrays: TrackerArrays, detections: np.ndarray, track: Record, place: complex, reach: float) -> int:
    """The number of the voting detection of the track's size that is nearest to a place and within `reach`, or NONE."""
    best = NONE
    for k in range(lower_bound(arrays.sorted_xs, detections.size, place.real - reach), detections.size):
        if arrays.sorted_xs[k] > place.real + reach:
            break
        number = arrays.by_x[k]
        distance = length(detections[number].centre - place)
        if distance <= reach and arrays.notes[number].is_voter and _has_similar_size(track, detections[number]):
            best = number
            reach = distance
    return best


@inline
def _has_similar_size(track: Record, detection: Record) -> bool:
    return size_ratio(track, detection) > 0.3


@step
def _choose_voters(arrays: TrackerArrays, detections: np.ndarray) -> int:
    """Choose the tracks and detections that vote. What has never moved does not, so machinery cannot outvote the parts.

    Returns the number of parts that stand still if no track votes, and otherwise 0.
    """
    scene, notes = arrays.scenes[0], arrays.notes
    for number in range(detections.size):
        notes[number].owner = NONE
        notes[number].is_voter = True
    scene.voter_count = 0
    standing_parts = 0
    for row in range(scene.used_rows):
        track = arrays.tracks[row]
        track.detection = NONE
        is_voter = track.state >= TENTATIVE
        if is_voter and track.mode == STANDING and track.hits > 1:
            reach = jitter_px(track.radius) + 2 * track.sigma
            in_place = _nearest_voter(arrays, detections, track, track.origin, reach)
            is_voter = in_place == NONE and length(track.lag) <= jitter_px(track.radius)
            if in_place != NONE:
                notes[in_place].is_voter = False
                standing_parts += not is_machinery(track)
        if is_voter:
            arrays.voters[scene.voter_count] = row
            scene.voter_count += 1
    _drop_cut_voters(arrays, detections)
    return 0 if scene.voter_count else standing_parts


@inline
def _drop_cut_voters(arrays: TrackerArrays, detections: np.ndarray) -> None:
    """Drop the voters that the border cuts, unless there are no others. Their centres lag behind the belt."""
    scene, tracks, notes = arrays.scenes[0], arrays.tracks, arrays.notes
    voters = arrays.voters[: scene.voter_count]
    has_whole_track = has_whole_detection = False
    for row in voters:
        has_whole_track |= not tracks[row].cut
    for number in range(detections.size):
        has_whole_detection |= notes[number].is_voter and not detections[number].cut
    if not (has_whole_track and has_whole_detection):
        return
    for number in range(detections.size):
        notes[number].is_voter &= not detections[number].cut
    scene.voter_count = 0
    for row in voters:
        if not tracks[row].cut:
            arrays.voters[scene.voter_count] = row
            scene.voter_count += 1


@inline
def _confirm_repeat(scene: Record, tracks: np.ndarray, fit: Record, standing_parts: int) -> bool:
    """Whether the objects, too, say that the picture repeats the last. It notes the frame if moving ones have stopped.

    `fit` is the result of trying no motion at all.
    """
    if fit.fresh_pairs == 0:
        return fit.vanished == 0 and (standing_parts > 0 or has_repeated_lately(scene))
    if length(fit.step) > 0.5 + tracks[fit.row].sigma:
        return False
    scene.repeated_frame = scene.frame
    return 2 * fit.vanished <= fit.pairs


@inline
def has_repeated_lately(scene: Record) -> bool:
    return scene.frame - scene.repeated_frame < REPEAT_MEMORY_FRAMES


@inline
def _can_skip_search(scene: Record, expected: Record) -> bool:
    """Whether the expected motion matches enough tracks to skip the search. New tracks may give it one false pair."""
    if expected.pairs and is_shaking(scene, expected.radius):
        return expected.vanished + expected.appeared == 0
    return expected.pairs >= expected.vanished and (expected.confirmed_pairs > 0 or expected.pairs > expected.appeared)


@inline
def _travel_of(track: Record, fit: Record) -> complex:
    """The step that a motion gives a track."""
    return fit.pace * track.flow + fit.shift


@step
def _try_motion(arrays: TrackerArrays, detections: np.ndarray, fit: Record, pace: float, shift: complex) -> None:
    """Fill `fit` from a guess: refine the guess on the pairs that it gives, and score it."""
    fit.pace, fit.shift = pace, shift
    _refine(arrays, detections, fit)
    _score(arrays, detections, fit)
    if fit.pairs == 0:
        fit.pace, fit.shift = pace, shift


@step
def _refine(arrays: TrackerArrays, detections: np.ndarray, fit: Record) -> None:
    """Correct a motion by its median errors over a sample of its pairs: first the pace, then the shift in x and y."""
    sample, errors = arrays.sample, arrays.values
    count = _sample_steps(arrays, detections, fit)
    if count == 0:
        return
    if not is_shaking(arrays.scenes[0], fit.radius):
        for k in range(count):
            errors[k] = _pace_error(sample[k], fit)
        fit.pace += _median_error(arrays, count)
    for k in range(count):
        errors[k] = _step_error(sample[k], fit).real
    fit.shift += complex(_median_error(arrays, count), 0.0)
    for k in range(count):
        errors[k] = _step_error(sample[k], fit).imag
    fit.shift += complex(0.0, _median_error(arrays, count))


@inline
def _sample_steps(arrays: TrackerArrays, detections: np.ndarray, fit: Record) -> int:
    """Fill `arrays.sample` with the steps of the first voters that the motion roughly pairs. Returns their number."""
    count = 0
    for row in arrays.voters[: arrays.scenes[0].voter_count]:
        track = arrays.tracks[row]
        travel = _travel_of(track, fit)
        reach = 2 * (slack_px(track.radius) + track.sigma) + SCATTER * length(travel)
        number = _nearest_voter(arrays, detections, track, track.centre + travel, reach)
        if number != NONE:
            arrays.sample[count].travel = detections[number].centre - track.centre
            arrays.sample[count].flow = track.flow
            fit.radius = track.radius
            count += 1
            if count == SAMPLE_SIZE:
                break
    return count


@inline
def _step_error(sampled: Record, fit: Record) -> complex:
    return sampled.travel - fit.pace * sampled.flow - fit.shift


@inline
def _pace_error(sampled: Record, fit: Record) -> float:
    """The change of pace that best explains a step's error, or 0 if the flow is too short to tell."""
    error = _step_error(sampled, fit)
    squared_flow = dot(sampled.flow, sampled.flow)
    return dot(error, sampled.flow) / squared_flow if 4 * squared_flow > 1 + dot(error, error) else 0.0


@inline
def _median_error(arrays: TrackerArrays, count: int) -> float:
    """The median of the first `count` of `arrays.values`.

    Between two middle values it takes the point nearest to 0, as their mean could fit neither.
    """
    sort_together(arrays.values, arrays.order, count)
    return min(max(0.0, arrays.values[(count - 1) // 2]), arrays.values[count // 2])


@step
def _score(arrays: TrackerArrays, detections: np.ndarray, fit: Record) -> None:
    """Count a motion's pairs and contradictions, and set its evidence and its prior."""
    scene, notes = arrays.scenes[0], arrays.notes
    fit.pairs = fit.fresh_pairs = fit.confirmed_pairs = fit.vanished = fit.appeared = 0
    travel_sum = 0j
    square_sum = votes = greatest_surprise = 0.0
    for row in arrays.voters[: scene.voter_count]:
        track = arrays.tracks[row]
        travel = _travel_of(track, fit)
        place = track.centre + travel
        number = _nearest_voter(arrays, detections, track, place, slack_px(track.radius) + 2 * track.sigma)
        if number == NONE:
            fit.vanished += track.misses == 0 and is_in_view(scene, place, track.radius)
        elif not notes[number].is_paired:
            notes[number].is_paired = True
            surprise = length(travel - scene.pace * track.flow)
            if surprise >= greatest_surprise:
                greatest_surprise = surprise
                fit.row = row
                fit.radius = track.radius
            fit.pairs += 1
            fit.fresh_pairs += track.misses == 0
            fit.confirmed_pairs += track.state == CONFIRMED
            travel_sum += travel
            square_sum += dot(travel, travel)
            votes += _vote_weight(track, detections[number])
    for number in range(detections.size):
        if notes[number].is_voter and not notes[number].is_paired:
            place = detections[number].centre
            place_before = place - fit.pace * flow_at(scene, place) - fit.shift
            fit.appeared += is_in_view(scene, place_before, detections[number].radius)
        notes[number].is_paired = False
    fit.step = travel_sum * (1 / max(fit.pairs, 1))
    fit.spread = np.sqrt(max(square_sum / max(fit.pairs, 1) - dot(fit.step, fit.step), 0.0))
    fit.evidence = EVIDENCE_PER_DOUBLING * math.log2((1 + votes) / (1 + fit.vanished + fit.appeared))
    fit.log_prior = _log_prior(scene, arrays.tracks[fit.row], fit) if fit.pairs else 0.0


@inline
def _vote_weight(track: Record, detection: Record) -> float:
    """How much a pair counts, from 0 to 1: less if the sizes differ, if it may be a speck, or if the border cuts it."""
    is_cut = track.cut or detection.cut
    weight = 0.1 if is_cut else size_ratio(track, detection) / SAME_SIZE_RATIO  # all slivers look alike
    return weight if track.log_odds >= 0 else weight * math.exp(track.log_odds)


@step
def _log_prior(scene: Record, track: Record, fit: Record) -> float:
    """The log probability that the belt takes this track as far as the motion says, to within a pair's tolerance."""
    travel = _travel_of(track, fit)
    expected = scene.pace * track.flow
    running_step = scene.running_pace * track.flow
    pair_variance = (slack_px(track.radius) / 2) ** 2
    step_variance = pair_variance + (SCATTER * length(running_step)) ** 2 + scene.jolt_px**2
    sideways_variance = pair_variance + (SCATTER * length(travel)) ** 2 + scene.jolt_px**2

    # Belts mostly go on as before. Less often they stop, start or reverse.
    density = normal_density(travel - expected, step_variance)
    if_stopped = normal_density(travel, pair_variance)
    if_started = normal_density(travel - running_step, step_variance)
    density += CHANGE_CHANCE * (if_stopped + if_started)
    density += CHANGE_CHANCE / 3 * normal_density(travel + running_step, step_variance)

    # A change of speed is the likelier, the longer nothing has shown the belt's motion.
    if length(track.flow) > 0:
        blind_steps = scene.frame_gap + track.blind_steps
        speed_sigma = track.radius / 2 + length(running_step) * blind_steps / scene.frame_gap
        direction = track.flow * (1 / length(track.flow))
        if_other_speed = _elongated_density(travel - 0.5 * expected, direction, speed_sigma, sideways_variance)
        density += min(CHANGE_CHANCE * blind_steps, 0.5) * if_other_speed

    # The whole picture seldom jumps. After one jolt, though, it may jump on or back.
    if_jolted_on = normal_density(travel - expected - scene.last_jolt, step_variance)
    if_jolted_back = normal_density(travel - expected + scene.last_jolt, step_variance)
    density += CHANGE_CHANCE * (if_jolted_on + if_jolted_back)
    jolt_chance = CHANGE_CHANCE**2 / 5 + 0.3 * min(scene.jolt_px / slack_px(track.radius), 1.0) ** 4
    density += jolt_chance * normal_density(travel - expected, (2 * track.radius) ** 2)

    # Until a confirmed part has moved, almost any step may be the first. Most belts run along a side of the picture.
    wide_sigma = scene.frame_gap * scene.diagonal / 5
    if_any_step = normal_density(travel, wide_sigma**2)
    if_any_step += _elongated_density(travel, 1 + 0j, wide_sigma, sideways_variance)
    if_any_step += _elongated_density(travel, 1j, wide_sigma, sideways_variance)
    is_motion_unknown = scene.heading == 0 and (track.state != CONFIRMED or track.mode == STANDING)
    density += (0.15 if is_motion_unknown else CHANGE_CHANCE**3) * if_any_step
    return math.log(min(2 * np.pi * pair_variance * density, 1.0) + 1e-300)


@inline
def _elongated_density(offset: complex, direction: complex, sigma_along: float, variance_across: float) -> float:
    """The density of a normal distribution that is stretched along `direction`, a unit vector."""
    squeeze = math.sqrt(variance_across) / sigma_along
    turned = offset * direction.conjugate()
    return squeeze * normal_density(complex(squeeze * turned.real, turned.imag), variance_across)


@step
def _search_motions(arrays: TrackerArrays, detections: np.ndarray) -> int:
    """Let a few voters, spread over the rest, propose motions. Returns the number of fits, with the expected one."""
    tracks = arrays.tracks
    voters = arrays.voters[: arrays.scenes[0].voter_count]
    fresh_count = 0
    for row in voters:
        fresh_count += tracks[row].misses == 0
    only_fresh = voters.size > PROPOSALS and fresh_count > 0
    eligible_count = fresh_count if only_fresh else voters.size
    stride = (eligible_count + PROPOSALS - 1) // PROPOSALS
    fit_count = int64(1)
    eligible_so_far = 0
    for row in voters:
        if only_fresh and tracks[row].misses > 0:
            continue
        eligible_so_far += 1
        if eligible_so_far % stride == 0:
            fit_count = _propose_motions(arrays, detections, tracks[row], fit_count)
    return fit_count


@inline
def _propose_motions(arrays: TrackerArrays, detections: np.ndarray, track: Record, fit_count: int) -> int:
    """Try the most usual steps from one track to detections of its size. Returns the new number of fits."""
    fits = arrays.fits
    deviation = -1.0
    for _ in range(PROPOSALS):
        deviation, travel = _next_usual_step(arrays, detections, track, deviation)
        if deviation == np.inf:
            break
        if not _is_new_motion(fits, fit_count, track, travel):
            continue
        fit = fits[fit_count]
        pace = _pace_for_step(arrays.scenes[0], track, travel)
        _try_motion(arrays, detections, fit, pace, travel - pace * track.flow)
        if fit.pairs:
            paired = arrays.tracks[fit.row]
            if _is_new_motion(fits, fit_count, paired, _travel_of(paired, fit)):  # refining may have led to a known one
                fit_count += 1
    return fit_count


@inline
def _next_usual_step(
    arrays: TrackerArrays, detections: np.ndarray, track: Record, last_deviation: float
) -> tuple[float, complex]:
    """Find the next step from a track to a voting detection of its size, in order of rising deviation.

    A step's deviation is its distance from the nearest of going on, stopping, starting and reversing. Returns the
    deviation and the step. The deviation is infinite if no step is left.
    """
    scene = arrays.scenes[0]
    expected = scene.pace * track.flow
    running_step = scene.running_pace * track.flow
    least_deviation = np.inf
    best_travel = 0j
    for number in range(detections.size):
        if arrays.notes[number].is_voter:
            travel = detections[number].centre - track.centre
            deviation = min(
                length(travel - expected), length(travel), length(travel - running_step), length(travel + running_step)
            )
            deviation += 1e-9 * number  # so that no two are equal
            if last_deviation < deviation < least_deviation and _has_similar_size(track, detections[number]):
                least_deviation = deviation
                best_travel = travel
    return least_deviation, best_travel


@inline
def _pace_for_step(scene: Record, track: Record, travel: complex) -> float:
    """The pace with which to explain a step. One along the field is a change of pace; any other is left to a shift."""
    if is_shaking(scene, track.radius):
        return scene.pace
    flow_px = length(track.flow)
    if 4 * flow_px > length(travel) and length_across(travel, track.flow) <= slack_px(track.radius):
        return dot(travel, track.flow) / flow_px**2
    is_jolt = scene.heading != 0 and length(travel - scene.pace * track.flow) < 3 * track.radius
    return scene.pace if is_jolt or scene.parts_carried_out else 0.0


@step
def _is_new_motion(fits: np.ndarray, count: int, track: Record, travel: complex) -> bool:
    """Whether none of the first `count` fits already gives the track about this step."""
    for k in range(count):
        if fits[k].pairs and length(_travel_of(track, fits[k]) - travel) <= slack_px(track.radius):
            return False
    return True


@step
def _keep_best_fits(fits: np.ndarray, count: int) -> int:
    """Bring the likeliest fit to the front, and behind it those with about as much evidence. Returns their number."""
    best = 0
    for k in range(count):
        if fits[k].evidence + fits[k].log_prior > fits[best].evidence + fits[best].log_prior:
            best = k
    spare = fits.size - 1
    fits[spare] = fits[0]
    fits[0] = fits[best]
    fits[best] = fits[spare]
    chosen = fits[0]
    is_moving = length(chosen.step) > jitter_px(chosen.radius) / 2
    if not is_moving:
        return 1
    least_evidence = max(chosen.evidence - 0.9 * EVIDENCE_PER_DOUBLING, EVIDENCE_PER_DOUBLING)
    kept = 1
    for k in range(1, count):
        if fits[k].pairs >= max(2, chosen.pairs / 2) and fits[k].evidence > least_evidence:
            fits[kept] = fits[k]
            kept += 1
    return kept
