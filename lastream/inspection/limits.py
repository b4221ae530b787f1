"""Limits on a value, and the guard band within which it neither passes nor fails."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class Limits(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    min: float | None = Field(default=None, ge=0)
    max: float | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError(f"min is {self.min:g}, but must be less than max, {self.max:g}")
        return self


class CountLimits(Limits):
    """Limits for a whole number, which may be exact."""

    max: float | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.min is None and self.max is None) or (self.max is not None and (self.min or 0) > self.max):
            raise ValueError("give min, max or both, with min no more than max")
        return self
