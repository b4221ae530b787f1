"""The base of every section of a job, and of the other models that users can edit."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

VERSIONS_FOLDER = ".lastream-versions"  # beside a job: its history, and every look that it has had


class Settings(BaseModel):
    """Immutable. A key that is not declared is an error, and so is an infinite number or NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def path_in_job(folder: Path, file: str | Path) -> Path:
    """A path that a job file names is relative to that file's folder, unless it starts at the home folder."""
    return folder / (Path(file).expanduser() if str(file).startswith(("~/", "~\\")) else Path(file))
