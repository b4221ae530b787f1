"""Fits a rim's *form*: its radius as a few harmonics of the angle. The residuals are its local defects."""

from typing import NamedTuple

import numpy as np

from lastream.detection.fit import biweight, dot
from lastream.kernels.jit import float32, inline, int32, int64, kernel, step
from lastream.kernels.simd import (
    LANES,
    Vector,
    bits,
    convert,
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
_FIT_ROUNDS = 12  # at most
_ZONE_STEPS = 24  # of the search for the centre of the minimum zone
_JAWS_ROUND_RIM = 24  # a caliper's jaw is so wide that this many would go round the rim
_USUAL_LOBE_PX = 0.03  # the amplitude that a harmonic is expected to have
_PLAIN_LOBE_PX = 0.2  # one that is larger than this is believed
# A point is an outlier if it lies further from the form than both so many times the scatter and so many pixels.
_CUTOFF_SCATTERS = 4.0
_LEAST_CUTOFF_PX = 0.25
_SCATTER_CORRECTION = 1.15  # Tukey's weights make the scatter look this much smaller than it is
SMOOTHED_SCATTER = 0.85  # smoothing over three rays leaves this share of the points' scatter
_INDEPENDENT_RAYS = 4.0  # rays share their noise, and the belt's grain, over this many pixels


class RimFit(NamedTuple):
    """Lengths are in pixels of the scale at the part's centre. Arrays run over the rim's rays."""

    centre: complex
    radius: float  # the mean
    radius_sigma: float
    point_sigma: float  # of one smoothed point
    points: np.ndarray  # smoothed over three rays
    defects: np.ndarray  # outward distance from the smooth form; 0 where there was no edge
    worst: int  # the ray with the greatest defect
    roundness: float  # the minimum zone: the width of the narrowest ring that holds the points
    two_point: tuple[float, float]  # how far the least caliper size lies below the mean, and the greatest above
    circumference: float  # of the form


class Polar(NamedTuple):
    """Points about an origin, as rows of one float32 block. The rows have room for whole vectors."""

    lengths: np.ndarray
    usable: np.ndarray  # 1 or 0
    residuals: np.ndarray
    spare: np.ndarray  # scratch space
    waves: np.ndarray  # a row for each term of a form: 1, then the cosine and sine of each harmonic


POLAR_ROWS = len(Polar._fields) - 1  # before the waves


@inline
def polar_of(block: np.ndarray) -> Polar:
    return Polar(block[0], block[1], block[2], block[3], block[POLAR_ROWS:])


def fit_rim(
    points: np.ndarray, found: np.ndarray, origin: complex, trust: np.ndarray | None = None, harmonics: int = HARMONICS
) -> RimFit:
    """Fit the form to complex points that are evenly spread round `origin`.

    Only those that were `found` count. `trust` may give each a weight of up to 1.
    """
    count = len(points)
    origin = complex(origin)
    form, block, scatter = fit_points(points, found, origin, harmonics)
    if trust is not None:
        scatter = _refit(block, trust, scatter, form, np.empty((2, len(form), len(form) + 1)))
    smoothed = np.empty(count, complex)
    defects = np.empty(count)
    centre, radius, sigma, worst, sizes = _measure_fitted(block, form, origin, scatter, smoothed, defects)
    return RimFit(centre, radius, sigma, SMOOTHED_SCATTER * scatter, smoothed, defects, worst, *sizes)


def fit_points(
    points: np.ndarray, found: np.ndarray, origin: complex, harmonics: int = HARMONICS
) -> tuple[np.ndarray, np.ndarray, float]:
    """Do the first step of `fit_rim`. Return the form, the block of a Polar, and the points' scatter."""
    form = np.zeros(2 * harmonics + 1)
    block = np.zeros((POLAR_ROWS + len(form), whole_vectors(len(points))), np.float32)
    return form, block, _fit_points(points, found, origin, form, block)


@inline
def defect_at(polar: Polar, count: int, i: int) -> float:
    """Return how far a point lies outside the form, smoothed over three rays, or 0 if its ray found no edge."""
    after = i + 1 if i + 1 < count else 0
    before = i - 1 if i else count - 1
    beside = polar.residuals[before] * polar.usable[before] + polar.residuals[after] * polar.usable[after]
    return float(polar.usable[i] * (0.25 * beside + 0.5 * polar.residuals[i]))


def whole_vectors(count: int) -> int:
    """Round a number of elements up to a multiple of LANES."""
    return -(-count // LANES) * LANES


@kernel
def _refit(block: np.ndarray, trust: np.ndarray, scatter: float, form: np.ndarray, systems: np.ndarray) -> float:
    """Adjust the form and its residuals so that each ray counts by its trust. Return the scatter of a trusted ray.

    `systems` is scratch space for two sets of normal equations. The spare row is left holding the trust.
    """
    _, usable, residuals, weights, waves = polar_of(block)
    count, terms = len(trust), len(form)
    free, damped = systems[0], systems[1]
    for i in range(count):
        own = usable[i] * trust[i]
        weights[i] = own * max(1 - own * (residuals[i] / _cutoff(scatter)) ** 2, 0) ** 2
    for row in range(terms):
        for column in range(row + 1):
            product = _weighted_dot(weights, waves[row], waves[column]) + 1e-6 * (row == column)
            free[row, column] = free[column, row] = damped[row, column] = damped[column, row] = product
        free[row, terms] = damped[row, terms] = _weighted_dot(weights, waves[row], residuals)
    # The trusted stretch of a rim may be too short to tell its lobes from its size, so slight ones are drawn towards 0.
    solve_in_place(free)
    for term in range(3, terms):
        lobe = max(abs(form[term] + free[term, terms]) - _PLAIN_LOBE_PX, _USUAL_LOBE_PX)
        damping = _INDEPENDENT_RAYS * (scatter / lobe) ** 2
        damped[term, term] += damping
        damped[term, terms] -= damping * form[term]
    solve_in_place(damped)
    for term in range(terms):
        form[term] += damped[term, terms]
        for i in range(count):
            residuals[i] -= float32(damped[term, terms]) * waves[term, i]
    variance = _weighted_dot(weights, residuals, residuals) / (_weighted_dot(weights, waves[0], waves[0]) + 1e-9)
    for i in range(count):
        weights[i] = trust[i]
    return _SCATTER_CORRECTION * np.sqrt(variance)


@step
def _weighted_dot(weights: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """Return the sum of the products of three rows, in float64, as a short arc makes the equations ill-conditioned."""
    sums = full(0, np.float64, LANES)
    for i in range(0, len(weights), LANES):
        weighted = convert(load(weights, i, LANES), np.float64) * convert(load(first, i, LANES), np.float64)
        sums += weighted * convert(load(second, i, LANES), np.float64)
    return total(sums)


@step
def solve_in_place(system: np.ndarray) -> None:
    """Solve positive definite equations, shape (n, n + 1), by Gauss-Jordan. The last column becomes the solution."""
    size = len(system)
    for pivot in range(size):
        scale = 1 / system[pivot, pivot]
        for column in range(pivot + 1, size + 1):
            system[pivot, column] *= scale
            for row in range(size):
                if row != pivot:
                    system[row, column] -= system[row, pivot] * system[pivot, column]


@inline
def _cutoff(scatter: float) -> float:
    return max(_CUTOFF_SCATTERS * scatter, _LEAST_CUTOFF_PX)


@inline
def set_waves(waves: np.ndarray, first: int, cos: Vector, sin: Vector) -> None:
    """Fill one vector of each row of `waves`, from the cosines and sines of its rays' angles."""
    real, imaginary = full(1, float32, LANES), full(0, float32, LANES)
    store(waves[0], first, real)
    for term in range(1, len(waves), 2):
        real, imaginary = real * cos - imaginary * sin, imaginary * cos + real * sin
        store(waves[term], first, real)
        store(waves[term + 1], first, imaginary)


@inline
def radii_of(form: np.ndarray, waves: np.ndarray, first: int) -> Vector:
    """Return a form's radius on one vector of rays."""
    radii = full(0, float32, LANES)
    for term in range(len(form)):
        radii += form[term] * load(waves[term], first, LANES)
    return radii


@step
def fit_form(polar: Polar, count: int, form: np.ndarray) -> float:
    """Fit `form`, which holds a first guess, to points that go once round the origin. Return their scatter.

    Evenly spread points make the harmonics orthogonal, so each round just adds the residuals' own harmonics. Tukey's
    weights ignore outliers, with a cutoff that shrinks as the fit improves.
    """
    cutoff = 0.15 * form[0] + 1
    scatter = 0.0
    for _ in range(_FIT_ROUNDS):
        weights = squares = full(0, float32, LANES)
        for i in range(0, count, LANES):
            errors = load(polar.lengths, i, LANES) - radii_of(form, polar.waves, i)
            weight = load(polar.usable, i, LANES) * biweight(errors, cutoff)
            weights += weight
            squares += weight * errors * errors
            store(polar.residuals, i, errors)
            store(polar.spare, i, weight * errors)
        scatter = np.sqrt(total(squares) / (total(weights) + 1e-9))
        largest_move = 0.0
        for term in range(len(form)):
            move = dot(polar.spare, polar.waves[term], int64(0), count) * (2 if term else 1) / count
            form[term] += move
            largest_move = max(largest_move, abs(move))
        last_cutoff = cutoff
        cutoff = min(cutoff, _cutoff(scatter))
        if largest_move < 0.003 and cutoff > 0.8 * last_cutoff:
            break
    return _SCATTER_CORRECTION * scatter


@kernel
def _fit_points(points: np.ndarray, found: np.ndarray, origin: complex, form: np.ndarray, block: np.ndarray) -> float:
    """Fill a zeroed block and form, and return the scatter. The spare row is left with a trust of 1 for each ray."""
    polar = polar_of(block)
    count = points.size
    for i in range(count):
        spoke = points[i] - origin
        polar.waves[1, i], polar.waves[2, i] = spoke.real, spoke.imag
        polar.usable[i] = found[i]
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
def _measure_fitted(
    block: np.ndarray, form: np.ndarray, origin: complex, scatter: float, smoothed: np.ndarray, defects: np.ndarray
) -> tuple[complex, float, float, int, tuple[float, tuple[float, float], float]]:
    """Fill the two arrays of a RimFit, and return its numbers. The block's spare row must hold each ray's trust."""
    polar = polar_of(block)
    lengths, found, residuals, sizes, waves = polar
    xs, ys = waves[1], waves[2]  # each ray's direction, and afterwards its smoothed point from the form's centre
    count = defects.size
    shift = complex(form[1], form[2])
    worst = 0
    seen = 0.0
    for i in range(count):
        defects[i] = defect = defect_at(polar, count, i)
        on_form = lengths[i] - residuals[i]
        spoke = complex(xs[i], ys[i]) * (on_form + defect)
        smoothed[i] = origin + spoke
        xs[i], ys[i] = (spoke - shift).real, (spoke - shift).imag
        # A burr or a chip has a limit of its own, so it is left out of the caliper sizes.
        sizes[i] = on_form + sizes[i] * defect * (abs(defect) < _cutoff(scatter))
        worst = i if abs(defect) > abs(defects[worst]) else worst
        seen += found[i]
    # A partial rim also fixes the centre less well: half a rim has 2.3 times the uncertainty, a quarter over 10 times.
    sigma = scatter * np.sqrt(_INDEPENDENT_RAYS / max(seen, 1.0)) / (max(seen, 1.0) / count) ** 1.3
    radius = form[0] + (form[1] ** 2 + form[2] ** 2) / (4 * form[0])  # about its own centre
    ripple = 0.0
    for k in range(2, len(form) // 2 + 1):
        ripple += k * k * (form[2 * k - 1] ** 2 + form[2 * k] ** 2)
    circumference = 2 * np.pi * (radius + ripple / (4 * radius))
    roundness = _minimum_zone(xs, ys, count)
    return origin + shift, radius, sigma, worst, (roundness, _two_point_range(sizes[:count]), circumference)


@inline
def _two_point_range(radii: np.ndarray) -> tuple[float, float]:
    """Return how far the least caliper size lies below the mean, and the greatest above it.

    Each size is averaged over an arc as wide as a caliper's jaw.
    """
    half = len(radii) // 2
    jaw = max(len(radii) // _JAWS_ROUND_RIM, 1)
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
def _minimum_zone(xs: np.ndarray, ys: np.ndarray, count: int) -> float:
    """Return the width of the narrowest ring that holds the points.

    The width is convex in the ring's centre, so the ellipsoid method can find it: each step cuts off the half in which
    the best centre cannot lie.
    """
    x = y = 0.0
    best = np.inf
    xx = xy = yy = 0.0  # the ellipse that holds the best centre
    for attempt in range(_ZONE_STEPS):
        slope_x = slope_y = width = 0.0
        for sign in (-1.0, 1.0):
            i = _extreme_point(xs, ys, count, x, y, sign)
            distance = np.sqrt((xs[i] - x) ** 2 + (ys[i] - y) ** 2) + 1e-9
            slope_x -= sign * (xs[i] - x) / distance
            slope_y -= sign * (ys[i] - y) / distance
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
def _extreme_point(xs: np.ndarray, ys: np.ndarray, count: int, x: float, y: float, sign: float) -> int:
    """Return the index of the point that is furthest from (x, y) or, with a sign of -1, nearest to it."""
    best = full(-np.inf, float32, LANES)
    chosen = full(0, int32, LANES)
    for i in range(0, count, LANES):
        dx, dy = load(xs, i, LANES) - x, load(ys, i, LANES) - y
        numbers = i + ramp(int32, LANES)
        merit = where(numbers < count, sign * (dx * dx + dy * dy), -np.inf)
        chosen = where(merit > best, numbers, chosen)
        best = max(merit, best)
    return lane(chosen, first_bit(bits(best == greatest(best))))
