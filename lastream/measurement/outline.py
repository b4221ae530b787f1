"""Traces the true outline of a part that need not be a circle: the outermost sharp edge all round it.

The picture is sampled on RAYS rays, at STEPS radii along each. Dynamic programming then finds the best closed path,
which takes one step on each ray.
"""

from typing import NamedTuple

import numpy as np

from lastream.imaging.ranks import quantile
from lastream.imaging.sampling import quick_quantile
from lastream.kernels.jit import float32, inline, int64, kernel

RAYS, STEPS = 128, 96
INNERMOST, OUTERMOST = 0.45, 1.5  # in radii of the rough pose
RHO = np.linspace(INNERMOST, OUTERMOST, STEPS, dtype=np.float32)  # the radius of each step
# The pull draws a path outwards. It is the cost of leaving an edge outside the path, against a gain of 1 for running
# along one. The usual pull stays clear of shadows and crumbs; the strong one finds a faint outline round a chamfer.
USUAL_PULL, STRONG_PULL = 0.8, 1.2

# An edge counts half as much as the strongest if it is this many levels high, or so many times the belt's grain.
_SHARP_LEVELS = 5.0
_SHARP_GRAINS = 5.0
_EDGE_STEPS = 3  # to either side of an edge, over which it is blurred
_RIM_STEP = int(np.searchsorted(RHO, 1.0))  # within it, what has the belt's colour may be the part's bore or face
_GRAIN_STEPS = 12  # so many of the outermost steps are taken to show the belt
_MARK_TOLERANCE_LEVELS = 10
_PLAIN_BELT_LOG_RATIO = 0.35  # belt in a soft shadow differs from the usual belt by less than this
_PEDESTAL_LEVELS = 20  # added to both before that ratio is taken
_LEAD_RAYS = 32  # the path goes round by this many more rays at each end, over which it settles
_BEND_COST = 0.03  # for each step that the path moves in or out from one ray to the next
_JUMP_COST = 0.9  # the most that any such move costs


class Outline(NamedTuple):
    radii: np.ndarray  # on each ray, in radii of the pose
    is_seen: np.ndarray  # for each ray, whether nothing else hides the outline
    clear_share: float  # the share of the seen rays that have a sharp edge, and only plain belt beyond it


def trace_outline(rings: np.ndarray, hidden: np.ndarray, pull: float) -> Outline:
    """Trace the outline in 8-bit samples of shape (STEPS, RAYS, channels), which were taken at RHO.

    `hidden` masks the samples on a neighbour or on a mark of the belt, whose edges are not the part's.
    """
    edges, merits = np.empty((2, RAYS, STEPS), np.float32)
    steps = np.empty(RAYS)
    totals = np.empty((RAYS + 2 * _LEAD_RAYS, STEPS), np.float32)
    is_sharp = np.empty(RAYS, bool)
    outermost = rings[-_GRAIN_STEPS // 2 :, :, :3].mean(axis=0, dtype=np.float32)
    belt = quick_quantile(outermost if hidden[-1].all() else outermost[~hidden[-1]])
    _find_edges(rings, hidden, edges)
    _weigh_edges(rings, belt, pull, edges, merits)
    _add_up_paths(merits, np.empty((2, 3 * STEPS), np.float32), totals)
    _backtrack(edges, totals, steps, is_sharp)
    is_seen = _is_seen(hidden, steps, is_sharp) if hidden.any() else np.ones(RAYS, bool)
    is_plain = (
        np.abs(np.log((outermost + _PEDESTAL_LEVELS) / (belt + _PEDESTAL_LEVELS))).max(axis=1) < _PLAIN_BELT_LOG_RATIO
    )
    is_clear = is_sharp & (is_plain | hidden[-1])
    clear_share = float(is_clear[is_seen].mean()) if is_seen.any() else 0.0
    return Outline(INNERMOST + steps * float(RHO[1] - RHO[0]), is_seen, clear_share)


def visible_marks(rings: np.ndarray, on_marks: np.ndarray) -> np.ndarray:
    """Return a mask of the samples that are `on_marks` and have the colour of mark or belt.

    The other samples on marks show the part, which covers the mark there.
    """
    colours = rings[..., :3].astype(np.float32)
    outer = colours[-_GRAIN_STEPS:]
    is_mark = on_marks[-_GRAIN_STEPS:]
    if not is_mark.any() or is_mark.all():
        return np.zeros_like(on_marks)
    belt = quick_quantile(outer[~is_mark])
    low, high = (quick_quantile(outer[is_mark], share) for share in (0.02, 0.98))
    is_within = (colours > np.minimum(low, belt) - _MARK_TOLERANCE_LEVELS) & (
        colours < np.maximum(high, belt) + _MARK_TOLERANCE_LEVELS
    )
    return np.asarray(on_marks & is_within.all(axis=2))


def _is_seen(hidden: np.ndarray, steps: np.ndarray, is_sharp: np.ndarray) -> np.ndarray:
    """Return a mask of the rays on which nothing hides the outline.

    Where there is no sharp edge, the path may have turned aside just short of what hides it.
    """
    near = steps.astype(np.int64) + np.array([[-_EDGE_STEPS], [2 * _EDGE_STEPS]])
    is_hidden_within, is_hidden_beyond = hidden[near.clip(0, STEPS - 1), np.arange(RAYS)]
    return np.asarray(~is_hidden_within & (is_sharp | ~is_hidden_beyond))


@kernel
def _find_edges(rings: np.ndarray, hidden: np.ndarray, edges: np.ndarray) -> None:
    """Fill `edges` by [ray, step] with the change of level over two steps, in the colour that changes most."""
    for k in range(STEPS):
        inner, outer = rings[max(k - 1, 0)], rings[min(k + 1, STEPS - 1)]
        for ray in range(RAYS):
            step = 0
            for c in range(min(rings.shape[2], 3)):
                step = max(step, abs(int64(outer[ray, c]) - int64(inner[ray, c])))
            edges[ray, k] = 0 if hidden[max(k - 1, 0), ray] else step


@kernel
def _weigh_edges(rings: np.ndarray, belt: np.ndarray, pull: float, edges: np.ndarray, merits: np.ndarray) -> None:
    """Fill `merits` with each edge's worth. It is less if another edge lies beyond, unless bare belt is between."""
    grains = merits.reshape(-1)  # as scratch space
    for ray in range(RAYS):
        grains[ray] = 0
        for k in range(STEPS - _GRAIN_STEPS, STEPS):
            grains[ray] = max(grains[ray], edges[ray, k])
    grain = quantile(grains, int64(RAYS), 0.5)
    sharp = float32(max(_SHARP_LEVELS, _SHARP_GRAINS / 2 * grain))
    for ray in range(RAYS):
        beyond = float32(grain)
        bare_steps = 0
        for k in range(STEPS - 1, -1, -1):
            beyond = max(beyond, edges[ray, k + _EDGE_STEPS] if k + _EDGE_STEPS < STEPS else float32(0))
            bare_steps = bare_steps + 1 if k > _RIM_STEP and _is_like(rings[k, ray], belt, sharp) else 0
            beyond = float32(grain) if bare_steps >= _EDGE_STEPS else beyond
            merits[ray, k] = _edge_confidence(edges[ray, k] / sharp) - float32(pull) * _edge_confidence(beyond / sharp)


@inline
def _is_like(colour: np.ndarray, other: np.ndarray, tolerance: float) -> bool:
    is_like = True
    for c in range(len(other)):
        is_like &= abs(float32(colour[c]) - other[c]) < tolerance
    return is_like


@inline
def _edge_confidence(height: float) -> float:
    return height / (height + float32(1))


@kernel
def _add_up_paths(merits: np.ndarray, work: np.ndarray, totals: np.ndarray) -> None:
    """Fill `totals` with the merit of the best path to each step of each ray, by dynamic programming.

    It goes more than once round, so that its ends meet. Bends of 1, 2, 4... steps make up any other, and vectorise.
    """
    for k in range(3 * STEPS):
        work[0, k] = work[1, k] = 0 if STEPS <= k < 2 * STEPS else -np.inf
    reached, bent = work[0, STEPS:], work[1, STEPS:]
    for turn in range(len(totals)):
        total, merit = totals[turn], merits[turn % RAYS]
        for k in range(STEPS):
            total[k] = reached[k] + merit[k]
            reached[k] = total[k]
        jump = _greatest(total) - float32(_JUMP_COST)
        for steps in (1, 2, 4, 8, 16):
            inner, outer = work[0, STEPS - steps :], work[0, STEPS + steps :]
            cost = float32(_BEND_COST * steps)
            for k in range(STEPS):
                bent[k] = max(inner[k], outer[k]) - cost
            for k in range(STEPS):
                reached[k] = max(max(reached[k], jump), bent[k])


@inline
def _greatest(values: np.ndarray) -> float:
    first = second = values[0]
    for k in range(0, STEPS, 2):
        first, second = max(first, values[k]), max(second, values[k + 1])
    return max(first, second)


@inline
def _best_before(total: np.ndarray, after: int) -> int:
    """Return the step from which the best path goes on to step `after` of the next ray."""
    best, most = after, total[after]
    for k in range(STEPS):
        if total[k] > most:
            merit = total[k] - min(float32(_BEND_COST) * float32(abs(k - after)), float32(_JUMP_COST))
            if merit > most:
                best, most = k, merit
    return best


@kernel
def _backtrack(edges: np.ndarray, totals: np.ndarray, steps: np.ndarray, is_sharp: np.ndarray) -> None:
    """Fill `steps` with the middle lap of the best path, to a fraction of a step.

    A ray `is_sharp` if its edge is strong, and no rival edge lies beyond it.
    """
    at = 0
    for k in range(STEPS):
        at = k if totals[-1, k] > totals[-1, at] else at
    for turn in range(len(totals) - 1, _LEAD_RAYS - 1, -1):
        own = edges[turn % RAYS]
        if turn < RAYS + _LEAD_RAYS:
            before, peak, after = own[max(at - 1, 0)], own[at], own[min(at + 1, STEPS - 1)]
            between = (after - before) / (2 * abs(2 * peak - before - after) + 1e-3)
            steps[turn % RAYS] = at + min(max(between, -1.0), 1.0)
            beyond = float32(0)
            for k in range(at + 2 * _EDGE_STEPS, STEPS):
                beyond = max(beyond, own[k])
            is_sharp[turn % RAYS] = peak > max(1.5 * beyond, _SHARP_LEVELS)
        at = _best_before(totals[turn - 1], at)
