import time
from contextlib import ExitStack

import pytest

from lastream.config import parse_config
from lastream.config.job import Job
from lastream.config.links import PlantSettings
from lastream.inspection.columns import part_columns
from lastream.outputs import output
from lastream.outputs.controls import Controls
from lastream.outputs.link import LinkContext, open_link
from lastream.outputs.output import PartReport
from lastream.station.worker import Worker
from lastream.values.part import Part
from lastream.values.verdict import Reason, Verdict
from tests.peers import Mosquitto


class Feed:
    """One output, given parts by hand. An odd part is good, and an even one bad."""

    def __init__(self, folder, run="f000ffff", job=None, **outputs):
        job = Job(parse_config(job or {}, "job"))
        self.controls = Controls()
        columns = (*part_columns(True), *(column for column in job.columns if column not in part_columns(True)))
        context = LinkContext(job, f"today-{run}", "belt", columns, controls=self.controls)
        self.health, self.events = context.health, []
        self.health.running, self.health._awake_s = True, float("inf")
        (settings,) = PlantSettings(**outputs).links.values()
        self.output = open_link(settings, context)
        self.worker = Worker(self.output, self.events.append, hold_source=True)
        self.output.begin(folder / "run")

    def send(self, *numbers, stored=True, age_s=0.0, **fields):
        for number in numbers:
            judged = (
                {"verdict": Verdict.PASS}
                if number % 2
                else {"verdict": Verdict.FAIL, "reasons": (Reason.declared["burr"],)}
            )
            part = Part(number, number, 0.0, -1.5, 20.0, 40.0, None, True, **judged, **fields)
            report = PartReport(part, time.perf_counter_ns() - round(age_s * 1e9))
            if stored:
                report.stored.set()
            self.worker.send(report)
        return report

    def obey(self):
        """Stand in for a station that takes every command. Gives the list of those that it gets."""
        done, controls = [], self.controls
        controls.trigger = lambda number: not done.append(("trigger", number))
        controls.begin_lot = lambda name: done.append(("lot", name))
        controls.begin_check = lambda: done.append(("check", 1))
        controls.cancel_check = lambda: done.append(("check", 2))
        return done

    def said(self, kind):
        return " ".join(event.message for event in self.events if event.kind == kind)


@pytest.fixture
def feed(monkeypatch, tmp_path):
    monkeypatch.setattr(output, "LINGER_S", 0.3)
    with ExitStack() as stack:

        def start(**outputs):
            made = Feed(tmp_path, **outputs)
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
        monkeypatch.delenv(f"LASTREAM_OPCUA_{name}", raising=False)
