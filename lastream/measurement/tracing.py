"""Traces one rim of a part in one frame: the edge on each ray, and why a ray has none.

Unlike the detector, this keeps edges that stray far from the circle, because they are the defects.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from lastream.geometry import Circle
from lastream.imaging.rays import FILTER_VARIANCE
from lastream.imaging.sampling import directions, sample
from lastream.jit import Record, inline, kernel, step
from lastream.measurement.fit import HARMONICS, TERMS, circular_form, fit_form
from lastream.measurement.marks import lost_on_marks, runs_of
from lastream.measurement.material import BeltMarks, Patch

# Lengths are in the patch's pixels unless they end in _PX, and levels are material levels.
_MAX_BLUR = 1.9  # a softer rim is traced on a smaller patch
_LEAST_RADIUS = 10  # but a patch is not shrunk below this radius
_FIRST_RAYS = 48  # these find the form, along which the full set of rays is then cast
_LEAST_REACH, _MAX_REACH, _REACH_SHARE = 5, 40, 0.17  # how far from the form an edge is sought; a share of the radius
_MARGIN = 3  # samples beyond the reach, for the slope filter and the peak's neighbours
_NEAR = 3.0  # an edge this far from the expected radius counts for half
_NEAR_BORE, _BORE_SHARE = 12.0, 0.45  # for a bore's first rays, as the detector may have taken a shadow for its rim
_BESIDE = 3  # the levels are read this far to either side of the expected radius
_BEHIND = 2  # and the material this far behind an edge
_LEAST_SLOPE = 0.02  # in levels a pixel
_WEAK = 0.35  # a ray with less than this share of the rim's usual slope has met no edge
_IN_SHADOW = 0.5  # an edge may be this much weaker still, if the ray meets a shadow's edge too
_NO_MATERIAL = 0.5  # a ray with no edge and a lower level than this has found a gap
_PLAIN_BACKGROUND = 0.15  # with less beside an edge no neighbour is there, although a fragment's circle may say so
_CRACK_DEPTH, _CRACK_SCATTERS = 0.3, 7.0  # the least dip of the material at a crack, in levels and in its own scatter
_ASIDE = 5  # a crack is compared with the material this many rays to either side
_CONTACT, _OVERLAP_PX = 3.0, 1.0  # a neighbour this near disturbs an edge, and one this far over it hides it
_CONTACT_SHARE = 0.05  # of its radius, if that is more, as a large part shows its side
_SLIT_REACH, _SLIT_SAMPLES, _BLIND_CONTACT = 4.0, 24, 2.5  # the last may hide where the slit cannot be measured
_TRACE = 0.35  # of the least slope of an edge
_SIDE_STEP = 0.4  # between rays that are four apart
_LONGEST_LOST, _MOST_LOST = 20 / 360, 40 / 360  # of the rim: at a stretch, and in all
_DISTURBED = 0.7  # an edge this far from the form, beside a neighbour that is not round, is taken to be covered
# Motion blur flattens the slope's peak more than its variance would. For a smear of twice this many standard deviations
# of the blur, the peak looks like that of a Gaussian with this many times the variance.
_SMEAR_HALVES = np.linspace(1e-3, 4, 80)
_SMEAR_FLATTENING = [math.erf(a / 2**0.5) * math.exp(a * a / 2) * (math.pi / 2) ** 0.5 / a for a in _SMEAR_HALVES]

_RAY = np.dtype(
    [
        *((name, np.float64) for name in ("cos", "sin", "expected")),  # its direction, and the form's radius there
        ("radius", np.float64),  # of the edge
        ("strength", np.float64),  # the edge's slope, or 0 if the ray met none
        ("flatness", np.float64),  # the product of the slopes beside the peak, over its square: 0 sharp, 1 flat
        ("trace", np.float64),  # the steepest slope either way just at the form, however faint
        *((name, np.float64) for name in ("within", "beyond")),  # the levels a little inside and outside the form
    ]
)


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
    gap: np.ndarray  # no edge, since the material is missing
    touched: np.ndarray  # no reliable edge, since a neighbour touches
    faded: np.ndarray  # too faint an edge to measure; any other ray without an edge is hidden
    contact_px: float  # the height of the flaw that may lie where a neighbour touches
    blur_px: tuple[float, float]  # in the directions where it is least and most


def trace_outer_rim(
    image: np.ndarray,
    rims: Sequence[Circle],
    neighbours: Sequence[Neighbour],
    white_level: int,
    marks: BeltMarks | None = None,
) -> tuple[Patch, RimTrace] | None:
    """Trace it on a patch whose resolution suits its blur. None if the part does not differ from the background."""
    rim, shrink = rims[0], 1
    while patch := Patch.of(image, rims, shrink, white_level, marks):
        trace = trace_rim(patch, rim, False, neighbours)
        if trace.blur_px[0] < _MAX_BLUR * shrink or rim.radius < 2 * shrink * _LEAST_RADIUS:
            return patch, trace
        shrink *= 2
    return None


def trace_rim(patch: Patch, rim: Circle, is_bore: bool, neighbours: Sequence[Neighbour]) -> RimTrace:
    """A few rays find the rim's smooth form. Then a ray for each pixel of the rim looks for the edge near that form."""
    crop = patch.crop
    centre, radius = complex(rim.x, rim.y), rim.radius / crop.shrink
    origin, plane = crop.from_image(centre), 1 - crop.pixels if is_bore else crop.pixels
    reach = min(max(_LEAST_REACH, int(_REACH_SHARE * radius)), _MAX_REACH)
    workspace = np.zeros((2, 2 * (_MAX_REACH + _MARGIN) + 1))

    def cast(count: int, form: np.ndarray, least: float, plane: np.ndarray = plane, wide: bool = False) -> np.ndarray:
        rays, basis = _fan(count)
        rays = rays.view(np.uint8).copy().view(_RAY)  # as bytes, because NumPy copies records slowly, field by field
        rays["expected"] = basis @ form
        own_reach, near = (
            (min(max(reach, int(_BORE_SHARE * radius)), _MAX_REACH), _NEAR_BORE) if wide else (reach, _NEAR)
        )
        _find_edges(plane, origin.real, origin.imag, own_reach, (least, near, is_bore), rays, workspace)
        return rays

    form = circular_form(radius)
    first = cast(_FIRST_RAYS, form, _LEAST_SLOPE, wide=is_bore)
    least = max(_WEAK * np.sort(first["strength"])[_FIRST_RAYS * 2 // 3], _LEAST_SLOPE)
    usable = first["strength"] > least
    if is_bore and usable.any():
        form[0] = np.median(first["radius"][usable])
        form[1:3] = 2 * ((first["radius"] - form[0]) * usable * directions(_FIRST_RAYS)).view(float).reshape(
            -1, 2
        ).mean(axis=0)
    if patch.marks:
        usable &= ~patch.marks.cover(centre + rim.radius * directions(_FIRST_RAYS))
    fit_form(
        first["radius"] * directions(_FIRST_RAYS),
        usable,
        form,
        np.empty(_FIRST_RAYS),
        np.empty((2, TERMS)),
    )
    rays = cast(max(_FIRST_RAYS, 8 * round(2 * np.pi * radius / 8)), form, least)

    material, background = (
        (1 - rays["beyond"], 1 - rays["within"]) if is_bore else (rays["within"].copy(), rays["beyond"])
    )
    cracked = np.empty(len(rays), bool)
    _mark_cracks(rays, material, cracked)
    found = (rays["strength"] > 0) & ~cracked
    gap = cracked | (~found & (material < _NO_MATERIAL))
    along = crop.shrink * directions(len(rays))
    touched = covered = faded = np.zeros(len(rays), bool)
    contact_px, marked = 0.0, faded
    on_form = centre + rays["expected"] * along
    if patch.marks:
        rising = partial(cast, len(rays), form, _LEAST_SLOPE, 1 - plane)
        marked = lost_on_marks(patch.marks, on_form, -along if is_bore else along, rays, rising, is_bore)
        cracked &= ~marked
        found = (rays["strength"] > 0) & ~(cracked | marked)
        gap &= ~(found | marked)
    if neighbours:
        is_plain = found & (abs(background) < _PLAIN_BACKGROUND)
        touched, covered, contact_px = _near_neighbours(patch, on_form, rays, is_plain, neighbours)
        found, gap = found & ~(touched | covered), gap & ~(touched | covered)
    if (unseen := ~(found | touched | covered | cracked | marked)).any():
        faded = _faded(rays, unseen, least)
        gap = gap & ~faded
    faded = faded | marked
    points, blur_px = (
        centre + np.where(found, rays["radius"], rays["expected"]) * along,
        _blur(rays, found, crop.shrink),
    )
    return RimTrace(centre, points, found, gap, touched & ~covered, faded, contact_px, blur_px)


@lru_cache(256)
def _fan(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Blank rays, and the matrix that turns a form into their radii."""
    rays, along = np.zeros(count, _RAY), directions(count)
    rays["cos"], rays["sin"] = along.real, along.imag
    waves = [part for k in range(1, HARMONICS + 1) for part in ((along**k).real, (along**k).imag)]
    return rays, np.column_stack([np.ones(count), *waves])


def _near_neighbours(
    patch: Patch, on_form: np.ndarray, rays: np.ndarray, is_plain: np.ndarray, neighbours: Sequence[Neighbour]
) -> tuple[np.ndarray, np.ndarray, float]:
    """The rays that a neighbour may touch, those that it may cover, and how high a flaw a contact may hide."""
    touched, covered = np.zeros((2, len(rays)), bool)
    contact_px, shrink = 0.0, patch.crop.shrink
    for neighbour in neighbours:
        clearance = np.abs(on_form - neighbour.position) - neighbour.radius
        near = (clearance < max(_CONTACT * shrink, _CONTACT_SHARE * neighbour.radius)) & ~is_plain
        if not neighbour.is_round:
            covered |= near & ((rays["strength"] == 0) | (np.abs(rays["radius"] - rays["expected"]) > _DISTURBED))
        elif -clearance.min() > _OVERLAP_PX + _CONTACT_SHARE * neighbour.radius:
            covered |= near
        elif near.any():
            touched |= near
            error_px = _slit_error(patch, on_form[near], clearance[near], neighbour.position)
            contact_px = max(contact_px, error_px, -float(clearance.min()))
    return touched, covered, contact_px


def _slit_error(patch: Patch, on_form: np.ndarray, clearance: np.ndarray, neighbour: complex) -> float:
    """How much wider or narrower the slit between two parts is than their forms leave.

    Blur hides its edges, but keeps the sum of the material that is missing across it.
    """
    crop, widths = patch.crop, clearance.clip(0)
    lengths = widths + 2 * _SLIT_REACH * crop.shrink
    distances = lengths[:, None] * np.linspace(0, 1, _SLIT_SAMPLES) - _SLIT_REACH * crop.shrink
    across = (neighbour - on_form) / np.abs(neighbour - on_form)
    levels = sample(crop.pixels, crop.from_image(on_form[:, None] + across[:, None] * distances))
    own, other = np.median(levels[:, [0, -1]], axis=0)
    if min(own, other) < _NO_MATERIAL:  # the neighbour has much the belt's tone
        return _BLIND_CONTACT * crop.shrink
    missing = 1 - (levels / np.where(distances < widths[:, None] / 2, own, other)).clip(0)
    errors = lengths * np.trapezoid(missing) / (_SLIT_SAMPLES - 1) - widths
    return float(np.abs(np.convolve(errors, np.full(3, 1 / 3), "same")).max())


def _faded(rays: np.ndarray, unseen: np.ndarray, least: float) -> np.ndarray:
    """Of the rays that met no edge, those where the rim only takes on the tone of what lies beside it.

    It then leaves a trace, or is lost for a few degrees. A gap or a cover has sides, at which the levels jump.
    """
    count = len(rays)
    steps = np.maximum(*(np.abs(np.roll(rays[side], 2) - np.roll(rays[side], -2)) for side in ("within", "beyond")))
    lost = unseen & (rays["trace"] < _TRACE * least)
    if lost.all() or np.count_nonzero(lost) > _MOST_LOST * count:
        return np.zeros(count, bool)
    faded = unseen.copy()
    for run in runs_of(unseen):
        sides = np.arange(run[0] - _BESIDE, run[0] + len(run) + _BESIDE) % count
        faded[run] = steps[sides].max() < _SIDE_STEP and np.count_nonzero(lost[run]) <= _LONGEST_LOST * count
    return faded


def _blur(rays: np.ndarray, found: np.ndarray, shrink: int) -> tuple[float, float]:
    """The edge's standard deviation in the directions where it is least and most.

    A Gaussian slope of variance v has a flatness of exp(-1/v). Motion blur makes that vary twice round the rim.
    """
    count = max(int(np.count_nonzero(found)), 1)
    mean = float(rays["flatness"] @ found) / count
    swing = 2 * abs(((rays["flatness"] - mean) * found) @ directions(len(rays)) ** 2) / count
    low, high = (-1 / math.log(min(max(flatness, 0.05), 0.98)) for flatness in (mean - swing, mean + swing))
    smear_variance = low * float(np.interp(high / low, _SMEAR_FLATTENING, _SMEAR_HALVES)) ** 2 / 3
    least = max(low - FILTER_VARIANCE, 0.1)
    return shrink * math.sqrt(least), shrink * math.sqrt(least + smear_variance)


@kernel
def _find_edges(
    plane: np.ndarray,
    x: float,
    y: float,
    reach: int,
    wanted: tuple[float, float, bool],
    rays: np.ndarray,
    workspace: np.ndarray,
) -> None:
    """On each ray, find the edge at which the plane falls outwards. `wanted`: least slope, `_NEAR`, is it a bore."""
    half = reach + _MARGIN
    samples, slopes = workspace[0], workspace[1]
    for ray in rays:
        for k in range(2 * half + 1):
            distance = max(ray.expected + k - half, 0.0)
            samples[k] = _bilinear(plane, x + distance * ray.cos, y + distance * ray.sin)
        for k in range(2, 2 * half - 1):
            slopes[k] = (samples[k - 2] - samples[k + 2] + 2 * (samples[k - 1] - samples[k + 1])) / 8
        ray.within, ray.beyond = samples[half - _BESIDE], samples[half + _BESIDE]
        ray.trace = max(abs(slopes[half - 1]), abs(slopes[half]), abs(slopes[half + 1]))
        _locate_edge(workspace, half, reach, wanted, ray)


@inline
def _bilinear(plane: np.ndarray, x: float, y: float) -> float:
    x, y = min(max(x, 0.0), plane.shape[1] - 1.001), min(max(y, 0.0), plane.shape[0] - 1.001)
    column, row = int(x), int(y)
    top = plane[row, column] + (x - column) * (plane[row, column + 1] - plane[row, column])
    bottom = plane[row + 1, column] + (x - column) * (plane[row + 1, column + 1] - plane[row + 1, column])
    return top + (y - row) * (bottom - top)


@step
def _locate_edge(workspace: np.ndarray, half: int, reach: int, wanted: tuple[float, float, bool], ray: Record) -> None:
    """The steepest edge near the form that has the material behind it. A shadow's edge may be steeper, but has not."""
    (least, near, is_bore), samples, slopes, best, best_merit = wanted, workspace[0], workspace[1], 0, 0.0
    steepest = 0.0
    for k in range(half - reach, half + reach + 1):
        if slopes[k] > _IN_SHADOW * least and slopes[k] > slopes[k - 1] and slopes[k] >= slopes[k + 1]:
            steepest = max(steepest, slopes[k])
            behind = 1 - samples[k + _BEHIND] if is_bore else samples[k - _BEHIND]
            merit = slopes[k] * min(max(behind, _NO_MATERIAL), 1.0) ** 2 / (1 + abs(k - half) / near)
            if merit > best_merit:
                best, best_merit = k, merit
    ray.radius, ray.strength, ray.flatness = ray.expected, 0.0, 0.0
    if steepest > least:
        before, peak, after = slopes[best - 1], slopes[best], slopes[best + 1]
        ray.radius += best - half + 0.5 * (after - before) / (2 * peak - before - after)
        ray.strength, ray.flatness = peak, max(before, 0.0) * max(after, 0.0) / (peak * peak)


@kernel
def _mark_cracks(rays: np.ndarray, material: np.ndarray, cracked: np.ndarray) -> None:
    """A cut narrower than the blur does not move the edge, but weakens it and lowers the level behind it."""
    count, scatter = rays.size, 0.0
    for i in range(count):
        scatter += min(abs(material[i] - material[i - _ASIDE]), _CRACK_DEPTH) / count
    for i in range(count):
        ray, before, after = rays[i], i - _ASIDE, (i + _ASIDE) % count
        dips = min(material[before], material[after]) - material[i] > max(_CRACK_DEPTH, _CRACK_SCATTERS * scatter)
        fades = ray.strength < (1 - _CRACK_DEPTH) * min(rays[before].strength, rays[after].strength)
        cracked[i] = dips and fades and abs(ray.radius - ray.expected) < 1
