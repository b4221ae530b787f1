"""Circles through three edge points."""

import numpy as np

from lastream.imaging.chains import EdgeLevel, unit_gradient
from lastream.jit import Record, inline, step

Triple = tuple[float, float, float]  # x, y, radius
_FACING = 0.95  # cosine between a walk and the gradient of the edge at which it stops
_STRIDE = 0.7  # pixels; a longer one slips through diagonal lines too often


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
def bridge(edges: EdgeLevel, point: Record, rough: Triple, min_radius: float, max_radius: float) -> tuple[bool, Triple]:
    """The circle through a point of a short arc, the edge opposite it, and an edge a third of the way round.

    This finds rims that neighbours or markings break into pieces, each too short to show the radius.
    """
    x, y = float(point.x), float(point.y)
    inward = 1.0 if (rough[0] - x) * point.nx + (rough[1] - y) * point.ny > 0 else -1.0
    nx, ny = inward * point.nx, inward * point.ny
    diameter = _walk(edges, x, y, nx, ny, 2 * max(0.6 * rough[2], min_radius), 2 * min(2.2 * rough[2], max_radius))
    if diameter > 0:
        radius = diameter / 2
        middle_x, middle_y = x + radius * nx, y + radius * ny
        for side in (0.866, -0.866):
            ux, uy = 0.5 * nx - side * ny, 0.5 * ny + side * nx
            reach = _walk(edges, middle_x, middle_y, ux, uy, 0.88 * radius - 1, 1.12 * radius + 1)
            if reach > 0:
                far_x, far_y = x + diameter * nx, y + diameter * ny
                return True, circle_through(x, y, far_x, far_y, middle_x + reach * ux, middle_y + reach * uy)
    return False, rough


@step
def _walk(edges: EdgeLevel, x: float, y: float, dx: float, dy: float, start: float, end: float) -> float:
    """How far along a line the first edge that faces it lies, or 0."""
    height, width = edges.marks.shape
    distance = start
    while distance < end:
        column, row = int(x + distance * dx + 0.5), int(y + distance * dy + 0.5)
        if not (0 <= column < width and 0 <= row < height):
            break
        if edges.marks[row, column]:
            nx, ny = unit_gradient(edges, column, row)
            if abs(nx * dx + ny * dy) > _FACING:
                return (column - x) * dx + (row - y) * dy
        distance += _STRIDE
    return 0.0
