"""Pairs tracks with detections, so that the pairs together are the likeliest.

Most pairs have no serious rival, and a kernel makes them. The few that are left go to the linear assignment solver.
"""

import math

import numpy as np

from lastream.detection.ellipse import length
from lastream.detection.sorting import lower_bound
from lastream.kernels.jit import Record, inline, int64, step
from lastream.tracking.likelihood import (
    LOG_MISS,
    MAX_STALE_FRAMES,
    is_fixed_to_belt,
    place_by_belt,
    place_by_own_velocity,
    weigh_pair,
)
from lastream.tracking.linear_assignment import cheapest_pairs
from lastream.tracking.track import NONE, STALE, TENTATIVE, TrackerArrays, dot, slack_px


@step
def assign_clear_pairs(arrays: TrackerArrays, detections: np.ndarray) -> int:
    """Score the candidate pairs, and make those that no other choice could beat.

    Returns the number of contested candidates, which are left at the front of `arrays.candidates`.
    """
    scene, fit = arrays.scenes[0], arrays.fits[0]
    count = int64(0)
    for row in range(scene.used_rows):
        track = arrays.tracks[row]
        if track.state < TENTATIVE or track.detection != NONE:
            continue
        place = place_by_belt(track, fit)
        gate_px = _gate_px(scene, track, fit)
        # The pair is set against a miss, and counts only as far as the track is likely to be real.
        log_prior = -LOG_MISS - math.log1p(math.exp(1 - track.log_odds))
        for k in range(lower_bound(arrays.sorted_xs, detections.size, place.real - gate_px), detections.size):
            if arrays.sorted_xs[k] > place.real + gate_px or count == arrays.candidates.size:
                break
            number = arrays.by_x[k]
            offset = detections[number].centre - place
            if dot(offset, offset) <= gate_px**2 and arrays.notes[number].owner == NONE:
                evidence = weigh_pair(scene, track, detections[number], fit)
                score = evidence.log_ratio + log_prior
                if score > 0:
                    pair = arrays.candidates[count]
                    pair.row = row
                    pair.number = number
                    pair.score = score
                    pair.is_stale = evidence.is_stale
                    count += 1
    return _accept_dominant_pairs(arrays, count)


@inline
def _gate_px(scene: Record, track: Record, fit: Record) -> float:
    """The radius within which detections are scored for a track, round the place where the belt puts it."""
    place = place_by_belt(track, fit)
    off_belt_px = max(length(place - place_by_own_velocity(scene, track)), length(place - track.seen_at))
    radii = 1.5 if is_fixed_to_belt(scene, track) else 3.0
    gate_px = off_belt_px + length(track.velocity) + radii * track.radius + 3 * scene.jolt_px
    stale_px = MAX_STALE_FRAMES * length(place - track.centre) if track.misses < 2 else 0.0
    return max(gate_px, stale_px + slack_px(track.radius))


@step
def _accept_dominant_pairs(arrays: TrackerArrays, count: int) -> int:
    """Make each pair that scores as much as its track's and its detection's next best together.

    Such a pair is in the best assignment. Making it removes its rivals, so this is repeated until nothing changes.
    Returns the number of candidates that are left.
    """
    track_scores, detection_scores = arrays.track_scores, arrays.detection_scores
    while count > 0:
        candidates = arrays.candidates[:count]
        _find_top_scores(arrays, candidates)
        for pair in candidates:
            rival_for_track = _rival_score(track_scores[pair.row], pair.score)
            rival_for_detection = _rival_score(detection_scores[pair.number], pair.score)
            if pair.score >= rival_for_track + rival_for_detection and _are_both_free(arrays, pair):
                arrays.notes[pair.number].owner = pair.row
                arrays.tracks[pair.row].detection = STALE if pair.is_stale else pair.number
        kept = 0
        for k in range(count):
            if _are_both_free(arrays, candidates[k]):
                candidates[kept] = candidates[k]
                kept += 1
        if kept == count:
            break
        count = kept
    return count


@inline
def _find_top_scores(arrays: TrackerArrays, candidates: np.ndarray) -> None:
    """Find the two best scores of each track, and of each detection, among these candidates."""
    track_scores, detection_scores = arrays.track_scores, arrays.detection_scores
    for pair in candidates:
        track_scores[pair.row].best = track_scores[pair.row].second = 0.0
        detection_scores[pair.number].best = detection_scores[pair.number].second = 0.0
    for pair in candidates:
        _add_score(track_scores[pair.row], pair.score)
        _add_score(detection_scores[pair.number], pair.score)


@inline
def _add_score(top: Record, score: float) -> None:
    top.second = max(top.second, min(top.best, score))
    top.best = max(top.best, score)


@inline
def _rival_score(top: Record, score: float) -> float:
    """The best score other than this one."""
    return top.second if score == top.best else top.best


@inline
def _are_both_free(arrays: TrackerArrays, pair: Record) -> bool:
    return arrays.tracks[pair.row].detection == NONE and arrays.notes[pair.number].owner == NONE


def assign_contested_pairs(arrays: TrackerArrays, count: int) -> None:
    """Make the best set of pairs from the `count` candidates that `assign_clear_pairs` has left."""
    candidates = arrays.candidates[:count]
    rows, matrix_rows = np.unique(candidates["row"], return_inverse=True)
    numbers, matrix_columns = np.unique(candidates["number"], return_inverse=True)
    scores = np.zeros((len(rows), len(numbers)))
    scores[matrix_rows, matrix_columns] = candidates["score"]
    candidate_at = np.full(scores.shape, NONE)
    candidate_at[matrix_rows, matrix_columns] = np.arange(count)
    chosen = candidate_at[cheapest_pairs(-scores)]
    pairs = candidates[chosen[chosen != NONE]]
    arrays.notes["owner"][pairs["number"]] = pairs["row"]
    arrays.tracks["detection"][pairs["row"]] = np.where(pairs["is_stale"], STALE, pairs["number"])
