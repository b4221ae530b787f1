"""Measures a part in one frame, and combines its views into one measurement."""

import math
from collections.abc import Sequence
from operator import mul
from statistics import median
from typing import Literal, NamedTuple

import numpy as np

from lastream.calibration.model import Calibration
from lastream.imaging.sampling import directions
from lastream.measurement.bore import is_blocked
from lastream.measurement.fit import FLEXIBLE_HARMONICS, HARMONICS, RimFit, fit_rim
from lastream.measurement.marks import without_marks
from lastream.measurement.material import BeltMarks, Patch, find_bore, guess_bore
from lastream.measurement.quantities import QUANTITIES
from lastream.measurement.readings import FittedRims
from lastream.measurement.tracing import Neighbour, RimTrace, trace_own_patch, trace_rim
from lastream.measurement.walls import NO_PROFILES, RimEdges, correct_edges, on_plane, read_profiles
from lastream.values.frame import white_level_of
from lastream.values.geometry import Circle
from lastream.values.measurement import Defect, Measurement, Optics, Reading

_BORDER_PX = 3  # a rim nearer to the image's border is not wholly in view
_THIN_WALL_PX = 6.0  # in the patch's pixels; across a thinner wall, the blur of each rim reaches the other
_BIAS_PX = 0.015  # what averaging cannot remove: the pixel grid, and the error of the blur correction
_NOISE_SPREAD = 1.5  # noise alone spreads the caliper sizes by this many times a point's sigma
_SAME_PART_PX = 0.4  # two views of one part may differ by this much with the place and the light,
_SAME_PART_SHARE = 0.005  # plus this share of its diameter
_ROUND_BORE = 0.08  # the greatest roundness of a bore that the detector missed, over its radius; a hexagon has 0.15
_MOST_BLUR_RATIO = 1.3  # a view with more than this many times the blur of the sharpest is left out
_MOST_WALL_RATIO = 1.25  # the same for the side wall, which shows most at the picture's border
_SLIGHT_WALL_PX = 0.3
_MEDIAN_INEFFICIENCY = 1.25  # a median of many scatters this much more than their mean


class _Rim(NamedTuple):
    trace: RimTrace
    fit: RimFit
    least_sigma_px: float  # the uncertainty that the calibration leaves in its diameter
    wall_px: float  # the greatest width at which its side wall shows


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
        self._calibration = calibration
        self._expect_bore = expect_bore
        self._flexible = flexible
        self._harmonics = FLEXIBLE_HARMONICS if flexible else HARMONICS
        self._edge_offset_px = calibration.edge_offset_px if calibration else 0.0

    def measure(
        self,
        image: np.ndarray,
        rims: Sequence[Circle],
        neighbours: Sequence[Neighbour] = (),
        white_level: int = 0,
        marks: BeltMarks | None = None,
    ) -> Measurement | None:
        """Measure a part, given its circles with the largest first.

        Return None if it is not wholly in view or has no clear edge.
        """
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
        """Find the edge points of a part's rims: the first half of `measure`."""
        rim = rims[0]
        if not is_whole(image.shape, rim.x, rim.y, rim.radius):
            return None
        if marks and marks.calibration is not self._calibration:
            marks = marks._replace(calibration=self._calibration)
        traced = trace_own_patch(image, rims, False, neighbours, white_level or white_level_of(image), marks)
        if not traced:
            return None
        patch, outer = traced
        if bore := find_bore(patch, rims, expected=self._expect_bore):
            return TracedPart(patch, (rim, bore), (outer, trace_rim(patch, bore, True, neighbours)))
        if self._expect_bore and (bore := guess_bore(patch, rim)):
            inner = trace_rim(patch, bore, True, neighbours)
            if _is_round_bore(inner, bore):
                return TracedPart(patch, (rim, bore), (outer, inner))
        return TracedPart(patch, (rim,), (outer,))

    def fit(self, part: TracedPart) -> Measurement:
        """Fit the traced rims and work out each quantity: the second half of `measure`."""
        patch, circles, traces = part
        x, y = circles[0].x, circles[0].y
        mm_per_px = self._calibration.mm_per_px(x, y) if self._calibration else None
        has_bore = len(traces) > 1
        outer = self._fit_rim(part, False, mm_per_px)
        inner = self._fit_rim(part, True, mm_per_px) if has_bore else outer
        defect = _worst_defect(outer, inner if has_bore else None, complex(x, y))
        fits = FittedRims([outer.fit, inner.fit] if has_bore else [outer.fit], defect)
        two_point = {"outer_diameter": outer.fit.two_point}
        least_sigma_px = {"outer_diameter": outer.least_sigma_px}
        if has_bore:
            two_point["inner_diameter"] = inner.fit.two_point
            least_sigma_px["inner_diameter"] = inner.least_sigma_px
        least_blur, most_blur = outer.trace.blur_px
        smear_px = math.sqrt(12 * (most_blur**2 - least_blur**2))
        return Measurement(
            px={name: each.measure(fits) for name, each in QUANTITIES.items() if has_bore or not each.of_bore},
            mm_per_px=mm_per_px,
            optics=Optics(least_blur, smear_px, patch.contrast_levels, patch.clipped),
            defect=defect,
            hidden=max(outer.trace.hidden, inner.trace.hidden),
            touched=outer.trace.is_touched,
            has_edge_offset=bool(self._edge_offset_px),
            contact_px=max(outer.trace.contact_px, inner.trace.contact_px),
            blocked=has_bore and is_blocked(patch, _inscribed(inner.trace), inner.wall_px),
            wall_px=inner.wall_px,
            two_point=two_point,
            least_sigma_px=least_sigma_px,
        )

    def edges(self, part: TracedPart, is_bore: bool) -> RimEdges:
        """Return a rim's edge points, corrected for the lens, the tilt, the blur and the edge offset.

        The gauge must have a calibration.
        """
        assert self._calibration
        rim = part.circles[0]
        return self._edges(part, is_bore, self._calibration.mm_per_px(rim.x, rim.y), with_profiles=True)

    def _edges(self, part: TracedPart, is_bore: bool, mm_per_px: float, with_profiles: bool) -> RimEdges:
        calibration = self._calibration
        assert calibration
        patch, trace, rim = part.patch, part.traces[is_bore], part.circles[0]
        growth_px = self._growth_px(part, is_bore)
        points, centre, normals, walls, widest_px = on_plane(
            calibration, mm_per_px, trace.points, trace.centre, is_bore, growth_px
        )
        profiles = read_profiles(patch.crop, trace.points, is_bore) if with_profiles else NO_PROFILES
        if with_profiles and patch.is_like_marks:
            profiles = without_marks(profiles)
        width, height = calibration.size_px or (1, 1)
        place = complex(2 * rim.x - width, 2 * rim.y - height) / width
        tones = patch.belt_level / 255, patch.lighter_levels / 255, patch.clipped
        return RimEdges(points, trace.found, centre, normals, walls, widest_px, place, profiles, tones)

    def _growth_px(self, part: TracedPart, is_bore: bool) -> float:
        """Return how far a rim's points must move away from its centre, to undo the blur and the edge offset."""
        patch, circles, traces = part
        radius = circles[is_bore].radius
        if len(circles) > 1 and circles[0].radius - circles[1].radius < _THIN_WALL_PX * patch.crop.shrink:
            # Blur pushes the two rims of a thin wall apart, and the detector's radius allows for that.
            trace = traces[is_bore]
            of_blur = radius - fit_rim(trace.points, trace.found, trace.centre).radius
        else:  # it draws a curved edge inwards
            of_blur = math.hypot(*traces[0].blur_px) ** 2 / (4 * radius)
        return of_blur + self._edge_offset_px if is_bore else of_blur - self._edge_offset_px

    def _fit_rim(self, part: TracedPart, is_bore: bool, mm_per_px: float | None) -> _Rim:
        trace = part.traces[is_bore]
        calibration = self._calibration
        if not (calibration and mm_per_px) or calibration.is_bare_scale:
            points = trace.points + self._growth_px(part, is_bore) * directions(len(trace.points))
            fit = fit_rim(points, trace.found, trace.centre, None, self._harmonics)
            return _Rim(trace, self._with_sizes(fit, 0.0, 0.0), 0.0, 0.0)
        bias = calibration.bias_at(part.circles[0].x, part.circles[0].y, is_bore)
        edges = self._edges(part, is_bore, mm_per_px, with_profiles=bias is not None)
        points, trust, sigma_px, oval_px = correct_edges(edges, bias)
        if not bias:  # the masters' own uncertainty includes the calibration's
            sigma_px = math.hypot(sigma_px, calibration.sigma_px)
        fit = fit_rim(points, trace.found, edges.centre, trust, self._harmonics)
        return _Rim(trace, self._with_sizes(fit, sigma_px, oval_px), sigma_px, edges.widest_px)

    def _with_sizes(self, fit: RimFit, least_sigma_px: float, oval_px: float) -> RimFit:
        """Return the fit with the sizes that are to be judged.

        A flexible part has the size of a circle with its circumference. For any other, the spread that noise adds is
        taken out of the caliper sizes.
        """
        centre, radius, sigma, point_sigma, points, defects, worst, roundness, (below, above), circumference = fit
        if self._flexible:
            radius = circumference / (2 * math.pi)
            two_point = 0.0, 0.0
        else:
            noise = _NOISE_SPREAD * max(oval_px, point_sigma)
            two_point = math.sqrt(max(below**2 - noise**2, 0)), math.sqrt(max(above**2 - noise**2, 0))
        sigma = max(sigma, least_sigma_px / 2)
        return RimFit(centre, radius, sigma, point_sigma, points, defects, worst, roundness, two_point, circumference)


def is_whole(shape: tuple[int, ...], x: float, y: float, radius: float) -> bool:
    """Return whether a circle lies far enough inside an image of this shape to be measured."""
    margin = radius + _BORDER_PX
    return margin <= x <= shape[1] - 1 - margin and margin <= y <= shape[0] - 1 - margin


def combine_views(views: Sequence[Measurement]) -> Measurement:
    """Pool a part's good views into one measurement, by their medians.

    Views that disagree widen the uncertainty, so that a doubtful part cannot pass.
    """
    good = _good_views(views) if len(views) > 1 else views
    last = good[-1]
    if len(good) == 1:
        typical = last
        floors = last.least_sigma_px
        sizes = {
            name: Reading(value, max(math.hypot(sigma, _BIAS_PX), floors.get(name, 0)))
            for name, (value, sigma) in last.px.items()
        }
        optics, contact_px, two_point = last.optics, last.contact_px, last.two_point
    else:
        sizes = _pooled_sizes(good)
        typical = min(good, key=lambda view: abs(view.px["rim_defect"].value - sizes["rim_defect"].value))
        optics = Optics(*_medians([view.optics for view in good]))
        contact_px = median([view.contact_px for view in good])
        two_point = {}
        for name in typical.two_point:
            below, above = _medians([view.two_point[name] for view in good])
            two_point[name] = below, above
    return Measurement(
        px=sizes,
        mm_per_px=last.mm_per_px,
        optics=optics,
        defect=typical.defect,
        hidden=typical.hidden,
        touched=typical.touched,
        views=len(good),
        has_edge_offset=typical.has_edge_offset,
        contact_px=contact_px,
        blocked=2 * sum([view.blocked for view in good]) >= len(good),
        wall_px=typical.wall_px,
        two_point=two_point,
        least_sigma_px=typical.least_sigma_px,
    )


def is_clear(view: Measurement) -> bool:
    """Return whether nothing hides or touches the part's rims."""
    return not (view.hidden or view.touched)


def is_another(view: Measurement, part: Measurement) -> bool:
    """Return whether a view differs too much from a part's measurement to be of that part."""
    if view.px.keys() != part.px.keys() or view.blocked != part.blocked:
        return True
    scale = (view.mm_per_px or 1) / (part.mm_per_px or 1)
    slack_px = _SAME_PART_PX + _SAME_PART_SHARE * part.px["outer_diameter"].value
    return any(
        abs(scale * view.px[name].value - reading.value) > slack_px + 6 * reading.sigma
        for name, reading in part.px.items()
    )


def _is_round_bore(trace: RimTrace, guess: Circle) -> bool:
    """Return whether the rim traced from a guess is whole and round, and not, say, a hexagon socket."""
    if not trace.found.all():
        return False
    return fit_rim(trace.points, trace.found, trace.centre).roundness < _ROUND_BORE * guess.radius


def _inscribed(bore: RimTrace) -> Circle:
    """Return the circle within a bore that may be oval. A burr has its own limit, and does not narrow it."""
    return Circle(bore.centre.real, bore.centre.imag, bore.narrow_px)


def _worst_defect(outer: _Rim, inner: _Rim | None, centre: complex) -> Defect:
    """Return a gap if either rim has one, or else the highest burr or chip.

    A gap is as deep as the wall or, on a part without a bore, as the radius.
    """
    worst = outer
    if inner and outer.trace.gap < 0 and (inner.trace.gap >= 0 or _defect_px(inner) > _defect_px(outer)):
        worst = inner
    trace, fit, _, _ = worst
    rim: Literal["outer", "inner"] = "outer" if worst is outer else "inner"
    if trace.gap >= 0:
        offset = trace.points.item(trace.gap) - centre
        depth_px = outer.fit.radius - (inner.fit.radius if inner else 0.0)
        return Defect("gap", rim, offset.real, offset.imag, depth_px)
    offset = trace.points.item(fit.worst) - centre
    outwards_px = fit.defects.item(fit.worst)
    is_burr = (outwards_px > 0) == (worst is outer)
    return Defect("burr" if is_burr else "chip", rim, offset.real, offset.imag, abs(outwards_px))


def _defect_px(rim: _Rim) -> float:
    return abs(rim.fit.defects.item(rim.fit.worst))


def _good_views(views: Sequence[Measurement]) -> list[Measurement]:
    """Return the views that agree with most on having a bore, are the clearest, show little wall, and are sharp."""
    with_bore = [view for view in views if "inner_diameter" in view.px]
    alike = with_bore if 2 * len(with_bore) >= len(views) else [v for v in views if "inner_diameter" not in v.px]
    obstructions = [(view.hidden > 0, view.touched) for view in alike]
    clearest = min(obstructions)
    shown = [view for view, own in zip(alike, obstructions, strict=True) if own == clearest]
    most_wall_px = _MOST_WALL_RATIO * min([view.wall_px for view in shown]) + _SLIGHT_WALL_PX
    shown = [view for view in shown if view.wall_px <= most_wall_px]
    blurs_px = [view.optics.worst_blur_px for view in shown]
    most_blur_px = _MOST_BLUR_RATIO * min(blurs_px) + 0.2
    return [view for view, blur_px in zip(shown, blurs_px, strict=True) if blur_px <= most_blur_px]


def _pooled_sizes(views: Sequence[Measurement]) -> dict[str, Reading]:
    """Return the median of each quantity over several views, in pixels of the last view's scale.

    More views narrow its uncertainty, but not below the calibration's own. Nor do they narrow that of a local quantity,
    which is a largest or least value, and so is biased by noise.
    """
    last = views[-1]
    count = len(views)
    factors = [(view.mm_per_px or 1) / (last.mm_per_px or 1) for view in views]
    is_one_scale = factors.count(1) == count
    sizes = {}
    for name in last.px:
        values, sigmas = zip(*[view.px[name] for view in views], strict=True)
        if not is_one_scale:
            values, sigmas = tuple(map(mul, values, factors)), tuple(map(mul, sigmas, factors))
        value = median(values)
        spread = math.dist(values, [value] * count) / math.sqrt(count - 1)
        sigma = max(median(sigmas), spread)
        if count > 2 and not QUANTITIES[name].local:
            sigma /= math.sqrt(count) / _MEDIAN_INEFFICIENCY
        sigma = math.hypot(sigma, _BIAS_PX)
        if name in last.least_sigma_px:
            sigma = max(sigma, median([view.least_sigma_px[name] for view in views]))
        sizes[name] = Reading(value, sigma)
    return sizes


def _medians(rows: Sequence[Sequence[float]]) -> list[float]:
    """Return the median of each column."""
    return [median(column) for column in zip(*rows, strict=True)]
