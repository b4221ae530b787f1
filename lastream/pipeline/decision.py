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
    sight: Sight  # as it stands after the checks, which may show two objects to be one part
    parts: list[Part]  # the records that were due, with their measurements and verdicts
    trigger: Trigger | None = None


class Decision:
    """Call `judge` with each sight of a stream or `judge_picture` with each picture's, and then `prepare`."""

    def __init__(self, job: Job, recipe_number: int = 1, lot: str = "") -> None:
        self._job, self.recipe_number = job, recipe_number
        self.lot = lot
        self.shift_check_left = 0  # known bad parts, or pictures of them, that are still to come
        self._job_ids = {recipe_number: job.id}  # parts in view finish on the recipe with which they began
        self._inspector = Inspector(job.rules, recipe_number) if job.rules else None
        self.batch = Batch()
        self.grades_in_view: Mapping[int, str] = {}  # by part
        self._lanes: Lanes | None = None  # in the last frame
        self.totals = job.tally
        self.triggers = Tally.empty(judging=job.is_triggered)  # the totals of the pictures, in triggered mode

    @property
    def judged_in_view(self) -> Mapping[int, Part]:
        return self._inspector.judged_in_view if self._inspector else {}

    @property
    def batch_size(self) -> int | None:
        return self._job.config.counting.batch

    def judge(self, sight: Sight) -> Judgement:
        self._lanes = sight.lanes
        parts = self._total(self._inspect(sight))
        self._note_grades(sight, parts)
        return Judgement(sight, parts)

    def judge_picture(self, sight: Sight) -> Judgement:
        """All of its parts are judged together, so a piece of another part gets no record of its own."""
        self._lanes = sight.lanes
        parts = self._inspect(sight)
        if hosts := {part.id: part.piece_of for part in parts if part.piece_of}:
            parts = [part for part in parts if part.id not in hosts]
            sight = _without_pieces(sight, hosts)
        expected = self._job.config.counting.expect_parts
        trigger = Trigger.of(sight.frame, parts, expected) if self._job.is_triggered else None
        # A picture is rejected as a whole, so then its good parts do not reach the box either.
        parts = self._total(parts, may_join_batch=trigger is None or trigger.verdict is Verdict.PASS)
        self._note_grades(sight, parts)
        return Judgement(sight, parts, self._total_trigger(trigger) if trigger else None)

    def miss(self, picture: MissedPicture) -> Trigger:
        return self._total_trigger(Trigger.missed(picture))

    def prepare(self, sight: Sight) -> list[int]:
        """Gauge and check parts on their way to the line. Gives the ids of those that prove not to be who they were."""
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
        return self._total(left)

    def change_recipe(self, job: Job) -> None:
        """Parts that are in view finish on the old one. Raises ConfigError."""
        if not (self._inspector and self._job.judges and job.rules):
            raise ConfigError("A recipe can only take the place of another.")
        self._job = job
        self.recipe_number += 1
        self._job_ids[self.recipe_number] = job.id
        self._inspector.change_rules(job.rules, self.recipe_number)
        self.totals = self.totals.going_on_as(job.tally)

    def begin_lot(self, lot: str) -> None:
        if lot != self.lot:
            self.lot, self.batch = lot, Batch()

    def go_on_from(self, earlier: "Decision") -> None:
        """Take over the totals of the job before, and its batch too if it was a version of the same job."""
        job, before = self._job, earlier._job
        if job.name and (job.name, job.number) == (before.name, before.number):
            self.batch = earlier.batch
        self.totals = earlier.totals.going_on_as(self._job.tally)
        self.triggers = earlier.triggers

    def class_number(self, part: Part) -> int:
        """The place of its product or class in the job, from 1. It is 0 for a part that is of none."""
        if model := self._job.config.identify.model:
            names = list(model.names)
        else:
            names = [product.product for product in self._job.rules.products] if self._job.rules else []
        return names.index(part.class_name) + 1 if part.class_name in names else 0

    def _inspect(self, sight: Sight) -> list[Part]:
        if not self._inspector:
            return sight.due
        self._inspector.measure(sight.frame, sight.in_view, sight.due, sight.belt_marks)
        self._inspector.check(sight.due)
        return self._inspector.judge(sight.due)

    def _total(self, parts: list[Part], may_join_batch: bool = True) -> list[Part]:
        if not parts:
            return parts
        placed = zip(parts, self._places_mm(parts), strict=True)
        parts = [self._labelled(part, place_mm, may_join_batch) for part, place_mm in placed]
        self.totals = self.totals.plus(parts)
        return parts

    def _places_mm(self, parts: list[Part]) -> list[Any]:
        if not (calibration := self._job.calibration):
            return [(None, None)] * len(parts)
        return list(calibration.to_mm(np.array([(part.x_px, part.y_px) for part in parts], float)).tolist())

    def _labelled(self, part: Part, place_mm: Sequence[float | None], may_join_batch: bool) -> Part:
        """With what judged it, the lot or the check that it belongs to, and its lane, batch and grade."""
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
        part = part.labelled(labels)
        grades = job.config.grades
        return part.labelled({"grade": grades.grade_of(part)}) if grades and not part.piece_of else part

    def _note_grades(self, sight: Sight, recorded: list[Part]) -> None:
        if self._job.config.grades:
            known = {**self.grades_in_view, **{part.id: part.grade for part in recorded if part.grade}}
            self.grades_in_view = {part.id: known[part.id] for part in sight.in_view if part.id in known}

    def _total_trigger(self, trigger: Trigger) -> Trigger:
        is_check = self.shift_check_left > 0
        if is_check and counts_towards_check(trigger):
            self.shift_check_left -= 1
        trigger = replace(trigger, recipe=self.recipe_number, job=self._job.number, job_id=self._job.id)
        trigger = replace(trigger, lot=self.lot, shift_check=is_check)
        self.triggers = self.triggers.plus_kinds({trigger.kind: 1})
        return trigger


def counts_towards_check(judged: Part | Trigger) -> bool:
    """Whether it is one of the known bad parts of a start-of-shift check. A picture of nothing proves nothing."""
    if isinstance(judged, Trigger):
        return bool(judged.parts)
    return judged.crossed and not judged.piece_of


def _without_pieces(sight: Sight, hosts: Mapping[int, int]) -> Sight:
    """`hosts` gives, for the id of each piece, that of its part."""
    return sight._replace(
        track_ids=[number and hosts.get(number, number) for number in sight.track_ids],
        in_view=[part for part in sight.in_view if part.id not in hosts],
        outlines=[outline for outline in sight.outlines if outline.part_id not in hosts],
    )
