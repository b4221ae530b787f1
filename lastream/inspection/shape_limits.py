"""A thing's features against `part.shape`. As in gauging, a value too near a limit neither passes nor fails."""

from collections.abc import Iterator, Mapping

import numpy as np

from lastream.imaging.silhouette import MAX_SIDE_PX
from lastream.inspection.recipe import Limits
from lastream.inspection.verdict import Finding, Reason, Verdict
from lastream.recognition.features import Features

EDGE_DOUBT_PX = 0.15  # how far a whole edge may be from where it was found
CORNERS_PX = 2.5  # blur rounds off two right-angled corners by this much between them
DISC = 0.078  # with a greater circularity there are no corners


def beyond_limits(features: Features, mm_per_px: float | None, shape: Mapping[str, Limits]) -> Iterator[Finding]:
    coarseness = max(1.0, 2 * features.length / MAX_SIDE_PX)  # a large thing is averaged down
    values, doubts = features.columns(mm_per_px), _doubts(features, coarseness * EDGE_DOUBT_PX).columns(mm_per_px)
    roundings = _roundings(features, coarseness * CORNERS_PX).columns(mm_per_px)
    for name, limits in shape.items():
        value = values[name]
        least, most = value - doubts[name], value + doubts[name] + roundings[name]
        low, high = limits.min or -np.inf, np.inf if limits.max is None else limits.max
        if low <= least and most <= high:
            continue
        reading, limit = f"{name} {value:.5g}", f"under {low:g}" if least < low else f"over {high:g}"
        if most < low or least > high:
            yield Finding(Verdict.FAIL, Reason.SHAPE, f"{reading} is {limit}")
        else:
            yield Finding(Verdict.UNKNOWN, Reason.NEAR_LIMIT, f"{reading} may be {limit}")


def _doubts(features: Features, edge_px: float) -> Features:
    """By how much each feature may be wrong."""
    across, area = 2 * edge_px, edge_px * features.perimeter
    share = across / features.width
    ratios = {name: share * value for name, value in features._asdict().items()}
    lengths = dict.fromkeys(("length", "width", "box_length", "box_width"), across)
    return Features(**ratios | lengths | {"area": area, "perimeter": np.pi * across, "holes": 0})


def _roundings(features: Features, corners_px: float) -> Features:
    """By how much more a size may read short, where it runs from corner to corner."""
    none = Features(*[0.0] * len(features))
    if features.circularity > DISC:
        return none
    spans_corners = features.length - features.box_length < 1
    return none._replace(length=corners_px, perimeter=2 * corners_px, box_length=corners_px * spans_corners)
