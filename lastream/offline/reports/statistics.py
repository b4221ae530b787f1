"""Control limits and indices of capability. An index that the data cannot support is withheld, with the reason."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MIN_PARTS = 30  # for Cp to Ppk; the 95 % interval of an index is then about a quarter of it either way
MIN_SETTLED_SUBGROUPS = 25  # with fewer, the indices are called provisional
MIN_PASSES = 25  # of a master part, for Cg and Cgk
GAUGE_SHARE = 0.2  # the share of the tolerance that the gauge's six sigmas may take up
Z_95 = 1.96


class Tolerance(NamedTuple):
    """The lower and upper specification limits of a size. None is no limit."""

    low: float | None = None
    high: float | None = None

    @property
    def limits(self) -> list[float]:
        return [limit for limit in self if limit is not None]

    def count_outside(self, values: np.ndarray) -> int:
        return int(self.is_outside(values).sum())

    def is_outside(self, values: np.ndarray) -> np.ndarray:
        low = -math.inf if self.low is None else self.low
        high = math.inf if self.high is None else self.high
        return (values < low) | (values > high)


class CapabilityIndex(NamedTuple):
    """An index such as Cpk, or the reason why the data cannot support it."""

    value: float | None
    withheld: str = ""  # why there is no value


class ControlChart(NamedTuple):
    """Shewhart's charts of the means and standard deviations of subgroups."""

    size: int  # of each subgroup
    means: np.ndarray
    deviations: np.ndarray

    @property
    def sigma(self) -> float:
        """The standard deviation within subgroups."""
        return float(self.deviations.mean()) / c4(self.size)

    @property
    def mean_lines(self) -> tuple[float, float, float]:
        """The lower control limit, the centre line and the upper control limit of the chart of means."""
        centre = float(self.means.mean())
        half_width = 3 * self.sigma / math.sqrt(self.size)
        return centre - half_width, centre, centre + half_width

    @property
    def deviation_lines(self) -> tuple[float, float, float]:
        """The same three lines for the chart of standard deviations."""
        centre = float(self.deviations.mean())
        half_width = 3 * self.sigma * math.sqrt(1 - c4(self.size) ** 2)
        return max(centre - half_width, 0.0), centre, centre + half_width

    @property
    def signals(self) -> int:
        """The number of subgroups that are beyond the control limits of either chart."""
        mean_is_out = is_beyond_limits(self.means, self.mean_lines)
        deviation_is_out = is_beyond_limits(self.deviations, self.deviation_lines)
        return int((mean_is_out | deviation_is_out).sum())


def is_beyond_limits(points: np.ndarray, lines: tuple[float, float, float]) -> np.ndarray:
    """Return a mask of the points that are beyond a chart's control limits by more than a rounding error."""
    lower, centre, upper = lines
    rounding = 1e-12 * abs(centre)
    return (points < lower - rounding) | (points > upper + rounding)


def c4(size: int) -> float:
    """Return the bias correction c4: the expected s over sigma, for normal samples of this size."""
    return math.sqrt(2 / (size - 1)) * math.exp(math.lgamma(size / 2) - math.lgamma((size - 1) / 2))


def subgroups(sequences: Sequence[np.ndarray], size: int) -> np.ndarray:
    """Cut each sequence into rows of `size` consecutive values. What is left over at the end of each is dropped."""
    return np.concatenate([values[: len(values) // size * size].reshape(-1, size) for values in sequences])


def control_chart(groups: np.ndarray) -> ControlChart | None:
    """Chart subgroups that are given as rows. Return None if there are fewer than two."""
    if len(groups) < 2:
        return None
    deviations = (groups - groups[:, :1]).std(axis=1, ddof=1)  # about the first value, as in `sample_sigma`
    return ControlChart(groups.shape[1], groups.mean(axis=1), deviations)


def sample_sigma(values: np.ndarray) -> float:
    """Return the sample standard deviation. The first value is subtracted, so equal values give exactly 0."""
    return float((values - values[0]).std(ddof=1)) if len(values) > 1 else math.nan


def process_indices(
    mean: float, sigma: float, count: int, tolerance: Tolerance
) -> tuple[CapabilityIndex, CapabilityIndex]:
    """Return Cp and Cpk, given the sigma within subgroups, or Pp and Ppk, given the overall sigma."""
    low, high = tolerance
    why = _why_unsupported(sigma, count, MIN_PARTS, "parts") if tolerance.limits else "no limits"
    if why:
        return CapabilityIndex(None, why), CapabilityIndex(None, why)
    room_below = math.inf if low is None else mean - low
    room_above = math.inf if high is None else high - mean
    actual = CapabilityIndex(min(room_below, room_above) / (3 * sigma))
    if low is None or high is None:
        return CapabilityIndex(None, "one limit only"), actual
    return CapabilityIndex((high - low) / (6 * sigma)), actual


def gauge_indices(
    bias: float, sigma: float, count: int, tolerance: Tolerance
) -> tuple[CapabilityIndex, CapabilityIndex]:
    """Return Cg and Cgk of a type 1 gauge study."""
    low, high = tolerance
    if low is None or high is None:
        return CapabilityIndex(None, "needs both limits"), CapabilityIndex(None, "needs both limits")
    if why := _why_unsupported(sigma, count, MIN_PASSES, "passes"):
        return CapabilityIndex(None, why), CapabilityIndex(None, why)
    allowed = GAUGE_SHARE * (high - low)
    return CapabilityIndex(allowed / (6 * sigma)), CapabilityIndex((allowed / 2 - abs(bias)) / (3 * sigma))


def ppk_interval(index: float, count: int) -> tuple[float, float]:
    """Return Bissell's approximate 95 % confidence interval for Ppk."""
    half_width = Z_95 * math.sqrt(1 / (9 * count) + index**2 / (2 * (count - 1)))
    return index - half_width, index + half_width


def looks_normal(values: np.ndarray) -> bool:
    """Return False only if the skew or the excess kurtosis is large, and also beyond three standard errors."""
    centred = values - values.mean()
    scores = centred / centred.std()
    squares = scores * scores
    skew = (squares * scores).mean()
    excess_kurtosis = (squares * squares).mean() - 3
    error = math.sqrt(6 / len(values))  # the skew's standard error; that of the kurtosis is twice as large
    return bool(abs(skew) < max(0.5, 3 * error) and abs(excess_kurtosis) < max(1.0, 6 * error))


def _why_unsupported(sigma: float, count: int, min_count: int, noun: str) -> str:
    if count < min_count:
        return f"needs {min_count} {noun}, has {count}"
    return "" if sigma > 0 else "the values do not vary"
