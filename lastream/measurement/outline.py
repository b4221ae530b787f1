"""Traces the true outline of a part that need not be a circle: the outermost sharp edge all round it."""

from typing import NamedTuple

import numpy as np

from lastream.imaging.ranks import quantile
from lastream.kernels.jit import float32, inline, int64, kernel

RAYS, STEPS = 128, 96
INNERMOST, OUTERMOST = 0.45, 1.5  # in radii of the rough pose
RHO = np.linspace(INNERMOST, OUTERMOST, STEPS, dtype=np.float32)

_SHARP_LEVELS, _SHARP_GRAINS = 5.0, 5.0  # a step this high, or so many times the grain, counts half as much as any
_BEYOND = 0.8  # the cost of leaving an edge outside, against a gain of 1 for running along one
_EDGE_STEPS = 3  # to either side of an edge, over which it is blurred
_GRAIN_STEPS = 12  # the outermost, which show the belt
_BEND, _MOST_BEND = 0.03, 0.9  # the cost of each step in or out from one ray to the next, and that of any jump


class Outline(NamedTuple):
    radii: np.ndarray  # on each ray, in radii of the pose
    clear_share: float  # of the rays: those with a sharp edge there, and none beyond it


def trace_outline(rings: np.ndarray) -> Outline:
    """From bytes of shape (STEPS, RAYS, channels), which were sampled at RHO."""
    edges, merits = np.empty((2, RAYS, STEPS), np.float32)
    steps, came_from = np.empty(RAYS), np.empty((2 * RAYS, STEPS), np.uint8)
    _weigh_edges(rings, edges, merits)
    clear = _best_path(edges, merits, np.empty((2, STEPS), np.float32), came_from, steps)
    return Outline(INNERMOST + steps * float(RHO[1] - RHO[0]), clear / RAYS)


@kernel
def _weigh_edges(rings: np.ndarray, edges: np.ndarray, merits: np.ndarray) -> None:
    """An edge is the step over two samples, in the colour that changes most."""
    for k in range(STEPS):
        inner, outer = rings[max(k - 1, 0)], rings[min(k + 1, STEPS - 1)]
        for ray in range(RAYS):
            step = 0
            for c in range(min(rings.shape[2], 3)):
                step = max(step, abs(int64(outer[ray, c]) - int64(inner[ray, c])))
            edges[ray, k] = step
    grains = merits.reshape(-1)  # as scratch space
    for ray in range(RAYS):
        grains[ray] = 0
        for k in range(STEPS - _GRAIN_STEPS, STEPS):
            grains[ray] = max(grains[ray], edges[ray, k])
    grain = quantile(grains, int64(RAYS), 0.5)
    sharp = float32(max(_SHARP_LEVELS, _SHARP_GRAINS / 2 * grain))
    for ray in range(RAYS):
        beyond = float32(grain)
        for k in range(STEPS - 1, -1, -1):
            beyond = max(beyond, edges[ray, k + _EDGE_STEPS] if k + _EDGE_STEPS < STEPS else float32(0))
            merits[ray, k] = _sureness(edges[ray, k] / sharp) - float32(_BEYOND) * _sureness(beyond / sharp)


@inline
def _sureness(height: float) -> float:
    return height / (height + float32(1))


@kernel
def _best_path(
    edges: np.ndarray, merits: np.ndarray, totals: np.ndarray, came_from: np.ndarray, steps: np.ndarray
) -> int:
    """By dynamic programming, twice round so that its ends meet. Gives the number of clear rays."""
    total, last = totals[0], totals[1]
    for k in range(STEPS):
        total[k] = 0
    for turn in range(2 * RAYS):
        origins, best = came_from[turn], 0
        for k in range(STEPS):
            last[k], origins[k] = total[k], k
            best = k if total[k] > total[best] else best
        for k in range(1, STEPS):
            if last[k - 1] - float32(_BEND) > last[k]:
                last[k], origins[k] = last[k - 1] - float32(_BEND), origins[k - 1]
        for k in range(STEPS - 2, -1, -1):
            if last[k + 1] - float32(_BEND) > last[k]:
                last[k], origins[k] = last[k + 1] - float32(_BEND), origins[k + 1]
        jump = total[best] - float32(_MOST_BEND)
        for k in range(STEPS):
            origins[k] = origins[k] if last[k] >= jump else best
            total[k] = max(last[k], jump) + merits[turn % RAYS, k]
    at = clear = 0
    for k in range(STEPS):
        at = k if total[k] > total[at] else at
    for turn in range(2 * RAYS - 1, RAYS // 2 - 1, -1):
        ray = turn % RAYS
        if turn < RAYS + RAYS // 2:
            before, peak, after = edges[ray, max(at - 1, 0)], edges[ray, at], edges[ray, min(at + 1, STEPS - 1)]
            steps[ray] = at + min(max((after - before) / (2 * abs(2 * peak - before - after) + 1e-3), -1.0), 1.0)
            beyond = float32(0)
            for k in range(at + 2 * _EDGE_STEPS, STEPS):
                beyond = max(beyond, edges[ray, k])
            clear += peak > 1.5 * beyond
        at = int64(came_from[turn, at])
    return clear
