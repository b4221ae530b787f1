"""Limits that the parts shown, and others like them, pass with the guard band to spare."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from lastream.inspection.recipe import Limits
from lastream.inspection.teaching.sample import Series
from lastream.inspection.teaching.sorting import FLAWS

LOCAL = ("rim_defect", "roundness", "least_wall")
MISS_CHANCE = 1e-4  # that a like part lies beyond one limit, if sizes are normally distributed
MOST_SIGMAS = 8.0  # for very few parts, where the exact factor would pass anything
TRUSTED_COUNT = 5  # with fewer parts, their spread says little
ASSUMED_SPREAD = 0.002  # of the diameter, in that case
LEAST_REACH_PX = 0.2  # edges move this much with the light and across the picture
LEAST_FLAW_PX = 0.5
FLAW_HEADROOM = 1.5  # times the worst seen, as flaws have a long tail
GUARD_HEADROOM = 1.5  # a later part may have fewer views, and so a wider guard band


class Taught(NamedTuple):
    key: str  # of the recipe
    limits: Limits
    seen: Series


def teach_limits(quantity: str, series: Series, diameter: float, flaw: float, guard_sigmas: float) -> Taught:
    """Strays must be gone from the series. `diameter` and `flaw`, the worst rim defect, are in the series' unit."""
    values, count = series.values, len(series.values)
    spread = float(values.std(ddof=1)) if count > 1 else 0.0
    if count < TRUSTED_COUNT:
        spread = max(spread, ASSUMED_SPREAD * diameter)
    reach = max(_prediction_factor(count) * spread, LEAST_REACH_PX * series.pixel)
    guard = guard_sigmas * GUARD_HEADROOM * float(np.quantile(series.sigmas, 0.9))
    if quantity in LOCAL:
        guard += FLAW_HEADROOM * flaw  # judging allows that blur may have flattened a flaw to half its height
    low = min(series.median - reach - guard, (values - guard_sigmas * series.sigmas).min())
    high = max(series.median + reach + guard, (values + guard_sigmas * series.sigmas).max())
    if quantity in FLAWS:
        high = max(high, FLAW_HEADROOM * values.max() + guard, LEAST_FLAW_PX * series.pixel + guard)
    steps = 10**series.places
    limits = Limits(
        min=None if quantity in FLAWS else max(math.floor(low * steps) / steps, 0.0),
        max=None if quantity == "least_wall" else math.ceil(high * steps) / steps,
    )
    return Taught(f"{quantity}_{series.unit}", limits, series)


def _prediction_factor(count: int) -> float:
    """How many of the sample's standard deviations hold one more part. Student's t allows for having seen few."""
    if count < 2:
        return MOST_SIGMAS
    return min(float(stdtrit(count - 1, 1 - MISS_CHANCE)) * math.sqrt(1 + 1 / count), MOST_SIGMAS)
