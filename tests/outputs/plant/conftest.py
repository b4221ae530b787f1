import time
from contextlib import ExitStack

import pytest

from lastream.config import parse_config
from lastream.config.job import Job
from lastream.config.links import OutputsSettings
from lastream.inspection.columns import part_columns
from lastream.outputs import output
from lastream.outputs.controls import Controls
from lastream.outputs.link import LinkContext, open_link
from lastream.outputs.output import PartReport
from lastream.station.worker import Worker
from lastream.values.part import Part
from lastream.values.verdict import Reason, Verdict
from tests.peers import Mosquitto


class FakeStation:
    """Runs one link, and sends it the test's parts. A part with an odd id passes, and one with an even id fails."""

    def __init__(self, folder, run="f000ffff", job=None, **outputs):
        job = Job(parse_config(job or {}, "job"))
        self.controls = Controls()
        columns = (*part_columns(True), *(column for column in job.columns if column not in part_columns(True)))
        context = LinkContext(job, f"today-{run}", "belt", columns, controls=self.controls)
        self.health = context.health
        self.events = []
        self.health.running = True
        self.health._awake_s = float("inf")  # never stuck
        (settings,) = OutputsSettings(**outputs).links.values()
        self.output = open_link(settings, context)
        self.worker = Worker(self.output, self.events.append, hold_source=True)
        self.output.begin(folder / "run")

    def send(self, *numbers, stored=True, age_s=0.0, **fields):
        for number in numbers:
            if number % 2:
                judged = {"verdict": Verdict.PASS}
            else:
                judged = {"verdict": Verdict.FAIL, "reasons": (Reason.declared["burr"],)}
            part = Part(number, number, 0.0, -1.5, 20.0, 40.0, None, True, **judged, **fields)
            report = PartReport(part, time.perf_counter_ns() - round(age_s * 1e9))
            if stored:
                report.stored.set()
            self.worker.send(report)
        return report

    def accept_commands(self):
        """Accept triggers, lots and checks from now on. Returns the list to which each command is added."""
        done = []

        def trigger(number):
            done.append(("trigger", number))
            return True

        controls = self.controls
        controls.trigger = trigger
        controls.begin_lot = lambda name: done.append(("lot", name))
        controls.begin_check = lambda: done.append(("check", 1))
        controls.cancel_check = lambda: done.append(("check", 2))
        return done

    def messages(self, kind):
        """The messages of all events of this kind, as one string."""
        return " ".join(event.message for event in self.events if event.kind == kind)


@pytest.fixture
def start_station(monkeypatch, tmp_path):
    """Makes a FakeStation from the keys of `outputs`, and closes it after the test."""
    monkeypatch.setattr(output, "LINGER_S", 0.3)
    with ExitStack() as stack:

        def start(**outputs):
            station = FakeStation(tmp_path, **outputs)
            stack.callback(station.worker.close)
            return station

        yield start


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as mosquitto:
        yield mosquitto


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    for name in ("USERNAME", "PASSWORD", "KEY_PASSWORD"):
        monkeypatch.delenv(f"LASTREAM_MQTT_{name}", raising=False)
        monkeypatch.delenv(f"LASTREAM_OPCUA_{name}", raising=False)
