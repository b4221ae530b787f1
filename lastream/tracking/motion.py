"""Finds how far the belt has gone since the last frame: the pace along the motion field, and a shift of the picture.

A motion's score is the log probability of its step, given the belt's past, plus the evidence of the objects. That
evidence grows with the ratio of the pairs to the contradictions, and not with the number of pairs: on evenly spaced
parts the smallest step always pairs the most.
"""

import math

import numpy as np

from lastream.detection.ellipse import length
from lastream.detection.sorting import first_from, sort_together
from lastream.kernels.jit import Record, inline, step
from lastream.tracking.field import SCATTER, flow_at, is_shaking
from lastream.tracking.likelihood import CHANGE_CHANCE, normal, size_ratio
from lastream.tracking.track import (
    CONFIRMED,
    NONE,
    STANDING,
    TENTATIVE,
    Work,
    across,
    along,
    holds,
    is_machinery,
    slack_px,
    still_px,
)

EVIDENCE = 4.5  # log odds for each doubling of pairs over contradictions; set on the simulator's belts
PROPOSALS = 8  # tracks that propose motions, and how many each does
PROOF_FRAMES = 5  # in a row with only one motion that fits, after which the belt's past is trusted
LONGEST_REPEAT = 5  # a picture that stays the same for longer shows a belt that stands
REPEAT_MEMORY = 100  # frames for which a source that has repeated a picture is believed to do so


@step
def find_motion(work: Work, detections: np.ndarray, looks_repeated: bool) -> int:
    """Put the likeliest motion into work.fits[0], and those that fit as well after it. Gives their number.

    It leaves the detections sorted from left to right in `work.xs` and `work.by_x`.
    """
    scene, fit = work.scenes[0], work.fits[0]
    standing = _choose_witnesses(work, detections)
    if scene.is_led:
        return 1
    scene.steps, scene.fits = scene.gap, 1
    scene.repeats = scene.repeats + 1 if looks_repeated else 0
    if 0 < scene.repeats <= LONGEST_REPEAT and scene.gap == 1:
        _try(work, detections, fit, 0.0, 0j)
        if _is_repeat(scene, work.tracks, fit, standing):
            scene.steps, fit.pace, fit.shift = 0, 0.0, 0j
            return 1
    _try(work, detections, fit, scene.pace, 0j)
    is_proven = scene.clear_frames >= PROOF_FRAMES
    if scene.witnesses and not (is_proven and _is_plain(scene, fit)):
        scene.fits = _rank(work.fits, _search(work, detections))
    if not is_proven:
        has_rival = scene.fits > 1
        scene.clear_frames = 0 if has_rival else scene.clear_frames + (fit.proven + standing > 0)
        scene.rival_frames += has_rival
        if scene.rival_frames == 0 and fit.proven:
            scene.clear_frames = PROOF_FRAMES
        scene.ambiguous = scene.rival_frames > 1 and scene.clear_frames < PROOF_FRAMES
    return scene.fits


@inline
def _nearest(work: Work, detections: np.ndarray, track: Record, place: complex, reach: float) -> int:
    """The number of the witness that is like a track and nearest to a place, or NONE."""
    best = NONE
    for k in range(first_from(work.xs, detections.size, place.real - reach), detections.size):
        if work.xs[k] > place.real + reach:
            break
        number = work.by_x[k]
        distance = length(detections[number].centre - place)
        if distance <= reach and work.notes[number].is_witness and _resembles(track, detections[number]):
            best, reach = number, distance
    return best


@inline
def _resembles(track: Record, detection: Record) -> bool:
    return size_ratio(track, detection) > 0.3


@step
def _choose_witnesses(work: Work, detections: np.ndarray) -> int:
    """Set aside what has never moved, so that machinery cannot outvote the parts.

    Gives the number of parts that stand, if nothing else is in view.
    """
    scene, tracks, notes = work.scenes[0], work.tracks, work.notes
    for number in range(detections.size):
        notes[number].owner, notes[number].is_witness = NONE, True
        work.xs[number], work.by_x[number] = detections[number].centre.real, number
    sort_together(work.xs, work.by_x, detections.size)
    count = standing = uncut = uncut_found = 0
    for row in range(scene.rows):
        track = tracks[row]
        track.detection = NONE
        is_witness = track.state >= TENTATIVE
        if is_witness and track.mode == STANDING and track.hits > 1:
            number = _nearest(work, detections, track, track.origin, still_px(track.radius) + 2 * track.sigma)
            is_witness = number == NONE and length(track.outrun) <= still_px(track.radius)
            if number != NONE:
                notes[number].is_witness = False
                standing += not is_machinery(track)
        work.witnesses[count] = row
        count += is_witness
        uncut += is_witness and not track.cut
    for number in range(detections.size):
        uncut_found += notes[number].is_witness and not detections[number].cut
    # The centre of an outline that the border cuts lags behind the belt, so it is a last resort.
    keeps_cut = uncut == 0 or uncut_found == 0
    for number in range(detections.size):
        notes[number].is_witness &= keeps_cut or not detections[number].cut
    scene.witnesses = 0
    for row in work.witnesses[:count]:
        work.witnesses[scene.witnesses] = row
        scene.witnesses += keeps_cut or not tracks[row].cut
    return standing * (scene.witnesses == 0)


@inline
def _is_repeat(scene: Record, tracks: np.ndarray, fit: Record, standing: int) -> bool:
    """Whether the objects bear out a picture that looks like the last."""
    if fit.fresh == 0:
        return fit.vanished == 0 and (standing > 0 or is_repeating(scene))
    if length(fit.step) > 0.5 + tracks[fit.row].sigma:
        return False
    scene.repeated_frame = scene.frame
    return 2 * fit.vanished <= fit.pairs


@inline
def is_repeating(scene: Record) -> bool:
    return scene.frame - scene.repeated_frame < REPEAT_MEMORY


@inline
def _is_plain(scene: Record, expected: Record) -> bool:
    """Whether the expected motion matches enough tracks to skip the search. Young tracks may give it one false pair."""
    if expected.pairs and is_shaking(scene, expected.radius):
        return expected.vanished + expected.appeared == 0
    return expected.pairs >= expected.vanished and (expected.proven > 0 or expected.pairs > expected.appeared)


@step
def _try(work: Work, detections: np.ndarray, fit: Record, pace: float, shift: complex) -> None:
    """Centre a guess on the pairs that it gives, and score it."""
    fit.pace, fit.shift = pace, shift
    _centre(work, detections, fit)
    _weigh(work, detections, fit)
    if fit.pairs == 0:
        fit.pace, fit.shift = pace, shift


@step
def _centre(work: Work, detections: np.ndarray, fit: Record) -> None:
    """By medians over a sample of the pairs: first the pace, and then the shift in x and in y."""
    scene, sample, count = work.scenes[0], work.sample, 0
    for row in work.witnesses[: scene.witnesses]:
        track = work.tracks[row]
        travel = fit.pace * track.flow + fit.shift
        reach = 2 * (slack_px(track.radius) + track.sigma) + SCATTER * length(travel)
        number = _nearest(work, detections, track, track.centre + travel, reach)
        if number != NONE:
            sample[count].travel = detections[number].centre - track.centre
            sample[count].flow = track.flow
            fit.radius = track.radius
            count += 1
            if count == sample.size:
                break
    for unknown in range(is_shaking(scene, fit.radius), 3 if count else 0):
        for k in range(count):
            flow = sample[k].flow
            error, square = sample[k].travel - fit.pace * flow - fit.shift, along(flow, flow)
            lead = along(error, flow) / square if 4 * square > 1 + along(error, error) else 0.0
            work.values[k] = lead if unknown == 0 else error.real if unknown == 1 else error.imag
        sort_together(work.values, work.order, count)
        # Of two values, take no compromise that fits neither.
        median = min(max(0.0, work.values[(count - 1) // 2]), work.values[count // 2])
        fit.pace += median if unknown == 0 else 0.0
        fit.shift += complex(median if unknown == 1 else 0.0, median if unknown == 2 else 0.0)


@step
def _weigh(work: Work, detections: np.ndarray, fit: Record) -> None:
    scene, notes = work.scenes[0], work.notes
    fit.pairs = fit.fresh = fit.proven = fit.vanished = fit.appeared = 0
    total, squares, likeness, greatest = 0j, 0.0, 0.0, 0.0
    for row in work.witnesses[: scene.witnesses]:
        track = work.tracks[row]
        travel = fit.pace * track.flow + fit.shift
        place = track.centre + travel
        number = _nearest(work, detections, track, place, slack_px(track.radius) + 2 * track.sigma)
        if number == NONE:
            fit.vanished += track.misses == 0 and holds(scene, place, track.radius)
        elif not notes[number].is_paired:
            notes[number].is_paired = True
            surprise = length(travel - scene.pace * track.flow)
            if surprise >= greatest:
                greatest = surprise
                fit.row = row
                fit.radius = track.radius
            fit.pairs += 1
            fit.fresh += track.misses == 0
            fit.proven += track.state == CONFIRMED
            total += travel
            squares += along(travel, travel)
            likeness += _worth_as_witness(track, detections[number])
    for number in range(detections.size):
        if notes[number].is_witness and not notes[number].is_paired:
            place = detections[number].centre
            before = place - fit.pace * flow_at(scene, place) - fit.shift
            fit.appeared += holds(scene, before, detections[number].radius)
        notes[number].is_paired = False
    fit.step = total * (1 / max(fit.pairs, 1))
    fit.spread = np.sqrt(max(squares / max(fit.pairs, 1) - along(fit.step, fit.step), 0.0))
    fit.evidence = EVIDENCE * math.log2((1 + likeness) / (1 + fit.vanished + fit.appeared))
    fit.log_prior = _log_prior(scene, work.tracks[fit.row], fit) if fit.pairs else 0.0


@inline
def _worth_as_witness(track: Record, detection: Record) -> float:
    """From 0 to 1. It is less for sizes that differ, for a track that may be a speck, and at the border."""
    likeness = 0.1 if track.cut or detection.cut else size_ratio(track, detection) / 4  # all slivers look alike
    return likeness if track.log_odds >= 0 else likeness * math.exp(track.log_odds)


@step
def _log_prior(scene: Record, track: Record, fit: Record) -> float:
    """That the belt takes this track as far as the motion says, to within the play of a pair.

    Belts mostly go on as before. Less often they stop, start, reverse or change their speed, and seldom does the whole
    picture jump, though after one jump it may go on so, or jump back.
    Until a confirmed part has moved, almost any step may be the first.
    """
    travel = fit.pace * track.flow + fit.shift
    expected, cruise = scene.pace * track.flow, scene.cruise * track.flow
    play = (slack_px(track.radius) / 2) ** 2
    spread = play + (SCATTER * length(cruise)) ** 2 + scene.jolt_px**2
    density = normal(travel - expected, spread)
    density += CHANGE_CHANCE * (normal(travel, play) + normal(travel - cruise, spread))
    density += CHANGE_CHANCE / 3 * normal(travel + cruise, spread)
    sideways = play + (SCATTER * length(travel)) ** 2 + scene.jolt_px**2
    if length(track.flow) > 0:
        blind_steps = scene.gap + track.guessed
        reach = track.radius / 2 + length(cruise) * blind_steps / scene.gap
        other_speed = _along_line(travel - 0.5 * expected, track.flow * (1 / length(track.flow)), reach, sideways)
        density += min(CHANGE_CHANCE * blind_steps, 0.5) * other_speed
    density += CHANGE_CHANCE * (
        normal(travel - expected - scene.shift, spread) + normal(travel - expected + scene.shift, spread)
    )
    jolt_chance = CHANGE_CHANCE**2 / 5 + 0.3 * min(scene.jolt_px / slack_px(track.radius), 1.0) ** 4
    density += jolt_chance * normal(travel - expected, (2 * track.radius) ** 2)
    # Most cameras are set so that the belt runs along one side of the picture.
    far = scene.gap * scene.diagonal / 5
    any_step = (
        normal(travel, far**2) + _along_line(travel, 1 + 0j, far, sideways) + _along_line(travel, 1j, far, sideways)
    )
    is_unknown = scene.heading == 0 and (track.state != CONFIRMED or track.mode == STANDING)
    density += (0.15 if is_unknown else CHANGE_CHANCE**3) * any_step
    return math.log(min(2 * np.pi * play * density, 1.0) + 1e-300)


@inline
def _along_line(offset: complex, direction: complex, reach: float, sideways: float) -> float:
    """A normal density with the standard deviation `reach` in a direction, and the variance `sideways` across it."""
    squeeze, turned = math.sqrt(sideways) / reach, offset * direction.conjugate()
    return squeeze * normal(complex(squeeze * turned.real, turned.imag), sideways)


@step
def _search(work: Work, detections: np.ndarray) -> int:
    """Try the most usual steps from a few tracks to detections of their size. Gives the number of fits."""
    scene, tracks, fits = work.scenes[0], work.tracks, work.fits
    witnesses, fresh = work.witnesses[: scene.witnesses], 0
    for row in witnesses:
        fresh += tracks[row].misses == 0
    only_fresh = witnesses.size > PROPOSALS and fresh > 0
    stride = ((fresh if only_fresh else witnesses.size) + PROPOSALS - 1) // PROPOSALS
    count, seen = 1, 0
    for row in witnesses:
        track, distance = tracks[row], -1.0
        is_probe = not (only_fresh and track.misses > 0)
        seen += is_probe
        for _ in range(PROPOSALS if is_probe and seen % stride == 0 else 0):
            distance, travel = _next_step(work, detections, track, distance)
            if distance == np.inf:
                break
            if _is_new(fits, count, track, travel):
                fit, pace = fits[count], _pace_of(scene, track, travel)
                _try(work, detections, fit, pace, travel - pace * track.flow)
                if fit.pairs:
                    count += _is_new(fits, count, tracks[fit.row], fit.pace * tracks[fit.row].flow + fit.shift)
    return count


@inline
def _next_step(work: Work, detections: np.ndarray, track: Record, last: float) -> tuple[float, complex]:
    """The step to a like detection that is the next farther than `last` from a usual step, with that distance."""
    scene = work.scenes[0]
    expected, cruise = scene.pace * track.flow, scene.cruise * track.flow
    least, best = np.inf, 0j
    for number in range(detections.size):
        if work.notes[number].is_witness:
            travel = detections[number].centre - track.centre
            distance = min(length(travel - expected), length(travel), length(travel - cruise), length(travel + cruise))
            distance += 1e-9 * number  # no two are equal
            if last < distance < least and _resembles(track, detections[number]):
                least, best = distance, travel
    return least, best


@inline
def _pace_of(scene: Record, track: Record, travel: complex) -> float:
    """A step along the field is a change of pace. Any other is a shift."""
    size = length(track.flow)
    if is_shaking(scene, track.radius):
        return scene.pace
    if 4 * size > length(travel) and across(travel, track.flow) <= slack_px(track.radius):
        return along(travel, track.flow) / size**2
    is_jolt = scene.heading != 0 and length(travel - scene.pace * track.flow) < 3 * track.radius
    return scene.pace if is_jolt or scene.rode_through else 0.0


@step
def _is_new(fits: np.ndarray, count: int, track: Record, travel: complex) -> bool:
    for k in range(count):
        if fits[k].pairs and length(fits[k].pace * track.flow + fits[k].shift - travel) <= slack_px(track.radius):
            return False
    return True


@step
def _rank(fits: np.ndarray, count: int) -> int:
    """Bring the likeliest fit to the front, and behind it those with as much evidence. Gives their number."""
    best = 0
    for k in range(count):
        if fits[k].evidence + fits[k].log_prior > fits[best].evidence + fits[best].log_prior:
            best = k
    fits[fits.size - 1] = fits[0]
    fits[0] = fits[best]
    fits[best] = fits[fits.size - 1]
    chosen, rivals = fits[0], 1
    for k in range(1, count if length(chosen.step) > still_px(chosen.radius) / 2 else 0):
        has_as_many = fits[k].pairs >= max(2, chosen.pairs / 2)
        if has_as_many and fits[k].evidence > max(chosen.evidence - 0.9 * EVIDENCE, EVIDENCE):
            fits[rivals] = fits[k]
            rivals += 1
    return rivals
