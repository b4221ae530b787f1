"""The sections `belt`, `fiducial` and `lighting`. Times are in frames, as no decision reads a clock."""

from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from lastream.errors import LastreamError
from lastream.recognition.picture import Picture, beside_configuration
from lastream.sources.images import read_image

FIDUCIAL_SIDES_PX = (16, 256)
REFERENCE_SIDE_PX = 320


class EdgeSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    find: bool = False


class FiducialSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    picture: Picture | None = None  # None follows nothing
    at_px: tuple[float, float] | None = None  # its centre when region and line were set; None is where it is first seen
    search_px: int = Field(default=64, ge=4, le=512)  # the longest jump that is followed within the same frame
    min_score: float = Field(default=0.8, ge=0.3, le=0.99)
    lost_frames: int = Field(default=120, ge=2)

    @field_validator("picture")
    @classmethod
    def _can_be_followed(cls, picture: Picture | None) -> Picture | None:
        if picture:
            image, (least, most) = picture.image, FIDUCIAL_SIDES_PX
            height, width = image.shape[:2]
            if min(width, height) < least or max(width, height) > most:
                raise ValueError(f"{picture.name} is {width}x{height} px, but each side must be {least} to {most}")
            down, across = (float(image.std(axis).mean()) for axis in (0, 1))
            if min(down, across) <= max(0.2 * max(down, across), 1):
                raise ValueError(f"{picture.name} is blank or a plain edge. Choose a mark with corners")
        return picture

    @model_validator(mode="after")
    def _has_picture(self) -> Self:
        if self.at_px and not self.picture:
            raise ValueError("at_px needs a picture of the fiducial")
        return self


class LightingSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    watch: bool = False
    reference: Picture | None = None  # a whole frame in good light; None learns from the first frames
    learn_frames: int = Field(default=120, ge=1, le=1200)
    max_drift_percent: float = Field(default=15.0, ge=2, le=100)
    hold_frames: int = Field(default=60, ge=0)  # a drift, or its end, must last this long

    @field_validator("reference", mode="before")
    @classmethod
    def _thinned(cls, given: object, info: ValidationInfo) -> object:
        """A frame of any size will do, as only a sample of its pixels is kept."""
        if not isinstance(given, str):
            return given
        path = beside_configuration(given, info)
        try:
            image = read_image(path)
        except LastreamError as error:
            raise ValueError(str(error).rstrip(".")) from None
        step = -(-max(image.shape[:2]) // REFERENCE_SIDE_PX)
        return Picture.of(image[::step, ::step], path.name)

    @model_validator(mode="after")
    def _is_watched(self) -> Self:
        if self.reference and "watch" not in self.model_fields_set:
            raise ValueError("reference has no effect without `watch: true`")
        return self


class SceneSettings(NamedTuple):
    belt: EdgeSettings
    fiducial: FiducialSettings
    lighting: LightingSettings

    @property
    def watches_something(self) -> bool:
        return self.belt.find or self.fiducial.picture is not None or self.lighting.watch
