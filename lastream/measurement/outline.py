"""Traces the true outline of a part that need not be a circle: the outermost sharp edge all round it."""

from typing import NamedTuple

import numpy as np

from lastream.imaging.ranks import quantile
from lastream.imaging.sampling import quick_quantile
from lastream.kernels.jit import float32, inline, int64, kernel

RAYS, STEPS = 128, 96
INNERMOST, OUTERMOST = 0.45, 1.5  # in radii of the rough pose
RHO = np.linspace(INNERMOST, OUTERMOST, STEPS, dtype=np.float32)
# The cost of leaving an edge outside, against a gain of 1 for running along one. The usual pull keeps a path clear of
# shadows and crumbs, and the strong one keeps it to a faint outline round a bright chamfer.
USUAL_PULL, STRONG_PULL = 0.8, 1.2

_SHARP_LEVELS, _SHARP_GRAINS = 5.0, 5.0  # a step this high, or so many times the grain, counts half as much as any
_EDGE_STEPS = 3  # to either side of an edge, over which it is blurred
_RIM_STEP = int(np.searchsorted(RHO, 1.0))  # within it, what has the belt's colour may be the part's bore or face
_GRAIN_STEPS = 12  # the outermost, which show the belt
_MARK_PLAY = 10  # levels
_PLAIN_PLAY, _PEDESTAL = 0.35, 20  # a soft shadow is within this logarithm of the belt, with these levels added
_LEAD_RAYS = 32  # over which a path settles, at each end
_BEND, _MOST_BEND = 0.03, 0.9  # the cost of each step in or out from one ray to the next, and that of any jump


class Outline(NamedTuple):
    radii: np.ndarray  # on each ray, in radii of the pose
    is_seen: np.ndarray  # of each ray: nothing else lies at the outline
    clear_share: float  # of those rays: the ones with a sharp edge there, and only plain belt beyond it


def trace_outline(rings: np.ndarray, hidden: np.ndarray, pull: float) -> Outline:
    """From bytes of shape (STEPS, RAYS, channels), which were sampled at RHO.

    `hidden` masks the samples on a neighbour or on a mark of the belt, whose edges are not the part's.
    """
    edges, merits = np.empty((2, RAYS, STEPS), np.float32)
    steps, totals = np.empty(RAYS), np.empty((RAYS + 2 * _LEAD_RAYS, STEPS), np.float32)
    is_sharp = np.empty(RAYS, bool)
    outermost = rings[-_GRAIN_STEPS // 2 :, :, :3].mean(axis=0, dtype=np.float32)
    belt = quick_quantile(outermost if hidden[-1].all() else outermost[~hidden[-1]])
    _find_edges(rings, hidden, edges)
    _weigh_edges(rings, belt, pull, edges, merits)
    _add_up_paths(merits, np.empty((2, 3 * STEPS), np.float32), totals)
    _follow_back(edges, totals, steps, is_sharp)
    is_seen = _is_seen(hidden, steps, is_sharp) if hidden.any() else np.ones(RAYS, bool)
    is_plain = np.abs(np.log((outermost + _PEDESTAL) / (belt + _PEDESTAL))).max(axis=1) < _PLAIN_PLAY
    is_clear = is_sharp & (is_plain | hidden[-1])
    clear_share = float(is_clear[is_seen].mean()) if is_seen.any() else 0.0
    return Outline(INNERMOST + steps * float(RHO[1] - RHO[0]), is_seen, clear_share)


def shows_marks(rings: np.ndarray, on_marks: np.ndarray) -> np.ndarray:
    """Of the samples where the belt has marks, those in the colours of mark or belt. The others show the part."""
    colours = rings[..., :3].astype(np.float32)
    outer, is_mark = colours[-_GRAIN_STEPS:], on_marks[-_GRAIN_STEPS:]
    if not is_mark.any() or is_mark.all():
        return np.zeros_like(on_marks)
    belt = quick_quantile(outer[~is_mark])
    low, high = (quick_quantile(outer[is_mark], share) for share in (0.02, 0.98))
    is_within = (colours > np.minimum(low, belt) - _MARK_PLAY) & (colours < np.maximum(high, belt) + _MARK_PLAY)
    return np.asarray(on_marks & is_within.all(axis=2))


def _is_seen(hidden: np.ndarray, steps: np.ndarray, is_sharp: np.ndarray) -> np.ndarray:
    """With no edge to follow, the path may have turned aside just short of what hides the outline."""
    near = steps.astype(np.int64) + np.array([[-_EDGE_STEPS], [2 * _EDGE_STEPS]])
    is_hidden_within, is_hidden_beyond = hidden[near.clip(0, STEPS - 1), np.arange(RAYS)]
    return np.asarray(~is_hidden_within & (is_sharp | ~is_hidden_beyond))


@kernel
def _find_edges(rings: np.ndarray, hidden: np.ndarray, edges: np.ndarray) -> None:
    """An edge is the step over two samples, in the colour that changes most."""
    for k in range(STEPS):
        inner, outer = rings[max(k - 1, 0)], rings[min(k + 1, STEPS - 1)]
        for ray in range(RAYS):
            step = 0
            for c in range(min(rings.shape[2], 3)):
                step = max(step, abs(int64(outer[ray, c]) - int64(inner[ray, c])))
            edges[ray, k] = 0 if hidden[max(k - 1, 0), ray] else step


@kernel
def _weigh_edges(rings: np.ndarray, belt: np.ndarray, pull: float, edges: np.ndarray, merits: np.ndarray) -> None:
    """An edge is worth less if there is another beyond it, unless bare belt lies between them."""
    grains = merits.reshape(-1)  # as scratch space
    for ray in range(RAYS):
        grains[ray] = 0
        for k in range(STEPS - _GRAIN_STEPS, STEPS):
            grains[ray] = max(grains[ray], edges[ray, k])
    grain = quantile(grains, int64(RAYS), 0.5)
    sharp = float32(max(_SHARP_LEVELS, _SHARP_GRAINS / 2 * grain))
    for ray in range(RAYS):
        beyond, bare_steps = float32(grain), 0
        for k in range(STEPS - 1, -1, -1):
            beyond = max(beyond, edges[ray, k + _EDGE_STEPS] if k + _EDGE_STEPS < STEPS else float32(0))
            bare_steps = bare_steps + 1 if k > _RIM_STEP and _is_like(rings[k, ray], belt, sharp) else 0
            beyond = float32(grain) if bare_steps >= _EDGE_STEPS else beyond
            merits[ray, k] = _sureness(edges[ray, k] / sharp) - float32(pull) * _sureness(beyond / sharp)


@inline
def _is_like(colour: np.ndarray, other: np.ndarray, play: float) -> bool:
    is_like = True
    for c in range(len(other)):
        is_like &= abs(float32(colour[c]) - other[c]) < play
    return is_like


@inline
def _sureness(height: float) -> float:
    return height / (height + float32(1))


@kernel
def _add_up_paths(merits: np.ndarray, work: np.ndarray, totals: np.ndarray) -> None:
    """By dynamic programming: the merit of the best path to each step of each ray.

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
        jump = _greatest(total) - float32(_MOST_BEND)
        for steps in (1, 2, 4, 8, 16):
            inner, outer, cost = work[0, STEPS - steps :], work[0, STEPS + steps :], float32(_BEND * steps)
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
    """The step from which the best path goes on to step `after` of the next ray."""
    best, most = after, total[after]
    for k in range(STEPS):
        if total[k] > most:
            merit = total[k] - min(float32(_BEND) * float32(abs(k - after)), float32(_MOST_BEND))
            if merit > most:
                best, most = k, merit
    return best


@kernel
def _follow_back(edges: np.ndarray, totals: np.ndarray, steps: np.ndarray, is_sharp: np.ndarray) -> None:
    """Fill `steps` from the middle of the best path, to a fraction of a step. A sharp ray has no rival edge beyond."""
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
