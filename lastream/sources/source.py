"""What every source of frames offers, the settings that they share, and naming a source without its password."""

import re
import warnings
from abc import ABC, abstractmethod
from concurrent.futures import Future
from dataclasses import dataclass, replace
from numbers import Real
from typing import Annotated, Literal, Protocol, Self

from pydantic import BeforeValidator, Field, field_validator

from lastream.simulation.rehearsal import Rehearsal
from lastream.values.errors import SourceError
from lastream.values.frame import Frame, MissedPicture
from lastream.values.settings import Settings

EventKind = Literal[
    "setting ignored", "notice", "lost", "stalled", "frozen", "dark", "waiting", "recovered",
    "truncated", "skipped", "gaps",
]  # fmt: skip
FAULTS = ("lost", "stalled", "frozen", "dark")  # each begins a time in which a live source is blind
DAMAGE = ("truncated", "skipped")  # these prove that a file is damaged, whereas "gaps" may come from its recorder
DEFAULT_FPS = 30.0  # of a source that does not report its rate
FeatureName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,127}$")]
INDUSTRIAL_ONLY = ("offset_x_px", "offset_y_px", "gain_db", "trigger", "features", "stream_features")
EXPOSURE_KEYS = ("exposure_ms", "gain_db")  # the settings that can be changed while a camera runs

# Some cameras take their credentials in the path: /user=admin_password=1234_channel=1
SECRET_VALUE = re.compile(r"((?:pass\w{0,6}|pwd|psw|token|key|auth|secret)=).*", re.IGNORECASE | re.DOTALL)
HOST_FIRST = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:\d{1,5})?([/?]|$)")
SCHEME = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.-]+):/+")
# USER:PASSWORD@ after a mistyped scheme, or with none. One letter before a colon is a Windows drive.
CREDENTIALS_FIRST = re.compile(r"[^/\\]{2,}[:/].*:.*@|[^/\\:]{2,}:.*@")


def _as_feature_text(value: object) -> object:
    """Return a number or a bool from Python as a job file would spell it. Only the camera knows a feature's type."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, Real) else value


FeatureValue = Annotated[str, Field(pattern=r"^[ -~]{1,256}$"), BeforeValidator(_as_feature_text)]


class SourceSettings(Settings):
    """The `source` section of a job. A camera setting that is None is left as the camera has it."""

    width_px: int | None = Field(default=None, ge=1, le=16384)
    height_px: int | None = Field(default=None, ge=1, le=16384)
    fps: float | None = Field(default=None, ge=0.01, le=10_000)  # also the rate of a folder
    pixel_format: str | None = None
    exposure_ms: float | None = Field(default=None, gt=0, le=60_000)
    offset_x_px: int | None = Field(default=None, ge=0, le=65535)
    offset_y_px: int | None = Field(default=None, ge=0, le=65535)
    gain_db: float | None = Field(default=None, ge=-100, le=100)
    trigger: FeatureName | None = None  # "off", or the input that starts each frame
    features: tuple[dict[FeatureName, FeatureValue], ...] = ()  # groups, so that a selector can be set many times
    stream_features: tuple[dict[FeatureName, FeatureValue], ...] = ()  # the driver's features, not the camera's
    trigger_delay_ms: float | None = Field(default=None, ge=0, le=60_000)  # from a request to the exposure
    trigger_timeout_ms: float = Field(default=1000.0, gt=0, le=600_000)  # the wait for a triggered picture
    open_timeout_s: float = Field(default=10.0, gt=0, le=600)
    stall_timeout_s: float = Field(default=2.0, gt=0, le=3600)
    freeze_timeout_s: float | None = Field(default=2.0, gt=0, le=3600)  # None: repeats are no fault
    dark_timeout_s: float | None = Field(default=2.0, gt=0, le=3600)  # None: darkness is no fault
    dark_level_percent: float = Field(default=3.0, ge=0, le=50)  # of the white level

    @field_validator("pixel_format")
    @classmethod
    def _check_format_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z0-9_]{3,40} ?", name):
            raise ValueError(f"{name!a} is no format's name. Use plain letters and digits, as in MJPG or Mono12")
        return name

    @field_validator("features", "stream_features", mode="before")
    @classmethod
    def _as_list_of_groups(cls, features: object) -> object:
        if isinstance(features, str):
            raise ValueError("write `Name: value` lines, with a space after each colon")
        if features in (None, {}):
            return ()
        return (features,) if isinstance(features, dict) else features


@dataclass(frozen=True, slots=True)
class SourceEvent:
    """Something about the source that the user must be told. The message holds no password."""

    kind: EventKind
    message: str
    blind_s: float | None = None  # with "recovered": the time between the last new image and the next

    def damage_error(self) -> SourceError:
        return SourceError(f"{self.message} The results cover only what could be read.")


class Shutter(Protocol):
    """The link from a camera in triggered mode to the queue of triggers. The thread that reads the camera calls it."""

    def wait(self, timeout_s: float) -> bool:
        """Wait for a trigger, and return whether one came. Call it only after the last picture came or was missed."""

    def miss(self, cause: str) -> None:
        """Report that a picture was taken, but cannot be used."""


class Source(ABC):
    """Gives frames in order. Only one thread at a time uses a source, so it needs no locks."""

    live = False  # frames come whether or not they are read
    triggered = False  # it gives a frame only when asked from outside, so silence is no fault
    on_request = False  # lastream itself triggers it, whenever `Shutter.wait` returns True
    has_lag = False  # its frames arrive an unknown time after they were exposed
    noisy = False  # images carry sensor noise, so two equal ones are the same exposure
    reuses_buffer = True  # a live image's memory may be filled again, so the capture must copy it
    fps = DEFAULT_FPS
    white_level = 0  # of its frames, or 0 if it does not know
    last_answer_s: float | None = None  # time.perf_counter() when a silent camera last showed that it is there
    is_cancelled = False  # any thread may set this to cancel a waiting read, which then returns None if it can
    frame_count: int | None = None  # for a video, only what its header claims
    end_index = 0  # one past the index of its last frame, readable or not; 0 if it does not know

    def __init__(self, name: str, settings: SourceSettings) -> None:
        self.name = name  # safe to log
        self.settings = settings
        self.read_back: dict[str, float | str] = {}  # what a camera says it is set to, under the settings' names
        self.picture_names: dict[int, str] = {}  # by index, if each frame is from a file or a page of its own
        self._events: list[SourceEvent] = []
        self._is_exhausted = False
        self._damage: SourceError | None = None
        self._exposure_request: tuple[SourceSettings, Future[None]] | None = None

    @abstractmethod
    def read(self) -> Frame | None:
        """Wait for the next frame; None at the end. Raises SourceError when a live source is lost.

        An incomplete frame is left out, and the index jumps over it.
        """

    def close(self) -> None:  # noqa: B027 - not every source has anything to release
        """Release the device or file. It may be called twice."""

    def reopen(self) -> "Source":
        """Return a new connection to the same live source. It must not touch this one, whose read may still hang."""
        raise SourceError(f"{self.name} cannot be reopened.")

    def arm(self, shutter: Shutter) -> None:  # noqa: B027 - most cameras run freely
        """Put the source into triggered mode. Call it before the first read."""

    def rehearse(self) -> Rehearsal | None:
        """Return the simulated machine that the pictures show, if it has an I/O module. Call it before any read."""
        return None

    def missed_before(self, index: float) -> list[MissedPicture]:
        """Return a recording's triggers that had no picture and came before this frame. Each is returned only once."""
        return []

    def change_exposure(self, settings: SourceSettings) -> Future[None]:
        """Ask for another exposure and gain, from any thread. `apply_exposure_change` completes the future."""
        applied = Future[None]()
        self._exposure_request = settings, applied
        return applied

    def apply_exposure_change(self) -> None:
        """Apply the latest `change_exposure`, if there is one. The thread that reads the source calls this."""
        request = self._exposure_request
        if request is None:
            return
        self._exposure_request = None
        self.settings, applied = request
        self._apply_exposure()
        applied.set_result(None)

    def _apply_exposure(self) -> None:  # noqa: B027 - only a camera has one
        """Write the exposure and gain in `settings` to the camera. Raises SourceError if the camera is lost."""

    def tell(self, kind: EventKind, message: str) -> None:
        """Queue an event for `take_events`."""
        self._events.append(SourceEvent(kind, message))

    def take_events(self) -> list[SourceEvent]:
        """Return the events that were queued since the last call."""
        events, self._events = self._events, []
        return events

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Frame:
        """Return the next frame, which the caller may keep. Events become Python warnings.

        At the end the source is closed, and SourceError is raised if some of a file could not be read.
        """
        frame = None if self._is_exhausted else self.read()
        for event in self.take_events():
            if event.kind in DAMAGE and not self.live:
                self._damage = self._damage or event.damage_error()
            else:
                warnings.warn(event.message, stacklevel=2)
        if frame is not None:
            return replace(frame, image=frame.image.copy()) if self.live and self.reuses_buffer else frame
        self._is_exhausted = True
        self.close()
        if self._damage:
            raise self._damage
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def is_address(spec: str) -> bool:
    """Return whether it looks like a network address, even a mistyped one, and so may hold a password."""
    return bool(SCHEME.match(spec) or CREDENTIALS_FIRST.match(spec))


def safe_name(spec: str) -> str:
    """Return an address without its user, password and query. Any other SOURCE is returned unchanged."""
    if not is_address(spec):
        return spec
    scheme = SCHEME.match(spec)
    prefix = scheme[0].lstrip() if scheme else ""
    after_scheme = spec[scheme.end() :] if scheme else spec
    # Not urlsplit: people type passwords with a bare @, / or #, which it would take for the host or path.
    before_at, _, host_and_path = SECRET_VALUE.sub(r"\1***", after_scheme).rpartition("@")
    at_is_in_query = re.search(r"\?.*=", before_at)
    if at_is_in_query or not HOST_FIRST.match(host_and_path):  # what is left may be the end of a password
        return prefix + "***"
    return prefix + re.sub(r"\?.*", "?***", host_and_path, flags=re.DOTALL)
