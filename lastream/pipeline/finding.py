"""Finds the objects in one frame: the detector's circles, and then whatever else stands out from the belt."""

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
from lastream.scene.segmentation.foreign import DetectedFrame, ObjectCriteria
from lastream.scene.segmentation.stored import SceneSettings
from lastream.scene.viewport import Viewport
from lastream.tracking.zone import BeltEdges
from lastream.values.frame import Frame
from lastream.values.geometry import Circle
from lastream.values.notices import NoticeBoard

_SAME_SIZE_SHARE = 0.1  # if a new recipe's diameter differs by more, the belt and the part are learned again
_MAX_HINT_SHIFT_PX = 3  # after a longer jump of the camera, the last frame's circles would mislead the detector


class Found(NamedTuple):
    """The circles and objects of one frame, in the pixels of the whole image."""

    frame: Frame
    circles: list[Circle]
    objects: Detections


class ObjectFinder:
    """Keeps the models of the part and of the belt, and renews them when the recipe changes or the camera moves.

    With `is_still`, every frame is a still, so no later frame will show whether a doubtful object is a part.
    """

    # `start` makes these.
    viewport: Viewport
    scene: SceneModel

    def __init__(self, job: Job, rules: Rules | None, board: NoticeBoard, is_still: bool) -> None:
        self._job = job
        self._rules = rules
        self._board = board
        self._is_still = is_still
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
        """Prepare for images of this size. Raises ConfigError if the calibration does not fit them."""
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
        """Find the circles and the objects in a frame.

        `predictions` and `belt_step` are in the pixels of the viewport's picture, and `boxes` in those of the whole
        image. With `boxes`, only the objects in them are kept. A job that judges keeps the others too, as it is the bad
        parts that a network is likeliest to miss.
        """
        picture = self.viewport.rectify(frame.image)
        circles, round_objects = self.detector.search(picture, frame.index, predictions, belt_step)
        if self.detector.gave_up:
            self._board.warn("search given up", GAVE_UP, "tracking")
        timer.lap("edges")
        timer.move(self.detector.stage_ms["search"], "edges", "search")
        model = self.detector.finder.model if self.detector.finder else NO_MODEL
        if predictions is None:
            predictions = NO_PREDICTIONS
        sighting = DetectedFrame(picture, frame.white_level, model, predictions, belt_step)
        objects = self._objects(sighting, circles, round_objects)
        circles, objects = self.viewport.to_image(circles, objects, self.scene.grid.cell_px)
        if boxes is not None:
            objects = objects_in_boxes(objects, boxes, self.viewport.roi, frame.size, keep_unboxed=self._job.judges)
        return Found(frame, circles, objects)

    def belt_marks(self, frame: Frame) -> BeltMarks | None:
        """Where the belt's own pattern lies in the frame, if it has one and parts are gauged."""
        scene = self.scene
        if not (scene.foreign and scene.patterns):
            return None
        return self.viewport.belt_marks(frame, scene.patterns[0], scene.grid.cell_px)

    def restrict_to_belt(self, belt: BeltEdges | None) -> None:
        """Look for foreign objects only between these edges of the belt, or everywhere if there are none."""
        self._belt = belt
        if self.scene.foreign:
            self.scene.foreign.restart_with_belt_mask(self.viewport.beside_belt(belt))

    def change_rules(self, rules: Rules) -> None:
        """Use a new recipe. If its parts have another size, forget the models of the part and of the belt."""
        if not self._is_started:
            self._rules = rules
            return
        old_diameter_px = self.part_px or 0
        self._rules = rules
        if abs((self.part_px or 0) - old_diameter_px) > _SAME_SIZE_SHARE * old_diameter_px:
            self._renew_scene()
            self.detector.forget_part()

    def follow_camera(self, shift: CameraShift, from_home: complex, belt: BeltEdges | None) -> None:
        """Move the region and the background with a camera that was bumped. `belt` has been moved already."""
        self._belt = belt
        before = self.viewport.rectification
        picture_shift = self.viewport.move(shift.step, from_home)
        after = self.viewport.rectification
        if abs(picture_shift) > _MAX_HINT_SHIFT_PX:
            self.detector.reset()
        # If the shift was noticed late, the background has already learned from frames that did not fit it.
        if shift.unseen_frames or (after.width, after.height) != (before.width, before.height):
            self._renew_scene()
        elif self.scene.foreign:
            self.scene.foreign.move(picture_shift)

    def _objects(self, sighting: DetectedFrame, circles: list[Circle], round_objects: Detections) -> Detections:
        """The frame's objects, in the pixels of the viewport's picture."""
        if self._job.config.counting.carrier:
            diameters_px = self._rules.diameters_px(*self.viewport.size) if self._rules else None
            return parts_in_carrier(circles, diameters_px)
        pyramid = self.detector.finder.pyramid if self.detector.finder else None
        objects = self.scene.objects(sighting, circles, round_objects, pyramid)
        # Reuse the last picture's background; if that shows a doubtful object, look again with a new one.
        has_doubtful_object = self._is_still and any(each.cut or each.faint for each in objects.special.values())
        if has_doubtful_object and self.scene.foreign and self.scene.foreign.frames > 1:
            self._renew_scene()
            return self.scene.objects(sighting, circles, round_objects, pyramid)
        return objects

    def _renew_scene(self) -> None:
        """Start a new model of the scene. It segments foreign objects only if the job has a recipe that needs that."""
        viewport = self.viewport
        job = self._job
        size = viewport.rectification.width, viewport.rectification.height
        if not (self._rules and job.segments):
            self.scene = SceneModel(size)
            return
        mm_per_px = None
        if job.calibration:
            middle_x, middle_y = viewport.roi.points(0.5)[0].tolist()
            mm_per_px = job.calibration.mm_per_px(middle_x, middle_y)
        wanted = ObjectCriteria(
            diameters_px=self._rules.diameters_px(*viewport.size),
            min_size_px=job.config.objects.min_size_in_px(mm_per_px),
            min_contrast_levels=job.config.objects.min_contrast_levels,
            taught=job.config.scene,
            is_circle=bool(self._rules.recipe and self._rules.recipe.round) and not job.is_teaching,
            is_stream=not self._is_still,
            is_teaching=job.is_teaching,
        )
        self.scene = SceneModel(size, wanted, viewport.rectification.valid_mask())
        self.restrict_to_belt(self._belt)
