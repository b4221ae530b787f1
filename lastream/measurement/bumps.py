"""Estimates how high a burr or a chip on a stretch of rim may be, given what the belt shows behind it.

A *bump* is a burr or a chip. The picture of a sound rim over its backdrop is predicted, and so is that of a rim with a
bump of each height. Least squares compare them with the real picture. What is not known exactly, such as the depth of
the part's shadow, is fitted too, so a bump counts only by what those unknowns cannot explain. This is a generalised
likelihood ratio test.

Lengths are in the patch's pixels, and levels are material levels. A vector holds the samples of one ray, and `backdrop`
defines a strip. The tuned constants were set on ray-traced washers over a perforated belt: 720 sound, and 280 with a
flaw at a hole.
"""

from typing import NamedTuple

import numpy as np

from lastream.kernels.jit import float32, inline, kernel, step
from lastream.kernels.simd import LANES, Vector, full, load, sqrt, store, total, where
from lastream.measurement.backdrop import OFFSETS, Backdrop

HEIGHTS = np.array([0, 0.5, 0.85, 1.15, 1.5, 1.9, 2.5, 3.2, 4.0, 5.0])  # of the bumps that are tried
HALF_WIDTH = 4  # of a bump, in rays
# A bump's height on each of its rays, as a share of its peak.
SHAPE = 1 - (np.arange(-HALF_WIDTH, HALF_WIDTH + 1) / (HALF_WIDTH + 0.4)) ** 2
WINDOW = 8  # the rays to either side of a bump that share the unknowns

# The prior standard deviations of the unknowns.
_SHADOW = 0.3  # the depth of the part's shadow on the belt
_MARK_SHIFT = 0.3  # a mark's offset, along the ray and across it
_RIM_SHIFT = 0.3  # the rim's offset
_WALL_TONE = 0.5  # how much of the mark's tone the side wall takes on
_UNKNOWNS = 5
_RESIDUAL, _WEIGHT, _SOUND, _ALIGNMENT, _ROWS = range(_UNKNOWNS, _UNKNOWNS + 5)  # rows of `terms`, after the unknowns'
# The standard deviations of the noise in one sample: of two levels, and of the places of two edges.
_BELT_GRAIN, _MARK_GRAIN = 0.08, 0.04
_RIM_JITTER, _MARK_JITTER = 0.15, 0.07
_NOTCH_SHADOW = 0.15  # the belt is darker by this share at the bottom of a chip
_MOST_ALIGNMENT = 0.6  # a mark's edge and the rim never run wholly side by side, as neither is straight
_USUAL_BLACK = 1.8  # a belt that lies further from black than this has more grain, in proportion
_EDGE_SIGMAS = 2.0  # half the width of a blurred edge, over the blur that the rays report
# A bump is ruled out if it fits worse by this many standard deviations times its squared height, up to a limit.
_RULE_OUT_SIGMAS_PER_PX2 = 0.4
_MAX_RULE_OUT_SIGMAS = 4.0
_SEEN_SIGMAS = 5.0  # standard deviations by which a bump must fit better than a sound rim, to count as seen


class RimStrip(NamedTuple):
    """The picture along a rim."""

    levels: np.ndarray  # a strip of the picture's material levels
    faces: np.ndarray  # a strip: the level that the material has, or would have
    walls: np.ndarray  # for each ray, how wide a side wall shows that may have the tone of the mark beneath it
    noise: float  # of a sample of the face
    blur: float
    true_edge: float  # the offset of the true edge from the fitted form
    black: float  # the material level of black


class Bumps(NamedTuple):
    """For each place that was tried, a row with the height of a burr and that of a chip."""

    seen: np.ndarray  # of the bump that fits best, or 0 if a sound rim may do as well
    possible: np.ndarray  # of the highest that is not ruled out


def find_bumps(strip: RimStrip, backdrop: Backdrop, places: np.ndarray) -> Bumps:
    """Try a burr and a chip with their peaks on each of the rays numbered in `places`."""
    bumps = Bumps(np.zeros((len(places), 2)), np.zeros((len(places), 2)))
    terms = np.empty((len(strip.levels), _ROWS, LANES), np.float32)
    work = _Work(terms, np.zeros(len(terms), bool), np.empty((_UNKNOWNS + 2, _UNKNOWNS)), np.empty((2, len(HEIGHTS))))
    _find_bumps(strip, backdrop, places, work, bumps)
    return bumps


class _Work(NamedTuple):
    terms: np.ndarray  # for each ray: the weighted effect of each unknown, then the other named rows
    is_ready: np.ndarray  # for each ray, whether its terms have been worked out
    # The Cholesky factor of the unknowns' normal matrix, then the residual and a bump, each projected onto it.
    factor: np.ndarray
    costs: np.ndarray  # of a burr and a chip of each height, in squared standard deviations over a sound rim's


@kernel
def _find_bumps(strip: RimStrip, backdrop: Backdrop, places: np.ndarray, work: _Work, bumps: Bumps) -> None:
    count = len(work.terms)
    costs = work.costs
    for n, place in enumerate(places):
        for j in range(place - WINDOW, place + WINDOW + 1):
            if not work.is_ready[j % count]:
                _set_terms(strip, backdrop, j % count, work.terms[j % count])
                work.is_ready[j % count] = True
        _factorise(work.terms, place, work.factor)
        least = 0.0
        best_kind = best = 0
        # A higher bump includes a lower one, and so is ruled out with it. But where the face's tone lies between the
        # belt's and the mark's, blur lets what it adds of the one cancel the other.
        may_cancel = backdrop.mark_level > strip.faces[place, 0]
        for kind in range(2):
            costs[kind, 0] = 0.0
            is_ruled_out = False
            for k in range(1, len(HEIGHTS)):
                height = HEIGHTS[k] * (1 - 2 * kind)  # a chip's is negative
                cost = costs[kind, k - 1] if is_ruled_out else _bump_cost(strip, backdrop, work, place, height)
                costs[kind, k] = cost
                is_ruled_out = not may_cancel and cost > least + _SEEN_SIGMAS**2
                if cost < least:
                    least = cost
                    best_kind, best = kind, k
        bumps.seen[n, best_kind] = HEIGHTS[best] if least < -(_SEEN_SIGMAS**2) else 0.0
        for kind in range(2):
            bumps.possible[n, kind] = _highest_possible(costs[kind], least)


@inline
def _highest_possible(costs: np.ndarray, least: float) -> float:
    """Return the greatest height that the costs do not rule out, interpolated between those that were tried."""
    above = 0.0  # the excess of the next higher bump
    for k in range(len(HEIGHTS) - 1, -1, -1):
        excess = np.sqrt(costs[k] - least) - min(_RULE_OUT_SIGMAS_PER_PX2 * HEIGHTS[k] ** 2, _MAX_RULE_OUT_SIGMAS)
        if excess <= 0:
            if k == len(HEIGHTS) - 1:
                return np.inf
            return float(HEIGHTS[k] + (HEIGHTS[k + 1] - HEIGHTS[k]) * excess / (excess - above))
        above = excess
    return 0.0


@inline
def _material(strip: RimStrip, edge: float) -> Vector:
    """Return the share of each sample that is material, for a blurred edge at this offset from the form."""
    x = min(max((edge + strip.true_edge - load(OFFSETS, 0, LANES)) * (1 / (_EDGE_SIGMAS * strip.blur)), -1), 1)
    return 0.5 + x * (0.75 - 0.25 * x * x)


@inline
def _mark_showing(mark: Vector, material: Vector, alignment: Vector) -> Vector:
    """Return the share of each sample in which a mark shows beside the material.

    Blurred shares multiply only where their edges cross. Where those run side by side, one lies within the other or
    they keep apart, as `alignment` is 1 or -1.
    """
    crossing = mark * material
    nested = min(mark, material)
    apart = max(mark + material - 1, 0)
    return mark - crossing - alignment * where(alignment > 0, nested - crossing, crossing - apart)


@inline
def _predicted(strip: RimStrip, mark_level: float, ray: int, edge: float, mark: Vector, alignment: Vector) -> Vector:
    """Return the expected levels on a ray whose material ends at `edge`."""
    material = _material(strip, edge)
    top = _material(strip, edge - strip.walls[ray])
    showing = _mark_showing(mark, material, alignment)
    with_wall = _mark_showing(mark, top, alignment)
    return load(strip.faces, ray * LANES, LANES) * (material + showing - with_wall) + mark_level * with_wall


@step
def _set_terms(strip: RimStrip, backdrop: Backdrop, ray: int, terms: np.ndarray) -> None:
    """Fill one ray's rows of the least-squares problem, for a sound rim."""
    shares = backdrop.shares
    level = backdrop.mark_level
    count = len(strip.levels)
    mark = load(shares, ray * LANES, LANES)
    row = terms[0]  # as scratch space
    across = 0.5 * (load(shares, (ray + 1) % count * LANES, LANES) - load(shares, (ray - 1) % count * LANES, LANES))
    for k in range(LANES):
        row[k] = 0.5 * (shares[ray, min(k + 1, LANES - 1)] - shares[ray, max(k - 1, 0)])
    along = load(row, 0, LANES)
    steepness = along * along + across * across
    cosine = -along / sqrt(steepness + 1e-4)
    alignment = _MOST_ALIGNMENT * cosine

    sound = _predicted(strip, level, ray, 0.0, mark, alignment)
    material = _material(strip, 0.0)
    showing = _mark_showing(mark, material, alignment)
    belt = 1 - material - showing
    wall = _mark_showing(mark, _material(strip, -strip.walls[ray]), alignment) - showing
    further = _predicted(strip, level, ray, 0.25, mark, alignment)
    by_edge = 2 * (further - _predicted(strip, level, ray, -0.25, mark, alignment))
    more, less = min(mark + 0.1, 1), max(mark - 0.1, 0)
    by_mark = _predicted(strip, level, ray, 0.0, more, alignment) - _predicted(strip, level, ray, 0.0, less, alignment)
    by_mark /= more - less

    grain = _BELT_GRAIN * max(abs(strip.black) / _USUAL_BLACK, 1) * belt
    variance = strip.noise**2 + grain * grain + _MARK_GRAIN**2 * showing * showing
    variance += _RIM_JITTER**2 * by_edge * by_edge + _MARK_JITTER**2 * by_mark * by_mark * steepness
    weight = load(backdrop.known, ray * LANES, LANES) / sqrt(variance)
    store(terms, 0, weight * _SHADOW * belt)
    store(terms, 2 * LANES, weight * _MARK_SHIFT * by_mark * along)
    store(terms, 3 * LANES, weight * _MARK_SHIFT * by_mark * across)
    store(terms, 4 * LANES, weight * _RIM_SHIFT * by_edge)
    store(terms, LANES, weight * _WALL_TONE * wall * (level - load(strip.faces, ray * LANES, LANES)))
    store(terms, _RESIDUAL * LANES, weight * (load(strip.levels, ray * LANES, LANES) - sound))
    store(terms, _WEIGHT * LANES, weight)
    store(terms, _SOUND * LANES, sound)
    store(terms, _ALIGNMENT * LANES, alignment)


@inline
def _term_row(terms: np.ndarray, ray: int, row: int) -> Vector:
    return load(terms, (ray * _ROWS + row) * LANES, LANES)


@inline
def _wrapped(ray: int, count: int) -> int:
    return ray + count * ((ray < 0) - (ray >= count))


@step
def _factorise(terms: np.ndarray, place: int, factor: np.ndarray) -> None:
    """Fill `factor` for the rays about a place.

    Each unknown is scaled by its prior's standard deviation, so the prior adds 1 to the diagonal.
    """
    for row in range(_UNKNOWNS + 1):
        for column in range(min(row + 1, _UNKNOWNS)):
            products = full(0, float32, LANES)
            for j in range(place - WINDOW, place + WINDOW + 1):
                ray = _wrapped(j, len(terms))
                products += _term_row(terms, ray, row) * _term_row(terms, ray, column)
            left = total(products) + (row == column)
            for k in range(column):
                left -= factor[row, k] * factor[column, k]
            factor[row, column] = np.sqrt(max(left, 1.0)) if row == column else left / factor[column, column]


@step
def _bump_cost(strip: RimStrip, backdrop: Backdrop, work: _Work, place: int, height: float) -> float:
    """Return by how much a bump raises the sum of the squared residuals, with the unknowns fitted anew."""
    terms, factor = work.terms, work.factor
    own = factor[_UNKNOWNS + 1]
    costs = a = b = c = d = e = full(0, float32, LANES)  # a to e sum the change's products with each unknown
    for j in range(len(SHAPE)):
        ray = _wrapped(place - HALF_WIDTH + j, len(terms))
        mark = load(backdrop.shares, ray * LANES, LANES)
        alignment = _term_row(terms, ray, _ALIGNMENT)
        bumped = _predicted(strip, backdrop.mark_level, ray, height * SHAPE[j], mark, alignment)
        if height < 0:
            laid_bare = _material(strip, 0.0) - _material(strip, height * SHAPE[j])
            bumped += _NOTCH_SHADOW * laid_bare * (strip.black - backdrop.mark_level * mark)
        change = _term_row(terms, ray, _WEIGHT) * (bumped - _term_row(terms, ray, _SOUND))
        costs += change * (change - 2 * _term_row(terms, ray, _RESIDUAL))
        a += change * _term_row(terms, ray, 0)
        b += change * _term_row(terms, ray, 1)
        c += change * _term_row(terms, ray, 2)
        d += change * _term_row(terms, ray, 3)
        e += change * _term_row(terms, ray, 4)
    own[0], own[1], own[2], own[3], own[4] = total(a), total(b), total(c), total(d), total(e)
    cost = float(total(costs))
    for column in range(_UNKNOWNS):
        for k in range(column):
            own[column] -= own[k] * factor[column, k]
        own[column] /= factor[column, column]
        cost -= own[column] * (own[column] - 2 * factor[_UNKNOWNS, column])
    return cost
