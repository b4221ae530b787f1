"""Measures a part in one frame, and combines its views into one measurement."""

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import mul
from statistics import median
from typing import NamedTuple

import numpy as np

from lastream.calibration.model import Calibration
from lastream.imaging.sampling import as_points, as_positions, directions, sample
from lastream.measurement.bore import is_blocked
from lastream.measurement.fit import FLEXIBLE_HARMONICS, HARMONICS, RimFit, fit_rim
from lastream.measurement.marks import without_marks
from lastream.measurement.material import BeltMarks, Patch, find_bore, guess_bore
from lastream.measurement.quantities import DIAMETERS, QUANTITIES
from lastream.measurement.readings import FittedRims
from lastream.measurement.tracing import Neighbour, RimTrace, trace_own_patch, trace_rim
from lastream.measurement.walls import PROFILE_PX, RimEdges, correct
from lastream.values.frame import white_level_of
from lastream.values.geometry import Circle
from lastream.values.measurement import Defect, Measurement, Optics, Reading

_BORDER_PX = 3  # a rim nearer to the image's border is not wholly in view
_THIN_WALL_PX = 6.0  # in the patch's pixels; across a thinner wall, the blur of each rim reaches the other
_BIAS_PX = 0.015  # what averaging cannot remove: the pixel grid, and the error of the blur correction
_NOISE_SPREAD = 1.5
_SAME_PART_PX, _SAME_PART = 0.4, 0.005  # the second of the diameter
_ROUND_BORE = 0.08  # of its radius; a hexagon has 0.15
_SOFTER = 1.3  # a view with more than this many times the blur of the sharpest is left out
_WIDER_WALL, _SLIGHT_WALL_PX = 1.25, 0.3  # the same for the side wall, which is widest at the view's border


class _Rim(NamedTuple):
    trace: RimTrace
    fit: RimFit
    is_bore: bool


class TracedPart(NamedTuple):
    """All that one picture shows of a part's rims, before any calibration."""

    patch: Patch
    circles: Sequence[Circle]  # the outer rim, then the bore if there is one
    traces: Sequence[RimTrace]


class Gauge:
    """Measures round parts. Unless a bore is expected, an inner circle is one only if the background shows in it."""

    def __init__(
        self, calibration: Calibration | None = None, expect_bore: bool = False, flexible: bool = False
    ) -> None:
        self._calibration, self._expect_bore, self._flexible = calibration, expect_bore, flexible
        self._edge_offset = calibration.edge_offset_px if calibration else 0.0

    def measure(
        self,
        image: np.ndarray,
        rims: Sequence[Circle],
        neighbours: Sequence[Neighbour] = (),
        white_level: int = 0,
        marks: BeltMarks | None = None,
    ) -> Measurement | None:
        """`rims` are the part's circles, largest first. None if it is not wholly in view or has no clear edge."""
        part = self.trace(image, rims, neighbours, white_level, marks)
        return part and self.fit(part)

    def trace(
        self,
        image: np.ndarray,
        rims: Sequence[Circle],
        neighbours: Sequence[Neighbour] = (),
        white_level: int = 0,
        marks: BeltMarks | None = None,
    ) -> TracedPart | None:
        rim, white_level = rims[0], white_level or white_level_of(image)
        marks = marks and marks._replace(calibration=self._calibration)
        seen = is_whole(image.shape, *rim[:3]) and trace_own_patch(image, rims, False, neighbours, white_level, marks)
        if not seen:
            return None
        patch, trace = seen
        if bore := find_bore(patch, rims, expected=self._expect_bore):
            return TracedPart(patch, (rim, bore), (trace, trace_rim(patch, bore, True, neighbours)))
        if self._expect_bore and (bore := guess_bore(patch, rim)):
            inner = trace_rim(patch, bore, True, neighbours)
            if (
                inner.found.all()
                and fit_rim(inner.points, inner.found, inner.centre).roundness < _ROUND_BORE * bore.radius
            ):
                return TracedPart(patch, (rim, bore), (trace, inner))
        return TracedPart(patch, (rim,), (trace,))

    def fit(self, part: TracedPart) -> Measurement:
        (rim, *bores), patch, trace, calibration = part.circles, part.patch, part.traces[0], self._calibration
        fitted, floors, wall_px = [], [], 0.0
        for n, own in enumerate(part.traces):
            bias = calibration.bias_at(rim.x, rim.y, bool(n)) if calibration else None
            edges = self.edges(part, bool(n), with_profiles=bias is not None)
            points, trust, sigma_px, oval_px = correct(edges, bias)
            fit = fit_rim(points, edges.found, edges.centre, trust, FLEXIBLE_HARMONICS if self._flexible else HARMONICS)
            floors.append(sigma_px if bias or not calibration else math.hypot(sigma_px, calibration.sigma_px))
            fitted.append(_Rim(own, self._sized(fit, floors[-1], oval_px), bool(n)))
            wall_px = edges.widest_px
        defect = _worst_defect(fitted, complex(rim.x, rim.y))
        fits, (least, most) = FittedRims([each.fit for each in fitted], defect), trace.blur_px
        quantities = [quantity for quantity in QUANTITIES.values() if bores or not quantity.of_bore]
        return Measurement(
            px={quantity.name: quantity.measure(fits) for quantity in quantities},
            mm_per_px=calibration.mm_per_px(rim.x, rim.y) if calibration else None,
            optics=Optics(least, math.sqrt(12 * (most**2 - least**2)), patch.contrast_levels, patch.clipped),
            defect=defect,
            hidden=max(trace.hidden, part.traces[-1].hidden),
            touched=trace.is_touched,
            has_edge_offset=bool(self._edge_offset),
            contact_px=max(trace.contact_px, part.traces[-1].contact_px),
            blocked=any(is_blocked(patch, _inscribed(inner), wall_px) for inner in part.traces[1:]),
            wall_px=wall_px,
            two_point={name: each.fit.two_point for name, each in zip(DIAMETERS, fitted, strict=False)},
            least_sigma_px=dict(zip(DIAMETERS, floors, strict=False)),
        )

    def edges(self, part: TracedPart, is_bore: bool, with_profiles: bool = True) -> RimEdges:
        """A rim's edge points, corrected for the lens, the tilt, the blur and the edge offset."""
        trace, circle, crop, calibration = (
            part.traces[is_bore],
            part.circles[is_bore],
            part.patch.crop,
            self._calibration,
        )
        points, centre, outwards, (x, y) = trace.points, trace.centre, 1 - 2 * is_bore, part.circles[0][:2]
        growth = math.hypot(*part.traces[0].blur_px) ** 2 / (4 * circle.radius)  # blur draws a curved edge inwards
        if len(part.circles) > 1 and part.circles[0].radius - part.circles[1].radius < _THIN_WALL_PX * crop.shrink:
            # Blur also pushes the two rims apart, and the detector's radius allows for that.
            growth = circle.radius - fit_rim(points, trace.found, centre).radius
        units, walls, widest_px, place = directions(len(points)), np.zeros(len(points)), 0.0, 0j
        along = points[:, None] + units[:, None] * (outwards * crop.shrink * PROFILE_PX) if with_profiles else None
        if calibration and (calibration.model or not calibration.uniform):
            scale, (width, height) = calibration.mm_per_px(x, y), calibration.size_px or (1, 1)
            in_mm = as_positions(calibration.to_mm(as_points(np.append(points, centre))))
            points, centre, place = (
                in_mm[:-1] / scale,
                in_mm[-1] / scale,
                complex(2 * x - width, 2 * y - height) / width,
            )
            units = (points - centre) / np.abs(points - centre)
            walls = np.maximum((calibration.wall_steps_mm(in_mm[:-1]) / units).real * (outwards / scale), 0)
            widest_px = float(walls.max())
        profiles = np.zeros((0, 0)) if along is None else sample(crop.pixels, crop.from_image(along))
        profiles = without_marks(profiles) if part.patch.is_like_marks else profiles
        points = points + (growth - outwards * self._edge_offset) * units
        tones = part.patch.belt_level / 255, part.patch.lighter_levels / 255, part.patch.clipped
        return RimEdges(
            points, trace.found, centre, -units if is_bore else units, walls, widest_px, place, profiles, tones
        )

    def _sized(self, fit: RimFit, floor_px: float, oval_px: float) -> RimFit:
        """A flexible part has the size of a circle with its circumference. Noise spreads the sizes of any other."""
        sigma = max(fit.radius_sigma, floor_px / 2)
        if self._flexible:
            return fit._replace(radius=fit.circumference / (2 * math.pi), radius_sigma=sigma, two_point=(0.0, 0.0))
        noise, (below, above) = _NOISE_SPREAD * max(oval_px, fit.point_sigma), fit.two_point
        two_point = math.sqrt(max(below**2 - noise**2, 0)), math.sqrt(max(above**2 - noise**2, 0))
        return fit._replace(radius_sigma=sigma, two_point=two_point)


def is_whole(shape: tuple[int, ...], x: float, y: float, radius: float) -> bool:
    """Whether a circle lies far enough inside an image of this shape to be measured."""
    margin = radius + _BORDER_PX
    return margin <= x <= shape[1] - 1 - margin and margin <= y <= shape[0] - 1 - margin


def combine(views: Sequence[Measurement]) -> Measurement:
    """One measurement from the medians of a part's good views.

    Views that disagree widen the uncertainty, so that a doubtful part cannot pass.
    """
    good = _good_views(views) if len(views) > 1 else views
    if len(good) == 1:
        floors = good[0].least_sigma_px
        own = {n: Reading(r.value, max(math.hypot(r.sigma, _BIAS_PX), floors.get(n, 0))) for n, r in good[0].px.items()}
        return replace(good[0], px=own, views=1)
    scale = good[-1].mm_per_px
    factors = [(view.mm_per_px or 1) / (scale or 1) for view in good]
    floors = {name: median([view.least_sigma_px[name] for view in good]) for name in good[-1].least_sigma_px}
    sizes = {
        name: _pool([view.px[name] for view in good], factors, QUANTITIES[name].local, floors.get(name, 0))
        for name in good[-1].px
    }
    typical = min(good, key=lambda view: abs(view.px["rim_defect"].value - sizes["rim_defect"].value))
    optics = Optics(*map(median, zip(*(view.optics for view in good), strict=True)))
    contact_px = median(view.contact_px for view in good)
    two_point = {
        name: (median([view.two_point[name][0] for view in good]), median([view.two_point[name][1] for view in good]))
        for name in typical.two_point
    }
    blocked = 2 * sum(view.blocked for view in good) >= len(good)
    return replace(
        typical,
        contact_px=contact_px,
        two_point=two_point,
        blocked=blocked,
        px=sizes,
        mm_per_px=scale,
        optics=optics,
        views=len(good),
    )


def is_clear(view: Measurement) -> bool:
    """Whether nothing hides or touches the part's rims."""
    return not (view.hidden or view.touched)


def is_another(view: Measurement, part: Measurement) -> bool:
    """Whether a view cannot be of this part. Sizes may differ a little by the place and the light."""
    if view.px.keys() != part.px.keys() or view.blocked != part.blocked:
        return True
    scale, play = (
        (view.mm_per_px or 1) / (part.mm_per_px or 1),
        _SAME_PART_PX + _SAME_PART * part.px["outer_diameter"].value,
    )
    return any(
        abs(scale * view.px[name].value - reading.value) > play + 6 * reading.sigma for name, reading in part.px.items()
    )


def _inscribed(bore: RimTrace) -> Circle:
    """The circle within a bore that may be oval. A burr has its own limit, and does not narrow it."""
    return Circle(bore.centre.real, bore.centre.imag, bore.narrow_px)


def _worst_defect(fitted: Sequence[_Rim], centre: complex) -> Defect:
    """A gap is as deep as the wall or, on a part without a bore, as the radius."""
    depth = fitted[0].fit.radius - (fitted[1].fit.radius if len(fitted) > 1 else 0.0)
    defects = [_worst_on(rim, centre, depth) for rim in fitted]
    return max(defects, key=lambda defect: (defect.kind == "gap", defect.height_px))


def _worst_on(rim: _Rim, centre: complex, depth: float) -> Defect:
    trace, fit, is_bore = rim
    is_gap = trace.gap >= 0
    worst = trace.gap if is_gap else fit.worst
    offset, outwards = trace.points.item(worst) - centre, fit.defects.item(worst)
    return Defect(
        "gap" if is_gap else "burr" if (outwards > 0) != is_bore else "chip",
        "inner" if is_bore else "outer",
        offset.real,
        offset.imag,
        depth if is_gap else abs(outwards),
    )


def _good_views(views: Sequence[Measurement]) -> list[Measurement]:
    """Those that agree with most on having a bore, show the most of the part and little wall, and are sharp."""
    has_bore = 2 * sum("inner_diameter" in view.px for view in views) >= len(views)
    alike = [view for view in views if ("inner_diameter" in view.px) == has_bore]
    clearest = min((view.hidden > 0, view.touched) for view in alike)
    shown = [view for view in alike if (view.hidden > 0, view.touched) == clearest]
    most_wall_px = _WIDER_WALL * min(view.wall_px for view in shown) + _SLIGHT_WALL_PX
    shown = [view for view in shown if view.wall_px <= most_wall_px]
    sharpest = min(view.optics.worst_blur_px for view in shown)
    return [view for view in shown if view.optics.worst_blur_px <= _SOFTER * sharpest + 0.2]


def _pool(readings: Sequence[Reading], factors: Sequence[float], is_extreme: bool, least_sigma: float) -> Reading:
    """Noise biases a largest or least value, so more views do not narrow the uncertainty of an extreme.

    Nor do they narrow `least_sigma`, which is the calibration's. `factors` bring the readings to one scale.
    """
    values, sigmas = zip(*readings, strict=True)
    scaled, count = list(map(mul, values, factors)), len(readings)
    value, own = median(scaled), median(map(mul, sigmas, factors))
    spread = math.dist(scaled, [value] * count) / math.sqrt(max(count - 1, 1))
    averaging = 1.0 if is_extreme or count < 3 else math.sqrt(count) / 1.25  # a median is that much less efficient
    return Reading(value, max(math.hypot(max(own, spread) / averaging, _BIAS_PX), least_sigma))
