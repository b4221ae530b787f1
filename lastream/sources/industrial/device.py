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

BUFFER_COUNT = 8  # frames that can wait in the driver

FeatureKind = Literal["integer", "float", "boolean", "enumeration", "string", "command"]
# By GenApi's numbers for its interface types.
FEATURE_KINDS: dict[int, FeatureKind] = {
    2: "integer",
    3: "boolean",
    4: "command",
    5: "float",
    6: "string",
    9: "enumeration",
}

# "Packed" after RGB is GigE Vision's old word for interleaved. After Mono or Bayer it means packed bits.
FORMAT_NAME = re.compile(r"(MONO|BAYER(?:RG|GR|GB|BG))(8|10|12|14|16)|(RGBA?|BGRA?)(8|10|12|14|16)(?:PACKED)?")
SUPPORTED_FORMATS = "Mono, Bayer, RGB or BGR of 8, 10, 12, 14 or 16 bits, without bit packing"
# The samples in a pixel, and the conversion to BGR. OpenCV's four-letter Bayer names are used, as its two-letter names
# mean other patterns than GenICam's do.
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

    kind: FeatureKind
    readable: bool
    writable: bool
    selector: bool = False
    limits: tuple[float, float, float] | None = None  # minimum, maximum and increment, which is 0 if it has none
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
    """A set of GenICam features. Every method raises SourceError with the SDK's reason."""

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def describe(self, name: str) -> Feature | None:
        """Return the feature's type, access and limits, or None if the camera lacks it in its present state."""

    @abstractmethod
    def get(self, name: str) -> str:
        """Read a feature's value from the camera, and not from a cache."""

    @abstractmethod
    def set(self, name: str, value: str) -> None: ...

    @abstractmethod
    def execute(self, name: str) -> None: ...

    def readable(self, name: str) -> bool:
        feature = self.describe(name)
        return feature is not None and feature.readable

    def first_of(self, *names: str) -> str | None:
        """Return the first of these names that the camera has, as vendors name the same feature differently."""
        return next((name for name in names if self.describe(name)), None)

    def number(self, *names: str) -> float | None:
        """Read the first of these features that the camera has, or return None if it has none or cannot read it."""
        name = self.first_of(*names)
        return float(self.get(name)) if name and self.readable(name) else None


class Device(NodeMap):
    """An open camera."""

    stream: NodeMap | None = None  # the features of the driver's data stream, if it has any

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def grab(self, wait_s: float) -> Grab | None:
        """Wait for the next buffer, and return None if none comes in time. Other threads run during the wait."""

    @abstractmethod
    def close(self) -> None:
        """Release the camera. It never raises, even if the camera is gone."""

    def trigger(self) -> None:
        self.execute("TriggerSoftware")

    def check_present(self) -> None:
        """Raise SourceError if the camera does not answer."""
        self.get("Width")


class FoundCamera(NamedTuple):
    serial: str
    model: str
    open: Callable[[], Device]


@dataclass(slots=True)
class Discovery:
    cameras: list[FoundCamera] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # why the search may have missed some cameras


@contextmanager
def translating_errors(*kinds: type[Exception]) -> Iterator[None]:
    """Turn an SDK's exceptions into SourceError, without the SDK's own source file and line."""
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
        """Return a copy of the buffer as an image, with its levels unscaled, or None if the buffer is incomplete."""
        dtype = np.dtype("u1" if self.bits == 8 else "<u2")
        pixel_bytes = self.samples * dtype.itemsize
        row_bytes = grab.width_px * pixel_bytes + grab.padding_bytes
        needed_bytes = grab.height_px * row_bytes - grab.padding_bytes
        if grab.data is None or not (grab.width_px and grab.height_px) or len(grab.data) < needed_bytes:
            return None
        shape = (grab.height_px, grab.width_px, self.samples)
        strides = (row_bytes, pixel_bytes, dtype.itemsize)
        raw: np.ndarray = np.ndarray(shape, dtype, grab.data, strides=strides)
        if self.samples == 1:
            raw = raw[..., 0]
        return raw.copy() if self.conversion is None else cv2.cvtColor(np.ascontiguousarray(raw), self.conversion)


def pixel_format(name: str) -> PixelFormat | None:
    """Return the format with this GenICam name, or None if it is not supported."""
    match = FORMAT_NAME.fullmatch(name.upper())
    if not match:
        return None
    samples, conversion = LAYOUTS[match[1] or match[3]]
    return PixelFormat(int(match[2] or match[4]), samples, conversion)
