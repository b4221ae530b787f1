"""Signs in the readings themselves that passes were given to the wrong parts.

Readings are (appraisers, rounds, parts, sizes), or for one appraiser's passes in order (passes, sizes).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import fdtri

# The limits were set on simulated studies; tests/offline/reports/test_grr_order.py holds how often they err.
FAR_SIGMAS = 6.0  # no pass lies this far from its part by chance
NEARER = 3.0  # a pass looks like another part if it is this many times nearer to that one
LEAST_NOISE_SHARE = 0.01  # of the spread of all readings; it stands in where the repeats are identical
BETTER_FIT = 9.0  # by which another labelling must lower the variance of the repeats, for it to be proposed
CHANCE = 1e-5  # that a better fit is luck
SHUFFLE_TRIALS = 2000
SHUFFLE_MARGIN = 1.25  # over the greatest gain in those trials; pure noise then passes it in under 1 study of 5,000
MEDIAN_DIFFERENCE = 0.954  # between two normal readings, in sigmas


class StrayPass(NamedTuple):
    """A pass that is far from the others of its part. All are indices."""

    appraiser: int
    round: int
    part: int
    looks_like: int | None  # another part, if one fits it


def strays(readings: np.ndarray) -> list[StrayPass]:
    unbiased = _without_bias(readings)
    scores = unbiased / _noise(unbiased)
    usual = np.median(scores, axis=(0, 1))
    found = []
    for appraiser, round_, part in np.argwhere(np.abs(scores - usual).max(axis=3) > FAR_SIGMAS).tolist():
        distances = np.linalg.norm(usual - scores[appraiser, round_, part], axis=1)
        nearest = int(distances.argmin())
        fits = NEARER * distances[nearest] < distances[part]
        found.append(StrayPass(appraiser, round_, part, nearest if fits else None))
    return found


def slipped(found: Sequence[StrayPass]) -> list[StrayPass]:
    """The first round with several passes that look like other parts. One alone may be a bad measurement."""
    rounds: dict[tuple[int, int], list[StrayPass]] = {}
    for stray in found:
        if stray.looks_like is not None:
            rounds.setdefault((stray.appraiser, stray.round), []).append(stray)
    return next((misplaced for misplaced in rounds.values() if len(misplaced) > 1), [])


def is_shuffled(readings: np.ndarray) -> bool:
    """Whether the rounds hold the same values in other orders, which hides strays by inflating the noise.

    Sorting each round always brings the rounds closer, and most where the readings are pure noise. So the gain from
    sorting must be over the greatest that noise gives in many trials.
    """
    noise = np.random.default_rng(0).normal(size=(*readings.shape[:3], SHUFFLE_TRIALS))
    return bool(_sorting_gain(readings).max() > SHUFFLE_MARGIN * _sorting_gain(noise).max())


def better_part_count(sequences: Sequence[np.ndarray], given: int) -> int | None:
    """Another number of parts, with which each appraiser's passes repeat more closely than chance explains."""
    shortest, total = min(map(len, sequences)), sum(map(len, sequences))
    has_repeats = given < shortest
    scatter_given = _scatter(sequences, given) if has_repeats else np.concatenate(sequences).var(axis=0)
    degrees_given = total - len(sequences) * (given if has_repeats else 1)
    for count in range(2, shortest // 2 + 1):
        if any(len(each) % count for each in sequences):
            continue
        if _fits_better(_scatter(sequences, count), total - len(sequences) * count, scatter_given, degrees_given):
            return count
    return None


def is_part_by_part(readings: np.ndarray) -> bool:
    """Whether each part had all its passes in a row, where they were taken for rounds."""
    appraisers, rounds, parts, sizes = readings.shape
    in_a_row = readings.reshape(appraisers, parts, rounds, sizes).var(axis=2).mean(axis=(0, 1))
    degrees = appraisers * parts * (rounds - 1)
    return _fits_better(in_a_row, degrees, readings.var(axis=1).mean(axis=(0, 1)), degrees)


def slip_place(passes: np.ndarray, part_count: int) -> int | None:
    """The index at which one pass is missing or, with one too many, of the extra one. None if that is not plain."""
    is_short = (len(passes) + 1) % part_count == 0
    is_long = (len(passes) - 1) % part_count == 0
    if is_short == is_long or len(passes) + 1 < 2 * part_count:
        return None
    if is_short:
        mended = [np.insert(passes, place, np.nan, axis=0) for place in range(len(passes) + 1)]
    else:
        mended = [np.delete(passes, place, axis=0) for place in range(len(passes))]
    scatters = np.array([_scatter([each], part_count) for each in mended]) / passes.var(axis=0)
    clearest = scatters[:, scatters.min(axis=0).argmin()]
    return int(clearest.argmin()) if BETTER_FIT * clearest.min() < 1 else None


def _fits_better(scatter: np.ndarray, degrees: int, scatter_given: np.ndarray, degrees_given: int) -> bool:
    """Whether, in any size, another labelling leaves far less variance than the given one, and not by chance."""
    ratio = max(fdtri(degrees_given, degrees, 1 - CHANCE), BETTER_FIT)
    return bool((ratio * scatter < scatter_given).any())


def _scatter(sequences: Sequence[np.ndarray], part_count: int) -> np.ndarray:
    """For each size, the variance of repeats, from passes that are one round apart."""
    differences = np.concatenate([each[part_count:] - each[:-part_count] for each in sequences])
    return np.nanmean(differences**2, axis=0) / 2


def _noise(readings: np.ndarray) -> np.ndarray:
    """For each size, the sigma between an appraiser's rounds or, if that is greater, between appraisers.

    Appraisers are compared by their sorted readings, so that one who had the parts in another order adds nothing.
    """
    sigmas = [LEAST_NOISE_SHARE * readings.std(axis=(0, 1, 2)), _sigma_between(readings.swapaxes(0, 1))]
    if len(readings) > 1:
        sigmas.append(_sigma_between(np.sort(readings, axis=2)))
    return np.max(sigmas, axis=0)


def _sigma_between(repeats: np.ndarray) -> np.ndarray:
    """Along the first of four axes, by a median that a few wrong passes do not move."""
    earlier, later = np.triu_indices(len(repeats), 1)
    return np.median(np.abs(repeats[earlier] - repeats[later]), axis=(0, 1, 2)) / MEDIAN_DIFFERENCE


def _without_bias(readings: np.ndarray) -> np.ndarray:
    """Less each appraiser's offset from the first. It is found from sorted readings, so wrong labels do not move it."""
    ranked = np.sort(readings.reshape(len(readings), -1, readings.shape[3]), axis=1)
    offsets = np.median(ranked - ranked[0], axis=1)
    return readings - offsets[:, None, None]


def _sorting_gain(readings: np.ndarray) -> np.ndarray:
    """For each size, by what factor the variance of repeats falls when each round is sorted."""
    as_labelled = readings.var(axis=1).mean(axis=(0, 1))
    as_sorted = np.sort(readings, axis=2).var(axis=1).mean(axis=(0, 1))
    least = (LEAST_NOISE_SHARE * readings.std(axis=(0, 1, 2))) ** 2
    return as_labelled / np.maximum(as_sorted, least)
