"""The keys of `outputs.text`, which docs/links.md describes."""

from typing import Literal, Self

from pydantic import Field, model_validator

from lastream.config.links.link import OwnAddress, PlcSettings

HOST, PORT = "127.0.0.1", 5021


class TextSettings(PlcSettings):
    output = "lastream.outputs.plant.text:TextOutput"
    extra = "text"  # which only a serial line needs

    host: OwnAddress = HOST  # there is no authentication, so other machines are let in only on request
    port: int = Field(default=PORT, ge=1, le=65535)
    serial: str | None = Field(default=None, pattern=r"^[^\x00]+$")  # a port such as /dev/ttyUSB0, in place of TCP
    baud: int = Field(default=115_200, ge=300, le=4_000_000)
    parity: Literal["none", "even", "odd"] = "none"
    acknowledge: bool = True  # False takes a result as delivered once its line has been sent
    fields: tuple[str, ...] | None = Field(default=None, min_length=1)  # to send; None is all of a result's fields

    @model_validator(mode="after")
    def _has_one_medium(self) -> Self:
        if self.serial and (self.host, self.port) != (HOST, PORT):
            raise ValueError("give serial, or host and port, not both")
        return self
