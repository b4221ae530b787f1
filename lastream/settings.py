"""The base of every section of a job, and of the other models that users can edit."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Immutable. A key that is not declared is an error, and so is an infinite number or NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
