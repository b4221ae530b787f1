"""Control limits and indices of capability. An index that the data cannot support is withheld, with the reason."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LEAST_PARTS = 30  # the 95 % interval of an index is then about a quarter of it either way
SETTLED_SUBGROUPS = 25
LEAST_PASSES = 25
GAUGE_SHARE = 0.2  # of the tolerance, which the gauge's six sigmas may take up
Z_95 = 1.96


class Tolerance(NamedTuple):
    low: float | None = None
    high: float | None = None

    @property
    def limits(self) -> list[float]:
        return [limit for limit in self if limit is not None]

    def outside(self, values: np.ndarray) -> int:
        return int(self.is_outside(values).sum())

    def is_outside(self, values: np.ndarray) -> np.ndarray:
        low = -math.inf if self.low is None else self.low
        high = math.inf if self.high is None else self.high
        return (values < low) | (values > high)


class Index(NamedTuple):
    value: float | None
    withheld: str = ""  # why there is no value


class ControlChart(NamedTuple):
    """Shewhart's charts of the means and standard deviations of subgroups."""

    size: int
    means: np.ndarray
    deviations: np.ndarray

    @property
    def sigma(self) -> float:
        """The standard deviation within subgroups."""
        return float(self.deviations.mean()) / c4(self.size)

    @property
    def mean_lines(self) -> tuple[float, float, float]:
        centre, reach = float(self.means.mean()), 3 * self.sigma / math.sqrt(self.size)
        return centre - reach, centre, centre + reach

    @property
    def deviation_lines(self) -> tuple[float, float, float]:
        centre, reach = float(self.deviations.mean()), 3 * self.sigma * math.sqrt(1 - c4(self.size) ** 2)
        return max(centre - reach, 0.0), centre, centre + reach

    @property
    def signals(self) -> int:
        """Subgroups beyond the limits of either chart."""
        return int((beyond(self.means, self.mean_lines) | beyond(self.deviations, self.deviation_lines)).sum())


def beyond(points: np.ndarray, lines: tuple[float, float, float]) -> np.ndarray:
    rounding = 1e-12 * abs(lines[1])
    return (points < lines[0] - rounding) | (points > lines[2] + rounding)


def c4(size: int) -> float:
    """The mean of s over sigma, for normal samples of this size."""
    return math.sqrt(2 / (size - 1)) * math.exp(math.lgamma(size / 2) - math.lgamma((size - 1) / 2))


def subgroups(sequences: Sequence[np.ndarray], size: int) -> np.ndarray:
    """Rows of consecutive values. None spans two sequences, and what is left over at the end of each is not used."""
    return np.concatenate([values[: len(values) // size * size].reshape(-1, size) for values in sequences])


def control_chart(groups: np.ndarray) -> ControlChart | None:
    if len(groups) < 2:
        return None
    return ControlChart(groups.shape[1], groups.mean(axis=1), (groups - groups[:, :1]).std(axis=1, ddof=1))


def deviation(values: np.ndarray) -> float:
    """The sample standard deviation. Taken about the first value, it is exactly 0 where all are equal."""
    return float((values - values[0]).std(ddof=1)) if len(values) > 1 else math.nan


def process_indices(mean: float, sigma: float, count: int, tolerance: Tolerance) -> tuple[Index, Index]:
    """Cp and Cpk from the sigma within subgroups, or Pp and Ppk from the overall one."""
    low, high = tolerance
    why = _unsupported(sigma, count, LEAST_PARTS, "parts") if tolerance.limits else "no limits"
    if why:
        return Index(None, why), Index(None, why)
    room = min(math.inf if low is None else mean - low, math.inf if high is None else high - mean)
    potential = Index(None, "one limit only") if low is None or high is None else Index((high - low) / (6 * sigma))
    return potential, Index(room / (3 * sigma))


def gauge_indices(bias: float, sigma: float, count: int, tolerance: Tolerance) -> tuple[Index, Index]:
    """Cg and Cgk of a type 1 study."""
    low, high = tolerance
    if low is None or high is None:
        return Index(None, "needs both limits"), Index(None, "needs both limits")
    if why := _unsupported(sigma, count, LEAST_PASSES, "passes"):
        return Index(None, why), Index(None, why)
    allowed = GAUGE_SHARE * (high - low)
    return Index(allowed / (6 * sigma)), Index((allowed / 2 - abs(bias)) / (3 * sigma))


def interval(index: float, count: int) -> tuple[float, float]:
    """Bissell's approximate 95 % interval for Ppk."""
    reach = Z_95 * math.sqrt(1 / (9 * count) + index**2 / (2 * (count - 1)))
    return index - reach, index + reach


def looks_normal(values: np.ndarray) -> bool:
    """False only if the skew or the excess kurtosis is large, and also beyond three standard errors."""
    centred = values - values.mean()
    scores = centred / centred.std()
    squares = scores * scores
    skew = (squares * scores).mean()
    excess = (squares * squares).mean() - 3  # of the kurtosis
    error = math.sqrt(6 / len(values))  # the skew's standard error; that of the excess is twice as large
    return bool(abs(skew) < max(0.5, 3 * error) and abs(excess) < max(1.0, 6 * error))


def _unsupported(sigma: float, count: int, least: int, noun: str) -> str:
    if count < least:
        return f"needs {least} {noun}, has {count}"
    return "" if sigma > 0 else "the values do not vary"
