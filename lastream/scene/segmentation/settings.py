"""The `objects` section of a job."""

from typing import Self

from pydantic import Field, model_validator

from lastream.values.errors import ConfigError
from lastream.values.settings import Settings


class ObjectSettings(Settings):
    """The `objects` section. An object's size is the diameter of the circle round it."""

    min_size_px: float | None = Field(default=None, gt=0)  # with neither, it is a share of the part's diameter
    min_size_mm: float | None = Field(default=None, gt=0)
    min_contrast_levels: float | None = Field(default=None, ge=1, le=255)  # None adapts to the belt and the parts

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        if self.min_size_px and self.min_size_mm:
            raise ValueError("give min_size_px or min_size_mm, not both")
        return self

    def min_size_in_px(self, mm_per_px: float | None) -> float | None:
        """Return the minimum size in pixels, if one is set. Raises ConfigError for millimetres with no scale."""
        if self.min_size_mm is None:
            return self.min_size_px
        if mm_per_px is None:
            raise ConfigError("objects.min_size_mm needs a calibration: give one, or use objects.min_size_px")
        return self.min_size_mm / mm_per_px
