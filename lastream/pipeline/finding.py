"""The objects in one frame: Canny and the automaton, and then whatever else stands out from the belt."""

from typing import NamedTuple

import numpy as np

from lastream.config.job import Job
from lastream.detection.detections import Detections
from lastream.detector import GAVE_UP, Detector
from lastream.inspection.recipe import Rules
from lastream.measurement.material import BeltMarks
from lastream.pipeline.timing import StageTimer
from lastream.scene.boxes import objects_in_boxes
from lastream.scene.model import NO_MODEL, NO_PREDICTIONS, SceneModel, parts_in_carrier
from lastream.scene.monitoring.fiducial import CameraShift
from lastream.scene.segmentation.foreign import Sighting, Wanted
from lastream.scene.segmentation.stored import SceneSettings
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

    viewport: Viewport  # made by `start`, as is the next
    scene: SceneModel

    def __init__(self, job: Job, rules: Rules | None, board: NoticeBoard, each_alone: bool) -> None:
        self._job, self._rules, self._board, self._each_alone = job, rules, board, each_alone
        self.detector = Detector.from_settings(job.config.detector, job.config.part_model)
        self._belt: BeltEdges | None = None
        self._is_started = False

    @property
    def part_px(self) -> float | None:
        """The diameter that the recipe asks for."""
        return self._rules.part_px(*self.viewport.size) if self._rules else None

    @property
    def scene_model(self) -> SceneSettings | None:
        return self.scene.settings if self._is_started else None

    def start(self, size: tuple[int, int]) -> None:
        """Raises ConfigError if the calibration does not fit images of this size."""
        config = self._job.config
        self.viewport = Viewport(size, config.counting.region, config.view, self._job.calibration)
        self._renew_scene()
        self._is_started = True

    def find(
        self,
        frame: Frame,
        boxes: np.ndarray | None,
        predictions: np.ndarray | None,
        belt_step: complex,
        timer: StageTimer,
    ) -> Found:
        """The predictions and the belt's step are in the pixels of the viewport's picture, and `boxes` in the image's.

        With `boxes`, the objects are theirs. A job that judges keeps the others too, as it is the bad parts that a
        network is likeliest to miss.
        """
        picture = self.viewport.rectify(frame.image)
        circles, rounds = self.detector.search(picture, frame.index, predictions, belt_step)
        if self.detector.gave_up:
            self._board.warn("search given up", GAVE_UP, "tracking")
        timer.lap("edges")
        timer.move(self.detector.stage_ms["search"], "edges", "search")
        model = self.detector.finder.model if self.detector.finder else NO_MODEL
        seen = Sighting(
            picture, frame.white_level, model, NO_PREDICTIONS if predictions is None else predictions, belt_step
        )
        objects = self._objects(seen, circles, rounds)
        circles, objects = self.viewport.to_image(circles, objects, self.scene.grid.cell_px)
        if boxes is not None:
            objects = objects_in_boxes(objects, boxes, self.viewport.roi, frame.size, keep_unboxed=self._job.judges)
        return Found(frame, circles, objects)

    def belt_marks(self, frame: Frame) -> BeltMarks | None:
        """Where the belt's own pattern lies in the frame, if it has one and parts are gauged."""
        scene = self.scene
        if not (scene.foreign and scene.patterns):
            return None
        return self.viewport.marks(frame, scene.patterns[0], scene.grid.cell_px)

    def keep_to(self, belt: BeltEdges | None) -> None:
        self._belt = belt
        if self.scene.foreign:
            self.scene.foreign.start_afresh(self.viewport.beside(belt))

    def change_rules(self, rules: Rules) -> None:
        if not self._is_started:
            self._rules = rules
            return
        old_px = self.part_px or 0
        self._rules = rules
        if abs((self.part_px or 0) - old_px) > SAME_SIZE * old_px:
            self._renew_scene()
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
            self._renew_scene()
        elif self.scene.foreign:
            self.scene.foreign.move(within)

    def _objects(self, seen: Sighting, circles: list[Circle], rounds: Detections) -> Detections:
        if self._job.config.counting.carrier:
            return parts_in_carrier(circles, self._rules.diameters_px(*self.viewport.size) if self._rules else None)
        pyramid = self.detector.finder.pyramid if self.detector.finder else None
        found = self.scene.objects(seen, circles, rounds, pyramid)
        # Reuse the last picture's background; if that shows a doubtful object, look again with a new one.
        may_be_scene = self._each_alone and any(each.cut or each.faint for each in found.special.values())
        if may_be_scene and self.scene.foreign and self.scene.foreign.frames > 1:
            self._renew_scene()
            return self.scene.objects(seen, circles, rounds, pyramid)
        return found

    def _renew_scene(self) -> None:
        viewport, job = self.viewport, self._job
        size = viewport.rectification.width, viewport.rectification.height
        if not (self._rules and job.segments):
            self.scene = SceneModel(size)
            return
        mm_per_px = job.calibration.mm_per_px(*viewport.roi.points(0.5)[0].tolist()) if job.calibration else None
        wanted = Wanted(
            diameters_px=self._rules.diameters_px(*viewport.size),
            least_px=job.config.objects.least_px(mm_per_px),
            least_contrast=job.config.objects.min_contrast_levels,
            taught=job.config.scene,
            is_circle=bool(self._rules.recipe and self._rules.recipe.round) and not job.is_teaching,
            is_stream=not self._each_alone,
            is_teaching=job.is_teaching,
        )
        self.scene = SceneModel(size, wanted, viewport.rectification.shown())
        self.keep_to(self._belt)
