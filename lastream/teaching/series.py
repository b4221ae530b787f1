"""The readings of one length on all the parts shown. It finds outliers, and notices if there are two sizes of part."""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lastream.teaching.samples import Sample
from lastream.values.errors import InputError
from lastream.values.measurement import Reading

# For normal data, the standard deviation over the median absolute deviation, and over the mean one.
MAD_TO_SIGMA = 1.4826
MEAN_DEVIATION_TO_SIGMA = 1.25
STRAY_SIGMAS = 6.0  # an outlier lies further than this from the median
MIN_STRAY_PX = 0.4  # a value nearer than this to the median is never an outlier
STRAY_FLAW_FACTOR = 2.5  # a flaw must be this many times the median to be an outlier
MIN_RELIABLE_COUNT = 8  # with fewer readings a spread can be tiny by chance, so only a gross difference counts
GROSS_SHARE = 0.03  # of the median
SECOND_SIZE_SHARE = 0.2  # a smaller share of the parts with an odd size are strays, not a second size


class ReadingSeries(NamedTuple):
    """The readings are in millimetres if the parts are calibrated. A part may have several readings, or none."""

    label: str  # the length's name in messages
    samples: list[Sample]  # the part of each reading
    values: np.ndarray
    sigmas: np.ndarray
    unit: str
    units_per_px: float

    @classmethod
    def of(cls, label: str, readings_px: Sequence[tuple[Sample, Reading]]) -> "ReadingSeries":
        scaled = [reading.scaled(sample.mm_per_px or 1) for sample, reading in readings_px]
        values, sigmas = np.array(scaled, float).reshape(-1, 2).T
        samples = [sample for sample, _ in readings_px]
        scales = [sample.mm_per_px for sample in samples if sample.mm_per_px]
        return cls(label, samples, values, sigmas, "mm" if scales else "px", float(np.median(scales or 1.0)))

    @classmethod
    def gauged(cls, samples: Sequence[Sample], quantity: str) -> "ReadingSeries":
        """Collect the gauge's reading of a quantity from each part that has one."""
        readings = [
            (sample, sample.measurement.px[quantity])
            for sample in samples
            if sample.measurement and quantity in sample.measurement.px
        ]
        return cls.of(quantity.replace("_", " "), readings)

    @classmethod
    def two_point(cls, samples: Sequence[Sample], quantity: str) -> "ReadingSeries":
        """Collect two readings from each part: the least and the greatest across it. Only a diameter's two differ."""
        readings = []
        for sample in samples:
            if sample.measurement and quantity in sample.measurement.px:
                mean, sigma = sample.measurement.px[quantity]
                below, above = sample.measurement.two_point.get(quantity, (0.0, 0.0))
                readings += [(sample, Reading(mean - below, sigma)), (sample, Reading(mean + above, sigma))]
        return cls.of(quantity.replace("_", " "), readings)

    @property
    def median(self) -> float:
        return float(np.median(self.values))

    @property
    def decimals(self) -> int:
        """The number of decimal places that resolves a twentieth of a pixel."""
        return max(int(np.ceil(-np.log10(self.units_per_px / 20))), 0)

    @property
    def range_text(self) -> str:
        low, high = self.format(self.values.min()), self.format(self.values.max())
        return f"{low} to {high}, median {self.format(self.median)}"

    def format(self, value: float) -> str:
        return f"{value:.{self.decimals}f}"

    def without(self, samples: Container[Sample]) -> "ReadingSeries":
        """Drop every reading of these parts."""
        is_kept = np.array([sample not in samples for sample in self.samples], bool)
        kept = [sample for sample in self.samples if sample not in samples]
        return self._replace(samples=kept, values=self.values[is_kept], sigmas=self.sigmas[is_kept])

    def strays(self, is_flaw: bool = False, sigmas: float = STRAY_SIGMAS) -> Iterator[tuple[Sample, str]]:
        """Yield the part of each outlier, with a reason for the user. A flaw is an outlier only if it is too large."""
        if len(self.values) < 3:
            return
        median = self.median
        max_deviation = max(sigmas * robust_sigma(self.values), self._min_real_difference(is_flaw))
        if is_flaw:
            max_deviation = max(max_deviation, (STRAY_FLAW_FACTOR - 1) * median)
        for sample, value, sigma in zip(self.samples, self.values, self.sigmas, strict=True):
            deviation = value - median if is_flaw else abs(value - median)
            if deviation > max(max_deviation, STRAY_SIGMAS * sigma):
                yield sample, f"{self.label} {self.format(value)} {self.unit}, against {self.format(median)} for most"

    def require_one_size(self) -> None:
        """Raise InputError if the parts fall into two groups. Limits round both would pass all that lies between."""
        values = np.sort(self.values)
        min_group = 1 if len(values) == 2 else max(2, round(SECOND_SIZE_SHARE * len(values)))
        gaps = np.diff(values)[min_group - 1 : len(values) - min_group]
        if not len(gaps):
            return
        groups = np.split(values, [min_group + int(gaps.argmax())])
        deviations = np.concatenate([group - np.median(group) for group in groups])
        sigma = MEAN_DEVIATION_TO_SIGMA * np.abs(deviations).mean()
        if gaps.max() > max(STRAY_SIGMAS * sigma, self._min_real_difference(is_flaw=False)):
            sizes = [f"{len(group):,} of {self.format(float(np.median(group)))} {self.unit}" for group in groups]
            raise InputError(
                f"These are two sizes of part, by {self.label}: {' and '.join(sizes)}. "
                "Teach one size at a time, or point at one with --example."
            )

    def _min_real_difference(self, is_flaw: bool) -> float:
        """Return the least difference between parts that counts, however small their spread is."""
        gross = GROSS_SHARE * self.median if not is_flaw and len(self.values) < MIN_RELIABLE_COUNT else 0.0
        return max(MIN_STRAY_PX * self.units_per_px, gross)


def robust_sigma(values: np.ndarray) -> float:
    """Estimate the standard deviation from the median absolute deviation, which a few outliers do not move."""
    return MAD_TO_SIGMA * float(np.median(np.abs(values - np.median(values))))
