"""Publishes parts and status as the JSON of docs/mqtt.md. While the broker is away, parts wait in a bounded backlog."""

import json
import math
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from time import monotonic, perf_counter_ns
from typing import Any, Literal

from lastream.config.links.mqtt import MqttSettings
from lastream.outputs.health import Fault
from lastream.outputs.link import Link, LinkContext
from lastream.outputs.output import Announcer, Event, LateLossError, PartReport, TriggerReport, linger
from lastream.outputs.own_checks import measured_cells
from lastream.outputs.plant.mqtt_connection import BrokerConnection, load_access
from lastream.outputs.run_tables import PartRows, trigger_cells
from lastream.outputs.table import GuardedCell, NumberCell
from lastream.system.scheduling import use_batch_scheduling, wait_for_live_frame
from lastream.values.errors import OutputError
from lastream.values.part import Tally

FORMAT_VERSION = 1
# Only these columns become JSON booleans and integers. In format version 1, those of the checks are sent as text.
BOOLEAN_COLUMNS = ("crossed", "shift_check", "fills_batch")
INTEGER_COLUMNS = ("part_id", "frame", "views", "recipe", "job", "parts", "trigger", "lane", "batch", "batch_place")

State = Literal["running", "stopped", "lost"]
Publication = tuple[str, bytes]  # the last level of its topic, and its payload

MAX_IN_FLIGHT = 50  # messages that are sent but not yet acknowledged
POLL_S = 0.05
RETRY_S = 1.0
STATUS_EVERY_S = 5.0
DISCONNECT_TIMEOUT_S = 1.0


class MqttOutput(Announcer, Link[PartReport | TriggerReport]):
    name = "mqtt"
    unit = "parts"
    store_wait_s = 0.5
    report_types = (PartReport, TriggerReport)

    def __init__(self, settings: MqttSettings, context: LinkContext) -> None:
        self._settings = settings
        self._health = context.health
        self._controls = context.controls
        self._run_id = context.run_id
        self._rows = PartRows(context.columns, context.run_id)
        self._access = load_access(settings)
        self._broker_name = "The MQTT broker at {} port {}".format(*settings.address)
        self._backlog = _Backlog(settings.backlog_parts)
        self._tally = Tally.empty(judging=True).continued_for(context.job.empty_tally)
        self._connection_error: str | None = None
        self._logged_messages: set[str] = set()  # the messages that were logged in this outage
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._stay_connected, name="mqtt link", daemon=True)
        context.health.watch(Fault.BROKER, lambda: self._connection_error)

    def begin(self, folder: Path) -> None:
        self._thread.start()

    def announce(self, report: PartReport | TriggerReport) -> None:
        lost_before = self._backlog.lost
        if isinstance(report, PartReport):
            self._tally = self._tally.plus([report.part])
            self._backlog.add(("parts", part_payload(report, self._rows)))
        else:
            cells = trigger_cells(report.trigger) | {"uid": f"{self._run_id}-t{report.trigger.frame}"}
            self._backlog.add(("triggers", _payload(cells.items(), report.captured_ns)))
        if self._backlog.lost > lost_before:
            full = f"The MQTT backlog is full at {self._settings.backlog_parts:,} parts"
            self._tell_once("output behind", f"{full}, so the oldest will not be sent. They are in parts.csv.")

    def close(self) -> None:
        if self._thread.is_alive():
            linger(lambda: len(self._backlog))
            self._stop.set()
            self._thread.join(DISCONNECT_TIMEOUT_S + 0.5)  # it may be waiting for a host that does not answer
        lost = self._backlog.lost + len(self._backlog)
        if lost:
            raise LateLossError("the broker did not take some messages; they are in parts.csv", lost)

    def _stay_connected(self) -> None:
        use_batch_scheduling()
        client_id = self._settings.client_id or f"lastream{self._run_id[-8:]}"
        will = _status_payload("lost", self._run_id)
        while True:
            try:
                with closing(BrokerConnection(self._settings, self._access, client_id, will)) as connection:
                    connection.connect()
                    self._note_connection()
                    self._serve(connection)
                    self._sign_off(connection)
            except Exception as error:  # even a defect must not end this thread in silence
                self._backlog.requeue_unacknowledged()
                cause = str(error) if isinstance(error, OutputError) else repr(error)
                full_stop = "" if cause.endswith("?") else "."
                self._connection_error = f"{self._broker_name} cannot be used: {cause}{full_stop}"
                self._tell_once("broker lost", f"{self._connection_error} Parts wait for it.")
            if self._stop.wait(RETRY_S):
                return

    def _serve(self, connection: BrokerConnection) -> None:
        """Publish the backlog, and the status whenever it changes or is due, until the run ends."""
        published_state = None
        next_status_s = 0.0
        while not self._stop.is_set():
            wait_for_live_frame()
            state = (self._health.ready, list(self._health.faults()), self._controls.job, self._job_lot_and_check())
            if state != published_state or monotonic() >= next_status_s:
                published_state = state
                next_status_s = monotonic() + STATUS_EVERY_S
                connection.publish("status", self._status("running"), retain=True)
            while message := self._backlog.take_next(MAX_IN_FLIGHT):
                ticket, (subtopic, payload) = message
                connection.publish(subtopic, payload, on_acknowledged=partial(self._backlog.acknowledge, ticket))
            connection.exchange(POLL_S)

    def _sign_off(self, connection: BrokerConnection) -> None:
        """Publish that the station has stopped, and disconnect if the broker acknowledges everything in time."""
        connection.publish("status", self._status("stopped"), retain=True)
        deadline_s = monotonic() + DISCONNECT_TIMEOUT_S
        while not connection.all_acknowledged and monotonic() < deadline_s:
            connection.exchange(POLL_S)
        if connection.all_acknowledged:
            connection.disconnect()

    def _status(self, state: State) -> bytes:
        health = self._health
        tally = self._tally
        job = self._controls.job
        optional: dict[str, Any] = {"job": job.number, "job_name": job.name} if job.number else {}
        for name in ("lanes", "grades", "batches"):
            if totals := getattr(tally, name):
                optional[name] = totals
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
            **optional,
            **self._job_lot_and_check(),
        )

    def _job_lot_and_check(self) -> dict[str, Any]:
        controls = self._controls
        check = controls.check().state.name.lower()
        return {"job_id": controls.job_id, "lot": controls.lot or None, "shift_check": check}

    def _note_connection(self) -> None:
        if self._connection_error:
            counts = f"Parts waiting: {len(self._backlog):,}; lost in this run: {self._backlog.lost:,}."
            self._tell(Event("output recovered", f"{self._broker_name} is connected. {counts}"))
        self._connection_error = None
        self._logged_messages.clear()

    def _tell_once(self, kind: str, message: str) -> None:
        """Log an event, unless the same message has been logged in this outage."""
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            self._tell(Event(kind, message))


def part_payload(report: PartReport, rows: PartRows) -> bytes:
    cells = zip(rows.columns, rows.cells(report.part), strict=True)
    return _payload([*cells, *measured_cells(report.part).items()], report.captured_ns)


def _payload(cells: Iterable[tuple[str, object]], captured_ns: int) -> bytes:
    """The JSON for a row of parts.csv or triggers.csv, given as pairs of column and cell."""
    captured = datetime.now(UTC) - timedelta(microseconds=(perf_counter_ns() - captured_ns) // 1000)
    fields = {column: _json_value(column, cell) for column, cell in cells}
    return _encode(fields | {"captured_utc": _iso_time(captured)})


def _status_payload(state: State, run_id: str, ready: bool = False, **details: object) -> bytes:
    # A last will is written long before it is sent, so its time would mislead.
    when = {} if state == "lost" else {"time_utc": _iso_time(datetime.now(UTC))}
    return _encode({"state": state, "ready": ready, "run_id": run_id, **when, **details})


def _json_value(column: str, cell: object) -> object:
    if cell == "":
        return None
    if column in BOOLEAN_COLUMNS:
        return cell == "true"
    if isinstance(cell, GuardedCell):
        return cell[1:]  # without the apostrophe, which only a spreadsheet needs
    if isinstance(cell, NumberCell):
        number = float(cell)
        return number if math.isfinite(number) else None
    return int(str(cell)) if column in INTEGER_COLUMNS else cell


def _iso_time(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds")


def _encode(fields: dict[str, object]) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, **fields}, separators=(",", ":")).encode()


class _Backlog:
    """The messages that the broker has not acknowledged. It is thread-safe.

    If more than `capacity` wait to be sent, the oldest are lost. Those that are in flight do not count.
    """

    def __init__(self, capacity: int) -> None:
        self.lost = 0
        self._capacity = capacity
        self._waiting: deque[Publication] = deque()
        self._sent: dict[int, Publication] = {}  # by ticket, in order
        self._last_ticket = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        with self._lock:
            return len(self._waiting) + len(self._sent)

    def add(self, message: Publication) -> None:
        with self._lock:
            self._waiting.append(message)
            self._trim()

    def take_next(self, max_in_flight: int) -> tuple[int, Publication] | None:
        """The next message to send, with its ticket for `acknowledge`. None if none waits or too many are in flight."""
        with self._lock:
            if not self._waiting or len(self._sent) >= max_in_flight:
                return None
            self._last_ticket += 1
            self._sent[self._last_ticket] = self._waiting.popleft()
            return self._last_ticket, self._sent[self._last_ticket]

    def acknowledge(self, ticket: int) -> None:
        with self._lock:
            del self._sent[ticket]

    def requeue_unacknowledged(self) -> None:
        """Put the messages in flight back at the front of the queue, as after a lost connection."""
        with self._lock:
            self._waiting.extendleft(reversed(self._sent.values()))
            self._sent.clear()
            self._trim()

    def _trim(self) -> None:
        while len(self._waiting) > self._capacity:
            self._waiting.popleft()
            self.lost += 1
