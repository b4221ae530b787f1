"""Where parts are looked for, and where they are counted."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Coordinate = Annotated[float, Field(ge=-100_000, le=100_000)]


class Region(BaseModel):
    """A rectangle of the image, from its top left pixel."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    x_px: int = Field(ge=0)
    y_px: int = Field(ge=0)
    width_px: int = Field(ge=16)
    height_px: int = Field(ge=16)


class CountingLine(BaseModel):
    """An endless straight line: upright at `x_px`, level at `y_px`, or through the two points of `through_px`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    x_px: Coordinate | None = None
    y_px: Coordinate | None = None
    through_px: tuple[tuple[Coordinate, Coordinate], tuple[Coordinate, Coordinate]] | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if sum(form is not None for form in (self.x_px, self.y_px, self.through_px)) != 1:
            raise ValueError("give exactly one of x_px, y_px and through_px")
        if self.through_px and self.through_px[0] == self.through_px[1]:
            raise ValueError(f"through_px needs two different points, not {list(self.through_px[0])} twice")
        return self


class CountingSettings(BaseModel):
    """Both are in pixels of the whole image."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    region: Region | None = None  # None is the whole image
    line: CountingLine | None = None  # None is the middle of the region, across the direction of travel
