"""Pairs tracks with detections. Each track makes offers within its gates, and the pairs of most worth in all win."""

import numpy as np

from lastream.detection.detections import centring_px
from lastream.detection.ellipse import length
from lastream.detection.sorting import first_from
from lastream.kernels.jit import Record, inline, step
from lastream.tracking.linear_assignment import cheapest_pairs
from lastream.tracking.track import (
    CONFIRMED,
    ECHO,
    FREE,
    NONE,
    RIDING,
    STANDING,
    TENTATIVE,
    across,
    alike,
    along,
    holds,
    noise,
    resembles,
    slack_px,
    still_px,
)

# The worth of a pair in the middle of a gate; at its edge it is half. One pair on course outweighs two that are not,
# so a missing detection never makes a row of parts slip by one.
ON_COURSE, CHANGED_COURSE, JUMPED, ECHOED = 16.0, 6.0, 3.0, 2.0
PART_BONUS = 1.1  # a part goes before a tentative track
GATE_SIGMAS = 3.0
JUMP_RADII = 3.0
OLDEST_ECHO = 4  # frames; a torn picture shows a band of one that is at most this old
ACCELERATION = 0.1  # standard deviation in a frame for a free object, as a share of its radius and speed together


@inline
def ridden_to(track: Record, fit: Record) -> complex:
    return track.centre + fit.pace * track.flow + fit.shift


@inline
def rolled_to(track: Record, steps: int) -> complex:
    """Where its own velocity takes it."""
    if track.mode == FREE:
        return track.centre + steps * track.velocity
    return track.seen_at + (track.unseen + steps) * track.velocity


@inline
def free_variance(track: Record, steps: int) -> tuple[float, float, float]:
    """The Kalman filter's prediction for constant velocity: of the centre, of both, and of the velocity."""
    velocity = track.velocity_variance + steps * (ACCELERATION * (track.radius + length(track.velocity))) ** 2
    centre = track.centre_variance + 2 * steps * track.covariance + steps**2 * velocity
    return centre, track.covariance + steps * velocity, velocity


@step
def assign(
    scenes: np.ndarray,
    tracks: np.ndarray,
    detections: np.ndarray,
    notes: np.ndarray,
    reals: np.ndarray,
    whole: np.ndarray,
    fits: np.ndarray,
    offers: np.ndarray,
) -> int:
    """Make the pairs that are beyond dispute. Gives the number of offers that are left at the front of `offers`."""
    scene, fit, count = scenes[0], fits[0], 0
    if scene.steps and not scene.is_led:
        _note_firmness(scene, tracks, fit)
    for i in range(scene.rows):
        track = tracks[i]
        if track.state < TENTATIVE or track.detection != NONE:
            continue
        place = ridden_to(track, fit)
        span = length(place - track.seen_at) + length(rolled_to(track, scene.steps) - track.seen_at)
        echo = (OLDEST_ECHO + 0.5) * length(place - track.centre) * (track.misses < 2) + slack_px(track.radius)
        reach = max(1.5 * span + length(track.detour) + JUMP_RADII * track.radius + 4, echo)  # beyond every gate
        for k in range(first_from(reals[0], detections.size, place.real - reach), detections.size):
            j = whole[0, k]
            if reals[0, k] > place.real + reach:
                break
            if abs(detections[j].centre.imag - place.imag) <= reach and notes[j].owner == NONE and count < offers.size:
                offer = offers[count]
                offer.row, offer.number = i, j
                _value(scene, track, detections[j], fit, offer)
                count += offer.worth > 0
    return _settle(tracks, notes, offers, count, reals[1])


@inline
def _note_firmness(scene: Record, tracks: np.ndarray, fit: Record) -> None:
    """It is a belt if it has carried parts through the view, or carries most of them steadily one way."""
    is_belt = scene.rode_through > 1
    if fit.pairs == 0:
        scene.firm &= is_belt
        return
    radius, is_straight = (
        tracks[fit.row].radius,
        across(fit.step, scene.run) < 0.5 * along(fit.step, scene.run) / length(scene.run),
    )
    scene.run = scene.run + fit.step if is_straight else fit.step
    is_belt |= (
        fit.proven > max(2 * fit.vanished, 1) and length(scene.run) > radius and 4 * fit.spread < length(fit.step)
    )
    scene.firm = is_belt and length(fit.step) > 0.05 * radius * scene.gap


@inline
def _gate(worth: float, offset: complex, reach: float) -> float:
    distance = length(offset)
    return worth * (1 - 0.5 * distance / reach) if distance <= reach else 0.0


@step
def _value(scene: Record, track: Record, detection: Record, fit: Record, offer: Record) -> None:
    """The worth of a pair, by the best of the ways in which the track may have got there."""
    found, radius, sigma, steps = detection.centre, track.radius, noise(track, detection), scene.steps
    ridden, rolled, mode = ridden_to(track, fit), rolled_to(track, steps), track.mode
    travel, is_like = ridden - track.centre, resembles(track, detection)
    is_young, is_held = track.hits == 1, scene.firm and track.mode == RIDING and track.state == CONFIRMED
    if is_like:
        riding = 2 * slack_px(radius) + min(GATE_SIGMAS * np.sqrt(track.centre_variance + sigma**2), radius)
        riding = max(riding, radius * (track.misses == 0))
        free = 2 * slack_px(radius) + min(GATE_SIGMAS * np.sqrt(free_variance(track, steps)[0] + sigma**2), 2 * radius)
    else:  # another rim round the same centre
        riding = free = centring_px(min(radius, detection.radius))
    worth = _gate(ON_COURSE if mode == RIDING or is_young else CHANGED_COURSE, found - ridden, riding)
    if track.detour != 0:
        worth = max(worth, _gate(ON_COURSE, found - ridden + track.detour, riding))
    if mode == FREE or (track.misses <= 2 and not (is_young or is_held)):
        worth = max(worth, _gate(ON_COURSE if mode == FREE else CHANGED_COURSE, found - rolled, free))
    if mode == STANDING and not is_young:
        worth = max(worth, _gate(ON_COURSE, found - track.seen_at, min(free, 2 * slack_px(radius) + 2 * sigma)))
    elif is_like and (is_young or track.misses == 0):
        worth = max(worth, _gate(CHANGED_COURSE, found - track.seen_at, still_px(radius) + 2 * sigma))
    offer.is_echo = False
    if worth == 0 and steps and alike(detection.radius, radius):
        if is_held:
            behind = along(ridden - found, travel) / max(along(travel, travel), 1e-9)
            offer.is_echo = track.misses < 2 and 0.5 < behind < OLDEST_ECHO + 0.5
            lag = found - ridden + np.rint(behind) * travel
            worth = _gate(ECHOED, lag, still_px(radius) + 2 * sigma) * offer.is_echo
        elif track.misses == 0 and (is_young or (holds(scene, track.centre, radius) and holds(scene, found, radius))):
            # It was struck or pushed, or its speed is not yet known.
            start = ridden if is_young else rolled
            is_upstream = (
                scene.firm and along(found - track.seen_at, travel) < 0 and across(found - ridden, travel) < radius
            )
            worth = _gate(JUMPED, found - start, JUMP_RADII * radius + 0.5 * length(start - track.centre)) * (
                not is_upstream
            )
    likeness = 1 - 0.5 * min(abs(detection.radius - radius) / radius, 0.5)
    offer.worth = worth * likeness * (PART_BONUS if track.state == CONFIRMED else 1.0)


@step
def _settle(tracks: np.ndarray, notes: np.ndarray, offers: np.ndarray, count: int, sums: np.ndarray) -> int:
    """A pair that is worth as much as all its competitors together is part of the best assignment."""
    before = count + 1
    while 0 < count < before:
        before, first = count, tracks.size
        for k in range(count):
            sums[offers[k].row] = sums[first + offers[k].number] = 0.0
        for k in range(count):
            sums[offers[k].row] += offers[k].worth
            sums[first + offers[k].number] += offers[k].worth
        for k in range(count):
            offer = offers[k]
            is_open = tracks[offer.row].detection == NONE and notes[offer.number].owner == NONE
            if is_open and 3 * offer.worth >= sums[offer.row] + sums[first + offer.number]:
                notes[offer.number].owner = offer.row
                tracks[offer.row].detection = ECHO if offer.is_echo else offer.number
        count = 0
        for k in range(before):
            if tracks[offers[k].row].detection == NONE and notes[offers[k].number].owner == NONE:
                offers[count] = offers[k]
                count += 1
    return count


def settle_disputes(tracks: np.ndarray, notes: np.ndarray, offers: np.ndarray) -> None:
    """Make the best pairs of the offers that `assign` has left."""
    rows, row_of = np.unique(offers["row"], return_inverse=True)
    numbers, number_of = np.unique(offers["number"], return_inverse=True)
    worth, which = np.zeros((len(rows), len(numbers))), np.full((len(rows), len(numbers)), NONE)
    worth[row_of, number_of], which[row_of, number_of] = offers["worth"], np.arange(len(offers))
    chosen = which[cheapest_pairs(-worth)]
    won = offers[chosen[chosen != NONE]]
    notes["owner"][won["number"]] = won["row"]
    tracks["detection"][won["row"]] = np.where(won["is_echo"], ECHO, won["number"])
