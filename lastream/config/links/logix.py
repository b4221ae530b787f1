"""The keys of `outputs.logix`, which docs/links.md describes."""

import re
from typing import Self

from pydantic import Field, field_validator, model_validator

from lastream.config.links.link import PlcSettings, check_host

_NAME = r"[A-Za-z_]\w{0,39}"
TAG_NAME = re.compile(rf"(Program:{_NAME}\.)?{_NAME}(\.{_NAME}){{0,4}}", re.ASCII)


class LogixSettings(PlcSettings):
    output = "lastream.outputs.plant.logix:LogixOutput"
    extra = "logix"
    libraries = ("pylogix",)

    host: str = "127.0.0.1"  # the PLC's address; the station is the client
    port: int = Field(default=44818, ge=1, le=65535)
    slot: int = Field(default=0, ge=0, le=255)  # the processor's slot in the chassis
    result_tag: str = "LastreamResult"
    command_tag: str = "LastreamCommand"
    poll_ms: float = Field(default=10.0, ge=1, le=1000)

    @field_validator("host")
    @classmethod
    def _is_a_bare_host(cls, host: str) -> str:
        return check_host(host, "give only the PLC's name or IP address, with no port or slot")

    @field_validator("result_tag", "command_tag")
    @classmethod
    def _is_a_tag(cls, tag: str) -> str:
        if not TAG_NAME.fullmatch(tag):
            raise ValueError("give the name of an array, with no index, such as Camera or Program:Main.Camera")
        return tag

    @model_validator(mode="after")
    def _has_two_tags(self) -> Self:
        if self.result_tag.lower() == self.command_tag.lower():
            raise ValueError("result_tag and command_tag must be two different tags")
        return self
