"""From a rough circle to a sub-pixel rim, at one level of the pyramid."""

import numpy as np

from lastream.detection.fit import FIT, RIGID, improve, update_residuals, weigh
from lastream.detection.rim import ovality
from lastream.imaging.pyramid import Level
from lastream.imaging.rays import MAX_RAYS, MIN_RAYS, RAYS, SLOPES, cast_rays, set_directions
from lastream.jit import Record, float32, glue, inline, int64, step

_CAPTURE_RAYS = 32
_MAX_MOVES = 5
_SETTLED = 0.7  # pixels
_MIN_SUPPORT = 0.24  # of the rays; with less, a capture is given up
_MAX_NOISE = 40.0
_MAX_LEAN = float32(0.65)
_MIN_RADIUS, _MAX_OVALITY = 2.0, 0.3  # beyond these a fit has run away
_TOLERANCE_PX, _TOLERANCE_SHARE, _MAX_TOLERANCE_PX = 0.65, 0.025, 1.5
_CAPTURE_SPREAD, _MEASURE_SPREAD = 4.5, 1.5
_USUAL_OVALITY = 0.09  # the prior on it, as a standard deviation, if a whole rim were one measurement
_ENOUGH_FOR_OVAL = 0.5  # of the rays; on a shorter arc, an oval can stand in for any error of the centre


# Scratch for measuring one rim. `on_rim` says which rays met it, and `purity` how free of neighbours each edge is.
_PROBE = np.dtype(
    [
        ("rays", RAYS),
        ("fit", FIT),
        ("on_rim", np.uint8, MAX_RAYS),
        ("purity", float32, MAX_RAYS),
        ("profile", np.float64, SLOPES),
    ],
    align=True,
)


def make_probe() -> np.ndarray:
    probe = np.zeros(1, _PROBE)
    set_directions(probe["rays"])
    return probe


@glue
def capture(image: Level, rim: Record, probe: Record) -> bool:
    """Pull the outline onto the edges within reach, with few rays. False if there is nothing to hold on to."""
    n = int64(_CAPTURE_RAYS)
    for _ in range(_MAX_MOVES):
        radius, oval = rim.radius, ovality(rim)
        _look(image, rim, n, _CAPTURE_SPREAD, probe)
        support = 0.0
        for cutoff in (4.0, 2.0):
            update_residuals(rim, n, probe.rays, probe.fit)
            support, scatter = weigh(n, cutoff, probe.fit)
            improve(rim, n, _stiffness(rim, n, scatter), probe.fit)
        if support < _MIN_SUPPORT * n or not _is_sane(rim):
            return False
        moved = abs(rim.x - rim.origin_x) + abs(rim.y - rim.origin_y) + abs(rim.radius - radius)
        if moved + abs(ovality(rim) - oval) * radius < _SETTLED:
            break
    return True


@glue
def measure(image: Level, rim: Record, probe: Record) -> bool:
    """Fit the captured rim closely, on `rim.rays` rays, which stay in `probe`."""
    _look(image, rim, rim.rays, _MEASURE_SPREAD, probe)
    cutoff = 1.5 * rim_tolerance(rim)
    for attempt in range(3):
        update_residuals(rim, rim.rays, probe.rays, probe.fit)
        support, scatter = weigh(rim.rays, cutoff, probe.fit)
        is_short = attempt > 0 and support < _ENOUGH_FOR_OVAL * rim.rays
        stiffness = RIGID if is_short else _stiffness(rim, rim.rays, scatter)
        if improve(rim, rim.rays, stiffness, probe.fit) < 0.1 and support > 0.8 * rim.rays:
            break
    update_residuals(rim, rim.rays, probe.rays, probe.fit)
    return _is_sane(rim)


@inline
def ray_count(radius: float, spacing: float) -> int:
    """The power of two that puts rays about `spacing` pixels apart."""
    n = MIN_RAYS
    while n < MAX_RAYS and 1.4 * n * spacing < 2 * np.pi * radius:
        n *= 2
    return n


@inline
def rim_tolerance(rim: Record) -> float:
    """How far an edge may lie from the outline and still belong to it."""
    return min(_TOLERANCE_PX + _TOLERANCE_SHARE * rim.radius, _MAX_TOLERANCE_PX)


@inline
def _stiffness(rim: Record, n: int, scatter: float) -> float:
    """A precise arc may bend the outline into an oval. A ragged one, which an oval would merely excuse, may not."""
    return n * (max(scatter, 0.1) / (_USUAL_OVALITY * rim.radius)) ** 2


@inline
def _is_sane(rim: Record) -> bool:
    return _MIN_RADIUS < rim.radius < 1e5 and ovality(rim) < _MAX_OVALITY


@step
def _look(image: Level, rim: Record, n: int, spread: float, probe: Record) -> None:
    """Cast the rays, decide how far to trust each, and learn the rim's polarity from them."""
    rays, trust = probe.rays, probe.fit.trust
    cast_rays(image, rim, n, spread, rays)
    strength, lean = rays.strength, rays.lean
    noise = min(image.noise, _MAX_NOISE)
    floor = float32(max(noise, min(2.5 * noise, 0.25 * rim.strength)))  # beside a strong rim, a weak edge is chance
    for i in range(n):
        squareness = float32(1) - lean[i] * lean[i] / (_MAX_LEAN * _MAX_LEAN)
        trust[i] = squareness * float32((squareness > 0) & (strength[i] > floor))
    for c in range(image.planes.shape[0]):
        total = float32(0)
        for i in range(n):
            total += trust[i] * rays.edge_slopes[c, i]
        rim.polarity[c] = total / n
