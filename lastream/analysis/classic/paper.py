"""The published detector: section 3.4, with the early stop of section 3.3.

The actions are never listed. Eq. 1 leaves every action an equal share of the uniform start, so slot 0 of the automaton
holds that share for all of them together. A draw from it picks random triplets until one is an action, which then gets
a slot for what its rewards add. An action drawn twice has two slots, which add up. The draws have the same distribution
as with every action listed.
"""

import numpy as np

from lastream.analysis.classic.problem import Problem, beta, circle_of, in_range, random_below, random_triplet
from lastream.detection.arcs import Triple
from lastream.detection.automaton import probability, reinforce, select, set_weight, tree_length
from lastream.kernels.jit import Record, kernel, step

SAMPLE_SHARE = 0.05  # of the edge points
_COUNT_UP_TO = 200_000  # triplets; with more, the number of actions is estimated
_ESTIMATE_ACTIONS = 1000  # the estimate draws triplets until it has found so many actions, for an error of 3 %
_ESTIMATE_TRIPLETS = 1_000_000  # or until it has drawn so many
THETA = 0.003  # the learning rate of Eq. 1
ERROR_LIMIT = 0.1  # of 1 - beta, for the early stop
_SETTLED_PROBABILITY = 1 - 1e-6  # at this probability, more cycles would almost never change the winner
_MAX_CYCLES = 1_000_000
_MAX_SLOTS = 1 << 16
_CYCLE_COST = 40  # in units of the budget
_UNIFORM_SLOT = 0  # the slot of the uniform share

_SLOT = np.dtype(
    [
        ("x", np.float64),
        ("y", np.float64),
        ("radius", np.float64),
        ("beta", np.float64),
        ("triplet", np.int64),  # its three indices, as one number
    ]
)
_PROGRESS = np.dtype(
    [
        ("cycles", np.int64),
        ("slots", np.int64),  # in use
        ("winner", np.int64),  # the slot that ended the search early, or else _UNIFORM_SLOT
    ]
)


def search(problem: Problem, min_points: int = 0) -> Triple | None:
    """The best circle, or None if there is no action."""
    automaton = Automaton(sample_points(problem, min_points))
    automaton.learn(automaton.max_cycles)
    return automaton.solution()


class Automaton:
    """One search among the actions of a sample of edge points. It can be run in stages, to watch it learn."""

    def __init__(self, sample: Problem) -> None:
        self._sample = sample
        self.action_count = count_actions(sample)
        self.max_cycles = min((self.action_count + 1) // 2, _MAX_CYCLES)  # k < n_c / 2
        self._slots = np.zeros(min(self.max_cycles + 1, _MAX_SLOTS), _SLOT)
        self._tree = np.zeros(tree_length(self._slots.size))
        self._progress = np.array([(0, 1, _UNIFORM_SLOT)], _PROGRESS)

    @property
    def cycles(self) -> int:
        return int(self._progress["cycles"][0])

    def learn(self, until_cycle: int) -> None:
        """Run learning cycles until there have been so many, an action has won or the budget is spent."""
        _learn(self._sample, self._tree, self._slots, self._progress, min(until_cycle, self.max_cycles))

    def tried(self) -> tuple[np.ndarray, np.ndarray]:
        """The actions rewarded so far, as records of `x`, `y`, `radius`, `beta` and `triplet`, and their p(k)."""
        count = self._progress["slots"][0]
        slots = self._slots[1:count]
        weights = self._tree[self._tree.size // 2 :][:count]  # the leaves of the sum tree
        total_weight = self._tree[1]
        _, first, action = np.unique(slots["triplet"], return_index=True, return_inverse=True)
        uniform_share = weights[_UNIFORM_SLOT] / max(self.action_count, 1)
        return slots[first], (np.bincount(action, weights[1:]) + uniform_share) / total_weight

    def solution(self) -> Triple | None:
        """The action that ended the search early, or else the most probable one (step 10)."""
        _, slots, winner = self._progress[0]
        if slots == 1:
            return None
        if winner == _UNIFORM_SLOT:
            actions, probabilities = self.tried()
            best = actions[np.argmax(probabilities)]
        else:
            best = self._slots[winner]
        return float(best["x"]), float(best["y"]), float(best["radius"])


def sample_points(problem: Problem, min_points: int = 0) -> Problem:
    """Step 1: the same edges, with a random 5 % of them as the edge vector, or `min_points` if that is more."""
    count = max(round(SAMPLE_SHARE * problem.x.size), min(min_points, problem.x.size))
    order = np.arange(problem.x.size)
    _shuffle_front(order, count, problem.rng)
    return problem._replace(x=problem.x[order[:count]], y=problem.y[order[:count]])


@kernel
def count_actions(sample: Problem) -> int:
    """The number of actions, n_c. It is estimated if there are too many triplets to count."""
    n = sample.x.size
    triplets = n * (n - 1.0) * (n - 2.0) / 6
    actions = 0
    if triplets <= _COUNT_UP_TO:
        for k in range(n):
            for j in range(k):
                for i in range(j):
                    actions += _is_action(sample, i, j, k)
        return actions
    drawn = 0
    while actions < _ESTIMATE_ACTIONS and drawn < _ESTIMATE_TRIPLETS:
        i, j, k = random_triplet(sample.rng, n)
        actions += _is_action(sample, i, j, k)
        drawn += 1
    return int(min(triplets * actions / drawn, 1e18))


@kernel
def _shuffle_front(order: np.ndarray, count: int, rng: np.ndarray) -> None:
    """Bring a random `count` of the entries to the front, by the Fisher-Yates shuffle."""
    for i in range(count):
        j = i + random_below(rng, order.size - i)
        order[i], order[j] = order[j], order[i]


@step
def _is_action(sample: Problem, i: int, j: int, k: int) -> bool:
    """Step 2: whether the triplet i < j < k gives a radius in range, and is the first that gives its very circle."""
    if not in_range(sample, circle_of(sample, i, j, k)[2]):
        return False
    x, y = sample.x, sample.y
    # With point i as the origin, the circle is a (x^2 + y^2) + b x + c y = 0.
    ux, uy = np.int64(x[j] - x[i]), np.int64(y[j] - y[i])
    vx, vy = np.int64(x[k] - x[i]), np.int64(y[k] - y[i])
    u2, v2 = ux * ux + uy * uy, vx * vx + vy * vy
    a = ux * vy - uy * vx
    b = v2 * uy - u2 * vy
    c = u2 * vx - v2 * ux
    on_circle = 0
    for other in range(k):
        dx, dy = np.int64(x[other] - x[i]), np.int64(y[other] - y[i])
        on_circle += a * (dx * dx + dy * dy) + b * dx + c * dy == 0  # in whole numbers, so exact
    sample.budget[0] -= k
    return on_circle == 2  # i and j themselves


@kernel
def _learn(sample: Problem, tree: np.ndarray, slots: np.ndarray, state: np.ndarray, until_cycle: int) -> None:
    progress = state[0]
    if progress.cycles == 0:
        set_weight(tree, _UNIFORM_SLOT, 1.0)
    while progress.cycles < until_cycle and progress.winner == _UNIFORM_SLOT and sample.budget[0] > 0:
        slot = select(tree, sample.rng)
        if slot == _UNIFORM_SLOT:
            slot = progress.slots
            if slot == slots.size or not _draw_action(sample, slots[slot]):
                return
            if slots[slot].beta > 0:  # an action with no reward needs no slot
                progress.slots += 1
        reinforce(tree, slot, THETA, slots[slot].beta)
        progress.cycles += 1
        sample.budget[0] -= _CYCLE_COST
        if 1 - slots[slot].beta < ERROR_LIMIT or probability(tree, slot) > _SETTLED_PROBABILITY:
            progress.winner = slot


@step
def _draw_action(sample: Problem, slot: Record) -> bool:
    """Fill a slot with a uniformly drawn action and its reward. Returns False if the budget runs out first."""
    count = sample.x.size
    while sample.budget[0] > 0:
        i, j, k = random_triplet(sample.rng, count)
        if _is_action(sample, i, j, k):
            circle = circle_of(sample, i, j, k)
            slot.x, slot.y, slot.radius = circle
            slot.beta = beta(sample, circle)  # it never changes, so it is evaluated only here
            slot.triplet = (i * count + j) * count + k
            return True
    return False
