"""What the two SDKs are reduced to. Every method raises SourceError with the SDK's reason."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lastream.errors import SourceError

BUFFERS = 8

Kind = Literal["integer", "float", "boolean", "enumeration", "string", "command"]
KINDS: dict[int, Kind] = {
    2: "integer",
    3: "boolean",
    4: "command",
    5: "float",
    6: "string",
    9: "enumeration",
}  # GenApi's


@dataclass(frozen=True, slots=True)
class Feature:
    """A GenICam feature as it is just now: other features change its limits and its access."""

    kind: Kind
    readable: bool
    writable: bool
    selector: bool = False
    limits: tuple[float, float, float] | None = None  # least, most and step; a step of 0 is none
    choices: tuple[str, ...] = ()


class Grab(NamedTuple):
    data: bytes | memoryview | None  # None if the frame is incomplete; valid until the next grab
    width_px: int = 0
    height_px: int = 0
    padding_bytes: int = 0  # after each row
    frame_id: int | None = None
    stamp_s: float | None = None


class Device(ABC):
    """An open camera."""

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def describe(self, name: str) -> Feature | None:
        """None if the camera has no such feature, or not in its present state."""

    @abstractmethod
    def get(self, name: str) -> str:
        """Asks the camera, not a cache."""

    @abstractmethod
    def set(self, name: str, value: str) -> None: ...

    @abstractmethod
    def execute(self, name: str) -> None: ...

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def grab(self, wait_s: float) -> Grab | None:
        """None if no frame comes in time. Other threads run during the wait."""

    @abstractmethod
    def close(self) -> None:
        """Never raises, even if the camera is gone."""

    def check_present(self) -> None:
        self.get("Width")

    def readable(self, name: str) -> bool:
        feature = self.describe(name)
        return feature is not None and feature.readable

    def first_of(self, *names: str) -> str | None:
        """Vendors and generations name the same feature differently."""
        return next((name for name in names if self.describe(name)), None)

    def number(self, *names: str) -> float | None:
        name = self.first_of(*names)
        return float(self.get(name)) if name and self.readable(name) else None


class Found(NamedTuple):
    serial: str
    model: str
    open: Callable[[], Device]


@dataclass(slots=True)
class Discovery:
    cameras: list[Found] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # why there may be more


@contextmanager
def plain_errors(*kinds: type[Exception]) -> Iterator[None]:
    """An SDK's exception as a SourceError, without the place in the SDK's own source."""
    try:
        yield
    except kinds as error:
        reason = re.split(r" : \w+ thrown| \(file '", str(error))[0]
        raise SourceError(" ".join(reason.split()).rstrip(".") or type(error).__name__) from None
