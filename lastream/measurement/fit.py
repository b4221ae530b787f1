"""The size and faults of one rim, from its edge points with the lens and the tilt taken out."""

from typing import NamedTuple

import numpy as np

from lastream.measurement.tracing import TERMS, RimTrace, fit_form

_INDEPENDENT_RAYS = 4.0  # rays share their noise, and the belt's grain, over this many pixels


class RimFit(NamedTuple):
    """Lengths are in pixels of the scale at the part's centre. Arrays run over the outline's rays."""

    centre: complex
    radius: float  # the mean
    radius_sigma: float
    point_sigma: float  # of one smoothed point
    points: np.ndarray  # smoothed over three rays
    defects: np.ndarray  # outward distance from the smooth form; 0 where there was no edge
    roundness: float


def fit_rim(outline: RimTrace, points: np.ndarray, origin: complex, growth: float) -> RimFit:
    """`points` are the outline's, rectified, and `origin` is its centre. Every radius grows by `growth`."""
    spokes, found = points - origin, outline.found
    lengths = np.abs(spokes)
    form, residuals = np.array([lengths.sum() / len(points)] + [0.0] * (TERMS - 1)), np.empty(len(points))
    scatter = fit_form(spokes, found, form, residuals, np.empty((2, TERMS)))
    raw = residuals * found
    defects = _smooth(raw) * found
    smoothed = origin + spokes * (1 + (defects - residuals + growth) / lengths)
    centre = origin + complex(form[1], form[2])
    radii = np.abs(smoothed - centre)
    share = max(int(np.count_nonzero(found)), 1) / len(points)
    # A partial rim also leaves the centre loose: half of one has 2.3 times the uncertainty, a quarter over 10 times.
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


def _smooth(values: np.ndarray) -> np.ndarray:
    wrapped = np.concatenate((values[-1:], values, values[:1]))
    return 0.25 * (wrapped[:-2] + wrapped[2:]) + 0.5 * values
