"""An oblique view, in which round parts look oval."""

from pydantic import BaseModel, ConfigDict, Field


class ViewSettings(BaseModel):
    """The `view` section: how a round part looks in the picture."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    oval_ratio: float = Field(default=1.0, ge=0.2, le=1.0)  # its short axis over its long one
    oval_angle_deg: float = Field(default=0.0, ge=-180, le=180)  # of the long axis, clockwise from level
