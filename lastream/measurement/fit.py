"""Fits a rim's smooth form: its radius as a few harmonics of the angle. The residuals are its local defects."""

from typing import NamedTuple

import numpy as np

from lastream.jit import inline, kernel, step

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
    roundness: float  # the width of the narrowest ring that holds the points
    two_point: tuple[float, float]  # how far the least size across it lies below the mean, and the greatest above
    circumference: float  # of the form


def fit_rim(
    points: np.ndarray, found: np.ndarray, origin: complex, trust: np.ndarray | None = None, harmonics: int = HARMONICS
) -> RimFit:
    """Fit complex points, evenly spread round `origin`, where they are `found`. Each counts by its `trust`."""
    spokes, count = points - origin, len(points)
    lengths = np.abs(spokes)
    form, residuals = circular_form(lengths.sum() / count, harmonics), np.empty(count)
    scatter = fit_form(spokes, found, form, residuals, np.empty((2, len(form))))
    share = max(int(np.count_nonzero(found)), 1) / count
    if trust is not None:
        scatter = _refit(spokes / lengths, found * trust, scatter, form, residuals)
    defects = _smooth(residuals * found) * found
    on_form = lengths - residuals
    smoothed, centre = origin + spokes * ((on_form + defects) / lengths), origin + complex(form[1], form[2])
    # A partial rim also fixes the centre less well: half a rim has 2.3 times the uncertainty, a quarter over 10 times.
    radius_sigma = scatter * np.sqrt(_INDEPENDENT_RAYS / (share * count)) / share**1.3
    # A flaw has a limit of its own, and is no part of a size.
    sound = np.where(np.abs(defects) < max(_CUTOFF_SCATTERS * scatter, _LEAST_CUTOFF_PX), defects, 0)
    below, above = _two_point_range(on_form + (sound if trust is None else sound * trust))
    radius = form[0] + (form[1] ** 2 + form[2] ** 2) / (4 * form[0])  # about its own centre
    ripple = sum(k * k * (form[2 * k - 1] ** 2 + form[2 * k] ** 2) for k in range(2, harmonics + 1))
    sizes = _least_zone(smoothed - centre), (below, above), 2 * np.pi * (radius + ripple / (4 * radius))
    return RimFit(centre, radius, float(radius_sigma), 0.85 * scatter, smoothed, defects, *sizes)


def _refit(units: np.ndarray, trust: np.ndarray, scatter: float, form: np.ndarray, residuals: np.ndarray) -> float:
    """Change the form and its residuals, so that rays count by their trust. Gives the scatter of a trusted one."""
    waves = np.cumprod(np.broadcast_to(units[:, None], (len(units), len(form) // 2)), axis=1).view(float)
    terms, cutoff = np.column_stack([np.ones(len(units)), waves]), max(_CUTOFF_SCATTERS * scatter, _LEAST_CUTOFF_PX)
    weights = trust * np.maximum(1 - trust * (residuals / cutoff) ** 2, 0) ** 2
    normal, pull = (terms.T * weights) @ terms + 1e-6 * np.eye(len(form)), (weights * residuals) @ terms
    # What is trusted of a rim may be too little to tell its lobes from its size, so slight ones are drawn towards 0.
    lobes = np.maximum(np.abs(form + np.linalg.solve(normal, pull)) - _PLAIN_LOBE_PX, _USUAL_LOBE_PX)
    damping = _INDEPENDENT_RAYS * (scatter / lobes) ** 2 * (np.arange(len(form)) > 2)
    change = np.linalg.solve(normal + np.diag(damping), pull - damping * form)
    form += change
    residuals -= terms @ change
    return 1.15 * float(np.sqrt(weights @ residuals**2 / (weights.sum() + 1e-9)))


@kernel
def _two_point_range(radii: np.ndarray) -> tuple[float, float]:
    """Sizes across the rim, each averaged over an arc as wide as a caliper's jaw, against their mean."""
    half, jaw = len(radii) // 2, max(len(radii) // _JAWS, 1)
    mean = total = 0.0
    for i in range(half):
        mean += (radii[i] + radii[i + half]) / half
    for i in range(jaw):
        total += radii[i] + radii[i + half]
    least = greatest = total
    for i in range(half):
        ahead = (i + jaw) % half
        total += radii[ahead] + radii[ahead + half] - radii[i] - radii[i + half]
        least, greatest = min(least, total), max(greatest, total)
    return mean - least / jaw, greatest / jaw - mean


@kernel
def _least_zone(spokes: np.ndarray) -> float:
    """The zone's width is convex in its centre, so each step of the ellipsoid method cuts off where that cannot be."""
    centre, best = 0j, np.inf
    xx = xy = yy = 0.0  # the ellipse that holds the best centre
    for attempt in range(_ZONE_STEPS):
        least, greatest, nearest, farthest = np.inf, 0.0, 0j, 0j
        for spoke in spokes:
            square = (spoke.real - centre.real) ** 2 + (spoke.imag - centre.imag) ** 2
            if square < least:
                least, nearest = square, spoke - centre
            if square > greatest:
                greatest, farthest = square, spoke - centre
        least, greatest = np.sqrt(least), np.sqrt(greatest)
        best = min(best, greatest - least)
        if attempt == 0:
            xx = yy = best * best
        slope = nearest * (1 / (least + 1e-9)) - farthest * (1 / (greatest + 1e-9))
        across, down = xx * slope.real + xy * slope.imag, xy * slope.real + yy * slope.imag
        gain = across * slope.real + down * slope.imag
        if not gain > 1e-8:
            break
        centre -= complex(across, down) * (1 / (3 * np.sqrt(gain)))
        xx, xy, yy = xx - 2 / 3 * across**2 / gain, xy - 2 / 3 * across * down / gain, yy - 2 / 3 * down**2 / gain
        xx, xy, yy = 4 / 3 * xx, 4 / 3 * xy, 4 / 3 * yy
    return best


def circular_form(radius: float, harmonics: int = HARMONICS) -> np.ndarray:
    return np.array([radius] + [0.0] * (2 * harmonics))


@kernel
def fit_form(
    points: np.ndarray, usable: np.ndarray, form: np.ndarray, residuals: np.ndarray, workspace: np.ndarray
) -> float:
    """Fit `form`, which holds a first guess, to complex points that go once round the origin. Gives their scatter.

    Evenly spread points make the harmonics orthogonal, so each round just adds the residuals' own harmonics. Tukey's
    weights ignore outliers, with a cutoff that shrinks as the fit improves. `workspace` has two rows like `form`.
    """
    basis, change = workspace[0], workspace[1]
    cutoff, scatter = 0.15 * form[0] + 1, 0.0
    for _ in range(_ROUNDS):
        for term in range(len(form)):
            change[term] = 0.0
        total, squares = 1e-9, 0.0
        for i in range(points.size):
            distance = np.sqrt(points[i].real ** 2 + points[i].imag ** 2) + 1e-12
            residuals[i] = error = distance - _radius_at(
                form, points[i].real / distance, points[i].imag / distance, basis
            )
            weight = usable[i] * max(1 - (error / cutoff) ** 2, 0.0) ** 2
            total, squares = total + weight, squares + weight * error * error
            for term in range(len(form)):
                change[term] += weight * error * basis[term]
        scatter, wider = np.sqrt(squares / total), cutoff
        cutoff = min(cutoff, max(_CUTOFF_SCATTERS * scatter, _LEAST_CUTOFF_PX))
        if _advance(form, change, points.size) < 0.003 and cutoff > 0.8 * wider:
            break
    return 1.15 * scatter  # the weights make the scatter look smaller than it is


@inline
def _radius_at(form: np.ndarray, cos: float, sin: float, basis: np.ndarray) -> float:
    radius, c, s = form[0], 1.0, 0.0
    basis[0] = 1.0
    for harmonic in range(len(form) // 2):
        c, s = c * cos - s * sin, s * cos + c * sin
        basis[2 * harmonic + 1], basis[2 * harmonic + 2] = c, s
        radius += form[2 * harmonic + 1] * c + form[2 * harmonic + 2] * s
    return radius


@step
def _advance(form: np.ndarray, change: np.ndarray, count: int) -> float:
    largest = 0.0
    for term in range(len(form)):
        move = change[term] * (2 if term else 1) / count
        form[term] += move
        largest = max(largest, abs(move))
    return largest


def _smooth(values: np.ndarray) -> np.ndarray:
    wrapped = np.concatenate((values[-1:], values, values[:1]))
    return 0.25 * (wrapped[:-2] + wrapped[2:]) + 0.5 * values
