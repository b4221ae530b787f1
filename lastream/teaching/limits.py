"""Fits limits that pass the parts shown and others like them, but not the strays."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from lastream.inspection.recipe import Recipe
from lastream.measurement.quantities import QUANTITIES
from lastream.measurement.readings import Quantity
from lastream.teaching.samples import Sample
from lastream.teaching.series import ReadingSeries

MISS_PROBABILITY = 1e-4  # that a good part lies beyond one limit, if sizes are normally distributed
MOST_SIGMAS = 8.0  # for very few parts, where the exact factor would pass anything
TRUSTED_COUNT = 5  # with fewer parts, their spread says little
ASSUMED_SPREAD = 0.002  # of the diameter, in that case
LEAST_REACH_PX = 0.2  # edges move this much with the light and across the picture
LEAST_FLAW_PX = 0.5
FLAW_HEADROOM = 1.5  # times the worst seen, as flaws have a long tail
GUARD_HEADROOM = 1.5  # a later part may have fewer views, and so a wider guard band
MOST_HEADROOM_PX = 0.015  # caps that headroom: a larger uncertainty comes from the calibration, not from few views
BLUR_HEADROOM = 1.5
LEAST_BLUR_LIMIT_PX = 2.0
CLEAR_SPREADS = 1.0  # a stray's value tightens a limit only if it is this many sigmas beyond every good part
GUARD_SIGMAS = Recipe().guard_sigmas


class TaughtKey(NamedTuple):
    """One key of a recipe."""

    key: str  # such as "bore" or "holes.count"
    value: Any
    meaning: str
    seen: str = ""
    decimals: int | None = None  # of the numbers in limits

    @property
    def section(self) -> str:
        return self.key.rpartition(".")[0]

    @property
    def text(self) -> str:
        """The value as YAML."""
        if isinstance(self.value, dict):
            return "{" + ", ".join(f"{side}: {limit:.{self.decimals}f}" for side, limit in self.value.items()) + "}"
        if isinstance(self.value, list):
            return "[" + ", ".join(self._replace(value=each).text for each in self.value) + "]"
        return json.dumps(self.value)


def as_keys(taught: Sequence[TaughtKey]) -> dict[str, Any]:
    """The `part` section."""
    keys: dict[str, Any] = {}
    for each in taught:
        (keys.setdefault(each.section, {}) if each.section else keys)[each.key.rpartition(".")[2]] = each.value
    return keys


def quantities_of(bore: bool | None) -> list[Quantity]:
    """The quantities that are taught for a part with or without a bore."""
    return [quantity for quantity in QUANTITIES.values() if quantity.taught and (bore or not quantity.of_bore)]


def teach_rims(good: Sequence[Sample], strays: Sequence[Sample], bore: bool | None) -> Iterator[TaughtKey]:
    """For parts that the gauge has measured all round."""
    diameter, flaws = ReadingSeries.gauged(good, "outer_diameter").median, ReadingSeries.gauged(good, "rim_defect")
    contacts = [sample.measurement.contact_px for sample in good if sample.measurement]
    # Leave room for what the verdict adds to a flaw: blur may halve its height, and a neighbour may hide one.
    unseen = max(FLAW_HEADROOM * float(flaws.values.max()), flaws.pixel * float(np.quantile(contacts, 0.9)))
    for quantity in quantities_of(bore):
        headroom = unseen if quantity.local else 0.0
        series, outside = (
            ReadingSeries.two_point(good, quantity.name),
            ReadingSeries.two_point(strays, quantity.name).values,
        )
        yield teach_limits(quantity.name, quantity.meaning, series, quantity.limited, diameter, headroom, outside)
    if bore is not None:
        yield TaughtKey("bore", bore, "Whether the part has a bore")
    worst = max(sample.measurement.optics.worst_blur_px for sample in good if sample.measurement)
    blur_px = math.ceil(10 * max(BLUR_HEADROOM * worst, LEAST_BLUR_LIMIT_PX)) / 10
    yield TaughtKey("max_blur_px", blur_px, "A part with softer edges than this does not pass")


def teach_limits(
    name: str,
    meaning: str,
    series: ReadingSeries,
    limited: str = "both",
    diameter: float = 0.0,
    headroom: float = 0.0,
    strays: Sequence[float] | np.ndarray = (),
) -> TaughtKey:
    """Limits with the guard band to spare. Lengths are in the series' unit.

    Args:
        name: The key, less its unit.
        meaning: For the comment.
        series: Of the good parts.
        limited: The sides that matter, as for a `Quantity`.
        diameter: Of the part, by which a spread is assumed where there are few parts.
        headroom: Added to the guard band.
        strays: Values that are to lie outside the limits, if no good part has come near them.
    """
    values, count, is_flaw = series.values, len(set(series.samples)), limited == "max"
    spread = float(values.std(ddof=1)) if len(values) > 1 else 0.0
    if count < TRUSTED_COUNT:
        spread = max(spread, ASSUMED_SPREAD * (diameter or series.median))
    reach = max(prediction_factor(count) * spread, LEAST_REACH_PX * series.pixel)
    sigma = float(np.quantile(series.sigmas, 0.9))
    guard = GUARD_SIGMAS * min(GUARD_HEADROOM * sigma, sigma + MOST_HEADROOM_PX * series.pixel) + headroom
    least, most = (values - GUARD_SIGMAS * series.sigmas).min(), (values + GUARD_SIGMAS * series.sigmas).max()
    low, high = min(series.median - reach - guard, least), max(series.median + reach + guard, most)
    if is_flaw:
        high = max(high, FLAW_HEADROOM * values.max() + guard, LEAST_FLAW_PX * series.pixel + guard)
    steps = 10**series.decimals
    clear = max(CLEAR_SPREADS * spread, 2 / steps) + headroom
    low = max([low, *(value + 1 / steps for value in strays if value < least - clear)])
    high = min([high, *(value - 1 / steps for value in strays if value > most + clear)])
    limits = {} if is_flaw else {"min": max(math.floor(low * steps) / steps, 0.0)}
    limits |= {} if limited == "min" else {"max": math.ceil(high * steps) / steps}
    return TaughtKey(f"{name}_{series.unit}", limits, meaning, series.seen, series.decimals)


def prediction_factor(count: int) -> float:
    """How many of the sample's standard deviations hold one more part. Student's t allows for having seen few."""
    if count < 2:
        return MOST_SIGMAS
    return min(float(stdtrit(count - 1, 1 - MISS_PROBABILITY)) * math.sqrt(1 + 1 / count), MOST_SIGMAS)
