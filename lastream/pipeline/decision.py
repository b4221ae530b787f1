"""The second half of a step: measure, check, judge and total the parts that perception has found."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lastream.config.job import Job
from lastream.inspection.inspector import Inspector
from lastream.pipeline.perception import Sight
from lastream.values.batch import Batch
from lastream.values.errors import ConfigError
from lastream.values.frame import MissedPicture
from lastream.values.geometry import Lanes
from lastream.values.part import Part, Tally
from lastream.values.trigger import Trigger
from lastream.values.verdict import Verdict


class Judgement(NamedTuple):
    sight: Sight  # updated by the checks, which may show that two objects are one part
    parts: list[Part]  # the records that were due, with their measurements and verdicts
    trigger: Trigger | None = None


class Decision:
    """Turns what perception has found into records with verdicts, and keeps the totals.

    For each frame of a stream call `judge`, or for each single picture `judge_picture`, and then `prepare`.
    """

    def __init__(self, job: Job, recipe_number: int = 1, lot: str = "") -> None:
        self._job = job
        self.recipe_number = recipe_number
        self.lot = lot
        self.shift_check_left = 0  # how many known bad parts, or pictures of them, are still to come
        self._job_ids = {recipe_number: job.id}  # by recipe number, as parts in view finish on their first recipe
        self.batch_size = job.config.counting.batch
        self._inspector = Inspector(job.rules, recipe_number, bool(job.config.grades)) if job.rules else None
        self.batch = Batch()
        self.grades_in_view: Mapping[int, str] = {}  # by part id
        self._lanes: Lanes | None = None  # in the last frame
        self.totals = job.empty_tally
        self.triggers = Tally.empty(judging=job.is_triggered)  # the totals of the pictures, in triggered mode

    @property
    def judged_in_view(self) -> Mapping[int, Part]:
        return self._inspector.judged_in_view if self._inspector else {}

    def judge(self, sight: Sight) -> Judgement:
        """Judge the parts that are due their records in one frame of a stream."""
        self._lanes = sight.lanes
        parts = self._label_and_count(self._inspect(sight))
        self._update_grades_in_view(sight, parts)
        return Judgement(sight, parts)

    def judge_picture(self, sight: Sight) -> Judgement:
        """Judge all the parts of one picture. An object that is a piece of another part gets no record of its own."""
        self._lanes = sight.lanes
        parts = self._inspect(sight)
        if hosts := {part.id: part.piece_of for part in parts if part.piece_of}:
            parts = [part for part in parts if part.id not in hosts]
            sight = _without_pieces(sight, hosts)
        expected = self._job.config.counting.expect_parts
        trigger = Trigger.of(sight.frame, parts, expected) if self._job.is_triggered else None
        # A picture is rejected as a whole, so then its good parts do not reach the box either.
        parts = self._label_and_count(parts, may_join_batch=trigger is None or trigger.verdict is Verdict.PASS)
        self._update_grades_in_view(sight, parts)
        return Judgement(sight, parts, self._label_and_count_trigger(trigger) if trigger else None)

    def miss(self, picture: MissedPicture) -> Trigger:
        """Count a trigger that had no picture, and return its result."""
        return self._label_and_count_trigger(Trigger.missed(picture))

    def prepare(self, sight: Sight) -> list[int]:
        """Gauge and check the parts on their way to the line.

        Return the ids of any recorded parts that seemed to have come back into view, but prove to be other parts.
        """
        if not self._inspector:
            return []
        self._inspector.run_deferred(sight.line)
        return self._inspector.find_substitutes()

    def finish(self, left: list[Part]) -> list[Part]:
        """Judge the parts that are left when a stream ends, in its last frame."""
        if self._inspector:
            self._inspector.measure_again(left)
            self._inspector.check(left)
            left = self._inspector.judge(left)
        return self._label_and_count(left)

    def change_recipe(self, job: Job) -> None:
        """Switch to another job's recipe. Parts that are in view finish on the old one. Raises ConfigError."""
        if not (self._inspector and self._job.judges and job.rules):
            raise ConfigError("A recipe can only take the place of another.")
        self._job = job
        self.batch_size = job.config.counting.batch
        self.recipe_number += 1
        self._job_ids[self.recipe_number] = job.id
        self._inspector.change_rules(job.rules, self.recipe_number)
        self.totals = self.totals.continued_for(job.empty_tally)

    def begin_lot(self, lot: str) -> None:
        if lot != self.lot:
            self.lot = lot
            self.batch = Batch()

    def continue_from(self, earlier: "Decision") -> None:
        """Take over the previous job's totals, and its batch too if it was a version of the same job."""
        job, before = self._job, earlier._job
        if job.name and (job.name, job.number) == (before.name, before.number):
            self.batch = earlier.batch
        self.totals = earlier.totals.continued_for(self._job.empty_tally)
        self.triggers = earlier.triggers

    def class_number(self, part: Part) -> int:
        """Return the position of the part's product or class in the job's list, from 1, or 0 if it has none."""
        if model := self._job.config.identify.model:
            names = list(model.names)
        else:
            names = [product.product for product in self._job.rules.products] if self._job.rules else []
        return names.index(part.class_name) + 1 if part.class_name in names else 0

    def _inspect(self, sight: Sight) -> list[Part]:
        """Show the inspector a frame, and return the records that are due with their measurements and verdicts."""
        if not self._inspector:
            return sight.due
        self._inspector.measure(sight.frame, sight.in_view, sight.due, sight.belt_marks)
        if not sight.due:
            return []
        self._inspector.check(sight.due)
        return self._inspector.judge(sight.due)

    def _label_and_count(self, parts: list[Part], may_join_batch: bool = True) -> list[Part]:
        if not parts:
            return parts
        placed = zip(parts, self._places_mm(parts), strict=True)
        parts = [self._labelled(part, place_mm, may_join_batch) for part, place_mm in placed]
        self.totals = self.totals.plus(parts)
        return parts

    def _places_mm(self, parts: list[Part]) -> list[Any]:
        calibration = self._job.calibration
        if not calibration:
            return [(None, None)] * len(parts)
        return list(calibration.to_mm(np.array([(part.x_px, part.y_px) for part in parts], float)).tolist())

    def _labelled(self, part: Part, place_mm: Sequence[float | None], may_join_batch: bool) -> Part:
        """Return the record with its job, recipe, lot, place in millimetres, lane, batch and grade filled in."""
        job = self._job
        recipe = part.recipe if part.verdict else self.recipe_number
        is_check = self.shift_check_left > 0
        if is_check and not self._job.is_triggered and counts_towards_check(part):
            self.shift_check_left -= 1
        labels: dict[str, Any] = {"recipe": recipe, "job": job.number, "job_id": self._job_ids[recipe]}
        labels.update(lot=self.lot, shift_check=is_check, x_mm=place_mm[0], y_mm=place_mm[1], columns=job.columns)
        if self._lanes:
            labels["lane"] = self._lanes.number_at(part.x_px, part.y_px)
        if self.batch_size and may_join_batch and not is_check:
            in_batch, self.batch = self.batch.take(part, self.batch_size)
            labels.update(in_batch)
        part = part.with_fields(labels)
        grades = job.config.grades
        return part.with_fields({"grade": grades.grade_of(part)}) if grades and not part.piece_of else part

    def _update_grades_in_view(self, sight: Sight, recorded: list[Part]) -> None:
        if self._job.config.grades:
            known = {**self.grades_in_view, **{part.id: part.grade for part in recorded if part.grade}}
            self.grades_in_view = {part.id: known[part.id] for part in sight.in_view if part.id in known}

    def _label_and_count_trigger(self, trigger: Trigger) -> Trigger:
        is_check = self.shift_check_left > 0
        if is_check and counts_towards_check(trigger):
            self.shift_check_left -= 1
        trigger = replace(trigger, recipe=self.recipe_number, job=self._job.number, job_id=self._job.id)
        trigger = replace(trigger, lot=self.lot, shift_check=is_check)
        self.triggers = self.triggers.plus_kinds({trigger.kind: 1})
        return trigger


def counts_towards_check(judged: Part | Trigger) -> bool:
    """Return whether it counts as one of the known bad parts of a start-of-shift check. An empty picture does not."""
    if isinstance(judged, Trigger):
        return bool(judged.parts)
    return judged.crossed and not judged.piece_of


def _without_pieces(sight: Sight, hosts: Mapping[int, int]) -> Sight:
    """Merge each piece into its part. `hosts` maps the id of each piece to that of its part."""
    return sight._replace(
        track_ids=[number and hosts.get(number, number) for number in sight.track_ids],
        in_view=[part for part in sight.in_view if part.id not in hosts],
        outlines=[outline for outline in sight.outlines if outline.part_id not in hosts],
    )
