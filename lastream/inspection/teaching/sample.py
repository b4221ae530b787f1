"""The parts that were shown, and their statistics."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lastream.gauging.measurement import Measurement

MAD_TO_SIGMA = 1.4826


class Sample(NamedTuple):
    name: str  # how a person would find the part again
    measurement: Measurement


class Series(NamedTuple):
    """One quantity over the samples that have it, in millimetres if they are calibrated."""

    samples: list[Sample]
    values: np.ndarray
    sigmas: np.ndarray
    unit: str
    pixel: float  # the length of one, in that unit

    @classmethod
    def of(cls, samples: Sequence[Sample], quantity: str) -> "Series":
        having = [sample for sample in samples if quantity in sample.measurement.px]
        pairs = [(sample.measurement.mm or sample.measurement.px)[quantity] for sample in having]
        values, sigmas = np.array(pairs, float).reshape(-1, 2).T
        scales = [sample.measurement.mm_per_px for sample in samples if sample.measurement.mm_per_px]
        return cls(having, values, sigmas, "mm" if scales else "px", float(np.median(scales)) if scales else 1.0)

    @property
    def median(self) -> float:
        return float(np.median(self.values))

    @property
    def places(self) -> int:
        """Decimal places that resolve a twentieth of a pixel."""
        return max(int(np.ceil(-np.log10(self.pixel / 20))), 0)

    def text(self, value: float) -> str:
        return f"{value:.{self.places}f}"


def robust_sigma(values: np.ndarray) -> float:
    """A standard deviation that a few wild values do not move."""
    return MAD_TO_SIGMA * float(np.median(np.abs(values - np.median(values))))
