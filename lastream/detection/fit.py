"""A robust geometric fit of a circle, or a slight oval, to the edges that rays met."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from lastream.imaging.rays import MAX_RAYS, Rays, oval_offset
from lastream.jit import Record, inline, step

_TERMS = 5  # radius, x, y, and the two of the oval
RIGID = 1e6  # a stiffness that allows no oval


class Fit(NamedTuple):
    """Scratch for the fit. The first four arrays run over the rays."""

    trust: np.ndarray  # 0 to 1, before the residual is known
    weight: np.ndarray
    residual: np.ndarray  # positive where the edge lies outside the outline
    basis: np.ndarray  # (terms, rays)
    system: np.ndarray  # the normal equations, with their right-hand side as the last column


def make_fit() -> Fit:
    trust, weight, residual = np.zeros((3, MAX_RAYS), float32)
    return Fit(trust, weight, residual, np.ones((_TERMS, MAX_RAYS), float32), np.zeros((_TERMS, _TERMS + 1)))


@step
def update_residuals(outline: Record, n: int, rays: Rays, fit: Fit) -> None:
    """Distances from the outline to the edges of its last rays."""
    cos, sin, distance, residual = rays.cos[n:], rays.sin[n:], rays.distance, fit.residual
    towards_x, towards_y = fit.basis[1], fit.basis[2]
    dx, dy = float32(outline.origin_x - outline.x), float32(outline.origin_y - outline.y)
    radius = float32(outline.radius)
    for i in range(n):
        x, y = dx + distance[i] * cos[i], dy + distance[i] * sin[i]
        residual[i] = np.sqrt(x * x + y * y + float32(1e-6))
    for i in range(n):
        towards_x[i] = (dx + distance[i] * cos[i]) / residual[i]
        towards_y[i] = (dy + distance[i] * sin[i]) / residual[i]
    for i in range(n):
        residual[i] -= radius + oval_offset(outline, towards_x[i], towards_y[i])


@step
def weigh(n: int, cutoff: float, fit: Fit) -> tuple[float, float]:
    """Tukey's biweight. Gives the total weight and the weighted root mean square of the residuals."""
    trust, weight, residual = fit.trust, fit.weight, fit.residual
    scale, total, squares = float32(1 / cutoff**2), float32(1e-6), float32(0)
    for i in range(n):
        square = residual[i] * residual[i]
        closeness = float32(1) - square * scale
        weight[i] = trust[i] * closeness * closeness * float32(closeness > 0)
        total += weight[i]
        squares += weight[i] * square
    return float(total), float(np.sqrt(squares / total))


@step
def improve(outline: Record, n: int, stiffness: float, fit: Fit) -> float:
    """One Gauss-Newton step. `stiffness` pulls the oval towards a circle, as that many rays would.

    Gives the size of the step.
    """
    system = fit.system
    _normal_equations(n, fit)
    for term in range(_TERMS):
        system[term, term] += stiffness if term >= 3 else 1e-3
    system[3, _TERMS] -= stiffness * outline.oval_cos
    system[4, _TERMS] -= stiffness * outline.oval_sin
    _eliminate(system)
    change = system[:, _TERMS]
    outline.radius += change[0]
    outline.x += change[1]
    outline.y += change[2]
    outline.oval_cos += change[3]
    outline.oval_sin += change[4]
    return abs(change[0]) + abs(change[1]) + abs(change[2])


@inline
def radius_variance(fit: Fit) -> float:
    """After a step: the variance of the radius, for residuals of unit variance."""
    return 1 / fit.system[0, 0]


@step
def _normal_equations(n: int, fit: Fit) -> None:
    basis, weight = fit.basis, fit.weight
    cos, sin, cos2, sin2 = basis[1], basis[2], basis[3], basis[4]
    for i in range(n):
        cos2[i], sin2[i] = cos[i] * cos[i] - sin[i] * sin[i], float32(2) * cos[i] * sin[i]
    for row in range(_TERMS):
        fit.system[row, _TERMS] = _weighted_dot(weight, basis[row], fit.residual, n)
        for column in range(row + 1):
            fit.system[row, column] = fit.system[column, row] = _weighted_dot(weight, basis[row], basis[column], n)


@inline
def _weighted_dot(weight: np.ndarray, a: np.ndarray, b: np.ndarray, n: int) -> float32:
    total = float32(0)
    for i in range(n):
        total += weight[i] * a[i] * b[i]
    return total


@step
def _eliminate(system: np.ndarray) -> None:
    """Solve in place, from the last unknown up, which leaves the inverse variance of the first at [0, 0]."""
    for pivot in range(_TERMS - 1, 0, -1):
        for row in range(pivot):
            factor = system[row, pivot] / system[pivot, pivot]
            for column in range(_TERMS + 1):
                system[row, column] -= factor * system[pivot, column]
    for row in range(_TERMS):
        for column in range(row):
            system[row, _TERMS] -= system[row, column] * system[column, _TERMS]
        system[row, _TERMS] /= system[row, row]
