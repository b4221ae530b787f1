"""Which rows of which levels are scanned for new circles in a frame.

A first frame gets everything. After it the hints carry the known circles, and the scan is spread over frames, in
such a way that a new part is met within three.
"""

from typing import NamedTuple

CYCLE = 3
_SWEEP = 24  # bands in which full resolution is covered, one to a cycle, where half can show every wanted size
_FINE_RADIUS = 8  # smaller circles need full resolution
_BUSY_EDGES = 1 / 120  # edge points that no circle explains, for each pixel of a level
_OVERLAP = 4  # rows


class Duty(NamedTuple):
    """Rows top to bottom - 1 of one level."""

    level: int
    top: int
    bottom: int
    thorough: bool = False  # make an action of every slight arc
    skip_faces: bool = False  # leave out the markings on parts that have long been known


def full_scan(height: int, depth: int) -> list[Duty]:
    return [Duty(level, 0, height >> level, thorough=True) for level in range(depth)]


def warm_scan(height: int, depth: int, turn: int, min_radius: float, edge_density: float) -> list[Duty]:
    """`edge_density` is what the last scan of half resolution met: on plain ground all of it is cheap to scan."""
    duties = []
    if min_radius < _FINE_RADIUS or depth == 1:
        duties.append(_band(0, height, turn, CYCLE, False))
    elif turn % CYCLE == CYCLE - 1:
        duties.append(_band(0, height, turn // CYCLE, _SWEEP, False))
    is_busy = edge_density > _BUSY_EDGES
    if depth > 1:
        duties.append(_band(1, height >> 1, turn, CYCLE if is_busy else 1, is_busy))
    coarse = range(2 + turn % CYCLE, depth, CYCLE)
    return duties + [Duty(level, 0, height >> level, skip_faces=is_busy) for level in coarse]


def _band(level: int, height: int, turn: int, bands: int, skip_faces: bool) -> Duty:
    part = turn % bands
    return Duty(level, height * part // bands - _OVERLAP, height * (part + 1) // bands + _OVERLAP, False, skip_faces)
