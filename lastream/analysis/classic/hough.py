"""Two Hough transforms for circles: the iterative randomised one of section 5.1, and OpenCV's."""

import math

import cv2
import numpy as np

from lastream.analysis.classic.problem import (
    Problem,
    beta,
    circle_of,
    erase_edges,
    in_range,
    radial_offsets,
    random_triplet,
    take_circle,
)
from lastream.detection.arcs import Triple
from lastream.kernels.jit import inline, kernel, step
from lastream.values.geometry import Circle

# The iterative randomised transform.
DEVIATIONS = 0.5  # delta_c / sigma_c: the region of interest's width, in standard deviations of the votes
VOTES = 10_000  # in each iteration
ITERATIONS = 10
CELL_PX = 2.0
_CONVERGED_PX = 0.5
_MAX_TRIPLETS = 20 * VOTES  # a narrow range of radii rejects most
_TABLE_SIZE = 1 << 15  # a power of two, well above VOTES
_VOTE_COST = 40  # in units of the budget

# The accumulator is a hash table of the cells that have votes. x, y and radius are sums.
CELL = np.dtype([("key", np.int64), ("votes", np.int64), ("x", np.float64), ("y", np.float64), ("radius", np.float64)])

# OpenCV's transform.
_MAX_PIXELS = 1_000_000  # a larger edge map is shrunk, as OpenCV's time cannot be limited otherwise
_BLUR_PX = 1.2  # gives the lines a gradient that points along their normal
_CANNY_THRESHOLD = 100
_PERFECTNESS = 0.6  # OpenCV's word for how round a circle must be
_FLANK_PX = 3.0  # how far from a line of the edge map OpenCV may put its circle


def search_irht(problem: Problem) -> Triple | None:
    """The circle on which the iterations settle, or None if no triplet gives a radius in range.

    Random triplets vote for cells of (x, y, radius). The next votes come only from the edge points that the winning
    circle could reach if each of its parameters moved by half the standard deviation of the votes.
    """
    region = problem
    estimate = None
    for _ in range(ITERATIONS):
        votes = np.empty((VOTES, 3))
        votes = votes[: _draw_votes(region, votes)]
        if not votes.size:
            break
        previous = estimate
        estimate = peak(votes, np.zeros(_TABLE_SIZE, CELL))
        if previous and np.abs(np.subtract(estimate, previous)).max() < _CONVERGED_PX:
            break
        region = region_of_interest(problem, estimate, DEVIATIONS * votes.std(axis=0))
        problem.budget[0] -= _VOTE_COST * len(votes) + 10 * problem.x.size
    return estimate


def region_of_interest(problem: Problem, circle: Triple, deviation: np.ndarray) -> Problem:
    """The edge points in a ring about the circle. `deviation` is of x, y and radius."""
    reach = max(np.hypot(deviation[0], deviation[1]) + deviation[2], CELL_PX)
    inside = np.abs(np.hypot(problem.x - circle[0], problem.y - circle[1]) - circle[2]) <= reach
    return problem._replace(x=problem.x[inside], y=problem.y[inside])


@kernel
def _draw_votes(region: Problem, votes: np.ndarray) -> int:
    """Fill `votes` with the circles of random triplets, if their radii are in range. Returns their number."""
    if region.x.size < 3:
        return 0
    count = 0
    for _ in range(_MAX_TRIPLETS):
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
        key = (_cell_number(x) << 40) + (_cell_number(y) << 20) + _cell_number(radius)
        slot = _find_slot(table, key)
        cell = table[slot]
        cell.votes += 1
        cell.x += x
        cell.y += y
        cell.radius += radius
        if cell.votes > table[best].votes:
            best = slot
    cell = table[best]
    return cell.x / cell.votes, cell.y / cell.votes, cell.radius / cell.votes


@inline
def _cell_number(value: float) -> int:
    return int(np.floor(value / CELL_PX))


@step
def _find_slot(table: np.ndarray, key: int) -> int:
    """The index of a cell in the hash table. A new cell takes the next free one."""
    slot = (key * 0x2545F4914F6CDD1D >> 40) & (table.size - 1)
    while table[slot].votes and table[slot].key != key:
        slot = (slot + 1) & (table.size - 1)
    table[slot].key = key
    return slot


def find_with_opencv(problem: Problem) -> list[Circle]:
    """OpenCV's circles, on the same edges that the other methods get.

    OpenCV takes only a picture, and in a picture of the edge map it sees both flanks of each line. So each circle is
    moved onto the line, best match first, and masking then drops the circle of the other flank.
    """
    shrink = math.ceil(math.sqrt(problem.edges.size / _MAX_PIXELS))
    flank_px = _FLANK_PX * shrink
    circles = []
    candidates = _opencv_circles(problem, shrink)
    for rough in sorted(candidates, key=lambda rough: (-_score_near(problem, rough, shrink), rough)):
        if problem.budget[0] <= 0:
            break
        nearby = _points_around(problem, rough, 3 * flank_px)
        moved = _snap_to_edges(nearby, rough, flank_px)
        if moved and problem.min_radius <= moved[2] <= problem.max_radius:
            circle, rest = take_circle(nearby, moved)
            if circle:
                circles.append(circle)
                erase_edges(nearby, rest)
    return circles


def _score_near(problem: Problem, rough: Triple, shrink: int) -> float:
    """The sum of beta over five radii about that of a rough circle."""
    x, y, radius = rough
    return sum(beta(problem, (x, y, max(radius + shrink * step, 1.0))) for step in (-2, -1, 0, 1, 2))


def _points_around(problem: Problem, circle: Triple, margin_px: float) -> Problem:
    """The problem with only those edge points that are still unmasked, in a box round the circle."""
    x, y, radius = circle
    reach = radius + margin_px
    left, top, right, bottom = (max(round(side), 0) for side in (x - reach, y - reach, x + reach, y + reach))
    crop = problem.edges[top : bottom + 1, left : right + 1]
    problem.budget[0] -= crop.size
    rows, columns = np.nonzero(crop)
    return problem._replace(x=columns + left, y=rows + top)


def _snap_to_edges(problem: Problem, rough: Triple, reach_px: float) -> Triple | None:
    """The circle after one step of least squares on the edge points within reach, or None if there are too few."""
    offset = radial_offsets(problem, rough)
    near = np.abs(offset) <= reach_px
    if np.count_nonzero(near) < 3:
        return None
    angle = np.arctan2(problem.y[near] - rough[1], problem.x[near] - rough[0])
    jacobian = np.column_stack([np.cos(angle), np.sin(angle), np.ones(angle.size)])
    x, y, radius = (rough + np.linalg.lstsq(jacobian, offset[near])[0]).tolist()
    return x, y, radius


def _opencv_circles(problem: Problem, shrink: int) -> list[Triple]:
    """Run OpenCV's transform on a picture of the edge points that is `shrink` times smaller."""
    if problem.x.size < 3 or problem.max_radius < problem.min_radius:
        return []
    picture = np.zeros([math.ceil(side / shrink) for side in problem.edges.shape], np.uint8)
    picture[problem.y // shrink, problem.x // shrink] = 255
    found = cv2.HoughCircles(
        cv2.GaussianBlur(picture, (0, 0), _BLUR_PX),
        cv2.HOUGH_GRADIENT_ALT,
        dp=1.5,
        minDist=max(problem.min_radius / shrink, 2),
        param1=_CANNY_THRESHOLD,
        param2=_PERFECTNESS,
        minRadius=max(int(problem.min_radius / shrink - _FLANK_PX), 1),
        maxRadius=math.ceil(problem.max_radius / shrink + _FLANK_PX),
    )
    if found is None:
        return []
    middle = (shrink - 1) / 2  # of the pixels that became one
    rows = found.reshape(-1, 3).astype(float) * shrink + (middle, middle, 0)
    return [(x, y, radius) for x, y, radius in rows.tolist()]
