"""Where actions come from: the hints, and the edges that no known circle explains."""

from typing import NamedTuple

import numpy as np

from lastream.detection.actions import propose_actions, set_action
from lastream.detection.register import Register, clear
from lastream.detection.search import mask_rim
from lastream.imaging.chains import EdgeLevel
from lastream.imaging.edges import EdgeRows, mark_edges
from lastream.imaging.pyramid import Pyramid, to_level
from lastream.jit import kernel

# Rows top to bottom - 1 of a level, the radii to look for there, and how many edge points its last scan linked.
BAND = np.dtype(
    [
        *((name, np.float64) for name in ("min_radius", "max_radius")),
        *((name, np.int64) for name in ("level", "top", "bottom", "edge_points")),
    ],
    align=True,
)


class Scan(NamedTuple):
    """Scratch for scanning one level."""

    band: np.ndarray  # one BAND
    marks: np.ndarray
    rows: EdgeRows
    points: np.ndarray


@kernel
def begin_with_hints(hints: np.ndarray, register: Register, actions: np.ndarray) -> int:
    """Start a frame: forget the last one's circles, and make an action of each hint."""
    clear(register)
    for i in range(hints.size):
        hint = hints[i]
        circle = (to_level(hint.x, hint.level), to_level(hint.y, hint.level), hint.radius / (1 << hint.level))
        set_action(actions[i], circle, hint.level, hint.coverage, i)
    return hints.size


@kernel
def scan_edges(pyramid: Pyramid, scan: Scan, top: int, bottom: int, register: Register, actions: np.ndarray) -> int:
    """Canny on a band of rows, less the known circles. Gives the number of actions made from it."""
    band, marks = scan.band[0], scan.marks
    planes = pyramid.levels[band.level]
    band.top, band.bottom, band.edge_points = max(top, 2), min(bottom, planes.shape[1] - 2), 0
    if band.top >= band.bottom or planes.shape[2] < 5:
        return 0
    marks[band.top - 1] = 0  # chains must not wander into what an earlier frame left
    marks[band.bottom] = 0
    mark_edges(pyramid, band.level, band.top, band.bottom, scan.rows, marks)
    for i in range(register.count[0]):
        mask_rim(register.rims[i], marks, band.level, band.top, band.bottom)
    return propose_actions(EdgeLevel(planes, pyramid.gains[band.level], marks), band, scan.points, actions)
