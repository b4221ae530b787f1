"""Measures a part in one frame, and combines its views into one measurement."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import numpy as np

from lastream.calibration.model import Calibration
from lastream.frame import white_level_of
from lastream.geometry import Circle
from lastream.imaging.crop import distance_to_border
from lastream.measurement.fit import RimFit, fit_rim
from lastream.measurement.material import find_bore
from lastream.measurement.quantities import QUANTITIES
from lastream.measurement.readings import Defect, FittedRims, Measurement, Optics, Reading
from lastream.measurement.tracing import Neighbour, RimTrace, trace_outer_rim, trace_rim

_BORDER_PX = 3  # a rim nearer to the image's border is not wholly in view
_THIN_WALL_PX = 6.0  # in the patch's pixels; across a thinner wall, the blur of each rim reaches the other
_BIAS_PX = 0.015  # what averaging cannot remove: the pixel grid, and the error of the blur correction
_SOFTER = 1.3  # a view with more than this many times the blur of the sharpest is left out


class _Rim(NamedTuple):
    trace: RimTrace
    fit: RimFit
    is_bore: bool


class Gauge:
    """Measures round parts. Unless a bore is expected, an inner circle is one only if the background shows in it."""

    def __init__(self, calibration: Calibration | None = None, expect_bore: bool = False) -> None:
        self._calibration = calibration
        self._expect_bore = expect_bore
        self._edge_offset = calibration.edge_offset_px if calibration else 0.0

    def measure(
        self, image: np.ndarray, rims: Sequence[Circle], neighbours: Sequence[Neighbour] = (), white_level: int = 0
    ) -> Measurement | None:
        """`rims` are the part's circles, largest first. None if it is not wholly in view or has no clear edge."""
        rim, white_level = rims[0], white_level or white_level_of(image)
        if not is_whole(image.shape, *rim[:3]) or not (seen := trace_outer_rim(image, rims, neighbours, white_level)):
            return None
        patch, trace = seen
        scale = self._calibration.mm_per_px(rim.x, rim.y) if self._calibration else None
        bore = find_bore(rims, patch.level_on, patch.crop.shrink, expected=self._expect_bore)
        is_thin = bore is not None and rim.radius - bore.radius < _THIN_WALL_PX * patch.crop.shrink
        fitted = [self._fit(trace, rim, False, is_thin, scale)]
        if bore:
            fitted.append(self._fit(trace_rim(patch, bore, True, neighbours), bore, True, is_thin, scale))
        defect = _worst_defect(fitted, complex(rim.x, rim.y))
        fits = FittedRims([each.fit for each in fitted], defect)
        sizes = {name: quantity.measure(fits) for name, quantity in QUANTITIES.items() if bore or not quantity.of_bore}
        least, most = trace.blur_px
        optics = Optics(least, math.sqrt(12 * (most**2 - least**2)), patch.contrast_levels, patch.clipped)
        hidden = max(np.count_nonzero(~(t.found | t.gap | t.touched | t.faded)) / len(t.found) for t, _, _ in fitted)
        touched = bool(trace.touched.any())
        return Measurement(sizes, scale, optics, defect, hidden, touched, 1, bool(self._edge_offset), trace.contact_px)

    def _fit(self, trace: RimTrace, circle: Circle, is_bore: bool, is_thin: bool, scale: float | None) -> _Rim:
        points, centre = trace.points, trace.centre
        if scale and self._calibration and not self._calibration.uniform:
            in_mm = self._calibration.to_mm(np.append(points, centre).view(float).reshape(-1, 2))
            rectified = np.ascontiguousarray(in_mm).view(complex)[:, 0] / scale
            points, centre = rectified[:-1], rectified[-1]
        growth = math.hypot(*trace.blur_px) ** 2 / (4 * circle.radius)  # blur draws a curved edge inwards
        if is_thin:  # blur also pushes the two rims apart, and the detector's radius allows for that
            growth = circle.radius - fit_rim(trace.points, trace.found, trace.centre).radius
        growth += self._edge_offset if is_bore else -self._edge_offset
        return _Rim(trace, fit_rim(points, trace.found, centre, float(growth)), is_bore)


def is_whole(shape: tuple[int, ...], x: float, y: float, radius: float) -> bool:
    """Whether a circle lies far enough inside an image of this shape to be measured."""
    return distance_to_border(shape, x, y) >= radius + _BORDER_PX


def combine(views: Sequence[Measurement]) -> Measurement:
    """One measurement from the medians of a part's good views.

    Views that disagree widen the uncertainty, so that a doubtful part cannot pass.
    """
    good = _good_views(views)
    scale = good[-1].mm_per_px
    sizes = {}
    for name in good[-1].px:
        readings = [view.px[name].scaled((view.mm_per_px or 1) / (scale or 1)) for view in good]
        sizes[name] = _pool(readings, QUANTITIES[name].local)
    typical = min(good, key=lambda view: abs(view.px["rim_defect"].value - sizes["rim_defect"].value))
    optics = Optics(*map(median, zip(*(view.optics for view in good), strict=True)))
    contact_px = median(view.contact_px for view in good)
    return replace(typical, contact_px=contact_px, px=sizes, mm_per_px=scale, optics=optics, views=len(good))


def is_clear(view: Measurement) -> bool:
    """Whether nothing hides or touches the part's rims."""
    return not (view.hidden or view.touched)


def _worst_defect(fitted: Sequence[_Rim], centre: complex) -> Defect:
    """A gap is as deep as the wall or, on a part without a bore, as the radius."""
    depth = fitted[0].fit.radius - (fitted[1].fit.radius if len(fitted) > 1 else 0.0)
    defects = [_worst_on(rim, centre, depth) for rim in fitted]
    return max(defects, key=lambda defect: (defect.kind == "gap", defect.height_px))


def _worst_on(rim: _Rim, centre: complex, depth: float) -> Defect:
    trace, fit, is_bore = rim
    gaps = np.flatnonzero(trace.gap)
    worst = gaps[len(gaps) // 2] if len(gaps) else np.abs(fit.defects).argmax()
    offset, outwards = trace.points[worst] - centre, float(fit.defects[worst])
    return Defect(
        "gap" if len(gaps) else "burr" if (outwards > 0) != is_bore else "chip",
        "inner" if is_bore else "outer",
        offset.real,
        offset.imag,
        depth if len(gaps) else abs(outwards),
    )


def _good_views(views: Sequence[Measurement]) -> list[Measurement]:
    """Those that agree with most on whether there is a bore, show the most of the part, and are nearly the sharpest."""
    has_bore = 2 * sum("inner_diameter" in view.px for view in views) >= len(views)
    alike = [view for view in views if ("inner_diameter" in view.px) == has_bore]
    clearest = min((view.hidden > 0, view.touched) for view in alike)
    shown = [view for view in alike if (view.hidden > 0, view.touched) == clearest]
    sharpest = min(view.optics.worst_blur_px for view in shown)
    return [view for view in shown if view.optics.worst_blur_px <= _SOFTER * sharpest + 0.2]


def _pool(readings: Sequence[Reading], is_extreme: bool) -> Reading:
    """Noise biases a largest or least value, so more views do not narrow the uncertainty of an extreme."""
    count, value = len(readings), median(reading.value for reading in readings)
    own = median(reading.sigma for reading in readings)
    spread = math.sqrt(sum((reading.value - value) ** 2 for reading in readings) / max(count - 1, 1))
    averaging = 1.0 if is_extreme or count < 3 else math.sqrt(count) / 1.25  # a median is that much less efficient
    return Reading(value, math.hypot(max(own, spread) / averaging, _BIAS_PX))
