"""The keys of `outputs.text`, which docs/links.md describes."""

from typing import Literal, Self

from pydantic import Field, model_validator

from lastream.config.links.link import ListenAddress, PlcSettings

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 5021


class TextSettings(PlcSettings):
    output = "lastream.outputs.plant.text:TextOutput"
    extra = "text"  # only a serial line needs it, so `libraries` is empty

    host: ListenAddress = DEFAULT_HOST  # there is no authentication, so the default keeps other machines out
    port: int = Field(default=DEFAULT_PORT, ge=1, le=65535)
    serial: str | None = Field(default=None, pattern=r"^[^\x00]+$")  # a port such as /dev/ttyUSB0, in place of TCP
    baud: int = Field(default=115_200, ge=300, le=4_000_000)
    parity: Literal["none", "even", "odd"] = "none"
    acknowledge: bool = True  # False takes a result as delivered once its line has been sent
    fields: tuple[str, ...] | None = Field(default=None, min_length=1)  # None sends all of a result's fields

    @model_validator(mode="after")
    def _is_serial_or_tcp(self) -> Self:
        if self.serial and (self.host, self.port) != (DEFAULT_HOST, DEFAULT_PORT):
            raise ValueError("give serial, or host and port, not both")
        return self
