"""What `--record` saves, and how much of the disk a station may take."""

import re
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator


class RecordSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    raw: bool = True  # the exact frames, which a replay needs
    overlay: bool = True  # a video of what the window shows
    overlay_every: int = Field(default=1, ge=1, le=1000)  # frames; the video keeps one of each so many
    queue_mb: float = Field(default=128.0, gt=0, le=64_000)  # frames that may wait for the disk
    segment_mb: float = Field(default=500.0, gt=0, le=2000)
    min_free_mb: float = Field(default=1000.0, ge=0)  # recording pauses while the disk has less


class StorageSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    quota_mb: float | None = Field(default=None, ge=1, le=1e9)  # with neither, nothing is ever deleted
    quota_gb: float | None = Field(default=None, ge=0.001, le=1e6)
    station: str | None = None  # whose runs share the quota; None stands for this computer and source

    @property
    def quota_bytes(self) -> float | None:
        return 1e9 * self.quota_gb if self.quota_gb else self.quota_mb and 1e6 * self.quota_mb

    @field_validator("station")
    @classmethod
    def _fits_a_file_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[\w.-]{1,50}", name):
            raise ValueError(f"'{name[:60]}' must be 1 to 50 letters, digits, dots, hyphens or underscores")
        return name

    @model_validator(mode="after")
    def _one_quota(self) -> Self:
        if self.quota_mb and self.quota_gb:
            raise ValueError(f"quota_mb ({self.quota_mb:g}) and quota_gb ({self.quota_gb:g}) are both set. Give one")
        return self
