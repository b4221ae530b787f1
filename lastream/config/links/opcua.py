"""The keys of `outputs.opcua`, which docs/links.md describes."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from lastream.config.links.link import ListenAddress, PlcSettings, refuse_credentials
from lastream.values.settings import path_in_job

# The environment variables that hold the secrets.
USERNAME_VARIABLE = "LASTREAM_OPCUA_USERNAME"
PASSWORD_VARIABLE = "LASTREAM_OPCUA_PASSWORD"


class OpcUaSettings(PlcSettings):
    output = "lastream.outputs.plant.opcua:OpcUaOutput"
    extra = "opcua"
    libraries = ("asyncua",)

    host: ListenAddress = "127.0.0.1"  # any address but loopback needs a user name, and then all traffic is encrypted
    port: int = Field(default=4840, ge=1, le=65535)
    cert_file: str | None = None  # a PEM file with the certificate and its key; with None the station makes its own

    def with_paths_from(self, folder: Path) -> Self:
        if not self.cert_file:
            return self
        return self.model_copy(update={"cert_file": str(path_in_job(folder, self.cert_file))})

    @model_validator(mode="before")
    @classmethod
    def _holds_no_credentials(cls, keys: object) -> object:
        return refuse_credentials(keys, USERNAME_VARIABLE, PASSWORD_VARIABLE)
