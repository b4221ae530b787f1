"""The `calibration` section of the configuration."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from lastream.errors import ConfigError
from lastream.gauging.calibration.file import describe, read_model
from lastream.gauging.calibration.mapping import Calibration
from lastream.gauging.calibration.model import MAX_EDGE_OFFSET_PX, MAX_LENGTH_MM, CameraModel

OVERRIDES = {"part_height_mm", "camera_distance_mm", "edge_offset_px"}


class CalibrationSettings(BaseModel):
    """With none of `mm_per_px`, `file` and `camera`, sizes stay in pixels."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    mm_per_px: float | None = Field(default=None, ge=1e-6, le=1000)  # at the parts' top face
    file: str | None = Field(default=None, min_length=1)  # from `lastream calibrate`; relative to the configuration
    camera: CameraModel | None = None  # a file's content, as a run stores it; the two keys above take precedence
    # Each of these replaces the file's value.
    part_height_mm: float | None = Field(default=None, ge=0, le=MAX_LENGTH_MM)
    camera_distance_mm: float | None = Field(default=None, gt=0, le=MAX_LENGTH_MM)
    edge_offset_px: float | None = Field(default=None, ge=-MAX_EDGE_OFFSET_PX, le=MAX_EDGE_OFFSET_PX)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.mm_per_px and self.file:
            raise ValueError("give mm_per_px or file, not both")
        if self.mm_per_px and (self.part_height_mm or self.camera_distance_mm):
            raise ValueError(
                "mm_per_px is the scale at the parts' top face, so part_height_mm and camera_distance_mm have no "
                "effect. Remove them, or give a file from `lastream calibrate`"
            )
        if self._overrides and not (self.mm_per_px or self.file or self.camera):
            raise ValueError(f"{' and '.join(self._overrides)} cannot be used without mm_per_px or file")
        return self

    def resolved(self, base: Path) -> "CalibrationSettings":
        """The same calibration with its file read in, so that a run can store it whole. Raises ConfigError."""
        if self.file is None:
            return self
        return CalibrationSettings(camera=read_model(base / Path(self.file).expanduser()), **self._overrides)

    @property
    def _overrides(self) -> dict:
        return self.model_dump(include=OVERRIDES, exclude_none=True)


def load_calibration(settings: CalibrationSettings, base: Path = Path()) -> Calibration | None:
    """`base` is the folder that a relative `file` is in. Raises ConfigError."""
    if settings.mm_per_px:
        return Calibration.from_scale(settings.mm_per_px, settings.edge_offset_px or 0.0)
    camera = settings.resolved(base).camera
    if camera is None:
        return None
    try:
        return Calibration.from_model(CameraModel.model_validate(camera.model_dump() | settings._overrides))
    except ValidationError as error:
        raise ConfigError(f"In calibration, {describe(error)}.") from None
