"""The connection to an MQTT broker, with its credentials and TLS."""

import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from lastream.config.links.link import read_secret
from lastream.config.links.mqtt import KEY_PASSWORD_VARIABLE, PASSWORD_VARIABLE, USERNAME_VARIABLE, MqttSettings
from lastream.system.network import is_loopback
from lastream.values.errors import ConfigError, OutputError

KEEPALIVE_S = 5
BAD_CREDENTIALS = ("Bad user name or password", "Not authorized")  # paho's words for those refusals


@dataclass(frozen=True, slots=True)
class MqttAccess:
    username: str | None = field(repr=False)
    password: str | None = field(repr=False)
    tls: ssl.SSLContext | None


def load_access(settings: MqttSettings) -> MqttAccess:
    """Load and check the credentials and certificates, before a run starts. Raises ConfigError."""
    username = read_secret(USERNAME_VARIABLE)
    password = read_secret(PASSWORD_VARIABLE)
    if password and not username:
        raise ConfigError(f"{PASSWORD_VARIABLE} is set, but {USERNAME_VARIABLE} is not. MQTT needs both.")
    if username and settings.tls is None and not settings.uses_tls and not is_loopback(settings.host):
        raise ConfigError(
            f"The MQTT credentials would go to {settings.host} unencrypted. "
            "Set outputs.mqtt.tls to true, or to false if that is what you want."
        )
    return MqttAccess(username, password, _tls_context(settings) if settings.uses_tls else None)


def _tls_context(settings: MqttSettings) -> ssl.SSLContext:
    """A TLS context that verifies the broker's certificate and host name. Raises ConfigError."""
    for key, file in settings.tls_files.items():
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
            context.load_cert_chain(settings.cert_file, settings.key_file, read_secret(KEY_PASSWORD_VARIABLE) or "")
        except (OSError, ValueError):
            raise ConfigError(
                f"outputs.mqtt.cert_file, {settings.cert_file}, and its key_file are not a certificate and its key "
                f"in PEM form. If the key is encrypted, set {KEY_PASSWORD_VARIABLE}."
            ) from None
    return context


class BrokerConnection:
    """One connection to the broker, used by one thread. Its methods raise OutputError once the connection has failed.

    paho's own thread and reconnection are not used, as they can send a new message ahead of those being repeated.
    """

    def __init__(self, settings: MqttSettings, access: MqttAccess, client_id: str, will: bytes) -> None:
        self._settings = settings
        self._failure: str | None = None
        self._accepted = False
        self._unacknowledged: dict[int, Callable[[], None] | None] = {}  # the callbacks, by paho's message id
        self._client = client = Client(CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False)
        client.max_inflight_messages_set(0)  # the backlog limits them
        client.will_set(f"{settings.topic}/status", will, qos=1, retain=True)
        client.username_pw_set(access.username, access.password)
        if access.tls:
            client.tls_set_context(access.tls)
        client.on_connect, client.on_publish = self._on_connect, self._on_publish
        client.on_disconnect = self._on_disconnect

    @property
    def all_acknowledged(self) -> bool:
        return not self._unacknowledged

    def connect(self) -> None:
        try:
            self._client.connect(*self._settings.address, KEEPALIVE_S)
        except ssl.SSLCertVerificationError as error:
            cause = error.verify_message.rstrip(".")
            raise OutputError(f"its certificate is not trusted ({cause}); check outputs.mqtt.ca_file") from None
        except (ssl.SSLError, ConnectionResetError) as error:
            cause = getattr(error, "reason", None) or str(error.strerror)
            raise OutputError(f"TLS failed ({cause}); is this its port for TLS?") from None
        except OSError as error:
            raise OutputError(error.strerror or str(error)) from None
        while not self._accepted:
            self.exchange(0.25)

    def publish(
        self, subtopic: str, payload: bytes, retain: bool = False, on_acknowledged: Callable[[], None] | None = None
    ) -> None:
        """Queue a message. `on_acknowledged` is called from `exchange`, once the broker has the message."""
        sent = self._client.publish(f"{self._settings.topic}/{subtopic}", payload, qos=1, retain=retain)
        self._raise_if_failed(sent.rc)
        self._unacknowledged[sent.mid] = on_acknowledged

    def exchange(self, wait_s: float) -> None:
        """Send and receive for up to `wait_s`."""
        self._raise_if_failed(self._client.loop(wait_s))

    def disconnect(self) -> None:
        """Disconnect cleanly. Without this, the broker publishes the last will."""
        self._client.disconnect()

    def close(self) -> None:
        if connection := self._client.socket():
            connection.close()
        # A reference cycle through these would keep the client's other sockets open until garbage is next collected.
        self._client.on_connect = self._client.on_publish = self._client.on_disconnect = None

    def _raise_if_failed(self, code: MQTTErrorCode) -> None:
        if self._failure:
            raise OutputError(self._failure)
        if code:
            hint = "" if self._accepted else " at once; does it need TLS or a client certificate?"
            raise OutputError(f"the connection was closed{hint}")

    def _on_connect(self, _client: Client, _data: object, _flags: object, reason: ReasonCode, _more: object) -> None:
        self._accepted = not reason.is_failure
        if str(reason) in BAD_CREDENTIALS:
            self._failure = f"it refused the credentials; check {USERNAME_VARIABLE} and {PASSWORD_VARIABLE}"
        elif reason.is_failure:
            self._failure = f"it refused the connection ({reason})"

    def _on_disconnect(self, _client: Client, _data: object, _flags: object, reason: ReasonCode, _more: object) -> None:
        if str(reason) == "Keep alive timeout":
            self._failure = "it does not answer"

    def _on_publish(self, _client: Client, _data: object, mid: int, *_: object) -> None:
        on_acknowledged = self._unacknowledged.pop(mid, None)
        if on_acknowledged:
            on_acknowledged()
