"""Sets a limit on how far a part may be from the taught ones, from the distances of good parts that were held out."""

import math

import numpy as np

MAD_TO_SIGMA = 1.4826
_Z90, _Z95 = 1.2816, 1.6449  # percentiles of the standard normal distribution
_TAIL_EFFICIENCY = 0.27  # degrees of freedom for each part, of a spread from the median and the 90th percentile

# These were set on bottle mouths, castings, biscuits and ray-traced washers.
PASS_RATE = 0.972  # of good parts, if their distances are log-normal with the tail that was seen
_MAX_SIGMAS = 3.0  # from the median log distance to the limit
_MIN_SPREAD = 0.1  # of the log distance
_FEW_PARTS, _FEW_PARTS_SIGMAS = 12, 2.0  # with fewer parts than the first, the limit is at the second
_HEAVIEST_TAIL = 2.0  # times the spread of the bulk; a heavier tail is bad parts that were not found to be strays


def prediction_limit(distances: np.ndarray, pass_rate: float, parts: int) -> float:
    """Return the distance within which `pass_rate` of new good parts should lie.

    It is set by the distribution's tail and not by the worst distance, which one odd part would decide.
    """
    from scipy.special import stdtrit  # here, as only teaching needs it

    logs = np.log(distances.clip(1e-3))
    middle, high = np.quantile(logs, [0.5, 0.9])
    spread = min((high - middle) / _Z90, _HEAVIEST_TAIL * MAD_TO_SIGMA * np.median(np.abs(logs - middle)))
    if pass_rate > PASS_RATE:  # in a pack the tail is heavy with good parts
        spread = (spread + max(spread, (float(np.quantile(logs, 0.95)) - middle) / _Z95)) / 2
    factor = float(stdtrit(max(_TAIL_EFFICIENCY * parts, 1), pass_rate)) * math.sqrt(1 + math.pi / 2 / parts)
    sigmas = min(factor, _MAX_SIGMAS)  # the factor is that of a prediction interval about a median
    if _are_few(distances, parts):  # they show no tail, so err towards rejecting good parts
        sigmas = _FEW_PARTS_SIGMAS
        spread = min(spread, MAD_TO_SIGMA * np.median(np.abs(logs - middle)))
    return float(np.exp(middle + sigmas * max(spread, _MIN_SPREAD)))


def cell_limit(distances: np.ndarray, pass_rate: float, parts: int) -> float:
    """Return the limit on the distance of a part's cells.

    Nothing is known of what lies beyond the worst good part, and faint defects do, so the limit ends there. Among a
    few parts, a single outlier does not count. Two or more show that good parts have a long tail.
    """
    limit = prediction_limit(distances, pass_rate, parts)
    if _are_few(distances, parts):
        is_within = distances <= limit
        if np.count_nonzero(~is_within) > 1:
            return limit
        return float(distances.max(where=is_within, initial=narrowest_limit(distances, _FEW_PARTS_SIGMAS)))
    if pass_rate > PASS_RATE:  # a pack passes only if all its parts do, which needs room for rarer ones than were seen
        return limit
    return min(limit, float(distances.max(initial=narrowest_limit(distances))))


def narrowest_limit(distances: np.ndarray, sigmas: float = _MAX_SIGMAS) -> float:
    """Return the limit that parts with this median distance need, however uniform they are."""
    return float(np.median(distances)) * math.exp(sigmas * _MIN_SPREAD)


def _are_few(distances: np.ndarray, parts: int) -> bool:
    return min(len(distances), 2 * parts) < _FEW_PARTS
