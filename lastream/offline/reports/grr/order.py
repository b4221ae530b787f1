"""Looks in a gauge study's readings for signs that passes were assigned to the wrong parts.

`readings` has the shape (appraisers, rounds, parts, sizes). A sequence is one appraiser's passes in the order in which
they were made, with the shape (passes, sizes).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import fdtri

# The limits were set on simulated studies; tests/offline/reports/test_grr_order.py holds how often they err.
FAR_SIGMAS = 6.0  # no pass lies this far from its part by chance
NEARER_FACTOR = 3.0  # a pass looks like another part if it is this many times nearer to that one
MIN_NOISE_SHARE = 0.01  # the noise is at least this share of the spread of all readings, even if repeats are equal
BETTER_FIT_FACTOR = 9.0  # another labelling is proposed only if it lowers the variance of repeats by this factor
SIGNIFICANCE = 1e-5  # and only if an F-test gives this p-value or less
SHUFFLE_TRIALS = 2000  # studies of pure noise that `is_shuffled` simulates
SHUFFLE_MARGIN = 1.25  # times the greatest gain in those trials; pure noise exceeds that in under 1 study of 5,000
MEDIAN_DIFFERENCE = 0.954  # the median absolute difference between two normal readings, in sigmas


class StrayPass(NamedTuple):
    """A pass whose sizes are far from those of its part's other passes. Every field is an index from 0."""

    appraiser: int
    round: int
    part: int
    looks_like: int | None  # another part, if one fits it


def stray_passes(readings: np.ndarray) -> list[StrayPass]:
    """Return the passes that lie more than FAR_SIGMAS from their part's median in any size."""
    unbiased = _without_bias(readings)
    scores = unbiased / _noise_sigma(unbiased)
    part_medians = np.median(scores, axis=(0, 1))
    is_far = np.abs(scores - part_medians).max(axis=3) > FAR_SIGMAS
    strays = []
    for appraiser, round_, part in np.argwhere(is_far).tolist():
        distances = np.linalg.norm(part_medians - scores[appraiser, round_, part], axis=1)
        nearest = int(distances.argmin())
        fits = NEARER_FACTOR * distances[nearest] < distances[part]
        strays.append(StrayPass(appraiser, round_, part, nearest if fits else None))
    return strays


def first_slipped_round(strays: Sequence[StrayPass]) -> list[StrayPass]:
    """Return the strays of the first round in which several look like other parts. One alone may be a bad reading."""
    rounds: dict[tuple[int, int], list[StrayPass]] = {}
    for stray in strays:
        if stray.looks_like is not None:
            rounds.setdefault((stray.appraiser, stray.round), []).append(stray)
    return next((misplaced for misplaced in rounds.values() if len(misplaced) > 1), [])


def is_shuffled(readings: np.ndarray) -> bool:
    """Return whether the rounds hold the same values in different orders, which inflates the noise and hides strays.

    Sorting each round always brings the rounds closer, and most where the readings are pure noise. So the gain from
    sorting must be over the greatest that noise gives in many trials.
    """
    noise = np.random.default_rng(0).normal(size=(*readings.shape[:3], SHUFFLE_TRIALS))
    return bool(_sorting_gain(readings).max() > SHUFFLE_MARGIN * _sorting_gain(noise).max())


def better_part_count(sequences: Sequence[np.ndarray], given: int) -> int | None:
    """Return a number of parts with which the passes repeat far more closely than with `given`, if there is one."""
    shortest = min(map(len, sequences))
    total = sum(map(len, sequences))
    if given < shortest:
        variance_given = _repeat_variance(sequences, given)
        degrees_given = total - len(sequences) * given
    else:  # no pass would be a repeat, so the spread of all the readings stands in
        variance_given = np.concatenate(sequences).var(axis=0)
        degrees_given = total - len(sequences)
    for count in range(2, shortest // 2 + 1):
        if any(len(sequence) % count for sequence in sequences):
            continue
        degrees = total - len(sequences) * count
        if _fits_better(_repeat_variance(sequences, count), degrees, variance_given, degrees_given):
            return count
    return None


def is_part_by_part(readings: np.ndarray) -> bool:
    """Return whether each part had all its passes in a row, instead of one in each round."""
    appraisers, rounds, parts, sizes = readings.shape
    variance_in_a_row = readings.reshape(appraisers, parts, rounds, sizes).var(axis=2).mean(axis=(0, 1))
    variance_in_rounds = readings.var(axis=1).mean(axis=(0, 1))
    degrees = appraisers * parts * (rounds - 1)
    return _fits_better(variance_in_a_row, degrees, variance_in_rounds, degrees)


def slip_index(sequence: np.ndarray, part_count: int) -> int | None:
    """Return where one pass is missing from a sequence, or which one is too many. None if the sizes do not show it.

    It tries the repair at every index, and takes the one after which the rounds agree best.
    """
    is_short = (len(sequence) + 1) % part_count == 0
    is_long = (len(sequence) - 1) % part_count == 0
    if is_short == is_long or len(sequence) + 1 < 2 * part_count:
        return None
    if is_short:
        repairs = (np.insert(sequence, index, np.nan, axis=0) for index in range(len(sequence) + 1))
    else:
        repairs = (np.delete(sequence, index, axis=0) for index in range(len(sequence)))
    variance_shares = np.array([_repeat_variance([repair], part_count) for repair in repairs]) / sequence.var(axis=0)
    clearest_size = variance_shares.min(axis=0).argmin()
    shares = variance_shares[:, clearest_size]
    return int(shares.argmin()) if BETTER_FIT_FACTOR * shares.min() < 1 else None


def _fits_better(variance: np.ndarray, degrees: int, variance_given: np.ndarray, degrees_given: int) -> bool:
    """Return whether, in any size, another labelling leaves far less variance than the given one, beyond chance."""
    ratio = max(fdtri(degrees_given, degrees, 1 - SIGNIFICANCE), BETTER_FIT_FACTOR)
    return bool((ratio * variance < variance_given).any())


def _repeat_variance(sequences: Sequence[np.ndarray], part_count: int) -> np.ndarray:
    """Estimate each size's variance of repeats, from the differences between passes that are one round apart."""
    differences = np.concatenate([each[part_count:] - each[:-part_count] for each in sequences])
    return np.nanmean(differences**2, axis=0) / 2


def _noise_sigma(readings: np.ndarray) -> np.ndarray:
    """Return, for each size, the sigma between an appraiser's rounds or, if that is greater, between appraisers.

    Appraisers are compared by their sorted readings, so that one who had the parts in another order adds nothing.
    """
    sigmas = [MIN_NOISE_SHARE * readings.std(axis=(0, 1, 2)), _sigma_between(readings.swapaxes(0, 1))]
    if len(readings) > 1:
        sigmas.append(_sigma_between(np.sort(readings, axis=2)))
    return np.max(sigmas, axis=0)


def _sigma_between(repeats: np.ndarray) -> np.ndarray:
    """Estimate each size's sigma along the first of the four axes, by a median that a few wrong passes do not move."""
    earlier, later = np.triu_indices(len(repeats), 1)
    return np.median(np.abs(repeats[earlier] - repeats[later]), axis=(0, 1, 2)) / MEDIAN_DIFFERENCE


def _without_bias(readings: np.ndarray) -> np.ndarray:
    """Subtract each appraiser's offset from the first one. It comes from sorted readings, so labels play no part."""
    ranked = np.sort(readings.reshape(len(readings), -1, readings.shape[3]), axis=1)
    offsets = np.median(ranked - ranked[0], axis=1)
    return readings - offsets[:, None, None]


def _sorting_gain(readings: np.ndarray) -> np.ndarray:
    """Return, for each size, the factor by which the variance of repeats falls when each round is sorted."""
    as_labelled = readings.var(axis=1).mean(axis=(0, 1))
    as_sorted = np.sort(readings, axis=2).var(axis=1).mean(axis=(0, 1))
    min_variance = (MIN_NOISE_SHARE * readings.std(axis=(0, 1, 2))) ** 2
    return as_labelled / np.maximum(as_sorted, min_variance)
