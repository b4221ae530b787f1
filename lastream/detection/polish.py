"""The last fit of an accepted rim, on its most trustworthy rays, and the uncertainty that follows from it."""

import numpy as np

from lastream.detection.fit import RIGID, improve, radius_variance, update_residuals, weigh
from lastream.detection.refinement import rim_tolerance
from lastream.detection.rim import ovality
from lastream.imaging.rays import SLOPES
from lastream.jit import Record, float32, inline, step

_TOLERABLE_ECHO = float32(0.12)  # of an edge's own slope
_OVAL_COVERAGE, _OVAL_SCATTERS = 0.85, 3.0  # an oval is believed on most of a rim, or if it far exceeds the scatter
_LEAST_OVAL = 0.015
_TUKEY_EFFICIENCY = 1.15  # weighting hides some of the scatter
_INDEPENDENT_PX = 2.5  # rays closer than this share their noise


@step
def polish(rim: Record, probe: Record) -> None:
    n, rays, fit = rim.rays, probe.rays, probe.fit
    _trust_clean_edges(rim, probe)
    widest = 1.5 * rim_tolerance(rim)
    support, scatter = weigh(n, widest, fit)
    is_oval = rim.coverage > _OVAL_COVERAGE or ovality(rim) > max(_OVAL_SCATTERS * scatter / rim.radius, _LEAST_OVAL)
    for _ in range(5):
        change = improve(rim, n, 1e-3 * support if is_oval else RIGID, fit)
        update_residuals(rim, n, rays, fit)
        before = scatter
        support, scatter = weigh(n, widest if change > 0.2 else min(max(5 * scatter, 0.25), widest), fit)
        if change < 0.02 and scatter > 0.8 * before:
            break
    rim.scatter = scatter * np.sqrt(support / max(support - 4, 1))
    overlap = max(1.0, _INDEPENDENT_PX * n / (2 * np.pi * rim.radius))
    rim.radius_sigma = _TUKEY_EFFICIENCY * rim.scatter * np.sqrt(radius_variance(fit) * overlap)


@inline
def _trust_clean_edges(rim: Record, probe: Record) -> None:
    """An opposite slope close by, as where two parts touch, pushes an edge away. Such rays count for little."""
    n, accord, trust = rim.rays, probe.rays.accord, probe.fit.trust
    own, echo = probe.rays.merit, probe.fit.weight
    for i in range(n):
        own[i], echo[i] = float32(1e-3), float32(0)
    for k in range(SLOPES):
        row = accord[k * n :]
        for i in range(n):
            slope, highest, lowest = row[i], own[i], echo[i]
            own[i], echo[i] = slope if slope > highest else highest, -slope if -slope > lowest else lowest
    noise_share, total, count = float32(2 / rim.contrast), float32(1e-9), float32(0)
    for i in range(n):
        excess = (echo[i] / own[i] - noise_share) / _TOLERABLE_ECHO
        excess = excess if excess > 0 else float32(0)
        excess = excess if excess < 8 else float32(8)
        probe.purity[i] = float32(1) / (float32(1) + excess * excess)
        trust[i] *= float32(probe.on_rim[i]) * probe.purity[i]
        total += trust[i]
        count += trust[i] * trust[i]
    for i in range(n):
        trust[i] *= total / (count + float32(1e-12))  # the sum is now the number of rays that really count
