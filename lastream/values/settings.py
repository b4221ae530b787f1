"""The base of every section of a job, and of the other models that users can edit."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

VERSIONS_FOLDER = ".lastream-versions"  # beside a job file; it holds the job's earlier versions and appearance models


class Settings(BaseModel):
    """Immutable settings. A key that is not declared is an error, and so is an infinite number or NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def path_in_job(folder: Path, file: str | Path) -> Path:
    """Resolve a path that a job file names: against the job's folder, or the home folder if it begins with ~."""
    return folder / (Path(file).expanduser() if str(file).startswith(("~/", "~\\")) else Path(file))
