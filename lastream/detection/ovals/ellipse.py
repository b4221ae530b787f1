"""An ellipse inside the kernels, and the linear least squares that fits one.

An ellipse is the points centre + radius * u + oval * conj(u), for complex u of length 1. That is linear in all five
parameters. Lengths are in full-resolution pixels.
"""

import numpy as np

from lastream.imaging.pyramid import LEVELS, Level, Pyramid, level_of, to_level
from lastream.kernels.jit import Record, inline, step
from lastream.kernels.simd import Vector, load, total

RAYS = 32
AROUND = np.exp(2j * np.pi * (np.arange(RAYS) + 0.5) / RAYS)
_COS, _SIN = AROUND.real.astype(np.float32), AROUND.imag.astype(np.float32)
MAX_OVAL = 0.55  # of the radius: axes of 1 to 0.29
_LEAST_LEVEL_RADIUS = 9  # an ellipse is read at the coarsest level at which it is this large

ELLIPSE = np.dtype(
    [
        *((name, np.complex128) for name in ("centre", "oval")),
        ("radius", np.float64),
        # What its fit found.
        ("visible", np.float64),  # share of the outline that lies in the image
        ("coverage", np.float64),  # share of that which edges support
        ("seen", np.uint64),  # as Circle.seen
        ("lobes", np.float64),  # the strongest wave of 4 to 6 lobes in the outline; a sharp polygon has 1
        *((name, np.float64) for name in ("odds_inside", "odds_outside")),  # mean log odds that a pixel is a part's
        ("evidence", np.float64),  # positive if it is accepted
        # As an action of the automaton.
        ("prior", np.float64),
        *((name, np.int64) for name in ("hits", "trials", "draws")),  # points on an edge, points tested, rewards
        ("is_hint", np.bool_),  # the tracker predicted it
        ("is_confirmed", np.bool_),  # and knows it to be a part
        ("is_doubted", np.bool_),  # a hint that has not fitted well, or an action that may take its place
        ("by_model", np.bool_),  # it has the size and shape of the learned part
    ],
    align=True,
)

Prior = tuple[float, float, complex, float]  # the expected radius and its sigma, then the same of the oval
Equations = tuple[Vector, Vector, Vector, Vector, Vector, Vector]  # one in each lane


@inline
def spoke(ellipse: Record, around: complex) -> complex:
    """From the centre to the outline."""
    return ellipse.radius * around + ellipse.oval * around.conjugate()


@inline
def all_around() -> tuple[Vector, Vector]:
    """AROUND, as cosines and sines."""
    return load(_COS, 0, RAYS), load(_SIN, 0, RAYS)


@inline
def spokes(ellipse: Record, x: Vector, y: Vector, scale: float) -> tuple[Vector, Vector]:
    """As `spoke`, for many directions and times a scale."""
    radius, oval = scale * ellipse.radius, scale * ellipse.oval
    return (radius + oval.real) * x + oval.imag * y, oval.imag * x + (radius - oval.real) * y


@inline
def normals(ellipse: Record, x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """At those spokes' ends. The dot product of one with a step is the step's share of its spoke."""
    scale = 1 / (ellipse.radius**2 - ellipse.oval.real**2 - ellipse.oval.imag**2)
    radius, oval = scale * ellipse.radius, scale * ellipse.oval
    return (radius - oval.real) * x - oval.imag * y, (radius + oval.real) * y - oval.imag * x


@inline
def holds(ellipse: Record, x: Vector, y: Vector, scale: float) -> Vector:
    """Whether positions lie within the ellipse scaled by this much."""
    across, down = normals(ellipse, x - ellipse.centre.real, y - ellipse.centre.imag)
    return across * across + down * down < scale * scale


@inline
def is_sane(ellipse: Record) -> bool:
    return ellipse.radius > 3 and abs(ellipse.oval) < MAX_OVAL * ellipse.radius


@inline
def level_for(pyramid: Pyramid, radius: float) -> int:
    level = 0
    while level + 1 < LEVELS and radius >= _LEAST_LEVEL_RADIUS << level + 1 and pyramid.levels[level + 1].size:
        level += 1
    return level


@inline
def quiet_level(pyramid: Pyramid, level: int) -> Level:
    """With the least noise of it and the finer levels. At a coarse one, the median gradient is that of the parts."""
    image = level_of(pyramid, level)
    noise = image.noise
    for finer in range(level):
        noise = min(noise, pyramid.noise[finer])
    return Level(image.planes, image.gains, noise)


@inline
def at_level(position: complex, level: int) -> complex:
    return complex(to_level(position.real, level), to_level(position.imag, level))


@inline
def equations(nx: Vector, ny: Vector, cos: Vector, sin: Vector, distance: Vector) -> Equations:
    """How far x, y, the radius and the oval each move the outline along some normals, and how far they must."""
    return nx, ny, nx * cos + ny * sin, nx * cos - ny * sin, nx * sin + ny * cos, distance


@inline
def misfits(rows: Equations, system: np.ndarray) -> Vector:
    """Once the system is solved."""
    error = rows[5]
    for term in range(5):
        error -= rows[term] * system[term, 5]
    return error


@step
def start_system(system: np.ndarray, prior: Prior, damping: float) -> None:
    """The normal equations, of shape (5, 6), with only the prior in them."""
    for i in range(5):
        for j in range(6):
            system[i, j] = damping * (i == j)
    radius, radius_sigma, oval, oval_sigma = prior
    for i, mean, sigma in ((2, radius, radius_sigma), (3, oval.real, oval_sigma), (4, oval.imag, oval_sigma)):
        system[i, i] += 1 / sigma**2
        system[i, 5] += mean / sigma**2


@inline
def add_equations(system: np.ndarray, rows: Equations, weights: Vector) -> None:
    for i in range(5):
        for j in range(6):
            system[i, j] = system[j, i] if j < i else system[i, j] + total(weights * rows[i] * rows[j])
