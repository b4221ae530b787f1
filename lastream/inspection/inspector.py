"""Collects views of each part on its way to the line, and gives it a verdict there."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from lastream import jit
from lastream.errors import ConfigError
from lastream.gauging.calibration import Calibration
from lastream.gauging.gauge import Gauge, is_whole
from lastream.gauging.measurement import Measurement
from lastream.gauging.outline import Neighbour
from lastream.gauging.patch import crop_box
from lastream.gauging.views import combine, is_clear
from lastream.geometry import Circle
from lastream.inspection.judge import NEVER_WHOLE, NOT_CROSSED, NOT_ROUND, conclude, examine
from lastream.inspection.recipe import Recipe
from lastream.inspection.verdict import JudgedPart, Verdict
from lastream.tracking import PartInView, PartRecord

Value = TypeVar("Value")

VIEWS_WANTED = 6
_LEAST_VIEWS = 2  # parts with fewer are measured at once; the others take turns, one in a frame
_MAX_AT_ONCE = 3
_FILLS = 1.3  # a thing's outer rim is its outline if the thing is no more than this much larger
_REMEMBERED = 5000  # parts; more than the tracker keeps waiting
_NEAR_PX = 6


class _Rules(NamedTuple):
    number: int
    recipe: Recipe | None
    gauge: Gauge


@dataclass(slots=True)
class _Dossier:
    """What is known of a part that has no verdict yet."""

    rules: _Rules  # those in force when it appeared
    views: deque[Measurement] = field(default_factory=lambda: deque(maxlen=2 * VIEWS_WANTED))
    looks: int = 0
    last_look: int = -1  # the number of the frame
    frames_round: int = 0
    frames_not_round: int = 0  # in which it was wholly in view
    crop: np.ndarray | None = None


class Inspector:
    """With a calibration but no recipe, parts are measured and not judged."""

    def __init__(self, recipe: Recipe | None, calibration: Calibration | None) -> None:
        self.calibration = calibration
        self._rules = self._rules_for(recipe, 1)
        self._dossiers: dict[int, _Dossier] = {}
        self._judged: dict[int, JudgedPart] = {}
        self._image, self._frame = np.zeros((0, 0), np.uint8), 0
        self._in_view: dict[int, PartInView] = {}

    @property
    def recipe(self) -> Recipe | None:
        return self._rules.recipe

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

    def observe(self, image: np.ndarray, in_view: Sequence[PartInView]) -> None:
        """Call this for each frame, before `judge`. It measures a few of the parts, those that need it most."""
        self._take(image, in_view)
        waiting, is_busy = [], False
        for part in in_view:
            if part.seen and part.id not in self._judged:
                dossier = self._note(part)
                is_busy |= part.counted  # `judge` is about to measure it, which is enough for one frame
                if self._is_measurable(part) and sum(map(is_clear, dossier.views)) < VIEWS_WANTED:
                    waiting.append((dossier.looks, part.id))
        for rank, (looks, number) in enumerate(sorted(waiting)[:_MAX_AT_ONCE]):
            if (rank == 0 and not is_busy) or looks < _LEAST_VIEWS:
                self._look(self._in_view[number], self._dossiers[number])

    def judge(self, record: PartRecord) -> JudgedPart:
        """The last view is taken here, so that a verdict never rests on earlier frames alone where it need not."""
        dossier, part = (
            self._dossiers.pop(record.part_id, None) or _Dossier(self._rules),
            self._in_view.get(record.part_id),
        )
        if part and part.seen:
            dossier.crop = _crop(self._image, part)
            if self._is_measurable(part) and dossier.last_look != self._frame:
                self._look(part, dossier)
        judged = self._conclude(record, dossier)
        _remember(self._judged, record.part_id, replace(judged, crop=None))
        return judged

    def judge_still(self, image: np.ndarray, things: Sequence[PartInView]) -> list[JudgedPart]:
        self._take(image, things)
        judged = []
        for thing in things:
            self._note(thing)
            bore = 2 * thing.rims[-1].radius if len(thing.rims) > 1 else None
            judged.append(self.judge(PartRecord(thing.id, 0, 0.0, thing.x, thing.y, 2 * thing.radius, bore, True, 1)))
        return judged

    def _rules_for(self, recipe: Recipe | None, number: int) -> _Rules:
        in_mm = [f"part.{check.quantity}_mm" for check in recipe.checks() if check.unit == "mm"] if recipe else []
        if in_mm and not self.calibration:
            remedy = "add `calibration: {mm_per_px: ...}`, or use _px limits"
            raise ConfigError(f"{in_mm[0]} needs a calibration: {remedy}.")
        return _Rules(number, recipe, Gauge(self.calibration, expect_bore=bool(recipe and recipe.needs_bore)))

    def _take(self, image: np.ndarray, in_view: Sequence[PartInView]) -> None:
        if self.calibration:
            self.calibration.check_size(image.shape[1], image.shape[0])
        self._image, self._frame, self._in_view = image, self._frame + 1, {part.id: part for part in in_view}

    def _note(self, part: PartInView) -> _Dossier:
        dossier = self._dossiers.get(part.id) or _remember(self._dossiers, part.id, _Dossier(self._rules))
        if is_whole(self._image.shape, part.x, part.y, part.radius):
            dossier.frames_round += _is_round(part)
            dossier.frames_not_round += not _is_round(part)
        if dossier.crop is None or self._frame % VIEWS_WANTED == 0:  # for a part that is recorded once it is gone
            dossier.crop = _crop(self._image, part)
        return dossier

    def _is_measurable(self, part: PartInView) -> bool:
        return _is_round(part) and is_whole(self._image.shape, *part.rims[0][:3])

    def _look(self, part: PartInView, dossier: _Dossier) -> None:
        place = complex(part.x, part.y)
        neighbours = [
            Neighbour(complex(*other.rims[0][:2]), other.rims[0].radius)
            if _is_round(other)
            else Neighbour(complex(other.x, other.y), other.radius, False)
            for other in self._in_view.values()
            if other is not part and abs(complex(other.x, other.y) - place) < part.radius + other.radius + _NEAR_PX
        ]
        dossier.looks, dossier.last_look = dossier.looks + 1, self._frame
        if view := dossier.rules.gauge.measure(self._image, part.rims, neighbours):
            dossier.views.append(view)

    def _conclude(self, record: PartRecord, dossier: _Dossier) -> JudgedPart:
        is_round = dossier.frames_round >= dossier.frames_not_round
        measurement = combine(dossier.views) if dossier.views and is_round else None
        fields = asdict(record)
        if measurement:
            bore = measurement.px.get("inner_diameter")
            fields["outer_diameter_px"], fields["views"] = measurement.px["outer_diameter"].value, measurement.views
            fields["inner_diameter_px"] = bore.value if bore else None
        number, recipe, _ = dossier.rules
        if recipe is None:
            return JudgedPart(**fields, verdict=None, measurement=measurement)
        findings = examine(measurement, recipe) if measurement else [NEVER_WHOLE if is_round else NOT_ROUND]
        verdict, reasons, detail = conclude(findings if record.crossed else [*findings, NOT_CROSSED])
        crop = None if verdict is Verdict.PASS else dossier.crop
        fields.update(verdict=verdict, reasons=reasons, detail=detail, recipe=number)
        return JudgedPart(**fields, measurement=measurement, crop=crop)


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
