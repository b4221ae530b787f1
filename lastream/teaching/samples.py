"""Gathers the parts that are shown, from stills or a stream, and sets aside those that are unlike the rest."""

import math
import os
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lastream.config import Config
from lastream.config.job import Job
from lastream.errors import InputError
from lastream.measurement.quantities import QUANTITIES
from lastream.measurement.readings import Measurement, Quantity
from lastream.outputs.output import Message, Output, PartReport
from lastream.ovals.part_model import PartModelSettings
from lastream.part import Part
from lastream.sources.images import IMAGE_SUFFIXES, list_images

MAD_TO_SIGMA = 1.4826

STRAY_SIGMAS = 6.0
LEAST_STRAY_PX = 0.4  # from the median; anything nearer is alike, however well the rest agree
FLAW_FACTOR = 3.0  # times the median
SURE_COUNT = 8  # with fewer parts a spread can be tiny by chance, so only a gross difference counts
GROSS_SHARE = 0.03  # of the diameter
KIND_SHARE = 0.2  # of the parts; fewer are strays rather than a second size
EXAMPLE_SHARE = 0.25  # by which a part may differ from the example in size, as a logarithm


class Sample(NamedTuple):
    name: str  # how a person would find the part again
    measurement: Measurement


class SampleSeries(NamedTuple):
    """One quantity over the samples that have it, in millimetres if they are calibrated."""

    samples: list[Sample]
    values: np.ndarray
    sigmas: np.ndarray
    unit: str
    pixel: float  # a pixel's length in that unit

    @classmethod
    def of(cls, samples: Sequence[Sample], quantity: str) -> "SampleSeries":
        having = [sample for sample in samples if quantity in sample.measurement.px]
        pairs = [(sample.measurement.mm or sample.measurement.px)[quantity] for sample in having]
        values, sigmas = np.array(pairs, float).reshape(-1, 2).T
        scales = [sample.measurement.mm_per_px for sample in samples if sample.measurement.mm_per_px]
        return cls(having, values, sigmas, "mm" if scales else "px", float(np.median(scales)) if scales else 1.0)

    @property
    def median(self) -> float:
        return float(np.median(self.values))

    @property
    def decimals(self) -> int:
        """Decimal places that resolve a twentieth of a pixel."""
        return max(int(np.ceil(-np.log10(self.pixel / 20))), 0)

    def text(self, value: float) -> str:
        return f"{value:.{self.decimals}f}"


class Stray(NamedTuple):
    name: str
    why: str


class Samples(Output[Part]):
    """Collects the parts that `teach` is shown: with an example, only those of about its size.

    The queue has no bound, as teaching ends at a number of parts.
    """

    name = "taught parts"
    unit = "parts"
    capacity = math.inf

    def __init__(self, wanted: int, example: PartModelSettings | None = None) -> None:
        self._wanted, self._example = wanted, example
        self._crossed: list[Sample] = []
        self._uncrossed: deque[Sample] = deque(maxlen=wanted)
        self._whole = self._ungauged = 0  # parts that crossed and were measured all round, and those that were not

    @property
    def enough(self) -> bool:
        return max(len(self._crossed), self.mostly_ungauged) >= self._wanted

    @property
    def mostly_ungauged(self) -> int:
        """How many parts crossed that were not measured all round, or 0 if a fair share were."""
        return self._ungauged if self._whole < KIND_SHARE * (self._whole + self._ungauged) else 0

    @property
    def samples(self) -> list[Sample]:
        """The parts that crossed, as others may belong to the machine. If none crossed, all that were seen."""
        return self._crossed or list(self._uncrossed)

    def pick(self, message: Message) -> Part | None:
        return message.part if isinstance(message, PartReport) else None

    def write(self, item: Part) -> None:
        self.add(item, f"part {item.id} (frame {item.frame})")

    def add(self, part: Part, name: str) -> None:
        sizes = (part.outer_diameter_px or 1) / (2 * self._example.radius_px) if self._example else 1
        if self.enough or abs(math.log(sizes)) > EXAMPLE_SHARE:
            return
        is_whole = part.measurement is not None and not part.measurement.hidden
        self._whole += part.crossed and is_whole
        self._ungauged += part.crossed and not is_whole
        if part.measurement:
            (self._crossed if part.crossed else self._uncrossed).append(Sample(name, part.measurement))


def teaching_job(config: Config) -> Job:
    """A job that measures but does not judge, whatever recipe the configuration has."""
    return Job(config.model_copy(update={"part": None}), always_gauge=True)


def still_paths(source: str) -> list[Path]:
    """The images that a source names, or none if it is a stream. As in `run`, a bare number is a camera."""
    path = Path(source)
    if source.isdecimal() or not os.path.exists(source):  # noqa: PTH110 - Path's raises for a name that is too long
        return []
    return list_images(path) if path.is_dir() else [path] if path.suffix.lower() in IMAGE_SUFFIXES else []


def quantities_of(bore: bool | None) -> list[Quantity]:
    """The quantities that are taught for a part with or without a bore."""
    return [quantity for quantity in QUANTITIES.values() if bore or not quantity.of_bore]


def check_one_size(samples: Sequence[Sample], bore: bool) -> None:
    """Raises InputError if the parts fall into two groups. Limits round both would pass all that lies between."""
    for quantity in (each.name for each in quantities_of(bore) if each.limited == "both"):
        series = SampleSeries.of(samples, quantity)
        if groups := _two_groups(series):
            sizes = " and ".join(f"{len(g):,} of {series.text(float(np.median(g)))} {series.unit}" for g in groups)
            raise InputError(
                f"These are two sizes of part, by {quantity.replace('_', ' ')}: {sizes}. "
                "Teach one size at a time. If one group is not parts, set counting.region or the detector's radii."
            )


def set_strays_aside(samples: Sequence[Sample], bore: bool | None) -> tuple[list[Sample], list[Stray]]:
    """Split the samples into the alike and the outliers, which would widen the limits."""
    why = {sample.name: flaw for sample in samples if (flaw := _plain_flaw(sample.measurement, bore))}
    # The first reason found is kept: sizes come first, then a defect, then the flaws that a defect also causes.
    sizes_and_flaws = (each for each in quantities_of(bore) if each.limited != "min")
    for quantity in sorted(sizes_and_flaws, key=lambda each: (each.is_flaw, each.reason is not None)):
        for stray in _strays(SampleSeries.of(samples, quantity.name), quantity):
            why.setdefault(*stray)
    strays = [Stray(sample.name, why[sample.name]) for sample in samples if sample.name in why]
    return [sample for sample in samples if sample.name not in why], strays


def robust_sigma(values: np.ndarray) -> float:
    """A standard deviation that a few wild values do not move."""
    return MAD_TO_SIGMA * float(np.median(np.abs(values - np.median(values))))


def _plain_flaw(part: Measurement, bore: bool | None) -> str:
    if part.defect.kind == "gap":
        return f"a gap in the {part.defect.rim} rim"
    if bore is not None and bore != ("inner_diameter" in part.px):
        return "no bore" if bore else "a bore"
    return ""


def _strays(series: SampleSeries, quantity: Quantity) -> Iterator[Stray]:
    if len(series.values) < 3:
        return
    median = series.median
    reach = max(STRAY_SIGMAS * robust_sigma(series.values), _least_difference(series, quantity))
    if quantity.is_flaw:
        reach = max(reach, (FLAW_FACTOR - 1) * median)
    for sample, value, sigma in zip(series.samples, series.values, series.sigmas, strict=True):
        if (value - median if quantity.is_flaw else abs(value - median)) > max(reach, STRAY_SIGMAS * sigma):
            sizes = f"{series.text(value)} {series.unit}, against {series.text(median)} for most"
            yield Stray(sample.name, f"{quantity.name.replace('_', ' ')} {sizes}")


def _least_difference(series: SampleSeries, quantity: Quantity) -> float:
    gross = GROSS_SHARE * series.median if not quantity.is_flaw and len(series.values) < SURE_COUNT else 0.0
    return max(LEAST_STRAY_PX * series.pixel, gross)


def _two_groups(series: SampleSeries) -> tuple[np.ndarray, np.ndarray] | None:
    """Splits at the widest gap that leaves a fair share on both sides."""
    values = np.sort(series.values)
    least = 1 if len(values) == 2 else max(2, round(KIND_SHARE * len(values)))
    gaps = np.diff(values)[least - 1 : len(values) - least]
    if not len(gaps):
        return None
    small, large = np.split(values, [least + int(gaps.argmax())])
    spread = robust_sigma(np.concatenate((small - np.median(small), large - np.median(large))))
    apart = gaps.max() > max(STRAY_SIGMAS * spread, _least_difference(series, QUANTITIES["outer_diameter"]))
    return (small, large) if apart else None
