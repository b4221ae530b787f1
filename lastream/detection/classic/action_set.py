"""Steps 1 and 2 of section 3.4: the sample of edge points, and the actions that its triplets make.

The actions are never listed. A uniform draw among them is a uniform draw among all triplets, repeated until it
meets one that step 2 keeps.
"""

import numpy as np

from lastream.detection.classic.scene import Scene, circle_of, in_range, random_below, random_triplet
from lastream.jit import kernel, step

SAMPLE_SHARE = 0.05
_COUNT_UP_TO = 200_000  # triplets; with more, the number of actions is estimated
_POLL_ACTIONS, _POLL_TRIPLETS = 1000, 1_000_000  # the estimate ends at either; the first gives an error of 3 %


def sample_points(scene: Scene, least: int = 0) -> Scene:
    """Step 1: the same edges, with a random 5 % of them as the edge vector, or `least` if that is more."""
    order, count = np.arange(scene.x.size), max(round(SAMPLE_SHARE * scene.x.size), min(least, scene.x.size))
    _shuffle_front(order, count, scene.rng)
    return scene._replace(x=scene.x[order[:count]], y=scene.y[order[:count]])


@kernel
def _shuffle_front(order: np.ndarray, count: int, rng: np.ndarray) -> None:
    for i in range(count):
        j = i + random_below(rng, order.size - i)
        order[i], order[j] = order[j], order[i]


@kernel
def count_actions(sample: Scene) -> int:
    """n_c."""
    n = sample.x.size
    triplets = n * (n - 1.0) * (n - 2.0) / 6
    actions = 0
    if triplets <= _COUNT_UP_TO:
        for k in range(n):
            for j in range(k):
                for i in range(j):
                    actions += is_action(sample, i, j, k)
        return actions
    polled = 0
    while actions < _POLL_ACTIONS and polled < _POLL_TRIPLETS:
        i, j, k = random_triplet(sample.rng, n)
        actions += is_action(sample, i, j, k)
        polled += 1
    return int(min(triplets * actions / polled, 1e18))


@step
def is_action(sample: Scene, i: int, j: int, k: int) -> bool:
    """Step 2, for i < j < k. Of the triplets that give the very same circle, the first stands for all."""
    if not in_range(sample, circle_of(sample, i, j, k)[2]):
        return False
    x, y = sample.x, sample.y
    ux, uy, vx, vy = np.int64(x[j] - x[i]), np.int64(y[j] - y[i]), np.int64(x[k] - x[i]), np.int64(y[k] - y[i])
    u2, v2 = ux * ux + uy * uy, vx * vx + vy * vy
    a, b, c = ux * vy - uy * vx, v2 * uy - u2 * vy, u2 * vx - v2 * ux
    on_circle = 0
    for other in range(k):
        dx, dy = np.int64(x[other] - x[i]), np.int64(y[other] - y[i])
        on_circle += a * (dx * dx + dy * dy) + b * dx + c * dy == 0  # in whole numbers, so exact
    sample.budget[0] -= k
    return on_circle == 2  # i and j themselves
