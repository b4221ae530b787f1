"""Compares a part's outline with the taught ones, at any rotation."""

from typing import NamedTuple

import numpy as np

from lastream.kernels.jit import float32, kernel
from lastream.measurement.outline import RAYS

MAX_SHAPES = 48  # that a model keeps
_WORST_RAYS = 6  # an outline's local distance is the mean over this many of its worst rays
_OVERALL_QUANTILE = 2 / 3  # of the rays' distances, which is the outline's overall distance
_TURNS = (np.arange(RAYS) + np.arange(RAYS)[:, None]) % RAYS  # the ray that each taught one meets, at each rotation
_CANDIDATES = 8  # pairs of a taught outline and a rotation, the best by least squares, that are compared in full


class Misfit(NamedTuple):
    """How far an outline is from the nearest taught one, in radii."""

    distances: np.ndarray  # at its worst place, as at a chip, and overall, as when its corners are worn
    rays: np.ndarray  # on each ray


def misfit(radii: np.ndarray, taught: np.ndarray) -> Misfit:
    """Compare an outline's radii on RAYS rays, NaN where unseen, with the `taught` rows, which have no gaps."""
    is_seen = np.isfinite(radii)
    squares = taught @ np.where(is_seen, -2 * radii, 0)[_TURNS]
    if is_seen.all():
        squares += np.einsum("nr,nr->n", taught, taught)[:, None]
    else:
        squares += taught**2 @ is_seen[_TURNS].astype(np.float32)
    squares = squares.ravel()
    best = np.argpartition(squares, _CANDIDATES)[:_CANDIDATES]
    errors = np.empty((_CANDIDATES, RAYS), np.float32)
    _measure_errors(radii, taught, best, errors)
    distances = np.partition(errors, -_WORST_RAYS, axis=1)[:, -_WORST_RAYS:].mean(axis=1)
    overall_rank = RAYS - 1 - int(np.count_nonzero(is_seen) * (1 - _OVERALL_QUANTILE))
    overall = np.partition(errors, overall_rank, axis=1)[:, overall_rank].min()
    return Misfit(np.array([distances.min(), overall]), errors[distances.argmin()])


def with_gaps_filled(radii: np.ndarray) -> np.ndarray:
    """Return an outline's radii, interpolated across the unseen rays."""
    seen = np.flatnonzero(np.isfinite(radii))
    return np.interp(np.arange(RAYS), seen, radii[seen], period=RAYS).astype(np.float32)


def most_varied(shapes: np.ndarray) -> np.ndarray:
    """Return as many outlines as a model keeps, each chosen as the least like those before it."""
    kept = [0]
    distances = np.full(len(shapes), np.inf)
    while len(kept) < min(len(shapes), MAX_SHAPES):
        distances = np.minimum(distances, [misfit(shape, shapes[kept[-1:]]).distances[0] for shape in shapes])
        kept.append(int(distances.argmax()))
    return shapes[kept]


@kernel
def _measure_errors(radii: np.ndarray, taught: np.ndarray, pairs: np.ndarray, errors: np.ndarray) -> None:
    """Fill `errors` for each candidate. A ray may fall to either side of a corner, so its neighbours may match too."""
    for n in range(len(pairs)):
        shape, turn = pairs[n] // RAYS, pairs[n] % RAYS
        for ray in range(RAYS):
            before = taught[shape, (ray - turn - 1) % RAYS]
            own = taught[shape, (ray - turn) % RAYS]
            after = taught[shape, (ray - turn + 1) % RAYS]
            error = max(min(before, own, after) - radii[ray], radii[ray] - max(before, own, after))
            errors[n, ray] = error if error > 0 else float32(0)  # also for NaN
