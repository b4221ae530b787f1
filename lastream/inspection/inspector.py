"""Collects views of each part on its way to the line, and gives it a verdict there."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

import cv2
import numpy as np

from lastream import jit
from lastream.calibration.model import Calibration
from lastream.errors import ConfigError
from lastream.geometry import Circle, Point, sideways
from lastream.inspection.check import PartView
from lastream.inspection.checks import examiners_for
from lastream.inspection.part_state import PartState, Rules
from lastream.inspection.recipe import Recipe
from lastream.measurement.gauge import Gauge, is_whole
from lastream.measurement.tracing import Neighbour, crop_box
from lastream.part import JudgedPart, PartInView, PartRecord
from lastream.recognition.classifier import IdentifySettings

Value = TypeVar("Value")
Case = tuple[PartInView, PartState]

_CROP_FRAMES = 6
_LEAST_VIEWS = 2  # parts with fewer come first
_MOST_LOOKS, _MOST_EXAMINATIONS = 3, 2  # in a frame, beside those of parts that are about to cross
_SETTLED_FRAMES = 2  # wholly in view, by which a part's rims and outline have all been found
_FILLS = 1.3  # a thing's outer rim is its outline if the thing is no more than this much larger
_REMEMBERED = 5000  # parts; more than the tracker keeps waiting
_NEAR_PX = 6


class Inspector:
    """With a calibration but no recipe, parts are measured and not judged."""

    def __init__(
        self, recipe: Recipe | None, calibration: Calibration | None, identify: IdentifySettings | None = None
    ) -> None:
        self.calibration, self._identify = calibration, identify or IdentifySettings()
        self._rules = self._rules_for(recipe, 1)
        self._dossiers: dict[int, PartState] = {}
        self._judged: dict[int, JudgedPart] = {}
        self._image, self._frame = np.zeros((0, 0), np.uint8), 0
        self._index = 0  # the source's, which jumps over lost frames
        self._in_view: dict[int, PartInView] = {}

    @property
    def recipe(self) -> Recipe | None:
        return self._rules.recipe

    @property
    def columns(self) -> tuple[str, ...]:
        """What the examiners add to parts.csv."""
        return tuple(dict.fromkeys(column for examiner in self._rules.examiners for column in examiner.columns))

    @property
    def wants_objects(self) -> bool:
        """Whether things that are not round are of interest too."""
        return bool(self.recipe or self._rules.examiners)

    def change_recipe(self, recipe: Recipe) -> int:
        """It judges the parts that appear from now on. Gives its number."""
        self._rules = self._rules_for(recipe, self._rules.number + 1)
        return self._rules.number

    @property
    def verdicts(self) -> Mapping[int, JudgedPart]:
        """Of the parts in view."""
        return {number: self._judged[number] for number in self._in_view if number in self._judged}

    def size_px(self, width: int, height: int) -> float | None:
        """The least diameter of a good part, or else the greatest, if the recipe limits it."""
        for name, unit, limits in self.recipe.checks() if self.recipe else ():
            if name == "outer_diameter":
                scale = self.calibration.mm_per_px(width / 2, height / 2) if self.calibration and unit == "mm" else 1
                return (limits.min or limits.max or 0) / scale or None
        return None

    def observe(self, image: np.ndarray, in_view: Sequence[PartInView], index: int = 0) -> None:
        """For each frame call this with its index, then `judge` for its records, then `study`."""
        if self.calibration:
            self.calibration.check_size(image.shape[1], image.shape[0])
        self._image, self._frame, self._in_view = image, self._frame + 1, {part.id: part for part in in_view}
        self._index = index

    def judge(self, record: PartRecord) -> JudgedPart:
        """A verdict never rests on old views alone where it need not."""
        if (part := self._in_view.get(record.part_id)) and part.seen:
            dossier = self._note(part)
            dossier.crop = _crop(self._image, part)
            if self._is_measurable(part) and not dossier.is_fresh(self._frame):
                self._look(part, dossier)
            self._examine(part, dossier, dossier.unexamined)
        judged = (self._dossiers.pop(record.part_id, None) or PartState(self._rules)).conclude(record)
        _remember(self._judged, record.part_id, replace(judged, crop=None))
        return judged

    def study(self, line: tuple[Point, Point] | None) -> None:
        """A part that is about to cross gets its verdict prepared. The rest of the work is spread over frames."""
        waiting, is_busy = [], False
        for part in self._in_view.values():
            if not part.seen or part.id in self._judged:
                continue
            dossier = self._note(part)
            if dossier.crop is None or (self._frame + part.id) % _CROP_FRAMES == 0:  # it may be recorded once gone
                dossier.crop = _crop(self._image, part)
            if line:
                dossier.approach(_distance(part, line))
            if dossier.is_due:
                is_busy |= self._prepare(part, dossier)
            else:
                waiting.append((part, dossier))
        examined = [each for each in waiting if self._can_examine(*each) and not self._neighbours(each[0])]
        measured = [(part, dossier) for part, dossier in waiting if dossier.wants_views and self._is_measurable(part)]
        self._take_turns(examined, sorted(measured, key=lambda each: (each[1].looks, each[0].id)), is_busy)

    def _prepare(self, part: PartInView, dossier: PartState) -> bool:
        """Says whether there was anything to do."""
        examines = self._can_examine(part, dossier)
        measures = self._is_measurable(part) and not dossier.is_fresh(self._frame + 1)
        if examines:
            self._examine(part, dossier, dossier.unexamined)
        if measures:
            self._look(part, dossier)
            dossier.prepare()
        return examines or measures

    def _take_turns(self, examined: list[Case], measured: list[Case], is_busy: bool) -> None:
        """One job in a frame, so that the next frame does not wait. There are more for parts that lack the time."""
        examinations = [each for each in examined if each[1].is_pressed][:_MOST_EXAMINATIONS]
        looks = [each for each in measured if each[1].is_pressed and each[1].looks < _LEAST_VIEWS][:_MOST_LOOKS]
        if not (is_busy or examinations or looks):
            if examined and not (measured and measured[0][1].looks < _LEAST_VIEWS):
                examinations = examined[:1]
            else:
                looks = measured[:1]
        for part, dossier in examinations:
            self._examine(part, dossier, 1)
        for part, dossier in looks:
            self._look(part, dossier)

    def judge_still(self, image: np.ndarray, things: Sequence[PartInView]) -> list[JudgedPart]:
        self.observe(image, things)
        judged = []
        for thing in things:
            bore = 2 * thing.rims[-1].radius if len(thing.rims) > 1 else None
            judged.append(self.judge(PartRecord(thing.id, 0, 0.0, thing.x, thing.y, 2 * thing.radius, bore, True, 1)))
        return judged

    def _rules_for(self, recipe: Recipe | None, number: int) -> Rules:
        in_mm = [f"part.{check.quantity}_mm" for check in recipe.checks() if check.unit == "mm"] if recipe else []
        if in_mm and not self.calibration:
            remedy = "add `calibration: {mm_per_px: ...}`, or use _px limits"
            raise ConfigError(f"{in_mm[0]} needs a calibration: {remedy}.")
        gauge = Gauge(self.calibration, expect_bore=bool(recipe and recipe.needs_bore))
        examiners = examiners_for(recipe, self.calibration)
        if self._identify.wanted or (recipe and (recipe.shape or recipe.classes)):
            from lastream.inspection.checks.identity import IdentityExaminer  # it costs nothing when off

            examiners.insert(0, IdentityExaminer(self._identify, recipe, self.calibration is not None))
        return Rules(number, recipe, gauge, examiners, self._identify)

    def _note(self, part: PartInView) -> PartState:
        dossier = self._dossiers.get(part.id) or _remember(self._dossiers, part.id, PartState(self._rules))
        dossier.follow(complex(part.x, part.y), self._index)
        if is_whole(self._image.shape, part.x, part.y, part.radius):
            dossier.frames_round += _is_round(part)
            dossier.frames_not_round += not _is_round(part)
            dossier.is_round_now = _is_round(part)
        return dossier

    def _is_measurable(self, part: PartInView) -> bool:
        return _is_round(part) and is_whole(self._image.shape, *part.rims[0][:3])

    def _can_examine(self, part: PartInView, dossier: PartState) -> bool:
        is_settled = dossier.frames_round + dossier.frames_not_round > _SETTLED_FRAMES
        return bool(dossier.unexamined) and is_settled and is_whole(self._image.shape, part.x, part.y, part.radius)

    def _neighbours(self, part: PartInView) -> list[PartInView]:
        return [
            other
            for other in self._in_view.values()
            if other is not part
            and math.hypot(other.x - part.x, other.y - part.y) < part.radius + other.radius + _NEAR_PX
        ]

    def _examine(self, part: PartInView, dossier: PartState, count: int) -> None:
        for _ in range(count):
            scale = self.calibration.mm_per_px(part.x, part.y) if self.calibration else None
            dossier.examine_next(
                PartView(self._image, part, self._neighbours(part), _shows_whole(self._image, part), scale)
            )

    def _look(self, part: PartInView, dossier: PartState) -> None:
        neighbours = [
            Neighbour(complex(*other.rims[0][:2]), other.rims[0].radius)
            if _is_round(other)
            else Neighbour(complex(other.x, other.y), other.radius, False)
            for other in self._neighbours(part)
        ]
        dossier.add(dossier.rules.gauge.measure(self._image, part.rims, neighbours), self._frame)


def _distance(part: PartInView, line: tuple[Point, Point]) -> float:
    start, end = (complex(*point) for point in line)
    return sideways(complex(part.x, part.y) - start, end - start)


def _shows_whole(image: np.ndarray, part: PartInView) -> bool:
    """A long thing may lie along the border although the circle round it does not fit."""
    if part.outline is None:
        return is_whole(image.shape, part.x, part.y, part.radius)
    return all(is_whole(image.shape, x, y, _NEAR_PX) for x, y in (part.outline.min(0), part.outline.max(0)))


def _is_round(part: PartInView) -> bool:
    return bool(part.rims) and part.radius <= _FILLS * part.rims[0].radius


def _crop(image: np.ndarray, part: PartInView) -> np.ndarray | None:
    crop = image[crop_box(image.shape, part.x, part.y, 1.3 * part.radius + 8)]
    return crop.copy() if crop.size else None


def _remember(table: dict[int, Value], number: int, value: Value) -> Value:
    table[number] = value
    if len(table) > _REMEMBERED:
        del table[next(iter(table))]
    return value


def warm_up(on_compile: Callable[[], None] | None = None) -> None:
    """Load gauging's kernels, so that none compiles in mid-stream."""
    jit.load(_exercise_kernels, on_compile)


@cache
def _exercise_kernels() -> None:
    Gauge().measure(cv2.circle(np.zeros((64, 64), np.uint8), (32, 32), 20, 200, -1), [Circle(32, 32, 20)])
