import time
from contextlib import ExitStack

import pytest

from lastream.config.sections import PlantSettings
from lastream.inspection.columns import part_columns
from lastream.outputs import output
from lastream.outputs.controls import Controls
from lastream.outputs.health import Health
from lastream.outputs.output import PartReport
from lastream.station.run import opening_plant
from lastream.station.worker import Worker
from lastream.values.part import Part
from lastream.values.verdict import Reason, Verdict
from tests.peers import Mosquitto


class Feed:
    """One output, given parts by hand. An odd part is good, and an even one bad."""

    def __init__(self, **outputs):
        self.health, self.events = Health(), []
        self.health.running, self.health._awake_s = True, float("inf")
        with opening_plant(
            PlantSettings(**outputs), self.health, part_columns(True), "today-f000ffff", Controls(), False
        ) as opened:
            self.output = opened[0]
            self.worker = Worker(self.output, self.events.append, hold_source=True)

    def send(self, *numbers, stored=True, age_s=0.0):
        for number in numbers:
            judged = (
                {"verdict": Verdict.PASS}
                if number % 2
                else {"verdict": Verdict.FAIL, "reasons": (Reason.declared["burr"],)}
            )
            part = Part(number, number, 0.0, -1.5, 20.0, 40.0, None, True, **judged)
            report = PartReport(part, time.perf_counter_ns() - round(age_s * 1e9))
            if stored:
                report.stored.set()
            self.worker.send(report)
        return report

    def said(self, kind):
        return " ".join(event.message for event in self.events if event.kind == kind)


@pytest.fixture
def feed(monkeypatch):
    monkeypatch.setattr(output, "LINGER_S", 0.3)
    with ExitStack() as stack:

        def start(**outputs):
            made = Feed(**outputs)
            stack.callback(made.worker.close)
            return made

        yield start


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as mosquitto:
        yield mosquitto


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    for name in ("USERNAME", "PASSWORD", "KEY_PASSWORD"):
        monkeypatch.delenv(f"LASTREAM_MQTT_{name}", raising=False)
