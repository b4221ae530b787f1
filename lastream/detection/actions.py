"""The automaton's actions, which are circles through three edge points, and their reward."""

import numpy as np

from lastream.detection.automaton import uniform
from lastream.imaging.edges import (
    TILE,
    Chains,
    EdgeMap,
    keep_chain,
    next_seed,
    normal_of,
    sub_pixel,
    trace_chain,
    weak_threshold,
)
from lastream.imaging.pyramid import Level, strongest_gradients
from lastream.kernels.jit import Record, float32, inline, int32, step, uint8, uint64
from lastream.kernels.simd import LANES, bits, convert, count_bits, first_bit, full, gather, lane, load, ramp, where

Triple = tuple[float, float, float]  # x, y, radius
NO_HINT = -1

ACTION = np.dtype(
    [
        *((name, np.float64) for name in ("x", "y", "radius")),  # in the pixels of its level
        ("strength", np.float64),  # of the gradient at its seed
        ("prior", np.float64),  # its starting weight in the automaton
        ("level", np.int64),
        ("hint", np.int64),  # which hint it came from, or NO_HINT
        ("tile", np.int64),  # or which tile
        *((name, np.int64) for name in ("seed_x", "seed_y")),  # the edge pixel in the middle of its arc
        *((name, np.int64) for name in ("hits", "trials", "draws")),  # points on an edge, points tested, rewards
        ("is_relocated", np.bool_),  # a hint that failed where it was predicted
        ("is_seen", np.bool_),  # a hint whose rim is evidently there, whether or not it is reported
    ],
    align=True,
)

# Making actions. An arc's turn is the angle that it spans, in radians.
_MIN_SPAN = 6  # points
_MIN_TURN, _SURE_TURN = 0.3, 1.8  # a flatter arc is no use, and a rounder one determines its circle alone
_UNAIDED_TURN = 0.7  # a flatter arc needs edges across from it to become an action
_MIN_RADIAL = 0.92  # cosine between a point's gradient and its radius
_MIN_FACING = 0.95  # cosine between a walk's direction and the gradient of the edge at which it stops
_WALK_STEP_PX = 0.7  # a longer step slips through diagonal lines too often

# The reward.
POINTS = 8  # tested in one draw
_MIN_RADIAL_SQUARED = _MIN_RADIAL**2
_PHASES = 32  # angles at which they can start
_ANGLES = 2 * np.pi * (np.arange(_PHASES)[:, None] / _PHASES + np.arange(POINTS)) / POINTS
_COS, _SIN = np.cos(_ANGLES).astype(np.float32), np.sin(_ANGLES).astype(np.float32)
_HINT_SLACK_PX = 2.5  # a hint is also tested this far inside and outside, since its predicted position may be off


@inline
def circle_through(ax: float, ay: float, bx: float, by: float, cx: float, cy: float) -> Triple:
    """Eqs. 4 to 6, with the first point as the origin. Collinear points give an infinite radius."""
    ux, uy, vx, vy = bx - ax, by - ay, cx - ax, cy - ay
    determinant = 2 * (ux * vy - uy * vx)
    if determinant == 0:
        return 0.0, 0.0, np.inf
    u2, v2 = ux * ux + uy * uy, vx * vx + vy * vy
    x, y = (u2 * vy - v2 * uy) / determinant, (v2 * ux - u2 * vx) / determinant
    return ax + x, ay + y, np.sqrt(x * x + y * y)


@inline
def set_action(action: Record, circle: Triple, level: int, prior: float, hint: int) -> None:
    action.x, action.y, action.radius = circle
    action.level, action.prior, action.hint = level, prior, hint
    action.hits, action.trials, action.draws = 0, 0, 0
    action.is_relocated = action.is_seen = False


@step
def propose_actions(
    image: Level, edges: EdgeMap, scan: Record, tiles: np.ndarray, points: np.ndarray, kept: Chains, actions: np.ndarray
) -> int:
    """Link the edges that begin in the drawn tiles into chains, fill `actions` from them, and give their number."""
    count, columns = 0, scan.columns
    for top in range(0, edges.marks.shape[0], TILE):
        first_tile = scan.first_tile + top // TILE * columns
        left, right = _drawn_range(tiles[first_tile : first_tile + columns])
        for y in range(top, min(top + TILE, edges.marks.shape[0]) if left < right else top):
            x = next_seed(edges.marks, y, left, right)
            while x >= 0:
                scan.tile = first_tile + x // TILE
                if tiles[scan.tile].drawn:
                    first, end = trace_chain(edges.marks, x, y, points)
                    tiles[scan.tile].refused += end - first
                    if end - first >= _MIN_SPAN:
                        keep_chain(kept, points[first:end], scan.level)
                        count += _from_chain(image, edges, scan, points[first:end], actions[count:])
                else:
                    x = (x // TILE + 1) * TILE
                x = next_seed(edges.marks, y, x, right)
    return count


@inline
def _drawn_range(row: np.ndarray) -> tuple[int, int]:
    """The columns of pixels from the first drawn tile of a row to the end of its last."""
    left, right = row.size, 0
    for column in range(row.size):
        if row[column].drawn:
            left, right = min(left, column), column + 1
    return left * TILE, right * TILE


@step
def sample_rim(image: Level, action: Record, rng: np.ndarray) -> tuple[int, int]:
    """The reward: Eq. 8 on a few evenly spaced points of the rim, from a random start.

    Gives the number of points on an edge that faces the centre, and the number that lie in the image.
    """
    _, height, width = image.planes.shape
    threshold = 0.7 * weak_threshold(image)  # a point may lie a pixel off the ridge
    start = int(uniform(rng) * _PHASES) * POINTS
    cos, sin = load(_COS, start, POINTS), load(_SIN, start, POINTS)
    in_view, hits, trials = cos == cos, cos != cos, 0
    for look in range(1 if action.hint == NO_HINT else 3):
        radius = action.radius + _HINT_SLACK_PX * (look if look < 2 else -1)
        x, y = action.x + 0.5 + radius * cos, action.y + 0.5 + radius * sin
        in_view &= (x >= 1) & (x < width - 1) & (y >= 1) & (y < height - 1)
        gx, gy, strength = strongest_gradients(image, convert(x, int32), convert(y, int32))
        radial = convert(gx, float32) * cos + convert(gy, float32) * sin
        is_radial = radial * radial > _MIN_RADIAL_SQUARED * convert(gx * gx + gy * gy, float32)
        hits |= in_view & is_radial & (strength > threshold)
        trials = max(trials, count_bits(bits(in_view)))
        if count_bits(bits(hits)) == trials:
            break
    return count_bits(bits(hits)), trials


@step
def _from_chain(image: Level, edges: EdgeMap, scan: Record, chain: np.ndarray, actions: np.ndarray) -> int:
    """Try ever shorter, half-overlapping arcs of a chain. Skip those whose middle is already part of an action."""
    count, span = 0, chain.size
    while span >= _MIN_SPAN:
        steps = -(-2 * (chain.size - span) // span)
        for i in range(steps + 1):
            first = (chain.size - span) * i // max(steps, 1)
            arc = chain[first : first + span]
            if count < actions.size and not arc[span // 2].used and _from_arc(edges, scan, arc, actions[count]):
                x, y = full(actions[count].seed_x, int32, 1), full(actions[count].seed_y, int32, 1)
                actions[count].strength = lane(strongest_gradients(image, x, y)[2], 0)
                count += 1
                _mark_used(arc)
        span = span * 3 // 5
    return count


@inline
def _mark_used(arc: np.ndarray) -> None:
    for i in range(arc.size):
        arc[i].used = True


@inline
def _from_arc(edges: EdgeMap, scan: Record, arc: np.ndarray, action: Record) -> bool:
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
        found, completed = _complete_across(edges.marks, b, circle, scan.min_radius, scan.max_radius)
        if found:
            circle, turn = completed, _SURE_TURN
        elif turn < _UNAIDED_TURN:
            return False
    if not scan.min_radius <= circle[2] <= scan.max_radius:
        return False
    set_action(action, circle, scan.level, min(turn, 2 * np.pi) * arc.size, NO_HINT)
    action.seed_x, action.seed_y, action.tile = b.x, b.y, scan.tile
    return True


@inline
def _bends_like_a_circle(a: Record, b: Record, c: Record) -> bool:
    """Both halves must bend the same way, each evenly. This drops most arcs before any costlier arithmetic."""
    first, second = a.nx * b.ny - a.ny * b.nx, b.nx * c.ny - b.ny * c.nx
    return (first * second > 0.006) & _is_even(a, b) & _is_even(b, c)


@inline
def _is_even(a: Record, b: Record) -> bool:
    """On a circle, a chord is perpendicular to the sum of the normals at its ends."""
    dx, dy = b.x - a.x, b.y - a.y
    return abs(dx * (a.nx + b.nx) + dy * (a.ny + b.ny)) < 1.2 + 0.2 * (abs(dx) + abs(dy))


@inline
def _follows(arc: np.ndarray, circle: Triple) -> bool:
    """Whether five points of the arc lie on the circle, with gradients along its radii."""
    x, y, radius = circle
    for quarter in range(5):
        point = arc[(arc.size - 1) * quarter // 4]
        dx, dy = point.x - x, point.y - y
        distance = np.sqrt(dx * dx + dy * dy)
        if abs(distance - radius) > 1 + 0.04 * radius or abs(dx * point.nx + dy * point.ny) < _MIN_RADIAL * distance:
            return False
    return True


@step
def _complete_across(
    marks: np.ndarray, point: Record, rough: Triple, min_radius: float, max_radius: float
) -> tuple[bool, Triple]:
    """The circle through a point of a short arc, the edge opposite it, and an edge a third of the way round.

    This finds rims that neighbours or markings break into pieces, each too short to show the radius.
    """
    x, y = float(point.x), float(point.y)
    inward = 1.0 if (rough[0] - x) * point.nx + (rough[1] - y) * point.ny > 0 else -1.0
    nx, ny = inward * point.nx, inward * point.ny
    diameter = _walk(marks, x, y, nx, ny, 2 * max(0.6 * rough[2], min_radius), 2 * min(2.2 * rough[2], max_radius))
    if diameter > 0:
        radius = diameter / 2
        middle_x, middle_y = x + radius * nx, y + radius * ny
        for side in (0.866, -0.866):
            ux, uy = 0.5 * nx - side * ny, 0.5 * ny + side * nx
            reach = _walk(marks, middle_x, middle_y, ux, uy, 0.88 * radius - 1, 1.12 * radius + 1)
            if reach > 0:
                far_x, far_y = x + diameter * nx, y + diameter * ny
                return True, circle_through(x, y, far_x, far_y, middle_x + reach * ux, middle_y + reach * uy)
    return False, rough


@step
def _walk(marks: np.ndarray, x: float, y: float, dx: float, dy: float, start: float, end: float) -> float:
    """The distance along a line to the first edge that faces it, or 0 if there is none."""
    height, width = marks.shape
    for first in range(0, int((end - start) / _WALK_STEP_PX) + 1, LANES):
        distances = start + _WALK_STEP_PX * (first + ramp(float32, LANES))
        columns, rows = convert(x + 0.5 + distances * dx, int32), convert(y + 0.5 + distances * dy, int32)
        on_line = (distances < end) & (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
        met = gather(marks, where(on_line, rows * width + columns, 0), uint8)  # the corner has no mark
        lanes = bits(met > 0)
        while lanes:
            i, lanes = first_bit(lanes), lanes & lanes - uint64(1)
            nx, ny = normal_of(lane(met, i))
            if abs(nx * dx + ny * dy) > _MIN_FACING:
                return (lane(columns, i) - x) * dx + (lane(rows, i) - y) * dy
        if not lane(on_line, LANES - 1):
            break
    return 0.0
