"""Limits on a value, and the guard band within which it neither passes nor fails."""

import math
from typing import Self

from pydantic import Field, model_validator

from lastream.values.errors import ConfigError
from lastream.values.settings import Settings
from lastream.values.verdict import Verdict


class _Toleranced(Settings):
    nominal: float = Field(ge=0)
    tolerance: float = Field(ge=0)  # to either side


class Limits(Settings):
    """A lower limit, an upper limit or both. A job may also give them as `nominal` and `tolerance`."""

    min: float | None = Field(default=None, ge=0)
    max: float | None = Field(default=None, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _from_nominal(cls, keys: object) -> object:
        if not (isinstance(keys, dict) and keys.keys() & _Toleranced.model_fields.keys()):
            return keys
        if keys.keys() & {"min", "max"}:
            raise ValueError("give min and max, or nominal and tolerance, not both")
        given = _Toleranced.model_validate(keys)
        # Rounded, so that 20 less 0.1 is the 19.9 that a person would write.
        return {
            "min": max(round(given.nominal - given.tolerance, 9), 0),
            "max": round(given.nominal + given.tolerance, 9),
        }

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError(f"min is {self.min:g}, but must be less than max, {self.max:g}")
        return self

    def verdict(self, least: float, most: float) -> Verdict:
        """Judge a value that is known to lie between `least` and `most`.

        It passes or fails only if that whole range would, and is otherwise UNKNOWN.
        """
        low, high = self._range
        if low <= least and most <= high:
            return Verdict.PASS
        return Verdict.FAIL if most < low or least > high else Verdict.UNKNOWN

    def worse(self, least: float, most: float) -> float:
        """Return whichever of the two values lies nearer to its limit, or further beyond it."""
        low, high = self._range
        return least if least - low < high - most else most

    def nearest(self, value: float) -> str:
        """Describe the limit that a value breaks or comes near, as in "under 19.9"."""
        low, high = self._range
        return f"under {low:g}" if value - low < high - value else f"over {high:g}"

    @property
    def _range(self) -> tuple[float, float]:
        low = self.min or -math.inf
        high = math.inf if self.max is None else self.max
        return low, high


class CountLimits(Limits):
    """Limits for a whole number, which may be exact."""

    max: float | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.min is None and self.max is None) or (self.max is not None and (self.min or 0) > self.max):
            raise ValueError("give min, max or both, with min no more than max")
        return self


def missing_calibration(key: str) -> ConfigError:
    """Return the error for a limit in millimetres, under `part.KEY`, in a job that has no calibration."""
    return ConfigError(f"part.{key} needs a calibration: add `calibration: {{mm_per_px: ...}}`, or use _px limits.")
