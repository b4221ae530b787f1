"""The path from a frame to its result, which streams, triggers and stills all take: perception, then decision."""

import numpy as np
from numpy.typing import ArrayLike

from lastream.config.job import Job
from lastream.pipeline.decision import Decision
from lastream.pipeline.intake import Intake, checked_boxes
from lastream.pipeline.perception import PicturePerception, Sight, StreamPerception
from lastream.pipeline.result import Result
from lastream.pipeline.timing import DEFERRED_STAGES, StageTimer
from lastream.sources.source import DEFAULT_FPS
from lastream.values.frame import Frame
from lastream.values.notices import NoticeBoard
from lastream.values.part import Part


class Series:
    """The frames that one job sees from one camera: a stream, or pictures that are each judged alone.

    A still is a series of one picture.
    """

    def __init__(self, job: Job, decision: Decision, is_still: bool, first_id: int = 1) -> None:
        self._board = NoticeBoard()
        self._intake = Intake(job.config.source.fps or DEFAULT_FPS)
        kind = PicturePerception if is_still else StreamPerception
        self.perception = kind(job, job.rules, self._board, first_id)
        self.decision = decision
        self.is_finished = False
        self._pending: tuple[Sight, Result] | None = None  # of the last frame, until its deferred work is done

    def step(self, given: Frame | np.ndarray, given_boxes: ArrayLike | None = None) -> Result:
        """Process a frame as far as its result. The rest of its work is left to `run_deferred`."""
        self.run_deferred()
        timer = StageTimer()
        frame = self._intake.frame_of(given)
        boxes = None if given_boxes is None else checked_boxes(given_boxes, frame.size)
        if self._intake.last is None:
            self.perception.start(frame)
        self._intake.last = frame

        seen = self.perception.see(frame, timer, boxes)
        judge = self.decision.judge_picture if self.perception.is_still else self.decision.judge
        sight, parts, trigger = judge(seen)
        timer.lap("gauge")

        notices, alarms = self._board.take()
        result = Result(
            frame=frame,
            circles=sight.circles,
            track_ids=sight.track_ids,
            in_view=sight.in_view,
            parts=parts,
            totals=self.decision.totals,
            trigger=trigger,
            judged=self.decision.judged_in_view,
            outlines=sight.outlines,
            line=sight.line,
            region=sight.region,
            scene=sight.scene,
            belt_marks=sight.belt_marks,
            lanes=sight.lanes,
            grades=self.decision.grades_in_view,
            batch=self.decision.batch if self.decision.batch_size else None,
            batch_size=self.decision.batch_size,
            notices=notices,
            alarms=alarms,
            stage_ms=timer.stage_ms,
            process_ms=timer.total_ms,
        )
        self._pending = seen, result
        return result

    def run_deferred(self) -> None:
        """Do the last frame's work that only later results need, unless that has been done."""
        if self._pending is None:
            return
        sight, result = self._pending
        self._pending = None
        timer = StageTimer(DEFERRED_STAGES)
        self.perception.learn(sight)
        timer.lap("learn")
        for part_id in self.decision.prepare(sight):
            self.perception.release_id(part_id)
        timer.lap("gauge_ahead")
        result.deferred_ms.update(timer.stage_ms)

    def finish(self) -> list[Part]:
        """End the series, and return the records of the parts that have none yet.

        Before its first frame, do nothing.
        """
        if self._intake.last is None or self.is_finished:
            return []
        self.run_deferred()
        self.is_finished = True
        return self.decision.finish(self.perception.finish())
