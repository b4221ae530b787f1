"""The first half of a step: what is where, and which is which. Nothing here measures or judges."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lastream.config.job import Job
from lastream.detection.part_model import PartModelSettings
from lastream.inspection.recipe import Rules
from lastream.measurement.material import BeltMarks
from lastream.pipeline.finding import Found, ObjectFinder
from lastream.pipeline.timing import StageTimer
from lastream.scene.attachments import with_attachments
from lastream.scene.monitoring.fiducial import CameraShift
from lastream.scene.monitoring.monitor import SceneMonitor, SceneState
from lastream.scene.monitoring.squashed import SquashWatch
from lastream.scene.monitoring.undersized import UndersizedWatch, check_picture
from lastream.scene.segmentation.stored import SceneSettings
from lastream.scene.stills import parts_of_picture
from lastream.tracking.counter import FrameCount, PartCounter
from lastream.tracking.lanes import LaneLayout
from lastream.tracking.line_watch import Picture
from lastream.tracking.zone import Region, resolve_view
from lastream.values.frame import Frame
from lastream.values.geometry import Bounds, Circle, Lanes, Point
from lastream.values.notices import NoticeBoard
from lastream.values.part import Contour, Part, PartInView


class Sight(NamedTuple):
    """What was perceived in one frame, in the pixels of the whole image."""

    frame: Frame
    in_view: list[PartInView]
    due: list[Part]  # the records that this frame makes, not yet measured or judged
    circles: list[Circle]
    track_ids: list[int | None]  # for each circle, the id of its part
    outlines: Sequence[Contour] = ()
    line: tuple[Point, Point] | None = None
    region: Region | None = None
    belt_marks: BeltMarks | None = None
    scene: SceneState | None = None
    lanes: Lanes | None = None


class Perception(ABC):
    """For frames of one size. Call `see` with each, and `learn` once its result is out.

    `rules` only tell the part's size. Parts are numbered from `first_id`.
    """

    each_alone: bool  # whether a frame is a picture on its own

    def __init__(self, job: Job, rules: Rules | None, board: NoticeBoard, first_id: int = 1) -> None:
        config = job.config
        self._job, self._board, self._first_id = job, board, first_id
        self._finder = ObjectFinder(job, rules, board, self.each_alone)
        watches = config.belt.find or config.fiducial.picture or config.lighting.watch
        self._monitor = SceneMonitor(config.belt, config.fiducial, config.lighting, board) if watches else None
        self._lanes: LaneLayout | None = None

    @property
    def part_model(self) -> PartModelSettings | None:
        model = self._finder.detector.model
        return model.settings if model else None

    @property
    def scene_model(self) -> SceneSettings | None:
        return self._finder.scene_model

    @property
    def next_id(self) -> int:
        return self._first_id

    @property
    def glimpses(self) -> int:
        """Whole round objects that were seen too briefly to become parts."""
        return 0

    def start(self, first: Frame) -> None:
        """Call it before the first `see`. Raises ConfigError if the job does not fit that frame."""
        counting = self._job.config.counting
        self._lanes = LaneLayout(counting, first.size, self.each_alone) if counting.lanes else None
        self._finder.start(first.size)

    def see(self, frame: Frame, timer: StageTimer, boxes: np.ndarray | None = None) -> Sight:
        """`boxes` are another detector's, as `checked_boxes` gives them."""
        finder, monitor = self._finder, self._monitor
        if monitor and (shift := monitor.check_for_bump(frame.image)):
            self._follow_camera(shift, monitor)
        found, count = self._identify(frame, boxes, timer)
        count = with_attachments(count, found.objects)
        return Sight(
            frame,
            count.in_view,
            count.parts,
            found.circles,
            count.track_ids,
            count.outlines + finder.viewport.ovals(found.objects, count.track_ids),
            count.line,
            finder.viewport.region,
            finder.belt_marks(frame),
            monitor.report() if monitor else None,
            self._lay_lanes(count.line),
        )

    def learn(self, sight: Sight) -> None:
        """Do what only later frames need."""
        self._finder.scene.learn()
        if monitor := self._monitor:
            if shift := monitor.check_fiducial(sight.frame.image):
                self._follow_camera(shift, monitor)
            self._find_belt(sight.frame, monitor)
            monitor.check_lighting(sight.frame, sight.circles, sight.in_view)

    def finish(self) -> list[Part]:
        """The records of the parts that have none yet."""
        return []

    def renew(self, part_id: int) -> None:  # noqa: B027 - only a stream meets a part again
        """What was taken for this part, come back into view, has proved to be another."""

    def change_rules(self, rules: Rules) -> None:
        self._finder.change_rules(rules)

    @abstractmethod
    def _identify(self, frame: Frame, boxes: np.ndarray | None, timer: StageTimer) -> tuple[Found, FrameCount]:
        """Find the objects, and say which part each is."""

    def _lay_lanes(self, line: tuple[Point, Point] | None) -> Lanes | None:
        if not self._lanes:
            return None
        monitor = self._monitor
        return self._lanes.lay(line, monitor.belt, monitor.shift) if monitor else self._lanes.lay(line, None, 0j)

    def _on_belt(self, found: Found, timer: StageTimer) -> Found:
        if self._monitor:
            found = found._replace(objects=self._monitor.on_belt(found.objects))
        timer.lap("objects")
        return found

    def _find_belt(self, frame: Frame, monitor: SceneMonitor, heading: complex | None = None) -> bool:
        """Says whether the belt's edges have been found or given up."""
        has_changed = monitor.check_belt(frame.image, self._finder.viewport.roi, heading)
        if has_changed:
            self._finder.keep_to(monitor.belt)
        return has_changed

    def _follow_camera(self, shift: CameraShift, monitor: SceneMonitor) -> None:
        self._finder.follow_camera(shift, monitor.shift, monitor.belt)


class PicturePerception(Perception):
    """Each picture on its own, as a trigger or a still is: every part in it is due its record at once."""

    each_alone = True

    def start(self, first: Frame) -> None:
        resolve_view(self._job.config.counting.region, *first.size)
        super().start(first)
        if self._monitor:  # no later frame can make up for this one
            self._find_belt(first, self._monitor)

    def _identify(self, frame: Frame, boxes: np.ndarray | None, timer: StageTimer) -> tuple[Found, FrameCount]:
        found = self._on_belt(self._finder.find(frame, boxes, None, 0j, timer), timer)
        count = parts_of_picture(found.objects, frame, self._finder.part_px, self._first_id)
        self._first_id += len(count.parts)
        automaton = self._finder.detector.finder
        if automaton and not self._finder.scene.foreign:
            check_picture(automaton.undersized, count.in_view, self._board)
        timer.lap("track")
        return found, count


class StreamPerception(Perception):
    """Follows parts from frame to frame. Each is due its one record at the counting line."""

    each_alone = False

    def __init__(self, job: Job, rules: Rules | None, board: NoticeBoard, first_id: int = 1) -> None:
        super().__init__(job, rules, board, first_id)
        self._counter: PartCounter | None = None
        self._searched: Found | None = None  # the last frame that was no repeat
        self._undersized = UndersizedWatch(board)
        self._squash = SquashWatch(board)
        self._has_counted = False

    @property
    def next_id(self) -> int:
        return self._counter.next_id if self._counter else self._first_id

    @property
    def glimpses(self) -> int:
        return int(self._counter.tracker.scene["glimpses"]) if self._counter else 0

    def start(self, first: Frame) -> None:
        job = self._job
        job.require_streams()
        counter = PartCounter(job.config.counting, *first.size, self._board, self._first_id)
        super().start(first)
        self._counter = counter

    def learn(self, sight: Sight) -> None:
        assert self._counter
        finder, automaton = self._finder, self._finder.detector.finder
        self._has_counted |= any(part.crossed for part in sight.due)
        if automaton:
            finder.detector.learn()
            places, _ = finder.viewport.to_picture(self._counter.places, 0j)
            picture = Picture(automaton.pyramid, automaton.model)
            self._counter.watch_line(picture, places, finder.viewport.rectification.points_from_image)
            if not (self._has_counted or finder.scene.foreign):
                self._undersized.check(automaton.undersized)
            if sight.due and not self._job.calibration and self._squash.is_due():
                self._squash.check(finder.detector.ovalities)
        super().learn(sight)

    def finish(self) -> list[Part]:
        return self._counter.finish() if self._counter else []

    def renew(self, part_id: int) -> None:
        assert self._counter
        self._counter.renew(part_id)

    def _identify(self, frame: Frame, boxes: np.ndarray | None, timer: StageTimer) -> tuple[Found, FrameCount]:
        finder, counter = self._finder, self._counter
        assert counter

        # Predict where each object that is being followed should be now.
        predictions = counter.predict(frame.index, frame.image)
        predictions, belt_step = finder.viewport.to_picture(predictions, counter.tracker.belt_step)
        timer.lap("track")

        # Search from there, unless the picture only repeats the last that was searched.
        found = self._searched
        if found is None or not counter.tracker.is_repeat(found.frame, frame):
            found = self._searched = self._on_belt(finder.find(frame, boxes, predictions, belt_step, timer), timer)

        count = counter.update(found.objects, frame.index, frame.time_s)
        if found.frame is frame:
            finder.detector.follow(counter.rows)
        timer.lap("track")
        return found, count

    def _find_belt(self, frame: Frame, monitor: SceneMonitor, heading: complex | None = None) -> bool:
        assert self._counter
        has_changed = super()._find_belt(frame, monitor, self._counter.heading)
        if has_changed:
            self._counter.keep_to(monitor.belt)
        return has_changed

    def _follow_camera(self, shift: CameraShift, monitor: SceneMonitor) -> None:
        """The line and the tracks move too."""
        assert self._counter
        super()._follow_camera(shift, monitor)
        self._counter.move(shift.step, Bounds.of(*self._finder.viewport.roi), shift.unseen_frames)
