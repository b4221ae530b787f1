"""Finds how far the belt has gone since the last frame: the pace along the motion field, and a shift of the picture.

A motion is judged by what contradicts it, not by how many objects it pairs: on evenly spaced parts the smallest step
always pairs the most. Where several fit, the belt's past decides.
"""

import numpy as np

from lastream.detection.ellipse import length
from lastream.detection.sorting import first_from, sort_together
from lastream.kernels.jit import Record, inline, step
from lastream.tracking.field import SCATTER, flow_at
from lastream.tracking.track import (
    CONFIRMED,
    NONE,
    STANDING,
    TENTATIVE,
    across,
    along,
    holds,
    is_machinery,
    noise,
    resembles,
    slack_px,
    still_px,
)

TIE = 0.3  # doubts that differ by less cannot be told apart, as misses and specks add to them
FIRST_TIE = 0.22  # for a belt with no past, where one contradiction must outweigh the preference for short steps
HOPELESS = 0.7
PROBES, PROPOSALS = 6, 10  # tracks that propose motions, and how many each does
MOST_FITS = 2 + PROBES * PROPOSALS  # with the expected one, and room to swap two
SAMPLE = 31  # pairs of which a median is taken
LONE_SIZE_TOLERANCE = 0.03
LONGEST_STEP = 0.45  # of the diagonal, for a belt whose speed is not yet known
PROOF_FRAMES = 5  # in a row with only one motion that fits, after which the belt's past is trusted
LONGEST_REPEAT = 5  # a picture that stays the same for longer shows a belt that stands
REPEAT_MEMORY = 100  # frames for which a source that has repeated a picture is believed to do so

Frame = tuple[Record, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The scene, the tracks, the detections, their notes, and their x and numbers from left to right."""
Scratch = tuple[np.ndarray, np.ndarray]


@step
def find_motion(
    scenes: np.ndarray,
    tracks: np.ndarray,
    detections: np.ndarray,
    notes: np.ndarray,
    reals: np.ndarray,
    whole: np.ndarray,
    fits: np.ndarray,
    looks_repeated: bool,
) -> int:
    """Put the likeliest motion into fits[0], and those that fit as well after it. Gives their number.

    `reals` and `whole` have two rows. The first is left holding the detections from left to right.
    """
    scene = scenes[0]
    frame = (scene, tracks, detections, notes, reals[0], whole[0])
    scratch = (reals[1], whole[1])
    witnesses, standing = _choose_witnesses(frame)
    if scene.is_led:
        return 1
    usual = fits[0]
    scene.steps, scene.fits = scene.gap, 1
    scene.repeats = scene.repeats + 1 if looks_repeated else 0
    if 0 < scene.repeats <= LONGEST_REPEAT and scene.gap == 1:
        _try(frame, scratch, usual, 0.0, 0j)
        if _is_repeat(scene, tracks, usual, standing):
            scene.steps, usual.pace, usual.shift = 0, 0.0, 0j
            return 1
    _try(frame, scratch, usual, scene.pace, 0j)
    is_proven = scene.clear_frames >= PROOF_FRAMES
    if witnesses and not (is_proven and _is_plain(usual)):
        scene.fits = _rank(scene, tracks, fits, _search(frame, scratch, fits), is_proven)
    if not is_proven:
        has_rival = scene.fits > 1
        scene.clear_frames = 0 if has_rival else scene.clear_frames + (fits[0].proven + standing > 0)
        scene.rival_frames += has_rival
        if scene.rival_frames == 0 and fits[0].proven:
            scene.clear_frames = PROOF_FRAMES
        scene.ambiguous = scene.rival_frames > 1 and scene.clear_frames < PROOF_FRAMES
    return scene.fits


@inline
def nearest(frame: Frame, track: Record, place: complex, reach: float) -> int:
    """The number of the witness that is like a track and nearest to a place, or NONE."""
    _, _, detections, notes, xs, numbers = frame
    best = NONE
    for k in range(first_from(xs, detections.size, place.real - reach), detections.size):
        if xs[k] > place.real + reach:
            break
        detection = detections[numbers[k]]
        distance = length(detection.centre - place)
        if distance <= reach and notes[numbers[k]].is_witness and resembles(track, detection):
            best, reach = numbers[k], distance
    return best


@step
def _choose_witnesses(frame: Frame) -> tuple[int, int]:
    """Set aside what has never moved, so that machinery cannot outvote the parts. Gives the numbers of both kinds."""
    scene, tracks, detections, notes, xs, numbers = frame
    for j in range(detections.size):
        notes[j].owner, notes[j].is_witness = NONE, True
        xs[j], numbers[j] = detections[j].centre.real, j
    sort_together(xs, numbers, detections.size)
    standing = uncut = uncut_found = 0
    for i in range(scene.rows):
        track = tracks[i]
        track.detection, track.is_witness = NONE, track.state >= TENTATIVE
        if track.is_witness and track.mode == STANDING and track.hits > 1:
            j = nearest(frame, track, track.origin, still_px(track.radius) + 2 * track.sigma)
            track.is_witness = j == NONE and length(track.outrun) <= still_px(track.radius)
            if j != NONE:
                notes[j].is_witness = False
                standing += not is_machinery(track)
        uncut += track.is_witness and not track.cut
    for j in range(detections.size):
        uncut_found += notes[j].is_witness and not detections[j].cut
    # The centre of an outline that the border cuts lags behind the belt, so it is a last resort.
    keeps_cut, witnesses = uncut == 0 or uncut_found == 0, 0
    for j in range(detections.size):
        notes[j].is_witness &= keeps_cut or not detections[j].cut
    for i in range(scene.rows):
        tracks[i].is_witness &= keeps_cut or not tracks[i].cut
        witnesses += tracks[i].is_witness
    return witnesses, standing * (witnesses == 0)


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
def _is_plain(usual: Record) -> bool:
    """Whether the expected motion needs no rival. Among young tracks it may rest on one false pair."""
    return usual.pairs >= usual.vanished and (usual.proven > 0 or usual.pairs > usual.appeared)


@step
def _try(frame: Frame, scratch: Scratch, fit: Record, pace: float, shift: complex) -> None:
    """Centre a guess on the pairs that it gives, and count what speaks for and against it."""
    fit.pace, fit.shift = pace, shift
    _centre(frame, scratch, fit)
    _weigh(frame, fit)
    if fit.pairs == 0:
        fit.pace, fit.shift = pace, shift


@step
def _centre(frame: Frame, scratch: Scratch, fit: Record) -> None:
    scene, tracks, detections = frame[0], frame[1], frame[2]
    values, pairs, count = scratch[0], scratch[1][SAMPLE:], 0
    for i in range(scene.rows):
        track = tracks[i]
        if track.is_witness and count < SAMPLE:
            travel = fit.pace * track.flow + fit.shift
            reach = 2 * (slack_px(track.radius) + track.sigma) + SCATTER * length(travel)
            j = nearest(frame, track, track.centre - track.detour + travel, reach)
            if j != NONE:
                pairs[2 * count], pairs[2 * count + 1] = i, j
                count += 1
    for unknown in range(3 if count else 0):  # the pace, then the shift in x and in y
        for k in range(count):
            track = tracks[pairs[2 * k]]
            travel = detections[pairs[2 * k + 1]].centre - track.centre + track.detour
            error, square = travel - fit.pace * track.flow - fit.shift, along(track.flow, track.flow)
            lead = along(error, track.flow) / square if 4 * square > 1 + along(error, error) else 0.0
            values[k] = lead if unknown == 0 else error.real if unknown == 1 else error.imag
        sort_together(values, scratch[1], count)
        median = min(max(0.0, values[(count - 1) // 2]), values[count // 2])  # of two, no compromise that fits neither
        fit.pace += median if unknown == 0 else 0.0
        fit.shift += complex(median if unknown == 1 else 0.0, median if unknown == 2 else 0.0)


@step
def _weigh(frame: Frame, fit: Record) -> None:
    scene, tracks, detections, notes, _, _ = frame
    fit.pairs = fit.fresh = fit.proven = fit.vanished = fit.appeared = 0
    total, squares = 0j, 0.0
    for i in range(scene.rows):
        track = tracks[i]
        if track.is_witness:
            travel = fit.pace * track.flow + fit.shift
            place = track.centre - track.detour + travel
            j = nearest(frame, track, place, slack_px(track.radius) + 2 * track.sigma)
            if j == NONE:
                fit.vanished += track.misses == 0 and holds(scene, place, track.radius)
            elif not notes[j].is_paired:
                notes[j].is_paired, fit.row, fit.number = True, i, j
                fit.pairs += 1
                fit.fresh += track.misses == 0
                fit.proven += track.state == CONFIRMED
                total, squares = total + travel, squares + along(travel, travel)
    for j in range(detections.size):
        if notes[j].is_witness and not notes[j].is_paired:
            place = detections[j].centre
            fit.appeared += holds(scene, place - fit.pace * flow_at(scene, place) - fit.shift, detections[j].radius)
        notes[j].is_paired = False
    against = fit.vanished + fit.appeared
    fit.doubt, fit.step = (against + 0.5) / (fit.pairs + against + 1), total * (1 / max(fit.pairs, 1))
    fit.spread = np.sqrt(max(squares / max(fit.pairs, 1) - along(fit.step, fit.step), 0.0))


@inline
def _surprise(scene: Record, flow: complex, travel: complex) -> float:
    """Belts mostly go on as before; less often they stop or start, and least often they reverse at once."""
    cruise = scene.cruise * flow
    change = min(length(travel), length(travel - cruise)) + 0.15 * length(cruise)
    return min(length(travel - scene.pace * flow), change, length(travel + cruise) + 0.25 * length(cruise))


@step
def _search(frame: Frame, scratch: Scratch, fits: np.ndarray) -> int:
    """Try the least surprising steps from a few tracks to detections of their size. Gives the number of fits."""
    scene, tracks = frame[0], frame[1]
    fresh = witnesses = 0
    for i in range(scene.rows):
        witnesses += tracks[i].is_witness
        fresh += tracks[i].is_witness and tracks[i].misses == 0
    only_fresh = witnesses > PROBES and fresh > 0
    count, seen, stride = 1, 0, ((fresh if only_fresh else witnesses) + PROBES - 1) // PROBES
    for i in range(scene.rows):
        track, surprise = tracks[i], -1.0
        is_probe = track.is_witness and not (only_fresh and track.misses > 0)
        seen += is_probe
        for _ in range(PROPOSALS if is_probe and seen % stride == 0 else 0):
            surprise, travel = _next_step(frame, track, surprise)
            if surprise == np.inf:
                break
            if _is_new(fits, count, track, travel):
                fit, pace = fits[count], _pace_of(scene, track, travel)
                _try(frame, scratch, fit, pace, travel - pace * track.flow)
                if fit.pairs and fit.doubt <= HOPELESS and _is_credible(frame, fit, fits[0]):
                    count += _is_new(fits, count, tracks[fit.row], fit.pace * tracks[fit.row].flow + fit.shift)
    return count


@inline
def _next_step(frame: Frame, track: Record, last: float) -> tuple[float, complex]:
    """The step to a like detection whose surprise is the next above `last`, with that surprise."""
    scene, _, detections, notes, _, _ = frame
    least, best = np.inf, 0j
    for j in range(detections.size):
        if notes[j].is_witness and resembles(track, detections[j]):
            travel = detections[j].centre - track.centre + track.detour
            surprise = _surprise(scene, track.flow, travel) + 1e-9 * j
            if last < surprise < least:
                least, best = surprise, travel
    return least, best


@inline
def _pace_of(scene: Record, track: Record, travel: complex) -> float:
    """A step along the field is a change of pace. Any other is a shift."""
    size = length(track.flow)
    if 4 * size > length(travel) and across(travel, track.flow) <= slack_px(track.radius):
        return along(travel, track.flow) / size**2
    return scene.pace if scene.heading != 0 else 0.0


@step
def _is_new(fits: np.ndarray, count: int, track: Record, travel: complex) -> bool:
    for k in range(count):
        if fits[k].pairs and length(fits[k].pace * track.flow + fits[k].shift - travel) <= slack_px(track.radius):
            return False
    return True


@inline
def _is_credible(frame: Frame, fit: Record, usual: Record) -> bool:
    """Any two like objects give a step, so a lone pair must agree with what the belt has done so far."""
    if fit.pairs > 1:
        return True
    scene, track, detection = frame[0], frame[1][fit.row], frame[2][fit.number]
    size, tolerance = length(fit.step), LONE_SIZE_TOLERANCE * track.radius + 2 * noise(track, detection)
    is_other = abs(detection.radius - track.radius) > tolerance + (0.0 if track.is_round else slack_px(0.0))
    is_cut = track.cut or detection.cut  # all slivers at the border look alike, so they show no long step
    if usual.proven or (
        size > 2 * detection.radius + slack_px(track.radius) and scene.heading == 0 if is_cut else is_other
    ):
        return False
    if scene.heading != 0 and across(fit.step, track.flow) > slack_px(track.radius) + SCATTER * size:
        return False
    if track.state == CONFIRMED and track.mode != STANDING:
        # Farther upstream than one step of a belt that has reversed, it is the next part.
        upstream = -along(detection.centre - track.seen_at, track.flow) * np.sign(scene.cruise) * (scene.heading != 0)
        flow = length(track.flow)
        return size <= _longest_step(scene, track) and upstream <= flow * (flow + slack_px(track.radius))
    is_onward = scene.heading == 0 or along(fit.step, track.flow) * scene.cruise > 0
    return size <= (LONGEST_STEP * scene.diagonal * scene.gap if is_onward else _longest_step(scene, track))


@inline
def _longest_step(scene: Record, track: Record) -> float:
    """That a belt which is known may be expected to make, with what may have been guessed wrong of this track."""
    return 2 * (track.radius + length(track.flow) * (1 + track.guessed / scene.gap))


@step
def _rank(scene: Record, tracks: np.ndarray, fits: np.ndarray, count: int, is_proven: bool) -> int:
    """Bring the likeliest fit to the front, and its rivals behind it. Gives the number of those."""
    if scene.gap > 1 and scene.heading != 0 and fits[0].pairs + fits[0].vanished + fits[0].appeared == 0:
        best = _only_pattern(fits, count)
    else:
        best = _likeliest(scene, tracks, fits, count, TIE if is_proven else FIRST_TIE)
    if best == NONE:
        return 1
    fits[fits.size - 1] = fits[0]
    fits[0] = fits[best]
    fits[best] = fits[fits.size - 1]
    chosen, rivals = fits[0], 1
    for k in range(1, count if length(chosen.step) > still_px(tracks[chosen.row].radius) / 2 else 0):
        excess = fits[k].vanished + fits[k].appeared - chosen.vanished - chosen.appeared
        if fits[k].pairs >= max(2, chosen.pairs / 2) and excess <= 0.1 * chosen.pairs and fits[k].doubt <= TIE:
            fits[rivals] = fits[k]
            rivals += 1
    return rivals


@inline
def _only_pattern(fits: np.ndarray, count: int) -> int:
    """Everything may have left during lost frames. Only a pattern that fits in one way shows that it has not."""
    patterns = last = 0
    for k in range(1, count):
        if fits[k].pairs > 1:
            patterns, last = patterns + 1, k
    return last if patterns == 1 and fits[last].pairs >= 3 and fits[last].doubt <= TIE else NONE


@inline
def _likeliest(scene: Record, tracks: np.ndarray, fits: np.ndarray, count: int, tie: float) -> int:
    """Of the fits with the least doubt, the least surprising."""
    limit, fullest, best, least = np.inf, 0, NONE, np.inf
    for k in range(count):
        # A step far beyond the belt's top speed needs far better evidence.
        fits[k].doubt += tie * (scene.heading != 0 and length(fits[k].step) > _longest_step(scene, tracks[fits[k].row]))
        limit = min(limit, fits[k].doubt + tie)
    for k in range(count):
        if fits[k].doubt <= limit and (fits[k].pairs > fits[fullest].pairs or fits[fullest].doubt > limit):
            fullest = k
    for k in range(count):
        fit = fits[k]
        if fit.pairs and fit.doubt <= limit:
            track = tracks[fit.row]
            # A fit with half the pairs of the fullest is chance, unless they differ as repeats along the belt would.
            is_repeat = across(fit.step - fits[fullest].step, fit.step) <= slack_px(track.radius)
            surprise = _surprise(scene, track.flow, fit.pace * track.flow + fit.shift)
            if surprise < least and (is_repeat or 2 * fit.pairs > fits[fullest].pairs):
                best, least = k, surprise
    return best
