"""What the classic methods share: the edges and budget, the matching score, and finding several circles in turn."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lastream.detection.arcs import Triple, circle_through
from lastream.detection.automaton import initial_state, uniform
from lastream.kernels.jit import inline, kernel, step
from lastream.values.geometry import SECTORS, Circle

# Work is counted, not timed, so that a replay stops at the same point. A unit is about the test of one pixel.
BUDGET = 1_000_000_000
_TRIPLET_COST = 20  # of the circle through three points
_PASS_COST = 100_000  # of a pass over all the edge points
_POINT_COST = 15  # and of each point in it

_MIN_BETA = 0.1  # M_th of section 4.3
_MASK_MARGIN_PX = 1.0  # beyond the tolerance, so that no stubs are left beside a masked rim
_MAX_GAP_PX = 3.0  # along the rim, between the pixels of one arc

TEST_POINTS = 128  # N_s of Eq. 10
_TURN = 2 * np.pi
_COS = np.cos(_TURN * np.arange(TEST_POINTS) / TEST_POINTS)
_SIN = np.sin(_TURN * np.arange(TEST_POINTS) / TEST_POINTS)


class Problem(NamedTuple):
    """What every classic method is given for one image."""

    edges: np.ndarray  # not 0 on an edge
    x: np.ndarray  # the edge vector: the columns and rows of edge pixels
    y: np.ndarray
    min_radius: float
    max_radius: float
    rng: np.ndarray  # one element: the state of the random generator
    budget: np.ndarray  # one element: the work that is left for this image


class ContinuityTest(NamedTuple):
    """Section 4.3: the shortest unbroken arc that counts, and the total needed, as shares of the whole rim."""

    min_arc: float
    min_total: float


Search = Callable[[Problem], Triple | None]  # finds one circle
_WHOLE_CIRCLES = ContinuityTest(min_arc=1 / 6, min_total=1 / 3)


def make_problem(edges: np.ndarray, min_radius: float, max_radius: float | None, seed: int, frame: int = 0) -> Problem:
    """The problem for an edge map. Masking will erase pixels of `edges`, which is not copied.

    The default largest radius is from section 3.2.
    """
    y, x = (axis.astype(np.int32) for axis in np.nonzero(edges))
    side = max(edges.shape)
    largest = side / 2 if max_radius is None else min(max_radius, side)
    rng = np.array([initial_state(seed, frame)], np.uint64)
    return Problem(edges, x, y, float(min_radius), float(largest), rng, np.array([BUDGET], np.int64))


def find_in_turn(problem: Problem, search: Search, continuity: ContinuityTest = _WHOLE_CIRCLES) -> Iterator[Circle]:
    """Section 4.3: find one circle, mask its edges, and search again.

    It ends when the best circle matches less than M_th, or the budget is spent. A circle that fails the continuity test
    is masked but not yielded.
    """
    while problem.x.size >= 3 and problem.budget[0] > 0:
        found = search(problem)
        if found is None or beta(problem, found) < _MIN_BETA:
            return
        circle, rest = take_circle(problem, found, continuity)
        if circle:
            yield circle
        erase_edges(problem, rest)
        problem = rest


def take_circle(
    problem: Problem, found: Triple, continuity: ContinuityTest = _WHOLE_CIRCLES
) -> tuple[Circle | None, Problem]:
    """The circle with its arcs, or None if it is not continuous, and the problem without its points."""
    x, y, radius = found
    distance = np.abs(radial_offsets(problem, found))
    tolerance = _tolerance_px(radius)
    on_rim = distance <= tolerance
    kept = distance > tolerance + _MASK_MARGIN_PX
    rest = problem._replace(x=problem.x[kept], y=problem.y[kept])
    arcs = unbroken_arcs(np.arctan2(problem.y[on_rim] - y, problem.x[on_rim] - x), radius, continuity.min_arc)
    coverage = float(arcs[:, 1].sum() / _TURN)
    if coverage < continuity.min_total:
        return None, rest
    scatter = float(np.sqrt(np.mean(distance[on_rim] ** 2)))
    return Circle(x, y, radius, coverage, scatter, seen_sectors(arcs)), rest


def erase_edges(problem: Problem, rest: Problem) -> None:
    """Erase the problem's points from the edge map, except those of `rest`."""
    problem.edges[problem.y, problem.x] = 0
    problem.edges[rest.y, rest.x] = 255


def radial_offsets(problem: Problem, circle: Triple) -> np.ndarray:
    """How far outside the circle each edge point lies."""
    problem.budget[0] -= _PASS_COST + _POINT_COST * problem.x.size
    return np.hypot(problem.x - circle[0], problem.y - circle[1]) - circle[2]


def _tolerance_px(radius: float) -> float:
    """How far from a circle its edge may lie. At 4 % of the radius, a straight line follows it for 46 degrees."""
    return min(max(0.04 * radius, 1.0), 3.0)


def unbroken_arcs(angles: np.ndarray, radius: float, min_turns: float) -> np.ndarray:
    """Rows of (start, length) in radians, for edge pixels at `angles`. Shorter arcs than `min_turns` are dropped."""
    angles = np.sort(angles % _TURN)
    gaps_px = np.diff(angles, append=angles[:1] + _TURN) * radius
    ends = np.flatnonzero(gaps_px > _MAX_GAP_PX)
    if angles.size and not ends.size:
        return np.array([[0, _TURN]])
    starts = angles[(np.roll(ends, 1) + 1) % max(angles.size, 1)]
    arcs = np.column_stack([starts, (angles[ends] - starts) % _TURN])
    return arcs[arcs[:, 1] >= min_turns * _TURN]


def seen_sectors(arcs: np.ndarray) -> int:
    """As Circle.seen: the sectors whose middle lies on an arc."""
    middles = (np.arange(SECTORS)[:, None] + 0.5) * _TURN / SECTORS
    seen = ((middles - arcs[:, 0]) % _TURN <= arcs[:, 1]).any(axis=1)
    return int.from_bytes(np.packbits(seen, bitorder="little").tobytes(), "little")


@kernel
def beta(problem: Problem, circle: Triple) -> float:
    """Eq. 8: the share of a circle that lies on edge pixels, leaving out what is outside the image (section 3.3).

    It tests the pixels of the midpoint circle algorithm, each once.
    """
    column, row, radius = _nearest_pixel(circle[0]), _nearest_pixel(circle[1]), _nearest_pixel(circle[2])
    x, y = radius, 0
    decision = 1 - radius
    hits = tested = 0
    while y <= x:
        for mirrored in range(2 if 0 < y < x else 1):
            dx, dy = (y, x) if mirrored else (x, y)
            for _ in range(4):
                inside, hit = _test_pixel(problem.edges, column + dx, row + dy)
                hits += hit
                tested += inside
                dx, dy = -dy, dx  # a quarter turn
        y += 1
        if decision >= 0:
            x -= 1
            decision -= 2 * x
        decision += 2 * y + 1
    problem.budget[0] -= 8 * y
    return hits / max(tested, 1)


@step
def sampled_match(problem: Problem, circle: Triple) -> float:
    """The genetic algorithm's fitness: Eq. 8 on the evenly spaced points of Eq. 10."""
    x, y, radius = circle
    hits = tested = 0
    for i in range(TEST_POINTS):
        column, row = _nearest_pixel(x + radius * _COS[i]), _nearest_pixel(y + radius * _SIN[i])
        inside, hit = _test_pixel(problem.edges, column, row)
        hits += hit
        tested += inside
    problem.budget[0] -= TEST_POINTS
    return hits / max(tested, 1)


@inline
def _nearest_pixel(value: float) -> int:
    return int(np.floor(value + 0.5))


@inline
def _test_pixel(edges: np.ndarray, column: int, row: int) -> tuple[int, int]:
    """Whether a pixel is in the image, and whether it is on an edge (Eq. 9), each as 0 or 1."""
    if 0 <= row < edges.shape[0] and 0 <= column < edges.shape[1]:
        return 1, int(edges[row, column] != 0)
    return 0, 0


@inline
def random_below(rng: np.ndarray, count: int) -> int:
    return int(uniform(rng) * count)


@inline
def random_triplet(rng: np.ndarray, count: int) -> tuple[int, int, int]:
    """Three different indices in rising order. All such triplets are equally likely."""
    a = random_below(rng, count)
    b = random_below(rng, count - 1)
    c = random_below(rng, count - 2)
    # Each later index steps over those that are taken.
    b += b >= a
    low, high = min(a, b), max(a, b)
    c += c >= low
    c += c >= high
    return min(low, c), max(low, min(high, c)), max(high, c)


@inline
def circle_of(problem: Problem, i: int, j: int, k: int) -> Triple:
    """Eq. 7: the circle through three points of the edge vector."""
    x, y = problem.x, problem.y
    problem.budget[0] -= _TRIPLET_COST
    return circle_through(float(x[i]), float(y[i]), float(x[j]), float(y[j]), float(x[k]), float(y[k]))


@inline
def in_range(problem: Problem, radius: float) -> bool:
    return problem.min_radius <= radius <= problem.max_radius
