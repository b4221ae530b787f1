"""Whether each part has its concentric rings, such as a shoulder, a groove or a liner, at the right diameters."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from lastream.inspection.appearance.training import exercise_appearance
from lastream.inspection.check import Check, CheckContext, PartView
from lastream.inspection.checks.holes import FEATURE
from lastream.inspection.lengths import LengthLimits, LengthSettings, in_column_units, length_columns
from lastream.inspection.limits import Limits
from lastream.measurement.rings import RadialProfile
from lastream.values.geometry import circle_points
from lastream.values.part import Observation
from lastream.values.verdict import Finding, Reason, Verdict

RINGS = Reason("rings", FEATURE.code)
SEARCH_MARGIN_PX = 4.0  # a ring is looked for this far beyond the limits on its diameter

_LimitsOfEachRing = Annotated[tuple[Limits, ...], Field(max_length=20)]


class RingSettings(LengthSettings):
    """The key `part.rings`."""

    diameters_mm: _LimitsOfEachRing = ()
    diameters_px: _LimitsOfEachRing = ()

    @model_validator(mode="after")
    def _has_rings(self) -> Self:
        rings = self.diameters_mm or self.diameters_px
        if not rings or not all(ring.min and ring.max for ring in rings):
            raise ValueError("give diameters_mm or diameters_px: a list with min and max for each ring")
        return self


class RingCheck(Check):
    keys = {"rings": RingSettings}
    needs_round = False

    def __init__(self, context: CheckContext) -> None:
        exercise_appearance()  # `PartView.pose` uses those kernels
        self._rings = LengthLimits.all_of(context, "rings", "diameters")
        self.columns = length_columns(context, *(f"ring_{n + 1}_diameter" for n in range(len(self._rings))))

    def examine(self, view: PartView) -> Observation:
        profile = RadialProfile.of(view.polar)
        values = {}
        findings = []
        marks = []
        for number, (column, ring) in enumerate(zip(self.columns, self._rings, strict=True), 1):
            low, high = ring.range_px(view)
            if reading := profile.ring_between(low - SEARCH_MARGIN_PX, high + SEARCH_MARGIN_PX):
                values[column] = in_column_units(reading.value, view)
                found = list(ring.judge(reading, view, RINGS, f"the diameter of ring {number},"))
            else:
                found = [Finding(Verdict.FAIL, RINGS, f"ring {number} was not found near its limits")]
            findings += found
            if found:
                marks.append(circle_points(0, 0, (low + high) / 4))
        return Observation(values, findings, marks=marks)
