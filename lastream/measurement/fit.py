"""Fits a rim's smooth form: its radius as a few harmonics of the angle. The residuals are its local defects."""

from typing import NamedTuple

import numpy as np

from lastream.detection.fit import biweight, dot
from lastream.kernels.jit import float32, inline, int32, int64, kernel, step
from lastream.kernels.simd import (
    LANES,
    Vector,
    bits,
    first_bit,
    full,
    greatest,
    lane,
    load,
    ramp,
    sqrt,
    store,
    total,
    where,
)

HARMONICS = 3  # an offset centre, an oval and an egg
FLEXIBLE_HARMONICS = 6  # as a soft ring may lie
TERMS = 2 * HARMONICS + 1  # a form is the mean radius, then the cosine and sine of each harmonic
_ROUNDS, _ZONE_STEPS = 12, 24
_JAWS = 24  # round the rim
_USUAL_LOBE_PX, _PLAIN_LOBE_PX = 0.03, 0.2
_CUTOFF_SCATTERS, _LEAST_CUTOFF_PX = 4.0, 0.25  # a point further from the form than both is an outlier
_INDEPENDENT_RAYS = 4.0  # rays share their noise, and the belt's grain, over this many pixels


class RimFit(NamedTuple):
    """Lengths are in pixels of the scale at the part's centre. Arrays run over the rim's rays."""

    centre: complex
    radius: float  # the mean
    radius_sigma: float
    point_sigma: float  # of one smoothed point
    points: np.ndarray  # smoothed over three rays
    defects: np.ndarray  # outward distance from the smooth form; 0 where there was no edge
    worst: int  # the ray with the greatest of those
    roundness: float  # the width of the narrowest ring that holds the points
    two_point: tuple[float, float]  # how far the least size across it lies below the mean, and the greatest above
    circumference: float  # of the form


class Polar(NamedTuple):
    """Points about an origin, as rows of one float32 block. The rows have room for whole vectors."""

    lengths: np.ndarray
    usable: np.ndarray  # 1 or 0
    residuals: np.ndarray
    spare: np.ndarray
    waves: np.ndarray  # a row for each term of a form: 1, then the cosine and sine of each harmonic


POLAR_ROWS = len(Polar._fields) - 1  # before the waves


@inline
def polar_of(block: np.ndarray) -> Polar:
    return Polar(block[0], block[1], block[2], block[3], block[POLAR_ROWS:])


def fit_rim(
    points: np.ndarray, found: np.ndarray, origin: complex, trust: np.ndarray | None = None, harmonics: int = HARMONICS
) -> RimFit:
    """Fit complex points, evenly spread round `origin`, where they are `found`. Each counts by its `trust`."""
    count, form = len(points), np.zeros(2 * harmonics + 1)
    block = np.zeros((POLAR_ROWS + len(form), -(-count // LANES) * LANES), np.float32)
    scatter = _fit_points(np.ascontiguousarray(points), np.ascontiguousarray(found), complex(origin), form, block)
    if trust is not None:
        polar = polar_of(block[:, :count])
        scatter, polar.spare[:] = _refit(polar, found * trust, scatter, form), trust
    smoothed, defects = np.empty(count, complex), np.empty(count)
    centre, radius, sigma, worst, sizes = _describe(block, form, complex(origin), scatter, smoothed, defects)
    return RimFit(centre, radius, sigma, 0.85 * scatter, smoothed, defects, worst, *sizes)


def _refit(polar: Polar, trust: np.ndarray, scatter: float, form: np.ndarray) -> float:
    """Change the form and its residuals, so that rays count by their trust. Gives the scatter of a trusted one."""
    terms, residuals = polar.waves.astype(float), polar.residuals
    weights = trust * np.maximum(1 - trust * (residuals / _cutoff(scatter)) ** 2, 0) ** 2
    normal, pull = (terms * weights) @ terms.T + 1e-6 * np.eye(len(form)), terms @ (weights * residuals)
    # What is trusted of a rim may be too little to tell its lobes from its size, so slight ones are drawn towards 0.
    lobes = np.maximum(np.abs(form + np.linalg.solve(normal, pull)) - _PLAIN_LOBE_PX, _USUAL_LOBE_PX)
    damping = _INDEPENDENT_RAYS * (scatter / lobes) ** 2 * (np.arange(len(form)) > 2)
    change = np.linalg.solve(normal + np.diag(damping), pull - damping * form)
    form += change
    residuals -= change @ terms
    return 1.15 * float(np.sqrt(weights @ residuals**2 / (weights.sum() + 1e-9)))


@inline
def _cutoff(scatter: float) -> float:
    return max(_CUTOFF_SCATTERS * scatter, _LEAST_CUTOFF_PX)


@inline
def set_waves(waves: np.ndarray, first: int, cos: Vector, sin: Vector) -> None:
    real, imaginary = full(1, float32, LANES), full(0, float32, LANES)
    store(waves[0], first, real)
    for term in range(1, len(waves), 2):
        real, imaginary = real * cos - imaginary * sin, imaginary * cos + real * sin
        store(waves[term], first, real)
        store(waves[term + 1], first, imaginary)


@inline
def radii_of(form: np.ndarray, waves: np.ndarray, first: int) -> Vector:
    radii = full(0, float32, LANES)
    for term in range(len(form)):
        radii += form[term] * load(waves[term], first, LANES)
    return radii


@step
def fit_form(polar: Polar, count: int, form: np.ndarray) -> float:
    """Fit `form`, which holds a first guess, to points that go once round the origin. Gives their scatter.

    Evenly spread points make the harmonics orthogonal, so each round just adds the residuals' own harmonics. Tukey's
    weights ignore outliers, with a cutoff that shrinks as the fit improves.
    """
    cutoff, scatter = 0.15 * form[0] + 1, 0.0
    for _ in range(_ROUNDS):
        weights = squares = full(0, float32, LANES)
        for i in range(0, count, LANES):
            errors = load(polar.lengths, i, LANES) - radii_of(form, polar.waves, i)
            weight = load(polar.usable, i, LANES) * biweight(errors, cutoff)
            weights, squares = weights + weight, squares + weight * errors * errors
            store(polar.residuals, i, errors)
            store(polar.spare, i, weight * errors)
        scatter, wider, largest = np.sqrt(total(squares) / (total(weights) + 1e-9)), cutoff, 0.0
        for term in range(len(form)):
            move = dot(polar.spare, polar.waves[term], int64(0), count) * (2 if term else 1) / count
            form[term], largest = form[term] + move, max(largest, abs(move))
        cutoff = min(cutoff, _cutoff(scatter))
        if largest < 0.003 and cutoff > 0.8 * wider:
            break
    return 1.15 * scatter  # the weights make the scatter look smaller than it is


@kernel
def _fit_points(points: np.ndarray, found: np.ndarray, origin: complex, form: np.ndarray, block: np.ndarray) -> float:
    """Fill a blank block and form, and give the scatter. The spare row is left with a trust of 1."""
    polar, count = polar_of(block), points.size
    for i in range(count):
        spoke = points[i] - origin
        polar.waves[1, i], polar.waves[2, i], polar.usable[i] = spoke.real, spoke.imag, found[i]
    for i in range(0, count, LANES):
        x, y = load(polar.waves[1], i, LANES), load(polar.waves[2], i, LANES)
        lengths = sqrt(x * x + y * y) + 1e-12
        store(polar.lengths, i, lengths)
        set_waves(polar.waves, i, x / lengths, y / lengths)
        form[0] += total(lengths) / count
    scatter = fit_form(polar, count, form)
    for i in range(count):
        polar.spare[i] = 1
    return scatter


@kernel
def _describe(
    block: np.ndarray, form: np.ndarray, origin: complex, scatter: float, smoothed: np.ndarray, defects: np.ndarray
) -> tuple[complex, float, float, int, tuple[float, tuple[float, float], float]]:
    """Fill the two arrays of a RimFit, and give its numbers. The spare row holds each ray's trust."""
    (lengths, found, residuals, sizes, waves), count = polar_of(block), defects.size
    shift, worst, seen = complex(form[1], form[2]), 0, 0.0
    for i in range(count):
        after = i + 1 if i + 1 < count else 0
        before = i - 1 if i else count - 1
        beside = residuals[before] * found[before] + residuals[after] * found[after]
        defects[i] = defect = found[i] * (0.25 * beside + 0.5 * residuals[i])
        on_form = lengths[i] - residuals[i]
        spoke = complex(waves[1, i], waves[2, i]) * (on_form + defect)
        smoothed[i], waves[1, i], waves[2, i] = origin + spoke, (spoke - shift).real, (spoke - shift).imag
        # A flaw has a limit of its own, and is no part of a size.
        sizes[i] = on_form + sizes[i] * defect * (abs(defect) < _cutoff(scatter))
        worst, seen = i if abs(defect) > abs(defects[worst]) else worst, seen + found[i]
    # A partial rim also fixes the centre less well: half a rim has 2.3 times the uncertainty, a quarter over 10 times.
    sigma = scatter * np.sqrt(_INDEPENDENT_RAYS / max(seen, 1.0)) / (max(seen, 1.0) / count) ** 1.3
    radius, ripple = form[0] + (form[1] ** 2 + form[2] ** 2) / (4 * form[0]), 0.0  # about its own centre
    for k in range(2, len(form) // 2 + 1):
        ripple += k * k * (form[2 * k - 1] ** 2 + form[2 * k] ** 2)
    roundness, circumference = _least_zone(waves[1], waves[2], count), 2 * np.pi * (radius + ripple / (4 * radius))
    return origin + shift, radius, sigma, worst, (roundness, _two_point_range(sizes[:count]), circumference)


@inline
def _two_point_range(radii: np.ndarray) -> tuple[float, float]:
    """Sizes across the rim, each averaged over an arc as wide as a caliper's jaw, against their mean."""
    half, jaw = len(radii) // 2, max(len(radii) // _JAWS, 1)
    whole = arc = 0.0
    for i in range(half):
        whole += radii[i] + radii[i + half]
        arc = whole if i < jaw else arc
    least = most = arc
    for i in range(half):
        ahead = i + jaw - half * (i + jaw >= half)
        arc += (radii[ahead] - radii[i]) + (radii[ahead + half] - radii[i + half])
        least, most = min(least, arc), max(most, arc)
    return whole / half - least / jaw, most / jaw - whole / half


@inline
def _least_zone(xs: np.ndarray, ys: np.ndarray, count: int) -> float:
    """The zone's width is convex in its centre, so each step of the ellipsoid method cuts off where that cannot be."""
    x, y, best = 0.0, 0.0, np.inf
    xx = xy = yy = 0.0  # the ellipse that holds the best centre
    for attempt in range(_ZONE_STEPS):
        slope_x = slope_y = width = 0.0
        for sign in (-1.0, 1.0):
            i = _extreme(xs, ys, count, x, y, sign)
            distance = np.sqrt((xs[i] - x) ** 2 + (ys[i] - y) ** 2) + 1e-9
            slope_x, slope_y = slope_x - sign * (xs[i] - x) / distance, slope_y - sign * (ys[i] - y) / distance
            width += sign * distance
        best = min(best, width)
        if attempt == 0:
            xx = yy = best * best
        across, down = xx * slope_x + xy * slope_y, xy * slope_x + yy * slope_y
        gain = across * slope_x + down * slope_y
        if not gain > 1e-8:
            break
        x, y = x - across / (3 * np.sqrt(gain)), y - down / (3 * np.sqrt(gain))
        xx, xy, yy = xx - 2 / 3 * across**2 / gain, xy - 2 / 3 * across * down / gain, yy - 2 / 3 * down**2 / gain
        xx, xy, yy = 4 / 3 * xx, 4 / 3 * xy, 4 / 3 * yy
    return best


@inline
def _extreme(xs: np.ndarray, ys: np.ndarray, count: int, x: float, y: float, sign: float) -> int:
    """The point furthest from a place or, with a sign of -1, nearest to it."""
    best, chosen = full(-np.inf, float32, LANES), full(0, int32, LANES)
    for i in range(0, count, LANES):
        dx, dy, numbers = load(xs, i, LANES) - x, load(ys, i, LANES) - y, i + ramp(int32, LANES)
        merit = where(numbers < count, sign * (dx * dx + dy * dy), -np.inf)
        chosen, best = where(merit > best, numbers, chosen), max(merit, best)
    return lane(chosen, first_bit(bits(best == greatest(best))))
