"""Learns from masters all over the view how far each edge point appears from the true rim."""

from collections.abc import Sequence

import numpy as np

from lastream.calibration.model import RimBias
from lastream.measurement.fit import RimFit, fit_rim
from lastream.measurement.walls import RimEdges, correct, describe, trust_of

LEAST_PLACES, MOST_PLACES = 6, 48

_MOST_FOLDS = 20  # leaving out several of a few masters overstates the error of a fit to all
_ROUNDS = 6
_RIDGE = 0.02
_CUTOFF_SCATTERS, _LEAST_SCATTER_PX = 6.0, 0.01
_CONCENTRIC = 0.1  # the share of a master's own eccentricity that is taken for bias, as masters are nearly concentric
_SIGMA_HEADROOM, _CAP_SCATTERS = 1.15, 3.0  # headroom, since a few masters understate the largest errors


def spread_out(places: np.ndarray, apart_px: float) -> list[int]:
    """The numbers of the views that lie farthest from each other, and no two nearer than this."""
    chosen, gaps = [0], np.abs(places - places[0])
    while len(chosen) < MOST_PLACES and gaps.max() >= apart_px:
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, np.abs(places - places[chosen[-1]]))
    return chosen


def learn_bias(
    rims: Sequence[RimEdges], radii_px: np.ndarray, centres: Sequence[complex] | None = None
) -> tuple[RimBias, list[RimFit]]:
    """The bias, and each rim as it is fitted with a bias that was learned without it.

    `radii_px` are the true ones. `centres` are given for a bore, and are those of the outer rims.
    """
    rows = [describe(rim) for rim in rims]
    origins = centres or [_fitted(rim, None).centre for rim in rims]
    errors = [
        (np.abs(rim.points - origin) - radius) * (-1 if centres else 1)
        for rim, origin, radius in zip(rims, origins, radii_px, strict=True)
    ]
    tie = _CONCENTRIC if centres else 0.0
    fits: dict[int, RimFit] = {}
    folds = min(len(rims), _MOST_FOLDS)
    for fold in range(folds):
        known = [n for n in range(len(rims)) if n % folds != fold]
        trial = _fit([(rims[n], rows[n], errors[n]) for n in known], tie)
        fits |= {n: _fitted(rims[n], trial) for n in range(fold, len(rims), folds)}
    held_out = [fits[n] for n in range(len(rims))]
    sigma = _SIGMA_HEADROOM * 2 * _usual_size([fit.radius for fit in held_out] - radii_px)
    oval = _usual_size(np.array([max(fit.two_point) for fit in held_out]))
    bias = _fit(list(zip(rims, rows, errors, strict=True)), tie)
    return bias.model_copy(update={"sigma_px": round(float(sigma), 4), "oval_px": round(float(oval), 4)}), held_out


def _fitted(rim: RimEdges, bias: RimBias | None) -> RimFit:
    points, trust, *_ = correct(rim, bias)
    return fit_rim(points, rim.found, rim.centre, trust)


def _fit(views: Sequence[tuple[RimEdges, np.ndarray, np.ndarray]], tie: float) -> RimBias:
    """Robust ridge regression. Each view's own centre is unknown, and is solved for in every round."""
    walls, found = (np.concatenate([getattr(rim, name) for rim, _, _ in views]) for name in ("walls", "found"))
    weights, ends = found.astype(float), np.cumsum([len(errors) for _, _, errors in views])[:-1]
    for _ in range(_ROUNDS):
        centred = []
        for (rim, rows, errors), own in zip(views, np.split(weights, ends), strict=True):
            shifts, table = rim.normals.view(float).reshape(-1, 2), np.column_stack([rows, errors])
            weighted = shifts.T * own
            normal = weighted @ shifts + (tie * own.sum() / 2 + 1e-9) * np.eye(2)
            centred.append(table - shifts @ np.linalg.solve(normal, weighted @ table))
        table = np.concatenate(centred)
        products = (table.T * weights) @ table
        solution = np.linalg.solve(products[:-1, :-1] + _RIDGE * np.eye(len(products) - 1), products[:-1, -1])
        residuals = table[:, -1] - table[:, :-1] @ solution
        scatter = max(_scatter(residuals[found & (walls == 0)]), _LEAST_SCATTER_PX)
        per_wall = _scatter((residuals / np.maximum(walls, 1))[found & (walls > 1)])
        trust = trust_of(walls, per_wall / scatter)
        weights = found * trust * np.maximum(1 - trust * (residuals / (_CUTOFF_SCATTERS * scatter)) ** 2, 0) ** 2
    return RimBias(weights=solution.round(5).tolist(), scatter_px=round(scatter, 4), wall_scatter=round(per_wall, 4))


def _usual_size(errors: np.ndarray) -> float:
    """Their RMS, with the worst capped: a master in a corner, once left out, lies beyond all that the others show."""
    return float(np.sqrt(np.mean(np.minimum(np.abs(errors), _CAP_SCATTERS * _scatter(errors)) ** 2)))


def _scatter(residuals: np.ndarray) -> float:
    return 1.4826 * float(np.median(np.abs(residuals))) if len(residuals) else 0.0
