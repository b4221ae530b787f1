"""The recipe's `outline` and `landmarks`. They are apart from the tools, which load only when they are set."""

from pydantic import BaseModel, ConfigDict, Field

from lastream.recognition.picture import Picture


class OutlineSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    picture: Picture
    min_share: float = Field(default=0.6, ge=0.3, le=1)  # of the outline, to be located; to pass it needs all
    tolerance_px: float | None = Field(default=None, gt=0)  # None is 1 for each 64 px of radius, rounded up
    holes: bool = True  # false heeds the outer border alone


class LandmarkSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    picture: Picture
    min_share: float = Field(default=0.4, gt=0, le=1)  # of the templates, to be recognised; never fewer than three
