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
MAX_PREDICTION_SIGMAS = 8.0  # for very few parts, where the exact factor would pass anything
MIN_PARTS_FOR_SPREAD = 5  # with fewer parts, their spread says little
ASSUMED_SPREAD = 0.002  # the least standard deviation in that case, as a share of the diameter
MIN_MARGIN_PX = 0.2  # from the median to a limit, as edges move this much with the light and across the picture
MIN_FLAW_LIMIT_PX = 0.5
FLAW_HEADROOM = 1.5  # a flaw's limit is at least this many times the worst seen, as flaws have a long tail
GUARD_HEADROOM = 1.5  # times the uncertainty: a later part may have fewer views, and so a wider guard band
MAX_GUARD_HEADROOM_PX = 0.015  # a larger uncertainty comes from the calibration, not from few views
BLUR_HEADROOM = 1.5  # times the worst blur seen
MIN_BLUR_LIMIT_PX = 2.0
STRAY_CLEARANCE_SIGMAS = 1.0  # a stray's value tightens a limit only if it is this far beyond every good part
GUARD_SIGMAS = Recipe().guard_sigmas


class TaughtKey(NamedTuple):
    """One key of a recipe, with the words for its comment in the job file."""

    key: str  # such as "bore" or "holes.count"
    value: Any
    meaning: str
    seen: str = ""  # the range of the good parts' values
    decimals: int | None = None  # of the numbers in limits

    @property
    def section(self) -> str:
        """Such as "holes". It is empty for a key at the top level of the recipe."""
        return self.key.rpartition(".")[0]

    @property
    def name(self) -> str:
        """The key within its section."""
        return self.key.rpartition(".")[2]

    @property
    def text(self) -> str:
        """The value as YAML."""
        if isinstance(self.value, dict):
            return "{" + ", ".join(f"{side}: {limit:.{self.decimals}f}" for side, limit in self.value.items()) + "}"
        if isinstance(self.value, list):
            return "[" + ", ".join(self._replace(value=each).text for each in self.value) + "]"
        return json.dumps(self.value)


def as_part_section(taught: Sequence[TaughtKey]) -> dict[str, Any]:
    """Nest the keys as the `part` section of a job has them."""
    part: dict[str, Any] = {}
    for key in taught:
        section = part.setdefault(key.section, {}) if key.section else part
        section[key.name] = key.value
    return part


def taught_quantities(has_bore: bool | None) -> list[Quantity]:
    """Return the quantities that get limits, for a part with or without a bore."""
    return [quantity for quantity in QUANTITIES.values() if quantity.taught and (has_bore or not quantity.of_bore)]


def teach_rims(good: Sequence[Sample], strays: Sequence[Sample], has_bore: bool | None) -> Iterator[TaughtKey]:
    """Yield the limits on the rims of parts that the gauge has measured all round."""
    measurements = [sample.measurement for sample in good if sample.measurement]
    diameter = ReadingSeries.gauged(good, "outer_diameter").median
    defects = ReadingSeries.gauged(good, "rim_defect")
    contact_px = float(np.quantile([measurement.contact_px for measurement in measurements], 0.9))
    # Leave room for what the verdict adds to a flaw: blur may halve its height, and a neighbour may hide one.
    unseen_flaw = max(FLAW_HEADROOM * float(defects.values.max()), defects.units_per_px * contact_px)
    for quantity in taught_quantities(has_bore):
        yield teach_limits(
            quantity.name,
            quantity.meaning,
            ReadingSeries.two_point(good, quantity.name),
            quantity.limited,
            diameter,
            headroom=unseen_flaw if quantity.local else 0.0,
            strays=ReadingSeries.two_point(strays, quantity.name).values,
        )
    if has_bore is not None:
        yield TaughtKey("bore", has_bore, "Whether the part has a bore")
    worst_blur_px = max(measurement.optics.worst_blur_px for measurement in measurements)
    max_blur_px = math.ceil(10 * max(BLUR_HEADROOM * worst_blur_px, MIN_BLUR_LIMIT_PX)) / 10
    yield TaughtKey("max_blur_px", max_blur_px, "A part with softer edges than this does not pass")


def teach_limits(
    name: str,
    meaning: str,
    series: ReadingSeries,
    limited: str = "both",
    diameter: float = 0.0,
    headroom: float = 0.0,
    strays: Sequence[float] | np.ndarray = (),
) -> TaughtKey:
    """Fit limits that hold a prediction interval of the good parts, plus the guard band that judging takes off.

    Lengths are in the series' unit.

    Args:
        name: The key, without its unit.
        meaning: The words for its comment.
        series: The readings of the good parts.
        limited: The sides that get a limit, as for a `Quantity`.
        diameter: The part's diameter, from which a spread is assumed if there are few parts.
        headroom: More room, which is added to the guard band.
        strays: Values that are to lie outside the limits, if no good part has come near them.
    """
    values = series.values
    part_count = len(set(series.samples))
    spread = float(values.std(ddof=1)) if len(values) > 1 else 0.0
    if part_count < MIN_PARTS_FOR_SPREAD:
        spread = max(spread, ASSUMED_SPREAD * (diameter or series.median))
    margin = max(prediction_factor(part_count) * spread, MIN_MARGIN_PX * series.units_per_px)
    sigma = float(np.quantile(series.sigmas, 0.9))
    guard = GUARD_SIGMAS * min(GUARD_HEADROOM * sigma, sigma + MAX_GUARD_HEADROOM_PX * series.units_per_px) + headroom

    # Every part that was shown must pass with its own guard band.
    lowest_good = (values - GUARD_SIGMAS * series.sigmas).min()
    highest_good = (values + GUARD_SIGMAS * series.sigmas).max()
    low = min(series.median - margin - guard, lowest_good)
    high = max(series.median + margin + guard, highest_good)
    if limited == "max":
        high = max(high, FLAW_HEADROOM * values.max() + guard, MIN_FLAW_LIMIT_PX * series.units_per_px + guard)

    steps_per_unit = 10**series.decimals
    step = 1 / steps_per_unit
    clearance = max(STRAY_CLEARANCE_SIGMAS * spread, 2 * step) + headroom
    low = max([low, *(value + step for value in strays if value < lowest_good - clearance)])
    high = min([high, *(value - step for value in strays if value > highest_good + clearance)])

    limits = {}
    if limited != "max":
        limits["min"] = max(math.floor(low * steps_per_unit) / steps_per_unit, 0.0)
    if limited != "min":
        limits["max"] = math.ceil(high * steps_per_unit) / steps_per_unit
    return TaughtKey(f"{name}_{series.unit}", limits, meaning, series.range_text, series.decimals)


def prediction_factor(count: int) -> float:
    """Return the half-width of the prediction interval for one more part, in standard deviations of `count` parts.

    Student's t allows for having seen few.
    """
    if count < 2:
        return MAX_PREDICTION_SIGMAS
    return min(float(stdtrit(count - 1, 1 - MISS_PROBABILITY)) * math.sqrt(1 + 1 / count), MAX_PREDICTION_SIGMAS)
