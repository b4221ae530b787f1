"""One connection to the broker, used by one thread.

paho's own thread and reconnection are left unused: they can send a new message ahead of those being repeated.
"""

import ssl
from collections.abc import Callable

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from lastream.errors import OutputError
from lastream.outputs.mqtt.access import Access
from lastream.outputs.mqtt.settings import PASSWORD, USERNAME, MqttSettings

KEEPALIVE_S = 5
BAD_CREDENTIALS = ("Bad user name or password", "Not authorized")


class Link:
    """Its methods raise OutputError, with the cause, once the connection is of no more use."""

    def __init__(self, settings: MqttSettings, access: Access, client_id: str, will: bytes) -> None:
        self._settings = settings
        self._cause: str | None = None
        self._accepted = False
        self._awaited: dict[int, Callable[[], None] | None] = {}
        self._client = client = Client(CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False)
        client.max_inflight_messages_set(0)  # the backlog limits them
        client.will_set(f"{settings.topic}/status", will, qos=1, retain=True)
        client.username_pw_set(access.username, access.password)
        if access.tls:
            client.tls_set_context(access.tls)
        client.on_connect, client.on_publish = self._on_connect, self._on_publish
        client.on_disconnect = self._on_disconnect

    @property
    def settled(self) -> bool:
        return not self._awaited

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

    def publish(self, leaf: str, payload: bytes, retain: bool = False, then: Callable[[], None] | None = None) -> None:
        """`then` is called from `exchange`, once the broker has the message."""
        sent = self._client.publish(f"{self._settings.topic}/{leaf}", payload, qos=1, retain=retain)
        self._check(sent.rc)
        self._awaited[sent.mid] = then

    def exchange(self, wait_s: float) -> None:
        self._check(self._client.loop(wait_s))

    def say_goodbye(self) -> None:
        """Without this, the broker publishes the last will."""
        self._client.disconnect()

    def close(self) -> None:
        if connection := self._client.socket():
            connection.close()
        # A cycle through these would keep the client's other sockets open until the next collection.
        self._client.on_connect = self._client.on_publish = self._client.on_disconnect = None

    def _check(self, code: MQTTErrorCode) -> None:
        if self._cause:
            raise OutputError(self._cause)
        if code:
            hint = "" if self._accepted else " at once; does it need TLS or a client certificate?"
            raise OutputError(f"the connection was closed{hint}")

    def _on_connect(self, _client: Client, _data: object, _flags: object, reason: ReasonCode, _more: object) -> None:
        self._accepted = not reason.is_failure
        if str(reason) in BAD_CREDENTIALS:
            self._cause = f"it refused the credentials; check {USERNAME} and {PASSWORD}"
        elif reason.is_failure:
            self._cause = f"it refused the connection ({reason})"

    def _on_disconnect(self, _client: Client, _data: object, _flags: object, reason: ReasonCode, _more: object) -> None:
        if str(reason) == "Keep alive timeout":
            self._cause = "it does not answer"

    def _on_publish(self, _client: Client, _data: object, mid: int, *_: object) -> None:
        if then := self._awaited.pop(mid, None):
            then()
