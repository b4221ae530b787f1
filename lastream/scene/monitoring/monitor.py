"""Runs the scene monitors that a job asks for. Times are counted in frames, because no decision may read a clock."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lastream.detection.detections import Detections
from lastream.scene.monitoring.belt_edges import EdgeSettings, find_belt
from lastream.scene.monitoring.fiducial import CameraShift, FiducialMark, FiducialSettings, FiducialTracker
from lastream.scene.monitoring.lighting import LightingMonitor, LightingSettings
from lastream.tracking.zone import BeltEdges
from lastream.values.frame import Frame
from lastream.values.geometry import Bounds, Circle, Roi, sideways
from lastream.values.notices import Notice, NoticeBoard
from lastream.values.part import PartInView

# The frames in which the belt is looked for. The later ones are for a camera that starts dark, or covered edges.
BELT_SEARCH_FRAMES = (1, 30, 120, 600)
# The edges are given up if parts travel at more than this angle to them, for this many frames in a row.
MAX_CROSSING_SINE = math.sin(math.radians(30))
MAX_CROSSING_FRAMES = 10


class SceneState(NamedTuple):
    """What the monitors report with a frame's result."""

    belt: BeltEdges | None
    belt_missing: bool  # it was looked for and not found
    fiducial: FiducialMark | None
    drift_percent: float | None  # of the lighting; below 0 is darker
    alarms: Mapping[str, str]  # the cause of each, by the name of its fault


class SceneMonitor:
    """Watches one stream. What it finds after a frame's result is reported with the next result."""

    def __init__(
        self, belt: EdgeSettings, fiducial: FiducialSettings, lighting: LightingSettings, board: NoticeBoard
    ) -> None:
        self.belt: BeltEdges | None = None
        self.shift = 0j  # of the picture, from where it was when the job was set up
        self._board = board
        self._notices = board.notices
        picture = fiducial.picture
        self._fiducial = FiducialTracker(fiducial, picture.image, self._notices) if picture else None
        self._lighting = LightingMonitor(lighting, self._notices) if lighting.watch else None
        self._wants_belt = belt.find
        self._belt_missing = False
        self._frames = self._crossing_frames = 0
        if self._wants_belt:
            find_belt(np.tri(64, dtype=np.uint8) * np.uint8(200))  # warms up OpenCV, whose first call is slow

    def report(self) -> SceneState:
        """Return the scene's state, and put the active alarms on the notice board. Call it once a frame."""
        fiducial, lighting = self._fiducial, self._lighting
        drift = lighting.drift if lighting else None
        percent = math.copysign(drift.distance_percent, drift.mean_percent) if drift else None
        alarms = {}
        if fiducial and fiducial.alarm:
            alarms["fiducial"] = fiducial.alarm
        if lighting and lighting.alarm:
            alarms["lighting"] = lighting.alarm
        for fault, cause in alarms.items():
            self._board.alarm(fault, cause)
        return SceneState(self.belt, self._belt_missing, fiducial.mark if fiducial else None, percent, alarms)

    def check_for_bump(self, image: np.ndarray) -> CameraShift | None:
        return self._apply_shift(self._fiducial.check_for_bump(image)) if self._fiducial else None

    def on_belt(self, found: Detections) -> Detections:
        """Drop the objects whose centres lie beside the belt, or on the fiducial."""
        if belt := self.belt:
            found = found.only(lambda obj: belt.holds(obj.position))
        mark = self._fiducial.mark if self._fiducial else None
        if mark and mark.seen:
            box = Bounds(mark.position, mark.size.real / 2, mark.size.imag / 2)
            found = found.only(lambda obj: box.depth(obj.position) < 0)
        return found

    def check_fiducial(self, image: np.ndarray) -> CameraShift | None:
        return self._apply_shift(self._fiducial.check(image)) if self._fiducial else None

    def check_lighting(self, frame: Frame, circles: Sequence[Circle], parts: Sequence[PartInView]) -> None:
        if self._lighting and self._lighting.is_due():
            found = [(circle.x, circle.y, circle.radius) for circle in circles]
            found += [(part.x, part.y, part.radius) for part in parts if not part.rims]
            self._lighting.check(frame, found, self.shift)

    def check_belt(self, image: np.ndarray, window: Roi, heading: complex | None) -> bool:
        """Return whether `belt` has just been found or given up. `heading` is the direction in which objects travel."""
        self._frames += 1
        if self.belt:
            parts_cross_edges = heading is not None and sideways(heading, self.belt.along) > MAX_CROSSING_SINE
            self._crossing_frames = self._crossing_frames + 1 if parts_cross_edges else 0
            if self._crossing_frames >= MAX_CROSSING_FRAMES:
                self._wants_belt = False
                self._give_up_belt("Parts travel across the lines that were taken for the belt's edges")
            return self.belt is None
        if not (self._wants_belt and self._frames in BELT_SEARCH_FRAMES):
            return False
        left, top, width, height = window
        if belt := find_belt(image[top : top + height, left : left + width]):
            self.belt = belt.moved(complex(left, top))
            self._belt_missing = False
            width_px = belt.width_px(complex(width, height) / 2)
            size = f"{width_px:.0f} px wide and runs at {belt.direction_deg:.1f} degrees"
            self._notices.append(Notice("belt found", f"The belt is {size}. What lies outside it is not counted."))
        elif not self._belt_missing:
            self._give_up_belt("The belt's two edges were not found")
        return belt is not None

    def _give_up_belt(self, why: str) -> None:
        self.belt = None
        self._belt_missing = True
        self._notices.append(Notice("belt not found", f"{why}, so everything in view is watched."))

    def _apply_shift(self, bump: CameraShift | None) -> CameraShift | None:
        if bump:
            self.shift += bump.step
            if self.belt:
                self.belt = self.belt.moved(bump.step)
        return bump
