"""Whether each part has its pattern of holes or balls: their number and pitch circle, and each one's size and place."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from lastream.calibration.model import Calibration
from lastream.imaging.polar import to_pose_coordinates
from lastream.imaging.sampling import as_points, as_positions
from lastream.inspection.check import Check, CheckContext, PartView
from lastream.inspection.lengths import LengthLimits, LengthSettings, in_column_units, length_columns
from lastream.inspection.limits import Limits
from lastream.measurement.holes import HoledPart, HoleRim, fit_pattern, holes_among, trace_holes
from lastream.values.geometry import Circle, circle_points
from lastream.values.part import Observation
from lastream.values.verdict import HIDDEN, NEAR_LIMIT, Finding, Reason, Verdict

HOLES = Reason.declare("holes", 27)
FEATURE = Reason.declare("feature", 28)  # balls, teeth and rings share this code


class PatternSettings(LengthSettings):
    """The keys `part.holes` and `part.balls`."""

    count: int = Field(ge=1, le=200)
    diameter_mm: Limits | None = None  # of each hole or ball
    diameter_px: Limits | None = None
    pitch_circle_mm: Limits | None = None  # its diameter; circles that lie well off it are no part of the pattern
    pitch_circle_px: Limits | None = None
    position_mm: Limits | None = None  # position tolerance: the diameter of a zone round each true position
    position_px: Limits | None = None
    angles_deg: tuple[float, ...] = ()  # of each hole or ball, if they are not evenly spaced

    @model_validator(mode="after")
    def _check_angles_and_position(self) -> Self:
        if self.angles_deg and len({angle % 360 for angle in self.angles_deg}) != self.count:
            raise ValueError(f"count is {self.count}, so angles_deg must give that many different angles")
        position = self.position_mm or self.position_px
        if position and position.max is None:
            raise ValueError("position has only min, so the worst parts would pass. Give max")
        return self


class HoleCheck(Check):
    keys = {"holes": PatternSettings}
    needs_round = False
    noun: ClassVar[str] = "hole"
    reason: ClassVar[Reason] = HOLES

    def __init__(self, context: CheckContext) -> None:
        noun = self.noun
        key = f"{noun}s"
        self._settings = context.recipe[key]
        self._calibration = context.calibration
        self._diameter = LengthLimits.all_of(context, key, "diameter")
        self._pitch = LengthLimits.all_of(context, key, "pitch_circle")
        self._position = LengthLimits.all_of(context, key, "position")
        names = ("least_diameter", "greatest_diameter", "pitch_circle", "position")
        self.columns = (f"{noun}_count", *length_columns(context, *(f"{noun}_{name}" for name in names)))

    def examine(self, view: PartView) -> Observation:
        noun, reason = self.noun, self.reason
        wanted = self._settings.count
        holes, spokes = self._pattern_members(view)
        values: dict[str, float] = {self.columns[0]: len(holes)}
        if len(holes) != wanted:
            finding = Finding(Verdict.FAIL, reason, f"{len(holes)} of {wanted} {noun}s were found")
            return Observation(values, [finding], marks=[_mark(hole, view) for hole in holes])
        pattern = fit_pattern(holes, spokes, [angle % 360 for angle in self._settings.angles_deg])
        rims = self._rims(view, holes)
        least, greatest = min(rim.least for rim in rims), max(rim.greatest for rim in rims)
        lengths = least, greatest, pattern.pitch_circle, pattern.position
        values |= {
            name: in_column_units(each.value, view) for name, each in zip(self.columns[1:], lengths, strict=True)
        }
        # Each case is some findings, and the holes to mark if there are any.
        cases = [(list(self._judge_one(rim, view)), [hole]) for rim, hole in zip(rims, holes, strict=True)]
        for limited, reading, label, concerned in (
            (self._pitch, pattern.pitch_circle, "pitch circle", holes),
            (self._position, pattern.position, f"{noun} position", [holes[pattern.worst]]),
        ):
            cases += [(list(each.judge(reading, view, reason, label)), concerned) for each in limited]
        findings = [finding for found, _ in cases for finding in found]
        marks = [_mark(hole, view) for found, concerned in cases if found for hole in concerned]
        return Observation(values, findings, marks=marks)

    def _rims(self, view: PartView, holes: Sequence[Circle]) -> list[HoleRim]:
        return measure_holes(view, self._calibration, holes)

    def _judge_one(self, rim: HoleRim, view: PartView) -> Iterator[Finding]:
        if rim.is_blocked:
            yield Finding(Verdict.FAIL, self.reason, "something lies in a hole")
        elif rim.is_broken:
            yield Finding(Verdict.FAIL, self.reason, "a hole is broken")
        elif rim.is_hidden:
            yield Finding(Verdict.UNKNOWN, HIDDEN, "some of a hole's rim could not be seen")
        for each in self._diameter:
            found = list(each.judge_range(rim.least, rim.greatest, view, self.reason, f"{self.noun} diameter"))
            least, greatest = rim.range_with_unseen
            if not found and any(each.judge_range(least, greatest, view, self.reason, "")):
                found = [Finding(Verdict.UNKNOWN, NEAR_LIMIT, "a hole may have a flaw over one of the belt's marks")]
            yield from found

    def _pattern_members(self, view: PartView) -> tuple[list[Circle], np.ndarray]:
        """Return the holes on or near the pitch circle, and the vector from the part's centre to each."""
        radius = next((sum(each.range_px(view)) / 4 for each in self._diameter), None)
        holes, spokes = holes_of(view, self._calibration, radius)
        if self._pitch:
            low, high = self._pitch[0].range_px(view)
            radii = np.array([hole.radius for hole in holes])
            is_on = (np.abs(spokes) > low / 2 - radii) & (np.abs(spokes) < high / 2 + radii)
            return [hole for hole, on in zip(holes, is_on, strict=True) if on], spokes[is_on]
        return holes, spokes


class BallCheck(HoleCheck):
    keys = {"balls": PatternSettings}
    noun = "ball"
    reason = Reason("balls", FEATURE.code)

    def _rims(self, view: PartView, holes: Sequence[Circle]) -> list[HoleRim]:
        return [HoleRim.of_circle(ball) for ball in holes]


def holes_of(
    view: PartView, calibration: Calibration | None, radius_px: float | None = None
) -> tuple[list[Circle], np.ndarray]:
    """Return the circles that lie off a part's centre, and the vector from the centre to each.

    The vectors are complex, corrected by the calibration, and in pixels of the scale at the centre.
    """
    rim = view.part.ellipse
    holes = holes_among(view.part.rims, complex(rim.x, rim.y), radius_px)
    points = np.array([each[:2] for each in (rim, *holes)], float)
    if calibration and view.mm_per_px:
        points = calibration.to_mm(points + np.array([view.origin.real, view.origin.imag])) / view.mm_per_px
    return holes, (points[1:] - points[0]) @ np.array([1, 1j])


def measure_holes(view: PartView, calibration: Calibration | None, holes: Sequence[Circle]) -> list[HoleRim]:
    """Trace and measure each hole's rim.

    The camera's tilt is taken from the calibration or, if that has none, from how oval the part looks.
    """
    ellipse = view.part.ellipse
    mm_per_px = view.mm_per_px
    walls_px = np.zeros(len(holes))

    def flattened(positions: np.ndarray) -> np.ndarray:
        if calibration and mm_per_px and not calibration.uniform:
            return as_positions(calibration.to_mm(as_points(positions + view.origin))) / mm_per_px
        return ellipse.radius * to_pose_coordinates(ellipse, positions)

    if calibration and mm_per_px:
        centres = np.array([complex(hole.x, hole.y) for hole in holes]) + view.origin
        centres_mm = as_positions(calibration.to_mm(as_points(centres)))
        walls_px = np.abs(calibration.wall_steps_mm(centres_mm)) / mm_per_px
    marks = view.belt and view.belt._replace(calibration=calibration)
    return trace_holes(HoledPart(view.frame, ellipse, marks, flattened), holes, walls_px.tolist())


def _mark(hole: Circle, view: PartView) -> np.ndarray:
    return circle_points(hole.x - view.part.x, hole.y - view.part.y, hole.radius + 3, 24)
