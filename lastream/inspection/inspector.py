"""Collects views of each part on its way to the line, and gives it a verdict there."""

import math
from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from operator import attrgetter
from typing import TypeVar

import cv2
import numpy as np

from lastream.inspection.appearance.unwrap import SURROUNDINGS
from lastream.inspection.check import KEPT_RADII, PartCrop, PartView, is_overlapped
from lastream.inspection.part_state import PartState
from lastream.inspection.recipe import Rules
from lastream.measurement.gauge import Gauge, is_another, is_clear, is_whole
from lastream.measurement.marks import exercise_marks
from lastream.measurement.material import BeltMarks
from lastream.measurement.tracing import Neighbour
from lastream.values.frame import Frame
from lastream.values.geometry import Circle, Line, Point
from lastream.values.measurement import Measurement
from lastream.values.part import Part, PartInView

Value = TypeVar("Value")
Case = tuple[PartInView, PartState]

_CROP_FRAMES = 6  # how often a crop is renewed, in case the part is recorded only after it has gone
_CROWD = 200  # among more parts, one that is far from the line is attended to only that often
_LEAST_VIEWS = 2  # parts with fewer come first
_MOST_GAUGINGS, _MOST_EXAMINATIONS = 3, 2  # in a frame, beside those of parts that are about to cross
_REMEMBERED = 5000  # parts; more than the tracker keeps waiting
_NEAR_PX = 6
_X, _RADIUS = attrgetter("x"), attrgetter("radius")


class Inspector:
    """For each frame call `measure`, `check` and `judge`, and then `run_deferred` once the result is out."""

    def __init__(self, rules: Rules, recipe_number: int = 1) -> None:
        self.rules, self._recipe_number = rules, recipe_number
        self._states: dict[int, PartState] = {}
        self._judged: dict[int, Part] = {}
        self._frame = Frame(np.zeros((0, 0), np.uint8))
        self._returning: set[int] = set()  # parts that have their records, and have come back into view
        self._marks: BeltMarks | None = None
        self._frames = 0  # observed so far; unlike the frame's index, it does not jump over lost frames
        self._in_view: dict[int, PartInView] = {}
        self._by_x: list[PartInView] = []  # the same, once neighbours are asked for
        self._widest_px = 0.0

    def change_rules(self, rules: Rules, recipe_number: int) -> None:
        """They judge the parts that appear from now on."""
        self.rules, self._recipe_number = rules, recipe_number

    @property
    def judged_in_view(self) -> Mapping[int, Part]:
        return {number: self._judged[number] for number in self._in_view if number in self._judged}

    def measure(
        self, frame: Frame, in_view: Sequence[PartInView], due: Sequence[Part], marks: BeltMarks | None = None
    ) -> None:
        """Take in a frame, and gauge the parts that are `due` a verdict, unless they have a fresh measurement."""
        if self.rules.calibration:
            self.rules.calibration.check_size(frame.image.shape[1], frame.image.shape[0])
        self._returning |= {part.id for part in in_view if part.id not in self._in_view and part.id in self._judged}
        self._frame, self._frames, self._in_view = frame, self._frames + 1, {part.id: part for part in in_view}
        self._marks, self._by_x = marks, []
        self.measure_again(due)

    def measure_again(self, due: Sequence[Part]) -> None:
        """As `measure`, in the last frame, for the parts that are left when a stream ends."""
        for part in self._visible(due):
            state = self._update_state(part)
            state.crop = PartCrop.of(self._frame, part)
            if state.is_measurable and not state.is_fresh(self._frames):
                self._gauge(part, state)
            if state.is_whole:
                state.reach_line()
            else:  # the line lies at the border, so its last whole view must do
                state.is_seen_at_line = True

    def check(self, due: Sequence[Part]) -> None:
        """Let the checks look at these parts as they are at the line."""
        for part in self._visible(due):
            state = self._state_of(part.id)
            if state.can_be_examined_again:
                state.examine_again(self._view(part, state))
            self._examine(part, state, state.unexamined)

    def judge(self, due: Sequence[Part]) -> list[Part]:
        """The same records, with their measurements and verdicts."""
        judged = [self._state_of(part.id).judge(part) for part in due]
        for part in judged:
            self._states.pop(part.id, None)
            observations = [seen._replace(marked=None) for seen in part.observations]
            _remember(self._judged, part.id, replace(part, crop=None, observations=observations))
        return judged

    def run_deferred(self, ends: tuple[Point, Point] | None) -> None:
        """Gauge and check parts on their way to the line, a few in each frame, so that little is left to do there."""
        waiting, is_busy, is_crowd = [], False, len(self._in_view) > _CROWD
        line = Line.through(*ends) if ends and ends[0] != ends[1] else None
        for part in self._in_view.values():
            if not part.seen or part.id in self._judged:
                continue
            known, is_turn = self._states.get(part.id), (self._frames + part.id) % _CROP_FRAMES == 0
            if is_crowd and known and not (is_turn or known.is_urgent):
                known.follow(complex(part.x, part.y), self._frame.index)
                continue
            state = self._update_state(part)
            if state.crop is None or is_turn:
                state.crop = PartCrop.of(self._frame, part)
            if line:
                state.approach(abs(line.distance(complex(part.x, part.y))), self._frames)
            if state.is_due:
                is_busy |= self._prepare(part, state)
            else:
                waiting.append((part, state))
        examined = [each for each in waiting if each[1].can_be_examined]
        measured = [each for each in waiting if each[1].is_measurable and each[1].wants_views]
        self._take_turns(examined, sorted(measured, key=lambda each: each[1].gaugings), is_busy)

    def find_substitutes(self) -> list[int]:
        """Of the recorded parts that have come back into view, those that prove to be other parts."""
        substitutes = []
        self._returning &= self._in_view.keys()
        for part in (self._in_view[number] for number in sorted(self._returning)):
            before = self._judged[part.id].measurement if part.id in self._judged else None
            if (
                before
                and part.is_round
                and is_whole(self._frame.image.shape, *part.rims[0][:3])
                and (now := self._measurement(part, self._rules_of(part)))
                and is_clear(now)
            ):
                self._returning.remove(part.id)
                substitutes += [part.id] * is_another(now, before)
        return substitutes

    def _prepare(self, part: PartInView, state: PartState) -> bool:
        """Finish the work on a part that is about to cross. Returns whether any was left."""
        examines = state.can_be_examined
        measures = state.is_measurable and not state.is_fresh(self._frames + 1)
        if examines:
            self._examine(part, state, state.unexamined)
        if measures:
            self._gauge(part, state)
            state.prepare()
        return examines or measures

    def _take_turns(self, examined: list[Case], measured: list[Case], is_busy: bool) -> None:
        """Do one gauging or one check, so that the next frame does not wait, or a few if parts are near the line."""
        examinations = self._apart([each for each in examined if each[1].is_urgent], _MOST_EXAMINATIONS)
        few_views = [(part, state) for part, state in measured if state.gaugings < _LEAST_VIEWS]
        gaugings = [(part, state) for part, state in few_views if state.is_urgent][:_MOST_GAUGINGS]
        if not (is_busy or examinations or gaugings):
            examinations = [] if few_views else self._apart(examined, 1)
            gaugings = [] if examinations else measured[:1]
        for part, state in examinations:
            self._examine(part, state, 1)
        for part, state in gaugings:
            self._gauge(part, state)

    def _apart(self, cases: list[Case], count: int) -> list[Case]:
        """The first few that nothing lies over."""
        return list(islice((each for each in cases if not is_overlapped(each[0], self._neighbours(each[0]))), count))

    def _visible(self, due: Sequence[Part]) -> list[PartInView]:
        return [seen for part in due if (seen := self._in_view.get(part.id)) and seen.seen]

    def _state_of(self, part_id: int) -> PartState:
        return self._states.get(part_id) or _remember(self._states, part_id, PartState(self.rules, self._recipe_number))

    def _update_state(self, part: PartInView) -> PartState:
        state, shape, is_round = self._state_of(part.id), self._frame.image.shape, part.is_round
        if whole := _shows_whole(self._frame.image, part):
            if state.of_job.products:
                rules, is_alike = state.of_job.product_of(part)
                if rules is not state.rules:  # nothing that another product's rules saw may count
                    state = self._states[part.id] = PartState(state.of_job, state.recipe_number, rules)
                state.is_like_product = is_alike
            state.frames_round += is_round
            state.frames_not_round += not is_round
            state.is_round_now = is_round
        state.is_whole, state.is_measurable = whole, is_round and is_whole(shape, *part.rims[0][:3])
        state.follow(complex(part.x, part.y), self._frame.index)
        return state

    def _rules_of(self, part: PartInView) -> Rules:
        return self.rules.product_of(part)[0] if self.rules.products else self.rules

    def _neighbours(self, part: PartInView, gap_px: float = _NEAR_PX) -> list[PartInView]:
        if not self._by_x:
            self._by_x = sorted(self._in_view.values(), key=_X)
            self._widest_px = max(map(_RADIUS, self._by_x))
        reach = part.radius + self._widest_px + gap_px
        first, end = (bisect(self._by_x, part.x + side, key=_X) for side in (-reach, reach))
        return [
            other
            for other in self._by_x[first:end]
            if math.hypot(other.x - part.x, other.y - part.y) < part.radius + other.radius + gap_px
            and other is not part
        ]

    def _examine(self, part: PartInView, state: PartState, count: int) -> None:
        if not count:
            return
        view = self._view(part, state)
        for _ in range(count):
            state.examine_next(view)

    def _view(self, part: PartInView, state: PartState) -> PartView:
        calibration, whole = state.rules.calibration, _shows_whole(self._frame.image, part)
        scale = calibration.mm_per_px(part.x, part.y) if calibration else None
        on_marks = None
        if self._marks:
            ellipse = part.ellipse
            on_marks = self._marks.cover(complex(ellipse.x, ellipse.y) + ellipse.radius * SURROUNDINGS)
        neighbours = self._neighbours(part)
        ids = {other.id for other in neighbours}
        nearby = [other for other in self._neighbours(part, (KEPT_RADII - 1) * part.radius) if other.id not in ids]
        return PartView(
            self._frame, part, neighbours, whole, scale, state.rules.has_bore, 0j, on_marks, nearby, self._marks
        )

    def _gauge(self, part: PartInView, state: PartState) -> None:
        state.add(self._measurement(part, state.rules), self._frames)

    def _measurement(self, part: PartInView, rules: Rules) -> Measurement | None:
        neighbours = [
            Neighbour(complex(*other.rims[0][:2]), other.rims[0].radius)
            if other.is_round
            else Neighbour(complex(other.x, other.y), other.radius, False)
            for other in self._neighbours(part)
        ]
        frame = self._frame
        return rules.gauge.measure(frame.image, part.rims, neighbours, frame.white_level, self._marks)


def _shows_whole(image: np.ndarray, part: PartInView) -> bool:
    """A long object may lie along the border although the circle round it does not fit."""
    if is_whole(image.shape, part.x, part.y, part.radius):
        return True
    if part.outline is not None:
        return all(is_whole(image.shape, x, y, _NEAR_PX) for x, y in (part.outline.min(0), part.outline.max(0)))
    if not part.rims or part.is_round:
        return False
    polygon = part.polygon
    return all(is_whole(image.shape, x, y, -_NEAR_PX) for x, y in (polygon.min(0), polygon.max(0)))


def _remember(table: dict[int, Value], number: int, value: Value) -> Value:
    table[number] = value
    if len(table) > _REMEMBERED:
        del table[next(iter(table))]
    return value


@cache
def exercise_gauge() -> None:
    """Run each kernel once, so that none compiles in mid-stream."""
    image = cv2.circle(np.zeros((64, 64), np.uint8), (32, 32), 15, 200, 10)
    Gauge().measure(image, [Circle(32.0, 32.0, 20.0), Circle(32.0, 32.0, 10.0)])
    exercise_marks()
