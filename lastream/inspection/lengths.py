"""Limits on the lengths that a check measures. Each has a key in millimetres and one in pixels."""

from collections.abc import Iterator
from typing import NamedTuple, Self

from pydantic import model_validator

from lastream.inspection.check import CheckContext, PartView
from lastream.inspection.limits import Limits
from lastream.values.errors import ConfigError
from lastream.values.measurement import Reading
from lastream.values.settings import Settings
from lastream.values.verdict import NEAR_LIMIT, Finding, Reason, Verdict


class LengthSettings(Settings):
    """For a check's settings that have pairs of keys such as `diameter_mm` and `diameter_px`."""

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        for key, limits in self:
            if key.endswith("_mm") and limits and getattr(self, twin := f"{key[:-2]}px"):
                raise ValueError(f"give {key} or {twin}, not both")
        return self


class Length(NamedTuple):
    """The limits on one length."""

    limits: Limits
    unit: str
    guard_sigmas: float

    @classmethod
    def all_of(cls, context: CheckContext, key: str, name: str) -> list["Length"]:
        """From the settings under `part.KEY`: none, one, or one for each entry of a list. Raises ConfigError."""
        settings = context.recipe[key]
        unit = "mm" if getattr(settings, f"{name}_mm") else "px"
        if unit == "mm" and not context.calibrated:
            remedy = "add `calibration: {mm_per_px: ...}`, or use _px limits"
            raise ConfigError(f"part.{key}.{name}_mm needs a calibration: {remedy}.")
        given = getattr(settings, f"{name}_{unit}") or ()
        entries = [given] if isinstance(given, Limits) else given
        return [cls(limits, unit, context.recipe["guard_sigmas"]) for limits in entries]

    def range_px(self, view: PartView) -> tuple[float, float]:
        """One limit alone stands for both."""
        low, high = self.limits.min or self.limits.max or 0.0, self.limits.max or self.limits.min or 0.0
        return low / self._scale(view), high / self._scale(view)

    def judge(self, reading_px: Reading, view: PartView, reason: Reason, label: str) -> Iterator[Finding]:
        value, sigma = reading_px.scaled(self._scale(view))
        guard, limit = self.guard_sigmas * sigma, self.limits.nearest(value)
        verdict, text = self.limits.verdict(value - guard, value + guard), f"{label} {value:.3f}"
        text += f" +/- {guard:.3f}" if guard else ""
        if verdict is Verdict.FAIL:
            yield Finding(verdict, reason, f"{text} {self.unit} is {limit}")
        elif verdict is Verdict.UNKNOWN:
            yield Finding(verdict, NEAR_LIMIT, f"{text} {self.unit} may be {limit}")

    def judge_range(
        self, least_px: Reading, greatest_px: Reading, view: PartView, reason: Reason, label: str
    ) -> Iterator[Finding]:
        """Of a length that varies, the end that is worse."""
        scale = self._scale(view)
        is_least = self.limits.worse(scale * least_px.value, scale * greatest_px.value) == scale * least_px.value
        return self.judge(least_px if is_least else greatest_px, view, reason, label)

    def _scale(self, view: PartView) -> float:
        return view.mm_per_px if self.unit == "mm" and view.mm_per_px else 1.0


def length_columns(context: CheckContext, *names: str) -> tuple[str, ...]:
    """In millimetres if the job has a calibration."""
    return tuple(f"{name}_{'mm' if context.calibrated else 'px'}" for name in names)


def in_column(length_px: float, view: PartView) -> float:
    return round(length_px * (view.mm_per_px or 1), 4)
