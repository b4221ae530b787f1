"""The keys `part.face` and `part.surface`."""

from pydantic import BaseModel, ConfigDict, Field, field_validator

from lastream.imaging.template import Measure
from lastream.recognition.picture import Picture


class FaceSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    picture: Picture  # of one good part
    measure: Measure = "normalised"
    min_score: float | None = Field(default=None, ge=0.1, lt=1)  # None is the measure's own
    rings_only: bool = False  # for a liner or a ridge, on a face whose grain differs from part to part

    @field_validator("measure", mode="before")
    @classmethod
    def _any_spelling(cls, measure: object) -> object:
        return measure.lower().replace("normalized", "normalised") if isinstance(measure, str) else measure


class SurfaceSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    picture: Picture | None = None  # None is that of `face`; with neither, the face must be plain
    min_contrast_percent: float = Field(default=10.0, ge=1, le=100)  # of the face's brightness
    min_area_px: float = Field(default=4.0, gt=0)
    max_histogram_distance_percent: float = Field(default=4.0, gt=0, le=100)  # of the face's brightness
