"""Runs the monitors that a job asks for, each in its turn. Times are in frames, as no decision reads a clock."""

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

BELT_FRAMES = (1, 30, 120, 600)  # the later ones are for a camera that starts dark, or edges that were covered
ASTRAY = math.sin(math.radians(30))  # parts that travel at a greater angle to the edges show them to be wrong
ASTRAY_FRAMES = 10


class SceneState(NamedTuple):
    belt: BeltEdges | None
    belt_missing: bool  # it was looked for in vain
    fiducial: FiducialMark | None
    drift_percent: float | None  # of the lighting; below 0 is darker
    alarms: Mapping[str, str]  # the cause of each, by the name of its fault


class SceneMonitor:
    """For one stream. What it finds after a frame's result is reported with the next result."""

    def __init__(
        self, belt: EdgeSettings, fiducial: FiducialSettings, lighting: LightingSettings, board: NoticeBoard
    ) -> None:
        self.belt: BeltEdges | None = None
        self.shift = 0j  # of the picture from its home
        self._board, self._notices = board, board.notices
        picture = fiducial.picture
        self._fiducial = FiducialTracker(fiducial, picture.image, self._notices) if picture else None
        self._lighting = LightingMonitor(lighting, self._notices) if lighting.watch else None
        self._wants_belt, self._belt_missing = belt.find, False
        self._frames = self._astray_frames = 0
        if self._wants_belt:
            find_belt(np.tri(64, dtype=np.uint8) * np.uint8(200))  # the first call is slow

    def report(self) -> SceneState:
        """Call it once a frame. It also puts the alarms that stand on the board."""
        fiducial, lighting = self._fiducial, self._lighting
        causes = (("fiducial", fiducial and fiducial.alarm), ("lighting", lighting and lighting.alarm))
        drift = lighting.drift if lighting else None
        percent = math.copysign(drift.distance_percent, drift.mean_percent) if drift else None
        alarms = {name: cause for name, cause in causes if cause}
        for fault, cause in alarms.items():
            self._board.alarm(fault, cause)
        return SceneState(self.belt, self._belt_missing, fiducial.mark if fiducial else None, percent, alarms)

    def check_for_bump(self, image: np.ndarray) -> CameraShift | None:
        return self._moved(self._fiducial.check_for_bump(image)) if self._fiducial else None

    def on_belt(self, found: Detections) -> Detections:
        """Without what has its centre beside the belt, and without the fiducial itself."""
        if belt := self.belt:
            found = found.only(lambda obj: belt.holds(obj.position))
        if self._fiducial and (mark := self._fiducial.mark) and mark.seen:
            box = Bounds(mark.position, mark.size.real / 2, mark.size.imag / 2)
            found = found.only(lambda obj: box.depth(obj.position) < 0)
        return found

    def check_fiducial(self, image: np.ndarray) -> CameraShift | None:
        return self._moved(self._fiducial.check(image)) if self._fiducial else None

    def check_lighting(self, frame: Frame, circles: Sequence[Circle], parts: Sequence[PartInView]) -> None:
        if self._lighting and self._lighting.is_due():
            found = [circle[:3] for circle in circles] + [part[1:4] for part in parts if not part.rims]
            self._lighting.check(frame, found, self.shift)

    def check_belt(self, image: np.ndarray, window: Roi, heading: complex | None) -> bool:
        """Says whether `belt` has been found or given up. `heading` is the direction in which objects travel."""
        self._frames += 1
        if self.belt:
            astray = heading is not None and sideways(heading, self.belt.along) > ASTRAY
            self._astray_frames = self._astray_frames + 1 if astray else 0
            if self._astray_frames >= ASTRAY_FRAMES:
                self._wants_belt = False
                self._miss_belt("Parts travel across the lines that were taken for the belt's edges")
            return self.belt is None
        if not (self._wants_belt and self._frames in BELT_FRAMES):
            return False
        left, top, width, height = window
        if belt := find_belt(image[top : top + height, left : left + width]):
            self.belt, self._belt_missing = belt.moved(complex(left, top)), False
            size = (
                f"{belt.width_px(complex(width, height) / 2):.0f} px wide and runs at {belt.direction_deg:.1f} degrees"
            )
            self._notices.append(Notice("belt found", f"The belt is {size}. What lies outside it is not counted."))
        elif not self._belt_missing:
            self._miss_belt("The belt's two edges were not found")
        return belt is not None

    def _miss_belt(self, why: str) -> None:
        self.belt, self._belt_missing = None, True
        self._notices.append(Notice("belt not found", f"{why}, so everything in view is watched."))

    def _moved(self, bump: CameraShift | None) -> CameraShift | None:
        if bump:
            self.shift += bump.step
            self.belt = self.belt and self.belt.moved(bump.step)
        return bump
