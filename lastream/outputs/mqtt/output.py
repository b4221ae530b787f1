"""Parts and status for a broker. While it is away parts wait in a bounded backlog, and nothing else waits at all."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from time import monotonic

from lastream.errors import OutputError
from lastream.inspection.verdict import JudgedPart
from lastream.outputs.announcer import Announcer, linger
from lastream.outputs.mqtt.access import load_access
from lastream.outputs.mqtt.backlog import Backlog
from lastream.outputs.mqtt.link import Link
from lastream.outputs.mqtt.payloads import State, part_payload, status_payload
from lastream.outputs.mqtt.settings import MqttSettings
from lastream.outputs.part_rows import PartRows
from lastream.runtime.health import Fault, Health
from lastream.runtime.messages import Event, PartReport
from lastream.runtime.worker import LateLossError

WINDOW = 50  # messages on their way at once
POLL_S = 0.05
RETRY_S = 1.0
STATUS_EVERY_S = 5.0
GOODBYE_S = 1.0


class MqttOutput(Announcer):
    name = "mqtt"
    unit = "parts"
    store_wait_s = 0.5

    def __init__(self, settings: MqttSettings, health: Health, rows: PartRows, run_id: str) -> None:
        """Raises ConfigError. Nothing is sent before `connect`."""
        self._settings, self._health, self._rows, self._run_id = settings, health, rows, run_id
        self._access = load_access(settings)
        self._broker = "The MQTT broker at {} port {}".format(*settings.address)
        self._backlog = Backlog(settings.backlog_parts)
        self._counts = Counter(dict.fromkeys(("counted", "uncrossed", "PASS", "FAIL", "UNKNOWN"), 0))
        self._trouble: str | None = None
        self._told: set[str] = set()  # in this outage
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._stay_connected, name="mqtt link", daemon=True)
        health.watch(Fault.BROKER, lambda: self._trouble)

    def start(self, tell: Callable[[Event], None]) -> None:
        self._tell = tell

    def connect(self) -> None:
        """Call this once the station is whole, as a failure is logged at once."""
        self._thread.start()

    def announce(self, report: PartReport) -> None:
        part, lost = report.record, self._backlog.lost
        self._counts["counted" if part.crossed else "uncrossed"] += 1
        if isinstance(part, JudgedPart) and part.verdict and part.crossed:
            self._counts[part.verdict] += 1
        self._backlog.add(part_payload(report, self._rows))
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
        client_id = self._settings.client_id or f"lastream{self._run_id[-8:]}"
        will = status_payload("lost", self._run_id)
        while True:
            try:
                with closing(Link(self._settings, self._access, client_id, will)) as link:
                    link.connect()
                    self._note_connection()
                    self._serve(link)
                    self._leave(link)
            except Exception as error:  # even a defect must not end this thread in silence
                self._backlog.recall()
                cause = str(error) if isinstance(error, OutputError) else repr(error)
                self._trouble = f"{self._broker} cannot be used: {cause}{'' if cause.endswith('?') else '.'}"
                self._tell_once("broker lost", f"{self._trouble} Parts wait for it.")
            if self._stop.wait(RETRY_S):
                return

    def _serve(self, link: Link) -> None:
        published, due_s = None, 0.0
        while not self._stop.is_set():
            health = (self._health.running, list(self._health.faults()))
            if health != published or monotonic() >= due_s:
                published, due_s = health, monotonic() + STATUS_EVERY_S
                link.publish("status", self._status("running"), retain=True)
            while message := self._backlog.lend(WINDOW):
                ticket, payload = message
                link.publish("parts", payload, then=partial(self._backlog.settle, ticket))
            link.exchange(POLL_S)

    def _leave(self, link: Link) -> None:
        link.publish("status", self._status("stopped"), retain=True)
        deadline_s = monotonic() + GOODBYE_S
        while not link.settled and monotonic() < deadline_s:
            link.exchange(POLL_S)
        if link.settled:
            link.say_goodbye()

    def _status(self, state: State) -> bytes:
        health, counts = self._health, dict(self._counts)
        return status_payload(
            state,
            self._run_id,
            ready=state == "running" and health.ready,
            faults=health.faults(),
            frames=health.frames,
            counted=counts.pop("counted"),
            uncrossed=counts.pop("uncrossed"),
            verdicts=counts,
            backlog=len(self._backlog),
            lost=self._backlog.lost,
        )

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
