"""Shapes that a circle fits well enough to pass, until the pattern of the misfit is looked at."""

from lastream.detection.fit import improve, update_residuals, weigh
from lastream.detection.rim import ovality
from lastream.detection.validation import MAX_OVALITY
from lastream.jit import Record, float32, inline, step, uint64

_FEWEST_SIDES, _MOST_SIDES = 5, 10  # with fewer, too little of a polygon fits; with more, it is round for most uses
_LEAST_LOBES = 0.45  # of a sharp polygon's amplitude; blur takes the rest
_DOMINANT = 0.55  # share of the misfit that the lobes must explain
_WHOLE = 0.8  # coverage from which the fit has already allowed for an oval
_BETTER_FIT = 0.5
_FREE = 1e-4


@step
def is_polygon(rim: Record, probe: Record) -> bool:
    """A polygon of k sides leaves a wave of k lobes in the residuals, with an amplitude of 2r / (k^2 - 1)."""
    n, residual, weight = rim.rays, probe.fit.residual, probe.fit.weight
    total, squares = float32(1e-6), float32(1e-6)
    for i in range(n):
        weight[i] = float32(probe.rays.strength[i] > 0.5 * rim.strength) * probe.purity[i]
        total += weight[i]
        squares += weight[i] * residual[i] * residual[i]
    if total < 0.6 * n * rim.visible:
        return False
    for sides in range(_FEWEST_SIDES, _MOST_SIDES + 1):
        least = max((_LEAST_LOBES * 2 * rim.radius / (sides * sides - 1)) ** 2, 2 * _DOMINANT * squares / total)
        if least < 2 * squares / total and _wave_power(sides, n, probe) * (2 / total) ** 2 > least:
            return True
    return False


@inline
def _wave_power(lobes: int, n: int, probe: Record) -> float:
    real, imaginary = float32(0), float32(0)
    for i in range(n):
        at, height = uint64(n + (lobes * i & (n - 1))), probe.fit.residual[i] * probe.fit.weight[i]
        real += height * probe.rays.cos[at]
        imaginary += height * probe.rays.sin[at]
    return float(real * real + imaginary * imaginary)


@step
def is_part_of_ellipse(rim: Record, probe: Record) -> bool:
    """Let a partial rim become as oval as it likes. It spoils the rim, so pass a copy."""
    if rim.coverage > _WHOLE:
        return False
    scatter = 0.0
    for _ in range(6):
        update_residuals(rim, rim.rays, probe.rays, probe.fit)
        _, scatter = weigh(rim.rays, 2.0, probe.fit)
        improve(rim, rim.rays, _FREE, probe.fit)
    allowed = MAX_OVALITY * min(0.8, 2 * rim.coverage**2)  # a short arc shows only a part of the ovality
    return ovality(rim) > allowed and scatter < _BETTER_FIT * rim.scatter
