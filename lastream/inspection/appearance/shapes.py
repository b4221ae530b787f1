"""Holds a part's outline to the taught ones, at any turn."""

from typing import NamedTuple

import numpy as np

from lastream.kernels.jit import float32, kernel
from lastream.measurement.outline import RAYS

MOST_SHAPES = 48
_WORST_RAYS = 6  # an outline's distance is the mean over so many of its worst
_USUAL_SHARE = 2 / 3  # of the rays lie within the distance that stands for the whole outline
_TURNS = (np.arange(RAYS) + np.arange(RAYS)[:, None]) % RAYS  # the ray that each taught one meets, at each turn
_TRIED = 8  # pairs of a taught outline and a turn, the best by least squares


class Misfit(NamedTuple):
    distances: np.ndarray  # in radii: at its worst place, as at a chip, and all round, as when its corners are worn
    rays: np.ndarray  # how far each lies from the nearest taught outline


def misfit(radii: np.ndarray, taught: np.ndarray) -> Misfit:
    """`radii` has RAYS of them, with NaN for the unseen. `taught` has a row of those, all seen, for each good part."""
    is_seen = np.isfinite(radii)
    squares = taught @ np.where(is_seen, -2 * radii, 0)[_TURNS]
    if is_seen.all():
        squares += np.einsum("nr,nr->n", taught, taught)[:, None]
    else:
        squares += taught**2 @ is_seen[_TURNS].astype(np.float32)
    squares = squares.ravel()
    best = np.argpartition(squares, _TRIED)[:_TRIED]
    errors = np.empty((_TRIED, RAYS), np.float32)
    _measure(radii, taught, best, errors)
    distances = np.partition(errors, -_WORST_RAYS, axis=1)[:, -_WORST_RAYS:].mean(axis=1)
    usual_ray = RAYS - 1 - int(np.count_nonzero(is_seen) * (1 - _USUAL_SHARE))
    usual = np.partition(errors, usual_ray, axis=1)[:, usual_ray].min()
    return Misfit(np.array([distances.min(), usual]), errors[distances.argmin()])


def completed(radii: np.ndarray) -> np.ndarray:
    """With straight lines across what is unseen."""
    seen = np.flatnonzero(np.isfinite(radii))
    return np.interp(np.arange(RAYS), seen, radii[seen], period=RAYS).astype(np.float32)


def varied(shapes: np.ndarray) -> np.ndarray:
    """As many as a model keeps, each the least like those before it."""
    kept = [0]
    distances = np.full(len(shapes), np.inf)
    while len(kept) < min(len(shapes), MOST_SHAPES):
        distances = np.minimum(distances, [misfit(shape, shapes[kept[-1:]]).distances[0] for shape in shapes])
        kept.append(int(distances.argmax()))
    return shapes[kept]


@kernel
def _measure(radii: np.ndarray, taught: np.ndarray, pairs: np.ndarray, errors: np.ndarray) -> None:
    """A ray may fall to either side of a corner or a step, so it is held to its neighbours too."""
    for n in range(len(pairs)):
        shape, turn = taught[pairs[n] // RAYS], pairs[n] % RAYS
        for ray in range(RAYS):
            before, own, after = (
                shape[(ray - turn - 1) % RAYS],
                shape[(ray - turn) % RAYS],
                shape[(ray - turn + 1) % RAYS],
            )
            error = max(min(before, own, after) - radii[ray], radii[ray] - max(before, own, after))
            errors[n, ray] = error if error > 0 else float32(0)  # also for NaN
