"""The readings of one length on all the parts shown: finds outliers, and notices two sizes of part."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lastream.teaching.samples import SECOND_SIZE_SHARE, Sample
from lastream.values.errors import InputError
from lastream.values.measurement import Reading

MAD_TO_SIGMA = 1.4826
STRAY_SIGMAS = 6.0
LEAST_STRAY_PX = 0.4  # a value nearer than this to the median is never an outlier
FLAW_FACTOR = 2.5  # a flaw must be this many times the median to be an outlier
SURE_COUNT = 8  # with fewer parts a spread can be tiny by chance, so only a gross difference counts
GROSS_SHARE = 0.03  # of the diameter


class ReadingSeries(NamedTuple):
    """In millimetres if the parts are calibrated. A part may have several readings, or none."""

    label: str
    samples: list[Sample]
    values: np.ndarray
    sigmas: np.ndarray
    unit: str
    pixel: float  # a pixel's length in that unit

    @classmethod
    def of(cls, label: str, readings_px: Sequence[tuple[Sample, Reading]]) -> "ReadingSeries":
        pairs = [reading.scaled(sample.mm_per_px or 1) for sample, reading in readings_px]
        values, sigmas = np.array(pairs, float).reshape(-1, 2).T
        samples = [sample for sample, _ in readings_px]
        scales = [sample.mm_per_px for sample in samples if sample.mm_per_px]
        return cls(label, samples, values, sigmas, "mm" if scales else "px", float(np.median(scales or 1.0)))

    @classmethod
    def gauged(cls, samples: Sequence[Sample], quantity: str) -> "ReadingSeries":
        readings = [(s, s.measurement.px[quantity]) for s in samples if s.measurement and quantity in s.measurement.px]
        return cls.of(quantity.replace("_", " "), readings)

    @classmethod
    def two_point(cls, samples: Sequence[Sample], quantity: str) -> "ReadingSeries":
        """As `gauged`, but a diameter has two readings: the least and the greatest across the part."""
        readings = [
            (sample, Reading(reading.value + offset, reading.sigma))
            for sample in samples
            if (part := sample.measurement) and (reading := part.px.get(quantity))
            for offset in np.multiply(part.two_point.get(quantity, 0), (-1, 1)).tolist()
        ]
        return cls.of(quantity.replace("_", " "), readings)

    @property
    def median(self) -> float:
        return float(np.median(self.values))

    @property
    def decimals(self) -> int:
        """Decimal places that resolve a twentieth of a pixel."""
        return max(int(np.ceil(-np.log10(self.pixel / 20))), 0)

    @property
    def seen(self) -> str:
        return f"{self.text(self.values.min())} to {self.text(self.values.max())}, median {self.text(self.median)}"

    def text(self, value: float) -> str:
        return f"{value:.{self.decimals}f}"

    def without(self, samples: Sequence[Sample] | dict[Sample, str]) -> "ReadingSeries":
        kept = np.array([sample not in samples for sample in self.samples], bool)
        left = [sample for sample, is_kept in zip(self.samples, kept, strict=True) if is_kept]
        return self._replace(samples=left, values=self.values[kept], sigmas=self.sigmas[kept])

    def strays(self, is_flaw: bool = False, sigmas: float = STRAY_SIGMAS) -> Iterator[tuple[Sample, str]]:
        """The outliers, which would widen the limits, each with why it is one."""
        if len(self.values) < 3:
            return
        median = self.median
        reach = max(sigmas * robust_sigma(self.values), self._least_difference(is_flaw))
        if is_flaw:
            reach = max(reach, (FLAW_FACTOR - 1) * median)
        for sample, value, sigma in zip(self.samples, self.values, self.sigmas, strict=True):
            if (value - median if is_flaw else abs(value - median)) > max(reach, STRAY_SIGMAS * sigma):
                yield sample, f"{self.label} {self.text(value)} {self.unit}, against {self.text(median)} for most"

    def require_one_size(self) -> None:
        """Raises InputError if the parts fall into two groups. Limits round both would pass all that lies between."""
        values = np.sort(self.values)
        least = 1 if len(values) == 2 else max(2, round(SECOND_SIZE_SHARE * len(values)))
        gaps = np.diff(values)[least - 1 : len(values) - least]
        if not len(gaps):
            return
        groups = np.split(values, [least + int(gaps.argmax())])
        spread = 1.25 * np.abs(np.concatenate([group - np.median(group) for group in groups])).mean()
        if gaps.max() > max(STRAY_SIGMAS * spread, self._least_difference(False)):
            sizes = " and ".join(f"{len(g):,} of {self.text(float(np.median(g)))} {self.unit}" for g in groups)
            raise InputError(
                f"These are two sizes of part, by {self.label}: {sizes}. "
                "Teach one size at a time, or point at one with --example."
            )

    def _least_difference(self, is_flaw: bool) -> float:
        gross = GROSS_SHARE * self.median if not is_flaw and len(self.values) < SURE_COUNT else 0.0
        return max(LEAST_STRAY_PX * self.pixel, gross)


def robust_sigma(values: np.ndarray) -> float:
    """A standard deviation that a few wild values do not move."""
    return MAD_TO_SIGMA * float(np.median(np.abs(values - np.median(values))))
