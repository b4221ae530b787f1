"""Traces one rim of a part in one frame: the edge point on each ray, or the reason why a ray has none."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lastream.detection.ellipse import length
from lastream.detection.rays import FILTER_VARIANCE
from lastream.detection.sorting import lower_bound
from lastream.imaging.ranks import quantile
from lastream.imaging.sampling import directions
from lastream.kernels.jit import Record, float32, inline, int64, kernel
from lastream.kernels.simd import lane, ramp, total, where
from lastream.measurement.casting import BESIDE, FIRST_RAYS, NO_MATERIAL, Fan, Rays, rays_of
from lastream.measurement.marks import read_over_marks
from lastream.measurement.material import BeltMarks, Patch, levels_at
from lastream.values.geometry import Circle

# Lengths are in the patch's pixels unless they end in _PX, and levels are material levels.
_MAX_BLUR = 1.9  # a softer rim is traced on a smaller patch
_LEAST_RADIUS = 10  # but a patch is not shrunk below this radius
_PLAIN_BACKGROUND = 0.15  # with a lower level beside an edge no neighbour is there, whatever its circle says
_CRACK_DEPTH = 0.3  # at a crack the material's level dips by at least this much,
_CRACK_SCATTERS = 7.0  # and by at least this many times its usual scatter
_CRACK_SPAN_RAYS = 5  # a crack is compared with the material this many rays to either side
_CONTACT = 3.0  # a neighbour this near disturbs an edge
_OVERLAP_PX = 1.0  # and one that reaches this far over it hides it
_CONTACT_SHARE = 0.05  # both grow with this share of the neighbour's radius, as a large part shows its side
_SLIT_REACH = 4.0  # the slit between touching parts is sampled this far into each
_SLIT_SAMPLES = 32
_BLIND_CONTACT = 2.5  # a flaw this high may hide where the slit cannot be measured
_FAINT_EDGE_SHARE = 0.35  # a ray with less than this share of an edge's least slope has lost the rim altogether
_SIDE_STEP = 0.4  # a jump in level of this much, between rays that are four apart, is the side of a gap or a cover
_SIDE_GRAINS = 4.5  # or this many times the usual jump there. Set on ray-traced zinc over a belt of nearly its tone
_LONGEST_LOST = 20 / 360  # the share of a rim that may fade into the belt in one stretch
_MOST_LOST = 40 / 360  # and in all
_DISTURBED = 0.7  # an edge this far from the form, beside a neighbour that is not round, is taken to be covered
# Motion blur flattens the slope's peak more than its variance would. These two tables relate half the smear's length,
# in standard deviations of the blur, to how many times the variance a Gaussian with such a peak would have.
_SMEAR_HALVES = np.linspace(1e-3, 4, 80)
_SMEAR_FLATTENING = np.array(
    [math.erf(a / 2**0.5) * math.exp(a * a / 2) * (math.pi / 2) ** 0.5 / a for a in _SMEAR_HALVES]
)

# A ray's state is a sum of these flags. A ray with none of them is hidden.
_FOUND = 1
_GAP = 2  # no edge, since the material is missing
_TOUCHED = 4  # no reliable edge, since a neighbour touches
_FADED = 8  # too faint an edge to measure, or on one of the belt's marks
_COVERED = 16  # by a neighbour
_UNSEEN = 32  # it met no edge, and why is still to be decided
_NEIGHBOUR = np.dtype([("position", np.complex128), ("radius", np.float64), ("is_round", np.bool_)], align=True)
_MOST_CENTRE_ERROR = 1.0  # rays are cast again if the form's centre lies further from theirs
_MOST_CASTS = 3
_ABOUT_RIM = np.array([-2.0, 0.0, 2.0])  # offsets along a ray at which the belt's marks are looked up
_NONE_SKIPPED = np.zeros(FIRST_RAYS, bool)
_NO_NEIGHBOURS = np.zeros(0, _NEIGHBOUR)


class Neighbour(NamedTuple):
    """Another object, which may touch or cover the rim."""

    position: complex
    radius: float
    is_round: bool = True  # otherwise the radius only encloses it


class RimTrace(NamedTuple):
    """Arrays run over the rays, about one for each pixel of the rim. Positions are complex, in the image's pixels."""

    centre: complex
    points: np.ndarray  # on the form where no edge was found
    found: np.ndarray
    gap: int  # a ray in the middle of those where the material is missing, or -1
    hidden: float  # the share of the rays that could not be seen
    is_touched: bool  # by a neighbour, which leaves no reliable edge there
    narrow_px: float  # the 10th percentile of the radii
    contact_px: float  # how high a flaw could be hidden where a neighbour touches, or over a belt mark
    blur_px: tuple[float, float]  # in the directions where it is least and most


def trace_own_patch(
    image: np.ndarray,
    rims: Sequence[Circle],
    is_hole: bool,
    neighbours: Sequence[Neighbour],
    white_level: int,
    marks: BeltMarks | None = None,
) -> tuple[Patch, RimTrace] | None:
    """Trace the first rim on a patch that is shrunk to suit its blur. Return None if its two sides look the same."""
    rim = rims[0]
    shrink = 1
    while patch := Patch.of(image, rims, shrink, white_level, marks):
        if is_hole:
            patch = patch.inverted()
        trace = trace_rim(patch, rim, is_hole, neighbours)
        if trace.blur_px[0] < _MAX_BLUR * shrink or rim.radius < 2 * shrink * _LEAST_RADIUS:
            return patch, trace
        shrink *= 2
    return None


def trace_rim(patch: Patch, rim: Circle, is_bore: bool, neighbours: Sequence[Neighbour]) -> RimTrace:
    """Find the rim's form with a few rays, and then look for the edge near it with a ray for each pixel of the rim."""
    levels, corner, shrink = patch.crop
    centre, fan = _centred_fan(patch, rim, is_bore)
    count = fan.block.shape[1]
    if patch.marks:
        rounds = [Circle(each.position.real, each.position.imag, each.radius) for each in neighbours if each.is_round]
        found, on_marks, unseen_px = read_over_marks(patch.marks, patch, centre, fan.block, is_bore, rounds)
    else:
        found, on_marks, unseen_px = np.zeros(count, bool), np.zeros(count, bool), 0.0
    others = _NO_NEIGHBOURS
    if neighbours:
        in_patch = [((place - corner) / shrink, radius / shrink, is_round) for place, radius, is_round in neighbours]
        others = np.array(in_patch, _NEIGHBOUR)
    points = np.empty(count, complex)
    work = np.empty((4, count), np.float32)
    origin = (centre - corner) / shrink
    context = _RimContext(levels, origin, centre, shrink, is_bore, fan.least_slope, fan.waves, on_marks)
    gap, hidden, is_touched, narrow_px, contact_px, blur_px = _classify(context, fan.block, others, work, points, found)
    return RimTrace(centre, points, found, gap, hidden, is_touched, narrow_px, max(contact_px, unseen_px), blur_px)


def _centred_fan(patch: Patch, rim: Circle, is_bore: bool) -> tuple[complex, Fan]:
    """Cast the rays, and return their centre in the image with them.

    The detector may have taken a shadow for one side of the rim. Rays from such a centre cross the rim askew, and
    opposite ones span no diameter, so they are cast again from the form's centre.
    """
    levels, corner, shrink = patch.crop
    for _ in range(_MOST_CASTS):
        centre = complex(rim.x, rim.y)
        skipped = _skipped_rays(patch.marks, shrink, rim) if patch.marks and patch.is_like_marks else _NONE_SKIPPED
        fan = Fan(levels, (centre - corner) / shrink, rim.radius / shrink, is_bore, skipped)
        radius, dx, dy, *_ = fan.form.tolist()
        if not _MOST_CENTRE_ERROR < math.hypot(dx, dy) < radius / 2:
            break
        rim = Circle(rim.x + shrink * dx, rim.y + shrink * dy, shrink * radius)
    return centre, fan


def _skipped_rays(marks: BeltMarks, shrink: int, rim: Circle) -> np.ndarray:
    """Return a mask of the first rays that may take a mark's edge for the rim.

    If that would leave too few, only those with a mark right on the rim are skipped.
    """
    radii = rim.radius + shrink * _ABOUT_RIM
    inside, on_rim, outside = marks.cover(complex(rim.x, rim.y) + radii[:, None] * directions(FIRST_RAYS))
    near = inside | on_rim | outside
    return np.asarray(near if 2 * np.count_nonzero(near) < FIRST_RAYS else on_rim)


class _RimContext(NamedTuple):
    levels: np.ndarray
    origin: complex  # the rim's centre in the patch
    centre: complex  # and in the image
    shrink: int
    is_bore: bool
    least_slope: float
    waves: np.ndarray
    on_marks: np.ndarray  # a mask of the rays near one of the belt's marks


@kernel
def _classify(
    context: _RimContext,
    block: np.ndarray,
    neighbours: np.ndarray,
    work: np.ndarray,
    points: np.ndarray,
    found: np.ndarray,
) -> tuple[int, float, bool, float, float, tuple[float, float]]:
    """Fill the arrays of a RimTrace, and return its numbers. On entry, `found` masks the rays lost on belt marks."""
    rays = rays_of(block)
    states = found.view(np.uint8)
    count = found.size
    _find_cracks_and_gaps(rays, context.is_bore, work[0], states)
    contact = 0.0
    for neighbour in neighbours:
        contact = max(contact, _mark_contact(context, rays, neighbour, work, states))
    _decide_unseen(rays, context.least_slope, context.on_marks, states)

    gaps = hidden = 0
    is_touched = False
    for state in states:
        gaps += state == _GAP
        is_touched |= state & (_TOUCHED | _COVERED) == _TOUCHED
        hidden += state == 0 or state & (_COVERED | _FADED) == _COVERED

    middle_gap = -1
    gaps_passed = 0
    radii = work[0]
    for i in range(count):
        if states[i] == _GAP and gaps_passed == gaps // 2:
            middle_gap = i
        gaps_passed += states[i] == _GAP
        states[i] = is_found = states[i] & (_FOUND | _TOUCHED | _COVERED) == _FOUND
        radii[i] = radius = context.shrink * (rays.radius[i] if is_found else rays.expected[i])
        points[i] = context.centre + radius * complex(context.waves[1, i], context.waves[2, i])
    least_blur, most_blur = _blur(rays, context.waves, found)
    return (
        middle_gap,
        hidden / count,
        is_touched,
        quantile(radii, count, 0.1),
        context.shrink * contact,
        (context.shrink * least_blur, context.shrink * most_blur),
    )


@inline
def _find_cracks_and_gaps(rays: Rays, is_bore: bool, material: np.ndarray, states: np.ndarray) -> None:
    """Give each ray its first state.

    A crack narrower than the blur does not move the edge, but weakens it and lowers the level behind it. `material` is
    scratch space.
    """
    count = states.size
    scatter = 0.0
    for i in range(count):
        material[i] = 1 - rays.beyond[i] if is_bore else rays.within[i]
    for i in range(count):
        scatter += min(abs(material[i] - material[i - _CRACK_SPAN_RAYS]), _CRACK_DEPTH)
    least_dip = max(_CRACK_DEPTH, _CRACK_SCATTERS * scatter / count)
    for i in range(count):
        before, after = i - _CRACK_SPAN_RAYS, i + _CRACK_SPAN_RAYS - count
        is_cracked = (
            min(material[before], material[after]) - material[i] > least_dip
            and rays.strength[i] < (1 - _CRACK_DEPTH) * min(rays.strength[before], rays.strength[after])
            and abs(rays.radius[i] - rays.expected[i]) < 1
        )
        if states[i]:  # it was lost on a belt mark
            states[i] = _FADED
        elif is_cracked:
            states[i] = _GAP
        elif rays.strength[i] > 0:
            states[i] = _FOUND
        else:
            states[i] = _UNSEEN + _GAP * (material[i] < NO_MATERIAL)


@inline
def _mark_contact(context: _RimContext, rays: Rays, neighbour: Record, work: np.ndarray, states: np.ndarray) -> float:
    """Mark the rays that a neighbour may touch or cover. Return how high a flaw the contact may hide."""
    clearance = work[0]
    least = np.inf
    slack = _CONTACT_SHARE * neighbour.radius
    for i in range(states.size):
        clearance[i] = length(neighbour.position - _on_form(context, rays, i)) - neighbour.radius
        least = min(least, clearance[i])
    is_over = -least > _OVERLAP_PX / context.shrink + slack
    touched = int64(0)
    for i in range(states.size):
        background = 1 - rays.within[i] if context.is_bore else rays.beyond[i]
        if clearance[i] >= max(_CONTACT, slack) or (states[i] & _FOUND and abs(background) < _PLAIN_BACKGROUND):
            continue
        if neighbour.is_round or rays.strength[i] == 0 or abs(rays.radius[i] - rays.expected[i]) > _DISTURBED:
            is_touched = neighbour.is_round and not is_over
            states[i] = states[i] & ~(_GAP | _UNSEEN) | (_TOUCHED if is_touched else _COVERED)
            work[1, touched] = i
            touched += is_touched
    return max(_slit_error(context, rays, neighbour.position, work, touched), -least) if touched else 0.0


@inline
def _on_form(context: _RimContext, rays: Rays, i: int) -> complex:
    return context.origin + rays.expected[i] * complex(context.waves[1, i], context.waves[2, i])


@inline
def _slit_error(context: _RimContext, rays: Rays, neighbour: complex, work: np.ndarray, count: int) -> float:
    """Return how much wider or narrower the slit between two touching parts is than their forms predict.

    Blur hides its edges, but keeps the sum of the material that is missing across it. `work` has each ray's clearance,
    and then the numbers of the `count` rays that cross the slit.
    """
    shares = ramp(float32, _SLIT_SAMPLES) * (1 / (_SLIT_SAMPLES - 1))
    own = other = 0.0  # the two parts' levels, which the first pass finds
    worst = 0.0
    recent = (0.0, 0.0)  # the last two errors, as three are averaged
    for are_levels_known in (False, True):
        for n in range(count):
            i = int(work[1, n])
            start = _on_form(context, rays, i)
            width = max(work[0, i], 0.0)
            across = (neighbour - start) * (1 / length(neighbour - start))
            span = width + 2 * _SLIT_REACH
            distances = span * shares - _SLIT_REACH
            levels = levels_at(
                context.levels, start.real + across.real * distances, start.imag + across.imag * distances
            )
            work[2, n], work[3, n] = lane(levels, 0), lane(levels, _SLIT_SAMPLES - 1)
            if are_levels_known:
                missing = 1 - max(levels / where(distances < width / 2, own, other), 0)
                ends = (lane(missing, 0) + lane(missing, _SLIT_SAMPLES - 1)) / 2
                error = span * (total(missing) - ends) / (_SLIT_SAMPLES - 1) - width
                worst = max(worst, abs(recent[0] + recent[1] + error) / 3)
                recent = (recent[1], error)
        own, other = quantile(work[2], count, 0.5), quantile(work[3], count, 0.5)
        if min(own, other) < NO_MATERIAL:  # the neighbour has much the belt's tone
            return _BLIND_CONTACT
    return max(worst, abs(recent[0] + recent[1]) / 3)


@inline
def _decide_unseen(rays: Rays, least_slope: float, on_marks: np.ndarray, states: np.ndarray) -> None:
    """Of the rays that met no edge, mark as faded those where the rim only takes on the tone of what is beside it.

    Such a rim still leaves a faint edge, or is lost for only a few degrees. A gap or a cover differs in that it has
    sides, at which the levels jump. A belt mark has sides too, so beside one a faint edge is enough.
    """
    count = states.size
    unseen = all_lost = 0
    start = 0  # just after a ray that met an edge
    for i in range(count):
        unseen += states[i] >= _UNSEEN
        all_lost += states[i] >= _UNSEEN and rays.trace[i] < _FAINT_EDGE_SHARE * least_slope
        start = start if states[i] >= _UNSEEN else i + 1
    if not unseen:
        return
    grain = 0.0
    for i in range(count):
        grain += min(_level_jump(rays, i), _SIDE_STEP) / count
    side_step = max(_SIDE_STEP, _SIDE_GRAINS * grain)
    run = lost = 0
    for end in range(start - count, start + 1):  # negative indices go round the rim
        if end < start and states[end] >= _UNSEEN:
            run += 1
            lost += rays.trace[end] < _FAINT_EDGE_SHARE * least_slope
            continue
        fades = all_lost <= _MOST_LOST * count and lost <= _LONGEST_LOST * count
        for i in range(end - run - BESIDE, end + BESIDE if run else end - run - BESIDE):
            fades &= _level_jump(rays, i % count) < side_step or (on_marks[i % count] and not lost)
        for i in range(end - run, end):
            states[i] = _FADED if fades else states[i] - _UNSEEN
        run = lost = 0


@inline
def _level_jump(rays: Rays, i: int) -> float:
    a, b = i - 2, i + 2 - len(rays.within)
    return float(max(abs(rays.within[a] - rays.within[b]), abs(rays.beyond[a] - rays.beyond[b])))


@inline
def _blur(rays: Rays, waves: np.ndarray, found: np.ndarray) -> tuple[float, float]:
    """Return the edge's standard deviation in the directions where it is least and most.

    A Gaussian slope of variance v has a flatness of exp(-1/v). Motion blur makes that vary twice round the rim.
    """
    count = 0
    mean = 0.0
    wave = 0j
    for i in range(found.size):
        count += found[i]
        mean += found[i] * rays.flatness[i]
    mean /= max(count, 1)
    for i in range(found.size):
        wave += found[i] * (rays.flatness[i] - mean) * complex(waves[3, i], waves[4, i])
    swing = 2 * length(wave) / max(count, 1)
    low, high = -1 / np.log(min(max(mean - swing, 0.05), 0.98)), -1 / np.log(min(max(mean + swing, 0.05), 0.98))
    n = min(max(lower_bound(_SMEAR_FLATTENING, _SMEAR_HALVES.size, high / low), 1), _SMEAR_HALVES.size - 1)
    share = min((high / low - _SMEAR_FLATTENING[n - 1]) / (_SMEAR_FLATTENING[n] - _SMEAR_FLATTENING[n - 1]), 1.0)
    half = _SMEAR_HALVES[n - 1] + share * (_SMEAR_HALVES[n] - _SMEAR_HALVES[n - 1])
    least = max(low - FILTER_VARIANCE, 0.1)
    return np.sqrt(least), np.sqrt(least + low * half**2 / 3)
