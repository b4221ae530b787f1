"""The interface that both SDKs are adapted to, and the decoding of a camera's buffers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import cv2
import numpy as np

from lastream.values.errors import SourceError

BUFFERS = 8

Kind = Literal["integer", "float", "boolean", "enumeration", "string", "command"]
# By GenApi's numbers for its interface types.
KINDS: dict[int, Kind] = {2: "integer", 3: "boolean", 4: "command", 5: "float", 6: "string", 9: "enumeration"}

# "Packed" after RGB is GigE Vision's old word for interleaved. After Mono or Bayer it means packed bits.
FORMAT = re.compile(r"(MONO|BAYER(?:RG|GR|GB|BG))(8|10|12|14|16)|(RGBA?|BGRA?)(8|10|12|14|16)(?:PACKED)?")
SUPPORTED = "Mono, Bayer, RGB or BGR of 8, 10, 12, 14 or 16 bits, without bit packing"
# Samples in a pixel, and the conversion. OpenCV's two-letter Bayer names mean other patterns than GenICam's.
LAYOUTS = {
    "MONO": (1, None),
    "BAYERRG": (1, cv2.COLOR_BayerRGGB2BGR),
    "BAYERGR": (1, cv2.COLOR_BayerGRBG2BGR),
    "BAYERGB": (1, cv2.COLOR_BayerGBRG2BGR),
    "BAYERBG": (1, cv2.COLOR_BayerBGGR2BGR),
    "RGB": (3, cv2.COLOR_RGB2BGR),
    "BGR": (3, None),
    "RGBA": (4, cv2.COLOR_RGBA2BGR),
    "BGRA": (4, cv2.COLOR_BGRA2BGR),
}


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
    """One buffer from the camera."""

    data: bytes | memoryview | None  # None if the frame is incomplete; valid until the next grab
    width_px: int = 0
    height_px: int = 0
    padding_bytes: int = 0  # after each row
    frame_id: int | None = None
    stamp_s: float | None = None


class NodeMap(ABC):
    """GenICam features. Every method raises SourceError with the SDK's reason."""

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

    def readable(self, name: str) -> bool:
        feature = self.describe(name)
        return feature is not None and feature.readable

    def first_of(self, *names: str) -> str | None:
        """Vendors and generations name the same feature differently."""
        return next((name for name in names if self.describe(name)), None)

    def number(self, *names: str) -> float | None:
        name = self.first_of(*names)
        return float(self.get(name)) if name and self.readable(name) else None


class Device(NodeMap):
    """An open camera."""

    stream: NodeMap | None = None  # the driver's own features for it

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def grab(self, wait_s: float) -> Grab | None:
        """None if no frame comes in time. Other threads run during the wait."""

    @abstractmethod
    def close(self) -> None:
        """Never raises, even if the camera is gone."""

    def trigger(self) -> None:
        self.execute("TriggerSoftware")

    def check_present(self) -> None:
        self.get("Width")


class FoundCamera(NamedTuple):
    serial: str
    model: str
    open: Callable[[], Device]


@dataclass(slots=True)
class Discovery:
    cameras: list[FoundCamera] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # why there may be more


@contextmanager
def plain_errors(*kinds: type[Exception]) -> Iterator[None]:
    """An SDK's exception as a SourceError, without the SDK's own file and line."""
    try:
        yield
    except kinds as error:
        reason = re.split(r" : \w+ thrown| \(file '", str(error))[0]
        raise SourceError(" ".join(reason.split()).rstrip(".") or type(error).__name__) from None


@dataclass(frozen=True, slots=True)
class PixelFormat:
    """Turns a camera's buffers into grey or BGR images."""

    bits: int
    samples: int
    conversion: int | None

    def decode(self, grab: Grab) -> np.ndarray | None:
        """An image with memory of its own and the camera's own levels; None if the buffer is incomplete."""
        sample = np.dtype("u1" if self.bits == 8 else "<u2")
        pixel_bytes = self.samples * sample.itemsize
        row_bytes = grab.width_px * pixel_bytes + grab.padding_bytes
        needed = grab.height_px * row_bytes - grab.padding_bytes
        if grab.data is None or not (grab.width_px and grab.height_px) or len(grab.data) < needed:
            return None
        shape, strides = (grab.height_px, grab.width_px, self.samples), (row_bytes, pixel_bytes, sample.itemsize)
        raw: np.ndarray = np.ndarray(shape, sample, grab.data, strides=strides)
        raw = raw[..., 0] if self.samples == 1 else raw
        return raw.copy() if self.conversion is None else cv2.cvtColor(np.ascontiguousarray(raw), self.conversion)


def pixel_format(name: str) -> PixelFormat | None:
    """The format of this GenICam name, or None if it is not supported."""
    match = FORMAT.fullmatch(name.upper())
    return PixelFormat(int(match[2] or match[4]), *LAYOUTS[match[1] or match[3]]) if match else None
