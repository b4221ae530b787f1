"""The second half of a step: measure, check, judge and total the parts that perception has found."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from lastream.config.job import Job
from lastream.inspection.inspector import Inspector
from lastream.inspection.recipe import Recipe, Rules
from lastream.pipeline.perception import Sight
from lastream.values.errors import ConfigError
from lastream.values.frame import MissedPicture
from lastream.values.part import Part, Tally
from lastream.values.trigger import Trigger


class Judgement(NamedTuple):
    sight: Sight  # as it stands after the checks, which may show two objects to be one part
    parts: list[Part]  # the records that were due, with their measurements and verdicts
    trigger: Trigger | None = None


class Decision:
    """Call `judge` with each sight of a stream or `judge_picture` with each picture's, and then `prepare`."""

    def __init__(self, job: Job, rules: Rules | None, recipe_number: int = 1) -> None:
        self._job, self.rules, self.recipe_number = job, rules, recipe_number
        self._inspector = Inspector(rules, recipe_number) if rules else None
        self.totals = job.tally
        self.triggers = Tally.empty(judging=job.is_triggered)  # the totals of the pictures, in triggered mode

    @property
    def judged_in_view(self) -> Mapping[int, Part]:
        return self._inspector.judged_in_view if self._inspector else {}

    def judge(self, sight: Sight) -> Judgement:
        return Judgement(sight, self._total(self._inspect(sight)))

    def judge_picture(self, sight: Sight) -> Judgement:
        """All of its parts are judged together, so a piece of another part gets no record of its own."""
        parts = self._inspect(sight)
        if hosts := {part.id: part.piece_of for part in parts if part.piece_of}:
            parts = [part for part in parts if part.id not in hosts]
            sight = _without_pieces(sight, hosts)
        parts = self._total(parts)
        if not self._job.is_triggered:
            return Judgement(sight, parts)
        expected = self._job.config.counting.expect_parts
        trigger = Trigger.of(sight.frame, parts, expected, self.recipe_number, self._job.number)
        return Judgement(sight, parts, self._total_trigger(trigger))

    def miss(self, picture: MissedPicture) -> Trigger:
        return self._total_trigger(Trigger.missed(picture, self.recipe_number, self._job.number))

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

    def change_recipe(self, recipe: Recipe) -> Rules:
        """Parts that are in view finish on the old one. Raises ConfigError."""
        if not (self._inspector and self._job.judges):
            raise ConfigError("A recipe can only take the place of another.")
        self.rules = self._job.rules_for(recipe)
        self.recipe_number += 1
        self._inspector.change_rules(self.rules, self.recipe_number)
        self.totals = self.totals.going_on_as(Tally.empty(True, list(recipe.products)))
        return self.rules

    def go_on_from(self, earlier: "Decision") -> None:
        """Take over the totals of the job before."""
        self.totals = earlier.totals.going_on_as(self._job.tally)
        self.triggers = earlier.triggers

    def class_number(self, part: Part) -> int:
        """The place of its product or class in the job, from 1. It is 0 for a part that is of none."""
        if model := self._job.config.identify.model:
            names = list(model.names)
        else:
            names = [product.product for product in self.rules.products] if self.rules else []
        return names.index(part.class_name) + 1 if part.class_name in names else 0

    def _inspect(self, sight: Sight) -> list[Part]:
        if not self._inspector:
            return sight.due
        self._inspector.measure(sight.frame, sight.in_view, sight.due, sight.belt_marks)
        self._inspector.check(sight.due)
        return self._inspector.judge(sight.due)

    def _total(self, parts: list[Part]) -> list[Part]:
        if self._job.number:
            parts = [replace(part, job=self._job.number, recipe=self.recipe_number) for part in parts]
        self.totals = self.totals.plus(parts)
        return parts

    def _total_trigger(self, trigger: Trigger) -> Trigger:
        self.triggers = self.triggers.plus_kinds({trigger.kind: 1})
        return trigger


def _without_pieces(sight: Sight, hosts: Mapping[int, int]) -> Sight:
    """`hosts` gives, for the id of each piece, that of its part."""
    return sight._replace(
        track_ids=[number and hosts.get(number, number) for number in sight.track_ids],
        in_view=[part for part in sight.in_view if part.id not in hosts],
        outlines=[outline for outline in sight.outlines if outline.part_id not in hosts],
    )
