"""Credentials and certificates, checked before a run starts."""

import os
import ssl
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path

from lastream.errors import ConfigError
from lastream.outputs.mqtt.settings import KEY_PASSWORD, PASSWORD, USERNAME, MqttSettings


@dataclass(frozen=True, slots=True)
class Access:
    username: str | None = field(repr=False)
    password: str | None = field(repr=False)
    tls: ssl.SSLContext | None


def load_access(settings: MqttSettings) -> Access:
    """Raises ConfigError."""
    username, password = _secret(USERNAME), _secret(PASSWORD)
    if password and not username:
        raise ConfigError(f"{PASSWORD} is set, but {USERNAME} is not. MQTT needs both.")
    if username and settings.tls is None and not settings.uses_tls and not _is_loopback(settings.host):
        raise ConfigError(
            f"The MQTT credentials would go to {settings.host} unencrypted. "
            "Set outputs.mqtt.tls to true, or to false if that is what you want."
        )
    return Access(username, password, _tls_context(settings) if settings.uses_tls else None)


def _secret(name: str) -> str | None:
    value = os.environ.get(name, "").rstrip("\r\n")  # as read from a file that was saved on Windows
    try:
        value.encode()
    except UnicodeError:
        raise ConfigError(f"{name} is not UTF-8 text.") from None
    return value or None


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _tls_context(settings: MqttSettings) -> ssl.SSLContext:
    """It verifies the broker's certificate and its name."""
    for key, file in settings.files.items():
        try:
            Path(file).open("rb").close()
        except (OSError, ValueError) as error:
            raise ConfigError(f"Cannot read outputs.mqtt.{key}, {file}: {getattr(error, 'strerror', error)}.") from None
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError:
        raise ConfigError(f"outputs.mqtt.ca_file, {settings.ca_file}, holds no certificate in PEM form.") from None
    if settings.cert_file:
        try:
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(settings.cert_file, settings.key_file, _secret(KEY_PASSWORD) or "")
        except (OSError, ValueError):
            raise ConfigError(
                f"outputs.mqtt.cert_file, {settings.cert_file}, and its key_file are not a certificate and its key "
                f"in PEM form. If the key is encrypted, set {KEY_PASSWORD}."
            ) from None
    return context
