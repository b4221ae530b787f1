"""The keys of `outputs.opcua`, which docs/links.md describes."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from lastream.config.links.link import OwnAddress, PlcSettings, without_credentials
from lastream.values.settings import path_in_job

USERNAME, PASSWORD = "LASTREAM_OPCUA_USERNAME", "LASTREAM_OPCUA_PASSWORD"


class OpcUaSettings(PlcSettings):
    output = "lastream.outputs.plant.opcua:OpcUaOutput"
    extra = "opcua"
    libraries = ("asyncua",)

    host: OwnAddress = "127.0.0.1"  # an address off loopback needs a user, and then all traffic is encrypted
    port: int = Field(default=4840, ge=1, le=65535)
    cert_file: str | None = None  # PEM, with its key; None is one that the station makes and keeps

    def with_paths_from(self, folder: Path) -> Self:
        if not self.cert_file:
            return self
        return self.model_copy(update={"cert_file": str(path_in_job(folder, self.cert_file))})

    @model_validator(mode="before")
    @classmethod
    def _holds_no_credentials(cls, keys: object) -> object:
        return without_credentials(keys, USERNAME, PASSWORD)
