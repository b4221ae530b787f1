"""What `--record` saves."""

from pydantic import BaseModel, ConfigDict, Field


class RecordSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    raw: bool = True  # the exact frames, which a replay needs
    overlay: bool = True  # a video of what the window shows
    queue_mb: float = Field(default=128.0, gt=0, le=64_000)  # frames that may wait for the disk
    segment_mb: float = Field(default=500.0, gt=0, le=2000)
    min_free_mb: float = Field(default=1000.0, ge=0)  # recording pauses while the disk has less
