"""What every classic method is given: the edges, the range of radii, random numbers and a budget."""

from typing import NamedTuple

import numpy as np

from lastream.detection.chance import initial_state, uniform
from lastream.detection.triplets import Triple, circle_through
from lastream.jit import inline

# Work is counted, not timed, so that a replay stops at the same place. A unit is about the test of one pixel.
BUDGET = 1_000_000_000
TRIPLET_COST = 20


class Scene(NamedTuple):
    edges: np.ndarray  # not 0 on an edge
    x: np.ndarray  # the edge vector: the columns and rows of edge pixels
    y: np.ndarray
    min_radius: float
    max_radius: float
    rng: np.ndarray
    budget: np.ndarray  # one element: the work that is left for this image


def make_scene(edges: np.ndarray, min_radius: float, max_radius: float | None, seed: int, frame: int = 0) -> Scene:
    """The scene takes `edges` over, and masking erases them. The default largest radius is that of section 3.2."""
    y, x = (axis.astype(np.int32) for axis in np.nonzero(edges))
    side = max(edges.shape)
    largest = side / 2 if max_radius is None else min(max_radius, side)
    rng = np.array([initial_state(seed, frame)], np.uint64)
    return Scene(edges, x, y, float(min_radius), float(largest), rng, np.array([BUDGET], np.int64))


@inline
def random_below(rng: np.ndarray, count: int) -> int:
    return int(uniform(rng) * count)


@inline
def random_triplet(rng: np.ndarray, count: int) -> tuple[int, int, int]:
    """Three different indices in rising order. All such triplets are equally likely."""
    a, b, c = random_below(rng, count), random_below(rng, count - 1), random_below(rng, count - 2)
    b += b >= a
    low, high = min(a, b), max(a, b)
    c += c >= low
    c += c >= high
    return min(low, c), max(low, min(high, c)), max(high, c)


@inline
def circle_of(scene: Scene, i: int, j: int, k: int) -> Triple:
    """Eq. 7."""
    x, y = scene.x, scene.y
    scene.budget[0] -= TRIPLET_COST
    return circle_through(float(x[i]), float(y[i]), float(x[j]), float(y[j]), float(x[k]), float(y[k]))


@inline
def in_range(scene: Scene, radius: float) -> bool:
    return scene.min_radius <= radius <= scene.max_radius
