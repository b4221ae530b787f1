"""A thing's features against `part.shape`. As in gauging, a value too near a limit neither passes nor fails."""

from collections.abc import Iterator, Mapping

import numpy as np

from lastream.inspection.recipe import Limits
from lastream.inspection.verdict import Finding, Reason, Verdict
from lastream.recognition.features import Features

EDGE_DOUBT_PX = 0.15  # how far a whole edge may be from where it was found


def beyond_limits(features: Features, mm_per_px: float | None, shape: Mapping[str, Limits]) -> Iterator[Finding]:
    values, doubts = features.columns(mm_per_px), _doubts(features).columns(mm_per_px)
    for name, limits in shape.items():
        value, doubt = values[name], doubts[name]
        low, high = limits.min or -np.inf, np.inf if limits.max is None else limits.max
        if low <= value - doubt and value + doubt <= high:
            continue
        reading, limit = f"{name} {value:.5g}", f"under {low:g}" if value - low < high - value else f"over {high:g}"
        if value + doubt < low or value - doubt > high:
            yield Finding(Verdict.FAIL, Reason.SHAPE, f"{reading} is {limit}")
        else:
            yield Finding(Verdict.UNKNOWN, Reason.NEAR_LIMIT, f"{reading} +/- {doubt:.2g} may be {limit}")


def _doubts(features: Features) -> Features:
    """By how much each feature may be wrong."""
    across, area = 2 * EDGE_DOUBT_PX, EDGE_DOUBT_PX * features.perimeter
    share = across / features.width
    ratios = {name: share * value for name, value in features._asdict().items()}
    lengths = dict.fromkeys(("length", "width", "box_length", "box_width"), across)
    return Features(**ratios | lengths | {"area": area, "perimeter": np.pi * across, "holes": 0})
