"""Actions: circles through three points of the edges."""

import numpy as np

from lastream.detection.triplets import bridge, circle_through
from lastream.imaging.chains import EdgeLevel, next_seed, sub_pixel, trace_chain
from lastream.imaging.pyramid import strongest_gradient
from lastream.jit import Record, glue, inline, step

NO_HINT = -1
_MIN_SPAN = 6  # points
_MIN_TURN, _SURE_TURN = 0.3, 1.8  # radians; a flatter arc is no use, and a rounder one fixes its circle alone
_MIN_RADIAL = 0.92  # cosine between a point's gradient and its radius

ACTION = np.dtype(
    [
        *((name, np.float64) for name in ("x", "y", "radius", "strength", "prior")),  # in the pixels of its level
        *((name, np.int64) for name in ("level", "hint", "seed_x", "seed_y", "hits", "trials", "draws")),
    ],
    align=True,
)


@inline
def set_action(action: Record, circle: tuple[float, float, float], level: int, prior: float, hint: int) -> None:
    action.x, action.y, action.radius = circle
    action.level, action.prior, action.hint = level, prior, hint
    action.hits, action.trials, action.draws = 0, 0, 0


@glue
def propose_actions(edges: EdgeLevel, band: Record, points: np.ndarray, actions: np.ndarray) -> int:
    """Link the edges of a band of rows and fill `actions` from the chains. Gives their number."""
    count = 0
    for y in range(band.top, band.bottom):
        x = next_seed(edges.marks[y], 0)
        while x >= 0:
            first, end = trace_chain(edges, x, y, points)
            band.edge_points += end - first
            if end - first >= _MIN_SPAN:
                count += _from_chain(edges, band, points[first:end], actions[count:])
            x = next_seed(edges.marks[y], x)
    return count


@glue
def _from_chain(edges: EdgeLevel, band: Record, chain: np.ndarray, actions: np.ndarray) -> int:
    """Try ever shorter spans, half overlapping, but none whose middle a longer arc already explains."""
    count, span = 0, chain.size
    while span >= _MIN_SPAN:
        steps = -(-2 * (chain.size - span) // span)
        for i in range(steps + 1):
            first = (chain.size - span) * i // max(steps, 1)
            arc = chain[first : first + span]
            if count < actions.size and not arc[span // 2].spent and _from_arc(edges, band, arc, actions[count]):
                count += 1
                _spend(arc)
        span = span * 3 // 5
    return count


@inline
def _spend(arc: np.ndarray) -> None:
    for i in range(arc.size):
        arc[i].spent = True


@step
def _from_arc(edges: EdgeLevel, band: Record, arc: np.ndarray, action: Record) -> bool:
    """Make an action of an arc's ends and middle or, if the arc is short, of its middle and edges across from it."""
    inset = arc.size // 8  # ends bend into whatever stopped the chain, and those of a loop meet
    a, b, c = arc[inset], arc[arc.size // 2], arc[arc.size - 1 - inset]
    if not _bends_like_a_circle(a, b, c):
        return False
    circle = circle_through(*sub_pixel(edges, a), *sub_pixel(edges, b), *sub_pixel(edges, c))
    turn = arc.size / circle[2]
    if turn < _MIN_TURN or not _follows(arc[inset : arc.size - inset], circle):
        return False
    if turn < _SURE_TURN:
        found, bridged = bridge(edges, b, circle, band.min_radius, band.max_radius)
        if found:
            circle, turn = bridged, _SURE_TURN
        elif turn < band.lone_turn:
            return False
    if not band.min_radius <= circle[2] <= band.max_radius:
        return False
    set_action(action, circle, band.level, min(turn, 2 * np.pi) * arc.size, NO_HINT)
    action.strength = strongest_gradient(edges.image, int(b.x), int(b.y))[2]
    action.seed_x, action.seed_y = b.x, b.y
    return True


@inline
def _follows(arc: np.ndarray, circle: tuple[float, float, float]) -> bool:
    """Five points of the arc lie on the circle, with gradients along its radii."""
    x, y, radius = circle
    for quarter in range(5):
        point = arc[(arc.size - 1) * quarter // 4]
        dx, dy = point.x - x, point.y - y
        distance = np.sqrt(dx * dx + dy * dy)
        if abs(distance - radius) > 1 + 0.04 * radius or abs(dx * point.nx + dy * point.ny) < _MIN_RADIAL * distance:
            return False
    return True


@inline
def _bends_like_a_circle(a: Record, b: Record, c: Record) -> bool:
    """Both halves must bend the same way, each evenly. This drops most arcs before any costlier arithmetic."""
    first, second = a.nx * b.ny - a.ny * b.nx, b.nx * c.ny - b.ny * c.nx
    return (first * second > 0.006) & _is_even(a, b) & _is_even(b, c)


@inline
def _is_even(a: Record, b: Record) -> bool:
    """On a circle, a chord is square to the sum of the normals at its ends."""
    dx, dy = b.x - a.x, b.y - a.y
    return abs(dx * (a.nx + b.nx) + dy * (a.ny + b.ny)) < 1.2 + 0.2 * (abs(dx) + abs(dy))
