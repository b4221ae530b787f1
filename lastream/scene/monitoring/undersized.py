"""Warns when round objects travel by that are a little smaller than the detector's minimum radius."""

import math

import numpy as np

from lastream.detection.rim import LEAST_RADIUS
from lastream.tracking.counter import ALARM_FRAMES, TRACKING_FAULT
from lastream.values.notices import NoticeBoard
from lastream.values.part import PartInView

CELL_PX = 4  # circles in the same or adjacent cells of this size are at the same place
PLACES_TO_WARN = 12  # holes in the machine stay where they are, while parts keep reaching new places
ADVISED_RADIUS_SHARE = 0.8  # of the objects' radius, for the minimum that the warning advises


class UndersizedWatch:
    """Watches only until a part is counted, since small circles beside counted parts are their holes or crumbs."""

    def __init__(self, board: NoticeBoard) -> None:
        self._board = board
        self._frames = 0
        self._places: set[tuple[int, int]] = set()
        self._radii: list[float] = []

    def check(self, undersized: np.ndarray) -> None:
        """Take in one frame. `undersized` has rows of x, y and radius."""
        self._frames += 1
        for x, y, radius in undersized.tolist():
            column, row = int(x // CELL_PX), int(y // CELL_PX)
            if self._places.isdisjoint((column + i, row + j) for i in (-1, 0, 1) for j in (-1, 0, 1)):
                self._places.add((column, row))
                if self._frames > 1:  # the first frame only shows which places are taken already
                    self._radii.append(radius)
        if len(self._radii) >= PLACES_TO_WARN:
            self._board.warn("parts too small", _advice(self._radii, "pass"), TRACKING_FAULT, ALARM_FRAMES)
            self._places.clear()
            self._radii.clear()
            self._frames = 0


def warn_of_undersized(undersized: np.ndarray, parts: list[PartInView], board: NoticeBoard) -> None:
    """Give the same warning for a single picture, if the small circles that lie on no part outnumber the parts."""
    loose = [
        radius
        for x, y, radius in undersized.tolist()
        if not any(math.hypot(x - part.x, y - part.y) < part.radius for part in parts)
    ]
    if len(loose) >= max(PLACES_TO_WARN, len(parts)):
        board.warn("parts too small", _advice(loose, "show"))


def _advice(radii: list[float], verb: str) -> str:
    radius = float(np.median(radii))
    return (
        f"Round objects with a radius of {radius:.1f} px {verb}, which is too small to be counted. If they are "
        f"the parts, set detector.min_radius_px to {max(math.floor(ADVISED_RADIUS_SHARE * radius), LEAST_RADIUS)}, "
        "or move the camera closer."
    )
