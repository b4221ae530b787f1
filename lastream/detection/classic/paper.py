"""The published detector: steps 3 to 10 of section 3.4, with the early stop of section 3.3.

Eq. 1 leaves the uniform start as an equal share of every action's probability. So slot 0 of the automaton holds
that share for all actions together, and an action drawn from it gets a slot for what its rewards add. An action
drawn twice has two slots, which add up. The draws have the same distribution as with every action listed.
"""

import numpy as np

from lastream.detection.automaton import probability, reinforce, select, set_weight, tree_length
from lastream.detection.classic.action_set import count_actions, is_action, sample_points
from lastream.detection.classic.matching import beta
from lastream.detection.classic.scene import Scene, circle_of, random_triplet
from lastream.detection.triplets import Triple
from lastream.jit import Record, kernel, step

THETA = 0.003
ERROR_LIMIT = 0.1  # of 1 - beta, for the early stop
_SETTLED = 1 - 1e-6  # at this probability, more cycles would all but never change the winner
_MAX_CYCLES = 1_000_000
_MAX_SLOTS = 1 << 16
_CYCLE_COST = 40
_UNIFORM = 0  # the slot of the uniform share

_SLOT = np.dtype([(name, np.float64) for name in ("x", "y", "radius", "beta")] + [("triplet", np.int64)])
_PROGRESS = np.dtype([(name, np.int64) for name in ("cycles", "slots", "winner")])


def search(scene: Scene, least_points: int = 0) -> Triple | None:
    """The best circle of the scene, or None if there is no action."""
    automaton = Automaton(sample_points(scene, least_points))
    automaton.learn(automaton.max_cycles)
    return automaton.solution()


class Automaton:
    """One search among the actions of a sample of edge points. It can be run in stages, to watch it learn."""

    def __init__(self, sample: Scene) -> None:
        self._sample = sample
        self.action_count = count_actions(sample)
        self.max_cycles = min((self.action_count + 1) // 2, _MAX_CYCLES)  # k < n_c / 2
        self._slots = np.zeros(min(self.max_cycles + 1, _MAX_SLOTS), _SLOT)
        self._tree = np.zeros(tree_length.py_func(self._slots.size))  # type: ignore[attr-defined]
        self._progress = np.array([(0, 1, _UNIFORM)], _PROGRESS)

    @property
    def cycles(self) -> int:
        return int(self._progress["cycles"][0])

    def learn(self, until_cycle: int) -> None:
        _learn(self._sample, self._tree, self._slots, self._progress, min(until_cycle, self.max_cycles))

    def tried(self) -> tuple[np.ndarray, np.ndarray]:
        """The actions rewarded so far, as records of `x`, `y`, `radius`, `beta` and `triplet`, and their p(k)."""
        count = self._progress["slots"][0]
        slots, weights = self._slots[1:count], self._tree[self._tree.size // 2 :][:count]
        _, first, action = np.unique(slots["triplet"], return_index=True, return_inverse=True)
        uniform_share = weights[_UNIFORM] / max(self.action_count, 1)
        return slots[first], (np.bincount(action, weights[1:]) + uniform_share) / self._tree[1]

    def solution(self) -> Triple | None:
        """The action that ended the search early, or else the most probable one (step 10)."""
        _, slots, winner = self._progress[0]
        if slots == 1:
            return None
        if winner == _UNIFORM:
            actions, probabilities = self.tried()
            best = actions[np.argmax(probabilities)]
        else:
            best = self._slots[winner]
        return float(best["x"]), float(best["y"]), float(best["radius"])


@kernel
def _learn(sample: Scene, tree: np.ndarray, slots: np.ndarray, state: np.ndarray, until_cycle: int) -> None:
    progress = state[0]
    if progress.cycles == 0:
        set_weight(tree, _UNIFORM, 1.0)
    while progress.cycles < until_cycle and progress.winner == _UNIFORM and sample.budget[0] > 0:
        slot = select(tree, sample.rng)
        if slot == _UNIFORM:
            slot = progress.slots
            if slot == slots.size or not _draw_action(sample, slots[slot]):
                return
            progress.slots += slots[slot].beta > 0  # with no reward, the action is as if never drawn
        reinforce(tree, slot, THETA, slots[slot].beta)
        progress.cycles += 1
        sample.budget[0] -= _CYCLE_COST
        if 1 - slots[slot].beta < ERROR_LIMIT or probability(tree, slot) > _SETTLED:
            progress.winner = slot


@step
def _draw_action(sample: Scene, slot: Record) -> bool:
    """Fill a slot with a uniformly drawn action. Its reward never changes, so it is evaluated here, once."""
    count = sample.x.size
    while sample.budget[0] > 0:
        i, j, k = random_triplet(sample.rng, count)
        if is_action(sample, i, j, k):
            circle = circle_of(sample, i, j, k)
            slot.x, slot.y, slot.radius = circle
            slot.beta, slot.triplet = beta(sample, circle), (i * count + j) * count + k
            return True
    return False
