"""Where actions come from: the hints, and the edges that no known circle explains."""

import numpy as np

from lastream.detection.actions import propose_actions, set_action
from lastream.detection.register import Register, clear
from lastream.detection.schedule import Duty
from lastream.detection.search import mask_rim
from lastream.imaging.chains import EdgeLevel, chain_points
from lastream.imaging.edges import EdgeMarker
from lastream.imaging.pyramid import Pyramid, level_of, to_level
from lastream.jit import kernel

_LONE_TURN, _THOROUGH_LONE_TURN = 1.3, 0.7
_LEAST_RADIUS = (0.0, 3.5, 7.0)  # of an action at full, half and coarser resolution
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


class Scanner:
    """Makes actions from the edges of one level."""

    def __init__(self, level: int, height: int, width: int, min_radius: float, max_radius: float) -> None:
        self._marker = EdgeMarker(level, height >> level, width >> level)
        self.marks = self._marker.marks
        self._points = chain_points()
        self._band = np.zeros(1, BAND)
        self._band["level"] = level
        # Three points give a rough radius, so actions may lie well outside the wanted range.
        self._band["min_radius"] = max(0.75 * min_radius / 2**level, _LEAST_RADIUS[min(level, 2)])
        self._band["max_radius"] = 1.3 * max_radius / 2**level
        self._density = self._band["edge_density"]

    @property
    def edge_density(self) -> float:
        """Edge points that no known circle explained in recent scans, for each pixel."""
        return self._density[0]

    def scan(self, pyramid: Pyramid, duty: Duty, register: Register, actions: np.ndarray) -> int:
        """Canny on a band of rows, less the known circles. Gives the number of actions made from it."""
        top, bottom = self._marker.mark(pyramid, duty.top, duty.bottom)
        if top == bottom:
            return 0
        duty = Duty(duty.level, top, bottom, duty.thorough, duty.skip_faces)
        return _propose(pyramid, duty, self._band, self.marks, self._points, register, actions)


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
def _propose(
    pyramid: Pyramid,
    duty: Duty,
    bands: np.ndarray,
    marks: np.ndarray,
    points: np.ndarray,
    register: Register,
    actions: np.ndarray,
) -> int:
    band, image = bands[0], level_of(pyramid, duty.level)
    band.top, band.bottom, band.edge_points = duty.top, duty.bottom, 0
    band.lone_turn = _THOROUGH_LONE_TURN if duty.thorough else _LONE_TURN
    largest_face = _MAX_FACE * (min(image.planes.shape[1:]) << band.level) * duty.skip_faces
    for rim in register.rims[: register.filled[0]]:
        with_face = (rim.age >= _SETTLED_AGE) & (rim.radius < largest_face)
        mask_rim(rim, marks, band.level, (band.top, band.bottom), with_face)
    count = propose_actions(EdgeLevel(image, marks), band, points, actions)
    density = band.edge_points / ((band.bottom - band.top) * image.planes.shape[2])
    band.edge_density = density + (0.0 if duty.thorough else _DENSITY_MEMORY * (band.edge_density - density))
    return count
