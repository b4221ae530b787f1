"""The whole algorithm: one frame in, one result out. docs/architecture.md follows a frame through it.

`Pipeline` is what users hold. The step itself is in series.py: perception, and then decision.
A step has no threads and no I/O, and no decision in it reads a clock, so a replay is exact.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from lastream.config import Config
from lastream.config.job import Job, JobSpec
from lastream.detection.part_model import PartModelSettings
from lastream.imaging.planes import check_image
from lastream.inspection.check import CheckFunction
from lastream.inspection.inspector import exercise_calibrated_gauge, exercise_gauge
from lastream.kernels.copying import Copyable
from lastream.pipeline.decision import Decision
from lastream.pipeline.result import Result
from lastream.pipeline.series import Series
from lastream.scene.model import exercise_foreign, exercise_patterns
from lastream.scene.segmentation.stored import SceneSettings
from lastream.tracking.counter import exercise_counter
from lastream.values.batch import Batch
from lastream.values.frame import Frame, MissedPicture, mask_as_picture
from lastream.values.part import Part, Tally
from lastream.values.trigger import Trigger


class Pipeline(Copyable):
    """Finds, tracks, counts, measures and judges the parts in a stream of frames. Use it from one thread at a time.

    Args:
        job: The path of a job file, a dict of its sections, or None to count with the defaults.
        checks: Functions that get a `PartView` of each part, and return None, a reason to fail it, or measurements.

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

    def __init__(self, job: JobSpec = None, checks: Iterable[CheckFunction] = ()) -> None:
        self._job = Job.of(job, checks)
        _load_kernels(self._job)
        self._series = Series(self._job, Decision(self._job), self._job.is_triggered)

    @property
    def config(self) -> Config:
        """The job, with its defaults."""
        return self._job.config

    @property
    def job_id(self) -> str:
        """A short hash of all that decides a verdict: the job, and after a + your checks."""
        return self._job.id

    @property
    def job_number(self) -> int:
        """The job's number in a folder of jobs, or else 0."""
        return self._job.number

    @property
    def totals(self) -> Tally:
        """The running totals of the parts."""
        return self._series.decision.totals

    @property
    def triggers(self) -> Tally:
        """The totals of the pictures, in triggered mode."""
        return self._series.decision.triggers

    @property
    def recipe_number(self) -> int:
        """The number of the recipe in force. It starts at 1, and rises with each change."""
        return self._series.decision.recipe_number

    @property
    def glimpses(self) -> int:
        """How many whole round objects this stream has shown too briefly for them to become parts."""
        return self._series.perception.glimpses

    @property
    def part_model(self) -> PartModelSettings | None:
        """What has been learned of the part, as a job's `part_model` section. None until a part has moved."""
        return self._series.perception.part_model

    @property
    def scene_model(self) -> SceneSettings | None:
        """What has been learned of the scene, as a job's `scene` section. None for a job that only counts."""
        return self._series.perception.scene_model

    def step(self, frame: Frame | np.ndarray, *, boxes: ArrayLike | None = None, defer: bool = False) -> Result:
        """Process the next frame of the stream.

        Args:
            frame: A `Frame`, or a grey or BGR image of 8 or 16 bits. An image is copied, so its buffer may be reused.
            boxes: The parts that another detector found in it, as rows of left, top, right and bottom. Each box is
                counted, with our own outline if one fits it. A job that only counts ignores all other objects.
            defer: Return as soon as the result is known, and leave the work for later frames to `run_deferred`.

        Raises:
            InputError: It is no image, its size differs from that of the frames before, or the boxes are malformed.
            ConfigError: The region, the counting line or the calibration does not fit it.
        """
        if self._series.is_finished:
            check_image(frame.image if isinstance(frame, Frame) else frame)
            self._series = self._new_series(self._job.is_triggered)
        result = self._series.step(frame, boxes)
        if not defer:
            self._series.run_deferred()
        return result

    def run_deferred(self) -> None:
        """Do the last frame's work that only later results need. A live station does so while it waits for a frame."""
        self._series.run_deferred()

    def finish(self) -> list[Part]:
        """End the stream, and return the records of the parts that have none yet. A later step starts a new stream."""
        return self._series.finish()

    def miss(self, picture: MissedPicture) -> Trigger:
        """Count a trigger that had no picture, and return its result."""
        return self._series.decision.miss(picture)

    def inspect(self, image: Frame | np.ndarray, *, boxes: ArrayLike | None = None) -> Result:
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
        return self._new_series(is_still=True).step(image, boxes)

    def change_recipe(self, job: Job) -> None:
        """Switch to the recipe of another version of the job. Parts that are in view finish on the old one."""
        job = job.with_checks_of(self._job)
        self._series.decision.change_recipe(job)
        assert job.rules
        self._series.perception.change_rules(job.rules)
        self._job = job

    def begin_lot(self, lot: str) -> None:
        """Give this lot to the parts that are recorded from now on. A new lot begins with batch 1."""
        self._series.decision.begin_lot(lot)

    def resume_batch(self, number: int, parts: int) -> None:
        """Continue a batch of this lot that an earlier run left with so many parts in it."""
        self._series.decision.batch = Batch(number, parts)

    def begin_shift_check(self, parts: int) -> None:
        """Treat the next so many parts that cross, or pictures with parts, as known bad ones. 0 ends a check early."""
        self._series.decision.shift_check_left = parts

    def change_job(self, job: JobSpec) -> list[Part]:
        """End the stream as `finish` does, and continue with another job. Totals, ids and your own checks are kept."""
        new = job.with_checks_of(self._job) if isinstance(job, Job) else Job.of(job, self._job.own_checks)
        _load_kernels(new)
        left_over = self.finish()
        decision = Decision(new, self.recipe_number + 1, self._series.decision.lot)
        decision.continue_from(self._series.decision)
        self._series = Series(new, decision, new.is_triggered, self._series.perception.next_id)
        self._job = new
        return left_over

    def class_number(self, part: Part) -> int:
        """Return the position of the part's product or class in the job's list, from 1, or 0 if it has none."""
        return self._series.decision.class_number(part)

    def _new_series(self, is_still: bool) -> Series:
        """Return a series that has seen no frame yet, under the recipe in force."""
        decision = Decision(self._job, self.recipe_number, self._series.decision.lot)
        return Series(self._job, decision, is_still)


def _load_kernels(job: Job) -> None:
    exercise_counter()
    exercise_patterns()
    if job.gauges:
        exercise_gauge()
        exercise_foreign()
    if job.calibration and not job.calibration.is_bare_scale:
        exercise_calibrated_gauge()
