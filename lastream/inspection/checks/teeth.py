"""Whether each part has all its teeth, each between the right tip and root circles and like the rest."""

from typing import Self

from pydantic import Field, model_validator

from lastream.inspection.appearance.training import exercise_appearance
from lastream.inspection.check import Check, CheckContext, PartView
from lastream.inspection.checks.holes import FEATURE
from lastream.inspection.lengths import LengthLimits, LengthSettings, in_column_units, length_columns
from lastream.inspection.limits import Limits
from lastream.measurement.teeth import LEAST_TEETH, find_teeth
from lastream.values.geometry import circle_points
from lastream.values.part import Observation
from lastream.values.verdict import Finding, Reason, Verdict

TEETH = Reason("teeth", FEATURE.code)
CIRCLES = ("tip_diameter", "root_diameter")
_MIN_MARKED_DEFECT_PX = 1.0  # with a smaller defect, all the teeth are wrong alike, and none is marked
_MARK_RADIUS_PX = 8.0


class ToothSettings(LengthSettings):
    """The key `part.teeth`."""

    count: int = Field(ge=LEAST_TEETH, le=500)
    tip_diameter_mm: Limits | None = None
    tip_diameter_px: Limits | None = None
    root_diameter_mm: Limits | None = None
    root_diameter_px: Limits | None = None
    defect_mm: Limits | None = None  # how far any tooth's outline may lie from the usual tooth's
    defect_px: Limits | None = None

    @model_validator(mode="after")
    def _defect_has_max(self) -> Self:
        defect = self.defect_mm or self.defect_px
        if defect and defect.max is None:
            raise ValueError("defect has only min, so the worst parts would pass. Give max")
        return self


class ToothCheck(Check):
    keys = {"teeth": ToothSettings}
    needs_round = False

    def __init__(self, context: CheckContext) -> None:
        exercise_appearance()  # `PartView.pose` uses those kernels
        self._count = context.recipe["teeth"].count
        self._limits = [LengthLimits.all_of(context, "teeth", name) for name in CIRCLES]
        self._defect = LengthLimits.all_of(context, "teeth", "defect")
        self.columns = ("tooth_count", *length_columns(context, *CIRCLES, "tooth_defect"))

    def examine(self, view: PartView) -> Observation:
        teeth = find_teeth(view.polar)
        if teeth is None:
            return Observation({"tooth_count": 0}, [Finding(Verdict.FAIL, TEETH, "no teeth were found")])
        values: dict[str, float] = {"tooth_count": teeth.present}
        findings = []
        if not teeth.present == teeth.pitches == self._count:
            detail = f"it has {teeth.present} teeth at {teeth.pitches} pitches, and should have {self._count}"
            findings.append(Finding(Verdict.FAIL, TEETH, detail))
        lengths = teeth.tip_diameter, teeth.root_diameter, teeth.defect
        values |= {
            name: in_column_units(each.value, view) for name, each in zip(self.columns[1:], lengths, strict=True)
        }
        for name, limited in zip(CIRCLES, self._limits, strict=True):
            for each in limited:
                findings += each.judge_range(*teeth.extremes(name), view, TEETH, name.replace("_", " "))
        for each in self._defect:
            findings += each.judge(teeth.defect, view, TEETH, "tooth defect")
        marks = []
        if findings and teeth.defect.value > _MIN_MARKED_DEFECT_PX:
            offset = teeth.worst - complex(view.part.x, view.part.y)
            marks.append(circle_points(offset.real, offset.imag, _MARK_RADIUS_PX + teeth.defect.value))
        return Observation(values, findings, marks=marks)
