"""The whole algorithm: one frame in, one result out. docs/architecture.md follows a frame through it.

A step has no threads and no I/O, and no decision in it reads a clock, so a replay is exact.
"""

import copy
from collections.abc import Iterable
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from lastream.config.job import Job, JobSpec
from lastream.detection.detections import Detections
from lastream.detection.ovals.finder import OvalFinder, exercise_ovals
from lastream.detection.ovals.part_model import PartModel, PartModelSettings
from lastream.detector import GAVE_UP, Detector
from lastream.imaging.planes import check_image
from lastream.inspection.check import CheckFunction
from lastream.inspection.inspector import Inspector, exercise_gauge
from lastream.inspection.recipe import Recipe
from lastream.pipeline.result import DEFERRED_STAGES, STAGES, Result
from lastream.scene.monitoring.fiducial import CameraShift
from lastream.scene.monitoring.monitor import SceneMonitor
from lastream.scene.monitoring.squashed import SquashWatch
from lastream.scene.monitoring.undersized import UndersizedWatch
from lastream.scene.segmentation.carrier import parts_in_carrier
from lastream.scene.segmentation.holes import HoleFilter, exercise_patterns
from lastream.scene.segmentation.segmenter import Segmenter, exercise_segmenter
from lastream.scene.stills import StillCounter
from lastream.scene.viewport import Viewport
from lastream.sources.source import DEFAULT_FPS
from lastream.tracking.counter import PartCounter, exercise_counter
from lastream.values.errors import ConfigError, InputError
from lastream.values.frame import Frame, MissedPicture, mask_as_picture, white_level_of
from lastream.values.geometry import Bounds, Circle
from lastream.values.notices import NoticeBoard
from lastream.values.part import Part, Tally
from lastream.values.trigger import Trigger

SAME_SIZE = 0.1  # after a change to a recipe whose parts differ by more, the belt and the part are learned again
HINT_PX = 3  # after a longer jump of the camera, the last frame's circles would mislead the detector


class Pipeline:
    """Finds, tracks, counts, measures and judges the parts in a stream of frames. Use it from one thread at a time.

    Args:
        job: The path of a job file, a dict of its sections, or None to count with the defaults.
        checks: Functions that get a `PartView` of each part, and return None to pass it or a reason to fail it.

    Raises:
        ConfigError: The job cannot be used.

    >>> import lastream
    >>> pipeline = lastream.Pipeline({"part": {"outer_diameter_px": {"min": 59, "max": 61}}})
    >>> belt = "sim:paced=false,frames=90,min_diameter_px=60,max_diameter_px=60"
    >>> parts = [part for frame in lastream.open_source(belt) for part in pipeline.step(frame).parts]
    >>> parts += pipeline.finish()
    >>> parts[0].verdict == "PASS", round(parts[0].values["outer_diameter_px"])
    (True, 60)
    """

    _viewport: Viewport  # these two depend on the image's size, so the first frame makes them
    _counter: PartCounter

    def __init__(self, job: JobSpec = None, checks: Iterable[CheckFunction] = ()) -> None:
        self.recipe_number = 1  # of the recipe in force
        self._take(Job.of(job, checks))

    def _take(self, job: Job) -> None:
        self._job, self.config, self._rules = job, job.config, job.rules
        exercise_counter()
        exercise_ovals()
        exercise_patterns()
        if job.gauges:
            exercise_gauge()
            exercise_segmenter()
        self._reset()

    @property
    def glimpses(self) -> int:
        """Whole round objects of this stream that were seen too briefly to become parts."""
        return int(self._counter.tracker.scene["glimpses"]) if self._last_frame else 0

    @property
    def part_model(self) -> PartModelSettings | None:
        """What this stream has taught of its part, as a job's `part_model` section. None until a part has moved."""
        return self._ovals.model.settings

    def _reset(self, is_still: bool = False) -> None:
        """Forget every frame."""
        config = self.config
        self.totals, self._first_id = self._job.tally, 1
        self.triggers = Tally.empty(judging=self._job.is_triggered)  # the totals of the pictures, in triggered mode
        self._is_still = is_still = is_still or self._job.is_triggered
        self._finished = False
        self._last_frame: Frame | None = None
        self._searched: _Searched | None = None
        self._pending: Result | None = None
        self._board = NoticeBoard()
        self._detector = Detector.from_settings(config.detector)
        wanted = config.detector
        self._ovals = OvalFinder(wanted.min_radius_px, wanted.max_radius_px, wanted.seed, config.part_model, is_still)
        self._undersized = UndersizedWatch(self._board)
        self._squash = SquashWatch(self._board)
        self._segmenter: Segmenter | None = None
        self._hole_filter = HoleFilter()
        self._inspector = Inspector(self._rules, self.recipe_number) if self._rules else None
        monitors = config.belt.find or config.fiducial.picture or config.lighting.watch
        self._monitor = SceneMonitor(config.belt, config.fiducial, config.lighting, self._board) if monitors else None

    def step(self, frame: Frame | np.ndarray, *, defer: bool = False) -> Result:
        """Process the next frame of the stream.

        Args:
            frame: A `Frame`, or a grey or BGR image of 8 or 16 bits. An image is copied, so its buffer may be reused.
            defer: Return as soon as the result is known, and leave the work for later frames to `run_deferred`.

        Raises:
            InputError: It is no image, or its size differs from that of the frames before.
            ConfigError: The region, the counting line or the calibration does not fit it.
        """
        self.run_deferred()
        timer = _StageTimer(STAGES)
        frame = self._admit(frame)
        viewport, monitor = self._viewport, self._monitor
        if monitor:
            self._follow_camera(monitor.check_for_bump(frame.image), monitor)
            if monitor.fiducial_unseen:
                self._counter.expect_camera_shift()

        # Predict: where each object that is being followed should be now.
        predictions, belt_step = self._predict(frame)
        timer.lap("track")

        # Detect and segment, unless the picture only repeats the last that was searched.
        last = self._searched
        if last is None or not self._counter.tracker.is_repeat(last.frame, frame):
            self._searched = last = self._search(frame, predictions, belt_step, timer)
        (_, circles, detections), segmenter = last, self._segmenter

        # Track: objects keep their identity from frame to frame, and get their one record at the counting line.
        count = self._counter.update(detections, frame.index, frame.time_s)
        if last.frame is frame:
            self._detector.follow(self._counter.rows)
        if segmenter and count.machinery:
            segmenter.ignore([viewport.rectification.points_from_image(outline) for outline in count.machinery])
        timer.lap("track")

        # Measure, check and judge the parts that were recorded.
        parts = count.parts
        marks = None
        if segmenter and segmenter.patterns:
            marks = viewport.marks(frame, segmenter.patterns[0], segmenter.cell_px)
        if self._inspector:
            self._inspector.measure(frame, count.in_view, parts, marks)
            self._inspector.check(parts)
            parts = self._inspector.judge(parts)
        parts = self._total(parts)
        trigger = self._judge_picture(frame, parts) if self._job.is_triggered else None
        timer.lap("gauge")

        scene = monitor.report() if monitor else None
        notices, alarms = self._board.take()
        self._pending = result = Result(
            frame=frame,
            circles=circles,
            track_ids=count.track_ids,
            in_view=count.in_view,
            parts=parts,
            totals=self.totals,
            trigger=trigger,
            judged=self._inspector.judged_in_view if self._inspector else {},
            outlines=count.outlines + viewport.ovals(detections, count.track_ids),
            line=count.line,
            region=viewport.region,
            scene=scene,
            belt_marks=marks,
            notices=notices,
            alarms=alarms,
            stage_ms=timer.stage_ms,
            process_ms=timer.total_ms,
        )
        if not defer:
            self.run_deferred()
        return result

    def run_deferred(self) -> None:
        """Do what only later results need of the last frame. A live station does so while it waits for the next."""
        result, self._pending = self._pending, None
        if result is None:
            return
        timer = _StageTimer(DEFERRED_STAGES)
        if (finder := self._detector.finder) and not self._is_still:
            self._ovals.learn(self._counter.tracks_of, finder.reward)
            if not (self.totals.counted or self._segmenter):
                self._undersized.check(finder.undersized)
            if result.parts and not self._job.calibration and self._squash.is_due():
                self._squash.check(self._detector.ovalities)
        if self._segmenter:
            self._segmenter.run_deferred()
        if monitor := self._monitor:
            self._follow_camera(monitor.check_fiducial(result.frame.image), monitor)
            self._find_belt(result.frame, monitor)
            monitor.check_lighting(result.frame, result.circles, result.in_view)
        timer.lap("learn")
        if self._inspector:
            self._inspector.run_deferred(result.line)
            for part_id in self._inspector.find_substitutes():
                self._counter.renew(part_id)
        timer.lap("gauge_ahead")
        result.deferred_ms.update(timer.stage_ms)

    def finish(self) -> list[Part]:
        """End the stream, and give the records of the parts that have none yet. A later step starts a new stream."""
        if self._last_frame is None or self._finished:
            return []
        self.run_deferred()
        parts, self._finished = self._counter.finish(), True
        if self._inspector:
            self._inspector.measure_again(parts)
            self._inspector.check(parts)
            parts = self._inspector.judge(parts)
        return self._total(parts)

    def miss(self, picture: MissedPicture) -> Trigger:
        """The result of a trigger that had no picture."""
        trigger = Trigger.missed(picture, self.recipe_number, self._job.number)
        self.triggers = self.triggers.plus_kinds({trigger.kind: 1})
        return trigger

    def inspect(self, image: Frame | np.ndarray) -> Result:
        """Process one picture on its own, which leaves the stream as it was. Every part in it is recorded.

        >>> import cv2, lastream, numpy as np
        >>> image = cv2.circle(np.zeros((200, 300), np.uint8), (150, 100), 40, 180, -1, cv2.LINE_AA)
        >>> def is_bright(view):
        ...     return None if np.median(view.image[view.mask]) > 200 else "too_dark"
        >>> [(str(part.verdict), part.reasons) for part in lastream.Pipeline(checks=[is_bright]).inspect(image).parts]
        [('FAIL', ('too_dark',))]
        """
        if not isinstance(image, Frame):
            check_image(image)
            image = mask_as_picture(image)
        still = copy.copy(self)
        still._reset(is_still=True)
        return _without_pieces(still.step(image, defer=True), self._job)

    def change_recipe(self, recipe: Recipe) -> int:
        """Parts that are in view finish on the old one. Gives the new one's number, counted from 1."""
        if not (self._inspector and self._rules and self._job.judges):
            raise ConfigError("A recipe can only take the place of another.")
        old, self._rules = self._rules, self._job.rules_for(recipe)
        if self._last_frame:
            old_px, new_px = (rules.part_px(*self._viewport.size) or 0 for rules in (old, self._rules))
            if abs(new_px - old_px) > SAME_SIZE * old_px:
                self._renew_segmenter()
                self._ovals.model = PartModel()
        self.recipe_number += 1
        self._inspector.change_rules(self._rules, self.recipe_number)
        self.totals = self.totals.going_on_as(Tally.empty(True, list(recipe.products)))
        return self.recipe_number

    def change_job(self, job: JobSpec) -> list[Part]:
        """End the stream as `finish` does, and go on with another job. Totals and ids go on too."""
        new, left_over = Job.of(job), self.finish()
        totals, triggers = self.totals, self.triggers
        first_id = self._counter.next_id if self._last_frame else self._first_id
        self.recipe_number += 1
        self._take(new)
        self.totals, self.triggers, self._first_id = totals.going_on_as(new.tally), triggers, first_id
        return left_over

    def class_number(self, part: Part) -> int:
        """The place of its product or class in the job, from 1. It is 0 for a part that is of none."""
        rules, model = self._rules, self.config.identify.model
        names = list(model.names) if model else [product.product for product in rules.products] if rules else []
        return names.index(part.class_name) + 1 if part.class_name in names else 0

    def _predict(self, frame: Frame) -> tuple[np.ndarray | None, complex]:
        """In the picture's pixels. Nothing is followed from one still to the next."""
        counter = self._counter
        if isinstance(counter, StillCounter):
            counter.frame, counter.part_px = frame, self._rules.part_px(*self._viewport.size) if self._rules else None
            return None, 0j
        return self._viewport.to_picture(counter.predict(frame.index, frame.image), counter.tracker.belt_step)

    def _search(
        self, frame: Frame, predictions: np.ndarray | None, belt_step: complex, timer: "_StageTimer"
    ) -> "_Searched":
        # Detect: Canny's edges, then the automaton, warm-started from the predictions. Circles first, then ovals.
        picture = self._viewport.rectify(frame.image)
        circles, rounds = self._detector.search(picture, frame.index, predictions, belt_step, self._ovals)
        if self._detector.gave_up:
            self._board.warn("search given up", GAVE_UP, "tracking")
        timer.lap("edges")
        timer.move(self._detector.stage_ms["search"], "edges", "search")

        # Segment: concentric circles are one object. With a recipe, so is whatever else stands out from the belt.
        detections, segmenter = self._segment(picture, circles, rounds, frame.white_level), self._segmenter
        circles, detections = self._viewport.to_image(circles, detections, segmenter.cell_px if segmenter else 1)
        if self._monitor:
            detections = self._monitor.on_belt(detections)
        timer.lap("objects")
        return _Searched(frame, circles, detections)

    def _segment(self, picture: np.ndarray, circles: list[Circle], rounds: Detections, white_level: int) -> Detections:
        if self.config.counting.carrier:
            return parts_in_carrier(circles, self._rules.diameters_px(*self._viewport.size) if self._rules else None)
        seen = picture, circles, rounds, white_level, finder.pyramid if (finder := self._detector.finder) else None
        found = (self._segmenter or self._hole_filter).segment(*seen)
        # An earlier picture's background saves time, but must not be why this one is rejected.
        may_be_scene = self._is_still and any(each.cut or each.faint for each in found.special.values())
        if may_be_scene and self._segmenter and self._segmenter.is_seasoned:
            self._renew_segmenter()
            return self._segmenter.segment(*seen)
        return found

    def _total(self, parts: list[Part]) -> list[Part]:
        if self._job.number:
            parts = [replace(part, job=self._job.number, recipe=self.recipe_number) for part in parts]
        self.totals = self.totals.plus(parts)
        return parts

    def _judge_picture(self, frame: Frame, parts: list[Part]) -> Trigger:
        whole, expected = [part for part in parts if not part.piece_of], self.config.counting.expect_parts
        trigger = Trigger.of(frame, whole, expected, self.recipe_number, self._job.number)
        self.triggers = self.triggers.plus_kinds({trigger.kind: 1})
        return trigger

    def _admit(self, given: Frame | np.ndarray) -> Frame:
        """The frame with its white level decided, once it is known to fit the stream."""
        check_image(given.image if isinstance(given, Frame) else given)
        if self._finished:
            self._reset()
        last = self._last_frame
        if isinstance(given, Frame):
            frame = given
        else:
            index = last.index + 1 if last else 0
            frame = Frame(given.copy(), index, index / (self.config.source.fps or DEFAULT_FPS))
        if frame.image.itemsize > 1:
            known = max(frame.white_level, last.white_level if last else 0)
            frame = replace(frame, white_level=white_level_of(frame.image, known))
        height, width = frame.image.shape[:2]
        if last is None:
            self._start(frame, (width, height))
        elif (width, height) != (size := self._viewport.size):
            raise InputError(
                f"frame {frame.index} is {width}x{height}, but the frames before it are "
                f"{size[0]}x{size[1]}: parts cannot be followed through a change of size"
            )
        self._last_frame = frame
        return frame

    def _start(self, first: Frame, size: tuple[int, int]) -> None:
        counting = self.config.counting
        self._counter = (
            StillCounter(counting.region, first, None, self._first_id)
            if self._is_still
            else PartCounter(counting, *size, not self._job.segments, self._board, self._first_id)
        )
        self._viewport = Viewport(size, counting.region, self.config.view, self._job.calibration)
        self._renew_segmenter()
        if self._is_still and self._monitor:  # a stream finds its belt after the frame, for the frames to come
            self._find_belt(first, self._monitor)

    def _renew_segmenter(self) -> None:
        if not (self._rules and self._job.segments):
            return
        viewport, objects, calibration = self._viewport, self.config.objects, self._job.calibration
        mm_per_px = calibration.mm_per_px(*viewport.roi.points(0.5)[0].tolist()) if calibration else None
        self._segmenter = Segmenter(
            viewport.rectification.width,
            viewport.rectification.height,
            self._rules.diameters_px(*viewport.size),
            objects.least_px(mm_per_px),
            objects.min_contrast_levels,
            viewport.rectification.shown(),
        )
        self._segmenter.start_afresh(viewport.beside(self._monitor.belt if self._monitor else None))

    def _find_belt(self, frame: Frame, monitor: SceneMonitor) -> None:
        if monitor.check_belt(frame.image, self._viewport.roi, self._counter.heading):
            self._counter.keep_to(monitor.belt)
            if self._segmenter:
                self._segmenter.start_afresh(self._viewport.beside(monitor.belt))

    def _follow_camera(self, shift: CameraShift | None, monitor: SceneMonitor) -> None:
        """Move the region, the line, the tracks and the background with a camera that was bumped."""
        if shift is None:
            return
        before = self._viewport.rectification
        within = self._viewport.move(shift.step, monitor.shift)
        after = self._viewport.rectification
        self._counter.move(shift.step, Bounds.of(*self._viewport.roi), shift.unseen_frames)
        if abs(within) > HINT_PX:
            self._detector.reset()
        # If the shift was noticed late, the background has already learned from frames that did not fit it.
        if shift.unseen_frames or (after.width, after.height) != (before.width, before.height):
            self._renew_segmenter()
        elif self._segmenter:
            self._segmenter.move(within)


class _Searched(NamedTuple):
    frame: Frame
    circles: list[Circle]
    detections: Detections


class _StageTimer:
    def __init__(self, stages: tuple[str, ...]) -> None:
        self.stage_ms = dict.fromkeys(stages, 0.0)
        self._started_s = self._last_s = perf_counter()

    @property
    def total_ms(self) -> float:
        return 1e3 * (self._last_s - self._started_s)

    def lap(self, stage: str) -> None:
        last_s, self._last_s = self._last_s, perf_counter()
        self.stage_ms[stage] += 1e3 * (self._last_s - last_s)

    def move(self, ms: float, stage: str, to: str) -> None:
        """For a part of a lap that timed itself."""
        self.stage_ms[stage] -= ms
        self.stage_ms[to] += ms


def _without_pieces(still: Result, job: Job) -> Result:
    """What the class model found to be a piece of another part is no part itself."""
    hosts = {part.id: part.piece_of for part in still.parts if part.piece_of}
    parts = [part for part in still.parts if part.id not in hosts]
    return replace(
        still,
        track_ids=[number and hosts.get(number, number) for number in still.track_ids],
        in_view=[part for part in still.in_view if part.id not in hosts],
        parts=parts,
        totals=job.tally.plus(parts),
        outlines=[outline for outline in still.outlines if outline.part_id not in hosts],
    )
