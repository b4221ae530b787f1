"""Actions: circles through three points of one edge chain."""

import numpy as np

from lastream.imaging.chains import EdgeLevel, next_seed, sub_pixel, trace_chain
from lastream.jit import Record, inline, step

NO_HINT = -1
_MIN_SPAN = 8  # points
_MIN_TURN = 0.55  # radians; three points of a flatter arc say too little about the far side of its circle
_MIN_RADIAL = 0.92  # cosine between a point's gradient and its radius

ACTION = np.dtype(
    [
        *((name, np.float64) for name in ("x", "y", "radius", "prior")),  # in the pixels of its level
        *((name, np.int32) for name in ("level", "hint", "seed_x", "seed_y", "hits", "trials", "draws")),
    ],
    align=True,
)


@inline
def circle_through(ax: float, ay: float, bx: float, by: float, cx: float, cy: float) -> tuple[float, float, float]:
    """Eqs. 4 to 6, with the first point as the origin. Collinear points give an infinite radius."""
    ux, uy, vx, vy = bx - ax, by - ay, cx - ax, cy - ay
    determinant = 2 * (ux * vy - uy * vx)
    if determinant == 0:
        return 0.0, 0.0, np.inf
    u2, v2 = ux * ux + uy * uy, vx * vx + vy * vy
    x, y = (u2 * vy - v2 * uy) / determinant, (v2 * ux - u2 * vx) / determinant
    return ax + x, ay + y, np.sqrt(x * x + y * y)


@inline
def set_action(action: Record, circle: tuple[float, float, float], level: int, prior: float, hint: int) -> None:
    action.x, action.y, action.radius = circle
    action.level, action.prior, action.hint = level, prior, hint
    action.hits, action.trials, action.draws = 0, 0, 0


@step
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


@step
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
    """Make an action of an arc's ends and middle, if its gradients point along the radii."""
    inset = arc.size // 8  # ends bend into whatever stopped the chain, and those of a loop meet
    a, b, c = arc[inset], arc[arc.size // 2], arc[arc.size - 1 - inset]
    if not _turns_steadily(a, b, c):
        return False
    x, y, radius = circle_through(*sub_pixel(edges, a), *sub_pixel(edges, b), *sub_pixel(edges, c))
    turn = arc.size / radius
    if not (band.min_radius <= radius <= band.max_radius and turn >= _MIN_TURN):
        return False
    for quarter in range(5):
        point = arc[inset + (arc.size - 1 - 2 * inset) * quarter // 4]
        dx, dy = point.x - x, point.y - y
        distance = np.sqrt(dx * dx + dy * dy)
        if abs(distance - radius) > 1 + 0.04 * radius or abs(dx * point.nx + dy * point.ny) < _MIN_RADIAL * distance:
            return False
    set_action(action, (x, y, radius), band.level, min(turn, 2 * np.pi) * arc.size, NO_HINT)
    action.seed_x, action.seed_y = b.x, b.y
    return True


@inline
def _turns_steadily(a: Record, b: Record, c: Record) -> bool:
    """Both halves must bend the same way. This drops straight and wavy chains before any arithmetic on circles."""
    first, second = a.nx * b.ny - a.ny * b.nx, b.nx * c.ny - b.ny * c.nx
    return first * second > 0.01
