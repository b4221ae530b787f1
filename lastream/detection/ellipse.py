"""Ellipses inside the kernels, and the linear least squares that fits one.

An ellipse is the points centre + radius * u + oval * conj(u), for complex u of length 1. That is linear in all five
parameters, and a circle is the case in which `oval` is 0. Any record with those three fields is an ellipse here. A
"spoke" is the vector from the centre to the point for one u, which is given as its cosine and sine.
"""

import numpy as np

from lastream.imaging.pyramid import LEVELS, Pyramid, from_level, to_level
from lastream.kernels.jit import Record, float32, inline, step
from lastream.kernels.simd import LANES, Vector, full, load, sqrt, store, total

ELLIPSE_FIELDS = [("centre", np.complex128), ("oval", np.complex128), ("radius", np.float64)]
MAX_OVALITY = 0.65  # the short axis is then 0.21 of the long one
ROUGH_RADIUS_PX = (
    9.0  # a rough outline is read at the coarsest level at which its effective radius is at least this many pixels
)

AROUND = np.exp(2j * np.pi * (np.arange(LANES) + 0.5) / LANES)  # evenly spaced directions, one for each lane
_COS, _SIN = AROUND.real.astype(np.float32), AROUND.imag.astype(np.float32)

# The equations of a fit, one for each edge point. The first five rows of `terms` say how far the radius, x, y and the
# two parts of the oval each move the outline along its normal at that point. The last row is the point's misfit.
TERMS = 5
MAX_POINTS = 256
EQUATIONS = np.dtype(
    [
        ("terms", float32, (TERMS + 1, MAX_POINTS)),
        ("weight", float32, MAX_POINTS),
        ("system", np.float64, (TERMS, TERMS + 1)),  # the normal equations; the last column is their right side
    ],
    align=True,
)

# The expected radius and its weight, then the expected oval and its weight. An edge point has a weight of up to 1.
Prior = tuple[float, float, complex, float]


@inline
def length(vector: complex) -> float:
    """The length of a vector. It is several times as fast as abs, which guards against overflow."""
    return np.sqrt(vector.real * vector.real + vector.imag * vector.imag)


@inline
def ovality(ellipse: Record) -> float:
    """How far the ellipse is from round: (long - short) / (long + short) of its axes."""
    return length(ellipse.oval) / ellipse.radius


@inline
def effective_radius(ellipse: Record) -> float:
    """The radius of a circle that is about as easy to detect: midway between the short and the mean half-axis."""
    return ellipse.radius - 0.5 * length(ellipse.oval)


@inline
def all_around() -> tuple[Vector, Vector]:
    """The cosines and sines of the directions in AROUND."""
    return load(_COS, 0, LANES), load(_SIN, 0, LANES)


@inline
def spokes(ellipse: Record, cos: Vector, sin: Vector, scale: float) -> tuple[Vector, Vector]:
    """The vectors from the centre to the outline for these directions, times `scale`."""
    radius = scale * ellipse.radius
    oval = scale * ellipse.oval
    return (radius + oval.real) * cos + oval.imag * sin, oval.imag * cos + (radius - oval.real) * sin


@inline
def to_unit_circle(ellipse: Record, x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """Map offsets from the centre so that the ellipse becomes the unit circle. This is the inverse of `spokes`.

    Given the cosines and sines of spokes, it returns the normals at their ends, though not of length 1.
    """
    scale = 1 / (ellipse.radius**2 - ellipse.oval.real**2 - ellipse.oval.imag**2)
    radius = scale * ellipse.radius
    oval = scale * ellipse.oval
    return (radius - oval.real) * x - oval.imag * y, (radius + oval.real) * y - oval.imag * x


@inline
def normals(ellipse: Record, cos: Vector, sin: Vector) -> tuple[Vector, Vector]:
    """The outward unit normals at the ends of these spokes."""
    x, y = to_unit_circle(ellipse, cos, sin)
    scale = 1 / sqrt(x * x + y * y)
    return scale * x, scale * y


@inline
def locate(ellipse: Record, x: Vector, y: Vector) -> tuple[Vector, Vector, Vector, Vector, Vector]:
    """Relate points, given as offsets from the centre, to the outline.

    Returns how far outside it each lies, the cosine and sine of the spoke through it, and the normal at that spoke's
    end.
    """
    u, v = to_unit_circle(ellipse, x, y)
    radii = sqrt(u * u + v * v + 1e-12)
    cos, sin = u / radii, v / radii
    nx, ny = to_unit_circle(ellipse, cos, sin)
    scale = 1 / sqrt(nx * nx + ny * ny + 1e-20)
    return (radii - 1) * scale, cos, sin, scale * nx, scale * ny


@inline
def contains(ellipse: Record, x: Vector, y: Vector, scale: float) -> Vector:
    """Whether positions lie within the ellipse scaled by this much."""
    u, v = to_unit_circle(ellipse, x - ellipse.centre.real, y - ellipse.centre.imag)
    return u * u + v * v < scale * scale


@inline
def rough_level(pyramid: Pyramid, effective_radius_px: float) -> int:
    """The level at which a rough outline looks smooth. `effective_radius_px` is at full resolution."""
    level = 0
    while (
        level + 1 < LEVELS and effective_radius_px >= ROUGH_RADIUS_PX * (2 << level) and pyramid.levels[level + 1].size
    ):
        level += 1
    return level


@inline
def place_at_level(position: complex, level: int) -> complex:
    """Convert a position from full resolution to the pixels of a level."""
    return complex(to_level(position.real, level), to_level(position.imag, level))


@inline
def place_in_image(position: complex, level: int) -> complex:
    """Convert a position from the pixels of a level to full resolution."""
    return complex(from_level(position.real, level), from_level(position.imag, level))


@inline
def set_equations(
    equations: Record, first: int, misfit: Vector, cos: Vector, sin: Vector, nx: Vector, ny: Vector
) -> None:
    """Store the equations of a vector of points, from index `first` on. The points are as `locate` describes them."""
    terms = equations.terms
    store(terms, first, nx * cos + ny * sin)
    store(terms, MAX_POINTS + first, nx)
    store(terms, 2 * MAX_POINTS + first, ny)
    store(terms, 3 * MAX_POINTS + first, nx * cos - ny * sin)
    store(terms, 4 * MAX_POINTS + first, nx * sin + ny * cos)
    store(terms, TERMS * MAX_POINTS + first, misfit)


@inline
def misfits(equations: Record, first: int) -> Vector:
    """How far outside the outline a vector of points lies, from index `first` on."""
    return load(equations.terms, TERMS * MAX_POINTS + first, LANES)


@step
def solve(equations: Record, count: int, prior: Prior, ellipse: Record) -> float:
    """Move the ellipse by weighted least squares on the first `count` equations. Returns how far it moved."""
    system = equations.system
    _set_normal_equations(equations, count)
    radius, radius_weight, oval, oval_weight = prior
    _add_prior(system, 0, radius - ellipse.radius, radius_weight)
    _add_prior(system, 3, (oval - ellipse.oval).real, oval_weight)
    _add_prior(system, 4, (oval - ellipse.oval).imag, oval_weight)
    _eliminate(system)
    change = system[:, TERMS]
    ellipse.radius += change[0]
    ellipse.centre += complex(change[1], change[2])
    ellipse.oval += complex(change[3], change[4])
    return abs(change[0]) + abs(change[1]) + abs(change[2])


@inline
def _set_normal_equations(equations: Record, count: int) -> None:
    """Fill `equations.system` in one pass over the points. The sums are tuples, so that they stay in registers."""
    zero = full(0, float32, LANES)
    first = second = third = fourth = fifth = (zero, zero, zero, zero, zero, zero)
    terms = equations.terms
    for i in range(0, count, LANES):
        weight = load(equations.weight, i, LANES)
        point = (
            load(terms, i, LANES),
            load(terms[1], i, LANES),
            load(terms[2], i, LANES),
            load(terms[3], i, LANES),
            load(terms[4], i, LANES),
            misfits(equations, i),
        )
        first = _add_products(first, weight * point[0], point)
        second = _add_products(second, weight * point[1], point)
        third = _add_products(third, weight * point[2], point)
        fourth = _add_products(fourth, weight * point[3], point)
        fifth = _add_products(fifth, weight * point[4], point)
    # Sums below the diagonal are never read, so the compiler drops them.
    rows = first, second, third, fourth, fifth
    for row in range(TERMS):
        for column in range(row, TERMS + 1):
            equations.system[row, column] = total(rows[row][column])
        for column in range(row):
            equations.system[row, column] = equations.system[column, row]
        equations.system[row, row] += 1e-3  # keeps the system solvable with too few points


@inline
def _add_products(sums: tuple[Vector, ...], factor: Vector, terms: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return (
        sums[0] + factor * terms[0],
        sums[1] + factor * terms[1],
        sums[2] + factor * terms[2],
        sums[3] + factor * terms[3],
        sums[4] + factor * terms[4],
        sums[5] + factor * terms[5],
    )


@inline
def radius_variance(equations: Record) -> float:
    """The variance of the radius that `solve` has just fitted, for misfits of unit variance."""
    return 1 / equations.system[0, 0]


@inline
def _add_prior(system: np.ndarray, term: int, change: float, weight: float) -> None:
    """Add an equation which says that one unknown should change by this much."""
    system[term, term] += weight
    system[term, TERMS] += weight * change


@inline
def _eliminate(system: np.ndarray) -> None:
    """Solve in place by Gaussian elimination. The solution replaces the last column.

    It goes from the last unknown to the first, which leaves the inverse variance of the radius at [0, 0].
    """
    for pivot in range(TERMS - 1, 0, -1):
        inverse = 1 / system[pivot, pivot]
        for column in range(pivot):
            system[pivot, column] *= inverse
        system[pivot, TERMS] *= inverse
        for row in range(pivot):
            for column in range(pivot):
                system[row, column] -= system[row, pivot] * system[pivot, column]
            system[row, TERMS] -= system[row, pivot] * system[pivot, TERMS]
    system[0, TERMS] /= system[0, 0]
    for row in range(1, TERMS):
        for column in range(row):
            system[row, TERMS] -= system[row, column] * system[column, TERMS]
