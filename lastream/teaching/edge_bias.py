"""Learns, from master parts seen all over the view, how far each edge point appears from the true rim."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lastream.calibration.model import RimBias
from lastream.measurement.fit import RimFit, fit_rim
from lastream.measurement.walls import RimEdges, bias_terms, correct_edges, trust_of
from lastream.teaching.series import MAD_TO_SIGMA

MIN_PLACES, MAX_PLACES = 6, 48  # in the view, at which masters are used

_MAX_FOLDS = 20  # leaving out several of a few masters overstates the error of a fit to all
_REWEIGHTING_ROUNDS = 6
_RIDGE = 0.02
_CUTOFF_SIGMAS = 6.0  # of Tukey's biweight: a point with a larger residual has no weight
_MIN_SCATTER_PX = 0.01
# The share of a bore's offset from the outer rim that is taken for bias, as masters are nearly concentric.
_CONCENTRIC_PRIOR = 0.1
_SIGMA_HEADROOM = 1.15  # a few masters understate the largest errors
_CAP_SIGMAS = 3.0


class _MasterRim(NamedTuple):
    """One rim of one master, as the regression takes it. The arrays have a row for each edge point."""

    edges: RimEdges
    terms: np.ndarray  # what the bias may depend on
    errors_px: np.ndarray  # how far out of the material the point lies from the true rim


def spread_out(places: np.ndarray, min_gap_px: float) -> list[int]:
    """Return the indices of places that lie far from each other, by farthest-point sampling. Places are complex."""
    chosen = [0]
    gaps = np.abs(places - places[0])
    while len(chosen) < MAX_PLACES and gaps.max() >= min_gap_px:
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, np.abs(places - places[chosen[-1]]))
    return chosen


def learn_bias(
    rims: Sequence[RimEdges], true_radii_px: np.ndarray, outer_centres: Sequence[complex] | None = None
) -> tuple[RimBias, list[RimFit]]:
    """Return the bias, and each rim as it is fitted with a bias that was learned without that rim.

    Give `outer_centres`, the centres of the masters' outer rims, if `rims` are their bores.
    """
    is_bore = bool(outer_centres)
    centres = outer_centres or [_fit_corrected_rim(rim, None).centre for rim in rims]
    out_of_material = -1 if is_bore else 1
    masters = [
        _MasterRim(rim, bias_terms(rim), (np.abs(rim.points - centre) - radius) * out_of_material)
        for rim, centre, radius in zip(rims, centres, true_radii_px, strict=True)
    ]
    centre_prior = _CONCENTRIC_PRIOR if is_bore else 0.0
    fits: dict[int, RimFit] = {}
    folds = min(len(rims), _MAX_FOLDS)
    for fold in range(folds):
        others = [master for n, master in enumerate(masters) if n % folds != fold]
        fold_bias = _fit_bias(others, centre_prior)
        fits |= {n: _fit_corrected_rim(rims[n], fold_bias) for n in range(fold, len(rims), folds)}
    held_out = [fits[n] for n in range(len(rims))]
    radius_errors_px = np.array([fit.radius for fit in held_out]) - true_radii_px
    sigma_px = _SIGMA_HEADROOM * 2 * _capped_rms(radius_errors_px)
    oval_px = _capped_rms(np.array([max(fit.two_point) for fit in held_out]))
    bias = _fit_bias(masters, centre_prior)
    return bias.model_copy(update={"sigma_px": round(sigma_px, 4), "oval_px": round(oval_px, 4)}), held_out


def _fit_corrected_rim(rim: RimEdges, bias: RimBias | None) -> RimFit:
    points, trust, *_ = correct_edges(rim, bias)
    return fit_rim(points, rim.found, rim.centre, trust)


def _fit_bias(masters: Sequence[_MasterRim], centre_prior: float) -> RimBias:
    """Fit the errors to the terms by ridge regression, reweighted so that outliers do not count."""
    walls = np.concatenate([master.edges.walls for master in masters])
    found = np.concatenate([master.edges.found for master in masters])
    boundaries = np.cumsum([len(master.errors_px) for master in masters])[:-1]
    weights = found.astype(float)
    for _ in range(_REWEIGHTING_ROUNDS):
        weighted_masters = zip(masters, np.split(weights, boundaries), strict=True)
        table = np.concatenate([_without_centre_shift(*each, centre_prior) for each in weighted_masters])
        products = (table.T * weights) @ table
        solution = np.linalg.solve(products[:-1, :-1] + _RIDGE * np.eye(len(products) - 1), products[:-1, -1])
        residuals = table[:, -1] - table[:, :-1] @ solution
        scatter_px = max(_robust_rms(residuals[found & (walls == 0)]), _MIN_SCATTER_PX)
        wall_scatter = _robust_rms((residuals / np.maximum(walls, 1))[found & (walls > 1)])
        trust = trust_of(walls, wall_scatter / scatter_px)
        weights = found * trust * np.maximum(1 - trust * (residuals / (_CUTOFF_SIGMAS * scatter_px)) ** 2, 0) ** 2
    return RimBias(
        weights=solution.round(5).tolist(), scatter_px=round(scatter_px, 4), wall_scatter=round(wall_scatter, 4)
    )


def _without_centre_shift(master: _MasterRim, weights: np.ndarray, centre_prior: float) -> np.ndarray:
    """Return the terms, with the errors as a last column, less what a shift of the unknown true centre explains."""
    normals = master.edges.normals.view(float).reshape(-1, 2)
    table = np.column_stack([master.terms, master.errors_px])
    weighted = normals.T * weights
    normal_matrix = weighted @ normals + (centre_prior * weights.sum() / 2 + 1e-9) * np.eye(2)
    return table - normals @ np.linalg.solve(normal_matrix, weighted @ table)


def _capped_rms(errors: np.ndarray) -> float:
    """Return the RMS with the worst errors capped. A master in a corner, once left out, is an extrapolation."""
    capped = np.minimum(np.abs(errors), _CAP_SIGMAS * _robust_rms(errors))
    return float(np.sqrt(np.mean(capped**2)))


def _robust_rms(residuals: np.ndarray) -> float:
    return MAD_TO_SIGMA * float(np.median(np.abs(residuals))) if len(residuals) else 0.0
