"""The smooth form of a rim: its radius as a few harmonics of the angle. What is left over are its local defects."""

import numpy as np

from lastream.jit import inline, kernel, step

HARMONICS = 3  # centre, oval and egg: how a soft ring may lie
TERMS = 2 * HARMONICS + 1  # the mean radius, then the cosine and sine of each harmonic
_ROUNDS = 12
_CUTOFF_SCATTERS, _LEAST_CUTOFF = 4.0, 0.25


@kernel
def fit_form(
    points: np.ndarray, usable: np.ndarray, form: np.ndarray, residuals: np.ndarray, work: np.ndarray
) -> float:
    """Fit `form`, which holds a first guess, to complex points that go once round the origin. Gives their scatter.

    Evenly spread points make the harmonics orthogonal, so each round just adds the residuals' own harmonics. Points
    far off pull nothing, and the cutoff for that closes in as the fit improves. `work` is (2, TERMS).
    """
    basis, change = work[0], work[1]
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
        cutoff = min(cutoff, max(_CUTOFF_SCATTERS * scatter, _LEAST_CUTOFF))
        if _advance(form, change, points.size) < 0.003 and cutoff > 0.8 * wider:
            break
    return 1.15 * scatter  # the weights hide some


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
