"""The whole configuration, with a section for each component, and the sections `record`, `storage` and `outputs`.

All of it is stored in run.json, so no key holds a secret.
"""

import os
import re
from collections.abc import Callable
from ipaddress import ip_address
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from lastream.analysis.recognition.classifier import IdentifySettings
from lastream.calibration.file import CalibrationSettings
from lastream.detection.ovals.part_model import PartModelSettings
from lastream.detector import DetectorSettings
from lastream.imaging.rectification import ViewSettings
from lastream.inspection.recipe import Recipe
from lastream.scene.monitoring.belt_edges import EdgeSettings
from lastream.scene.monitoring.fiducial import FiducialSettings
from lastream.scene.monitoring.lighting import LightingSettings
from lastream.scene.segmentation.segmenter import ObjectSettings
from lastream.simulation.belt import BeltSettings
from lastream.sources import SourceSettings
from lastream.tracking.zone import CountingSettings
from lastream.values.settings import Settings

USERNAME, PASSWORD, KEY_PASSWORD = "LASTREAM_MQTT_USERNAME", "LASTREAM_MQTT_PASSWORD", "LASTREAM_MQTT_KEY_PASSWORD"
WEB_SECRET = "LASTREAM_WEB_SECRET"
PLAIN_PORT, TLS_PORT = 1883, 8883
FILES = ("ca_file", "cert_file", "key_file")
MAX_NAME = 200
HOST_NAME = re.compile(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?", re.ASCII)


class RecordSettings(Settings):
    """What `--record` saves."""

    raw: bool = True  # the exact frames, which a replay needs
    overlay: bool = True  # a video of what the window shows
    around_s: float | None = Field(default=None, gt=0, le=60)  # keep only so long before and after a reject or fault
    overlay_every: int | None = Field(default=None, ge=1, le=1000)  # frames; None thins a fast camera to 30 fps
    queue_mb: float = Field(default=128.0, gt=0, le=64_000)  # frames that may wait for the disk
    segment_mb: float = Field(default=500.0, gt=0, le=2000)
    min_free_mb: float = Field(default=1000.0, ge=0)  # recording pauses while the disk has less


class StorageSettings(Settings):
    """How much of the disk a station may take."""

    quota_mb: float | None = Field(default=None, ge=1, le=1e9)  # with neither, nothing is ever deleted
    quota_gb: float | None = Field(default=None, ge=0.001, le=1e6)
    station: str | None = None  # whose runs share the quota; None stands for this computer and source

    @property
    def quota_bytes(self) -> float | None:
        return 1e9 * self.quota_gb if self.quota_gb else self.quota_mb and 1e6 * self.quota_mb

    @field_validator("station")
    @classmethod
    def _fits_a_file_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[\w.-]{1,50}", name):
            raise ValueError(f"'{name[:60]}' must be 1 to 50 letters, digits, dots, hyphens or underscores")
        return name

    @model_validator(mode="after")
    def _one_quota(self) -> Self:
        if self.quota_mb and self.quota_gb:
            raise ValueError(f"quota_mb ({self.quota_mb:g}) and quota_gb ({self.quota_gb:g}) are both set. Give one")
        return self


def _an_address(host: str) -> str:
    try:
        return str(ip_address("127.0.0.1" if host.lower() == "localhost" else host))
    except ValueError:
        raise ValueError("give one of this machine's IP addresses, with no port, or 0.0.0.0 for all") from None


OwnAddress = Annotated[str, AfterValidator(_an_address)]


class ModbusSettings(Settings):
    host: OwnAddress = "127.0.0.1"  # Modbus has no authentication, so other machines are let in only on request
    port: int = Field(default=5020, ge=1, le=65535)
    max_age_ms: float = Field(default=250.0, gt=0, le=3_600_000)  # from capture; an older result is not accepted
    queue_results: int = Field(default=256, ge=1, le=30_000)
    word_order: Literal["high_first", "low_first"] = "high_first"  # in every pair of registers
    allow_commands: bool = False  # whether the PLC may trigger, choose a job, reset the totals and write its encoder


class MqttSettings(Settings):
    host: str = "127.0.0.1"
    port: int | None = Field(default=None, ge=1, le=65535)  # None is the standard one
    topic: str = "lastream"
    client_id: str | None = None  # None is a new one for each run
    tls: bool | None = None  # None is on with port 8883 or a certificate
    ca_file: str | None = None  # None trusts the system's authorities
    cert_file: str | None = None
    key_file: str | None = None  # None if cert_file holds the key too
    backlog_parts: int = Field(default=20_000, ge=1, le=1_000_000)

    @property
    def files(self) -> dict[str, str]:
        return {key: file for key in FILES if (file := getattr(self, key))}

    @property
    def uses_tls(self) -> bool:
        return bool(self.port == TLS_PORT or self.files) if self.tls is None else self.tls

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or (TLS_PORT if self.uses_tls else PLAIN_PORT)

    def with_files(self, locate: Callable[[str], str]) -> "MqttSettings":
        return self.model_copy(update={key: locate(file) for key, file in self.files.items()})

    @model_validator(mode="before")
    @classmethod
    def _holds_no_credentials(cls, keys: object) -> object:
        if isinstance(keys, dict) and any(key.lower().startswith(("user", "pass")) for key in keys):
            raise ValueError(f"credentials do not belong in this file. Set {USERNAME} and {PASSWORD} instead")
        return keys

    @field_validator("host")
    @classmethod
    def _is_a_bare_host(cls, host: str) -> str:
        """The message leaves out the value, which may be an address with a password."""
        try:
            return host if len(host) < 254 and HOST_NAME.fullmatch(host) else str(ip_address(host))
        except ValueError:
            raise ValueError("give only the broker's name or IP address, with no mqtt://, user or port") from None

    @field_validator("topic", "client_id")
    @classmethod
    def _is_plain_text(cls, name: str | None) -> str | None:
        if name is not None and not (name.isprintable() and name == name.strip() and 0 < len(name) <= MAX_NAME):
            raise ValueError(f"give 1 to {MAX_NAME} printable characters, with no space at either end")
        return name

    @field_validator("topic")
    @classmethod
    def _is_one_topic(cls, topic: str) -> str:
        if "+" in topic or "#" in topic or topic.startswith("$") or topic.endswith("/"):
            raise ValueError(f"{topic} cannot be used: a topic has no wildcard (+ or #), no $ first and no / last")
        return topic

    @model_validator(mode="after")
    def _tls_is_whole(self) -> "MqttSettings":
        if self.files and not self.uses_tls:
            raise ValueError(f"{next(iter(self.files))} is given, but tls is false")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs its cert_file")
        return self


class WebSettings(Settings):
    host: OwnAddress = "127.0.0.1"  # the page has no login, so other machines are let in only on request
    port: int = Field(default=8080, ge=1, le=65535)
    allow_commands: bool = False  # whether the page may trigger and choose a job; off loopback it needs a secret too

    @property
    def url(self) -> str:
        """For a browser on this machine."""
        address = ip_address(self.host)
        host = "localhost" if address.is_unspecified else f"[{address}]" if address.version == 6 else address
        return f"http://{host}:{self.port}/"


class PlantSettings(Settings):
    """The section `outputs`. Each output is off until its key is given."""

    modbus: ModbusSettings | None = None
    mqtt: MqttSettings | None = None
    web: WebSettings | None = None


class Config(Settings):
    source: SourceSettings = SourceSettings()
    detector: DetectorSettings = DetectorSettings()
    counting: CountingSettings = CountingSettings()
    view: ViewSettings = ViewSettings()
    belt: EdgeSettings = EdgeSettings()
    fiducial: FiducialSettings = FiducialSettings()
    lighting: LightingSettings = LightingSettings()
    calibration: CalibrationSettings = CalibrationSettings()
    part: Recipe | None = None  # None gives no verdicts
    part_model: PartModelSettings | None = None  # None is learned in each run
    identify: IdentifySettings = IdentifySettings()
    objects: ObjectSettings = ObjectSettings()
    record: RecordSettings = RecordSettings()
    storage: StorageSettings = StorageSettings()
    outputs: PlantSettings = PlantSettings()
    simulator: BeltSettings = BeltSettings()

    @field_validator("part")
    @classmethod
    def _judges_something(cls, recipe: Recipe | None) -> Recipe | None:
        if recipe and not recipe.judges_something:
            raise ValueError(
                "no limit is set, so every round part would pass. Give one, such as `rim_defect_px: {max: 1}`, "
                "or remove the section to count without verdicts"
            )
        return recipe


def web_secret() -> str:
    """Empty if there is none."""
    return os.environ.get(WEB_SECRET, "").strip()
