"""The base classes of the links' settings, and the checks of hosts and credentials that several links share."""

import os
import re
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, Field

from lastream.values.errors import ConfigError
from lastream.values.settings import Settings

HOST_NAME = re.compile(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?", re.ASCII)

# The time from a frame's capture after which its result is late, and is not accepted.
MaxAgeMs = Annotated[float, Field(default=250.0, gt=0, le=3_600_000)]


class LinkSettings(Settings):
    """A link's keys in the job. They are stored in run.json, so none may hold a secret."""

    output: ClassVar[str]  # the `Link` class, as "module:Class"; only a run that opens the link imports it
    extra: ClassVar[str] = ""  # the extra of pyproject.toml that installs `libraries`
    libraries: ClassVar[tuple[str, ...]] = ()  # the optional modules that `output` imports

    @property
    def takes_commands(self) -> bool:
        """Whether the other machine may trigger the station and give it other commands."""
        return False

    def with_paths_from(self, folder: Path) -> Self:
        """These settings, with relative file names resolved against `folder`, the job's folder."""
        return self


class PlcSettings(LinkSettings):
    """The keys that all links to a PLC share. They control the handshake of docs/plc.md."""

    max_age_ms: MaxAgeMs
    queue_results: int = Field(default=256, ge=1, le=30_000)
    allow_commands: bool = False  # whether the PLC may send commands, such as a trigger, and its encoder's count

    @property
    def takes_commands(self) -> bool:
        return self.allow_commands


def _check_ip_address(host: str) -> str:
    try:
        return str(ip_address("127.0.0.1" if host.lower() == "localhost" else host))
    except ValueError:
        raise ValueError("give one of this machine's IP addresses, with no port, or 0.0.0.0 for all") from None


# An IP address of this machine, on which a server listens.
ListenAddress = Annotated[str, AfterValidator(_check_ip_address)]


def check_host(host: str, advice: str) -> str:
    """Return `host` if it is only a host name or an IP address, and otherwise raise ValueError with `advice`.

    The error leaves out the value, which may be a URL with a password in it.
    """
    if len(host) < 254 and HOST_NAME.fullmatch(host):
        return host
    try:
        return str(ip_address(host))
    except ValueError:
        raise ValueError(advice) from None


def refuse_credentials(keys: object, username_variable: str, password_variable: str) -> object:
    """Return a link's raw keys unchanged. Raises ValueError if one of them looks like a user name or a password."""
    if isinstance(keys, dict) and any(str(key).lower().startswith(("user", "pass")) for key in keys):
        variables = f"{username_variable} and {password_variable}"
        raise ValueError(f"credentials do not belong in this file. Set {variables} instead")
    return keys


def read_secret(name: str) -> str | None:
    """The value of an environment variable, or None if it is empty. Raises ConfigError."""
    value = os.environ.get(name, "").rstrip("\r\n")  # a value read from a file that was saved on Windows ends in CR
    try:
        value.encode()
    except UnicodeError:
        raise ConfigError(f"{name} is not UTF-8 text.") from None
    return value or None
