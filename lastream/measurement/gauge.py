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
from lastream.measurement.fit import RimFit, fit_rim
from lastream.measurement.quantities import QUANTITIES
from lastream.measurement.readings import Defect, FittedRims, Measurement, Optics, Reading
from lastream.measurement.tracing import Neighbour, Patch, RimTrace, cut_patch, trace_rim

BORDER_PX = 3  # a rim nearer to the image's border is not wholly in view
_MAX_BLUR = 1.9  # in a patch's pixels; a softer rim is measured on a smaller patch
_LEAST_RADIUS = 10  # but the patch keeps this many pixels of radius
_THIN_WALL_PX = 6.0
_OPEN, _RECESSED = 0.35, 0.75  # the level inside a bore: one that shows the ground, and one that is merely wanted


_BIAS_PX = 0.015  # what averaging cannot remove: the pixel grid, and the error of the blur correction
_SOFTER = 1.3  # than the sharpest view


# MERGED Measures one part in one frame.
class _Rim(NamedTuple):
    outline: RimTrace
    shape: RimFit
    is_bore: bool


class Gauge:
    def __init__(self, calibration: Calibration | None = None, expect_bore: bool = False) -> None:
        """Unless a bore is expected, an inner circle is one only if the ground shows through it."""
        self._calibration = calibration
        self._bore_level = _RECESSED if expect_bore else _OPEN
        self._edge_offset = calibration.edge_offset_px if calibration else 0.0

    def measure(
        self, image: np.ndarray, rims: Sequence[Circle], neighbours: Sequence[Neighbour] = (), white_level: int = 0
    ) -> Measurement | None:
        """`rims` are the part's circles, largest first. None if it is not wholly in view or has no clear edge."""
        rim, white_level = rims[0], white_level or white_level_of(image)
        if not is_whole(image.shape, *rim[:3]) or not (seen := _trace_outer_rim(image, rims, neighbours, white_level)):
            return None
        patch, outline = seen
        scale = self._calibration.mm_per_px(rim.x, rim.y) if self._calibration else None
        bore = self._find_bore(patch, rims)
        is_thin = bore is not None and rim.radius - bore.radius < _THIN_WALL_PX * patch.shrink
        parts = [self._fit(outline, rim, False, is_thin, scale)]
        if bore:
            parts.append(self._fit(trace_rim(patch, bore, True, neighbours), bore, True, is_thin, scale))
        defect = _worst_defect(parts, complex(rim.x, rim.y))
        fitted = FittedRims([part.shape for part in parts], defect)
        sizes = {
            name: quantity.measure(fitted) for name, quantity in QUANTITIES.items() if bore or not quantity.of_bore
        }
        least, most = outline.blur_px
        optics = Optics(least, math.sqrt(12 * (most**2 - least**2)), patch.contrast, patch.clipped)
        hidden = max(np.count_nonzero(~(o.found | o.gap | o.touched)) / len(o.found) for o, _, _ in parts)
        return Measurement(
            sizes, scale, optics, defect, hidden, bool(outline.touched.any()), 1, bool(self._edge_offset)
        )

    def _find_bore(self, patch: Patch, rims: Sequence[Circle]) -> Circle | None:
        """Of the inner circles at which the material ends, the largest that lies about the middle."""
        for circle in rims[1:]:
            apart = math.hypot(circle.x - rims[0].x, circle.y - rims[0].y)
            wall = (rims[0].radius - circle.radius) / patch.shrink
            if apart < circle.radius and wall > 1:
                inside = patch.level_on(circle, -3)
                if inside < self._bore_level and patch.level_on(circle, min(wall / 2, 3)) > inside + 1 - _RECESSED:
                    return circle
        return None

    def _fit(self, outline: RimTrace, circle: Circle, is_bore: bool, is_thin: bool, scale: float | None) -> _Rim:
        points, centre = outline.points, outline.centre
        if scale and self._calibration and not self._calibration.uniform:
            in_mm = self._calibration.to_mm(np.append(points, centre).view(float).reshape(-1, 2))
            rectified = np.ascontiguousarray(in_mm).view(complex)[:, 0] / scale
            points, centre = rectified[:-1], rectified[-1]
        growth = math.hypot(*outline.blur_px) ** 2 / (4 * circle.radius)  # blur draws a curved edge inwards
        if is_thin:  # the two sides also push each other apart, which the detector has allowed for
            growth = circle.radius - fit_rim(outline, outline.points, outline.centre, 0.0).radius
        growth += self._edge_offset if is_bore else -self._edge_offset
        return _Rim(outline, fit_rim(outline, points, centre, float(growth)), is_bore)


def is_whole(shape: tuple[int, ...], x: float, y: float, radius: float) -> bool:
    return min(x, y, shape[1] - 1 - x, shape[0] - 1 - y) >= radius + BORDER_PX


def _trace_outer_rim(
    image: np.ndarray, rims: Sequence[Circle], neighbours: Sequence[Neighbour], white_level: int
) -> tuple[Patch, RimTrace] | None:
    """Trace the outer rim, at a resolution that suits its blur."""
    rim, shrink = rims[0], 1
    wall = rim.radius - rims[1].radius if len(rims) > 1 else rim.radius
    while patch := cut_patch(image, rim, wall, shrink, white_level):
        outline = trace_rim(patch, rim, False, neighbours)
        if outline.blur_px[0] < _MAX_BLUR * shrink or rim.radius < 2 * shrink * _LEAST_RADIUS:
            return patch, outline
        shrink *= 2
    return None


def _worst_defect(parts: Sequence[_Rim], centre: complex) -> Defect:
    """A gap is as deep as the wall or, on a part without a bore, as the radius."""
    depth = parts[0].shape.radius - (parts[1].shape.radius if len(parts) > 1 else 0.0)
    defects = [_worst_on(part, centre, depth) for part in parts]
    return max(defects, key=lambda defect: (defect.kind == "gap", defect.height_px))


def _worst_on(part: _Rim, centre: complex, depth: float) -> Defect:
    outline, shape, is_bore = part
    gaps = np.flatnonzero(outline.gap)
    worst = gaps[len(gaps) // 2] if len(gaps) else np.abs(shape.defects).argmax()
    place, outwards = outline.points[worst] - centre, float(shape.defects[worst])
    return Defect(
        "gap" if len(gaps) else "burr" if (outwards > 0) != is_bore else "chip",
        "inner" if is_bore else "outer",
        place.real,
        place.imag,
        depth if len(gaps) else abs(outwards),
    )


# MERGED One measurement from all of a part's good views.
def combine(views: Sequence[Measurement]) -> Measurement:
    """Values are medians. Views that disagree widen the uncertainty, so that a doubtful part cannot pass."""
    good = _good_views(views)
    scale = good[-1].mm_per_px
    sizes = {}
    for name in good[-1].px:
        readings = [view.px[name].scaled((view.mm_per_px or 1) / (scale or 1)) for view in good]
        sizes[name] = _pool(readings, QUANTITIES[name].local)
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


def _pool(readings: Sequence[Reading], is_extreme: bool) -> Reading:
    """Noise biases a largest or least value, so it does not average away from those."""
    count, value = len(readings), median(reading.value for reading in readings)
    own = median(reading.sigma for reading in readings)
    spread = math.sqrt(sum((reading.value - value) ** 2 for reading in readings) / max(count - 1, 1))
    averaging = 1.0 if is_extreme or count < 3 else math.sqrt(count) / 1.25  # a median is that much less efficient
    return Reading(value, math.hypot(max(own, spread) / averaging, _BIAS_PX))
