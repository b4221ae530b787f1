"""Keeps bad parts and other sizes out of a lesson, where they would widen the limits."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lastream.errors import InputError
from lastream.gauging.measurement import Measurement
from lastream.inspection.teaching.sample import Sample, Series, robust_sigma

SIZES = ("outer_diameter", "inner_diameter")
FLAWS = ("rim_defect", "bore_offset", "roundness")  # ideally nought, and skewed upwards
STRAY_SIGMAS = 6.0
LEAST_STRAY_PX = 0.4  # from the median; anything nearer is alike, however well the rest agree
FLAW_FACTOR = 3.0  # times the median
SURE_COUNT = 8  # with fewer parts a spread can be tiny by chance, so only a gross difference counts
GROSS_SHARE = 0.03  # of the diameter
KIND_SHARE = 0.2  # of the parts; fewer are strays rather than a second size


class Stray(NamedTuple):
    name: str
    why: str


def check_one_size(samples: Sequence[Sample], bore: bool) -> None:
    """Raises InputError if the parts fall into two groups. Limits round both would pass all that lies between."""
    for quantity in SIZES if bore else SIZES[:1]:
        series = Series.of(samples, quantity)
        if groups := _two_groups(series):
            sizes = " and ".join(f"{len(g):,} of {series.text(float(np.median(g)))} {series.unit}" for g in groups)
            raise InputError(
                f"These are two sizes of part, by {quantity.replace('_', ' ')}: {sizes}. "
                "Teach one size at a time. If one group is not parts, set counting.region or the detector's radii."
            )


def set_strays_aside(samples: Sequence[Sample], bore: bool | None) -> tuple[list[Sample], list[Stray]]:
    why = {sample.name: flaw for sample in samples if (flaw := _plain_flaw(sample.measurement, bore))}
    for quantity in (*SIZES, *FLAWS):
        if bore or quantity not in ("inner_diameter", "bore_offset"):
            for stray in _strays(Series.of(samples, quantity), quantity):
                why.setdefault(*stray)
    strays = [Stray(sample.name, why[sample.name]) for sample in samples if sample.name in why]
    return [sample for sample in samples if sample.name not in why], strays


def _plain_flaw(part: Measurement, bore: bool | None) -> str:
    if part.defect and part.defect.kind == "gap":
        return f"a gap in the {part.defect.rim} rim"
    if bore is not None and bore != ("inner_diameter" in part.px):
        return "no bore" if bore else "a bore"
    return ""


def _strays(series: Series, quantity: str) -> Iterator[Stray]:
    if len(series.values) < 3:
        return
    median = series.median
    reach = max(STRAY_SIGMAS * robust_sigma(series.values), _least_difference(series, quantity))
    if quantity in FLAWS:
        reach = max(reach, (FLAW_FACTOR - 1) * median)
    for sample, value, sigma in zip(series.samples, series.values, series.sigmas, strict=True):
        if (value - median if quantity in FLAWS else abs(value - median)) > max(reach, STRAY_SIGMAS * sigma):
            sizes = f"{series.text(value)} {series.unit}, against {series.text(median)} for most"
            yield Stray(sample.name, f"{quantity.replace('_', ' ')} {sizes}")


def _least_difference(series: Series, quantity: str) -> float:
    gross = GROSS_SHARE * series.median if quantity in SIZES and len(series.values) < SURE_COUNT else 0.0
    return max(LEAST_STRAY_PX * series.pixel, gross)


def _two_groups(series: Series) -> tuple[np.ndarray, np.ndarray] | None:
    """Splits at the widest gap that leaves a fair share on both sides."""
    values = np.sort(series.values)
    least = 1 if len(values) == 2 else max(2, round(KIND_SHARE * len(values)))
    gaps = np.diff(values)[least - 1 : len(values) - least]
    if not len(gaps):
        return None
    small, large = np.split(values, [least + int(gaps.argmax())])
    spread = robust_sigma(np.concatenate((small - np.median(small), large - np.median(large))))
    apart = gaps.max() > max(STRAY_SIGMAS * spread, _least_difference(series, "outer_diameter"))
    return (small, large) if apart else None
