"""Publishes parts and status as the JSON of docs/mqtt.md. While the broker is away, parts wait in a bounded backlog."""

import json
import math
import ssl
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from time import monotonic, perf_counter_ns
from typing import Any, Literal

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from lastream.config.links.link import secret
from lastream.config.links.mqtt import KEY_PASSWORD, PASSWORD, USERNAME, MqttSettings
from lastream.outputs.health import Fault
from lastream.outputs.link import Link, LinkContext
from lastream.outputs.output import Announcer, Event, LateLossError, PartReport, TriggerReport, linger
from lastream.outputs.own_checks import measured_cells
from lastream.outputs.run_tables import PartRows, trigger_cells
from lastream.outputs.table import Guarded, Number
from lastream.system.network import is_loopback
from lastream.system.scheduling import spare_the_core, stand_aside
from lastream.values.errors import ConfigError, OutputError
from lastream.values.part import Tally

FORMAT_VERSION = 1
# Only these columns get those JSON types. In format version 1, the checks' whole numbers and booleans are text.
BOOLEANS = ("crossed", "shift_check", "fills_batch")
INTEGERS = ("part_id", "frame", "views", "recipe", "job", "parts", "trigger", "lane", "batch", "batch_place")

State = Literal["running", "stopped", "lost"]
Publication = tuple[str, bytes]  # the last level of its topic, and its payload

KEEPALIVE_S = 5
BAD_CREDENTIALS = ("Bad user name or password", "Not authorized")

MOST_IN_FLIGHT = 50  # messages that are sent but not yet acknowledged
POLL_S = 0.05
RETRY_S = 1.0
STATUS_EVERY_S = 5.0
GOODBYE_S = 1.0


class MqttOutput(Announcer, Link[PartReport | TriggerReport]):
    name = "mqtt"
    unit = "parts"
    store_wait_s = 0.5
    kinds = (PartReport, TriggerReport)

    def __init__(self, settings: MqttSettings, context: LinkContext) -> None:
        self._settings = settings
        self._health = context.health
        self._controls = context.controls
        self._run_id = context.run_id
        self._rows = PartRows(context.columns, context.run_id)
        self._access = load_access(settings)
        self._broker = "The MQTT broker at {} port {}".format(*settings.address)
        self._backlog = _Backlog(settings.backlog_parts)
        self._tally = Tally.empty(judging=True).going_on_as(context.job.tally)
        self._trouble: str | None = None
        self._told: set[str] = set()  # the messages that were logged in this outage
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._stay_connected, name="mqtt link", daemon=True)
        context.health.watch(Fault.BROKER, lambda: self._trouble)

    def start(self, tell: Callable[[Event], None]) -> None:
        self._tell = tell

    def begin(self, folder: Path) -> None:
        self._thread.start()

    def announce(self, report: PartReport | TriggerReport) -> None:
        lost = self._backlog.lost
        if isinstance(report, PartReport):
            self._tally = self._tally.plus([report.part])
            self._backlog.add(("parts", part_payload(report, self._rows)))
        else:
            cells = trigger_cells(report.trigger) | {"uid": f"{self._run_id}-t{report.trigger.frame}"}
            self._backlog.add(("triggers", _payload(cells.items(), report.captured_ns)))
        if self._backlog.lost > lost:
            full = f"The MQTT backlog is full at {self._settings.backlog_parts:,} parts"
            self._tell_once("output behind", f"{full}, so the oldest will not be sent. They are in parts.csv.")

    def close(self) -> None:
        if self._thread.is_alive():
            linger(lambda: len(self._backlog))
            self._stop.set()
            self._thread.join(GOODBYE_S + 0.5)  # it may be waiting for a host that does not answer
        if lost := self._backlog.lost + len(self._backlog):
            raise LateLossError("the broker did not take them; they are in parts.csv", lost)

    def _stay_connected(self) -> None:
        spare_the_core()
        client_id = self._settings.client_id or f"lastream{self._run_id[-8:]}"
        will = _status_payload("lost", self._run_id)
        while True:
            try:
                with closing(_Connection(self._settings, self._access, client_id, will)) as connection:
                    connection.connect()
                    self._note_connection()
                    self._serve(connection)
                    self._leave(connection)
            except Exception as error:  # even a defect must not end this thread in silence
                self._backlog.recall()
                cause = str(error) if isinstance(error, OutputError) else repr(error)
                self._trouble = f"{self._broker} cannot be used: {cause}{'' if cause.endswith('?') else '.'}"
                self._tell_once("broker lost", f"{self._trouble} Parts wait for it.")
            if self._stop.wait(RETRY_S):
                return

    def _serve(self, connection: "_Connection") -> None:
        published, due_s = None, 0.0
        while not self._stop.is_set():
            stand_aside()
            health = (self._health.ready, list(self._health.faults()), self._controls.job, self._in_force())
            if health != published or monotonic() >= due_s:
                published = health
                due_s = monotonic() + STATUS_EVERY_S
                connection.publish("status", self._status("running"), retain=True)
            while message := self._backlog.lend(MOST_IN_FLIGHT):
                ticket, (leaf, payload) = message
                connection.publish(leaf, payload, then=partial(self._backlog.settle, ticket))
            connection.exchange(POLL_S)

    def _leave(self, connection: "_Connection") -> None:
        connection.publish("status", self._status("stopped"), retain=True)
        deadline_s = monotonic() + GOODBYE_S
        while not connection.settled and monotonic() < deadline_s:
            connection.exchange(POLL_S)
        if connection.settled:
            connection.say_goodbye()

    def _status(self, state: State) -> bytes:
        health, tally, job = self._health, self._tally, self._controls.job
        return _status_payload(
            state,
            self._run_id,
            ready=state == "running" and health.ready,
            faults=health.faults(),
            frames=health.frames,
            counted=tally.counted,
            uncrossed=tally.uncrossed,
            verdicts=tally.verdicts,
            backlog=len(self._backlog),
            lost=self._backlog.lost,
            **({"job": job.number, "job_name": job.name} if job.number else {}),
            **{name: totals for name in ("lanes", "grades", "batches") if (totals := getattr(tally, name))},
            **self._in_force(),
        )

    def _in_force(self) -> dict[str, Any]:
        controls = self._controls
        check = controls.check().state.name.lower()
        return {"job_id": controls.job_id, "lot": controls.lot or None, "shift_check": check}

    def _note_connection(self) -> None:
        if self._trouble:
            counts = f"Parts waiting: {len(self._backlog):,}; lost in this run: {self._backlog.lost:,}."
            self._tell(Event("output recovered", f"{self._broker} is connected. {counts}"))
        self._trouble = None
        self._told.clear()

    def _tell_once(self, kind: str, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            self._tell(Event(kind, message))


def part_payload(report: PartReport, rows: PartRows) -> bytes:
    cells = zip(rows.columns, rows.cells(report.part), strict=True)
    return _payload([*cells, *measured_cells(report.part).items()], report.captured_ns)


def _payload(cells: Iterable[tuple[str, object]], captured_ns: int) -> bytes:
    captured = datetime.now(UTC) - timedelta(microseconds=(perf_counter_ns() - captured_ns) // 1000)
    return _encode({column: _typed(column, cell) for column, cell in cells} | {"captured_utc": _text(captured)})


def _status_payload(state: State, run_id: str, ready: bool = False, **details: object) -> bytes:
    # A last will is written long before it is sent, so its time would mislead.
    when = {} if state == "lost" else {"time_utc": _text(datetime.now(UTC))}
    return _encode({"state": state, "ready": ready, "run_id": run_id, **when, **details})


def _typed(column: str, cell: object) -> object:
    if cell == "":
        return None
    if column in BOOLEANS:
        return cell == "true"
    if isinstance(cell, Guarded):
        return cell[1:]
    if isinstance(cell, Number):
        return number if math.isfinite(number := float(str(cell))) else None
    return int(str(cell)) if column in INTEGERS else cell


def _text(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds")


def _encode(fields: dict[str, object]) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, **fields}, separators=(",", ":")).encode()


class _Backlog:
    """Messages that the broker has not acknowledged. Any thread may call.

    Beyond `capacity` the oldest that wait are lost. Those that are in flight do not count against it.
    """

    def __init__(self, capacity: int) -> None:
        self.lost = 0
        self._capacity = capacity
        self._waiting: deque[Publication] = deque()
        self._sent: dict[int, Publication] = {}  # by ticket, in order
        self._tickets = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        with self._lock:
            return len(self._waiting) + len(self._sent)

    def add(self, message: Publication) -> None:
        with self._lock:
            self._waiting.append(message)
            self._trim()

    def lend(self, most_in_flight: int) -> tuple[int, Publication] | None:
        """The next message with a ticket for `settle`, unless `most_in_flight` are unacknowledged already."""
        with self._lock:
            if not self._waiting or len(self._sent) >= most_in_flight:
                return None
            self._tickets += 1
            self._sent[self._tickets] = self._waiting.popleft()
            return self._tickets, self._sent[self._tickets]

    def settle(self, ticket: int) -> None:
        with self._lock:
            del self._sent[ticket]

    def recall(self) -> None:
        """The connection has gone, so what was on its way is first in line again."""
        with self._lock:
            self._waiting.extendleft(reversed(self._sent.values()))
            self._sent.clear()
            self._trim()

    def _trim(self) -> None:
        while len(self._waiting) > self._capacity:
            self._waiting.popleft()
            self.lost += 1


@dataclass(frozen=True, slots=True)
class Access:
    username: str | None = field(repr=False)
    password: str | None = field(repr=False)
    tls: ssl.SSLContext | None


def load_access(settings: MqttSettings) -> Access:
    """The credentials and certificates, checked before a run starts. Raises ConfigError."""
    username, password = secret(USERNAME), secret(PASSWORD)
    if password and not username:
        raise ConfigError(f"{PASSWORD} is set, but {USERNAME} is not. MQTT needs both.")
    if username and settings.tls is None and not settings.uses_tls and not is_loopback(settings.host):
        raise ConfigError(
            f"The MQTT credentials would go to {settings.host} unencrypted. "
            "Set outputs.mqtt.tls to true, or to false if that is what you want."
        )
    return Access(username, password, _tls_context(settings) if settings.uses_tls else None)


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
            context.load_cert_chain(settings.cert_file, settings.key_file, secret(KEY_PASSWORD) or "")
        except (OSError, ValueError):
            raise ConfigError(
                f"outputs.mqtt.cert_file, {settings.cert_file}, and its key_file are not a certificate and its key "
                f"in PEM form. If the key is encrypted, set {KEY_PASSWORD}."
            ) from None
    return context


class _Connection:
    """One connection to the broker, used by one thread. Its methods raise OutputError once it is of no more use.

    paho's own thread and reconnection are not used, as they can send a new message ahead of those being repeated.
    """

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
