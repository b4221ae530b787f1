"""The first half of a pipeline step: find the objects, and identify each as a part. Nothing here measures or judges."""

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
from lastream.scene.monitoring.undersized import UndersizedWatch, warn_of_undersized
from lastream.scene.segmentation.stored import SceneSettings
from lastream.scene.stills import parts_of_picture
from lastream.tracking.counter import FrameCount, PartCounter
from lastream.tracking.lanes import LaneLayout
from lastream.tracking.line_watch import SearchedPicture
from lastream.tracking.zone import Region, resolve_view
from lastream.values.frame import Frame
from lastream.values.geometry import Bounds, Circle, Lanes, Point
from lastream.values.notices import NoticeBoard
from lastream.values.part import Contour, Part, PartInView


class Sight(NamedTuple):
    """The parts and circles that were found in one frame, in the pixels of the whole image."""

    frame: Frame
    in_view: list[PartInView]
    due: list[Part]  # the parts that get their record in this frame, not yet measured or judged
    circles: list[Circle]
    track_ids: list[int | None]  # for each circle, the id of its part
    outlines: Sequence[Contour] = ()
    line: tuple[Point, Point] | None = None
    region: Region | None = None
    belt_marks: BeltMarks | None = None
    scene: SceneState | None = None
    lanes: Lanes | None = None


class Perception(ABC):
    """Finds and identifies the parts in frames of one size.

    Call `see` with each frame, and `learn` once its result has been published. `rules` are used only to tell what the
    part is like. Parts are numbered from `first_id`.
    """

    is_still: bool  # whether each frame is a still, and not part of a stream

    def __init__(self, job: Job, rules: Rules | None, board: NoticeBoard, first_id: int = 1) -> None:
        config = job.config
        self._job = job
        self._board = board
        self._first_id = first_id
        self._finder = ObjectFinder(job, rules, board, self.is_still)
        needs_monitor = config.belt.find or config.fiducial.picture or config.lighting.watch
        self._monitor = SceneMonitor(config.belt, config.fiducial, config.lighting, board) if needs_monitor else None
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
        """The number of whole round objects that were seen too briefly to become parts."""
        return 0

    def start(self, first: Frame) -> None:
        """Prepare for frames like this one, before the first `see`. Raises ConfigError if the job does not fit it."""
        counting = self._job.config.counting
        self._lanes = LaneLayout(counting, first.size, self.is_still) if counting.lanes else None
        self._finder.start(first.size)

    def see(self, frame: Frame, timer: StageTimer, boxes: np.ndarray | None = None) -> Sight:
        """Find and identify the parts in a frame. `boxes` are another detector's, as `checked_boxes` returns them."""
        finder = self._finder
        monitor = self._monitor
        if monitor:
            shift = monitor.check_for_bump(frame.image)
            if shift:
                self._follow_camera(shift, monitor)
        found, count = self._identify(frame, boxes, timer)
        count = with_attachments(count, found.objects)
        return Sight(
            frame=frame,
            in_view=count.in_view,
            due=count.parts,
            circles=found.circles,
            track_ids=count.track_ids,
            outlines=count.outlines + finder.viewport.ovals(found.objects, count.track_ids),
            line=count.line,
            region=finder.viewport.region,
            belt_marks=finder.belt_marks(frame),
            scene=monitor.report() if monitor else None,
            lanes=self._lay_lanes(count.line),
        )

    def learn(self, sight: Sight) -> None:
        """Do the work that only later frames need: update the background, and check the camera, belt and lighting."""
        self._finder.scene.learn()
        monitor = self._monitor
        if not monitor:
            return
        shift = monitor.check_fiducial(sight.frame.image)
        if shift:
            self._follow_camera(shift, monitor)
        self._find_belt(sight.frame, monitor)
        monitor.check_lighting(sight.frame, sight.circles, sight.in_view)

    def finish(self) -> list[Part]:
        """At the end of a stream, return the records of the parts that have none yet."""
        return []

    def release_id(self, part_id: int) -> None:  # noqa: B027 - only a stream meets a part again
        """The track with this id has proved to follow another part, so give it a new id and a record of its own."""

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

    def _keep_on_belt(self, found: Found, timer: StageTimer) -> Found:
        """Drop the objects that lie beside the belt, and the fiducial mark."""
        if self._monitor:
            found = found._replace(objects=self._monitor.on_belt(found.objects))
        timer.lap("objects")
        return found

    def _find_belt(self, frame: Frame, monitor: SceneMonitor, heading: complex | None = None) -> bool:
        """Look for the belt's edges. Returns whether they have just been found or given up."""
        has_changed = monitor.check_belt(frame.image, self._finder.viewport.roi, heading)
        if has_changed:
            self._finder.restrict_to_belt(monitor.belt)
        return has_changed

    def _follow_camera(self, shift: CameraShift, monitor: SceneMonitor) -> None:
        self._finder.follow_camera(shift, monitor.shift, monitor.belt)


class PicturePerception(Perception):
    """For stills and triggered pictures. Each is on its own, and every part in it gets its record at once."""

    is_still = True

    def start(self, first: Frame) -> None:
        resolve_view(self._job.config.counting.region, *first.size)  # raises ConfigError if the region does not fit
        super().start(first)
        if self._monitor:  # the first picture cannot wait for later ones to show the belt
            self._find_belt(first, self._monitor)

    def _identify(self, frame: Frame, boxes: np.ndarray | None, timer: StageTimer) -> tuple[Found, FrameCount]:
        found = self._finder.find(frame, boxes, None, 0j, timer)
        found = self._keep_on_belt(found, timer)
        count = parts_of_picture(found.objects, frame, self._finder.part_px, self._first_id)
        self._first_id += len(count.parts)
        rim_finder = self._finder.detector.finder
        if rim_finder and not self._finder.scene.foreign:
            warn_of_undersized(rim_finder.undersized, count.in_view, self._board)
        timer.lap("track")
        return found, count


class StreamPerception(Perception):
    """For streams. It follows parts from frame to frame, and each gets its one record at the counting line."""

    is_still = False

    def __init__(self, job: Job, rules: Rules | None, board: NoticeBoard, first_id: int = 1) -> None:
        super().__init__(job, rules, board, first_id)
        self._counter: PartCounter | None = None
        self._last_found: Found | None = None  # in the last frame that was not a repeated picture
        self._undersized_watch = UndersizedWatch(board)
        self._squash_watch = SquashWatch(board)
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
        finder = self._finder
        rim_finder = self._finder.detector.finder
        self._has_counted |= any(part.crossed for part in sight.due)
        if rim_finder:
            finder.detector.learn()
            places, _ = finder.viewport.to_picture(self._counter.places, 0j)
            picture = SearchedPicture(rim_finder.pyramid, rim_finder.model)
            self._counter.watch_line(picture, places, finder.viewport.rectification.points_from_image)
            if not (self._has_counted or finder.scene.foreign):
                self._undersized_watch.check(rim_finder.undersized)
            if sight.due and not self._job.calibration and self._squash_watch.is_due():
                self._squash_watch.check(finder.detector.ovalities)
        super().learn(sight)

    def finish(self) -> list[Part]:
        return self._counter.finish() if self._counter else []

    def release_id(self, part_id: int) -> None:
        assert self._counter
        self._counter.release_id(part_id)

    def _identify(self, frame: Frame, boxes: np.ndarray | None, timer: StageTimer) -> tuple[Found, FrameCount]:
        finder = self._finder
        counter = self._counter
        assert counter

        # Predict where each object that is being followed should be now.
        predictions = counter.predict(frame.index, frame.image)
        predictions, belt_step = finder.viewport.to_picture(predictions, counter.tracker.belt_step)
        timer.lap("track")

        # Search from there, unless the picture only repeats the last that was searched.
        found = self._last_found
        if found is None or not counter.tracker.is_repeat(found.frame, frame):
            found = finder.find(frame, boxes, predictions, belt_step, timer)
            found = self._keep_on_belt(found, timer)
            self._last_found = found

        count = counter.update(found.objects, frame.index, frame.time_s)
        if found.frame is frame:
            finder.detector.follow(counter.rows)
        timer.lap("track")
        return found, count

    def _find_belt(self, frame: Frame, monitor: SceneMonitor, heading: complex | None = None) -> bool:
        assert self._counter
        has_changed = super()._find_belt(frame, monitor, self._counter.heading)
        if has_changed:
            self._counter.restrict_to_belt(monitor.belt)
        return has_changed

    def _follow_camera(self, shift: CameraShift, monitor: SceneMonitor) -> None:
        """Move the counting line and the tracks with the camera too."""
        assert self._counter
        super()._follow_camera(shift, monitor)
        self._counter.move(shift.step, Bounds.of(*self._finder.viewport.roi), shift.unseen_frames)
