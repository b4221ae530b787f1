"""Pairs tracks with detections, so that the pairs together are the likeliest."""

import math

import numpy as np

from lastream.detection.ellipse import length
from lastream.detection.sorting import first_from
from lastream.kernels.jit import Record, inline, step
from lastream.tracking.likelihood import LOG_MISS, OLDEST_ECHO, is_held, ridden_to, rolled_to, weigh_pair
from lastream.tracking.linear_assignment import cheapest_pairs
from lastream.tracking.track import ECHO, NONE, TENTATIVE, Work, along, slack_px


@step
def assign(work: Work, detections: np.ndarray) -> int:
    """Make the pairs that are beyond dispute. Gives the number of offers left at the front of `work.offers`."""
    scene, fit, count = work.scenes[0], work.fits[0], 0
    for row in range(scene.rows):
        track = work.tracks[row]
        if track.state < TENTATIVE or track.detection != NONE:
            continue
        place, reach = ridden_to(track, fit), _reach(scene, track, fit)
        # The pair is set against a miss, and counts only as far as the track is likely to be real.
        log_prior = -LOG_MISS - math.log1p(math.exp(1 - track.log_odds))
        for k in range(first_from(work.xs, detections.size, place.real - reach), detections.size):
            number = work.by_x[k]
            if work.xs[k] > place.real + reach or count == work.offers.size:
                break
            offset = detections[number].centre - place
            if along(offset, offset) <= reach**2 and work.notes[number].owner == NONE:
                evidence, offer = weigh_pair(scene, track, detections[number], fit), work.offers[count]
                offer.row, offer.number = row, number
                offer.score, offer.is_echo = evidence.log_ratio + log_prior, evidence.is_echo
                count += offer.score > 0
    return _settle(work, count)


@inline
def _reach(scene: Record, track: Record, fit: Record) -> float:
    """From where the belt puts it. No pair is worth weighing beyond this."""
    place = ridden_to(track, fit)
    own = max(length(place - rolled_to(scene, track)), length(place - track.seen_at))
    echo = OLDEST_ECHO * length(place - track.centre) * (track.misses < 2) + slack_px(track.radius)
    radii = 1.5 if is_held(scene, track) else 3.0
    return max(own + length(track.velocity) + radii * track.radius + 3 * scene.jolt_px, echo)


@step
def _settle(work: Work, count: int) -> int:
    """A pair is in the best assignment if it scores as much as its track's and its detection's next best together."""
    tracks, notes, offers = work.tracks, work.notes, work.offers
    of_track, of_detection = work.track_bids, work.detection_bids
    before = count + 1
    while 0 < count < before:
        before = count
        for offer in offers[:before]:
            of_track[offer.row].best = of_track[offer.row].second = 0.0
            of_detection[offer.number].best = of_detection[offer.number].second = 0.0
        for offer in offers[:before]:
            _bid(of_track[offer.row], offer.score)
            _bid(of_detection[offer.number], offer.score)
        for offer in offers[:before]:
            rivals = _rival(of_track[offer.row], offer.score) + _rival(of_detection[offer.number], offer.score)
            if offer.score >= rivals and _is_open(work, offer):
                notes[offer.number].owner = offer.row
                tracks[offer.row].detection = ECHO if offer.is_echo else offer.number
        count = 0
        for k in range(before):
            if _is_open(work, offers[k]):
                offers[count] = offers[k]
                count += 1
    return count


@inline
def _bid(bids: Record, score: float) -> None:
    bids.second = max(bids.second, min(bids.best, score))
    bids.best = max(bids.best, score)


@inline
def _rival(bids: Record, score: float) -> float:
    return bids.second if score == bids.best else bids.best


@inline
def _is_open(work: Work, offer: Record) -> bool:
    return work.tracks[offer.row].detection == NONE and work.notes[offer.number].owner == NONE


def settle_disputes(work: Work, count: int) -> None:
    """Make the best pairs of the offers that `assign` has left."""
    offers = work.offers[:count]
    rows, row_of = np.unique(offers["row"], return_inverse=True)
    numbers, number_of = np.unique(offers["number"], return_inverse=True)
    scores, which = np.zeros((len(rows), len(numbers))), np.full((len(rows), len(numbers)), NONE)
    scores[row_of, number_of] = offers["score"]
    which[row_of, number_of] = np.arange(count)
    chosen = which[cheapest_pairs(-scores)]
    won = offers[chosen[chosen != NONE]]
    work.notes["owner"][won["number"]] = won["row"]
    work.tracks["detection"][won["row"]] = np.where(won["is_echo"], ECHO, won["number"])
