"""A robust geometric fit of a circle, or a slight oval, to the edges that rays met."""

import numpy as np

from lastream.imaging.rays import MAX_RAYS, oval_offset
from lastream.jit import Record, float32, inline, step

_TERMS = 5  # radius, x, y, and the two of the oval
RIGID = 1e6  # a stiffness that allows no oval


# Scratch for the fit.
FIT = np.dtype(
    [
        ("trust", float32, MAX_RAYS),  # in a ray's edge, before its residual is known
        ("weight", float32, MAX_RAYS),
        ("residual", float32, MAX_RAYS),  # positive where the edge lies outside the outline
        *((name, float32, MAX_RAYS) for name in ("cos", "sin")),  # from the outline's centre to the edge
        ("system", np.float64, (_TERMS, _TERMS + 1)),  # the normal equations; the last column is their right side
    ],
    align=True,
)


@step
def update_residuals(outline: Record, n: int, rays: Record, fit: Record) -> None:
    """Distances from the outline to the edges of its last rays."""
    cos, sin, distance, residual = rays.cos[n:], rays.sin[n:], rays.distance, fit.residual
    towards_x, towards_y = fit.cos, fit.sin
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
def weigh(n: int, cutoff: float, fit: Record) -> tuple[float, float]:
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
def improve(outline: Record, n: int, stiffness: float, fit: Record) -> float:
    """One Gauss-Newton step. `stiffness` pulls the oval towards a circle, as that many rays would.

    Gives the size of the step.
    """
    system = fit.system
    _normal_equations(n, fit)
    for term in range(_TERMS):
        system[term, term] += stiffness if term >= 3 else 1e-3
    system[3, _TERMS] -= stiffness * outline.oval_cos
    system[4, _TERMS] -= stiffness * outline.oval_sin
    _eliminate(fit)
    change = system[:, _TERMS]
    outline.radius += change[0]
    outline.x += change[1]
    outline.y += change[2]
    outline.oval_cos += change[3]
    outline.oval_sin += change[4]
    return abs(change[0]) + abs(change[1]) + abs(change[2])


@inline
def radius_variance(fit: Record) -> float:
    """After a step: the variance of the radius, for residuals of unit variance."""
    return 1 / fit.system[0, 0]


@step
def _normal_equations(n: int, fit: Record) -> None:
    """The basis is 1, cos t, sin t, cos 2t, sin 2t, so every product is a sum of harmonics up to the fourth."""
    w = c1 = s1 = c2 = s2 = c3 = s3 = c4 = s4 = e = ec1 = es1 = ec2 = es2 = float32(0)
    for i in range(n):
        weight, error, cos, sin = fit.weight[i], fit.weight[i] * fit.residual[i], fit.cos[i], fit.sin[i]
        cos2, sin2 = cos * cos - sin * sin, float32(2) * cos * sin
        w, c1, s1, c2, s2 = w + weight, c1 + weight * cos, s1 + weight * sin, c2 + weight * cos2, s2 + weight * sin2
        c3, s3 = c3 + weight * (cos2 * cos - sin2 * sin), s3 + weight * (sin2 * cos + cos2 * sin)
        c4, s4 = c4 + weight * (cos2 * cos2 - sin2 * sin2), s4 + weight * float32(2) * cos2 * sin2
        e, ec1, es1, ec2, es2 = e + error, ec1 + error * cos, es1 + error * sin, ec2 + error * cos2, es2 + error * sin2
    _set_row(fit.system[0], w + w, c1 + c1, s1 + s1, c2 + c2, s2 + s2, e)
    _set_row(fit.system[1], c1 + c1, w + c2, s2, c1 + c3, s1 + s3, ec1)
    _set_row(fit.system[2], s1 + s1, s2, w - c2, s3 - s1, c1 - c3, es1)
    _set_row(fit.system[3], c2 + c2, c1 + c3, s3 - s1, w + c4, s4, ec2)
    _set_row(fit.system[4], s2 + s2, s1 + s3, c1 - c3, s4, w - c4, es2)


@inline
def _set_row(row: np.ndarray, a: float, b: float, c: float, d: float, e: float, right_side: float) -> None:
    """The coefficients come doubled."""
    row[0], row[1], row[2], row[3], row[4], row[5] = a / 2, b / 2, c / 2, d / 2, e / 2, right_side


@step
def _eliminate(fit: Record) -> None:
    """Solve in place, from the last unknown up, which leaves the inverse variance of the first at [0, 0]."""
    system = fit.system
    for pivot in range(_TERMS - 1, 0, -1):
        for row in range(pivot):
            factor = system[row, pivot] / system[pivot, pivot]
            for column in range(_TERMS + 1):
                system[row, column] -= factor * system[pivot, column]
    for row in range(_TERMS):
        for column in range(row):
            system[row, _TERMS] -= system[row, column] * system[column, _TERMS]
        system[row, _TERMS] /= system[row, row]
