"""A learning automaton with the linear reward-inaction scheme, L_RI (Cuevas et al., Eqs. 1 and 2).

Eq. 1 scales every other action alike, so probabilities are kept as weights that need not sum to one, and a reward
changes a single weight. The weights are the leaves of a binary tree of sums: a draw or an update takes O(log n).
`tree` has a length of 2n for a power of two n. Element 1 is the total, and action i is element n + i.

Random numbers come from SplitMix64. Its whole state is the one element of `rng`, so kernels can carry it along.
"""

import numpy as np

from lastream.kernels.jit import inline, int64, step, uint64

_RESCALE_ABOVE = 1e150  # rewards only add weight, so the weights are scaled down before they overflow
_MASK_64 = (1 << 64) - 1
_SPLITMIX_INCREMENT = uint64(0x9E3779B97F4A7C15)


@inline
def tree_length(actions: int) -> int:
    """Return the length of a tree that has a leaf for each action."""
    leaves = 1
    while leaves < actions:
        leaves *= 2
    return 2 * leaves


@step
def set_priors(tree: np.ndarray, actions: np.ndarray) -> None:
    """Set the weights to the `prior` field of each action."""
    for i in range(tree.size // 2):
        tree[tree.size // 2 + i] = actions[i].prior if i < actions.size else 0.0
    for node in range(tree.size // 2 - 1, 0, -1):
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@inline
def has_actions(tree: np.ndarray) -> bool:
    """Whether any action still has weight."""
    return tree[1] > 0


@inline
def probability(tree: np.ndarray, action: int) -> float:
    return tree[tree.size // 2 + action] / tree[1]


@step
def select(tree: np.ndarray, rng: np.ndarray) -> int:
    """Draw an action by Eq. 2: the first at which the running sum of probabilities exceeds a random number."""
    z = uniform(rng) * tree[1]
    leaves = tree.size // 2
    node = 1
    while node < leaves:
        left = tree[2 * node]
        go_right = (z >= left) & (tree[2 * node + 1] > 0)  # rounding must not lead to an action of weight 0
        z -= left * go_right
        node = 2 * node + go_right
    return node - leaves


@step
def reinforce(tree: np.ndarray, action: int, rate: float, reward: float) -> None:
    """Reward an action by Eq. 1: p += rate * reward * (1 - p), while the others shrink by 1 - rate * reward."""
    gain = rate * reward
    set_weight(tree, action, tree[tree.size // 2 + action] + tree[1] * gain / (1 - gain))
    if tree[1] > _RESCALE_ABOVE:
        for node in range(tree.size):
            tree[node] /= _RESCALE_ABOVE


@step
def set_weight(tree: np.ndarray, action: int, weight: float) -> None:
    """Set an action's weight. The sums above it are recomputed, so zeroing a large weight leaves no rounding error."""
    node = tree.size // 2 + action
    tree[node] = weight
    while node > 1:
        node >>= 1
        tree[node] = tree[2 * node] + tree[2 * node + 1]


def initial_state(seed: int, frame_index: int) -> int:
    """Return the first value of `rng`. It depends only on the seed and frame, so a replay draws the same numbers."""
    return (seed * 0xD1342543DE82EF95 + frame_index * 0xA0761D6478BD642F) & _MASK_64


@inline
def uniform(rng: np.ndarray) -> float:
    """Return a random number from 0 up to, but not including, 1."""
    rng[0] += _SPLITMIX_INCREMENT
    z = rng[0]
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int64((z ^ (z >> uint64(31))) >> uint64(11)) * 2.0**-53
