"""Traces one rim of a part in one frame: its points, and why a ray has none."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lastream.detection.ellipse import length
from lastream.detection.rays import FILTER_VARIANCE
from lastream.detection.sorting import first_from
from lastream.imaging.ranks import quantile
from lastream.imaging.sampling import polar_grid
from lastream.kernels.jit import Record, float32, inline, kernel
from lastream.kernels.simd import lane, ramp, total, where
from lastream.measurement.casting import BESIDE, FIRST_RAYS, NO_MATERIAL, Fan, Rays, rays_of
from lastream.measurement.marks import MarkedRim, read_over_marks
from lastream.measurement.material import BeltMarks, Patch, levels_at
from lastream.values.geometry import Circle

# Lengths are in the patch's pixels unless they end in _PX, and levels are material levels.
_MAX_BLUR = 1.9  # a softer rim is traced on a smaller patch
_LEAST_RADIUS = 10  # but a patch is not shrunk below this radius
_PLAIN_BACKGROUND = 0.15  # with less beside an edge no neighbour is there, although a fragment's circle may say so
_CRACK_DEPTH, _CRACK_SCATTERS = 0.3, 7.0  # the least dip of the material at a crack, in levels and in its own scatter
_ASIDE = 5  # a crack is compared with the material this many rays to either side
_CONTACT, _OVERLAP_PX = 3.0, 1.0  # a neighbour this near disturbs an edge, and one this far over it hides it
_CONTACT_SHARE = 0.05  # of its radius, if that is more, as a large part shows its side
_SLIT_REACH, _SLIT_SAMPLES, _BLIND_CONTACT = 4.0, 32, 2.5  # the last may hide where the slit cannot be measured
_TRACE = 0.35  # of the least slope of an edge
_SIDE_STEP = 0.4  # between rays that are four apart
_SIDE_GRAINS = 4.5  # or this many times the usual step there. Set on ray-traced zinc over a belt of nearly its tone
_LONGEST_LOST, _MOST_LOST = 20 / 360, 40 / 360  # of the rim: at a stretch, and in all
_DISTURBED = 0.7  # an edge this far from the form, beside a neighbour that is not round, is taken to be covered
# Motion blur flattens the slope's peak more than its variance would. For a smear of twice this many standard deviations
# of the blur, the peak looks like that of a Gaussian with this many times the variance.
_SMEAR_HALVES = np.linspace(1e-3, 4, 80)
_SMEAR_FLATTENING = np.array(
    [math.erf(a / 2**0.5) * math.exp(a * a / 2) * (math.pi / 2) ** 0.5 / a for a in _SMEAR_HALVES]
)

# What is known of a ray is a sum of these. One with none of them is hidden.
_FOUND = 1
_GAP = 2  # no edge, since the material is missing
_TOUCHED = 4  # no reliable edge, since a neighbour touches
_FADED = 8  # too faint an edge to measure, or on one of the belt's marks
_COVERED = 16  # by a neighbour
_UNSEEN = 32  # it met no edge, and why is still to be decided
_NEIGHBOUR = np.dtype([("position", np.complex128), ("radius", np.float64), ("is_round", np.bool_)], align=True)
_ASTRAY, _MOST_CASTS = 1.0, 3  # how far a form's centre may lie from that of its rays
_ABOUT_RIM = np.array([-2.0, 0.0, 2.0])
_NONE_SKIPPED = np.zeros(FIRST_RAYS, bool)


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
    narrow_px: float  # a tenth of the radii are less
    contact_px: float  # the height of the flaw that may lie where a neighbour touches, or over a mark
    blur_px: tuple[float, float]  # in the directions where it is least and most


def trace_own_patch(
    image: np.ndarray,
    rims: Sequence[Circle],
    is_hole: bool,
    neighbours: Sequence[Neighbour],
    white_level: int,
    marks: BeltMarks | None = None,
) -> tuple[Patch, RimTrace] | None:
    """Trace the first rim on a patch whose resolution suits its blur. None if its two sides look the same."""
    rim, shrink = rims[0], 1
    while patch := Patch.of(image, rims, shrink, white_level, marks):
        patch = patch.inverted() if is_hole else patch
        trace = trace_rim(patch, rim, is_hole, neighbours)
        if trace.blur_px[0] < _MAX_BLUR * shrink or rim.radius < 2 * shrink * _LEAST_RADIUS:
            return patch, trace
        shrink *= 2
    return None


def trace_rim(patch: Patch, rim: Circle, is_bore: bool, neighbours: Sequence[Neighbour]) -> RimTrace:
    """A few rays find the rim's smooth form. Then a ray for each pixel of the rim looks for the edge near that form."""
    crop, marks, shrink = patch.crop, patch.marks, patch.crop.shrink
    centre, fan = _centred_fan(patch, rim, is_bore)
    origin = crop.from_image(centre)
    count = fan.block.shape[1]
    found, on_marks, under_marks = MarkedRim.plain(count)
    if marks:
        rounds = [Circle(each.position.real, each.position.imag, each.radius) for each in neighbours if each.is_round]
        found, on_marks, under_marks = read_over_marks(marks, patch, centre, rays_of(fan.block), is_bore, rounds)
    others = [(crop.from_image(each.position), each.radius / shrink, each.is_round) for each in neighbours]
    points, work = np.empty(count, complex), np.empty((4, count), np.float32)
    given = _Given(crop.pixels, origin, centre, shrink, is_bore, fan.least_slope, fan.waves, on_marks)
    trace = RimTrace(
        centre, points, found, *_classify(given, fan.block, np.array(others, _NEIGHBOUR), work, points, found)
    )
    return trace._replace(contact_px=max(trace.contact_px, under_marks)) if under_marks else trace


def _centred_fan(patch: Patch, rim: Circle, is_bore: bool) -> tuple[complex, Fan]:
    """The rays, and their centre in the image.

    The detector may have taken a shadow for one side of the rim. Rays from such a centre cross the rim askew, and
    opposite ones span no diameter, so they are cast again from the form's.
    """
    crop = patch.crop
    for _ in range(_MOST_CASTS):
        centre = complex(rim.x, rim.y)
        fan = Fan(crop.pixels, crop.from_image(centre), rim.radius / crop.shrink, is_bore, _skipped_rays(patch, rim))
        radius, dx, dy = fan.form[:3].tolist()
        if not _ASTRAY < math.hypot(dx, dy) < radius / 2:
            break
        rim = Circle(rim.x + crop.shrink * dx, rim.y + crop.shrink * dy, crop.shrink * radius)
    return centre, fan


def _skipped_rays(patch: Patch, rim: Circle) -> np.ndarray:
    """A mask of the first rays that may take a mark's edge for the rim, unless too few others would be left."""
    if not (patch.marks and patch.is_like_marks):
        return _NONE_SKIPPED
    radii = rim.radius + patch.crop.shrink * _ABOUT_RIM
    on_marks = patch.marks.cover(complex(rim.x, rim.y) + polar_grid(radii, FIRST_RAYS))
    near = on_marks.any(axis=0)
    return np.asarray(near if near.mean() < 0.5 else on_marks[1])


class _Given(NamedTuple):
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
    given: _Given, block: np.ndarray, neighbours: np.ndarray, work: np.ndarray, points: np.ndarray, found: np.ndarray
) -> tuple[int, float, bool, float, float, tuple[float, float]]:
    """Fill the arrays of a RimTrace, and give the rest. `found` comes in with the rays that are lost on marks."""
    rays, states, count, contact = rays_of(block), found.view(np.uint8), found.size, 0.0
    _read_material(rays, given.is_bore, work[0], states)
    for neighbour in neighbours:
        contact = max(contact, _meet(given, rays, neighbour, work, states))
    _decide_unseen(rays, given.least_slope, given.on_marks, states)
    gaps, hidden, is_touched, gap = 0, 0, False, -1
    for state in states:
        gaps, is_touched = gaps + (state == _GAP), is_touched | (state & (_TOUCHED | _COVERED) == _TOUCHED)
        hidden += state == 0 or state & (_COVERED | _FADED) == _COVERED
    passed = 0
    for i in range(count):
        gap, passed = i if states[i] == _GAP and passed == gaps // 2 else gap, passed + (states[i] == _GAP)
        states[i] = is_found = states[i] & (_FOUND | _TOUCHED | _COVERED) == _FOUND
        work[0, i] = radius = given.shrink * (rays.radius[i] if is_found else rays.expected[i])
        points[i] = given.centre + radius * complex(given.waves[1, i], given.waves[2, i])
    narrow, blur = quantile(work[0], count, 0.1), _blur(rays, given.waves, found)
    return (
        gap,
        hidden / count,
        is_touched,
        narrow,
        given.shrink * contact,
        (given.shrink * blur[0], given.shrink * blur[1]),
    )


@inline
def _read_material(rays: Rays, is_bore: bool, material: np.ndarray, states: np.ndarray) -> None:
    """A cut narrower than the blur does not move the edge, but weakens it and lowers the level behind it."""
    count, scatter = states.size, 0.0
    for i in range(count):
        material[i] = 1 - rays.beyond[i] if is_bore else rays.within[i]
    for i in range(count):
        scatter += min(abs(material[i] - material[i - _ASIDE]), _CRACK_DEPTH)
    least_dip = max(_CRACK_DEPTH, _CRACK_SCATTERS * scatter / count)
    for i in range(count):
        before, after = i - _ASIDE, i + _ASIDE - count
        is_cracked = (
            min(material[before], material[after]) - material[i] > least_dip
            and rays.strength[i] < (1 - _CRACK_DEPTH) * min(rays.strength[before], rays.strength[after])
            and abs(rays.radius[i] - rays.expected[i]) < 1
        )
        no_edge = _UNSEEN + _GAP * (material[i] < NO_MATERIAL)
        states[i] = _FADED if states[i] else _GAP if is_cracked else _FOUND if rays.strength[i] > 0 else no_edge


@inline
def _meet(given: _Given, rays: Rays, neighbour: Record, work: np.ndarray, states: np.ndarray) -> float:
    """Mark the rays that a neighbour may touch or cover. Gives how high a flaw the contact may hide."""
    clearance, least, play = work[0], np.inf, _CONTACT_SHARE * neighbour.radius
    for i in range(states.size):
        clearance[i] = length(neighbour.position - _on_form(given, rays, i)) - neighbour.radius
        least = min(least, clearance[i])
    is_over, near = -least > _OVERLAP_PX / given.shrink + play, 0
    for i in range(states.size):
        background = 1 - rays.within[i] if given.is_bore else rays.beyond[i]
        if clearance[i] >= max(_CONTACT, play) or (states[i] & _FOUND and abs(background) < _PLAIN_BACKGROUND):
            continue
        if neighbour.is_round or rays.strength[i] == 0 or abs(rays.radius[i] - rays.expected[i]) > _DISTURBED:
            is_touched = neighbour.is_round and not is_over
            states[i] = states[i] & ~(_GAP | _UNSEEN) | (_TOUCHED if is_touched else _COVERED)
            work[1, near], near = i, near + is_touched
    return max(_slit_error(given, rays, neighbour.position, work, near), -least) if near else 0.0


@inline
def _on_form(given: _Given, rays: Rays, i: int) -> complex:
    return given.origin + rays.expected[i] * complex(given.waves[1, i], given.waves[2, i])


@inline
def _slit_error(given: _Given, rays: Rays, neighbour: complex, work: np.ndarray, count: int) -> float:
    """How much wider or narrower the slit between two parts is than their forms leave.

    Blur hides its edges, but keeps the sum of the material that is missing across it. `work` has each ray's clearance,
    and then the numbers of the `count` rays that cross the slit.
    """
    shares, own, other, worst, recent = (
        ramp(float32, _SLIT_SAMPLES) * (1 / (_SLIT_SAMPLES - 1)),
        0.0,
        0.0,
        0.0,
        (0.0, 0.0),
    )
    for are_levels_known in (False, True):
        for n in range(count):
            i = int(work[1, n])
            start, width = _on_form(given, rays, i), max(work[0, i], 0.0)
            across, span = (neighbour - start) * (1 / length(neighbour - start)), width + 2 * _SLIT_REACH
            distances = span * shares - _SLIT_REACH
            levels = levels_at(given.levels, start.real + across.real * distances, start.imag + across.imag * distances)
            work[2, n], work[3, n] = lane(levels, 0), lane(levels, _SLIT_SAMPLES - 1)
            if are_levels_known:
                missing = 1 - max(levels / where(distances < width / 2, own, other), 0)
                ends = (lane(missing, 0) + lane(missing, _SLIT_SAMPLES - 1)) / 2
                error = span * (total(missing) - ends) / (_SLIT_SAMPLES - 1) - width
                worst, recent = max(worst, abs(recent[0] + recent[1] + error) / 3), (recent[1], error)
        own, other = quantile(work[2], count, 0.5), quantile(work[3], count, 0.5)
        if min(own, other) < NO_MATERIAL:  # the neighbour has much the belt's tone
            return _BLIND_CONTACT
    return max(worst, abs(recent[0] + recent[1]) / 3)


@inline
def _decide_unseen(rays: Rays, least_slope: float, on_marks: np.ndarray, states: np.ndarray) -> None:
    """Of the rays that met no edge, mark those where the rim only takes on the tone of what lies beside it.

    It then leaves a trace, or is lost for a few degrees. A gap or a cover has sides, at which the levels jump.
    So has a mark, beside which a trace must do.
    """
    count, unseen, all_lost, start = states.size, 0, 0, 0
    for i in range(count):
        unseen += states[i] >= _UNSEEN
        all_lost += states[i] >= _UNSEEN and rays.trace[i] < _TRACE * least_slope
        start = start if states[i] >= _UNSEEN else i + 1
    grain = 0.0
    for i in range(count if unseen else 0):
        grain += min(_jump_at(rays, i), _SIDE_STEP) / count
    side_step, run, lost = max(_SIDE_STEP, _SIDE_GRAINS * grain), 0, 0
    for end in range(start - count, start + 1):  # negative indices go round the rim
        if end < start and states[end] >= _UNSEEN:
            run, lost = run + 1, lost + (rays.trace[end] < _TRACE * least_slope)
            continue
        fades = all_lost <= _MOST_LOST * count and lost <= _LONGEST_LOST * count
        for i in range(end - run - BESIDE, end + BESIDE if run else end - run - BESIDE):
            fades &= _jump_at(rays, i % count) < side_step or (on_marks[i % count] and not lost)
        for i in range(end - run, end):
            states[i] = _FADED if fades else states[i] - _UNSEEN
        run = lost = 0


@inline
def _jump_at(rays: Rays, i: int) -> float:
    a, b = i - 2, i + 2 - len(rays.within)
    return float(max(abs(rays.within[a] - rays.within[b]), abs(rays.beyond[a] - rays.beyond[b])))


@inline
def _blur(rays: Rays, waves: np.ndarray, found: np.ndarray) -> tuple[float, float]:
    """The edge's standard deviation in the directions where it is least and most.

    A Gaussian slope of variance v has a flatness of exp(-1/v). Motion blur makes that vary twice round the rim.
    """
    count, mean, wave = 0, 0.0, 0j
    for i in range(found.size):
        count, mean = count + found[i], mean + found[i] * rays.flatness[i]
    mean /= max(count, 1)
    for i in range(found.size):
        wave += found[i] * (rays.flatness[i] - mean) * complex(waves[3, i], waves[4, i])
    swing = 2 * length(wave) / max(count, 1)
    low, high = -1 / np.log(min(max(mean - swing, 0.05), 0.98)), -1 / np.log(min(max(mean + swing, 0.05), 0.98))
    n = min(max(first_from(_SMEAR_FLATTENING, _SMEAR_HALVES.size, high / low), 1), _SMEAR_HALVES.size - 1)
    share = min((high / low - _SMEAR_FLATTENING[n - 1]) / (_SMEAR_FLATTENING[n] - _SMEAR_FLATTENING[n - 1]), 1.0)
    half = _SMEAR_HALVES[n - 1] + share * (_SMEAR_HALVES[n] - _SMEAR_HALVES[n - 1])
    least = max(low - FILTER_VARIANCE, 0.1)
    return np.sqrt(least), np.sqrt(least + low * half**2 / 3)
