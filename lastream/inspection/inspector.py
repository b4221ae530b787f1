"""Collects views of each part on its way to the line, and gives it a verdict there.

To *gauge* a part is to measure its rims in one frame, and to *examine* it is to run a check on it. Both are costly, so
they are spread over the frames before the line. That is planned in frames, never by a clock, so a replay is exact.
"""

import math
from bisect import bisect
from collections.abc import Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from lastream.calibration.model import BIAS_TERMS, Calibration, CameraModel, Lens, RimBias
from lastream.inspection.check import KEPT_RADII, PartCrop, PartView, is_overlapped
from lastream.inspection.part_state import FRESH_FRAMES, LEAST_VIEWS, PartState
from lastream.inspection.recipe import Rules
from lastream.measurement.gauge import Gauge, is_another, is_clear, is_whole
from lastream.measurement.marks import exercise_marks
from lastream.measurement.material import BeltMarks
from lastream.measurement.tracing import Neighbour
from lastream.values.frame import Frame
from lastream.values.geometry import Circle, Line, Point, bounding_box
from lastream.values.measurement import Measurement
from lastream.values.part import Part, PartInView

Value = TypeVar("Value")

_RENEW_FRAMES = 6  # how often a part's crop is renewed, in case it is recorded only after it has gone
_CROWD_PARTS = 200  # among more parts, one that is far from the line is attended to only every _RENEW_FRAMES
_MOST_GAUGINGS = 3  # in a frame, beside those of the parts that are about to cross
_MOST_EXAMINATIONS = 2  # in a frame, if one a frame would leave parts unexamined
_REMEMBERED_PARTS = 5000  # more than the tracker keeps waiting
_NEAR_PX = 6  # objects with a smaller gap between them are neighbours
_X = attrgetter("x")
_RADIUS = attrgetter("radius")


class _Waiting(NamedTuple):
    """A part that is in view and has no record yet."""

    part: PartInView
    state: PartState


class Inspector:
    """For each frame call `measure`, `check` and `judge`, and then `run_deferred` once the result is out.

    `is_graded` says that the job has grades, so sizes must be measured well even if no limit judges them.
    """

    def __init__(self, rules: Rules, recipe_number: int = 1, is_graded: bool = False) -> None:
        self.rules = rules
        self._recipe_number = recipe_number
        self._is_graded = is_graded
        self._states: dict[int, PartState] = {}  # by part id, as are the next three
        self._judged: dict[int, Part] = {}
        self._in_view: dict[int, PartInView] = {}
        self._judged_in_view: dict[int, Part] = {}
        self._returning: set[int] = set()  # parts that have their records, and have come back into view
        self._frame = Frame(np.zeros((0, 0), np.uint8))
        self._marks: BeltMarks | None = None
        self._frames = 0  # observed so far; unlike the frame's index, it does not jump over lost frames
        self._examinations = 0  # in this frame so far
        self._by_x: list[PartInView] = []  # the parts in view, sorted once neighbours are asked for
        self._xs: list[float] = []
        self._widest_px = 0.0

    def change_rules(self, rules: Rules, recipe_number: int) -> None:
        """Judge the parts that appear from now on by these rules."""
        self.rules = rules
        self._recipe_number = recipe_number

    @property
    def judged_in_view(self) -> Mapping[int, Part]:
        """The records of the parts in view that have one, by id. A later frame does not change the mapping."""
        return self._judged_in_view

    def measure(
        self, frame: Frame, in_view: Sequence[PartInView], due: Sequence[Part], marks: BeltMarks | None = None
    ) -> None:
        """Take in a frame, and gauge the parts that are `due` a verdict, unless they have a fresh measurement."""
        if self.rules.calibration:
            self.rules.calibration.check_size(*frame.size)
        before = self._in_view
        self._in_view = {part.id: part for part in in_view}
        if self._in_view.keys() != before.keys():
            self._note_arrivals_and_departures(before)
        self._frame = frame
        self._marks = marks
        self._frames += 1
        self._examinations = 0
        self._by_x = []
        if due:
            self.measure_again(due)

    def measure_again(self, due: Sequence[Part]) -> None:
        """Gauge these parts in the last frame, as is needed for those that are left when a stream ends."""
        for part in self._visible(due):
            state = self._update_state(part)
            state.crop = PartCrop.of(self._frame, part)
            if state.needs_view_for(self._frames):
                self._gauge(part, state)
            state.reach_line()

    def check(self, due: Sequence[Part]) -> None:
        """Let the checks look at these parts as they are at the line."""
        for part in self._visible(due):
            state = self._state_of(part.id)
            if state.can_be_examined_again and not state.is_settled(self._frame, part, self._frames):
                self._examine_again(part, state)
            if state.unexamined:
                self._examine(part, state, state.unexamined)

    def judge(self, due: Sequence[Part]) -> list[Part]:
        """Return the same records, with their measurements and verdicts."""
        judged = [self._state_of(part.id).judge(part) for part in due]
        if judged:
            self._judged_in_view = dict(self._judged_in_view)
        for part in judged:
            self._states.pop(part.id, None)
            record = _remember(self._judged, part.id, _without_pictures(part))
            if part.id in self._in_view:
                self._judged_in_view[part.id] = record
        return judged

    def run_deferred(self, ends: tuple[Point, Point] | None) -> None:
        """Gauge and examine a few parts before they reach the line, whose `ends` are given, so little is left there."""
        line = Line.through(*ends) if ends and ends[0] != ends[1] else None
        has_gauged = False
        to_gauge, to_examine, near_line = [], [], []
        for part, state in self._update_waiting(line):
            if state.frames_to_line <= FRESH_FRAMES and state.can_be_examined_again:
                near_line.append(_Waiting(part, state))
            if state.is_due:
                has_gauged |= self._finish_before_line(part, state)
                continue
            if state.wants_views and state.is_measurable:
                to_gauge.append(_Waiting(part, state))
            if state.unexamined and state.can_be_examined:
                to_examine.append(_Waiting(part, state))
        if len(near_line) > 1 and not self._examinations:
            self._examine_again_early(near_line)
        # A part far from the line may lie in other light or be partly covered, so it waits for a frame with no work.
        has_other_work = has_gauged or any(state.gaugings < LEAST_VIEWS for _, state in to_gauge)
        if has_other_work:
            to_examine = [each for each in to_examine if each.state.is_urgent]
        if to_examine:
            self._examine_ahead(to_examine)
        if to_gauge:
            self._gauge_ahead(to_gauge, is_idle=not (has_gauged or self._examinations))

    def find_substitutes(self) -> list[int]:
        """Return the ids of recorded parts that seemed to have come back into view, but prove to be other parts."""
        substitutes = []
        for part_id in sorted(self._returning):
            part = self._in_view[part_id]
            before = self._judged_in_view[part_id].measurement
            if not (before and part.is_round):
                continue
            now = self._measurement(part, self._rules_of(part))
            if now and is_clear(now):
                self._returning.remove(part_id)
                if is_another(now, before):
                    substitutes.append(part_id)
        return substitutes

    def _note_arrivals_and_departures(self, before: Mapping[int, PartInView]) -> None:
        judged = dict(self._judged_in_view)
        for part_id in before.keys() - self._in_view.keys():
            judged.pop(part_id, None)
            self._returning.discard(part_id)
        for part_id in self._in_view.keys() - before.keys():
            if part_id in self._judged:
                judged[part_id] = self._judged[part_id]
                self._returning.add(part_id)
        self._judged_in_view = judged

    def _update_waiting(self, line: Line | None) -> list[tuple[PartInView, PartState]]:
        """Bring the state of each part that shows and has no record up to date, and return those parts with it."""
        waiting = []
        frames, judged, states = self._frames, self._judged_in_view, self._states
        is_crowd = len(self._in_view) > _CROWD_PARTS
        # The distance from the line is written out, as a call for each of many parts would show in the frame's time.
        point, normal = line or (0j, 0j)
        point_x, point_y, normal_x, normal_y = point.real, point.imag, normal.real, normal.imag
        for part_id, part in self._in_view.items():
            if part_id in judged or not part.seen:
                continue
            known = states.get(part_id)
            is_turn = (frames + part_id) % _RENEW_FRAMES == 0
            can_wait = is_crowd and known and not known.is_urgent
            if known and can_wait and not is_turn:
                if known.rules.checks:
                    known.follow(part, self._frame.index)
                continue
            state = self._update_state(part)
            if state.crop is None or (is_turn and not (can_wait and state.is_crop_whole)):
                state.crop = PartCrop.of(self._frame, part)
                state.is_crop_whole = state.is_whole
            if line:
                state.approach(abs((part.x - point_x) * normal_x + (part.y - point_y) * normal_y), frames)
            waiting.append((part, state))
        return waiting

    def _update_state(self, part: PartInView) -> PartState:
        """Note how a part shows in this frame, and return its state."""
        state = self._states.get(part.id) or self._state_of(part.id)
        shape = self._frame.image.shape
        is_round = part.is_round
        shows_whole = _shows_whole(shape, part)
        if shows_whole:
            if state.of_job.products:
                state = self._with_product(part, state)
            if is_round:
                state.frames_round += 1
            else:
                state.frames_not_round += 1
            state.is_round_now = is_round
        state.is_whole = shows_whole
        if is_round:
            rim = part.rims[0]
            state.is_measurable = is_whole(shape, rim.x, rim.y, rim.radius)
        else:
            state.is_measurable = False
        if state.rules.checks:
            state.follow(part, self._frame.index)
        return state

    def _with_product(self, part: PartInView, state: PartState) -> PartState:
        """Match a part to a product. If that is another than before, it gets a new state, as no old view may count."""
        rules, is_alike = state.of_job.product_of(part)
        if rules is not state.rules:
            state = self._states[part.id] = PartState(state.of_job, state.recipe_number, rules, self._is_graded)
        state.is_like_product = is_alike
        return state

    def _finish_before_line(self, part: PartInView, state: PartState) -> bool:
        """Do what work is left on a part that is about to cross. Return whether that included gauging it."""
        if state.can_be_examined:
            self._examine(part, state, state.unexamined)
        if not state.needs_view_for(self._frames + 1):
            return False
        self._gauge(part, state)
        state.pool_views()
        return True

    def _examine_again_early(self, near_line: list[_Waiting]) -> None:
        """If several parts will cross in one frame, give one of them its second look now."""
        pending = [each for each in near_line if not each.state.was_just_examined_again(self._frames + 1)]
        crossings = [math.ceil(state.frames_to_line) for _, state in pending]
        shared = [each for each, frames in zip(pending, crossings, strict=True) if crossings.count(frames) > 1]
        for part, state in self._first_clear_of_others(sorted(shared, key=_frames_to_line), 1):
            self._examine_again(part, state)

    def _examine_ahead(self, waiting: list[_Waiting]) -> None:
        """Make one examination in each frame, the one at the line included, or two if parts come faster than that."""
        waiting.sort(key=_frames_to_line)
        allowed = _MOST_EXAMINATIONS if _is_behind(waiting) else 1
        for part, state in self._first_clear_of_others(waiting, allowed - self._examinations):
            self._examine(part, state, 1)

    def _gauge_ahead(self, waiting: list[_Waiting], is_idle: bool) -> None:
        """Gauge a few urgent parts that lack views or, in a frame with no other work, the part with the fewest."""
        urgent = [
            each
            for each in waiting
            if each.state.is_urgent and each.state.gaugings < LEAST_VIEWS and each.state.sizes_matter
        ]
        if urgent or is_idle:
            chosen = sorted(urgent, key=_gaugings)[:_MOST_GAUGINGS] or [min(waiting, key=_gaugings)]
            for part, state in chosen:
                self._gauge(part, state)

    def _first_clear_of_others(self, waiting: list[_Waiting], count: int) -> list[_Waiting]:
        """Return the first few of these parts that no neighbour overlaps."""
        clear: list[_Waiting] = []
        for each in waiting:
            if len(clear) >= count:
                break
            if not is_overlapped(each.part, self._neighbours(each.part)):
                clear.append(each)
        return clear

    def _visible(self, due: Sequence[Part]) -> list[PartInView]:
        in_view = (self._in_view.get(part.id) for part in due)
        return [part for part in in_view if part and part.seen]

    def _state_of(self, part_id: int) -> PartState:
        if part_id in self._states:
            return self._states[part_id]
        return _remember(self._states, part_id, PartState(self.rules, self._recipe_number, None, self._is_graded))

    def _rules_of(self, part: PartInView) -> Rules:
        return self.rules.product_of(part)[0] if self.rules.products else self.rules

    def _neighbours(self, part: PartInView, gap_px: float = _NEAR_PX) -> list[PartInView]:
        """Return the other parts in view whose enclosing circles come within `gap_px` of this one's."""
        if not self._by_x:
            self._by_x = sorted(self._in_view.values(), key=_X)
            self._xs = list(map(_X, self._by_x))
            self._widest_px = max(map(_RADIUS, self._by_x))
        x, y = part.x, part.y
        own_reach = part.radius + gap_px
        reach = own_reach + self._widest_px
        top, bottom = y - reach, y + reach
        return [
            other
            for other in self._by_x[bisect(self._xs, x - reach) : bisect(self._xs, x + reach)]
            if top < other.y < bottom
            and other is not part
            and math.hypot(other.x - x, other.y - y) < own_reach + other.radius
        ]

    def _examine(self, part: PartInView, state: PartState, count: int) -> None:
        """Run the next `count` checks that have not seen the part."""
        view = self._view(part, state)
        for _ in range(count):
            state.examine_next(view)
        self._examinations += count

    def _examine_again(self, part: PartInView, state: PartState) -> None:
        state.examine_again(self._view(part, state), self._frames)
        self._examinations += 1

    def _view(self, part: PartInView, state: PartState) -> PartView:
        calibration = state.rules.calibration
        neighbours = self._neighbours(part)
        ids = {other.id for other in neighbours}
        return PartView(
            frame=self._frame,
            part=part,
            neighbours=neighbours,
            whole=state.is_whole,
            mm_per_px=calibration.mm_per_px(part.x, part.y) if calibration else None,
            has_bore=state.rules.has_bore,
            nearby=[other for other in self._neighbours(part, (KEPT_RADII - 1) * part.radius) if other.id not in ids],
            belt=self._marks,
        )

    def _gauge(self, part: PartInView, state: PartState) -> None:
        state.add_view(self._measurement(part, state.rules), self._frames)

    def _measurement(self, part: PartInView, rules: Rules) -> Measurement | None:
        neighbours = list(map(_as_neighbour, self._neighbours(part)))
        frame = self._frame
        return rules.gauge.measure(frame.image, part.rims, neighbours, frame.white_level, self._marks)


def _frames_to_line(waiting: _Waiting) -> float:
    return waiting.state.frames_to_line


def _gaugings(waiting: _Waiting) -> int:
    return waiting.state.gaugings


def _is_behind(queue: list[_Waiting]) -> bool:
    """Return whether a part would reach the line unexamined at one examination a frame. The nearest come first."""
    frames_needed = 0
    for _, state in queue:
        frames_needed += state.unexamined + 1  # the second look takes a frame too
        if frames_needed >= state.frames_to_line:
            return True
    return False


def _as_neighbour(part: PartInView) -> Neighbour:
    if part.is_round:
        rim = part.rims[0]
        return Neighbour(complex(rim.x, rim.y), rim.radius)
    return Neighbour(complex(part.x, part.y), part.radius, is_round=False)


def _shows_whole(shape: tuple[int, ...], part: PartInView) -> bool:
    """Return whether a part lies wholly in an image. A long one may, although its enclosing circle does not."""
    if is_whole(shape, part.x, part.y, part.radius):
        return True
    if part.outline is not None:
        box, margin_px = bounding_box(part.outline), _NEAR_PX
    elif part.rims and not part.is_round:
        oval = part.rims[0] if part.rims[0].oval else Circle(part.x, part.y, part.radius)
        box, margin_px = oval.box, -_NEAR_PX
    else:
        return False
    left, top, right, bottom = box
    return is_whole(shape, left, top, margin_px) and is_whole(shape, right, bottom, margin_px)


def _without_pictures(part: Part) -> Part:
    if part.crop is None and all(seen.marked is None for seen in part.observations):
        return part
    return part.with_fields({"crop": None, "observations": [seen._replace(marked=None) for seen in part.observations]})


def _remember(table: dict[int, Value], part_id: int, value: Value) -> Value:
    """Store and return a value. If the table is full, forget its oldest."""
    table[part_id] = value
    if len(table) > _REMEMBERED_PARTS:
        del table[next(iter(table))]
    return value


@cache
def exercise_gauge() -> None:
    """Run each of the gauge's kernels once, so that none compiles in mid-stream."""
    image = cv2.circle(np.zeros((64, 64), np.uint8), (32, 32), 15, 200, 10)
    Gauge().measure(image, [Circle(32.0, 32.0, 20.0), Circle(32.0, 32.0, 10.0)])
    exercise_marks()


@cache
def exercise_calibrated_gauge() -> None:
    """Run once the kernels that only a calibration from a board or a master needs."""
    image = cv2.circle(np.zeros((64, 64), np.uint8), (32, 32), 20, 200, -1)
    camera = CameraModel(
        width_px=64,
        height_px=64,
        part_height_mm=1,
        camera_distance_mm=10,
        lens=Lens(fx_px=100, fy_px=100, cx_px=0, cy_px=0),
        to_plane=((1, 0, 0), (0, 1, 0), (0, 0, 1)),
        outer_bias=RimBias(weights=(0.0,) * BIAS_TERMS, scatter_px=1, wall_scatter=0),
    )
    for masters_px in (None, (0, 0, 64, 64)):
        calibration = Calibration.from_model(camera.model_copy(update={"masters_px": masters_px}))
        Gauge(calibration).measure(image, [Circle(32.0, 32.0, 20.0)])
        calibration.to_mm(np.zeros((1, 2)))
