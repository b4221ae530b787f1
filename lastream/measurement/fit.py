"""Fits a rim's smooth form: its radius as a few harmonics of the angle. The residuals are its local defects."""

from typing import NamedTuple

import numpy as np

from lastream.jit import inline, kernel, step

HARMONICS = 3  # an offset centre, an oval and an egg, which is how a soft ring may lie
TERMS = 2 * HARMONICS + 1  # a form is the mean radius, then the cosine and sine of each harmonic
_ROUNDS = 12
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
    roundness: float


def fit_rim(points: np.ndarray, found: np.ndarray, origin: complex, growth: float = 0.0) -> RimFit:
    """Fit complex points, evenly spread round `origin`, where they are `found`. `growth` is added to each radius."""
    spokes = points - origin
    lengths = np.abs(spokes)
    form, residuals = circular_form(lengths.sum() / len(points)), np.empty(len(points))
    scatter = fit_form(spokes, found, form, residuals, np.empty((2, TERMS)))
    raw = residuals * found
    defects = _smooth(raw) * found
    smoothed = origin + spokes * (1 + (defects - residuals + growth) / lengths)
    centre = origin + complex(form[1], form[2])
    radii = np.abs(smoothed - centre)
    share = max(int(np.count_nonzero(found)), 1) / len(points)
    # A partial rim also fixes the centre less well: half a rim has 2.3 times the uncertainty, a quarter over 10 times.
    radius_sigma = scatter * np.sqrt(_INDEPENDENT_RAYS / (share * len(points))) / share**1.3
    return RimFit(
        centre,
        form[0] + growth,
        float(radius_sigma),
        0.85 * scatter,
        smoothed,
        defects,
        float(radii.max() - radii.min()),
    )


def circular_form(radius: float) -> np.ndarray:
    return np.array([radius] + [0.0] * (TERMS - 1))


@kernel
def fit_form(
    points: np.ndarray, usable: np.ndarray, form: np.ndarray, residuals: np.ndarray, workspace: np.ndarray
) -> float:
    """Fit `form`, which holds a first guess, to complex points that go once round the origin. Gives their scatter.

    Evenly spread points make the harmonics orthogonal, so each round just adds the residuals' own harmonics. Tukey's
    weights ignore outliers, with a cutoff that shrinks as the fit improves. `workspace` is (2, TERMS).
    """
    basis, change = workspace[0], workspace[1]
    cutoff, scatter = 0.15 * form[0] + 1, 0.0
    for _ in range(_ROUNDS):
        for term in range(TERMS):
            change[term] = 0.0
        total, squares = 1e-9, 0.0
        for i in range(points.size):
            distance = np.sqrt(points[i].real ** 2 + points[i].imag ** 2) + 1e-12
            residuals[i] = error = distance - _radius_at(
                form, points[i].real / distance, points[i].imag / distance, basis
            )
            weight = usable[i] * max(1 - (error / cutoff) ** 2, 0.0) ** 2
            total, squares = total + weight, squares + weight * error * error
            for term in range(TERMS):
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
    for harmonic in range(HARMONICS):
        c, s = c * cos - s * sin, s * cos + c * sin
        basis[2 * harmonic + 1], basis[2 * harmonic + 2] = c, s
        radius += form[2 * harmonic + 1] * c + form[2 * harmonic + 2] * s
    return radius


@step
def _advance(form: np.ndarray, change: np.ndarray, count: int) -> float:
    largest = 0.0
    for term in range(TERMS):
        move = change[term] * (2 if term else 1) / count
        form[term] += move
        largest = max(largest, abs(move))
    return largest


def _smooth(values: np.ndarray) -> np.ndarray:
    wrapped = np.concatenate((values[-1:], values, values[:1]))
    return 0.25 * (wrapped[:-2] + wrapped[2:]) + 0.5 * values
