"""One measurement from all of a part's good views."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from lastream.gauging.measurement import Measurement, Optics, Quantity

_BIAS_PX = 0.015  # what averaging cannot remove: the pixel grid, and the error of the blur correction
_EXTREMES = ("roundness", "least_wall", "rim_defect")  # noise biases a largest value, so it does not average away
_SOFTER = 1.3  # than the sharpest view


def combine(views: Sequence[Measurement]) -> Measurement:
    """Values are medians. Views that disagree widen the uncertainty, so that a doubtful part cannot pass."""
    good = _good_views(views)
    scale = good[-1].mm_per_px
    sizes = {}
    for name in good[-1].px:
        readings = [view.px[name].scaled((view.mm_per_px or 1) / (scale or 1)) for view in good]
        sizes[name] = _pool(readings, name in _EXTREMES)
    typical = min(good, key=lambda view: abs(view.px["rim_defect"].value - sizes["rim_defect"].value))
    optics = Optics(*map(median, zip(*(view.optics for view in good), strict=True)))
    return replace(typical, px=sizes, mm_per_px=scale, optics=optics, views=len(good))


def is_clear(view: Measurement) -> bool:
    return not (view.hidden or view.touched)


def _good_views(views: Sequence[Measurement]) -> list[Measurement]:
    """Those that agree with most on whether there is a bore, show the most of the part, and are nearly the sharpest."""
    has_bore = 2 * sum("inner_diameter" in view.px for view in views) >= len(views)
    alike = [view for view in views if ("inner_diameter" in view.px) == has_bore]
    clearest = min((view.hidden > 0, view.touched) for view in alike)
    shown = [view for view in alike if (view.hidden > 0, view.touched) == clearest]
    sharpest = min(view.optics.worst_blur_px for view in shown)
    return [view for view in shown if view.optics.worst_blur_px <= _SOFTER * sharpest + 0.2]


def _pool(readings: Sequence[Quantity], is_extreme: bool) -> Quantity:
    count, value = len(readings), median(reading.value for reading in readings)
    own = median(reading.sigma for reading in readings)
    spread = math.sqrt(sum((reading.value - value) ** 2 for reading in readings) / max(count - 1, 1))
    averaging = 1.0 if is_extreme or count < 3 else math.sqrt(count) / 1.25  # a median is that much less efficient
    return Quantity(value, math.hypot(max(own, spread) / averaging, _BIAS_PX))
