"""Which arcs of a fitted rim the image supports, and how well."""

import numpy as np

from lastream.detection.refinement import rim_tolerance
from lastream.geometry import SECTORS
from lastream.jit import Record, float32, inline, step, uint64

_MAX_LEAN = float32(0.42)  # tangent of 23 degrees
_MIN_ARC_PX, _MIN_ARC_SHARE = 5.0, 1 / 40


@step
def trace_arcs(rim: Record, noise: float, probe: Record) -> None:
    """Set `probe.on_rim`, and the rim's measures of support."""
    n, on_rim, residual, trust = rim.rays, probe.on_rim, probe.fit.residual, probe.fit.trust
    lean = probe.rays.lean
    tolerance = float32(rim_tolerance(rim))
    for i in range(n):
        on_rim[i] = (trust[i] > 0) & (abs(residual[i]) < tolerance) & (abs(lean[i]) < _MAX_LEAN)
    shortest = max(2, int(n * max(_MIN_ARC_PX / (2 * np.pi * rim.radius), _MIN_ARC_SHARE) + 0.5))
    _drop_short_runs(on_rim[:n], shortest)
    rim.seen = _sectors(on_rim[:n])
    _summarise(rim, noise, probe)


@step
def _drop_short_runs(on_rim: np.ndarray, shortest: int) -> None:
    """Chance gives scattered hits; a rim gives runs."""
    n, start = on_rim.size, 0
    while start < n and on_rim[start]:
        start += 1
    if start == n:
        return
    run = 0
    for i in range(start + 1, start + n + 1):
        if on_rim[i & (n - 1)]:
            run += 1
            continue
        if run < shortest:
            for j in range(i - run, i):
                on_rim[j & (n - 1)] = False
        run = 0


@inline
def _sectors(on_rim: np.ndarray) -> uint64:
    seen = uint64(0)
    for sector in range(SECTORS):
        seen |= uint64(on_rim[uint64((2 * sector + 1) * on_rim.size) // uint64(2 * SECTORS)]) << uint64(sector)
    return seen


@step
def _summarise(rim: Record, noise: float, probe: Record) -> None:
    n, rays, on_rim = rim.rays, probe.rays, probe.on_rim
    count, visible, strength, lean = float32(1e-6), float32(0), float32(0), float32(0)
    for i in range(n):
        on = float32(on_rim[i])
        count += on
        visible += rays.visible[i]
        strength += on * rays.strength[i]
        lean += on * rays.lean[i] * rays.lean[i]
    rim.coverage, rim.visible = count / n, visible / n
    rim.lean, rim.contrast = np.sqrt(lean / count), strength / count / noise
    rim.strength = strength / count
    rim.astray = _astray(n, float32(0.5) * strength / count, probe) / n


@inline
def _astray(n: int, strong: float32, probe: Record) -> int:
    """Rays on which an edge like the rim's runs alongside the outline: the mark of a shape that is not round."""
    rays, count = probe.rays, 0
    for i in range(n):
        alike = (rays.strength[i] > strong) & (rays.edge_accord[i] > 0)
        count += alike & (abs(rays.lean[i]) < 0.8) & (probe.on_rim[i] == 0)
    return count
