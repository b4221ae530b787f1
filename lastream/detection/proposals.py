"""Where actions come from: the hints, and the edges that no known circle explains."""

from typing import NamedTuple

import numpy as np

from lastream.detection.actions import propose_actions, set_action
from lastream.detection.register import Register, clear
from lastream.detection.schedule import Duty
from lastream.detection.search import mask_rim
from lastream.imaging.chains import EdgeLevel
from lastream.imaging.edges import EdgeRows, mark_edges
from lastream.imaging.pyramid import Pyramid, level_of, to_level
from lastream.jit import kernel

_LONE_TURN, _THOROUGH_LONE_TURN = 1.3, 0.7
_SETTLED_AGE = 6  # frames
_MAX_FACE = 0.2  # of the image's shorter side; a larger circle may be a tray on which parts land
_DENSITY_MEMORY = 0.7

BAND = np.dtype(
    [
        *((name, np.int64) for name in ("level", "top", "bottom")),  # rows top to bottom - 1
        *((name, np.float64) for name in ("min_radius", "max_radius")),  # of actions
        ("lone_turn", np.float64),  # radians; a flatter arc needs edges across from it to become an action
        ("edge_points", np.int64),  # linked in the last scan
        ("edge_density", np.float64),  # those for each pixel, over recent scans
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
def scan_edges(pyramid: Pyramid, scan: Scan, duty: Duty, register: Register, actions: np.ndarray) -> int:
    """Canny on a band of rows, less the known circles. Gives the number of actions made from it."""
    band, marks = scan.band[0], scan.marks
    image = level_of(pyramid, band.level)
    band.top, band.bottom, band.edge_points = max(duty.top, 2), min(duty.bottom, image.planes.shape[1] - 2), 0
    band.lone_turn = _THOROUGH_LONE_TURN if duty.thorough else _LONE_TURN
    if band.top >= band.bottom or image.planes.shape[2] < 5:
        return 0
    for x in range(marks.shape[1]):  # chains must not wander into what an earlier frame left
        marks[band.top - 1, x] = marks[band.bottom, x] = 0
    mark_edges(image, band.top, band.bottom, scan.rows, marks)
    largest_face = _MAX_FACE * (min(marks.shape) << band.level) * duty.skip_faces
    for rim in register.rims[: register.count[0]]:
        with_face = (rim.age >= _SETTLED_AGE) & (rim.radius < largest_face)
        mask_rim(rim, marks, band.level, (band.top, band.bottom), with_face)
    count = propose_actions(EdgeLevel(image, marks), band, scan.points, actions)
    density = band.edge_points / ((band.bottom - band.top) * marks.shape[1])
    band.edge_density = density + (0.0 if duty.thorough else _DENSITY_MEMORY * (band.edge_density - density))
    return count
