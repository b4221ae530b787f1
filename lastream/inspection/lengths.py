"""Limits on the lengths that a check measures. Each has a key in millimetres and one in pixels."""

from collections.abc import Iterator
from typing import NamedTuple, Self

from pydantic import model_validator

from lastream.inspection.check import CheckContext, PartView
from lastream.inspection.limits import Limits, missing_calibration
from lastream.values.measurement import Reading
from lastream.values.settings import Settings
from lastream.values.verdict import NEAR_LIMIT, Finding, Reason, Verdict


class LengthSettings(Settings):
    """The base of a check's settings that have pairs of keys, such as `diameter_mm` and `diameter_px`."""

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        for key, limits in self:
            px_key = f"{key.removesuffix('_mm')}_px"
            if key.endswith("_mm") and limits and getattr(self, px_key):
                raise ValueError(f"give {key} or {px_key}, not both")
        return self


class LengthLimits(NamedTuple):
    """The limits on one length."""

    limits: Limits
    unit: str
    guard_sigmas: float

    @classmethod
    def all_of(cls, context: CheckContext, key: str, name: str) -> list["LengthLimits"]:
        """Read the limits on a length from the settings under `part.KEY`. Raises ConfigError.

        The list is empty if the length is not limited, and has several entries if the setting is a list.
        """
        settings = context.recipe[key]
        unit = "mm" if getattr(settings, f"{name}_mm") else "px"
        if unit == "mm" and not context.calibrated:
            raise missing_calibration(f"{key}.{name}_mm")
        given = getattr(settings, f"{name}_{unit}") or ()
        entries = [given] if isinstance(given, Limits) else given
        return [cls(limits, unit, context.recipe["guard_sigmas"]) for limits in entries]

    def range_px(self, view: PartView) -> tuple[float, float]:
        """Return the lower and the upper limit in pixels. If only one is set, it stands for both."""
        low = self.limits.min or self.limits.max or 0.0
        high = self.limits.max or self.limits.min or 0.0
        return low / self._scale(view), high / self._scale(view)

    def judge(self, reading_px: Reading, view: PartView, reason: Reason, label: str) -> Iterator[Finding]:
        """Yield a finding unless the reading, with its guard band, lies within the limits."""
        value, sigma = reading_px.scaled(self._scale(view))
        guard = self.guard_sigmas * sigma
        limit = self.limits.nearest(value)
        verdict = self.limits.verdict(value - guard, value + guard)
        text = f"{label} {value:.3f}"
        text += f" +/- {guard:.3f}" if guard else ""
        if verdict is Verdict.FAIL:
            yield Finding(verdict, reason, f"{text} {self.unit} is {limit}")
        elif verdict is Verdict.UNKNOWN:
            yield Finding(verdict, NEAR_LIMIT, f"{text} {self.unit} may be {limit}")

    def judge_range(
        self, least_px: Reading, greatest_px: Reading, view: PartView, reason: Reason, label: str
    ) -> Iterator[Finding]:
        """Judge a length that varies between two readings, by whichever is worse."""
        scale = self._scale(view)
        is_least = self.limits.worse(scale * least_px.value, scale * greatest_px.value) == scale * least_px.value
        return self.judge(least_px if is_least else greatest_px, view, reason, label)

    def _scale(self, view: PartView) -> float:
        return view.mm_per_px if self.unit == "mm" and view.mm_per_px else 1.0


def length_columns(context: CheckContext, *names: str) -> tuple[str, ...]:
    """Return the columns for these lengths: in millimetres if the job has a calibration, or else in pixels."""
    return tuple(f"{name}_{'mm' if context.calibrated else 'px'}" for name in names)


def in_column_units(length_px: float, view: PartView) -> float:
    """Convert a length to the unit of its column, and round it."""
    return round(length_px * (view.mm_per_px or 1), 4)
