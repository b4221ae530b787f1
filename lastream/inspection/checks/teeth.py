"""Whether each part has all its teeth, between the right tip and root circles."""

from pydantic import Field

from lastream.inspection.appearance.training import exercise_appearance
from lastream.inspection.check import Check, CheckContext, PartView
from lastream.inspection.checks.holes import FEATURE
from lastream.inspection.lengths import Length, LengthSettings, in_column, length_columns
from lastream.inspection.limits import Limits
from lastream.measurement.features import LEAST_TEETH, find_teeth
from lastream.values.part import Observation
from lastream.values.verdict import Finding, Reason, Verdict

TEETH = Reason("teeth", FEATURE.code)
CIRCLES = ("tip_diameter", "root_diameter")


class ToothSettings(LengthSettings):
    """The key `part.teeth`."""

    count: int = Field(ge=LEAST_TEETH, le=500)
    tip_diameter_mm: Limits | None = None
    tip_diameter_px: Limits | None = None
    root_diameter_mm: Limits | None = None
    root_diameter_px: Limits | None = None


class ToothCheck(Check):
    keys = {"teeth": ToothSettings}
    needs_round = False

    def __init__(self, context: CheckContext) -> None:
        exercise_appearance()  # for the pose
        self._count = context.recipe["teeth"].count
        self._limits = [Length.all_of(context, "teeth", name) for name in CIRCLES]
        self.columns = ("tooth_count", *length_columns(context, *CIRCLES))

    def examine(self, view: PartView) -> Observation:
        teeth = find_teeth(view.frame, view.pose)
        if teeth is None:
            return Observation({"tooth_count": 0}, [Finding(Verdict.FAIL, TEETH, "no teeth were found")])
        values: dict[str, float] = {"tooth_count": teeth.present}
        findings = []
        if not teeth.present == teeth.pitches == self._count:
            detail = f"it has {teeth.present} teeth at {teeth.pitches} pitches, and should have {self._count}"
            findings.append(Finding(Verdict.FAIL, TEETH, detail))
        for name, column, limited in zip(CIRCLES, self.columns[1:], self._limits, strict=True):
            reading, label = getattr(teeth, name), name.replace("_", " ")
            values[column] = in_column(reading.value, view)
            findings += [finding for each in limited for finding in each.judge(reading, view, TEETH, label)]
        return Observation(values, findings)
