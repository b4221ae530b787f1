"""The objects in one frame: Canny and the automaton, and then whatever else stands out from the belt."""

from typing import NamedTuple

import numpy as np

from lastream.config.job import Job
from lastream.detection.detections import Detections
from lastream.detector import GAVE_UP, Detector
from lastream.inspection.recipe import Rules
from lastream.measurement.material import BeltMarks
from lastream.pipeline.timing import StageTimer
from lastream.scene.monitoring.fiducial import CameraShift
from lastream.scene.segmentation.carrier import parts_in_carrier
from lastream.scene.segmentation.holes import HoleFilter
from lastream.scene.segmentation.segmenter import Segmenter
from lastream.scene.viewport import Viewport
from lastream.tracking.zone import BeltEdges
from lastream.values.frame import Frame
from lastream.values.geometry import Circle
from lastream.values.notices import NoticeBoard

SAME_SIZE = 0.1  # after a change to a recipe whose parts differ by more, the belt and the part are learned again
HINT_PX = 3  # after a longer jump of the camera, the last frame's circles would mislead the detector


class Found(NamedTuple):
    """In the pixels of the whole image."""

    frame: Frame
    circles: list[Circle]
    objects: Detections


class ObjectFinder:
    """Keeps the models of the part and of the belt, and renews them when the recipe changes or the camera moves.

    With `each_alone`, no later frame will show whether a doubtful object is a part.
    """

    viewport: Viewport  # made by `start`

    def __init__(self, job: Job, rules: Rules | None, board: NoticeBoard, each_alone: bool) -> None:
        self._job, self._rules, self._board, self._each_alone = job, rules, board, each_alone
        self.detector = Detector.from_settings(job.config.detector, job.config.part_model)
        self.segmenter: Segmenter | None = None
        self._hole_filter = HoleFilter()
        self._belt: BeltEdges | None = None
        self._is_started = False

    @property
    def part_px(self) -> float | None:
        """The diameter that the recipe asks for."""
        return self._rules.part_px(*self.viewport.size) if self._rules else None

    def start(self, size: tuple[int, int]) -> None:
        """Raises ConfigError if the calibration does not fit images of this size."""
        config = self._job.config
        self.viewport = Viewport(size, config.counting.region, config.view, self._job.calibration)
        self._renew_segmenter()
        self._is_started = True

    def find(self, frame: Frame, predictions: np.ndarray | None, belt_step: complex, timer: StageTimer) -> Found:
        """The predictions and the belt's step are in the pixels of the viewport's picture."""
        picture = self.viewport.rectify(frame.image)
        circles, rounds = self.detector.search(picture, frame.index, predictions, belt_step)
        if self.detector.gave_up:
            self._board.warn("search given up", GAVE_UP, "tracking")
        timer.lap("edges")
        timer.move(self.detector.stage_ms["search"], "edges", "search")
        objects = self._segment(picture, circles, rounds, frame.white_level)
        cell_px = self.segmenter.cell_px if self.segmenter else 1
        return Found(frame, *self.viewport.to_image(circles, objects, cell_px))

    def belt_marks(self, frame: Frame) -> BeltMarks | None:
        """Where the belt's own pattern lies in the frame, if it has one."""
        segmenter = self.segmenter
        if not (segmenter and segmenter.patterns):
            return None
        return self.viewport.marks(frame, segmenter.patterns[0], segmenter.cell_px)

    def ignore(self, machinery: list[np.ndarray]) -> None:
        """These outlines have proved not to ride the belt."""
        if self.segmenter and machinery:
            self.segmenter.ignore([self.viewport.rectification.points_from_image(outline) for outline in machinery])

    def keep_to(self, belt: BeltEdges | None) -> None:
        self._belt = belt
        if self.segmenter:
            self.segmenter.start_afresh(self.viewport.beside(belt))

    def change_rules(self, rules: Rules) -> None:
        if not self._is_started:
            self._rules = rules
            return
        old_px = self.part_px or 0
        self._rules = rules
        if abs((self.part_px or 0) - old_px) > SAME_SIZE * old_px:
            self._renew_segmenter()
            self.detector.forget_part()

    def follow_camera(self, shift: CameraShift, from_home: complex, belt: BeltEdges | None) -> None:
        """Move the region and the background with a camera that was bumped. `belt` has been moved already."""
        self._belt = belt
        before = self.viewport.rectification
        within = self.viewport.move(shift.step, from_home)
        after = self.viewport.rectification
        if abs(within) > HINT_PX:
            self.detector.reset()
        # If the shift was noticed late, the background has already learned from frames that did not fit it.
        if shift.unseen_frames or (after.width, after.height) != (before.width, before.height):
            self._renew_segmenter()
        elif self.segmenter:
            self.segmenter.move(within)

    def _segment(self, picture: np.ndarray, circles: list[Circle], rounds: Detections, white_level: int) -> Detections:
        if self._job.config.counting.carrier:
            return parts_in_carrier(circles, self._rules.diameters_px(*self.viewport.size) if self._rules else None)
        pyramid = self.detector.finder.pyramid if self.detector.finder else None
        seen = picture, circles, rounds, white_level, pyramid
        found = (self.segmenter or self._hole_filter).segment(*seen)
        # Reuse the last picture's background; if that shows a doubtful object, segment again with a new one.
        may_be_scene = self._each_alone and any(each.cut or each.faint for each in found.special.values())
        if may_be_scene and self.segmenter and self.segmenter.is_seasoned:
            self._renew_segmenter()
            return self.segmenter.segment(*seen)
        return found

    def _renew_segmenter(self) -> None:
        if not (self._rules and self._job.segments):
            return
        viewport, objects, calibration = self.viewport, self._job.config.objects, self._job.calibration
        mm_per_px = calibration.mm_per_px(*viewport.roi.points(0.5)[0].tolist()) if calibration else None
        self.segmenter = Segmenter(
            viewport.rectification.width,
            viewport.rectification.height,
            self._rules.diameters_px(*viewport.size),
            objects.least_px(mm_per_px),
            objects.min_contrast_levels,
            viewport.rectification.shown(),
        )
        self.segmenter.start_afresh(viewport.beside(self._belt))
