"""The iterative randomised Hough transform of section 5.1, for circles.

Random triplets vote for cells of (x, y, radius). The next votes come only from the edge points that the winning
circle could reach if each of its parameters moved by half the standard deviation of the votes.
"""

import numpy as np

from lastream.detection.classic.scene import Scene, circle_of, in_range, random_triplet
from lastream.detection.triplets import Triple
from lastream.jit import inline, kernel, step

DEVIATIONS = 0.5  # delta_c / sigma_c
VOTES = 10_000  # in each iteration
ITERATIONS = 10
CELL_PX = 2.0
_CONVERGED_PX = 0.5
_MAX_TRIPLETS = 20 * VOTES  # a narrow range of radii rejects most
_TABLE_SIZE = 1 << 15  # a power of two, well above VOTES
_VOTE_COST = 40

# The accumulator is a hash table of the cells that have votes. x, y and radius are sums.
CELL = np.dtype([("key", np.int64), ("votes", np.int64), ("x", np.float64), ("y", np.float64), ("radius", np.float64)])


def search(scene: Scene) -> Triple | None:
    """The circle on which the iterations settle, or None if no triplet gives a radius in range."""
    region, estimate = scene, None
    for _ in range(ITERATIONS):
        votes = np.empty((VOTES, 3))
        votes = votes[: _draw_votes(region, votes)]
        if not votes.size:
            break
        previous, estimate = estimate, peak(votes, np.zeros(_TABLE_SIZE, CELL))
        if previous and np.abs(np.subtract(estimate, previous)).max() < _CONVERGED_PX:
            break
        region = region_of_interest(scene, estimate, DEVIATIONS * votes.std(axis=0))
        scene.budget[0] -= _VOTE_COST * len(votes) + 10 * scene.x.size
    return estimate


def region_of_interest(scene: Scene, circle: Triple, deviation: np.ndarray) -> Scene:
    """The edge points in a ring about the circle. `deviation` is of x, y and radius."""
    reach = max(np.hypot(deviation[0], deviation[1]) + deviation[2], CELL_PX)
    inside = np.abs(np.hypot(scene.x - circle[0], scene.y - circle[1]) - circle[2]) <= reach
    return scene._replace(x=scene.x[inside], y=scene.y[inside])


@kernel
def _draw_votes(region: Scene, votes: np.ndarray) -> int:
    count = 0
    for _ in range(_MAX_TRIPLETS if region.x.size >= 3 else 0):
        i, j, k = random_triplet(region.rng, region.x.size)
        x, y, radius = circle_of(region, i, j, k)
        if in_range(region, radius):
            votes[count, 0], votes[count, 1], votes[count, 2] = x, y, radius
            count += 1
            if count == votes.shape[0]:
                break
    return count


@kernel
def peak(votes: np.ndarray, table: np.ndarray) -> Triple:
    """The mean of the votes, rows of x, y and radius, in the fullest cell. `table` starts as zeros."""
    best = 0
    for i in range(votes.shape[0]):
        x, y, radius = votes[i, 0], votes[i, 1], votes[i, 2]
        place = _place(table, (_cell_number(x) << 40) + (_cell_number(y) << 20) + _cell_number(radius))
        cell = table[place]
        cell.votes, cell.x, cell.y, cell.radius = cell.votes + 1, cell.x + x, cell.y + y, cell.radius + radius
        if cell.votes > table[best].votes:
            best = place
    cell = table[best]
    return cell.x / cell.votes, cell.y / cell.votes, cell.radius / cell.votes


@inline
def _cell_number(value: float) -> int:
    return int(np.floor(value / CELL_PX))


@step
def _place(table: np.ndarray, key: int) -> int:
    """Where a cell is, or now starts."""
    place = (key * 0x2545F4914F6CDD1D >> 40) & (table.size - 1)
    while table[place].votes and table[place].key != key:
        place = (place + 1) & (table.size - 1)
    table[place].key = key
    return place
