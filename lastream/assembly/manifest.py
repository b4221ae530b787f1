"""What run.json says of a run, and reading that back."""

import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from lastream import __version__
from lastream.config import Config, parse_config
from lastream.errors import InputError
from lastream.outputs import run_folder


class PastRun(BaseModel):
    """What a replay needs of a run.json."""

    class Counts(BaseModel):
        frames: int = Field(ge=0)

    version: str
    run_id: str | None = Field(None, pattern=r"^[\w-]{1,64}$")
    live: bool = False
    source_fps: float = Field(30.0, gt=0, allow_inf_nan=False)
    config: dict[str, Any]
    totals: Counts | None = None  # None if the run was killed, or is still going


def read_run(folder: Path) -> tuple[PastRun, Config]:
    origin = folder / run_folder.MANIFEST
    try:
        past = PastRun.model_validate(run_folder.read_manifest(folder))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{origin} is damaged: {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
    return past, parse_config(past.config, str(origin))


def new_run_id() -> str:
    """The random end keeps it unique where the clock is reset at every boot."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(4)}"


def opening_fields(source_name: str, config: Config, **about_source: object) -> dict[str, object]:
    return {
        "version": __version__,
        "source": source_name,
        **about_source,
        "started_utc": _now(),
        "seed": config.detector.seed,
        "config": config.model_dump(mode="json"),
    }


def add_totals(folder: Path, opening: dict[str, object], totals: dict[str, object]) -> None:
    run_folder.write_manifest(folder, opening | {"ended_utc": _now(), "totals": totals}, replace=True)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
