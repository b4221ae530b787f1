"""Proposes actions from Canny's edges: links them into chains, and fits an outline to each arc that bends evenly.

Lengths are in the pixels of the level that is scanned. An arc's "turn" is the angle that it spans, in radians.
"""

import numpy as np

from lastream.detection.actions import MIN_RADIAL, move_action, set_action
from lastream.detection.ellipse import (
    MAX_OVALITY,
    Prior,
    effective_radius,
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
        ("level", np.int64),
        ("first_tile", np.int64),  # index of the level's first tile, among those of all levels
        *((name, np.int64) for name in ("rows", "columns")),  # of its tiles
        ("tile", np.int64),  # index of the tile in which the current chain began
        *((name, np.float64) for name in ("min_radius", "max_radius")),  # of the actions wanted
    ],
    align=True,
)

# Values of a chain point's `used`.
_IN_ELLIPSE = 1  # its arc gave an ellipse; a shorter arc through it may still give a circle
_IN_CIRCLE = 2  # its arc gave a circle, so it is not tried again

_MIN_ARC_POINTS = 6
_MIN_OVAL_ARC_POINTS = 14  # for an ellipse that is fitted without the part model
_MIN_TURN = 0.3  # a flatter arc gives no action
_UNAIDED_TURN = 0.7  # a flatter arc gives a circle only if edges are found across from it
_SURE_TURN = 1.8  # an arc that turns this far determines its outline alone
_MIN_FACING = 0.95  # least cosine between a search line and the gradient of the edge at which it stops
_WALK_STEP_PX = 0.7  # along that line; a longer step slips through diagonal edges too often


@inline
def circle_through(ax: float, ay: float, bx: float, by: float, cx: float, cy: float) -> Triple:
    """The circle through three points, by Eqs. 4 to 6. Collinear points give an infinite radius."""
    ux, uy = bx - ax, by - ay
    vx, vy = cx - ax, cy - ay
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
    """Link the edges that begin in the drawn tiles into chains, and fill `actions` from them. Returns their number."""
    count = 0
    columns = scan.columns
    for top in range(0, edges.marks.shape[0], TILE):
        first_tile = scan.first_tile + top // TILE * columns
        left, right = _drawn_range(tiles[first_tile : first_tile + columns])
        if left >= right:
            continue
        for y in range(top, min(top + TILE, edges.marks.shape[0])):
            x = next_seed(edges, y, left, right)
            while x >= 0:
                scan.tile = first_tile + x // TILE
                if tiles[scan.tile].drawn:
                    first, end = trace_chain(edges.marks, x, y, points)
                    tiles[scan.tile].wasted_work += end - first  # counts as wasted work unless a rim comes of it
                    if end - first >= _MIN_ARC_POINTS:
                        count += _propose_from_chain(
                            pyramid, edges, scan, points[first:end], model, probe, actions[count:]
                        )
                else:
                    x = (x // TILE + 1) * TILE
                x = next_seed(edges, y, x, right)
    return count


@inline
def _drawn_range(row: np.ndarray) -> tuple[int, int]:
    """The range of pixel columns from the first drawn tile of a row to the end of its last. Empty if none is drawn."""
    left, right = row.size, 0
    for column in range(row.size):
        if row[column].drawn:
            left, right = min(left, column), column + 1
    return left * TILE, right * TILE


@inline
def _propose_from_chain(
    pyramid: Pyramid, edges: EdgeMap, scan: Record, chain: np.ndarray, model: Record, probe: Record, actions: np.ndarray
) -> int:
    """Fill `actions` from ever shorter, half-overlapping arcs of a chain. Returns their number.

    An arc is skipped if its middle is already part of a circle.
    """
    count = 0
    arc_length = chain.size
    while arc_length >= _MIN_ARC_POINTS:
        steps = -(-2 * (chain.size - arc_length) // arc_length)  # rounded up
        for i in range(steps + 1):
            first = (chain.size - arc_length) * i // max(steps, 1)
            arc = chain[first : first + arc_length]
            middle = arc[arc_length // 2]
            if count + 2 > actions.size or middle.used == _IN_CIRCLE or not _bends_one_way(arc):
                continue
            made, is_circle = _propose_from_arc(pyramid, edges, scan, arc, model, probe, actions[count:])
            for action in actions[count : count + made]:
                action.seed_x, action.seed_y = middle.x, middle.y
                action.tile = scan.tile
                x, y = full(action.seed_x, int32, 1), full(action.seed_y, int32, 1)
                _, _, strength = strongest_gradients(level_of(pyramid, scan.level), x, y)
                action.strength = lane(strength, 0)
                for k in range(arc_length):
                    arc[k].used = max(arc[k].used, _IN_CIRCLE if is_circle else _IN_ELLIPSE)
            count += made
        arc_length = arc_length * 3 // 5
    return count


@inline
def _propose_from_arc(
    pyramid: Pyramid, edges: EdgeMap, scan: Record, arc: np.ndarray, model: Record, probe: Record, actions: np.ndarray
) -> tuple[int, bool]:
    """Make up to two actions: the outline that the arc shows alone and, if that is unlike the part, one like the part.

    Returns their number, and whether the first is a circle.
    """
    level = scan.level
    scale = 1 << level
    made = 0
    action = actions[0]
    is_circle = _fit_circle(edges, scan, arc, action)
    may_fit_ellipse = arc[arc.size // 2].used != _IN_ELLIPSE
    if is_circle:
        made = 1
    elif may_fit_ellipse and arc.size >= _MIN_OVAL_ARC_POINTS and _turns_far(arc):
        weak_prior = (arc.size / 4, 0.5 / arc.size**2, 0j, 0.5 * (30 / arc.size) ** 2)
        made = _fit_ellipse(arc, scan, weak_prior, probe, action)
    if made:
        action.by_model = _is_like_part(action, model)
    if may_fit_ellipse and model.is_needed and not (made and action.by_model):
        radius = radius_at(model, place_in_image(complex(arc[0].x, arc[0].y), level)) / scale
        if 5 <= radius <= 2 * arc.size:
            radius_weight = 0.5 / (model.radius_sigma * radius) ** 2
            oval_weight = 0.5 / (model.oval_sigma * radius) ** 2
            part_prior = (radius, radius_weight, radius * model.oval, oval_weight)
            action = actions[made]
            if _fit_ellipse(arc, scan, part_prior, probe, action):
                action.by_model = _is_like_part(action, model)
                action.is_guess = True
                made += action.by_model
    for action in actions[:made]:
        if action.is_rough or action.by_model:
            action.is_rough = True
            move_action(action, rough_level(pyramid, scale * effective_radius(action)))
    return made, is_circle


@inline
def _is_like_part(action: Record, model: Record) -> bool:
    """Whether the action has the size and shape of the learned part."""
    scale = 1 << action.level
    return fits_model(model, place_in_image(action.centre, action.level), scale * action.radius, scale * action.oval)


@inline
def _three_points(arc: np.ndarray) -> tuple[Record, Record, Record]:
    """A point near the arc's start, its middle point, and a point near its end.

    The very ends are avoided: they bend into whatever stopped the chain, or they meet if it is a loop.
    """
    return arc[arc.size // 8], arc[arc.size // 2], arc[arc.size - 1 - arc.size // 8]


@inline
def _bends_one_way(arc: np.ndarray) -> bool:
    """Whether both halves of the arc turn the same way. This cheap test drops most arcs."""
    a, b, c = _three_points(arc)
    return (a.nx * b.ny - a.ny * b.nx) * (b.nx * c.ny - b.ny * c.nx) > 0.006


@inline
def _turns_far(arc: np.ndarray) -> bool:
    """Whether the arc turns by about _SURE_TURN or more."""
    a, b, c = _three_points(arc)
    return (a.nx + c.nx) * b.nx + (a.ny + c.ny) * b.ny < 2 * np.cos(3 / 8 * _SURE_TURN)


@step
def _fit_ellipse(arc: np.ndarray, scan: Record, prior: Prior, probe: Record, action: Record) -> bool:
    """Set the action to the ellipse that fits the arc. Returns whether it fits well and has a wanted size.

    The tangent with normal n lies about radius + Re(conj(oval) n^2) from the centre, which is linear in the unknowns.
    That gives a first fit, and a second one uses the true distances.
    """
    a, middle, b = arc[3 * arc.size // 8], arc[arc.size // 2], arc[5 * arc.size // 8]
    outwards = 1.0 if (b.nx - a.nx) * (b.x - a.x) + (b.ny - a.ny) * (b.y - a.y) > 0 else -1.0
    rays = probe.rays
    equations = probe.equations
    for i in range(LANES):
        point = arc[(2 * i + 1) * arc.size // (2 * LANES)]
        rays.x[i], rays.y[i] = point.x - middle.x, point.y - middle.y
        rays.nx[i], rays.ny[i] = outwards * point.nx, outwards * point.ny
    x, y = load(rays.x, 0, LANES), load(rays.y, 0, LANES)
    nx, ny = load(rays.nx, 0, LANES), load(rays.ny, 0, LANES)
    store(equations.weight, 0, full(min(arc.size / LANES, 1.0), float32, LANES))
    set_equations(equations, int64(0), nx * x + ny * y, nx, ny, nx, ny)
    action.centre = 0j
    action.radius = 0.0
    action.oval = 0j
    for tolerance in (0.15, 0.06):  # as a share of the radius
        solve(equations, int64(LANES), prior, action)
        if not (effective_radius(action) > 4 and ovality(action) < MAX_OVALITY):
            return False
        misfit, cos, sin, outline_nx, outline_ny = locate(action, x - action.centre.real, y - action.centre.imag)
        is_far = abs(misfit) > 0.7 + tolerance * action.radius
        is_askew = outline_nx * nx + outline_ny * ny < 0.8
        if bits(is_far | is_askew):
            return False
        set_equations(equations, int64(0), misfit, cos, sin, outline_nx, outline_ny)
    centre = action.centre + complex(middle.x, middle.y)
    turn = min(arc.size / action.radius, 2 * np.pi)
    set_action(action, centre, action.radius, action.oval, scan.level, turn * arc.size)
    action.is_rough = True
    return (
        turn > _MIN_TURN
        and action.radius <= scan.max_radius
        and scan.min_radius <= action.radius * (1 + ovality(action))
    )


@inline
def _fit_circle(edges: EdgeMap, scan: Record, arc: np.ndarray, action: Record) -> bool:
    """Set the action to the circle through the arc's ends and middle. Returns whether it fits and has a wanted size.

    If the arc is short, the circle goes through its middle and two edges across from it, where there are such edges.
    """
    a, b, c = _three_points(arc)
    if not (_can_share_circle(a, b) & _can_share_circle(b, c)):
        return False
    circle = circle_through(*sub_pixel(edges, a), *sub_pixel(edges, b), *sub_pixel(edges, c))
    turn = arc.size / circle[2]
    inset = arc.size // 8
    if turn < _MIN_TURN or not _lies_on_circle(arc[inset : arc.size - inset], circle):
        return False
    if turn < _SURE_TURN:
        is_completed, completed = _complete_across(edges.marks, b, circle, scan.min_radius, scan.max_radius)
        if is_completed:
            circle = completed
            turn = _SURE_TURN
        elif turn < _UNAIDED_TURN:
            return False
    x, y, radius = circle
    set_action(action, complex(x, y), radius, 0j, scan.level, min(turn, 2 * np.pi) * arc.size)
    return scan.min_radius <= radius <= scan.max_radius


@inline
def _can_share_circle(a: Record, b: Record) -> bool:
    """Whether two points can lie on one circle: its chord is perpendicular to the sum of their normals."""
    dx, dy = b.x - a.x, b.y - a.y
    return abs(dx * (a.nx + b.nx) + dy * (a.ny + b.ny)) < 1.2 + 0.2 * (abs(dx) + abs(dy))


@inline
def _lies_on_circle(arc: np.ndarray, circle: Triple) -> bool:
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
    """Look for the circle through a point of a short arc, the edge opposite it, and an edge a third of the way round.

    This finds rims that neighbours or markings break into pieces, each too short to show the radius. Returns whether it
    found one, and that circle or else the `rough` one.
    """
    x, y = float(point.x), float(point.y)
    inward = 1.0 if (rough[0] - x) * point.nx + (rough[1] - y) * point.ny > 0 else -1.0
    nx, ny = inward * point.nx, inward * point.ny
    shortest = 2 * max(0.6 * rough[2], min_radius)
    longest = 2 * min(2.2 * rough[2], max_radius)
    diameter = _distance_to_edge(marks, x, y, nx, ny, shortest, longest)
    if diameter > 0:
        radius = diameter / 2
        centre_x, centre_y = x + radius * nx, y + radius * ny
        for side in (0.866, -0.866):  # the sines of 60 degrees to either side
            ux, uy = 0.5 * nx - side * ny, 0.5 * ny + side * nx
            distance = _distance_to_edge(marks, centre_x, centre_y, ux, uy, 0.88 * radius - 1, 1.12 * radius + 1)
            if distance > 0:
                far_x, far_y = x + diameter * nx, y + diameter * ny
                return True, circle_through(x, y, far_x, far_y, centre_x + distance * ux, centre_y + distance * uy)
    return False, rough


@step
def _distance_to_edge(marks: np.ndarray, x: float, y: float, dx: float, dy: float, start: float, end: float) -> float:
    """The distance from (x, y) along (dx, dy) to the first edge that faces that way, or 0 if there is none.

    Only distances from `start` to `end` are searched.
    """
    height, width = marks.shape
    for first in range(0, int((end - start) / _WALK_STEP_PX) + 1, LANES):
        distances = start + _WALK_STEP_PX * (first + ramp(float32, LANES))
        columns, rows = convert(x + 0.5 + distances * dx, int32), convert(y + 0.5 + distances * dy, int32)
        on_line = (distances < end) & (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
        line_marks = gather(marks, where(on_line, rows * width + columns, 0), uint8)  # pixel 0 is never an edge
        edge_lanes = bits(line_marks > 0)
        while edge_lanes:
            i = first_bit(edge_lanes)
            edge_lanes &= edge_lanes - uint64(1)  # clears the lowest bit
            nx, ny = normal_of(lane(line_marks, i))
            if abs(nx * dx + ny * dy) > _MIN_FACING:
                return (lane(columns, i) - x) * dx + (lane(rows, i) - y) * dy
        if not lane(on_line, LANES - 1):
            break
    return 0.0
