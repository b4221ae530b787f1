"""The keys of `outputs.mqtt`, which docs/mqtt.md describes."""

from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from lastream.config.links.link import LinkSettings, check_host, refuse_credentials
from lastream.values.settings import path_in_job

# The environment variables that hold the secrets.
USERNAME_VARIABLE = "LASTREAM_MQTT_USERNAME"
PASSWORD_VARIABLE = "LASTREAM_MQTT_PASSWORD"
KEY_PASSWORD_VARIABLE = "LASTREAM_MQTT_KEY_PASSWORD"

PLAIN_PORT, TLS_PORT = 1883, 8883
TLS_FILE_KEYS = ("ca_file", "cert_file", "key_file")
MAX_NAME_LENGTH = 200


class MqttSettings(LinkSettings):
    output = "lastream.outputs.plant.mqtt:MqttOutput"
    extra = "mqtt"
    libraries = ("paho.mqtt",)

    host: str = "127.0.0.1"
    port: int | None = Field(default=None, ge=1, le=65535)  # None means PLAIN_PORT, or TLS_PORT with TLS
    topic: str = "lastream"
    client_id: str | None = None  # None makes a new id for each run
    tls: bool | None = None  # None switches TLS on if the port is 8883 or a certificate is given
    ca_file: str | None = None  # None trusts the system's certificate authorities
    cert_file: str | None = None
    key_file: str | None = None  # None if cert_file holds the key too
    backlog_parts: int = Field(default=20_000, ge=1, le=1_000_000)

    @property
    def tls_files(self) -> dict[str, str]:
        """The certificate and key files that are given, by their keys in the job."""
        return {key: getattr(self, key) for key in TLS_FILE_KEYS if getattr(self, key)}

    @property
    def uses_tls(self) -> bool:
        if self.tls is not None:
            return self.tls
        return self.port == TLS_PORT or bool(self.tls_files)

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or (TLS_PORT if self.uses_tls else PLAIN_PORT)

    def with_paths_from(self, folder: Path) -> Self:
        return self.model_copy(update={key: str(path_in_job(folder, file)) for key, file in self.tls_files.items()})

    @model_validator(mode="before")
    @classmethod
    def _holds_no_credentials(cls, keys: object) -> object:
        return refuse_credentials(keys, USERNAME_VARIABLE, PASSWORD_VARIABLE)

    @field_validator("host")
    @classmethod
    def _is_a_bare_host(cls, host: str) -> str:
        return check_host(host, "give only the broker's name or IP address, with no mqtt://, user or port")

    @field_validator("topic", "client_id")
    @classmethod
    def _is_plain_text(cls, name: str | None) -> str | None:
        if name is not None and not (name.isprintable() and name == name.strip() and 0 < len(name) <= MAX_NAME_LENGTH):
            raise ValueError(f"give 1 to {MAX_NAME_LENGTH} printable characters, with no space at either end")
        return name

    @field_validator("topic")
    @classmethod
    def _is_one_topic(cls, topic: str) -> str:
        if "+" in topic or "#" in topic or topic.startswith("$") or topic.endswith("/"):
            raise ValueError(f"{topic} cannot be used: a topic has no wildcard (+ or #), no $ first and no / last")
        return topic

    @model_validator(mode="after")
    def _tls_keys_agree(self) -> Self:
        if self.tls_files and not self.uses_tls:
            raise ValueError(f"{next(iter(self.tls_files))} is given, but tls is false")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs its cert_file")
        return self
