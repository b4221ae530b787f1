"""What became of a recording."""

from enum import StrEnum

from pydantic import BaseModel, ConfigDict


class Status(StrEnum):
    DONE = "done"
    DAMAGED = "damaged"  # it has results, but only for what could be read
    FAILED = "failed"
    LEFT = "left"  # the batch ended before it did


class Outcome(BaseModel):
    model_config = ConfigDict(frozen=True)

    status: Status
    message: str = ""
    folder: str = ""  # its name; empty if there are no results
    frames: int | None = None
    counted: int | None = None
    uncrossed: int | None = None
    verdicts: dict[str, int] = {}
    classes: dict[str, int] = {}
    seconds: float | None = None


def failure(message: str) -> Outcome:
    return Outcome(status=Status.FAILED, message=message)
