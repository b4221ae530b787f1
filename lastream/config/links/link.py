"""What the settings of every link declare, and the keys that several links share."""

import os
import re
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, Field

from lastream.values.errors import ConfigError
from lastream.values.settings import Settings

HOST_NAME = re.compile(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?", re.ASCII)

MaxAgeMs = Annotated[float, Field(default=250.0, gt=0, le=3_600_000)]  # from capture; an older result is not accepted


class LinkSettings(Settings):
    """A link's keys in the job. They are stored in run.json, so none may hold a secret."""

    output: ClassVar[str]  # its `Link`, as "module:Class", which is imported only by a run that opens it
    extra: ClassVar[str] = ""  # the extra of pyproject.toml that installs `libraries`
    libraries: ClassVar[tuple[str, ...]] = ()  # the optional modules that `output` imports

    @property
    def takes_commands(self) -> bool:
        """Whether the other side may trigger the station and give it other commands."""
        return False

    def with_paths_from(self, folder: Path) -> Self:
        """With the files that it names looked up from the job's folder."""
        return self


class PlcSettings(LinkSettings):
    """The keys of every link that gives its results to a PLC by the handshake."""

    max_age_ms: MaxAgeMs
    queue_results: int = Field(default=256, ge=1, le=30_000)
    allow_commands: bool = False  # whether the PLC may write its commands, such as a trigger, and its encoder

    @property
    def takes_commands(self) -> bool:
        return self.allow_commands


def _an_address(host: str) -> str:
    try:
        return str(ip_address("127.0.0.1" if host.lower() == "localhost" else host))
    except ValueError:
        raise ValueError("give one of this machine's IP addresses, with no port, or 0.0.0.0 for all") from None


OwnAddress = Annotated[str, AfterValidator(_an_address)]


def bare_host(host: str, advice: str) -> str:
    """Another machine's name or address. The error leaves out the value, which may be an address with a password."""
    try:
        return host if len(host) < 254 and HOST_NAME.fullmatch(host) else str(ip_address(host))
    except ValueError:
        raise ValueError(advice) from None


def without_credentials(keys: object, username_variable: str, password_variable: str) -> object:
    if isinstance(keys, dict) and any(str(key).lower().startswith(("user", "pass")) for key in keys):
        variables = f"{username_variable} and {password_variable}"
        raise ValueError(f"credentials do not belong in this file. Set {variables} instead")
    return keys


def secret(name: str) -> str | None:
    """The value of an environment variable, or None if it is empty. Raises ConfigError."""
    value = os.environ.get(name, "").rstrip("\r\n")  # as read from a file that was saved on Windows
    try:
        value.encode()
    except UnicodeError:
        raise ConfigError(f"{name} is not UTF-8 text.") from None
    return value or None
