"""Actions from Canny's edges: they are linked into chains, and each arc that bends evenly gives an outline."""

import numpy as np

from lastream.detection.actions import MIN_RADIAL, move_action, set_action
from lastream.detection.ellipse import (
    MAX_OVALITY,
    Prior,
    girth,
    locate,
    ovality,
    place_in_image,
    rough_level,
    set_equations,
    solve,
)
from lastream.detection.tones import fits_model, radius_at
from lastream.imaging.edges import TILE, EdgeMap, next_seed, normal_of, sub_pixel, trace_chain
from lastream.imaging.pyramid import Pyramid, level_of, strongest_gradients
from lastream.kernels.jit import Record, float32, inline, int32, int64, step, uint8, uint64
from lastream.kernels.simd import LANES, bits, convert, first_bit, full, gather, lane, load, ramp, store, where

Triple = tuple[float, float, float]  # x, y, radius

# What `propose_arcs` is told about one level.
SCAN = np.dtype(
    [
        *((name, np.int64) for name in ("level", "first_tile", "rows", "columns")),  # the last three locate its tiles
        ("tile", np.int64),  # in which the present chain began
        *((name, np.float64) for name in ("min_radius", "max_radius")),  # of actions
    ],
    align=True,
)

_GUESSED, _USED = 1, 2  # a point is part of an ellipse, which shorter arcs may better, or of a circle

# An arc's turn is the angle that it spans, in radians.
_MIN_SPAN, _MIN_OVAL_SPAN = 6, 14  # points
_MIN_TURN, _SURE_TURN = 0.3, 1.8  # a flatter arc is no use, and a rounder one determines its outline alone
_UNAIDED_TURN = 0.7  # a flatter arc needs edges across from it to give a circle
_MIN_FACING = 0.95  # cosine between a walk's direction and the gradient of the edge at which it stops
_WALK_STEP_PX = 0.7  # a longer step slips through diagonal lines too often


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


@step
def propose_arcs(
    pyramid: Pyramid,
    edges: EdgeMap,
    scan: Record,
    tiles: np.ndarray,
    points: np.ndarray,
    model: Record,
    probe: Record,
    actions: np.ndarray,
) -> int:
    """Link the edges that begin in the drawn tiles into chains, fill `actions` from them, and give their number."""
    count, columns = 0, scan.columns
    for top in range(0, edges.marks.shape[0], TILE):
        first_tile = scan.first_tile + top // TILE * columns
        left, right = _drawn_range(tiles[first_tile : first_tile + columns])
        for y in range(top, min(top + TILE, edges.marks.shape[0]) if left < right else top):
            x = next_seed(edges, y, left, right)
            while x >= 0:
                scan.tile = first_tile + x // TILE
                if tiles[scan.tile].drawn:
                    first, end = trace_chain(edges.marks, x, y, points)
                    tiles[scan.tile].refused += end - first
                    if end - first >= _MIN_SPAN:
                        count += _from_chain(pyramid, edges, scan, points[first:end], model, probe, actions[count:])
                else:
                    x = (x // TILE + 1) * TILE
                x = next_seed(edges, y, x, right)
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
def _from_chain(
    pyramid: Pyramid, edges: EdgeMap, scan: Record, chain: np.ndarray, model: Record, probe: Record, actions: np.ndarray
) -> int:
    """Try ever shorter, half-overlapping arcs of a chain. Skip those whose middle is already part of an action."""
    count, span = 0, chain.size
    while span >= _MIN_SPAN:
        steps = -(-2 * (chain.size - span) // span)
        for i in range(steps + 1):
            first = (chain.size - span) * i // max(steps, 1)
            arc = chain[first : first + span]
            if count + 2 > actions.size or arc[span // 2].used == _USED or not _bends_one_way(arc):
                continue
            made, is_circle = _from_arc(pyramid, edges, scan, arc, model, probe, actions[count:])
            for action in actions[count : count + made]:
                action.seed_x, action.seed_y, action.tile = arc[span // 2].x, arc[span // 2].y, scan.tile
                x, y = full(action.seed_x, int32, 1), full(action.seed_y, int32, 1)
                action.strength = lane(strongest_gradients(level_of(pyramid, scan.level), x, y)[2], 0)
                for k in range(span):
                    arc[k].used = max(arc[k].used, _USED if is_circle else _GUESSED)
            count += made
        span = span * 3 // 5
    return count


@step
def _from_arc(
    pyramid: Pyramid, edges: EdgeMap, scan: Record, arc: np.ndarray, model: Record, probe: Record, actions: np.ndarray
) -> tuple[int, bool]:
    """The outline that the arc shows by itself and, if that is not like the part, the part's. Gives their number."""
    made, action, level, scale = 0, actions[0], scan.level, 1 << scan.level
    is_circle, may_guess = _as_circle(edges, scan, arc, action), arc[arc.size // 2].used != _GUESSED
    if is_circle:
        made = 1
    elif may_guess and arc.size >= _MIN_OVAL_SPAN and _is_long(arc):
        loose = (arc.size / 4, 0.5 / arc.size**2, 0j, 0.5 * (30 / arc.size) ** 2)
        made = _as_ellipse(arc, scan, loose, probe, action)
    if made:
        action.by_model = fits_model(
            model, place_in_image(action.centre, level), scale * action.radius, scale * action.oval
        )
    if may_guess and model.is_needed and not (made and action.by_model):
        radius = radius_at(model, place_in_image(complex(arc[0].x, arc[0].y), level)) / scale
        if 5 <= radius <= 2 * arc.size:
            prior = (
                radius,
                0.5 / (model.radius_sigma * radius) ** 2,
                radius * model.oval,
                0.5 / (model.oval_sigma * radius) ** 2,
            )
            action = actions[made]
            if _as_ellipse(arc, scan, prior, probe, action):
                action.by_model = fits_model(
                    model, place_in_image(action.centre, level), scale * action.radius, scale * action.oval
                )
                action.is_guess = True
                made += action.by_model
    for action in actions[:made]:
        if action.is_rough or action.by_model:
            action.is_rough = True
            move_action(action, rough_level(pyramid, scale * girth(action)))
    return made, is_circle


@inline
def _thirds(arc: np.ndarray) -> tuple[Record, Record, Record]:
    """Its middle, and its ends. Those are inset, as they bend into whatever stopped the chain, or meet in a loop."""
    return arc[arc.size // 8], arc[arc.size // 2], arc[arc.size - 1 - arc.size // 8]


@inline
def _bends_one_way(arc: np.ndarray) -> bool:
    """This drops most arcs before any costlier arithmetic."""
    a, b, c = _thirds(arc)
    return (a.nx * b.ny - a.ny * b.nx) * (b.nx * c.ny - b.ny * c.nx) > 0.006


@inline
def _is_long(arc: np.ndarray) -> bool:
    """Whether it turns by about _SURE_TURN or more."""
    a, b, c = _thirds(arc)
    return (a.nx + c.nx) * b.nx + (a.ny + c.ny) * b.ny < 2 * np.cos(3 / 8 * _SURE_TURN)


@step
def _as_ellipse(arc: np.ndarray, scan: Record, prior: Prior, probe: Record, action: Record) -> bool:
    """The tangent with normal n lies about radius + Re(conj(oval) n^2) from the centre, which is linear to fit."""
    a, middle, b = arc[3 * arc.size // 8], arc[arc.size // 2], arc[5 * arc.size // 8]
    outwards = 1.0 if (b.nx - a.nx) * (b.x - a.x) + (b.ny - a.ny) * (b.y - a.y) > 0 else -1.0
    rays, equations = probe.rays, probe.equations
    for i in range(LANES):
        point = arc[(2 * i + 1) * arc.size // (2 * LANES)]
        rays.x[i], rays.y[i] = point.x - middle.x, point.y - middle.y
        rays.nx[i], rays.ny[i] = outwards * point.nx, outwards * point.ny
    x, y, nx, ny = load(rays.x, 0, LANES), load(rays.y, 0, LANES), load(rays.nx, 0, LANES), load(rays.ny, 0, LANES)
    store(equations.weight, 0, full(min(arc.size / LANES, 1.0), float32, LANES))
    set_equations(equations, int64(0), nx * x + ny * y, nx, ny, nx, ny)
    action.centre, action.radius, action.oval = 0j, 0.0, 0j
    for tolerance in (0.15, 0.06):  # the second fit is by the true distances
        solve(equations, int64(LANES), prior, action)
        if not (girth(action) > 4 and ovality(action) < MAX_OVALITY):
            return False
        misfit, cos, sin, across, down = locate(action, x - action.centre.real, y - action.centre.imag)
        if bits((abs(misfit) > 0.7 + tolerance * action.radius) | (across * nx + down * ny < 0.8)):
            return False
        set_equations(equations, int64(0), misfit, cos, sin, across, down)
    centre, turn = action.centre + complex(middle.x, middle.y), min(arc.size / action.radius, 2 * np.pi)
    set_action(action, centre, action.radius, action.oval, scan.level, turn * arc.size)
    action.is_rough = True
    return (
        turn > _MIN_TURN
        and action.radius <= scan.max_radius
        and scan.min_radius <= action.radius * (1 + ovality(action))
    )


@inline
def _as_circle(edges: EdgeMap, scan: Record, arc: np.ndarray, action: Record) -> bool:
    """Through the arc's ends and middle or, if the arc is short, through its middle and edges across from it."""
    a, b, c = _thirds(arc)
    if not (_is_even(a, b) & _is_even(b, c)):
        return False
    circle = circle_through(*sub_pixel(edges, a), *sub_pixel(edges, b), *sub_pixel(edges, c))
    turn, inset = arc.size / circle[2], arc.size // 8
    if turn < _MIN_TURN or not _follows(arc[inset : arc.size - inset], circle):
        return False
    if turn < _SURE_TURN:
        found, completed = _complete_across(edges.marks, b, circle, scan.min_radius, scan.max_radius)
        if found:
            circle, turn = completed, _SURE_TURN
        elif turn < _UNAIDED_TURN:
            return False
    set_action(action, complex(circle[0], circle[1]), circle[2], 0j, scan.level, min(turn, 2 * np.pi) * arc.size)
    return scan.min_radius <= circle[2] <= scan.max_radius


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
        if abs(distance - radius) > 1 + 0.04 * radius or abs(dx * point.nx + dy * point.ny) < MIN_RADIAL * distance:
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
